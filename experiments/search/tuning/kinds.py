"""For each kind of policy: the options that `tune` searches by itself, and the engine that takes them."""

from collections.abc import Mapping
from typing import NamedTuple

from simkit.core.policy import Policy
from simkit.experiments.config.tune import Range
from simkit.experiments.search.tuning.knobs import SWITCH, Values
from simkit.policies import POLICIES

Spelling = Mapping[str, str]
"""For each setting, a format for its value. A switch's is the flag that turns it on."""


class Engine(NamedTuple):
    title: str
    command: str
    """What comes before the flags."""
    spelling: Spelling
    has_negations: bool = False
    """Whether --no-FLAG turns a switch off. Otherwise it is off unless named."""


class Kind(NamedTuple):
    ranges: Mapping[str, Values]
    """In the order in which they are searched."""
    engine: Engine | None = None


def _dashed(*names: str) -> Spelling:
    return {name: f"--{name.replace('_', '-')} {{}}" for name in names}


def _like_vllm(flag: str) -> Engine:
    title = "vLLM, as nearly as it goes (kind: vllm simulates its own scheduler)"
    return _VLLM._replace(title=title, command=f"{_VLLM.command} {flag}")


_BUDGET = Range(min=128, max=16384)
_SEATS = Range(min=8, max=1024)
_BATCH = Range(min=1, max=128)
_WINDOW_MS = (0, 10, 100, 1000, 10_000)
_PROMPT_CAP = (0, 256, 1024, 4096)

_ALL_VLLMS = _dashed(
    *("max_num_seqs", "max_num_batched_tokens", "enable_chunked_prefill", "enable_prefix_caching"),
    *("block_size", "gpu_memory_utilization", "tensor_parallel_size", "max_model_len", "kv_cache_dtype"),
)
_VLLM_V1 = _dashed(
    *("long_prefill_token_threshold", "scheduling_policy", "scheduler_reserve_full_isl", "watermark"),
    *("async_scheduling", "performance_mode"),
)
_VLLM_V0 = _dashed("preemption_mode", "swap_space", "scheduler_delay_factor", "num_gpu_blocks_override")
_VLLM = Engine("vLLM", "vllm serve MODEL", {**_ALL_VLLMS, **_VLLM_V1}, has_negations=True)
_TRITON = {
    "max_batch_size": "max_batch_size: {}",
    "max_wait_ms": "dynamic_batching {{ max_queue_delay_microseconds: {us} }}",
}
_TRTLLM = {
    **{name: f"--{name} {{}}" for name in ("max_batch_size", "max_num_tokens", "enable_chunked_prefill")},
    "free_gpu_memory_fraction": "--kv_cache_free_gpu_memory_fraction {}",
    "tensor_parallel_size": "--tp_size {}",
    "max_model_len": "--max_seq_len {}",
}
_TGI = {
    **_dashed("max_concurrent_requests", "max_batch_prefill_tokens", "max_batch_total_tokens"),
    **_dashed("waiting_served_ratio", "max_waiting_tokens", "max_batch_size", "cuda_memory_fraction"),
    **_dashed("max_input_tokens", "max_total_tokens"),
    "tensor_parallel_size": "--num-shard {}",
    "kv_cache_dtype": "--kv-cache-dtype fp8_e4m3fn",
}
_SGLANG = {
    **_dashed("chunked_prefill_size", "max_prefill_tokens", "enable_mixed_chunk", "schedule_policy"),
    **_dashed("schedule_conservativeness", "max_running_requests", "max_queued_requests", "page_size"),
    **_dashed("prefill_max_requests", "disable_overlap_schedule", "disable_radix_cache"),
    **_dashed("mem_fraction_static", "max_total_tokens"),
    "tensor_parallel_size": "--tp-size {}",
    "max_model_len": "--context-length {}",
    "kv_cache_dtype": "--kv-cache-dtype fp8_e4m3",
}
_SARATHI = {
    "chunk_size": "--sarathi_scheduler_chunk_size {}",
    "max_num_seqs": "--replica_scheduler_max_batch_size {}",
    "tensor_parallel_size": "--model_tensor_parallel_degree {}",
    "max_model_len": "--model_max_model_len {}",
}
_CHUNKED: Mapping[str, Values] = {
    "max_num_batched_tokens": _BUDGET,
    "max_num_seqs": _SEATS,
    "long_prefill_token_threshold": _PROMPT_CAP,
}

KINDS = {
    "static": Kind({"timeout_ms": _WINDOW_MS, "batch_size": _BATCH, "stream": SWITCH}),
    "dynamic": Kind(
        {"max_batch_size": _BATCH, "max_wait_ms": _WINDOW_MS, "stream": SWITCH},
        Engine("Triton's config.pbtxt", "", _TRITON),
    ),
    "continuous": Kind({"max_num_seqs": _SEATS}, _like_vllm("--no-enable-chunked-prefill")),
    "chunked_prefill": Kind(_CHUNKED, _like_vllm("--enable-chunked-prefill")),
    "vllm": Kind({**_CHUNKED, "enable_chunked_prefill": SWITCH}, _VLLM),
    "vllm_v0": Kind(
        {"max_num_batched_tokens": _BUDGET, "max_num_seqs": _SEATS, "enable_chunked_prefill": SWITCH},
        Engine("vLLM V0", _VLLM.command, {**_ALL_VLLMS, **_VLLM_V0}),
    ),
    "trtllm": Kind(
        {"max_num_tokens": _BUDGET, "max_batch_size": _SEATS, "enable_chunked_prefill": SWITCH},
        Engine("TensorRT-LLM", "trtllm-serve MODEL", _TRTLLM),
    ),
    "tgi": Kind(
        {"max_batch_prefill_tokens": _BUDGET, "max_concurrent_requests": (128, 512, 2048)},
        Engine("TGI", "text-generation-launcher --model-id MODEL", _TGI),
    ),
    "sglang": Kind(
        {"chunked_prefill_size": _BUDGET, "max_running_requests": _SEATS, "enable_mixed_chunk": SWITCH},
        Engine("SGLang", "python -m sglang.launch_server --model-path MODEL", _SGLANG),
    ),
    "sarathi": Kind(
        {"chunk_size": _BUDGET, "max_num_seqs": _SEATS},
        Engine(
            "Sarathi-Serve's OSDI artifact",
            "python sarathi/benchmark/main.py --replica_scheduler_provider sarathi",
            _SARATHI,
        ),
    ),
    "orca": Kind({"max_bs": _SEATS}),
}


def kind_of(policy: Policy) -> Kind:
    """A plug-in that extends a built-in kind has its ranges, but no real engine behaves like it."""
    names = {path: name for name, path in POLICIES.built_in.items()}
    for base in type(policy).__mro__:
        if (name := names.get(f"{base.__module__}:{base.__name__}")) in KINDS:
            return KINDS[name] if base is type(policy) else Kind(KINDS[name].ranges)
    return Kind({})
