"""How far the answers can be trusted: python -m benchmarks.answers [overload] [capacity] [--seeds N]

One chat server is run from many seeds. `overload` counts its verdicts below and above saturation, and
`capacity` compares each seed's answer with that of 50,000 requests. Together they take about eight minutes.
"""

import argparse
import time

import simkit
from benchmarks.common import report
from simkit.core.analysis.overload import OVERLOADED_NOTE, TOO_SHORT_NOTE

CHAT = {
    "model": "llama-3.1-8b",
    "hardware": "h100-sxm",
    "workload": {
        "num_requests": 50_000,
        "arrivals": {"kind": "poisson", "rate": 100},
        "prompt_tokens": "chat",
        "output_tokens": "chat",
    },
    "policies": {"chunked": {"kind": "chunked_prefill"}},
    "slo": {"p99_ttft_ms": 2000, "p99_max_itl_ms": 100},
}
LENGTHS = (300, 500, 1000, 2000, 4000)


def overload(seeds):
    seeds = seeds or 100
    saturation = simkit.run(CHAT).rows[0]["steady_request_throughput"]
    print(f"The server saturates at {saturation:.1f} requests/s.")
    for length, load, at_most in ((300, 0.9, 0.02), (1000, 0.9, 0.02), (1000, 1.2, 0.1)):
        changes = {"workload.num_requests": length, "workload.arrivals.rate": load * saturation}
        results = (simkit.run(CHAT | {"seed": seed}, overrides=changes) for seed in range(seeds))
        notes = [note for result in results for run in result.runs.values() for note in run.notes]
        wrong = notes.count(OVERLOADED_NOTE) if load < 1 else seeds - notes.count(OVERLOADED_NOTE)
        name = f"{'False alarms' if load < 1 else 'Overloads not called'} at {load}, in {length} requests"
        report(f"{name} ({notes.count(TOO_SHORT_NOTE)} too short)", wrong / seeds, at_most)


def capacity(seeds):
    seeds = seeds or 20
    reference = simkit.capacity(CHAT | {"seed": 10_000, "tune": {"budget_s": 90}}).rows[0]
    truth = reference["max_rate"]
    print(f"{reference['num_requests']:,} requests give {truth} +- {reference['max_rate_ci95']} requests/s.")
    errors, widths, seconds, num_missed = [], [], [], 0
    for index in range(seeds):
        # Each answer draws on five seeds in a row. No two answers share one.
        changes = {"seed": 5 * index, "workload.num_requests": LENGTHS[index % len(LENGTHS)]}
        start = time.process_time()
        [row] = simkit.capacity(CHAT, overrides=changes).rows
        seconds.append(time.process_time() - start)
        rate, half = row["max_rate"], row["max_rate_ci95"]
        print(f"  {changes}: {rate} +- {half}, on {row['num_requests']:,} in {seconds[-1]:.0f} s", flush=True)
        errors.append(abs(rate / truth - 1))
        widths.append(half / rate)
        num_missed += abs(rate - truth) > half
    report("The worst error", max(errors), 0.07)
    report("The widest interval, either way", max(widths), 0.07)
    report("The share of intervals that miss the reference", num_missed / seeds, 0.15)
    report("The most processor seconds", max(seconds), 30)


def main():
    checks = {"overload": overload, "capacity": capacity}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help="overload or capacity. Default: both.")
    parser.add_argument("--seeds", type=int)
    arguments = parser.parse_args()
    if unknown := set(arguments.checks) - checks.keys():
        parser.error(f"choose from {', '.join(checks)}, not {', '.join(unknown)}")
    for name in arguments.checks or checks:
        checks[name](arguments.seeds)


if __name__ == "__main__":
    main()
