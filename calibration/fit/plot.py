"""A picture of a fit against its samples."""

from math import ceil
from pathlib import Path

import numpy as np

from simkit.calibration.fit.kernels import grouped, predict
from simkit.calibration.fit.profile import family
from simkit.calibration.samples import Samples
from simkit.core.errors import InputError
from simkit.core.files import replacing
from simkit.core.version import SIGNATURE
from simkit.cost_models.profile.format import Profile

_COLUMNS = 4


def plot_fit(profile: Profile, samples: Samples, path: Path) -> None:
    """One panel for each kind of kernel: every sample's error against its measured time."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter, PercentFormatter

    families = grouped(((s.kernel, s.median_s) for s in samples.samples if s.median_s), family)
    rows = ceil(len(families) / _COLUMNS)
    figure = Figure(figsize=(3.2 * _COLUMNS, 2.4 * rows + 0.8), layout="constrained")
    for index, (name, timed) in enumerate(sorted(families.items()), 1):
        axes = figure.add_subplot(rows, _COLUMNS, index)
        measured = np.array([seconds for _, seconds in timed])
        errors = np.array([predict(profile, kernel) for kernel, _ in timed]) / measured - 1
        axes.axhspan(-0.1, 0.1, color="0.92", linewidth=0)
        axes.axhline(0, color="0.4", linewidth=0.8)
        is_crowded = len(timed) > 300
        axes.plot(measured, errors, ".", markersize=2 if is_crowded else 6, alpha=0.3 if is_crowded else 0.8)
        limit = max(0.25, 1.1 * float(np.abs(errors).max()))
        axes.set(xscale="log", ylim=(-min(limit, 1), limit))
        if measured.max() < 5 * measured.min():
            # With fewer than two round times in view, the labels would crowd each other out.
            middle = (measured.min() * measured.max()) ** 0.5
            axes.set_xlim(middle / 2.6, middle * 2.6)
        is_narrow = measured.max() < 20 * measured.min()
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if is_narrow else (1,), numticks=5))
        axes.xaxis.set_major_formatter(EngFormatter("s"))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        error = profile.errors.get(name)
        axes.set_title(f"{name}\nheld-out error {error.mean_absolute:.1%}" if error else name, fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(f"Fit against samples: {profile.origin.device}", parse_math=False)
    figure.supxlabel("Measured time of one call; the band is ±10%")
    figure.supylabel("Fitted ÷ measured - 1")
    try:
        with replacing(path) as draft:
            figure.savefig(draft, format=path.suffix[1:], dpi=110, metadata={"Software": SIGNATURE})
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Choose another path.") from None
