"""A device's profile: what its kernels cost, where that was measured, and how well it fits."""

import json
import re
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, field_validator

from simkit.core.errors import InputError, suggest
from simkit.core.files import explain_json, read_text, write_text
from simkit.core.front_end import FrontEnd
from simkit.core.options import Options
from simkit.core.specs.dtypes import BYTES
from simkit.cost_models.profile.corrections import Corrections
from simkit.cost_models.profile.curve import Curve
from simkit.cost_models.profile.kernels import (
    DecodeCost,
    ExpertsCost,
    LatentCost,
    MatmulCost,
    Operation,
    PrefillCost,
    ScanCost,
)

FORMAT = "simkit-profile"
VERSION = 1

EagerLayer = Literal["experts", "latent", "recurrent"]


class Origin(Options):
    """What timings were measured on."""

    device: str = Field(description="The device's own name, such as `NVIDIA H100 80GB HBM3`.")
    device_type: Literal["cuda", "cpu"] = Field(description="Torch's type of the device.")
    memory_bytes: int = Field(gt=0, description="The device's memory.")
    gpu: str | None = Field(None, description="The GPU preset that this device is, if any.")
    software: dict[str, str] = Field({}, description="Versions by package, and settings such as threads.")
    attention_backend: str = Field("", description="The attention kernels that were timed.")
    kernels: dict[str, str] = Field({}, description="Which kernel ran, for each work that had a choice.")
    kernel_notes: tuple[str, ...] = Field((), description="The other candidates' times and failures.")
    source: str = Field("", description="Where the timings come from: a command, or a credit.")


class Kernels(Options):
    """Costs of single calls. Matrix products are keyed by the weights' type, attention by the KV cache's."""

    matmul: dict[str, MatmulCost] = Field(min_length=1, description="A layer's matrix products.")
    prefill: dict[str, PrefillCost] = Field(min_length=1, description="Attention of prompt chunks.")
    decode: dict[str, DecodeCost] = Field(min_length=1, description="Attention of decodes alone.")
    mixed: dict[str, DecodeCost] = Field({}, description="What decodes add to a prompt chunk's attention.")
    head: dict[str, MatmulCost] = Field({}, description="The output head. Default: as `matmul`.")
    experts: dict[str, ExpertsCost] = Field({}, description="Routed MLPs, by rows per active expert.")
    block_matmul: MatmulCost | None = Field(None, description="FP8 with a scale for each block of weights.")
    block_experts: ExpertsCost | None = Field(None, description="The same, for experts.")
    latent: dict[str, LatentCost] = Field({}, description="Decodes of latent attention.")
    sparse: dict[str, LatentCost] = Field({}, description="Latent attention on the top k of each query.")
    scan: ScanCost | None = Field(None, description="Prompt chunks in linear attention and Mamba.")
    elementwise: dict[Operation, Curve] = Field(
        min_length=5, description="Seconds by bytes read and written."
    )
    sampler: Curve = Field(description="Seconds by the count of logits.")
    host_copy: Curve | None = Field(None, description="Seconds by bytes.")
    host: Curve | None = Field(None, description="A step's host work in simkit's own decoder, by sequences.")
    all_reduce: dict[int, Curve] = Field({}, description="Seconds by bytes, for each count of GPUs.")

    @field_validator("matmul", "prefill", "decode", "mixed", "head", "experts", "latent", "sparse")
    @classmethod
    def _check_dtypes(cls, table: dict[str, object]) -> dict[str, object]:
        for dtype in table:
            if dtype not in BYTES:
                raise InputError(f"unknown data type. {suggest(dtype, BYTES)}", (dtype,))
        return table

    @field_validator("experts", mode="before")
    @classmethod
    def _accept_products(cls, table: object) -> object:
        if not isinstance(table, dict):
            return table
        return {name: dict(cost) if isinstance(cost, MatmulCost) else cost for name, cost in table.items()}

    def __hash__(self) -> int:
        # So that prices can be cached by content, which a rewritten file cannot leave stale.
        return hash(self.model_dump_json())


class Overhead(Options):
    """What the engine adds to the kernels."""

    launch_s: float = Field(0.0, ge=0, description="Per step; async scheduling does not hide it.")
    host_s: Curve = Field(Curve.level(0.0), description="Per step, by sequences; async scheduling hides it.")
    rank_wait_s: float = Field(
        0.0, ge=0, description="Per all-reduce and doubling of the ranks: the wait for the last to arrive."
    )
    eager_kernel_s: float = Field(0.0, ge=0, description="Host time to launch a kernel outside a CUDA graph.")
    eager_layer_s: dict[EagerLayer, NonNegativeFloat] = Field({}, description="More of it, by kind of layer.")
    sequence_s: float = Field(0.0, ge=0, description="Per sequence; async scheduling does not hide it.")
    graphs: Literal["by_tokens", "decodes"] = Field(
        "by_tokens", description="Which steps have CUDA graphs: the small ones, or those without a prompt."
    )
    corrections: Corrections = Field(Corrections(), description="How kernels differ within this engine.")

    def scaled(self, factor: float) -> Self:
        times = {name: value * factor for name, value in self if isinstance(value, float)}
        layers = {kind: seconds * factor for kind, seconds in self.eager_layer_s.items()}
        return self.model_copy(
            update={**times, "host_s": self.host_s.scaled(y=factor), "eager_layer_s": layers}
        )


