# Each model's dimensions, under the keys of its config.json, and the Hugging Face ids that have them.
deepseek-r1: {
  hub_ids: [deepseek-ai/DeepSeek-R1, deepseek-ai/DeepSeek-R1-0528],
  model_type: deepseek_v3, num_hidden_layers: 61, hidden_size: 7168, intermediate_size: 18432,
  num_attention_heads: 128, num_key_value_heads: 128, vocab_size: 129280, max_position_embeddings: 163840,
  q_lora_rank: 1536, kv_lora_rank: 512, qk_nope_head_dim: 128, qk_rope_head_dim: 64, v_head_dim: 128,
  n_routed_experts: 256, n_shared_experts: 1, num_experts_per_tok: 8, moe_intermediate_size: 2048,
  first_k_dense_replace: 3, quantization_config: {quant_method: fp8, weight_block_size: [128, 128]}}
deepseek-v3: {
  hub_ids: [deepseek-ai/DeepSeek-V3, deepseek-ai/DeepSeek-V3-0324, deepseek-ai/DeepSeek-V3.1],
  model_type: deepseek_v3, num_hidden_layers: 61, hidden_size: 7168, intermediate_size: 18432,
  num_attention_heads: 128, num_key_value_heads: 128, vocab_size: 129280, max_position_embeddings: 163840,
  q_lora_rank: 1536, kv_lora_rank: 512, qk_nope_head_dim: 128, qk_rope_head_dim: 64, v_head_dim: 128,
  n_routed_experts: 256, n_shared_experts: 1, num_experts_per_tok: 8, moe_intermediate_size: 2048,
  first_k_dense_replace: 3, quantization_config: {quant_method: fp8, weight_block_size: [128, 128]}}
deepseek-v3.2: {
  hub_ids: [deepseek-ai/DeepSeek-V3.2],
  model_type: deepseek_v32, num_hidden_layers: 61, hidden_size: 7168, intermediate_size: 18432,
  num_attention_heads: 128, vocab_size: 129280, max_position_embeddings: 163840, first_k_dense_replace: 3,
  index_head_dim: 128, index_n_heads: 64, index_topk: 2048, kv_lora_rank: 512, moe_intermediate_size: 2048,
  n_routed_experts: 256, n_shared_experts: 1, num_experts_per_tok: 8, q_lora_rank: 1536,
  qk_nope_head_dim: 128, qk_rope_head_dim: 64, v_head_dim: 128, quantization_config: {quant_method: fp8,
  weight_block_size: [128, 128]}}
deepseek-v4-flash: {
  hub_ids: [deepseek-ai/DeepSeek-V4-Flash],
  model_type: deepseek_v4, num_hidden_layers: 43, hidden_size: 4096, num_attention_heads: 64,
  vocab_size: 129280, max_position_embeddings: 1048576, expert_dtype: fp4, head_dim: 512, index_head_dim: 128,
  index_n_heads: 64, index_topk: 512, moe_intermediate_size: 2048, n_routed_experts: 256, n_shared_experts: 1,
  num_experts_per_tok: 6, o_groups: 8, o_lora_rank: 1024, q_lora_rank: 1024, compress_ratios: [0, 0, 4, 128,
  4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4,
  128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 0], quantization_config: {quant_method: fp8,
  weight_block_size: [128, 128]}}
deepseek-v4-pro: {
  hub_ids: [deepseek-ai/DeepSeek-V4-Pro],
  model_type: deepseek_v4, num_hidden_layers: 61, hidden_size: 7168, num_attention_heads: 128,
  vocab_size: 129280, max_position_embeddings: 1048576, expert_dtype: fp4, head_dim: 512, index_head_dim: 128,
  index_n_heads: 64, index_topk: 1024, moe_intermediate_size: 3072, n_routed_experts: 384,
  n_shared_experts: 1, num_experts_per_tok: 6, o_groups: 16, o_lora_rank: 1024, q_lora_rank: 1536,
  compress_ratios: [128, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128,
  4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4,
  128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 0], quantization_config: {quant_method: fp8,
  weight_block_size: [128, 128]}}
gemma-2-9b: {
  hub_ids: [google/gemma-2-9b, google/gemma-2-9b-it],
  model_type: gemma2, num_hidden_layers: 42, hidden_size: 3584, intermediate_size: 14336,
  num_attention_heads: 16, num_key_value_heads: 8, vocab_size: 256000, max_position_embeddings: 8192,
  head_dim: 256, sliding_window: 4096}
