"""How much KV cache a model leaves room for, worked out as vLLM's start-up profile finds it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from simkit.core.errors import InputError
from simkit.core.specs.cache import CacheShape, cached_layers, pool_shape, total_cache
from simkit.core.specs.deployment import Deployment
from simkit.core.specs.dtypes import BYTES
from simkit.core.specs.gpu import GIB, GPU
from simkit.core.specs.layers.base import Layer
from simkit.core.specs.model import Model
from simkit.core.specs.presets import GPUS

# The graphs of vLLM's 51 default sizes, in its reports: a fixed part, and a part for each layer.
_GRAPHS_GIB, _GRAPHS_LAYER_GIB, _NUM_GRAPHS = 0.35, 0.018, 51
# An assumption. It matters only when the utilisation leaves less than this unused.
_FLAT_GRAPHS_GIB = 0.5
# CUDA's context and NCCL's first buffers. They exist before vLLM's profile starts, so it does not count them.
_CONTEXT_GIB, _PARALLEL_CONTEXT_GIB = 0.51, 1.53
# What measured sizing leaves free: the larger of a floor and a share of the activations.
_MARGIN_GIB, _MARGIN_SHARE = 1.0, 0.75
# A mend that left room for less would hardly be one.
_USEFUL_TOKENS = 4096
_LARGE_BLOCK = 4096


@dataclass(frozen=True)
class MemoryPlan:
    """Bytes on one GPU."""

    model: Model
    """The layers that the GPU holds."""
    total_bytes: int
    utilization: float
    weight_bytes: int
    activation_bytes: int
    non_torch_bytes: int
    graph_bytes: int
    """The part of the CUDA graphs that comes out of the usable share."""
    margin_bytes: int
    """What measured sizing leaves free, beyond the share left unused."""
    kv_bytes_per_token: int
    drafter_bytes: int = 0
    """The drafter's part of `weight_bytes`."""

    @property
    def usable_bytes(self) -> int:
        return int(self.total_bytes * self.utilization)

    @property
    def runtime_bytes(self) -> int:
        return self.non_torch_bytes + self.graph_bytes + self.margin_bytes

    @property
    def kv_bytes(self) -> int:
        """Negative if the model does not fit."""
        return self.usable_bytes - self.weight_bytes - self.activation_bytes - self.runtime_bytes

    @property
    def kv_tokens(self) -> int:
        return max(0, self.kv_bytes // self.kv_bytes_per_token)

    def lines(self) -> list[tuple[str, str]]:
        """The arithmetic, as labels and values."""
        taken = {
            "weights": self.weight_bytes - self.drafter_bytes,
            "drafter's weights": self.drafter_bytes,
            "activations": self.activation_bytes,
            "non-torch": self.non_torch_bytes,
            "CUDA graphs": self.graph_bytes,
            "context and margin": self.margin_bytes,
        }
        share = f"{self.utilization:g} x {in_gib(self.total_bytes)}"
        return [
            ("usable per GPU", f"{in_gib(self.usable_bytes)} ({share})"),
            *((label, f"- {in_gib(size)}") for label, size in taken.items() if size),
            ("KV cache", f"= {in_gib(self.kv_bytes)}"),
            ("KV capacity", f"{self.kv_tokens:,} tokens of {self.kv_bytes_per_token:,} bytes"),
        ]


def plan_memory(deployment: Deployment, utilization: float) -> MemoryPlan:
    """Of the GPU with room for the fewest tokens.

    Raises `InputError`, with the arithmetic and what would fit, if no room is left for KV.
    """
    plan = _tightest(deployment, utilization)
    if plan.kv_tokens > 0:
        return plan
    model, gpu = model_and_gpu(deployment)
    mends = list(_mends(deployment, utilization))
    mend = f"It would fit with {', or with '.join(mends)}." if mends else "Choose a smaller model."
    drafter = " with its drafter" if deployment.drafter else ""
    raise InputError(
        f"{model.name} ({model.dtype}){drafter} does not fit on {deployment.num_gpus} x {gpu.name}. "
        f"Before any KV cache, each GPU needs {in_gib(plan.weight_bytes)} for weights, "
        f"{in_gib(plan.activation_bytes)} for activations and {in_gib(plan.runtime_bytes)} for the runtime. "
        f"It has {in_gib(plan.usable_bytes)} "
        f"(gpu_memory_utilization {utilization:g} x {in_gib(plan.total_bytes)}). {mend}",
        ("model",),
    )


def plan_stages(deployment: Deployment, utilization: float) -> list[MemoryPlan]:
    """Of a GPU in each stage of the pipeline, whether or not the model fits."""
    return [_plan(deployment, stage, utilization) for stage in stages(deployment)]


def stages(deployment: Deployment) -> list[Model]:
    model, count = deployment.model, deployment.pipeline_parallel_size
    return [] if model is None else [model.stage(index, count) for index in range(count)]


def loaded_bytes(deployment: Deployment, stage: Model) -> int:
    """What the engine reports for weights on one GPU, the drafter's among them."""
    return own_bytes(deployment, stage) + own_bytes(deployment, deployment.drafter)


def own_bytes(deployment: Deployment, model: Model | None) -> int:
    """One model's weights and rotary tables, on one GPU."""
    if model is None:
        return 0
    tables = model.num_rotary_values * model.activation_bytes * deployment.overheads.is_itemised
    return model.weight_bytes_per_gpu(*deployment.split) + round(tables)


def longest_request_bytes(deployment: Deployment, cache: CacheShape) -> int:
    """The most that one request can hold. vLLM divides its pool by this for its "maximum concurrency".

    Windows and compressors hold all of a chunk while it runs, so this can be far above what a decode holds.
    """
    length = deployment.max_model_len or 0
    chunk = min(deployment.max_num_batched_tokens, length)
    cached = [cached_layers(deployment, stage) for stage in stages(deployment)]
    in_step = [total_cache(layers, deployment.tensor_parallel_size).step_bytes for layers in cached]
    return cache.request_bytes(length, cache.window + chunk) + round(max(in_step, default=0) * chunk)


def in_gib(size: float) -> str:
    return f"{size / GIB:,.2f} GiB"


def model_and_gpu(deployment: Deployment) -> tuple[Model, GPU]:
    if deployment.model is None or deployment.gpu is None:
        missing = "model" if deployment.model is None else "hardware"
        raise InputError(
            "this key is needed to size the KV cache; add it, or set kv_cache.num_blocks.", (missing,)
        )
    return deployment.model, deployment.gpu


def _tightest(deployment: Deployment, utilization: float) -> MemoryPlan:
    model_and_gpu(deployment)
    return min(plan_stages(deployment, utilization), key=lambda plan: plan.kv_bytes / plan.kv_bytes_per_token)


def _plan(deployment: Deployment, stage: Model, utilization: float) -> MemoryPlan:
    (_, gpu), overheads = model_and_gpu(deployment), deployment.overheads
    unused = gpu.memory_bytes - int(gpu.memory_bytes * utilization)
    models = [model for model in (stage, deployment.drafter) if model]
    peak, buffers = (
        max(size(deployment, model) for model in models) for size in (_peak_bytes, _buffer_bytes)
    )
    graphs = _graph_bytes(deployment, cached_layers(deployment, stage))
    context = (_PARALLEL_CONTEXT_GIB if deployment.num_gpus > 1 else _CONTEXT_GIB) * GIB
    left_free = round(context + max(_MARGIN_GIB * GIB, _MARGIN_SHARE * peak))
    cache = pool_shape(deployment, stage, _LARGE_BLOCK, overheads.pads_pages)
    return MemoryPlan(
        model=stage,
        total_bytes=gpu.memory_bytes,
        utilization=utilization,
        weight_bytes=loaded_bytes(deployment, stage),
        activation_bytes=peak + buffers,
        non_torch_bytes=_non_torch_bytes(deployment, gpu),
        graph_bytes=max(0, graphs - unused) if overheads.graphs == "outside" else graphs,
        margin_bytes=max(0, left_free - unused) if overheads.graphs == "measured" else 0,
        kv_bytes_per_token=max(1, cache.block_bytes // cache.block_size),
        drafter_bytes=own_bytes(deployment, deployment.drafter),
    )


def _non_torch_bytes(deployment: Deployment, gpu: GPU) -> int:
    overheads, runtime = deployment.overheads, round(deployment.overheads.runtime_gib * GIB)
    if deployment.tensor_parallel_size * deployment.data_parallel_size == 1:
        return runtime
    # Switches reduce in the network from Hopper on. A device that says nothing is taken to be like an H100.
    lacks_switch = gpu.compute_capability is not None and (gpu.compute_capability < 9 or gpu.is_on_pcie)
    return runtime + round(
        GIB * (overheads.communicator_gib if lacks_switch else overheads.switch_communicator_gib)
    )


def _graph_bytes(deployment: Deployment, stage: Model) -> int:
    count = len(deployment.graph_sizes)
    if not deployment.overheads.is_itemised:
        return round(_FLAT_GRAPHS_GIB * GIB) if count else 0
    return round((_GRAPHS_GIB + _GRAPHS_LAYER_GIB * stage.num_layers) * count / _NUM_GRAPHS * GIB)


def _peak_bytes(deployment: Deployment, stage: Model) -> int:
    """The peak of the largest step: in the widest layer, or later in the sampler."""
    overheads, num_tokens = deployment.overheads, deployment.max_num_batched_tokens
    hidden_state = stage.hidden_size * stage.activation_bytes * num_tokens
    logits = stage.has_head * stage.vocab_size * min(deployment.max_num_seqs, num_tokens)
    in_sampler = overheads.sampler_bytes_per_logit * logits
    if not overheads.is_itemised:
        outputs = [matrix for matrix in stage.matrices(*deployment.split) if matrix.is_mlp_output]
        ranks = deployment.data_parallel_size  # the experts take the tokens of all
        width = max((m.k * m.experts_per_token * (ranks if m.is_routed else 1) for m in outputs), default=0)
        in_mlp = (2 + stage.gated_mlp) * width * stage.activation_bytes * num_tokens
        return round(max(in_mlp + 3 * hidden_state, in_sampler + hidden_state))
    in_layer = max(part.peak_bytes(stage.shard(*deployment.split), num_tokens) for part in _all_parts(stage))
    return round(max(in_layer + 4 * hidden_state, in_sampler + 3 * hidden_state))


def _buffer_bytes(deployment: Deployment, stage: Model) -> int:
    """What stays allocated between steps: a workspace for each kind of layer."""
    shard, length = stage.shard(*deployment.split), deployment.max_model_len or stage.max_model_len
    num_tokens = deployment.max_num_batched_tokens
    workspaces = {part.kind: part.workspace_bytes(shard, num_tokens, length) for part in _all_parts(stage)}
    return round(sum(workspaces.values())) * deployment.overheads.is_itemised


def _all_parts(stage: Model) -> list[Layer]:
    return [*stage.layer_counts, *filter(None, [stage.vision_tower])]


def _mends(deployment: Deployment, utilization: float) -> Iterator[str]:
    """The smallest change of each kind that leaves a useful pool."""
    model, _ = model_and_gpu(deployment)
    sizes = [size for size in (2, 4, 8, 16, 32, 64) if size > deployment.tensor_parallel_size]
    dtypes = [dtype for dtype in ("bf16", "fp8", "int4") if BYTES[dtype] < BYTES[model.dtype]]
    gpus = sorted(GPUS.values(), key=lambda gpu: gpu.memory_bytes)
    smaller_steps = replace(
        deployment,
        max_num_seqs=min(deployment.max_num_seqs, 64),
        max_num_batched_tokens=min(deployment.max_num_batched_tokens, 2048),
    )
    ranks = deployment.data_parallel_size * (model.experts is not None)
    more_ranks = {
        f"hardware.data_parallel_size: {ranks * times}": replace(deployment, data_parallel_size=ranks * times)
        for times in (2, 4, 8)
        if ranks > 1
    }
    depth = deployment.pipeline_parallel_size
    more_stages = {
        f"hardware.pipeline_parallel_size: {count}": replace(deployment, pipeline_parallel_size=count)
        for count in range(depth + 1, min(4 * depth, model.num_layers) + 1)
        if depth > 1
    }
    kinds = [
        more_ranks,
        more_stages,
        {
            f"hardware.tensor_parallel_size: {size}": replace(deployment, tensor_parallel_size=size)
            for size in sizes
            if all(each.can_split(size) for each in (model, deployment.drafter) if each)
        },
        {f"model.dtype: {dtype}": replace(deployment, model=model.with_dtypes(dtype)) for dtype in dtypes},
        {f"hardware.gpu: {gpu.name}": replace(deployment, gpu=gpu) for gpu in gpus},
        {"steps of at most 64 sequences and 2048 tokens": smaller_steps},
    ]
    for changes in kinds:
        useful = [
            text
            for text, changed in changes.items()
            if _tightest(changed, utilization).kv_tokens >= _USEFUL_TOKENS
        ]
        yield from useful[:1]
    higher = [share for share in (0.9, 0.95) if _tightest(deployment, share).kv_tokens >= _USEFUL_TOKENS]
    yield from (f"kv_cache.gpu_memory_utilization: {share}" for share in higher[:1])