class MeasuredRange(Options):
    """The largest samples."""

    num_tokens: int = Field(gt=0, description="Rows of a matrix product.")
    decode_seqs: int = Field(gt=0, description="Decodes in one call.")
    context_tokens: int = Field(gt=0, description="Context of one sequence.")


class FitError(Options):
    """Relative errors on samples that a trial fit did not see."""

    samples: int = Field(ge=0, description="All samples of this kernel.")
    held_out: int = Field(ge=0, description="Those that the errors are taken on.")
    mean: float = Field(description="Mean signed error; above 0 if the fit is too slow.")
    mean_absolute: float = Field(ge=0, description="Mean absolute error.")
    p90_absolute: float = Field(ge=0, description="90th percentile of the absolute error.")


class Lack(Options):
    """The points of one kernel that a sweep was to time, and did not."""

    points: int = Field(gt=0, description="All that were planned.")
    missing: int = Field(gt=0, description="Those without a time.")
    failed: int = Field(0, ge=0, description="Those of the missing that were tried.")
    error: str = Field("", description="The first failure's.")

    def __str__(self) -> str:
        failures = f"; {self.failed} failed, the first with {self.error}" if self.failed else ""
        return f"{self.missing} of {self.points} points{failures}"


class Profile(Options):
    origin: Origin = Field(description="The device and its software.")
    notes: tuple[str, ...] = Field((), description="What was derived, adjusted or left out.")
    lacks: dict[str, Lack] = Field({}, description="By kernel, what an unfinished sweep did not time.")
    measured_range: MeasuredRange = Field(description="Runs that go far beyond it get a warning.")
    errors: dict[str, FitError] = Field({}, description="Held-out errors by kernel.")
    overhead: Overhead | None = Field(
        None, description="Default: the engine's on a GPU, else `kernels.host`."
    )
    front_end: FrontEnd | None = Field(
        None, description="From a fit to a measured run. Default: the engine's."
    )
    scale: float = Field(1.0, gt=0, description="A factor on every kernel, from a fit to a measured run.")
    kernels: Kernels = Field(description="The fitted costs.")

    @classmethod
    def load(cls, path: Path) -> Self:
        mend = "Make it again with `simkit calibrate`."
        try:
            record = json.loads(read_text(path))
        except json.JSONDecodeError as error:
            samples = "more follows its end. If this is a file of samples, give the profile fitted to it."
            cause = samples if error.msg == "Extra data" else explain_json(error)
            message = f"this is not a whole JSON profile: {cause}"
            raise InputError(message, place=f"{path}:{error.lineno}") from None
        if not isinstance(record, dict) or record.pop("format", None) != FORMAT:
            raise InputError("this is not a simkit profile. `simkit calibrate` makes one.", place=str(path))
        try:
            check_version(record.pop("version", None), VERSION)
        except InputError as error:
            raise InputError(error.message, place=str(path)) from None
        try:
            return cls.parse(record)
        except InputError as error:
            raise InputError(f"this profile is damaged at {error} {mend}", place=str(path)) from None

    def save(self, path: Path) -> None:
        record = {"format": FORMAT, "version": VERSION, **self.model_dump(mode="json", exclude_none=True)}
        # One line for each list of numbers keeps the file short enough to read.
        text = re.sub(r"\[\n[-+.,\de\s]+\]", _one_line, json.dumps(record, indent=1))
        try:
            write_text(path, text + "\n")
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}. Choose another path.") from None

    def lines(self) -> list[tuple[str, str]]:
        """A description for the terminal, as labels and values."""
        origin, reach = self.origin, self.measured_range
        lines = [
            ("Device", origin.device),
            ("Software", ", ".join(f"{name} {version}" for name, version in origin.software.items())),
            ("Attention backend", origin.attention_backend),
            *((f"Kernel: {work}", name) for work, name in origin.kernels.items()),
            (
                "Measured up to",
                f"{reach.num_tokens:,} tokens a step, {reach.decode_seqs:,} decodes, "
                f"{reach.context_tokens:,} tokens of context",
            ),
        ]
        for name, error in self.errors.items():
            figures = f"{error.mean_absolute:.1%} mean, {error.p90_absolute:.1%} p90"
            lines.append((f"Error: {name}", f"{figures}, on {error.held_out} held out of {error.samples}"))
        lines += [(f"Lacks: {name}", str(lack)) for name, lack in self.lacks.items()]
        lines += [("Note", note) for note in (*origin.kernel_notes, *self.notes)]
        return [line for line in lines if line[1]]


def check_version(found: object, known: int) -> None:
    if isinstance(found, int) and found > known:
        raise InputError(f"its format is version {found}, newer than this simkit's {known}. Upgrade simkit.")
    if found != known:
        raise InputError(f"its format version is {found!r:.40}, not {known}. Calibrate again.")


def _one_line(match: re.Match[str]) -> str:
    return "[" + " ".join(match[0][1:-1].split()) + "]"
