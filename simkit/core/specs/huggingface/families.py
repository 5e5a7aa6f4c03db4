"""What each `model_type` implies but its `config.json` need not say."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Family:
    defaults: Mapping[str, object] = field(default_factory=dict)
    """The `transformers` library's values for keys that a saved config may leave out."""
    gated_mlp: bool = True
    norm_bias: bool = False
    norms_per_layer: int = 2
    qk_norm: bool = False
    attention_sinks: bool = False
    extra_positions: int | None = None
    """For learned positions, the table's rows beyond the context length."""
    has_rope: bool = True
    kv_cache_dtype: str = "auto"
    """What engines keep its cache in, unless told otherwise."""
    modules: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Its checkpoints' names for the modules that most call by these."""


_TIED = {"tie_word_embeddings": True}
_BIASED = {"attention_bias": True, "mlp_bias": True}
_GEMMA = {**_TIED, "head_dim": 256, "vocab_size": 256_000, "max_position_embeddings": 8192}
_GEMMA3 = {
    **_GEMMA,
    "vocab_size": 262_208,
    "max_position_embeddings": 131_072,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "sliding_window": 4096,
    "sliding_window_pattern": 6,
}
_GEMMA4 = {
    **_TIED,
    "head_dim": 256,
    "global_head_dim": 512,
    "vocab_size": 262_144,
    "sliding_window": 512,
    "sliding_window_pattern": 6,
    "enable_moe_block": False,
}
_QWEN = {"use_sliding_window": False, "max_window_layers": 28}
_QWEN2 = Family({**_QWEN, "qkv_bias": True})
_QWEN3 = Family({**_QWEN, "head_dim": 128}, qk_norm=True)
_QWEN3_MOE = Family(_QWEN, qk_norm=True)
_QWEN_HYBRID = Family(
    {"attn_output_gate": True, "full_attention_interval": 4, "partial_rotary_factor": 0.25}, qk_norm=True
)
_DEEPSEEK_V4 = Family(
    {"qk_rope_head_dim": 64, "sliding_window": 128, "hc_mult": 4},
    kv_cache_dtype="fp8",
    modules={"self_attn": ("attn", "self_attn"), "mlp": ("ffn", "mlp")},
)
_SPARSE_MOE = {
    "mlp.experts": ("block_sparse_moe.experts", "mlp.experts"),
    "mlp.shared_experts": ("block_sparse_moe.shared_experts", "mlp.shared_experts"),
    "mlp.routed_expert_down_proj": ("block_sparse_moe.routed_expert_down_proj",),
    "mlp.routed_expert_up_proj": ("block_sparse_moe.routed_expert_up_proj",),
}
_MINIMAX_M3 = Family({"n_shared_experts": 1, "partial_rotary_factor": 0.5}, qk_norm=True, modules=_SPARSE_MOE)
_NEMOTRON_H = Family(
    {"mamba_ssm_cache_dtype": "float32"},
    gated_mlp=False,
    norms_per_layer=1,
    has_rope=False,
    modules=dict.fromkeys(("self_attn", "mlp", "mamba"), ("mixer",)),
)
_STEP = Family(
    qk_norm=True, modules={"mlp.experts": ("moe", "moe.experts"), "mlp.shared_expert": ("share_expert",)}
)
_GEMMA4_FAMILY = Family(
    _GEMMA4, norms_per_layer=4, qk_norm=True, modules={"mlp.experts": ("experts", "moe.experts")}
)
_GLM4_MOE = Family({"output_bias": False})
_PLAIN = Family()

