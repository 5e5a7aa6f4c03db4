import subprocess
import sys
import textwrap

import pandas as pd
from typer.testing import CliRunner

from simkit.core.run import TABLES
from simkit.experiments.cli import app

COMMAND = [sys.executable, "-m", "simkit"]

# 10 ms a step, so that a lone request of n output tokens takes 10n ms.
BY_HAND = """\
cost_model: {kind: linear, step_ms: 10}
workload:
  requests:
    - {arrival_s: 0, prompt_tokens: 8, output_tokens: 5}
    - {arrival_s: 1, prompt_tokens: 8, output_tokens: 20}
policies:
  static: {kind: static, batch_size: 1}
  chunked: {kind: chunked_prefill}
"""

PLUGIN = '''\
import os
import signal
from pathlib import Path

import simkit


class Mine(simkit.Policy):
    """First come, first served."""

    seats: int = 1
    fault: str = ""
    marker: str = ""

    def plan(self, step):
        if self.fault == "raise":
            raise KeyError("slip")
        if self.fault == "idle":
            return
        if self.fault.startswith("die") and not Path(self.marker).exists():
            if self.fault == "die once":
                Path(self.marker).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        step.decode_all()
        for request in step.waiting:
            if len(step.running) >= self.seats or not step.grant(request, request.backlog):
                return
'''


def experiment(**changes):
    """A small random workload on the linear model."""
    return {
        "cost_model": {"kind": "linear", "step_ms": 10, "prefill_token_ms": 0.05, "decode_seq_ms": 0.1},
        "workload": {
            "num_requests": 40,
            "arrivals": {"kind": "poisson", "rate": 4},
            "prompt_tokens": {"kind": "uniform", "min": 10, "max": 900},
            "output_tokens": {"kind": "uniform", "min": 1, "max": 30},
        },
        "policies": {
            "static": {"kind": "static", "batch_size": 4},
            "chunked": {"kind": "chunked_prefill", "max_num_batched_tokens": 256},
        },
    } | changes


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text), encoding="utf-8")
    return path


def cli(*arguments):
    """The command line, in this process."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def command(*arguments, **options):
    """The command line, in a process of its own."""
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)


def snapshot(folder):
    return {
        file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()
    }


def assert_same(left, right, but=("wall_s",)):
    pd.testing.assert_frame_equal(
        left.summary.drop(columns=list(but)), right.summary.drop(columns=list(but)), check_exact=True
    )
    for label, run in left.runs.items():
        for table in TABLES:
            pd.testing.assert_frame_equal(
                getattr(run, table), getattr(right.runs[label], table), check_exact=True
            )
