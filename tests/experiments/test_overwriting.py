"""No command overwrites a file that simkit did not write, and each says so before it does any work."""

import json
import shutil
from pathlib import Path

import pytest
from matplotlib.figure import Figure

import simkit
from simkit.experiments.overwriting import is_lone_plot, is_profile, is_signed
from tests.experiments.helpers import BY_HAND, cli, snapshot, write
from tests.search.cases import one_seat, saved

STORED = Path(__file__).parents[1] / "release/stored/v1"
MINE = '{"model_type": "llama"}\n'
OUT = Path("out")


@pytest.fixture(autouse=True)
def experiments():
    write(Path("e.yaml"), BY_HAND)
    saved(one_seat({"max_e2el_ms": 200}), Path("seat.yaml"))


def assert_refused(name, *command):
    write(OUT / name, MINE)
    before = snapshot(OUT)
    result = cli(*command)
    assert result.exit_code == 2
    assert str(OUT / name) in result.stderr
    assert snapshot(OUT) == before


@pytest.mark.parametrize("name", ["config.json", "config.png", "config.samples.jsonl"])
@pytest.mark.parametrize("options", [[], ["--fresh"]])
def test_calibrate(name, options):
    assert_refused(name, "calibrate", "--model", "smollm2-135m", "--out", OUT / "config.json", *options)


@pytest.mark.parametrize("name", ["errors.json", "errors.png", "fit.json"])
def test_validate(name):
    assert_refused(name, "validate", "e.yaml", "--measured", "m.csv", "--out", OUT, "--fit", OUT / "fit.json")


@pytest.mark.parametrize(
    "name", ["summary.csv", "experiment.yaml", "runs/static/requests.csv", "report.html", "plots/latency.png"]
)
def test_run_in_the_folder_of_a_search(name):
    write(OUT / "manifest.json", '{"generator": "simkit", "format_version": 1}')
    assert_refused(name, "run", "e.yaml", "--out", OUT)
    with pytest.raises(simkit.InputError, match="simkit did not write this"):
        simkit.run("e.yaml", out=OUT)


@pytest.mark.parametrize("name", ["report.html", "plots/causes.svg", "plots/chrome-trace.json"])
def test_report(name):
    shutil.copytree(STORED / "results", OUT)
    assert_refused(name, "report", OUT, "--plot-format", "svg", "--chrome-trace")


@pytest.mark.parametrize(
    "name",
    ["capacity.csv", "capacity-probes.csv", "plots/capacity.png", "tune-best.yaml", "tune-experiment.yaml"],
)
def test_a_search_in_the_folder_of_a_run(name):
    shutil.copytree(STORED / "results", OUT)
    assert_refused(name, "tune" if "tune" in name else "capacity", "seat.yaml", "--out", OUT)


def test_a_search_replaces_its_own_files_and_those_of_the_first_release():
    findings = simkit.capacity("seat.yaml", out=OUT, plots=False)
    assert tuple(findings.files()) == findings.endings
    (OUT / "capacity.csv").unlink()
    assert cli("capacity", "seat.yaml", "--out", OUT, "--no-plots").exit_code == 0
    write(OUT / "capacity-experiment.yaml", "name: unsigned")
    assert cli("capacity", "seat.yaml", "--out", OUT, "--no-plots").exit_code == 0


def test_plots_are_known_even_if_the_command_died_before_it_listed_them(monkeypatch):
    monkeypatch.setattr("simkit.experiments.report.build.telling_plots", lambda view: ["latency"])
    shutil.copytree(STORED / "results", OUT)
    assert cli("report", OUT, "--plot-format", "svg", "--plot-format", "pdf", "--chrome-trace").exit_code == 0
    files = [OUT / "report.html", *(OUT / "plots").iterdir()]
    assert len(files) == 5
    assert all(map(is_signed, files))


def test_a_profile_is_known_whole_reordered_or_cut_short():
    text = (STORED / "cpu.json").read_text()
    for own in (text, json.dumps(json.loads(text), sort_keys=True), text[:200]):
        assert is_profile(write(Path("p.json"), own))
    for other in (MINE, "[]", "notes", f'{{"mine": {text}}}'):
        assert not is_profile(write(Path("p.json"), other))


@pytest.mark.parametrize(("inches", "is_own"), [(12.8, True), (6.4, False)])
def test_the_first_releases_plot_of_a_fit_is_known_by_its_size(inches, is_own):
    Figure(figsize=(inches, 1)).savefig("p.png", dpi=110)
    assert is_lone_plot(Path("p.png")) == is_own
