"""Makes a replica's KV cache from its pool's settings."""

from simkit.core.pool import Pool
from simkit.core.state.kv.contiguous import ContiguousCache
from simkit.core.state.kv.layout import Layout
from simkit.core.state.kv.paged import BOUNDLESS_POOL, PagedCache
from simkit.core.state.kv.prefix import PrefixCache
from simkit.core.state.kv.prefixes import Prefixes


def build_cache(pool: Pool, prefixes: Prefixes) -> PagedCache:
    settings, layout = pool.kv_cache, _layout(pool)
    if settings.kind == "contiguous":
        least = pool.deployment.max_model_len if settings.reserve == "max_model_len" else 0
        return ContiguousCache(layout, _num_blocks(pool.kv_capacity_tokens, layout), least or 0)
    if settings.enable_prefix_caching and not pool.policy.is_lockstep:
        return PrefixCache(layout, _num_blocks(pool.num_blocks, layout), prefixes)
    return PagedCache(layout, _num_blocks(pool.num_blocks, layout))


def _layout(pool: Pool) -> Layout:
    model, block_size = (
        pool.deployment.model,
        1 if pool.kv_cache.kind == "contiguous" else pool.cache.block_size,
    )
    return Layout.of(pool.cache, None if model is None else model.attention_window, block_size)


def _num_blocks(whole_blocks: int | None, layout: Layout) -> int:
    return BOUNDLESS_POOL if whole_blocks is None else whole_blocks * layout.short_growth
