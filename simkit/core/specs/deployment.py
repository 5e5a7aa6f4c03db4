"""What one replica runs, and on what."""

from dataclasses import dataclass

from simkit.core.errors import InputError
from simkit.core.specs.gpu import GPU
from simkit.core.specs.model import Model
from simkit.core.specs.overheads import SORTING_SAMPLER, Overheads
from simkit.core.specs.speculation import Speculation

_LARGEST_GRAPH = 512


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
    max_cudagraph_capture_size: int | None = None
    """0 for no graphs; None for vLLM's default."""
    overheads: Overheads = SORTING_SAMPLER
    pipeline_parallel_size: int = 1
    data_parallel_size: int = 1
    expert_parallel_size: int = 1
    gpus_per_node: int | None = None
    node_link_gb_per_s: float | None = None
    """For these two, None stands for the GPU's own."""
    speculation: Speculation | None = None
    engine: str | None = None
    """The kind of the preset whose server this is, such as `sglang`. None under any other policy."""

    @property
    def split(self) -> tuple[int, int, int]:
        """The `tp`, `dp` and `ep` of a model's sizes."""
        return self.tensor_parallel_size, self.data_parallel_size, self.expert_parallel_size

    @property
    def layout(self) -> "Deployment":
        """Only how the GPUs are divided and joined."""
        return Deployment(
            tensor_parallel_size=self.tensor_parallel_size,
            pipeline_parallel_size=self.pipeline_parallel_size,
            data_parallel_size=self.data_parallel_size,
            expert_parallel_size=self.expert_parallel_size,
            gpus_per_node=self.gpus_per_node,
            node_link_gb_per_s=self.node_link_gb_per_s,
        )

    @property
    def num_gpus(self) -> int:
        return self.tensor_parallel_size * self.pipeline_parallel_size * self.data_parallel_size

    @property
    def drafter(self) -> Model | None:
        return None if self.speculation is None else self.speculation.drafter

    @property
    def num_drafts(self) -> int:
        return 0 if self.speculation is None else self.speculation.num_drafts

    @property
    def graph_sizes(self) -> tuple[int, ...]:
        """The token counts that vLLM captures, in rising order."""
        limit = self.max_cudagraph_capture_size
        full_batch = self.max_num_seqs * (1 + self.num_drafts)
        if limit is None:
            limit = min(2 * full_batch, _LARGEST_GRAPH)
        limit = min(limit, self.max_num_batched_tokens)
        sizes = {1, 2, 4, *range(8, 256, 8), *range(256, limit + 1, 16), full_batch}
        return tuple(sorted(size for size in sizes if size <= limit))

    def check_split(self) -> None:
        """Raises `InputError` if the model or its drafter cannot be dealt among the GPUs in this way."""
        model, tp = self.model, self.tensor_parallel_size
        self._check_experts()
        if model is None:
            return
        model.check_split(tp)
        if self.pipeline_parallel_size > model.num_layers:
            message = f"{model.name} has {model.num_layers} layers, and each stage needs one. Lower it."
            raise InputError(message, ("hardware", "pipeline_parallel_size"))
        if (drafter := self.drafter) is not None and not drafter.can_split(tp):
            valid = [str(size) for size in range(1, 129) if model.can_split(size) and drafter.can_split(size)]
            raise InputError(
                f"the heads of {drafter.name} cannot be split over {tp} GPUs. Name another drafter, "
                f"or choose hardware.tensor_parallel_size from: {', '.join(valid)}.",
                ("speculative", "model"),
            )

    def _check_experts(self) -> None:
        model, (tp, dp, ep), key = self.model, self.split, ("hardware", "expert_parallel_size")
        if ep == 1:
            return
        if tp * dp % ep:
            valid = ", ".join(str(size) for size in range(1, tp * dp + 1) if tp * dp % size == 0)
            message = f"it must divide tensor_parallel_size x data_parallel_size, which is {tp * dp}."
            raise InputError(f"{message} Raise one of those, or choose from: {valid}.", key)
        if model is None:
            return
        if model.experts is None:
            raise InputError(f"{model.name} has no experts to deal out. Remove this key.", key)
        if ep > model.experts.num_experts:
            raise InputError(f"{model.name} has only {model.experts.num_experts} experts. Lower it.", key)
