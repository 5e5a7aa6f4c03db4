"""Makes the shipped profiles from the public tables.

    python -m simkit.calibration.importers.shipped ../shared/data/gpu-kernels [--out FOLDER] [--plots FOLDER]

The folder holds `aiconfigurator/data/GPU/` and `llmservingsim/GPU/`, each laid out as in its project.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from simkit.calibration.fit import fit_profile
from simkit.calibration.fit.kernels import product_shape
from simkit.calibration.fit.plot import plot_fit
from simkit.calibration.fit.profile import family
from simkit.calibration.importers.aiconfigurator import import_aiconfigurator
from simkit.calibration.importers.borrowing import (
    with_mixed_steps,
    with_slower_memory,
    with_tuned_fp8,
)
from simkit.calibration.importers.layer_kernels import with_layer_kernels
from simkit.calibration.importers.llmservingsim import import_llmservingsim
from simkit.calibration.samples import (
    Decode,
    Experts,
    Header,
    Kernel,
    Matmul,
    Mixed,
    Prefill,
    Sample,
    Samples,
)
from simkit.core.errors import InputError
from simkit.core.specs.dtypes import BYTES
from simkit.core.specs.model import Model
from simkit.core.specs.presets import GPUS, MODELS
from simkit.cost_models.profile.format import Profile
from simkit.cost_models.profile.shipped import FOLDER

MIB = 2**20

_NVIDIA = "NVIDIA's ai-dynamo/aiconfigurator at 095f58a5 (Apache-2.0)"
_KAIST = "casys-kaist/LLMServingSim at 5daddb21 (MIT)"
_MODELS = {
    "Llama-3.1-8B": "llama-3.1-8b",
    "Qwen3-32B": "qwen3-32b",
    "Qwen3-30B-A3B-Instruct-2507": "qwen3-30b-a3b",
}


@dataclass(frozen=True)
class Source:
    """The tables of one GPU. Where both projects timed a kernel, LLMServingSim's samples are used."""

    device: str
    attention_backend: str
    llmservingsim: str = ""
    aiconfigurator: str = ""
    tables: tuple[tuple[str, str], ...] = ()
    """aiconfigurator's tables, with the vLLM version of each. The first to time a kernel is used."""
    has_large_cache: bool = False
    """Whether mid-sized samples were served from L2, as no real model's layers would be."""


def _tables(gemm: str, prefill: str, decode: str, all_reduce: str) -> tuple[tuple[str, str], ...]:
    names = ("gemm", "context_attention", "generation_attention", "custom_allreduce")
    return tuple(zip(names, (gemm, prefill, decode, all_reduce), strict=True))


# Some versions' prefill attention implies rates over the chip's peak: 0.19.0 on the H200, whose chip the H100
# shares, and with an FP8 cache those before 0.24.0 on the L40S and RTX PRO 6000.
_HOPPER = _tables("0.19.0", "0.14.0", "0.19.0", "0.19.0")
_FUSED_ALL_REDUCE = "1.3.0rc10"
"""TensorRT-LLM's, timed on the B200. On Blackwell, vLLM and SGLang call its kernels through FlashInfer."""
_BLACKWELL = _tables("0.19.0", "0.19.0", "0.19.0", _FUSED_ALL_REDUCE)
SOURCES = {
    "rtx-4090": Source("NVIDIA GeForce RTX 4090", "FlashAttention 2", llmservingsim="RTX4090"),
    "rtx-pro-6000": Source(
        "NVIDIA RTX PRO 6000 Blackwell Server Edition",
        "FlashAttention 2; FlashInfer for FP8 KV",
        llmservingsim="RTXPRO6000",
        aiconfigurator="rtx_pro_6000_server",
        tables=(("custom_allreduce", "0.19.0"), *_tables(*["0.24.0"] * 4)),
        has_large_cache=True,
    ),
    "l40s": Source(
        "NVIDIA L40S",
        "FlashAttention 2; FlashInfer for FP8 KV",
        aiconfigurator="l40s",
        tables=_tables("0.24.0", "0.24.0", "0.24.0", "0.22.0"),
        has_large_cache=True,
    ),
    "a100-80gb": Source(
        "NVIDIA A100-SXM4-80GB",
        "FlashAttention 2",
        aiconfigurator="a100_sxm",
        tables=_tables(*["0.14.0"] * 4),
    ),
    "h100-sxm": Source(
        "NVIDIA H100 80GB HBM3",
        "FlashAttention 3",
        aiconfigurator="h100_sxm",
        tables=_HOPPER,
    ),
    "h200-sxm": Source("NVIDIA H200", "FlashAttention 3", aiconfigurator="h200_sxm", tables=_HOPPER),
    "b200": Source("NVIDIA B200", "FlashInfer", aiconfigurator="b200_sxm", tables=_BLACKWELL),
    "b300": Source("NVIDIA B300 SXM6 AC", "FlashInfer", aiconfigurator="b300_sxm", tables=_BLACKWELL),
    "gb200": Source("NVIDIA GB200", "FlashInfer", aiconfigurator="gb200", tables=_BLACKWELL),
}


def model_tables(name: str, data: Path) -> Iterator[tuple[Model, int, list[Sample]]]:
    """Each model and tensor-parallel size that LLMServingSim timed on a GPU, with its samples."""
    root = data / "llmservingsim" / SOURCES[name].llmservingsim
    folders = sorted(root.glob("*/*/bf16/tp*"))
    if not folders:
        raise InputError(f"{root} has no tables. Check the path.")
    for folder in folders:
        if folder.parents[1].name in _MODELS:
            model, tp = MODELS[_MODELS[folder.parents[1].name]], int(folder.name.removeprefix("tp"))
            yield model, tp, import_llmservingsim(folder, model, tp)


