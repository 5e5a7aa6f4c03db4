"""The ways to split one replica over GPUs, and a KV pool that follows the hardware."""

from collections.abc import Iterator
from typing import NamedTuple, Self

from simkit.core.deployment import Deployment
from simkit.core.errors import InputError
from simkit.core.pool import Pool
from simkit.core.specs.gpu import GPU
from simkit.core.state.kv.settings import SIZE_KEYS
from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.config.tree import Tree
from simkit.experiments.search.tuning.flags import engine_flags

_POWERS = (1, 2, 4, 8, 16, 32)
_WIDEST_TENSOR = 8


class Layout(NamedTuple):
    """Its fields are keys of `hardware`."""

    tensor_parallel_size: int = 1
    pipeline_parallel_size: int = 1
    data_parallel_size: int = 1
    expert_parallel_size: int = 1

    @classmethod
    def of(cls, deployment: Deployment) -> Self:
        return cls(*(getattr(deployment, name) for name in cls._fields))

    @property
    def num_gpus(self) -> int:
        return self.tensor_parallel_size * self.pipeline_parallel_size * self.data_parallel_size

    def settings(self, section: str, present: "Layout") -> Tree:
        """By dotted key, the sizes that differ from the present ones."""
        sizes = zip(self._fields, self, present, strict=True)
        return {f"{section}.{name}": size for name, size, now in sizes if size != now}

    def describe(self) -> str:
        """As in "TP 2, PP 2"."""
        sizes = zip(("TP", "PP", "DP", "EP"), self, strict=True)
        return ", ".join(f"{name} {size}" for name, size in sizes if size > 1) or "TP 1"


def layouts(pool: Pool, gpu: GPU | None) -> list[Layout]:
    """The present one first, then the usual ones from the smallest. Some will not fit the model."""
    model, present = pool.deployment.model, Layout.of(pool.deployment)
    if model is None or gpu is None or not pool.cost_model.needs_hardware:
        return [present]
    node = min(pool.deployment.gpus_per_node or gpu.gpus_per_node, _WIDEST_TENSOR)
    tensors = [size for size in _POWERS if size <= node and model.can_split(size)]
    found = [Layout(tp, pp) for pp in (1, 2) for tp in tensors]
    found += [Layout(tp, 4) for tp in (1, tensors[-1])]
    if model.num_active_params < model.num_params:
        found += [Layout(tp, expert_parallel_size=tp) for tp in tensors[1:]]
        found += [Layout(1, 1, dp, dp) for dp in _POWERS[1:]]
    return list(dict.fromkeys([present, *sorted(found, key=lambda layout: layout.num_gpus)]))


def can_launch(run: PlannedRun, changed: PlannedRun) -> bool:
    """False if a change needs a way of serving that the engine's command has no flag for."""
    modes = (*Layout._fields[1:], "speculative")

    def missing(each: PlannedRun) -> set[str]:
        return {text.partition("=")[0] for flags in engine_flags(each) for text in flags.left_over}

    return not (missing(changed) - missing(run)).intersection(modes)


def unpinning(run: PlannedRun) -> Tree:
    """The settings to clear if the KV pool is given outright, since it would not follow other hardware."""
    pool = run.scenario().pools[-1]
    if pool.memory or not (pool.deployment.model and pool.deployment.gpu and pool.cost_model.needs_hardware):
        return {}
    given = run.settings.get("kv_cache") or {}
    return dict.fromkeys([*(f"kv_cache.{key}" for key in SIZE_KEYS if given.get(key)), *_sizing_options(run)])


def _sizing_options(run: PlannedRun) -> Iterator[str]:
    def sizes(each: PlannedRun) -> list[object]:
        return [each.scenario().pools[-1].policy.kv_options().get(key) for key in SIZE_KEYS]

    for name in (f"policy.{name}" for name, value in run.settings["policy"].items() if type(value) is int):
        try:
            if any(sizes(run)) and not any(sizes(run.with_settings({name: None}))):
                yield name
        except InputError:
            continue  # This option cannot be left out.
