"""Which plots are drawn, how the others are asked for, and that none outlives its tables."""

import json
import subprocess
import sys

import pytest
from matplotlib.figure import Figure

import simkit
from simkit.experiments.config.report import METRICS
from simkit.experiments.plots.choice import telling_plots
from simkit.experiments.plots.view import View
from simkit.experiments.report import build
from tests.experiments.helpers import cli
from tests.helpers import rows
from tests.report.test_plots import CONTINUOUS, STATIC
from tests.report.test_report import Page

EXPERIMENT = {
    "cost_model": {"kind": "linear", "step_ms": 20},
    "workload": {"requests": rows((0, 10, 5), (2, 30, 9))},
    "policies": STATIC | CONTINUOUS,
    "slo": {"p99_ttft_ms": 1500},
    "report": {"plots": ["overview"]},
}


@pytest.fixture
def file(tmp_path):
    (tmp_path / "e.yaml").write_text(json.dumps(EXPERIMENT))
    return str(tmp_path / "e.yaml")


def drawn(folder):
    return sorted(path.name for path in (folder / "plots").glob("*"))


def test_the_choice_follows_what_the_runs_show(simulate, straggler, long_prompt):
    def chosen(*case, **settings):
        return telling_plots(View(simulate(*case, **settings)))

    assert chosen(straggler, CONTINUOUS) == ["latency", "causes"]
    assert chosen(straggler, STATIC | CONTINUOUS) == ["overview", "causes", "timeline"]
    assert chosen(long_prompt, CONTINUOUS) == ["latency", "causes", "token-gaps"]
    assert chosen(straggler, CONTINUOUS, fleet={"replicas": 2})[-1] == "replicas"
    assert chosen(straggler, CONTINUOUS, hardware={"pipeline_parallel_size": 2})[-1] == "gpu-time"
    assert chosen(straggler, CONTINUOUS, sweep={"policy.max_num_seqs": [1, 4]})[0] == "sweep-1"


def test_the_report_opens_with_the_load_the_slo_the_table_and_the_deciding_plot(file, tmp_path):
    assert cli("run", file, "--out", tmp_path / "out", "--plot", "gpu-time").exit_code == 0
    assert drawn(tmp_path / "out") == ["gpu-time.png", "overview.png"]
    page = (tmp_path / "out/report.html").read_text()
    parts = ("2 requests, over 2 s", "p99 time to first token at most 1.5 s", "<table>", 'id="overview"')
    places = [page.index(part) for part in (*parts, 'id="findings"', 'id="gpu-time"')]
    assert places == sorted(places)


def test_a_plot_that_does_not_apply_is_named_and_simkit_chooses_another(tmp_path, monkeypatch):
    monkeypatch.setattr(build, "telling_plots", lambda view: ["gpu-time"])
    simkit.run(EXPERIMENT | {"report": {"plots": ["sweep-1"]}}, out=tmp_path)
    assert drawn(tmp_path) == ["gpu-time.png"]
    assert "sweep-1 does not apply to these results: it needs a sweep" in Page(tmp_path).text
    result = cli("report", tmp_path, "--plot", "replicas")
    assert (result.exit_code, "it needs several replicas" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--plot", "timelines"], "--plot: unknown plot 'timelines'. Did you mean 'timeline'"),
        (["--plot", "all", "--no-plots"], "Keep one"),
        (["--set", "report.plots=[cause]"], "report.plots: unknown plot 'cause'"),
        (["--set", "report.metrics=[ttft]"], "report.metrics: the summary has no figure 'ttft'"),
    ],
)
def test_a_wrong_name_is_refused_before_anything_runs(file, tmp_path, arguments, message):
    result = cli("run", file, "--out", tmp_path / "out", *arguments)
    assert (result.exit_code, (tmp_path / "out").exists()) == (2, False)
    assert message in " ".join(result.stderr.split())


def test_results_give_any_plot_as_a_figure():
    results = simkit.run(EXPERIMENT)
    assert set(METRICS) <= set(results.summary)
    figure = results.plot("gpu-time")
    assert isinstance(figure, Figure)
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == ["static", "continuous"]
    assert figure._repr_png_().startswith(b"\x89PNG")
    for name, message in (("gpu_time", "Did you mean 'gpu-time'"), ("heat-maps", "needs a sweep of two")):
        with pytest.raises(simkit.InputError, match=message):
            results.plot(name)


def test_plots_that_a_killed_command_never_listed_go_with_their_tables(tmp_path):
    results = simkit.run(EXPERIMENT, out=tmp_path, plots=False)
    build.write_report(results, tmp_path, ["svg"])
    (tmp_path / "plots/mine.png").write_bytes((tmp_path / "plots/overview.png").read_bytes())
    simkit.run(EXPERIMENT | {"seed": 1}, out=tmp_path, plots=False)
    assert drawn(tmp_path) == ["mine.png"]
    assert not (tmp_path / "report.html").exists()


def test_nobody_replaces_the_tables_while_they_are_drawn(file, tmp_path, monkeypatch):
    refusals = []

    def intrude(*arguments):
        with pytest.raises(simkit.InputError, match="another simkit is writing here") as refusal:
            simkit.run(EXPERIMENT, out=tmp_path / "out", plots=False)
        refusals.append(refusal)
        return []

    monkeypatch.setattr(build, "write_report", intrude)
    simkit.run(EXPERIMENT, out=tmp_path / "out")
    cli("run", file, "--out", tmp_path / "out")
    cli("report", tmp_path / "out")
    assert len(refusals) == 3


def test_a_reader_that_leaves_early_costs_no_plot(file, tmp_path):
    command = [sys.executable, "-m", "simkit", "run", file, "--out", str(tmp_path / "out")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert (process.returncode, drawn(tmp_path / "out")) == (0, ["overview.png"])
