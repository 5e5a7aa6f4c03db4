"""What one replica runs, and on what."""

from dataclasses import dataclass

from simkit.core.specs.gpu import GPU
from simkit.core.specs.model import Model


@dataclass(frozen=True)
class Deployment:
    """`model` and `gpu` are absent only under a cost model that needs neither."""

    model: Model | None = None
    gpu: GPU | None = None
    tensor_parallel_size: int = 1
    max_model_len: int | None = None
    """None for no limit."""
    max_num_seqs: int = 256
    """With `max_num_batched_tokens`, the largest step that memory and CUDA graphs are set aside for."""
    max_num_batched_tokens: int = 2048
