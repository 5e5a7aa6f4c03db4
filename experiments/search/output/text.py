"""What `capacity` and `tune` print."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.config.tree import ABSENT, show
from simkit.experiments.explain.wording import count, number, printable
from simkit.experiments.search.load.capacity import Capacity
from simkit.experiments.search.load.curve import Probe
from simkit.experiments.search.tuning.contest import Contest, Point, Stress
from simkit.experiments.search.tuning.flags import engine_flags
from simkit.experiments.search.tuning.sizing import Sizing
from simkit.experiments.terminal.layout import Column, bold, pairs, table, wrap
from simkit.experiments.terminal.summary import note_lines

_MAX_FRONT_ROWS = 12


def capacity_lines(runs: Sequence[PlannedRun], by_run: Mapping[str, Capacity], repeats: int) -> Iterator[str]:
    capacities = [by_run[run.label] for run in runs]
    yield from _heading("Highest load", runs, repeats)
    bests = [capacity.best for capacity in capacities]
    columns = [*_load_columns(capacities), *_figure_columns(["output_throughput", *_bounded(runs)], bests)]
    yield from table("run", [run.label for run in runs], columns)
    yield "\nWhat gave way:"
    yield from pairs(((label, capacity.reason) for label, capacity in by_run.items()), indent=2)
    yield from note_lines({label: capacity.notes for label, capacity in by_run.items()})


def tuning_lines(contests: Sequence[Contest], sizings: Mapping[str, Sizing], repeats: int) -> Iterator[str]:
    for contest in contests:
        if contest is not contests[0]:
            yield ""
        yield from _heading(
            f"Best settings{contest.title and ' for ' + contest.title}", contest.runs, repeats
        )
        yield from _ranking(contest, [sizings[run.label] for run in contest.runs])
        if contest.winner is None:
            yield "\nThere is no winner."
        else:
            yield from _winner(contest, contest.winner, sizings[contest.winner.label])
            yield from _front(contest)
    picks = {run.label: contest.tuned[run.label].best for contest in contests for run in contest.runs}
    yield from note_lines({label: pick.capacity.notes for label, pick in picks.items()})


def show_settings(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{key.removeprefix('policy.')}={show(value)}" for key, value in settings.items())


def point_name(contest: Contest, point: Point) -> str:
    """How it differs from the winner or, if it is another run, from that as written."""
    if point.label == contest.runs[0].label:
        return _changes(point.trial.settings, contest.pick.settings) or "the winner"
    changes = _changes(point.trial.settings, contest.tuned[point.label].given)
    return f"{point.label}: {changes or 'as written'}"


def _changes(settings: Mapping[str, Any], base: Mapping[str, Any]) -> str:
    return show_settings({key: value for key, value in settings.items() if base.get(key, ABSENT) != value})


def _heading(title: str, runs: Sequence[PlannedRun], repeats: int) -> Iterator[str]:
    slos = {run.slo.describe() for run in runs}
    means = f", on the means of {repeats} repeats" if repeats > 1 else ""
    yield bold(f"{title} within {slos.pop() if len(slos) == 1 else 'the SLO'}{means}")


def _bounded(runs: Sequence[PlannedRun]) -> list[str]:
    return list(dict.fromkeys(name for run in runs for name in run.slo.bounds))


def _load_columns(capacities: Sequence[Capacity]) -> Iterator[Column]:
    units = dict.fromkeys("concurrency" if capacity.is_closed else "req/s" for capacity in capacities)
    yield Column("", f"max {' or '.join(units)}", [capacity.load_text for capacity in capacities])
    gpus = [capacity.witness.figures["gpus"] for capacity in capacities]
    if max(gpus) > 1:
        yield Column("", "GPUs", list(map(str, gpus)))
        yield Column(
            "", "per GPU", _cells(c.load and c.load / n for c, n in zip(capacities, gpus, strict=True))
        )


def _figure_columns(names: Iterable[str], probes: Sequence[Probe | None]) -> Iterator[Column]:
    for name in names:
        yield Column("", name, _cells(probe.figures[name] if probe else None for probe in probes))


def _cells(values: Iterable[float | None]) -> list[str]:
    return ["-" if value is None else number(value) for value in values]


def _ranking(contest: Contest, sizings: Sequence[Sizing]) -> Iterator[str]:
    tuned = [contest.tuned[run.label] for run in contest.runs]
    columns = [
        Column("", "as written", [each.before.load_text for each in tuned]),
        *_load_columns([each.best.capacity for each in tuned]),
    ]
    if target := sizings[0].target_load:
        heading = f"GPUs for {contest.pick.capacity.show(float(f'{target:.3g}'))}"
        columns.append(Column("", heading, _cells(sizing.gpus_needed for sizing in sizings)))
    if sizings[0].cost_per_million_tokens:
        group = "Cost per million tokens"
        columns.append(Column(group, "output", _cells(s.cost_per_million_output_tokens for s in sizings)))
        columns.append(Column(group, "all", _cells(s.cost_per_million_tokens for s in sizings)))
    labels = [run.label for run in contest.runs]
    yield from table("run", labels, columns)
    yield ""
    texts = (
        f"{_changes(each.best.settings, each.given) or 'as written'}; {each.best.capacity.reason}"
        for each in tuned
    )
    yield from pairs(zip(labels, texts, strict=True), indent=2)


def _winner(contest: Contest, winner: PlannedRun, sizing: Sizing) -> Iterator[str]:
    capacity = contest.pick.capacity
    gpus = count(capacity.witness.figures["gpus"], "GPU")
    yield "\n" + bold(f"Winner: {winner.label}, at {capacity.show(capacity.load or 0)} on {gpus}")
    for flags in engine_flags(contest.best_run(winner)):
        yield wrap(f"For {flags.title}{flags.role and f', on the {flags.role} replicas'}:", "  ")
        yield f"    {printable(flags.text)}"  # On one line, to paste.
        if flags.left_over:
            yield wrap(f"Simulated, but not among these flags: {', '.join(flags.left_over)}.", "    ")
    if sizing.cost_per_million_tokens is None:
        yield "  For the cost per million tokens, give the price of a GPU for an hour with --price."
    if not contest.stresses:
        yield wrap(
            "Step times 10% off were not tried: that needs one kind of cost model, with a scale option.", "  "
        )
        return
    verdict = "survives" if all(stress.holds for stress in contest.stresses) else "DOES NOT survive"
    yield f"  It {verdict} step times 10% off:"
    yield from pairs(((f"10% {s.name}", _stress(s, contest)) for s in contest.stresses), indent=4)


def _stress(stress: Stress, contest: Contest) -> str:
    own, best = stress.capacity, stress.best.capacity
    carried = own.reason if own.load is None else f"carries {own.show(own.load)}"
    if stress.holds or best.load is None:
        return carried + ", within 5% of the best settings found for those step times" * stress.holds
    if stress.best_label == contest.runs[0].label:
        rival = f"with {_changes(stress.best.settings, contest.pick.settings)} it"
    else:
        settings = _changes(stress.best.settings, contest.tuned[stress.best_label].given)
        rival = f"{stress.best_label} {'with ' + settings if settings else 'as written'}"
    return f"{carried}, but {rival} carries {best.show(best.load)}"


def _front(contest: Contest) -> Iterator[str]:
    front = [point for point in contest.points if point.is_on_front or contest.is_winner(point)]
    if not front:
        return
    # Thinned evenly, but for those that pass.
    stride = -(-len(front) // _MAX_FRONT_ROWS)
    front = [point for index, point in enumerate(front) if index % stride == 0 or point.trial.probe.passes]
    labels = [point_name(contest, point) for point in front]
    probes = [point.trial.probe for point in front]
    verdicts = Column("", "SLO", ["met" if probe.passes else "MISSED" for probe in probes])
    yield "\n" + bold(
        "At the winner's load, the trade-off front: what no other settings tried beat in every figure"
    )
    yield from table("change", labels, [*_figure_columns(contest.axes, probes), verdicts])
