"""The `speculative` options."""

from itertools import pairwise
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from simkit.core.errors import InputError
from simkit.core.markers import Search
from simkit.core.options import Options
from simkit.core.specs.model import Model
from simkit.core.specs.speculation import Method, Speculation

MAX_DRAFTS = 64
_ASSUMED_RATES = {"ngram": 0.3, "eagle": 0.7, "mtp": 0.8, "draft_model": 0.7}


class SpeculativeSettings(Options):
    """Speculative decoding."""

    method: Method = Field(description="Who drafts.")
    num_speculative_tokens: Annotated[int, Search([1, 2, 3, 5, 7])] = Field(
        ge=1, le=MAX_DRAFTS, description="Drafts for each verification."
    )
    acceptance_rate: float | list[float] | None = Field(
        None,
        description="The chance that a draft is accepted if those before it were. "
        "As a list: for each position, the share of all verifications that accept it, as vLLM logs.",
    )
    acceptance_length: float | None = Field(
        None, ge=1, description="Mean tokens per verification, in place of acceptance_rate."
    )
    model: Any = Field(None, description="The drafter, named as `model` is. draft_model needs it.")

    @field_validator("method", mode="before")
    @classmethod
    def _name_the_family(cls, method: object) -> object:
        """Engines have a name for each variant, such as eagle3 and deepseek_mtp."""
        for family in ("eagle", "mtp"):
            if isinstance(method, str) and method != family and family in method.lower():
                raise InputError(f"write {family}, which covers {method}.")
        return method

    @model_validator(mode="after")
    def _check(self) -> Self:
        rate, count = self.acceptance_rate, self.num_speculative_tokens
        if self.method == "ngram" and self.model is not None:
            raise InputError("ngram runs no model. Remove this key.", ("model",))
        if self.acceptance_length is not None and rate is not None:
            raise InputError("acceptance_rate says the same. Keep one.", ("acceptance_length",))
        if (self.acceptance_length or 1) > count + 1:
            message = f"{count} drafts yield at most {count + 1} tokens. Lower it, or draft more."
            raise InputError(message, ("acceptance_length",))
        if rate is not None:
            self._check_rates(rate if isinstance(rate, list) else [rate] * count)
        return self

    def _check_rates(self, rates: list[float]) -> None:
        key, count = ("acceptance_rate",), self.num_speculative_tokens
        if not all(0 <= rate <= 1 for rate in rates):
            raise InputError("a rate lies from 0 to 1. Write 70% as 0.7.", key)
        if len(rates) < count:
            raise InputError(f"give a share for each of the {count} drafts, or one number.", key)
        if any(later > earlier for earlier, later in pairwise(rates)):
            message = "these shares cannot rise: a draft is accepted only if those before it were."
            raise InputError(f"{message} Give vLLM's per-position rates as it logs them.", key)

    def speculation(self, drafter: Model | None, has_given_counts: bool) -> Speculation:
        """A list of shares may be longer than the drafts, so that one log serves a sweep of their number."""
        rate, count, notes = self.acceptance_rate, self.num_speculative_tokens, []
        if isinstance(rate, list):
            return Speculation(self.method, tuple(rate[:count]), drafter)
        if self.acceptance_length is not None:
            rate = _rate_for(self.acceptance_length, count)
        elif rate is None:
            rate = _ASSUMED_RATES[self.method]
            if not has_given_counts:
                notes.append(
                    f"Assumed an acceptance rate of {rate:g} for {self.method}'s drafts. "
                    "The gain depends on this: set speculative.acceptance_rate from your server's log."
                )
        return Speculation(self.method, tuple(rate**n for n in range(1, count + 1)), drafter, tuple(notes))


def _rate_for(length: float, num_drafts: int) -> float:
    """The chance a at which 1 + a + ... + a^k is this length."""
    return max(
        float(root.real) for root in np.roots([*[1.0] * num_drafts, 1 - length]) if abs(root.imag) < 1e-9
    )
