"""Step times from timings of real kernels."""

from simkit.cost_models.profile.format import Profile
from simkit.cost_models.profile.profiled import Profiled

__all__ = ["Profile", "Profiled"]
