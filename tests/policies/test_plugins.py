"""Users' own policies: how they load, and what stops them."""

from pathlib import Path

import pytest

import simkit
from simkit.testing import check_policy
from tests.helpers import run

EXAMPLES = Path(__file__).parents[2] / "examples"
EXAMPLE = f"{EXAMPLES / 'short_prompts_first.py'}:ShortPromptsFirst"
SMALL_POOL = {"num_blocks": 20, "block_size": 1}


def test_the_example_is_short_and_keeps_the_invariants():
    assert len((EXAMPLES / "short_prompts_first.py").read_text().splitlines()) < 40
    check_policy(EXAMPLE, num_cases=15, budget=24)


def test_the_example_lets_a_short_prompt_overtake_a_started_one():
    assert run({"kind": EXAMPLE, "budget": 10}, [(0, 50, 1), (0.5, 4, 1)]).requests.finish_s.tolist() == [
        6,
        2,
    ]


def test_a_module_path_loads_like_a_file():
    result = run({"kind": "examples.short_prompts_first:ShortPromptsFirst", "budget": 10}, [(0, 50, 1)])
    assert result.requests.finish_s[0] == 5


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"kind": EXAMPLE, "budgte": 4}, "Did you mean 'budget'"),
        ({"kind": EXAMPLE, "budget": 0}, "greater than or equal to 1"),
        ({"kind": EXAMPLE, "budget": True}, "not an on/off option"),
        ({"kind": EXAMPLE + "s"}, "Did you mean 'ShortPromptsFirst'"),
        ({"kind": "absent.py:Mine"}, "absent.py"),
        ({"kind": "pathlib:Path"}, "subclass of simkit.Policy"),
    ],
)
def test_a_plug_in_is_validated_like_a_built_in(policy, message):
    with pytest.raises(simkit.InputError, match=message):
        run(policy, [(0, 1, 1)])


def admit_all(step):
    for request in step.waiting:
        step.grant(request, request.backlog)


class NeverEvicts(simkit.Policy):
    def plan(self, step):
        step.decode_all()
        admit_all(step)


class OverfullBatch(simkit.Policy):
    is_lockstep = True

    def plan(self, step):
        step.start_batch(list(step.waiting))


class Remembers(simkit.Policy):
    _first = None

    def plan(self, step):
        self._first = self._first or step.waiting.head
        step.grant(self._first, 1)


class GrantsTwice(simkit.Policy):
    def plan(self, step):
        request = step.waiting.head
        step.grant(request, 1)
        step.grant(request, 1)


class GrantsTooMuch(simkit.Policy):
    def plan(self, step):
        step.grant(step.waiting.head, 1000)


class Idles(simkit.Policy):
    def plan(self, step):
        pass


class AlwaysWaits(simkit.Policy):
    def plan(self, step):
        step.wait_until(step.now_s + 1)


class Thrashes(simkit.Policy):
    def plan(self, step):
        for request in list(step.running):
            step.preempt(request)
        step.grant(step.waiting.head, 1)


@pytest.mark.parametrize(
    ("policy", "rule"),
    [
        (NeverEvicts, "overdrew KV memory"),
        (OverfullBatch, "overdrew KV memory"),
        (Remembers, "which has finished"),
        (GrantsTwice, "twice"),
        (GrantsTooMuch, "from 1 to 4"),
        (Idles, "no progress"),
        (AlwaysWaits, "no progress"),
        (Thrashes, "no progress"),
    ],
)
def test_a_broken_rule_stops_the_run_and_names_the_policy(policy, rule):
    with pytest.raises(simkit.PolicyError, match=f"{policy.__name__} .*{rule}"):
        run({"kind": policy}, [(0, 4, 12)] * 3, kv_cache=SMALL_POOL)


def test_a_policy_cannot_see_the_true_output_length():
    facts = []

    class Looks(NeverEvicts):
        def plan(self, step):
            for request in step.waiting:
                facts.extend(getattr(request, name) for name in dir(request) if not name.startswith("_"))
            super().plan(step)

    run({"kind": Looks}, [(0, 100, 77)], {"max_tokens": 500})
    assert 500 in facts
    assert not {77, 177} & {fact for fact in facts if isinstance(fact, int)}


class Careful(simkit.Policy):
    def reservation(self, request):
        return request.prompt_tokens + request.max_tokens

    def plan(self, step):
        step.decode_all()
        admit_all(step)


class BreaksItsLimit(Careful):
    def limits(self):
        return simkit.Limits(num_seqs=2)


class PromisesTooMuch(Careful):
    def plan(self, step):
        step.decode_all()
        step.allow_repeat()
        if step.index % 8 == 0 or not step.num_tokens:
            admit_all(step)


@pytest.mark.parametrize(
    ("policy", "rule"), [(BreaksItsLimit, "no more than 2"), (PromisesTooMuch, "leaping changes")]
)
def test_the_helper_finds_what_the_engine_cannot(policy, rule):
    with pytest.raises(AssertionError, match=rule):
        check_policy(policy)
