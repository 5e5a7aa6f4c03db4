"""Tiny models, and stand-ins for the parts of a GPU that a CPU lacks."""

from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from simkit.calibration.kernels import attention
from simkit.calibration.kernels.backends import Backend, Backends
from simkit.calibration.kernels.device import Device
from simkit.calibration.kernels.rank import open_rank
from tests.models import small_model

TINY = small_model().with_dtypes("fp32")
CPU = Device(torch.device("cpu"), "Test CPU", 8 << 30, 1 << 16, threads=1)
FLASH = attention.flash_varlen if torch.__version__ >= "2.12" else attention.flash_operator
SMALL_GRID = {
    "num_tokens": [1, 16],
    "chunk_tokens": [4, 16],
    "chunk_contexts": [0, 32],
    "chunk_seqs": [2],
    "decode_seqs": [1, 4],
    "decode_contexts": [8, 64],
    "skews": [2],
    "mixed_chunk_tokens": [4],
    "copy_kib": [16],
    "point_ms": 0,
    "passes": 1,
}


@dataclass(frozen=True)
class PretendGPU(Device):
    """Takes a GPU's branches with tensors that are on the CPU."""

    is_cuda = True


def pretend_gpu(capability=(8, 0), name="NVIDIA A100-SXM4-80GB"):
    return PretendGPU(torch.device("cpu"), name, 8 << 30, 1 << 16, capability, cuda_graphs=True)


def tiny_rank(device=CPU, dtype="auto", activation_dtype="fp32", kv_cache_dtype="auto", **shape):
    model = small_model(**shape).with_dtypes(activation_dtype).with_dtypes(dtype, kv_cache_dtype)
    return open_rank(model, 1, device)


def attending(rank, attend):
    return replace(rank, backend=Backends.only(Backend("under test", attend)))


def flash_attention(
    query, key, value, cum_seq_q, cum_seq_k, max_q, max_k, dropout_p, is_causal, return_debug_mask, **options
):
    """The contract of torch's variable-length FlashAttention operator, as its CUDA source states it."""
    lengths = options["seqused_k"]
    assert query.dtype == key.dtype == value.dtype != torch.float32
    assert query.stride(-1) == key.stride(-1) == value.stride(-1) == 1
    assert all(
        index.dtype == torch.int32 and index.is_contiguous() for index in (cum_seq_q, cum_seq_k, lengths)
    )
    assert len(cum_seq_q) == len(cum_seq_k) == len(lengths) + 1
    assert cum_seq_q.diff().max() <= max_q
    assert lengths.max() <= max_k
    left, right = (options.get(f"window_size_{side}", -1) for side in ("left", "right"))
    assert max_q > 1 or left == right == -1, "a decode with a window takes the slow path"
    right = 0 if is_causal else right
    outputs, group = [], query.shape[1] // key.shape[1]
    for (first, last), start, length in zip(pairwise(cum_seq_q), cum_seq_k, lengths, strict=False):
        keys, values = (
            rows[start : start + length].repeat_interleave(group, 1).float() for rows in (key, value)
        )
        scores = torch.einsum("qhd,khd->hqk", query[first:last].float(), keys) / query.shape[-1] ** 0.5
        ahead = torch.arange(length) - torch.arange(length - (last - first), length)[:, None]
        hidden = ((right >= 0) & (ahead > right)) | ((left >= 0) & (-ahead > left))
        outputs.append(
            torch.einsum("hqk,khd->qhd", scores.masked_fill(hidden, -torch.inf).softmax(-1), values)
        )
    return torch.cat(outputs).to(query.dtype), *(torch.empty(0) for _ in range(4))


def cudnn_attention(query, key, value, attn_bias, compute_log_sumexp, dropout_p=0.0, is_causal=False):
    """The contract of torch's cuDNN operator: grouped heads, a mask from the top left, natural logarithms."""
    assert compute_log_sumexp
    assert min(query.shape[2], key.shape[2]) > 1
    key, value = (rows.repeat_interleave(query.shape[1] // key.shape[1], 1).float() for rows in (key, value))
    scores = query.float() @ key.mT / query.shape[-1] ** 0.5
    if is_causal:
        scores.masked_fill_(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1), -torch.inf)
    output, none = (scores.softmax(-1) @ value).to(query.dtype), torch.empty(0)
    return output, scores.logsumexp(-1, keepdim=True), none, none, 0, 0, none, none, none


@contextmanager
def flash_on_cpu(kernel=flash_attention):
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_scaled_dot_product_cudnn_attention", cudnn_attention, "CPU")
        library.impl("_flash_attention_forward", kernel, "CPU")
        yield


class RecordedGraph(TorchDispatchMode):
    """Like a CUDA graph, it replays the same kernels with the same arguments on the same memory."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.calls.append((function, args, kwargs or {}, result))
        return result

    def replay(self):
        for function, args, kwargs, result in self.calls:
            for old, new in zip(tree_leaves(result), tree_leaves(function(*args, **kwargs)), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)
