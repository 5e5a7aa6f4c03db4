"""A calibration as the terminal sees it: the choice of kernels, the sweep's progress, and the fit."""

import sys
import time
from contextlib import closing, nullcontext
from dataclasses import dataclass
from math import ceil
from pathlib import Path

import typer

from simkit.calibration.choice.choose import choose_kernels, refuse_padded
from simkit.calibration.fit.comparison import compare_samples
from simkit.calibration.fit.profile import family, find_lacks, fit_profile, fittable, missing_kinds
from simkit.calibration.kernels.backends import PADDED
from simkit.calibration.kernels.rank import Rank
from simkit.calibration.samples import Samples, describe
from simkit.calibration.sweep.grid import Grid
from simkit.calibration.sweep.order import FIRST_ROUNDS
from simkit.calibration.sweep.sweep import Sweep, earlier_header
from simkit.calibration.worker import OutOfTime
from simkit.cost_models.profile.shipped import shipped_names, shipped_profile
from simkit.experiments.explain.wording import printable
from simkit.experiments.failures import fail
from simkit.experiments.terminal.layout import Column, bold, pairs, table, wrap


@dataclass(frozen=True)
class Settings:
    grid: Grid
    out: Path
    gpu: str | None
    fresh: bool
    deadline: float
    """On the clock of `time.monotonic`."""
    allow_padded_attention: bool

    @property
    def samples_path(self) -> Path:
        return self.out.with_suffix(".samples.jsonl")

    @property
    def plot_path(self) -> Path:
        return self.out.with_suffix(".png")

    @property
    def same_command(self) -> str:
        return "The same command without --fresh" if self.fresh else "The same command"


def calibrate_rank(rank: Rank, settings: Settings) -> None:
    rank = _choose(rank, settings)
    sweep = Sweep(rank, settings.grid, settings.samples_path, settings.gpu, settings.fresh)
    model, device = rank.model, rank.device
    _say(f"Timing {model.name} in {model.dtype} on {device.name}; attention by {rank.backend.name}.")
    if sweep.moved_to:
        _say(f"Starting afresh. The earlier samples are now in {sweep.moved_to}.")
    if sweep.num_done:
        again = "choose the kernels and time them again" if rank.kernels else "take them again"
        held = f"{sweep.num_done} of the {sweep.num_visits} timings"
        _say(f"Resuming: {settings.samples_path} holds {held}. To {again}, add --fresh.")
    try:
        _run(sweep, settings.deadline)
    except KeyboardInterrupt:
        _say(
            f"Interrupted. {settings.samples_path} keeps the samples so far. {settings.same_command} resumes."
        )
        raise
    _require_samples(sweep, settings)
    _fit(sweep, settings)


def _choose(rank: Rank, settings: Settings) -> Rank:
    earlier = earlier_header(rank, settings.grid, settings.samples_path)
    was_padded = earlier and PADDED.name in earlier.kernels.values()
    # Whatever kept the other backends from working may have been mended since.
    if settings.fresh or (was_padded and not settings.allow_padded_attention):
        earlier = None
    if rank.device.is_cuda:
        _say(f"Checking and timing the candidate kernels on {rank.device.name}.")
    try:
        rank = choose_kernels(rank, earlier, settings.deadline)
    except OutOfTime:
        fail(
            [
                "the time limit came before the sweep began, so no matmul, prefill or decode was timed. "
                "Raise --time-limit."
            ],
            1,
        )
    if not settings.allow_padded_attention:
        refuse_padded(rank)
    # Now, so that whoever pays for the GPU can stop and mend what failed.
    for note in rank.notes:
        _say(note)
    return rank


