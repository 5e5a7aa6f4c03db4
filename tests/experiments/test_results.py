"""The results folder."""

import csv
import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import settings as search
from hypothesis import strategies as st

import simkit
from simkit import InputError
from simkit.experiments.results.tables import read_table, write_table
from tests.experiments.helpers import PLUGIN, assert_same, cli, experiment, snapshot, write

LABELS = [
    "<script>",
    "$x_$",
    "=1+1",
    "../up",
    "[red]",
    "NA",
    "na",
    "/root",
    "CON",
    "a\x1b[2Jb",
    "x" * 300,
    "'q",
]


def run(out, settings=None, **options):
    return simkit.run(settings or experiment(), out=out, plots=False, **options)


@pytest.mark.parametrize("name", ["table.csv", "table.npz"])
@search(max_examples=25)
@given(
    floats=st.lists(st.floats(), min_size=3, max_size=3),
    text=st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1) | st.sampled_from(LABELS),
)
def test_tables_come_back_exactly(tmp_path, name, floats, text):
    frame = pd.DataFrame(
        {
            "float": floats,
            "nullable": pd.array([2**62 + 1, None, -1], dtype="Int64"),
            "missing": [text, None, "],[NaN"],
            "small": np.array([1, 2, 3], dtype=np.int16),
            "category": pd.Categorical(["", text, ""], categories=dict.fromkeys([text, "", "unused"])),
            "flag": [True, False, True],
        }
    )
    columns = json.loads(json.dumps(write_table([frame[:2], frame[2:]], tmp_path / name)[1]))
    pd.testing.assert_frame_equal(read_table(tmp_path / name, columns), frame, check_exact=True)


def test_load_gives_what_the_run_gave(tmp_path):
    workload = experiment()["workload"] | {"classes": {"=cmd()": {}, "NA": {}}, "timeout_s": 0.5}
    settings = experiment(
        workload=workload, sweep={"policy.batch_size": [2]}, repeats=2, slo={"max_ttft_ms": 300}
    )
    results = run(tmp_path / "out", settings)
    loaded = simkit.load(tmp_path / "out")
    assert_same(results, loaded, but=())
    assert_same(simkit.run(settings), loaded)
    assert (loaded.experiment, loaded.swept, loaded.repeats) == (
        results.experiment,
        ("policy.batch_size",),
        2,
    )
    assert loaded.runs["chunked"].notes == results.runs["chunked"].notes
    from_csv = pd.read_csv(tmp_path / "out/summary.csv", converters={"p99_ttft_ms": float})
    assert from_csv["p99_ttft_ms"].equals(results.summary["p99_ttft_ms"])
    assert (tmp_path / "out/runs/static,batch_size=2/steps.csv").is_file()


def test_a_folder_with_only_a_search_is_named_as_one(tmp_path):
    settings = experiment(slo={"p99_ttft_ms": 500}, policies={"chunked": "chunked_prefill"})
    simkit.capacity(settings | {"tune": {"budget_s": 0}}, out=tmp_path / "out", plots=False)
    with pytest.raises(simkit.InputError, match=r"only a search's tables .*capacity\.csv"):
        simkit.load(tmp_path / "out")


@pytest.mark.parametrize("field", ["folders", "derived", "runs"])
def test_a_damaged_manifest_is_refused_and_nothing_is_touched(tmp_path, field):
    simkit.run(experiment(), out=tmp_path, plots=False)
    manifest = tmp_path / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {field: 3}))
    before = snapshot(tmp_path)
    with pytest.raises(simkit.InputError, match="damaged"):
        simkit.run(experiment(), out=tmp_path, plots=False)
    assert snapshot(tmp_path) == before


def test_the_saved_experiment_runs_again_from_anywhere(tmp_path):
    trace = write(tmp_path / "in/t.csv", "arrival_s,prompt_tokens,output_tokens\n0,5,5\n0.001,7,3\n")
    write(tmp_path / "in/mine.py", PLUGIN)
    settings = experiment(workload={"trace": "t.csv"}, policies={"mine": "mine.py:Mine"})
    results = run(tmp_path / "out", write(tmp_path / "in/e.yaml", json.dumps(settings)))
    shutil.move(tmp_path / "out", tmp_path / "elsewhere")
    assert_same(results, simkit.run(tmp_path / "elsewhere/experiment.yaml"))
    manifest = json.loads((tmp_path / "elsewhere/manifest.json").read_text())
    assert manifest["inputs"][str(trace)] == hashlib.sha256(trace.read_bytes()).hexdigest()
    assert (manifest["format_version"], manifest["package_version"]) == (1, simkit.__version__)


def test_labels_stay_text_and_inside_the_folder(tmp_path):
    write(tmp_path / "e.json", json.dumps(experiment(policies=dict.fromkeys(LABELS, "continuous"))))
    result = cli("run", "e.json", "--out", "a/out", "--no-plots")
    assert all(label in result.stdout for label in LABELS if label.isprintable())
    assert "\x1b" not in result.stdout
    assert {Path(name).parts[:2] for name in snapshot(tmp_path)} == {("e.json",), ("a", "out")}
    assert len({path.name.lower() for path in (tmp_path / "a/out/runs").iterdir()}) == len(LABELS)
    with (tmp_path / "a/out/summary.csv").open(newline="") as file:
        assert [row["run"] for row in csv.DictReader(file)][:4] == ["<script>", "$x_$", "'=1+1", "../up"]
    loaded = simkit.load("a/out")
    assert loaded.summary["run"].tolist() == LABELS == list(loaded.experiment["policies"])
    assert all(len(each.requests) == 40 for each in loaded.runs.values())


