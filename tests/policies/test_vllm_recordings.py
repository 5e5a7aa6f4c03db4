"""`vllm` against recordings of vLLM's own scheduler."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import run, schedule

RECORDINGS = sorted((Path(__file__).parent / "vllm_schedules").glob("*.json"))
OUTCOMES = ["id", "first_token_s", "finish_s", "preemptions", "cached_tokens"]


def replay(recording, how, **more):
    settings = dict(recording["settings"])
    kv_cache = {key: settings.pop(key) for key in ("block_size", "num_blocks", "enable_prefix_caching")}
    workload = {"max_tokens": "exact", "hash_block_size": settings.pop("hash_block_size")}
    context = settings.pop("max_model_len")
    policy = {"kind": "vllm", "scheduling_policy": settings.pop("policy"), **settings}
    requests = [
        (
            r["arrival_s"],
            r["prompt_tokens"],
            r["output_tokens"],
            {k: r[k] for k in ("priority", "hash_ids") if k in r},
        )
        for r in recording["requests"]
    ]
    return how(policy, requests, workload, kv_cache=kv_cache, max_model_len=context, **more)


def test_all_recordings_are_here():
    assert len(RECORDINGS) == 54


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.stem)
def test_every_step_and_outcome_is_reproduced(path):
    recording = json.loads(path.read_text())
    stepped, plans = replay(recording, schedule)
    leapt = replay(recording, run)

    assert [grants for _, grants, _ in plans if grants] == [
        s["scheduled"] for s in recording["steps"] if s["scheduled"]
    ]
    assert [ids for _, _, ids in plans if ids] == [
        s["preempted"] for s in recording["steps"] if s["preempted"]
    ]
    expected = [
        (s["start_s"], sum(n for _, n in s["scheduled"])) for s in recording["steps"] if s["scheduled"]
    ]
    for result in (stepped, leapt):
        assert result.requests[OUTCOMES].to_dict("records") == recording["outcomes"]
        steps = result.steps
        starts = np.concatenate(
            [start + np.arange(n) for start, n in zip(steps.start_s, steps.num_steps, strict=True)]
        )
        tokens = np.repeat(steps.prefill_tokens + steps.decode_seqs, steps.num_steps)
        assert list(zip(starts, tokens, strict=True)) == expected
    assert leapt.phases.equals(stepped.phases)
