"""The arithmetic of a pool, for `simkit inspect`: by kind of layer, then for the whole GPU."""

from collections.abc import Iterator

from simkit.core.deployment import Deployment
from simkit.core.pool import Pool
from simkit.core.specs.layers.base import AttentionLayer, Layer, LayerCache, Shard
from simkit.core.specs.memory import in_gib, longest_request_bytes, own_bytes, plan_stages
from simkit.core.specs.model import Model

Line = tuple[str, str]


def layer_lines(pool: Pool) -> Iterator[Line]:
    deployment = pool.deployment
    if deployment.model is None or (model := pool.stage) is None:
        return
    if deployment.pipeline_parallel_size > 1:
        yield "stage", "the one with room for the fewest tokens"
    yield from _kinds(model, deployment)
    shard, tp = model.shard(*deployment.split), deployment.tensor_parallel_size
    head = f", with the head in {model.head_format.dtype}" if model.head_format else ""
    yield "embeddings and norms", in_gib(model.outer_weight_bytes(tp)) + head
    if model.vision_tower:
        yield model.vision_tower.kind, in_gib(model.vision_tower.weight_bytes(shard))
    if tables := own_bytes(deployment, model) - model.weight_bytes_per_gpu(*deployment.split):
        yield "rotary tables", in_gib(tables)
    total, active = deployment.model.num_params, deployment.model.num_active_params
    yield "parameters", f"{total / 1e9:,.2f} billion in all, {active / 1e9:,.2f} active"
    if (drafter := deployment.drafter) is not None:
        yield from ((f"drafter: {label}", text) for label, text in _kinds(drafter, deployment))
        shared = ", with the target's head" if drafter.shares_head else ""
        yield "drafter: the rest", in_gib(drafter.outer_weight_bytes(tp)) + shared


def _kinds(model: Model, deployment: Deployment) -> Iterator[Line]:
    shard = model.shard(*deployment.split)
    kinds: dict[tuple[str, LayerCache], dict[Layer, int]] = {}
    for part, count in model.layer_counts.items():
        kinds.setdefault((part.kind, part.cache(shard)), {})[part] = count
    for (kind, cache), parts in kinds.items():
        count, first = sum(parts.values()), next(iter(parts))
        window = first.window if isinstance(first, AttentionLayer) else None
        yield f"{count} x {kind}", "; ".join([_weights(parts, shard), *_caches(cache, count, window)])


def _weights(parts: dict[Layer, int], shard: Shard) -> str:
    size = sum(part.weight_bytes(shard) * count for part, count in parts.items())
    dtypes = dict.fromkeys(m.dtype for part in parts for m in part.matrices(shard) if m.modules)
    return f"{in_gib(size)} in {' and '.join(dtypes or [shard.activation_dtype])}"


def _caches(cache: LayerCache, count: int, window: int | None) -> Iterator[str]:
    def product(size: float) -> str:
        return f"{count} x {round(size, 2):,.10g} = {count * size:,.0f} bytes"

    if cache.full_bytes:
        yield f"{product(cache.full_bytes)} a token"
    if cache.window_bytes:
        yield f"{product(cache.window_bytes)} a token, for the last {window:,}"
    if cache.state_bytes:
        yield f"{product(cache.state_bytes)} of state a request"


def memory_lines(pool: Pool) -> Iterator[Line]:
    if pool.kv_bytes is None:
        return
    cache, deployment = pool.cache, pool.deployment
    yield from pool.memory.lines() if pool.memory else ()
    if pool.memory and deployment.pipeline_parallel_size > 1:
        for index, plan in enumerate(plan_stages(deployment, pool.memory.utilization)):
            layers = f"{plan.model.num_layers} layers, {in_gib(plan.weight_bytes)} of weights"
            yield f"stage {index}", f"{layers}, room for {plan.kv_tokens:,} tokens"
    enlarged = f" (enlarged from {pool.kv_cache.block_size:,})" * (
        cache.block_size != pool.kv_cache.block_size
    )
    blocks = f"{pool.num_blocks:,} blocks of {cache.block_size:,}{enlarged}"
    yield "KV pool", f"{pool.kv_capacity_tokens:,} tokens, in {blocks}"
    if (ranks := deployment.data_parallel_size) > 1:
        yield f"all {ranks} ranks", f"{ranks * (pool.kv_capacity_tokens or 0):,} tokens"
    if pool.kv_cache.offload_gib:
        tokens = pool.num_host_blocks * cache.block_size
        yield "host memory", f"{tokens:,} tokens, in {pool.kv_cache.offload_gib:,g} GiB"
    if cache.state_bytes:
        drafts = f", with the states of {cache.num_states - 1} drafts" * (cache.num_states > 1)
        blocks = f"{cache.state_bytes / cache.block_bytes:,.3g} blocks{drafts}"
        yield "state", f"{cache.state_bytes / 2**20:,.1f} MiB for each running request, or {blocks}"
    if deployment.model and deployment.max_model_len:
        times = pool.kv_bytes / longest_request_bytes(deployment, cache)
        yield "concurrency", f"{times:,.2f} requests of {deployment.max_model_len:,} tokens, as vLLM logs it"
