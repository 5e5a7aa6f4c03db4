"""Experts, block-scaled FP8, and latent, sparse and linear attention, from aiconfigurator's tables.

Engines share these kernels, and serve with the best that they have. Many tables timed a fallback instead,
some slower than a whole measured step. So each cost comes from the one table that has the usual kernel.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from simkit.calibration.fit.profile import HELD_OUT, fit_error
from simkit.calibration.fit.regression import Term, fit_curves
from simkit.core.errors import InputError
from simkit.core.specs.work import chunk_pairs
from simkit.cost_models.profile.curve import Curve
from simkit.cost_models.profile.format import Profile
from simkit.cost_models.profile.kernels import ExpertsCost, LatentCost, MatmulCost, ScanCost
from simkit.cost_models.routing import touched_share

Fitted = tuple[Any, Callable[..., float]]
"""A cost, and what it predicts from the columns of a sample."""

_SPARSE = 1.9
_POWER_LAW_SKEW = 0.45
"""Reaches as many experts as the tables' `power_law_1.01`, judging by the times of their balanced rows."""
_TOP_K = 2048


class Table(NamedTuple):
    field: str
    """Of `Kernels`."""
    key: str | None
    """Within that field."""
    library: str
    dtype: str
    """As the table spells it."""
    kernel_source: str = ""
    folder: str = ""
    """Another GPU of the same generation, if not all have this table."""


_HOPPER = (
    Table("experts", "bf16", "vllm", "bfloat16"),
    Table("experts", "fp8", "vllm", "fp8"),
    Table("experts", "int4", "sglang", "int4_wo"),
    Table("experts", "mxfp4", "trtllm", "w4a16_mxfp4"),
    Table("block_experts", None, "vllm", "fp8_block"),
    Table("block_matmul", None, "trtllm", "fp8_block"),
    Table("latent", "bf16", "trtllm", "bfloat16"),
    Table("latent", "fp8", "trtllm", "fp8"),
    Table("sparse", "bf16", "sglang", "bfloat16", folder="h200_sxm"),
    Table("sparse", "fp8", "sglang", "fp8", folder="h200_sxm"),
    Table("scan", None, "sglang", ""),
)
_BLACKWELL = tuple(
    table._replace(folder="b200_sxm")
    for table in (
        Table("experts", "bf16", "sglang", "bfloat16"),
        Table("experts", "fp8", "vllm", "fp8"),
        Table("experts", "int4", "sglang", "int4_wo"),
        Table("experts", "mxfp4", "trtllm", "w4a8_mxfp4_mxfp8"),
        Table("experts", "nvfp4", "vllm", "nvfp4", "vllm_flashinfer_trtllm_moe_fp4"),
        Table("block_experts", None, "sglang", "fp8_block"),
        Table("block_matmul", None, "trtllm", "fp8_block"),
        *_HOPPER[-5:],
    )
)
TABLES = {
    "a100_sxm": _HOPPER[:1],
    **dict.fromkeys(("h100_sxm", "h200_sxm"), _HOPPER),
    **dict.fromkeys(("b200_sxm", "b300_sxm", "gb200"), _BLACKWELL),
}


def _experts(rows: pd.DataFrame, table: Table, profile: Profile) -> pd.DataFrame:
    rows = rows[(rows.moe_dtype == table.dtype) & (rows.moe_ep_size == 1) & (rows.num_tokens <= 16384)]
    # Nemotron's experts have no gate, which the table does not say.
    rows = rows[(rows.inter_size >= 128 * rows.moe_tp_size) & ~rows.inter_size.isin((1856, 2688))]
    if (rows.distribution == "balanced").any():
        rows = rows[rows.distribution == "balanced"]
        active = np.minimum(rows.num_experts, rows.num_tokens * rows.topk)
    else:
        rows = rows[rows.distribution == "power_law_1.01"]
        reach = np.vectorize(partial(touched_share, skew=_POWER_LAW_SKEW))
        active = rows.num_experts * reach(rows.topk / rows.num_experts, rows.num_tokens)
    width = 3 * rows.inter_size / rows.moe_tp_size
    # With one width of expert, moving the tokens cannot be told from multiplying them.
    routed_s = profile.kernels.experts["bf16"].routed_s if width.nunique() == 1 else 0.0
    m = rows.num_tokens * rows.topk / active
    return _samples(rows, m=m, active=active, n=width, k=rows.hidden_size, routed_s=routed_s)


