"""Cores, clusters and resuming."""

import json
import os
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import Executor, Future
from pathlib import Path

import pytest

import simkit
from simkit.cost_models.profile import shipped
from simkit.experiments.config.experiment import plan
from simkit.experiments.execution import runner
from simkit.experiments.execution.jobs import Job
from simkit.experiments.execution.meter import Meter
from simkit.experiments.execution.workers import Workers
from tests.experiments.helpers import COMMAND, PLUGIN, assert_same, cli, experiment, snapshot, write

on_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")

CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "num_hidden_layers": 2,
    "hidden_size": 256,
    "num_attention_heads": 4,
    "intermediate_size": 512,
    "vocab_size": 1000,
    "max_position_embeddings": 2048,
}


@pytest.fixture
def with_files(tmp_path):
    """An experiment that reads one file of each kind."""
    write(tmp_path / "in/t.csv", "arrival_s,prompt_tokens,output_tokens\n0,50,5\n0.001,70,3\n0.5,9,9\n")
    write(tmp_path / "in/mine.py", PLUGIN)
    write(tmp_path / "in/tiny/config.json", json.dumps(CONFIG))
    write(tmp_path / "in/p.json", (Path(shipped.__file__).parent / "l40s.json").read_text())
    settings = {
        "model": "tiny",
        "cost_model": {"kind": "profile", "path": "p.json"},
        "workload": {"trace": "t.csv"},
        "policies": {"mine": {"kind": "mine.py:Mine"}, "chunked": {"kind": "chunked_prefill"}},
        "sweep": {"policy.seats": [1, 2]},
        "repeats": 2,
    }
    return write(tmp_path / "in/e.yaml", json.dumps(settings))


class Elsewhere(Executor):
    """Runs each task from its pickle, while a folder is out of sight."""

    def __init__(self, folder):
        self.folder = folder

    def submit(self, function, *arguments):
        function, arguments = pickle.loads(pickle.dumps((function, arguments)))
        hidden = self.folder.rename(self.folder.with_name("hidden"))
        future = Future()
        future.set_result(pickle.loads(pickle.dumps(function(*arguments))))
        hidden.rename(self.folder)
        return future


def tables(folder):
    return {
        name: data
        for name, data in snapshot(folder).items()
        if name.startswith("runs/") and ".json" not in name
    }


def test_workers_and_executors_give_the_same_tables(with_files, tmp_path):
    alone = simkit.run(with_files, out="alone", plots=False)
    for name, options in {"two": {"jobs": 2}, "away": {"executor": Elsewhere(tmp_path / "in")}}.items():
        assert_same(alone, simkit.run(with_files, **options))
        assert_same(alone, simkit.run(with_files, out=name, plots=False, **options))
        assert tables(tmp_path / name) == tables(tmp_path / "alone")


def test_dask_gives_the_same_tables_and_survives_a_killed_worker(with_files, tmp_path):
    distributed = pytest.importorskip("distributed")
    alone = simkit.run(with_files)
    dying = ["--set", "policies.mine.fault=die once", "--set", f"policies.mine.marker={tmp_path / 'died'}"]
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        worker_dashboard_address=None,
    ) as cluster:
        result = cli(
            "run", with_files, "--dask", cluster.scheduler_address, "--out", "out", "--no-plots", *dying
        )
    assert result.exit_code == 0
    assert (tmp_path / "died").exists()
    assert_same(alone, simkit.load("out"))


@on_posix
def test_a_killed_worker_costs_only_a_run_that_kills_it_again(tmp_path):
    write(tmp_path / "mine.py", PLUGIN)
    policies = {
        label: {"kind": "mine.py:Mine", "fault": fault, "marker": str(tmp_path / label)}
        for label, fault in {"once": "die once", "always": "die", "never": ""}.items()
    }
    for _first_and_resumed in range(2):
        with pytest.raises(simkit.RunError, match="run always failed: its worker process died"):
            simkit.run(experiment(policies=policies), jobs=2, out="out", plots=False)
        assert list(simkit.load("out").runs) == ["once", "never"]


def test_workers_that_are_not_forks_give_the_same_tables(monkeypatch):
    monkeypatch.setattr("simkit.experiments.execution.local.CAN_FORK", False)
    assert_same(simkit.run(experiment()), simkit.run(experiment(), jobs=2))


TALKER = """

class Talker(Mine):
    def plan(self, step):
        print("hello")
        super().plan(step)
"""


def test_what_a_plug_in_prints_in_a_worker_is_not_lost(tmp_path):
    write(tmp_path / "mine.py", PLUGIN + TALKER)
    write(tmp_path / "e.yaml", json.dumps(experiment(policies={"mine": "mine.py:Talker"})))
    command = [*COMMAND, "run", "e.yaml", "--no-plots", "--fresh", "--jobs"]
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    alone, pooled = (subprocess.check_output([*command, jobs], env=buffered) for jobs in "12")
    assert pooled.count(b"hello") == alone.count(b"hello") > 0


