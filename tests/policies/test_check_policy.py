"""A failing `check_policy` gives a small case that can be run, with the step and the rule."""

import pytest
import yaml

import simkit
from simkit.core.invariants import differences
from simkit.core.simulation import simulate
from simkit.core.streams import stream
from simkit.policies import POLICIES
from simkit.policies.parts import admit, decode_evicting
from simkit.testing import check_policy, random_scenario
from simkit.testing.cases import with_labels, with_serving_mode
from simkit.testing.experiment import experiment_of


class OneSeatTooMany(simkit.Policy):
    def limits(self):
        return simkit.Limits(num_seqs=2)

    def plan(self, step):
        decode_evicting(step)
        admit(step, 3)


class NeverEvicts(simkit.Policy):
    def plan(self, step):
        step.decode_all()
        admit(step, 100)


class AdmitsEveryFifthStep(simkit.Policy):
    def plan(self, step):
        decode_evicting(step)
        if step.index % 5 == 0 or not step.num_tokens:
            admit(step, 100)
        step.allow_repeat()


class Crashes(OneSeatTooMany):
    def on_leave(self, request, step):
        return {1: None}[request.generated_tokens]


class ForgetsCutPrompts(simkit.Policy):
    budget: int

    def plan(self, step):
        decode_evicting(step)
        if (request := step.waiting.head) and not step.preempted and step.fits(request):
            step.grant(request, min(request.backlog, self.budget))


class WholePromptsOnly(ForgetsCutPrompts):
    def plan(self, step):
        if step.waiting.head and step.waiting.head.backlog > self.budget:
            decode_evicting(step)
        else:
            super().plan(step)


@pytest.mark.parametrize("budget", [512, 16_384])
def test_a_usual_budget_cuts_some_prompt(budget):
    with pytest.raises(simkit.PolicyError, match="makes no progress") as caught:
        check_policy(ForgetsCutPrompts, num_cases=1, budget=budget)
    [request] = caught.value.experiment["workload"]["requests"]
    assert budget < request["prompt_tokens"] <= budget * 8 / 7 + 1
    with pytest.raises(simkit.PolicyError, match=r"Continue .* step\.prefilling") as again:
        simkit.run(caught.value.experiment)
    assert "wait_until" not in str(again.value)


def test_a_policy_for_short_prompts_passes_with_a_warning():
    with pytest.warns(UserWarning, match="never starts some prompts"):
        check_policy(WholePromptsOnly, num_cases=1, budget=256)


def test_a_broken_limit_shrinks_to_three_tiny_requests(tmp_path):
    with pytest.raises(
        AssertionError, match=r"step 0 at 0 s: it does not hold that no more than 2"
    ) as caught:
        check_policy(OneSeatTooMany)
    rows = caught.value.experiment["workload"]["requests"]
    assert [(row["prompt_tokens"], row["output_tokens"]) for row in rows] == [(1, 1)] * 3
    path = tmp_path / "case.yaml"
    path.write_text(str(caught.value).partition("experiment:")[2])
    assert yaml.safe_load(path.read_text())["policies"]["p"]["kind"].endswith(".py:OneSeatTooMany")
    assert simkit.run(path).runs["p"].steps.running.max() == 3


def test_a_policy_that_the_engine_stops_is_stopped_by_its_small_case():
    with pytest.raises(simkit.PolicyError, match=r"step \d+ at .*makes no progress") as caught:
        check_policy(NeverEvicts)
    assert len(caught.value.experiment["workload"]["requests"]) <= 4
    with pytest.raises(simkit.PolicyError, match="overdrew KV memory"):
        simkit.run(caught.value.experiment)


def test_a_false_promise_names_the_step_at_which_the_runs_part():
    with pytest.raises(AssertionError, match=r"step \d*[05] at .*allow_repeat promised too much") as caught:
        check_policy(AdmitsEveryFifthStep)
    assert len(caught.value.experiment["workload"]["requests"]) == 2


def test_a_policys_own_error_keeps_its_type():
    with pytest.raises(KeyError) as caught:
        check_policy(Crashes)
    assert len(caught.value.experiment["workload"]["requests"]) == 1
    assert "Crashes, case 0 of seed 0, step" in caught.value.__notes__[0]


def test_a_case_and_its_experiment_give_the_same_tables():
    settings = {
        "kind": "vllm",
        "scheduling_policy": "priority",
        "max_num_batched_tokens": 64,
        "max_num_seqs": 8,
    }
    for case in range(25):
        random = stream(1, "case", case)
        scenario = with_labels(random_scenario(POLICIES.build(settings), random), {"x": [1, 2]}, random)
        scenario = with_serving_mode(scenario, random)
        ours, theirs = simulate(scenario), simkit.run(experiment_of(scenario, settings)).runs["p"]
        assert not {"the steps tables differ", "the phases tables differ"} & set(differences(ours, theirs))
