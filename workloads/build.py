"""From settings to a workload: take or generate rows, time them, and settle their terms."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from simkit.core.clock import MAX_DAYS
from simkit.core.errors import InputError, Key
from simkit.core.workload import Workload
from simkit.workloads.inline import InlineTable
from simkit.workloads.limits import MAX_SECONDS, check_size
from simkit.workloads.public import is_public
from simkit.workloads.rows import EXTRA, Rows
from simkit.workloads.settings import WorkloadSettings
from simkit.workloads.terms import assign_classes, fill_terms, output_limits
from simkit.workloads.timing import class_of_each, cut, lasts, paced_streams, scaled, time_rows
from simkit.workloads.traces.loading import load_scrapes, load_table, load_trace, resolve, trace_files
from simkit.workloads.traces.options import TraceSource
from simkit.workloads.traces.scrapes import Scraped
from simkit.workloads.traces.selection import select
from simkit.workloads.traffic.arrivals import AllAtOnce, ClosedLoop, Paced, Recorded
from simkit.workloads.traffic.generate import generate
from simkit.workloads.traffic.lengths import Sampled


def build_workload(settings: WorkloadSettings, *, seed: int, folder: Path) -> Workload:
    """The requests that every policy faces. Paths count from `folder`, and errors' keys from `workload`."""
    rows = fill_terms(_timed_rows(settings, seed, folder), settings)
    max_tokens, max_tokens_rule = output_limits(rows, settings)
    columns = rows.columns
    return Workload(
        arrival_s=columns["arrival_s"],
        prompt_tokens=columns["prompt_tokens"],
        output_tokens=columns["output_tokens"],
        max_tokens=max_tokens,
        max_tokens_rule=max_tokens_rule,
        priority=np.nan_to_num(columns["priority"]).astype(np.int64) if "priority" in columns else None,
        deadline_ms=columns.get("deadline_ms"),
        timeout_s=columns.get("timeout_s"),
        session_id=columns.get("session_id"),
        class_index=columns.get("class_index"),
        class_names=rows.class_names,
        extra={name: columns[EXTRA + name] for name in settings.extra_columns or ()},
        hash_ids=columns["hash_ids"].tolist() if "hash_ids" in columns else None,
        hash_block_size=rows.hash_block_size,
        hashed_tokens=columns.get("hashed_tokens"),
        accepted=columns["accepted"].tolist() if "accepted" in columns else None,
        concurrency=settings.arrivals.concurrency if isinstance(settings.arrivals, ClosedLoop) else None,
        max_concurrency=dict(settings.arrivals).get("max_concurrency"),
        class_max_concurrency={
            rows.class_names.index(name): each.max_concurrency
            for name, each in settings.streams().items()
            if each.max_concurrency
        },
        follows=columns.get("follows"),
        think_s=np.nan_to_num(columns["think_s"]) if "think_s" in columns else None,
        notes=rows.notes,
    )


def source_rows(settings: WorkloadSettings, *, seed: int, folder: Path) -> Rows:
    """The rows before `arrivals` applies. Generated rows and files of lengths have no times yet."""
    if settings.trace is not None:
        if scraped := load_scrapes(settings.trace, folder, settings, "trace"):
            rows = scraped.rows(_scraped_count(scraped, settings), seed)
        else:
            rows = load_trace(settings.trace, folder, settings, "trace")
    elif settings.requests is not None:
        rows = load_table(InlineTable(settings.requests), settings, "requests")
    else:
        return _generate(settings, settings.num_requests or 0, seed, folder)
    return assign_classes(
        select(rows, settings.window, settings.repeat, settings.num_requests), settings, seed
    )


def input_files(settings: WorkloadSettings, folder: Path) -> dict[Key, Path]:
    """The files that the workload reads, by the key path that names them. A folder counts as a list.

    Public traces are left out: a name is pinned to its content, and means the same on any machine.
    """
    named: dict[Key, TraceSource] = {} if settings.trace is None else {("trace",): settings.trace}
    sources = named | dict(_sampled_traces(settings, ())) if settings.is_generated else named
    files: dict[Key, Path] = {}
    for key, source in sources.items():
        if isinstance(source, str) and is_public(source, folder):
            continue
        if isinstance(source, str) and not os.path.isdir(path := resolve(source, folder)):
            files[key] = path
        else:
            with suppress(InputError):  # Reading the trace says what is wrong, and where.
                files |= {(*key, index): path for index, path in enumerate(trace_files(source, folder))}
    return files


def own_load(settings: WorkloadSettings) -> float | None:
    """The concurrency, or the mean rate of all streams together. None if the settings do not say."""
    arrivals = settings.arrivals
    if isinstance(arrivals, ClosedLoop):
        return arrivals.concurrency
    rates = [each.mean_rate for each in paced_streams(settings).values()]
    if isinstance(arrivals, Recorded) and settings.has_shared_stream:
        return arrivals.rate and arrivals.rate + sum(rates)
    return sum(rates) or None


