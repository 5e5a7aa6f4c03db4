"""Kernel timings, and the file that keeps them as they come.

The file is JSON Lines: a header, then one sample a line. A sample names its kernel and its shape, so a fit
needs no model. Times are seconds for one call on one tensor-parallel rank, and shapes are that rank's.
Data types are named as in an experiment: `fp32`, `bf16`, `fp16`, `fp8`.

    with SampleLog(path, header) as log:                  # resumes the file if it exists
        for kernel in kernels:
            log.add(Sample(kernel, median_s, spread_s))   # or Sample(kernel, None, error="why it failed")
    samples = read_samples(path)
    profile = simkit.calibration.fit.fit_profile(samples)
    profile.save(out)                                     # profile.lines() is a table for the terminal
    simkit.calibration.fit.plot.plot_fit(profile, samples, out.with_suffix(".png"))

A fit needs `Matmul`, `Prefill` and `Decode` samples. It derives the other terms from those when their
samples are absent. A step of a model is priced as:

    each layer: four Matmul (QKV, output, gate and up, down); Elementwise norm (twice), rope, kv_write and
                activation; one Prefill per chunk and one Decode, or one Mixed if the step has both
    once:       Elementwise embedding and norm, Head, Sampler, Host
"""

import json
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt, TypeAdapter, ValidationError

from simkit.core.errors import InputError, suggest
from simkit.core.files import read_text, write_text
from simkit.core.options import Options
from simkit.core.specs.dtypes import BYTES
from simkit.cost_models.profile.format import Origin, check_version
from simkit.cost_models.profile.kernels import Operation as Operation

FORMAT = "simkit-samples"
VERSION = 1
OUT_OF_MEMORY = "out of memory"


def _check_dtype(name: str) -> str:
    if name not in BYTES:
        raise ValueError(f"unknown data type {name!r:.40}")
    return name


Dtype = Annotated[str, AfterValidator(_check_dtype)]


@dataclass(frozen=True, slots=True)
class Matmul:
    """`m` tokens of width `k` times a `k` x `n` weight, with any quantising of the tokens."""

    m: PositiveInt
    n: PositiveInt
    k: PositiveInt
    dtype: Dtype


@dataclass(frozen=True, slots=True)
class Heads:
    """The shape of one layer's attention."""

    num_heads: PositiveInt
    num_kv_heads: PositiveInt
    head_dim: PositiveInt
    dtype: Dtype
    kv_dtype: Dtype


@dataclass(frozen=True, slots=True)
class Prefill:
    """Causal attention of `batch` chunks of `chunk` tokens, each after `context` tokens."""

    heads: Heads
    chunk: PositiveInt
    context: NonNegativeInt
    batch: PositiveInt = 1


@dataclass(frozen=True, slots=True)
class Decode:
    """Attention of `batch` decodes. Their contexts include the new token, and sum to `kv_tokens`."""

    heads: Heads
    batch: PositiveInt
    kv_tokens: PositiveInt
    max_context: PositiveInt
    """Above `kv_tokens / batch` if the contexts are uneven."""


@dataclass(frozen=True, slots=True)
class Mixed:
    """All attention of a layer in a step that holds both."""

    prefill: Prefill
    decode: Decode


@dataclass(frozen=True, slots=True)
class Elementwise:
    """Memory-bound work on `tokens` rows. `width` is, by operation:

    norm (with the residual add), embedding: the hidden size. rope: (heads + KV heads) x head size.
    kv_write: 2 x KV heads x head size. activation: the MLP's width, which is its output's.
    """

    operation: Operation
    tokens: PositiveInt
    width: PositiveInt
    dtype: Dtype


@dataclass(frozen=True, slots=True)
class Experts:
    """A layer's routed, gated MLPs: each token visits `top_k` of the `active` experts."""

    tokens: PositiveInt
    top_k: PositiveInt
    active: PositiveInt
    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    dtype: Dtype


@dataclass(frozen=True, slots=True)
class Head:
    """The output head's matrix product, for one position of each sequence."""

    seqs: PositiveInt
    vocab_size: PositiveInt
    hidden_size: PositiveInt
    dtype: Dtype


@dataclass(frozen=True, slots=True)
class Sampler:
    """From logits to one token for each sequence."""

    seqs: PositiveInt
    vocab_size: PositiveInt


@dataclass(frozen=True, slots=True)
class HostCopy:
    """A copy between device and host memory, one way."""

    num_bytes: PositiveInt


@dataclass(frozen=True, slots=True)
class AllReduce:
    num_bytes: PositiveInt
    gpus: PositiveInt


@dataclass(frozen=True, slots=True)
class Host:
    """Host work of a whole step with `seqs` sequences that is in no other sample, such as building inputs."""

    seqs: PositiveInt


Kernel = (
    Matmul | Prefill | Decode | Mixed | Elementwise | Experts | Head | Sampler | HostCopy | AllReduce | Host
)

