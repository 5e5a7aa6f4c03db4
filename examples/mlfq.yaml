# Heavy-tailed replies, sent faster than 32 seats can serve them.
model: llama-3.1-8b
hardware: h100-sxm
workload:
  num_requests: 2000
  prompt_tokens: 200
  output_tokens: {kind: lognormal, median: 60, p90: 500, max: 4000}
  arrivals: {kind: poisson, rate: 24}
policies:
  fcfs: {kind: continuous, max_num_seqs: 32}
  mlfq: {kind: mlfq.py:SkipJoinMLFQ, seats: 32}
report: {plots: [slowdown]}