FAMILIES: Mapping[str, Family] = {
    "bamba": _PLAIN,
    "deci": _PLAIN,
    "deepseek_ref": _DEEPSEEK_V4,
    "deepseek_v2": _PLAIN,
    "deepseek_v3": _PLAIN,
    "deepseek_v32": _PLAIN,
    "deepseek_v4": _DEEPSEEK_V4,
    "falcon": Family(
        {**_TIED, "multi_query": True, "max_position_embeddings": 2048},
        gated_mlp=False,
        norm_bias=True,
        norms_per_layer=1,
    ),
    "falcon_h1": Family({"has_parallel_mamba": True}, modules={"mlp": ("feed_forward",)}),
    "gemma": Family(_GEMMA),
    "gemma2": Family({**_GEMMA, "sliding_window": 4096, "sliding_window_pattern": 2}, norms_per_layer=4),
    "gemma3": Family(_GEMMA3, norms_per_layer=4, qk_norm=True),
    "gemma3n": Family(_GEMMA3, norms_per_layer=4, qk_norm=True),
    "gemma4": _GEMMA4_FAMILY,
    "gemma4_unified": _GEMMA4_FAMILY,
    "glm4": Family({"qkv_bias": True, "output_bias": False}, norms_per_layer=4),
    "glm4_moe": _GLM4_MOE,
    "glm4_moe_lite": _PLAIN,
    "glm4v_moe": _GLM4_MOE,
    "glm_moe_dsa": _PLAIN,
    "gpt2": Family({**_TIED, **_BIASED}, gated_mlp=False, norm_bias=True, extra_positions=0),
    "gpt_bigcode": Family(
        {**_TIED, **_BIASED, "multi_query": True}, gated_mlp=False, norm_bias=True, extra_positions=0
    ),
    "gpt_neox": Family(_BIASED, gated_mlp=False, norm_bias=True),
    "gpt_oss": Family({**_BIASED, "sliding_window_pattern": 2}, attention_sinks=True),
    "granite": _PLAIN,
    "granitemoe": Family(modules=_SPARSE_MOE),
    "granitemoehybrid": Family(has_rope=False, modules=_SPARSE_MOE),
    "kimi_k2": _PLAIN,
    "kimi_linear": Family(
        {"mamba_ssm_dtype": "float32", "has_channel_decay": True},
        has_rope=False,
        modules={**_SPARSE_MOE, "linear_attn": ("self_attn",)},
    ),
    "llama": _PLAIN,
    "llama4": Family({"n_shared_experts": 1}, modules={"mlp": ("feed_forward",)}),
    "mimo": Family({"use_sliding_window": False, "output_bias": False}),
    "mimo_v2": _PLAIN,
    "mimo_v2_flash": _PLAIN,
    "minimax_m2": Family(modules=_SPARSE_MOE),
    "minimax_m3": _MINIMAX_M3,
    "minimax_m3_vl": _MINIMAX_M3,
    "ministral": _PLAIN,
    "ministral3": _PLAIN,
    "mistral": _PLAIN,
    "mixtral": Family(modules=_SPARSE_MOE),
    "nemotron-nas": _PLAIN,
    "nemotron_h": _NEMOTRON_H,
    "opt": Family({**_TIED, **_BIASED}, gated_mlp=False, norm_bias=True, extra_positions=2),
    "phi": Family(_BIASED, gated_mlp=False, norm_bias=True, norms_per_layer=1),
    "phi3": _PLAIN,
    "qwen2": _QWEN2,
    "qwen2_5_vl": _QWEN2,
    "qwen2_moe": _QWEN2,
    "qwen2_vl": _QWEN2,
    "qwen3": _QWEN3,
    "qwen3_5": _QWEN_HYBRID,
    "qwen3_5_moe": _QWEN_HYBRID,
    "qwen3_moe": _QWEN3_MOE,
    "qwen3_next": _QWEN_HYBRID,
    "qwen3_vl": _QWEN3,
    "qwen3_vl_moe": _QWEN3_MOE,
    "smollm3": Family({**_TIED, "use_sliding_window": False}),
    "starcoder2": Family({**_TIED, **_BIASED}, gated_mlp=False, norm_bias=True),
    "step3p5": _STEP,
    "step3p7": _STEP,
}
