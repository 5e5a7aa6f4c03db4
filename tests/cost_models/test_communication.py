"""Traffic between GPUs, worked by hand, and what both cost models make of the serving modes."""

from dataclasses import replace
from functools import partial

import pytest

import simkit
from simkit.core.deployment import Deployment
from simkit.core.specs.gpu import GPU
from simkit.core.specs.presets import GPUS, MODELS
from simkit.core.specs.speculation import Speculation
from simkit.core.specs.work import rank_work
from simkit.cost_models.communication import Communication, data_sheet_all_reduce
from simkit.cost_models.profile import Profiled
from simkit.cost_models.roofline import Roofline

DENSE, MIXTURE = MODELS["llama-3.1-8b"], MODELS["qwen3-30b-a3b"]
ROUND = GPU(
    memory_gib=80,
    bandwidth_gb_per_s=1000,
    bf16_tflops=100,
    link_gb_per_s=100,
    link_latency_us=5,
    node_link_gb_per_s=10,
)
both = pytest.mark.parametrize("costs", [Roofline(), Profiled()], ids=["roofline", "profile"])


def traffic(model, **sizes):
    deployment = Deployment(model, ROUND, **sizes)
    in_node = partial(data_sheet_all_reduce, ROUND, efficiency=1.0)
    return Communication(deployment, ROUND, rank_work(model, *deployment.split), in_node, 1.0)


def test_stages_send_the_hidden_state_and_residual_over_the_link_between_them():
    size = 2 * 1000 * 4096 * 2
    assert traffic(DENSE, pipeline_parallel_size=2).step_s(1000) == pytest.approx(10e-6 + size / 100e9)
    # Of three boundaries, the middle one lies between nodes.
    apart = traffic(DENSE, pipeline_parallel_size=4, gpus_per_node=2)
    assert apart.step_s(1000) == pytest.approx(2 * (10e-6 + size / 100e9) + 20e-6 + size / 10e9)


def test_ranks_gather_and_scatter_tokens_in_each_layer_of_experts():
    sent = 2 * 3 / 4 * 1000 * 2048 * 2
    ranks = traffic(MIXTURE, data_parallel_size=4, expert_parallel_size=4)
    assert ranks.step_s(1000) == ranks.experts_s(1000) == pytest.approx(48 * (10e-6 + sent / 100e9))
    assert traffic(DENSE, data_parallel_size=4).step_s(1000) == 0
    assert traffic(MIXTURE, tensor_parallel_size=4, expert_parallel_size=4).experts_s(1000) == 0


def test_all_to_all_sends_a_token_only_to_the_groups_that_hold_its_experts():
    gathered = traffic(MIXTURE, data_parallel_size=32)
    dealt = traffic(MIXTURE, data_parallel_size=32, expert_parallel_size=32)
    growth = [each.experts_s(2000) - each.experts_s(1000) for each in (dealt, gathered)]
    assert growth[0] / growth[1] == pytest.approx(1 - (31 / 32) ** 8)


@both
def test_the_experts_are_part_of_a_ranks_price_and_cost_more_between_nodes(costs):
    deployment = Deployment(MIXTURE, GPUS["h100-sxm"], data_parallel_size=8, expert_parallel_size=8)
    near, far = costs.bind(deployment), costs.bind(replace(deployment, gpus_per_node=2))
    for count in (1, 100, 5000):
        assert 0 < near.experts_s(count) < near.tokens_s(count) + near.all_reduce_s(count)
        extra_s = far.all_reduce_s(count) - near.all_reduce_s(count)
        assert far.experts_s(count) - near.experts_s(count) == pytest.approx(extra_s)
        assert extra_s > 0


def test_graphs_are_captured_for_a_full_batch_with_its_drafts():
    deployment = Deployment(max_num_seqs=5, speculation=Speculation("ngram", (0.5, 0.25)))
    assert deployment.graph_sizes == (1, 2, 4, 8, 15, 16, 24)


def speed_up(costs, model, hardware, kind, drafts, rate, concurrency=1):
    speculative = {"method": "eagle", "num_speculative_tokens": drafts, "acceptance_rate": rate}
    plain, drafting = simkit.run(
        {
            "model": model,
            "hardware": hardware,
            "cost_model": {"kind": "roofline" if isinstance(costs, Roofline) else "profile"},
            "workload": {
                "num_requests": 4 * concurrency,
                "prompt_tokens": 80,
                "output_tokens": 256,
                "max_tokens": "exact",
                "arrivals": {"kind": "closed_loop", "concurrency": concurrency},
            },
            "policies": {"plain": {"kind": kind}, "drafting": {"kind": kind, "speculative": speculative}},
        }
    ).rows
    return plain["mean_tpot_ms"] / drafting["mean_tpot_ms"], drafting["mean_acceptance_length"]


@both
def test_speculation_pays_for_a_lone_request_and_far_less_at_saturation(costs):
    alone, length = speed_up(costs, "llama-3.1-8b", "h100-sxm", "vllm", 2, 0.5677)
    crowded, _ = speed_up(costs, "llama-3.1-8b", "h100-sxm", "vllm", 2, 0.5677, concurrency=256)
    assert 1.28 < alone < length
    assert crowded - 1 < (alone - 1) / 2


@both
def test_verifying_touches_more_experts(costs):
    hardware = {"gpu": "h100-sxm", "tensor_parallel_size": 2}
    gain, length = speed_up(costs, "qwen3-30b-a3b", hardware, "sglang", 3, 0.4945, concurrency=4)
    assert gain < 0.75 * length
