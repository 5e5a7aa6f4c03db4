"""What the plots draw, against cases worked by hand."""

import warnings

import matplotlib
import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.image import imread
from matplotlib.text import Text

import simkit
from simkit.experiments.plots.catalog import PLOTS, draw_plot
from simkit.experiments.plots.chart import name_points, panels
from simkit.experiments.plots.efficiency.lockstep import formula
from simkit.experiments.plots.series import mean_level
from simkit.experiments.plots.style import CAUSE_FILLS, fit, styled
from simkit.experiments.plots.view import View

STATIC = {"static": {"kind": "static", "batch_size": 4}}
CONTINUOUS = {"continuous": {"kind": "continuous"}}


def chart_of(name, results):
    with styled(), warnings.catch_warnings():
        warnings.simplefilter("error")
        return PLOTS[name].draw(View(results))


def texts_of(chart):
    return [text.get_text() for text in chart.figure.findobj(Text)]


def bars_of(axes, cause):
    """Each bar of the timeline in a cause's colour, as (request, start, end)."""
    return [
        (round(path.get_extents().y0 + 0.4), *np.round(path.get_extents().intervalx, 4))
        for bars in axes.collections
        for path in bars.get_paths()
        if len(bars.get_facecolor()) and to_hex(bars.get_facecolor()[0]).upper() == CAUSE_FILLS[cause].color
    ]


@pytest.fixture(scope="module")
def sweep():
    workload = {
        "num_requests": 150,
        "prompt_tokens": {"kind": "uniform", "min": 10, "max": 400},
        "output_tokens": {"kind": "uniform", "min": 2, "max": 20},
        "arrivals": {"kind": "poisson", "rate": 1},
    }
    return simkit.run(
        {
            "cost_model": {"kind": "linear", "step_ms": 20},
            "workload": workload,
            "policies": STATIC | CONTINUOUS,
            "sweep": {"workload.arrivals.rate": [1, 100], "policy.batch_size": [2, 4, 8]},
            "repeats": 2,
        }
    )


def test_the_timeline_shows_padding_and_held_slots(simulate, straggler):
    static, continuous = chart_of("timeline", simulate(straggler, STATIC | CONTINUOUS)).figure.axes
    # The prompt step takes 100 ms, of which a short prompt fills a quarter. Then come 499 steps of 20 ms.
    assert bars_of(static, "padding") == [(row, 0.025, 0.1) for row in range(3)]
    assert bars_of(static, "straggler") == [(row, 1.08, 10.08) for row in range(3)]
    assert bars_of(continuous, "padding") == bars_of(continuous, "straggler") == []


def test_the_timeline_of_a_long_run_finds_the_stall(simulate):
    rows = [(index * 0.2, 20_000 if index == 300 else 1, 50) for index in range(500)]
    chart = chart_of("timeline", simulate(rows, CONTINUOUS))
    assert "around request 300" in chart.caption
    stalls = bars_of(chart.figure.axes[0], "others_prefill")
    assert 299 in [row for row, _, _ in stalls]
    assert [end - start for _, start, end in stalls] == pytest.approx([1.02] * len(stalls), abs=1e-3)


@pytest.mark.parametrize("name", ["step-times", "token-gaps"])
def test_the_culprit_is_marked(simulate, long_prompt, name):
    assert "320 ms: request 8, 6,000-token prompt" in texts_of(
        chart_of(name, simulate(long_prompt, CONTINUOUS))
    )


def test_the_simulated_efficiency_lies_on_the_formula(simulate, straggler):
    assert formula(np.array([50, 50, 50, 500]), 4) == 0.325
    assert formula(np.array([50, 50, 50, 500]), 2) == 650 / 1100
    assert formula(np.array([50, 100, 50, 500]), 3) == 700 / 800
    by_size = chart_of("efficiency-variance", simulate(straggler, STATIC)).figure.axes[1]
    assert by_size.collections[0].get_offsets().tolist() == [[4, pytest.approx(0.325)]]
    assert [4, 0.325] in by_size.lines[0].get_xydata().tolist()


def test_levels_are_weighted_by_time():
    levels = mean_level([0, 0.5, 2.5], [1, 2, 3], [2, 4, 10], np.array([0.0, 1, 2, 3, 4]))
    assert levels.tolist() == [4, 4, 5, 0]


def test_the_queue_counts_requests_that_wait_for_a_batch_to_form(simulate):
    results = simulate([(0, 1, 2), (0, 1, 2), (0, 1, 2), (10, 1, 2)], STATIC)
    assert np.median(chart_of("queue-kv", results).figure.axes[0].lines[0].get_ydata()) == pytest.approx(3)


def test_each_replica_has_its_load(simulate, long_prompt):
    results = simulate(long_prompt, CONTINUOUS, fleet={"replicas": 2})
    requests, prompt_tokens = chart_of("replicas", results).figure.axes[:2]
    assert [bar.get_height() for bar in requests.patches] == [5, 4]
    assert [bar.get_height() for bar in prompt_tokens.patches] == [6004, 4]


