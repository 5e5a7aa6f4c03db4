"""What `plan` gives."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.config.resolved import name_classes
from simkit.experiments.config.tree import Tree
from simkit.experiments.config.yaml_text import format_yaml
from simkit.experiments.execution.summary import labels
from simkit.experiments.explain.wording import count, listing, number
from simkit.experiments.results.tables import format_rows, to_frame
from simkit.experiments.search.load.curve import is_closed_loop
from simkit.experiments.search.output.findings import Findings, Row, aligned, figures_of
from simkit.experiments.search.output.rerun import as_experiment
from simkit.experiments.search.output.text import (
    command_lines,
    figure_columns,
    flags_text,
    heading,
    sample_text,
    show_settings,
)
from simkit.experiments.search.plan.task import Fleet, Offer
from simkit.experiments.search.tuning.contest import conditions
from simkit.experiments.search.tuning.costs import Prices
from simkit.experiments.search.tuning.sizing import token_costs
from simkit.experiments.terminal.layout import Column, bold, pairs, table, wrap
from simkit.experiments.terminal.summary import note_lines

if TYPE_CHECKING:
    import pandas as pd

    from simkit.experiments.plots.chart import Chart


class Entry(NamedTuple):
    run: PlannedRun
    gpu: str | None
    offer: Offer
    price: float
    """Of one GPU; 1 without prices."""

    @property
    def name(self) -> str:
        return self.gpu or "GPU"

    def cost(self, fleet: Fleet | None) -> float | None:
        return None if fleet is None else round(fleet.gpus * self.price, 9)

    @property
    def rank(self) -> tuple[float, float]:
        fleet = self.offer.fleet
        return (math.inf, 0) if fleet is None else (self.cost(fleet) or 0, fleet.probe.excess)


@dataclass(repr=False, eq=False)
class Plans(Findings):
    """The cheapest deployment of each GPU type."""

    name = "plan"
    endings = ("trials.csv", "best.yaml")

    offers: Mapping[tuple[str, str | None], Offer]
    """By label and GPU."""
    loads: Mapping[str, float]
    prices: Prices

    @property
    def runs(self) -> list[PlannedRun]:
        return [run for run in self.experiment.runs if any(label == run.label for label, _ in self.offers)]

    @property
    def rankings(self) -> dict[str, list[Entry]]:
        """For each set of swept conditions, the best of each GPU, cheapest first."""
        best: dict[str, dict[str | None, Entry]] = {}
        for entry in sorted(self._entries(), key=lambda entry: entry.rank):
            best.setdefault(conditions(entry.run), {}).setdefault(entry.gpu, entry)
        return {title: list(best[title].values()) for title in dict.fromkeys(map(conditions, self.runs))}

    @property
    def rows(self) -> list[Row]:
        return aligned(
            [self._row(entry, ranking[0]) for ranking in self.rankings.values() for entry in ranking]
        )

    @property
    def trials(self) -> "pd.DataFrame":
        """One row for each fleet simulated. A large one is first tried in part, at part of the load."""
        return to_frame(self._trial_rows())

    @property
    def tuned(self) -> Tree | None:
        """The winner's experiment, as it was confirmed, if there is one winner."""
        rankings = list(self.rankings.values())
        if len(rankings) != 1 or (fleet := rankings[0][0].offer.fleet) is None:
            return None
        return as_experiment(self.experiment, "planned", {fleet.run.label: fleet.run}, fleet.probe.repeats)

    def files(self) -> Mapping[str, str | None]:
        return {
            "trials.csv": format_rows(self._trial_rows()) or None,
            "best.yaml": None if (tuned := self.tuned) is None else format_yaml(name_classes(tuned)),
        }

    def chart(self) -> "Chart":
        from simkit.experiments.search.output.plots import plan_chart

        return plan_chart(self)

    def target(self, run: PlannedRun) -> str:
        load = self.loads[run.label]
        return f"{count(load, 'client')}" if is_closed_loop(run) else f"{number(load)} req/s"

    def lines(self) -> Iterator[str]:
        for index, (title, ranking) in enumerate(self.rankings.items()):
            yield from [""] * bool(index)
            yield from heading(
                f"Cheapest for {self.target(ranking[0].run)}{title and f' ({title})'}", [ranking[0].run]
            )
            if found := [entry for entry in ranking if entry.offer.fleet]:
                yield from self._table(found)
            yield from pairs((entry.name, entry.offer.reason) for entry in ranking if entry.offer.reason)
            yield from self._winner(found) if found else ["\nThere is no winner."]
        winners = (ranking[0] for ranking in self.rankings.values())
        yield from note_lines({f"{entry.run.label} on {entry.name}": entry.offer.notes for entry in winners})

    def _table(self, found: list[Entry]) -> Iterator[str]:
        fleets = [entry.offer.fleet for entry in found if entry.offer.fleet]
        columns = [Column("", "GPUs", [str(fleet.gpus) for fleet in fleets])]
        if self.prices is not None:
            columns.append(
                Column("", "per hour", [f"{entry.cost(entry.offer.fleet):,.2f}" for entry in found])
            )
        if len(self.runs) > 1:
            columns.append(Column("", "run", [entry.run.label for entry in found]))
        columns.append(Column("", "replicas", [fleet.describe() for fleet in fleets]))
        columns += figure_columns(found[0].run.slo.bounds, [fleet.probe for fleet in fleets])
        if any(entry.offer.is_slower_tried for entry in found):
            slower = [entry.offer.slower for entry in found]
            columns.append(Column("10% slower", "GPUs", [str(each.gpus) if each else "-" for each in slower]))
        yield from table("GPU", [entry.name for entry in found], columns)
        yield wrap(
            f"Each was simulated as the whole fleet, on {sample_text(fleet.probe for fleet in fleets)}."
        )

    def _winner(self, found: list[Entry]) -> Iterator[str]:
        entry, (fleet, slower) = found[0], (found[0].offer.fleet, found[0].offer.slower)
        assert fleet is not None
        price = "" if self.prices is None else f", at {entry.cost(fleet):,.2f} an hour"
        yield "\n" + bold(f"Winner: {fleet.gpus:,} x {entry.name}{price}")
        if equals := [each.name for each in found[1:] if each.rank[0] == entry.rank[0]]:
            yield wrap(f"It has more room within the SLO than {listing(equals)}, at the same cost.", "  ")
        yield wrap(show_settings(fleet.settings), "  Settings: ", 4)
        yield from command_lines(fleet.run)
        if self.prices is not None:
            output, both = map(number, token_costs(entry.cost(fleet) or 0, fleet.probe))
            yield wrap(
                f"A million output tokens cost {output}, and a million of prompts and outputs {both}.", "  "
            )
        if not entry.offer.is_slower_tried:
            yield wrap("Slower steps were not tried: that needs a cost model with a scale option.", "  ")
        elif slower is None:
            yield wrap(
                "If real steps are 10% slower, no fleet of this layout that was tried meets the SLO.", "  "
            )
        else:
            changes = {
                key: value for key, value in slower.settings.items() if fleet.settings.get(key) != value
            }
            undone = [
                key for key in fleet.settings if key.startswith("policy.") and key not in slower.settings
            ]
            words = [show_settings(changes), *(f"{key.removeprefix('policy.')} as written" for key in undone)]
            needs = f"it needs {count(slower.gpus, 'GPU')}, with {listing(list(filter(None, words)))}"
            yield wrap(
                f"If real steps are 10% slower, {needs if any(words) else 'it still meets the SLO'}.", "  "
            )

    def _entries(self) -> Iterator[Entry]:
        runs = {run.label: run for run in self.runs}
        for (label, gpu), offer in self.offers.items():
            price = self.prices[gpu or ""] if isinstance(self.prices, Mapping) else self.prices or 1
            yield Entry(runs[label], gpu, offer, price)

    def _row(self, entry: Entry, cheapest: Entry) -> Row:
        offer, fleet, is_priced = entry.offer, entry.offer.fleet, self.prices is not None
        cost = entry.cost(fleet) if is_priced else None
        per_token = token_costs(cost, fleet.probe) if fleet and cost else (None, None)
        return {
            **labels(entry.run, self.experiment.swept),
            "gpu": entry.gpu,
            "gpus": fleet and fleet.gpus,
            "cost_per_hour": cost,
            "winner": fleet is not None and entry.rank == cheapest.rank,
            "replicas": fleet and fleet.describe(),
            "settings": fleet and show_settings(fleet.settings),
            "flags": fleet and flags_text(fleet.run),
            "target_load": self.loads[entry.run.label],
            **figures_of(entry.run, fleet.probe if fleet else None),
            "cost_per_million_output_tokens": per_token[0],
            "cost_per_million_tokens": per_token[1],
            "gpus_slower": offer.slower and offer.slower.gpus,
            "cost_per_hour_slower": entry.cost(offer.slower) if is_priced else None,
            "num_requests": fleet and fleet.probe.num_requests,
            "repeats": fleet and fleet.probe.repeats,
            "reason": offer.reason,
            "simulations": offer.num_simulations,
        }

    def _trial_rows(self) -> list[Row]:
        return aligned(
            [
                labels(entry.run, self.experiment.swept)
                | {"gpu": entry.gpu, "settings": show_settings(settings), "load": probe.load}
                | {
                    "passes": probe.passes,
                    "overloaded": probe.figures["overloaded"],
                    **figures_of(entry.run, probe),
                }
                | {"num_requests": probe.num_requests, "repeats": probe.repeats}
                for entry in self._entries()
                for settings, probe in entry.offer.trials
            ]
        )
