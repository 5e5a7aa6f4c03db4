"""The sentences, against cases worked by hand."""

import pytest
from typer import Typer
from typer.testing import CliRunner

import simkit
from simkit.core.causes import CAUSES
from simkit.core.markers import declared
from simkit.experiments.commands.explain import explain
from simkit.experiments.config.option_roles import option_roles
from simkit.experiments.explain.comparison import compare
from simkit.experiments.explain.findings import find
from simkit.experiments.explain.gaps import worst_gaps
from simkit.experiments.explain.remedies import Setup, advise
from simkit.experiments.explain.selection import select_runs
from simkit.experiments.explain.story import tell
from simkit.experiments.explain.wording import duration, number, percent
from simkit.policies import POLICIES

CONTINUOUS = {"p": {"kind": "continuous"}}


def said(results, topic, label="p"):
    return " ".join(text for about, text in find(results.runs[label], results.experiment) if about == topic)


def gaps_of(results):
    run = results.runs["p"]
    return worst_gaps(run, run.requests)


def test_a_long_prompt_is_named_as_the_cause_of_the_gap(simulate, long_prompt):
    results = simulate(long_prompt, CONTINUOUS)
    assert "The median gap is 20 ms and the worst 320 ms" in said(results, "Token gaps")
    assert "at 1.000 s it was held up by the 6,000-token prompt of request 8" in said(results, "Token gaps")
    blockers = said(results, "Blockers")
    assert "Request 8 is the main blocker of 8 requests, which spent a total of 2.4 s on other" in blockers
    assert "a prompt of 6,000 tokens (6,000 times the median)" in blockers
    assert "use kind chunked_prefill" in said(results, "What to try")


@pytest.mark.parametrize(
    ("policy", "lengths", "others"),
    [
        ({"kind": "continuous"}, [], "."),
        ({"kind": "continuous"}, [2000], " and 1 other prompt (2,000 tokens)."),
        ({"kind": "continuous"}, [2000, 500], " and 2 other prompts (2,500 tokens in all)."),
        # Decodes stall through two steps, of one prompt each.
        ({"kind": "vllm_v0", "max_num_batched_tokens": 7000}, [2000], " and 1 other prompt (2,000 tokens)."),
    ],
)
def test_prompts_that_shared_the_gap_are_counted(simulate, long_prompt, policy, lengths, others):
    rows = [*long_prompt, *((0.99, length, 10) for length in lengths), (5, 100, 1)]
    results = simulate(rows, {"p": policy}, max_model_len=7000)
    assert f"the 6,000-token prompt of request 8{others}" in said(results, "Token gaps")


def test_advice_names_the_kinds_own_option_at_its_swept_value(simulate, long_prompt):
    sweep = {"policy.max_num_batched_tokens": [1024, 4096]}
    results = simulate(long_prompt, {"p": {"kind": "chunked_prefill"}}, sweep=sweep)
    advice = said(results, "What to try", "p,max_num_batched_tokens=4096")
    assert "lower max_num_batched_tokens (now 4096)" in advice
    assert "batch_size" not in advice


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        (
            {"enable_chunked_prefill": False, "max_num_tokens": 8192},
            "turn on enable_chunked_prefill, or move",
        ),
        (
            {"enable_chunked_prefill": True, "max_num_tokens": 8192},
            "lower max_num_tokens (now 8192), or move",
        ),
        ({"chunked_prefill_size": None, "step_budget_ms": None}, "lower chunked_prefill_size, or move"),
    ],
)
def test_advice_moves_only_options_that_can_move(options, advice):
    [sentence] = advise(["others_prefill"], Setup(options, option_roles({})))
    assert sentence.startswith(f"Against other requests' prompts: {advice}")


def test_every_kind_has_advice_on_seats_and_those_with_a_budget_on_that():
    def has_advice(kind, cause):
        roles = declared(POLICIES.find(kind), simkit.Role)
        return ": raise " in advise([cause], Setup(dict.fromkeys(roles, 8), roles))[0]

    assert all(has_advice(kind, "queue_seats") for kind in POLICIES.built_in)
    unbounded = {kind for kind in POLICIES.built_in if not has_advice(kind, "queue_budget")}
    assert unbounded == {"static", "continuous", "orca"}