def test_plots_that_do_not_apply_are_left_out(simulate, straggler):
    for policies, absent in ((STATIC, "token-gaps"), (CONTINUOUS, "efficiency-variance")):
        results = simulate(straggler, policies)
        for name in (absent, "replicas", "sweep-1", "heat-maps", "throughput-latency"):
            assert chart_of(name, results) is None
    rejected = simulate(straggler, STATIC | CONTINUOUS, max_model_len=10, sweep={"seed": [0, 1]})
    assert [name for name in PLOTS if chart_of(name, rejected)] == []


def test_a_sweep_has_bands_and_marks_overload(sweep):
    chart = chart_of("sweep-1", sweep)
    axes = chart.figure.axes[0]
    row = sweep.summary.set_index("run").loc["continuous,rate=100"]
    band = axes.collections[-1].get_paths()[0].vertices
    mean, half = row["output_throughput"], row["output_throughput_ci95"]
    assert half > 0
    assert sorted(set(band[band[:, 0] == 100, 1])) == pytest.approx([mean - half, mean + half])
    hollow = [line for line in axes.lines if line.get_markerfacecolor() == "white" and len(line.get_xdata())]
    assert [list(line.get_xdata()) for line in hollow] == [[100]] * 3


def test_a_sweep_of_seats_shows_both_sides_of_the_trade(simulate, long_prompt):
    chart = chart_of("sweep-1", simulate(long_prompt, CONTINUOUS, sweep={"policy.max_num_seqs": [1, 16]}))
    assert {"Median time to first token", "Median time per output token"} <= set(texts_of(chart))


def test_a_heat_map_puts_each_run_in_its_cell(sweep):
    axes = chart_of("heat-maps", sweep).figure.axes[0]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["2", "4", "8"]
    cells = {text.get_position(): float(text.get_text().replace(",", "")) for text in axes.texts}
    throughput = sweep.runs["static,rate=100,batch_size=2"].summary["output_throughput"]
    assert cells[1, 0] == pytest.approx(throughput, rel=0.005)


def test_an_overloaded_run_is_named_so(simulate):
    rows = [(index * 0.01, 1, 5) for index in range(300)]
    results = simulate(rows, {"one seat": {"kind": "continuous", "max_num_seqs": 1}} | CONTINUOUS)
    assert [label for _, label in chart_of("latency", results).legend] == [
        "one seat (overloaded)",
        "continuous",
    ]


def test_twelve_policies_have_twelve_colours(simulate):
    view = View(simulate([(0, 1, 2)], {f"p{index}": {"kind": "continuous"} for index in range(11)} | STATIC))
    assert len({look.color for look in view.looks.values()}) == 12


def test_labels_stay_text_and_legends_stay_clear_of_the_panels(odd_labels):
    chart = chart_of("latency", simkit.load(odd_labels))
    with styled():
        chart.lay_out()
        [legend] = chart.figure.legends
        labels = {text.get_text(): text for text in legend.get_texts()}
        assert {"<script>alert(1)</script>", "$x_$", "_hidden", r"[red]\x1b[31m"} <= set(labels)
        assert not labels["$x_$"].get_parse_math()
        box = legend.get_window_extent()
        assert box.x1 <= chart.figure.bbox.x1
        assert all(axes.get_tightbbox().y1 <= box.y0 for axes in chart.figure.axes)


def test_the_users_matplotlib_settings_are_neither_used_nor_changed(simulate, straggler):
    with matplotlib.rc_context({"text.usetex": True, "savefig.format": "eps"}):
        picture = draw_plot("gpu-time", View(simulate(straggler, STATIC)), ["png", "svg", "pdf"])
        assert matplotlib.rcParams["text.usetex"]
    assert [image[:4] for image in picture.images.values()] == [b"\x89PNG", b"<?xm", b"%PDF"]


@pytest.mark.parametrize("name", ["overview", "timeline", "queue-kv"])
def test_a_saved_plot_looks_like_the_figure_that_python_gets(odd_labels, name):
    with styled():
        chart = PLOTS[name].draw(View(simkit.load(odd_labels)))
        chart.lay_out()
        chart.figure.canvas.draw()
    saved = imread(odd_labels / "plots" / f"{name}.png")
    assert np.array_equal(np.round(saved * 255), chart.figure.canvas.buffer_rgba())


def test_a_long_label_keeps_both_ends():
    text = fit("chunked," + "x" * 200 + ",rate=4", 28, 2)
    assert text.startswith("chunked,")
    assert text.endswith("rate=4")
    assert [len(line) <= 28 for line in text.split("\n")] == [True, True]


def test_the_overview_has_each_runs_figures_and_the_bound(simulate, straggler):
    results = simulate(straggler, STATIC | CONTINUOUS, slo={"p99_ttft_ms": 500})
    ttft = next(axes for axes in chart_of("overview", results).figure.axes if axes.lines)
    # Unstreamed, the batch ends after 100 ms and 499 steps. Otherwise 700 prompt tokens take one step.
    assert [bar.get_width() for bar in ttft.patches] == pytest.approx([10.08, 0.055])
    assert [text.get_text() for text in ttft.texts] == ["10.1 s", "55 ms"]
    assert ttft.lines[0].get_xdata()[0] == 0.5


