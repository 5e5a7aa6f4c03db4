"""Each kernel compiles in bf16, with the very arguments that its launch has for llama-3.1-8b."""

import pytest
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import JITFunction, create_function_from_signature

from simkit.calibration.kernels import operations as ops
from simkit.calibration.kernels.batch import Batch, Span
from simkit.calibration.kernels.fused import attention, elementwise

SHARED_KIB = {80: 163, 90: 227, 100: 227}
"""The most shared memory of a block, by CUDA's programming guide."""


@pytest.fixture(params=SHARED_KIB, ids="sm_{}".format)
def compiled(request, monkeypatch):
    """A launch compiles its kernel in place of running it. Gives the list of those compiled."""
    target, kernels = GPUTarget("cuda", request.param, 32), []
    backend = make_backend(target)

    def compile_launch(self, *arguments, grid, warmup, **keywords):
        bind = create_function_from_signature(self.signature, self.params, backend)
        options, *source = self._pack_args(backend, keywords, *bind(*arguments, **keywords))
        kernel = triton.compile(ASTSource(self, *source), target=target, options=vars(options))
        assert kernel.asm["cubin"]
        assert f".target sm_{request.param}" in kernel.asm["ptx"]
        assert kernel.metadata.shared <= SHARED_KIB[request.param] << 10
        kernels.append(kernel)

    monkeypatch.setattr(JITFunction, "run", compile_launch)
    return kernels


def empty(*shape):
    return torch.empty(shape, dtype=torch.bfloat16)


def defined_in(module):
    return {name for name, value in vars(module).items() if isinstance(value, JITFunction)}


def test_elementwise(compiled):
    both, values = ops.split_heads(empty(3, 6144), 8, 128)
    elementwise.add_norm(empty(3, 4096), empty(3, 4096), empty(4096))
    elementwise.norm_heads(both, empty(40, 128))
    elementwise.rope(both, *ops.rope_angles(torch.arange(3), 128, torch.bfloat16))
    elementwise.write_kv(*empty(2, 9, 8, 128), torch.arange(3), both[:, 32:], values)
    elementwise.activate(empty(3, 2 * 14336), True)
    assert {kernel.name for kernel in compiled} == defined_in(elementwise)
    for kernel in compiled:
        assert "ld.global.v4" in kernel.asm["ptx"], f"{kernel.name} reads under 16 bytes at a time"


def test_attention(compiled):
    # Each size of tile. The first two are split, and the last is not.
    for span in (Span(0, 4000, 1), Span(0, 4000, 16), Span(0, 0, 4096)):
        (group,) = Batch([span], [], [0] * span.num_tokens, [None], torch.device("cpu")).groups[None]
        attention.split_kv(empty(span.num_tokens, 40, 128)[:, :32], *empty(2, 4096, 8, 128), group)
    assert {kernel.name for kernel in compiled} == defined_in(attention)
    for kernel in compiled:
        assert kernel.name == "_merge" or "mma" in kernel.asm["ptx"], "the products miss the tensor cores"