gemma-3-27b: {
  hub_ids: [google/gemma-3-27b-it, google/gemma-3-27b-pt],
  model_type: gemma3, num_hidden_layers: 62, hidden_size: 5376, intermediate_size: 21504,
  num_attention_heads: 32, num_key_value_heads: 16, vocab_size: 262208, max_position_embeddings: 131072,
  head_dim: 128, sliding_window: 1024, rope_scaling: {rope_type: linear, factor: 8},
  vision_config: {hidden_size: 1152, intermediate_size: 4304, num_hidden_layers: 27}}
gemma-4-26b-a4b: {
  hub_ids: [google/gemma-4-26B-A4B, google/gemma-4-26B-A4B-it],
  model_type: gemma4, num_hidden_layers: 30, hidden_size: 2816, intermediate_size: 2112,
  num_attention_heads: 16, num_key_value_heads: 8, max_position_embeddings: 262144, enable_moe_block: true,
  moe_intermediate_size: 704, num_experts: 128, num_global_key_value_heads: 2, sliding_window: 1024,
  top_k_experts: 8, vision_config: {model_type: gemma4_vision, hidden_size: 1152, intermediate_size: 4304,
  num_hidden_layers: 27}}
gemma-4-31b: {
  hub_ids: [google/gemma-4-31B, google/gemma-4-31B-it],
  model_type: gemma4, num_hidden_layers: 60, hidden_size: 5376, intermediate_size: 21504,
  num_attention_heads: 32, num_key_value_heads: 16, max_position_embeddings: 262144,
  num_global_key_value_heads: 4, sliding_window: 1024, vision_config: {model_type: gemma4_vision,
  hidden_size: 1152, intermediate_size: 4304, num_hidden_layers: 27}}
glm-5: {
  hub_ids: [zai-org/GLM-5],
  model_type: glm_moe_dsa, num_hidden_layers: 78, hidden_size: 6144, intermediate_size: 12288,
  num_attention_heads: 64, vocab_size: 154880, max_position_embeddings: 202752, first_k_dense_replace: 3,
  index_head_dim: 128, index_n_heads: 32, index_topk: 2048, kv_lora_rank: 512, moe_intermediate_size: 2048,
  n_routed_experts: 256, n_shared_experts: 1, num_experts_per_tok: 8, q_lora_rank: 2048,
  qk_nope_head_dim: 192, qk_rope_head_dim: 64, v_head_dim: 256}
glm-5.2: {
  hub_ids: [zai-org/GLM-5.2],
  model_type: glm_moe_dsa, num_hidden_layers: 78, hidden_size: 6144, intermediate_size: 12288,
  num_attention_heads: 64, vocab_size: 154880, max_position_embeddings: 1048576, first_k_dense_replace: 3,
  index_head_dim: 128, index_n_heads: 32, index_skip_topk_offset: 3, index_topk: 2048, index_topk_freq: 4,
  kv_lora_rank: 512, moe_intermediate_size: 2048, n_routed_experts: 256, n_shared_experts: 1,
  num_experts_per_tok: 8, q_lora_rank: 2048, qk_nope_head_dim: 192, qk_rope_head_dim: 64, v_head_dim: 256}
gpt-oss-20b: {
  hub_ids: [openai/gpt-oss-20b],
  model_type: gpt_oss, num_hidden_layers: 24, hidden_size: 2880, intermediate_size: 2880,
  num_attention_heads: 64, num_key_value_heads: 8, vocab_size: 201088, max_position_embeddings: 131072,
  num_local_experts: 32, head_dim: 64, sliding_window: 128, num_experts_per_tok: 4,
  quantization_config: {quant_method: mxfp4}}
gpt-oss-120b: {
  hub_ids: [openai/gpt-oss-120b],
  model_type: gpt_oss, num_hidden_layers: 36, hidden_size: 2880, intermediate_size: 2880,
  num_attention_heads: 64, num_key_value_heads: 8, vocab_size: 201088, max_position_embeddings: 131072,
  num_local_experts: 128, head_dim: 64, sliding_window: 128, num_experts_per_tok: 4,
  quantization_config: {quant_method: mxfp4}}
