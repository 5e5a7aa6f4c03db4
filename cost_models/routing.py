"""Uneven routing: some experts are more popular than others, and a step waits for its busiest GPU."""

from math import sqrt
from statistics import NormalDist

from simkit.core.specs.matrix import Matrix


def touched_share(visited_share: float, num_tokens: float, skew: float) -> float:
    """The share of the experts that so many tokens reach, if one token visits `visited_share` of them.

    An expert's popularity follows a gamma distribution of mean 1 and variance `skew`.
    """
    missed = 1 - visited_share
    if not skew or not missed:
        return float(1 - missed**num_tokens)
    return float(1 - (1 + num_tokens * (missed**-skew - 1)) ** (-1 / skew))


def busiest_group(experts: Matrix, num_groups: int, num_tokens: float, skew: float) -> tuple[float, float]:
    """The active experts, and the rows of them all, in the busiest of the groups that hold the experts."""
    held, rows = experts.num_experts, num_tokens * experts.experts_per_token
    share = touched_share(1 - experts.unvisited_share, num_tokens, skew)
    if num_groups == 1:
        return held * share, rows
    # Blom's estimate of the largest of so many normal draws, in standard deviations.
    ahead = NormalDist().inv_cdf((num_groups - 0.375) / (num_groups + 0.25))
    most_rows = rows + ahead * sqrt(rows * experts.unvisited_share + skew * rows**2 / held)
    most_rows = min(most_rows, rows * num_groups, num_tokens * held)
    return min(held * share + ahead * sqrt(held * share * (1 - share)), held, most_rows), most_rows
