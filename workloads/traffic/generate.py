"""Generates requests: classes of sessions, where a lone request is a session of one turn."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from simkit.core.errors import InputError, Key
from simkit.core.streams import stream
from simkit.core.workload import Ints
from simkit.workloads.limits import MAX_TOKENS
from simkit.workloads.rows import Rows, join
from simkit.workloads.traffic.classes import Content, Conversation, RequestClass, deal
from simkit.workloads.traffic.lengths import Draw, Lengths, draw_lengths
from simkit.workloads.traffic.prefixes import name_prefixes


def generate(
    shared: Content,
    classes: Mapping[str, RequestClass],
    count: int,
    *,
    max_tokens: int | None,
    seed: int,
    folder: Path,
) -> Rows:
    """Requests without times, in the order that their sessions start. A session's turns are adjacent."""
    mix = classes or {"": RequestClass.parse({})}
    class_index = deal(mix, count, seed)
    parts = []
    for index, (name, own) in enumerate(mix.items()):
        slots = np.flatnonzero(class_index == index)
        if len(slots):
            maker = _ClassMaker(
                name, index, own, shared, own.max_tokens or max_tokens or MAX_TOKENS, seed, folder
            )
            parts.append(maker.make(slots))
    rows = join(parts)
    rows = rows.sorted_by(rows.columns["slot"])
    if "session_id" in rows.columns:
        session_id = rows.columns["session_id"]
        is_later_turn = (session_id >= 0) & (session_id == np.concatenate([[-1], session_id[:-1]]))
        rows = rows.with_columns(follows=np.where(is_later_turn, np.arange(count) - 1, -1))
    if rows.columns["prompt_tokens"].max() > MAX_TOKENS:
        raise InputError(
            f"a prompt grows past the limit of {MAX_TOKENS:,} tokens. Use fewer or shorter turns."
        )
    if classes:
        rows = rows.with_columns(class_index=class_index[rows.columns["slot"]])
    return name_prefixes(replace(rows, class_names=tuple(classes)))


@dataclass(frozen=True)
class _ClassMaker:
    """Draws one class's requests, from random streams of its own."""

    name: str
    index: int
    own: Content
    shared: Content
    max_tokens: int
    seed: int
    folder: Path

    def make(self, slots: Ints) -> Rows:
        """One request for each of the class's places in the whole workload."""
        count = len(slots)
        columns = {
            column: self._draw(self._option(column), count, column, self._key(column))
            for column in ("prompt_tokens", "output_tokens")
        }
        rows = Rows({**columns, "slot": slots})
        first_turn = np.arange(count)
        if conversation := self._option("conversation"):
            first_turn = self._first_turns(conversation, count)
            rows = self._converse(rows, conversation, first_turn)
        return self._add_system_prompts(rows, first_turn) if self._option("system_prompt") else rows

    def _option(self, name: str) -> Any:
        return getattr(self.own, name) or getattr(self.shared, name)

    def _key(self, name: str) -> Key:
        return ("classes", self.name, name) if getattr(self.own, name) else (name,)

    def _draw(self, lengths: Lengths, count: int, column: str, key: Key, *scope: str) -> Ints:
        return draw_lengths(lengths, count, Draw(self.seed, self.folder, (self.name, *scope), column), key)

    def _first_turns(self, conversation: Conversation, count: int) -> Ints:
        """For each request, where its conversation starts. The last conversation may be cut short."""
        turns = self._draw(conversation.turns, count, "turns", (*self._key("conversation"), "turns"))
        ends = np.cumsum(turns)
        return (ends - turns)[np.searchsorted(ends, np.arange(count), side="right")]

    def _converse(self, rows: Rows, conversation: Conversation, first_turn: Ints) -> Rows:
        count = len(rows)
        is_first = first_turn == np.arange(count)
        message = rows.columns["prompt_tokens"]
        if conversation.follow_up_tokens is not None:
            key = (*self._key("conversation"), "follow_up_tokens")
            follow_up = self._draw(conversation.follow_up_tokens, count, "prompt_tokens", key, "follow-ups")
            message = np.where(is_first, message, follow_up)
        exchange = message + np.minimum(rows.columns["output_tokens"], self.max_tokens)
        said = np.cumsum(exchange) - exchange
        history = said - said[first_turn]
        pauses = conversation.pauses(count, stream(self.seed, self.name, "turn pauses"))
        slot = rows.columns["slot"][first_turn]
        return rows.with_columns(
            prompt_tokens=history + message,
            hashed_tokens=history + exchange,
            think_s=np.where(is_first, np.nan, pauses),
            session_id=slot,
            slot=slot,
        )

    def _add_system_prompts(self, rows: Rows, first_turn: Ints) -> Rows:
        prompt = self._option("system_prompt")
        has_one = stream(self.seed, self.name, "has system prompt").random(len(rows)) < prompt.share
        which = stream(self.seed, self.name, "system prompt").integers(prompt.count, size=len(rows))
        tokens = prompt.tokens * has_one[first_turn]
        # Classes that inherit the workload's system prompts share them with each other.
        owner = self.index + 1 if self.own.system_prompt else 0
        return rows.with_columns(
            prompt_tokens=rows.columns["prompt_tokens"] + tokens,
            hashed_tokens=rows.get("hashed_tokens") + tokens,
            system_tokens=tokens,
            system_id=(owner << 32) + which[first_turn],
        )
