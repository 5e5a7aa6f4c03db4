"""Costs that no table holds, carried over from the nearest that one does."""

from math import sqrt

from simkit.core.specs.presets import GPUS
from simkit.cost_models.profile.curve import Curve
from simkit.cost_models.profile.format import Profile
from simkit.cost_models.profile.kernels import DecodeCost


def with_mixed_steps(profile: Profile, donor: Profile) -> Profile:
    """FlashAttention 2 computes a decode beside a chunk as a tile of prefill, so at the prefill rate."""
    own, other = profile.kernels.prefill["bf16"].key_s, donor.kernels.prefill["bf16"].key_s
    ratio = own(other.x[-1]) / other.y[-1]
    mixed = donor.kernels.mixed["bf16"]
    scaled = DecodeCost(call_s=mixed.call_s.scaled(y=ratio), key_s=mixed.key_s.scaled(y=ratio))
    note = (
        f"Mixed steps are the {donor.origin.gpu}'s, times the ratio of prefill attention times, {ratio:.2f}."
    )
    return _borrowing(profile, note, mixed={"bf16": scaled})


def with_tuned_fp8(profile: Profile) -> Profile:
    """For a table whose FP8 kernel leaves the tensor cores idle, so that it is no faster than bf16.

    FP8's peak rate is twice bf16's and half nvfp4's, so its time is taken as the geometric mean of theirs.
    Products that wait for memory keep their measured time.
    """
    matmul = profile.kernels.matmul
    wide, own, narrow = (matmul[dtype].weight_s for dtype in ("bf16", "fp8", "nvfp4"))

    def weight_s(rows: float) -> float:
        return float(f"{min(own(rows), max(own(1), sqrt(wide(rows) * narrow(rows)))):.4g}")

    fp8 = matmul["fp8"].model_copy(update={"weight_s": Curve.through(weight_s, own.x)})
    note = "Not measured: compute-bound FP8 products take the geometric mean of bf16's and nvfp4's times."
    errors = {name: error for name, error in profile.errors.items() if name != "matmul fp8"}
    return _borrowing(profile.model_copy(update={"errors": errors}), note, matmul={**matmul, "fp8": fp8})


def _borrowing(profile: Profile, note: str, **costs: object) -> Profile:
    kernels = profile.kernels.model_copy(update=costs)
    return profile.model_copy(update={"kernels": kernels, "notes": (*profile.notes, note)})


def with_slower_memory(profile: Profile, name: str) -> Profile:
    """The same chip: whatever waits for memory takes longer, and the rest is unchanged."""
    assert profile.origin.gpu is not None
    gpu, kernels = GPUS[name], profile.kernels
    ratio = GPUS[profile.origin.gpu].bandwidth_gb_per_s / gpu.bandwidth_gb_per_s
    changes = {
        "matmul": {dtype: cost.converted(ratio, 1.0) for dtype, cost in kernels.matmul.items()},
        "experts": {dtype: cost.converted(ratio, 1.0) for dtype, cost in kernels.experts.items()},
        "decode": {
            dtype: DecodeCost(call_s=cost.call_s, key_s=cost.key_s.scaled(y=ratio))
            for dtype, cost in kernels.decode.items()
        },
        "elementwise": {
            operation: curve.scaled(x=1 / ratio) for operation, curve in kernels.elementwise.items()
        },
        "sampler": kernels.sampler.scaled(x=1 / ratio),
    }
    note = (
        f"Not measured: the {profile.origin.gpu}'s profile, with memory-bound time multiplied by {ratio:.2f}."
    )
    origin = {"device": "NVIDIA A100-SXM4-40GB", "gpu": name, "memory_bytes": gpu.memory_bytes}
    return profile.model_copy(
        update={
            "origin": profile.origin.model_copy(update=origin),
            "kernels": kernels.model_copy(update=changes),
            "notes": (note, *profile.notes),
            "errors": {},
        }
    )
