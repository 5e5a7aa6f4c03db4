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
from simkit.workloads.rows import Column, Rows, join
from simkit.workloads.traffic.classes import Content, Conversation, RequestClass, agent_defaults
from simkit.workloads.traffic.lengths import Draw, Lengths, Profile, draw_lengths
from simkit.workloads.traffic.prefixes import name_prefixes


def generate(
    shared: Content,
    classes: Mapping[str, RequestClass],
    class_index: Ints,
    *,
    max_tokens: int | None,
    seed: int,
    folder: Path,
) -> Rows:
    """Requests without times, in the order that their sessions start. A session's turns are adjacent."""
    mix = classes or {"": RequestClass.parse({})}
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
        rows = rows.with_columns(follows=np.where(is_later_turn, np.arange(len(rows)) - 1, -1))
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
            rows, first_turn = self._converse(rows, conversation)
        return self._add_system_prompts(rows, first_turn) if self._option("system_prompt") else rows

    def _option(self, name: str) -> Any:
        prompts = self.own.prompt_tokens or self.shared.prompt_tokens
        is_agent = (prompts.name if isinstance(prompts, Profile) else prompts) == "agentic"
        given = getattr(self.own, name) or getattr(self.shared, name)
        return given or (getattr(agent_defaults(), name) if is_agent else None)

    def _key(self, name: str) -> Key:
        return ("classes", self.name, name) if getattr(self.own, name) else (name,)

    def _draw(self, lengths: Lengths, count: int, column: str, key: Key, *scope: str) -> Ints:
        return draw_lengths(lengths, count, Draw(self.seed, self.folder, (self.name, *scope), column), key)

    def _converse(self, rows: Rows, conversation: Conversation) -> tuple[Rows, Ints]:
        """The rows as turns, and where each one's conversation starts. The last may be cut short."""
        count = len(rows)
        key = self._key("conversation")
        ends = np.cumsum(self._draw(conversation.turns, count, "turns", (*key, "turns")))
        is_first = np.zeros(count, bool)
        is_first[0] = is_first[ends[ends < count]] = True
        opening = follow_up = rows.columns["prompt_tokens"]
        if conversation.follow_up_tokens is not None:
            lengths = conversation.follow_up_tokens
            follow_up = self._draw(lengths, count, "prompt_tokens", (*key, "follow_up_tokens"), "follow-ups")
        reply = np.minimum(rows.columns["output_tokens"], self.max_tokens)
        if conversation.max_context_tokens:
            room = conversation.max_context_tokens - getattr(self._option("system_prompt"), "tokens", 0)
            is_first = _restart_when_full(is_first, opening + reply, follow_up + reply, room)
        first_turn = np.flatnonzero(is_first)[np.cumsum(is_first) - 1]
        message = np.where(is_first, opening, follow_up)
        exchange = message + reply
        said = np.cumsum(exchange) - exchange
        history = said - said[first_turn]
        pauses = conversation.pauses(count, stream(self.seed, self.name, "turn pauses"))
        slot = rows.columns["slot"][first_turn]
        rows = rows.with_columns(
            prompt_tokens=history + message,
            hashed_tokens=history + exchange,
            think_s=np.where(is_first, np.nan, pauses),
            session_id=slot,
            slot=slot,
        )
        return rows, first_turn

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


def _restart_when_full(is_first: Column, as_first: Ints, as_later: Ints, room: int) -> Column:
    """Which turns start a conversation, if none may go on past `room` tokens."""
    starts, held = is_first.tolist(), 0
    for turn, (opening, added) in enumerate(zip(as_first.tolist(), as_later.tolist(), strict=True)):
        starts[turn] = starts[turn] or held + added > room
        held = opening if starts[turn] else held + added
    return np.array(starts)
