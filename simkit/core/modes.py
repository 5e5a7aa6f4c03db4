"""Which ways of serving can be combined. What cannot is refused by name, and never ignored."""

from simkit.core.errors import InputError, Key
from simkit.core.pool import Pool

_SPECULATION, _OFFLOAD = ("speculative",), ("kv_cache", "offload_gib")
_RANKS, _STAGES = ("hardware", "data_parallel_size"), ("hardware", "pipeline_parallel_size")


def modes_of(pool: Pool) -> dict[Key, str]:
    """The ways of serving in use, by the key that turns each on."""
    deployment = pool.deployment
    every = {
        _SPECULATION: ("speculative decoding", deployment.speculation is not None),
        _RANKS: ("data-parallel attention", deployment.data_parallel_size > 1),
        _STAGES: ("pipeline parallelism", deployment.pipeline_parallel_size > 1),
        _OFFLOAD: ("offloaded KV", pool.kv_cache.offload_gib > 0),
    }
    return {key: name for key, (name, is_on) in every.items() if is_on}


def check_modes(pool: Pool, is_executed: bool = False) -> None:
    modes = modes_of(pool)
    for key, name in modes.items():
        if pool.policy.is_lockstep:
            mend = "Use an iteration-level policy, such as continuous, or remove this key."
            raise InputError(f"{name} does not work with lockstep batches. {mend}", key)
        if is_executed:
            raise InputError(f"real execution cannot run {name}. Remove this key.", key)
        if _STAGES in modes and key in (_SPECULATION, _RANKS):
            raise InputError(f"{name} cannot be simulated with pipeline parallelism. Keep one of them.", key)
    if _OFFLOAD in modes:
        _check_offload(pool)


def _check_offload(pool: Pool) -> None:
    settings, deployment = pool.kv_cache, pool.deployment
    if settings.kind != "paged" or not settings.enable_prefix_caching:
        mend = "Set enable_prefix_caching: true, or remove this key."
        raise InputError(f"offloaded KV needs a paged prefix cache. {mend}", _OFFLOAD)
    if deployment.model is None:
        raise InputError("what fits in host memory depends on the model. Name one.", _OFFLOAD)
    if deployment.gpu is None and settings.offload_gb_per_s is None:
        message = "without a GPU there is no host link to take this from. Give it, or name a GPU."
        raise InputError(message, ("kv_cache", "offload_gb_per_s"))
