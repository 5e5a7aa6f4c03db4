import json

import pytest

from simkit.calibration.coverage import timeable, unrunnable
from simkit.core.specs.loading import MODELS
from tests.calibration.machines import SMALL_GRID
from tests.experiments.helpers import cli
from tests.models import TINY_CONFIG


@pytest.mark.parametrize(
    ("name", "lacking"),
    [
        ("gemma-3-27b", []),
        ("deepseek-v3.2", ["sparse latent attention (61 ", "indexer (61 "]),
        ("nemotron-3-nano-30b-a3b", ["Mamba (23 ", "experts without a gate (23 "]),
        ("gemma-4-31b", ["full attention with heads of another shape (10 "]),
    ],
)
def test_each_kind_that_cannot_be_timed_is_named_and_its_matrices_are_kept(name, lacking):
    timed, lines = timeable(MODELS[name])
    assert [line.removeprefix("Cannot time ").partition("of the")[0] for line in lines] == lacking
    assert not unrunnable(timed)
    shapes = [{(m.n, m.k) for m in model.matrices() if not m.is_routed} for model in (MODELS[name], timed)]
    assert shapes[0] <= shapes[1]


def test_a_hybrid_is_calibrated_with_a_statement_of_what_was_not_timed(tmp_path, monkeypatch):
    monkeypatch.setattr("simkit.calibration.fit.plot.plot_fit", lambda *arguments: None)
    mamba = {"mamba_num_heads": 8, "ssm_state_size": 16, "hybrid_override_pattern": "M*M-"}
    (tmp_path / "config.json").write_text(json.dumps(TINY_CONFIG | mamba))
    (tmp_path / "grid.yaml").write_text(json.dumps(SMALL_GRID))
    paths = ["--model", tmp_path, "--grid", tmp_path / "grid.yaml", "--out", tmp_path / "p.json"]
    result = cli("calibrate", "--device", "cpu", *map(str, paths))
    assert result.exit_code == 0, result.output
    assert "Cannot time Mamba (2 of the layers). Its matrices are timed." in " ".join(result.output.split())
