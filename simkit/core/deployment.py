"""What one replica runs, and on what."""

from simkit.core.specs.deployment import Deployment

__all__ = ["Deployment"]
