"""Attention of a group of sequences over the KV cache, by torch's kernels.

Queries are (tokens, heads, head size). Keys and values are a layer's whole cache: (rows, KV heads, head
size). The last token of a chunk sees the last key, so causal masks align bottom-right.
"""

import inspect
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from simkit.calibration.kernels.batch import Group

Attend = Callable[[Tensor, Tensor, Tensor, Group], Tensor]


def attend_all(
    attend: Attend, queries: Tensor, keys: Tensor, values: Tensor, groups: Sequence[Group]
) -> Tensor:
    """A layer's attention. Decodes get a call of their own: beside a chunk, each would take a whole tile."""
    if len(groups) == 1:
        return attend(queries, keys, values, groups[0])
    parts = queries.split_with_sizes([group.num_tokens for group in groups])
    return torch.cat([attend(part, keys, values, group) for part, group in zip(parts, groups, strict=True)])


def has_varlen_cache() -> bool:
    """Whether `varlen_attn` takes grouped heads and a partly filled cache, as it does from torch 2.12."""
    # Imported late, here and below: it doubles the time that a new process takes to start.
    from torch.nn.attention import varlen

    return {"enable_gqa", "seqused_k"} <= set(inspect.signature(varlen.varlen_attn).parameters)


def flash_varlen(queries: Tensor, keys: Tensor, values: Tensor, group: Group) -> Tensor:
    """One FlashAttention call, for 16-bit types on CUDA.

    With `seqused_k`, `cu_seq_k` only says where each sequence starts. That needs no block table, whose
    pages the built-in kernel wants 256 tokens long.
    """
    from torch.nn.attention import varlen

    # Asking for a causal mask would also turn off the fast path of decodes, which need none.
    window = (-1, -1) if group.max_queries == 1 else (-1 if group.window is None else group.window - 1, 0)
    output = varlen.varlen_attn(
        queries,
        keys,
        values,
        group.query_starts,
        group.key_starts,
        group.max_queries,
        group.max_keys,
        window_size=window,
        enable_gqa=True,
        seqused_k=group.key_lengths,
    )
    assert isinstance(output, Tensor)
    return output


def flash_operator(queries: Tensor, keys: Tensor, values: Tensor, group: Group) -> Tensor:
    """The same call to the operator beneath `varlen_attn`, which can do it in torch 2.11 too."""
    window = {} if group.window is None else {"window_size_left": group.window - 1, "window_size_right": 0}
    output: Tensor = torch.ops.aten._flash_attention_forward(  # noqa: SLF001  (torch has no public name for it)
        queries,
        keys,
        values,
        group.query_starts,
        group.key_starts,
        group.max_queries,
        group.max_keys,
        dropout_p=0.0,
        is_causal=group.max_queries > 1,
        return_debug_mask=False,
        seqused_k=group.key_lengths,
        **window,
    )[0]
    return output


def cudnn(queries: Tensor, keys: Tensor, values: Tensor, group: Group) -> Tensor:
    """Dense calls for each chunk, for 16-bit types on CUDA. Unlike FA2, they use Hopper's own instructions.

    cuDNN's causal mask aligns top-left, so a chunk's context gets a call of its own, with no mask.
    """
    if group.window is not None:
        raise NotImplementedError("cuDNN's attention has no sliding window")
    outputs = []
    parts = queries.split_with_sizes([span.num_tokens for span in group.spans])
    for part, span in zip(parts, group.spans, strict=True):
        own = (rows.narrow(0, span.start + span.context, span.num_tokens) for rows in (keys, values))
        output, log_sum = _dense(part, *own, is_causal=True)
        if span.context:
            context = (rows.narrow(0, span.start, span.context) for rows in (keys, values))
            earlier, earlier_log_sum = _dense(part, *context, is_causal=False)
            output = output.lerp(earlier, (earlier_log_sum - log_sum).sigmoid().to(output.dtype))
        outputs.append(output)
    return outputs[0] if len(outputs) == 1 else torch.cat(outputs)


