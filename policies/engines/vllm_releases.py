"""The defaults and memory overheads of each release of vLLM, read from its source."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from simkit.core.deployment import Deployment
from simkit.core.specs.cache import CacheShape
from simkit.core.specs.memory import in_gib, longest_request_bytes
from simkit.core.specs.overheads import PIVOTING_SAMPLER, SORTING_SAMPLER, Overheads
from simkit.core.state.kv.settings import KVSettings

OLDEST, LATEST = "0.10.0", "0.35.0"


@dataclass(frozen=True)
class Release:
    """The defaults are those of 0.10."""

    overheads: Overheads
    block_size: int = 16
    gpu_memory_utilization: float = 0.9
    async_scheduling: bool = False
    scheduler_reserve_full_isl: bool = False
    caches_hybrid_prefixes: bool = False
    """By default."""
    has_blackwell_budget: bool = False


_PIVOTING = replace(PIVOTING_SAMPLER, pads_pages=True)
_CHANGES: dict[tuple[int, int], dict[str, Any]] = {
    (0, 14): {"async_scheduling": True},
    (0, 17): {"overheads": _PIVOTING},
    (0, 19): {"scheduler_reserve_full_isl": True},
    (0, 20): {"gpu_memory_utilization": 0.92, "overheads": replace(_PIVOTING, graphs="estimated")},
    (0, 26): {"caches_hybrid_prefixes": True},
    (0, 28): {"has_blackwell_budget": True},
    (0, 34): {
        "block_size": 64,
        "gpu_memory_utilization": 1.0,
        "overheads": replace(_PIVOTING, graphs="measured"),
    },
}


def release_number(version: object) -> tuple[int, int]:
    """Raises `ValueError` for anything but the text of a release from 0.10 on."""
    if not isinstance(version, str):
        raise ValueError(
            f'write it whole and in quotes, as in "0.20.0": as a number, {version} is ambiguous.'
        )
    if not (match := re.fullmatch(r"v?(\d{1,4})\.(\d{1,4})(?!\d)[\w.+-]*", version.strip(), re.ASCII)):
        raise ValueError(f'should be a release, such as "{LATEST}", not {version!r:.40}.')
    number = int(match[1]), int(match[2])
    if number < (0, 10):
        raise ValueError(f'{version} is before 0.10. Use kind: vllm_v0 for the old engine, or "0.10.0".')
    return number


def release(version: str) -> Release:
    number, found = release_number(version), Release(replace(SORTING_SAMPLER, pads_pages=True))
    for since, changes in _CHANGES.items():
        if number >= since:
            found = replace(found, **changes)
    return found


def counts_longest_requests(version: str) -> bool:
    """Whether the log gives the pool as so many requests of max_model_len."""
    return release_number(version) >= (0, 20) and not re.match(r"v?0\.20\.0", version.strip())


def start_up_caveats(
    version: str, deployment: Deployment, kv_cache: KVSettings, cache: CacheShape, kv_bytes: int | None
) -> Iterator[str]:
    """Where this release would start otherwise than the simulation does, or not at all."""
    model, context, number = deployment.model, deployment.max_model_len, release_number(version)
    if number > release_number(LATEST):
        yield f"vLLM {version} is newer than simkit, so it gets the defaults of {LATEST}."
    if (
        model
        and model.recurrent
        and kv_cache.enable_prefix_caching
        and not release(version).caches_hybrid_prefixes
    ):
        yield (
            f"Prefix caching is on. For a model with {model.recurrent.kind}, vLLM {version} turns it on only "
            "if asked: set enable_prefix_caching to false if your server does not ask."
        )
    if model and model.experts is None and deployment.data_parallel_size > 1:
        yield (
            "These ranks step together. Recent releases of vLLM run those of a model without experts apart: "
            f"for that, set fleet.replicas to {deployment.data_parallel_size} and data_parallel_size to 1."
        )
    if kv_cache.num_tokens and (cache.state_bytes or (cache.window and counts_longest_requests(version))):
        yield (
            f"kv_cache.num_tokens counts tokens in every layer that keeps KV, but for this model "
            f"vLLM {version} logs another count. Give its logged KV memory as kv_cache_memory_bytes instead."
        )
    if kv_bytes is not None and context and (needed := longest_request_bytes(deployment, cache)) > kv_bytes:
        tokens = kv_bytes // cache.block_bytes * cache.block_size
        size = f" It needs {in_gib(needed)}, and has {in_gib(kv_bytes)}." if model else ""
        yield (
            f"vLLM would not start: its KV pool of {tokens:,} tokens cannot hold one sequence of "
            f"max_model_len ({context:,}).{size} Lower max_model_len when you deploy."
        )
