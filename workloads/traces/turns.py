"""How recorded requests belong together: sessions, turns that wait for a reply, and spans within spans."""

from dataclasses import replace

import numpy as np

from simkit.core.errors import InputError
from simkit.core.workload import Ints
from simkit.workloads.limits import MAX_TOKENS
from simkit.workloads.rows import Column, Rows


def chain_sessions(rows: Rows) -> Rows:
    """Where each request names its parent, a session is all that descend from one request."""
    if not {"request_id", "parent_id"} <= rows.columns.keys():
        return rows
    own, parent = rows.columns["request_id"], rows.columns["parent_id"]
    root = np.arange(max(own.max(), parent.max()) + 1)
    is_child = np.isin(parent, own) & (parent >= 0) & (own >= 0)
    root[own[is_child]] = parent[is_child]
    for _ in range(len(root).bit_length()):
        root = root[root]
    return rows.with_columns(session_id=np.where(own < 0, -1, root[own]))


def pauses_from_ends(rows: Rows) -> Rows:
    """A benchmark's later turn paused from the end of the one before it. The rows are in time order."""
    before = _previous(rows.get("session_id"))
    arrival_s = rows.columns["arrival_s"]
    pause_s = arrival_s - (arrival_s + rows.columns["latency_s"])[before]
    is_later = (before >= 0) & (rows.columns["turn_index"] > 0) & (pause_s >= 0)
    return rows.with_columns(think_s=np.where(is_later, pause_s, np.nan)) if is_later.any() else rows


def link_turns(rows: Rows) -> Rows:
    """A row with a pause follows the request that it names, or else the row before it in its session."""
    if "think_s" not in rows.columns:
        return rows
    follows = _previous(rows.get("session_id"))
    if "waits_for" in rows.columns:
        own, awaited = rows.columns["turn_id"], rows.columns["waits_for"]
        place = np.full(max(own.max(), awaited.max()) + 2, -1)
        place[own] = np.arange(len(rows))
        follows = np.where(place[awaited] >= 0, place[awaited], follows)
    follows[np.isnan(rows.columns["think_s"])] = -1
    rows = rows.with_columns(think_s=np.where(follows < 0, np.nan, rows.columns["think_s"]))
    if (follows < 0).all():
        return rows
    rows = rows.with_columns(follows=follows)
    if "arrival_s" not in rows.columns:
        return rows
    root, thought_s = rows.chains()
    return rows.with_columns(arrival_s=rows.columns["arrival_s"][root] + thought_s)


def add_histories(rows: Rows, block: int) -> Rows:
    """Put all that was said before each later turn's new message, as AIPerf does when it sends it.

    A conversation whose hash ids show that its prompts already hold their history is left as it is.
    """
    if "follows" not in rows.columns:
        return rows
    prompt, output = rows.columns["prompt_tokens"].copy(), rows.columns["output_tokens"]
    hash_ids, hashed = rows.get("hash_ids").copy(), prompt.copy()
    conversations: dict[int, list[int]] = {}
    for row, root in enumerate(rows.chains()[0].tolist()):
        conversations.setdefault(root, []).append(row)
    own_id = max((max(ids) for ids in hash_ids if ids), default=0)
    first_id = own_id
    for turns in conversations.values():
        opening = hash_ids[turns[0]] or []
        if len(turns) == 1 or (opening and (hash_ids[turns[1]] or [None])[0] == opening[0]):
            continue
        opening = opening[: prompt[turns[0]] // block]
        hashed[turns] = np.cumsum(prompt[turns] + output[turns])
        prompt[turns] = hashed[turns] - output[turns]
        if prompt[turns[-1]] > MAX_TOKENS:
            raise InputError(f"a conversation grows past {MAX_TOKENS:,} tokens. Check the column session_id.")
        own_id += 1
        ids = opening + [own_id] * (-(-int(hashed[turns[-1]]) // block) - len(opening))
        for turn in turns:
            hash_ids[turn] = ids
    if own_id == first_id:
        return rows
    rows = rows.with_columns(prompt_tokens=prompt, hash_ids=hash_ids, hashed_tokens=hashed)
    return replace(rows, hash_block_size=block).with_notes(
        "As in AIPerf, a later turn's prompt is all that was said before it, plus its own input_length."
    )


def enclosing(own: Ints, spans: Ints, parents: Ints) -> Column:
    """Which of the spans `own` have another of them beneath. `spans` and `parents` are the whole tree's."""
    parent_of = np.full(max(spans.max(), parents.max()) + 2, -1)
    parent_of[spans] = np.where(parents == spans, -1, parents)
    parent_of[-1] = -1
    is_above = np.zeros(len(parent_of), bool)
    level = own
    while len(level := np.unique(parent_of[level])):
        level = level[(level >= 0) & ~is_above[level]]
        is_above[level] = True
    return is_above[own]


def _previous(session_id: Ints) -> Ints:
    """For each row, the one before it in its session, or -1."""
    order = np.argsort(session_id, kind="stable")
    is_later = (session_id[order[1:]] == session_id[order[:-1]]) & (session_id[order[1:]] >= 0)
    before = np.full(len(order), -1)
    before[order[1:][is_later]] = order[:-1][is_later]
    return before
