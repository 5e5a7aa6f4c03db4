"""Each kernel against plain torch, under TRITON_INTERPRET=1. The interpreter gets bf16 products wrong."""

from dataclasses import replace
from math import nan

import pytest
import torch

from simkit.calibration.choice.checks import check_attention, check_operation
from simkit.calibration.execution.decoder import Decoder
from simkit.calibration.kernels import attention
from simkit.calibration.kernels import operations as ops
from simkit.calibration.kernels.backends import Backend, Backends
from simkit.calibration.kernels.batch import Batch, Span
from simkit.calibration.kernels.fused import attention as fused_attention
from simkit.calibration.kernels.fused import elementwise as fused
from simkit.calibration.kernels.fused.attention import Tiling, split_kv, tiling
from tests.calibration.machines import tiny_rank
from tests.calibration.test_decoder import Session

TOLERANCES = {torch.float32: 2e-5, torch.float16: 4e-3}


@pytest.fixture(params=TOLERANCES, ids=["fp32", "fp16"])
def dtype(request):
    return request.param


@pytest.fixture(autouse=True)
def unwritten_memory_is_nan(monkeypatch):
    def spoiled(self, *size, **options):
        tensor = new_empty(self, *size, **options)
        return tensor.fill_(nan) if tensor.is_floating_point() else tensor

    new_empty = torch.Tensor.new_empty
    monkeypatch.setattr(torch.Tensor, "new_empty", spoiled)


def assert_equal(answer, expected, dtype):
    """`expected` was worked in fp32, from the same inputs."""
    assert answer.dtype == dtype
    torch.testing.assert_close(answer.float(), expected, atol=TOLERANCES[dtype], rtol=TOLERANCES[dtype])


def floats(*tensors):
    return [tensor.float() for tensor in tensors]


@pytest.mark.parametrize("width", [64, 576, 5120])
def test_add_norm(dtype, width):
    inputs = *torch.randn(2, 3, width).to(dtype), torch.randn(width).to(dtype)
    for answer, expected in zip(fused.add_norm(*inputs), ops.add_norm(*floats(*inputs)), strict=True):
        assert_equal(answer, expected, dtype)


@pytest.mark.parametrize("width", [96, 2500])
@pytest.mark.parametrize("is_gated", [True, False])
def test_activation(dtype, width, is_gated):
    projected = (4 * torch.randn(3, 2 * width)).to(dtype)
    assert_equal(fused.activate(projected, is_gated), ops.activate(projected.float(), is_gated), dtype)


@pytest.mark.parametrize(("num_heads", "num_kv_heads", "head_dim"), [(32, 8, 128), (9, 3, 64), (12, 12, 96)])
def test_head_norm_rope_and_kv_write_on_views_of_a_projection(dtype, num_heads, num_kv_heads, head_dim):
    projected = torch.randn(4, (num_heads + 2 * num_kv_heads) * head_dim).to(dtype)
    both, values = ops.split_heads(projected, num_kv_heads, head_dim)
    weights = torch.randn(both.shape[1:]).to(dtype)
    assert_equal(fused.norm_heads(both, weights), ops.norm_heads(*floats(both, weights)), dtype)

    angles = ops.rope_angles(torch.tensor([7, 0, 30000, 8]), head_dim, dtype)
    rotated = fused.rope(both, *angles)
    assert_equal(rotated, ops.rope(*floats(both, *angles)), dtype)

    keys, rows = rotated[:, num_heads:], torch.tensor([9, 0, 4, 5])
    cache = torch.randn(2, 11, num_kv_heads, head_dim).to(dtype)
    expected = cache.clone()
    fused.write_kv(*cache, rows, keys, values)
    ops.write_kv(*expected, rows, keys, values)
    assert torch.equal(cache, expected)


UNEVEN_DECODES = [Span(300, 2200, 1), Span(0, 0, 1), Span(10, 127, 1), Span(140, 128, 1)]
UNEVEN_CHUNKS = [Span(200, 505, 10), Span(0, 0, 3), Span(10, 100, 1)]


