"""Sarathi-Serve's stall-free scheduler, as of commit 96f9911."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from simkit.core.deployment import Deployment
from simkit.core.errors import InputError
from simkit.core.markers import Flag, LaunchCommand, Role
from simkit.core.policy import Limits
from simkit.core.schedule.step import Step
from simkit.core.state.request import Request
from simkit.policies.declarations import BUDGETS, SEATS
from simkit.policies.engines.preset import profiled
from simkit.policies.engines.watermarked import Watermarked, decode_in_order, decode_with_room, watermark
from simkit.policies.parts import admit, by_arrival, continue_prompts

_TILE = 32
_SCHEDULE = ("low_chunk_size", "high_chunk_size", "chunk_schedule_max_tokens", "chunk_schedule_stages")


def _flag(option: str) -> Flag:
    return Flag(f"--sarathi_scheduler_{option}")


class Sarathi(Watermarked):
    """Sarathi-Serve: every decode, then started prompts, then new ones, in steps of one chunk."""

    launch_command = LaunchCommand(
        "Sarathi-Serve's OSDI artifact",
        "python sarathi/benchmark/main.py --model_name MODEL --replica_scheduler_provider sarathi",
        {
            "tensor_parallel_size": Flag("--model_tensor_parallel_degree"),
            "pipeline_parallel_size": Flag("--model_pipeline_parallel_degree"),
            "max_model_len": Flag("--model_max_model_len"),
            "gpu_memory_utilization": Flag("--gpu_memory_utilization"),
        },
        always=("gpu_memory_utilization", "max_model_len", "tensor_parallel_size", "pipeline_parallel_size"),
    )
    kv_defaults: ClassVar[Mapping[str, object]] = {"block_size": 16, "gpu_memory_utilization": 0.8}

    chunk_size: Annotated[int, Role.BUDGET, BUDGETS, _flag("chunk_size")] = Field(
        512, ge=1, description="The token budget of a step. Decodes count, but always run."
    )
    max_num_seqs: Annotated[int, Role.SEATS, SEATS, Flag("--replica_scheduler_max_batch_size")] = Field(
        128, ge=1, description="Seats."
    )
    enable_dynamic_chunking_schedule: Annotated[bool, _flag("enable_dynamic_chunking_schedule")] = Field(
        False, description="Shrink the budget, from high_chunk_size to low_chunk_size, as a prompt advances."
    )
    low_chunk_size: Annotated[int | None, _flag("low_chunk_size")] = Field(
        None, ge=1, description="The last stage's budget: a multiple of 32."
    )
    high_chunk_size: Annotated[int | None, Role.OPTIONAL_BUDGET, _flag("high_chunk_size")] = Field(
        None, ge=1, description="The first stage's budget: a multiple of 32."
    )
    chunk_schedule_max_tokens: Annotated[int | None, _flag("chunk_schedule_max_tokens")] = Field(
        None, ge=1, description="The prompt length that the stages divide."
    )
    chunk_schedule_stages: Annotated[int | None, _flag("chunk_schedule_stages")] = Field(
        None, ge=1, description="The number of equal stages."
    )

    @model_validator(mode="after")
    def _check_schedule(self) -> Self:
        if not self.enable_dynamic_chunking_schedule:
            return self
        for option in _SCHEDULE:
            size = getattr(self, option)
            if size is None:
                raise InputError("a dynamic chunking schedule needs this option; add it.", (option,))
            if option.endswith("chunk_size") and size % _TILE:
                raise InputError(f"Sarathi-Serve needs a multiple of {_TILE}, not {size}.", (option,))
        return self

    def profile(self, deployment: Deployment) -> Deployment:
        return profiled(deployment, self.max_num_seqs, self._budget(), "sarathi")

    def limits(self) -> Limits:
        return Limits(self.max_num_seqs, max(self._budget(), self.max_num_seqs))

    def plan(self, step: Step) -> None:
        is_dynamic = self.enable_dynamic_chunking_schedule
        if not decode_with_room(step):
            decode_in_order(step, sorted(step.running, key=by_arrival))
        if step.prefilling or step.waiting.head is not None:
            budget = self._budget()
            trim = self._trim_to_stage if is_dynamic else None
            continue_prompts(step, budget, trim=trim)
            admit(step, self.max_num_seqs, budget, trim=trim, watermark=watermark(step))

    def _budget(self) -> int:
        if self.enable_dynamic_chunking_schedule:
            return max(self.low_chunk_size or 0, self.high_chunk_size or 0)
        return self.chunk_size

    def _trim_to_stage(self, step: Step, request: Request, num_tokens: int) -> int:
        low, high, span, stages = (getattr(self, option) for option in _SCHEDULE)
        stages_left = max(stages - 1 - request.computed_tokens // -(-span // stages), 0)
        size: int = low + (high - low) * stages_left // max(stages - 1, 1)
        return max(min(num_tokens, round(size / _TILE) * _TILE - step.num_tokens), 0)
