# The token budget: a small one keeps tokens flowing, and a large one gets to the first token sooner.
#
# Only the budgets in the middle meet both bounds. See plots/sweep-1.png.
# For the highest rate that each budget carries, run it with `simkit capacity`.
model: llama-3.1-8b
hardware: h100-sxm

workload:
  num_requests: 1500
  prompt_tokens: chat   # the lengths of the Azure conversation trace
  output_tokens: chat
  arrivals: {kind: poisson, rate: 11}

policies:
  chunked: {kind: chunked_prefill}
  unchunked: {kind: continuous}   # the limit of an endless budget

sweep:
  policy.max_num_batched_tokens: [192, 256, 512, 1024, 2048, 4096, 8192]

slo: {p99_ttft_ms: 1000, p99_max_itl_ms: 50}

report:
  plots: [sweep-1, throughput-latency]
  metrics: [p99_ttft_ms, p99_max_itl_ms]
