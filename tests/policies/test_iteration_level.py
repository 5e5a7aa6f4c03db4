"""`continuous`, `chunked_prefill` and `vllm`, worked by hand. By default a step takes a second."""

import pytest

import simkit
from tests.helpers import run, schedule

COSTS = {"kind": "linear", "step_ms": 20, "prefill_token_ms": 0.05}
EIGHT_AND_A_LONG_ONE = [(0, 1, 100)] * 8 + [(0.1, 6000, 5)]
CONTINUOUS = {"kind": "continuous"}


def chunked(budget, **options):
    return {"kind": "chunked_prefill", "max_num_batched_tokens": budget, **options}


def grants(policy, requests, **more):
    return [granted for _, granted, _ in schedule(policy, requests, **more)[1]]


@pytest.mark.parametrize(("policy", "gap_ms"), [(CONTINUOUS, 320), (chunked(512), 45.2)])
def test_a_long_prompt_stalls_the_running_and_is_blamed(policy, gap_ms):
    eight = run(policy, EIGHT_AND_A_LONG_ONE, cost_model=COSTS).requests[:8]
    assert eight.max_itl_ms.tolist() == pytest.approx([gap_ms] * 8)
    assert eight.why_others_prefill_s.tolist() == pytest.approx([0.3 + 7 * 0.00005] * 8)
    assert eight.blocker_id.tolist() == [8] * 8


def test_prefill_first_puts_the_prompt_between_two_decodes():
    eight = run({**CONTINUOUS, "prefill_first": True}, EIGHT_AND_A_LONG_ONE, cost_model=COSTS).requests[:8]
    assert eight.max_itl_ms.tolist() == pytest.approx([320 + 20] * 8)


def test_chunks_are_sized_to_a_step_time():
    result = run(chunked(8192, step_budget_ms=30), EIGHT_AND_A_LONG_ONE, cost_model=COSTS)
    assert result.steps.prefill_tokens.max() == 200
    assert result.summary["max_itl_ms"] == pytest.approx(30)
    with pytest.raises(simkit.InputError, match="step_budget_ms"):
        run(chunked(8192, step_budget_ms=10), EIGHT_AND_A_LONG_ONE, cost_model=COSTS)


def test_only_a_cap_or_starting_new_prompts_rescues_a_short_prompt():
    def ttft_ms(**options):
        return run(
            chunked(2048, **options), [(0, 60_000, 1), (0.01, 100, 1)], cost_model=COSTS
        ).requests.ttft_ms[1]

    assert ttft_ms() == pytest.approx(30 * 20 + 60_100 * 0.05 - 10)
    assert ttft_ms(long_prefill_token_threshold=1024) == pytest.approx(2 * 20 + 2148 * 0.05 - 10)
    assert ttft_ms(prefill_order="new_first") == pytest.approx(2 * 20 + 4096 * 0.05 - 10)


def test_decodes_go_first_and_count_against_the_budget():
    assert grants(chunked(4), [(0, 2, 3), (0, 7, 1)]) == [
        [[0, 2], [1, 2]],
        [[0, 1], [1, 3]],
        [[0, 1], [1, 2]],
    ]


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ("fcfs", [1, 2, 3]),
        ("priority", [2, 1, 3]),
        ("earliest_deadline", [3, 2, 1]),
        ("shortest_first", [2, 3, 1]),
    ],
)
def test_queue_orders(order, expected):
    requests = [
        (0, 1, 1),
        (0.1, 1, 900, {"priority": 1}),
        (0.2, 1, 1, {"priority": 0, "deadline_ms": 5000}),
        (0.3, 1, 30, {"priority": 1, "deadline_ms": 4000}),
    ]
    result = run({**CONTINUOUS, "max_num_seqs": 1, "order": order}, requests)
    assert result.requests.sort_values("first_token_s").id.tolist() == [0, *expected]


def test_shortest_first_loses_its_edge_as_predictions_worsen():
    requests = [(0, 1, 1 + 37 * i % 100) for i in range(200)]

    def mean_e2el_ms(error):
        policy = {**CONTINUOUS, "max_num_seqs": 1, "order": "shortest_first", "prediction_error": error}
        return run(policy, requests).summary["mean_e2el_ms"]

    lengths = sorted(output for _, _, output in requests)
    assert mean_e2el_ms(0) == pytest.approx(sum((200 - i) * n for i, n in enumerate(lengths)) / 200 * 1e3)
    assert mean_e2el_ms(0) < mean_e2el_ms(0.5) < mean_e2el_ms(3)


