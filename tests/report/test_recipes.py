"""Each recipe shows what its comments and the guide say that it does."""

import simkit


def test_static_efficiency_falls_with_spread_and_with_size():
    fewer = {"sweep.workload.output_tokens.p90": [110, 200, 400], "workload.num_requests": 256}
    summary = simkit.run("static-efficiency", overrides=fewer).summary
    static = summary[summary["kind"] == "static"]
    table = static.pivot(
        index="workload.output_tokens.p90", columns="policy.batch_size", values="slot_efficiency"
    )
    assert (table.diff(axis="index").iloc[1:] < 0).all(axis=None)
    assert (table.diff(axis="columns").iloc[:, 1:] < 0).all(axis=None)
    assert (summary.loc[summary["kind"] == "continuous", "slot_efficiency"] == 1).all()


def test_head_of_line_trades_gaps_for_first_tokens():
    summary = simkit.run("head-of-line").summary.set_index("run")
    assert not summary["overloaded"].any()
    gap, ttft = summary["p99_max_itl_ms"], summary["p99_ttft_ms"]
    assert gap["chunked"] < gap["capped"] < gap["continuous"] / 10
    assert ttft["continuous"] < ttft["capped"] < ttft["chunked"]


def test_stragglers_hold_up_others_only_in_lockstep():
    results = simkit.run("stragglers")
    assert not results.summary["overloaded"].any()
    paused = {label: (run.requests["why_tool_call_s"] > 0).mean() for label, run in results.runs.items()}
    assert paused["continuous"] < 0.08 < 0.25 < min(paused["static"], paused["dynamic"])
    assert results.runs["static"].requests["why_straggler_s"].median() > 0
