# The vLLM paper's comparison of paged KV with reserved ranges: memory wasted, and the rate sustained.
#
# Kwon et al., SOSP 2023. `simkit run` gives kv_efficiency and mean_batch_size at the paper's 2 req/s;
# `simkit capacity` gives the rates.
model: opt-13b
hardware: a100-40gb

workload:
  num_requests: 2000
  # ShareGPT's means are the paper's. The shapes are assumed.
  prompt_tokens: {kind: exponential, mean: 161}
  output_tokens: {kind: exponential, mean: 338}
  max_tokens: exact   # what makes orca-oracle an oracle; the others do not look at it
  arrivals: {kind: poisson, rate: 2}

# All have the paper's 15.7K slots of KV.
policies:
  orca-max: {kind: orca, reserve: max_model_len, n_slots: 15700, kv_cache: {kind: contiguous}}
  orca-oracle: {kind: orca, reserve: max_tokens, n_slots: 15700, kv_cache: {kind: contiguous}}
  vllm: {kind: vllm_v0, block_size: 16, num_gpu_blocks_override: 981}

slo: {mean_normalized_latency_ms: 200}   # past the knee: the paper compares where its curves turn up

report:
  plots: [overview, kv-memory]
  metrics: [kv_efficiency, mean_batch_size, mean_normalized_latency_ms]
