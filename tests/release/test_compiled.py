"""A compiled simkit cannot be told from an interpreted one. `scripts/compiled -m pytest` runs this."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from typer.testing import CliRunner

import simkit
from simkit.core.compiling import IS_COMPILED
from simkit.core.schedule import scheduler
from simkit.experiments.cli import app
from simkit.policies import POLICIES, parts
from tests.helpers import run
from tests.release.observations import Plain, outcome, plug_ins, returning, trying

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


def test_a_reservation_too_large_to_record_is_named():
    assert "failed" not in returning("reservation", 2**31 - 1)
    assert returning("reservation", 2**31).endswith("gave 2147483648. Give at most 2,147,483,647 tokens.")


def test_numpys_numbers_are_as_good_as_pythons():
    expected = dict(plug_ins(int))
    for place, seen in plug_ins(np.int64):
        if place not in ("decode", "prefill"):  # these want three numbers
            assert seen == expected[place], place
            assert "failed" not in str(seen), place


def test_admitting_beyond_the_memory_ends():
    class Eager(Plain):
        def plan(self, step):
            parts.decode_evicting(step)
            parts.admit(step, 4, watermark=-100)

    assert "failed" not in outcome(Eager, kv_cache={"block_size": 1, "num_blocks": 14})


@pytest.mark.parametrize("kind", ["chunked_prefill", "vllm"])
def test_a_patched_built_in_policy_is_the_one_that_runs(kind):
    policy, requests = POLICIES.find(kind), [(0, 1, 1), (0, 2, 1)]
    with mock.patch.object(policy, "rank", lambda self, request: -request.prompt_tokens):
        finish_s = run({"kind": kind, "max_num_seqs": 1}, requests).requests.finish_s
    assert finish_s[1] < finish_s[0]
    with mock.patch.object(policy, "plan", autospec=True, side_effect=policy.plan) as spy:
        run({"kind": kind}, requests)
    assert spy.called
