# Table 4 of Sarathi-Serve: mixing prompts with decodes does not bound the gaps unless prompts are cut too.
#
# Agrawal et al., OSDI 2024, on arXiv summaries. Compare median_ttft_ms and p99_itl_ms in summary.csv.
model: yi-34b
hardware:
  gpu:   # a100-80gb-pcie, but joined in pairs by NVLink
    {name: a100-pcie-nvlink, memory_gib: 79.15, bandwidth_gb_per_s: 1935, bf16_tflops: 312,
     link_gb_per_s: 300, link_latency_us: 5}
  tensor_parallel_size: 2
max_model_len: 16384

workload:
  num_requests: 128
  prompt_tokens: {kind: lognormal, median: 7059, p90: 12985, max: 15500}   # the paper's percentiles
  output_tokens: {kind: lognormal, median: 208, p90: 371}
  arrivals: {kind: poisson, rate: 0.5}   # from the paper's artifact

policies:
  hybrid-only: {kind: sarathi, chunk_size: 16384}   # a budget that any prompt fits
  both: {kind: sarathi, chunk_size: 1024}

repeats: 5   # 128 requests leave much to chance

report:
  plots: [overview, step-times]
  metrics: [median_ttft_ms, p99_itl_ms]
