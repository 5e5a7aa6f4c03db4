import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simkit.core.deployment import Deployment
from simkit.core.specs.loading import MODELS
from simkit.core.specs.work import chunk_pairs, rank_work, step_work


def work(model, tp=1, **counts):
    zeros = dict.fromkeys(("pairs", "window_pairs", "kv_tokens", "window_tokens"), 0)
    counts = {"num_tokens": 1, "num_seqs": 1, **zeros, **counts}
    return np.array(step_work(Deployment(MODELS.get(model), None, tp), **counts))


def test_one_ranks_shapes():
    rank = rank_work(MODELS["llama-3.1-70b"], 4)
    shapes = [(matrix.n, matrix.k) for matrix in (*rank.matrices, rank.head)]
    assert shapes == [(2560, 8192), (8192, 2048), (14_336, 8192), (8192, 7168), (32_064, 8192)]
    assert (rank.attention[0].num_heads, rank.attention[0].num_kv_heads) == (16, 2)
    assert (rank.num_all_reduces, rank.all_reduce_token_bytes) == (161, 16_384)


def test_a_token_costs_two_flops_and_two_bytes_per_weight():
    weights = 8_030_261_248 - 128_256 * 4096 - 65 * 4096
    flops, traffic = work("llama-3.1-8b")
    assert flops == 2 * weights
    assert 2 * weights < traffic < 2.01 * weights


def test_attention_in_full_and_windowed_layers():
    added = work("gemma-3-27b", pairs=5000, window_pairs=1024, kv_tokens=5000, window_tokens=1024)
    tokens = 10 * 5000 + 52 * 1024
    assert added - work("gemma-3-27b") == pytest.approx([4 * 32 * 128 * tokens, 2 * 16 * 128 * 2 * tokens])


def test_latent_attention_decodes_on_the_compressed_vectors():
    attention = rank_work(MODELS["deepseek-v3"], 8).attention[0]
    assert attention.prefill_pair_flops == 2 * 16 * (192 + 128)
    assert attention.decode_pair_flops == 2 * 16 * (576 + 512)
    assert attention.kv_token_bytes == 576 * 2


@pytest.mark.parametrize("num_tokens", [1, 4, 30])
def test_experts_touched_match_random_routing(num_tokens):
    (matrix,) = [matrix for matrix in MODELS["qwen3-30b-a3b"].matrices() if matrix.name == "expert_up"]
    choices = np.random.default_rng(0).random((400, num_tokens, 128)).argsort()[..., :8]
    mean = np.mean([len(np.unique(step)) for step in choices])
    assert matrix.experts_touched(num_tokens) == pytest.approx(mean, rel=0.01)


@given(st.integers(0, 40), st.integers(0, 40), st.none() | st.integers(1, 40))
def test_chunk_pairs_by_counting(num_tokens, context, window):
    seen = [min(context + position + 1, window or 1000) for position in range(num_tokens)]
    assert chunk_pairs(num_tokens, context, window) == sum(seen)


def test_arrays_are_priced_step_by_step():
    tokens = np.array([1, 2_000_000], dtype=np.int32)
    together = work("mixtral-8x7b", num_tokens=tokens)
    assert pytest.approx(np.array([work("mixtral-8x7b", num_tokens=int(n)) for n in tokens])) == together.T


def test_no_model_does_no_work():
    assert not work(None, num_tokens=np.arange(3)).any()