def _fit_experts(s: pd.DataFrame) -> Fitted:
    known_s, routed = float(s.routed_s.max()), s.m * s.active * s.k
    terms = [Term(), Term(s.active * s.n * s.k, s.m, _SPARSE, is_main=True), Term(routed * (not known_s))]
    call, weight, moving = fit_curves(s.seconds, terms, routed * known_s)
    cost = ExpertsCost(call_s=call, weight_s=weight, routed_s=known_s or moving(1))
    return cost, lambda m, active, n, k, _: cost.layer_s(m, active, n, k)


def _products(rows: pd.DataFrame, table: Table, profile: Profile) -> pd.DataFrame:
    rows = rows[(rows.gemm_dtype == table.dtype) & (rows.m <= 16384) & (rows.n * rows.k <= 2**27)]
    rows = rows[(rows.n >= 512) & (rows.k >= 512) & (rows.k <= 16384) & (np.log2(rows.m) % 1 == 0)]
    return _samples(rows, m=rows.m, n=rows.n, k=rows.k)


def _fit_products(s: pd.DataFrame) -> Fitted:
    terms = [Term(1, s.m), Term(s.n * s.k, s.m, is_main=True), Term(s.m * s.k), Term(s.m * s.n)]
    call, weight, read, written = fit_curves(s.seconds, terms)
    cost = MatmulCost(call_s=call, weight_s=weight, input_s=read(1), output_s=written(1))
    return cost, cost.time_s


def _latent(rows: pd.DataFrame, table: Table, profile: Profile) -> pd.DataFrame:
    pairs = rows.batch_size * (rows.step + 1)
    rows = rows[(rows.kv_cache_dtype == table.dtype) & (rows.num_heads >= 8) & (rows.step >= 255)]
    return _samples(rows, batch=rows.batch_size, heads=rows.num_heads, pairs=pairs[rows.index], known_s=0.0)


def _sparse(rows: pd.DataFrame, table: Table, profile: Profile) -> pd.DataFrame:
    """The table times DeepSeek-V3.2's whole module. Its projections and its indexer are priced apart."""
    rows = rows[(rows.kv_cache_dtype == table.dtype) & (rows.architecture == "DeepseekV32ForCausalLM")]
    rows = rows[(rows.gemm_type == "bfloat16") & (rows.step == 0) & (rows.isl > _TOP_K)]
    rows = rows[rows.batch_size * rows.isl <= 32768]
    weights = 7168 * (2112 + 192) + 1536 * 8192 + rows.num_heads * (1536 * 192 + 512 * 256 + 128 * 7168)
    projecting_s = weights * rows.isl.map(profile.kernels.matmul["bf16"].weight_s)
    key_s = profile.kernels.prefill["bf16"].key_s
    scoring_s = rows.isl.map(chunk_pairs) * 64 * 128 * key_s.y[-1] / (4 * key_s.x[-1])
    pairs = rows.batch_size * rows.isl.map(partial(chunk_pairs, window=_TOP_K))
    known_s = rows.batch_size * (projecting_s + scoring_s)
    return _samples(rows, batch=1, heads=rows.num_heads, pairs=pairs, known_s=known_s)


def _fit_latent(s: pd.DataFrame) -> Fitted:
    has_decodes = not s.known_s.any()
    terms = [Term(float(has_decodes), s.batch, _SPARSE), Term(s.pairs, s.heads, is_main=True)]
    call, pair = fit_curves(s.seconds, terms, s.known_s)
    cost = LatentCost(call_s=call if has_decodes else Curve.level(0.0), pair_s=pair)
    return cost, lambda batch, heads, pairs, known_s: call(batch) + pair(heads) * pairs + known_s


