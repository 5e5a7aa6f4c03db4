"""A layer's attention, or what stands in for it, from a config."""

from typing import Any, Literal

from simkit.core.specs.dtypes import UNQUANTIZED, short_name
from simkit.core.specs.huggingface import layer_types as types
from simkit.core.specs.huggingface.families import Family
from simkit.core.specs.huggingface.fields import Fields
from simkit.core.specs.layers.attention import Attention
from simkit.core.specs.layers.base import Layer
from simkit.core.specs.layers.compressed import CompressedAttention
from simkit.core.specs.layers.indexer import Indexer
from simkit.core.specs.layers.latent import LatentAttention
from simkit.core.specs.layers.linear import LinearAttention
from simkit.core.specs.layers.mamba import Mamba

HIDDEN = ("hidden_size", "n_embd", "d_model")
_HEADS = ("num_attention_heads", "n_head", "n_heads")
_KV_HEADS = ("num_key_value_heads", "num_kv_heads", "multi_query_group_num", "num_attention_groups")
_HEAD_DIM = ("head_dim", "kv_channels", "attention_head_dim")


def read_attention(config: Fields, family: Family, kind: str, index: int, num_layers: int) -> list[Layer]:
    if kind == types.MAMBA:
        return [_mamba(config)]
    if kind == types.LINEAR:
        return [_linear(config)]
    config = config.overlaid(_changes(config, kind))
    window = {
        types.SLIDING: ("sliding_window", "sliding_window_size"),
        types.CHUNKED: ("attention_chunk_size",),
    }
    size = config.count(*window[kind]) if kind in window else None
    if config.find("o_lora_rank") or kind in types.COMPRESSED:
        return _compressed(config, kind)
    if config.find("kv_lora_rank"):
        if size:
            config.refuse("sliding_window", "is not modelled under latent attention")
        return _latent(config, index, num_layers)
    indexer, top_k = _block_indexer(config) if kind == types.SPARSE else ([], None)
    attention = _plain(
        config, family, size, top_k, kind == types.CHUNKED, shares_cache(config, index, num_layers)
    )
    return [attention, *indexer, *([_mamba(config)] if config.flag("has_parallel_mamba") else [])]


def shares_cache(config: Fields, index: int, num_layers: int) -> bool:
    return index >= num_layers - config.count("num_kv_shared_layers", default=0, least=0)


def _changes(config: Fields, kind: str) -> dict[str, Any]:
    """The values that differ in layers of this kind."""
    values = config.values
    if kind == types.SLIDING:
        other = config.section("attention_other_setting")
        changes = {key.removeprefix("swa_"): values[key] for key in values if key.startswith("swa_")}
        return {
            "num_attention_heads": values.get("num_sliding_attention_heads"),
            "num_key_value_heads": other.values.get("num_attention_groups"),
            **other.values,
            **changes,
        }
    if kind != types.FULL:
        return {}
    has_own_heads = config.flag("attention_k_eq_v", default=True)
    return {
        "head_dim": values.get("global_head_dim"),
        "num_key_value_heads": values.get("num_global_key_value_heads") if has_own_heads else None,
    }


def _plain(
    config: Fields, family: Family, window: int | None, top_k: int | None, is_chunked: bool, is_shared: bool
) -> Attention:
    hidden, heads = config.count(*HIDDEN), config.count(*_HEADS)
    kv_heads = config.count(*_KV_HEADS, default=heads)
    if config.flag("multi_query") and not config.flag("new_decoder_architecture"):
        kv_heads = 1
    if heads % kv_heads:
        config.refuse("num_key_value_heads", f"({kv_heads}) must divide num_attention_heads ({heads})")
    if hidden % heads and not config.find(*_HEAD_DIM):
        config.refuse(
            "num_attention_heads", f"({heads}) does not divide hidden_size ({hidden}). Add head_dim"
        )
    bias = config.flag("attention_bias")
    sinks = "add_swa_attention_sink_bias" if window else "add_full_attention_sink_bias"
    return Attention(
        num_heads=heads,
        num_kv_heads=kv_heads,
        head_dim=config.count(*_HEAD_DIM, default=0, least=0) or hidden // heads,
        value_dim=config.count("v_head_dim", default=0),
        window=window,
        top_k=top_k,
        is_chunked=is_chunked,
        shares_cache=is_shared,
        gate=_gate(config),
        qkv_bias=config.flag("qkv_bias", default=bias),
        output_bias=config.flag("output_bias", default=bias),
        qk_norm=config.flag("use_qk_norm", default=family.qk_norm),
        has_sinks=config.flag(sinks, default=family.attention_sinks),
        has_rope=family.has_rope and family.extra_positions is None,
    )


def _gate(config: Fields) -> Literal["none", "head", "value"]:
    if config.flag("attn_output_gate", "attention_output_gate"):
        return "value"
    return "head" if config.flag("use_head_wise_attn_gate") else "none"


def _block_indexer(config: Fields) -> tuple[list[Layer], int]:
    """MiniMax's, which picks blocks of tokens, and how many tokens that makes."""
    config = config.overlaid(config.section("sparse_attention_config").values)
    heads = config.count("index_n_heads", "sparse_num_index_heads")
    indexer = Indexer(heads, config.count("index_head_dim", "sparse_index_dim"), has_fp8_keys=False)
    blocks = config.count("index_topk_blocks", "sparse_topk_blocks")
    return [indexer], blocks * config.count("index_block_size", "sparse_block_size")


