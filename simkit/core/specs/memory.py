"""How much KV cache a model leaves room for, worked out as vLLM's start-up profile finds it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from simkit.core.deployment import Deployment
from simkit.core.errors import InputError
from simkit.core.specs.dtypes import BYTES
from simkit.core.specs.gpu import GIB, GPU
from simkit.core.specs.model import Model
from simkit.core.specs.presets import GPUS

# These three are from vLLM's start-up reports on H100s.
# The sampler holds about ten 32-bit copies of the logits while it sorts them.
_SAMPLER_BYTES_PER_LOGIT = 38.4
_RUNTIME_BYTES = round(0.13 * GIB)
_COMMUNICATOR_BYTES = round(0.42 * GIB)
# An assumption. It matters only when the utilisation leaves less than this unused.
_CUDA_GRAPH_BYTES = GIB // 2
# A mend that left room for less would hardly be one.
_USEFUL_TOKENS = 4096


@dataclass(frozen=True)
class MemoryPlan:
    """Bytes on each GPU."""

    total_bytes: int
    utilization: float
    weight_bytes: int
    activation_bytes: int
    non_torch_bytes: int
    graph_bytes: int
    """The part of the CUDA graphs that does not fit in the share left unused."""
    kv_bytes_per_token: int

    @property
    def usable_bytes(self) -> int:
        return int(self.total_bytes * self.utilization)

    @property
    def kv_bytes(self) -> int:
        """Negative if the model does not fit."""
        return (
            self.usable_bytes
            - self.weight_bytes
            - self.activation_bytes
            - self.non_torch_bytes
            - self.graph_bytes
        )

    @property
    def kv_tokens(self) -> int:
        return max(0, self.kv_bytes // self.kv_bytes_per_token)

    def lines(self) -> list[tuple[str, str]]:
        """The arithmetic, as labels and values."""
        graphs = [("CUDA graphs", f"- {_gib(self.graph_bytes)}")] if self.graph_bytes else []
        return [
            (
                "usable per GPU",
                f"{_gib(self.usable_bytes)} ({self.utilization:g} x {_gib(self.total_bytes)})",
            ),
            ("weights", f"- {_gib(self.weight_bytes)}"),
            ("activations", f"- {_gib(self.activation_bytes)}"),
            ("non-torch", f"- {_gib(self.non_torch_bytes)}"),
            *graphs,
            ("KV cache", f"= {_gib(self.kv_bytes)}"),
            ("KV capacity", f"{self.kv_tokens:,} tokens of {self.kv_bytes_per_token:,} bytes"),
        ]


def plan_memory(deployment: Deployment, utilization: float) -> MemoryPlan:
    """Raises `InputError`, with the arithmetic and what would fit, if no room is left for KV."""
    plan = _plan(deployment, utilization)
    if plan.kv_tokens > 0:
        return plan
    model, gpu = _parts(deployment)
    others = plan.non_torch_bytes + plan.graph_bytes
    mends = list(_mends(deployment, utilization))
    mend = f"It would fit with {', or with '.join(mends)}." if mends else "Choose a smaller model."
    raise InputError(
        f"{model.name} ({model.dtype}) does not fit on {deployment.tensor_parallel_size} x {gpu.name}. "
        f"Before any KV cache, each GPU needs {_gib(plan.weight_bytes)} for weights, "
        f"{_gib(plan.activation_bytes)} for activations and {_gib(others)} for the runtime. "
        f"It has {_gib(plan.usable_bytes)} "
        f"(gpu_memory_utilization {utilization:g} x {_gib(plan.total_bytes)}). {mend}",
        ("model",),
    )


def _parts(deployment: Deployment) -> tuple[Model, GPU]:
    if deployment.model is None or deployment.gpu is None:
        missing = "model" if deployment.model is None else "hardware"
        raise InputError(
            "this key is needed to size the KV cache; add it, or set kv_cache.num_blocks.", (missing,)
        )
    return deployment.model, deployment.gpu


def _plan(deployment: Deployment, utilization: float) -> MemoryPlan:
    (model, gpu), tp = _parts(deployment), deployment.tensor_parallel_size
    unused = gpu.memory_bytes - int(gpu.memory_bytes * utilization)
    return MemoryPlan(
        total_bytes=gpu.memory_bytes,
        utilization=utilization,
        weight_bytes=model.weight_bytes_per_gpu(tp),
        activation_bytes=_activation_bytes(
            model, tp, deployment.max_num_batched_tokens, deployment.max_num_seqs
        ),
        non_torch_bytes=_RUNTIME_BYTES + (_COMMUNICATOR_BYTES if tp > 1 else 0),
        graph_bytes=max(0, _CUDA_GRAPH_BYTES - unused),
        kv_bytes_per_token=model.kv_bytes_per_token_per_gpu(tp),
    )


def _activation_bytes(model: Model, tp: int, num_tokens: int, num_seqs: int) -> int:
    """The peak of the largest step: in the widest MLP, or later in the sampler."""
    hidden_state = model.hidden_size * model.activation_bytes * num_tokens
    width = max(matrix.k * matrix.experts_per_token for matrix in model.matrices(tp) if matrix.is_mlp_output)
    in_mlp = (2 + model.gated_mlp) * width * model.activation_bytes * num_tokens + 3 * hidden_state
    in_sampler = _SAMPLER_BYTES_PER_LOGIT * model.vocab_size * min(num_seqs, num_tokens) + hidden_state
    return round(max(in_mlp, in_sampler))


def _mends(deployment: Deployment, utilization: float) -> Iterator[str]:
    """The smallest change of each kind that leaves a useful pool."""
    model, _ = _parts(deployment)
    sizes = [size for size in (2, 4, 8, 16, 32, 64) if size > deployment.tensor_parallel_size]
    dtypes = [dtype for dtype in ("bf16", "fp8", "int4") if BYTES[dtype] < BYTES[model.dtype]]
    gpus = sorted(GPUS.values(), key=lambda gpu: gpu.memory_bytes)
    smaller_steps = replace(
        deployment,
        max_num_seqs=min(deployment.max_num_seqs, 64),
        max_num_batched_tokens=min(deployment.max_num_batched_tokens, 2048),
    )
    kinds = [
        {
            f"hardware.tensor_parallel_size: {size}": replace(deployment, tensor_parallel_size=size)
            for size in sizes
            if model.can_split(size)
        },
        {f"model.dtype: {dtype}": replace(deployment, model=model.with_dtypes(dtype)) for dtype in dtypes},
        {f"hardware.gpu: {gpu.name}": replace(deployment, gpu=gpu) for gpu in gpus},
        {"steps of at most 64 sequences and 2048 tokens": smaller_steps},
    ]
    for changes in kinds:
        useful = [
            text
            for text, changed in changes.items()
            if _plan(changed, utilization).kv_tokens >= _USEFUL_TOKENS
        ]
        yield from useful[:1]
    higher = [share for share in (0.9, 0.95) if _plan(deployment, share).kv_tokens >= _USEFUL_TOKENS]
    yield from (f"kv_cache.gpu_memory_utilization: {share}" for share in higher[:1])


def _gib(size: float) -> str:
    return f"{size / GIB:,.2f} GiB"
