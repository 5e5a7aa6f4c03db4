"""Calibrates this CPU, then simulates and really executes the four generic policies.

    python -m benchmarks.real_execution [--rounds 4] [--threads 1] [--requests 16] [--rate R] [--seed 0]

The profile sees single kernels only, never a whole step or these requests. A shared machine's speed drifts,
so calibration passes and executions take turns, and each policy's real figure is a mean over the rounds. With
--sequential, all passes come first and each policy is executed once. On one thread the clock is that thread's
CPU time. The exit status is 1 if throughput or mean E2EL is off by more than 10% for any policy.
"""

import argparse
import io
import sys
import tempfile
from collections import defaultdict
from contextlib import redirect_stdout
from pathlib import Path
from statistics import fmean

import simkit
from simkit.experiments.commands.calibrate import calibrate
from simkit.experiments.config.experiment import plan
from simkit.experiments.validation.errors import Comparison, Error
from simkit.experiments.validation.errors_table import comparison_lines
from simkit.experiments.validation.real import validate_real

MODEL = "smollm2-135m"
BOUNDED = ("output_throughput", "mean_e2el_ms")
MAX_ERROR = 0.10
PASS_MS = 15


def experiment(profile: Path, num_requests: int, rate: float | None, seed: int) -> dict[str, object]:
    # A closed loop loads every machine alike, and leaves throughput to the step times alone.
    arrivals = (
        {"kind": "closed_loop", "concurrency": 8} if rate is None else {"kind": "poisson", "rate": rate}
    )
    return {
        "name": MODEL,
        "model": {"name": MODEL, "dtype": "fp32"},
        "cost_model": {"kind": "profile", "path": profile},
        "seed": seed,
        "workload": {
            "num_requests": num_requests,
            "prompt_tokens": {"kind": "uniform", "min": 32, "max": 160},
            "output_tokens": {"kind": "uniform", "min": 8, "max": 48},
            "arrivals": arrivals,
            "max_tokens": 48,
        },
        "policies": {
            "static": {"kind": "static", "batch_size": 8},
            "dynamic": {"kind": "dynamic", "max_batch_size": 4, "max_wait_ms": 200},
            "continuous": {"kind": "continuous", "max_num_seqs": 8},
            "chunked": {"kind": "chunked_prefill", "max_num_seqs": 8, "max_num_batched_tokens": 64},
        },
    }


def calibrate_up_to(num_passes: int, profile: Path, threads: int) -> None:
    """Resumes from the passes made so far."""
    grid = profile.with_name("grid.yaml")
    grid.write_text(f"point_ms: {PASS_MS * num_passes}\npasses: {num_passes}\n")
    with redirect_stdout(io.StringIO()):
        calibrate(MODEL, profile, device="cpu", quick=True, grid=grid, threads=threads)


def in_turns(settings: dict, profile: Path, rounds: int, threads: int) -> Comparison:
    measured = defaultdict(list)
    for turn, (label, policy) in enumerate([*settings["policies"].items()] * rounds, start=1):
        calibrate_up_to(turn, profile, threads)
        for error in validate_real(plan({**settings, "policies": {label: policy}})).errors:
            measured[label, error.metric].append(error.measured)
    runs = simkit.run(settings).runs
    errors = [
        Error(label, metric, fmean(values), runs[label].summary[metric])
        for (label, metric), values in measured.items()
    ]
    return Comparison(f"{MODEL}: simulated against the mean of {rounds} real executions", errors)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--sequential", action="store_true")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--requests", type=int, default=16)
    parser.add_argument("--rate", type=float, help="Poisson arrivals per second, in place of a closed loop")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        profile = Path(folder, "cpu.json")
        settings = experiment(profile, options.requests, options.rate, options.seed)
        if options.sequential:
            calibrate_up_to(8, profile, options.threads)
            comparison = validate_real(plan(settings), progress=True)
        else:
            comparison = in_turns(settings, profile, options.rounds, options.threads)
    print("", *comparison_lines(comparison), sep="\n")
    worst = max(
        (error for error in comparison.errors if error.metric in BOUNDED), key=lambda e: abs(e.relative)
    )
    print(f"\nLargest bounded error: {worst.relative:+.1%} ({worst.case}, {worst.metric}).")
    return int(abs(worst.relative) > MAX_ERROR)


if __name__ == "__main__":
    sys.exit(main())
