"""The arithmetic of a pool, for `simkit inspect`: by kind of layer, then for the whole GPU."""

from collections.abc import Iterator

from simkit.core.pool import Pool
from simkit.core.specs.layers.base import AttentionLayer, Layer, LayerCache, Shard
from simkit.core.specs.memory import in_gib, loaded_bytes, longest_request_bytes

Line = tuple[str, str]


def layer_lines(pool: Pool) -> Iterator[Line]:
    deployment = pool.deployment
    if (model := pool.memory.model if pool.memory else deployment.model) is None:
        return
    shard = model.shard(*deployment.split)
    kinds: dict[tuple[str, LayerCache], dict[Layer, int]] = {}
    for part, count in model.layer_counts.items():
        kinds.setdefault((part.kind, part.cache(shard)), {})[part] = count
    for (kind, cache), parts in kinds.items():
        count, first = sum(parts.values()), next(iter(parts))
        window = first.window if isinstance(first, AttentionLayer) else None
        yield f"{count} x {kind}", "; ".join([_weights(parts, shard), *_caches(cache, count, window)])
    tp = deployment.tensor_parallel_size
    head = f", with the head in {model.head_format.dtype}" if model.head_format else ""
    yield "embeddings and norms", in_gib(model.outer_weight_bytes(tp)) + head
    if model.vision_tower:
        yield model.vision_tower.kind, in_gib(model.vision_tower.weight_bytes(shard))
    if tables := loaded_bytes(deployment, model) - model.weight_bytes_per_gpu(*deployment.split):
        yield "rotary tables", in_gib(tables)
    yield (
        "parameters",
        f"{model.num_params / 1e9:,.2f} billion in all, {model.num_active_params / 1e9:,.2f} active",
    )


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
    enlarged = f" (enlarged from {pool.kv_cache.block_size:,})" * (
        cache.block_size != pool.kv_cache.block_size
    )
    blocks = f"{pool.num_blocks:,} blocks of {cache.block_size:,}{enlarged}"
    yield "KV pool", f"{pool.kv_capacity_tokens:,} tokens, in {blocks}"
    if cache.state_bytes:
        blocks = f"{cache.state_bytes / cache.block_bytes:,.3g} blocks"
        yield "state", f"{cache.state_bytes / 2**20:,.1f} MiB for each running request, or {blocks}"
    if deployment.model and deployment.max_model_len:
        times = pool.kv_bytes / longest_request_bytes(deployment, cache)
        yield "concurrency", f"{times:,.2f} requests of {deployment.max_model_len:,} tokens, as vLLM logs it"
