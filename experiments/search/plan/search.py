"""The `plan` search, from an experiment to each GPU type's offer."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from simkit.core.errors import InputError, Key, suggest
from simkit.core.specs.loading import GPUS
from simkit.experiments.config.experiment import Experiment
from simkit.experiments.config.overrides import Overrides, apply_overrides
from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.config.source import ExperimentLike, read_source
from simkit.experiments.config.tree import get
from simkit.experiments.config.tune import TuneSettings
from simkit.experiments.execution.jobs import Job
from simkit.experiments.execution.workers import Workers
from simkit.experiments.search.load.curve import is_closed_loop
from simkit.experiments.search.output.plans import Plans
from simkit.experiments.search.plan.shape import Limits, is_of_shape
from simkit.experiments.search.plan.task import Order, find_offer
from simkit.experiments.search.planning import plan_search, run_searches, tune_settings, with_overrides
from simkit.experiments.search.tuning.knobs import spread
from simkit.experiments.search.tuning.sizing import target_load
from simkit.experiments.search.tuning.space import check_ranges, own_ranges

_PRICES = ("tune", "gpu_hour_price")
_ROOMY = [(1, 1), (8, 1), (4, 1), (2, 1), (8, 2), (8, 4)]
"""Tensor and pipeline sizes, of which one should hold any model."""


def read_to_plan(experiment: ExperimentLike, overrides: Overrides) -> Experiment:
    """The hardware is to be chosen, so it may be missing, or too small for the model."""
    try:
        return plan_search(experiment, overrides, keeps_loads=True)
    except InputError as error:
        settings = apply_overrides(read_source(experiment), overrides).settings
        prices, own = get(settings, _PRICES), get(settings, ("hardware", "gpu"))
        is_too_small = "does not fit" in error.message and isinstance(own, str)
        gpus = (
            [own]
            if is_too_small
            else prices
            if isinstance(prices, dict) and not settings.get("hardware")
            else ()
        )
        for gpu in gpus:
            for tensor, pipeline in _ROOMY:
                sizes = {"hardware.tensor_parallel_size": tensor, "hardware.pipeline_parallel_size": pipeline}
                try:
                    return plan_search(
                        experiment,
                        with_overrides(overrides, {"hardware.gpu": gpu, **sizes}),
                        keeps_loads=True,
                    )
                except InputError:
                    continue
        raise


def find_plans(experiment: Experiment, workers: Workers) -> Plans:
    settings = tune_settings(experiment)
    orders: dict[tuple[str, str | None], tuple[PlannedRun, Order]] = {}
    with experiment.source.locating():
        for run, ranges, held in own_ranges(experiment, settings):
            check_ranges(run, {name: key for name, key in ranges.items() if not is_of_shape(key)}, settings)
            limits = _limits(run, ranges, held, settings)
            order = Order(None, _load(run, settings), limits, experiment.repeats, settings.budget_s)
            orders |= {
                (run.label, gpu): (run, replace(order, gpu=gpu)) for gpu in _gpus(run, limits, settings)
            }
    jobs = {key: Job(partial(find_offer, order), run) for key, (run, order) in orders.items()}
    offers, errors = run_searches(experiment, jobs, workers)
    loads = {label: order.load for (label, _), (_, order) in orders.items()}
    return Plans(experiment, errors, offers, loads, settings.gpu_hour_price)


def _load(run: PlannedRun, settings: TuneSettings) -> float:
    if (load := target_load(run, settings)) is None:
        raise InputError(
            "the workload has no rate of its own. Give one here, or with --target.", ("tune", "target_load")
        )
    return max(round(load), 1) if is_closed_loop(run) else load


def _limits(run: PlannedRun, ranges: Mapping[str, Key], held: list[Key], settings: TuneSettings) -> Limits:
    lists = {key: [get(run.settings, key)] for key in held if is_of_shape(key)}
    for name, key in ranges.items():
        if key[-1] == "hardware":
            raise InputError("plan takes ranges of its keys, such as hardware.gpu.", ("tune", "ranges", name))
        if is_of_shape(key):
            given = settings.ranges[name]
            is_count = key[-1] == "replicas" and not isinstance(given, list)
            lists[key] = list(range(int(given.min), int(given.max) + 1)) if is_count else spread(given)  # type: ignore[union-attr]
            if key[-1] != "gpu" and not all(type(value) is int and value > 0 for value in lists[key]):
                raise InputError("give whole numbers from 1 up.", ("tune", "ranges", name))
    if ("hardware",) in held:
        lists["hardware", "gpu"] = [get(run.settings, ("hardware", "gpu"))]
    return Limits({key: settings.ranges[name] for name, key in ranges.items()}, held, lists, settings.split)


def _gpus(run: PlannedRun, limits: Limits, settings: TuneSettings) -> list[str | None]:
    """None stands for the run's own, where there is no list to choose from."""
    prices, pool = settings.gpu_hour_price, run.scenario().pools[0]
    own = pool.deployment.gpu and pool.deployment.gpu.name
    listed = limits.lists.get(("hardware", "gpu"))
    names = list(listed or (prices if isinstance(prices, Mapping) else ()))
    key = ("tune", "ranges", "hardware.gpu") if listed else _PRICES
    for name in names:
        if not isinstance(name, str) or (name != own and name not in GPUS):
            raise InputError(f"unknown GPU {name!r:.60}. {suggest(str(name), GPUS)}", key)
        if isinstance(prices, Mapping) and name not in prices:
            raise InputError(f"{name} has no price. Add it, or give one number for all GPUs.", _PRICES)
        if name != own and dict(pool.cost_model).get("path"):
            raise InputError(f"cost_model.path times only {own}, not {name}. Remove one of the two.", key)
    return [*names] or [own]
