"""The kernels that attend on a device. None is the fastest at every shape, so each regime has its own."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal, get_args

from torch import Tensor
from torch.nn.attention import activate_flash_attention_impl, restore_flash_attention_impl

from simkit.calibration.kernels import attention
from simkit.calibration.kernels.batch import Batch, Group

Regime = Literal["decodes", "short chunks", "medium chunks", "long chunks"]
REGIMES: tuple[Regime, ...] = get_args(Regime)

SHORT_CHUNK = 128
"""Up to here a chunk's queries cannot fill a GPU, unless its context is split."""
LONG_CHUNK = 1024
"""From this mean length, a call for each chunk costs little more than one call for all."""


def regime_of(group: Group) -> Regime:
    if group.max_queries == 1:
        return "decodes"
    if group.max_queries <= SHORT_CHUNK:
        return "short chunks"
    return "long chunks" if group.num_tokens >= LONG_CHUNK * len(group.spans) else "medium chunks"


@dataclass(frozen=True)
class Backend:
    name: str
    attend: attention.Attend
    flash: str | None = None
    """The FlashAttention that torch must route its operator to. A process has one at a time."""
    is_per_chunk: bool = False
    """It takes the sequences' places from the host, so a CUDA graph of it serves those places alone."""
    regimes: tuple[Regime, ...] = REGIMES

    def activate(self) -> None:
        if self.flash == "FA2":
            restore_flash_attention_impl(_raise_warn=False)
        elif self.flash:
            activate_flash_attention_impl(self.flash)


PER_SEQUENCE = Backend("SDPA per sequence", attention.per_sequence, is_per_chunk=True)
PADDED = Backend("SDPA padded", attention.padded)


@dataclass(frozen=True)
class Backends:
    """One for each regime, in their order."""

    chosen: tuple[Backend, ...]

    @classmethod
    def only(cls, backend: Backend) -> "Backends":
        return cls((backend,) * len(REGIMES))

    @property
    def name(self) -> str:
        return ", ".join(dict.fromkeys(backend.name for backend in self.chosen))

    def activate(self) -> None:
        for backend in set(self.chosen):
            backend.activate()

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, group: Group) -> Tensor:
        return self._for(group).attend(queries, keys, values, group)

    def graph_key(self, batch: Batch) -> Hashable:
        """Batches with equal keys can share a CUDA graph."""
        groups = [group for groups in batch.groups.values() for group in groups]
        return batch.shape, tuple(tuple(group.spans) for group in groups if self._for(group).is_per_chunk)

    def _for(self, group: Group) -> Backend:
        return self.chosen[REGIMES.index(regime_of(group))]
