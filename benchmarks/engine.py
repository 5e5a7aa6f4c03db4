"""What the engine's features cost, as ratios within one run: python -m benchmarks.engine"""

from statistics import median

import simkit
from benchmarks.common import AZURE_HOUR, CHUNKED_512, MOONCAKE_HOUR, on_trace, report, simkit_run

REPEATS = 5
CHUNKED_2048 = {"kind": "chunked_prefill", "max_num_batched_tokens": 2048}


def summary_of(experiment):
    return simkit.run(experiment).runs["p"].summary


def ratio(one, other):
    """Of `wall_s`, the two taking turns."""
    return median(summary_of(one)["wall_s"] / summary_of(other)["wall_s"] for _ in range(REPEATS))


def fleet(replicas, router):
    """Azure's lengths at 4 requests a second on each replica, 600 requests or more for each."""
    experiment = on_trace(
        AZURE_HOUR, CHUNKED_2048, "h100-sxm", fleet={"replicas": replicas, "router": router}
    )
    experiment["workload"] |= {"repeat": 2, "arrivals": {"kind": "poisson", "rate": 4 * replicas}}
    return experiment


if __name__ == "__main__":
    hour = on_trace(AZURE_HOUR, CHUNKED_512)
    shares = [summary["causes_s"] / summary["wall_s"] for summary in map(summary_of, [hour] * REPEATS)]
    report("Azure hour: causes / wall_s", median(shares), 0.2)
    print(f"Azure hour: leap off / leap on: {ratio({**hour, 'leap': False}, hour):.2f}")
    vllm = on_trace(AZURE_HOUR, {**CHUNKED_512, "kind": "vllm"})
    report("Azure hour: vllm with async scheduling / chunked_prefill", ratio(vllm, hour), 2)

    hour = on_trace(AZURE_HOUR, CHUNKED_2048, "h100-sxm")
    vllm = on_trace(AZURE_HOUR, {**CHUNKED_2048, "kind": "vllm"}, "h100-sxm")
    report("the same, on an H100 with a budget of 2048", ratio(vllm, hour), 2)
    mooncake = on_trace(MOONCAKE_HOUR, CHUNKED_2048, "h100-sxm", kv_cache={"enable_prefix_caching": True})
    report("Mooncake hour with prefix caching / Azure hour", ratio(mooncake, hour), 5)
    report("Mooncake hour: peak memory, MB", simkit_run(mooncake)[0].peak_mb, 1000)

    for router, at_most in (("round_robin", 2), ("least_tokens", 4)):
        report(
            f"64 replicas / one, for the same requests, {router}",
            ratio(fleet(64, router), fleet(1, router)),
            at_most,
        )
