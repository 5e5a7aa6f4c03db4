"""`sglang` against recordings of the unmodified scheduler of SGLang 1.0.1, driven with made-up tokens.

Each line has the server's `settings`, the `requests`, every step, and the `outcomes`. A step takes a second.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import run, schedule

LINES = (Path(__file__).parent / "sglang_schedules.jsonl").read_text().splitlines()
RECORDINGS = [json.loads(line) for line in LINES]
OUTCOMES = ["id", "first_token_s", "finish_s", "preemptions", "cached_tokens"]


def replay(recording, how):
    settings = dict(recording["settings"])
    workload = {"hash_block_size": settings.pop("hash_block_size")}
    if "max_tokens" not in recording["requests"][0]:
        workload["max_tokens"] = "exact"
    context = settings.pop("context_length")
    requests = [
        (
            r["arrival_s"],
            r["prompt_tokens"],
            r["output_tokens"],
            {key: r[key] for key in ("priority", "hash_ids", "max_tokens") if key in r},
        )
        for r in recording["requests"]
    ]
    return how({"kind": "sglang", **settings}, requests, workload, max_model_len=context)


def test_all_recordings_are_here():
    assert len(RECORDINGS) == 74


@pytest.mark.parametrize("recording", RECORDINGS, ids=lambda case: f"{case['family']}-{case['seed']}")
def test_every_step_and_outcome_is_reproduced(recording):
    stepped, plans = replay(recording, schedule)
    leapt, steps = replay(recording, run), recording["steps"]

    assert [sorted(grants) for _, grants, _ in plans if grants] == [sorted(s["scheduled"]) for s in steps]
    assert [id for _, _, ids in plans for id in ids] == [id for s in steps for id in s["preempted"]]
    served = [{key: o[key] for key in OUTCOMES} for o in recording["outcomes"] if not o.get("rejected")]
    for result in (stepped, leapt):
        requests = result.requests
        assert requests[requests.status != "rejected"][OUTCOMES].to_dict("records") == served
        rows = zip(result.steps.start_s, result.steps.num_steps, strict=True)
        starts = np.concatenate([start + np.arange(count) for start, count in rows])
        assert starts.tolist() == [s["start_s"] for s in steps]
    assert leapt.phases.equals(stepped.phases)
