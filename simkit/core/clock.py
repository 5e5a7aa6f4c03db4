"""Simulated time is whole picoseconds, so that a leap lands exactly where single steps would."""

from typing import Final

from simkit.core.errors import InputError

PS_PER_S: Final = 10**12
PS_PER_MS: Final = 10**9
GRACE_S: Final = 1e-6
"""In a run's tables, times that are this close are one instant."""

MAX_DAYS: Final = 100
"""The longest run: the record holds times in 64 bits."""
NEVER: Final = 2**63 - 1
HORIZON: Final = MAX_DAYS * 86_400 * PS_PER_S
FAR: Final = 2**62 - 1
"""53 days. Compiled code is slow to compare with anything larger, so the loop compares with this first."""


def to_ps(seconds: float) -> int:
    return round(seconds * PS_PER_S)


def past_horizon() -> InputError:
    return InputError(
        f"the run passed the limit of {MAX_DAYS} simulated days. Shorten it, or check the units of its times."
    )