@pytest.mark.parametrize("role", simkit.Role)
def test_every_role_bears_on_some_cause(role):
    setups = [Setup({"knob": value}, {"knob": role}) for value in (0, 8)]
    assert any("knob" in " ".join(advise(list(CAUSES), setup)) for setup in setups)


def test_advice_on_separate_pools_names_the_pool_and_its_own_values(simulate):
    cost = {"kind": "linear", "step_ms": 1, "decode_seq_ms": 10}
    fleet = {"prefill": {}, "decode": {"policy": {"max_num_seqs": 64}}}
    advice = said(simulate([(0, 1, 50)] * 8, CONTINUOUS, cost_model=cost, fleet=fleet), "What to try")
    assert (
        "raise fleet.decode.replicas, or for that pool, "
        "lower max_num_seqs (now 64) to below the 8 that ran at once" in advice
    )
    assert "fleet.replicas" not in advice


def test_a_quick_transfer_is_not_blamed_for_the_wait_for_a_step(simulate):
    # The second request's KV crosses in 2 ms, early in a decode step of 20 ms.
    fleet = {"prefill": {}, "decode": {}, "kv_transfer_gb_per_s": 1}
    gaps = gaps_of(simulate([(0, 16, 50), (0.105, 16, 5)], CONTINUOUS, model="llama-3.1-8b", fleet=fleet))
    assert gaps.loc[1, "cause"] == "queue_decode"


def test_a_static_batch_blames_its_straggler(simulate, straggler):
    results = simulate(straggler, {"p": {"kind": "static", "batch_size": 4}})
    # Three requests each wait 450 steps of 20 ms.
    assert "Request 3 is the main blocker of 3 requests, which spent a total of 27 s" in said(
        results, "Blockers"
    )
    assert "an output of 500 tokens (10 times the median)" in said(results, "Blockers")
    assert "Nothing is streamed" in said(results, "First token")
    assert said(results, "Token gaps") == ""
    assert "turn on stream, or lower batch_size (now 4)" in said(results, "What to try")


def test_the_tail_of_ttft_is_split_into_queue_and_prompt(simulate):
    # One seat: the second request waits 0.02 + 0.005 + 4 x 0.02 = 0.105 s, then takes 0.025 s.
    results = simulate([(0, 100, 5)] * 2, {"p": {"kind": "continuous", "max_num_seqs": 1}})
    assert "request 1, waited 130 ms: 81% waiting in the queue and 19% on prompt steps" in said(
        results, "First token"
    )
    assert "raise max_num_seqs (now 1)" in said(results, "What to try")


def test_a_lone_request_needs_no_advice(simulate):
    results = simulate([(0, 100, 5)], CONTINUOUS)
    assert "took 105 ms: 100% on its own steps" in said(results, "End to end")
    assert "no request stalled" in said(results, "Token gaps")
    assert "Batching adds little" in said(results, "What to try")


def test_a_gap_while_prompts_run_first_names_the_prompt(simulate, long_prompt):
    gaps = gaps_of(simulate(long_prompt, {"p": {"kind": "continuous", "prefill_first": True}})).loc[:7]
    assert gaps["gap_s"].to_list() == pytest.approx([0.34] * 8)
    assert set(zip(gaps["cause"], gaps["culprit_id"], strict=True)) == {("others_prefill", 8)}


