# Anyscale's benchmark of continuous against static batching, at its longest output cap.
#
# https://www.anyscale.com/blog/continuous-batching-llm-inference. Compare total_token_throughput in
# summary.csv, which counts prompts too. Its other caps were 32, 128 and 512, with static batches of
# 16, 12 and 8 and token limits of 8700, 7500 and 8100.
model: opt-13b
hardware: a100-40gb

workload:
  num_requests: 1000
  prompt_tokens: 512
  output_tokens: {kind: exponential, mean: 128, max: 1536}   # a longer draw is drawn again
  max_tokens: exact
  arrivals: {kind: all_at_once}

policies:
  static: {kind: static, batch_size: 4}
  tgi:
    kind: tgi
    prefill_chunking: false
    prefix_caching: false
    max_batch_total_tokens: 8100
    max_waiting_tokens: 7
    waiting_served_ratio: 1.2
    max_concurrent_requests: 2000
  vllm: {kind: vllm_v0, max_num_batched_tokens: 8100}

report:
  plots: [overview, gpu-time]
  metrics: [total_token_throughput, mean_batch_size, slot_efficiency, kv_efficiency]
