"""`scripts/gpu-job`, with a stand-in for Python that records what it is asked to run."""

import os
import subprocess
from pathlib import Path

import pytest

import simkit
from simkit.core.version import SIGNATURE
from simkit.cost_models.profile.shipped import shipped_profile

SCRIPT = Path(__file__).parents[2] / "scripts/gpu-job"


def job(folder):
    python = folder / "python"
    python.write_text(f"#!/bin/sh\nprintf '%s\\0' \"$@\" >> '{folder}/arguments'\n")
    python.chmod(0o755)
    env = {"PATH": os.environ["PATH"], "PYTHON": str(python), "OUT": str(folder)}
    return subprocess.run([SCRIPT], env=env, capture_output=True, text=True)


def test_the_job_limits_its_sweep_and_validates_where_kernels_differ(tmp_path):
    assert job(tmp_path).returncode == job(tmp_path).returncode == 0
    arguments = (tmp_path / "arguments").read_text().split("\0")
    assert 300 < int(arguments[arguments.index("--time-limit") + 1]) < 360
    assert SIGNATURE in (tmp_path / "experiment.yaml").read_text()

    shipped_profile("h100-sxm").save(tmp_path / "profile.json")
    for run in simkit.run(tmp_path / "experiment.yaml").runs.values():
        assert run.steps.decode_seqs.max() > 100
        assert run.requests.prompt_tokens.max() > 16 * run.requests.prompt_tokens.median()
    overrides = {arguments[index + 1] for index, word in enumerate(arguments) if word == "--set"}
    light = simkit.run(tmp_path / "experiment.yaml", overrides=sorted(overrides))
    assert light.summary.completed.tolist() == [48] * 3


@pytest.mark.parametrize("name", ["experiment.yaml", "log.txt"])
def test_the_job_overwrites_nobody_elses_file(tmp_path, name):
    (tmp_path / name).write_text("mine")
    result = job(tmp_path)
    assert (result.returncode, (tmp_path / name).read_text()) == (2, "mine")
    assert not (tmp_path / "arguments").exists()
