"""The policies from papers, in `examples/`, against their papers' claims."""

import re
from pathlib import Path

import pytest

import simkit
from simkit.testing import check_policy

EXAMPLES = Path(__file__).parents[2] / "examples"
KINDS = {"vtc": "VTC", "mlfq": "SkipJoinMLFQ", "shedding": "Shedding"}


@pytest.mark.parametrize("name", KINDS)
def test_an_example_is_short_public_and_sound(name):
    source = (EXAMPLES / f"{name}.py").read_text()
    assert len(source.splitlines()) < 80
    assert set(re.findall(r"from (simkit\S*) import", source)) == {"simkit", "simkit.policies.parts"}
    options = {"seats": 3, "quantum": 4} if name == "mlfq" else {"seats": 5}
    check_policy(f"{EXAMPLES / name}.py:{KINDS[name]}", num_cases=20, serving_modes=True, **options)


def test_vtc_serves_backlogged_tenants_alike_where_first_come_serves_them_by_their_rates():
    runs, totals = simkit.run(EXAMPLES / "vtc.yaml").runs, {}
    for name, run in runs.items():
        service = run.service(1).query("5 <= start_s < 120")
        service = service.assign(total=service.prompt_tokens + 2 * service.output_tokens)
        totals[name] = service.pivot(index="start_s", columns="class", values="total").cumsum()
    # The paper's bound is 2 x 2 x the pool.
    assert (totals["vtc"].heavy - totals["vtc"].light).abs().max() <= 40_000
    assert totals["fcfs"].heavy.iloc[-1] / totals["fcfs"].light.iloc[-1] == pytest.approx(3, rel=0.15)
    assert runs["vtc"].summary["fairness"] > 0.999
    assert runs["fcfs"].summary["fairness"] == pytest.approx(4**2 / (2 * (1 + 3**2)), abs=0.02)


def test_mlfq_cuts_mean_latency_on_heavy_tails():
    mean_ms = simkit.run(EXAMPLES / "mlfq.yaml").summary.set_index("run").mean_e2el_ms
    assert mean_ms["mlfq"] < 0.7 * mean_ms["fcfs"]


def test_shedding_keeps_goodput_in_overload():
    summary = simkit.run(
        EXAMPLES / "shedding.yaml", overrides={"sweep": {"workload.arrivals.rate": [60]}}
    ).summary
    fcfs, shedding = summary.itertuples()
    assert shedding.request_goodput > 2 * fcfs.request_goodput
    assert shedding.shed == shedding.rejected > 0
