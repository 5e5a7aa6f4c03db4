"""Named length profiles: the percentiles of public traces, with their credit, in profiles.json."""

import json
from functools import cache
from importlib.resources import files
from typing import Any, Literal

import numpy as np

from simkit.core.workload import Floats

ProfileName = Literal["chat", "code", "summarization", "long_context", "agentic"]


@cache
def _table() -> Any:
    return json.loads(files(__package__).joinpath("profiles.json").read_text(encoding="utf-8"))


def profile_lengths(name: ProfileName, column: str, percentiles: Floats) -> Floats:
    """The profile's `prompt_tokens` or `output_tokens` at these percentiles."""
    lengths: Floats = np.interp(percentiles, _table()["percentiles"], _table()["profiles"][name][column])
    return lengths
