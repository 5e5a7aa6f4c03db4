# How much of a static batch is wasted, against the spread of output lengths and the batch size.
#
# A static batch decodes until its longest output ends, so its slot efficiency is
# sum(L) / (B x max L). See plots/efficiency-variance.png and plots/timeline.png.
model: llama-3.1-8b
hardware: h100-sxm

workload:
  num_requests: 1024
  prompt_tokens: {kind: uniform, min: 100, max: 400}
  output_tokens: {kind: lognormal, median: 100, p90: 200}
  max_tokens: exact
  arrivals: {kind: all_at_once}   # every batch is full, so only the lengths matter

policies:
  static: {kind: static, batch_size: 16}
  continuous: {kind: continuous, max_num_seqs: 16}   # refills a seat as soon as it is free

sweep:
  workload.output_tokens.p90: [110, 140, 200, 300, 400]   # the median stays at 100
  policy.batch_size: [4, 16, 64]                          # only static has this option ...
  policy.max_num_seqs: [4, 16, 64]                        # ... and continuous gets as many seats

report:
  plots: [efficiency-variance, sweep-1, timeline]
  metrics: [slot_efficiency, output_throughput]