def _latent(config: Fields, index: int, num_layers: int) -> list[Layer]:
    rope_dim = config.count("qk_rope_head_dim", least=0)
    attention = LatentAttention(
        num_heads=config.count(*_HEADS),
        num_kv_heads=1,
        head_dim=config.count("qk_nope_head_dim") + rope_dim,
        q_rank=config.count("q_lora_rank", default=0, least=0),
        kv_rank=config.count("kv_lora_rank"),
        rope_dim=rope_dim,
        value_dim=config.count("v_head_dim"),
        has_gate=config.flag("mla_use_output_gate"),
        top_k=config.count("index_topk", default=0, least=0) or None,
    )
    has_indexer = attention.top_k and not _reuses_picks(config, index, num_layers)
    return [attention, _indexer(config, attention.q_rank)] if has_indexer else [attention]


def _reuses_picks(config: Fields, index: int, num_layers: int) -> bool:
    """Whether the layer attends to what an earlier layer's indexer picked."""
    if kinds := types.by_layer(config, "indexer_types", config.items("indexer_types"), num_layers):
        if kinds[index] not in ("full", "shared"):
            config.refuse("indexer_types", f"has {kinds[index]!r:.40}. Only these are modelled: full, shared")
        return bool(kinds[index] == "shared")
    if pattern := config.word("index_topk_pattern"):
        return pattern[index : index + 1] == "s"
    first = config.count("index_skip_topk_offset", default=2, least=0)
    return max(index - first + 1, 0) % config.count("index_topk_freq", default=1) != 0


def _indexer(config: Fields, q_rank: int, ratio: int = 1) -> Indexer:
    return Indexer(config.count("index_n_heads"), config.count("index_head_dim"), q_rank, ratio)


def _compressed(config: Fields, kind: str) -> list[Layer]:
    usual = types.COMPRESSED.get(kind, 0)
    ratio = config.section("compress_rates").count(kind, default=usual, least=0)
    is_sparse = kind == "compressed_sparse_attention"
    attention = CompressedAttention(
        num_heads=config.count(*_HEADS),
        num_kv_heads=1,
        head_dim=config.count("head_dim"),
        q_rank=config.count("q_lora_rank"),
        rope_dim=config.count("qk_rope_head_dim"),
        output_rank=config.count("o_lora_rank"),
        output_groups=config.count("o_groups"),
        ratio=ratio,
        window=config.count("sliding_window"),
        top_k=config.count("index_topk") if is_sparse else None,
    )
    return [attention, _indexer(config, attention.q_rank, ratio)] if is_sparse else [attention]


def _linear(config: Fields) -> LinearAttention:
    own = config.section("linear_attn_config")
    if not (own.values or config.flag("has_channel_decay")):
        return LinearAttention(
            num_heads=config.count("linear_num_value_heads"),
            num_key_heads=config.count("linear_num_key_heads"),
            key_dim=config.count("linear_key_head_dim"),
            value_dim=config.count("linear_value_head_dim"),
            conv_kernel=config.count("linear_conv_kernel_dim", default=4),
            state_dtype=_state_dtype(config),
        )
    config = config.overlaid({f"linear_{key}": value for key, value in own.values.items()})
    heads, size = config.count("linear_num_heads"), config.count("linear_head_dim")
    return LinearAttention(
        num_heads=heads,
        num_key_heads=heads,
        key_dim=size,
        value_dim=size,
        conv_kernel=config.count("linear_short_conv_kernel_size", "linear_conv_kernel_dim", default=4),
        decay_rank=size,
        gate_rank=0 if config.flag("linear_use_full_rank_gate") else size,
        state_dtype=_state_dtype(config),
    )


def _mamba(config: Fields) -> Mamba:
    heads = config.count("mamba_num_heads", "mamba_n_heads")
    expanded = config.count("mamba_expand", "expand", default=2) * config.count(*HIDDEN)
    value_dim = config.count("mamba_d_ssm", default=expanded) // heads
    if config.values.get("mamba_d_head") != "auto":
        value_dim = config.count("mamba_head_dim", "mamba_d_head", default=value_dim)
    return Mamba(
        num_heads=heads,
        num_key_heads=config.count("n_groups", "mamba_n_groups", "mamba_num_groups", default=1),
        key_dim=config.count("ssm_state_size", "mamba_d_state", "mamba_state_dim"),
        value_dim=value_dim,
        conv_kernel=config.count("conv_kernel", "mamba_d_conv", default=4),
        state_dtype=_state_dtype(config),
    )


def _state_dtype(config: Fields) -> str | None:
    key = config.find("mamba_ssm_dtype", "mamba_ssm_cache_dtype") or ""
    dtype = str(short_name(config.word(key)))
    if dtype not in ("", "auto", *UNQUANTIZED):
        config.refuse(key, f"should be float32, bfloat16 or float16, not {dtype!r:.40}")
    return dtype if dtype in UNQUANTIZED else None
