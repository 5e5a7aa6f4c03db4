"""A compiled simkit cannot be told from an interpreted one. `scripts/compiled -m pytest` runs this."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import simkit
from simkit.core.compiling import IS_COMPILED
from simkit.core.schedule import scheduler
from simkit.experiments.cli import app
from tests.release.observations import returning, trying

ROOT = Path(__file__).parents[2]


def observe(site):
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, (site, ROOT)))}
    command = [sys.executable, "-P", "-m", "tests.release.observations"]
    return json.loads(subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.skipif(not IS_COMPILED, reason="needs the compiled engine: run scripts/compiled -m pytest")
def test_tables_messages_and_help_are_the_same_without_the_compiled_modules(tmp_path):
    package = Path(simkit.__file__).parent
    shutil.copytree(package, tmp_path / "simkit", ignore=shutil.ignore_patterns("*.so", "*.pyd"))
    compiled, interpreted = observe(package.parent), observe(tmp_path)
    assert (compiled.pop("is_compiled"), interpreted.pop("is_compiled")) == (True, False)
    for part, expected in interpreted.items():
        assert compiled[part] == expected, part


def test_the_version_says_which_engine_runs():
    engine = "interpreted" if scheduler.__file__.endswith(".py") else "compiled"
    assert CliRunner().invoke(app, ["--version"]).output == f"simkit {simkit.__version__} ({engine})\n"


def test_a_policy_that_runs_an_iterator_dry_is_shown_its_line():
    (message,) = trying(lambda step, request: next(iter(step.running)))
    assert "test_compiled.py, line" in message
    assert "StopIteration" in message


def test_a_reservation_that_is_no_count_is_named():
    assert returning("reservation", None).endswith("reservation gave None. Give a count of tokens.")
