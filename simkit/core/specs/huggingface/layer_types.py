"""Which kind of attention, or stand-in for it, each layer has. Families say so in many ways."""

from collections.abc import Callable
from typing import Any

from simkit.core.specs.huggingface.fields import Fields

LAYERS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")
LISTS = ("layer_types", "layers_block_type", "hybrid_override_pattern")

FULL, SLIDING, CHUNKED = "full_attention", "sliding_attention", "chunked_attention"
SPARSE, LINEAR, MAMBA = "sparse_attention", "linear_attention", "mamba"
COMPRESSED = {"compressed_sparse_attention": 4, "heavily_compressed_attention": 128}
"""With their usual ratios."""
ALONE = ("mlp", "moe")
"""In a model that lists these as layers of their own, every layer has one part."""

_KNOWN = (FULL, SLIDING, CHUNKED, SPARSE, LINEAR, MAMBA, *COMPRESSED, *ALONE)
_SPELLINGS = {
    "attention": FULL,
    "*": FULL,
    "m": MAMBA,
    "-": "mlp",
    "e": "moe",
    "deepseek_sparse_attention": SPARSE,
    "indexed_attention": SPARSE,
    "minimax_m3_sparse": SPARSE,
}
_DRAFT_LAYERS = ("num_nextn_predict_layers", "mtp_num_hidden_layers")


def read_layer_types(config: Fields, context: int) -> list[str]:
    """`context` is the longest sequence: a window that wide is none."""
    types = _listed(config) or _implied(config, config.count(*LAYERS))
    window = config.count("sliding_window", "sliding_window_size", default=0, least=0)
    has_window = 0 < window < context and config.flag("use_sliding_window", default=True)
    has_chunks = 0 < config.count("attention_chunk_size", default=0, least=0) < context
    return [FULL if {SLIDING: not has_window, CHUNKED: not has_chunks}.get(kind) else kind for kind in types]


def by_layer(config: Fields, key: str, values: list[Any], num_layers: int) -> list[Any]:
    """A list with an entry for each layer, without those of layers that only draft tokens."""
    spare = config.count(*_DRAFT_LAYERS, default=0, least=0)
    # DeepSeek-V4 lists its drafter's ratios whether or not it states a drafter.
    is_too_long = len(values) > num_layers + spare and key != "compress_ratios"
    if is_too_long or 0 < len(values) < num_layers:
        config.refuse(key, f"lists {len(values)} layers, but num_hidden_layers is {num_layers}")
    return values[:num_layers]


def _listed(config: Fields) -> list[str]:
    if (key := config.find(*LISTS)) is None:
        return []
    entries = config.word(key) if key == "hybrid_override_pattern" else config.items(key)
    words = [str(entry).strip().lower() for entry in entries]
    types = [_SPELLINGS.get(word, word) for word in words]
    if unknown := sorted(set(types) - set(_KNOWN)):
        config.refuse(key, f"has {unknown[0]!r} layers. Only these are modelled: {', '.join(_KNOWN)}")
    if config.find("mamba_num_heads", "mamba_n_heads"):
        types = [MAMBA if kind == LINEAR else kind for kind in types]
    return by_layer(config, key, types, config.count(*LAYERS, default=len(types) or None))


def _implied(config: Fields, num_layers: int) -> list[str]:
    def mark(kind: str, has_it: Callable[[int], object]) -> list[str]:
        return [kind if has_it(index) else FULL for index in range(num_layers)]

    def flags(section: Fields, key: str) -> list[int]:
        return by_layer(config, key, section.counts(key), num_layers)

    if ratios := flags(config, "compress_ratios"):
        names = {0: SLIDING, **{ratio: name for name, ratio in COMPRESSED.items()}}
        if unknown := set(ratios) - set(names):
            config.refuse("compress_ratios", f"has {min(unknown)}. Only these are modelled: 0, 4, 128")
        return [names[ratio] for ratio in ratios]
    if windowed := flags(config, "hybrid_layer_pattern"):
        return mark(SLIDING, windowed.__getitem__)
    if sparse := flags(config.section("sparse_attention_config"), "sparse_attention_freq"):
        return mark(SPARSE, sparse.__getitem__)
    if 0 in flags(config, "attn_type_list"):
        config.refuse("attn_type_list", "has lightning attention (0), which is not modelled")
    if linear := config.section("linear_attn_config").counts("kda_layers"):
        return mark(LINEAR, lambda index: index + 1 in linear)
    if attending := config.counts("attn_layer_indices"):
        return mark(MAMBA, lambda index: index not in attending)
    if period := config.count("full_attention_interval", default=0):
        return mark(LINEAR, lambda index: (index + 1) % period)
    if config.find("attention_chunk_size") and not config.find("sliding_window"):
        # Llama 4: the layers with rotary embedding are the chunked ones.
        rotary = flags(config, "no_rope_layers")
        interval = config.count("no_rope_layer_interval", default=4)
        return mark(CHUNKED, lambda index: rotary[index] if rotary else (index + 1) % interval)
    if pattern := config.count("sliding_window_pattern", default=0):
        return mark(SLIDING, lambda index: (index + 1) % pattern)
    first = config.count("max_window_layers", default=0, least=0)
    return mark(SLIDING, lambda index: index >= first)