def test_the_window_holds_only_an_idle_engine_and_only_until_its_seats_fill():
    policy = {**CONTINUOUS, "max_wait_ms": 5000, "max_num_seqs": 3}
    requests = run(policy, [(0, 1, 4), (6.5, 1, 1), (20, 1, 1), (21, 1, 1), (22, 1, 1)]).requests
    assert requests.first_token_s.tolist() == [6, 8, 23, 23, 23]
    assert requests.why_queue_window_s.tolist() == [5, 0, 2, 1, 0]


def test_more_seats_trade_queueing_for_tpot_until_they_stop_binding():
    costs = {"kind": "linear", "step_ms": 10, "decode_seq_ms": 1}
    few, more, enough, plenty = (
        run({**CONTINUOUS, "max_num_seqs": seats}, [(0, 1, 20)] * 16, cost_model=costs).summary
        for seats in (2, 8, 16, 64)
    )
    assert [s["mean_tpot_ms"] for s in (few, more, enough, plenty)] == [12, 18, 26, 26]
    assert few["mean_ttft_ms"] > more["mean_ttft_ms"] > enough["mean_ttft_ms"] == plenty["mean_ttft_ms"]


@pytest.mark.parametrize(("max_tokens", "slots", "second_starts_s"), [("exact", 2, 4), (10, 3, 4)])
def test_async_scheduling_wastes_a_decode_on_an_unforeseen_end(max_tokens, slots, second_starts_s):
    """The third token is planned at 1 and ends at 3. The plan at 2 cannot know that it is the last."""
    result = run({"kind": "vllm", "max_num_seqs": 1}, [(0, 4, 3), (0, 4, 1)], {"max_tokens": max_tokens})
    steps, is_foreseen = result.steps, max_tokens == "exact"
    first_requests = steps[steps.start_s < second_starts_s - is_foreseen]
    assert (first_requests.decode_seqs * first_requests.num_steps).sum() == slots
    assert result.requests.finish_s.tolist() == [3, 4 if is_foreseen else 5]
    assert result.requests.generated_tokens.tolist() == [3, 1]
    assert result.summary["slot_efficiency"] == (1 if is_foreseen else 4 / 6)


class Hosted(simkit.CostModel):
    needs_hardware = False
    host_ms: float

    def tokens_s(self, num_tokens):
        return 0.010

    def host_s(self, num_seqs):
        return self.host_ms / 1e3


@pytest.mark.parametrize(("is_async", "host_ms", "tpot_ms"), [(False, 4, 14), (True, 4, 10), (True, 25, 25)])
def test_async_scheduling_overlaps_host_and_gpu(is_async, host_ms, tpot_ms):
    costs = {"kind": Hosted, "host_ms": host_ms}
    request = run(
        {"kind": "vllm", "async_scheduling": is_async}, [(0, 4, 50)], cost_model=costs
    ).requests.iloc[0]
    assert (request.ttft_ms, request.tpot_ms) == pytest.approx((10 + host_ms, tpot_ms))


@pytest.mark.parametrize(
    ("gpu", "budget", "seats"),
    [("a100-80gb", 2048, 256), ("l40s", 2048, 256), ("h100-sxm", 8192, 1024), ("b200", 16384, 1024)],
)
def test_vllms_defaults_depend_on_the_gpu(gpu, budget, seats):
    steps = run({"kind": "vllm"}, [(0, 20, 200)] * 1100, model="smollm2-135m", hardware=gpu).steps
    assert (steps.prefill_tokens[0], steps.running.max()) == (budget, seats)


@pytest.mark.parametrize(
    "options",
    [
        {"max_num_batched_tokens": 64, "max_num_seqs": 128},
        {"max_num_batched_tokens": 512, "enable_chunked_prefill": False},
        {"long_prefill_token_threshold": 2000},
        {"watermark": 1.5},
        {"batch_size": 4},
    ],
)
def test_what_vllm_refuses_is_refused(options):
    with pytest.raises(simkit.InputError, match=next(iter(options))):
        run({"kind": "vllm", **options}, [(0, 1, 1)], max_model_len=1024)


@pytest.mark.parametrize(("max_model_len", "is_warned"), [(640, False), (641, True)])
def test_a_pool_that_vllm_would_not_start_with_is_noted(max_model_len, is_warned):
    notes = run({"kind": "vllm"}, [(0, 1, 1)], kv_cache={"num_blocks": 10}, max_model_len=max_model_len).notes
    assert any("would not start" in note for note in notes) == is_warned
