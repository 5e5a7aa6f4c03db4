from dataclasses import replace

import pytest
import torch

from simkit.calibration.kernels import attention, backends
from simkit.calibration.kernels.backends import choose_backend
from simkit.calibration.samples import Heads
from tests.calibration.machines import CPU, FLASH, flash_attention, flash_on_cpu, pretend_gpu

HEADS = Heads(4, 2, 16, "bf16", "bf16")
HOPPER = pretend_gpu((9, 0))


def test_a_cpu_attends_sequence_by_sequence():
    backend = choose_backend(CPU, HEADS, window=4096)
    assert (backend.attend, backend.notes) == (attention.per_sequence, ())


def test_a_gpu_uses_flash_attention():
    with flash_on_cpu():
        backend = choose_backend(pretend_gpu(), HEADS, window=4096)
    assert (backend.attend, backend.notes) == (FLASH, ())


def test_torch_2_11_uses_the_operator_beneath_varlen_attn(monkeypatch):
    def varlen_attn(query, key, value, cu_seq_q, cu_seq_k, max_q, max_k, *, scale=None, window_size=(-1, -1)):
        raise AssertionError("this one has no grouped heads")

    monkeypatch.setattr(attention.varlen, "varlen_attn", varlen_attn)
    with flash_on_cpu():
        backend = choose_backend(pretend_gpu(), HEADS, window=4096)
    assert (backend.attend, backend.notes) == (attention.flash_operator, ())


@pytest.mark.parametrize(("capability", "dtype"), [((8, 0), "fp32"), ((7, 5), "fp16")])
def test_what_flash_attention_lacks_is_padded_and_reported(capability, dtype):
    backend = choose_backend(pretend_gpu(capability), replace(HEADS, dtype=dtype, kv_dtype=dtype))
    assert backend.attend is attention.padded
    assert "16-bit type and an Ampere" in backend.notes[0]
    assert "much slower" in backend.notes[1]


def test_a_kernel_that_answers_wrongly_is_passed_over():
    def without_mask(*arguments, **options):
        return flash_attention(*arguments[:8], False, False, seqused_k=options["seqused_k"])

    with flash_on_cpu(without_mask):
        backend = choose_backend(pretend_gpu(), HEADS)
    assert backend.attend is attention.padded
    assert "torch FA2" in backend.notes[0]
    assert "its answer is off by" in backend.notes[0]


def test_a_faster_package_is_used_if_installed_and_named_if_not(monkeypatch):
    activated = []
    monkeypatch.setattr(backends, "activate_flash_attention_impl", activated.append)
    with flash_on_cpu():
        monkeypatch.setattr(backends, "find_spec", lambda module: None)
        assert "Install FA3 (flash_attn_interface)" in choose_backend(HOPPER, HEADS).notes[0]
        assert not activated
        monkeypatch.setattr(backends, "find_spec", lambda module: object())
        assert choose_backend(HOPPER, HEADS).name == "FA3 (flash_attn_interface)"
    assert activated == ["FA3"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="the package may really work here")
def test_a_broken_package_gives_way_to_torchs_kernel(monkeypatch):
    monkeypatch.setattr(backends, "find_spec", lambda module: object())
    with flash_on_cpu():
        backend = choose_backend(HOPPER, HEADS)
    assert backend.attend is FLASH
    assert "No module named 'flash_attn_interface'" in backend.notes[0]