def with_load(settings: WorkloadSettings, load: float) -> WorkloadSettings:
    """The same requests at another mean rate, or a closed loop at another concurrency."""
    arrivals, own = settings.arrivals, own_load(settings)
    if isinstance(arrivals, AllAtOnce):
        raise InputError(
            "all_at_once has no load to vary. Use arrivals with a rate, such as {kind: poisson, rate: 4}, "
            "or {kind: closed_loop, concurrency: 32}.",
            ("arrivals", "kind"),
        )
    changes: dict[str, object] = {}
    if settings.duration_s and own:
        changes["duration_s"] = settings.duration_s * own / load
    try:
        if not settings.streams():
            key, value = ("concurrency", round(load)) if isinstance(arrivals, ClosedLoop) else ("rate", load)
            changes["arrivals"] = arrivals.parse(arrivals.model_dump() | {key: value})
        elif isinstance(arrivals, Recorded) and settings.has_shared_stream:
            raise InputError(
                "recorded times and a class's own arrivals have no one load to vary. Give a kind."
            )
        else:
            streams = scaled(paced_streams(settings), load)
            changes["arrivals"] = streams.get(None) or Recorded(
                max_concurrency=dict(arrivals)["max_concurrency"]
            )
            changes["classes"] = {
                name: each.model_copy(update={"arrivals": streams.get(name)})
                for name, each in (settings.classes or {}).items()
            }
    except InputError as error:
        raise error.under("arrivals") from None
    return settings.model_copy(update=changes)


def _sampled_traces(value: object, key: Key) -> Iterator[tuple[Key, TraceSource]]:
    if isinstance(value, Sampled):
        yield (*key, "path"), value.path
    elif isinstance(value, BaseModel | dict | list):
        for part, item in enumerate(value) if isinstance(value, list) else dict(value).items():
            yield from _sampled_traces(item, (*key, part))


def _timed_rows(settings: WorkloadSettings, seed: int, folder: Path) -> Rows:
    duration_s = settings.duration_s
    if settings.is_generated and duration_s:
        rows = cut(_generate_past(settings, duration_s, seed, folder), duration_s)
    else:
        rows = time_rows(source_rows(settings, seed=seed, folder=folder), settings, seed)
        if duration_s:
            if not lasts(rows, settings, duration_s):
                rows = rows.with_notes(
                    f"The rows end before duration_s, {duration_s:,g}. Set `repeat` for more."
                )
            rows = cut(rows, duration_s)
        check_size(len(rows), ("trace",) if settings.trace else ("num_requests",))
    _check_span(rows.columns["arrival_s"][-1])
    if isinstance(settings.arrivals, Paced) and not settings.has_shared_stream and settings.is_generated:
        rows = rows.with_notes("Every class has arrivals of its own, so the workload's rate has no effect.")
    return rows


def _scraped_count(scraped: Scraped, settings: WorkloadSettings) -> int | None:
    """Histograms can give any number of requests."""
    if settings.extra_columns:
        raise InputError("a scrape has no columns of your own. Remove this key.", ("extra_columns",))
    if scraped.rate is None and isinstance(settings.arrivals, Recorded) and settings.has_shared_stream:
        raise InputError(
            "one scrape gives the lengths, but not the rate. Give it, as in {kind: poisson, rate: 4}. Or "
            "scrape twice, and set `trace: [FIRST, SECOND]` and `scrape_interval_s`.",
            ("arrivals",),
        )
    count = settings.num_requests
    if settings.duration_s:
        expected = settings.duration_s * (own_load(settings) or scraped.rate or 0)
        count = round(expected + 6 * expected**0.5) + 10
    check_size(count or 0, ("duration_s" if settings.duration_s else "num_requests",))
    return count


def _generate_past(settings: WorkloadSettings, duration_s: float, seed: int, folder: Path) -> Rows:
    """Timed rows, of which some come after this time in every stream."""
    expected = sum(each.expected(duration_s) for each in paced_streams(settings).values())
    check_size(round(expected), ("duration_s",))
    count = round(1.05 * expected) + 1000
    while True:
        rows = time_rows(_draw(settings, count, seed, folder), settings, seed)
        if lasts(rows, settings, duration_s) or count > 20 * expected + 100_000:
            return rows
        count *= 2


def _generate(settings: WorkloadSettings, count: int, seed: int, folder: Path) -> Rows:
    possible = sum(each.expected(MAX_SECONDS) for each in paced_streams(settings).values())
    if possible and count > 1.1 * possible + 1000:  # Nearer the limit, the draws decide.
        _check_span(MAX_SECONDS * count / possible)
    check_size(count, ("num_requests",))
    return _draw(settings, count, seed, folder)


def _draw(settings: WorkloadSettings, count: int, seed: int, folder: Path) -> Rows:
    limit = settings.max_tokens if isinstance(settings.max_tokens, int) else None
    class_index = class_of_each(settings, count, seed)
    return generate(settings, settings.classes or {}, class_index, max_tokens=limit, seed=seed, folder=folder)


def _check_span(last_s: float) -> None:
    if not last_s <= MAX_SECONDS:
        raise InputError(
            f"the last request arrives after {last_s / 86_400:,.4g} days, and a run can last {MAX_DAYS}. "
            "Raise the rate, or keep fewer requests with `num_requests` or `window`. "
            "For a trace, check `time_unit`.",
            ("arrivals",),
        )
