"""Runs the engine's steps on the decoder, and times them."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from simkit.calibration.execution.cache import KVCache
from simkit.calibration.execution.decoder import Decoder
from simkit.calibration.execution.replay import Replayer
from simkit.calibration.kernels.batch import Batch
from simkit.calibration.kernels.device import is_out_of_memory
from simkit.calibration.kernels.operations import sample
from simkit.calibration.kernels.rank import Rank
from simkit.core.cost import Work
from simkit.core.errors import InputError

WARM_UP_ID = -1


def load_decoder(rank: Rank) -> Decoder:
    with _memory_for(f"the weights of {rank.model.name}", rank, "Choose a smaller model."):
        return Decoder(rank)


class TorchExecutor:
    """A step's time runs from building its inputs to having its tokens on the host."""

    def __init__(self, decoder: Decoder, kv_capacity_tokens: int | None = None) -> None:
        self._decoder = decoder
        self._rank = decoder.rank
        self._windows = list(dict.fromkeys(self._rank.windows))
        self._cache = KVCache(self._rank, kv_capacity_tokens)
        self._replayer = (
            Replayer(self._step, self._rank.backend.graph_key) if self._rank.device.cuda_graphs else None
        )
        self._random = random.Random(0)
        self._last_tokens: dict[int, int] = {}
        # The first calls load libraries and start threads.
        self.execute([Work(WARM_UP_ID, 0, 16)], [])
        self.execute([], [Work(WARM_UP_ID, 16, 1)])
        self.release(WARM_UP_ID)

    @property
    def notes(self) -> list[str]:
        if self._replayer and self._replayer.num_eager_steps:
            return ["Steps ran without CUDA graphs, since one of their kernels waits for the GPU."]
        return []

    @torch.inference_mode()
    def execute(self, chunks: Sequence[Work], decodes: Sequence[Work]) -> float:
        mend = "Lower kv_cache.gpu_memory_utilization, set kv_cache.num_blocks, or use smaller batches."
        with _memory_for("a step and its KV", self._rank, mend):
            return self._execute(chunks, decodes)

    def release(self, request_id: int) -> None:
        self._cache.release(request_id)
        self._last_tokens.pop(request_id, None)

    def close(self) -> None:
        """Free the KV and the graphs now. The engine's cycles would keep them into the next run."""
        if self._replayer:
            self._replayer.forget()
        self._cache.layers.clear()

    def _execute(self, chunks: Sequence[Work], decodes: Sequence[Work]) -> float:
        device, works, num_rows = self._rank.device, [*chunks, *decodes], self._cache.num_rows
        if not works:
            return 0.0
        spans = self._cache.place(works)
        tokens = self._input_tokens(chunks, decodes)

        def make_batch() -> Batch:
            return Batch(spans[: len(chunks)], spans[len(chunks) :], tokens, self._windows, device.place)

        if self._replayer:
            if self._cache.num_rows != num_rows:
                self._replayer.forget()
            self._replayer.prepare(make_batch())
        if device.is_cuda:
            torch.cuda.synchronize()
        run = self._replayer.run if self._replayer else self._step
        start = device.now()
        next_tokens = run(make_batch()).tolist()
        elapsed = device.now() - start
        self._last_tokens.update(zip((work.request_id for work in works), next_tokens, strict=True))
        return elapsed

    def _input_tokens(self, chunks: Sequence[Work], decodes: Sequence[Work]) -> list[int]:
        """Prompts are random, and each decode continues from the token that it last sampled."""
        vocabulary = range(self._rank.model.vocab_size)
        tokens = self._random.choices(vocabulary, k=sum(work.num_tokens for work in chunks))
        for work in decodes:
            tokens += [self._last_tokens.get(work.request_id, 0)] * work.num_tokens
        return tokens

    def _step(self, batch: Batch) -> Tensor:
        return sample(self._decoder.logits(batch, self._cache.layers))


@contextmanager
def _memory_for(what: str, rank: Rank, mend: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise InputError(f"{rank.device.name} has no room for {what}. {mend}") from None