def gather(name: str, data: Path) -> Samples:
    """The samples that a GPU's profile is fitted to."""
    source, samples, versions = SOURCES[name], [], {}
    for _, _, timings in model_tables(name, data) if source.llmservingsim else ():
        served = [sample for sample in timings if _is_served(sample.kernel)]
        # Real contexts are uneven. The mixed steps of models with only even samples would swamp those.
        is_uneven = any(_is_uneven(sample.kernel) for sample in served)
        samples += [sample for sample in served if is_uneven or not isinstance(sample.kernel, Mixed)]
        versions["vllm"] = "0.19.0"
    for table, version in source.tables:
        folder, library = source.aiconfigurator, "vllm"
        if version == _FUSED_ALL_REDUCE:
            folder, library = "b200_sxm", "trtllm"
        pattern = f"aiconfigurator/data/{folder}/*/{library}/{version}/{table}_perf.parquet"
        timed = {family(sample.kernel) for sample in samples}
        samples += [
            sample
            for sample in import_aiconfigurator(next(data.glob(pattern), data / pattern))
            if _is_served(sample.kernel)
            and family(sample.kernel) not in timed
            and not (source.has_large_cache and _is_cached_decode(sample.kernel))
        ]
        key = f"{library} ({table.replace('_', ' ')})"
        versions[key] = f"{versions[key]} and {version}" if key in versions else version
    if source.has_large_cache:
        samples = [sample for sample in samples if not _is_cached_product(sample.kernel)]
    credits = [_KAIST] * bool(source.llmservingsim) + [_NVIDIA] * bool(source.tables)
    header = Header(
        device=source.device,
        device_type="cuda",
        memory_bytes=GPUS[name].memory_bytes,
        gpu=name,
        software=versions,
        attention_backend=source.attention_backend,
        source=f"Fitted to the kernel tables of {' and '.join(credits)}.",
    )
    return Samples(header, samples)


def _is_served(kernel: Kernel) -> bool:
    """The tables are full grids. This keeps the part that a served model's steps fall in."""
    match kernel:
        case Matmul(m, n, k):
            # CUDA graphs pad small steps to powers of two.
            return (
                (16 <= m <= 16384 or m in (1, 2, 4, 8))
                and min(n, k) >= 1024
                and k <= 32768
                and n * k <= 2**29
            )
        case Experts():
            return kernel.intermediate_size >= 256
        case Prefill(heads):
            return kernel.batch == 1 and heads.num_heads >= 4 and heads.head_dim == 128
        case Decode(heads):
            # A 32-layer model would need a pool of 64 GiB for more.
            return kernel.batch <= 1024 and heads.head_dim == 128 and _kv_bytes(kernel) <= 2048 * MIB
        case Mixed(_, decode):
            return _is_served(decode) and decode.max_context <= 4097
    return True


def _is_uneven(kernel: Kernel) -> bool:
    return isinstance(kernel, Decode) and kernel.kv_tokens < kernel.batch * kernel.max_context


def _kv_bytes(kernel: Decode) -> float:
    heads = kernel.heads
    return kernel.kv_tokens * 2 * heads.num_kv_heads * heads.head_dim * BYTES[heads.kv_dtype]


def _is_cached_product(kernel: Kernel) -> bool:
    if isinstance(kernel, Experts):
        _, n, k = product_shape(kernel)
        return n * k * BYTES[kernel.dtype] < 128 * MIB
    return isinstance(kernel, Matmul) and kernel.n * kernel.k * BYTES[kernel.dtype] < 32 * MIB


def _is_cached_decode(kernel: Kernel) -> bool:
    # The smallest decodes take their launch time wherever the cache is.
    return isinstance(kernel, Decode) and MIB < _kv_bytes(kernel) < 256 * MIB


def build_profiles(data: Path) -> Iterator[tuple[Profile, Samples | None]]:
    """Each shipped profile, with its samples if it has its own."""
    profiles: dict[str, Profile] = {}
    for name in SOURCES:
        samples = gather(name, data)
        profile = fit_profile(samples)
        if name in ("l40s", "a100-80gb"):
            profile = with_mixed_steps(profile, profiles["rtx-4090"])
        if SOURCES[name].tables == _BLACKWELL:
            profile = with_tuned_fp8(profile)
        profile = with_layer_kernels(profile, data / "aiconfigurator" / "data", SOURCES[name].aiconfigurator)
        profiles[name] = profile
        yield profile, samples
    yield with_slower_memory(profiles["a100-80gb"], "a100-40gb"), None


def main() -> None:
    parser = argparse.ArgumentParser(description="Fit the shipped profiles to the public kernel tables.")
    parser.add_argument("data", type=Path, help="The folder that holds aiconfigurator/ and llmservingsim/.")
    parser.add_argument("--out", type=Path, default=FOLDER, help="Default: the package's own folder.")
    parser.add_argument("--plots", type=Path, help="A folder for plots of each fit against its samples.")
    options = parser.parse_args()
    try:
        for folder in filter(None, (options.out, options.plots)):
            folder.mkdir(parents=True, exist_ok=True)
        for profile, samples in build_profiles(options.data):
            profile.save(options.out / f"{profile.origin.gpu}.json")
            print(*(f"{label}: {value}" for label, value in profile.lines()), "", sep="\n")
            if options.plots and samples:
                plot_fit(profile, samples, options.plots / f"{profile.origin.gpu}.png")
    except (InputError, OSError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
