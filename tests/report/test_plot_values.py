"""The bars and curves of the plots of single runs, against cases worked by hand."""

import numpy as np
import pytest
from matplotlib.text import Text

CONTINUOUS = {"p": "continuous"}


@pytest.fixture(scope="module")
def one_seat(simulate):
    """Steps of 30 and 20 ms for the first request, and then of 40, 20, 20 and 20 for the second."""
    return simulate([(0, 200, 2), (0, 400, 4)], {"p": {"kind": "continuous", "max_num_seqs": 1}})


@pytest.fixture(scope="module")
def padded(simulate, straggler):
    """A step of 100 ms for 700 real tokens in 1,600, and 499 of 20 ms for 646 real tokens in 1,996."""
    return simulate(straggler, {"p": {"kind": "static", "batch_size": 4}})


def lengths(axes):
    return [bar.get_width() for bar in axes.patches]


def test_gpu_time_is_shared_among_real_and_wasted_tokens(padded):
    figure = padded.plot("gpu-time")
    seconds = [0.1 * 700 / 1600, 9.98 * 646 / 1996, 0.1 * 900 / 1600, 9.98 * 1350 / 1996]
    assert lengths(figure.axes[0]) == pytest.approx(np.divide(seconds, 10.08))
    names = ["useful prefill", "useful decode", "padding", "finished slots"]
    assert [text.get_text() for text in figure.legends[0].get_texts()] == names


def test_efficiency_has_the_shares_of_slots_in_use(padded):
    outputs, prompts, *_ = padded.plot("efficiency").axes
    assert lengths(outputs) + lengths(prompts) == pytest.approx([650 / 2000, 700 / 1600])


def test_kv_memory_is_live_fragmented_or_free(simulate):
    results = simulate([(0, 64, 2)], CONTINUOUS, kv_cache={"num_tokens": 256, "block_size": 16})
    # For 23.2 ms, 64 tokens fill four blocks. For 20 ms, 65 are in five.
    tokens = np.average([[64, 0, 192], [65, 15, 176]], axis=0, weights=[23.2, 20])
    assert lengths(results.plot("kv-memory").axes[0]) == pytest.approx(tokens / 256)


def test_the_tail_spends_a_third_of_its_time_in_the_queue(one_seat):
    tail = one_seat.plot("causes").axes[1]
    assert sorted(lengths(tail)) == pytest.approx([50 / 150, 100 / 150])
    assert "150 ms" in [text.get_text() for text in tail.findobj(Text)]


def test_slowdown_is_latency_over_the_time_alone(one_seat):
    by_prompt, by_output, *_ = one_seat.plot("slowdown").axes
    assert by_prompt.lines[0].get_xydata() == pytest.approx(np.array([[200, 1], [400, 1.5]]))
    assert by_output.lines[0].get_xydata() == pytest.approx(np.array([[2, 1], [4, 1.5]]))


def test_latency_runs_from_the_fastest_request_to_the_median_of_two(one_seat):
    ends = [axes.lines[0].get_xdata()[[0, -1]] for axes in one_seat.plot("latency").axes]
    assert np.array(ends) == pytest.approx(np.array([[30, 60], [20, 20], [20, 20], [50, 100]]) / 1e3)


def test_each_step_is_drawn_at_its_start_and_length(one_seat):
    lines = one_seat.plot("step-times").axes[0].lines
    points = {tuple(point) for line in lines for point in np.round(1e3 * line.get_xydata()).tolist()}
    assert points >= {(0, 30), (30, 20), (50, 40), (90, 20)}


def test_the_worst_gap_is_drawn_where_the_long_prompt_fell(simulate, long_prompt):
    [axes] = simulate(long_prompt, CONTINUOUS).plot("token-gaps").axes
    points = [point for dots in axes.collections for point in dots.get_offsets().tolist()]
    assert max(points, key=lambda point: point[1]) == pytest.approx([1.0004, 0.32])
