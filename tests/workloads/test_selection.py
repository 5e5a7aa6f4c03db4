import numpy as np
import pytest

from tests.workloads.helpers import build, refusal, row, rows

ROWS = [row(7, 4), row(1, 1), row(3, 2), row(3, 3)]


def test_ids_follow_a_stable_sort_and_the_first_n_are_the_earliest():
    assert rows(build(requests=ROWS)) == [(1, 1, 5), (3, 2, 5), (3, 3, 5), (7, 4, 5)]
    assert rows(build(requests=ROWS, num_requests=2)) == [(1, 1, 5), (3, 2, 5)]


def test_asking_for_more_rows_than_there_are_is_pointed_out():
    workload = build(requests=ROWS, num_requests=9)
    assert len(workload) == 4
    assert "only 4 rows" in workload.notes[0]


def test_a_window_includes_its_start_which_becomes_zero():
    assert rows(build(requests=ROWS, window={"start_s": 3, "end_s": 7})) == [(0, 2, 5), (0, 3, 5)]
    assert rows(build(requests=ROWS, window={"start_s": 5})) == [(2, 4, 5)]
    assert "within 1 to 7 s" in refusal(requests=ROWS, window={"start_s": 8}).message


def test_a_rate_rescales_time():
    # Three gaps in 6 s is 0.5 requests a second.
    assert build(requests=ROWS, arrivals={"kind": "trace", "rate": 2}).arrival_s.tolist() == [
        0.25,
        0.75,
        0.75,
        1.75,
    ]
    assert refusal(requests=[row(1), row(1)], arrivals={"rate": 2}).key == ("arrivals", "rate")


def test_repeats_keep_the_rate_and_can_be_cut():
    workload = build(requests=ROWS, repeat=3, num_requests=9)
    assert workload.arrival_s.tolist() == [1, 3, 3, 7, 9, 11, 11, 15, 17]
    assert workload.prompt_tokens.tolist() == [1, 2, 3, 4, 1, 2, 3, 4, 1]
    assert refusal(requests=ROWS, repeat=50_000_000).key == ("repeat",)


def test_repeats_share_no_prefix_and_no_session():
    requests = [row(0, hash_ids=[5], session_id="a"), row(1, hash_ids=[5], session_id="a"), row(2)]
    workload = build(requests=requests, repeat=2)
    ids, sessions = workload.hash_ids, workload.session_id
    assert ids[0] == ids[1] != ids[3] == ids[4]
    assert sessions[0] == sessions[1] != sessions[3] == sessions[4]
    assert (ids[5], sessions[5]) == (None, -1)


def test_a_file_of_lengths_needs_arrivals_and_keeps_its_order(save):
    path = save("num_prefill_tokens,num_decode_tokens\n30,3\n10,1\n20,2\n")
    assert refusal(trace=path).key == ("arrivals",)
    workload = build(trace=path, arrivals={"kind": "evenly_spaced", "rate": 2})
    assert rows(workload) == [(0, 30, 3), (0.5, 10, 1), (1, 20, 2)]
    assert refusal(trace=path, arrivals="all_at_once", window={"end_s": 5}).key == ("window",)


def test_options_leave_the_cached_trace_alone(save):
    path = save(ROWS)
    before = rows(build(trace=path))
    build(trace=path, window={"start_s": 2}, repeat=2, arrivals={"rate": 9})
    assert rows(build(trace=path)) == before


def test_times_past_the_clock_are_refused_or_count_from_the_first():
    days_121 = [row(0), row(121 * 86_400)]
    assert "after 121 days" in refusal(requests=days_121).message
    assert len(build(requests=days_121, arrivals={"rate": 1})) == 2
    assert build(requests=[row(1.7e9 + 2), row(1.7e9)]).arrival_s.tolist() == [0, 2]
    assert "count from the first request" in build(requests=[row(2e7)]).notes[0]


@pytest.mark.parametrize(
    ("max_tokens", "limits", "rule"),
    [
        (None, [9, 9, 4], "longest"),
        (6, [6, 6, 4], "given"),
        ("exact", [2, 9, 4], "exact"),
        ("context", [2**31 - 1, 2**31 - 1, 4], "context"),
    ],
)
def test_max_tokens(max_tokens, limits, rule):
    workload = build(requests=[row(0, 1, 2), row(1, 1, 9), row(2, 1, 7, max_tokens=4)], max_tokens=max_tokens)
    assert (workload.max_tokens.tolist(), workload.max_tokens_rule) == (limits, rule)


def test_a_row_beats_its_class_which_beats_the_workload():
    vip = {"class": "vip"}
    workload = build(
        requests=[row(0, priority=0, **vip), row(1, **vip), row(2)],
        classes={"vip": {"priority": -1, "deadline_ms": 100, "max_tokens": 3}},
        priority=5,
        timeout_s=30,
    )
    assert workload.class_names == ("vip", "other")
    assert workload.priority.tolist() == [0, -1, 5]
    assert workload.deadline_ms == pytest.approx([100, 100, np.nan], nan_ok=True)
    assert workload.timeout_s.tolist() == [30, 30, 30]
    assert workload.max_tokens.tolist() == [3, 3, 5]
    assert refusal(requests=[row(0, **vip)], classes={"vipp": {}}).key == ("classes", "vipp")


def test_rows_without_classes_are_dealt_out_by_share():
    classes = {"paid": {"share": 1, "priority": 0}, "free": {"share": 4, "priority": 1}}
    workload = build(requests=ROWS, repeat=5000, classes=classes)
    assert workload.class_index.mean() == pytest.approx(0.8, abs=0.01)
    assert (workload.priority == workload.class_index).all()
