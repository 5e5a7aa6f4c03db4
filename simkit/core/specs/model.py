"""A decoder as a list of layers, and the sizes that follow from it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from simkit.core.errors import InputError
from simkit.core.specs.dimensions import Dimensions
from simkit.core.specs.dtypes import BYTES, UNQUANTIZED, Format
from simkit.core.specs.layers.base import AttentionLayer, AttentionWork, Layer, Shard
from simkit.core.specs.matrix import Matrix


@dataclass(frozen=True, kw_only=True)
class Model(Dimensions):
    """Sizes are of one GPU, among `tp` x `dp` with the experts in `ep` groups: see `Shard`."""

    name: str
    hidden_size: int
    vocab_size: int
    max_model_len: int
    activation_dtype: str = "bf16"
    """Also of all weights that are not quantised."""
    kv_cache_dtype: str = "bf16"
    head_format: Format | None = None
    tied_embeddings: bool = False
    norm_bias: bool = False
    """LayerNorm, not RMSNorm."""
    norms_per_layer: int = 2
    num_learned_positions: int = 0
    """0 under rotary embeddings."""
    num_rotary_values: int = 0
    """In the tables of sines and cosines that the engine computes as it loads."""
    vision_tower: Layer | None = None
    has_embedding: bool = True
    has_head: bool = True
    """A pipeline's stage may lack either."""
    shares_embedding: bool = False
    shares_head: bool = False
    """A drafter may compute with its target's, which then take no memory of their own."""
    draft_vocab_size: int = 0
    """The tokens that an EAGLE-3 checkpoint's own head covers."""
    notes: tuple[str, ...] = ()
    """Warnings: what was assumed, and what is not modelled."""

    def shard(self, tp: int = 1, dp: int = 1, ep: int = 1) -> Shard:
        return Shard(self.hidden_size, self.activation_dtype, self.kv_cache_dtype, tp, dp, ep)

    def stage(self, index: int, num_stages: int) -> Self:
        """One stage of a pipeline. As in vLLM, spare layers go to the stages before the last."""
        if num_stages == 1:
            return self
        each, spare = divmod(self.num_layers, num_stages)
        sizes = [each + (num_stages - 1 - spare <= stage < num_stages - 1) for stage in range(num_stages)]
        start = sum(sizes[:index])
        return replace(
            self,
            layers=self.layers[start : start + sizes[index]],
            has_embedding=index == 0,
            has_head=index == num_stages - 1,
        )

    def quantized(self, choose: Callable[[int, Matrix], Format | None]) -> Self:
        """With each matrix that can be quantised in the format chosen for it, by its layer's number."""
        shard = self.shard()
        matrices = {part: [m for m in part.projections(shard) if m.modules] for part in self.layer_counts}

        def convert(index: int, part: Layer) -> Layer:
            chosen = [(m.name, choose(index, m)) for m in matrices[part] if m.n and m.k]
            return replace(part, formats=tuple((name, stored) for name, stored in chosen if stored))

        layers = (tuple(convert(index, part) for part in parts) for index, parts in enumerate(self.layers))
        return replace(self, layers=tuple(layers))

    def with_dtypes(self, dtype: str = "auto", kv_cache_dtype: str = "auto") -> Self:
        """The same shape in other formats. `auto` keeps the weights, and lets KV follow the activations."""
        model = self
        if dtype in UNQUANTIZED:
            kv_dtype = dtype if self.kv_cache_dtype == self.activation_dtype else self.kv_cache_dtype
            model = replace(self, activation_dtype=dtype, kv_cache_dtype=kv_dtype, head_format=None)
            model = model.quantized(lambda index, matrix: None)
        elif dtype not in ("auto", self.dtype):
            model = replace(self, head_format=None).quantized(lambda index, matrix: Format.of(dtype))
        return model if kv_cache_dtype == "auto" else replace(model, kv_cache_dtype=kv_cache_dtype)

    @property
    def dtype(self) -> str:
        """The format of most of the quantised weights, if there are any."""
        return self._main_matrix.dtype

    @property
    def compute_dtype(self) -> str:
        """The format in which those are multiplied."""
        return self._main_matrix.compute_dtype

    @property
    def is_weight_only(self) -> bool:
        return self.compute_dtype != self.dtype

    @cached_property
    def _main_matrix(self) -> Matrix:
        matrices = self.matrices()
        sizes: Counter[str] = Counter()
        for matrix in matrices:
            sizes[matrix.dtype] += matrix.num_params * matrix.num_layers * matrix.num_experts
        return max(matrices, key=lambda m: (m.dtype not in UNQUANTIZED, sizes[m.dtype], m.num_params))

    @property
    def activation_bytes(self) -> float:
        return BYTES[self.activation_dtype]

    @cached_property
    def layers_by_cache(self) -> tuple[int, int, int]:
        """How many layers keep every token, a window, and only a state.

        None, if a layer keeps several kinds: vLLM then packs its pages without padding them.
        """
        shard = self.shard()
        kinds = {part: [size > 0 for size in part.cache(shard)[:3]] for part in self.layer_counts}
        if any(sum(kind) > 1 for kind in kinds.values()):
            return 0, 0, 0
        full, window, state = (
            sum(any(kinds[part][kind] for part in parts) for parts in self.layers) for kind in range(3)
        )
        return full, window, state

    @cached_property
    def attention_window(self) -> int | None:
        """Where the cost of some layers stops growing: the sliding window, or else the top k."""
        shard = self.shard()
        works = [work for part in self.layer_counts for work in part.work(shard)]
        limits = [work.window for work in works if isinstance(work, AttentionWork) and work.window]
        return self.sliding_window or max(limits, default=None)

    @cached_property
    def num_params(self) -> int:
        """Of the language model: without a vision tower, or layers that only draft tokens."""
        return self._num_params(lambda matrix: matrix.num_experts)

    @cached_property
    def num_active_params(self) -> int:
        """Without the experts that a token does not visit."""
        return self._num_params(lambda matrix: matrix.experts_per_token)

    def weight_bytes_per_gpu(self, tp: int = 1, dp: int = 1, ep: int = 1) -> int:
        self.check_split(tp)
        shard = self.shard(tp, dp, ep)
        in_layers = sum(part.weight_bytes(shard) * count for part, count in self.layer_counts.items())
        in_tower = self.vision_tower.weight_bytes(shard) if self.vision_tower else 0
        return round(in_layers + in_tower + self.outer_weight_bytes(tp))

    def outer_weight_bytes(self, tp: int = 1) -> float:
        """Embeddings, head and norms."""
        head = self.head(tp)
        saved = head.num_params * self.activation_bytes - head.weight_bytes if self._holds_head else 0
        return self._num_outer_params(tp) * self.activation_bytes - saved

    @property
    def kv_bytes_per_token(self) -> int:
        """Over all layers, before any window applies."""
        return self.kv_bytes_per_token_per_gpu(1)

    def kv_bytes_per_token_per_gpu(self, tp: int) -> int:
        caches = [(part.cache(self.shard(tp)), count) for part, count in self.layer_counts.items()]
        return round(sum((cache.full_bytes + cache.window_bytes) * count for cache, count in caches))

    def can_split(self, tp: int) -> bool:
        return all(part.can_split(tp) for part in self.layer_counts)

    def check_split(self, tp: int) -> None:
        if misfit := next((part for part in self.layer_counts if not part.can_split(tp)), None):
            valid = ", ".join(str(size) for size in range(1, 129) if self.can_split(size))
            heads = f"heads in the {misfit.kind}"
            if isinstance(misfit, AttentionLayer):
                heads = f"{misfit.num_heads} attention heads and {misfit.num_kv_heads} KV heads"
            message = f"the {heads} of {self.name} cannot be split over {tp} GPUs. Choose from: {valid}."
            raise InputError(message, ("hardware", "tensor_parallel_size"))

    def matrices(self, tp: int = 1, dp: int = 1, ep: int = 1) -> tuple[Matrix, ...]:
        """The distinct matrices of the layers."""
        self.check_split(tp)
        counts: Counter[Matrix] = Counter()
        for part, count in self.layer_counts.items():
            for matrix in part.matrices(self.shard(tp, dp, ep)):
                counts[matrix] += count
        return tuple(replace(matrix, num_layers=count) for matrix, count in counts.items())

    def head(self, tp: int = 1) -> Matrix:
        """One rank's part of the output head. Only each sequence's last token passes through it."""
        shard = self.shard(tp)
        head = shard.matrix("head", shard.share(self.vocab_size), self.hidden_size)
        return head.stored_as(self.head_format)

    @property
    def _holds_head(self) -> bool:
        return self.has_head and not self.shares_head

    def _num_params(self, experts: Callable[[Matrix], float]) -> int:
        in_matrices = sum(m.num_params * m.num_layers * experts(m) for m in self.matrices())
        others = sum(part.num_other_params(self.shard()) * n for part, n in self.layer_counts.items())
        return round(in_matrices) + others + self._num_outer_params()

    def _num_outer_params(self, tp: int = 1) -> int:
        num_tables = (self.has_embedding and not self.shares_embedding) + self._holds_head
        tables = self.head(tp).num_params * (min(num_tables, 1) if self.tied_embeddings else num_tables)
        norms = (self.num_layers * self.norms_per_layer + self.has_head) * (1 + self.norm_bias)
        return tables + (norms + self.num_learned_positions * self.has_embedding) * self.hidden_size
