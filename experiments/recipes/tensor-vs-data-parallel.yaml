# Tensor against data parallelism for a large mixture of experts, on eight GPUs.
#
# Under tensor parallelism every GPU keeps a copy of the latent KV, so the pool is one GPU's. Data-parallel
# ranks each keep their own requests, and hold several times as many. With few clients they are slower, since
# a request's attention runs on one GPU. See plots/sweep-1.png.
model: deepseek-v3
hardware: {gpu: h200-sxm}

workload:
  num_requests: 1500
  prompt_tokens: {kind: lognormal, median: 2000, p90: 4000}
  output_tokens: {kind: lognormal, median: 1000, p90: 2000}
  arrivals: {kind: closed_loop, concurrency: 8}

policies:
  tensor-8: {kind: vllm, hardware: {tensor_parallel_size: 8}}
  data-8: {kind: vllm, hardware: {data_parallel_size: 8, expert_parallel_size: 8}}

sweep:
  workload.arrivals.concurrency: [8, 32, 128, 256, 512]

report:
  plots: [sweep-1, causes]
  metrics: [output_throughput, median_tpot_ms, median_ttft_ms]
