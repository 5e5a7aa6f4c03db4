import json
import os
from pathlib import Path

import pytest

import simkit
from simkit.core.errors import InputError
from simkit.workloads.build import build_workload
from simkit.workloads.settings import WorkloadSettings

CASES = Path(__file__).parent / "cases"


def build(seed=0, **settings):
    settings = json.loads(json.dumps(settings, default=os.fspath))
    return build_workload(WorkloadSettings.parse(settings), seed=seed, folder=Path())


def generated(count=20_000, **settings):
    defaults = {"prompt_tokens": 10, "output_tokens": 5, "arrivals": {"kind": "poisson", "rate": 4}}
    return build(num_requests=count, **defaults | settings)


def refusal(make=build, **settings):
    with pytest.raises(InputError) as caught:
        make(**settings)
    return caught.value


def rows(workload):
    columns = (workload.arrival_s.round(9), workload.prompt_tokens, workload.output_tokens)
    return list(zip(*(column.tolist() for column in columns), strict=True))


def row(arrival_s, prompt_tokens=10, output_tokens=5, **others):
    return {"arrival_s": arrival_s, "prompt_tokens": prompt_tokens, "output_tokens": output_tokens, **others}


def simulate(workload, policy=None, **others):
    """Every step takes 0.1 s."""
    cost_model, policies = {"kind": "linear", "step_ms": 100}, {"p": policy or {"kind": "chunked_prefill"}}
    results = simkit.run({"cost_model": cost_model, "workload": workload, "policies": policies, **others})
    return results.runs["p"]
