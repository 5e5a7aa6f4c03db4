"""`simkit calibrate` with faults at random points. Times come from a formula, so a fit can be judged."""

import json
import random
from math import prod

import pytest

import simkit
from simkit.calibration.fit.kernels import predict
from simkit.calibration.samples import KIND_NAMES, Decode, Heads, Matmul, Sample, Samples, read_samples
from simkit.calibration.sweep.bench import Visit
from simkit.calibration.sweep.order import sizes
from simkit.calibration.sweep.sweep import Sweep
from simkit.calibration.worker import Failure, Lost, OutOfTime
from simkit.cost_models.profile.format import Profile
from simkit.cost_models.profile.shipped import shipped_profile
from simkit.experiments import calibrating
from tests.calibration.machines import SMALL_GRID, pretend_gpu
from tests.calibration.test_commands import CONFIG, calibrate, experiment

NEEDED = ("matmul", "prefill", "decode")


class Stand:
    """In place of the worker. `fault` may raise, given the kernel and the count of visits before it."""

    def __init__(self):
        self.visited = []
        self.fault = lambda kernel, count: None

    def __call__(self, kernel):
        self.visited.append(kernel)
        self.fault(kernel, len(self.visited) - 1)
        return Visit(Sample(kernel, 1e-4 + 1e-6 * prod(sizes(kernel))))

    def close(self):
        pass

    def mend(self):
        self.__init__()


@pytest.fixture
def stand(monkeypatch, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    (tmp_path / "grid.yaml").write_text(json.dumps(SMALL_GRID))
    stand = Stand()
    monkeypatch.setattr(Sweep, "worker", lambda self, deadline: stand)
    monkeypatch.setattr("simkit.calibration.fit.plot.plot_fit", lambda *arguments: None)
    return stand


def timed(folder):
    return {sample.kernel for sample in read_samples(folder / "cpu.samples.jsonl").samples if sample.median_s}


@pytest.mark.parametrize("seed", range(12))
def test_any_faults_give_a_profile_or_name_what_is_missing_and_the_same_command_completes_it(
    stand, tmp_path, seed
):
    draw = random.Random(seed)
    rate, limit = (0.05, 0.2, 0.6)[seed % 3], (16, 30, 40, 999)[seed % 4]

    def fault(kernel, count):
        if count >= limit:
            raise OutOfTime
        if draw.random() < rate:
            raise draw.choice([Failure("RuntimeError: injected"), Lost("CUDA error: injected")])

    stand.fault = fault
    result, first = calibrate(tmp_path), timed(tmp_path)
    held = [name for name, _ in {(KIND_NAMES[type(kernel)], sizes(kernel)) for kernel in first}]
    if missing := [name for name in NEEDED if held.count(name) < 2]:
        assert result.exit_code == 1
        assert f"needs more samples of {', '.join(missing)}." in result.stderr
        assert not (tmp_path / "cpu.json").exists()
    else:
        assert result.exit_code == 0, result.output
        lacking = sum(lack.missing for lack in Profile.load(tmp_path / "cpu.json").lacks.values())
        run = simkit.run(experiment(tmp_path)).runs["chunked"]
        assert 0 < run.summary["mean_e2el_ms"] < 1000
        assert "unfinished calibration" in " ".join(run.notes)

    stand.mend()
    assert calibrate(tmp_path).exit_code == 0
    assert set(stand.visited) == timed(tmp_path) - first
    assert missing or lacking == len(stand.visited)
    profile = Profile.load(tmp_path / "cpu.json")
    assert not profile.lacks
    assert predict(profile, Matmul(16, 64, 64, "fp32")) == pytest.approx(116e-6, rel=0.01)


def test_a_kernel_that_always_loses_the_process_is_left_and_its_error_is_kept(stand, tmp_path):
    def fault(kernel, count):
        if KIND_NAMES[type(kernel)] == "mixed":
            raise Lost("CUDA error: misaligned address")

    stand.fault = fault
    result = calibrate(tmp_path)
    ((name, lack),) = Profile.load(tmp_path / "cpu.json").lacks.items()
    assert (name, lack.points, lack.missing, lack.failed) == ("mixed attention, fp32 KV", 4, 4, 3)
    assert lack.error == "CUDA error: misaligned address"
    assert result.stderr.count("misaligned address") == 1
    assert "The profile is unfinished" in result.stdout


def test_a_kernel_with_one_of_its_sizes_is_derived_and_not_drawn_through_that_point(stand, tmp_path):
    def fault(kernel, count):
        if getattr(kernel, "operation", "") == "rope" and kernel.tokens > 1:
            raise Failure("RuntimeError: injected")

    stand.fault = fault
    assert calibrate(tmp_path).exit_code == 0
    profile = Profile.load(tmp_path / "cpu.json")
    assert profile.notes[0] == "Derived from the bandwidth of matrix products: rope."
    assert profile.lacks["rope"].missing == 1


def test_a_dead_device_ends_the_sweep(stand, tmp_path):
    def fault(kernel, count):
        raise Lost("the process died (Segmentation fault)")

    stand.fault = fault
    result = calibrate(tmp_path)
    assert (result.exit_code, len(stand.visited)) == (1, 10)
    assert "losing its process 10 times in a row" in result.stderr


def test_an_estimate_comes_in_the_first_quarter(stand, tmp_path):
    line = next(line for line in calibrate(tmp_path).stderr.splitlines() if "s left" in line)
    assert int(line.split()[0]) <= len(stand.visited) / 4 + 1


def test_a_time_limit_before_any_timing_names_the_kernels(stand, tmp_path):
    result = calibrate(tmp_path, "--time-limit", 1e-9)
    assert (result.exit_code, stand.visited) == (1, [])
    assert "no matmul, prefill or decode was timed" in result.stderr


def test_a_gpu_with_only_padded_attention_stops_at_once_unless_told_to_go_on(stand, tmp_path, monkeypatch):
    monkeypatch.setattr("simkit.calibration.kernels.device.open_device", lambda *arguments: pretend_gpu())
    monkeypatch.setattr(calibrating, "choose_kernels", lambda rank, *arguments: rank)
    result = calibrate(tmp_path)
    assert (result.exit_code, stand.visited) == (2, [])
    assert "To get better" in result.stderr
    result = calibrate(tmp_path, "--allow-padded-attention")
    assert result.exit_code == 0, result.output
    assert "Against the shipped profile of a100-80gb" in result.stdout


def test_the_comparison_with_a_shipped_profile_shows_slow_uneven_decodes_apart(monkeypatch):
    monkeypatch.setenv("COLUMNS", "160")
    shipped, heads = shipped_profile("h100-sxm"), Heads(32, 8, 128, "bf16", "bf16")
    slower = {
        Matmul(64, 4096, 4096, "bf16"): 1.1,
        Decode(heads, 64, 64 * 4096, 4096): 1.0,
        Decode(heads, 64, 64 * 4096, 32768): 2.2,
    }
    samples = [Sample(kernel, ratio * predict(shipped, kernel)) for kernel, ratio in slower.items()]
    lines = [" ".join(line.split()) for line in calibrating.against_shipped(Samples(shipped.origin, samples))]
    assert "decodes, even 1 1.00 1.00 1.00 batch 64, kv_tokens 262,144, max_context 4,096" in lines
    assert "decodes, uneven 1 2.20 2.20 2.20 batch 64, kv_tokens 262,144, max_context 32,768" in lines
    assert "matmul bf16 1 1.10 1.10 1.10 m 64, n 4,096, k 4,096" in lines
