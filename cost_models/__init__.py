"""Step-latency cost models."""

from simkit.core.cost import CostModel
from simkit.core.plugins import Registry

COST_MODELS = Registry(
    CostModel,  # type: ignore[type-abstract]
    {
        "linear": "simkit.cost_models.linear:Linear",
        "roofline": "simkit.cost_models.roofline:Roofline",
        "profile": "simkit.cost_models.profile:Profiled",
    },
)
