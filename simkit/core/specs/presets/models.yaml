# Each model's dimensions, under the keys of its config.json.
deepseek-v3: {
  model_type: deepseek_v3, num_hidden_layers: 61, hidden_size: 7168, intermediate_size: 18432,
  num_attention_heads: 128, num_key_value_heads: 128, vocab_size: 129280, max_position_embeddings: 163840,
  q_lora_rank: 1536, kv_lora_rank: 512, qk_nope_head_dim: 128, qk_rope_head_dim: 64, v_head_dim: 128,
  n_routed_experts: 256, n_shared_experts: 1, num_experts_per_tok: 8, moe_intermediate_size: 2048,
  first_k_dense_replace: 3, quantization_config: {quant_method: fp8}}
gemma-2-9b: {
  model_type: gemma2, num_hidden_layers: 42, hidden_size: 3584, intermediate_size: 14336,
  num_attention_heads: 16, num_key_value_heads: 8, vocab_size: 256000, max_position_embeddings: 8192,
  head_dim: 256, sliding_window: 4096}
gemma-3-27b: {
  model_type: gemma3, num_hidden_layers: 62, hidden_size: 5376, intermediate_size: 21504,
  num_attention_heads: 32, num_key_value_heads: 16, vocab_size: 262208, max_position_embeddings: 131072,
  head_dim: 128, sliding_window: 1024}
gpt-oss-20b: {
  model_type: gpt_oss, num_hidden_layers: 24, hidden_size: 2880, intermediate_size: 2880,
  num_attention_heads: 64, num_key_value_heads: 8, vocab_size: 201088, max_position_embeddings: 131072,
  num_local_experts: 32, head_dim: 64, sliding_window: 128, num_experts_per_tok: 4,
  quantization_config: {quant_method: mxfp4}}
gpt-oss-120b: {
  model_type: gpt_oss, num_hidden_layers: 36, hidden_size: 2880, intermediate_size: 2880,
  num_attention_heads: 64, num_key_value_heads: 8, vocab_size: 201088, max_position_embeddings: 131072,
  num_local_experts: 128, head_dim: 64, sliding_window: 128, num_experts_per_tok: 4,
  quantization_config: {quant_method: mxfp4}}
llama-2-7b: {
  model_type: llama, num_hidden_layers: 32, hidden_size: 4096, intermediate_size: 11008,
  num_attention_heads: 32, num_key_value_heads: 32, vocab_size: 32000, max_position_embeddings: 4096,
  dtype: float16}
llama-2-13b: {
  model_type: llama, num_hidden_layers: 40, hidden_size: 5120, intermediate_size: 13824,
  num_attention_heads: 40, num_key_value_heads: 40, vocab_size: 32000, max_position_embeddings: 4096,
  dtype: float16}
llama-2-70b: {
  model_type: llama, num_hidden_layers: 80, hidden_size: 8192, intermediate_size: 28672,
  num_attention_heads: 64, num_key_value_heads: 8, vocab_size: 32000, max_position_embeddings: 4096,
  dtype: float16}
llama-3.1-8b: {
  model_type: llama, num_hidden_layers: 32, hidden_size: 4096, intermediate_size: 14336,
  num_attention_heads: 32, num_key_value_heads: 8, vocab_size: 128256, max_position_embeddings: 131072}
llama-3.1-70b: {
  model_type: llama, num_hidden_layers: 80, hidden_size: 8192, intermediate_size: 28672,
  num_attention_heads: 64, num_key_value_heads: 8, vocab_size: 128256, max_position_embeddings: 131072}
llama-3.1-405b: {
  model_type: llama, num_hidden_layers: 126, hidden_size: 16384, intermediate_size: 53248,
  num_attention_heads: 128, num_key_value_heads: 8, vocab_size: 128256, max_position_embeddings: 131072}
llama-3.2-1b: {
  model_type: llama, num_hidden_layers: 16, hidden_size: 2048, intermediate_size: 8192,
  num_attention_heads: 32, num_key_value_heads: 8, vocab_size: 128256, max_position_embeddings: 131072,
  tie_word_embeddings: true}
