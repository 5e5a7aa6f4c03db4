"""Like replicas with everything about them settled: policy, costs, hardware and KV memory."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from simkit.core.cost import CostModel
from simkit.core.deployment import Deployment
from simkit.core.errors import InputError
from simkit.core.policy import Policy
from simkit.core.specs.cache import CacheShape, pool_shape
from simkit.core.specs.gpu import GIB
from simkit.core.specs.memory import MemoryPlan, in_gib, loaded_bytes, plan_memory, plan_stages, stages
from simkit.core.specs.model import Model
from simkit.core.state.kv.settings import SIZE_KEYS, KVSettings


@dataclass(frozen=True)
class Pool:
    policy: Policy
    cost_model: CostModel
    deployment: Deployment
    kv_cache: KVSettings
    """As given: `num_blocks` is set only if the user set it."""
    num_blocks: int | None
    """Usable blocks of `cache.block_size` tokens on each replica; None for no limit."""
    memory: MemoryPlan | None
    """The arithmetic behind `num_blocks`, if it was derived."""
    replicas: int = 1

    @cached_property
    def stage(self) -> Model | None:
        """The layers of the GPU with room for the fewest tokens."""
        return self.memory.model if self.memory else _largest_stage(self.deployment)

    @cached_property
    def cache(self) -> CacheShape:
        """On that GPU."""
        return _cache(self.stage, self.deployment, self.kv_cache)

    @property
    def kv_bytes(self) -> int | None:
        """The pool on that GPU; None for no limit."""
        return None if self.num_blocks is None else self.num_blocks * self.cache.block_bytes

    @property
    def kv_capacity_tokens(self) -> int | None:
        return None if self.num_blocks is None else self.num_blocks * self.cache.block_size

    @property
    def host_block_bytes(self) -> int:
        """An offloaded block. Each GPU of a rank offloads its own copy of whatever it holds."""
        deployment = self.deployment
        return self.cache.block_bytes * deployment.num_gpus // deployment.data_parallel_size

    @property
    def num_host_blocks(self) -> int:
        return int(self.kv_cache.offload_gib * GIB // self.host_block_bytes)

    @property
    def num_gpus(self) -> int:
        return self.replicas * self.deployment.num_gpus

    @property
    def weights_gib(self) -> float | None:
        """On the fullest GPU."""
        sizes = [loaded_bytes(self.deployment, stage) for stage in stages(self.deployment)]
        return max(sizes) / GIB if sizes else None

    @property
    def kv_cache_gib(self) -> float | None:
        return None if self.kv_bytes is None or self.deployment.model is None else self.kv_bytes / GIB

    def notes(self) -> Iterator[str]:
        """What was assumed about the model and its memory, and what the real engine would not take."""
        model, gpu, cache = self.deployment.model, self.deployment.gpu, self.cache
        yield from (note for each in (model, self.deployment.drafter) if each for note in each.notes)
        yield from self.policy.caveats(self.deployment, self.kv_capacity_tokens)
        yield from self.policy.cache_caveats(self.deployment, self.kv_cache, cache, self.kv_bytes)
        if model is None or gpu is None or self.memory or self.kv_bytes is None:
            return
        plans = plan_stages(self.deployment, 1.0)
        room = min(plan.total_bytes - plan.weight_bytes - plan.non_torch_bytes for plan in plans)
        if self.kv_bytes > room:
            yield (
                f"This KV pool cannot fit the card: {self.num_blocks:,} blocks of {cache.block_size:,} "
                f"tokens take {in_gib(self.kv_bytes)}, and the weights leave {in_gib(max(room, 0))}. "
                "If it is from a log, set its block_size too, or copy its tokens to kv_cache.num_tokens."
            )


def build_pool(
    policy: Policy,
    cost_model: CostModel,
    deployment: Deployment,
    kv_cache: Mapping[str, object],
    replicas: int = 1,
) -> Pool:
    """Settle a pool. `kv_cache` holds the options that the user gave.

    Errors' keys start with `policy`, `cost_model`, `kv_cache`, `model`, `hardware`, `speculative`
    or `max_model_len`.
    """
    if deployment.max_model_len is None and deployment.model is not None:
        deployment = replace(deployment, max_model_len=deployment.model.max_model_len)
    deployment.check_split()
    try:
        policy = policy.resolve(deployment)
    except InputError as error:
        raise error.under("policy") from None
    deployment = policy.profile(deployment)
    settings = _kv_settings(policy, deployment, kv_cache)

    num_blocks, memory = _size(deployment, settings)
    try:
        cost_model = cost_model.bind(deployment)
    except InputError as error:
        raise error.under("cost_model") from None
    try:
        policy.check(settings, cost_model)
    except InputError as error:
        raise error.under("policy") from None
    return Pool(policy, cost_model, deployment, settings, num_blocks, memory, replicas)


def _cache(stage: Model | None, deployment: Deployment, settings: KVSettings) -> CacheShape:
    is_paged = settings.kind == "paged"
    pads_pages = is_paged and deployment.overheads.pads_pages
    return pool_shape(deployment, stage, settings.block_size, pads_pages, settings.enable_prefix_caching)


def _largest_stage(deployment: Deployment) -> Model | None:
    return max(stages(deployment), key=lambda stage: stage.kv_bytes_per_token, default=None)


def _size(deployment: Deployment, settings: KVSettings) -> tuple[int | None, MemoryPlan | None]:
    """The pool in blocks, and the plan if it took one."""
    cache, memory = _cache(_largest_stage(deployment), deployment, settings), None
    if settings.num_blocks:
        return settings.num_blocks, None
    if settings.num_tokens:
        key, num_blocks = "num_tokens", settings.num_tokens // cache.block_size
    elif settings.memory_bytes:
        if deployment.model is None:
            message = "what fits in bytes depends on the model. Name one, or give kv_cache.num_tokens."
            raise InputError(message, ("kv_cache", "memory_bytes"))
        key, num_blocks = "memory_bytes", settings.memory_bytes // cache.block_bytes
    elif deployment.model is not None and deployment.gpu is not None:
        memory = plan_memory(deployment, settings.gpu_memory_utilization)
        cache = _cache(memory.model, deployment, settings)
        key, num_blocks = "block_size", memory.kv_bytes // cache.block_bytes
    else:
        return None, None
    if not num_blocks:
        mend = "Lower it." if memory else "Raise it."
        raise InputError(
            f"the KV pool holds no block of {cache.block_size:,} tokens. {mend}", ("kv_cache", key)
        )
    return num_blocks, memory


def _kv_settings(policy: Policy, deployment: Deployment, given: Mapping[str, object]) -> KVSettings:
    own = policy.kv_options()
    if any(key in own for key in SIZE_KEYS):
        given = {key: value for key, value in given.items() if key not in SIZE_KEYS}
    given = {**given, **own}
    is_contiguous = given.get("kind") == "contiguous"
    defaults = {**policy.kv_defaults, "enable_prefix_caching": False} if is_contiguous else policy.kv_defaults
    try:
        settings = KVSettings.parse({**defaults, **given})
    except InputError as error:
        raise error.under("kv_cache") from None
    if len(sizes := [key for key in SIZE_KEYS if getattr(settings, key)]) > 1:
        raise InputError(f"{sizes[0]} also gives the pool's size. Keep one.", ("kv_cache", sizes[1]))
    if settings.kind == "contiguous" and settings.enable_prefix_caching:
        message = "a contiguous cache cannot share prefixes. Turn this off, or use kind: paged."
        raise InputError(message, ("kv_cache", "enable_prefix_caching"))
    if settings.offload_gb_per_s is not None and "offload_gib" not in settings.model_fields_set:
        message = "nothing is offloaded. Add offload_gib (0 for none), or remove this key."
        raise InputError(message, ("kv_cache", "offload_gb_per_s"))
    if settings.kind == "paged" and settings.reserve == "max_model_len":
        raise InputError("only a contiguous cache reserves. Add kind: contiguous.", ("kv_cache", "reserve"))
    if settings.reserve == "max_model_len" and deployment.max_model_len is None:
        raise InputError("there is no context limit to reserve. Set max_model_len.", ("kv_cache", "reserve"))
    return settings
