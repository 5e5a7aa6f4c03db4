"""Fits every kernel, derives those without samples, and measures the error on held-out samples."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from simkit.calibration.fit.kernels import (
    fit_curve,
    fit_decode,
    fit_mixed,
    fit_prefill,
    fit_product,
    grouped,
    predict,
)
from simkit.calibration.samples import (
    KIND_NAMES,
    AllReduce,
    Decode,
    Elementwise,
    Experts,
    Head,
    Host,
    HostCopy,
    Kernel,
    Matmul,
    Mixed,
    Prefill,
    Sample,
    Sampler,
    Samples,
)
from simkit.calibration.sweep.order import sizes
from simkit.core.errors import InputError
from simkit.core.specs.dtypes import BYTES
from simkit.cost_models.profile.curve import Curve
from simkit.cost_models.profile.format import FitError, Kernels, Lack, MeasuredRange, Origin, Profile
from simkit.cost_models.profile.kernels import PASSES, ExpertsCost, MatmulCost

HELD_OUT = 5
"""One shape in this many is held out of the trial fit."""

# For kernels without samples. Both are as measured under vLLM on the RTX 4090 and RTX PRO 6000.
_SMALL_KERNEL_S = 2.5e-6
_SAMPLER_KERNELS, _SAMPLER_BYTES_PER_LOGIT = 10, 8


def fit_profile(samples: Samples, planned: Sequence[Kernel] = ()) -> Profile:
    """The profile that fits all samples, with the errors of a trial fit that saw four in five.

    It says which points it lacks: those that failed, and those of `planned` that have no sample.
    """
    lacks, samples = find_lacks(samples, planned), fittable(samples, planned)
    if missing := missing_kinds(samples):
        needs = " and ".join(f"{name} samples" for name in missing)
        raise InputError(f"a fit needs {needs}, and none was timed. Widen the grid.")
    return _fit(samples).model_copy(update={"errors": _held_out_errors(samples), "lacks": lacks})


def fittable(samples: Samples, planned: Sequence[Kernel]) -> Samples:
    """Without the kernels that have only one of their sizes. A curve through it can be ten times off."""
    timed = [sample.kernel for sample in samples.samples if sample.median_s]
    held, wanted = (
        Counter(name for name, _ in {(family(kernel), sizes(kernel)) for kernel in kernels})
        for kernels in (timed, planned)
    )
    lone = {name for name in held if held[name] == 1 < wanted[name]}
    kept = [sample for sample in samples.samples if not (sample.median_s and family(sample.kernel) in lone)]
    return Samples(samples.header, kept)


def missing_kinds(samples: Samples) -> list[str]:
    """The kernels without samples that no others can stand in for."""
    return [KIND_NAMES[kind] for kind in (Matmul, Prefill, Decode) if not samples.timed(kind)]


def find_lacks(samples: Samples, planned: Sequence[Kernel]) -> dict[str, Lack]:
    """A point too large for the device's memory is no lack: no run on that device can reach it."""
    points = {*planned, *(sample.kernel for sample in samples.samples)}
    settled = {sample.kernel for sample in samples.samples if sample.median_s or sample.lacked_memory}
    errors = {sample.kernel: sample.error for sample in samples.samples if sample.kernel not in settled}
    totals, missing = Counter(map(family, points)), Counter(map(family, points - settled))
    lacks = {}
    for name in sorted(missing):
        failures = [error for kernel, error in errors.items() if family(kernel) == name]
        lacks[name] = Lack(
            points=totals[name], missing=missing[name], failed=len(failures), error=next(iter(failures), "")
        )
    return lacks


def family(kernel: Kernel) -> str:
    """The name of the samples that are fitted together."""
    name = KIND_NAMES[type(kernel)].replace("_", " ")
    match kernel:
        case Matmul() | Head() | Experts():
            return f"{name} {kernel.dtype}"
        case Prefill(heads) | Decode(heads) | Mixed(Prefill(heads)):
            return f"{name} attention, {heads.kv_dtype} KV"
        case Elementwise():
            return kernel.operation.replace("_", " ")
        case AllReduce():
            return f"{name} x{kernel.gpus}"
    return name


def _fit(samples: Samples) -> Profile:
    notes = []
    sampled = {kernel.operation for kernel, _ in samples.timed(Elementwise)}
    derived = [name for name in PASSES if name not in sampled] + ["sampler"] * (not samples.timed(Sampler))
    if derived:
        notes.append(f"Derived from the bandwidth of matrix products: {', '.join(derived)}.")
    if skipped := sum(sample.lacked_memory for sample in samples.samples):
        notes.append(f"Skipped for lack of memory: {skipped} of {len(samples.samples)} points.")
    return Profile(
        origin=Origin(**samples.header.model_dump()),
        notes=tuple(notes),
        measured_range=_measured_range(samples),
        kernels=_fit_kernels(samples),
    )