@on_posix
def test_workers_that_die_before_their_first_job_fail_every_run(monkeypatch):
    monkeypatch.setattr("simkit.experiments.execution.local._start_worker", lambda *_: os._exit(1))
    with pytest.raises(simkit.RunError, match="worker process died twice") as error:
        simkit.run(experiment(policies=dict.fromkeys("abcdef", "continuous")), jobs=2)
    assert list(error.value.results.failures) == list("abcdef")


@on_posix
def test_a_job_that_a_breaking_pool_drops_is_not_waited_for(monkeypatch):
    monkeypatch.setattr("simkit.experiments.execution.local._start_worker", lambda *_: os._exit(1))
    monkeypatch.setattr("pebble.ProcessPool.schedule", lambda *_: Future())
    with pytest.raises(simkit.RunError, match="worker process died twice"):
        simkit.run(experiment(), jobs=2)


def reused(path, **options):
    return runner.execute(
        plan(path, options.pop("overrides", ())), Workers(), Path("out"), **options
    ).num_reused


@pytest.mark.parametrize(
    ("file", "kept"), [("t.csv", 0), ("p.json", 0), ("tiny/config.json", 0), ("mine.py", 2)]
)
def test_a_run_is_reused_only_while_its_files_are_unchanged(with_files, file, kept):
    assert [reused(with_files), reused(with_files)] == [0, 6]
    path = with_files.parent / file
    path.write_text(path.read_text() + "\n")
    assert reused(with_files) == kept


def test_a_run_is_reused_only_with_the_same_settings_and_version(with_files, monkeypatch):
    reused(with_files)
    assert reused(with_files, overrides={"slo.max_ttft_ms": 0}) == 6
    assert not simkit.load("out").summary["meets_slo"].any()
    assert reused(with_files, overrides={"policy.max_num_seqs": 1}) == 4
    assert reused(with_files, overrides={"policy.max_num_seqs": 1}, fresh=True) == 0
    monkeypatch.setattr(runner, "VERSION", "9.9")
    assert reused(with_files, overrides={"policy.max_num_seqs": 1}) == 0


def test_a_file_that_changes_during_an_experiment_fails_its_runs(with_files):
    planned = plan(with_files)
    write(with_files.parent / "mine.py", PLUGIN + "# edited\n")
    outcome = runner.execute(planned, Workers())
    assert list(outcome.results.runs) == ["chunked"]
    assert "changed while the experiment ran" in str(outcome.errors["mine,seats=1"])


WAITER = """

import time


class Waiter(Mine):
    def plan(self, step):
        while self.seats > 2 and Path(self.marker).exists():
            Path(f"{os.getpid()}.pid").touch()
            time.sleep(0.02)
        super().plan(step)
"""


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@on_posix
@pytest.mark.parametrize("signal_name", ["SIGKILL", "SIGINT"])
def test_a_stopped_sweep_leaves_no_workers_and_resumes(tmp_path, signal_name):
    write(tmp_path / "mine.py", PLUGIN + WAITER)
    policies = {"mine": {"kind": "mine.py:Waiter", "marker": str(write(tmp_path / "hold", ""))}}
    write(
        tmp_path / "e.yaml", json.dumps(experiment(policies=policies, sweep={"policy.seats": [1, 2, 3, 4]}))
    )
    arguments = ["run", "e.yaml", "--no-plots", "--jobs", "2"]
    with subprocess.Popen(
        [*COMMAND, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            wait_until(lambda: len(list(tmp_path.glob("*.pid"))) == 2)
            assert "another simkit is writing here" in cli(*arguments).stderr
        finally:
            os.kill(process.pid, getattr(signal, signal_name))
        # Workers hold the pipe open, so this returns only when they have gone too.
        assert b"Traceback" not in process.communicate(timeout=30)[0]
    with pytest.raises(simkit.InputError, match="has not finished"):
        simkit.load("results/e")
    (tmp_path / "hold").unlink()
    assert "Reused 2 saved runs" in cli(*arguments).stdout
    assert_same(simkit.load("results/e"), simkit.run("e.yaml"))


def test_a_small_job_starts_no_workers():
    jobs = [Job(print, run) for run in plan(experiment()).runs]
    assert [Workers(jobs=None).count(jobs), Workers(jobs=8).count(jobs)] == [1, 2]


def test_progress_shows_only_once_the_work_has_proved_long(capsys, monkeypatch):
    clock = iter([0, 9, 30])
    monkeypatch.setattr("simkit.experiments.execution.meter.monotonic", lambda: next(clock))
    meter = Meter(num_jobs=4, num_requests=400, is_shown=True)
    meter.finish_job(100)
    assert capsys.readouterr().err == ""
    meter.show(200)
    assert capsys.readouterr().err == " 75%  1 of 4 runs done in 30 s, about 10 s left\n"


def test_progress_names_work_other_than_runs_and_is_never_whole_before_its_end(capsys, monkeypatch):
    clock = iter([0, 30])
    monkeypatch.setattr("simkit.experiments.execution.meter.monotonic", lambda: next(clock))
    Meter(num_jobs=1, num_requests=45, is_shown=True, task="the fit").show(45)
    assert capsys.readouterr().err == " 99% of the fit done in 30 s\n"
