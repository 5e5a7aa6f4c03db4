# Routers for four replicas: an even spread beats chance, and looking at the cache halves the mean TTFT.
#
# Each turn of a conversation repeats all that was said, which only the replica that served the last
# turn has cached. Looking at load alone gains little here over taking turns.
# See plots/overview.png and plots/replicas.png.
model: llama-3.1-8b
hardware: h100-sxm
kv_cache: {enable_prefix_caching: true}
fleet: {replicas: 4}

workload:
  num_requests: 2500
  prompt_tokens: {kind: lognormal, median: 2000, p90: 8000, max: 24000}   # a first turn brings a document
  output_tokens: {kind: lognormal, median: 150, p90: 400}
  conversation: {turns: {kind: exponential, mean: 4}, follow_up_tokens: 100, think_s: 3}
  arrivals: {kind: poisson, rate: 34}

policies:
  random: {kind: chunked_prefill, fleet: {router: random}}
  round-robin: {kind: chunked_prefill, fleet: {router: round_robin}}
  least-requests: {kind: chunked_prefill, fleet: {router: least_requests}}
  least-tokens: {kind: chunked_prefill, fleet: {router: least_tokens}}
  prefix-aware: {kind: chunked_prefill, fleet: {router: prefix_aware}}

report:
  plots: [overview, replicas]
  metrics: [prefix_hit_rate, mean_ttft_ms, p99_ttft_ms, median_tpot_ms]
