"""The shipped profiles against real vLLM runs, and against the kernel tables of whole models.

python -m benchmarks.accuracy [--data ../shared/data] [--set cost_model.launch_ms=0] [--only PART]
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from simkit.calibration.importers.shipped import model_tables
from simkit.calibration.samples import Decode, Elementwise, Experts, Kernel, Matmul, Mixed, Prefill
from simkit.core.deployment import Deployment
from simkit.core.specs.model import Model
from simkit.core.specs.presets import GPUS
from simkit.cost_models.profile import Profiled
from simkit.experiments.terminal.layout import Column, table
from simkit.experiments.validation.errors import Comparison
from simkit.experiments.validation.errors_table import comparison_lines
from simkit.experiments.validation.measured import compare, plan_trials

PER_REQUEST_RUNS: dict[str, dict[str, Any]] = {
    # The recorded 2588 blocks include vLLM's null block.
    "rtx-4090": {"max_num_seqs": 256, "kv_cache": {"num_blocks": 2587}},
    "rtx-pro-6000": {"max_num_seqs": 128},
}
STEPS = ((0, 8), (0, 32), (0, 128), (512, 0), (2048, 0), (256, 16), (1024, 64), (1024, 128))
"""Prompt tokens and decodes. Each decode has 1024 tokens of context."""


def _experiment(model: object, gpu: str, policy: dict[str, Any]) -> dict[str, Any]:
    return {
        "model": model,
        "hardware": gpu,
        "cost_model": {"kind": "profile"},
        "kv_cache": {"block_size": 16, "gpu_memory_utilization": 0.9},
        "policies": {"vllm": {"kind": "vllm", **policy}},
    }


def per_request_experiment(data: Path, gpu: str) -> dict[str, Any]:
    policy = {"version": "0.19.0", "max_num_batched_tokens": 2048, **PER_REQUEST_RUNS[gpu]}
    trace = data / "gpu-runs" / f"{gpu}_llama-3.1-8b.workload.jsonl"
    workload = {"trace": str(trace), "hash_block_size": 16, "max_tokens": "exact"}
    return {**_experiment("llama-3.1-8b", gpu, policy), "workload": workload}


def per_request_run(data: Path, gpu: str, overrides: Sequence[str] = ()) -> Comparison:
    measured = data / "gpu-runs" / f"{gpu}_llama-3.1-8b.measured.csv"
    trials = plan_trials(per_request_experiment(data, gpu), measured, overrides)
    return compare(trials, f"Llama 3.1 8B on {gpu}")


def sweep_experiment(kv_cache_dtype: str) -> dict[str, Any]:
    policy = {
        "version": "0.10.2",
        "max_num_batched_tokens": 8192,
        "async_scheduling": True,
        "kv_cache": {"enable_prefix_caching": False},
    }
    model = {"name": "llama-3.1-70b", "dtype": "fp8", "kv_cache_dtype": kv_cache_dtype}
    return _experiment(model, "h100-sxm", policy)


def sweep(data: Path, osl: int, overrides: Sequence[str] = ()) -> Comparison:
    measured = data / "gpu-runs" / "h100-sxm_llama-70b-fp8.sweep.csv"
    trials = plan_trials(sweep_experiment("fp8"), measured, overrides)
    chosen = [trial for trial in trials if f"osl={osl}," in trial.case.name]
    return compare(chosen, f"Llama 70B in FP8 on H100s, osl {osl}", progress=True)


def _per_request_lines(data: Path, gpu: str, overrides: Sequence[str]) -> list[str]:
    comparison = per_request_run(data, gpu, overrides)
    ((measured, simulated),) = comparison.requests.values()
    times = pd.read_csv(data / "gpu-runs" / f"{gpu}_llama-3.1-8b.measured.csv")
    is_served = times.scheduled_s - times.queued_s < 0.05
    real, predicted = measured.ttft_ms[is_served], simulated.ttft_ms[is_served]
    low_load = (
        f"TTFT of the {len(real)} requests scheduled within 50 ms: {predicted.mean() / real.mean() - 1:+.1%} "
        f"of a mean of {real.mean():.0f} ms; one by one, {(predicted / real - 1).abs().mean():.1%}."
    )
    return [*comparison_lines(comparison), low_load, ""]


def table_errors(data: Path) -> Iterator[tuple[str, list[float | None]]]:
    """For each model's tables, the error of the layers' kernels in each of `STEPS`."""
    for gpu in PER_REQUEST_RUNS:
        for model, tp, samples in model_tables(gpu, data / "gpu-kernels"):
            if not model.experts or any(isinstance(sample.kernel, Experts) for sample in samples):
                times = {sample.kernel: sample.median_s or 0.0 for sample in samples}
                costs = Profiled(engine="torch").bind(Deployment(model, GPUS[gpu], tp))
                yield (
                    f"{gpu} {model.name} tp={tp}",
                    [_step_error(costs, model, times, *step) for step in STEPS],
                )


def _step_error(
    costs: Profiled, model: Model, times: dict[Kernel, float], chunk: int, decodes: int
) -> float | None:
    heads = next(kernel.heads for kernel in times if isinstance(kernel, Decode))
    prefill, decode = Prefill(heads, chunk, 0), Decode(heads, decodes, decodes * 1025, 1025)
    attention_s = times.get(Mixed(prefill, decode) if chunk and decodes else prefill if chunk else decode)
    if attention_s is None:
        return None
    calls = {"norm": 2, "embedding": 1 / model.num_layers}
    layer_s = attention_s
    for kernel, seconds in times.items():
        if isinstance(kernel, Matmul) and kernel.m == chunk + decodes:
            layer_s += seconds
        elif isinstance(kernel, Elementwise) and kernel.tokens == chunk + decodes:
            layer_s += seconds * calls.get(kernel.operation, 1)
    if model.experts:
        by_active = [
            (k.active, s) for k, s in times.items() if isinstance(k, Experts) and k.tokens == chunk + decodes
        ]
        if not by_active:
            return None
        active = max(matrix.experts_touched(float(chunk + decodes)) for matrix in model.matrices())
        layer_s += float(np.interp(active, *np.array(sorted(by_active)).T))
    priced_s = costs.tokens_s(chunk + decodes)
    if chunk:
        priced_s += costs.prefill(chunk).fixed_s + costs.sequences_s(1, True) - costs.sequences_s(1, False)
    if decodes:
        attention = costs.decode(decodes, bool(chunk))
        priced_s += attention.fixed_s + attention.context_token_s * decode.kv_tokens
    return priced_s / (model.num_layers * layer_s) - 1


def _table_lines(data: Path) -> list[str]:
    names, rows = zip(*table_errors(data), strict=True)
    columns = [
        Column(
            "prompt tokens + decodes",
            f"{chunk}+{decodes}",
            ["-" if e is None else f"{e:+.1%}" for e in errors],
        )
        for (chunk, decodes), errors in zip(STEPS, zip(*rows, strict=True), strict=True)
    ]
    mean = fmean(abs(error) for row in rows for error in row if error is not None)
    return [*table("layers against kernel tables", names, columns), f"Mean absolute error: {mean:.1%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument(
        "--set", action="append", default=[], help="A setting of every experiment, as KEY=VALUE."
    )
    parser.add_argument("--only", action="append", choices=["requests", "sweep", "long-sweep", "tables"])
    options = parser.parse_args()
    data = options.data.absolute()
    if not (data / "gpu-runs").is_dir():
        parser.error(f"{data} has no gpu-runs folder. docs/accuracy.md says where the data comes from.")
    parts = {
        "requests": lambda: [
            line for gpu in PER_REQUEST_RUNS for line in _per_request_lines(data, gpu, options.set)
        ],
        "sweep": lambda: comparison_lines(sweep(data, 1024, options.set)),
        "long-sweep": lambda: comparison_lines(sweep(data, 8192, options.set)),
        "tables": lambda: _table_lines(data),
    }
    for name in options.only or parts:
        print(*parts[name](), "", sep="\n")


if __name__ == "__main__":
    main()
