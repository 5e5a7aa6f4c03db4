"""Bounds set well above real use, so that a mistake is refused before it fills the memory."""

from simkit.core.clock import HORIZON, PS_PER_S
from simkit.core.errors import InputError

MAX_REQUESTS = 100_000_000
MAX_TOKENS = 100_000_000
"""In one prompt or one output. Their sum then fits 31 bits with room."""
MAX_PRIORITY = 2**31 - 1
MAX_SECONDS = HORIZON // PS_PER_S
MAX_CLASSES = 1000
MAX_TITLE_LINES = 199
MAX_JSON_CHARS = 1 << 30
"""In one JSON document, or in one line of JSON Lines."""


def too_many_rows(file: object) -> InputError:
    return InputError(f"{file} is over the limit of {MAX_REQUESTS:,} rows. Split it.")
