"""A figure with its words. Titles and legends sit in a band above the panels, so they cover no data."""

import io
import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine
from matplotlib.legend_handler import HandlerTuple
from matplotlib.lines import Line2D
from matplotlib.transforms import Affine2D, Bbox, Transform
from numpy.typing import NDArray

from simkit.core.version import SIGNATURE
from simkit.experiments.plots.style import MUTED

WIDTH = 9.0
"""Inches, as are all lengths here."""
_MARGIN = 0.12
_SMALL_CHAR = 0.058
_SMALL_LINE = 0.11
_CLEARANCE = 0.045
_REACHES = (0.06, 0.16, 0.28, 0.42)
_SIDES = ((1, 1), (-1, 1), (1, -1), (-1, -1), (1, 0), (-1, 0), (0, 1), (0, -1))
_LEADER = {"arrowstyle": "-", "color": MUTED, "linewidth": 0.5, "shrinkA": 0, "shrinkB": 3}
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
    """Write each (x, y, text) near its point, if there is room clear of all lines, markers and other names.

    The axes must have their scales, and all their lines.
    """
    size = np.array(axes.bbox.size) / axes.figure.dpi
    to_inches = axes.transAxes.inverted() + Affine2D().scale(*size)
    axes.autoscale_view()
    inked = np.concatenate([_along(line, to_inches) for line in axes.lines] or [np.empty((0, 2))])
    panel = Bbox([[0, 0], size])
    taken: list[Bbox] = []
    for x, y, text in points:
        point = (axes.transData + to_inches).transform((x, y))
        extent = np.array([_SMALL_CHAR * len(text), _SMALL_LINE])
        places: list[tuple[float, NDArray[Any], Bbox]] = []
        for reach, side in product(_REACHES if panel.contains(*point) else (), np.array(_SIDES)):
            corner = point + side * reach + (side - 1) / 2 * extent
            box = Bbox([corner, corner + extent])
            is_inside = panel.count_contains(box.corners()) == 4
            if places and reach > places[0][0]:
                break
            if is_inside and not box.padded(_CLEARANCE).count_contains(inked) + box.count_overlaps(taken):
                places.append((reach, side, box))
        if places:
            # The emptiest side, so that the name is not read as a neighbour's.
            reach, side, box = min(places, key=lambda at: at[2].padded(2 * _CLEARANCE).count_contains(inked))
            leader = _LEADER | {"relpos": tuple((1 - side) / 2)} if reach > _REACHES[0] else None
            offset = tuple(72 * reach * side)
            name = axes.annotate(text, (x, y), offset, textcoords="offset points", arrowprops=leader)
            across, up = ("center", "left", "right")[side[0]], ("center", "bottom", "top")[side[1]]
            name.set(ha=across, va=up, size=7, color=MUTED, in_layout=False)
            taken.append(box)


def _along(line: Line2D, to_inches: Transform) -> NDArray[Any]:
    """A line's corners, and close points between them if they are joined."""
    corners = (line.get_transform() + to_inches).transform(np.asarray(line.get_xydata()))
    if line.get_linestyle() == "None" or len(corners) < 2:
        return corners
    return np.linspace(corners[:-1], corners[1:], 100).reshape(-1, 2)


def label_edges(grid: Sequence[Axes], x: str, y: str) -> None:
    """Name the x axis under each column, and the y axis beside each row."""
    columns = grid[0].get_gridspec().ncols  # type: ignore[union-attr]
    for axes in grid[-columns:]:
        axes.set_xlabel(x)
    for axes in grid[::columns]:
        axes.set_ylabel(y)
