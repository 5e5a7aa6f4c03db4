"""Turns away, on arrival, the requests that could never finish. They then block nobody."""

from simkit.core.engine.books import Books
from simkit.core.engine.request import Request
from simkit.core.engine.step import Step
from simkit.core.policy import Policy


class Gate:
    def __init__(self, policy: Policy, books: Books, step: Step) -> None:
        self._policy, self._books, self._step = policy, books, step
        self._is_lockstep = policy.is_lockstep
        self.asks_policy = type(policy).refusal is not Policy.refusal
        # Most requests need no closer look than their length.
        capacity = books.kv.num_blocks // books.kv.layout.short_growth * books.kv.layout.block_size
        is_picky = self.asks_policy or self._is_lockstep or books.reserves
        self._surely_fits = 0 if is_picky else min(capacity, books.roster.max_model_len - 1)
        self.next_stage: Gate | None = None
        """A decode replica's gate, on a prefill replica."""

    def accepts(self, request: Request) -> bool:
        books = self._books
        if request._final > self._surely_fits or self.next_stage is not None:
            books.reserve(request)
            if not request._is_remote and (reason := self._refusal(request)) is not None:
                books.outside.reject(request, reason)
                return False
        books.num_requests += 1
        books.balance += request._length
        return True

    def _refusal(self, request: Request) -> str | None:
        roster = self._books.roster
        if request.prompt_tokens >= roster.max_model_len:
            return (
                f"the prompt of {request.prompt_tokens} tokens reaches max_model_len ({roster.max_model_len})"
            )
        reason = self._too_large(request)
        if reason is None and self.asks_policy:
            reason = self._policy.refusal(request, self._step)
        if reason is None and self.next_stage is not None and roster.output_tokens[request.id] > 1:
            whole = roster.make(request.id)
            self.next_stage._books.reserve(whole)
            reason = self.next_stage._too_large(whole)
        return reason

    def _too_large(self, request: Request) -> str | None:
        kv, limit = self._books.kv, request.prompt_tokens + request.max_tokens
        reserved = max(request._reserved, limit) if self._is_lockstep else request._reserved
        # The last token takes no KV, so a reservation one short of the limit covers the request.
        is_reserved = reserved >= limit - 1 and reserved > 0
        tokens = reserved if is_reserved else request._final
        if kv.layout.blocks_for(tokens) <= kv.num_blocks:
            return None
        capacity = int(kv.num_blocks * kv.layout.tokens_per_block)
        if is_reserved:
            what = f"its reservation of {tokens} tokens, for a workload.max_tokens of {request.max_tokens},"
        else:
            what = f"its prompt and output of {tokens} tokens"
        return f"{what} can never fit the KV pool of {capacity}"