def test_the_gain_is_over_the_first_policy_and_says_where_it_ends(simulate):
    policies = {
        "plain": {"kind": "continuous", "cost_model": {"step_ms": 40}},
        "other": {"kind": "continuous", "cost_model": {"step_ms": 10, "decode_seq_ms": 10}},
    }
    sweep, report = {"policy.max_num_seqs": [1, 2, 4]}, {"metrics": ["median_itl_ms"]}
    chart = chart_of("gain", simulate([(0, 1, 50)] * 4, policies, sweep=sweep, report=report))
    assert chart.figure.axes[0].lines[0].get_ydata() == pytest.approx([40 / 20, 40 / 30, 40 / 50])
    assert "other falls behind between 2 and 4" in chart.caption


def test_a_sweep_that_leaves_throughput_alone_trades_one_latency_for_another(simulate, long_prompt):
    rows, sweep = [*long_prompt, (100, 1, 1)], {"policy.max_num_batched_tokens": [256, 4096]}
    [axes, *_] = chart_of(
        "throughput-latency", simulate(rows, {"p": "chunked_prefill"}, sweep=sweep)
    ).figure.axes
    assert "throughput" not in axes.get_xlabel()
    assert np.ptp(axes.lines[0].get_xdata()) > 0.1


def test_a_sweep_leaves_out_what_does_not_change(simulate):
    chart = chart_of("sweep-1", simulate([(0, 1, 50)] * 4, CONTINUOUS, sweep={"policy.max_num_seqs": [1, 4]}))
    titles = [axes.get_title("left") for axes in chart.figure.axes]
    assert "p99 time to first token" in titles
    assert "Median time per output token" not in titles


def test_seats_and_batch_sizes_share_an_axis(simulate, straggler):
    sweep = {"policy.batch_size": [1, 4], "policy.max_num_seqs": [1, 4]}
    results = simulate(straggler, STATIC | CONTINUOUS, sweep=sweep, report={"metrics": ["slot_efficiency"]})
    lines = [line.get_xydata().tolist() for line in chart_of("sweep-1", results).figure.axes[0].lines]
    assert [line for line in lines if line] == [[[1, 1], [4, 0.325]], [[1, 1], [4, 1]]]
    assert chart_of("sweep-2", results) is None


def test_runs_of_one_policy_differ_in_colour(simulate, straggler):
    view = View(simulate(straggler, CONTINUOUS, sweep={"policy.max_num_seqs": [1, 2, 4]}))
    assert len({shown.look.color for shown in view.shown}) == 3


def test_equal_outputs_have_no_variance_to_plot(simulate):
    assert chart_of("efficiency-variance", simulate([(0, 1, 5)] * 8, STATIC)) is None


def test_kv_plots_show_the_pool_however_little_is_used(simulate):
    results = simulate([(0, 64, 5)], CONTINUOUS, kv_cache={"num_tokens": 64_000}, fleet={"replicas": 2})
    assert chart_of("queue-kv", results).figure.axes[-1].lines[-1].get_ydata()[0] == 128_000
    assert "of 128k tokens" in texts_of(chart_of("kv-memory", results))
    results = simulate([(0, 64, 5)], CONTINUOUS, sweep={"kv_cache.num_tokens": [256, 512]})
    *levels, pool = chart_of("queue-kv", results).figure.axes[-1].lines
    assert [np.median(line.get_ydata()) for line in levels] == pytest.approx(
        [80 / 256, 80 / 512]
    )  # five blocks
    assert pool.get_ydata()[0] == 1


def test_service_adds_up_each_classes_tokens():
    requests = [
        {"arrival_s": 0, "prompt_tokens": prompt, "output_tokens": output, "class": name}
        for name, prompt, output in (("a", 100, 10), ("b", 7, 50))
    ]
    experiment = {"cost_model": {"kind": "linear", "step_ms": 20}, "workload": {"requests": requests}}
    [axes] = chart_of("service", simkit.run(experiment | {"policies": CONTINUOUS})).figure.axes
    assert [line.get_ydata()[-1] for line in axes.lines] == [100 + 2 * 10, 7 + 2 * 50]
    assert np.interp(0.51, *axes.lines[1].get_data()) == 7 + 2 * 25


@pytest.mark.parametrize("name", ["token-gaps", "step-times"])
def test_a_step_of_two_prompts_is_not_blamed_on_one(simulate, long_prompt, name):
    results = simulate([*long_prompt, (0.99, 2000, 10)], CONTINUOUS)
    assert "420 ms: request 8 (6,000 tokens) +1 other" in texts_of(chart_of(name, results))


def test_a_points_name_keeps_clear_of_lines_and_markers():
    figure, [axes] = panels(1, 1, 3)
    # Three of the point's four corners are taken: by a rising line, and by a marker at its upper left.
    axes.plot([0, 1], [0, 1])
    axes.plot([0.48], [0.54], "o")
    name_points(axes, [(0.5, 0.5, "a name")])
    figure.draw_without_rendering()
    (left, _), (_, top) = axes.transData.inverted().transform(axes.texts[0].get_window_extent())
    assert left > 0.5 > top
