"""Keeps `simkit.core.engine.request` and `.step` importable, for policies that name their types by them."""

import sys

from simkit.core.schedule import step
from simkit.core.state import request

sys.modules |= {f"{__name__}.request": request, f"{__name__}.step": step}
