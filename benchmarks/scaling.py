"""CPU time against the number of requests: python -m benchmarks.scaling [--requests N] [--only CASE ...]

Every policy and queue order runs N / 10 and N requests at three loads, relative to its own capacity. With the
default of a million, that takes over an hour.
"""

import argparse
import json
import sys
import time

import simkit
from benchmarks.common import report, simkit_command, timed
from simkit.policies import POLICIES

LOADS = {"low": 0.3, "near saturation": 0.95, "overload": 5.0}
ORDERS = ("priority", "shortest_first", "earliest_deadline")
CASES = {
    **{kind: {"kind": kind} for kind in POLICIES.built_in},
    "dynamic, buckets": {"kind": "dynamic", "bucket_by_length": True, "max_wait_ms": 50},
    **{f"chunked_prefill, {order}": {"kind": "chunked_prefill", "order": order} for order in ORDERS},
}


def experiment(policy, num_requests, arrivals):
    """Two classes with the lengths of a chat trace, so that every order has something to sort by."""
    lengths = {"prompt_tokens": "chat", "output_tokens": "chat"}
    classes = {
        "urgent": {**lengths, "share": 0.3, "priority": 0, "deadline_ms": 5000},
        "other": {**lengths, "share": 0.7, "priority": 1, "deadline_ms": 60_000},
    }
    workload = {"num_requests": num_requests, "classes": classes, "arrivals": arrivals}
    return {"model": "llama-3.1-8b", "hardware": "h100-sxm", "workload": workload, "policies": {"p": policy}}


def cpu_seconds(settings):
    """Measured in a new process, after its imports."""
    return float(
        timed([sys.executable, "-m", "benchmarks.scaling", "--measure", json.dumps(settings)]).output
    )


def measure(settings):
    simkit.run({**settings, "workload": {**settings["workload"], "num_requests": 10}})
    start = time.process_time()
    simkit.run(settings)
    print(time.process_time() - start)


def scale(name, policy, num_requests, loads):
    saturated = experiment(policy, 3000, {"kind": "closed_loop", "concurrency": 128})
    capacity = float(simkit.run(saturated).summary.request_throughput[0])
    for load in loads:
        arrivals = {"kind": "poisson", "rate": LOADS[load] * capacity}
        sizes = (num_requests // 10, num_requests, num_requests // 10)
        before, large, after = (cpu_seconds(experiment(policy, size, arrivals)) for size in sizes)
        small = (before + after) / 2  # a shared machine's speed drifts
        report(f"{name}, {load}: {large:.1f} s / {small:.2f} s", large / small, 13)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1_000_000)
    parser.add_argument("--only", nargs="+", default=[*CASES, "memory"], choices=[*CASES, "memory"])
    parser.add_argument("--loads", nargs="+", default=LOADS, choices=LOADS)
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        measure(json.loads(arguments.measure))
        sys.exit()
    for case in arguments.only:
        if case in CASES:
            scale(case, CASES[case], arguments.requests, arguments.loads)
            continue
        for rate in (8, 100):
            policy = {"kind": "chunked_prefill", "max_num_batched_tokens": 512}
            large = experiment(policy, arguments.requests, {"kind": "poisson", "rate": rate})
            peak_mb = simkit_command("run", large, "--no-plots").peak_mb
            report(f"simkit run, {arguments.requests:,} requests at {rate} a second: MB", peak_mb, 1500)
