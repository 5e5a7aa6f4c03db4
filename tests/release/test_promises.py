"""Programs written against a release keep working, and what it stored keeps opening.

Never edit `stored/` or take a line out of `surface.txt`. A new format version adds a folder.
"""

import json
import shutil
from pathlib import Path

import pytest

import simkit
from simkit.calibration.samples import read_samples
from simkit.experiments.results.folder import writing
from tests.experiments.helpers import cli
from tests.helpers import rows
from tests.release.surface import RECORDED, surface

STORED = Path(__file__).with_name("stored") / "v1"
STALL = {
    "cost_model": {"kind": "linear", "step_ms": 20},
    "workload": {"requests": [{"arrival_s": 0, "prompt_tokens": 1, "output_tokens": 1}]},
    "policies": {"p": "continuous"},
}


def test_no_public_name_is_lost_and_each_new_one_is_recorded():
    recorded, present = set(RECORDED.read_text().splitlines()), surface()
    assert sorted(recorded - present) == []
    assert sorted(present - recorded) == []


def test_stored_results_open_whole(tmp_path):
    results = simkit.load(shutil.copytree(STORED / "results", tmp_path / "results"))
    assert results.summary.max_itl_ms.tolist() == pytest.approx([320, 45.5])
    run = results.runs["continuous"]
    assert run.requests.blocker_id[0] == 2
    assert (len(run.requests), run.steps.prefill_tokens.sum(), run.replicas.requests[0]) == (3, 6040, 3)
    assert run.phases.groupby("phase", observed=True).tokens.sum()[["prefill", "decode"]].tolist() == [
        6040,
        107,
    ]
    assert run.ledgers.share.sum() == pytest.approx(2)
    assert cli("explain", tmp_path / "results").exit_code == 0


@pytest.mark.parametrize(
    ("place", "is_whole"), [(".", True), (".", False), ("unfinished", False), (".committed", True)]
)
def test_stored_results_resume_wherever_they_were_stopped(tmp_path, place, is_whole):
    out = tmp_path / "out"
    stored = json.loads((STORED / "results/manifest.json").read_text())
    head = {field: stored[field] for field in ("generator", "format_version", "package_version")}
    shutil.copytree(STORED / "results", out / place)
    if place != ".":
        (out / "manifest.json").write_text(json.dumps(head))
    if not is_whole:
        (out / place / "manifest.json").write_text(json.dumps(head | {"folders": stored["folders"]}))
    with writing(out, stored["runs"]) as folder:
        for label, entry in stored["runs"].items():
            assert len(folder.reuse(label, entry["key"]).requests) == 3
    simkit.run(STORED / "results/experiment.yaml", out=out, plots=False)
    assert simkit.load(out).summary.max_itl_ms.tolist() == pytest.approx([320, 45.5])
    assert {file.name for file in out.iterdir()} == {file.name for file in (STORED / "results").iterdir()}


def test_a_stored_experiment_runs_again():
    again = simkit.run(STORED / "results/experiment.yaml")
    assert again.summary.max_itl_ms.tolist() == pytest.approx([320, 45.5])


def test_a_newer_experiment_is_refused_before_its_keys_are():
    with pytest.raises(simkit.InputError, match="Upgrade"):
        simkit.run({**STALL, "some_later_key": 1, "format_version": 2})


def test_a_stored_profile_prices_a_run_as_its_release_did():
    settings = {
        **STALL,
        "model": "smollm2-135m",
        "cost_model": {"kind": "profile", "path": STORED / "cpu.json"},
        "workload": {"requests": rows((0, 20, 50), (0, 20, 50), (0.5, 600, 10))},
    }
    requests = simkit.run(settings).runs["p"].requests
    # Recorded with simkit 0.1.0.
    assert requests["ttft_ms"].tolist() == pytest.approx([172.4716, 172.4716, 2031.3590])
    assert requests["tpot_ms"].tolist() == pytest.approx([114.80116, 114.80116, 90.66276])


def test_stored_samples_open_whole():
    path = STORED / "cpu.samples.jsonl"
    assert len(read_samples(path).samples) == len(path.read_text().splitlines()) - 1
