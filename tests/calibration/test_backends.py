"""The choice of kernels, on a CPU that takes a GPU's branches. Each race is given its times."""

from dataclasses import replace

import pytest
import torch

from simkit.calibration.choice import candidates, checks, choose, trial
from simkit.calibration.choice.choose import choose_kernels, refuse_padded
from simkit.calibration.kernels import attention, backends
from simkit.calibration.kernels import operations as ops
from simkit.calibration.kernels.backends import REGIMES, Backend, Backends
from simkit.calibration.kernels.batch import Batch, Span
from simkit.calibration.kernels.rank import open_rank
from simkit.calibration.worker import InProcess, OutOfTime
from simkit.core.errors import InputError
from simkit.cost_models.profile.format import Origin
from tests.calibration.machines import TINY, flash_attention, flash_on_cpu, pretend_gpu, tiny_rank

FA2, TRITON, FA3 = "torch FA2 (operator)", "Triton split-KV", "FA3 (flash_attn_interface)"
LONG_CHUNKS = checks.GROUPS["long chunks"]


def gpu_rank(capability=(8, 0), dtype="bf16"):
    return open_rank(TINY.with_dtypes(dtype), 1, pretend_gpu(capability))


def fused_norm(*arguments):
    return ops.add_norm(*arguments)


def with_triton(monkeypatch, attend=attention.per_sequence, **operations):
    monkeypatch.setattr(candidates, "_triton_kernels", lambda: (attend, ops.Operations(**operations)))


@pytest.fixture(autouse=True)
def times(monkeypatch):
    """Seconds by backend and regime: 1 unless set. The checks are real. Triton is absent unless given."""
    times, check = {}, trial.Trials.__call__

    def timed(self, task):
        if isinstance(task, trial.OperationTrial):
            return check(self, task)
        check(self, task._replace(is_timed=False))
        return times.get((task.backend.name, task.regime), 1.0)

    def no_triton():
        raise ImportError("No module named 'triton'")

    monkeypatch.setattr(trial.Trials, "__call__", timed)
    monkeypatch.setattr(choose, "Worker", InProcess)
    monkeypatch.setattr(candidates, "_triton_kernels", no_triton)
    monkeypatch.setattr(candidates, "find_spec", lambda module: None)
    monkeypatch.setattr(attention, "has_varlen_cache", lambda: False)
    # Short ones serve as well here, and cost far less.
    monkeypatch.setitem(checks.GROUPS, "long chunks", [[Span(60, 0, 40), Span(3, 30, 20)]])
    monkeypatch.setattr(checks, "STEPS", 3)
    return times


def chosen(rank):
    return [backend.name for backend in rank.backend.chosen]


def test_a_cpu_attends_sequence_by_sequence():
    rank = choose_kernels(tiny_rank(sliding_window=8, num_window_layers=1))
    assert (rank.backend.name, rank.notes) == ("SDPA per sequence", ())


def test_each_regime_gets_its_fastest_backend_and_the_race_is_recorded(monkeypatch, times):
    with_triton(monkeypatch, norm=fused_norm)
    times |= {(TRITON, regime): 2.0 for regime in REGIMES}
    times |= {(TRITON, "decodes"): 4e-4, (FA2, "decodes"): 8e-4, ("cuDNN", "long chunks"): 0.6}
    with flash_on_cpu():
        rank = choose_kernels(gpu_rank())
    assert chosen(rank) == [TRITON, FA2, FA2, "cuDNN"]
    assert rank.notes[0] == f"Attention of decodes: {TRITON} 400 us, {FA2} 800 us."
    assert (rank.operations.norm, dict(rank.kernels)["norm"]) == (fused_norm, "Triton")


@pytest.mark.parametrize(
    ("chunks", "decodes", "expected"),
    [([128], 2, [1, 0]), ([129], 0, [2]), ([1500, 500], 0, [2]), ([1500, 548], 1, [3, 0])],
)
def test_a_step_calls_the_backends_of_its_regimes(chunks, decodes, expected):
    called = []
    spies = [Backend("", lambda q, *_, index=index: called.append(index) or q) for index in range(4)]
    tokens = [0] * (sum(chunks) + decodes)
    batch = Batch([Span(0, 0, n) for n in chunks], [Span(0, 9, 1)] * decodes, tokens, [None], "cpu")
    attention.attend_all(Backends(tuple(spies)).attend, torch.tensor(tokens), None, None, batch.groups[None])
    assert called == expected


def test_a_graph_of_dense_calls_serves_only_the_places_that_it_was_captured_for():
    first, second = (Batch([Span(start, 0, 8)], [], [0] * 8, [None], "cpu") for start in (0, 50))
    for is_per_chunk in (True, False):
        key = Backends.only(Backend("", attention.cudnn, is_per_chunk=is_per_chunk)).graph_key
        assert (key(first) != key(second)) == is_per_chunk


def test_cudnns_calls_merge_into_the_definition(monkeypatch):
    monkeypatch.setitem(checks.GROUPS, "long chunks", LONG_CHUNKS)
    with flash_on_cpu():
        checks.check_attention(attention.cudnn, "long chunks", gpu_rank())
        monkeypatch.setattr(torch.Tensor, "lerp", lambda own, earlier, share: own)
        with pytest.raises(ArithmeticError):
            checks.check_attention(attention.cudnn, "long chunks", gpu_rank())


