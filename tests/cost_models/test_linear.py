import pytest

from simkit.core.deployment import Deployment
from simkit.core.errors import InputError
from simkit.core.specs.loading import GPUS, MODELS
from simkit.cost_models.linear import Linear

WINDOWED = Deployment(MODELS["mistral-7b"], GPUS["a100-80gb"], 2)


@pytest.mark.parametrize("deployment", [Deployment(), WINDOWED])
def test_a_step_by_hand(deployment):
    cost = Linear(step_ms=20, prefill_token_ms=0.05, decode_seq_ms=0.5, kv_token_ms=0.001).bind(deployment)
    assert cost.tokens_s(6008) == pytest.approx(0.020)
    assert cost.prefill(6000) == pytest.approx((0.300, 0, 0))
    assert cost.decode(8, True) == pytest.approx((0.004, 1e-6, 0))
    assert cost.all_reduce_s(6008) == cost.sequences_s(9, True) == cost.launch_s() == cost.host_s(9) == 0


def test_swapping():
    assert Linear(step_ms=1).swap_s(1000) == 0
    assert Linear(step_ms=1).bind(WINDOWED).swap_s(1000) == pytest.approx(1000 * 65_536 / 25e9)
    assert Linear(step_ms=1, swap_token_ms=0.01).bind(WINDOWED).swap_s(1000) == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("settings", "message"), [({}, "no step would take any time"), ({"step_ms": -1}, "step_ms")]
)
def test_bad_terms(settings, message):
    with pytest.raises(InputError, match=message):
        Linear.parse(settings)
