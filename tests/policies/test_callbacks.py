"""What a policy is told, and what it may do beyond granting tokens."""

from dataclasses import replace

import numpy as np
import pytest

import simkit
from simkit.core.simulation import simulate
from simkit.core.streams import stream
from simkit.policies.parts import admit, decode_evicting
from simkit.testing import check_policy, check_scenario
from simkit.testing.cases import with_labels
from tests.engine.test_mode_invariants import MIXES, random_mix
from tests.helpers import run

CALLS = []


class Plain(simkit.Policy):
    seats: int = 1

    def plan(self, step):
        decode_evicting(step)
        step.allow_repeat()
        if not step.preempted:
            admit(step, self.seats)


def listening(kind):
    def callback(name):
        def method(self, request, step):
            getattr(kind, name)(self, request, step)
            seen = (step.now_s, step.index, step.free_blocks, len(step.running), request.generated_tokens)
            CALLS.append((name, request.id, request.status, request.is_running, *seen))

        return method

    names = ("on_arrival", "on_admit", "on_preempt", "on_leave")
    return type(kind.__name__, (kind,), {"__module__": __name__, **{name: callback(name) for name in names}})


def calls_of(scenario):
    CALLS.clear()
    return simulate(scenario), list(CALLS)


def test_the_callbacks_of_an_eviction_and_a_timeout():
    CALLS.clear()
    requests = [(0, 3, 3), (0, 4, 2), (0.5, 8, 1, {"timeout_s": 1})]
    run({"kind": listening(Plain), "seats": 2}, requests, kv_cache={"num_blocks": 9, "block_size": 1})
    assert [call[:3] + call[4:5] for call in CALLS] == [
        ("on_arrival", 0, None, 0),
        ("on_arrival", 1, None, 0),
        ("on_admit", 0, None, 0),
        ("on_admit", 1, None, 0),
        ("on_arrival", 2, None, 1),
        ("on_leave", 1, "completed", 2),
        ("on_leave", 2, "cancelled", 2),
        ("on_leave", 0, "completed", 3),
    ]
    CALLS.clear()
    run({"kind": listening(Plain), "seats": 2}, requests[:2], kv_cache={"num_blocks": 8, "block_size": 1})
    assert [call[:2] + call[4:5] for call in CALLS[4:]] == [
        ("on_preempt", 1, 1),
        ("on_leave", 0, 3),
        ("on_admit", 1, 3),
        ("on_leave", 1, 4),
    ]


@pytest.mark.parametrize("mix", ["", *MIXES])
def test_leaps_change_no_callback_and_token_times_agree_with_the_latencies(mix):
    for number in range(100, 110):
        scenario = random_mix(mix, number)
        for pool in scenario.pools:
            object.__setattr__(pool.policy, "__class__", listening(type(scenario.pools[0].policy)))
        result, calls = calls_of(scenario)
        assert calls == calls_of(replace(scenario, leap=False))[1]
        assert sum(call[0] == "on_arrival" for call in calls) == sum(call[0] == "on_leave" for call in calls)
        assert all(call[3] == (call[0] == "on_admit") for call in calls)

        for request in result.requests.itertuples():
            times = result.token_times(request.id)
            if request.status != "completed":
                assert len(times) <= request.generated_tokens
                continue
            assert len(times) == request.generated_tokens
            expected = [request.ttft_ms, request.e2el_ms, np.nan_to_num(request.max_itl_ms)]
            found = [*(times[[0, -1]] - request.arrival_s), np.diff(times).max(initial=0)]
            assert np.multiply(found, 1e3) == pytest.approx(expected, abs=1e-5)
        assert result.service(0.1).output_tokens.sum() == result.requests.generated_tokens.sum()


def test_token_times_by_hand():
    growing = {"kind": "linear", "step_ms": 1000, "kv_token_ms": 100}
    assert run({"kind": "continuous"}, [(0, 1, 4)], cost_model=growing).token_times(0) == pytest.approx(
        [1, 2.2, 3.5, 4.9]
    )
    drafts = {"method": "ngram", "num_speculative_tokens": 2}
    result = run({"kind": "continuous"}, [(0, 1, 7, {"accepted": [2, 0, 2]})], speculative=drafts)
    assert result.token_times(0).tolist() == [1, 2, 2, 2, 3, 4, 4]
    batch = run({"kind": "static", "batch_size": 2}, [(0, 1, 2), (0, 1, 3)])
    assert batch.token_times(0).tolist() == [3, 3]
    with pytest.raises(simkit.InputError, match=r"no request 2. Ids run from 0 to 1"):
        batch.token_times(2)


def test_service_and_fairness_by_hand():
    # One seat. Both classes wait until b's last request starts, at 6 s: by then a has had two, and b one.
    requests = [(0, 10, 2, {"class": name}) for name in "aabba"]
    result = run({"kind": Plain}, requests)
    assert result.service(4).to_numpy().tolist() == [
        ["a", 0, 20, 4], ["a", 4, 0, 0], ["a", 8, 10, 2], ["b", 0, 0, 0], ["b", 4, 20, 4], ["b", 8, 0, 0],
    ]  # fmt: skip
    assert result.summary["fairness"] == pytest.approx((28 + 14) ** 2 / (2 * (28**2 + 14**2)))
    assert run({"kind": Plain}, [(0, 1, 1)]).summary["fairness"] is None