def group_of(spans, window):
    tokens = [0] * sum(span.num_tokens for span in spans)
    return Batch(spans, [], tokens, [window], torch.device("cpu")).groups[window][0]


@pytest.mark.parametrize(
    ("spans", "heads", "window", "num_splits"),
    [
        (UNEVEN_DECODES, (2, 1, 16), None, 18),
        (UNEVEN_DECODES, (2, 2, 24), 200, 2),
        ([Span(5, 60, 1), Span(70, 3, 1)], (20, 1, 16), None, 1),
        (UNEVEN_CHUNKS, (3, 1, 16), None, 2),
        (UNEVEN_CHUNKS, (6, 2, 16), 16, 1),
        ([Span(200, 90, 150), Span(0, 0, 33)], (4, 1, 16), None, 1),
        ([Span(3, 0, 700)], (1, 1, 16), 16, 1),
    ],
)
def test_attention_on_uneven_batches(dtype, spans, heads, window, num_splits):
    group = group_of(spans, window)
    assert tiling(group, *heads[:2], 64).num_splits == num_splits
    assert_attends(group, *heads, dtype)


@pytest.mark.parametrize("window", [None, 5, 12])
def test_chunks_that_span_several_tiles_and_parts(dtype, window, monkeypatch):
    """Some rows of a tile see no key of a part. Real parts are too long for the interpreter to show that."""
    monkeypatch.setattr(fused_attention, "tiling", lambda *arguments: Tiling(16, 2, 8, 4))
    assert_attends(group_of([Span(40, 11, 19), Span(0, 0, 2)], window), 1, 1, 16, dtype)


def assert_attends(group, num_heads, num_kv_heads, head_dim, dtype):
    num_tokens = group.num_tokens
    queries = (2 * torch.randn(num_tokens, num_heads + num_kv_heads, head_dim)).to(dtype)[:, :num_heads]
    # Rows of no sequence would spoil any answer that they entered.
    cache = torch.full((2, 2600, num_kv_heads, head_dim), nan, dtype=dtype)
    for span in group.spans:
        cache[:, span.start : span.start + span.num_keys].normal_()
    expected = attention.per_sequence(*floats(queries, *cache), group)
    assert_equal(split_kv(queries, *cache, group), expected, dtype)


@pytest.mark.parametrize("num_seqs", [1, 27, 64, 1024])
@pytest.mark.parametrize("num_kv_heads", [8, 32])
def test_a_long_context_is_split_at_any_batch_size(num_seqs, num_kv_heads):
    spans = [Span(0, 32767, 1), *[Span(0, 100, 1)] * (num_seqs - 1)]
    group = group_of(spans, None)
    assert tiling(group, 32, num_kv_heads, 256).split_keys <= 1024


def test_a_short_chunk_after_a_long_context_has_a_block_for_each_multiprocessor_of_an_h100():
    tiles = tiling(group_of([Span(0, 16384, 16)], None), 32, 8, 256)
    assert 8 * tiles.num_tiles * tiles.num_splits >= 132


def test_the_checks_on_the_device_pass_them_and_notice_a_fault(monkeypatch):
    rank = tiny_rank(num_heads=2, num_kv_heads=1)
    for name in ops.Operations._fields:
        check_operation(name, fused.OPERATIONS, rank)
    check_attention(split_kv, "decodes", rank)
    monkeypatch.setattr(fused_attention, "tiling", lambda *args: tiling(*args)._replace(num_splits=1))
    with pytest.raises(ArithmeticError):
        check_attention(split_kv, "decodes", rank)


def test_a_decoder_of_fused_kernels_gives_the_same_logits():
    plain = tiny_rank(num_layers=1, qk_norm=True)
    fast = replace(plain, backend=Backends.only(Backend("Triton", split_kv)), operations=fused.OPERATIONS)
    logits = []
    for rank in (plain, fast):
        torch.manual_seed(0)
        session = Session(Decoder(rank))
        session.step({0: 3, 1: 2})
        session.step({0: 2}, [1])
        logits.append(session.logits)
    torch.testing.assert_close(*logits, atol=1e-4, rtol=0)
