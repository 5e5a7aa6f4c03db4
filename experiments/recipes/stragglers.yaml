# One long output, slow client or tool call holds up a whole lockstep batch, and only itself otherwise.
#
# Start with `simkit explain`, plots/causes.png and plots/timeline.png.
model: llama-3.1-8b
hardware: h100-sxm

workload:
  num_requests: 1000
  prompt_tokens: {kind: uniform, min: 100, max: 600}
  output_tokens:
    kind: mixture
    components:
      - {share: 0.96, tokens: {kind: lognormal, median: 80, p90: 160}}
      - {share: 0.04, tokens: {kind: uniform, min: 400, max: 800}}   # the stragglers
  max_tokens: 1024
  arrivals: {kind: poisson, rate: 2}

disturbances:
  - {kind: slow_client, share: 0.03, tokens_per_s: 30, buffer_tokens: 32}
  - {kind: tool_call, share: 0.05, duration_ms: 1500}

policies:
  static: {kind: static, batch_size: 16}
  dynamic: {kind: dynamic, max_batch_size: 32, max_wait_ms: 50, stream: true}   # results leave early; slots stay held
  continuous: {kind: continuous}

report: {plots: [causes, timeline, slowdown]}
