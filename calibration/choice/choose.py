"""Gives a rank the fastest kernels that pass their checks."""

import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from math import inf, prod

from simkit.calibration.choice.candidates import Candidates, find_candidates
from simkit.calibration.choice.trial import AttentionTrial, OperationTrial, Trials
from simkit.calibration.kernels.backends import PADDED, PER_SEQUENCE, REGIMES, Backend, Backends, Regime
from simkit.calibration.kernels.operations import Operations
from simkit.calibration.kernels.rank import Rank
from simkit.calibration.worker import Failure, InProcess, Lost, OutOfTime, Worker
from simkit.core.errors import InputError
from simkit.cost_models.profile.format import Origin

TRIAL_S = 90.0
"""A trial that takes longer has hung. It may have to compile its kernel first."""
FUSED, PLAIN = "Triton", "torch"

Trial = AttentionTrial | OperationTrial


def choose_kernels(rank: Rank, earlier: Origin | None = None, deadline: float = inf) -> Rank:
    """`earlier`'s kernels are kept if they still apply: a close race must not change them on the way.

    Raises `OutOfTime` at the deadline, which is on the clock of `time.monotonic`.
    """
    device = rank.device
    # A kernel that fails on a GPU may take the CUDA context with it.
    start = Worker if device.is_cuda else InProcess
    with closing(start(Trials(rank), device, TRIAL_S, deadline)) as worker:
        chooser = _Chooser(rank, worker)
        if not device.is_cuda:
            chooser.require(PER_SEQUENCE, REGIMES[:2])
            return rank
        candidates = find_candidates(rank)
        is_alike = earlier and (earlier.device, earlier.software) == (device.name, device.software())
        kept = chooser.keep(earlier, candidates) if earlier and is_alike else None
        chosen = kept or chooser.choose(candidates)
    if time.monotonic() >= deadline:
        # The last trial may have been cut off, which is no reason to pass its kernel over.
        raise OutOfTime
    return chosen


def refuse_padded(rank: Rank) -> None:
    regimes = [
        regime for regime, backend in zip(REGIMES, rank.backend.chosen, strict=True) if backend == PADDED
    ]
    if regimes:
        lines = [
            f"only padded attention works on {rank.device.name} for {', '.join(regimes)}. "
            "It copies the KV on every call, so the profile would be far slower than any engine.",
            *(f"  {note}" for note in rank.notes),
            "To get better, choose --dtype bf16 or fp16 on an Ampere GPU or newer, and install a CUDA build "
            "of torch for Linux, with a C compiler and Python's headers for Triton.",
            "To go on anyway, add --allow-padded-attention.",
        ]
        raise InputError("\n".join(lines))


class _Chooser:
    def __init__(self, rank: Rank, worker: Worker[Trial, float] | InProcess[Trial, float]) -> None:
        self._rank, self._worker = rank, worker
        self._failures: dict[tuple[str, str], dict[str, None]] = {}
        """By candidate and error, the work that it failed at."""
        self._fatal: set[str] = set()
        """Those that lost their process. A backend among them is not worth another."""

    def choose(self, candidates: Candidates) -> Rank:
        times = {regime: self._time(candidates.backends, regime) for regime in REGIMES}
        backends = _fastest(times)
        self.require(PADDED, [regime for regime in REGIMES if backends[regime] == PADDED])
        fused = [name for name in Operations._fields if self._can_fuse(candidates.fused, name)]
        races = [_describe_race(regime, times[regime]) for regime in REGIMES if len(times[regime]) > 1]
        return self._with(
            backends, candidates.fused, fused, [*races, *self._failure_notes(), *candidates.notes]
        )

    def keep(self, earlier: Origin, candidates: Candidates) -> Rank | None:
        by_name = {backend.name: backend for backend in (*candidates.backends, PADDED)}
        if not all(earlier.kernels.get(regime) in by_name for regime in REGIMES):
            return None
        backends = {regime: by_name[earlier.kernels[regime]] for regime in REGIMES}
        fused = [name for name in Operations._fields if earlier.kernels.get(name) == FUSED]
        if any(self._attend(backend, regime, False) is None for regime, backend in backends.items()):
            return None
        if not all(self._can_fuse(candidates.fused, name) for name in fused):
            return None
        return self._with(backends, candidates.fused, fused, earlier.kernel_notes)

    def require(self, backend: Backend, regimes: Sequence[Regime]) -> None:
        if any(self._attend(backend, regime, False) is None for regime in regimes):
            reasons = " ".join(self._failure_notes())
            raise InputError(
                f"no attention kernel works on {self._rank.device.name}. {reasons} Try another --dtype."
            )

    def _time(self, backends: Sequence[Backend], regime: Regime) -> dict[Backend, float]:
        times = {each: self._attend(each, regime, True) for each in backends if regime in each.regimes}
        return {backend: seconds for backend, seconds in times.items() if seconds is not None}

    def _attend(self, backend: Backend, regime: Regime, is_timed: bool) -> float | None:
        if backend.name in self._fatal:
            return None
        return self._try(backend.name, regime, AttentionTrial(backend, regime, is_timed))

    def _can_fuse(self, fused: Operations | None, name: str) -> bool:
        if fused is None:
            return False
        return self._try(f"The fused {FUSED} kernel", name, OperationTrial(fused, name)) is not None

    def _try(self, candidate: str, work: str, trial: Trial) -> float | None:
        try:
            return self._worker(trial)
        except Failure as failure:
            if isinstance(failure, Lost):
                self._fatal.add(candidate)
            self._failures.setdefault((candidate, str(failure)), {})[work] = None
            return None

    def _failure_notes(self) -> list[str]:
        return [
            f"{candidate} was passed over. It failed at {', '.join(works)}: {error.rstrip('.')}."
            for (candidate, error), works in self._failures.items()
        ]

    def _with(
        self,
        backends: Mapping[Regime, Backend],
        operations: Operations | None,
        fused: Sequence[str],
        notes: Sequence[str],
    ) -> Rank:
        kernels = [(regime, backends[regime].name) for regime in REGIMES]
        return replace(
            self._rank,
            backend=Backends(tuple(backends[regime] for regime in REGIMES)),
            operations=Operations(**{name: getattr(operations, name) for name in fused}),
            kernels=(*kernels, *((name, FUSED if name in fused else PLAIN) for name in Operations._fields)),
            notes=tuple(notes),
        )


def _fastest(times: Mapping[Regime, Mapping[Backend, float]]) -> dict[Regime, Backend]:
    """The best backend of each regime, under the one FlashAttention that does best over all of them."""

    def best_under(flash: str | None) -> dict[Regime, Backend]:
        return {
            regime: min((b for b in race if b.flash in (None, flash)), key=race.__getitem__, default=PADDED)
            for regime, race in times.items()
        }

    def cost(choice: Mapping[Regime, Backend]) -> tuple[int, float]:
        timed = [times[regime][backend] for regime, backend in choice.items() if backend != PADDED]
        return len(choice) - len(timed), prod(timed)

    flashes = dict.fromkeys([None, *(backend.flash for race in times.values() for backend in race)])
    return min(map(best_under, flashes), key=cost)


def _describe_race(regime: Regime, times: Mapping[Backend, float]) -> str:
    results = (
        f"{backend.name} {times[backend] * 1e6:,.0f} us" for backend in sorted(times, key=times.__getitem__)
    )
    return f"Attention of {regime}: {', '.join(results)}."
