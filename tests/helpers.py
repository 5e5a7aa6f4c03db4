"""Hand-worked cases in few words."""

import simkit
from simkit.policies import POLICIES


def rows(*requests):
    """Workload rows from (arrival_s, prompt_tokens, output_tokens[, more keys])."""
    keys = ("arrival_s", "prompt_tokens", "output_tokens")
    return [{**dict(zip(keys, row, strict=False)), **(row[3] if len(row) > 3 else {})} for row in requests]


def run(policy, requests, workload=None, **experiment):
    """One run. By default a step takes one second."""
    experiment.setdefault("cost_model", {"kind": "linear", "step_ms": 1000})
    settings = {"workload": {"requests": rows(*requests), **(workload or {})}, "policies": {"p": policy}}
    return simkit.run({**settings, **experiment}).runs["p"]


def schedule(policy, requests, workload=None, **experiment):
    """The run, and each planned step as (planned at, [[id, tokens], ...], [evicted ids]). Never leaps."""
    plans = []

    class Watched(POLICIES.find(policy["kind"])):
        def plan(self, step):
            super().plan(step)
            grants = [
                [request.id, step.granted(request)] for request in step.running if step.granted(request)
            ]
            if grants or step.preempted:
                plans.append((step.now_s, grants, [request.id for request in step.preempted]))

    return run({**policy, "kind": Watched}, requests, workload, leap=False, **experiment), plans
