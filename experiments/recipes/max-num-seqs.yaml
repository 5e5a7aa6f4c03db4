# Seats: while max_num_seqs binds, raising it cuts queueing and slows each token; then nothing changes.
#
# A fixed number of clients keeps the load the same however few the seats. See plots/sweep-1.png.
model: llama-3.1-8b
hardware: h100-sxm

workload:
  num_requests: 1500
  prompt_tokens: {kind: lognormal, median: 400, p90: 1000}
  output_tokens: {kind: lognormal, median: 200, p90: 400}
  arrivals: {kind: closed_loop, concurrency: 128}

policies:
  chunked: {kind: chunked_prefill, max_num_batched_tokens: 2048}

warmup_s: 5   # all clients start at once, and that burst would be the tail of every run

sweep:
  policy.max_num_seqs: [8, 16, 32, 64, 128, 256, 512]

report:
  plots: [sweep-1, throughput-latency]
  metrics: [output_throughput, p99_ttft_ms, median_tpot_ms]
