"""Typed columns from a CSV or Parquet file."""

import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from simkit.core.errors import InputError
from simkit.core.files import read_text


def read_table(
    path: Path, defaults: Mapping[str, object] = {}, /, **columns: type
) -> Iterator[tuple[Any, ...]]:
    """Rows of the named columns. An `int` is a count of 0 or more, and a `float` a time above 0."""
    import pandas as pd

    try:
        table = (
            pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(io.StringIO(read_text(path)))
        )
    except ImportError:
        raise InputError(
            "Parquet needs pyarrow: pip install 'llm-simkit[parquet]'.", place=str(path)
        ) from None
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read this table: {error}", place=str(path)) from None
    values = []
    for name, kind in columns.items():
        if name not in table and name not in defaults:
            found = ", ".join(map(str, table.columns))
            raise InputError(f"the column {name!r} is missing. Found: {found:.300}.", place=str(path))
        column = table[name] if name in table else pd.Series([defaults[name]] * len(table))
        if kind is not str:
            numbers = pd.to_numeric(column, errors="coerce")
            is_valid = (
                (numbers >= 0) & (numbers % 1 == 0) if kind is int else (numbers > 0) & (numbers < 1e12)
            )
            if not is_valid.all():
                row = int(is_valid.argmin())
                wanted = "a whole number" if kind is int else "a time above 0"
                message = f"{name} in data row {row + 1} should be {wanted}, not '{column.iloc[row]}'."
                raise InputError(message, place=str(path))
            column = numbers
        values.append(column.astype(kind).tolist())
    return zip(*values, strict=True)
