# Tensor against pipeline parallelism across two nodes of eight GPUs.
#
# Sixteen-way tensor parallelism crosses the network twice in every layer, and a pipeline once in a step. A
# lone request passes the stages in turn, so the pipeline needs several batches to fill. See plots/sweep-1.png.
model: llama-3.1-405b
hardware: {gpu: h100-sxm}   # add node_link_gb_per_s for another network

workload:
  num_requests: 600
  prompt_tokens: {kind: lognormal, median: 1000, p90: 2500}
  output_tokens: {kind: lognormal, median: 200, p90: 400}
  arrivals: {kind: closed_loop, concurrency: 1}

policies:
  tensor-16: {kind: vllm, hardware: {tensor_parallel_size: 16}}
  tensor-8-pipeline-2: {kind: vllm, hardware: {tensor_parallel_size: 8, pipeline_parallel_size: 2}}

sweep:
  workload.arrivals.concurrency: [1, 4, 16, 64, 256]

report:
  plots: [sweep-1, gpu-time]
  metrics: [output_throughput, median_tpot_ms, median_ttft_ms]
