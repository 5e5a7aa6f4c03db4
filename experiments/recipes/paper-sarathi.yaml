# Sarathi-Serve's capacity against prefill-first vLLM and Orca. Run it with `simkit capacity`.
#
# Agrawal et al., OSDI 2024: Yi-34B under the strict bound. For the relaxed one, set p99_itl_ms to 1000
# and chunk_size to 2048.
model: yi-34b
hardware:
  gpu:   # a100-80gb-pcie, but joined in pairs by NVLink
    {name: a100-pcie-nvlink, memory_gib: 79.15, bandwidth_gb_per_s: 1935, bf16_tflops: 312,
     link_gb_per_s: 300, link_latency_us: 5}
  tensor_parallel_size: 2
max_model_len: 8192

workload:
  num_requests: 2048
  # The percentiles of openchat_sharegpt4 in microsoft/sarathi-serve (Apache-2.0), joined by straight lines.
  prompt_tokens:
    kind: mixture
    components:
      - {share: 10, tokens: {kind: uniform, min: 1, max: 74}}
      - {share: 15, tokens: {kind: uniform, min: 74, max: 580}}
      - {share: 25, tokens: {kind: uniform, min: 580, max: 1730}}
      - {share: 25, tokens: {kind: uniform, min: 1730, max: 3734}}
      - {share: 15, tokens: {kind: uniform, min: 3734, max: 5696}}
      - {share: 10, tokens: {kind: uniform, min: 5696, max: 7600}}
  output_tokens:
    kind: mixture
    components:
      - {share: 50, tokens: {kind: uniform, min: 2, max: 415}}
      - {share: 40, tokens: {kind: uniform, min: 415, max: 834}}
      - {share: 10, tokens: {kind: uniform, min: 834, max: 1024}}
  max_tokens: exact
  arrivals: {kind: poisson, rate: 0.6}

policies:
  vllm: {kind: vllm_v0, max_num_seqs: 128}
  orca: {kind: orca, max_bs: 16, reserve: max_model_len}
  sarathi: {kind: sarathi, chunk_size: 512, max_num_seqs: 128}

# The paper's P99 time between tokens pools all gaps, and its scheduling delay is the wait for a first step.
slo: {p99_itl_ms: 200, median_queue_ms: 2000}

report:
  plots: [overview, token-gaps]
  metrics: [p99_itl_ms, median_queue_ms, median_ttft_ms]
