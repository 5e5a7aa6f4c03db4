"""What the presets share besides scheduling: options that are really `kv_cache` keys, and sizing the pool."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import ClassVar, Self, cast

from simkit.core.deployment import Deployment
from simkit.core.errors import InputError
from simkit.core.policy import Policy
from simkit.core.specs.memory import MemoryPlan, plan_memory

MAX_BLOCK_SIZE = 65_536
MAX_POOL_TOKENS = 2**31
"""The bounds of the `kv_cache` keys, so that an error names the option that the user wrote."""

# The memory plan charges vLLM's sampler for every seat, which would cost thousands of seats many GiB.
_PROFILED_SEQS = 256


class Preset(Policy):
    kv_names: ClassVar[Mapping[str, str]] = {}
    """The options that are `kv_cache` keys under the engine's own names, each with its key."""

    _pool: Mapping[str, object] = {}

    def kv_options(self) -> Mapping[str, object]:
        given = {key: getattr(self, option) for option, key in self.kv_names.items()}
        return {**self._pool, **{key: value for key, value in given.items() if value is not None}}

    def sized(
        self, deployment: Deployment, kv_bytes: Callable[[MemoryPlan], float], is_chosen: bool, bound: str
    ) -> Self:
        """A copy whose pool is sized in the engine's own way, restated as `kv_cache` keys.

        `kv_bytes` gets the plan for the whole GPU. Unless `is_chosen` by an option, its result is only a
        default. `bound` names the option that caps the pool in tokens.
        """
        try:
            whole = plan_memory(deployment, 1.0)
        except InputError:
            whole = None  # if the pool needs a plan, sizing it reports the fault
        copy: Self = self.model_copy()
        most_tokens = getattr(self, bound)
        if most_tokens and (whole is None or most_tokens * whole.kv_bytes_per_token <= kv_bytes(whole)):
            block_size = {**self.kv_defaults, **self.kv_options()}["block_size"]
            copy._pool = pool_of(most_tokens, cast(int, block_size), bound)
        elif whole is not None:
            used = whole.weight_bytes + whole.activation_bytes + whole.non_torch_bytes + kv_bytes(whole)
            share = {"gpu_memory_utilization": min(max(round(used / whole.total_bytes, 4), 1e-4), 1.0)}
            if is_chosen:
                copy._pool = share
            else:
                vars(copy)["kv_defaults"] = {**self.kv_defaults, **share}
        return copy


def profiled(
    deployment: Deployment, seats: int | None, budget: int | None, engine: str | None = None
) -> Deployment:
    """The deployment, with the largest step that memory is set aside for."""
    return replace(
        deployment,
        engine=engine,
        max_num_seqs=min(seats or _PROFILED_SEQS, _PROFILED_SEQS),
        max_num_batched_tokens=budget or deployment.max_num_batched_tokens,
    )


def pool_of(num_tokens: int, block_size: int, option: str) -> Mapping[str, object]:
    """The `kv_cache` keys for a pool that `option` gives in tokens."""
    if num_tokens < block_size:
        raise InputError(f"this holds no block of {block_size} tokens. Raise it.", (option,))
    return {"block_size": block_size, "num_tokens": num_tokens}
