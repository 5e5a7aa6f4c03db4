"""The keys of an experiment. Sections that belong to a model, a workload or a plug-in are checked by it."""

from typing import Any, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from simkit.core.errors import InputError
from simkit.core.markers import Role
from simkit.core.options import Options
from simkit.experiments.config.report import ReportSettings
from simkit.experiments.config.tree import Tree
from simkit.experiments.config.tune import TuneSettings
from simkit.workloads.limits import MAX_SECONDS

ENTRY_KEYS = (
    "model",
    "hardware",
    "max_model_len",
    "cost_model",
    "kv_cache",
    "fleet",
    "speculative",
    "front_end",
)
"""The experiment's keys that one entry of `policies` may set for itself."""
FORMAT_VERSION = 1
MAX_REPLICAS = 4096
MAX_RUNS = 10_000
"""Counting every repeat."""
_SECTION_EXAMPLES = {
    "workload": "{trace: FILE}",
    "kv_cache": "{kind: paged, block_size: 16}",
    "fleet": "{replicas: 4}",
    "speculative": "{method: eagle, num_speculative_tokens: 3}",
    "front_end": "{latency_ms: 5}",
    "slo": "{p99_ttft_ms: 2000}",
}


class PoolSettings(Options):
    """The replicas that do only prefill, or only decode."""

    replicas: int = Field(1, ge=1, le=MAX_REPLICAS, description="Replicas in the pool.")
    hardware: Any = Field(None, description="The pool's own hardware. Key by key, it beats the run's.")
    policy: Tree = Field({}, description="The pool's own policy options. Key by key, they beat the run's.")


class FleetSettings(Options):
    """Like replicas behind a router, or separate pools for prefill and decode."""

    replicas: int | None = Field(None, ge=1, le=MAX_REPLICAS, description="Like replicas. Default: 1.")
    prefill: PoolSettings | None = Field(None, description="The pool that computes prompts.")
    decode: PoolSettings | None = Field(None, description="The pool that generates all later tokens.")
    router: Any = Field("round_robin", description="A router's name, file.py:Class, or {kind, options}.")
    session_affinity: bool = Field(False, description="Send a session's requests to one replica.")
    kv_transfer_gb_per_s: float | None = Field(
        None, ge=1e-9, description="The link that all transfers between the pools share."
    )

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        is_split = self.prefill is not None or self.decode is not None
        if is_split and self.replicas is not None:
            raise InputError("separate pools have replicas of their own. Remove this key.", ("replicas",))
        for pool in ("prefill", "decode"):
            if is_split and getattr(self, pool) is None:
                raise InputError(f"separate pools need both. Add {pool}: {{replicas: 1}}.", (pool,))
        if not is_split and self.kv_transfer_gb_per_s is not None:
            message = "only separate pools transfer KV. Add prefill and decode, or remove this key."
            raise InputError(message, ("kv_transfer_gb_per_s",))
        return self


class SharedSettings(Options):
    """What an experiment's runs start from."""

    model: Any = Field(None, description="A preset, a config.json or its folder, or a Hugging Face id.")
    hardware: Any = Field(None, description="A GPU preset, or {gpu, tensor_parallel_size, ...}.")
    max_model_len: int | None = Field(
        None, ge=2, le=2**31, description="The context limit, in tokens. Default: the model's own."
    )
    cost_model: Any = Field(
        None, description="What a step costs. Default: the GPU's shipped profile, or else its roofline."
    )
    kv_cache: Tree | None = Field(None, description="How KV memory is sized and handed out.")
    fleet: Tree | None = Field(None, description="Replicas and their router, or prefill and decode pools.")
    speculative: Tree | None = Field(None, description="Speculative decoding: who drafts, and how well.")
    front_end: Tree | None = Field(None, description="Time before the queue. Default: the engine's, if any.")
    workload: Tree | None = Field(None, description="The requests. Every policy faces the same ones.")
    disturbances: list[Any] | None = Field(None, description="Faults, slow clients and tool calls.")
    slo: Tree | None = Field(
        None, description="Upper bounds on summary columns; per_request defines goodput."
    )
    warmup_s: float = Field(
        0.0,
        ge=0,
        le=MAX_SECONDS,
        description="Requests that arrive this soon after the first are left out of the figures.",
    )
    seed: int = Field(0, ge=0, lt=2**63, description="Seeds every random draw. Each repeat adds 1.")
    leap: bool = Field(True, description="Leap over like steps. False is slower, and gives the same figures.")

    @field_validator(*_SECTION_EXAMPLES, mode="before")
    @classmethod
    def _check_section(cls, section: object, info: ValidationInfo) -> object:
        if not isinstance(section, dict | None):
            example = _SECTION_EXAMPLES[str(info.field_name)]
            raise InputError(f"give keys with values, such as {example}, not {section!r:.60}.")
        return section


class RunSettings(SharedSettings):
    """One policy, with one value of each swept key."""

    policy: Tree


class ExperimentSettings(SharedSettings):
    """A simkit experiment."""

    policies: dict[str, Tree] = Field(description="By label, each policy's kind and options.")
    sweep: Tree | None = Field(None, description="Dotted keys, each with a list of values: the full grid.")
    tune: TuneSettings | None = Field(None, description="Ranges, a target and prices for `simkit tune`.")
    report: ReportSettings | None = Field(None, description="Which plots are drawn, and of which figures.")
    repeats: int = Field(1, ge=1, le=MAX_RUNS, description="Seeds per run, for confidence intervals.")
    name: str | None = Field(
        None, coerce_numbers_to_str=True, description="Names the report and the folder. Default: the file's."
    )
    base_dir: str | None = Field(None, description="What paths are relative to. Default: the file's folder.")
    option_roles: dict[str, dict[str, Role]] | None = Field(
        None, description="Written with results: by label, the roles that a user's policy declares."
    )
    format_version: int = Field(
        1, ge=1, description="The version of these keys that the file was written for."
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_newer_format(cls, settings: Any) -> Any:
        # Before all else: a newer file's keys would be reported as misspelt.
        version = settings.get("format_version") if isinstance(settings, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            message = f"this simkit knows versions up to {FORMAT_VERSION}. Upgrade it."
            raise InputError(message, ("format_version",))
        return settings

    @field_validator("policies", mode="before")
    @classmethod
    def _check_entries(cls, policies: object) -> object:
        example = "such as `chunked: {kind: chunked_prefill}`"
        if not policies or not isinstance(policies, dict):
            raise InputError(f"give one or more entries of the form `label: options`, {example}.")
        for label, entry in policies.items():
            if not label.strip():
                raise InputError(f"a label cannot be blank. Give one, {example}.", (label,))
            if not isinstance(entry, dict):
                raise InputError(f"give the policy's kind and options, {example}.", (label,))
        return policies
