"""The `tune` section. Only the searches read it: `capacity`, `tune` and `plan`."""

from typing import Annotated, Any

from pydantic import Field, field_validator

from simkit.core.errors import InputError
from simkit.core.markers import Range
from simkit.core.options import Options

Price = Annotated[float, Field(gt=0, le=1e9)]


class TuneSettings(Options):
    """What `simkit tune` and `simkit plan` search, and how they size and price the answer."""

    ranges: dict[str, list[Any] | Range] = Field(
        {},
        description="Dotted keys, as in sweep, each with a list or {min, max}. "
        "For the policies that they apply to, they replace the built-in ranges.",
    )
    split: bool = Field(True, description="Search how a fleet's GPUs are split between prefill and decode.")
    target_load: float | None = Field(
        None, gt=0, le=1e12, description="The rate or concurrency to count GPUs for. Default: the workload's."
    )
    gpu_hour_price: Price | dict[str, Price] | None = Field(
        None, description="The price of one GPU for an hour, in any currency; or such prices by GPU name."
    )
    budget_s: float = Field(
        20,
        ge=0,
        le=1e6,
        description="Processor seconds in which to settle each answer, on more requests and seeds. "
        "0 searches the workload as it is written.",
    )

    @field_validator("ranges", mode="before")
    @classmethod
    def _parse_ranges(cls, ranges: object) -> object:
        if not isinstance(ranges, dict):
            return ranges
        parsed = {}
        for key, values in ranges.items():
            if not (
                isinstance(values, list) or (isinstance(values, dict) and values.keys() & {"min", "max"})
            ):
                example = "policy.max_num_seqs: [32, 64], or policy.max_num_seqs: {min: 16, max: 512}"
                raise InputError(f"give a dotted key with a list or a range, such as {example}.", (key,))
            try:
                parsed[key] = values if isinstance(values, list) else Range.parse(values)
            except InputError as error:
                raise error.under(key) from None
        return parsed
