"""Named random streams, so that changing one source of chance leaves the others' draws alone."""

import zlib

import numpy as np


def stream(seed: int, *names: str | int) -> np.random.Generator:
    """The generator for this seed and purpose, such as `stream(0, "arrivals")`."""
    return np.random.default_rng([seed, *(zlib.crc32(str(name).encode()) for name in names)])
