import pytest

import simkit
from simkit.experiments.report.build import write_report

LABELS = ["<script>alert(1)</script>", "$x_$", "=1+1", "../up", "_hidden", "[red]\x1b[31m"]


@pytest.fixture(scope="session")
def simulate():
    """Rows are (arrival_s, prompt_tokens, output_tokens). Steps take 20 ms + 0.05 ms per prompt token."""

    def simulate(rows, policies, out=None, **settings):
        requests = [
            dict(zip(("arrival_s", "prompt_tokens", "output_tokens"), row, strict=True)) for row in rows
        ]
        experiment = {
            "cost_model": {"kind": "linear", "step_ms": 20, "prefill_token_ms": 0.05},
            "workload": {"requests": requests},
            "policies": policies,
        }
        return simkit.run(experiment | settings, out=out, plots=False)

    return simulate


@pytest.fixture(scope="session")
def long_prompt():
    """Eight requests decode, and a 6,000-token prompt arrives during the step that ends at 1.0004 s."""
    return [(0, 1, 100)] * 8 + [(0.99, 6000, 10)]


@pytest.fixture(scope="session")
def straggler():
    return [(0, 100, 50), (0, 100, 50), (0, 100, 50), (0, 400, 500)]


@pytest.fixture(scope="session")
def odd_labels(simulate, long_prompt, tmp_path_factory):
    """A results folder, with its report, whose policies have labels that are code somewhere."""
    folder = tmp_path_factory.mktemp("odd") / "results"
    policies = {label: {"kind": "continuous"} for label in LABELS} | {LABELS[0]: {"kind": "static"}}
    results = simulate(long_prompt, policies, out=folder, name="<i>name</i>", report={"plots": "all"})
    assert write_report(results, folder) == []
    return folder
