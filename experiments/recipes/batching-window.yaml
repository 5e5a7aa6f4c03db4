# How long to wait for a batch: a short window catches a burst whole, and a long one only adds delay.
#
# With no window, the first request of a burst starts alone, and the rest wait out its whole batch.
# Continuous batching needs no window, since latecomers join at the next step. See plots/sweep-1.png.
model: llama-3.1-8b
hardware: h100-sxm

workload:
  num_requests: 1500
  prompt_tokens: {kind: uniform, min: 100, max: 200}
  output_tokens: {kind: uniform, min: 48, max: 64}
  max_tokens: 64
  arrivals: {kind: gamma, rate: 4, burstiness: 0.05}   # bursts. With burstiness 1 (Poisson), no window pays

policies:
  dynamic: {kind: dynamic, max_batch_size: 32, stream: true}
  continuous: {kind: continuous}

sweep:
  policy.max_wait_ms: [0, 5, 20, 50, 200, 1000]
