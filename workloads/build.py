"""From settings to a workload: take or generate rows, time them, and settle their terms."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from simkit.core.clock import MAX_DAYS
from simkit.core.errors import InputError, Key
from simkit.core.streams import stream
from simkit.core.workload import Workload
from simkit.workloads.inline import InlineTable
from simkit.workloads.limits import MAX_SECONDS
from simkit.workloads.public import is_public
from simkit.workloads.rows import Rows
from simkit.workloads.settings import WorkloadSettings
from simkit.workloads.terms import assign_classes, fill_terms, output_limits
from simkit.workloads.traces.loading import load_table, load_trace, resolve
from simkit.workloads.traces.selection import select
from simkit.workloads.traffic.arrivals import AllAtOnce, Arrivals, ClosedLoop, Process, Recorded
from simkit.workloads.traffic.generate import generate
from simkit.workloads.traffic.lengths import Sampled


def build_workload(settings: WorkloadSettings, *, seed: int, folder: Path) -> Workload:
    """The requests that every policy faces. Paths count from `folder`, and errors' keys from `workload`."""
    rows = _time(source_rows(settings, seed=seed, folder=folder), settings.arrivals, seed)
    rows = fill_terms(rows, settings)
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
        hash_ids=columns["hash_ids"].tolist() if "hash_ids" in columns else None,
        hash_block_size=rows.hash_block_size,
        hashed_tokens=columns.get("hashed_tokens"),
        accepted=columns["accepted"].tolist() if "accepted" in columns else None,
        concurrency=settings.arrivals.concurrency if isinstance(settings.arrivals, ClosedLoop) else None,
        follows=columns.get("follows"),
        think_s=np.nan_to_num(columns["think_s"]) if "think_s" in columns else None,
        notes=rows.notes,
    )


def source_rows(settings: WorkloadSettings, *, seed: int, folder: Path) -> Rows:
    """The rows before `arrivals` applies. Generated rows and files of lengths have no times yet."""
    if settings.trace is not None:
        rows = load_trace(settings.trace, folder, settings, "trace")
    elif settings.requests is not None:
        rows = load_table(InlineTable(settings.requests), settings, "requests")
    else:
        limit = settings.max_tokens if isinstance(settings.max_tokens, int) else None
        count = settings.num_requests or 0
        return generate(settings, settings.classes or {}, count, max_tokens=limit, seed=seed, folder=folder)
    return assign_classes(
        select(rows, settings.window, settings.repeat, settings.num_requests), settings, seed
    )


def input_files(settings: WorkloadSettings, folder: Path) -> dict[Key, Path]:
    """The files that the workload reads, by the key path that names them.

    Public traces are left out: a name is pinned to its content, and means the same on any machine.
    """
    named = {} if settings.trace is None else {("trace",): settings.trace}
    sources = named | dict(_sampled_traces(settings, ())) if settings.is_generated else named
    return {key: resolve(source, folder) for key, source in sources.items() if not is_public(source, folder)}


def with_load(settings: WorkloadSettings, load: float) -> WorkloadSettings:
    """The same arrivals at another mean rate, or a closed loop at another concurrency."""
    arrivals = settings.arrivals
    if isinstance(arrivals, AllAtOnce):
        raise InputError(
            "all_at_once has no load to vary. Use arrivals with a rate, such as {kind: poisson, rate: 4}, "
            "or {kind: closed_loop, concurrency: 32}.",
            ("arrivals", "kind"),
        )
    change = {"concurrency": round(load)} if isinstance(arrivals, ClosedLoop) else {"rate": float(load)}
    try:
        return settings.model_copy(update={"arrivals": arrivals.parse(arrivals.model_dump() | change)})
    except InputError as error:
        raise error.under("arrivals") from None


def _sampled_traces(value: object, key: Key) -> Iterator[tuple[Key, str]]:
    if isinstance(value, Sampled):
        yield (*key, "path"), value.path
    elif isinstance(value, BaseModel | dict | list):
        for part, item in enumerate(value) if isinstance(value, list) else dict(value).items():
            yield from _sampled_traces(item, (*key, part))


def _time(rows: Rows, arrivals: Arrivals, seed: int) -> Rows:
    try:
        rows = _replay(rows, arrivals) if isinstance(arrivals, Recorded) else _send(rows, arrivals, seed)
    except InputError as error:
        raise error.under("arrivals") from None
    last_s = rows.columns["arrival_s"][-1]
    if not last_s <= MAX_SECONDS:
        raise InputError(
            f"the last request arrives after {last_s / 86_400:,.4g} days, and a run can last {MAX_DAYS}. "
            "Raise the rate, or keep fewer requests with `num_requests` or `window`. "
            "For a trace, check `time_unit`.",
            ("arrivals",),
        )
    return rows


def _replay(rows: Rows, arrivals: Recorded) -> Rows:
    if "arrival_s" not in rows.columns:
        raise InputError(
            "the rows have lengths but no times. Give them arrivals, such as {kind: poisson, rate: 4} or "
            "{kind: all_at_once}. If a file has times under another name, set `columns: {arrival: NAME}`."
        )
    return rows.with_columns(arrival_s=arrivals.rescale(rows.columns["arrival_s"]))


def _send(rows: Rows, arrivals: Process, seed: int) -> Rows:
    """Time the first turns. A later turn's nominal time is the earliest that it could be sent."""
    is_first = rows.get("follows") < 0
    num_sessions = int(is_first.sum())
    arrival_s = arrivals.times(num_sessions, stream(seed, "arrivals"), len(rows) / num_sessions)
    session = np.cumsum(is_first) - 1
    arrival_s = arrival_s[session]
    if isinstance(arrivals, ClosedLoop):
        if arrivals.think_s:
            pauses = arrivals.pauses(len(rows), stream(seed, "client pauses"))
            rows = rows.with_columns(think_s=np.where(is_first, pauses, rows.get("think_s")))
    elif num_sessions < len(rows):
        thought_s = np.nancumsum(rows.columns["think_s"])
        arrival_s += thought_s - thought_s[is_first][session]
    return rows.with_columns(arrival_s=arrival_s).sorted_by(arrival_s)
