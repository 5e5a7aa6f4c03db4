"""The `requests` option: rows written in the experiment, or passed from Python."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
from pydantic import ConfigDict, Field, field_validator, model_validator

from simkit.core.errors import InputError
from simkit.workloads.rows import objects
from simkit.workloads.traces.tables.table import Chunk, Table, Wanted, plain
from simkit.workloads.traffic.classes import Terms
from simkit.workloads.traffic.lengths import Tokens


class Row(Terms):
    """One request."""

    model_config = ConfigDict(coerce_numbers_to_str=True, extra="allow")

    id: int | str | None = Field(None, description="Ignored: ids are positions in order of arrival.")
    arrival_s: float | None = Field(
        None, ge=0, description="When it is sent. Not needed with new `arrivals`."
    )
    prompt_tokens: Tokens = Field(description="The length of its prompt.")
    output_tokens: Tokens = Field(description="The length of its reply.")
    max_tokens: Tokens | None = Field(None, description="The output limit that its client sends.")
    hash_ids: list[Any] | None = Field(None, description="One id per `hash_block_size` prompt tokens.")
    accepted: list[Any] | None = Field(
        None, description="Under speculation, the drafts accepted at each verification. The list repeats."
    )
    session_id: int | str | None = Field(None, description="Equal for the requests of one session.")
    think_s: float | None = Field(
        None, ge=0, description="Send it this long after its session's last reply, in place of `arrival_s`."
    )
    class_name: str | None = Field(None, alias="class", description="The class that it is reported under.")

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, settings: Any) -> Any:
        return settings  # The workload does that, since it knows the `extra_columns`.

    @field_validator("id", "session_id", mode="before")
    @classmethod
    def _check_label(cls, label: object) -> object:
        if not isinstance(label, int | float | str | None):
            raise InputError(f"should be a number or a name, not {label!r:.80}.")
        return label


class InlineTable(Table):
    """The rows as a table, so that they are read as a trace in the project's own format is."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.title = "the list of requests"
        columns = {
            field.alias or name: [getattr(row, name) for row in rows]
            for name, field in Row.model_fields.items()
        }
        self._columns = {name: cells for name, cells in columns.items() if cells.count(None) < len(rows)}
        extras = [row.model_extra or {} for row in rows]
        for name in dict.fromkeys(chain.from_iterable(extras)):
            self._columns[name] = [extra.get(name) for extra in extras]
        self.names = list(self._columns)

    def chunks(self, wanted: Wanted) -> Iterator[Chunk]:
        cells = {plain(name): objects(cells) for name, cells in self._columns.items()}
        yield Chunk(cells, np.arange(len(self._columns["prompt_tokens"])))

    def error(self, message: str, position: int, column: str) -> InputError:
        return InputError(message, (position, self.spelling(column)))
