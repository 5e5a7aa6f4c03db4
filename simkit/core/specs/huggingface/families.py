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
_QWEN = {"use_sliding_window": False, "max_window_layers": 28}
_QWEN2 = Family({**_QWEN, "qkv_bias": True})
_QWEN_HYBRID = Family({"attn_output_gate": True, "full_attention_interval": 4}, qk_norm=True)
_PLAIN = Family()

FAMILIES: Mapping[str, Family] = {
    "deepseek_v2": _PLAIN,
    "deepseek_v3": _PLAIN,
    "falcon": Family(
        {**_TIED, "multi_query": True, "max_position_embeddings": 2048},
        gated_mlp=False,
        norm_bias=True,
        norms_per_layer=1,
    ),
    "gemma": Family(_GEMMA),
    "gemma2": Family({**_GEMMA, "sliding_window": 4096, "sliding_window_pattern": 2}, norms_per_layer=4),
    "gemma3": Family(_GEMMA3, norms_per_layer=4, qk_norm=True),
    "glm4": Family({"qkv_bias": True, "output_bias": False}, norms_per_layer=4),
    "glm4_moe": Family({"output_bias": False}),
    "gpt2": Family({**_TIED, **_BIASED}, gated_mlp=False, norm_bias=True, extra_positions=0),
    "gpt_bigcode": Family(
        {**_TIED, **_BIASED, "multi_query": True}, gated_mlp=False, norm_bias=True, extra_positions=0
    ),
    "gpt_neox": Family(_BIASED, gated_mlp=False, norm_bias=True),
    "gpt_oss": Family({**_BIASED, "sliding_window_pattern": 2}, attention_sinks=True),
    "granite": _PLAIN,
    "kimi_k2": _PLAIN,
    "llama": _PLAIN,
    "llama4": Family({"n_shared_experts": 1}),
    "ministral": _PLAIN,
    "mistral": _PLAIN,
    "mixtral": _PLAIN,
    "opt": Family({**_TIED, **_BIASED}, gated_mlp=False, norm_bias=True, extra_positions=2),
    "phi": Family(_BIASED, gated_mlp=False, norm_bias=True, norms_per_layer=1),
    "phi3": _PLAIN,
    "qwen2": _QWEN2,
    "qwen2_moe": _QWEN2,
    "qwen3": Family({**_QWEN, "head_dim": 128}, qk_norm=True),
    "qwen3_5": _QWEN_HYBRID,
    "qwen3_5_moe": _QWEN_HYBRID,
    "qwen3_moe": Family(_QWEN, qk_norm=True),
    "qwen3_next": _QWEN_HYBRID,
    "smollm3": Family({**_TIED, "use_sliding_window": False}),
    "starcoder2": Family({**_TIED, **_BIASED}, gated_mlp=False, norm_bias=True),
}
