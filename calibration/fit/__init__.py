"""From kernel timings to a profile."""

from simkit.calibration.fit.profile import fit_profile

__all__ = ["fit_profile"]