kimi-k2: {
  hub_ids: [moonshotai/Kimi-K2-Instruct],
  model_type: kimi_k2, num_hidden_layers: 61, hidden_size: 7168, intermediate_size: 18432,
  num_attention_heads: 64, vocab_size: 163840, max_position_embeddings: 131072, first_k_dense_replace: 1,
  kv_lora_rank: 512, moe_intermediate_size: 2048, n_routed_experts: 384, n_shared_experts: 1,
  num_experts_per_tok: 8, q_lora_rank: 1536, qk_nope_head_dim: 128, qk_rope_head_dim: 64, v_head_dim: 128,
  quantization_config: {quant_method: fp8, weight_block_size: [128, 128]}}
kimi-k2.5: {
  hub_ids: [moonshotai/Kimi-K2.5],
  model_type: kimi_k2, num_hidden_layers: 61, hidden_size: 7168, intermediate_size: 18432,
  num_attention_heads: 64, vocab_size: 163840, max_position_embeddings: 262144, first_k_dense_replace: 1,
  kv_lora_rank: 512, moe_intermediate_size: 2048, n_routed_experts: 384, n_shared_experts: 1,
  num_experts_per_tok: 8, q_lora_rank: 1536, qk_nope_head_dim: 128, qk_rope_head_dim: 64, v_head_dim: 128,
  quantization_config: {config_groups: {experts: {targets: [mlp.experts], weights: {num_bits: 4,
  group_size: 32}}}}, vision_config: {merge_kernel_size: [2, 2], vt_hidden_size: 1152,
  vt_intermediate_size: 4304, vt_num_hidden_layers: 27}}
llama-2-7b: {
  hub_ids: [meta-llama/Llama-2-7b-hf, meta-llama/Llama-2-7b-chat-hf],
  model_type: llama, num_hidden_layers: 32, hidden_size: 4096, intermediate_size: 11008,
  num_attention_heads: 32, num_key_value_heads: 32, vocab_size: 32000, max_position_embeddings: 4096,
  dtype: float16}
llama-2-13b: {
  hub_ids: [meta-llama/Llama-2-13b-hf, meta-llama/Llama-2-13b-chat-hf],
  model_type: llama, num_hidden_layers: 40, hidden_size: 5120, intermediate_size: 13824,
  num_attention_heads: 40, num_key_value_heads: 40, vocab_size: 32000, max_position_embeddings: 4096,
  dtype: float16}
llama-2-70b: {
  hub_ids: [meta-llama/Llama-2-70b-hf, meta-llama/Llama-2-70b-chat-hf],
  model_type: llama, num_hidden_layers: 80, hidden_size: 8192, intermediate_size: 28672,
  num_attention_heads: 64, num_key_value_heads: 8, vocab_size: 32000, max_position_embeddings: 4096,
  dtype: float16}
llama-3.1-8b: {
  hub_ids: [meta-llama/Llama-3.1-8B, meta-llama/Llama-3.1-8B-Instruct, meta-llama/Meta-Llama-3.1-8B,
  meta-llama/Meta-Llama-3.1-8B-Instruct],
  model_type: llama, num_hidden_layers: 32, hidden_size: 4096, intermediate_size: 14336,
  num_attention_heads: 32, num_key_value_heads: 8, vocab_size: 128256, max_position_embeddings: 131072}
llama-3.1-70b: {
  hub_ids: [meta-llama/Llama-3.1-70B, meta-llama/Llama-3.1-70B-Instruct, meta-llama/Meta-Llama-3.1-70B,
  meta-llama/Meta-Llama-3.1-70B-Instruct],
  model_type: llama, num_hidden_layers: 80, hidden_size: 8192, intermediate_size: 28672,
  num_attention_heads: 64, num_key_value_heads: 8, vocab_size: 128256, max_position_embeddings: 131072}
llama-3.1-405b: {
  hub_ids: [meta-llama/Llama-3.1-405B, meta-llama/Llama-3.1-405B-Instruct, meta-llama/Meta-Llama-3.1-405B,
  meta-llama/Meta-Llama-3.1-405B-Instruct],
  model_type: llama, num_hidden_layers: 126, hidden_size: 16384, intermediate_size: 53248,
  num_attention_heads: 128, num_key_value_heads: 8, vocab_size: 128256, max_position_embeddings: 131072}
