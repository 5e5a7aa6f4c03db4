"""The cost model that prices steps from a profile."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import inf, log2
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, field_validator

from simkit.core.cost import ACCURACY, Attention, CostModel, Reach
from simkit.core.deployment import Deployment
from simkit.core.errors import InputError, suggest
from simkit.core.front_end import FrontEnd
from simkit.core.specs.dtypes import BYTES
from simkit.core.specs.gpu import GIB, GPU
from simkit.core.specs.presets import GPUS
from simkit.cost_models.fitted.constants import (
    CONSTANTS,
    Constants,
    engine_front_end,
    scaled_front_end,
    shipped_constants,
)
from simkit.cost_models.fitted.errors import stated_error
from simkit.cost_models.graphs import padded
from simkit.cost_models.profile.curve import Curve
from simkit.cost_models.profile.engines import eager_floor_s, engine_overhead
from simkit.cost_models.profile.format import Overhead, Profile
from simkit.cost_models.profile.pricing import Pricing
from simkit.cost_models.profile.shipped import (
    VLLM_OVERHEAD,
    has_shipped_profile,
    shipped_names,
    shipped_profile,
)

_FAR = 4
"""A run that goes this many times beyond the measured range gets a warning."""
_FITTED = (
    f"{ACCURACY}this profile was fitted to measured runs. Go by the held-out errors that the fit printed, "
    "and only near those runs' model, flags and load. Errors on the runs that it was fitted to flatter it."
)

_pricing = lru_cache(maxsize=64)(Pricing)
"""Tabulating takes as long as a small run, and a sweep or a search binds the same costs many times."""


@dataclass(frozen=True, slots=True)
class _Bound:
    profile: Profile
    pricing: Pricing
    factor: float
    """On kernels: the option's scale times the profile's."""
    overhead: Overhead
    front_end: FrontEnd | None
    graph_sizes: tuple[int, ...]
    largest_graph: float
    eager_floor_s: float
    rank_wait_s: float
    sequence_s: float
    kv_token_bytes: int


class Profiled(CostModel):
    """Kernel times fitted to measurements of one device, for any model."""

    path: Path | None = Field(
        None, description="A profile from `simkit calibrate` or `validate`. Default: the GPU's shipped one."
    )
    enforce_eager: bool = Field(False, description="Use no CUDA graphs, and so no padding to their sizes.")
    engine: Literal["auto", "flat", "torch"] = Field(
        "auto",
        description="Whose overhead is added to the kernels. auto: the profile's own if it was fitted to a "
        "measured run, else that of the policy's engine on a GPU. flat: one for all engines, with even "
        "routing and no front end. torch: that of simkit's decoder, as always on a CPU.",
    )
    constants: dict[str, float] | None = Field(
        None, description="Other values for the fitted constants, by name, such as routing_skew."
    )
    launch_ms: float | None = Field(
        None,
        ge=0,
        le=1e6,
        description="Time per step that async scheduling cannot hide. Default: the profile's.",
    )
    rank_wait_us: float | None = Field(
        None,
        ge=0,
        le=1e6,
        description="Wait in each all-reduce, per doubling of the GPUs. Default: the profile's.",
    )
    host_step_ms: float | None = Field(
        None,
        ge=0,
        le=1e6,
        description="Host time per step, to schedule and prepare it. Default: the profile's.",
    )
    host_seq_ms: float | None = Field(
        None, ge=0, le=1e6, description="Host time per sequence in a step. Default: the profile's."
    )
    scale: float = Field(1.0, ge=1e-6, le=1e6, description="A factor on every time, for what-if checks.")

    @field_validator("constants")
    @classmethod
    def _check_names(cls, constants: dict[str, float] | None) -> dict[str, float] | None:
        for name, value in (constants or {}).items():
            if name not in CONSTANTS:
                raise InputError(f"unknown constant. {suggest(name, CONSTANTS)}", (name,))
            least, most = CONSTANTS[name].bounds
            if not least <= value <= most:
                raise InputError(f"should be from {least:g} to {most:g}, not {value:g}.", (name,))
        return constants

    def device(self) -> GPU:
        """The device that the profile describes: a preset, or else the rates that it reached."""
        if self.path is None and self.deployment.gpu is None:
            raise InputError("name a GPU under hardware, or a profile under path.", ("path",))
        return _device(self._load(self.deployment.gpu))

    def dtype(self) -> str:
        """The type of a model that names none. A CPU's speed in one type says little of another."""
        profile = None if self.path is None else Profile.load(self.path)
        return (
            next(iter(profile.kernels.matmul)) if profile and profile.origin.device_type == "cpu" else "auto"
        )

    def bind(self, deployment: Deployment) -> Self:
        bound = super().bind(deployment)
        vars(bound)["_bound"] = bound._derive()  # noqa: SLF001  (its own copy)
        return bound

    @property
    def profile(self) -> Profile:
        return self._bound.profile

    @property
    def overhead(self) -> Overhead:
        """The profile's, with this model's options applied, before `scale`."""
        return self._bound.overhead

    @cached_property
    def _bound(self) -> _Bound:
        # Kept in the instance's dict: pydantic's private attributes are slow to read.
        return self._derive()

    def _derive(self) -> _Bound:
        deployment = self.deployment
        if deployment.model is None or (deployment.gpu is None and self.path is None):
            raise InputError("a profile needs a model, and either hardware or a path. Add what is missing.")
        profile = self._load(deployment.gpu)
        has_data_sheet = profile.origin.gpu in GPUS
        # An unknown device's link and peak rates can come only from the experiment.
        gpu = _device(profile) if has_data_sheet or deployment.gpu is None else deployment.gpu
        tp = deployment.tensor_parallel_size
        constants = self._constants(profile)
        overhead = self._overhead(profile, gpu, constants)
        model, corrections = deployment.model, overhead.corrections
        pricing = _pricing(
            profile.kernels, model, gpu, deployment.layout, has_data_sheet, corrections, deployment.num_drafts
        )
        has_graphs = (
            profile.origin.device_type == "cuda" and self.engine != "torch" and not self.enforce_eager
        )
        sizes = deployment.graph_sizes if has_graphs else ()
        largest_graph = inf if sizes and overhead.graphs == "decodes" else max(sizes, default=0)
        front_end = None if self.engine == "torch" else profile.front_end
        return _Bound(
            profile=profile,
            pricing=pricing,
            factor=self.scale * profile.scale,
            overhead=overhead,
            front_end=front_end or (engine_front_end(deployment, constants) if constants else None),
            graph_sizes=sizes,
            largest_graph=largest_graph,
            eager_floor_s=eager_floor_s(overhead, model, pricing.work.num_kernels) * self.scale,
            rank_wait_s=pricing.work.num_all_reduces * log2(tp) * overhead.rank_wait_s * self.scale,
            sequence_s=overhead.sequence_s * self.scale,
            kv_token_bytes=deployment.model.kv_bytes_per_token_per_gpu(tp),
        )

    def _load(self, gpu: GPU | None) -> Profile:
        if self.path is not None:
            return Profile.load(self.path)
        if gpu is None or not has_shipped_profile(gpu):
            raise InputError(
                f"no profile is shipped for this GPU, only for {', '.join(shipped_names())}. "
                "Make one with `simkit calibrate` and give its path, or use kind: roofline."
            )
        return shipped_profile(gpu.name)

    def _constants(self, profile: Profile) -> Constants | None:
        """None where the engines' constants do not apply."""
        if self.engine == "auto" and profile.origin.device_type == "cuda" and profile.overhead is None:
            return {**shipped_constants(), **(self.constants or {})}
        if self.constants:
            message = (
                "they apply only with engine: auto, and a GPU's profile that has no overhead of its own."
            )
            raise InputError(f"{message} Remove this key.", ("constants",))
        return None

    def _overhead(self, profile: Profile, gpu: GPU, constants: Constants | None) -> Overhead:
        if constants:
            overhead = engine_overhead(self.deployment, gpu, constants)
        elif self.engine != "torch" and (profile.overhead or profile.origin.device_type == "cuda"):
            overhead = profile.overhead or VLLM_OVERHEAD
        else:
            overhead = Overhead(host_s=profile.kernels.host or Curve.level(0.0))
        if self.launch_ms is not None:
            overhead = overhead.model_copy(update={"launch_s": self.launch_ms / 1e3})
        if self.rank_wait_us is not None:
            overhead = overhead.model_copy(update={"rank_wait_s": self.rank_wait_us / 1e6})
        if self.host_step_ms is None and self.host_seq_ms is None:
            return overhead
        own = overhead.host_s
        own_step_s = max(0.0, 2 * own(1) - own(2))
        step_s = own_step_s if self.host_step_ms is None else self.host_step_ms / 1e3

        def host_s(seqs: float) -> float:
            return step_s + (
                own(seqs) - own_step_s if self.host_seq_ms is None else self.host_seq_ms / 1e3 * seqs
            )

        return overhead.model_copy(update={"host_s": Curve.through(host_s, (1, 2, *own.x))})

    def tokens_s(self, num_tokens: int) -> float:
        bound = self._bound
        seconds = bound.pricing.tokens(padded(num_tokens, bound.graph_sizes)) * bound.factor
        if num_tokens <= bound.largest_graph or seconds >= bound.eager_floor_s:
            return seconds
        return max(seconds, bound.eager_floor_s - self.all_reduce_s(num_tokens))

    def prompt_floor_s(self) -> float:
        bound = self._bound
        return bound.eager_floor_s if bound.overhead.graphs == "decodes" else 0.0

    def all_reduce_s(self, num_tokens: int) -> float:
        bound = self._bound
        kernels_s = bound.pricing.communication.step_s(padded(num_tokens, bound.graph_sizes))
        return kernels_s * bound.factor + bound.rank_wait_s

    def experts_s(self, num_tokens: int) -> float:
        bound = self._bound
        pricing, num_tokens = bound.pricing, padded(num_tokens, bound.graph_sizes)
        return (pricing.experts(num_tokens) + pricing.communication.experts_s(num_tokens)) * bound.factor

    def sequences_s(self, num_seqs: int, has_prefill: bool) -> float:
        bound = self._bound
        return bound.pricing.sequences_s(num_seqs, has_prefill) * bound.factor + bound.sequence_s * num_seqs

    def prefill(self, num_tokens: int) -> Attention:
        bound = self._bound
        return _times(bound.pricing.attention.prefill(num_tokens), bound.factor)

    def decode(self, num_seqs: int, has_prefill: bool) -> Attention:
        bound = self._bound
        return _times(bound.pricing.attention.decode(num_seqs, has_prefill), bound.factor)

    def launch_s(self) -> float:
        return self._bound.overhead.launch_s * self.scale

    def host_s(self, num_seqs: int) -> float:
        return self._bound.overhead.host_s(num_seqs) * self.scale

    def swap_s(self, num_tokens: int) -> float:
        bound = self._bound
        pricing, copy = bound.pricing, bound.profile.kernels.host_copy
        size = num_tokens * bound.kv_token_bytes
        return (copy(size) if copy and size else size / pricing.gpu.host_link_bytes_per_s) * self.scale

    def front_end(self) -> FrontEnd | None:
        return scaled_front_end(self._bound.front_end, self.scale)

    def describe(self) -> str:
        return f"profile:{self.path.stem if self.path else self.profile.origin.gpu}"

    def stated_error(self) -> str | None:
        if self.path and self.profile.front_end is not None:  # Only a fit to a server gives it one.
            return _FITTED
        changed = [name for name, value in self if value != type(self).model_fields[name].default]
        costs = "this profile" if self.path else f"this cost_model.{changed[0]}" if changed else ""
        return stated_error(self.deployment, costs)

    def caveats(self, reach: Reach) -> list[str]:
        profile, name = self.profile, self.describe()
        measured = profile.measured_range
        extents = [
            ("tokens in a step", reach.num_tokens, measured.num_tokens),
            ("decodes in a step", reach.decode_seqs, measured.decode_seqs),
            ("tokens of context", reach.context_tokens, measured.context_tokens),
        ]
        # The text is the same for every run, so that an experiment gives it once.
        warnings = [
            f"{name} extrapolates: it was measured up to {limit:,} {what}, and a run passed {_FAR * limit:,}."
            for what, reached, limit in extents
            if reached > _FAR * limit
        ]
        if profile.lacks:
            missing = sum(lack.missing for lack in profile.lacks.values())
            warnings.append(
                f"{name} is from an unfinished calibration, and lacks {missing:,} of its points: "
                f"{'; '.join(profile.lacks)}. The same `simkit calibrate` command completes it."
            )
        if stand_ins := sorted(self._bound.pricing.stand_ins):
            warnings.append(f"{name} lacks some timings, so {'; '.join(stand_ins)}.")
        gpu = self.deployment.gpu
        if gpu and gpu.name in GPUS and gpu.name != profile.origin.gpu:
            warnings.append(f"{name} gives the step times of {profile.origin.device}, not of {gpu.name}.")
        return warnings


def _times(attention: Attention, factor: float) -> Attention:
    if factor == 1:
        return attention
    return Attention(attention[0] * factor, attention[1] * factor, attention[2] * factor)


def _device(profile: Profile) -> GPU:
    origin = profile.origin
    if origin.gpu and origin.gpu in GPUS:
        return GPUS[origin.gpu]
    costs = [*profile.kernels.matmul.items(), *profile.kernels.head.items()]
    # Large weights, so that the fixed costs drop out.
    n = k = 2**14
    bandwidth = max(BYTES[dtype] * n * k / (cost.time_s(1, n, k) or inf) for dtype, cost in costs)
    tflops = max(2 * m * n * k / (cost.time_s(m, n, k) or inf) for _, cost in costs for m in cost.rows) / 1e12
    return GPU(
        name=origin.device or origin.device_type,
        memory_gib=origin.memory_bytes / GIB,
        bandwidth_gb_per_s=min(max(bandwidth / 1e9, 0.01), 1e7),
        bf16_tflops=min(max(tflops, 1e-5), 1e7),
        fp32_tflops=min(max(tflops, 1e-5), 1e7) if "fp32" in profile.kernels.matmul else None,
    )
