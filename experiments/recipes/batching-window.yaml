# How long to wait for a batch: a short window catches a burst whole, and a long one only adds delay.
#
# With no window, the first request of a burst starts alone, and the rest wait out its whole batch.
# Poisson traffic has few bursts to catch, and so gains little. See the medians in plots/sweep-1.png.
model: llama-3.1-8b
hardware: h100-sxm

workload:
  num_requests: 1500
  prompt_tokens: 150   # equal lengths, so that batches waste nothing and only the window matters
  output_tokens: 64
  max_tokens: 64
  arrivals: {kind: gamma, rate: 4}

policies:
  dynamic: {kind: dynamic, max_batch_size: 32, stream: true}

sweep:
  policy.max_wait_ms: [0, 10, 30, 60, 120, 250, 500]
  workload.arrivals.burstiness: [0.05, 1]   # in bursts, and Poisson

report:
  plots: [sweep-1, heat-maps]
  metrics: [median_ttft_ms, median_e2el_ms]
