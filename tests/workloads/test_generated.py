"""Generated traffic against the closed forms of what was asked for."""

import numpy as np
import pytest
from scipy import stats

from simkit.workloads.describe import reusable_tokens
from tests.workloads.helpers import generated, refusal, row

CHAT = {"kind": "lognormal", "median": 300, "p90": 1200}


def prompts(lengths, count=100_000):
    return generated(count, prompt_tokens=lengths).prompt_tokens


@pytest.mark.parametrize(
    ("arrivals", "shape"),
    [
        ({"kind": "poisson"}, 1),
        ({"kind": "gamma", "burstiness": 0.25}, 0.25),
        ({"kind": "gamma", "burstiness": 8}, 8),
    ],
)
def test_gaps_are_gamma_distributed(arrivals, shape):
    gaps = np.diff(generated(100_000, arrivals=arrivals | {"rate": 5}).arrival_s)
    assert gaps.mean() == pytest.approx(0.2, rel=0.02)
    expected = stats.gamma(shape, scale=0.2 / shape).ppf([0.5, 0.9, 0.99])
    assert np.percentile(gaps, [50, 90, 99]) == pytest.approx(expected, rel=0.04)


def test_even_and_simultaneous_arrivals():
    assert generated(3, arrivals={"kind": "evenly_spaced", "rate": 4}).arrival_s.tolist() == [0, 0.25, 0.5]
    assert generated(3, arrivals={"kind": "all_at_once"}).arrival_s.tolist() == [0, 0, 0]


@pytest.mark.parametrize(("rate", "scale"), [(None, 1), (400, 2)])
def test_a_schedule_steps_ramps_and_repeats(rate, scale):
    stages = [{"duration_s": 10, "rate": 200}, {"duration_s": 10, "rate": 0}]
    stages.append({"duration_s": 20, "rate": 0, "end_rate": 600})
    arrival_s = generated(100_000, arrivals={"kind": "schedule", "stages": stages, "rate": rate}).arrival_s
    counts = np.histogram(arrival_s[arrival_s < 200] % 40, [0, 10, 20, 30, 40])[0]
    assert counts / 5 == pytest.approx(np.array([2000, 0, 1500, 4500]) * scale, rel=0.03)


def test_a_sine_has_its_swing():
    arrivals = {"kind": "sine", "rate": 500, "period_s": 20, "amplitude": 1}
    arrival_s = generated(110_000, arrivals=arrivals).arrival_s
    counts = np.histogram(arrival_s[arrival_s < 200] % 20, [0, 10, 20])[0]
    assert counts == pytest.approx([50_000 * (1 + 2 / np.pi), 50_000 * (1 - 2 / np.pi)], rel=0.02)


def test_a_closed_loop_and_its_pauses():
    loop = {"kind": "closed_loop", "concurrency": 8, "think_s": 2}
    workload = generated(arrivals=loop)
    assert (workload.concurrency, set(workload.think_s)) == (8, {2})
    think_s = generated(arrivals=loop | {"think_distribution": "exponential"}).think_s
    assert (think_s.mean(), think_s.std()) == pytest.approx((2, 2), rel=0.03)


def test_each_source_of_chance_has_its_own_stream():
    def make(rate=4, count=10_000, **changes):
        settings = {"prompt_tokens": CHAT, "output_tokens": CHAT} | changes
        return generated(count, arrivals={"kind": "poisson", "rate": rate}, **settings)

    base = make()
    assert abs(stats.spearmanr(base.prompt_tokens, base.output_tokens).statistic) < 0.03
    assert make(rate=8).arrival_s == pytest.approx(base.arrival_s / 2)
    assert (make(rate=8).prompt_tokens == base.prompt_tokens).all()
    assert (make(prompt_tokens="code").output_tokens == base.output_tokens).all()
    assert (make(prompt_tokens="code").arrival_s == base.arrival_s).all()
    assert (make(count=100).prompt_tokens == base.prompt_tokens[:100]).all()
    assert (make(seed=1).prompt_tokens != base.prompt_tokens).mean() > 0.9


def test_uniform_includes_both_ends():
    counts = np.bincount(prompts({"kind": "uniform", "min": 3, "max": 6}))
    assert counts / 25_000 == pytest.approx([0, 0, 0, 1, 1, 1, 1], rel=0.02)


def test_lognormal_and_normal():
    assert np.percentile(prompts(CHAT), [50, 90]) == pytest.approx([300, 1200], rel=0.015)
    lengths = prompts({"kind": "normal", "mean": 500, "std": 40})
    assert (lengths.mean(), lengths.std()) == pytest.approx((500, 40), rel=0.01)


@pytest.mark.parametrize("mean", [1, 2.5, 128])
def test_exponential_keeps_its_mean_however_short(mean):
    lengths = prompts({"kind": "exponential", "mean": mean})
    assert lengths.min() == 1
    assert lengths.mean() == pytest.approx(mean, rel=0.01)


def test_draws_out_of_bounds_are_drawn_again_not_clipped():
    lengths = prompts({"kind": "exponential", "mean": 128, "min": 4, "max": 32})
    weights = (1 - 1 / 128) ** np.arange(4, 33)
    assert np.bincount(lengths) / len(lengths) == pytest.approx(
        [0] * 4 + [*weights / weights.sum()], rel=0.06
    )
    error = refusal(generated, output_tokens={"kind": "exponential", "mean": 10, "min": 5000})
    assert error.key == ("output_tokens",)


