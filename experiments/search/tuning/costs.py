"""What a deployment costs: its GPUs, at the user's prices."""

from collections.abc import Mapping

from simkit.core.errors import InputError
from simkit.core.scenario import Scenario

Prices = float | Mapping[str, float] | None


def hourly_cost(scenario: Scenario, prices: Prices) -> float:
    """Without prices, each GPU counts as 1."""
    total = 0.0
    for pool in scenario.pools:
        if not isinstance(prices, Mapping):
            total += pool.num_gpus * (prices or 1)
        elif (gpu := pool.deployment.gpu) is not None and gpu.name in prices:
            total += pool.num_gpus * prices[gpu.name]
        else:
            fault = "a run names no hardware" if gpu is None else f"{gpu.name} has no price. Add it"
            raise InputError(f"{fault}, or give one number for all GPUs.", ("tune", "gpu_hour_price"))
    return total
