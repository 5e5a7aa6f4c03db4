"""One tensor-parallel rank of a model, as torch can run it on a device."""

from dataclasses import dataclass

from simkit.calibration.coverage import unrunnable
from simkit.calibration.kernels.backends import PADDED, PER_SEQUENCE, Backends
from simkit.calibration.kernels.device import Device
from simkit.calibration.kernels.operations import Operations
from simkit.calibration.kernels.tensors import TORCH_DTYPES
from simkit.calibration.samples import Heads
from simkit.core.errors import InputError
from simkit.core.specs.model import Model


@dataclass(frozen=True)
class Rank:
    model: Model
    tensor_parallel_size: int
    device: Device
    heads: Heads
    backend: Backends
    operations: Operations
    kernels: tuple[tuple[str, str], ...] = ()
    """Each kind of work that had a choice of kernels, with the name of the one chosen."""
    notes: tuple[str, ...] = ()
    """How they were chosen."""

    def activate(self) -> None:
        self.device.activate()
        self.backend.activate()

    @property
    def windows(self) -> list[int | None]:
        """Each layer's sliding window."""
        return [getattr(parts[0], "window", None) if parts else None for parts in self.model.layers]


def open_rank(model: Model, tensor_parallel_size: int, device: Device) -> Rank:
    """With plain kernels, until `choose_kernels`. Raises `InputError` for what torch has no kernels for."""
    model.check_split(tensor_parallel_size)
    _check_layers(model)
    _check_dtypes(model, device)
    heads = Heads(
        model.num_heads // tensor_parallel_size,
        model.kv_heads_per_gpu(tensor_parallel_size),
        model.head_dim,
        model.activation_dtype,
        model.kv_cache_dtype,
    )
    backend = Backends.only(PADDED if device.is_cuda else PER_SEQUENCE)
    return Rank(model, tensor_parallel_size, device, heads, backend, Operations())


def _check_layers(model: Model) -> None:
    if lacking := list(dict.fromkeys(unrunnable(model).values())):
        mend = "`simkit calibrate` times the rest of it. To execute, choose a model such as llama-3.1-8b."
        message = f"{model.name} has {' and '.join(lacking)}, which the torch decoder lacks. {mend}"
        raise InputError(message, ("model",))


def _check_dtypes(model: Model, device: Device) -> None:
    key, mend = ("model", "dtype"), "Choose bf16, fp16 or fp32."
    if model.dtype not in TORCH_DTYPES or model.is_weight_only:
        raise InputError(f"torch has no kernel for this model's {model.dtype} weights. {mend}", key)
    if model.dtype == "fp8" and model.experts:
        raise InputError(f"the torch decoder has no fp8 experts. {mend}", key)
    if model.dtype == "fp8" and device.capability < (8, 9):
        raise InputError(
            f"fp8 needs an Ada or Hopper GPU or newer, and {device.name} is not one. {mend}", key
        )
    if model.dtype == "fp8" and model.activation_dtype == "fp32":
        raise InputError(f"fp8 weights need 16-bit activations, and this model's are fp32. {mend}", key)
    if model.activation_dtype == "bf16" and device.is_cuda and device.capability < (8, 0):
        raise InputError(f"{device.name} has no bf16. Choose fp16.", key)
    if model.kv_cache_dtype != model.activation_dtype:
        message = f"torch's attention needs KV in the queries' type. Set this to {model.activation_dtype}."
        raise InputError(message, ("model", "kv_cache_dtype"))
