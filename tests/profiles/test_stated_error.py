"""Every run on a GPU preset states its error, or says that nothing like it was measured."""

import re
from pathlib import Path

import pytest

import simkit
from simkit.cost_models.fitted.constants import shipped_constants
from simkit.cost_models.fitted.errors import shipped_errors
from tests.helpers import rows


def results(**settings):
    base = {"model": "llama-3.1-8b", "hardware": "h100-sxm", "policies": {"p": "vllm"}}
    return simkit.run(base | {"workload": {"requests": rows((0, 100, 10))}} | settings)


def stated(**settings):
    return [note for note in results(**settings).runs["p"].notes if note.startswith("Accuracy: ")]


def test_a_measured_kind_of_run_gets_a_range_no_narrower_than_that_of_all_plain_runs():
    [note] = stated()
    tpot, ttft = (int(share) / 100 for share in re.findall(r"±(\d+)%", note))
    plain = shipped_errors().groups["plain"]
    assert tpot >= plain.tpot > 0
    assert ttft >= plain.ttft > 0


@pytest.mark.parametrize(
    ("settings", "unmeasured"),
    [
        ({"hardware": "l40s"}, "the l40s"),
        ({"hardware": {"gpu": "h100-sxm", "pipeline_parallel_size": 2}}, "pipeline stages"),
        ({"policies": {"p": "tgi"}}, "tgi"),
        ({"cost_model": {"kind": "roofline"}}, "roofline"),
        ({"cost_model": {"kind": "profile", "scale": 2}}, "cost_model.scale"),
        ({"cost_model": {"kind": "linear", "step_ms": 10}}, "linear"),
    ],
)
def test_what_was_never_measured_is_named_and_gets_no_range(settings, unmeasured):
    [note] = stated(**settings)
    assert "Nothing like this was measured" in note
    assert unmeasured in note.lower()
    assert "±" not in note


def test_a_run_without_a_gpu_claims_nothing():
    assert stated(hardware={}, cost_model={"kind": "linear", "step_ms": 10}) == []


def test_the_manual_lists_every_constant_with_its_value():
    page = (Path(__file__).parents[2] / "docs/accuracy.md").read_text(encoding="utf-8")
    assert [
        name for name, value in shipped_constants().items() if f"| `{name}` | {value:g} |" not in page
    ] == []
