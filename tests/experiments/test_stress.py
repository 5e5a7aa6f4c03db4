"""Damaged folders, odd file names, full disks and big sweeps."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

import simkit
from simkit.core.errors import suggest
from simkit.core.specs.presets import GPUS
from simkit.experiments.config import planned
from simkit.experiments.config.yaml_text import format_yaml, parse_yaml
from tests.experiments.helpers import BY_HAND, COMMAND, PLUGIN, assert_same, cli, command, experiment, write

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's file names and limits")
SETTINGS = experiment(policies={"a": "continuous", "b": "static"}, repeats=2)
DAMAGE = {
    "emptied": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "zeroed": lambda data: bytes(len(data)),
    "a list": lambda data: b"[1]",
    "digits changed": lambda data: re.sub(rb"(\d\.\d*)3", rb"\g<1>4", data),
    "a key changed": lambda data: data.replace(b'"summary"', b'"summery"'),
}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    write(folder / "e.yaml", json.dumps(SETTINGS))
    simkit.run(folder / "e.yaml", out=folder / "out", plots=False)
    return folder


def damage(whole, name, how):
    file = Path(shutil.copytree(whole / "out", "out"), name)
    before = file.read_bytes()
    assert DAMAGE[how](before) != before
    file.write_bytes(DAMAGE[how](before))


@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("requests.csv", "digits changed"),
        ("steps.csv", "zeroed"),
        ("phases.npz", "zeroed"),
        ("run.json", "digits changed"),
        ("run.json", "a key changed"),
        ("repeat-1.json", "digits changed"),
    ],
)
def test_resuming_simulates_what_was_damaged_and_only_that(whole, name, how):
    damage(whole, f"runs/a/{name}", how)
    assert "Reused 3 saved runs" in cli("run", whole / "e.yaml", "--out", "out", "--no-plots").stdout
    assert_same(simkit.load("out"), simkit.load(whole / "out"))


@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("runs/a/phases.npz", "emptied"),
        ("runs/a/phases.npz", "zeroed"),
        ("runs/a/requests.csv", "cut"),
        ("runs/a/run.json", "cut"),
        ("manifest.json", "cut"),
        ("manifest.json", "a list"),
        ("manifest.json", "digits changed"),
        ("experiment.yaml", "emptied"),
    ],
)
def test_reading_names_the_damaged_file(whole, name, how):
    damage(whole, name, how)
    result = cli("explain", "out")
    assert result.exit_code == 2
    assert re.search(rf"{name}: .*(damaged|no longer the table).*Run the experiment", result.stderr)
    assert "pickle" not in result.stderr


@pytest.mark.parametrize("change", [{"folders": [7]}, {"derived": [7]}, {"swept": [7]}, {"repeats": "2"}])
def test_a_manifest_with_a_field_of_the_wrong_kind_is_named(whole, change):
    file = Path(shutil.copytree(whole / "out", "out"), "manifest.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    for result in (cli("report", "out"), cli("run", whole / "e.yaml", "--out", "out")):
        assert (result.exit_code, "manifest.json: it is damaged" in result.stderr) == (2, True)


@on_linux
def test_names_that_are_not_utf_8_work_and_are_stored(monkeypatch):
    odd = os.fsdecode(b"caf\xe9")
    write(Path(odd, f"{odd}.py"), PLUGIN)
    monkeypatch.chdir(odd)
    write(Path(f"{odd}.csv"), "arrival_s,prompt_tokens,output_tokens\n0,5,3\n")
    write(Path(f"{odd}.yaml"), BY_HAND + "report: {plots: [gpu-time]}\n")
    changes = ["workload={}", f"sweep.workload.trace=[{odd}.csv]", f"policies.static={odd}.py:Mine"]
    assert cli("run", f"{odd}.yaml", *(f"--set={change}" for change in changes)).exit_code == 0
    again = simkit.run(f"results/{odd}/experiment.yaml")
    assert (again.name, again.summary["mean_e2el_ms"].tolist()) == (odd, pytest.approx([30, 30]))
    assert cli("init", "--out", f"{odd}.yml").exit_code == 0
    log = shutil.copy(Path(__file__).parents[1] / "servers/cases/log-prefix/server.log", f"{odd}.log")
    assert cli("init", "--server", log, "--gpu", "h100-sxm").exit_code == 0
    assert "412,944 tokens" in cli("inspect", "experiment.yaml").stdout
    assert parse_yaml(format_yaml({odd: [odd]}), "").value == {odd: [odd]}


def on_a_full_disk(room, *arguments):
    import resource

    return command(
        *arguments,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
    )


@on_linux
def test_init_on_a_full_disk_leaves_no_stub():
    result = on_a_full_disk(100, "init")
    assert (result.returncode, os.listdir()) == (1, [])
    assert result.stderr.startswith("Error: experiment.yaml: cannot write it: File too large.")


@on_linux
def test_a_run_on_a_full_disk_names_the_file_and_keeps_the_earlier_results(whole):
    shutil.copytree(whole / "out", "out")
    result = on_a_full_disk(1000, "run", whole / "e.yaml", "--out", "out", "--no-plots", "--fresh")
    assert result.returncode == 1
    assert re.search(r"runs/a/requests\.csv: File too large\. Make room", result.stderr)
    assert_same(simkit.load("out"), simkit.load(whole / "out"))


@on_linux
def test_output_that_is_full_is_said_once_and_output_that_is_closed_is_no_matter():
    with open("/dev/full", "w") as full:
        result = subprocess.run([*COMMAND, "init"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 1
    assert re.fullmatch(r"Error: the output: No space left on device\. Make room.*\n", result.stderr)
    write(Path("e.yaml"), BY_HAND)
    assert command("run", "e.yaml", "--no-plots", preexec_fn=lambda: os.close(2)).returncode == 0


@pytest.mark.parametrize("step", ["scenario", "simulate"])
def test_memory_that_runs_out_all_the_same_is_said_in_one_line(whole, monkeypatch, step):
    monkeypatch.setattr(planned.PlannedRun, step, Mock(side_effect=MemoryError))
    result = cli("run", whole / "e.yaml")
    assert result.exit_code == 1
    assert re.fullmatch(r"(Error: .*the memory ran out\. Use fewer .*\n)+", result.stderr)


@pytest.mark.parametrize(
    ("key", "value"), [("warmup_s", 1e9), ("warmup_s", 1e308), ("fleet.kv_transfer_gb_per_s", 1e-300)]
)
def test_a_time_beyond_the_clock_is_refused_by_its_key(key, value):
    pools = {"prefill": {"replicas": 1}, "decode": {"replicas": 1}}
    with pytest.raises(simkit.InputError, match=rf"{key}: should be (less|greater) than"):
        simkit.run(experiment(model="llama-3.1-8b", fleet=pools), overrides={key: value})


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("h200", "h200-sxm"),
        ("H100 SXM", "h100-sxm"),
        ("NVIDIA H200", "h200-sxm"),
        ("NVIDIA GeForce RTX 4090", "rtx-4090"),
        ("a100", "a100-"),
        ("5090", "rtx-5090"),
        ("l40", "l40s"),
    ],
)
def test_a_name_cut_short_suggests_the_whole_name(given, meant):
    assert suggest(given, GPUS).startswith(f"Did you mean '{meant}")


def test_inspect_builds_each_run_of_a_sweep_once(monkeypatch):
    built, build = [], planned.build_scenario
    monkeypatch.setattr(planned, "build_scenario", lambda *given: built.append(1) or build(*given))
    text = cli("inspect", "compare", "--set", "sweep.kv_cache.block_size=[8, 16, 32]").stdout
    assert {"8", "16", "32"} <= set(re.findall(r"blocks of (\d+)", text))
    assert len(built) == 4 * 3 + 1  # and one for the workload
