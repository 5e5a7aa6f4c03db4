"""Draws plots/ and writes report.html."""

import os
from collections.abc import Iterator, Sequence, Sized
from contextlib import contextmanager
from pathlib import Path

from simkit.core.errors import InputError, suggest
from simkit.core.files import replacing, write_text
from simkit.experiments.explain.comparison import compare
from simkit.experiments.explain.findings import Finding, find
from simkit.experiments.explain.wording import printable
from simkit.experiments.plots.catalog import ALL, FORMATS, PLOTS, Picture, draw_plot, why_not
from simkit.experiments.plots.choice import telling_plots
from simkit.experiments.plots.view import View
from simkit.experiments.report.page import render_page
from simkit.experiments.results import Results


def write_report(
    results: Results,
    folder: str | os.PathLike[str],
    formats: Sequence[str] = ("png",),
    also: Sequence[str] = (),
) -> list[str]:
    """Returns one message per plot that failed. The others, and the report, are written all the same.

    PNG files are always written, since the report shows them. `also` names plots beyond the experiment's.
    """
    for suffix in formats:
        if suffix not in FORMATS:
            raise InputError(f"unknown plot format {suffix!r}. {suggest(suffix, FORMATS)}")
    folder = Path(folder)
    view = View(results)
    failures: list[str] = []
    pictures: dict[str, Picture] = {}
    unfit: list[str] = []
    named = view.settings.get("plots") or []
    named = [named] if isinstance(named, str) else named
    for name in _to_draw(view, named, also, pictures):
        with _noting_failure(f"plot {name}", failures):
            if picture := draw_plot(name, view, list(dict.fromkeys(["png", *formats]))):
                pictures[name] = picture
                _save(folder / "plots", name, picture)
            elif name in also or name in named:
                (failures if name in also else unfit).append(why_not(name))
    findings: dict[str, list[Finding]] = {}
    for label in view.labels:
        with _noting_failure(f"the findings for {label}", failures):
            findings[label] = find(results.runs[label], results.experiment, num_blockers=1)
    write_text(
        folder / "report.html", render_page(view, list(compare(results)), findings, pictures, failures, unfit)
    )
    return failures


def _to_draw(view: View, named: Sequence[str], also: Sequence[str], drawn: Sized) -> Iterator[str]:
    """The deciding plot first. If none of the experiment's own has been drawn, simkit chooses."""
    own = list(dict.fromkeys(name for name in named if name != ALL))
    yield from own
    later = [*(() if drawn else telling_plots(view)), *also, *(PLOTS if ALL in (*named, *also) else ())]
    yield from (name for name in dict.fromkeys(later) if name in PLOTS and name not in own)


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
