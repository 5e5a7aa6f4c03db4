"""What each engine adds to a profile's kernels."""

from simkit.core.deployment import Deployment
from simkit.core.specs.gpu import GPU
from simkit.core.specs.layers.compressed import CompressedAttention
from simkit.core.specs.layers.experts import Experts
from simkit.core.specs.layers.latent import LatentAttention
from simkit.core.specs.layers.recurrent import Recurrent
from simkit.core.specs.model import Model
from simkit.cost_models.fitted.constants import Constants, costed_engine, generation
from simkit.cost_models.profile.corrections import Corrections
from simkit.cost_models.profile.format import EagerLayer, Overhead
from simkit.cost_models.profile.shipped import VLLM_OVERHEAD

_EAGER_LAYERS: dict[EagerLayer, tuple[type, ...]] = {
    "experts": (Experts,),
    "latent": (LatentAttention, CompressedAttention),
    "recurrent": (Recurrent,),
}


def engine_overhead(deployment: Deployment, gpu: GPU, constants: Constants) -> Overhead:
    engine, chip = costed_engine(deployment), generation(gpu)
    eager_s = constants.get(f"eager.{engine}", 1) / 1e6
    corrections = Corrections(
        start=constants.get(f"kernel_start.{chip}", 1) * constants.get(f"kernel_start.{engine}", 1),
        compute=constants["sustained_compute"] if chip else 1,
        experts_compute=constants["uneven_experts"],
        all_reduce=constants["large_all_reduce"],
        routing_skew=constants["routing_skew"],
        uses_marlin=engine == "vllm" and chip != "blackwell",
    )
    return Overhead(
        launch_s=VLLM_OVERHEAD.launch_s,
        host_s=VLLM_OVERHEAD.host_s,
        rank_wait_s=constants["rank_wait_us"] / 1e6,
        sequence_s=constants["sequence_us"] / 1e6,
        eager_kernel_s=constants["eager_us.kernel"] * eager_s,
        eager_layer_s={kind: constants[f"eager_us.{kind}"] * eager_s for kind in _EAGER_LAYERS},
        graphs="by_tokens" if engine == "vllm" else "decodes",
        corrections=corrections,
    )


def eager_floor_s(overhead: Overhead, model: Model, num_kernels: int) -> float:
    """The host's time to launch a whole step, kernel by kernel."""
    return num_kernels * overhead.eager_kernel_s + sum(
        seconds * count
        for kind, seconds in overhead.eager_layer_s.items()
        for part, count in model.layer_counts.items()
        if isinstance(part, _EAGER_LAYERS[kind])
    )
