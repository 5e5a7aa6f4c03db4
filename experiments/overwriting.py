"""No command overwrites a file that simkit did not write. Each asks here before it does any work.

A file is known by the signature in it. One that has none, such as a table or a plot of simkit 0.1.0, is known
by its form or by the files beside it.
"""

import json
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from simkit.core.errors import InputError
from simkit.core.files import read_text
from simkit.core.version import SIGNATURE
from simkit.cost_models.profile.format import FORMAT

_UNSIGNED_PLOT_WIDTHS = (1408, 1170)
"""In pixels: those of `calibrate` and `validate` in simkit 0.1.0."""


def is_signed(path: Path) -> bool:
    return path.is_file() and SIGNATURE.encode() in path.read_bytes()


def refuse_others(
    paths: Iterable[Path], is_own: Callable[[Path], bool] = is_signed, option: str = "--out"
) -> None:
    """An empty file, as `mktemp` leaves, has nothing to lose."""
    for path in filter(os.path.lexists, paths):
        if not (path.is_file() and (not path.stat().st_size or is_own(path))):
            mend = f"Move it, or give {option} another path." if option else "Move it first."
            raise InputError(f"simkit did not write this, and will not overwrite it. {mend}", place=str(path))


def is_profile(path: Path) -> bool:
    """Even one that was cut short, which the user is told to make again."""
    try:
        text = read_text(path)
        record = json.loads(text)
    except InputError:
        return False
    except ValueError:
        return bool(re.match(rf'\{{\s*"format": "{FORMAT}"', text))
    return isinstance(record, dict) and record.get("format") == FORMAT


def is_samples(path: Path) -> bool:
    from simkit.calibration import samples

    return f'"{samples.FORMAT}"' in read_text(path).lstrip().partition("\n")[0]


def is_lone_plot(path: Path) -> bool:
    """One outside a results folder."""
    with path.open("rb") as file:
        head = file.read(100)
    return is_signed(path) or (b"Matplotlib" in head and int.from_bytes(head[16:20]) in _UNSIGNED_PLOT_WIDTHS)
