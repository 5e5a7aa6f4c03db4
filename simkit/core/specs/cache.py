"""What a request takes of the KV pool, as the engine lays it out."""

from dataclasses import dataclass, replace
from math import ceil, gcd

from simkit.core.specs.deployment import Deployment
from simkit.core.specs.layers.base import Layer, LayerCache
from simkit.core.specs.layers.recurrent import Recurrent
from simkit.core.specs.model import Model

_FINEST_SHARE = 256
"""Sizes are whole multiples of at least this fraction of a block, so that a pool has few units to count."""


@dataclass(frozen=True)
class CacheShape:
    """Bytes on one GPU. Without a model, a token counts as one byte."""

    block_size: int
    """In tokens, after any enlargement for a recurrent state."""
    full_bytes: int
    """One block, over all layers that keep every token."""
    window_bytes: int = 0
    """One block, over all windowed and chunked layers."""
    window: int = 0
    """Their window in tokens; 0 if there are none."""
    state_bytes: int = 0
    """What a running request's recurrent state takes of the pool, with padding."""
    state_copy_bytes: int = 0
    """One state without padding: what a swap or a transfer moves."""
    num_states: int = 1
    """In `state_bytes`: under speculation, one more for each draft, to return to if it is rejected."""

    @property
    def block_bytes(self) -> int:
        """One block in all layers: the unit of `Pool.num_blocks`."""
        return self.full_bytes + self.window_bytes

    def request_bytes(self, num_tokens: int, window: int | None = None) -> int:
        """What a running request of this length holds. `window` stands in for the model's."""
        blocks = -(-num_tokens // self.block_size)
        in_window = min(blocks, -(-(window or self.window) // self.block_size))
        return blocks * self.full_bytes + in_window * self.window_bytes + self.state_bytes


def pool_shape(
    deployment: Deployment, stage: Model | None, block_size: int, pads_pages: bool, saves_states: bool = False
) -> CacheShape:
    """Of one stage of a deployment, with what speculation adds."""
    cached = None if stage is None else cached_layers(deployment, stage)
    shape = cache_shape(cached, deployment.tensor_parallel_size, block_size, pads_pages, saves_states)
    count = 1 + deployment.num_drafts * (shape.state_bytes > 0)
    return replace(shape, state_bytes=count * shape.state_bytes, num_states=count)


def cached_layers(deployment: Deployment, stage: Model) -> Model:
    """All layers that draw on the pool: the drafter's too. A convolution also keeps each draft's input."""
    if deployment.speculation is None:
        return stage

    def widened(part: Layer) -> Layer:
        if isinstance(part, Recurrent):
            return replace(part, conv_kernel=part.conv_kernel + deployment.num_drafts)
        return part

    layers = stage.layers + (deployment.drafter.layers if deployment.drafter else ())
    return replace(stage, layers=tuple(tuple(map(widened, parts)) for parts in layers))


def cache_shape(
    model: Model | None, tp: int, block_size: int, pads_pages: bool = False, saves_states: bool = False
) -> CacheShape:
    """With `pads_pages`, as vLLM lays it out.

    If the prefix cache `saves_states`, it keeps one to a block, so blocks are as large as vLLM's then too.
    """
    if model is None:
        return CacheShape(block_size, block_size)
    full, window, state, _ = total_cache(model, tp)
    num_full, num_window, num_state = counts = model.layers_by_cache
    padded_state = state
    if state and (pads_pages or saves_states):
        multiple = max(part.block_multiple for part in model.layer_counts)
        block_size = max(block_size, multiple)
        if num_state and num_full + num_window:
            # A page holds one layer's block, or one layer's state.
            token_bytes = (full + window) / (num_full + num_window)
            block_size *= ceil(state / num_state / (block_size * token_bytes))
            padded_state = num_state * block_size * token_bytes
    if pads_pages:
        full_padding, window_padding, state_padding = _paddings(counts)
        full, window, padded_state = (
            full * full_padding,
            window * window_padding,
            padded_state * state_padding,
        )
    full_bytes, window_bytes = _commensurate(round(full * block_size), round(window * block_size))
    unit = gcd(full_bytes, window_bytes) or 1
    state_bytes = ceil(round(padded_state) / unit) * unit
    window_tokens = (model.sliding_window or 0) if window_bytes else 0
    return CacheShape(block_size, full_bytes, window_bytes, window_tokens, state_bytes, round(state))


def total_cache(model: Model, tp: int) -> LayerCache:
    """Over all layers, without padding."""
    shard = model.shard(tp)
    scaled = [[size * count for size in part.cache(shard)] for part, count in model.layer_counts.items()]
    return LayerCache(*map(sum, zip(*scaled, strict=True)))


def num_attention_groups(model: Model) -> int:
    """vLLM's blocks for one block of tokens: each serves one group of layers."""
    num_full, num_window, _ = counts = model.layers_by_cache
    size = _group_size(counts)
    return max(1, ceil(num_full / size) + ceil(num_window / size))


def _group_size(counts: tuple[int, ...]) -> int:
    present = [count for count in counts if count] or [1]
    return max(present) if max(present) < 1.5 * min(present) else min(present)


def _paddings(counts: tuple[int, ...]) -> list[float]:
    """The factor by which each kind grows when its last group is filled up with unused layers."""
    size = _group_size(counts)
    return [ceil(count / size) * size / count if count else 1.0 for count in counts]


def _commensurate(a: int, b: int) -> tuple[int, int]:
    unit = ceil(max(a, b) / _FINEST_SHARE)
    return (a, b) if gcd(a, b) >= unit else (ceil(a / unit) * unit, ceil(b / unit) * unit)
