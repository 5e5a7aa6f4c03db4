"""Like replicas with everything about them settled: policy, costs, hardware and KV memory."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from simkit.core.cost import CostModel
from simkit.core.deployment import Deployment
from simkit.core.errors import InputError
from simkit.core.policy import Policy
from simkit.core.specs.memory import MemoryPlan, plan_memory
from simkit.core.state.kv.settings import KVSettings


@dataclass(frozen=True)
class Pool:
    policy: Policy
    cost_model: CostModel
    deployment: Deployment
    kv_cache: KVSettings
    """As given: `num_blocks` is set only if the user set it."""
    num_blocks: int | None
    """Usable blocks on each replica; None for no limit."""
    memory: MemoryPlan | None
    """The arithmetic behind `num_blocks`, if it was derived."""
    replicas: int = 1

    @property
    def kv_capacity_tokens(self) -> int | None:
        return None if self.num_blocks is None else self.num_blocks * self.kv_cache.block_size

    @property
    def num_gpus(self) -> int:
        return self.replicas * self.deployment.tensor_parallel_size


def build_pool(
    policy: Policy,
    cost_model: CostModel,
    deployment: Deployment,
    kv_cache: Mapping[str, object],
    replicas: int = 1,
) -> Pool:
    """Settle a pool. `kv_cache` holds the options that the user gave.

    Errors' keys start with `policy`, `cost_model`, `kv_cache`, `model`, `hardware` or `max_model_len`.
    """
    if deployment.max_model_len is None and deployment.model is not None:
        deployment = replace(deployment, max_model_len=deployment.model.max_model_len)
    if deployment.model is not None:
        deployment.model.check_split(deployment.tensor_parallel_size)
    try:
        policy = policy.resolve(deployment)
    except InputError as error:
        raise error.under("policy") from None
    deployment = policy.profile(deployment)
    settings = _kv_settings(policy, deployment, {**kv_cache, **policy.kv_options()})

    memory, num_blocks = None, settings.num_blocks
    if num_blocks is None and deployment.model is not None and deployment.gpu is not None:
        memory = plan_memory(deployment, settings.gpu_memory_utilization)
        num_blocks = memory.kv_tokens // settings.block_size
        if not num_blocks:
            message = f"the KV pool of {memory.kv_tokens} tokens holds no block of this size. Lower it."
            raise InputError(message, ("kv_cache", "block_size"))
    try:
        cost_model = cost_model.bind(deployment)
    except InputError as error:
        raise error.under("cost_model") from None
    try:
        policy.check(settings, cost_model)
    except InputError as error:
        raise error.under("policy") from None
    return Pool(policy, cost_model, deployment, settings, num_blocks, memory, replicas)


def _kv_settings(policy: Policy, deployment: Deployment, given: Mapping[str, object]) -> KVSettings:
    is_contiguous = given.get("kind") == "contiguous"
    defaults = {**policy.kv_defaults, "enable_prefix_caching": False} if is_contiguous else policy.kv_defaults
    try:
        settings = KVSettings.parse({**defaults, **given})
    except InputError as error:
        raise error.under("kv_cache") from None
    if settings.kind == "contiguous" and settings.enable_prefix_caching:
        message = "a contiguous cache cannot share prefixes. Turn this off, or use kind: paged."
        raise InputError(message, ("kv_cache", "enable_prefix_caching"))
    if settings.kind == "paged" and settings.reserve == "max_model_len":
        raise InputError("only a contiguous cache reserves. Add kind: contiguous.", ("kv_cache", "reserve"))
    if settings.reserve == "max_model_len" and deployment.max_model_len is None:
        raise InputError("there is no context limit to reserve. Set max_model_len.", ("kv_cache", "reserve"))
    return settings
