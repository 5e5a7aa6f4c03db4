"""Writes tables quickly, and reads them back with the same types and the same floats."""

import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from pydantic_core import to_json

if TYPE_CHECKING:
    import pandas as pd

Columns = dict[str, dict[str, Any]]
"""What a file alone does not say of each column: its type, its categories, and what a blank cell means."""

_ROWS_AT_ONCE = 8192
# A spreadsheet would run a cell that starts with one of these. An apostrophe in front makes it text.
_NEEDS_APOSTROPHE = re.compile(r"\s*[-=+@']|[\t\r\n]")
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


def format_rows(rows: Sequence[Mapping[str, object]]) -> str:
    """A small table of plain values, as CSV."""
    return _line(rows[0]) + "".join(_line(row.values()) for row in rows) if rows else ""


def to_frame(rows: Sequence[Mapping[str, object]]) -> "pd.DataFrame":
    import pandas as pd

    table = pd.DataFrame(rows)
    return table.astype({column: "float64" for column in table if table[column].isna().all()})


def write_table(blocks: Iterable["pd.DataFrame"], path: Path) -> tuple[int, Columns]:
    """Write CSV or, for a path that ends in .npz, NumPy's arrays. Returns the count of rows, too."""
    num_rows, columns = 0, Columns()

    def described() -> Iterator["pd.DataFrame"]:
        nonlocal num_rows
        for frame in blocks:
            num_rows += len(frame)
            for name, column in frame.items():
                about = _describe(column)
                if columns.setdefault(str(name), about).get("blank", "") is None:
                    columns[str(name)]["blank"] = about["blank"]
            yield frame

    if path.suffix == ".npz":
        _write_arrays(described(), columns, path)
        return num_rows, columns
    with path.open("wb") as file:
        for frame in described():
            if not file.tell():
                file.write(_line(frame.columns).encode())
            file.writelines(_csv_chunks(frame))
    return num_rows, columns


def read_table(path: Path, columns: Columns) -> "pd.DataFrame":
    """The table that `write_table` wrote."""
    import pandas as pd

    if not columns:
        return pd.DataFrame()
    if path.suffix == ".npz":
        return _read_arrays(path, columns)
    # Since pandas 3.1, floats are always read exactly.
    is_old = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
    exactly: dict[str, Any] = {"float_precision": "round_trip"} if is_old else {}
    frame: pd.DataFrame = pd.read_csv(
        path,
        usecols=list(columns),
        dtype={name: "category" if "blank" in about else about["dtype"] for name, about in columns.items()},
        keep_default_na=False,
        na_values={name: [""] for name, about in columns.items() if "blank" not in about},
        **exactly,
    )
    for name, about in columns.items():
        if "blank" in about:
            values = [text.removeprefix("'") or about["blank"] for text in frame[name].cat.categories]
            frame[name] = _decode(frame[name].cat.codes.to_numpy(), values, about)
    return frame


def _line(values: Iterable[object]) -> str:
    return ",".join(map(_cell, values)) + "\n"


def _cell(value: object) -> str:
    if not isinstance(value, str):
        return "" if value is None else str(value)
    if _NEEDS_APOSTROPHE.match(value):
        value = f"'{value}"
    return '"' + value.replace('"', '""') + '"' if _NEEDS_QUOTES.search(value) else value


def _csv_chunks(frame: "pd.DataFrame") -> Iterator[bytes]:
    whole = [_numbers(column) if column.dtype.kind in "iuf" else column.array for _, column in frame.items()]
    for start in range(0, len(frame), _ROWS_AT_ONCE):
        parts: list[list[bytes]] = []
        for kind, group in groupby((column[start : start + _ROWS_AT_ONCE] for column in whole), _kind):
            alike: list[Any] = list(group)
            if kind == "constant":
                parts.append(_number_cells(column[:1] for column in alike) * len(alike[0]))
            else:
                parts += [_number_cells(alike)] if kind == "numbers" else map(_text_cells, alike)
        yield b"\n".join(map(b",".join, zip(*parts, strict=True))) + b"\n"


