"""The model that drafts, for each method of speculation."""

from dataclasses import replace

from simkit.core.errors import InputError
from simkit.core.specs.layers.base import Layer
from simkit.core.specs.layers.experts import Experts
from simkit.core.specs.layers.mlp import MLP
from simkit.core.specs.model import Model
from simkit.core.specs.speculation import Method


def drafter_for(method: Method, target: Model | None, given: Model | None) -> Model | None:
    """`given` is the one that the experiment names. Errors' keys are relative to it."""
    if target is None or (given is None and method in ("ngram", "draft_model")):
        return given
    if given is None:
        drafter = _one_layer(target, f"one layer of {target.name}")
        return _dense(drafter, f"one dense layer as wide as {target.name}") if method == "eagle" else drafter
    if given.kv_cache_dtype not in (target.kv_cache_dtype, given.activation_dtype):
        message = f"the drafter's KV lies in the target's pool, as {target.kv_cache_dtype}"
        raise InputError(f"{message}. Set model.kv_cache_dtype instead.", ("kv_cache_dtype",))
    drafter = replace(given, kv_cache_dtype=target.kv_cache_dtype)
    if method == "draft_model" or given.hidden_size != target.hidden_size:
        return replace(drafter, notes=(*drafter.notes, *_misfits(method, target, given)))
    if given.num_layers == target.num_layers > 1:
        if method == "mtp":  # the whole checkpoint, which carries its drafting layer
            return _one_layer(drafter, f"one layer of {given.name}")
        message = f"{given.name} is as deep as the target, so it is no EAGLE checkpoint"
        raise InputError(f"{message}. Name one, or remove this key for a drafter of one layer.")
    return replace(
        drafter,
        vocab_size=given.draft_vocab_size or target.vocab_size,
        shares_embedding=True,
        shares_head=not given.draft_vocab_size,
        tied_embeddings=False,
        num_rotary_values=0,
    )


def _one_layer(model: Model, name: str) -> Model:
    """The last layer that keeps every token, with a feed-forward part if the model lists those apart."""
    shard = model.shard()

    def keeps(parts: tuple[Layer, ...]) -> tuple[bool, bool]:
        caches = [part.cache(shard) for part in parts]
        return any(cache.full_bytes for cache in caches), any(cache.window_bytes for cache in caches)

    layer = max(reversed(model.layers), key=keeps)
    if not _feed_forward(layer):
        layer += next(filter(None, map(_feed_forward, reversed(model.layers))), ())
    return replace(
        model,
        name=name,
        layers=(layer,),
        shares_embedding=True,
        shares_head=True,
        vision_tower=None,
        num_rotary_values=0,
        notes=(),
    )


def _dense(model: Model, name: str) -> Model:
    """Unquantised, as EAGLE's checkpoints are, with one MLP as wide as all that a token goes through."""
    (layer,) = model.layers
    mlps = _feed_forward(layer)
    width = sum(m.intermediate_size * (m.experts_per_token if isinstance(m, Experts) else 1) for m in mlps)
    parts = (*(part for part in layer if part not in mlps), MLP(width, model.gated_mlp))
    return replace(model, name=name, layers=(parts,)).quantized(lambda index, matrix: None)


def _feed_forward(parts: tuple[Layer, ...]) -> tuple[MLP, ...]:
    return tuple(part for part in parts if isinstance(part, MLP))


def _misfits(method: Method, target: Model, given: Model) -> list[str]:
    if method != "draft_model":
        return [
            f"{given.name} is {given.hidden_size:,} wide and {target.name} {target.hidden_size:,}, so it "
            "keeps its own embeddings and head. If it is a model in its own right, use method: draft_model."
        ]
    if given.vocab_size != target.vocab_size:
        return [
            f"vLLM would refuse this drafter: {given.name} has a vocabulary of {given.vocab_size:,} tokens, "
            f"and {target.name} of {target.vocab_size:,}."
        ]
    return []
