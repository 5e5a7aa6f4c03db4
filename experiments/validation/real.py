"""Simulates each run of an experiment, then executes it on a real decoder, and compares the two."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from simkit.calibration.requirement import require_torch
from simkit.core.disturbances import Fault
from simkit.core.errors import InputError
from simkit.core.modes import check_modes
from simkit.core.pool import Pool
from simkit.core.run import Run
from simkit.core.scenario import Scenario
from simkit.core.simulation import simulate
from simkit.core.specs.model import Model
from simkit.cost_models.profile.format import Origin
from simkit.cost_models.profile.profiled import Profiled
from simkit.experiments.config.experiment import Experiment
from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.execution.meter import Meter
from simkit.experiments.validation.errors import Comparison

if TYPE_CHECKING:
    from simkit.calibration.execution.decoder import Decoder
    from simkit.calibration.kernels.device import Device
    from simkit.calibration.kernels.rank import Rank


def validate_real(
    experiment: Experiment,
    device: str | None = None,
    progress: bool = False,
    salvage: Callable[[Comparison], None] | None = None,
) -> Comparison:
    """Without `device`, the runs execute on the kind of device that their costs describe.

    If a run fails or is interrupted, `salvage` gets the comparison of those before it.
    """
    for run in experiment.runs:
        with _locating(experiment, run):
            for pool in run.scenario().pools:
                check_modes(pool, is_executed=True)
    require_torch()
    ranks: dict[str, Rank] = {}
    chosen: dict[Rank, Rank] = {}
    for run in experiment.runs:
        with _locating(experiment, run):
            ranks[run.label] = _open_rank(_as_executed(run.scenario()).pools[0], device, chosen)
    machines = ", ".join(dict.fromkeys(rank.device.name for rank in ranks.values()))
    comparison = Comparison(f"{experiment.name}: simulated against real execution on {machines}")
    if experiment.repeats > 1:
        comparison.notes.append(f"Only the first of the {experiment.repeats} repeats was executed.")
    meter = Meter(len(experiment.runs), sum(run.num_requests for run in experiment.runs), progress)
    runner = _Runner(meter)
    try:
        for run in experiment.runs:
            with _locating(experiment, run):
                scenario = _as_executed(run.scenario())
                simulated, real = simulate(scenario), runner.execute(scenario, ranks[run.label])
            meter.finish_job(run.num_requests)
            comparison.add(run.label, real.summary, simulated.summary)
            comparison.requests[run.label] = real.requests, simulated.requests
            notes = [*_mismatches(scenario.pools[0], ranks[run.label]), *simulated.notes, *real.notes]
            comparison.notes = list(dict.fromkeys([*comparison.notes, *notes]))
    except BaseException:
        meter.close()
        if salvage and comparison.errors:
            left = [run.label for run in experiment.runs if run.label not in comparison.requests]
            comparison.notes.append(f"These runs did not finish: {', '.join(left)}.")
            salvage(comparison)
        raise
    meter.close()
    if not comparison.errors:
        raise InputError("no request completed, so there is nothing to compare. `simkit run` says why.")
    return comparison


class _Runner:
    """Runs of one model share its weights."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._decoder: Decoder | None = None

    def execute(self, scenario: Scenario, rank: "Rank") -> Run:
        from simkit.calibration.execution.executor import TorchExecutor, load_decoder

        rank.activate()
        if self._decoder is None or self._decoder.rank != rank:
            self._decoder = None
            self._decoder = load_decoder(rank)
        with closing(TorchExecutor(self._decoder, scenario.pools[0].kv_capacity_tokens)) as executor:
            real = simulate(replace(scenario, executor=executor), self._meter.show)
        return replace(real, notes=executor.notes)


def _as_executed(scenario: Scenario) -> Scenario:
    """The scenario, priced with the decoder's overhead in place of a serving engine's."""
    pool = scenario.pools[0]
    if len(scenario.replica_pools) > 1:
        raise InputError("real execution has one device, and so one replica. Remove this.", ("fleet",))
    if pool.deployment.num_gpus > 1:
        message = "real execution has one device. Set this to 1."
        raise InputError(message, ("hardware", "tensor_parallel_size"))
    if any(isinstance(disturbance, Fault) for disturbance in scenario.disturbances):
        raise InputError("real execution cannot bring about faults. Remove them.", ("disturbances",))
    if not isinstance(pool.cost_model, Profiled):
        return scenario
    cost_model = pool.cost_model.model_copy(update={"engine": "torch"}).bind(pool.deployment)
    return replace(scenario, pools=(replace(pool, cost_model=cost_model),))


def _open_rank(pool: Pool, name: str | None, chosen: dict["Rank", "Rank"]) -> "Rank":
    """With the kernels that the profile timed, if it is of this machine. `chosen` keeps each choice made."""
    from simkit.calibration.choice.choose import choose_kernels
    from simkit.calibration.kernels.rank import open_rank

    rank = open_rank(_model(pool), 1, _open_device(pool, name))
    if rank not in chosen:
        chosen[rank] = choose_kernels(rank, _origin(pool))
    return chosen[rank]


def _model(pool: Pool) -> Model:
    if pool.deployment.model is None:
        raise InputError("real execution needs a model. Name a small one, such as smollm2-135m.", ("model",))
    return pool.deployment.model


def _open_device(pool: Pool, name: str | None) -> "Device":
    """Set up as it was when the profile was measured."""
    from simkit.calibration.kernels.device import reopen_device

    origin, gpu = _origin(pool), pool.deployment.gpu
    if name is not None:
        return reopen_device(name, origin.software if origin else {})
    kind = origin.device_type if origin else "cuda" if gpu and gpu.compute_capability else None
    try:
        return reopen_device(kind, origin.software if origin else {})
    except InputError:
        raise InputError(
            "this experiment prices the steps of a GPU, and torch finds none here. "
            "Run `simkit calibrate` on this machine and give its profile as the cost_model, "
            "or compare with a recorded run by --measured."
        ) from None


def _origin(pool: Pool) -> Origin | None:
    return pool.cost_model.profile.origin if isinstance(pool.cost_model, Profiled) else None


def _mismatches(pool: Pool, rank: "Rank") -> Iterator[str]:
    origin, name = _origin(pool), pool.cost_model.describe()
    yield from (note for note in rank.notes if origin is None or note not in origin.kernel_notes)
    mend = "For a fair comparison, run `simkit calibrate` here and use its profile."
    if origin is None:
        yield f"{name} is not a profile of this machine. {mend}"
    elif origin.device != rank.device.name:
        yield f"{name} describes {origin.device}, and the steps ran on {rank.device.name}. {mend}"
    elif (origin.software, origin.kernels) != (rank.device.software(), dict(rank.kernels)):
        yield f"{name} was measured with other software or kernels than ran the steps. {mend}"


@contextmanager
def _locating(experiment: Experiment, run: PlannedRun) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise (error if error.key == ("--device",) else experiment.locate(error, run)) from None
