"""Small models, built from a few figures."""

from dataclasses import replace
from typing import NamedTuple

from simkit.core.specs.layers.attention import Attention
from simkit.core.specs.layers.experts import Experts
from simkit.core.specs.layers.mlp import MLP, SharedExperts
from simkit.core.specs.model import Model

TINY_CONFIG = {
    "model_type": "llama",
    "num_hidden_layers": 4,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "vocab_size": 1000,
    "max_position_embeddings": 512,
}


class Mixture(NamedTuple):
    """Experts in the last `num_layers` layers."""

    num_layers: int
    num_experts: int
    experts_per_token: int
    intermediate_size: int
    shared_intermediate_size: int = 0


def small_model(
    num_layers=3,
    num_heads=4,
    num_kv_heads=2,
    sliding_window=None,
    num_window_layers=0,
    experts=None,
    gated_mlp=True,
    qk_norm=False,
    attention_gate=False,
):
    """Its first `num_window_layers` layers have the window."""

    def attention(index):
        window = sliding_window if index < num_window_layers else None
        gate = "value" if attention_gate else "none"
        return Attention(num_heads, num_kv_heads, 16, window=window, qk_norm=qk_norm, gate=gate)

    def feed_forward(index):
        if not experts or index < num_layers - experts.num_layers:
            return [MLP(96, gated_mlp)]
        _, count, per_token, size, shared = experts
        routed = Experts(size, gated_mlp, num_experts=count, experts_per_token=per_token)
        return [routed, SharedExperts(shared, gated_mlp)] if shared else [routed]

    layers = tuple((attention(index), *feed_forward(index)) for index in range(num_layers))
    return Model(layers, name="tiny", hidden_size=64, vocab_size=128, max_model_len=512)


def with_window(model, window, num_window_layers, num_layers=None):
    """A dense model whose first layers have a window."""
    layers = [
        (replace(attention, window=window if index < num_window_layers else None), *others)
        for index, (attention, *others) in enumerate(model.layers[:num_layers])
    ]
    return replace(model, layers=tuple(layers))