KINDS: dict[str, type[Kernel]] = {
    "matmul": Matmul,
    "prefill": Prefill,
    "decode": Decode,
    "mixed": Mixed,
    "elementwise": Elementwise,
    "experts": Experts,
    "head": Head,
    "sampler": Sampler,
    "host_copy": HostCopy,
    "all_reduce": AllReduce,
    "host": Host,
}
KIND_NAMES = {kind: name for name, kind in KINDS.items()}

K = TypeVar("K", bound=Kernel)


def describe(kernel: Kernel) -> str:
    """Its sizes, such as `m 8, n 576, k 1,536`."""
    if isinstance(kernel, Mixed):
        return f"chunk {kernel.prefill.chunk:,}, {describe(kernel.decode)}"
    return ", ".join(f"{name} {size:,}" for name, size in asdict(kernel).items() if isinstance(size, int))


@dataclass(frozen=True, slots=True)
class Sample:
    kernel: Kernel
    median_s: float | None
    """None if the point failed."""
    spread_s: float = 0.0
    """The interquartile range of the repeats."""
    error: str = ""
    """Why it failed. A failure that gives no reason is a lack of memory."""

    @property
    def lacked_memory(self) -> bool:
        return self.median_s is None and self.error in ("", OUT_OF_MEMORY)


class Header(Origin):
    """The first line: what the samples were measured on."""


@dataclass(frozen=True)
class Samples:
    header: Header
    samples: list[Sample]

    def timed(self, kind: type[K]) -> list[tuple[K, float]]:
        """Each kernel of this kind that ran, with its median."""
        return [
            (sample.kernel, sample.median_s)
            for sample in self.samples
            if isinstance(sample.kernel, kind) and sample.median_s is not None
        ]


class _Timing(Options):
    kind: str
    shape: dict[str, Any]
    median_s: Annotated[float, Field(gt=0)] | None
    spread_s: float = Field(0.0, ge=0)
    error: str = ""


def read_samples(path: Path) -> Samples:
    """Read a file of samples. A last line that an interruption cut short is left out."""
    texts = read_text(path).split("\n")
    lines = [(number, line) for number, line in enumerate(texts, 1) if line.strip()]
    if not lines:
        raise InputError("this file is empty. Delete it and calibrate again.", place=str(path))
    adapters = {name: TypeAdapter(kind) for name, kind in KINDS.items()}
    header, samples = None, []
    for number, line in lines:
        try:
            record = json.loads(line)
            if header is None:
                header = _parse_header(record)
            else:
                samples.append(_parse_sample(record, adapters))
        except json.JSONDecodeError:
            if header is None or number != len(texts):
                mend = "Delete the line, or calibrate again."
                raise InputError(f"this is not one JSON object. {mend}", place=f"{path}:{number}") from None
        except InputError as error:
            raise InputError(error.message, error.key, f"{path}:{number}") from None
    assert header is not None
    return Samples(header, samples)


def _parse_header(record: object) -> Header:
    if not isinstance(record, dict) or record.pop("format", None) != FORMAT:
        raise InputError("this is not a file of kernel samples. `simkit calibrate` writes them.")
    check_version(record.pop("version", None), VERSION)
    return Header.parse(record)


def _parse_sample(record: object, adapters: dict[str, TypeAdapter[Any]]) -> Sample:
    timing = _Timing.parse(record)
    if timing.kind not in KINDS:
        raise InputError(f"unknown kernel {timing.kind!r}. {suggest(timing.kind, KINDS)}", ("kind",))
    names = [field.name for field in fields(KINDS[timing.kind])]
    for name in timing.shape:
        if name not in names:
            raise InputError(f"unknown key. {suggest(name, names)}", ("shape", name))
    try:
        kernel = adapters[timing.kind].validate_python(timing.shape)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(
            f"{fault['msg']}. Delete the line to time it again.", ("shape", *fault["loc"])
        ) from None
    return Sample(kernel, timing.median_s, timing.spread_s, timing.error)


def write_samples(path: Path, samples: Samples) -> None:
    header = json.dumps({"format": FORMAT, "version": VERSION, **samples.header.model_dump()})
    write_text(path, header + "\n" + "".join(map(_line, samples.samples)))


def _line(sample: Sample) -> str:
    record = {"kind": KIND_NAMES[type(sample.kernel)], "shape": asdict(sample.kernel)}
    timing = {"median_s": sample.median_s, "spread_s": sample.spread_s}
    return json.dumps(record | timing | ({"error": sample.error} if sample.error else {})) + "\n"


class SampleLog:
    """A file of samples, open for adding. Each sample reaches the file as it is added."""

    def __init__(self, path: Path, header: Header) -> None:
        earlier = read_samples(path) if path.exists() else Samples(header, [])
        for name in ("device", "software", "attention_backend", "kernels"):
            old, new = getattr(earlier.header, name), getattr(header, name)
            if old != new:
                mend = "Delete the file to start again, or choose another."
                raise InputError(f"its samples are from {name} {old}, not {new}. {mend}", place=str(path))
        # Writing it afresh drops a torn last line, which would spoil the next.
        write_samples(path, earlier)
        self._file = path.open("a", encoding="utf-8")

    def add(self, sample: Sample) -> None:
        self._file.write(_line(sample))
        self._file.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()
