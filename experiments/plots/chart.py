"""A figure with its words. Titles and legends sit in a band above the panels, so they cover no data."""

import io
import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine
from matplotlib.legend_handler import HandlerTuple
from matplotlib.transforms import Bbox

from simkit.core.version import SIGNATURE
from simkit.experiments.plots.style import MUTED

WIDTH = 9.0
"""Inches, as are all lengths here."""
_MARGIN = 0.12
_SMALL_CHAR = 0.058
_DPI = 150
_NOTEBOOK_DPI = 110
_CHARS_PER_LINE = 138
_SAVING: dict[str, dict[str, Any]] = {
    # Half the time of the usual level, for a file that is 4% larger.
    "png": {"metadata": {"Software": SIGNATURE}, "pil_kwargs": {"compress_level": 3}},
    "svg": {"metadata": {"Creator": SIGNATURE, "Date": None}},
    "pdf": {"metadata": {"Creator": SIGNATURE, "CreationDate": None}},
}

Legend = list[tuple[Artist | tuple[Artist, ...], str]]


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """Notebooks show a plain `Figure` only once pyplot is in use."""
        file = io.BytesIO()
        self.savefig(file, format="png", dpi=_NOTEBOOK_DPI)
        return file.getvalue()


@dataclass
class Chart:
    figure: Figure
    title: str
    notes: Sequence[str]
    """How to read it, and which runs it shows."""
    legend: Sequence[tuple[Artist | tuple[Artist, ...], str]] = ()

    @property
    def caption(self) -> str:
        return " ".join(note for note in self.notes if note)

    def lay_out(self) -> None:
        """Make room above the panels and put the words there. Call it once."""
        figure = self.figure
        lines = textwrap.wrap(self.caption, _CHARS_PER_LINE)
        legend_top = 0.4 + 0.145 * len(lines)
        legend = self._add_legend()
        band = legend_top + (legend.get_window_extent().height / figure.dpi + 0.05 if legend else 0)
        height = figure.get_figheight() + band
        figure.set_figheight(height)
        left = _MARGIN / WIDTH
        figure.text(left, 1 - _MARGIN / height, self.title, va="top", size=11.5, weight="bold")
        figure.text(left, 1 - 0.35 / height, "\n".join(lines), va="top", size=8, color=MUTED, linespacing=1.3)
        if legend:
            legend.set_bbox_to_anchor((left, 1 - (legend_top + 0.03) / height))
        # Run once, not at every save: measuring text is most of a plot's time.
        TightLayoutEngine(pad=1.0, h_pad=1.1, w_pad=1.4, rect=(0, 0, 1, 1 - band / height)).execute(figure)

    def finish(self) -> None:
        """Lay out a figure that will only be rendered. No axis can be named afterwards."""
        for axes in self.figure.axes:
            for axis in (axes.xaxis, axes.yaxis):
                if not axis.get_label_text():
                    # Or matplotlib measures every tick, at each pass, to place a label that is not there.
                    axis.set_label_coords(0, 0)
        self.lay_out()

    def render(self, file_format: str, dpi: int = _DPI) -> bytes:
        file = io.BytesIO()
        self.figure.savefig(file, format=file_format, dpi=dpi, **_SAVING.get(file_format, {}))
        return file.getvalue()

    def _add_legend(self) -> Any:
        if not self.legend:
            return None
        handles, labels = zip(*self.legend, strict=True)
        legend = self.figure.legend(
            handles,
            ["-"] * len(labels),
            loc="upper left",
            ncols=_columns(labels),
            borderaxespad=0,
            borderpad=0,
            columnspacing=1.5,
            handletextpad=0.6,
            handlelength=2.4,
            handler_map={tuple: HandlerTuple(ndivide=None, pad=0)},
        )
        # Set afterwards, since matplotlib drops labels that start with an underscore.
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set_text(label)
        return legend


def _columns(labels: Sequence[str]) -> int:
    """The most columns in which a legend fits the figure's width."""
    widths = [8 + max(map(len, label.split("\n"))) for label in labels]
    for rows in range(1, len(labels)):
        columns = math.ceil(len(labels) / rows)
        # As matplotlib deals them out.
        if sum(part.max() for part in np.array_split(widths, columns)) <= _CHARS_PER_LINE - 6:
            return columns
    return 1


def panels(count: int, columns: int, row_height: float, **sharing: Any) -> tuple[Figure, list[Axes]]:
    """A figure with so many panels, in reading order."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = _Figure(figsize=(WIDTH, rows * row_height + 0.5), dpi=_DPI)
    FigureCanvasAgg(figure)
    grid = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
    for position, spare in enumerate(grid[count:], start=count):
        grid[position - columns].tick_params(labelbottom=True)
        spare.remove()
    return figure, grid[:count]


def name_points(axes: Axes, points: Sequence[tuple[Any, ...]]) -> None:
    """Write each (x, y, text) beside its point, but not over another. The axes must have their scales."""
    to_share = axes.transScale + axes.transLimits
    taken: list[Bbox] = []
    for x, y, text in points:
        across, up = to_share.transform((x, y))
        width = 0.02 + _SMALL_CHAR * len(text) / (axes.get_position().width * WIDTH)
        side = 1 if across + width < 1 else -1
        box = Bbox([[across, up], [across + side * width, up + 0.06]])
        if 0 <= across <= 1 and 0 <= up <= 1 and not box.count_overlaps(taken):
            align = "left" if side > 0 else "right"
            axes.annotate(
                text, (x, y), (4 * side, 4), textcoords="offset points", ha=align, size=7, color=MUTED
            )
            taken.append(box)


def label_edges(grid: Sequence[Axes], x: str, y: str) -> None:
    """Name the x axis under each column, and the y axis beside each row."""
    columns = grid[0].get_gridspec().ncols  # type: ignore[union-attr]
    for axes in grid[-columns:]:
        axes.set_xlabel(x)
    for axes in grid[::columns]:
        axes.set_ylabel(y)
