# A policy of one's own beside the built-in one: simkit run examples/short_prompts_first.yaml
model: llama-3.1-8b
hardware: h100-sxm
workload:
  num_requests: 2000
  prompt_tokens: {kind: lognormal, median: 600, p90: 5000, max: 60000}
  output_tokens: {kind: lognormal, median: 150, p90: 400}
  arrivals: {kind: poisson, rate: 5}
policies:
  built-in: {kind: chunked_prefill, max_num_batched_tokens: 1024}
  mine: {kind: "short_prompts_first.py:ShortPromptsFirst", budget: 1024}
