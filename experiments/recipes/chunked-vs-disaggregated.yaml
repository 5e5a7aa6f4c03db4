# Two cures for prompts that stall tokens, on four GPUs: cut them into chunks, or give them their own GPUs.
#
# Separate pools give the smoothest tokens (p99_itl_ms), since no prompt shares their step. They pay with a
# longer first gap, in which the KV is sent and a decode step is awaited, and with a split that must suit the
# traffic: `simkit tune` searches it.
# See plots/overview.png and plots/token-gaps.png.
model: llama-3.1-8b
hardware: h100-sxm
fleet: {replicas: 4, router: least_tokens}

workload:
  num_requests: 1500
  prompt_tokens: {kind: lognormal, median: 1500, p90: 4000, max: 12000}
  output_tokens: {kind: lognormal, median: 200, p90: 500}
  arrivals: {kind: poisson, rate: 24}

policies:
  unchunked: {kind: continuous}
  chunked: {kind: chunked_prefill, max_num_batched_tokens: 1024}
  split-2-2:
    kind: continuous
    fleet: {prefill: {replicas: 2}, decode: {replicas: 2}, kv_transfer_gb_per_s: 100}
  split-1-3:   # too few GPUs for these prompts
    kind: continuous
    fleet: {prefill: {replicas: 1}, decode: {replicas: 3}, kv_transfer_gb_per_s: 100}

slo: {p99_ttft_ms: 1500, p99_itl_ms: 40, p99_max_itl_ms: 60}

report:
  plots: [overview, token-gaps, replicas]
  metrics: [p99_ttft_ms, median_tpot_ms, p99_itl_ms, p99_max_itl_ms]
