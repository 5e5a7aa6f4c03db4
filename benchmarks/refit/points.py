"""Measured points, each with the experiment that stands for it."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.accuracy import PER_REQUEST_RUNS, per_request_experiment, sweep_experiment
from simkit.experiments.config.experiment import plan
from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.validation.measured import compare, plan_trials

_MOST_REQUESTS = 2560
"""Longer runs are cut to this many, or to three for each client."""
_GUESSED_TRUST = 0.3
_PER_REQUEST_TRUST = 4.0
"""These two runs have all their settings recorded, and are the only ones on their GPUs."""
_OPTIONS = {
    "vllm": {
        "engine_version": "version",
        "max_num_seqs": "max_num_seqs",
        "token_budget": "max_num_batched_tokens",
        "async_scheduling": "async_scheduling",
        "memory_utilization": "gpu_memory_utilization",
        "graph_tokens": "max_cudagraph_capture_size",
    },
    "sglang": {
        "max_num_seqs": "max_running_requests",
        "token_budget": "chunked_prefill_size",
        "memory_utilization": "mem_fraction_static",
        "recv_interval": "scheduler_recv_interval",
    },
    "trtllm": {
        "max_num_seqs": "max_batch_size",
        "token_budget": "max_num_tokens",
        "chunked_prefill": "enable_chunked_prefill",
        "memory_utilization": "free_gpu_memory_fraction",
    },
}
"""Each engine's option for a column."""


@dataclass(frozen=True)
class Point:
    family: str
    model: str
    engine: str
    gpu: str
    run: PlannedRun
    ttft_ms: float
    tpot_ms: float
    """Both are measured means."""
    is_scored: bool = True
    """False for the runs that are not in `points.csv`. They only inform the fit."""
    is_whole: bool = True
    """False if the run was cut short, which gives its first burst too large a share of mean TTFT."""
    trust: float = 1.0
    """Its weight in the fit."""

    @property
    def fold(self) -> str:
        """Points of one model and GPU are left out together. DeepSeek's checkpoints share one shape."""
        return f"{re.sub('^DeepSeek.*', 'DeepSeek', self.model)} on {self.gpu}"


def read_points(data: Path) -> list[Point]:
    folder = data / "gpu-runs"
    points = [_point(row, folder) for row in pd.read_csv(folder / "points.csv").to_dict("records")]
    for gpu in PER_REQUEST_RUNS:
        measured = folder / f"{gpu}_llama-3.1-8b.measured.csv"
        points += _trials(
            per_request_experiment(data, gpu), measured, "Llama-3.1-8B", gpu, _PER_REQUEST_TRUST
        )
    # Three of the sweep's rows run out of KV memory, as only a 16-bit cache does.
    measured = folder / "h100-sxm_llama-70b-fp8.sweep.csv"
    return points + _trials(sweep_experiment("bf16"), measured, "Meta-Llama-3.1-70B", "h100-sxm")


def _trials(
    experiment: dict[str, Any], measured: Path, model: str, gpu: str, trust: float = 1.0
) -> list[Point]:
    points = []
    for trial in plan_trials(experiment, measured):
        figures = {error.metric: error.measured for error in compare([trial]).errors}
        means = figures["mean_ttft_ms"], figures["mean_tpot_ms"]
        points.append(
            Point(measured.name, model, "vllm", gpu, trial.run, *means, is_scored=False, trust=trust)
        )
    return points


def _point(cells: dict[Any, Any], folder: Path) -> Point:
    row = {name: _whole(value) for name, value in cells.items() if not pd.isna(value)}
    model = folder / row["model"]
    policy = {option: row[column] for column, option in _OPTIONS[row["engine"]].items() if column in row}
    policy |= {name: float(value) for name, value in re.findall(r"(\w+)=(\S+)", row.get("extra", ""))}
    sizes = {"tensor_parallel_size": "tp", "data_parallel_size": "dp", "expert_parallel_size": "ep"}
    experiment = {
        "model": {
            "name": str(model),
            "dtype": "auto" if _names_its_format(model) else row["weight_dtype"],
            "kv_cache_dtype": row["kv_dtype"],
        },
        "hardware": {"gpu": row["gpu"], **{key: row[column] for key, column in sizes.items()}},
        "max_model_len": row["max_model_len"],
        "kv_cache": {"block_size": row["block_size"], "enable_prefix_caching": row["prefix_caching"]},
        "workload": _workload(row),
        "policies": {"measured": {"kind": row["engine"], **policy}},
    }
    if row["spec"] != "none":
        experiment["speculative"] = {"method": row["spec"], "num_speculative_tokens": row["spec_tokens"]}
    (run,) = plan(experiment).runs
    means = row["ttft_ms"], row["tpot_ms"]
    is_whole = run.num_requests == row["num_requests"]
    # Speculation's acceptance was not recorded, nor how prompts were held back for the other ranks.
    trust = _GUESSED_TRUST if row["spec"] != "none" or row["dp"] > 1 else 1.0
    return Point(row["family"], model.name, row["engine"], row["gpu"], run, *means, True, is_whole, trust)


def _whole(value: object) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _names_its_format(model: Path) -> bool:
    config = json.loads((model / "config.json").read_text())
    keys = {*config, *config.get("text_config", {})}
    return "quantization_config" in keys or (model / "hf_quant_config.json").exists()


def _workload(row: dict[str, Any]) -> dict[str, Any]:
    def lengths(size: int) -> dict[str, Any]:
        if row["length_shape"] == "exponential":
            return {"kind": "exponential", "mean": size, "max": 8 * size}
        return {"kind": "uniform", "min": int(row["range_ratio"] * size), "max": size}

    clients = row.get("concurrency", 0)
    return {
        "num_requests": min(row["num_requests"], max(_MOST_REQUESTS, 3 * clients)),
        "prompt_tokens": lengths(row["isl"]),
        "output_tokens": lengths(row["osl"]),
        "arrivals": {"kind": row["load"], **({"concurrency": clients} if clients else {})},
        "max_tokens": "exact",
    }
