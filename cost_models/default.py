"""The cost model of an experiment that names none."""

from simkit.core.deployment import Deployment
from simkit.cost_models.profile.shipped import has_shipped_profile


def default_cost_model(deployment: Deployment) -> dict[str, object]:
    """The GPU's shipped profile if it has one, else its roofline."""
    has_profile = deployment.gpu is not None and has_shipped_profile(deployment.gpu)
    return {"kind": "profile" if has_profile else "roofline"}