llama-3.2-1b: {
  hub_ids: [meta-llama/Llama-3.2-1B, meta-llama/Llama-3.2-1B-Instruct],
  model_type: llama, num_hidden_layers: 16, hidden_size: 2048, intermediate_size: 8192,
  num_attention_heads: 32, num_key_value_heads: 8, vocab_size: 128256, max_position_embeddings: 131072,
  tie_word_embeddings: true}
llama-3.2-3b: {
  hub_ids: [meta-llama/Llama-3.2-3B, meta-llama/Llama-3.2-3B-Instruct],
  model_type: llama, num_hidden_layers: 28, hidden_size: 3072, intermediate_size: 8192,
  num_attention_heads: 24, num_key_value_heads: 8, vocab_size: 128256, max_position_embeddings: 131072,
  tie_word_embeddings: true}
llama-3.3-70b: {
  hub_ids: [meta-llama/Llama-3.3-70B-Instruct],
  model_type: llama, num_hidden_layers: 80, hidden_size: 8192, intermediate_size: 28672,
  num_attention_heads: 64, num_key_value_heads: 8, vocab_size: 128256, max_position_embeddings: 131072}
llama-4-maverick: {
  hub_ids: [meta-llama/Llama-4-Maverick-17B-128E-Instruct],
  model_type: llama4, num_hidden_layers: 48, hidden_size: 5120, intermediate_size: 8192,
  num_attention_heads: 40, num_key_value_heads: 8, vocab_size: 202048, max_position_embeddings: 1048576,
  attention_chunk_size: 8192, interleave_moe_layer_step: 2, intermediate_size_mlp: 16384,
  num_experts_per_tok: 1, num_local_experts: 128, vision_config: {hidden_size: 1408, intermediate_size: 5632,
  num_hidden_layers: 34}}
llama-4-scout: {
  hub_ids: [meta-llama/Llama-4-Scout-17B-16E-Instruct],
  model_type: llama4, num_hidden_layers: 48, hidden_size: 5120, intermediate_size: 8192,
  num_attention_heads: 40, num_key_value_heads: 8, vocab_size: 202048, max_position_embeddings: 10485760,
  attention_chunk_size: 8192, num_experts_per_tok: 1, num_local_experts: 16, use_qk_norm: true,
  vision_config: {hidden_size: 1408, intermediate_size: 5632, num_hidden_layers: 34}}
minimax-m2.5: {
  hub_ids: [MiniMaxAI/MiniMax-M2.5],
  model_type: minimax_m2, num_hidden_layers: 62, hidden_size: 3072, intermediate_size: 1536,
  num_attention_heads: 48, num_key_value_heads: 8, vocab_size: 200064, max_position_embeddings: 196608,
  head_dim: 128, num_experts_per_tok: 8, num_local_experts: 256, use_qk_norm: true,
  quantization_config: {quant_method: fp8, weight_block_size: [128, 128]}}
mistral-7b: {
  hub_ids: [mistralai/Mistral-7B-v0.1, mistralai/Mistral-7B-Instruct-v0.1],
  model_type: mistral, num_hidden_layers: 32, hidden_size: 4096, intermediate_size: 14336,
  num_attention_heads: 32, num_key_value_heads: 8, vocab_size: 32000, max_position_embeddings: 32768,
  sliding_window: 4096}
mistral-7b-instruct-v0.2: {
  hub_ids: [mistralai/Mistral-7B-Instruct-v0.2],
  model_type: mistral, num_hidden_layers: 32, hidden_size: 4096, intermediate_size: 14336,
  num_attention_heads: 32, num_key_value_heads: 8, vocab_size: 32000, max_position_embeddings: 32768}
mixtral-8x7b: {
  hub_ids: [mistralai/Mixtral-8x7B-v0.1, mistralai/Mixtral-8x7B-Instruct-v0.1],
  model_type: mixtral, num_hidden_layers: 32, hidden_size: 4096, intermediate_size: 14336,
  num_attention_heads: 32, num_key_value_heads: 8, vocab_size: 32000, max_position_embeddings: 32768,
  num_local_experts: 8, num_experts_per_tok: 2}
