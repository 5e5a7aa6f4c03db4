# KV block size: large blocks waste memory, and small ones cost time to allocate (an assumed cost).
#
# A request's last block is half empty on average, so large blocks leave room for fewer requests.
# See plots/sweep-1.png and plots/kv-memory.png.
model: llama-2-13b   # 0.8 MB of KV per token, so that memory is what limits the batch
hardware: a100-40gb

kv_cache:
  # ASSUMED, not measured: it stands for the allocator and for kernels that dislike small blocks.
  # At 0, the smallest block always wins.
  block_allocation_us: 50

workload:
  num_requests: 2000
  prompt_tokens: {kind: lognormal, median: 60, p90: 200}
  output_tokens: {kind: lognormal, median: 80, p90: 200}
  arrivals: {kind: closed_loop, concurrency: 128}

policies:
  continuous: {kind: continuous}

sweep:
  kv_cache.block_size: [1, 4, 16, 64, 256, 1024]

report:
  plots: [sweep-1, kv-memory]
  metrics: [output_throughput, kv_efficiency, mean_batch_size]
