"""`static` and `dynamic`, worked by hand. A step takes a second unless a test says otherwise."""

import pytest

import simkit
from tests.helpers import run

EXACT = {"max_tokens": "exact"}


def starts(result):
    return (result.requests.arrival_s + result.requests.queue_ms / 1e3).round(9).tolist()


def test_the_longest_member_holds_the_batch():
    result = run({"kind": "static", "batch_size": 4}, [(0, 10, 50)] * 3 + [(0, 10, 500)])
    requests = result.requests
    assert result.summary["slot_efficiency"] == 0.325
    assert requests.finish_s.tolist() == requests.first_token_s.tolist() == [500] * 4
    assert requests.tpot_ms.isna().all()
    assert result.summary["p99_itl_ms"] is None
    assert requests.why_straggler_s.tolist() == [450, 450, 450, 0]
    assert requests.blocker_id[:3].tolist() == [3, 3, 3]


def test_streaming_ends_a_request_at_its_own_last_token_but_not_the_batch():
    requests = run(
        {"kind": "static", "batch_size": 2, "stream": True}, [(0, 1, 2), (0, 1, 5), (1, 1, 1)]
    ).requests
    assert requests.first_token_s.tolist() == [1, 1, 6]
    assert requests.finish_s.tolist() == [2, 5, 6]


def test_padding_and_finished_slots_are_paid_for():
    costs = {"kind": "linear", "prefill_token_ms": 1, "decode_seq_ms": 100, "kv_token_ms": 10}
    result = run({"kind": "static", "batch_size": 2}, [(0, 10, 1), (0, 30, 3)], cost_model=costs)
    # 2 x 30 prompt tokens, then two steps of two slots at contexts 31 and 32.
    assert result.requests.e2el_ms.tolist() == [60 + (200 + 620) + (200 + 640)] * 2
    assert result.summary["padding_efficiency"] == 40 / 60
    assert result.requests.why_padding_s.tolist() == pytest.approx([0.02, 0.02 + 2 * 0.2])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [2, 2, 2, 20, 20]),  # the last partial batch goes when nothing more can come
        ({"timeout_ms": 1500}, [1.5, 1.5, 3.5, 11.5, 21.5]),
        ({"interval_ms": 800}, [0, 1.6, 3.2, 10.4, 20]),
    ],
)
def test_what_starts_a_static_batch(options, expected):
    assert (
        starts(run({"kind": "static", "batch_size": 3, **options}, [(t, 1, 1) for t in (0, 1, 2, 10, 20)]))
        == expected
    )


def test_a_batch_is_cut_to_what_fits_and_that_is_reported():
    kv_cache = {"num_blocks": 100, "block_size": 1}
    result = run(
        {"kind": "static", "batch_size": 4},
        [(0, 30, 2), (0, 10, 10), (0, 5, 1), (0, 5, 1)],
        EXACT,
        kv_cache=kv_cache,
    )
    assert starts(result) == [0, 0, 10, 10]  # each member would reserve 30 + 10
    assert result.summary["cut_batches"] == 1
    assert any("Cut 1" in note for note in result.notes)
    assert result.requests.why_queue_kv_s.tolist() == [0, 0, 10, 10]


def test_a_closed_loop_smaller_than_the_batch_does_not_hang():
    closed = {"arrivals": {"kind": "closed_loop", "concurrency": 2}}
    assert run({"kind": "static", "batch_size": 8}, [(0, 1, 3)] * 5, closed).requests.finish_s.tolist() == [
        3,
        3,
        6,
        6,
        9,
    ]


@pytest.mark.parametrize(
    ("options", "arrivals", "expected"),
    [
        ({}, [0, 0.5, 0.6], [0, 1, 1]),  # no window: whatever waits when the engine is free
        ({"max_wait_ms": 2000}, [0, 0.5, 3], [2, 2, 5]),
        ({"max_wait_ms": 9000, "max_batch_size": 2}, [0, 0.5, 3], [0.5, 0.5, 12]),
        ({"max_wait_ms": 9000, "preferred_batch_sizes": [2, 4]}, [0, 0, 0], [0, 0, 9]),
        ({"preferred_batch_sizes": [2]}, [0, 0, 0], [0, 0, 1]),  # a window of 0 never expires
        ({"max_wait_ms": 100, "preferred_batch_sizes": [2]}, [0, 0, 0.1, 0.1, 0.1], [0, 0, 1, 1, 1]),
    ],
)
def test_tritons_rules(options, arrivals, expected):
    assert starts(run({"kind": "dynamic", **options}, [(t, 1, 1) for t in arrivals])) == expected


@pytest.mark.parametrize(
    ("options", "arrivals", "expected"),
    [
        # A batch of 2 is closed while the model is busy. The second can grow only once the first is taken.
        ({}, [0, *[tenths / 10 for tenths in range(1, 9)]], [0, 1, 1, 2, 2, 2, 2, 3, 3]),
        ({}, [0, 0.1, 0.2, 0.3, 1.5], [0, 1, 1, 2, 2]),  # an unfilled batch grows until it is taken
        # With a window, a preferred batch stays open, and grows when it can reach the next preferred size.
        ({"max_wait_ms": 9000}, [0, 0, 0.1, 0.2, 0.3, 0.4], [0, 0, 1, 1, 1, 1]),
        ({"max_wait_ms": 9000}, [0, 0, 0.1, 0.2, 0.3], [0, 0, 1, 1, 9.3]),
    ],
)
def test_triton_forms_two_batches_ahead(options, arrivals, expected):
    policy = {"kind": "dynamic", "preferred_batch_sizes": [2, 4], **options}
    assert starts(run(policy, [(t, 1, 1) for t in arrivals])) == expected


def test_the_padded_token_cap_closes_a_batch_and_lets_a_long_prompt_run_alone():
    policy = {"kind": "dynamic", "max_padded_tokens": 100, "max_wait_ms": 9000}
    assert starts(run(policy, [(0, n, 1) for n in (10, 40, 10, 500, 5)])) == [0, 0, 1, 2, 9]


def test_buckets_keep_long_and_short_apart_and_a_full_one_need_not_wait():
    policy = {"kind": "dynamic", "bucket_by_length": [50], "max_batch_size": 2, "max_wait_ms": 5000}
    assert starts(run(policy, [(0, 400, 1), (1, 10, 1), (2, 50, 1)])) == [5, 2, 2]


def test_a_preferred_size_above_the_largest_is_refused():
    with pytest.raises(simkit.InputError, match="preferred_batch_sizes"):
        run({"kind": "dynamic", "max_batch_size": 4, "preferred_batch_sizes": [8]}, [(0, 1, 1)])
