"""Gives rows their times: their own, the workload's arrivals, or their class's."""

import numpy as np

from simkit.core.errors import InputError
from simkit.core.streams import stream
from simkit.core.workload import Floats, Ints
from simkit.workloads.rows import Column, Rows
from simkit.workloads.settings import WorkloadSettings
from simkit.workloads.traffic.arrivals import ClosedLoop, Paced, Process, Recorded
from simkit.workloads.traffic.classes import deal

Streams = dict[str | None, Paced]
"""By class. The workload's own, which its other classes share, is under None."""


def paced_streams(settings: WorkloadSettings) -> Streams:
    """The streams that have a rate. If every class has its own, `arrivals: {rate}` scales their sum."""
    arrivals = settings.arrivals
    streams: Streams = dict(settings.streams().items())
    if settings.has_shared_stream:
        return streams | ({None: arrivals} if isinstance(arrivals, Paced) else {})
    return scaled(streams, arrivals.rate) if isinstance(arrivals, Recorded) and arrivals.rate else streams


def scaled(streams: Streams, rate: float) -> Streams:
    """The same mix, at this rate in all."""
    total = sum(each.mean_rate for each in streams.values())
    return {
        name: each.parse(each.model_dump() | {"rate": rate * (each.mean_rate / total)})
        for name, each in streams.items()
    }


def class_of_each(settings: WorkloadSettings, count: int, seed: int) -> Ints:
    """The classes of the first `count` requests to arrive."""
    if not settings.classes:
        return np.zeros(count, np.int64)
    if not settings.streams():
        return deal(settings.classes, count, seed)
    streams = paced_streams(settings)
    if settings.has_shared_stream and None not in streams:
        raise InputError(
            "the rows name no classes, so those without arrivals of their own need a rate here, such as "
            "{kind: poisson, rate: 4}.",
            ("arrivals",),
        )
    sizes = np.full(len(streams), count // len(streams) + 1)
    while True:
        times = [
            each.times(n, _draws(seed, name)) for (name, each), n in zip(streams.items(), sizes, strict=True)
        ]
        merged = np.concatenate(times)
        first = np.argsort(merged, kind="stable")[:count]
        is_used_up = [each[-1] <= merged[first[-1]] for each in times]
        if not any(is_used_up):
            break
        sizes[is_used_up] *= 2
    names = list(settings.classes)
    class_index = np.repeat([-1 if name is None else names.index(name) for name in streams], sizes)[first]
    if None in streams:
        class_index[class_index < 0] = deal(settings.classes, int((class_index < 0).sum()), seed)
    return class_index


def time_rows(rows: Rows, settings: WorkloadSettings, seed: int) -> Rows:
    """The rows in order of arrival. A later turn's time is nominal: the earliest that it could be sent."""
    root, thought_s = rows.chains() if "follows" in rows.columns else (slice(None), 0.0)
    start_s = np.zeros(len(rows))
    is_first = rows.get("follows") < 0
    streams = {**paced_streams(settings), None: settings.arrivals}
    for name, is_member in _members(rows, settings).items():
        arrivals, is_sent = streams[name], is_member & is_first
        if not is_sent.any():
            continue
        size = is_member.sum() / is_sent.sum()
        if isinstance(arrivals, Process):
            start_s[is_sent] = arrivals.times(int(is_sent.sum()), _draws(seed, name), size)
        else:
            start_s[is_sent] = _replay(rows, is_sent, arrivals, size)
    if isinstance(arrivals := settings.arrivals, ClosedLoop):
        thought_s = 0.0
        if arrivals.think_s:
            pauses = arrivals.pauses(len(rows), stream(seed, "client pauses"))
            rows = rows.with_columns(think_s=np.where(is_first, pauses, rows.get("think_s")))
    arrival_s = start_s[root] + thought_s
    return rows.with_columns(arrival_s=arrival_s).sorted_by(arrival_s)


def lasts(rows: Rows, settings: WorkloadSettings, duration_s: float) -> bool:
    """Whether every stream of timed rows still sends new requests after this time."""
    is_late = (rows.columns["arrival_s"] >= duration_s) & (rows.get("follows") < 0)
    return all((is_late & mask).any() for mask in _members(rows, settings).values() if mask.any())


def cut(rows: Rows, duration_s: float) -> Rows:
    """The requests that come before this time, and the later turns of their conversations."""
    kept = np.flatnonzero(rows.columns["arrival_s"][rows.chains()[0]] < duration_s)
    if not len(kept):
        first = rows.columns["arrival_s"][0]
        raise InputError(
            f"the first request comes after {first:,.4g} s. Raise this, or the rate.", ("duration_s",)
        )
    return rows.pick(kept)


def _members(rows: Rows, settings: WorkloadSettings) -> dict[str | None, Column]:
    """Which rows each stream sends."""
    members: dict[str | None, Column] = {}
    is_shared = np.ones(len(rows), bool)
    for name in settings.streams():
        members[name] = rows.columns["class_index"] == rows.class_names.index(name)
        is_shared &= ~members[name]
    return members | {None: is_shared}


def _draws(seed: int, name: str | None) -> np.random.Generator:
    return stream(seed, "arrivals") if name is None else stream(seed, name, "arrivals")


def _replay(rows: Rows, is_sent: Column, arrivals: Recorded, size: float) -> Floats:
    if "arrival_s" not in rows.columns:
        raise InputError(
            "the rows have lengths but no times. Give them arrivals, such as {kind: poisson, rate: 4} or "
            "{kind: all_at_once}. If a file has times under another name, set `columns: {arrival: NAME}`.",
            ("arrivals",),
        )
    try:
        return arrivals.rescale(rows.columns["arrival_s"][is_sent], size)
    except InputError as error:
        raise error.under("arrivals") from None
