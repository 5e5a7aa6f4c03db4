"""Runs at the edges of time and memory."""

import pytest

import simkit
from simkit.core.timing import faults
from tests.helpers import run

SLOW_CLIENT = {"kind": "slow_client", "share": 1, "tokens_per_s": 0.01, "buffer_tokens": 2}


@pytest.mark.parametrize("fleet", [{}, {"prefill": {"replicas": 1}, "decode": {"replicas": 1}}])
def test_kv_held_after_the_last_step_is_not_in_the_ledger(fleet):
    # The client reads too slowly, and gives up long after the last step.
    settings = {"kv_cache": {"num_blocks": 1}, "disturbances": [SLOW_CLIENT], "fleet": fleet}
    ledgers = run({"kind": "continuous"}, [(0, 4, 10)], {"timeout_s": 50}, **settings).ledgers
    kv = ledgers[ledgers.ledger == "kv_memory"].set_index("item").amount
    assert kv.sum() == pytest.approx(32 if fleet else 16)
    if not fleet:  # 4 tokens in the first step, and 5 in the second
        assert (kv["live"], kv["fragmented"]) == pytest.approx((4.5, 11.5))


def test_an_idle_gpu_draws_no_stalls(monkeypatch):
    draws = []
    monkeypatch.setattr(faults, "stream", lambda *key: Counting(draws))
    stall = {"kind": "memory_stall", "every_s": 0.1, "duration_ms": 1}
    result = run({"kind": "continuous"}, [(0, 1, 2), (1e6, 1, 2)], disturbances=[stall])
    assert result.summary["completed"] == 2
    assert len(draws) < 60  # four seconds of work


class Counting:
    def __init__(self, draws):
        self.draws = draws

    def exponential(self, mean):
        self.draws.append(mean)
        return mean


@pytest.mark.parametrize("kind", ["dynamic", "continuous", "chunked_prefill"])
@pytest.mark.parametrize("max_wait_ms", [1e10, 1e18])
def test_a_wait_beyond_the_clock_is_refused_by_its_option(kind, max_wait_ms):
    with pytest.raises(simkit.InputError, match=r"past the limit of 100 simulated days. Lower .*max_wait_ms"):
        run({"kind": kind, "max_wait_ms": max_wait_ms}, [(0, 1, 1)])