def _numbers(column: "pd.Series[Any]") -> "np.ndarray[Any, Any]":
    return (
        column.to_numpy() if isinstance(column.dtype, np.dtype) else column.to_numpy(object, na_value=np.nan)
    )


def _kind(column: object) -> str:
    """Most causes are zero throughout a run, and need be formatted only once."""
    if not isinstance(column, np.ndarray):
        return "text"
    return "constant" if column.tobytes() == column[:1].tobytes() * len(column) else "numbers"


def _number_cells(columns: Iterable["np.ndarray[Any, Any]"]) -> list[bytes]:
    """Each row's cells in these columns. A JSON array of numbers is nearly CSV, and far faster to make."""
    rows = list(zip(*(column.tolist() for column in columns), strict=True))
    return to_json(rows, inf_nan_mode="constants")[2:-2].replace(b"NaN", b"").split(b"],[")


def _text_cells(column: "pd.api.extensions.ExtensionArray") -> list[bytes]:
    codes, values = column.factorize()
    # A missing value has the code -1, and so takes the last entry.
    cells = np.array([*(_cell(value).encode() for value in values), b""], dtype=object)
    texts: list[bytes] = cells[codes].tolist()
    return texts


def _describe(column: "pd.Series[Any]") -> dict[str, Any]:
    about: dict[str, Any] = {"dtype": str(column.dtype)}
    if column.dtype.kind not in "iufb":
        about["blank"] = "" if (column == "").any() else None
    if column.dtype == "category":
        about |= {"categories": column.cat.categories.tolist(), "ordered": bool(column.cat.ordered)}
    return about


def _decode(codes: "np.ndarray[Any, Any]", values: list[Any], about: Mapping[str, Any]) -> "pd.Series[Any]":
    """The column whose rows hold `values[code]`."""
    import pandas as pd

    dtype = (
        pd.CategoricalDtype(about["categories"], about["ordered"])
        if "categories" in about
        else about["dtype"]
    )
    return pd.Series(pd.Series([*values, None], dtype=dtype).array.take(codes), dtype=dtype)


def _write_arrays(blocks: Iterable["pd.DataFrame"], columns: Columns, path: Path) -> None:
    """The file holds one column after another, so each waits in a file of its own until all blocks are in."""
    with ExitStack() as stack, zipfile.ZipFile(path, "w") as archive:
        spools: dict[str, tuple[IO[bytes], np.dtype[Any]]] = {}
        for frame in blocks:
            for name, column in frame.items():
                array = _stored(column, columns[str(name)])
                if name not in spools:
                    spool = stack.enter_context(tempfile.SpooledTemporaryFile(1 << 20, dir=str(path.parent)))
                    spools[str(name)] = spool, array.dtype
                spools[str(name)][0].write(array.tobytes())
        for name, (file, dtype) in spools.items():
            header = {"descr": dtype.str, "fortran_order": False, "shape": (file.tell() // dtype.itemsize,)}
            file.seek(0)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array_header_1_0(member, header)
                shutil.copyfileobj(file, member)


def _stored(column: "pd.Series[Any]", about: dict[str, Any]) -> "np.ndarray[Any, Any]":
    """Plain numbers as they are. Anything else as codes for the `values` that this adds to `about`."""
    if isinstance(column.dtype, np.dtype) and "blank" not in about:
        return column.to_numpy()
    if "categories" in about:
        about["values"] = about["categories"]
        return column.cat.codes.to_numpy()
    codes, values = column.factorize()
    known = about.setdefault("values", [])
    known += values.tolist()
    return np.where(codes < 0, -1, codes + len(known) - len(values))


def _read_arrays(path: Path, columns: Columns) -> "pd.DataFrame":
    import pandas as pd

    with np.load(path, allow_pickle=False) as arrays:
        return pd.DataFrame(
            {
                name: _decode(arrays[name], about["values"], about) if "values" in about else arrays[name]
                for name, about in columns.items()
            },
            copy=False,
        )
