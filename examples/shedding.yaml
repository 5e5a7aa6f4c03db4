# Every request must end within five seconds. Past saturation, almost none that queues for its turn does.
model: llama-3.1-8b
hardware: h100-sxm
workload:
  num_requests: 2000
  prompt_tokens: 500
  output_tokens: {kind: lognormal, median: 120, p90: 200}
  deadline_ms: 5000
  arrivals: {kind: poisson, rate: 40}
policies:
  fcfs: {kind: continuous, max_num_seqs: 64}
  shedding: {kind: shedding.py:Shedding, seats: 64}
slo: {per_request: {e2el_ms: 5000}}
sweep: {workload.arrivals.rate: [10, 20, 30, 40, 50, 60]}
report: {plots: [sweep-1], metrics: [request_goodput, slo_attainment, p99_e2el_ms]}
