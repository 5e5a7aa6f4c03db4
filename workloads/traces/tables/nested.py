"""JSON whose requests lie deep inside it: GuideLLM's results, Weka's conversations and OpenTelemetry's spans.

Each function gives the requests within one value as flat records, or None if the value is of another kind.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic import ConfigDict, Field

from simkit.core.errors import InputError
from simkit.core.options import Options

Record = dict[str, Any]


def unnest(value: Record, place: str) -> tuple[list[Record] | None, list[str]]:
    """The records, and notes. `place` is the value's file and line."""
    try:
        if (records := _guidellm(value)) is not None:
            return records, list(_sampling_notes(value["benchmarks"]))
        records = _spans(value)
        return _weka(value, place) if records is None else records, []
    except InputError as error:
        raise InputError(str(error), place=place) from None
    except (AttributeError, TypeError, KeyError) as error:
        raise InputError(
            f"a part of this is missing or of the wrong kind ({error}). Export it again.", place=place
        ) from None


def _guidellm(report: Record) -> list[Record] | None:
    benchmarks = report.get("benchmarks")
    if not isinstance(benchmarks, list) or not any(
        isinstance(b, dict) and "requests" in b for b in benchmarks
    ):
        return None
    return [
        {"prompt_tokens": None, "output_tokens": None}
        | request
        | {
            "benchmark": number,
            "request_start_time": request.get("request_start_time", request.get("start_time")),
            "error": status != "successful",
        }
        for number, benchmark in enumerate(benchmarks, 1)
        for status in ("successful", "errored", "incomplete")
        for request in benchmark["requests"].get(status) or ()
    ]


def _sampling_notes(benchmarks: list[Record]) -> Iterator[str]:
    for number, benchmark in enumerate(benchmarks, 1):
        totals = benchmark.get("metrics", {}).get("request_totals") or benchmark.get("request_totals") or {}
        kept, total = len(benchmark["requests"].get("successful") or ()), int(totals.get("successful", 0))
        if kept < total:
            yield (
                f"GuideLLM saved only {kept:,} of the {total:,} requests of benchmark {number}, so their own "
                "times give too low a rate. Give the real one in `arrivals`, or save every request."
            )


_SPAN_HOLDERS = (
    *("resourceSpans", "scopeSpans", "resource_spans", "scope_spans", "spans"),
    *("instrumentationLibrarySpans", "batches", "data"),  # Early OTLP, Tempo and Jaeger.
)
_STARTS = ("startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime")
_MODEL_CALLS = (None, "chat", "text_completion", "generate_content", "generate")
_FAILED = (2, "2", "STATUS_CODE_ERROR", "ERROR", "Error")


def _spans(value: Record) -> list[Record] | None:
    if "attributes" in value and not value.keys().isdisjoint(_STARTS):
        return [value | _span(value, {})]
    return list(_spans_within(value, {})) or ([] if value.keys() & _SPAN_HOLDERS[:4] else None)


def _spans_within(value: Record, inherited: Record) -> Iterator[Record]:
    if isinstance(resource := value.get("resource"), dict):
        inherited = _attributes(resource.get("attributes"))
    for key in _SPAN_HOLDERS:
        for item in items if isinstance(items := value.get(key), list) else ():
            if not isinstance(item, dict):
                return
            if key != "spans":
                yield from _spans_within(item, inherited)
            elif not item.keys().isdisjoint(_STARTS):
                yield _span(item, inherited)


def _span(span: Record, inherited: Record) -> Record:
    record = inherited | _attributes(span.get("attributes", span.get("tags")))
    is_call = (
        record.get("gen_ai.operation.name") in _MODEL_CALLS
    )  # An agent's span repeats its calls' tokens.
    for name, former in (("input", "prompt"), ("output", "completion")):
        count = record.get(f"gen_ai.usage.{name}_tokens", record.get(f"gen_ai.usage.{former}_tokens"))
        record[f"gen_ai.usage.{name}_tokens"] = count if is_call else None
    if "operationName" in span:
        record["start_time_us"] = span.get("startTime")
        parent = next((each.get("spanID") for each in span.get("references") or ()), None)
    else:
        start = next(key for key in _STARTS if key in span)
        record[start] = span[start]
        parent = span.get("parentSpanId") or span.get("parent_span_id") or span.get("parent_id")
    ids = span["context"] if isinstance(span.get("context"), dict) else span
    trace = ids.get("traceId") or ids.get("trace_id") or ids.get("traceID")
    own = ids.get("spanId") or ids.get("span_id") or ids.get("spanID")
    status = span.get("status")
    code = status.get("code", status.get("status_code")) if isinstance(status, dict) else status
    record["span.name"] = span.get("name", span.get("operationName"))
    record["span.id"] = own and f"{trace}/{own}"
    record["span.parent"] = parent and f"{trace}/{parent}"
    record["error"] = code in _FAILED or record.get("error.type") or record.get("error") or span.get("error")
    return record


def _attributes(given: Any) -> Record:
    """OTLP writes a list of `{key, value: {intValue: "7"}}`, and the SDKs' own exporters a mapping."""
    if isinstance(given, dict):
        return given
    found = {}
    for each in given or ():
        value = each.get("value")
        found[each["key"]] = next(iter(value.values()), None) if isinstance(value, dict) else value
    return found


class _Entry(Options):
    """The times of a request or a sub-agent of a Weka conversation, in seconds."""

    model_config = ConfigDict(extra="ignore")

    t: float = Field(ge=0)
    api_time: float | None = Field(None, ge=0)
    think_time: float | None = None


class _Reply(NamedTuple):
    id: str
    end_s: float
    is_end_known: bool


def _weka(conversation: Record, place: str) -> list[Record] | None:
    entries = conversation.get("requests")
    if not (isinstance(entries, list) and "block_size" in conversation):
        return None
    if not all(isinstance(entry, dict) and entry.keys() & {"t", "in"} for entry in entries):
        return None
    is_shared = conversation.get("hash_id_scope") == "global"
    common = {"session_id": place, "hash_scope": None if is_shared else place, "in": None, "out": None}
    common |= {"id": conversation.get("id"), "block_size": conversation["block_size"]}
    records: list[Record] = []

    def walk(entries: list[Record], spawn_s: float, last: _Reply | None) -> _Reply | None:
        """Record one agent's requests, and return its last. Each waits for the latest reply that it needs."""
        times = [
            _Entry.parse({key: entry[key] for key in _Entry.model_fields if key in entry})
            for entry in entries
        ]
        # A sub-agent's times count from its own start in some files, and from the conversation's in others.
        origin_s = spawn_s if any(each.t < spawn_s - 1e-3 for each in times) else 0
        helpers: list[_Reply] = []
        for entry, each in zip(entries, times, strict=True):
            start_s = origin_s + each.t
            if "requests" in entry:
                helpers += filter(None, [walk(entry["requests"] or [], start_s, last)])
                continue
            awaited = [*filter(None, [last]), *(reply for reply in helpers if reply.end_s <= start_s)]
            record: Record = common | entry | {"t": start_s, "turn_id": f"{place}/{len(records)}"}
            if reply := max(awaited, key=lambda reply: reply.end_s, default=None):
                is_stated = each.think_time is not None and not reply.is_end_known
                pause_s = each.think_time if is_stated else start_s - reply.end_s
                record |= {"waits_for": reply.id, "think_s": max(pause_s or 0, 0)}
            records.append(record)
            last = _Reply(record["turn_id"], start_s + (each.api_time or 0), each.api_time is not None)
            helpers = [reply for reply in helpers if reply.end_s > start_s]
        return last

    walk(entries, 0, None)
    return records
