"""CPU time against the number of requests: scripts/compiled -m benchmarks.scaling [--only CASE ...]

Every policy, queue order and serving mode runs a million requests, and a tenth as many, at three loads
relative to its own capacity. That takes over an hour.
"""

import argparse
import json
import sys
import time
from itertools import product

import simkit
from benchmarks.common import report, simkit_command, timed
from simkit.policies import POLICIES

LOADS = {"low": 0.3, "near saturation": 0.95, "overload": 5.0}
ORDERS = ("priority", "shortest_first", "earliest_deadline")
SCHEDULERS = {
    **{kind: {"kind": kind} for kind in POLICIES.built_in},
    "dynamic, buckets": {"kind": "dynamic", "bucket_by_length": True, "max_wait_ms": 50},
    **{f"chunked_prefill, {order}": {"kind": "chunked_prefill", "order": order} for order in ORDERS},
}
MODES = {
    "speculation": {"speculative": {"method": "eagle", "num_speculative_tokens": 3}},
    "ranks": {"model": "qwen3-30b-a3b", "hardware": {"gpu": "h200-sxm", "data_parallel_size": 4}},
    "pipeline": {"hardware": {"gpu": "h100-sxm", "pipeline_parallel_size": 4}},
    "offload": {
        "kv_cache": {"offload_gib": 100},
        "workload": {"system_prompt": {"count": 1000, "tokens": 1024}},
    },
}
CASES = {name: (policy, {}) for name, policy in SCHEDULERS.items()}
CASES |= {name: ({"kind": "vllm"}, settings) for name, settings in MODES.items()}
MEMORY_CASES = ("chunked_prefill", "vllm", "sglang", "chunked_prefill, shortest_first", "trtllm")


def experiment(policy, num_requests, arrivals, settings=None):
    """Two classes with the lengths of a chat trace, so that every order has something to sort by."""
    settings = {"model": "llama-3.1-8b", "hardware": "h100-sxm", **(settings or {})}
    lengths = {"prompt_tokens": "chat", "output_tokens": "chat", **settings.get("workload", {})}
    classes = {
        "urgent": {**lengths, "share": 0.3, "priority": 0, "deadline_ms": 5000},
        "other": {**lengths, "share": 0.7, "priority": 1, "deadline_ms": 60_000},
    }
    workload = {"num_requests": num_requests, "classes": classes, "arrivals": arrivals}
    return {**settings, "workload": workload, "policies": {"p": policy}}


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


def scale(name, num_requests, loads):
    policy, settings = CASES[name]
    clients = 512 if name in MODES else 128
    saturated = experiment(policy, 3000, {"kind": "closed_loop", "concurrency": clients}, settings)
    capacity = float(simkit.run(saturated).summary.request_throughput[0])
    for load in loads:
        arrivals = {"kind": "poisson", "rate": LOADS[load] * capacity}
        sizes = (num_requests // 10, num_requests, num_requests // 10)
        before, large, after = (cpu_seconds(experiment(policy, size, arrivals, settings)) for size in sizes)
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
            scale(case, arguments.requests, arguments.loads)
            continue
        for name, rate in product(MEMORY_CASES, (8, 100)):
            large = experiment(CASES[name][0], arguments.requests, {"kind": "poisson", "rate": rate})
            peak_mb = simkit_command("run", large, "--no-plots").peak_mb
            report(f"{name}, {arguments.requests:,} at {rate} a second: MB", peak_mb, 700)