def _scan(rows: pd.DataFrame, table: Table, profile: Profile) -> pd.DataFrame:
    rows = rows[(rows.kernel_source == "chunk_gated_delta_rule") & (rows.batch_size == 1)]
    # As `LinearAttention` counts them.
    head_flops = 2 * (64 * (rows.head_k_dim + rows.head_v_dim) + 3 * rows.head_k_dim * rows.head_v_dim)
    return _samples(rows, tokens=rows.seq_len, flops=rows.seq_len * rows.num_v_heads * head_flops)


def _fit_scan(s: pd.DataFrame) -> Fitted:
    call, token, flop = (c(1) for c in fit_curves(s.seconds, [Term(), Term(s.tokens), Term(s.flops)]))
    cost = ScanCost(call_s=call, token_s=token, flop_s=flop)
    return cost, lambda tokens, flops: call + token * tokens + flop * flops


def _samples(rows: pd.DataFrame, **columns: Any) -> pd.DataFrame:
    """One for each shape, so that no repeat of a held-out sample is seen."""
    samples = pd.DataFrame({**columns, "seconds": rows.latency / 1e3}).astype(float)
    return samples.groupby(list(columns)).median().reset_index()


@dataclass(frozen=True)
class _Kind:
    name: str
    file: str
    samples: Callable[[pd.DataFrame, Table, Profile], pd.DataFrame]
    fit: Callable[[pd.DataFrame], Fitted]


_KINDS = {
    "experts": _Kind("experts", "moe", _experts, _fit_experts),
    "block_experts": _Kind("experts block-scaled fp8", "moe", _experts, _fit_experts),
    "block_matmul": _Kind("matmul block-scaled fp8", "gemm", _products, _fit_products),
    "latent": _Kind("latent attention", "generation_mla", _latent, _fit_latent),
    "sparse": _Kind("sparse attention", "dsa_context_module", _sparse, _fit_latent),
    "scan": _Kind("linear attention", "gdn", _scan, _fit_scan),
}


def with_layer_kernels(profile: Profile, data: Path, folder: str) -> Profile:
    """`folder` is the GPU's within `data`."""
    errors, software, borrowed = dict(profile.errors), dict(profile.origin.software), {}
    for table in TABLES.get(folder, ()):
        kind, source = _KINDS[table.field], table.folder or folder
        name = f"{kind.name} {table.key or ''}".strip()
        paths = sorted(data.glob(f"{source}/*/{table.library}/*/{kind.file}_perf.parquet"))
        if not paths:
            raise InputError(f"{data / source} has no {kind.file} table of {table.library}. Check the path.")
        rows = pd.read_parquet(paths[-1])
        rows = rows[rows.kernel_source.str.startswith(table.kernel_source)]
        samples = kind.samples(rows, table, profile)
        cost, _ = kind.fit(samples)
        costs = {**getattr(profile.kernels, table.field), table.key: cost} if table.key else cost
        profile = profile.model_copy(
            update={"kernels": profile.kernels.model_copy(update={table.field: costs})}
        )

        hidden = samples.sample(frac=1 / HELD_OUT, random_state=0)
        _, predict = kind.fit(samples.drop(hidden.index))
        signed = [predict(*shape) / seconds - 1 for *shape, seconds in hidden.itertuples(index=False)]
        errors[name] = fit_error(np.array(signed), len(samples))
        software[f"{table.library} ({name})"] = paths[-1].parent.name
        if source != folder:
            borrowed[kind.name] = source
    notes = [f"From the tables of {source}: {', '.join(borrowed)}." for source in set(borrowed.values())]
    update = {
        "origin": profile.origin.model_copy(update={"software": software}),
        "errors": dict(sorted(errors.items())),
        "notes": (*profile.notes, *notes),
    }
    return profile.model_copy(update=update)
