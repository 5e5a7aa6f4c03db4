"""Chunked prefill."""

from bisect import bisect_right
from collections.abc import Callable
from typing import Annotated, Literal, Self

from pydantic import Field

from simkit.core.clock import PS_PER_MS
from simkit.core.cost import CostModel
from simkit.core.deployment import Deployment
from simkit.core.errors import InputError
from simkit.core.markers import Flag, Role
from simkit.core.policy import Limits
from simkit.core.schedule.step import Step
from simkit.core.state.kv.settings import KVSettings
from simkit.core.state.request import Request
from simkit.core.timing.pricing import Pricer
from simkit.policies.declarations import BUDGETS, PROMPT_CAPS, SEATS, nearest_vllm
from simkit.policies.generic.chunked_planner import ChunkedPlanner
from simkit.policies.generic.iteration import IterationLevel
from simkit.policies.parts import UNLIMITED


class ChunkedPrefill(IterationLevel):
    """Continuous batching under a token budget: decodes go first, and prompts are cut to fill the rest."""

    launch_command = nearest_vllm("--enable-chunked-prefill")

    max_num_batched_tokens: Annotated[int, Role.BUDGET, BUDGETS, Flag()] = Field(
        2048, ge=1, description="The token budget of a step. Decodes count."
    )
    max_num_seqs: Annotated[int | None, Role.SEATS, SEATS, Flag()] = Field(
        None,
        ge=1,
        description="Seats: the most requests that run at once. Default: 256, or the budget if less.",
    )
    long_prefill_token_threshold: Annotated[int, Role.PROMPT_CAP, PROMPT_CAPS, Flag()] = Field(
        0, ge=0, description="The most tokens of one prompt in a step; 0 for no cap."
    )
    prefill_order: Literal["started_first", "new_first"] = Field(
        "started_first",
        description="Whether the budget goes first to started prompts, or to starting new ones.",
    )
    step_budget_ms: Annotated[float | None, Role.OPTIONAL_BUDGET] = Field(
        None, gt=0, description="Also size chunks so that the cost model keeps a step within this time."
    )

    def resolve(self, deployment: Deployment) -> Self:
        return self.model_copy(
            update={"max_num_seqs": self.max_num_seqs or min(256, self.max_num_batched_tokens)}
        )

    def check(self, kv_cache: KVSettings, cost_model: CostModel) -> None:
        pricer = Pricer(cost_model)
        least_ms = (pricer.price([(None, 1, 0)], 0, 0, 0) + pricer.host[1]) / PS_PER_MS
        if self.step_budget_ms is not None and self.step_budget_ms < least_ms:
            message = f"no step is that short: one token alone takes {least_ms:.3g} ms. Raise it above that."
            raise InputError(message, ("step_budget_ms",))

    def limits(self) -> Limits:
        return Limits(self.max_num_seqs, self.max_num_batched_tokens)

    def plan(self, step: Step) -> None:
        self._plain_plan()(step)

    def _plain_plan(self) -> Callable[[Step], None]:
        return ChunkedPlanner(
            budget=self.max_num_batched_tokens,
            seats=self.max_num_seqs or self.max_num_batched_tokens,
            cap=self.long_prefill_token_threshold or UNLIMITED,
            swaps=self.preemption == "swap",
            is_new_first=self.prefill_order == "new_first",
            holds=self.holds if self.max_wait_ms else None,
            trim=None if self.step_budget_ms is None else self._trim_to_time,
        ).plan

    def _trim_to_time(self, step: Step, request: Request, num_tokens: int) -> int:
        budget_ms = self.step_budget_ms or 0.0
        if step.time_ms(request, num_tokens) <= budget_ms:
            return num_tokens
        fitting = bisect_right(range(1, num_tokens), budget_ms, key=lambda size: step.time_ms(request, size))
        # A step that would otherwise be empty takes one token, or a very long context could never advance.
        return fitting or int(not step.num_tokens)
