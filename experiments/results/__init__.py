"""An experiment's results, in memory and on disk."""

from simkit.experiments.results.folder import load
from simkit.experiments.results.results import Results

__all__ = ["Results", "load"]
