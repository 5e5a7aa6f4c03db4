"""Traces of conversations, agents and spans, and traces in several files."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import simkit
from simkit.workloads.describe import reusable_tokens
from tests.workloads.helpers import CASES, build, refusal, row, rows, simulate

ONE_CLIENT = {"kind": "closed_loop", "concurrency": 1}


def case(name):
    return next((CASES / f"trace-{name}").glob("trace.*"))


def lengths(timestamp, **others):
    return {"timestamp": timestamp, "input_length": 10, "output_length": 5, **others}


def test_times_that_may_be_seconds_or_milliseconds_are_asked_about():
    message = refusal(trace=case("unit-guidellm")).message
    assert "seconds (2 requests/s)" in message
    assert "time_unit" in message
    assert build(trace=case("unit-guidellm"), time_unit="s").arrival_s[:2].tolist() == [500_000, 500_000.5]


@pytest.mark.parametrize(
    ("times", "others", "gap_s"),
    [
        ((0, 0.5), {"duration": 1.2}, 0.5),
        ((1790000000, 1790000002), {}, 2),
        ((0, 2), {"hash_ids": [1]}, 0.002),
        ((0, 500), {}, 0.5),
        ((0, 2), {}, None),
        ((0, 30.5), {}, None),
        ((0, 0.25), {"hash_ids": [1]}, None),
    ],
)
def test_the_unit_is_settled_by_evidence_or_not_at_all(save, times, others, gap_s):
    path = save([lengths(time, **others) for time in times])
    if gap_s is None:
        assert "time_unit" in refusal(trace=path).message
    else:
        assert build(trace=path).arrival_s.tolist() == [0, gap_s]


def test_rounded_epoch_stamps_are_refused_however_they_are_spelled(save):
    text = case("rounded-epoch").read_text()
    for each in (text, text.replace("1.70016E+12", "1700160000000"), "".join(text.splitlines(True)[:3])):
        assert "rounded, as in 1.70016E+12" in refusal(trace=save(each)).message
    assert len(build(trace=case("rounded-epoch"), columns={"arrival": ""}, arrivals="all_at_once")) == 40


@pytest.mark.usefixtures("small_chunks")
def test_aiperfs_later_turns_wait_for_the_reply_and_carry_the_history():
    run = simulate({"trace": case("turn-delay")}, kv_cache={"enable_prefix_caching": True, "block_size": 10})
    # The replies of 50 and 20 tokens end at 5 s and 3 s.
    assert run.requests.arrival_s.tolist() == pytest.approx([0, 1, 3 + 5, 5 + 8])
    assert run.requests.prompt_tokens.tolist() == [400, 300, 300 + 20 + 60, 400 + 50 + 100]
    assert run.requests.cached_tokens.tolist() == [0, 0, 310, 440]  # A reply's last token is never computed.


def test_a_turn_without_times_keeps_its_pause():
    run = simulate({"trace": case("turn-delay-untimed"), "arrivals": ONE_CLIENT})
    assert run.requests.arrival_s.tolist() == pytest.approx([0, 5 + 8])


def test_a_turn_whose_hash_ids_repeat_the_last_ones_already_holds_the_history(save):
    first = lengths(0, session_id="a", input_length=600, hash_ids=[1, 2])
    later = {"session_id": "a", "input_length": 700, "output_length": 5}
    assert build(trace=save([first, later | {"hash_ids": [1, 3]}])).prompt_tokens.tolist() == [600, 700]
    assert build(trace=save([first, later | {"hash_ids": [4, 3]}])).prompt_tokens.tolist() == [600, 1305]


def test_a_first_turn_needs_its_time(save):
    error = refusal(trace=save([lengths(0, session_id="a"), lengths(None, session_id="b", delay=5)]))
    assert "line 2" in error.place


def test_conversations_are_selected_repeated_and_rescaled_whole():
    trace = case("turn-delay")
    window = build(trace=trace, window={"start_s": 1, "end_s": 2})
    assert (rows(window), window.follows.tolist()) == ([(0, 300, 20), (5, 380, 20)], [-1, 0])
    twice = build(trace=trace, repeat=2, arrivals={"rate": 4})
    assert twice.arrival_s[twice.follows < 0].tolist() == [0, 0.5, 1, 1.5]
    assert twice.session_id[twice.follows[4:]].tolist() == twice.session_id[4:].tolist()
    assert len(set(twice.session_id)) == 4


def test_rows_may_pause_after_their_sessions_last_reply():
    run = simulate({"requests": [row(1, session_id="a"), row(None, session_id="a", think_s=2), row(2)]})
    assert run.requests.arrival_s.tolist() == pytest.approx([1, 2, 3.5])


def test_aiperfs_warm_up_is_left_out_and_its_conversations_are_told_apart():
    workload = build(trace=case("aiperf-warmup"))
    assert (len(workload), len(set(workload.session_id)), workload.follows) == (6, 6, None)
    assert "4 were AIPerf's warm-up" in workload.notes[0]


def test_a_benchmarks_later_turns_keep_their_pauses_unless_told_not_to(save):
    def record(turn, start_s, end_s):
        times = {
            "request_start_ns": int((1.79e9 + start_s) * 1e9),
            "request_end_ns": int((1.79e9 + end_s) * 1e9),
        }
        metrics = {f"{side}_sequence_length": {"value": 5} for side in ("input", "output")}
        return {"metadata": {"x_correlation_id": "a", "turn_index": turn, **times}, "metrics": metrics}

    path = save([record(1, 10, 12), record(0, 0, 7)])
    assert simulate({"trace": path}).requests.arrival_s.tolist() == pytest.approx([0, 0.5 + 3])
    assert build(trace=path, columns={"think_s": ""}).arrival_s.tolist() == [0, 10]


@pytest.mark.parametrize("name", ["nested-guidellm", "nested-otlp"])
def test_nested_requests_are_found(save, name):
    one_line = [json.loads(case(name).read_text())]
    for path in (case(name), save(one_line)):
        assert rows(build(trace=path)) == [(0, 100, 20), (2, 200, 20), (4, 300, 20)]


def test_guidellms_benchmarks_failures_and_samples_are_told(save):
    report = json.loads(case("nested-guidellm").read_text())
    (first,) = report["benchmarks"]
    *kept, last = first["requests"]["successful"]
    requests = {"successful": kept, "incomplete": [last], "errored": [{"request_start_time": None}]}
    report["benchmarks"].append({"requests": requests, "metrics": {"request_totals": {"successful": 50}}})
    assert "several values of benchmark" in build(trace=save([report])).notes[-1]
    workload = build(trace=save([report]), where={"benchmark": 2})
    assert workload.prompt_tokens.tolist() == [100, 200]
    assert "only 2 of the 50 requests of benchmark 2" in workload.notes[0]
    assert "2 failed" in workload.notes[1]


SPANS = [  # id, parent, start in seconds, attributes, whether it failed
    ("agent", None, 0, {"gen_ai.operation.name": "invoke_agent", "in": 30, "out": 12}, False),
    ("client", "agent", 1, {"gen_ai.operation.name": "chat", "in": 10, "out": 5}, False),
    ("http", "client", 1, {}, False),
    ("tool", "agent", 2, {"gen_ai.operation.name": "execute_tool"}, False),
    ("retry", "agent", 3, {"in": 20, "out": 1}, True),
    ("again", "agent", 4, {"in": 20, "out": 7}, False),
    ("vllm", "http", 1, {"gen_ai.usage.prompt_tokens": 10, "gen_ai.usage.completion_tokens": 5}, False),
]


def spelled(attributes):
    names = {"in": "gen_ai.usage.input_tokens", "out": "gen_ai.usage.output_tokens"}
    return {names.get(key, key): value for key, value in attributes.items()}


def otlp(id, parent, start_s, attributes, has_failed):
    values = [
        {"key": key, "value": {"intValue" if isinstance(value, int) else "stringValue": str(value)}}
        for key, value in spelled(attributes).items()
    ]
    span = {"traceId": "t", "spanId": id, "parentSpanId": parent, "status": {"code": 2} if has_failed else {}}
    span |= {
        "startTimeUnixNano": f"179000000{start_s}000000000",
        **({"attributes": values} if values else {}),
    }
    return {"resourceSpans": [{"resource": {}, "scopeSpans": [{"spans": [span]}]}]}


def console(id, parent, start_s, attributes, has_failed):
    return {
        "context": {"trace_id": "t", "span_id": id},
        "parent_id": parent,
        "start_time": f"2026-01-01T00:00:0{start_s}.000000Z",
        "status": {"status_code": "ERROR" if has_failed else "UNSET"},
        "attributes": spelled(attributes),
    }


def jaeger(id, parent, start_s, attributes, has_failed):
    tags = [
        {"key": key, "value": value} for key, value in (spelled(attributes) | {"error": has_failed}).items()
    ]
    span = {"traceID": "t", "spanID": id, "operationName": id, "startTime": (1790000000 + start_s) * 10**6}
    return {"data": [{"spans": [span | {"tags": tags, "references": [{"spanID": parent}]}]}]}


@pytest.mark.parametrize("write", [otlp, console, jaeger, lambda *span: {"spans": [console(*span)]}])
@pytest.mark.usefixtures("small_chunks")
def test_each_call_to_a_model_counts_once_among_the_spans(save, write):
    workload = build(trace=save([write(*span) for span in SPANS]))
    assert rows(workload) == [(0, 10, 5), (3, 20, 7)]
    assert all(words in workload.notes[-1] for words in ("5 of 7", "1 enclosed", "1 failed", "3 were spans"))


def call(t, tokens, hash_ids, **others):
    return {"t": t, "type": "n", "in": tokens, "out": 10, "hash_ids": hash_ids, "api_time": 2, **others}


def conversation(origin_s=0):
    helper = [call(origin_s, 9, [7, 8]), call(origin_s + 3, 13, [7, 8, 9])]
    requests = [
        call(0, 10, [1, 2]),
        {"t": 5, "type": "subagent", "requests": helper},
        call(14, 15, [1, 2, 3]),
    ]
    return {"id": "same", "block_size": 4, "hash_id_scope": "local", "requests": requests}


@pytest.mark.parametrize("origin_s", [0, 5])
def test_an_agent_waits_for_its_sub_agent(save, origin_s):
    # Each call took 2 s, and now takes 1 s. The pauses were 3, 1 and 4 s.
    run = simulate({"trace": save([conversation(origin_s)])})
    assert run.requests.arrival_s.tolist() == pytest.approx([0, 4, 6, 11])


def test_wekas_hash_ids_are_whole_blocks_of_one_conversation(save):
    workload = build(trace=save([conversation(), conversation()]))
    assert (len(set(workload.session_id)), reusable_tokens(workload)) == (2, 2 * (8 + 8))
    error = refusal(trace=save([conversation(), conversation() | {"block_size": 2}]))
    assert "one block size" in error.message
    assert "line 1" in refusal(trace=save([conversation() | {"requests": [call("soon", 1, [])]}])).place


def test_a_client_is_busy_until_its_agents_have_all_ended(save):
    agents = [{"t": 2, "requests": [call(2, 5, [], out=out)]} for out in (10, 30)]
    path = save([conversation() | {"requests": [call(0, 5, []), *agents]}] * 2)
    requests = simulate({"trace": path, "arrivals": ONE_CLIENT}).requests
    assert sorted(requests.arrival_s) == pytest.approx([0, 1, 1, 4, 5, 5])


def test_weka_totals(shared_data):
    workload = build(trace=shared_data / "traces/weka")
    assert (len(workload), workload.prompt_tokens.sum(), workload.output_tokens.sum()) == (
        73,
        4_292_250,
        46_599,
    )
    assert (workload.prompt_tokens.max(), (workload.follows < 0).sum()) == (134_608, 5)


def test_ok_is_no_error_and_llmperfs_codes_are(save):
    assert len(build(trace=save([row(0, error="OK"), row(1, error="timeout"), row(2, error_code=200)]))) == 2
    responses = [
        {"error_code": code, "error_msg": "", "number_input_tokens": 550, "number_output_tokens": out}
        for code, out in ((None, 150), (429, 1), (-1, 3))
    ]
    assert rows(build(trace=save(json.dumps(responses, indent=4)), arrivals="all_at_once")) == [(0, 550, 150)]


@pytest.fixture
def shards(tmp_path):
    folder = tmp_path / "shards"
    (folder / "later").mkdir(parents=True)
    (folder / "README.md").write_text("Notes")
    (folder / "1.csv").write_text("time,prompt_tokens,output_tokens,hash_ids\n2026-01-01 00:00:05,16,1,7\n")
    record = {"time": "2026-01-01 00:00:02", "prompt_tokens": 17, "output_tokens": 2, "hash_ids": [7, 8]}
    (folder / "later/2.jsonl").write_text(json.dumps(record))
    return folder


def test_a_folder_or_a_list_is_one_trace(shards):
    for trace in (shards, [shards / "later", shards / "1.csv"]):
        workload = build(trace=trace)
        assert (rows(workload), reusable_tokens(workload)) == ([(0, 17, 2), (3, 16, 1)], 16)
    assert "named twice" in refusal(trace=[shards, shards / "1.csv"]).message


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("time,prompt_tokens,output_tokens\n2026-01-01 00:00:09,x,1\n", "3.csv, line 2"),
        ("arrival_s,prompt_tokens,output_tokens\n0,1,1\n", "3.csv has the columns arrival_s"),
    ],
)
def test_a_fault_in_one_of_the_files_names_it(shards, text, words):
    (shards / "3.csv").write_text(text)
    assert words in str(refusal(trace=shards))


def test_a_folders_files_are_inputs_and_reach_an_executor(shards):
    experiment = {"cost_model": {"kind": "linear", "step_ms": 1}, "policies": {"p": "continuous"}}
    with ThreadPoolExecutor(1) as executor:
        results = simkit.run(experiment | {"workload": {"trace": shards}}, executor=executor)
    assert sorted(results.inputs) == [str(shards / "1.csv"), str(shards / "later/2.jsonl")]
    assert results.runs["p"].requests.prompt_tokens.tolist() == [17, 16]
