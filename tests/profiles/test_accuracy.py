"""The shipped profiles and `kind: vllm` against real vLLM runs."""

import pytest

from benchmarks.accuracy import per_request_run, sweep


@pytest.mark.parametrize(
    ("gpu", "published"), [("rtx-4090", (65_486, 32.45, 86_608)), ("rtx-pro-6000", (7_120, 32.46, 28_224))]
)
def test_per_request_runs(shared_data, gpu, published):
    errors = {error.metric: error for error in per_request_run(shared_data, gpu).errors}
    for latency, bound, mean_ms in zip(("ttft", "tpot", "e2el"), (0.10, 0.04, 0.05), published, strict=True):
        assert errors[f"mean_{latency}_ms"].measured == pytest.approx(mean_ms, rel=2e-4)
        assert abs(errors[f"mean_{latency}_ms"].relative) <= bound
        assert abs(errors[f"p99_{latency}_ms"].relative) <= bound


def test_h100_sweep(shared_data):
    comparison = sweep(shared_data, osl=1024)
    assert len(comparison.cases) == 30
    assert comparison.mean_absolute("mean_tpot_ms") <= 0.08
    assert comparison.mean_absolute("mean_ttft_ms") <= 0.25
