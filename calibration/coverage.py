"""Which of a model's layers the torch kernels cannot run, and how a profile prices those."""

from collections import Counter
from dataclasses import dataclass, replace

from simkit.core.specs.layers.attention import Attention
from simkit.core.specs.layers.base import AttentionLayer, Layer, Shard
from simkit.core.specs.layers.experts import Experts
from simkit.core.specs.layers.mlp import MLP
from simkit.core.specs.matrix import Matrix
from simkit.core.specs.model import Model

_USUAL_HEAD_DIM = 128
_LARGEST_HEAD_DIM = 256


@dataclass(frozen=True)
class _Projections(Layer):
    """A layer of which only the matrix products are timed."""

    of: Layer

    @property
    def kind(self) -> str:
        return self.of.kind

    def projections(self, shard: Shard) -> list[Matrix]:
        return self.of.matrices(shard)


def unrunnable(model: Model) -> dict[Layer, str]:
    """The layers that the torch decoder lacks, each with its name for users."""
    usual = _usual_attention(model)
    return {part: name for part in model.layer_counts if (name := _lack(part, usual))}


def timeable(model: Model) -> tuple[Model, list[str]]:
    """A model with the same matrices that can be timed, and a line for each kind of layer left out."""
    if not (lacking := unrunnable(model)):
        return model, []
    layers = [tuple(_stand_in(part) if part in lacking else part for part in parts) for parts in model.layers]
    usual = _usual_attention(model) or Attention(model.num_heads, model.num_kv_heads, _USUAL_HEAD_DIM)
    counts: Counter[tuple[str, str]] = Counter()
    for part, name in lacking.items():
        counts[name, _pricing(part, model)] += model.layer_counts[part]
    lines = [f"Cannot time {name} ({count} of the layers). {how}" for (name, how), count in counts.items()]
    return replace(model, layers=(*layers, (_plain(usual),))), lines


def _usual_attention(model: Model) -> Attention | None:
    usual = model.commonest(Attention)
    return usual if usual and usual.head_dim <= _LARGEST_HEAD_DIM else None


def _plain(attention: Attention) -> Attention:
    heads = attention.num_heads, attention.num_kv_heads, attention.head_dim
    return Attention(*heads, window=attention.window, formats=attention.formats)


def _lack(part: Layer, usual: Attention | None) -> str | None:
    if isinstance(part, Experts):
        if part.latent_size:
            return "experts on a narrowed state"
        return None if part.is_gated else "experts without a gate"
    if isinstance(part, MLP | _Projections):
        return None
    if not isinstance(part, Attention) or part.top_k or part.shares_cache:
        return part.kind
    if part.gate != "none":
        return "gated attention"
    heads = (part.num_heads, part.num_kv_heads, part.head_dim, part.value_dim or part.head_dim)
    is_usual = usual and heads == (usual.num_heads, usual.num_kv_heads, usual.head_dim, usual.head_dim)
    return None if is_usual else f"{part.kind} with heads of another shape"


def _stand_in(part: Layer) -> Layer:
    return replace(part, is_gated=True, latent_size=0) if isinstance(part, Experts) else _Projections(part)


def _pricing(part: Layer, model: Model) -> str:
    if isinstance(part, Experts):
        return "They are priced by their weights, at the rates of plain gated experts."
    if isinstance(part, AttentionLayer) or part.work(model.shard()):
        return "Its matrices are timed. The rest is priced by FLOPs and bytes, at plain attention's rates."
    return "Its matrices are timed. The rest is priced by its bytes, at the rates of the norms."
