"""The few figures by which a decoder is usually described. Where its layers differ, the commonest counts."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from simkit.core.specs.layers.attention import Attention
from simkit.core.specs.layers.base import AttentionLayer, Layer
from simkit.core.specs.layers.experts import Experts
from simkit.core.specs.layers.latent import LatentAttention
from simkit.core.specs.layers.mlp import MLP
from simkit.core.specs.layers.recurrent import Recurrent

Kind = TypeVar("Kind")


@dataclass(frozen=True)
class Dimensions:
    layers: tuple[tuple[Layer, ...], ...]
    """Each of the decoder's layers, as its parts: usually attention, then an MLP."""

    @cached_property
    def layer_counts(self) -> Counter[Layer]:
        """Each distinct part, in order of first use, and how many layers have it."""
        return Counter(part for parts in self.layers for part in parts)

    def commonest(self, kind: type[Kind]) -> Kind | None:
        return next((part for part, _ in self.layer_counts.most_common() if isinstance(part, kind)), None)

    @property
    def num_layers(self) -> int:
        return len(self.layers)

    @property
    def num_kv_layers(self) -> int:
        """Layers that attend to KV, with a window or without."""
        return sum(count for _, count in self._attention_layers)

    @property
    def num_window_layers(self) -> int:
        return sum(count for part, count in self._attention_layers if part.window)

    @cached_property
    def sliding_window(self) -> int | None:
        """Tokens that the windowed or chunked layers keep."""
        return max((part.window for part, _ in self._attention_layers if part.window), default=None)

    @property
    def num_heads(self) -> int:
        return self._attention.num_heads

    @property
    def num_kv_heads(self) -> int:
        return self._attention.num_kv_heads

    @property
    def head_dim(self) -> int:
        return self._attention.head_dim

    def kv_heads_per_gpu(self, tp: int) -> int:
        return self._attention.kv_heads_per_gpu(tp)

    @property
    def qk_norm(self) -> bool:
        return isinstance(self._attention, Attention) and self._attention.qk_norm

    @property
    def intermediate_size(self) -> int:
        """Of the widest MLP or expert."""
        return max((part.intermediate_size for part in self.layer_counts if isinstance(part, MLP)), default=0)

    @property
    def gated_mlp(self) -> bool:
        return any(isinstance(part, MLP) and part.is_gated for part in self.layer_counts)

    @property
    def experts(self) -> Experts | None:
        return self.commonest(Experts)

    @property
    def latent(self) -> LatentAttention | None:
        return self.commonest(LatentAttention)

    @property
    def recurrent(self) -> Recurrent | None:
        return next((part for part in self.layer_counts if isinstance(part, Recurrent)), None)

    @property
    def _attention_layers(self) -> list[tuple[AttentionLayer, int]]:
        return [(part, n) for part, n in self.layer_counts.items() if isinstance(part, AttentionLayer)]

    @cached_property
    def _attention(self) -> AttentionLayer:
        return max(self._attention_layers, key=lambda pair: pair[1])[0]
