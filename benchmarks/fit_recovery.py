"""Fits profiles to benchmark results that were simulated with known speeds, and checks what they recover.

    python -m benchmarks.fit_recovery [--only WORD ...]

A fit passes if its scale is within 5% of the truth, or it says that the scale cannot be told, and if it
predicts TPOT within 5% at a load that it has not seen. The exit status is 1 if any fails.
"""

import argparse
import json
import sys
import tempfile
from itertools import product
from pathlib import Path

import simkit
from simkit.experiments.validation.errors import METRICS
from simkit.experiments.validation.measured import plan_trials
from simkit.experiments.validation.measured_fit import fit_to_measured

SERVER = {"model": "llama-3.1-8b", "hardware": "h100-sxm", "policies": {"vllm": {"kind": "vllm"}}}
LENGTHS = {
    "fixed": {"prompt_tokens": 1024, "output_tokens": 128},
    "uniform": {
        "prompt_tokens": {"kind": "uniform", "min": 800, "max": 1200},
        "output_tokens": {"kind": "uniform", "min": 160, "max": 240},
    },
    "chat": {"prompt_tokens": "chat", "output_tokens": "chat"},
}
LOADS = {  # The measured load, and the unseen one. Rates are for a scale of 1.
    "light-open": ({"kind": "poisson", "rate": 2}, {"kind": "poisson", "rate": 6}),
    "heavy-open": ({"kind": "poisson", "rate": 17}, {"kind": "poisson", "rate": 10}),
    "light-closed": ({"kind": "closed_loop", "concurrency": 2}, {"kind": "closed_loop", "concurrency": 24}),
    "heavy-closed": ({"kind": "closed_loop", "concurrency": 96}, {"kind": "closed_loop", "concurrency": 24}),
}
SCALES = (0.8, 1.15, 1.5)


def bench_result(experiment, is_detailed):
    """The experiment's one run, as `vllm bench serve` would have saved it."""
    (run,) = simkit.run(experiment).runs.values()
    requests, arrivals = run.requests, experiment["workload"]["arrivals"]
    result = {metric: run.summary[metric] for metric in METRICS} | {
        "completed": len(requests),
        "total_input_tokens": int(requests.prompt_tokens.sum()),
        "total_output_tokens": int(requests.generated_tokens.sum()),
        "request_rate": arrivals.get("rate", "inf"),
        "max_concurrency": arrivals.get("concurrency"),
    }
    if not is_detailed:
        return result
    return result | {
        "input_lens": requests.prompt_tokens.tolist(),
        "output_lens": requests.generated_tokens.tolist(),
        "start_times": (requests.arrival_s + 5000).tolist(),
        "ttfts": (requests.ttft_ms / 1e3).tolist(),
        "itls": [[row.tpot_ms / 1e3] * (row.generated_tokens - 1) for row in requests.itertuples()],
    }


def mean_tpot_ms(experiment):
    return simkit.run(experiment).summary.mean_tpot_ms.iloc[0]


def check(folder, seed, scale, front_end_ms, load, lengths, is_detailed, num_requests=400):
    """The fit, and its error in TPOT at the unseen load."""
    truth = SERVER | {
        "cost_model": {"kind": "profile", "scale": scale},
        "front_end": {"latency_ms": front_end_ms},
    }
    seen, unseen = (
        {
            "seed": seed,
            "workload": {
                "num_requests": num_requests,
                "arrivals": arrivals | ({"rate": arrivals["rate"] / scale} if "rate" in arrivals else {}),
                "max_tokens": "exact",
                **LENGTHS[lengths],
            },
        }
        for arrivals in LOADS[load]
    )
    measured, profile = Path(folder, "result.json"), Path(folder, "fitted.json")
    measured.write_text(json.dumps(bench_result(truth | seen, is_detailed)))
    fit = fit_to_measured(plan_trials(SERVER, measured), measured.name)
    fit.profile.save(profile)
    fitted = SERVER | {"cost_model": {"kind": "profile", "path": str(profile)}}
    return fit.profile, mean_tpot_ms(fitted | unseen) / mean_tpot_ms(truth | unseen) - 1


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--only", nargs="+", default=[], help="Run the cases whose lines have all these words."
    )
    parser.add_argument("--seed", type=int, default=1, help="The first case's.")
    args = parser.parse_args()
    num_failed = 0
    cases = product(("detailed", "totals"), LOADS, LENGTHS, (0, 30))
    for number, (kind, load, lengths, front_end_ms) in enumerate(cases, args.seed):
        scale = SCALES[number % len(SCALES)]
        name = f"{kind:8} {load:12} {lengths:7} scale {scale:4}, {front_end_ms:2} ms"
        if not all(word in name for word in args.only):
            continue
        with tempfile.TemporaryDirectory() as folder:
            profile, error = check(folder, number, scale, front_end_ms, load, lengths, kind == "detailed")
        notes, off = " ".join(profile.notes), profile.scale / scale - 1
        remarks = [
            words for words in ("scale cannot be told", "pool looks wrong", "No scale") if words in notes
        ]
        has_failed = abs(error) > 0.05 or (abs(off) > 0.05 and "scale cannot be told" not in notes)
        num_failed += has_failed
        front_end = f"{profile.front_end.latency_ms:4.1f} ms + {profile.front_end.prompt_token_us:3.1f} us"
        figures = f"scale {off:+6.1%}, {front_end}, TPOT {error:+6.1%}"
        print(f"{name}: {figures}", *remarks, "FAILED" if has_failed else "", sep="  ", flush=True)
    return int(num_failed > 0)


if __name__ == "__main__":
    sys.exit(main())
