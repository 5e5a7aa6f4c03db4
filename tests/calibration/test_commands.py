import json
import sys
from unittest.mock import Mock

import pytest
import torch
import yaml
from typer.testing import CliRunner

from simkit.calibration.execution import executor
from simkit.calibration.execution.executor import TorchExecutor
from simkit.core.errors import InputError
from simkit.cost_models.profile.format import Profile
from simkit.experiments.cli import app
from simkit.experiments.config.experiment import plan
from simkit.experiments.validation.real import validate_real
from tests.calibration.machines import SMALL_GRID

CONFIG = {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 128,
    "max_position_embeddings": 512,
    "torch_dtype": "bfloat16",
}
POLICIES = {
    "static": {"kind": "static", "batch_size": 2},
    "dynamic": {"kind": "dynamic", "max_batch_size": 2, "max_wait_ms": 5},
    "continuous": {"kind": "continuous"},
    "chunked": {"kind": "chunked_prefill", "max_num_batched_tokens": 16},
}
without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")


def simkit(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


def calibrate(folder, *options):
    given = {"--model": folder / "config.json", "--out": folder / "cpu.json", "--grid": folder / "grid.yaml"}
    return simkit(
        "calibrate", *(word for pair in given.items() for word in pair), "--device", "cpu", *options
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With a tiny model, a small grid, and this CPU's profile for them."""
    folder = tmp_path_factory.mktemp("calibrated")
    (folder / "config.json").write_text(json.dumps(CONFIG))
    (folder / "grid.yaml").write_text(json.dumps(SMALL_GRID))
    result = calibrate(folder, "--threads", 1)
    assert result.exit_code == 0, result.output
    return folder


def experiment(folder, **changes):
    rows = [(20, 3), (9, 5)]
    return {
        "model": str(folder / "config.json"),
        "cost_model": {"kind": "profile", "path": str(folder / "cpu.json")},
        "workload": {"requests": [{"arrival_s": 0, "prompt_tokens": p, "output_tokens": o} for p, o in rows]},
        "policies": POLICIES,
        **changes,
    }


@pytest.fixture
def steps(monkeypatch):
    """The contexts and sizes of each step after the warm-up. Each is said to take 10 ms."""
    seen, execute = [], TorchExecutor.execute

    def spy(self, chunks, decodes):
        execute(self, chunks, decodes)
        if [*chunks, *decodes][0].request_id >= 0:
            seen.append(([work[1:] for work in chunks], [work.context for work in decodes]))
        return 0.01

    monkeypatch.setattr(TorchExecutor, "execute", spy)
    return seen


def test_calibrate_leaves_a_profile_its_samples_and_a_plot(folder):
    profile = Profile.load(folder / "cpu.json")
    assert profile.origin.software == {"torch": torch.__version__, "threads": "1"}
    assert profile.origin.attention_backend == "SDPA per sequence"
    assert list(profile.kernels.matmul) == ["fp32"]
    assert profile.measured_range.num_tokens == 16
    assert (folder / "cpu.png").read_bytes().startswith(b"\x89PNG")


def test_the_same_command_resumes_and_says_how_to_price_what_was_timed(folder, monkeypatch):
    monkeypatch.setattr("simkit.calibration.fit.plot.plot_fit", lambda *arguments: None)
    before = (folder / "cpu.samples.jsonl").read_text()
    result = calibrate(folder, "--threads", 1)
    assert "Resuming" in result.stderr
    assert (folder / "cpu.samples.jsonl").read_text() == before
    advice = yaml.safe_load(result.stdout.partition("experiment:")[2])
    assert plan(experiment(folder, **advice)).runs[0].scenario().pools[0].deployment.model.dtype == "fp32"


@pytest.mark.parametrize(("dtype", "executed"), [("auto", "fp32"), ("bf16", "bf16")])
def test_a_cpu_executes_the_type_that_was_timed_unless_one_is_named(folder, monkeypatch, dtype, executed):
    loaded, load = [], executor.load_decoder
    monkeypatch.setattr(executor, "load_decoder", lambda rank: loaded.append(rank.model.dtype) or load(rank))
    validate_real(plan(experiment(folder, model={"name": str(folder / "config.json"), "dtype": dtype})))
    assert loaded == [executed]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        pytest.param(["--device", "cuda"], "--device cpu", marks=without_gpu),
        (["--device", "tpu"], "--device: 'tpu' is not a device"),
        (["--model", "lama-3.1-8b"], "--model: unknown model"),
        (["--dtype", "fp9"], "--dtype: should be"),
        (["--dtype", "int4"], "--dtype: torch has no kernel"),
        (["--tensor-parallel-size", 3], "--tensor-parallel-size: the 4 attention heads"),
        (["--gpu", "h101"], "--gpu: unknown GPU"),
        (["--gpu", "h100-sxm"], "--gpu: the device is a CPU"),
        (["--out", "profile.png"], "--out: profile.png is not a .json file"),
        (["--time-limit", "nan"], "--time-limit: nan is no time"),
        (["--grid", "absent.yaml"], "cannot read absent.yaml"),
    ],
)
def test_bad_options_are_named(folder, options, message):
    result = calibrate(folder, *options)
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("point_ms: 1\nnum_token: [1]", "line 2: num_token: unknown key. Did you mean 'num_tokens'"),
        ("decode_seqs:\n  - 1\n  - 0", "line 3: decode_seqs.1: should be greater than or equal to 1"),
        ("[1, 2]", "a grid is lines such as"),
        ("point_ms: 1\nmax_kv_tokens: 8", "line 2: max_kv_tokens: this leaves out every batch of decodes"),
    ],
)
def test_a_bad_grid_is_refused_with_its_line(folder, tmp_path, text, message):
    (tmp_path / "grid.yaml").write_text(text)
    result = calibrate(folder, "--grid", tmp_path / "grid.yaml")
    assert result.exit_code == 2
    assert message in result.stderr


