"""The options that say how to read a trace. A known format needs none."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, field_validator

from simkit.core.errors import InputError
from simkit.core.options import Options
from simkit.workloads.limits import MAX_SECONDS, MAX_TOKENS

TimeUnit = Literal["s", "ms", "us", "ns", "min", "h", "d"]
DateOrder = Literal["dmy", "mdy", "ymd"]
_Value = bool | int | float | str


def _check_source(source: Any) -> Any:
    paths = source if isinstance(source, list) else [source]
    if not paths or not all(isinstance(path, str) and path for path in paths):
        raise InputError(f"should be a file, a folder or a list of files, not {source!r:.80}.")
    return source


TraceSource = Annotated[str | list[str], BeforeValidator(_check_source)]


class Columns(Options):
    """The table's name for each column. Nested JSON keys are joined by dots, and "" means none."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    arrival: str | None = Field(None, description="When a request came: a date, or a number in `time_unit`.")
    prompt_tokens: str | None = Field(None, min_length=1, description="The length of its prompt.")
    output_tokens: str | None = Field(None, min_length=1, description="The length of its reply.")
    max_tokens: str | None = Field(None, description="The output limit that its client sent.")
    priority: str | None = Field(None, description="Its priority; smaller goes first.")
    deadline_ms: str | None = Field(None, description="Its latency budget, in milliseconds.")
    timeout_s: str | None = Field(None, description="When its client gives up, in seconds after sending.")
    hash_ids: str | None = Field(None, description="The ids of its prompt's blocks.")
    accepted: str | None = Field(None, description="The drafts accepted at each of its verifications.")
    session_id: str | None = Field(None, description="The session that it belongs to.")
    think_s: str | None = Field(None, description="Its pause after its session's last reply, in seconds.")
    class_name: str | None = Field(None, alias="class", description="The class that it is reported under.")


class ReadOptions(Options):
    columns: Columns | None = Field(None, description="The columns of a table in no known format.")
    time_unit: TimeUnit | None = Field(
        None, description="The unit of times that are numbers. Default: the header's or the format's."
    )
    decimal: Literal[".", ","] | None = Field(
        None, description="The decimal mark. Needed only if nothing in the file settles what 1,234 means."
    )
    date_order: DateOrder | None = Field(
        None, description="The order of day, month and year. Needed only if nothing in the file settles it."
    )
    hash_block_size: int | None = Field(
        None, ge=1, le=MAX_TOKENS, description="Prompt tokens per entry of `hash_ids`. Default: the format's."
    )
    where: dict[str, _Value | list[_Value]] | None = Field(
        None, description="Keep only the rows whose column has this value, or one of these."
    )
    scrape_interval_s: float | None = Field(
        None, gt=0, le=MAX_SECONDS, description="The time between two Prometheus scrapes."
    )
    extra_columns: list[str] | None = Field(
        None, description="Columns of your own, which policies read in `request.extra`."
    )

    @field_validator("where", mode="before")
    @classmethod
    def _check_values(cls, where: object) -> object:
        for name, wanted in where.items() if isinstance(where, dict) else ():
            if not all(
                isinstance(value, _Value) for value in (wanted if isinstance(wanted, list) else [wanted])
            ):
                raise InputError(f"should be a value or a list of values, not {wanted!r:.80}.", (str(name),))
        return where
