"""Least squares for a sum of monotone curves, each times a known amount of work."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simkit.cost_models.profile.curve import Curve

Floats = NDArray[np.float64]

_MAX_KNOTS = 160
_ROUNDS = 6
_OUTLIER = 0.1
"""Relative errors beyond this count by their size, not its square."""
_RELUCTANCE = 1e-3
_ROUND_OFF = 1e-7
"""A smaller share of the samples' times is the solver's noise, which differs between machines."""


@dataclass(frozen=True)
class Term:
    """`amount` x curve(`count`), for each sample. Without `count` the curve is a constant."""

    amount: ArrayLike = 1.0
    count: ArrayLike = 1.0
    spacing: float = 1.0
    """The least ratio between neighbouring knots. Sparse or noisy samples need fewer knots."""
    is_main: bool = False
    """Where the samples cannot tell terms apart, the time goes to this one."""


def fit_curves(seconds: ArrayLike, terms: Sequence[Term], known_s: ArrayLike = 0.0) -> list[Curve]:
    """One curve per term, so that their sum and `known_s` match `seconds` in relative error."""
    measured = np.asarray(seconds, float)
    counts = [np.broadcast_to(np.asarray(term.count, float), measured.shape) for term in terms]
    knots = [_knots(count, term.spacing) for term, count in zip(terms, counts, strict=True)]
    blocks = [
        _ramps(count, at) * np.reshape(np.asarray(term.amount, float), (-1, 1))
        for term, count, at in zip(terms, counts, knots, strict=True)
    ]
    sizes = [len(at) for at in knots]
    reluctance = np.repeat([0.0 if term.is_main else _RELUCTANCE for term in terms], sizes)
    rises = _solve(np.hstack(blocks), measured, np.asarray(known_s, float), reluctance)
    return [
        _curve(at, np.cumsum(part))
        for at, part in zip(knots, np.split(rises, np.cumsum(sizes)[:-1]), strict=True)
    ]


def _knots(count: Floats, spacing: float) -> Floats:
    values = np.unique(count)
    knots = [values[0]]
    for value in values[1:]:
        if value >= knots[-1] * spacing:
            knots.append(value)
    if len(knots) > _MAX_KNOTS:
        return _knots(count, spacing * 1.01)
    # The largest count is always a knot, so that no sample lies past the curve's end.
    return np.unique([*(knots[:-1] or knots), values[-1]])


def _ramps(count: Floats, knots: Floats) -> Floats:
    """A constant, and a ramp from 0 to 1 between each two knots: non-negative sums of these never fall."""
    ramps = np.clip((count[:, None] - knots[:-1]) / np.diff(knots), 0, 1)
    return np.hstack([np.ones((len(count), 1)), ramps])


def _solve(design: Floats, measured: Floats, known: Floats, reluctance: Floats) -> Floats:
    from scipy.optimize import nnls

    weight = 1 / measured
    for _ in range(_ROUNDS):
        weighted = design * weight[:, None]
        norms = np.linalg.norm(weighted, axis=0)
        norms[norms == 0] = 1  # a term that no sample has
        system = np.column_stack([weighted / norms, (measured - known) * weight])
        ridge = np.column_stack([np.diag(reluctance), np.zeros(len(norms))])
        reduced = np.asarray(np.linalg.qr(np.vstack([system, ridge]), mode="r"))
        shares = nnls(reduced[:, :-1], reduced[:, -1], maxiter=100 * len(norms))[0]
        rises: Floats = np.where(shares > _ROUND_OFF, shares, 0) / norms
        # Errors relative to the samples would favour the fast ones, and a step is a sum of kernels.
        predicted = np.maximum(design @ rises + known, measured / 2)
        weight = np.sqrt(_OUTLIER / np.maximum(np.abs(measured / predicted - 1), _OUTLIER)) / predicted
    return rises


def _curve(x: Floats, y: Floats) -> Curve:
    y = np.array([float(f"{value:.4g}") for value in y])
    # Points inside a level stretch say nothing.
    keep = np.ones(len(x), bool)
    keep[1:-1] = y[:-2] != y[2:]
    return Curve(x=tuple(x[keep].tolist()), y=tuple(y[keep].tolist()))
