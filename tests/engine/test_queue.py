import random
from itertools import islice

import numpy as np
import pytest

import simkit
from simkit.core.state import waiting as queue
from simkit.core.state.request import RequestState, state_of
from simkit.core.state.table import RequestTable
from simkit.core.workload import Workload
from simkit.policies import POLICIES
from simkit.policies.engines.sglang import SGLang
from simkit.policies.parts import decode_evicting
from tests.helpers import run


@pytest.mark.parametrize("largest_heap", [1, 3, 4096])
@pytest.mark.parametrize("seed", range(10))
def test_the_queue_keeps_the_order_of_a_sorted_list(monkeypatch, largest_heap, seed):
    monkeypatch.setattr(queue, "LARGEST_HEAP", largest_heap)
    table = RequestTable(Workload(np.zeros(40), *np.ones((3, 40), int)), 100, None, 0, None, None)
    rng, waiting, keys = random.Random(seed), queue.Queue(table), {}
    requests = [RequestState(table, id) for id in range(40)]

    def admit_or_requeue():
        request = rng.choice(requests)
        if keys.pop(request, None) is not None:
            waiting.remove(request)
        else:
            keys[request] = (rng.randrange(3), request.id)  # often the same ticket as its stale one
            waiting.add(request, *keys[request])

    for _ in range(300):
        admit_or_requeue()
        assert waiting.view.head is (min(keys, key=keys.get).view if keys else None)
        assert waiting.size == len(keys)
        if rng.random() < 0.1:
            assert list(map(state_of, waiting.in_order())) == sorted(keys, key=keys.get)
        elif rng.random() < 0.1:
            last = (-1, 0)
            for request in map(state_of, waiting.in_order()):
                assert request is min((other for other in keys if keys[other] > last), key=keys.get)
                last = keys[request]
                admit_or_requeue()
            assert not [key for key in keys.values() if key > last]


class Browsing(simkit.Policy):
    """Looks deep into the queue, serves its far end, and sends a running request to the back."""

    def plan(self, step):
        if step.index % 7 == 6 and len(step.running) > 1:
            step.preempt(step.running[-1], to_back=True)
        decode_evicting(step)
        for request in [*islice(step.waiting, 9)][-1:]:
            if len(step.running) < 3 and request not in step.preempted:
                step.grant(request, request.backlog)
        if step.index == 60:
            step.waiting.heads()


@pytest.mark.parametrize(
    "policy",
    [
        *({"kind": kind} for kind in (*POLICIES.built_in, Browsing)),
        {"kind": "chunked_prefill", "order": "shortest_first"},
        {"kind": "trtllm", "capacity_scheduler_policy": "MAX_UTILIZATION"},
    ],
)
def test_requests_far_back_in_the_queue_need_only_their_ids(monkeypatch, policy):
    requests = [(id * 0.1, 1 + id % 5, 2 + id % 7) for id in range(120)]
    settings = {"kv_cache": {"block_size": 1, "num_blocks": 40}, "max_model_len": 20}
    whole = run(policy, requests, **settings)
    monkeypatch.setattr(queue, "LARGEST_HEAP", 3)
    assert whole.steps.waiting.max() > 20
    short = run(policy, requests, **settings)
    assert short.phases.equals(whole.phases)
    assert short.ledgers.equals(whole.ledgers)


@pytest.mark.parametrize("hook", ["rank", "reservation", "refusal", "on_arrival"])
def test_what_a_policy_notes_on_arrival_outlasts_a_long_queue(monkeypatch, hook):
    seen = []

    def note(self, request, step=None):
        request.state = request.id
        return 0 if step is None else None

    def plan(self, step):
        decode_evicting(step)
        if not step.running and (head := step.waiting.head) is not None:
            seen.append(head.state)
            step.grant(head, head.backlog)

    monkeypatch.setattr(queue, "LARGEST_HEAP", 3)
    run({"kind": type("Noting", (simkit.Policy,), {hook: note, "plan": plan})}, [(0, 2, 2)] * 20)
    assert seen == list(range(20))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"schedule_policy": "lpm"},
        {"max_queued_requests": 9},
        {"schedule_policy": "lof"},
        {"scheduler_recv_interval": 3},
        {"enable_priority_scheduling": True},
    ],
)
def test_sglang_decides_as_if_it_were_told_of_every_arrival(monkeypatch, options):
    class Told(SGLang):
        """A subclass is always asked for ranks, and told of arrivals."""

    requests = [(id * 0.4, 1 + id % 5, 2 + id % 7) for id in range(120)]
    settings = {"kv_cache": {"block_size": 1, "num_blocks": 40}}
    told = run({"kind": Told, **options}, requests, **settings)
    monkeypatch.setattr(queue, "LARGEST_HEAP", 3)
    assert told.steps.waiting.max() > 3
    assert run({"kind": "sglang", **options}, requests, **settings).phases.equals(told.phases)


@pytest.mark.parametrize(
    "policy",
    [
        {"kind": "trtllm", "max_num_tokens": 12, "max_batch_size": 4, "enable_chunked_prefill": False},
        {"kind": "vllm_v0", "max_num_batched_tokens": 12, "max_num_seqs": 4},
        {"kind": "sarathi"},
    ],
)
def test_a_refusal_by_size_need_not_wait_for_the_arrival(policy):
    class Asked(type(POLICIES.build(policy))):
        """A subclass is asked at the instant of each arrival."""

    requests = [(id * 0.7, 199 if id % 9 == 8 else 1 + id % 5, 1 if id % 9 == 8 else 6) for id in range(63)]
    settings = {"kv_cache": {"block_size": 1, "num_blocks": 200}}
    early, asked = (run(each, requests, **settings) for each in (policy, policy | {"kind": Asked}))
    assert (early.requests.status == "rejected").sum() == 7
    assert early.requests.equals(asked.requests)
    assert early.phases.equals(asked.phases)