def test_a_callback_may_not_decide():
    class Eager(Plain):
        def on_arrival(self, request, step):
            step.grant(request, 1)

    with pytest.raises(simkit.PolicyError, match=r"Eager.on_arrival used step.grant, but may only read"):
        run({"kind": Eager}, [(0, 1, 1)])


def test_an_older_method_of_a_callbacks_name_is_left_alone_with_a_note():
    class Older(Plain):
        def on_admit(self, request):
            raise AssertionError

    assert (
        "Older.on_admit is never called: it must take (self, request, step)."
        in run({"kind": Older}, [(0, 1, 1)]).notes
    )


class ByTenant(Plain):
    _turns: int = 0

    def plan(self, step):
        decode_evicting(step)
        if not step.running:
            heads = step.waiting.heads("tenant")
            tenant = sorted(heads)[self._turns % len(heads)]
            self._turns += 1
            step.grant(heads[tenant], heads[tenant].backlog)

    def metrics(self):
        return {"turns": self._turns}


def test_heads_by_an_extra_column_and_metrics_summed_over_replicas():
    requests = [(0, 1, 1, {"tenant": tenant}) for tenant in "xxxyy"]
    result = run({"kind": ByTenant}, requests, {"extra_columns": ["tenant"]})
    assert result.requests.finish_s.tolist() == [1, 3, 5, 2, 4]
    fleet = run({"kind": ByTenant}, requests, {"extra_columns": ["tenant"]}, fleet={"replicas": 2})
    assert fleet.summary["turns"] == 5
    with pytest.raises(simkit.PolicyError, match=r"List that in workload.extra_columns"):
        run({"kind": ByTenant}, [(0, 1, 1)])


@pytest.mark.parametrize(
    ("metrics", "message"), [({"completed": 1}, "a column already"), ({"a": "b"}, "a dict of numbers")]
)
def test_bad_metrics_are_refused(metrics, message):
    class Reporting(Plain):
        def metrics(self):
            return metrics

    with pytest.raises(simkit.PolicyError, match=message):
        run({"kind": Reporting}, [(0, 1, 1)])


class Ageing(Plain):
    """Those that wait trade places whenever somebody leaves."""

    reranks: bool = True
    _sign: int = 1

    def rank(self, request):
        return self._sign * request.id

    def on_leave(self, request, step):
        self._sign *= -1
        for other in list(step.waiting) if self.reranks else ():
            step.waiting.rerank(other)


def test_rerank_moves_a_request_and_its_lack_is_warned_of(recwarn):
    assert run({"kind": Ageing}, [(0, 1, 1)] * 4).requests.finish_s.tolist() == [1, 3, 4, 2]
    check_policy(Ageing, num_cases=6)
    assert not recwarn.list
    with pytest.warns(UserWarning, match=r"Ageing.rank of request \d+ changed .* step.waiting.rerank"):
        check_policy(Ageing, num_cases=6, reranks=False)


class Picky(Plain):
    def plan(self, step):
        for request in step.waiting:
            if request.class_name == "b" or request.preemptions:
                step.reject(request, "not today")
        super().plan(step)


def test_a_shed_request_ends_as_rejected_and_its_client_goes_on():
    requests = [(0, 1, 1, {"class": name}) for name in "aba"]
    result = run({"kind": Picky}, requests, {"arrivals": {"kind": "closed_loop", "concurrency": 1}})
    assert result.requests.status.tolist() == ["completed", "rejected", "completed"]
    assert (result.requests.reason[1], result.requests.finish_s[2]) == ("not today", 2)


@pytest.mark.parametrize("mix", ["", *MIXES[:4]])
def test_shedding_keeps_the_invariants(mix):
    for number in range(6):
        scenario = with_labels(random_mix(mix, number), {}, stream(0, "labels", number))
        pools = tuple(replace(pool, policy=Picky(seats=8)) for pool in scenario.pools)
        check_scenario(replace(scenario, pools=pools), f"{mix} {number}")


def test_time_ms_prices_a_decode_as_a_decode():
    seen = []

    class Asking(Plain):
        def plan(self, step):
            request = step.waiting.head or step.running[0]
            before = step.time_ms(request, 1)
            super().plan(step)
            seen.append((before, step.time_ms(request, 1) if request.is_decoding else None, repr(request)))

    costs = {"kind": "linear", "step_ms": 10, "prefill_token_ms": 100, "decode_seq_ms": 1, "kv_token_ms": 0.5}
    run({"kind": Asking}, [(0, 1, 2)], cost_model=costs)
    assert seen == [
        (110, None, "Request(0, running, prompt_tokens=1, generated_tokens=0, backlog=1)"),
        (12, 12, "Request(0, decoding, prompt_tokens=1, generated_tokens=1, backlog=1)"),
    ]


def test_recomputed_tokens_are_those_lost_to_an_eviction():
    result = run(
        {"kind": Plain, "seats": 2}, [(0, 3, 3), (0, 4, 2)], kv_cache={"num_blocks": 8, "block_size": 1}
    )
    assert result.requests.recomputed_tokens.tolist() == [0, 4]
