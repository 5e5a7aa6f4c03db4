"""The figures against token times written out one by one."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simkit.core.analysis.arrays import range_max, top_two
from tests.helpers import run, schedule

COSTS = {"kind": "linear", "step_ms": 3, "prefill_token_ms": 0.07, "decode_seq_ms": 0.2, "kv_token_ms": 0.011}
REQUESTS = st.lists(
    st.tuples(st.integers(0, 60), st.integers(1, 60), st.integers(1, 50)), min_size=1, max_size=12
)


@settings(max_examples=25)
@given(
    REQUESTS,
    st.sampled_from(
        [
            {"kind": "chunked_prefill", "max_num_batched_tokens": 24},
            {"kind": "continuous", "prefill_first": True},
        ]
    ),
)
def test_gaps_match_a_token_by_token_replay(requests, policy):
    requests = sorted((tick / 100, prompt, output) for tick, prompt, output in requests)
    more = {"cost_model": COSTS, "kv_cache": {"num_blocks": 30, "block_size": 4}}
    length, computed = [prompt for _, prompt, _ in requests], [0] * len(requests)
    times, decoding = [[] for _ in requests], set()
    for start_s, grants, evicted in schedule(policy, requests, **more)[1]:
        for id in evicted:
            computed[id] = 0
            decoding.discard(id)
        step_ms = 3
        for id, tokens in grants:
            step_ms += 0.2 + 0.011 * length[id] if id in decoding else 0.07 * tokens
        for id, tokens in grants:
            computed[id] += tokens
            if computed[id] == length[id]:
                times[id].append(start_s * 1e3 + step_ms)
                decoding.add(id)
                length[id] += 1

    gaps = [np.diff(tokens) for tokens in times]
    result, pooled = run(policy, requests, **more), np.concatenate(gaps)
    assert result.requests.max_itl_ms.fillna(0).tolist() == pytest.approx(
        [own.max(initial=0) for own in gaps]
    )
    figures = [result.summary[f"{name}_itl_ms"] for name in ("mean", "median", "p90", "p99", "p999", "max")]
    assert figures == (
        pytest.approx([pooled.mean(), *np.percentile(pooled, [50, 90, 99, 99.9, 100])])
        if len(pooled)
        else [None] * 6
    )


def test_one_token_replies_enter_neither_tpot_nor_itl():
    summary = run({"kind": "continuous"}, [(0, 1, 1)] * 5 + [(0, 1, 3)]).summary
    assert (summary["mean_tpot_ms"], summary["mean_itl_ms"]) == (1000, 1000)


def test_goodput_counts_requests_within_every_bound_and_equality_passes():
    slo = {"per_request": {"ttft_ms": 3000, "tpot_ms": 1000}}
    summary = run(
        {"kind": "continuous", "max_num_seqs": 1}, [(0, 1, 2), (0, 1, 1), (0, 1, 2)], slo=slo
    ).summary
    assert summary["request_goodput"] == 2 / 5


def test_the_warm_up_is_simulated_but_not_counted():
    summary = run({"kind": "continuous", "max_num_seqs": 1}, [(0, 1, 10), (5, 1, 1)], warmup_s=2).summary
    assert (summary["completed"], summary["mean_ttft_ms"], summary["duration_s"]) == (1, 6000, 6)


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40), st.integers(0, 9)), max_size=25))
def test_range_queries_match_brute_force(ranges):
    starts, ends, keys = np.array(ranges, np.int64).reshape(-1, 3).T
    leaders = [
        sorted((i for i in range(len(keys)) if starts[i] <= row < ends[i]), key=lambda i: -keys[i])
        for row in range(40)
    ]
    assert np.transpose(top_two(starts, ends, keys, 40)).tolist() == [
        [*found, -1, -1][:2] for found in leaders
    ]
    values = np.arange(40) * 7 % 23
    assert range_max(values, starts, ends).tolist() == [
        values[a:b].max(initial=-1) for a, b in zip(starts, ends, strict=True)
    ]


def test_missed_deadlines_are_counted_among_the_requests_that_have_one():
    requests = [(0, 1, 2, {"deadline_ms": 2000}), (0, 1, 3, {"deadline_ms": 2000}), (0, 1, 9)]
    assert run({"kind": "continuous"}, requests).summary["deadline_miss_share"] == 0.5
