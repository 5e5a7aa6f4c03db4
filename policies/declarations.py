"""What several built-in policies declare alike: the values that `tune` tries, and vLLM's command."""

from dataclasses import replace

from simkit.core.markers import Flag, LaunchCommand, Search

BUDGETS = Search(min=128, max=16384)
SEATS = Search(min=8, max=1024)
BATCH_SIZES = Search(min=1, max=128)
WINDOWS_MS = Search([0, 10, 100, 1000, 10_000])
PROMPT_CAPS = Search([0, 256, 1024, 4096])
ON_OFF = Search([True, False])

TORCH_DTYPE = Flag(values={"bf16": "bfloat16", "fp16": "float16", "fp32": "float32"})
VLLM_SERVE = LaunchCommand(
    "vLLM",
    "vllm serve MODEL",
    {
        **dict.fromkeys(("block_size", "enable_prefix_caching", "max_model_len"), Flag()),
        "gpu_memory_utilization": Flag(aliases=("--device-memory-utilization",)),
        "tensor_parallel_size": Flag(aliases=("-tp",)),
        "pipeline_parallel_size": Flag(aliases=("-pp",)),
        "dtype": TORCH_DTYPE,
        "quantization": Flag(values={"fp8": "fp8"}, aliases=("-q",)),
        "kv_cache_dtype": Flag(values={"fp8": "fp8", "nvfp4": "nvfp4", "bf16": "bfloat16"}),
    },
    has_negations=True,
)


def nearest_vllm(flag: str) -> LaunchCommand:
    title = "vLLM, as nearly as it goes (kind: vllm simulates its own scheduler)"
    return replace(VLLM_SERVE, title=title, start=f"{VLLM_SERVE.start} {flag}")
