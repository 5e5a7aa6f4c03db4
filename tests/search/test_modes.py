"""Each search's answer holds when it is run, under every way of serving."""

import pytest

import simkit
from tests.search.cases import one_seat

SPECULATIVE = {"method": "ngram", "num_speculative_tokens": 3, "acceptance_rate": 1}
ONE_SEAT = {"policy.max_num_seqs": [1], "speculative.num_speculative_tokens": [3]}
# A request takes five steps of 100 ms, so a seat serves two a second. Then the GPUs of a replica.
MODES = {
    "speculation": ({"speculative": SPECULATIVE}, 5, 1),  # One step verifies all four decodes.
    # Ranks start on each other's steps, so the two take turns at best every third step.
    "ranks": ({"hardware": {"data_parallel_size": 2}}, 10 / 3, 2),
    "stages": ({"hardware": {"pipeline_parallel_size": 2}}, 2, 2),
}


def experiment(mode, **tune):
    changes = MODES[mode][0]
    ranges = {
        key: values for key, values in ONE_SEAT.items() if key.partition(".")[0] in ("policy", *changes)
    }
    tree = one_seat({"max_e2el_ms": 600}, 150, tune={"ranges": ranges, **tune}, **changes)
    return tree | {"workload": tree["workload"] | {"output_tokens": 5}}


@pytest.mark.parametrize("mode", MODES)
def test_capacity_tune_and_plan_by_hand(mode):
    _, rate, gpus = MODES[mode]
    for search in (simkit.capacity, simkit.tune):
        [row] = search(experiment(mode)).rows
        assert (row["max_rate"], row["gpus"]) == (pytest.approx(rate, rel=0.04), gpus)
    found = simkit.plan(experiment(mode, target_load=2.5 * rate))
    assert found.rows[0]["gpus"] == 3 * gpus
    assert simkit.run(found.tuned).rows[0]["meets_slo"]


@pytest.mark.parametrize("mode", MODES)
def test_advice_gives_its_figures_when_run(mode):
    overloaded = {"workload.arrivals.rate": 1.5 * MODES[mode][1], "slo.max_e2el_ms": 700}
    first = simkit.advise(experiment(mode), overrides=overloaded).iloc[0]
    [row] = simkit.run(experiment(mode), overrides=overloaded | first["overrides"]).rows
    assert row["meets_slo"]
    assert (row["max_e2el_ms"], row["gpus"]) == (first["max_e2el_ms"], MODES[mode][2])
