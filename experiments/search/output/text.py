"""What `capacity` and `tune` print."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.config.slo import is_floor
from simkit.experiments.config.tree import ABSENT, show
from simkit.experiments.explain.wording import count, listing, number, printable
from simkit.experiments.search.load.capacity import Capacity
from simkit.experiments.search.load.curve import Probe
from simkit.experiments.search.tuning.contest import Contest, Point, Stress, is_gain
from simkit.experiments.search.tuning.flags import engine_flags
from simkit.experiments.search.tuning.sizing import Sizing, copies
from simkit.experiments.search.tuning.tasks import Tuned
from simkit.experiments.terminal.layout import Column, bold, pairs, table, wrap
from simkit.experiments.terminal.summary import naming, note_lines

_MAX_FRONT_ROWS = 12


def capacity_lines(runs: Sequence[PlannedRun], by_run: Mapping[str, Capacity]) -> Iterator[str]:
    capacities = [by_run[run.label] for run in runs]
    yield from heading("Highest load", runs)
    bests = [capacity.best for capacity in capacities]
    columns = [*_load_columns(capacities), *figure_columns(["output_throughput", *_bounded(runs)], bests)]
    yield from table("run", [run.label for run in runs], columns)
    yield from _basis(capacities)
    yield "\nWhat gave way:"
    yield from pairs(((label, capacity.reason) for label, capacity in by_run.items()), indent=2)
    yield from note_lines({label: capacity.notes for label, capacity in by_run.items()})


def tuning_lines(contests: Sequence[Contest], sizings: Mapping[str, Sizing]) -> Iterator[str]:
    for contest in contests:
        if contest is not contests[0]:
            yield ""
        yield from heading(f"Best settings{contest.title and ' for ' + contest.title}", contest.runs)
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


def pick_name(contest: Contest) -> str:
    """Words for the settings that lead the ranking."""
    return "the winner" if len(contest.ties) == 1 else f"{contest.runs[0].label} as tuned"


def point_name(contest: Contest, point: Point) -> str:
    """How it differs from the winner or, if it is another run, from that as written."""
    if point.label == contest.runs[0].label:
        return _changes(point.trial.settings, contest.pick.settings) or pick_name(contest)
    changes = _changes(point.trial.settings, contest.tuned[point.label].given)
    return f"{point.label}: {changes or 'as written'}"


def _changes(settings: Mapping[str, Any], base: Mapping[str, Any]) -> str:
    return show_settings({key: value for key, value in settings.items() if base.get(key, ABSENT) != value})


def heading(title: str, runs: Sequence[PlannedRun]) -> Iterator[str]:
    slos = {run.slo.describe() for run in runs}
    yield bold(f"{title} within {slos.pop() if len(slos) == 1 else 'the SLO'}")


def sample_text(probes: Iterable[Probe]) -> str:
    """What was simulated, as in "5 seeds of 2,000 to 9,000 requests"."""
    seeds, lengths = (
        sorted(set(each)) for each in zip(*((p.repeats, p.num_requests) for p in probes), strict=True)
    )
    return f"{_span(seeds, 'seed')} of {_span(lengths, 'request')}"


def command_lines(run: PlannedRun) -> Iterator[str]:
    for flags in engine_flags(run):
        yield wrap(f"For {flags.title}{flags.role and f', on the {flags.role} replicas'}:", "  ")
        yield f"    {printable(flags.text)}"  # On one line, to paste.
        if flags.left_over:
            yield wrap(f"Simulated, but not among these flags: {', '.join(flags.left_over)}.", "    ")
        if flags.remarks:
            yield wrap(" ".join(flags.remarks), "    ")


def flags_text(run: PlannedRun) -> str | None:
    """For a cell of a table."""
    return (
        "; ".join(f"{each.role}: {each.text}" if each.role else each.text for each in engine_flags(run))
        or None
    )


def _span(amounts: Sequence[int], noun: str) -> str:
    return f"{amounts[0]:,} to " * (len(amounts) > 1) + count(amounts[-1], noun)


def _basis(capacities: Sequence[Capacity]) -> Iterator[str]:
    shown = [capacity for capacity in capacities if capacity.ci95]
    if probes := [capacity.best for capacity in shown if capacity.best and capacity.is_random]:
        yield f"\N{PLUS-MINUS SIGN} is half the 95% confidence interval, from {sample_text(probes)}."
    if fixed := [capacity.run.label for capacity in shown if not capacity.is_random]:
        yield wrap(
            f"{f'For {naming(fixed)}, ' * bool(probes)}\N{PLUS-MINUS SIGN} allows for the search's step and "
            "for starting empty, but not for chance: every seed gives the same run."
        )


def _bounded(runs: Sequence[PlannedRun]) -> list[str]:
    return list(dict.fromkeys(name for run in runs for name in run.slo.bounds))


def _load_columns(capacities: Sequence[Capacity]) -> Iterator[Column]:
    units = dict.fromkeys("concurrency" if capacity.is_closed else "req/s" for capacity in capacities)
    yield Column("", f"max {' or '.join(units)}", [capacity.interval_text for capacity in capacities])
    gpus = [capacity.witness.figures["gpus"] for capacity in capacities]
    if max(gpus) > 1:
        yield Column("", "GPUs", list(map(str, gpus)))
        yield Column(
            "", "per GPU", _cells(c.load and c.load / n for c, n in zip(capacities, gpus, strict=True))
        )


def figure_text(column: str, value: Any) -> str:
    return "-" if value is None else f"{value:.2%}" if is_floor(column) else number(value)


def figure_columns(names: Iterable[str], probes: Sequence[Probe | None]) -> Iterator[Column]:
    for name in names:
        yield Column("", name, [figure_text(name, probe and probe.figures.get(name)) for probe in probes])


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
    yield from _basis([each.best.capacity for each in tuned])
    yield ""
    texts = (f"{_tuning(each)}; {each.best.capacity.reason}" for each in tuned)
    yield from pairs(zip(labels, texts, strict=True), indent=2)


def _tuning(tuned: Tuned) -> str:
    if not (changes := _changes(tuned.best.settings, tuned.given)):
        return "as written"
    capacity, before = tuned.best.capacity, tuned.before
    is_noise = (
        capacity.load and before.load and not is_gain(capacity, before, tuned.cost_before / tuned.best.cost)
    )
    return f"{changes} (no gain beyond noise)" if is_noise else changes


def _winner(contest: Contest, winner: PlannedRun, sizing: Sizing) -> Iterator[str]:
    capacity = contest.pick.capacity
    gpus = capacity.witness.figures["gpus"]
    carries = f"{capacity.show(capacity.load or 0)} on {count(gpus, 'GPU')}"
    if len(ties := contest.ties) > 1:
        yield "\n" + bold(f"No clear winner: {listing([run.label for run in ties])} are within noise")
        yield wrap(f"Any of them will do. {winner.label} carries {carries}.", "  ")
    else:
        yield "\n" + bold(f"Winner: {winner.label}, at {carries}")
    yield from command_lines(contest.best_run(winner))
    if sizing.cost_per_million_tokens is None:
        yield "  For the cost per million tokens, give the price of a GPU for an hour with --price."
    if not contest.stresses:
        yield wrap(
            "Step times 10% off were not tried: that needs one kind of cost model, with a scale option.", "  "
        )
        return
    yield "  If real steps are not as long as the simulated ones:"
    yield from pairs(((f"10% {s.name}", _stress(s, contest, sizing)) for s in contest.stresses), indent=4)


def _stress(stress: Stress, contest: Contest, sizing: Sizing) -> str:
    show_load = stress.capacity.show
    text = (
        f"These settings carry {show_load(stress.load)}"
        if stress.load
        else "These settings miss the SLO at any load"
    )
    if stress.load and sizing.target_load:
        gpus = copies(sizing.target_load, stress.load) * stress.capacity.witness.figures["gpus"]
        text += f", so the target needs {count(gpus, 'GPU')}"
    if stress.holds or stress.best_load is None:
        return f"{text}."
    if stress.best_label == contest.runs[0].label:
        rival = f"With {_changes(stress.best.settings, contest.pick.settings)} it"
    else:
        settings = _changes(stress.best.settings, contest.tuned[stress.best_label].given)
        rival = f"The run {stress.best_label}, {'with ' + settings if settings else 'as written'},"
    return f"{text}. {rival} carries {show_load(stress.best_load)}."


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
    load = contest.pick.capacity.show(contest.front_load)
    yield "\n" + bold(f"The trade-off front at {load}: what no other settings tried beat in every figure")
    yield from table("change", labels, [*figure_columns(contest.axes, probes), verdicts])
    if len(contest.runs) > 1:
        yield wrap(f"A row that names no run is {pick_name(contest)}, with that change.")