def test_a_trial_times_each_regimes_shapes_on_the_backend_under_test(monkeypatch):
    monkeypatch.undo()
    seen = []
    monkeypatch.setattr(trial, "check_attention", lambda *arguments: None)
    monkeypatch.setattr(trial.Timer, "_on_gpu", lambda self, calls: (calls[0](), lambda: 3.0)[1])
    monkeypatch.setattr(trial, "SHAPE_S", 0)
    spy = Backend("spy", lambda queries, keys, values, group: seen.append(backends.regime_of(group)))
    for regime in REGIMES:
        assert trial.Trials(gpu_rank())(trial.AttentionTrial(spy, regime, True)) == pytest.approx(3)
        assert set(seen) == {regime}
        seen.clear()


def test_torch_2_11_has_no_varlen_attn_with_grouped_heads(monkeypatch):
    def varlen_attn(query, key, value, cu_seq_q, cu_seq_k, max_q, max_k, *, scale=None, window_size=(-1, -1)):
        raise AssertionError("this one has no grouped heads")

    monkeypatch.undo()
    monkeypatch.setattr("torch.nn.attention.varlen.varlen_attn", varlen_attn)
    assert not attention.has_varlen_cache()


def test_kernels_that_answer_wrongly_or_fail_are_passed_over(monkeypatch, times):
    def without_mask(*arguments, **options):
        return flash_attention(*arguments[:8], False, False, seqused_k=options["seqused_k"])

    def without_compiler(*arguments):
        raise RuntimeError("Failed to find C compiler")

    with_triton(monkeypatch, norm=fused_norm, rope=lambda heads, *angles: heads, kv_write=without_compiler)
    times |= {(TRITON, regime): 2.0 for regime in REGIMES}
    with flash_on_cpu(without_mask):
        rank = choose_kernels(gpu_rank())
    assert chosen(rank) == [FA2, TRITON, TRITON, "cuDNN"]
    assert rank.operations == ops.Operations(norm=fused_norm)
    assert [dict(rank.kernels)[name] for name in ("norm", "rope", "kv_write")] == ["Triton", "torch", "torch"]
    notes = " ".join(rank.notes)
    assert f"{FA2} was passed over. It failed at short chunks: ArithmeticError: its answer is off" in notes
    assert "Triton kernel was passed over. It failed at kv_write: RuntimeError: Failed to find C" in notes


def test_a_kernel_that_loses_the_context_is_not_tried_again(monkeypatch):
    calls = []

    def illegal(*arguments):
        calls.append(arguments)
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    with_triton(monkeypatch, illegal)
    with flash_on_cpu():
        assert chosen(choose_kernels(gpu_rank())) == [FA2] * 4
    assert len(calls) == 1


@pytest.mark.parametrize(("capability", "dtype"), [((8, 0), "fp32"), ((7, 5), "fp16")])
def test_padded_attention_is_the_last_resort_and_is_refused_with_reasons(capability, dtype):
    rank = choose_kernels(gpu_rank(capability, dtype))
    assert rank.backend.name == "SDPA padded"
    with pytest.raises(InputError, match=r"(?s)16-bit type.*Triton cannot be.*--allow-padded-attention"):
        refuse_padded(rank)


def test_one_flash_attention_serves_all_regimes_since_a_process_has_one(monkeypatch, times):
    activated = []
    monkeypatch.setattr(backends, "activate_flash_attention_impl", activated.append)
    with flash_on_cpu():
        assert "Install FA3 (flash_attn_interface)" in choose_kernels(gpu_rank((9, 0))).notes[-2]
        assert not activated
        monkeypatch.setattr(candidates, "find_spec", lambda module: object())
        times |= {(FA3, regime): 0.6 for regime in REGIMES} | {(FA3, "decodes"): 1.1}
        rank = choose_kernels(gpu_rank((9, 0)))
    assert chosen(rank) == [FA3] * 4
    activated.clear()
    rank.activate()
    assert activated == ["FA3"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="the package may really work here")
def test_a_broken_package_gives_way_to_torchs_kernel(monkeypatch):
    monkeypatch.setattr(candidates, "find_spec", lambda module: object())
    with flash_on_cpu():
        rank = choose_kernels(gpu_rank((9, 0)))
    assert chosen(rank) == [FA2] * 4
    assert "No module named 'flash_attn_interface'" in " ".join(rank.notes)


def test_an_earlier_choice_is_kept_on_the_same_software_while_it_passes_its_checks(monkeypatch, times):
    rank = gpu_rank()
    with_triton(monkeypatch)
    with flash_on_cpu():
        times[TRITON, "decodes"] = 0.99
        kernels = dict(choose_kernels(rank).kernels)
        about = {"device_type": "cuda", "memory_bytes": 1, "software": rank.device.software()}
        earlier = Origin(device=rank.device.name, kernels=kernels, **about)
        times[TRITON, "decodes"] = 1.01
        assert chosen(choose_kernels(rank, earlier))[0] == TRITON
        assert chosen(choose_kernels(replace(rank, device=pretend_gpu(name="Other")), earlier))[0] == FA2
        with_triton(monkeypatch, lambda queries, *_: queries)
        assert chosen(choose_kernels(rank, earlier))[0] == FA2


def test_the_deadline_ends_the_choice():
    with pytest.raises(OutOfTime):
        choose_kernels(gpu_rank(), deadline=0)
