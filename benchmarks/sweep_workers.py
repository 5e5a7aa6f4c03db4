"""Times a 40-run sweep of the Azure hour on one worker and on two, as whole commands.

    python -m benchmarks.sweep_workers [TRACE]

It needs two idle cores. The target is that two workers are at least 1.6 times as fast as one.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import simkit

TARGET = 1.6
_HOUR = Path(__file__).resolve().parents[2] / "shared/data/traces/azure/AzureLLMInferenceTrace_conv.csv"


def sweep(trace: str) -> dict[str, object]:
    return {
        "model": "llama-3.1-8b",
        "hardware": "h100-sxm",
        "workload": {"trace": trace, "arrivals": {"kind": "trace"}},
        "policies": {"chunked": {"kind": "chunked_prefill"}},
        "sweep": {
            "policy.max_num_batched_tokens": [512, 1024, 2048, 4096, 8192],
            "workload.arrivals.rate": [2, 4, 6, 8, 10, 12, 14, 16],
        },
    }


def time_command(experiment: Path, out: Path, jobs: int) -> tuple[float, float]:
    """Seconds on the clock, and of CPU in all its processes."""
    command = [sys.executable, "-m", "simkit", "run", str(experiment), "--out", str(out), "--no-plots"]
    start, cpu = time.perf_counter(), _children_cpu_s()
    subprocess.run([*command, "--jobs", str(jobs)], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start, _children_cpu_s() - cpu


def _children_cpu_s() -> float:
    times = os.times()
    return times.children_user + times.children_system


def are_same(first: Path, second: Path) -> bool:
    summaries = [simkit.load(folder).summary.drop(columns="wall_s") for folder in (first, second)]
    tables = [file.relative_to(first) for file in first.glob("runs/*/*") if file.suffix != ".json"]
    same_bytes = all((first / name).read_bytes() == (second / name).read_bytes() for name in tables)
    return summaries[0].equals(summaries[1]) and same_bytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", nargs="?", type=Path, default=_HOUR, help="Default: the Azure hour.")
    trace = parser.parse_args().trace
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        experiment = folder / "sweep.yaml"
        experiment.write_text(
            json.dumps(sweep(str(trace.absolute()) if trace.exists() else "azure-2023-conv"))
        )
        (one, one_cpu), (two, two_cpu) = (
            time_command(experiment, folder / str(jobs), jobs) for jobs in (1, 2)
        )
        is_same = are_same(folder / "1", folder / "2")
    print(f"one worker {one:.1f} s, two workers {two:.1f} s: {one / two:.2f} times as fast (target {TARGET})")
    print(f"CPU time: {one_cpu:.1f} s and {two_cpu:.1f} s")
    if one_cpu < 0.9 * one:
        print("The cores were not idle, so the ratio says little.")
    print(f"tables identical but for wall_s: {is_same}")
    sys.exit(0 if is_same and one / two >= TARGET else 1)


if __name__ == "__main__":
    main()
