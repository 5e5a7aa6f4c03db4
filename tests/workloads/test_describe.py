import pytest

from simkit.workloads.describe import describe, describe_trace, reusable_tokens
from tests.workloads.helpers import build, generated, row


def test_figures_by_hand():
    requests = [row(0, 100, 1), row(1, 600, 2), row(1.5, 3000, 3), row(6, 9000, 10)]
    lines = dict(describe(build(requests=requests)))
    assert lines["Requests"] == "4"
    assert lines["Span"] == "6 s"
    assert lines["Rate"] == "0.5 requests/s; 2 in the busiest second"
    assert (
        lines["Prompt tokens"] == "12,700 in all; mean 3,175, median 1,800, p90 7,200, p99 8,820, max 9,000"
    )
    assert (
        lines["Prompts that can stall a step"] == "75.0% over 512, 50.0% over 2,048, 25.0% over 8,192 tokens"
    )
    assert lines["Prefix reuse"].startswith("unknown")


@pytest.mark.parametrize("burstiness", [0.25, 1, 4])
def test_burstiness_is_the_gamma_shape(burstiness):
    lines = dict(
        describe(generated(100_000, arrivals={"kind": "gamma", "rate": 5, "burstiness": burstiness}))
    )
    assert float(lines["Burstiness"].split()[0]) == pytest.approx(burstiness, rel=0.04)


def test_reuse_goes_by_position_and_counts_partial_blocks():
    ids_and_tokens = [([1, 2], 20), ([1, 2], 30), ([1, 3], 32), ([9, 2], 32), (None, 32), ([1, 2], 18)]
    workload = build(
        requests=[row(i, tokens, hash_ids=ids) for i, (ids, tokens) in enumerate(ids_and_tokens)]
    )
    assert reusable_tokens(workload) == 20 + 16 + 18


def test_loops_sessions_and_classes():
    loop = {"kind": "closed_loop", "concurrency": 3}
    lines = dict(
        describe(generated(8, arrivals=loop, conversation={"turns": 4}, classes={"a": {}, "b": {"share": 0}}))
    )
    assert lines["Arrivals"] == "a closed loop of 3 clients"
    assert lines["Sessions"] == "2, of 4.0 requests on average"
    assert lines["Class a"].startswith("8 requests")
    assert lines["Class b"] == "0 requests"


def test_a_file_of_lengths_can_be_described(save):
    lines, notes = describe_trace(str(save("prompt_tokens,output_tokens\n10,5\n10,0\n")))
    assert dict(lines)["Arrivals"].startswith("no times")
    assert "Skipped 1 of 2" in notes[0]
