# Small enough for a CPU to execute in about a minute:
#   simkit calibrate --model smollm2-135m --out device.json --quick
#   simkit validate examples/validate_on_cpu.yaml --set cost_model.path=device.json
model: smollm2-135m
cost_model: {kind: profile}
workload:
  num_requests: 16
  arrivals: {kind: closed_loop, concurrency: 8}
  prompt_tokens: {kind: uniform, min: 32, max: 160}
  output_tokens: {kind: uniform, min: 8, max: 48}
  max_tokens: 48
policies:
  static: {kind: static, batch_size: 8}
  continuous: {kind: continuous}
