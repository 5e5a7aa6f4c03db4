"""New samples against another profile of the same GPU. A validation compares torch only with torch."""

from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

from simkit.calibration.fit.kernels import grouped, predict
from simkit.calibration.fit.profile import family
from simkit.calibration.samples import Decode, Head, Kernel, Matmul, Mixed, Prefill, Samples, describe
from simkit.cost_models.profile.format import Profile

_SHORT_CHUNK = 128


class Ratios(NamedTuple):
    """Of the new times over the other profile's, for one kernel."""

    name: str
    points: int
    lowest: float
    median: float
    highest: float
    slowest_shape: str
    """Where the ratio is highest."""
    is_derived: bool
    """The other profile has no timings of this kernel, and prices it from those of others."""


def compare_samples(samples: Samples, other: Profile) -> Iterator[Ratios]:
    """Kernels that `other` cannot price are left out."""
    ratios = [
        (sample.kernel, sample.median_s / other_s)
        for sample in samples.samples
        if sample.median_s and (other_s := _price(other, sample.kernel))
    ]
    for name, members in sorted(grouped(ratios, _name).items()):
        values = [ratio for _, ratio in members]
        slowest, highest = max(members, key=lambda member: member[1])
        is_derived = family(slowest) not in other.errors
        yield Ratios(name, len(values), min(values), median(values), highest, describe(slowest), is_derived)


def _name(kernel: Kernel) -> str:
    """Shapes at which kernels differ most stand apart, or the median would hide them."""
    match kernel:
        case Decode(_, batch, kv_tokens, longest):
            return "decodes, uneven" if batch * longest > kv_tokens else "decodes, even"
        case Prefill(_, chunk, context) if context:
            return f"{'short' if chunk <= _SHORT_CHUNK else 'long'} chunks after context"
        case Prefill():
            return "prompts"
        case Mixed():
            return "chunk with decodes"
    return family(kernel)


def _price(profile: Profile, kernel: Kernel) -> float | None:
    costs = profile.kernels
    match kernel:
        case Head(m, n, k, dtype) if dtype not in costs.head:
            return _price(profile, Matmul(m, n, k, dtype))
        case Mixed(prefill, decode) if decode.heads.kv_dtype not in costs.mixed:
            prefill_s, decode_s = _price(profile, prefill), _price(profile, decode)
            return prefill_s and decode_s and prefill_s + decode_s
    try:
        return predict(profile, kernel)
    except KeyError:
        return None
