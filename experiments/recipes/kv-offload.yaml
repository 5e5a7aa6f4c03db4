# What host memory buys for agents, whose long contexts are evicted while they call tools.
#
# A context that host memory still holds is loaded back, which is much quicker than computing it again.
# The host also keeps a copy of what the GPU holds, so it gains only where it is the larger. See plots/sweep-1.png.
model: {name: qwen3-32b, dtype: fp8}
hardware: h200-sxm
max_model_len: 131072

workload:
  num_requests: 1000
  system_prompt: {tokens: 8000, count: 2}
  prompt_tokens: {kind: lognormal, median: 2000, p90: 6000}
  output_tokens: {kind: lognormal, median: 150, p90: 400}
  conversation:
    turns: {kind: exponential, mean: 15, max: 40}
    follow_up_tokens: {kind: lognormal, median: 600, p90: 2500}   # a tool's result
    think_s: 30                                                   # the tool at work
    think_distribution: exponential
  arrivals: {kind: poisson, rate: 1.2}

policies:
  vllm: {kind: vllm}

sweep:
  kv_cache.offload_gib: [0, 50, 100, 125, 150, 200]

report:
  plots: [sweep-1, causes]
  metrics: [prefix_hit_rate, mean_ttft_ms, p99_ttft_ms]
