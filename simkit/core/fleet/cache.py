"""Makes a replica's KV cache from its pool's settings."""

from simkit.core.pool import Pool
from simkit.core.state.kv.contiguous import ContiguousCache
from simkit.core.state.kv.layout import Layout
from simkit.core.state.kv.paged import BOUNDLESS_POOL, PagedCache
from simkit.core.state.kv.prefix import PrefixCache
from simkit.core.state.kv.prefixes import Prefixes


def build_cache(pool: Pool, prefixes: Prefixes) -> PagedCache:
    settings, model = pool.kv_cache, pool.deployment.model
    if settings.kind == "contiguous":
        layout = Layout.of(model, 1)
        least = pool.deployment.max_model_len if settings.reserve == "max_model_len" else 0
        return ContiguousCache(layout, _num_blocks(pool.kv_capacity_tokens, layout), least or 0)
    layout = Layout.of(model, pool.cache.block_size)
    has_window = layout.short_growth != layout.long_growth
    if (
        settings.enable_prefix_caching
        and not pool.policy.is_lockstep
        and not (has_window and prefixes.is_empty)
    ):
        # A prefix can be reused only if every layer has kept it.
        layout = Layout.of(model, pool.cache.block_size, frees_windows=False)
        return PrefixCache(layout, _num_blocks(pool.num_blocks, layout), prefixes)
    return PagedCache(layout, _num_blocks(pool.num_blocks, layout))


def _num_blocks(whole_blocks: int | None, layout: Layout) -> int:
    return BOUNDLESS_POOL if whole_blocks is None else whole_blocks * layout.short_growth