def _run(sweep: Sweep, deadline: float) -> None:
    done, total = sweep.num_done, sweep.num_visits
    first_estimate = min(FIRST_ROUNDS * sweep.num_series, ceil((total - done) / 4))
    reported: set[tuple[str, str]] = set()
    # This bar has no thread of its own, which would disturb the timings.
    live = typer.progressbar(length=total - done, show_pos=True, show_eta=False, file=sys.stderr)
    is_live = sys.stderr.isatty() and done < total
    with live if is_live else nullcontext() as bar, closing(sweep.worker(deadline)) as worker:
        for made, sample in enumerate(sweep.run(worker), 1):
            count, news = done + made, []
            if sample.error and (failure := (family(sample.kernel), sample.error)) not in reported:
                reported.add(failure)
                news.append(f"Going on without {failure[0]} at {describe(sample.kernel)}: {sample.error}")
            is_tenth = 10 * count // total > 10 * (count - 1) // total
            if made == first_estimate or (is_tenth and made > first_estimate and not is_live):
                news.append(f"{count} of {total} timings{_estimate(sweep.seconds_left, deadline)}")
            if news:
                _say(*[""] * is_live, *news)
            if bar is not None:
                bar.update(1)


def _estimate(left_s: float, deadline: float) -> str:
    if not left_s:
        return "."
    text = f"; about {left_s / 60:.0f} min left" if left_s > 150 else f"; about {ceil(left_s)} s left"
    return text + (", which is past the time limit." if time.monotonic() + left_s > deadline else ".")


def _require_samples(sweep: Sweep, settings: Settings) -> None:
    if not (missing := missing_kinds(fittable(sweep.samples, sweep.points))):
        return
    lacks = find_lacks(sweep.samples, sweep.points)
    reasons = [
        *sweep.cut_short,
        *(
            f"{name} lacks {lack}"
            for name, lack in lacks.items()
            if lack.failed and name.startswith(tuple(missing))
        ),
    ]
    mend = f"{settings.samples_path} keeps the samples so far. {settings.same_command} goes on from them."
    if any(sample.lacked_memory for sample in sweep.samples.samples):
        mend += " Some points ran out of memory: free some, or give a --grid of smaller shapes."
    first = f"there is no profile yet, since a fit needs more samples of {', '.join(missing)}."
    fail(["\n".join([first, *reasons, mend])], 1)


def _fit(sweep: Sweep, settings: Settings) -> None:
    from simkit.calibration.fit.plot import plot_fit

    profile = fit_profile(sweep.samples, sweep.points)
    profile = profile.model_copy(update={"notes": (*profile.notes, *sweep.notes)})
    profile.save(settings.out)
    plot_fit(profile, fittable(sweep.samples, sweep.points), settings.plot_path)
    files = {"Profile": settings.out, "Samples": settings.samples_path, "Plot": settings.plot_path}
    lines = pairs([*profile.lines(), *((name, str(path)) for name, path in files.items())])
    lines += against_shipped(sweep.samples)
    if profile.lacks or sweep.cut_short:
        lines += ["", f"The profile is unfinished. {settings.same_command} times what is missing."]
    typer.echo("\n".join(lines))


def against_shipped(samples: Samples) -> list[str]:
    """A table of the samples against the GPU's shipped profile, if it has one."""
    gpu = samples.header.gpu
    if gpu is None or gpu not in shipped_names():
        return []
    shipped = shipped_profile(gpu)
    rows = list(compare_samples(samples, shipped))
    columns = [
        Column("", "points", [str(row.points) for row in rows]),
        *(
            Column("new / shipped", name, [f"{getattr(row, name):.2f}" for row in rows])
            for name in ("lowest", "median", "highest")
        ),
        Column("", "highest at", [row.slowest_shape for row in rows]),
    ]
    lines = table("kernel", [row.name + " *" * row.is_derived for row in rows], columns)
    key = (
        f"Above 1, the new kernel is slower. The shipped attention is {shipped.origin.attention_backend}. "
        "* The shipped profile derives this kernel from others. Kernels that it cannot price are left out."
    )
    return ["", bold(f"Against the shipped profile of {gpu}"), *lines, wrap(key)]


def _say(*lines: str) -> None:
    typer.echo("\n".join(map(printable, lines)), err=True)
