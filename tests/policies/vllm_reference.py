"""vLLM's V1 scheduler, written plainly: block by block, request by request, step by step.

It shares nothing with simkit. A case has the form of a recording in `vllm_schedules/`. A request may also
carry `max_tokens`: an output below that ends in an end of sequence, which the scheduler cannot foresee.
"""

from collections import deque
from dataclasses import dataclass, field


@dataclass(eq=False)
class Block:
    holders: int = 0
    label: int | None = None


@dataclass(eq=False)
class Sequence:
    id: int
    arrival_s: float
    priority: int
    tokens: list
    limit: int  # the length at which the scheduler knows that it ends
    final: int  # the length at which it does end
    computed: int = 0
    in_flight: int = 0
    blocks: list = field(default_factory=list)
    labels: list = field(default_factory=list)
    num_labelled: int = 0
    first_token_s: float | None = None
    finish_s: float | None = None
    preemptions: int = 0
    cached_tokens: int | None = None

    @property
    def backlog(self):
        return len(self.tokens) + self.in_flight - self.computed

    @property
    def rank(self):
        return self.priority, self.arrival_s, self.id


class BlockPool:
    def __init__(self, num_blocks, block_size, is_caching):
        self.free = [Block() for _ in range(num_blocks)]
        self.labelled = {}  # label: blocks, in order of labelling
        self.contents = {}  # (label of the block before, tokens): label
        self.block_size, self.is_caching = block_size, is_caching

    def blocks_for(self, num_tokens):
        return -(-num_tokens // self.block_size)

    def label_of(self, sequence, index):
        labels, size = sequence.labels, self.block_size
        while (count := len(labels)) <= index:
            content = labels[-1] if labels else None, *sequence.tokens[count * size : (count + 1) * size]
            labels.append(self.contents.setdefault(content, len(self.contents)))
        return labels[index]

    def look_up(self, sequence):
        hits = []
        for index in range((len(sequence.tokens) - 1) // self.block_size if self.is_caching else 0):
            if not (blocks := self.labelled.get(self.label_of(sequence, index))):
                break
            hits.append(blocks[0])
        return hits

    def take(self, sequence, hits):
        for block in hits:
            if not block.holders:
                self.free.remove(block)
            block.holders += 1
        sequence.blocks, sequence.num_labelled = hits, len(hits)

    def grow(self, sequence, num_tokens):
        missing = self.blocks_for(num_tokens) - len(sequence.blocks)
        if missing > len(self.free):
            return False
        for _ in range(missing):
            block = self.free.pop(0)
            if block.label is not None:
                self.labelled[block.label].remove(block)
            block.holders, block.label = 1, None
            sequence.blocks.append(block)
        self.label(sequence, num_tokens)
        return True

    def label(self, sequence, num_tokens):
        """Label the full blocks among the first `num_tokens`, as far as their tokens are known."""
        num_full = min(num_tokens, len(sequence.tokens)) // self.block_size
        while self.is_caching and sequence.num_labelled < num_full:
            block = sequence.blocks[sequence.num_labelled]
            block.label = self.label_of(sequence, sequence.num_labelled)
            self.labelled.setdefault(block.label, []).append(block)
            sequence.num_labelled += 1

    def release(self, sequence):
        for block in reversed(sequence.blocks):
            block.holders -= 1
            if not block.holders:
                self.free.insert(0 if block.label is None else len(self.free), block)
        sequence.blocks, sequence.num_labelled = [], 0


class Scheduler:
    def __init__(self, settings):
        self.settings = settings
        self.by_priority = settings["policy"] == "priority"
        self.pool = BlockPool(
            settings["num_blocks"], settings["block_size"], settings["enable_prefix_caching"]
        )
        self.running, self.waiting = [], []

    def plan(self):
        """The grants in batch order, each with whether it yields a token, and the victims."""
        settings, grants, victims = self.settings, {}, []
        cap = budget = settings["max_num_batched_tokens"]
        if settings["enable_chunked_prefill"] and len(self.running) + len(self.waiting) > 1:
            cap = settings["long_prefill_token_threshold"] or budget
        self._running_pass(budget, cap, grants, victims)
        if not victims:
            self._waiting_pass(budget - sum(grants.values()), cap, grants)
        batch = []
        for sequence, num_tokens in grants.items():
            sequence.computed += num_tokens
            batch.append((sequence, num_tokens, not sequence.backlog))
            sequence.in_flight += not sequence.backlog
        return batch, victims

    def _running_pass(self, budget, cap, grants, victims):
        for sequence in list(self.running):
            if (left := budget - sum(grants.values())) <= 0:
                return
            if sequence in victims or len(sequence.tokens) + sequence.in_flight >= sequence.limit:
                continue
            num_tokens = min(sequence.backlog, cap, left)
            while sequence not in victims and not self.pool.grow(sequence, sequence.computed + num_tokens):
                victims.append(self._preempt())
                grants.pop(victims[-1], None)
            if sequence not in victims:
                grants[sequence] = num_tokens

    def _preempt(self):
        victim = max(self.running, key=lambda other: other.rank) if self.by_priority else self.running[-1]
        self.running.remove(victim)
        self.pool.release(victim)
        victim.computed = 0
        victim.preemptions += 1
        self.waiting.insert(0, victim)
        return victim

    def _waiting_pass(self, left, cap, grants):
        settings, pool = self.settings, self.pool
        if self.by_priority:
            self.waiting.sort(key=lambda other: other.rank)
        while self.waiting and left and len(self.running) < settings["max_num_seqs"]:
            head = self.waiting[0]
            assert not head.in_flight  # with two plans at most, a victim's token lands before the next one
            hits = pool.look_up(head)
            cached = len(hits) * pool.block_size
            wanted = min(len(head.tokens) - cached, cap)
            if wanted > left and not settings["enable_chunked_prefill"]:
                return
            num_tokens = min(wanted, left)
            tested = len(head.tokens) if settings["scheduler_reserve_full_isl"] else cached + num_tokens
            needed = pool.blocks_for(tested) - sum(block.holders > 0 for block in hits)
            watermark = int(settings["watermark"] * (settings["num_blocks"] + 1)) if self.running else 0
            if needed + watermark > len(pool.free):
                return
            pool.take(head, hits)
            pool.grow(head, cached + num_tokens)
            self.running.append(self.waiting.pop(0))
            head.computed, grants[head] = cached, num_tokens
            if head.cached_tokens is None:
                head.cached_tokens = cached
            left -= num_tokens

    def deliver(self, batch, time):
        for sequence, _, yields in batch:
            if not yields or sequence.finish_s is not None:
                continue
            sequence.tokens.append(("own", sequence.id))
            sequence.in_flight -= 1
            if sequence.first_token_s is None:
                sequence.first_token_s = time
            is_running = sequence in self.running
            if is_running:
                self.pool.label(sequence, sequence.computed - sequence.in_flight)
            if len(sequence.tokens) == sequence.final:
                sequence.finish_s = time
                (self.running if is_running else self.waiting).remove(sequence)
                self.pool.release(sequence)


def _sequence(row, settings):
    prompt, hash_ids = row["prompt_tokens"], row.get("hash_ids")
    tokens = [("own", row["id"])] * prompt
    if hash_ids:
        tokens = [hash_ids[position // settings["hash_block_size"]] for position in range(prompt)]
    limit = min(prompt + row.get("max_tokens", row["output_tokens"]), settings["max_model_len"])
    final = min(prompt + row["output_tokens"], limit)
    return Sequence(row["id"], row["arrival_s"], row["priority"], tokens, limit, final)


def reference(case):
    """The `steps` and `outcomes` of a case. Steps take 1 s; a plan that only evicts has no `start_s`."""
    scheduler = Scheduler(case["settings"])
    depth = 2 if case["settings"]["async_scheduling"] else 1
    sequences = [_sequence(row, case["settings"]) for row in case["requests"]]
    coming, launched, steps = deque(sequences), deque(), []
    now = busy_until = 0.0
    while coming or launched or scheduler.running or scheduler.waiting:
        if not (launched or scheduler.running or scheduler.waiting):
            now = max(now, coming[0].arrival_s)
        while coming and coming[0].arrival_s <= now:
            scheduler.waiting.append(coming.popleft())
        batch, victims = scheduler.plan()
        assert batch or victims or launched, "the pool is too small for a request"
        start = max(now, busy_until) if batch else None
        if batch or victims:
            scheduled = [[sequence.id, num_tokens] for sequence, num_tokens, _ in batch]
            steps.append({"start_s": start, "scheduled": scheduled, "preempted": [v.id for v in victims]})
        if batch:
            busy_until = start + 1
            launched.append((batch, busy_until))
        if launched and (len(launched) == depth or not batch):
            batch, now = launched.popleft()
            scheduler.deliver(batch, now)
    keys = ("id", "first_token_s", "finish_s", "preemptions", "cached_tokens")
    return steps, [{key: getattr(sequence, key) for key in keys} for sequence in sequences]
