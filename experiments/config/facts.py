"""What a run's settings came to, in a few words for each topic."""

from collections.abc import Iterator

from simkit.core.deployment import Deployment
from simkit.core.pool import Pool
from simkit.core.scenario import Scenario
from simkit.core.specs.nodes import Nodes

Facts = dict[str, str]


def facts(scenario: Scenario) -> Facts:
    by_role = dict(zip(roles(scenario), (dict(_pool_facts(pool)) for pool in scenario.pools), strict=True))
    merged = {}
    for topic in dict.fromkeys(topic for own in by_role.values() for topic in own):
        texts = {role: own.get(topic, "none") for role, own in by_role.items()}
        distinct = set(texts.values())
        is_shared = len(distinct) == 1 and (topic != "Replicas" or len(texts) == 1)
        merged[topic] = distinct.pop() if is_shared else ", ".join(map(" ".join, texts.items()))
    front_end = scenario.front_end or scenario.pools[0].cost_model.front_end()
    if front_end is not None and (front_end.latency_ms or front_end.prompt_token_us):
        merged["Front end"] = (
            f"{front_end.latency_ms:.3g} ms + {front_end.prompt_token_us:.3g} us a prompt token"
        )
    return merged


def roles(scenario: Scenario) -> tuple[str, ...]:
    return ("prefill", "decode") if len(scenario.pools) == 2 else ("",)


def _pool_facts(pool: Pool) -> Iterator[tuple[str, str]]:
    model, gpu = pool.deployment.model, pool.deployment.gpu
    if model is not None:
        cache = "" if model.kv_cache_dtype == model.dtype else f", {model.kv_cache_dtype} KV"
        yield "Model", f"{model.name} ({model.dtype}{cache})"
    if gpu is not None:
        nodes = Nodes.of(pool.deployment, gpu, pool.deployment.num_gpus)
        spread = (
            f", in {nodes.count} nodes joined at {nodes.link_gb_per_s:g} GB/s a GPU"
            if nodes.count > 1
            else ""
        )
        yield "Hardware", f"{pool.deployment.num_gpus} x {gpu.name}{spread}"
    if sizes := _parallel_sizes(pool.deployment):
        yield "Parallelism", sizes
    if (speculation := pool.deployment.speculation) is not None:
        drafter = "" if speculation.drafter is None else f" by {speculation.drafter.name}"
        drafts = f"{speculation.num_drafts} draft{'s' * (speculation.num_drafts > 1)}"
        yield "Speculation", f"{speculation.method}, {drafts}{drafter}"
        yield "Acceptance", f"{1 + sum(speculation.accepted_shares):.3g} tokens a verification"
    yield "Replicas", f"{pool.replicas:,}"
    yield "Cost model", pool.cost_model.describe()
    tokens, each = pool.kv_capacity_tokens, " a rank" * (pool.deployment.data_parallel_size > 1)
    yield (
        "KV pool",
        "unlimited" if tokens is None else f"{tokens:,} tokens{each}{' (derived)' if pool.memory else ''}",
    )
    if pool.kv_cache.offload_gib:
        yield "Offloaded KV", f"{pool.kv_cache.offload_gib:,g} GiB of host memory"


def _parallel_sizes(deployment: Deployment) -> str:
    """Nothing for one GPU."""
    tp, dp, ep = deployment.split
    sizes = {"tensor": tp, "pipeline": deployment.pipeline_parallel_size, "data": dp}
    product = " x ".join(f"{name} {size}" for name, size in sizes.items() if size > 1)
    return product + (f", expert {ep}" if ep > 1 else "")
