import time
from dataclasses import replace
from itertools import islice

import pytest
import torch

from simkit.calibration.fit.profile import family
from simkit.calibration.kernels import graphs
from simkit.calibration.kernels.batch import Span
from simkit.calibration.kernels.device import open_device
from simkit.calibration.kernels.rank import open_rank
from simkit.calibration.samples import (
    KIND_NAMES,
    Decode,
    Elementwise,
    Head,
    Matmul,
    Mixed,
    Prefill,
    read_samples,
)
from simkit.calibration.sweep import probes
from simkit.calibration.sweep.buffers import Buffers
from simkit.calibration.sweep.grid import Grid
from simkit.calibration.sweep.order import Forecast
from simkit.calibration.sweep.points import list_points
from simkit.calibration.sweep.presets import recognise
from simkit.calibration.sweep.sweep import Sweep
from simkit.calibration.sweep.timing import Probe, Timer
from simkit.core.errors import InputError
from simkit.core.specs.loading import GPUS, MODELS
from tests.calibration.machines import CPU, SMALL_GRID, TINY, attending, pretend_gpu, tiny_rank
from tests.models import Mixture

GRID = Grid.parse(SMALL_GRID)


def finished(*arguments, **options):
    sweep = Sweep(*arguments, **options)
    return sweep, list(sweep.run())


def test_a_sweep_covers_every_kernel_that_one_device_can_time(tmp_path):
    sweep, timed = finished(tiny_rank(experts=Mixture(2, 4, 2, 32)), GRID, tmp_path / "s.jsonl")
    assert {type(sample.kernel) for sample in timed} == {
        k for k, n in KIND_NAMES.items() if n != "all_reduce"
    }
    assert all(sample.median_s > 0 for sample in timed)
    assert any(k.max_context * k.batch > k.kv_tokens for k, _ in sweep.samples.timed(Decode))
    assert read_samples(tmp_path / "s.jsonl") == sweep.samples


