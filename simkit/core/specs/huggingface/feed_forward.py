"""A layer's MLP or experts, from a config."""

from simkit.core.specs.huggingface.attention import HIDDEN, shares_cache
from simkit.core.specs.huggingface.families import Family
from simkit.core.specs.huggingface.fields import Fields
from simkit.core.specs.huggingface.layer_types import by_layer
from simkit.core.specs.layers.base import Layer
from simkit.core.specs.layers.experts import Experts
from simkit.core.specs.layers.mlp import MLP, SharedExperts

_MLP = (
    "intermediate_size_mlp",
    "dense_intermediate_size",
    "intermediate_size",
    "ffn_dim",
    "n_inner",
    "ffn_hidden_size",
    "moe_intermediate_size",
)
_EXPERTS = ("num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts")
_PER_TOKEN = (
    "num_experts_per_tok",
    "num_experts_per_token",
    "experts_per_token",
    "top_k_experts",
    "moe_top_k",
    "moe_topk",
    "moe_k",
)
_SHARED = (
    "shared_expert_intermediate_size",
    "moe_shared_expert_intermediate_size",
    "shared_intermediate_size",
    "share_expert_dim",
)


def read_feed_forward(config: Fields, family: Family, index: int, num_layers: int) -> list[Layer]:
    if not _is_routed(config, index, num_layers):
        is_doubled = config.flag("use_double_wide_mlp") and shares_cache(config, index, num_layers)
        return [read_mlp(config, family, 2 if is_doubled else 1)]
    # Gemma 4 keeps its dense MLP beside the experts.
    dense = [read_mlp(config, family)] if config.flag("enable_moe_block") else []
    return [*dense, *read_experts(config, family)]


def read_mlp(config: Fields, family: Family, factor: int = 1) -> MLP:
    size = config.count(*_MLP, default=None if family.gated_mlp else 4 * config.count(*HIDDEN))
    return MLP(size * factor, family.gated_mlp, config.flag("mlp_bias"))


def read_experts(config: Fields, family: Family) -> list[Layer]:
    num_experts, per_token = config.count(*_EXPERTS), config.count(*_PER_TOKEN)
    if per_token > num_experts:
        config.refuse("num_experts_per_tok", f"({per_token}) exceeds the number of experts ({num_experts})")
    size = config.count("moe_intermediate_size", "expert_intermediate_size", "intermediate_size", *_MLP)
    num_shared = config.count(
        "n_shared_experts", "num_shared_experts", "moe_num_shared_experts", default=0, least=0
    )
    shared = config.count(*_SHARED, default=size * num_shared, least=0)
    bias = config.flag("mlp_bias")
    routed = Experts(
        size,
        family.gated_mlp,
        bias,
        num_experts=num_experts,
        experts_per_token=per_token,
        latent_size=config.count("moe_latent_size", "routed_expert_hidden_size", default=0, least=0),
    )
    return [routed, SharedExperts(shared, family.gated_mlp, bias)] if shared else [routed]


def _is_routed(config: Fields, index: int, num_layers: int) -> bool:
    if config.count(*_EXPERTS, default=0, least=0) <= 1 or not config.flag("enable_moe_block", default=True):
        return False
    if kinds := by_layer(config, "mlp_layer_types", config.items("mlp_layer_types"), num_layers):
        if kinds[index] not in ("dense", "sparse", "moe", "hash_moe"):
            known = "dense, sparse, moe, hash_moe"
            config.refuse("mlp_layer_types", f"has {kinds[index]!r:.40}. Only these are modelled: {known}")
        return bool(kinds[index] != "dense")
    if isinstance(config.values.get("moe_layer_freq"), list) and config.items("moe_layer_freq"):
        return bool(by_layer(config, "moe_layer_freq", config.counts("moe_layer_freq"), num_layers)[index])
    if isinstance(listed := config.values.get("moe_layers_enum"), str):
        config = config.overlaid({"moe_layers_enum": listed.split(",")})
    if key := config.find("moe_layers", "moe_layers_enum"):
        return index in config.counts(key)
    first = config.count(
        "first_k_dense_replace", "num_dense_layers", "moe_layer_start_index", default=0, least=0
    )
    return (
        index >= first
        and index not in config.counts("mlp_only_layers")
        and index % config.count("moe_layer_freq", default=1) == 0
        and (index + 1) % config.count("decoder_sparse_step", "interleave_moe_layer_step", default=1) == 0
    )
