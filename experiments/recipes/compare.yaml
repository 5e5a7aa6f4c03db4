# Static, dynamic, continuous and chunked-prefill batching on the same chat traffic.
#
# Run it:    simkit run THIS_FILE
# Check it:  simkit inspect THIS_FILE
# Vary it:   simkit run THIS_FILE --set workload.arrivals.rate=4
#            simkit run THIS_FILE --set "workload={trace: my_trace.csv}"

model: llama-3.1-8b   # a preset (simkit list models), a config.json, or a Hugging Face id
hardware: h100-sxm    # simkit list gpus; or {gpu: h100-sxm, tensor_parallel_size: 2}

workload:
  # To replay your own traffic, replace these keys with `trace: FILE`.
  num_requests: 1000
  # Each client sends a request when its last is answered, so a faster policy serves more.
  # For traffic that does not wait for the server, write {kind: poisson, rate: 1}, per second.
  arrivals: {kind: closed_loop, concurrency: 32}
  prompt_tokens:
    kind: mixture
    components:
      - {share: 0.96, tokens: {kind: lognormal, median: 400, p90: 1200, max: 4000}}
      - {share: 0.04, tokens: {kind: uniform, min: 4000, max: 8000}}   # pasted documents
  output_tokens: {kind: lognormal, median: 150, p90: 400, max: 1024}
  max_tokens: 1024                     # the limit that clients send, which whole batches reserve memory for

# label: options. `simkit list policies` shows every kind and option.
policies:
  # Whole batches: each is padded to its longest prompt, and runs until its longest reply ends.
  # Without `stream: true`, all its results would arrive when it ends.
  static: {kind: static, batch_size: 8, timeout_ms: 3000, stream: true}
  dynamic: {kind: dynamic, max_batch_size: 32, max_wait_ms: 50, max_padded_tokens: 32768, stream: true}
  # Requests join and leave at every step. A long prompt stalls everyone's tokens while it is computed ...
  continuous: {kind: continuous}
  # ... unless it is cut into chunks, which costs it a little time to its first token.
  chunked: {kind: chunked_prefill, max_num_batched_tokens: 512}

# Upper bounds on summary columns. max_itl is a request's worst gap between two tokens.
slo: {p99_ttft_ms: 2000, p99_max_itl_ms: 100}

# The first plot decides. `simkit list plots` shows the others.
report: {plots: [overview, timeline]}

# To go further, remove the # from any of these:
# sweep: {policy.max_num_batched_tokens: [256, 512, 2048]}   # only the policies that have the option
# repeats: 5                                                 # confidence intervals
# kv_cache: {block_size: 16, gpu_memory_utilization: 0.9}
# fleet: {replicas: 2, router: least_requests}
