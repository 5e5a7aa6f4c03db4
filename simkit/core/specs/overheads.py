"""How an engine sizes its pool: what it sets aside besides the weights."""

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class Overheads:
    """The figures are from vLLM's start-up reports on H100s. docs/memory.md says which."""

    sampler_bytes_per_logit: float
    runtime_gib: float
    """What libraries take outside torch."""
    communicator_gib: float
    """Buffers for collectives."""
    switch_communicator_gib: float
    """The same behind an NVLink switch."""
    is_itemised: bool
    """Whether each kind of layer's buffers, the rotary tables and the graphs' number are counted."""
    graphs: Literal["outside", "estimated", "measured"] = "outside"
    """Whether CUDA graphs go in the unused share, come out of the usable one, or are captured first."""
    pads_pages: bool = False
    """Whether all kinds of layer draw on pages of one size, in groups of equally many layers."""


SORTING_SAMPLER = Overheads(38.4, 0.13, 0.42, 0.42, is_itemised=False)
"""vLLM 0.11, whose sampler holds about ten 32-bit copies of the logits. Policies without their own use it."""

PIVOTING_SAMPLER = replace(
    SORTING_SAMPLER,
    sampler_bytes_per_logit=14.0,
    runtime_gib=0.25,
    switch_communicator_gib=1.82,
    is_itemised=True,
)
"""vLLM 0.19: the logits in 16 bits, and three 32-bit copies."""