def test_the_first_tenth_of_a_gpus_sweep_spans_every_kernel():
    rank = open_rank(MODELS["llama-3.1-8b"], 1, CPU)
    points = list_points(rank.model, 1, rank.heads, Grid())
    early = points[: len(points) // 10]
    assert set(map(family, early)) == set(map(family, points))
    products = {(k.n, k.k, k.m) for k in early if isinstance(k, Matmul)}
    shapes = [(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336)]
    assert products >= {(*shape, m) for shape in shapes for m in (1, 16384)}
    assert max(k.max_context for k in early if isinstance(k, Decode)) >= 16384
    assert max(k.context for k in early if isinstance(k, Prefill)) == 65536


def test_the_estimate_follows_the_work_and_forgets_the_cost_of_starting():
    forecast = Forecast()
    for tokens, wall_s in [(1, 30.0), (101, 0.2), (1001, 2.0)]:
        forecast.add(Matmul(tokens, 8, 8, "fp32"), wall_s)
    assert forecast.seconds([Matmul(m, 8, 8, "fp32") for m in (2, 551)]) == pytest.approx(0.2 + 1.1)


def test_shapes_are_one_ranks():
    rank = open_rank(MODELS["llama-3.1-70b"], 4, CPU)
    points = list_points(rank.model, 4, rank.heads, GRID)
    assert (rank.heads.num_heads, rank.heads.num_kv_heads) == (16, 2)
    matrices = {(point.n, point.k) for point in points if isinstance(point, Matmul)}
    assert matrices == {(2560, 8192), (8192, 2048), (14336, 8192), (8192, 7168)}
    assert {point.vocab_size for point in points if isinstance(point, Head)} == {128256 // 4}


def test_a_probe_attends_to_what_its_sample_says():
    rank, seen = tiny_rank(), []
    spied = attending(rank, lambda queries, keys, values, group: seen.append(group.spans) or queries)
    kernel = Mixed(
        Prefill(rank.heads, chunk=8, context=20), Decode(rank.heads, 3, kv_tokens=61, max_context=40)
    )
    probes.Probes(spied, Buffers(CPU)).build(kernel).calls[0]()
    assert seen == [[Span(0, 20, 8)], [Span(28, 39, 1), Span(68, 9, 1), Span(78, 10, 1)]]


def test_an_interrupted_sweep_resumes(tmp_path):
    path = tmp_path / "s.jsonl"
    first = list(islice(Sweep(tiny_rank(), GRID, path).run(), 9))
    with path.open("a") as file:
        file.write('{"kind": "matm')
    sweep, rest = finished(tiny_rank(), GRID, path)
    assert sweep.moved_to is None
    assert [sample.kernel for sample in first + rest] == sweep.points
    assert read_samples(path).samples == first + rest


def test_several_passes_give_each_point_its_median_visit_across_an_interruption(tmp_path, monkeypatch):
    grid, path = GRID.model_copy(update={"passes": 3}), tmp_path / "s.jsonl"
    sweep = Sweep(tiny_rank(), grid, path)
    times = iter([seconds for seconds in (2.0, 9.0, 1.0) for _ in sweep.points])
    monkeypatch.setattr(Timer, "measure", lambda self, probe: (next(times), 0.5))
    list(islice(sweep.run(), len(sweep.points) + 5))
    sweep = Sweep(tiny_rank(), grid, path)
    assert sweep.num_done == len(sweep.points) + 5
    assert len(list(sweep.run())) == 2 * len(sweep.points) - 5
    assert {(sample.median_s, sample.spread_s) for sample in sweep.samples.samples} == {(2.0, 5.5 - 1.5)}
    assert "spread by 200%" in sweep.notes[0]


@pytest.mark.parametrize(
    "change",
    [
        {"rank": tiny_rank(replace(CPU, name="Another CPU"))},
        {"rank": tiny_rank(replace(CPU, threads=2))},
        {"rank": open_rank(TINY, 2, CPU)},
        {"rank": open_rank(TINY.with_dtypes("bf16"), 1, CPU)},
        {"grid": GRID.model_copy(update={"point_ms": 1})},
        {"fresh": True},
    ],
)
def test_samples_of_another_device_or_settings_are_kept_but_not_used(tmp_path, change):
    settings = {"rank": tiny_rank(), "grid": GRID, "path": tmp_path / "s.jsonl"}
    earlier = list(islice(Sweep(**settings).run(), 2))
    sweep = Sweep(**settings | change)
    assert sweep.samples.samples == []
    assert read_samples(sweep.moved_to).samples == earlier


def test_a_point_that_runs_out_of_memory_is_recorded_and_skipped(tmp_path, monkeypatch):
    build = probes.Probes.build

    def build_within_memory(self, kernel):
        if isinstance(kernel, Head):
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return build(self, kernel)

    monkeypatch.setattr(probes.Probes, "build", build_within_memory)
    grid = GRID.model_copy(update={"chunk_contexts": (0, 1 << 24)})
    finished(tiny_rank(), grid, tmp_path / "s.jsonl")
    for sample in read_samples(tmp_path / "s.jsonl").samples:
        is_too_large = isinstance(sample.kernel, Head) or getattr(sample.kernel, "context", 0) > 0
        assert (sample.median_s is None) == is_too_large


def test_other_failures_are_not_taken_for_lack_of_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(probes.Probes, "build", lambda self, kernel: torch.ones(2) @ torch.ones(3))
    sweep, _ = finished(tiny_rank(), GRID, tmp_path / "s.jsonl")
    saved = read_samples(tmp_path / "s.jsonl").samples
    assert len(saved) == len(sweep.points)
    assert all("RuntimeError: inconsistent tensor size" in s.error and not s.lacked_memory for s in saved)


def test_the_timer_warms_up_rotates_and_gives_the_median_and_spread(monkeypatch):
    clock, durations, order = [0.0], iter([100, 1, 50, 3]), []

    def call(copy):
        order.append(copy)
        clock[0] += next(durations)

    monkeypatch.setattr(type(CPU), "now", lambda self: clock[0])
    timing = Timer(CPU, point_s=0).measure(Probe([lambda: call("a"), lambda: call("b")]))
    assert order == ["a", "b", "a", "b"]
    assert timing == (3, (3 + 50) / 2 - (1 + 3) / 2)


@pytest.mark.parametrize(
    ("operation", "tokens", "rows"), [("rope", 8, [8] * 4), ("norm", 8, [8] * 2), ("rope", 100, [64] * 4)]
)
def test_a_cpu_runs_a_layers_products_between_a_kernels_calls(monkeypatch, operation, tokens, rows):
    rank, products = tiny_rank(), []
    width = (rank.heads.num_heads + rank.heads.num_kv_heads) * rank.heads.head_dim
    probe = probes.Probes(rank, Buffers(CPU)).build(Elementwise(operation, tokens, width, "fp32"))
    monkeypatch.setattr(torch, "mm", lambda hidden, weight: products.append(len(hidden)))
    Timer(CPU, point_s=0, passes=3).measure(probe)
    assert products == rows


def test_a_gpus_time_is_that_of_one_call_in_a_graph(cuda_runtime, monkeypatch):
    timer, clock, counters = (
        Timer(pretend_gpu(), point_s=0),
        torch.zeros((), dtype=torch.float64),
        torch.zeros(3),
    )
    monkeypatch.setattr(time, "perf_counter", clock.item)
    calls = [lambda counter=counter: (counter.add_(1), clock.add_(2**-13)) for counter in counters]
    assert timer.measure(Probe(calls)) == (pytest.approx(2**-13), 0)
    # 16 calls fill 2 ms: five rounds in the capture, in a first replay, and in three timed ones.
    assert counters.tolist() == [28, 25, 25]
    assert len(cuda_runtime) == 1


def test_a_gpu_sweep_names_its_preset_its_backend_and_what_it_could_not_capture(
    tmp_path, cuda_runtime, monkeypatch
):
    monkeypatch.setattr(graphs, "can_capture", lambda work: False)
    monkeypatch.setattr(probes.Probes, "_host_copy", lambda self, size: Probe([lambda: sum(range(99))], True))
    sweep, _ = finished(tiny_rank(pretend_gpu()), GRID, tmp_path / "s.jsonl")
    header = sweep.samples.header
    assert (header.device_type, header.gpu, header.attention_backend) == ("cuda", "a100-80gb", "SDPA padded")
    assert "without CUDA graphs" in sweep.notes[-1]


def test_an_unknown_gpu_takes_the_preset_that_it_is_given(tmp_path):
    rank = tiny_rank(pretend_gpu(name="NVIDIA A800"))
    assert "--gpu" in Sweep(rank, GRID, tmp_path / "s.jsonl").notes[-1]
    assert Sweep(rank, GRID, tmp_path / "s.jsonl", gpu="a100-80gb").samples.header.gpu == "a100-80gb"


@pytest.mark.parametrize(("cores", "torch_threads", "threads"), [(1, 1, 1), (2, 2, 1), (8, 4, 4)])
def test_a_cpu_leaves_a_core_free(monkeypatch, cores, torch_threads, threads):
    monkeypatch.setattr("os.sched_getaffinity", lambda process: range(cores), raising=False)
    torch.set_num_threads(torch_threads)
    assert open_device("cpu").threads == torch.get_num_threads() == threads


def test_gpus_are_recognised_by_their_whole_name():
    assert GPUS[recognise("NVIDIA H100 80GB HBM3")].name == "h100-sxm"
    assert GPUS[recognise("NVIDIA GeForce RTX 4090")].name == "rtx-4090"
    for other in ("NVIDIA H100 PCIe", "NVIDIA L40", "NVIDIA A100-SXM4-40GB MIG 1g.5gb", "NVIDIA H200 NVL"):
        assert recognise(other) is None


@pytest.mark.parametrize(
    ("changes", "device", "message"),
    [
        ({"dtype": "int4"}, CPU, "no kernel for this model's int4"),
        ({"dtype": "fp8"}, pretend_gpu(), "fp8 needs an Ada or Hopper"),
        ({"kv_cache_dtype": "fp8"}, CPU, "kv_cache_dtype: .* Set this to fp32"),
        ({"activation_dtype": "bf16"}, pretend_gpu((7, 5)), "has no bf16. Choose fp16"),
        ({"attention_gate": True}, CPU, "gated attention"),
    ],
)
def test_what_torch_cannot_run_is_refused(changes, device, message):
    with pytest.raises(InputError, match=message):
        tiny_rank(device, **changes)
