"""The tables of NVIDIA's aiconfigurator: milliseconds for one call, on grids of shapes."""

from collections.abc import Iterator
from math import ceil
from pathlib import Path

from simkit.calibration.importers.tables import Positive, read_table
from simkit.calibration.samples import AllReduce, Decode, Experts, Heads, Kernel, Matmul, Prefill, Sample
from simkit.core.errors import InputError, suggest
from simkit.core.specs.dtypes import BYTES, short_name


def import_aiconfigurator(path: Path) -> list[Sample]:
    """The samples in one table, which its file's name identifies, such as `gemm_perf.parquet`.

    Rows that samples cannot describe are left out: sliding windows, block-scaled FP8, all-reduce outside
    CUDA graphs, and experts with uneven routing or spread over ranks.
    """
    readers = {
        "gemm_perf": _gemm,
        "context_attention_perf": _attention,
        "generation_attention_perf": _attention,
        "custom_allreduce_perf": _all_reduce,
        "moe_perf": _experts,
    }
    if path.stem not in readers:
        raise InputError(f"unknown table {path.stem!r}. {suggest(path.stem, readers)}", place=str(path))
    return [Sample(kernel, latency_ms * 1e-3) for kernel, latency_ms in readers[path.stem](path)]


def _dtype(name: str) -> str:
    return str(short_name(name))


def _gemm(path: Path) -> Iterator[tuple[Kernel, float]]:
    for dtype, m, n, k, latency in read_table(path, gemm_dtype=str, m=int, n=int, k=int, latency=Positive):
        if _dtype(dtype) in BYTES:
            yield Matmul(m, n, k, _dtype(dtype)), latency


def _attention(path: Path) -> Iterator[tuple[Kernel, float]]:
    rows = read_table(
        path,
        {"window_size": 0},
        window_size=int,
        batch_size=int,
        isl=int,
        step=int,
        num_heads=int,
        num_key_value_heads=int,
        head_dim=int,
        attn_dtype=str,
        kv_cache_dtype=str,
        latency=Positive,
    )
    is_prefill = path.stem.startswith("context")
    for window, batch, new, past, num_heads, num_kv_heads, head_dim, dtype, kv_dtype, latency in rows:
        if not window:
            heads = Heads(num_heads, num_kv_heads, head_dim, _dtype(dtype), _dtype(kv_dtype))
            if is_prefill:
                yield Prefill(heads, new, past, batch), latency
            else:
                yield Decode(heads, batch, batch * (past + new), past + new), latency


def _all_reduce(path: Path) -> Iterator[tuple[Kernel, float]]:
    rows = read_table(
        path,
        {"backend": "graph"},
        backend=str,
        allreduce_dtype=str,
        num_gpus=int,
        message_size=int,
        latency=Positive,
    )
    for backend, dtype, gpus, elements, latency in rows:
        if backend.endswith("graph"):
            yield AllReduce(ceil(elements * BYTES[_dtype(dtype)]), gpus), latency


def _experts(path: Path) -> Iterator[tuple[Kernel, float]]:
    rows = read_table(
        path,
        moe_dtype=str,
        distribution=str,
        num_tokens=int,
        topk=int,
        num_experts=int,
        hidden_size=int,
        inter_size=int,
        moe_tp_size=int,
        moe_ep_size=int,
        latency=Positive,
    )
    for dtype, distribution, tokens, top_k, num_experts, hidden, width, tp, ep, latency in rows:
        if _dtype(dtype) in BYTES and distribution == "balanced" and ep == 1:
            active = min(num_experts, tokens * top_k)
            yield Experts(tokens, top_k, active, hidden, width // tp, _dtype(dtype)), latency
