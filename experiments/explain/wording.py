"""Numbers and users' labels as they read in a sentence, a table or an axis."""

import math
from collections.abc import Sequence


def number(value: float) -> str:
    """Three significant digits, and whole numbers in full."""
    if not math.isfinite(value) or 0 < abs(value) < 1e-4:
        return f"{value:.3g}"
    decimals = max(0, 2 - math.floor(math.log10(abs(value)))) if value else 0
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def duration(seconds: float) -> str:
    return f"{number(seconds * 1e3)} ms" if abs(seconds) < 0.9995 else f"{number(seconds)} s"


def percent(share: float) -> str:
    """Never rounds a part to nothing or to the whole."""
    if 0 < share < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= share < 1 - 1e-6 else f"{share:.0%}"


def count(amount: float, noun: str) -> str:
    return f"{amount:,.0f} {noun}{'' if amount == 1 else 's'}"


def listing(parts: Sequence[str], joint: str = "and") -> str:
    return f"{', '.join(parts[:-1])} {joint} {parts[-1]}" if len(parts) > 1 else "".join(parts)


def spent_on(amount: str, cause: str) -> str:
    return f"{amount} {cause}" if cause.startswith("waiting") else f"{amount} on {cause}"


def printable(text: object) -> str:
    """With control characters spelt out, so that they cannot steer a terminal or break a page."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))