def test_a_mixture_has_its_shares():
    long = {"share": 1, "tokens": {"kind": "uniform", "min": 8000, "max": 9000}}
    lengths = prompts({"kind": "mixture", "components": [{"share": 19, "tokens": 100}, long]})
    assert (lengths == 100).mean() == pytest.approx(0.95, abs=0.003)
    assert lengths[lengths != 100].mean() == pytest.approx(8500, rel=0.005)


def test_a_profile_has_its_traces_percentiles():
    workload = generated(
        100_000, prompt_tokens="long_context", output_tokens={"kind": "profile", "name": "code"}
    )
    assert np.percentile(workload.prompt_tokens, [50, 90]) == pytest.approx([6909, 27_367], rel=0.03)
    assert np.percentile(workload.output_tokens, [50, 90]) == pytest.approx([13, 55], rel=0.03)


def test_lengths_sampled_from_a_trace_keep_their_pairs(save):
    sampled = {"kind": "trace", "path": save([row(0, 10, 1), row(1, 20, 2), row(2, 30, 3)])}
    workload = generated(prompt_tokens=sampled, output_tokens=sampled)
    assert (workload.prompt_tokens == 10 * workload.output_tokens).all()
    assert np.bincount(workload.output_tokens)[1:] / 20_000 == pytest.approx([1 / 3] * 3, rel=0.03)
    assert refusal(generated, prompt_tokens={"kind": "trace", "path": "none.csv"}).key == (
        "prompt_tokens",
        "path",
    )


def test_classes_have_their_shares_lengths_and_terms():
    chat = {"share": 3, "prompt_tokens": CHAT, "priority": 0, "deadline_ms": 500}
    workload = generated(classes={"chat": chat, "batch": {"output_tokens": 99, "priority": 2}})
    is_batch = workload.class_index == workload.class_names.index("batch")
    assert is_batch.mean() == pytest.approx(0.25, abs=0.01)
    assert (workload.output_tokens == np.where(is_batch, 99, 5)).all()
    assert (workload.priority == 2 * is_batch).all()
    assert (np.isnan(workload.deadline_ms) == is_batch).all()
    changed = generated(classes={"chat": chat, "batch": {"prompt_tokens": CHAT}})
    assert (changed.prompt_tokens[~is_batch] == workload.prompt_tokens[~is_batch]).all()
    assert (changed.prompt_tokens[is_batch][:500] != changed.prompt_tokens[~is_batch][:500]).mean() > 0.9


def test_system_prompts_are_added_and_shared():
    workload = generated(system_prompt={"tokens": 1001, "count": 3, "share": 0.8})
    num_with = (workload.prompt_tokens == 1011).sum()
    assert set(workload.prompt_tokens) == {10, 1011}
    assert num_with == pytest.approx(16_000, rel=0.01)
    assert reusable_tokens(workload) == (num_with - 3) * 1001


def test_classes_share_the_workloads_system_prompt_but_not_their_own():
    classes = {"a": {}, "b": {}, "c": {"system_prompt": {"tokens": 70}}}
    workload = generated(300, system_prompt={"tokens": 100}, classes=classes)
    num_own = (workload.class_index == 2).sum()
    assert reusable_tokens(workload) == (300 - num_own - 1) * 100 + (num_own - 1) * 70


def test_a_conversation_by_hand():
    workload = generated(
        5,
        system_prompt={"tokens": 100},
        conversation={"turns": 3, "think_s": 2, "follow_up_tokens": 7},
        arrivals={"kind": "evenly_spaced", "rate": 2.5},
    )
    assert workload.arrival_s.tolist() == [0, 1, 2, 3, 4]
    assert workload.follows.tolist() == [-1, -1, 0, 1, 2]
    assert workload.think_s.tolist() == [0, 0, 2, 2, 2]
    assert workload.prompt_tokens.tolist() == [110, 110, 122, 122, 134]
    assert len(set(workload.session_id[::2])) == 1
    assert workload.session_id[0] != workload.session_id[1]
    assert reusable_tokens(workload) == 100 + 115 + 115 + 127


def test_a_conversations_turns_share_one_list_of_ids():
    workload = generated(100, system_prompt={"tokens": 32}, conversation={"turns": 50})
    assert len(set(map(id, workload.hash_ids))) == 2


def test_history_holds_replies_as_cut_by_max_tokens():
    assert generated(3, conversation={"turns": 3}, max_tokens=2).prompt_tokens.tolist() == [10, 22, 34]


def test_conversations_keep_the_request_rate_and_the_class_shares():
    conversation = {
        "turns": {"kind": "exponential", "mean": 5},
        "think_s": 3,
        "think_distribution": "exponential",
    }
    workload = generated(50_000, classes={"chat": {"conversation": conversation}, "lone": {}})
    later = np.flatnonzero(workload.follows >= 0)
    before = workload.follows[later]
    assert len(workload) / workload.arrival_s[-1] == pytest.approx(4, rel=0.02)
    assert workload.class_index.mean() == pytest.approx(0.5, abs=0.01)
    assert len(later) == pytest.approx(25_000 * 4 / 5, rel=0.02)
    assert (before < later).all()
    assert (workload.session_id[before] == workload.session_id[later]).all()
    assert (workload.prompt_tokens[later] == workload.prompt_tokens[before] + 5 + 10).all()
    assert reusable_tokens(workload) == (workload.prompt_tokens[later] - 10).sum()
