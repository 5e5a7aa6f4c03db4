format_version: 1
name: stall
base_dir: .
cost_model: {kind: linear, step_ms: 20, prefill_token_ms: 0.05, decode_seq_ms: 0.0,
  kv_token_ms: 0.0, scale: 1.0}
kv_cache: {kind: paged, reserve: max_tokens, block_size: 16, gpu_memory_utilization: 0.9,
  enable_prefix_caching: false, block_allocation_us: 0.0}
workload:
  requests:
  - {arrival_s: 0, prompt_tokens: 20, output_tokens: 50}
  - {arrival_s: 0, prompt_tokens: 20, output_tokens: 50}
  - {arrival_s: 0.5, prompt_tokens: 6000, output_tokens: 10}
  arrivals: {kind: trace}
policies:
  continuous: {kind: continuous, max_wait_ms: 0.0, order: fcfs, prediction_error: 0.3,
    preemption: recompute, max_num_seqs: 256, prefill_first: false}
  chunked: {kind: chunked_prefill, max_num_batched_tokens: 512, max_wait_ms: 0.0,
    order: fcfs, prediction_error: 0.3, preemption: recompute, max_num_seqs: 256,
    long_prefill_token_threshold: 0, prefill_order: started_first, step_budget_ms: null}
warmup_s: 0.0
seed: 0
repeats: 1
leap: true
