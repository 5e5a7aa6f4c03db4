"""Chooses the fastest attention that gives right answers on this device."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.util import find_spec

import torch
from torch import Tensor
from torch.nn.attention import activate_flash_attention_impl, restore_flash_attention_impl

from simkit.calibration.kernels import attention
from simkit.calibration.kernels.batch import Batch, Span
from simkit.calibration.kernels.device import Device
from simkit.calibration.kernels.tensors import TORCH_DTYPES
from simkit.calibration.samples import Heads
from simkit.core.errors import InputError

PACKAGES = {9: ("FA3", "flash_attn_interface"), 10: ("FA4", "flash_attn.cute")}
"""By compute capability, a faster FlashAttention: torch's name for it, and the module that it needs."""

TOLERANCE = 0.03
"""Of the error's norm over the answer's. Rounding to bf16 gives under 0.01, and a wrong mask over 0.1."""


@dataclass(frozen=True)
class Backend:
    name: str
    attend: attention.Attend
    package: str | None = None
    """The implementation that torch must route its FlashAttention operator to."""
    notes: tuple[str, ...] = ()
    """Why faster backends were passed over."""


def choose_backend(device: Device, heads: Heads, window: int | None = None) -> Backend:
    notes: list[str] = []
    for backend in _candidates(device, heads, notes):
        try:
            if backend.package:
                activate_flash_attention_impl(backend.package)
            _check(backend.attend, device, heads, has_window=window is not None)
        except Exception as error:  # Another project's kernel may fail in any way.
            notes.append(f"Attention by {backend.name} was passed over: {error!r:.300}.")
            if backend.package:
                restore_flash_attention_impl(_raise_warn=False)
        else:
            return replace(backend, notes=tuple(notes))
    raise InputError(f"no attention kernel works on {device.name}. {' '.join(notes)} Try another --dtype.")


def _candidates(device: Device, heads: Heads, notes: list[str]) -> Iterator[Backend]:
    if not device.is_cuda:
        yield Backend("SDPA per sequence", attention.per_sequence)
        return
    if heads.dtype == "fp32" or device.capability < (8, 0):
        notes.append("FlashAttention needs a 16-bit type and an Ampere GPU or newer.")
    else:
        package, module = PACKAGES.get(device.capability[0], (None, ""))
        if package and _is_installed(module):
            yield Backend(f"{package} ({module})", attention.flash_operator, package)
        elif package:
            notes.append(
                f"Engines use faster attention on this GPU. Install {package} ({module}) to time that."
            )
        if attention.has_varlen_cache():
            yield Backend("torch FA2 (varlen_attn)", attention.flash_varlen)
        yield Backend("torch FA2 (operator)", attention.flash_operator)
    notes.append("Padded attention copies the KV on every call, and is much slower than an engine's.")
    yield Backend("SDPA padded", attention.padded)


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ImportError:
        return False


def _check(attend: attention.Attend, device: Device, heads: Heads, has_window: bool) -> None:
    """Compare with the definition, on uneven sequences that lie out of order and apart in the cache."""
    chunks, decodes = [Span(700, 5, 33), Span(3, 0, 9)], [Span(760, 600, 1), Span(20, 0, 1), Span(40, 70, 1)]
    spans = chunks + decodes
    num_tokens, num_rows = sum(span.num_tokens for span in spans), 1400
    generator, dtype = torch.Generator().manual_seed(0), TORCH_DTYPES[heads.dtype]
    queries, keys, values = (
        torch.randn(rows, count, heads.head_dim, generator=generator).to(dtype)
        for rows, count in [(num_tokens, heads.num_heads), *[(num_rows, heads.num_kv_heads)] * 2]
    )
    windows = [None, 16] if has_window else [None]
    batch = Batch(chunks, decodes, [0] * num_tokens, windows, device.place)
    inputs = [tensor.to(device.place) for tensor in (queries, keys, values)]
    sizes = [span.num_tokens for span in spans]
    for window in windows:
        output = attention.attend_all(attend, inputs[0], inputs[1], inputs[2], batch.groups[window])
        for span, part, answer in zip(
            spans, queries.split_with_sizes(sizes), output.cpu().split_with_sizes(sizes), strict=True
        ):
            expected = _by_definition(part.float(), keys.float(), values.float(), span, window)
            error = float((answer - expected).norm() / expected.norm())
            if not error < TOLERANCE:
                raise ArithmeticError(f"its answer is off by {error:.0%}")


def _by_definition(queries: Tensor, keys: Tensor, values: Tensor, span: Span, window: int | None) -> Tensor:
    outputs = []
    for position, query in enumerate(queries, span.context):
        first = 0 if window is None else max(0, position + 1 - window)
        seen = slice(span.start + first, span.start + position + 1)
        scores = torch.einsum("hgd,khd->hgk", query.unflatten(0, (keys.shape[1], -1)), keys[seen])
        weights = (scores * query.shape[-1] ** -0.5).softmax(-1)
        outputs.append(torch.einsum("hgk,khd->hgd", weights, values[seen]).flatten(0, 1))
    return torch.stack(outputs)
