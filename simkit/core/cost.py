"""The protocols for step time: a cost model predicts it, an executor measures it."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, NamedTuple, Protocol, Self

from simkit.core.deployment import Deployment
from simkit.core.front_end import FrontEnd
from simkit.core.options import Options
from simkit.core.specs.presets import GPUS

ACCURACY = "Accuracy: "
"""Begins the note that states a run's error."""


class Attention(NamedTuple):
    """Seconds over all layers: a fixed part, and a part that grows with the context."""

    fixed_s: float = 0.0
    context_token_s: float = 0.0
    """Per token of context, in the layers that attend to all of it."""
    window_token_s: float = 0.0
    """Per token of context up to the model's sliding window, in the layers that have one."""


class CostModel(Options):
    """The time of a step, as a sum of terms:

        tokens_s(all tokens) + all_reduce_s(all tokens) + sequences_s(chunks + decodes, has_prefill)
        + prefill(chunk) at its context, for each chunk + decode(decodes, has_prefill) at their contexts
        + launch_s() + host_s(chunks + decodes)

    A term is a pure function of its counts, of any form, and is evaluated once per distinct count. Time
    is linear in context alone. That keeps leaps and the causes of delay exact under every cost model.
    """

    needs_hardware: ClassVar[bool] = True
    """Whether an experiment must name a model and a GPU."""

    _deployment: Deployment = Deployment()

    @property
    def deployment(self) -> Deployment:
        return self._deployment

    def bind(self, deployment: Deployment) -> Self:
        """A copy that prices this deployment. Raises `InputError` if it cannot."""
        bound = self.model_copy()
        bound._deployment = deployment  # noqa: SLF001  (its own copy)
        return bound

    @abstractmethod
    def tokens_s(self, num_tokens: int) -> float:
        """Work that depends only on the step's tokens, padding included: matrix products, norms."""

    def all_reduce_s(self, num_tokens: int) -> float:
        """Communication between tensor-parallel ranks."""
        return 0.0

    def prompt_floor_s(self) -> float:
        """The least that `tokens_s` and `all_reduce_s` take together in a step with a prompt chunk.

        An engine that has no CUDA graphs for such steps waits for the host to launch each kernel.
        """
        return 0.0

    def sequences_s(self, num_seqs: int, has_prefill: bool) -> float:
        """Work that depends on the step's sequences: the output head, sampling, starting attention."""
        return 0.0

    def prefill(self, num_tokens: int) -> Attention:
        """Attention of one prompt chunk. Its context is the tokens before it."""
        return Attention()

    def decode(self, num_seqs: int, has_prefill: bool) -> Attention:
        """Attention of one or more decodes. Their context includes the token being computed."""
        return Attention()

    def launch_s(self) -> float:
        """Overhead of every step that async scheduling does not hide."""
        return 0.0

    def host_s(self, num_seqs: int) -> float:
        """Host work of a step. Async scheduling overlaps it with the step before."""
        return 0.0

    def experts_s(self, num_tokens: int) -> float:
        """With data-parallel attention, the part of `tokens_s` and `all_reduce_s` that all ranks do together.

        It is the experts and their all-to-all, for this many tokens over all ranks.
        """
        return 0.0

    def stage_shares(self) -> Sequence[float]:
        """How a step's time is split among pipeline stages."""
        model, count = self.deployment.model, self.deployment.pipeline_parallel_size
        if model is None or not self.needs_hardware:
            return [1.0] * count
        return [len(model.stage(index, count).layers) for index in range(count)]

    def drafter(self) -> "CostModel | None":
        """What prices a pass of the speculative drafter: by default, this cost model bound to it."""
        target = self.deployment
        if target.drafter is None or not self.needs_hardware:
            return None
        # Its first pass takes the drafts too, so it has the target's graphs.
        largest = max(target.graph_sizes, default=0)
        return self.bind(
            replace(target, model=target.drafter, speculation=None, max_cudagraph_capture_size=largest)
        )

    def swap_s(self, num_tokens: int) -> float:
        """Copying this much KV between GPU and host, one way."""
        model, gpu = self.deployment.model, self.deployment.gpu
        if model is None or gpu is None:
            return 0.0
        per_gpu = model.kv_bytes_per_token_per_gpu(self.deployment.tensor_parallel_size)
        return num_tokens * per_gpu / gpu.host_link_bytes_per_s

    def front_end(self) -> FrontEnd | None:
        """The front end, where the experiment gives none."""
        return None

    def describe(self) -> str:
        """A short name for the summary's `cost_model` column."""
        return type(self).__name__

    def stated_error(self) -> str | None:
        """One line on how far such runs have been from measurement. None but on a GPU preset."""
        is_preset = self.deployment.gpu is not None and self.deployment.gpu.name in GPUS
        return unmeasured([f"the cost model {self.describe()}"]) if is_preset else None

    def caveats(self, reach: "Reach") -> list[str]:
        """Warnings about a run that went this far, such as steps well outside the measured range."""
        return []


def unmeasured(traits: list[str]) -> str:
    return (
        f"{ACCURACY}unknown. Nothing like this was measured: no run had {' or '.join(traits)}. "
        "`simkit validate` compares TPOT and TTFT with your own server's."
    )


class Reach(NamedTuple):
    """The largest steps of a run."""

    num_tokens: int
    decode_seqs: int
    context_tokens: int
    """Of one sequence."""
    kv_tokens: int
    """Of all decodes together."""


class Work(NamedTuple):
    """One sequence's part in a step."""

    request_id: int
    context: int
    """Tokens whose KV exists, padding included. It may start above 0, after a cache hit or a swap."""
    num_tokens: int
    """Tokens to compute, padding included."""


class Executor(Protocol):
    """Runs each step for real. Its times advance the clock, and the engine never leaps."""

    def execute(self, chunks: Sequence[Work], decodes: Sequence[Work]) -> float:
        """Run one step and return the seconds that it took."""

    def release(self, request_id: int) -> None:
        """The request's KV is no longer needed."""
