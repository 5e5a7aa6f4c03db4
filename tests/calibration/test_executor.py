from dataclasses import replace

import pytest
import torch

from simkit.calibration.execution import replay
from simkit.calibration.execution.cache import KVCache
from simkit.calibration.execution.decoder import Decoder
from simkit.calibration.execution.executor import TorchExecutor, load_decoder
from simkit.calibration.kernels import graphs
from simkit.core.cost import Work
from simkit.core.errors import InputError
from tests.calibration.machines import CPU, pretend_gpu, tiny_rank


def generate(rank):
    """The tokens sampled in each step, while requests come and go and the cache grows."""
    torch.manual_seed(0)
    executor, history = TorchExecutor(Decoder(rank)), []
    steps = [([Work(0, 0, 9), Work(1, 0, 4)], [])]
    steps += [([], [Work(0, 9 + index, 1), Work(1, 4 + index, 1)]) for index in range(4)]
    steps += [([Work(2, 0, 200)], [Work(0, 13, 1)])]
    steps += [([], [Work(2, 200 + index, 1), Work(0, 14 + index, 1)]) for index in range(4)]
    for chunks, decodes in steps:
        assert executor.execute(chunks, decodes) > 0
        history.append(dict(executor._last_tokens))
    return executor, history


@pytest.mark.parametrize("max_graphs", [1, 256])
def test_replayed_graphs_sample_the_same_tokens_as_plain_calls(cuda_runtime, monkeypatch, max_graphs):
    monkeypatch.setattr(replay, "MAX_GRAPHS", max_graphs)
    executor, replayed = generate(tiny_rank(pretend_gpu()))
    assert replayed == generate(tiny_rank())[1]
    assert len({tokens[0] for tokens in replayed}) > 3
    # Two for the warm-up, and one for each of the four runs of like steps.
    assert len(cuda_runtime) == 6
    assert executor.notes == []


def test_steps_that_cannot_be_captured_run_without_graphs_and_say_so(cuda_runtime, monkeypatch):
    monkeypatch.setattr(graphs, "can_capture", lambda work: False)
    executor, history = generate(tiny_rank(pretend_gpu()))
    assert history == generate(tiny_rank())[1]
    assert not cuda_runtime
    assert "without CUDA graphs" in executor.notes[0]


def test_a_context_that_was_never_computed_gets_rows_of_random_numbers():
    cache = KVCache(tiny_rank())
    (span,) = cache.place([Work(0, 300, 5)])
    for rows in cache.layers[-1]:
        assert rows[span.start : span.start + 305].std() == pytest.approx(1, abs=0.05)


def test_released_rows_are_used_again_and_live_ones_never_overlap():
    cache = KVCache(tiny_rank())
    for request in range(2, 60):
        spans = cache.place([Work(live, 20, 16) for live in (request - 2, request - 1, request)])
        rows = [row for span in spans for row in range(span.start, span.start + 36)]
        assert len(set(rows)) == 3 * 36
        assert max(rows) < cache.num_rows <= 450
        cache.release(request - 2)


def test_lack_of_memory_is_bad_input():
    with pytest.raises(InputError, match=r"no room for the weights of tiny.*smaller model"):
        load_decoder(tiny_rank(replace(CPU, memory_bytes=100_000)))
    executor = TorchExecutor(load_decoder(tiny_rank(replace(CPU, memory_bytes=4 << 20))))
    with pytest.raises(InputError, match=r"no room for a step and its KV.*num_blocks"):
        executor.execute([], [Work(0, 100_000, 1)])