llama-3.2-3b: {
  model_type: llama, num_hidden_layers: 28, hidden_size: 3072, intermediate_size: 8192,
  num_attention_heads: 24, num_key_value_heads: 8, vocab_size: 128256, max_position_embeddings: 131072,
  tie_word_embeddings: true}
llama-3.3-70b: {
  model_type: llama, num_hidden_layers: 80, hidden_size: 8192, intermediate_size: 28672,
  num_attention_heads: 64, num_key_value_heads: 8, vocab_size: 128256, max_position_embeddings: 131072}
mistral-7b: {
  model_type: mistral, num_hidden_layers: 32, hidden_size: 4096, intermediate_size: 14336,
  num_attention_heads: 32, num_key_value_heads: 8, vocab_size: 32000, max_position_embeddings: 32768,
  sliding_window: 4096}
mistral-7b-instruct-v0.2: {
  model_type: mistral, num_hidden_layers: 32, hidden_size: 4096, intermediate_size: 14336,
  num_attention_heads: 32, num_key_value_heads: 8, vocab_size: 32000, max_position_embeddings: 32768}
mixtral-8x7b: {
  model_type: mixtral, num_hidden_layers: 32, hidden_size: 4096, intermediate_size: 14336,
  num_attention_heads: 32, num_key_value_heads: 8, vocab_size: 32000, max_position_embeddings: 32768,
  num_local_experts: 8, num_experts_per_tok: 2}
opt-13b: {
  model_type: opt, num_hidden_layers: 40, hidden_size: 5120, intermediate_size: 20480,
  num_attention_heads: 40, num_key_value_heads: 40, vocab_size: 50272, max_position_embeddings: 2048,
  dtype: float16}
phi-3-mini-128k: {
  model_type: phi3, num_hidden_layers: 32, hidden_size: 3072, intermediate_size: 8192,
  num_attention_heads: 32, num_key_value_heads: 32, vocab_size: 32064, max_position_embeddings: 131072}
qwen2.5-7b: {
  model_type: qwen2, num_hidden_layers: 28, hidden_size: 3584, intermediate_size: 18944,
  num_attention_heads: 28, num_key_value_heads: 4, vocab_size: 152064, max_position_embeddings: 32768}
qwen3-8b: {
  model_type: qwen3, num_hidden_layers: 36, hidden_size: 4096, intermediate_size: 12288,
  num_attention_heads: 32, num_key_value_heads: 8, vocab_size: 151936, max_position_embeddings: 40960,
  head_dim: 128}
qwen3-32b: {
  model_type: qwen3, num_hidden_layers: 64, hidden_size: 5120, intermediate_size: 25600,
  num_attention_heads: 64, num_key_value_heads: 8, vocab_size: 151936, max_position_embeddings: 40960,
  head_dim: 128}
qwen3-30b-a3b: {
  model_type: qwen3_moe, num_hidden_layers: 48, hidden_size: 2048, intermediate_size: 6144,
  num_attention_heads: 32, num_key_value_heads: 4, vocab_size: 151936, max_position_embeddings: 40960,
  head_dim: 128, num_experts: 128, num_experts_per_tok: 8, moe_intermediate_size: 768}
qwen3-235b-a22b: {
  model_type: qwen3_moe, num_hidden_layers: 94, hidden_size: 4096, intermediate_size: 12288,
  num_attention_heads: 64, num_key_value_heads: 4, vocab_size: 151936, max_position_embeddings: 40960,
  head_dim: 128, num_experts: 128, num_experts_per_tok: 8, moe_intermediate_size: 1536}
smollm2-135m: {
  model_type: llama, num_hidden_layers: 30, hidden_size: 576, intermediate_size: 1536,
  num_attention_heads: 9, num_key_value_heads: 3, vocab_size: 49152, max_position_embeddings: 8192,
  tie_word_embeddings: true}
yi-34b: {
  model_type: llama, num_hidden_layers: 60, hidden_size: 7168, intermediate_size: 20480,
  num_attention_heads: 56, num_key_value_heads: 8, vocab_size: 64000, max_position_embeddings: 4096}
