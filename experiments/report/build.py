"""Draws plots/ and writes report.html."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from simkit.core.errors import InputError, suggest
from simkit.core.files import replacing, write_text
from simkit.experiments.explain.comparison import compare
from simkit.experiments.explain.findings import Finding, find
from simkit.experiments.explain.wording import printable
from simkit.experiments.plots.catalog import PLOTS, Picture, draw_plot
from simkit.experiments.plots.view import View
from simkit.experiments.report.page import render_page
from simkit.experiments.results import Results

FORMATS = ("png", "svg", "pdf")


def write_report(
    results: Results, folder: str | os.PathLike[str], formats: Sequence[str] = ("png",)
) -> list[str]:
    """Returns one message per plot that failed. The others, and the report, are written all the same.

    PNG files are always written, since the report shows them.
    """
    for suffix in formats:
        if suffix not in FORMATS:
            raise InputError(f"unknown plot format {suffix!r}. {suggest(suffix, FORMATS)}")
    folder = Path(folder)
    view = View(results)
    failures: list[str] = []
    pictures: dict[str, Picture] = {}
    for name in PLOTS:
        with _noting_failure(f"plot {name}", failures):
            if picture := draw_plot(name, view, list(dict.fromkeys(["png", *formats]))):
                pictures[name] = picture
                _save(folder / "plots", name, picture)
    findings: dict[str, list[Finding]] = {}
    for label in view.labels:
        with _noting_failure(f"the findings for {label}", failures):
            findings[label] = find(results.runs[label], results.experiment, num_blockers=1)
    write_text(
        folder / "report.html", render_page(view, list(compare(results)), findings, pictures, failures)
    )
    return failures


@contextmanager
def _noting_failure(what: str, failures: list[str]) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise  # The results themselves are damaged: keep the earlier report.
    except Exception as error:
        failures.append(printable(f"{what} failed: {type(error).__name__}: {error}"))


def _save(folder: Path, name: str, picture: Picture) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for suffix, image in picture.images.items():
        with replacing(folder / f"{name}.{suffix}") as draft:
            draft.write_bytes(image)
