import random

import pytest

from simkit.core.state import waiting as queue


class Queued:
    def __init__(self, id):
        self.id, self.view, self.ticket = id, self, None


@pytest.mark.parametrize("largest_heap", [1, 3, 4096])
@pytest.mark.parametrize("seed", range(10))
def test_the_queue_keeps_the_order_of_a_sorted_list(monkeypatch, largest_heap, seed):
    monkeypatch.setattr(queue, "LARGEST_HEAP", largest_heap)
    rng, waiting, keys = random.Random(seed), queue.Queue(), {}
    requests = [Queued(id) for id in range(40)]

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
            assert list(waiting.in_order()) == sorted(keys, key=keys.get)
        elif rng.random() < 0.1:
            last = (-1, 0)
            for request in waiting.in_order():
                assert request is min((other for other in keys if keys[other] > last), key=keys.get)
                last = keys[request]
                admit_or_requeue()
            assert not [key for key in keys.values() if key > last]
