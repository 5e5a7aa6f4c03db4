"""The CSV tables of LLMServingSim's profiler: microseconds for one layer of one model, on one rank."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median

from simkit.calibration.importers.tables import Positive, read_table
from simkit.calibration.samples import (
    Decode,
    Elementwise,
    Experts,
    Head,
    Heads,
    Kernel,
    Matmul,
    Mixed,
    Operation,
    Prefill,
    Sample,
    Sampler,
)
from simkit.core.errors import InputError
from simkit.core.specs.model import Model
from simkit.core.specs.work import rank_work

_MATRICES = {"qkv_proj": "qkv", "o_proj": "output", "gate_up_proj": "up", "down_proj": "down"}


def import_llmservingsim(folder: Path, model: Model, tp: int = 1) -> list[Sample]:
    """The samples in a folder such as `RTX4090/meta-llama/Llama-3.1-8B/bf16/tp1`, which names no shapes."""
    readers = {
        "dense.csv": _dense,
        "per_sequence.csv": _per_sequence,
        "attention.csv": _attention,
        "skew.csv": _skew,
        "moe.csv": _experts,
    }
    if not any((folder / name).is_file() for name in readers):
        raise InputError(f"{folder} holds none of {', '.join(readers)}. Check the path.")
    return [
        Sample(kernel, time_us * 1e-6)
        for name, reader in readers.items()
        if (folder / name).is_file()
        for kernel, time_us in reader(folder / name, model, tp)
    ]


def _dense(path: Path, model: Model, tp: int) -> Iterator[tuple[Kernel, float]]:
    matrices = {matrix.name: matrix for matrix in model.matrices(tp)}
    heads = _heads(model, tp)
    widths: dict[str, tuple[Operation, int]] = {
        "embedding": ("embedding", model.hidden_size),
        "layernorm": ("norm", model.hidden_size),
        "rotary_emb": ("rope", (heads.num_heads + heads.num_kv_heads) * heads.head_dim),
        "act_fn": ("activation", model.intermediate_size // tp),
    }
    for layer, tokens, time_us in read_table(path, layer=str, tokens=int, time_us=Positive):
        if matrix := matrices.get(_MATRICES.get(layer, "")):
            yield Matmul(tokens, matrix.n, matrix.k, matrix.dtype), time_us
        elif layer in widths:
            operation, width = widths[layer]
            yield Elementwise(operation, tokens, width, model.activation_dtype), time_us


def _per_sequence(path: Path, model: Model, tp: int) -> Iterator[tuple[Kernel, float]]:
    head = model.head(tp)
    for layer, seqs, time_us in read_table(path, layer=str, sequences=int, time_us=Positive):
        if layer == "lm_head":
            yield Head(seqs, head.n, head.k, head.dtype), time_us
        # With more ranks the profiler samples from a vocabulary that no real rank has.
        elif layer == "sampler" and tp == 1:
            yield Sampler(seqs, model.vocab_size), time_us


def _even_steps(path: Path) -> dict[tuple[int, int, int, int], float]:
    rows = read_table(path, prefill_chunk=int, kv_prefill=int, n_decode=int, kv_decode=int, time_us=Positive)
    return {(chunk, context, batch, past): time_us for chunk, context, batch, past, time_us in rows}


def _attention(path: Path, model: Model, tp: int) -> Iterator[tuple[Kernel, float]]:
    heads = _heads(model, tp)
    for (chunk, context, batch, past), time_us in _even_steps(path).items():
        decode = Decode(heads, batch, batch * (past + 1), past + 1)
        yield _step(Prefill(heads, chunk, context), decode), time_us


def _skew(path: Path, model: Model, tp: int) -> Iterator[tuple[Kernel, float]]:
    heads, even = _heads(model, tp), _even_steps(path.with_name("attention.csv"))
    rows = list(
        read_table(
            path, pc=int, kp=int, n=int, kv_big=int, nb=int, kvs=int, t_max_us=Positive, t_skew_us=Positive
        )
    )
    # This table's times are sums over several calls. Steps that both tables hold tell how many.
    ratios = [row[-2] / even[row[:4]] for row in rows if row[:4] in even]
    if not ratios:
        raise InputError("it shares no step with attention.csv, so its unit is unknown.", place=str(path))
    calls = max(1, round(median(ratios)))
    for chunk, context, batch, long, num_long, short, _, time_us in rows:
        decode = Decode(heads, batch, num_long * long + (batch - num_long) * short + batch, long + 1)
        yield _step(Prefill(heads, chunk, context), decode), time_us / calls


def _experts(path: Path, model: Model, tp: int) -> Iterator[tuple[Kernel, float]]:
    if not (experts := model.experts):
        raise InputError(f"this table is of a mixture of experts, and {model.name} is not.", place=str(path))
    top_k, width = experts.experts_per_token, experts.intermediate_size // tp
    for tokens, active, time_us in read_table(path, tokens=int, activated_experts=int, time_us=Positive):
        yield Experts(tokens, top_k, active, model.hidden_size, width, model.dtype), time_us


def _heads(model: Model, tp: int) -> Heads:
    work = rank_work(model, tp).attention[0]
    return Heads(
        work.num_heads, work.num_kv_heads, work.head_dim, model.activation_dtype, model.kv_cache_dtype
    )


def _step(prefill: Prefill, decode: Decode) -> Kernel:
    if prefill.chunk and decode.batch:
        return Mixed(prefill, decode)
    return prefill if prefill.chunk else decode
