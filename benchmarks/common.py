"""What the speed benchmarks share: the traces, timing a whole command, and reporting against a target."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import yaml

ROOT = Path(__file__).resolve().parents[1]
TRACES = ROOT.parent / "shared" / "data" / "traces"
AZURE_HOUR = TRACES / "azure" / "AzureLLMInferenceTrace_conv.csv"
MOONCAKE_HOUR = TRACES / "mooncake" / "conversation_trace.jsonl"
CHUNKED_512 = {"kind": "chunked_prefill", "max_num_batched_tokens": 512, "max_num_seqs": 128}


class Timed(NamedTuple):
    seconds: float
    peak_mb: float
    output: str
    cpu_s: float
    """User and system time, with that of its children."""


def timed(command, env=None, cwd=None):
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=errors, env=env, cwd=cwd)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0), errors.seek(0)
        if process.returncode:
            sys.exit(f"{command} failed:\n{output.read()[-2000:]}{errors.read()[-2000:]}")
        return Timed(seconds, usage.ru_maxrss * 1024 / 1e6, output.read(), usage.ru_utime + usage.ru_stime)


def simkit_command(verb, experiment, *flags):
    """Time `simkit VERB` on an experiment, in a new process and a new results folder."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "experiment.yaml"
        path.write_text(yaml.safe_dump(experiment, sort_keys=False))
        return timed([sys.executable, "-m", "simkit", verb, path, "--out", Path(folder) / "out", *flags])


def simkit_run(experiment):
    """The whole command, and its one run's summary."""
    result = simkit_command("run", experiment, "--no-plots", "--json")
    return result, json.loads(result.output)[0]


def on_trace(trace, policy, gpu="a100-80gb", **more):
    if not trace.exists():
        sys.exit(f"This benchmark needs {trace}. docs/workloads.md says where the public traces come from.")
    return {
        "model": "llama-3.1-8b",
        "hardware": gpu,
        "workload": {"trace": str(trace)},
        "policies": {"p": policy},
        **more,
    }


def report(name, value, at_most):
    print(
        f"{name:<68} {value:>8.4g}   target {at_most:<5g} {'met' if value <= at_most else 'MISSED'}",
        flush=True,
    )