@pytest.mark.parametrize("name", ["notes.txt", "summary.csv", "manifest.json"])
def test_somebody_elses_folder_is_never_written(tmp_path, name):
    write(tmp_path / "out" / name, '{"format_version": 1}')
    with pytest.raises(InputError, match="not simkit's"):
        run(tmp_path / "out")
    assert list(snapshot(tmp_path / "out")) == [name]
    with pytest.raises(InputError, match="cannot write results here"):
        run(tmp_path / "out" / name)


def test_a_newer_format_is_neither_read_nor_replaced(tmp_path):
    write(tmp_path / "out/manifest.json", '{"generator": "simkit", "format_version": 2}')
    for action in (simkit.load, run):
        with pytest.raises(InputError, match=r"format version 2.*Upgrade"):
            action(tmp_path / "out")


def test_new_results_replace_only_simkits_files(tmp_path, monkeypatch):
    def draw(results, folder, *choices):
        write(folder / "plots/old.png", "")
        write(folder / "report.html", "")
        return []

    monkeypatch.setattr("simkit.experiments.report.build.write_report", draw)
    out = tmp_path / "out"
    simkit.run(experiment(repeats=2), out=out)
    shutil.copytree(out / "runs/static", out / "runs/my copy")
    mine = {"notes.md", "plots/mine.png", "runs/static/notes.md", "runs/my copy/run.json"}
    for name in mine:
        write(out / name, "mine")
    run(out, experiment(policies={"chunked": "chunked_prefill"}))
    files = snapshot(out)
    assert all(files[name] == b"mine" for name in mine)
    assert "runs/my copy/steps.csv" in files
    assert not {"plots/old.png", "report.html", "runs/static/steps.csv", "runs/chunked/repeat-1.json"} & set(
        files
    )


def test_a_failed_run_leaves_earlier_results_whole_and_keeps_the_rest(tmp_path):
    out = tmp_path / "out"
    run(out)
    before = snapshot(out)
    write(tmp_path / "mine.py", PLUGIN)
    policies = {"bad": {"kind": "mine.py:Mine", "fault": "raise"}}
    with pytest.raises(simkit.RunError):
        run(out, experiment(policies=policies))
    assert snapshot(out) == before
    with pytest.raises(simkit.RunError):
        run(out, experiment(policies=policies | {"static": "static"}))
    assert {name: data for name, data in snapshot(out).items() if not name.startswith("unfinished")} == before
    finished = simkit.load(out / "unfinished").rows[0]
    assert run(out, experiment(policies={"static": "static"})).rows == [finished]
    assert not (out / "unfinished").exists()


def test_a_first_experiment_with_a_failure_is_published_and_then_bettered(tmp_path):
    write(tmp_path / "mine.py", PLUGIN)
    policies = {"bad": {"kind": "mine.py:Mine", "fault": "raise"}}
    for label in ("static", "continuous"):
        policies[label] = label
        with pytest.raises(simkit.RunError):
            run(tmp_path / "out", experiment(policies=policies))
        assert list(simkit.load(tmp_path / "out").runs) == list(policies)[1:]
        assert {file.name for file in (tmp_path / "out").iterdir()} == {
            "experiment.yaml",
            "manifest.json",
            "runs",
            "summary.csv",
        }


def test_stopping_at_any_rename_leaves_the_old_results_or_the_new(tmp_path, monkeypatch):
    small = experiment(policies={"a": "continuous"})
    old, new = run(tmp_path / "old", small), simkit.run(small | {"seed": 1})
    replace, seen = Path.replace, []

    def stop_at(count):
        def counted(self, target):
            if next(count) == 0:
                raise KeyboardInterrupt
            return replace(self, target)

        return counted

    for step in range(100):
        out = Path(shutil.copytree(tmp_path / "old", tmp_path / f"out{step}"))
        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", stop_at(iter(range(step, -999, -1))))
            try:
                run(out, small | {"seed": 1})
                break
            except KeyboardInterrupt:
                pass
        loaded = simkit.load(out)
        seen.append(loaded.experiment["seed"])
        assert_same(loaded, new if seen[-1] else old)
    assert seen == sorted(seen)
    assert set(seen) == {0, 1}


def test_tables_that_were_replaced_or_cut_are_not_passed_off(tmp_path):
    run(tmp_path / "out")
    stale = simkit.load(tmp_path / "out")
    run(tmp_path / "out", experiment(seed=1))
    with pytest.raises(InputError, match="since been replaced"):
        _ = stale.runs["static"].requests
    file = tmp_path / "out/runs/static/requests.csv"
    file.write_text("".join(file.read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(InputError, match="no longer the table"):
        _ = simkit.load(tmp_path / "out").runs["static"].requests
    run(tmp_path / "out", experiment(seed=1))
    assert len(simkit.load(tmp_path / "out").runs["static"].requests) == 40
