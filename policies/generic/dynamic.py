"""Dynamic batching, by the rules of Triton Inference Server's dynamic batcher."""

from bisect import bisect_left
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Self

from pydantic import Field, model_validator

from simkit.core.errors import InputError
from simkit.core.markers import Flag, LaunchCommand, Role
from simkit.core.policy import Limits
from simkit.core.schedule.step import Step
from simkit.core.state.request import Request
from simkit.policies.declarations import BATCH_SIZES, WINDOWS_MS
from simkit.policies.generic.batches_ahead import BatchesAhead
from simkit.policies.generic.lockstep import Lockstep

Size = Annotated[int, Field(ge=1, strict=True)]
_QUEUE_DELAY = Flag("dynamic_batching { max_queue_delay_microseconds: {} }", scale=1000)


@dataclass
class _Bucket:
    requests: list[Request] = field(default_factory=list)
    longest: int = 0
    can_grow: bool = True


class Dynamic(Lockstep):
    """Whole-request batches that form within a wait window, and then run in lockstep."""

    launch_command = LaunchCommand("Triton's config.pbtxt", "")

    max_batch_size: Annotated[int, Role.SEATS, BATCH_SIZES, Flag("max_batch_size:")] = Field(
        32, ge=1, description="The largest batch."
    )
    max_wait_ms: Annotated[float, Role.WINDOW, WINDOWS_MS, _QUEUE_DELAY] = Field(
        0.0, ge=0, description="How long the oldest request may wait for a batch to grow."
    )
    preferred_batch_sizes: list[Size] = Field(
        [], description="Sizes that start at once, without the wait. Default: max_batch_size alone."
    )
    max_padded_tokens: Annotated[int | None, Role.PADDED_BUDGET] = Field(
        None, ge=1, description="The most for batch size x longest prompt. A longer prompt runs alone."
    )
    bucket_by_length: Annotated[bool | list[Size], Role.BUCKETING] = Field(
        False,
        description="Batch prompts of like length: true for powers of two, or the buckets' upper bounds.",
    )

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if any(size > self.max_batch_size for size in self.preferred_batch_sizes):
            message = f"no preferred size may exceed max_batch_size ({self.max_batch_size})."
            raise InputError(message, ("preferred_batch_sizes",))
        bounds = self.bucket_by_length
        if isinstance(bounds, list) and bounds != sorted(set(bounds)):
            raise InputError("list the bounds in rising order.", ("bucket_by_length",))
        return self

    def limits(self) -> Limits:
        return Limits(num_seqs=self.max_batch_size)

    def plan(self, step: Step) -> None:
        if self._ahead is not None:
            if batch := self._ahead.next_batch(step):
                self.start(step, batch)
            return
        for bucket in self._scan(step):
            if size := self._ready_size(step, bucket):
                self.start(step, bucket.requests[:size])
                return

    @cached_property
    def _ahead(self) -> BatchesAhead | None:
        """Forming batches ahead changes them only with a preferred size below the largest."""
        sizes = self.preferred_batch_sizes
        is_triton = not self.bucket_by_length and self.max_padded_tokens is None
        if is_triton and any(size < self.max_batch_size for size in sizes):
            return BatchesAhead(self.max_batch_size, frozenset(sizes), self.max_wait_ms / 1e3)
        return None

    def _scan(self, step: Step) -> list[_Bucket]:
        """Each bucket's next batch, oldest first. Once the oldest is complete, the rest do not matter."""
        buckets: dict[int, _Bucket] = {}
        for request in step.waiting:
            bucket = buckets.setdefault(self._bucket_of(request), _Bucket())
            if bucket.can_grow:
                self._add(bucket, request)
            if not bucket.can_grow and bucket.requests[0] is step.waiting.head:
                break
        return list(buckets.values())

    def _add(self, bucket: _Bucket, request: Request) -> None:
        longest, size = max(bucket.longest, request.prompt_tokens), len(bucket.requests) + 1
        cap = self.max_padded_tokens
        if cap is None or longest * size <= cap or size == 1:
            bucket.requests.append(request)
            bucket.longest = longest
        bucket.can_grow = size < self.max_batch_size and (cap is None or longest * (size + 1) <= cap)

    def _bucket_of(self, request: Request) -> int:
        if isinstance(self.bucket_by_length, list):
            return bisect_left(self.bucket_by_length, request.prompt_tokens)
        return (request.prompt_tokens - 1).bit_length() if self.bucket_by_length else 0

    def _ready_size(self, step: Step, bucket: _Bucket) -> int:
        """How many of the bucket's requests start now."""
        size, wait_s = len(bucket.requests), self.max_wait_ms / 1e3
        sizes = self.preferred_batch_sizes or [self.max_batch_size]
        is_expired = wait_s > 0 and not step.wait_until(bucket.requests[0].arrival_s + wait_s)
        preferred = max((preferred for preferred in sizes if preferred <= size), default=0)
        if preferred and not is_expired:
            return preferred
        return size if is_expired or not wait_s or not bucket.can_grow else 0