def _dense(*operands: Tensor, is_causal: bool) -> tuple[Tensor, Tensor]:
    """The attention of queries, keys and values, and the log-sum-exp of its scores: (tokens, heads, 1)."""
    queries, keys, values = (rows.unsqueeze(0).transpose(1, 2) for rows in operands)
    _, num_heads, num_queries, head_dim = queries.shape
    if min(num_queries, keys.shape[2]) > 1:
        output, log_sum = torch.ops.aten._scaled_dot_product_cudnn_attention(  # noqa: SLF001  (only it gives the log-sum-exp)
            queries, keys, values, None, True, is_causal=is_causal
        )[:2]
    else:
        # cuDNN refuses some lengths of 1. They need no mask.
        scores = queries.reshape(1, keys.shape[1], -1, head_dim).matmul(keys.mT).float() * head_dim**-0.5
        output, log_sum = scores.softmax(-1).to(values.dtype).matmul(values), scores.logsumexp(-1)
    output, log_sum = (result.reshape(num_heads, num_queries, -1) for result in (output, log_sum))
    return output.transpose(0, 1), log_sum.transpose(0, 1)


def padded(queries: Tensor, keys: Tensor, values: Tensor, group: Group) -> Tensor:
    """One masked call on sequences padded to the longest: for any GPU and type, but it copies the KV."""
    num_seqs, (_, num_heads, head_dim), num_kv_heads = len(group.spans), queries.shape, keys.shape[1]
    starts = group.query_starts.narrow(0, 0, num_seqs).unsqueeze(1)
    ends = group.query_starts.narrow(0, 1, num_seqs).unsqueeze(1)
    lengths = group.key_lengths.unsqueeze(1)
    # Each sequence's queries are padded with copies of its last, so that no row is masked whole.
    query_rows = torch.minimum(starts + torch.arange(group.max_queries, device=queries.device), ends - 1)
    key_positions = torch.arange(group.max_keys, device=queries.device)
    key_rows = group.key_starts.narrow(0, 0, num_seqs).unsqueeze(1) + torch.minimum(
        key_positions, lengths - 1
    )
    visible = _visible(query_rows - ends + lengths, key_positions, group.window)

    def gather(source: Tensor, rows: Tensor) -> Tensor:
        return source.index_select(0, rows.flatten()).view(*rows.shape, -1, head_dim).transpose(1, 2)

    # The fused kernel that takes a mask has no grouped heads, so the heads of a group become more queries.
    output = scaled_dot_product_attention(
        gather(queries, query_rows).reshape(num_seqs, num_kv_heads, -1, head_dim),
        gather(keys, key_rows),
        gather(values, key_rows),
        visible.repeat(1, num_heads // num_kv_heads, 1).unsqueeze(1),
    )
    output = output.reshape(num_seqs, num_heads, -1, head_dim).transpose(1, 2).flatten(0, 1)
    tokens = torch.arange(group.num_tokens, device=queries.device, dtype=torch.int32)
    owners = torch.bucketize(tokens, ends.flatten(), right=True)
    return output.index_select(
        0, owners * group.max_queries + tokens - starts.flatten().index_select(0, owners)
    )


def per_sequence(queries: Tensor, keys: Tensor, values: Tensor, group: Group) -> Tensor:
    """One fused call per sequence, straight on the cache. A CPU has no variable-length kernel."""
    (_, num_heads, head_dim), num_kv_heads = queries.shape, keys.shape[1]
    keys, values = keys.transpose(0, 1).unsqueeze(0), values.transpose(0, 1).unsqueeze(0)
    caches = [
        (keys.narrow(2, span.start, span.num_keys), values.narrow(2, span.start, span.num_keys))
        for span in group.spans
    ]
    if group.max_queries == 1:
        # The heads of a group become the queries of one head, and share one read of its KV.
        parts = queries.view(-1, num_kv_heads, num_heads // num_kv_heads, head_dim).chunk(len(caches))
        outputs = [scaled_dot_product_attention(part, *kv) for part, kv in zip(parts, caches, strict=True)]
        return torch.cat(outputs).reshape(queries.shape)
    parts = (
        queries.transpose(0, 1).unsqueeze(0).split_with_sizes([span.num_tokens for span in group.spans], 2)
    )
    outputs = []
    for part, kv, span in zip(parts, caches, group.spans, strict=True):
        mask = None
        if group.window is not None and span.num_keys > group.window:
            positions = torch.arange(span.num_keys, device=queries.device)
            mask = _visible(positions[span.context :], positions, group.window)
        elif span.context:
            mask = part.new_ones(span.num_tokens, span.num_keys, dtype=torch.bool).tril(span.context)
        output = scaled_dot_product_attention(part, *kv, mask, is_causal=mask is None, enable_gqa=True)
        outputs.append(output[0].transpose(0, 1))
    return torch.cat(outputs)


def _visible(query_positions: Tensor, key_positions: Tensor, window: int | None) -> Tensor:
    distance = query_positions.unsqueeze(-1) - key_positions
    return distance >= 0 if window is None else (distance >= 0).logical_and(distance < window)
