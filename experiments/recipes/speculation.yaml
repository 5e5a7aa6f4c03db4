# At what load speculative decoding stops paying: drafts are nearly free until the GPU's arithmetic is full.
#
# More drafts gain more for a lone client, and fall behind sooner. See plots/gain.png.
model: llama-3.1-8b
hardware: h100-sxm

workload:
  num_requests: 1500
  prompt_tokens: {kind: lognormal, median: 100, p90: 250}
  output_tokens: {kind: lognormal, median: 250, p90: 450}
  arrivals: {kind: closed_loop, concurrency: 1}

# ASSUMED: 70% of the drafts are accepted. The gain depends on this, so copy it from your server's log.
policies:
  plain: {kind: vllm}
  1-draft: {kind: vllm, speculative: {method: eagle, num_speculative_tokens: 1, acceptance_rate: 0.7}}
  3-drafts: {kind: vllm, speculative: {method: eagle, num_speculative_tokens: 3, acceptance_rate: 0.7}}

sweep:
  workload.arrivals.concurrency: [1, 4, 16, 64, 128, 256, 512]

report:
  plots: [gain, gpu-time]
  metrics: [median_tpot_ms, output_throughput]
