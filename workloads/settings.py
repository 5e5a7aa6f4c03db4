"""The `workload` option of an experiment."""

from typing import Annotated, Literal, Self
from unicodedata import normalize

from pydantic import Field, ValidationInfo, field_validator, model_validator

from simkit.core.errors import InputError, Key, suggest
from simkit.workloads.inline import Row
from simkit.workloads.limits import MAX_CLASSES, MAX_REQUESTS, MAX_SECONDS
from simkit.workloads.traces.options import ReadOptions, TraceSource
from simkit.workloads.traces.selection import Window
from simkit.workloads.traffic.arrivals import Arrivals, ClosedLoop, Paced, Recorded
from simkit.workloads.traffic.classes import Content, RequestClass, Terms
from simkit.workloads.traffic.lengths import Tokens, parse_tokens

_FOR_ROWS = ("where", "window", "repeat", "hash_block_size", "time_unit", "extra_columns")
_FOR_FILES = ("columns", "decimal", "date_order", "scrape_interval_s")


def class_name(key: object) -> str:
    """With accents in the one form that a trace's classes are given."""
    name = normalize("NFC", str(key))
    try:
        name.encode()
    except UnicodeEncodeError:
        raise InputError(f"the class {name!r:.80} is not valid UTF-8. Rename it.") from None
    return name


class WorkloadSettings(ReadOptions, Terms, Content):
    """One source: `trace`, `requests`, or `num_requests` with `prompt_tokens` and `output_tokens`."""

    trace: TraceSource | None = Field(
        None, description="A file, a folder, a list of files, Prometheus scrapes, or a public trace's name."
    )
    requests: list[Row] | None = Field(None, description="The requests, row by row.")
    num_requests: int | None = Field(
        None, ge=1, le=MAX_REQUESTS, description="How many requests to generate, or how many rows to keep."
    )
    duration_s: float | None = Field(
        None, gt=0, le=MAX_SECONDS, description="In place of `num_requests`: how long requests keep coming."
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
    def _check_rows(cls, rows: object, info: ValidationInfo) -> object:
        if rows is not None and not (isinstance(rows, list) and rows):
            example = "[{arrival_s: 0, prompt_tokens: 9, output_tokens: 5}]"
            raise InputError(f"should be a list of rows, such as {example}.")
        valid = {*(field.alias or name for name, field in Row.model_fields.items())}
        valid.update(info.data.get("extra_columns") or ())
        for index, row in enumerate(rows or ()):
            for key in row if isinstance(row, dict) else ():
                if key not in valid:
                    mend = f"{suggest(str(key), valid)} List a column of your own in `extra_columns`."
                    raise InputError(f"unknown key. {mend}", (index, str(key)))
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
            if len(classes) > MAX_CLASSES:
                raise InputError(
                    f"there are {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. Merge some."
                )
            return {class_name(name): {} if each is None else each for name, each in classes.items()}
        return classes

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.trace is not None and self.requests is not None:
            raise InputError("a workload has one source. Remove this key or `trace`.", ("requests",))
        self._check_timing()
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

    def streams(self) -> dict[str, Paced]:
        """The arrivals of the classes that have their own."""
        classes = (self.classes or {}).items()
        return {name: each.arrivals for name, each in classes if isinstance(each.arrivals, Paced)}

    @property
    def has_shared_stream(self) -> bool:
        """Whether any requests come by the workload's own `arrivals`."""
        return not self.classes or len(self.streams()) < len(self.classes)

    def _check_timing(self) -> None:
        if self.duration_s is not None and self.num_requests is not None:
            raise InputError("this stands in place of `num_requests`. Remove one of them.", ("duration_s",))
        if isinstance(self.arrivals, Paced | Recorded):
            return
        if self.streams():
            raise InputError(
                "beside a class's own arrivals, these need a rate too, such as {kind: poisson, rate: 4}.",
                ("arrivals",),
            )
        if self.duration_s is not None:
            reason = (
                "how many requests a closed loop sends in that time depends on the policy, and every "
                "policy must face the same ones"
                if isinstance(self.arrivals, ClosedLoop)
                else "all_at_once takes no time"
            )
            raise InputError(f"{reason}. Give `num_requests` instead.", ("duration_s",))

    def _check_generated(self) -> None:
        if self.num_requests is None and self.duration_s is None:
            raise InputError(
                "a workload needs a source. Give `trace`, or `requests`, or `num_requests` (or "
                "`duration_s`) with `prompt_tokens` and `output_tokens`."
            )
        for key, content in self.contents().items():
            for name in ("prompt_tokens", "output_tokens"):
                if (key or not self.classes) and not (getattr(content, name) or getattr(self, name)):
                    message = "this key is required; add a number, a distribution, or a profile such as chat."
                    raise InputError(message, (*key, name))
        if isinstance(self.arrivals, Recorded) and self.has_shared_stream:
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
