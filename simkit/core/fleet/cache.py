"""Makes a replica's KV cache from its pool's settings."""

from simkit.core.pool import Pool
from simkit.core.state.kv.contiguous import ContiguousCache
from simkit.core.state.kv.host import HostCache
from simkit.core.state.kv.layout import Layout
from simkit.core.state.kv.paged import BOUNDLESS_POOL, PagedCache
from simkit.core.state.kv.prefix import PrefixCache
from simkit.core.state.kv.prefixes import Prefixes
from simkit.core.state.kv.radix import RadixCache


def build_cache(pool: Pool, prefixes: Prefixes, host: HostCache | None) -> PagedCache:
    settings, layout = pool.kv_cache, _layout(pool)
    if settings.kind == "contiguous":
        least = pool.deployment.max_model_len if settings.reserve == "max_model_len" else 0
        return ContiguousCache(layout, _num_blocks(pool.kv_capacity_tokens, layout), least or 0)
    if settings.enable_prefix_caching and not pool.policy.is_lockstep:
        speculation = pool.deployment.speculation
        is_plain = (layout.short_growth, layout.long_growth, layout.state_blocks) == (1, 1, 0)
        if pool.policy.has_radix_tree and is_plain and speculation is None and host is None:
            return RadixCache(layout, _num_blocks(pool.num_blocks, layout), prefixes)
        peek = int(speculation is not None and speculation.reads_next_token)
        return PrefixCache(layout, _num_blocks(pool.num_blocks, layout), prefixes, peek, host)
    return PagedCache(layout, _num_blocks(pool.num_blocks, layout))


def build_host_cache(pool: Pool) -> HostCache | None:
    """A replica's ranks share it."""
    settings, deployment, layout = pool.kv_cache, pool.deployment, _layout(pool)
    if not settings.offload_gib:
        return None
    if settings.offload_gb_per_s is None and deployment.gpu is not None:
        bytes_per_s = deployment.gpu.host_link_bytes_per_s * deployment.num_gpus
    else:
        bytes_per_s = (settings.offload_gb_per_s or 0) * 1e9
    num_blocks = _num_blocks(pool.num_host_blocks, layout)
    return HostCache(layout, num_blocks, pool.host_block_bytes / layout.block_size / bytes_per_s)


def _layout(pool: Pool) -> Layout:
    model, block_size = (
        pool.deployment.model,
        1 if pool.kv_cache.kind == "contiguous" else pool.cache.block_size,
    )
    return Layout.of(pool.cache, None if model is None else model.attention_window, block_size)


def _num_blocks(whole_blocks: int | None, layout: Layout) -> int:
    return BOUNDLESS_POOL if whole_blocks is None else whole_blocks * layout.short_growth