def test_a_tool_call_in_a_lockstep_batch_is_everyones_gap(simulate):
    calls = [{"kind": "tool_call", "share": 0.3, "duration_ms": 1000}]
    results = simulate([(0, 10, 200)] * 8, {"p": {"kind": "static", "stream": True}}, disturbances=calls)
    phases, gaps = results.runs["p"].phases, gaps_of(results)
    callers = set(phases.loc[phases["phase"] == "tool_call", "id"])
    assert 0 < len(callers) < 8
    assert gaps["cause"].to_list() == ["tool_call"] * 8
    assert set(gaps.drop(list(callers))["culprit_id"]) <= callers


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"disturbances": [{"kind": "memory_stall", "every_s": 0.5, "duration_ms": 400}]}, "memory_stall"),
        ({"kv_cache": {"num_blocks": 10}}, "preempted"),
        (
            {"model": "llama-3.1-8b", "fleet": {"prefill": {}, "decode": {}, "kv_transfer_gb_per_s": 0.01}},
            "transfer",
        ),
    ],
)
def test_the_worst_gap_has_the_cause_that_was_set_up(simulate, settings, cause):
    gaps = gaps_of(simulate([(0, 16, 100)] * 2, CONTINUOUS, **settings))
    assert gaps.loc[gaps["gap_s"].idxmax(), "cause"] == cause


def test_a_story_follows_the_phases(simulate, straggler):
    run = simulate(straggler, {"p": {"kind": "static", "batch_size": 4}}).runs["p"]
    story = tell(run, 0)
    # The prompt step takes 20 + 4 x 400 x 0.05 = 100 ms.
    assert story[1:3] == [
        ("0.000 s", "Computed 100 tokens of prompt and 300 of padding: 100 ms."),
        ("0.100 s", "Generated 49 tokens: 980 ms."),
    ]
    assert story[3].text.endswith("until the batch ended: 9 s.")
    assert ("Why", "9 s (89%) waiting for the batch's longest member.") in story
    assert story[-1].text.startswith("Request 3 delayed it most.")
    assert "main blocker of 3 requests" in tell(run, 3)[-1].text


def test_rejections_are_told_with_their_reason(simulate):
    results = simulate([(0, 100, 5)] * 3, CONTINUOUS, max_model_len=50)
    assert "3 of 3 requests" in said(results, "Rejected")
    assert "max_model_len" in tell(results.runs["p"], 1)[-1].text


def test_a_sweep_of_the_load_is_compared_on_the_same_requests(simulate):
    # One seat and 25 ms a request: it keeps up with 40 a second.
    results = simulate(
        [(index, 100, 1) for index in range(400)],
        {"one": {"kind": "continuous", "max_num_seqs": 1}, "many": {"kind": "continuous"}},
        sweep={"workload.arrivals": [{"kind": "trace"}], "workload.arrivals.rate": [5, 10, 20, 80]},
    )
    findings = dict(compare(results))
    assert findings["Overloaded"].startswith("1 of 8 runs: one,")
    assert findings["Highest load"].endswith("one 20, many 80.")
    assert "rate = 10" in findings["Compared at"]
    assert findings["p99 end to end"].startswith("25 ms in each of 2 runs")
    labels, note = select_runs(results)
    assert [label.rpartition(",")[2] for label in labels] == ["rate=10"] * 2
    assert note.startswith("2 of 8 runs")


def test_labels_stay_text_in_the_terminal(odd_labels):
    app = Typer()
    app.command()(explain)
    result = CliRunner().invoke(app, [str(odd_labels)], color=True)
    assert result.exit_code == 0
    for label in ("<script>alert(1)</script>", "$x_$", "=1+1", "../up", "_hidden", r"[red]\x1b[31m"):
        assert label in result.stdout
    assert "\x1b[31m" not in result.stdout


@pytest.mark.parametrize(
    ("options", "mend"),
    [({"run": "_hiden"}, "Did you mean '_hidden'"), ({"request": 9}, "0 to 8"), ({"request": -1}, "0 to 8")],
)
def test_an_unknown_run_or_request_is_bad_input(odd_labels, options, mend):
    with pytest.raises(simkit.InputError, match=mend):
        explain(odd_labels, **options)


def test_numbers_read_plainly():
    assert [number(value) for value in (0, 0.012345, 99.96, 1200, 1234567.8)] == [
        "0",
        "0.0123",
        "100",
        "1,200",
        "1,234,568",
    ]
    assert [duration(seconds) for seconds in (0.0452, 0.9999, 61.0)] == ["45.2 ms", "1 s", "61 s"]
    assert [percent(share) for share in (0, 0.001, 0.325, 0.999, 1)] == ["0%", "<1%", "32%", ">99%", "100%"]