nemotron-3-nano-30b-a3b: {
  hub_ids: [nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16],
  model_type: nemotron_h, num_hidden_layers: 52, hidden_size: 2688, num_attention_heads: 32,
  num_key_value_heads: 2, vocab_size: 131072, max_position_embeddings: 262144, head_dim: 128,
  hybrid_override_pattern: MEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEMEM*EMEMEMEME, mamba_head_dim: 64,
  mamba_num_heads: 64, moe_intermediate_size: 1856, moe_shared_expert_intermediate_size: 3712, n_groups: 8,
  n_routed_experts: 128, num_experts_per_tok: 6, ssm_state_size: 128}
opt-13b: {
  hub_ids: [facebook/opt-13b],
  model_type: opt, num_hidden_layers: 40, hidden_size: 5120, intermediate_size: 20480,
  num_attention_heads: 40, num_key_value_heads: 40, vocab_size: 50272, max_position_embeddings: 2048,
  dtype: float16}
phi-3-mini-128k: {
  hub_ids: [microsoft/Phi-3-mini-128k-instruct],
  model_type: phi3, num_hidden_layers: 32, hidden_size: 3072, intermediate_size: 8192,
  num_attention_heads: 32, num_key_value_heads: 32, vocab_size: 32064, max_position_embeddings: 131072}
qwen2.5-7b: {
  hub_ids: [Qwen/Qwen2.5-7B-Instruct],
  model_type: qwen2, num_hidden_layers: 28, hidden_size: 3584, intermediate_size: 18944,
  num_attention_heads: 28, num_key_value_heads: 4, vocab_size: 152064, max_position_embeddings: 32768}
qwen2.5-72b: {
  hub_ids: [Qwen/Qwen2.5-72B-Instruct],
  model_type: qwen2, num_hidden_layers: 80, hidden_size: 8192, intermediate_size: 29568,
  num_attention_heads: 64, num_key_value_heads: 8, vocab_size: 152064, max_position_embeddings: 32768}
qwen3-8b: {
  hub_ids: [Qwen/Qwen3-8B],
  model_type: qwen3, num_hidden_layers: 36, hidden_size: 4096, intermediate_size: 12288,
  num_attention_heads: 32, num_key_value_heads: 8, vocab_size: 151936, max_position_embeddings: 40960,
  head_dim: 128}
qwen3-14b: {
  hub_ids: [Qwen/Qwen3-14B],
  model_type: qwen3, num_hidden_layers: 40, hidden_size: 5120, intermediate_size: 17408,
  num_attention_heads: 40, num_key_value_heads: 8, vocab_size: 151936, max_position_embeddings: 40960}
qwen3-30b-a3b: {
  hub_ids: [Qwen/Qwen3-30B-A3B],
  model_type: qwen3_moe, num_hidden_layers: 48, hidden_size: 2048, intermediate_size: 6144,
  num_attention_heads: 32, num_key_value_heads: 4, vocab_size: 151936, max_position_embeddings: 40960,
  head_dim: 128, num_experts: 128, num_experts_per_tok: 8, moe_intermediate_size: 768}
qwen3-32b: {
  hub_ids: [Qwen/Qwen3-32B],
  model_type: qwen3, num_hidden_layers: 64, hidden_size: 5120, intermediate_size: 25600,
  num_attention_heads: 64, num_key_value_heads: 8, vocab_size: 151936, max_position_embeddings: 40960,
  head_dim: 128}
qwen3-235b-a22b: {
  hub_ids: [Qwen/Qwen3-235B-A22B],
  model_type: qwen3_moe, num_hidden_layers: 94, hidden_size: 4096, intermediate_size: 12288,
  num_attention_heads: 64, num_key_value_heads: 4, vocab_size: 151936, max_position_embeddings: 40960,
  head_dim: 128, num_experts: 128, num_experts_per_tok: 8, moe_intermediate_size: 1536}
qwen3-coder-480b-a35b: {
  hub_ids: [Qwen/Qwen3-Coder-480B-A35B-Instruct],
  model_type: qwen3_moe, num_hidden_layers: 62, hidden_size: 6144, num_attention_heads: 96,
  num_key_value_heads: 8, vocab_size: 151936, max_position_embeddings: 262144, head_dim: 128,
  moe_intermediate_size: 2560, num_experts: 160, num_experts_per_tok: 8}
