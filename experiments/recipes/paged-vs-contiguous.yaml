# Paged KV fits more requests in the same memory than ranges reserved for the longest possible reply.
#
# The scheduler is the same in all three. See plots/overview.png and plots/kv-memory.png.
model: llama-2-13b   # 0.8 MB of KV per token, so that memory is what limits the batch
hardware: a100-40gb

workload:
  num_requests: 1000
  prompt_tokens: {kind: lognormal, median: 150, p90: 500, max: 2000}
  output_tokens: {kind: lognormal, median: 150, p90: 450, max: 1024}
  max_tokens: 1024   # the limit that clients send; most replies end well short of it
  arrivals: {kind: closed_loop, concurrency: 32}

policies:
  reserve-context: {kind: continuous, kv_cache: {kind: contiguous, reserve: max_model_len}}
  reserve-max-tokens: {kind: continuous, kv_cache: {kind: contiguous, reserve: max_tokens}}
  paged: {kind: continuous, kv_cache: {kind: paged, block_size: 16}}   # a block at a time, as needed

report:
  plots: [overview, kv-memory, queue-kv]
  metrics: [output_throughput, mean_batch_size, kv_efficiency, median_ttft_ms]