def test_a_missing_or_old_torch_is_explained(folder, monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.9.1+cu128")
    assert "torch 2.9.1+cu128 is too old" in calibrate(folder).stderr
    monkeypatch.setitem(sys.modules, "torch", None)
    result = calibrate(folder)
    assert result.exit_code == 2
    assert "pip install 'torch>=2.11'" in result.stderr
    with pytest.raises(InputError, match="needs torch"):
        validate_real(plan(experiment(folder)))


def test_validate_gives_signed_errors_and_a_plot(folder, tmp_path, drawn_points):
    (tmp_path / "check.yaml").write_text(json.dumps(experiment(folder)))
    result = simkit("validate", tmp_path / "check.yaml", "--out", tmp_path, "--json")
    assert result.exit_code == 0, result.output
    errors = [error for error in json.loads(result.stdout) if error["metric"] == "mean_e2el_ms"]
    assert [error["case"] for error in errors] == list(POLICIES)
    assert "fair comparison" not in result.stderr
    assert (tmp_path / "errors.png").exists()
    expected = [error["simulated"] / error["measured"] - 1 for error in errors]
    assert [error["error"] for error in errors] == pytest.approx(expected)
    assert {error["error"] for error in errors} <= {x for x, _ in drawn_points[0]}


@pytest.mark.parametrize("fault", [KeyboardInterrupt, RuntimeError("CUDA error: an illegal memory access")])
def test_a_validation_that_is_cut_short_keeps_the_runs_that_finished(folder, tmp_path, monkeypatch, fault):
    monkeypatch.setattr(TorchExecutor, "close", Mock(side_effect=[None, None, fault]))
    (tmp_path / "check.yaml").write_text(json.dumps(experiment(folder)))
    result = simkit("validate", tmp_path / "check.yaml", "--out", tmp_path, "--no-plots")
    assert result.exit_code == 1
    assert "did not finish: continuous, chunked" in " ".join(result.stdout.split())
    cases = {error["case"] for error in json.loads((tmp_path / "errors.json").read_text())}
    assert cases == {"static", "dynamic"}


def test_a_lockstep_batch_executes_its_padding_and_finished_slots(folder, steps):
    comparison = validate_real(plan(experiment(folder, policies={"static": POLICIES["static"]})))
    assert steps == [([(0, 20), (0, 20)], []), *(([], [context] * 2) for context in range(20, 24))]
    assert comparison.requests["static"][0]["e2el_ms"].tolist() == pytest.approx([50, 50])


def test_measured_times_advance_the_clock(folder, steps):
    cost_model = {"kind": "linear", "step_ms": 12}
    settings = experiment(folder, policies={"chunked": POLICIES["chunked"]}, cost_model=cost_model)
    comparison = validate_real(plan(settings), "cpu")
    assert steps[:3] == [([(0, 16)], []), ([(16, 4), (0, 9)], []), ([], [20, 9])]
    assert comparison.error("chunked", "mean_e2el_ms") == pytest.approx(0.2)
    assert "not a profile of this machine" in comparison.notes[0]


@pytest.mark.parametrize(
    ("policy", "kv_cache"),
    [
        ({"kind": "continuous", "preemption": "swap"}, {"num_blocks": 5}),
        ({"kind": "chunked_prefill"}, {"num_blocks": 5}),
        ({"kind": "continuous", "max_num_seqs": 1}, {"enable_prefix_caching": True}),
    ],
)
def test_evictions_and_cache_hits_are_executed(folder, steps, policy, kv_cache):
    row = {"arrival_s": 0, "prompt_tokens": 30, "output_tokens": 10, "hash_ids": [1, 2]}
    workload = {"requests": [row, row], "hash_block_size": 16}
    comparison = validate_real(
        plan(experiment(folder, policies={"p": policy}, kv_cache=kv_cache, workload=workload))
    )
    real = comparison.requests["p"][0]
    assert real["generated_tokens"].tolist() == [10, 10]
    chunks = [chunk for step_chunks, _ in steps for chunk in step_chunks]
    if "num_blocks" in kv_cache:
        assert real["preemptions"].sum() == 1
        assert len(chunks) == (2 if "preemption" in policy else 3)
    else:
        assert chunks == [(0, 30), (16, 14)]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fleet": {"replicas": 2}}, "fleet: real execution has one device"),
        ({"hardware": {"tensor_parallel_size": 2}}, "tensor_parallel_size: real execution has one device"),
        (
            {"model": None, "cost_model": {"kind": "linear", "step_ms": 1}},
            "model: real execution needs a model",
        ),
        pytest.param({"hardware": "h100-sxm", "cost_model": None}, "finds none here", marks=without_gpu),
    ],
)
def test_what_cannot_be_executed_is_refused(folder, changes, message):
    with pytest.raises(InputError, match=message):
        validate_real(plan(experiment(folder, **changes)))
