"""Keeps `simkit.core.kv.settings` importable, for policies that name the type of `check`'s argument by it."""

import sys

from simkit.core.state.kv import settings

sys.modules[f"{__name__}.settings"] = settings
