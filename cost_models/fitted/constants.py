"""The constants that turn kernel timings into an engine's steps. `python -m benchmarks.refit` sets them."""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from simkit.core.deployment import Deployment
from simkit.core.front_end import FrontEnd
from simkit.core.specs.gpu import GPU

FILE = Path(__file__).with_name("constants.json")
ENGINES = {"vllm": "vLLM", "sglang": "SGLang", "trtllm": "TensorRT-LLM"}
"""Those that were measured. Any other policy gets vLLM's costs."""

Constants = Mapping[str, float]


class Constant(NamedTuple):
    """A fit starts from `prior`, and moves by more than `spread` only on good evidence."""

    prior: float
    spread: float
    meaning: str

    @property
    def bounds(self) -> tuple[float, float]:
        """A factor's prior is 1, and it cannot be 0."""
        return 0.01 * (self.prior == 1), 100 * self.spread


CONSTANTS = {
    "kernel_start.hopper": Constant(1, 0.3, "A kernel's fixed cost within a model, over that timed alone"),
    "kernel_start.blackwell": Constant(1, 0.3, "The same where each kernel starts as the last one ends"),
    "kernel_start.sglang": Constant(1, 0.2, "A further factor, for how much the engine fuses"),
    "kernel_start.trtllm": Constant(1, 0.2, "The same"),
    "sustained_compute": Constant(1, 0.2, "Arithmetic under lasting load, over that in a short benchmark"),
    "routing_skew": Constant(0.5, 1, "The variance of an expert's popularity, whose mean is 1"),
    "uneven_experts": Constant(1, 0.25, "A further factor on experts' arithmetic, for part-filled tiles"),
    "large_all_reduce": Constant(1, 0.3, "An all-reduce's time for its bytes, over that timed alone"),
    "rank_wait_us": Constant(2.5, 2, "The wait in each all-reduce, per doubling of the GPUs"),
    "sequence_us": Constant(3, 8, "Per sequence in a step: preparing its inputs, and sampling"),
    "eager_us.kernel": Constant(40, 20, "Host time to launch a kernel outside a CUDA graph"),
    "eager_us.experts": Constant(500, 600, "More of it for a layer of routed experts"),
    "eager_us.latent": Constant(500, 600, "More for a layer of latent attention"),
    "eager_us.recurrent": Constant(500, 600, "More for a layer of linear attention or Mamba"),
    "eager.sglang": Constant(1, 0.6, "A factor on those four, where no step with a prompt has a graph"),
    "eager.trtllm": Constant(1, 0.6, "The same"),
    "front_end_ms.vllm": Constant(20, 10, "HTTP, hand-over and streaming the first token"),
    "front_end_ms.sglang": Constant(20, 10, "The same"),
    "front_end_ms.trtllm": Constant(20, 10, "The same"),
    "front_end_token_us": Constant(2, 3, "Tokenising and passing on each token of a prompt"),
}


@cache
def shipped_constants() -> Constants:
    values: dict[str, float] = json.loads(FILE.read_text(encoding="utf-8"))
    return values


def costed_engine(deployment: Deployment) -> str:
    return deployment.engine if deployment.engine in ENGINES else "vllm"


def generation(gpu: GPU | None) -> str | None:
    """Only the data-centre chips that have constants of their own."""
    return {9: "hopper", 10: "blackwell"}.get(int((gpu and gpu.compute_capability) or 0))


def engine_front_end(deployment: Deployment, constants: Constants) -> FrontEnd | None:
    """None for a policy that stands for no engine."""
    if deployment.engine is None:
        return None
    latency_ms = constants[f"front_end_ms.{costed_engine(deployment)}"]
    return FrontEnd(latency_ms=latency_ms, prompt_token_us=constants["front_end_token_us"])


def scaled_front_end(front_end: FrontEnd | None, scale: float) -> FrontEnd | None:
    return front_end and front_end.model_copy(update={name: value * scale for name, value in front_end})
