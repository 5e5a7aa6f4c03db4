# Two tenants send equal requests at rates of 1 to 3, into a pool that cannot serve either in full.
model: llama-3.1-8b
hardware: h100-sxm
kv_cache: {num_tokens: 10000}
workload:
  duration_s: 120
  classes:
    light: {prompt_tokens: 256, output_tokens: 256, arrivals: {kind: poisson, rate: 10}}
    heavy: {prompt_tokens: 256, output_tokens: 256, arrivals: {kind: poisson, rate: 30}}
policies:
  fcfs: {kind: continuous}
  vtc: {kind: vtc.py:VTC}
report: {plots: [service]}
