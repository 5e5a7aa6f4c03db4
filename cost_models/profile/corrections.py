"""Kernels are timed alone, briefly and on even inputs. In a server they run otherwise."""

from typing import TypeVar

from pydantic import ConfigDict, Field

from simkit.core.options import Options
from simkit.cost_models.profile.curve import Curve
from simkit.cost_models.profile.kernels import ExpertsCost, MatmulCost

Cost = TypeVar("Cost", bound=MatmulCost)


class Corrections(Options):
    """Factors on the parts of a kernel's time. The defaults change nothing."""

    model_config = ConfigDict(frozen=True)

    start: float = Field(
        1.0, gt=0, description="On the fixed cost of all kernels but experts and all-reduce."
    )
    compute: float = Field(1.0, gt=0, description="On what a product takes beyond reading its weights.")
    experts_compute: float = Field(1.0, gt=0, description="On the same in experts, as well.")
    all_reduce: float = Field(1.0, gt=0, description="On what an all-reduce takes beyond its fixed cost.")
    routing_skew: float = Field(0.0, ge=0, le=100, description="The variance of an expert's popularity.")
    uses_marlin: bool = Field(False, description="Whether MXFP4 experts run the kernel of int4 ones.")

    def product(self, cost: Cost) -> Cost:
        changes = {
            "call_s": cost.call_s.scaled(y=self.start),
            "weight_s": _reshaped(cost.weight_s, 1, self.compute),
        }
        return cost.model_copy(update=changes)

    def experts(self, cost: ExpertsCost) -> ExpertsCost:
        factor = self.compute * self.experts_compute
        changes = {"weight_s": _reshaped(cost.weight_s, 1, factor), "routed_s": cost.routed_s * factor}
        return cost.model_copy(update=changes)

    def small_kernel(self, seconds: Curve) -> Curve:
        return _reshaped(seconds, self.start, 1)

    def collective(self, seconds: Curve) -> Curve:
        return _reshaped(seconds, 1, self.all_reduce)


def _reshaped(curve: Curve, base: float, rise: float) -> Curve:
    least = curve.y[0]
    return Curve.model_construct(x=curve.x, y=tuple(least * base + (y - least) * rise for y in curve.y))
