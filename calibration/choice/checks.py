"""Compares a kernel's answers on the device with the plain definition, worked in fp32 on the CPU."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from simkit.calibration.kernels import operations as ops
from simkit.calibration.kernels.attention import Attend
from simkit.calibration.kernels.backends import Regime
from simkit.calibration.kernels.batch import Batch, Span
from simkit.calibration.kernels.rank import Rank
from simkit.calibration.kernels.tensors import TORCH_DTYPES

TOLERANCE = 0.03
"""Of a token's error over its answer, in norm. Rounding to bf16 gives under 0.01; a wrong mask, over 0.1."""
STEPS = 23
"""The queries that are checked lead from a chunk's first to its last in this many steps."""
WINDOW = 16
NUM_TOKENS = 5

GROUPS: dict[Regime, list[list[Span]]] = {
    "decodes": [[Span(160, 2300, 1), Span(20, 0, 1), Span(40, 70, 1)], [Span(9, 3, 1)]],
    "short chunks": [[Span(700, 5, 33), Span(3, 0, 9)], [Span(60, 1500, 16), Span(2, 7, 1)]],
    "medium chunks": [[Span(700, 0, 200), Span(3, 30, 9)], [Span(5, 1100, 150)]],
    "long chunks": [[Span(1400, 0, 2050), Span(40, 300, 1030), Span(3, 9, 1)]],
}
"""Uneven sequences that lie out of order and apart in the cache. Some contexts are long enough to split."""


def check_attention(attend: Attend, regime: Regime, rank: Rank) -> None:
    """Raises `ArithmeticError` at a wrong answer."""
    heads, place = rank.heads, rank.device.place
    draw = _drawer(rank)
    for spans in GROUPS[regime]:
        sizes = [span.num_tokens for span in spans]
        num_rows = max(span.start + span.num_keys for span in spans) + 1
        keys, values = (draw(num_rows, heads.num_kv_heads, heads.head_dim) for _ in range(2))
        # In a step, queries are a view of rows that hold the keys too.
        both = draw(sum(sizes), heads.num_heads + heads.num_kv_heads, heads.head_dim)
        queries, on_device = (rows.narrow(1, 0, heads.num_heads) for rows in (both, both.to(place)))
        windows = [None, WINDOW] if any(rank.windows) else [None]
        for window, (group,) in Batch(spans, [], [0] * sum(sizes), windows, place).groups.items():
            output = attend(on_device, keys.to(place), values.to(place), group).cpu()
            for span, part, answer in zip(
                spans, queries.split_with_sizes(sizes), output.split_with_sizes(sizes), strict=True
            ):
                chosen = sorted({(span.num_tokens - 1) * step // STEPS for step in range(STEPS + 1)})
                expected = [
                    by_definition(part[index], keys, values, span.start, span.context + index, window)
                    for index in chosen
                ]
                _compare(answer[chosen], torch.stack(expected))


def by_definition(
    query: Tensor, keys: Tensor, values: Tensor, start: int, position: int, window: int | None
) -> Tensor:
    """One token's attention, in a sequence whose KV begins at row `start`."""
    first = 0 if window is None else max(0, position + 1 - window)
    seen = slice(start + first, start + position + 1)
    grouped = query.float().view(keys.shape[1], -1, query.shape[-1])
    scores = torch.einsum("hgd,khd->hgk", grouped, keys[seen].float())
    weights = (scores * query.shape[-1] ** -0.5).softmax(-1)
    return torch.einsum("hgk,khd->hgd", weights, values[seen].float()).flatten(0, 1)


def check_operation(name: str, operations: ops.Operations, rank: Rank) -> None:
    """Raises `ArithmeticError` at a wrong answer."""
    dtype = TORCH_DTYPES[rank.heads.dtype]
    answers = _answers(name, operations, rank, lambda drawn: drawn.to(rank.device.place, dtype))
    expected = _answers(name, ops.Operations(), rank, lambda drawn: drawn.to(dtype).float())
    for answer, right in zip(answers, expected, strict=True):
        _compare(answer.cpu(), right)


def _answers(
    name: str, operations: ops.Operations, rank: Rank, convert: Callable[[Tensor], Tensor]
) -> Sequence[Tensor]:
    """An operation's results, on the same random inputs each time, laid out as in a step."""
    heads, width, draw = rank.heads, rank.model.hidden_size, _drawer(rank)

    def take(*shape: int) -> Tensor:
        return convert(draw(*shape))

    projected = take(NUM_TOKENS, (heads.num_heads + 2 * heads.num_kv_heads) * heads.head_dim)
    both, values = ops.split_heads(projected, heads.num_kv_heads, heads.head_dim)
    scattered = torch.arange(NUM_TOKENS) * 3 % (2 * NUM_TOKENS + 1)
    match name:
        case "norm":
            return operations.norm(take(NUM_TOKENS, width), take(NUM_TOKENS, width), take(width))
        case "head_norm":
            return [operations.head_norm(both, take(*both.shape[1:]))]
        case "rope":
            angles = ops.rope_angles(100 * scattered, heads.head_dim, torch.float32)
            return [operations.rope(both, *map(convert, angles))]
        case "kv_write":
            key_cache, value_cache = take(2, 2 * NUM_TOKENS + 1, *values.shape[1:]).unbind()
            keys = both.narrow(1, heads.num_heads, heads.num_kv_heads)
            operations.kv_write(key_cache, value_cache, scattered.to(keys.device), keys, values)
            return key_cache, value_cache
        case "activation":
            return [operations.activation(take(NUM_TOKENS, 6 * width), True)]
    raise ValueError(f"{name} has no check")


def _drawer(rank: Rank) -> Callable[..., Tensor]:
    generator = torch.Generator().manual_seed(0)
    return lambda *shape: torch.randn(shape, generator=generator).to(TORCH_DTYPES[rank.heads.dtype])


def _compare(answer: Tensor, expected: Tensor) -> None:
    errors = (answer.float() - expected).flatten(1).norm(dim=1) / expected.flatten(1).norm(dim=1)
    if not (error := float(errors.max())) < TOLERANCE:
        raise ArithmeticError(f"its answer is off by {error:.0%}")
