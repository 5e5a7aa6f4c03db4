"""Orca's iteration-level scheduler (OSDI 2022)."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field

from simkit.core.deployment import Deployment
from simkit.core.errors import InputError
from simkit.core.markers import Role
from simkit.core.policy import Limits, Policy
from simkit.core.schedule.step import Step
from simkit.core.state.request import Request
from simkit.policies.declarations import SEATS
from simkit.policies.engines.preset import MAX_POOL_TOKENS, pool_of, profiled
from simkit.policies.parts import admit, decode_evicting


class Orca(Policy):
    """Orca: whole prompts join the decodes, once KV is reserved for their greatest length."""

    kv_defaults: ClassVar[Mapping[str, object]] = {"block_size": 1}

    max_bs: Annotated[int, Role.SEATS, SEATS] = Field(
        128, ge=1, description="Seats: the most requests in an iteration."
    )
    n_slots: Annotated[int | None, Role.POOL_SIZE] = Field(
        None,
        ge=1,
        le=MAX_POOL_TOKENS,
        description="The KV pool, in slots of one token. Default: what memory holds.",
    )
    reserve: Literal["max_tokens", "max_model_len"] = Field(
        "max_tokens",
        description="Reserve prompt + max_tokens, or the context limit as Sarathi-Serve's Orca does.",
    )

    _least_reservation: int = 0

    def resolve(self, deployment: Deployment) -> Self:
        resolved: Self = self.model_copy()
        if self.reserve == "max_model_len":
            if deployment.max_model_len is None:
                raise InputError("there is no context limit to reserve. Set max_model_len.", ("reserve",))
            resolved._least_reservation = deployment.max_model_len
        return resolved

    def kv_options(self) -> Mapping[str, object]:
        return {} if self.n_slots is None else pool_of(self.n_slots, 1, "n_slots")

    def profile(self, deployment: Deployment) -> Deployment:
        return profiled(deployment, self.max_bs, None, "orca")

    def limits(self) -> Limits:
        return Limits(num_seqs=self.max_bs)

    def reservation(self, request: Request) -> int:
        return max(request.prompt_tokens + request.max_tokens, self._least_reservation)

    def plan(self, step: Step) -> None:
        decode_evicting(step)
        step.allow_repeat()
        admit(step, self.max_bs)
