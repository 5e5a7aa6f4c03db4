"""What the features cost, as ratios in one run: scripts/compiled -m benchmarks.engine [PART ...]"""

import sys
from itertools import product
from statistics import median

import yaml

import simkit
from benchmarks.common import AZURE_HOUR, CHUNKED_512, MOONCAKE_HOUR, ROOT, on_trace, report, simkit_run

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


def on_example(name, load, policy=None):
    """20,000 requests of an example's traffic at `load` times its rates, under its policy or `policy`."""
    experiment = yaml.safe_load((ROOT / f"examples/{name}.yaml").read_text())
    own, workload = experiment["policies"][name], experiment["workload"]
    workload.pop("duration_s", None)
    for source in workload.get("classes", {"all": workload}).values():
        source["arrivals"]["rate"] *= load
    seats = {"max_num_seqs": own.get("seats", 256)}
    policy = policy | seats if policy else own | {"kind": f"{ROOT}/examples/{own['kind']}"}
    return experiment | {
        "workload": workload | {"num_requests": 20_000},
        "policies": {"p": policy},
        "sweep": {},
    }


def examples():
    for name, load in product(("vtc", "mlfq", "shedding"), (0.3, 2)):
        mine, plain = on_example(name, load), on_example(name, load, CHUNKED_2048)
        report(f"{name} at {load} times its rate / chunked_prefill", ratio(mine, plain), 4)


def models_and_modes():
    hour = on_trace(AZURE_HOUR, CHUNKED_2048, "h100-sxm")
    speculating = hour | {"speculative": {"method": "eagle", "num_speculative_tokens": 3}}
    report("Azure hour: speculation / none", ratio(speculating, hour), 3)
    four = hour | {"hardware": {"gpu": "h100-sxm", "tensor_parallel_size": 4}, "model": "qwen3-32b"}
    for kind, model in (("recurrent", "qwen3.5-35b-a3b"), ("windowed", "gpt-oss-120b")):
        report(f"Azure hour: {kind} layers / a dense model", ratio(four | {"model": model}, four), 1.5)
    ranks, tensor = (
        hour | {"model": "deepseek-v3", "hardware": {"gpu": "h200-sxm", f"{kind}_parallel_size": 8}}
        for kind in ("data", "tensor")
    )
    report("Azure hour: eight ranks / tensor parallelism", ratio(ranks, tensor), 8)
    for name, traffic in (
        ("as it came", {}),
        ("in overload", {"arrivals": {"kind": "poisson", "rate": 100}}),
    ):
        plain = hour | {"workload": hour["workload"] | traffic}
        sglang = plain | {"policies": {"p": {"kind": "sglang"}}}
        report(f"Azure hour {name}: sglang / chunked_prefill", ratio(sglang, plain), 2)


def features():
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


if __name__ == "__main__":
    for part in (features, models_and_modes, examples):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
