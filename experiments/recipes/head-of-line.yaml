# A few long prompts stall everyone's tokens; chunked prefill bounds the stall.
#
# Start with `simkit explain`, plots/token-gaps.png and plots/timeline.png.
model: llama-3.1-8b
hardware: h100-sxm

workload:
  num_requests: 1500
  prompt_tokens:
    kind: mixture
    components:
      - {share: 0.98, tokens: {kind: lognormal, median: 200, p90: 500}}   # chat
      - {share: 0.02, tokens: {kind: uniform, min: 8000, max: 24000}}     # documents
  output_tokens: {kind: lognormal, median: 150, p90: 350}
  arrivals: {kind: poisson, rate: 10}

policies:
  continuous: {kind: continuous}   # a whole prompt joins one step, and every decode waits for it
  chunked: {kind: chunked_prefill, max_num_batched_tokens: 512}   # short steps, but prompts queue behind the long one
  capped:                          # no prompt may take more than half of a step's budget
    kind: chunked_prefill
    max_num_batched_tokens: 1024
    long_prefill_token_threshold: 512

slo: {p99_ttft_ms: 2000, p99_max_itl_ms: 100}

report: {plots: [token-gaps, latency, timeline]}
