"""`vllm` against recordings of vLLM's own scheduler, with speculation and with pipeline stages."""

import json
from pathlib import Path

import numpy as np
import pytest

import simkit

FOLDER = Path(__file__).parent / "vllm_schedules"
CASES = {
    name: [json.loads(line) for line in (FOLDER / f"{name}.jsonl").read_text().splitlines()]
    for name in ("speculative", "pipeline")
}
OUTCOMES = ["id", "first_token_s", "finish_s", "preemptions", "cached_tokens"]


def replay(case, leap):
    settings = dict(case["settings"])
    stages = settings.pop("pipeline_parallel_size", 1)
    experiment = {
        "workload": {
            "requests": case["requests"],
            "max_tokens": "exact",
            "hash_block_size": settings.pop("hash_block_size"),
        },
        "kv_cache": {key: settings.pop(key) for key in ("block_size", "num_blocks", "enable_prefix_caching")},
        "max_model_len": settings.pop("max_model_len"),
        "hardware": {"pipeline_parallel_size": stages},
        "cost_model": {"kind": "linear", "step_ms": 1000 * stages},
        "leap": leap,
    }
    if method := settings.pop("speculative_method", None):
        drafts = settings.pop("num_speculative_tokens")
        experiment["speculative"] = {"method": method, "num_speculative_tokens": drafts}
    policy = {"kind": "vllm", "scheduling_policy": settings.pop("policy"), **settings}
    return simkit.run({**experiment, "policies": {"p": policy}}).runs["p"]


def test_all_recordings_are_here():
    assert [len(cases) for cases in CASES.values()] == [30, 32]


@pytest.mark.parametrize("leap", [True, False])
@pytest.mark.parametrize("case", [*CASES["speculative"], *CASES["pipeline"]], ids=lambda case: case["seed"])
def test_every_step_and_outcome_is_reproduced(case, leap):
    result = replay(case, leap)
    assert result.requests[OUTCOMES].to_dict("records") == case["outcomes"]
    steps, recorded = result.steps, case["steps"]
    tokens = steps.prefill_tokens + steps.decode_seqs + steps.draft_tokens
    assert list(zip(steps.start_s, tokens, strict=True)) == [
        (step["start_s"], sum(count for _, count in step["scheduled"])) for step in recorded
    ]
    if "free_blocks" in recorded[0]:
        used = case["settings"]["num_blocks"] - np.array([step["free_blocks"] for step in recorded])
        assert steps.kv_used_tokens.tolist() == (used * case["settings"]["block_size"]).tolist()