def _fit_kernels(samples: Samples) -> Kernels:
    is_gpu = samples.header.device_type == "cuda"
    matmul = {k: fit_product(v) for k, v in grouped(samples.timed(Matmul), lambda k: k.dtype).items()}
    prefills = grouped(samples.timed(Prefill), lambda k: k.heads.kv_dtype)
    prefill = {dtype: fit_prefill(timed, is_gpu) for dtype, timed in prefills.items()}
    decodes = grouped(samples.timed(Decode), lambda k: k.heads.kv_dtype)
    decode = {dtype: fit_decode(timed) for dtype, timed in decodes.items()}
    mixed = grouped(samples.timed(Mixed), lambda k: k.decode.heads.kv_dtype)
    if lacking := mixed.keys() - prefill.keys():
        raise InputError(f"mixed samples with a {min(lacking)} cache need prefill samples of the same type.")
    elementwise = grouped(samples.timed(Elementwise), lambda k: k.operation)
    sampler, copies, host = samples.timed(Sampler), samples.timed(HostCopy), samples.timed(Host)
    return Kernels(
        matmul=matmul,
        prefill=prefill,
        decode=decode,
        mixed={
            dtype: fit_mixed(timed, prefill[dtype], decode.get(dtype) if is_gpu else None)
            for dtype, timed in mixed.items()
        },
        head={k: fit_product(v) for k, v in grouped(samples.timed(Head), lambda k: k.dtype).items()},
        experts={
            dtype: ExpertsCost(**dict(fit_product(timed)))
            for dtype, timed in grouped(samples.timed(Experts), lambda k: k.dtype).items()
        },
        elementwise={
            name: fit_curve(elementwise[name]) if name in elementwise else _streaming(matmul, 1, 1)
            for name in PASSES
        },
        sampler=fit_curve(sampler)
        if sampler
        else _streaming(matmul, _SAMPLER_KERNELS, _SAMPLER_BYTES_PER_LOGIT),
        host_copy=fit_curve(copies) if copies else None,
        host=fit_curve(host) if host else None,
        all_reduce={k: fit_curve(v) for k, v in grouped(samples.timed(AllReduce), lambda k: k.gpus).items()},
    )


def _streaming(matmul: dict[str, MatmulCost], num_kernels: int, bytes_each: float) -> Curve:
    """Small kernels that move their bytes as fast as a one-row product reads its weights."""
    dtype = max(matmul, key=lambda name: BYTES[name])
    fixed_s, count = num_kernels * _SMALL_KERNEL_S, 2**30
    moving_s = count * bytes_each * matmul[dtype].weight_s(1) / BYTES[dtype]
    return Curve(x=(1, count), y=(fixed_s, float(f"{fixed_s + moving_s:.4g}")))


def _measured_range(samples: Samples) -> MeasuredRange:
    decodes = [kernel for kernel, _ in samples.timed(Decode)]
    return MeasuredRange(
        num_tokens=max(kernel.m for kernel, _ in samples.timed(Matmul)),
        decode_seqs=max(kernel.batch for kernel in decodes),
        context_tokens=max(kernel.max_context for kernel in decodes),
    )


def _held_out_errors(samples: Samples) -> dict[str, FitError]:
    families: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples.samples:
        if sample.median_s is not None:
            families[family(sample.kernel)].append(sample)
    seen: list[Sample] = []
    held_out = {}
    for name, members in families.items():
        # By shape, so that a repeat of a held-out sample is not seen either.
        kernels = list(dict.fromkeys(sample.kernel for sample in members))
        order = np.random.default_rng(0).permutation(len(kernels))
        hidden = {kernels[index] for index in order[: len(kernels) // HELD_OUT]}
        held_out[name] = [sample for sample in members if sample.kernel in hidden]
        seen += [sample for sample in members if sample.kernel not in hidden]
    trial = _fit(Samples(samples.header, seen))
    errors = {}
    for name, members in sorted(held_out.items()):
        if members:
            signed = np.array([predict(trial, s.kernel) / s.median_s - 1 for s in members if s.median_s])
            errors[name] = fit_error(signed, len(families[name]))
    return errors


def fit_error(signed: NDArray[np.float64], num_samples: int) -> FitError:
    return FitError(
        samples=num_samples,
        held_out=len(signed),
        mean=round(float(signed.mean()), 4),
        mean_absolute=round(float(np.abs(signed).mean()), 4),
        p90_absolute=round(float(np.percentile(np.abs(signed), 90)), 4),
    )
