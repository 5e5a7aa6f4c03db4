"""The `workload` option of an experiment."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from simkit.core.errors import InputError, Key
from simkit.workloads.inline import Row
from simkit.workloads.limits import MAX_CLASSES, MAX_REQUESTS
from simkit.workloads.traces.options import ReadOptions
from simkit.workloads.traces.selection import Window
from simkit.workloads.traffic.arrivals import Arrivals, Recorded
from simkit.workloads.traffic.classes import Content, RequestClass, Terms
from simkit.workloads.traffic.lengths import Tokens, parse_tokens

_FOR_ROWS = ("where", "window", "repeat", "hash_block_size", "time_unit")
_FOR_FILES = ("columns", "decimal", "date_order")


class WorkloadSettings(ReadOptions, Terms, Content):
    """One source: `trace`, `requests`, or `num_requests` with `prompt_tokens` and `output_tokens`."""

    trace: str | None = Field(None, min_length=1, description="A trace file, or a public trace's name.")
    requests: list[Row] | None = Field(None, description="The requests, row by row.")
    num_requests: int | None = Field(
        None, ge=1, le=MAX_REQUESTS, description="How many requests to generate, or how many rows to keep."
    )
    arrivals: Arrivals = Field(
        default_factory=lambda: Recorded(rate=None),
        description="When requests are sent. Default: the rows' times.",
    )
    max_tokens: Tokens | Literal["exact", "context"] | None = Field(
        None,
        description="The output limit that clients send: a number, `exact` (each request's own length) or "
        "`context` (whatever fits). Default: the workload's longest output.",
    )
    classes: Annotated[dict[str, RequestClass], Field(min_length=1, max_length=MAX_CLASSES)] | None = Field(
        None, description="Named parts of the traffic, each with its own settings and results."
    )
    window: Window | None = Field(None, description="Keep only the rows that arrive in this stretch of time.")
    repeat: int | None = Field(None, ge=1, le=MAX_REQUESTS, description="Play the rows this many times over.")

    @field_validator("requests", mode="before")
    @classmethod
    def _check_rows(cls, rows: object) -> object:
        if rows is not None and not (isinstance(rows, list) and rows):
            example = "[{arrival_s: 0, prompt_tokens: 9, output_tokens: 5}]"
            raise InputError(f"should be a list of rows, such as {example}.")
        return rows

    @field_validator("max_tokens", mode="before")
    @classmethod
    def _parse_max_tokens(cls, value: object) -> object:
        is_rule = isinstance(value, bool) or value in (None, "exact", "context")
        return value if is_rule else parse_tokens(value, "exact or context")

    @field_validator("classes", mode="before")
    @classmethod
    def _name_classes(cls, classes: object) -> object:
        if isinstance(classes, dict):
            return {str(name): {} if each is None else each for name, each in classes.items()}
        return classes

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.trace is not None and self.requests is not None:
            raise InputError("a workload has one source. Remove this key or `trace`.", ("requests",))
        if self.is_generated:
            self._check_generated()
        else:
            self._check_recorded()
        if self.trace is None:
            self._refuse(_FOR_FILES, "this says how to read a file. Remove it, or name the file in `trace`.")
        return self

    @property
    def is_generated(self) -> bool:
        return self.trace is None and self.requests is None

    def contents(self) -> dict[Key, Content]:
        """The workload's own description of requests and each class's, by key path."""
        return {(): self, **{("classes", name): each for name, each in (self.classes or {}).items()}}

    def _check_generated(self) -> None:
        if self.num_requests is None:
            raise InputError(
                "a workload needs a source. Give `trace`, or `requests`, or `num_requests` with "
                "`prompt_tokens` and `output_tokens`."
            )
        for key, content in self.contents().items():
            for name in ("prompt_tokens", "output_tokens"):
                if (key or not self.classes) and not (getattr(content, name) or getattr(self, name)):
                    message = "this key is required; add a number, a distribution, or a profile such as chat."
                    raise InputError(message, (*key, name))
        if isinstance(self.arrivals, Recorded):
            raise InputError(
                "generated requests have no times of their own. Give a kind of arrivals, such as "
                "{kind: poisson, rate: 4}, {kind: closed_loop, concurrency: 32} or {kind: all_at_once}.",
                ("arrivals",),
            )
        self._refuse(
            _FOR_ROWS, "this applies to `trace` and `requests`, not to generated requests. Remove it."
        )

    def _check_recorded(self) -> None:
        source = "requests" if self.trace is None else "trace"
        for key, content in self.contents().items():
            for name in Content.model_fields:
                if getattr(content, name) is not None:
                    raise InputError(
                        f"this generates requests, but a workload has one source. Remove it or `{source}`. "
                        "(Generated requests can take a trace's lengths: {kind: trace, path: FILE}.)",
                        (*key, name),
                    )

    def _refuse(self, names: tuple[str, ...], message: str) -> None:
        for name in names:
            if getattr(self, name) is not None:
                raise InputError(message, (name,))