qwen3-vl-8b: {
  hub_ids: [Qwen/Qwen3-VL-8B-Instruct],
  model_type: qwen3_vl, num_hidden_layers: 36, hidden_size: 4096, intermediate_size: 12288,
  num_attention_heads: 32, num_key_value_heads: 8, vocab_size: 151936, max_position_embeddings: 262144,
  vision_config: {deepstack_visual_indexes: [8, 16, 24], hidden_size: 1152, intermediate_size: 4304,
  depth: 27, spatial_merge_size: 2}}
qwen3.5-27b: {
  hub_ids: [Qwen/Qwen3.5-27B],
  model_type: qwen3_5, num_hidden_layers: 64, hidden_size: 5120, intermediate_size: 17408,
  num_attention_heads: 24, num_key_value_heads: 4, vocab_size: 248320, max_position_embeddings: 262144,
  head_dim: 256, linear_key_head_dim: 128, linear_num_key_heads: 16, linear_num_value_heads: 48,
  linear_value_head_dim: 128, mamba_ssm_dtype: float32, rope_parameters: {mrope_section: [11, 11, 10]},
  vision_config: {hidden_size: 1152, intermediate_size: 4304, depth: 27, spatial_merge_size: 2}}
qwen3.5-35b-a3b: {
  hub_ids: [Qwen/Qwen3.5-35B-A3B],
  model_type: qwen3_5_moe, num_hidden_layers: 40, hidden_size: 2048, num_attention_heads: 16,
  num_key_value_heads: 2, vocab_size: 248320, max_position_embeddings: 262144, head_dim: 256,
  linear_key_head_dim: 128, linear_num_key_heads: 16, linear_num_value_heads: 32, linear_value_head_dim: 128,
  mamba_ssm_dtype: float32, moe_intermediate_size: 512, num_experts: 256, num_experts_per_tok: 8,
  shared_expert_intermediate_size: 512, rope_parameters: {mrope_section: [11, 11, 10]},
  vision_config: {hidden_size: 1152, intermediate_size: 4304, depth: 27, spatial_merge_size: 2}}
qwen3.5-122b-a10b: {
  hub_ids: [Qwen/Qwen3.5-122B-A10B],
  model_type: qwen3_5_moe, num_hidden_layers: 48, hidden_size: 3072, num_attention_heads: 32,
  num_key_value_heads: 2, vocab_size: 248320, max_position_embeddings: 262144, head_dim: 256,
  linear_key_head_dim: 128, linear_num_key_heads: 16, linear_num_value_heads: 64, linear_value_head_dim: 128,
  mamba_ssm_dtype: float32, moe_intermediate_size: 1024, num_experts: 256, num_experts_per_tok: 8,
  shared_expert_intermediate_size: 1024, rope_parameters: {mrope_section: [11, 11, 10]},
  vision_config: {hidden_size: 1152, intermediate_size: 4304, depth: 27, spatial_merge_size: 2}}
qwen3.5-397b-a17b: {
  hub_ids: [Qwen/Qwen3.5-397B-A17B],
  model_type: qwen3_5_moe, num_hidden_layers: 60, hidden_size: 4096, num_attention_heads: 32,
  num_key_value_heads: 2, vocab_size: 248320, max_position_embeddings: 262144, head_dim: 256,
  linear_key_head_dim: 128, linear_num_key_heads: 16, linear_num_value_heads: 64, linear_value_head_dim: 128,
  mamba_ssm_dtype: float32, moe_intermediate_size: 1024, num_experts: 512, num_experts_per_tok: 10,
  shared_expert_intermediate_size: 1024, rope_parameters: {mrope_section: [11, 11, 10]},
  vision_config: {hidden_size: 1152, intermediate_size: 4304, depth: 27, spatial_merge_size: 2}}
smollm2-135m: {
  hub_ids: [HuggingFaceTB/SmolLM2-135M, HuggingFaceTB/SmolLM2-135M-Instruct],
  model_type: llama, num_hidden_layers: 30, hidden_size: 576, intermediate_size: 1536, num_attention_heads: 9,
  num_key_value_heads: 3, vocab_size: 49152, max_position_embeddings: 8192, tie_word_embeddings: true}
yi-34b: {
  hub_ids: [01-ai/Yi-34B],
  model_type: llama, num_hidden_layers: 60, hidden_size: 7168, intermediate_size: 20480,
  num_attention_heads: 56, num_key_value_heads: 8, vocab_size: 64000, max_position_embeddings: 4096}
