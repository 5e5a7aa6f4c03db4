"""The CUDA path at real models' sizes, on tensors that have a shape, a type and a device but no data."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.overrides import TorchFunctionMode

from simkit.calibration.execution.cache import KVCache
from simkit.calibration.execution.decoder import Decoder
from simkit.calibration.kernels import attention
from simkit.calibration.kernels.batch import Batch, Span
from simkit.calibration.kernels.device import Device
from simkit.calibration.kernels.rank import open_rank
from simkit.calibration.samples import KIND_NAMES, Host, HostCopy, Matmul
from simkit.calibration.sweep.buffers import Buffers
from simkit.calibration.sweep.grid import Grid, choose_grid
from simkit.calibration.sweep.points import list_points
from simkit.calibration.sweep.probes import Probes
from simkit.core.cost import Work
from simkit.core.specs.loading import MODELS
from tests.calibration.machines import FLASH, attending
from tests.models import with_window

H100 = Device(torch.device("cuda", 0), "NVIDIA H100 80GB HBM3", 80 << 30, 50 << 20, (9, 0), cuda_graphs=True)
SMALL_CACHE = replace(H100, cache_bytes=1 << 10)


class Calls(TorchFunctionMode):
    """Counts calls, and steers round those that need a device guard, which torch without CUDA lacks."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.counts[function] += 1
        if function is torch.Tensor.to:
            name = "dtype" if isinstance(args[1], torch.dtype) else "device"
            return torch.ops.aten._to_copy(args[0], **{name: args[1]})
        if function is torch.Tensor.uniform_:
            return args[0]
        return function(*args, **(kwargs or {}))


@pytest.fixture
def fake():
    with FakeTensorMode(), Calls() as calls:
        yield calls


@pytest.mark.parametrize(
    ("name", "dtype", "ranks"),
    [("llama-3.1-70b", "bf16", 4), ("qwen3-32b", "fp8", 1), ("mixtral-8x7b", "bf16", 2)],
)
def test_every_kind_of_probe_runs_at_one_ranks_shapes(fake, name, dtype, ranks):
    rank = attending(open_rank(MODELS[name].with_dtypes(dtype), ranks, SMALL_CACHE), FLASH)
    ends = {
        "num_tokens": [1, 16384],
        "chunk_tokens": [2048],
        "chunk_contexts": [0, 65536],
        "decode_seqs": [1, 64],
    }
    grid = choose_grid(True, True, ends | {"decode_contexts": [512, 16384]})
    probes, kinds = Probes(rank, Buffers(rank.device)), set()
    for kernel in list_points(rank.model, ranks, rank.heads, grid):
        if not isinstance(kernel, Host | HostCopy):
            result = probes.build(kernel).calls[0]()
            kinds.add(KIND_NAMES[type(kernel)])
            if isinstance(kernel, Matmul):
                assert (result.shape, result.dtype, result.is_cuda) == (
                    (kernel.m, kernel.n),
                    torch.bfloat16,
                    True,
                )
    assert kinds - {"experts"} == {"matmul", "prefill", "decode", "mixed", "elementwise", "head", "sampler"}
    assert ("experts" in kinds) == (name == "mixtral-8x7b")


@pytest.mark.parametrize(
    ("name", "dtype", "attend"),
    [
        ("llama-3.1-8b", "bf16", FLASH),
        ("qwen3-32b", "fp8", attention.flash_operator),
        ("mistral-7b", "fp16", attention.flash_operator),
        ("smollm2-135m", "fp32", attention.padded),
    ],
)
def test_a_step_makes_the_same_calls_however_many_sequences_it_has(fake, name, dtype, attend):
    model = with_window(MODELS[name].with_dtypes(dtype), 1024, num_window_layers=1, num_layers=2)
    rank = attending(open_rank(model, 1, H100), attend)
    decoder, counts = Decoder(rank), []
    for seqs in (2, 40):
        cache = KVCache(rank)
        chunks = [Work(index, 2000 * index, 50 + index) for index in range(seqs)]
        spans = cache.place([*chunks, *(Work(seqs + index, 900 * index, 1) for index in range(seqs))])
        tokens = [0] * sum(span.num_tokens for span in spans)
        batch = Batch(spans[:seqs], spans[seqs:], tokens, [None, 1024], H100.place)
        fake.counts.clear()
        logits = decoder.logits(batch, cache.layers)
        counts.append(fake.counts.copy())
        assert (logits.shape, logits.is_cuda) == ((2 * seqs, model.vocab_size), True)
    assert counts[0] == counts[1]


def test_cudnn_gives_a_row_for_each_query_of_chunks_with_and_without_context(fake):
    batch = Batch([Span(0, 0, 2048), Span(4096, 8192, 1024)], [], [0] * 3072, [None], H100.place)
    queries, keys = (
        torch.empty(*shape, 128, dtype=torch.bfloat16, device="cuda") for shape in [(3072, 32), (16384, 8)]
    )
    output = attention.cudnn(queries, keys, keys, *batch.groups[None])
    assert (output.shape, output.dtype) == (queries.shape, queries.dtype)


def test_operands_rotate_past_the_cache(fake):
    weights = Buffers(H100).copies("bf16", 4096, 4096)
    starts = [weight.storage_offset() for weight in weights]
    assert all(later - start >= 4096**2 for start, later in pairwise(starts))
    assert (len(weights) - 1) * 2 * 4096**2 > 2 * H100.cache_bytes


def test_the_full_sweep_repeats_its_points_for_under_three_minutes(fake):
    rank, grid = open_rank(MODELS["llama-3.1-8b"], 1, H100), Grid()
    assert 120 < len(list_points(rank.model, 1, rank.heads, grid)) * grid.point_ms / 1e3 < 180
