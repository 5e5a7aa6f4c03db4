"""Bounds set well above real use, so that a mistake is refused before it fills the memory."""

import os
import sys
from contextlib import suppress
from math import inf
from pathlib import Path

from simkit.core.clock import HORIZON, PS_PER_S
from simkit.core.errors import InputError, Key

MAX_REQUESTS = 100_000_000
MAX_TOKENS = 100_000_000
"""In one prompt or one output. Their sum then fits 31 bits with room."""
MAX_PRIORITY = 2**31 - 1
MAX_SECONDS = HORIZON // PS_PER_S
MAX_CLASSES = 1000
MAX_TITLE_LINES = 199
MAX_JSON_CHARS = 1 << 30
"""In one JSON document, or in one line of JSON Lines."""
BYTES_PER_REQUEST = 650
"""What a run takes at its peak, with its tables. `benchmarks.scaling` measures it."""
_BYTES_PER_VERIFICATION = 13
_BYTES_PER_PIPELINE_STEP = 135
_BYTES_PER_SLOT = 8
_BYTES_PER_HASH_ID = 40
"""A list's slot and a Python integer."""
_BYTES_AT_START = 200_000_000


def check_size(count: int, key: Key, hash_ids_each: float = 0) -> None:
    """Refuse a workload that has too many requests, for simkit or for this machine."""
    if count > MAX_REQUESTS:
        raise InputError(f"this makes {count:,} requests, and the limit is {MAX_REQUESTS:,}. Lower it.", key)
    each, memory = BYTES_PER_REQUEST + hash_ids_each * _BYTES_PER_HASH_ID, memory_bytes()
    if (needed := _BYTES_AT_START + count * each) > memory:
        most = float(f"{max(memory - _BYTES_AT_START, 0) // each:.2g}")
        raise InputError(
            f"a run of {count:,} requests needs about {needed / 1e9:,.1f} GB of memory, and there are "
            f"{memory / 1e9:,.1f} GB. Keep well under {most:,.0f} requests, and use `repeats` for more "
            "samples.",
            key,
        )


def check_prefixes(count: int, num_ids: int) -> None:
    """Generated lists of hash ids repeat a few integers, so only their slots count."""
    _check_fit(count, num_ids * _BYTES_PER_SLOT, "these prefixes", "conversations", ("num_requests",))


def check_verifications(count: int, num_verifications: float) -> None:
    """Under speculation, memory grows with the tokens as well as with the requests."""
    _check_fit(count, num_verifications * _BYTES_PER_VERIFICATION, "speculation", "outputs", ("workload",))


def check_pipeline_steps(count: int, num_steps: float) -> None:
    """A pipeline records each of its steps."""
    _check_fit(count, num_steps * _BYTES_PER_PIPELINE_STEP, "a pipeline", "outputs", ("workload",))


def _check_fit(count: int, more_bytes: float, cause: str, to_shorten: str, key: Key) -> None:
    needed = _BYTES_AT_START + count * BYTES_PER_REQUEST + more_bytes
    if needed > (memory := memory_bytes()):
        raise InputError(
            f"a run of {count:,} requests with {cause} needs about {needed / 1e9:,.1f} GB of memory, and "
            f"there are {memory / 1e9:,.1f} GB. Use fewer requests, or shorter {to_shorten}.",
            key,
        )


def memory_bytes() -> float:
    """The machine's memory, or less in a container or under `ulimit -v` or `-d`."""
    if sys.platform == "win32":
        return inf
    import resource

    limits = [
        os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        *(resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)),
    ]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):  # cgroups v2 and v1
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limit for limit in limits if limit > 0)


def too_many_rows(file: object) -> InputError:
    return InputError(f"{file} is over the limit of {MAX_REQUESTS:,} rows. Split it.")
