"""Whether the engine runs compiled. `setup.py` compiles this module with it."""

from types import FunctionType
from typing import Final


def _probe() -> None:
    """mypyc makes a built-in function of it."""


IS_COMPILED: Final[bool] = not isinstance(_probe, FunctionType)
