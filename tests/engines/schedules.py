"""Schedules in a form that can be written by hand. A step takes one second."""

from tests.helpers import run, schedule


def steps(policy, requests, max_tokens="exact", pool=None, workload=None, **experiment):
    """Each planned step as "id:tokens ...", then "-id" for each eviction. `pool` is (block size, blocks).

    The same case is also run with leaping, which must end every request at the same time.
    """
    if pool is not None:
        sizes = {"block_size": pool[0], "num_blocks": pool[1], "enable_prefix_caching": False}
        experiment["kv_cache"] = sizes | experiment.get("kv_cache", {})
    workload = {"max_tokens": max_tokens, **(workload or {})}
    stepped, plans = schedule(policy, requests, workload, **experiment)
    assert run(policy, requests, workload, **experiment).requests.equals(stepped.requests)
    return [
        " ".join([*(f"{id}:{tokens}" for id, tokens in sorted(grants)), *(f"-{id}" for id in evicted)])
        for _, grants, evicted in plans
    ]


def reasons(policy, requests, workload=None, **experiment):
    """Why each request was rejected, or None where it completed."""
    table = run(policy, requests, {"max_tokens": "exact", **(workload or {})}, **experiment).requests
    return [None if row.status == "completed" else row.reason for row in table.itertuples()]
