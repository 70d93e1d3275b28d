"""Attention, RMS normalization and rotary embedding, as the extension operators."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.onnx.ops  # defines torch.ops.onnx.RotaryEmbedding

from webnn import Dim, NotSupportedError, Operand
from webnn.backend import Shape
from webnn.importing import tensors as t
from webnn_torch._composites import ATTENTION, RMS_NORM
from webnn_torch._operators.call import Call, aten, converts


def _of_rank_four(n: Call, x: Operand, batch: Shape, *, is_mask: bool = False) -> Operand:
    """The axes before the heads, broadcast to `batch`, become one. A mask may leave it at 1."""
    inner = (1, 1, 1, *x.shape)[-3:]
    if is_mask and math.prod(x.shape[:-3]) == 1:
        return t.reshape(n.b, x, inner) if len(x.shape) > 4 else x
    if math.prod(x.shape[:-3]) != math.prod(batch):
        x = t.expand(n.b, x, [*batch, *inner])
    return t.reshape(n.b, x, [math.prod(batch), *inner])


def _with_heads(n: Call, x: Operand, heads: int) -> Operand:
    """Each head repeated equally often."""
    batch, present, *inner = x.shape
    if present == heads:
        return x
    single = n.b.reshape(x, [batch, present, 1, *inner])
    repeated = n.b.expand(single, [batch, present, heads // present, *inner])
    return n.b.reshape(repeated, [batch, heads, *inner])


def _attention(
    n: Call,
    query: Operand,
    key: Operand,
    value: Operand,
    mask: Operand | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
) -> Operand:
    if dropout_p:
        raise NotSupportedError("WebNN has no dropout")
    batch, heads = n.shape[:-3], (1, *n.shape)[-3]
    query, key, value = (_of_rank_four(n, x, batch) for x in (query, key, value))
    counts = key.shape[1], value.shape[1]
    key_heads = counts[0] if counts[0] == counts[1] else math.lcm(*counts)
    operands = [_with_heads(n, query, heads), *(_with_heads(n, x, key_heads) for x in (key, value))]
    if mask is not None:
        if n.b.dtype(mask) != np.bool_ and mask.data_type != query.data_type:
            # float16 would round a float32 mask, or turn it into minus infinity.
            operands = [n.typed(x, torch.float32) for x in operands]
        mask = _of_rank_four(n, mask, batch, is_mask=True)
    if scale is None and isinstance(features := query.shape[3], Dim):
        operands = [n.typed(x, torch.float32) for x in operands]
        operands[0], scale = operands[0] / n.b.sqrt(n.typed(features, torch.float32)), 1
        if mask is not None and mask.data_type == "float16":
            mask = n.typed(mask, torch.float32)
    y = n.b.attention(*operands, mask, scale=scale, causal=is_causal, offset=0)
    return t.reshape(n.b, y, n.shape)


@converts(ATTENTION)
def _(
    n: Call,
    query: Operand,
    key: Operand,
    value: Operand,
    attn_mask: Operand | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Operand:
    return _attention(n, query, key, value, attn_mask, dropout_p, is_causal, scale)


@converts(aten._scaled_dot_product_flash_attention_for_cpu)
def _(
    n: Call,
    query: Operand,
    key: Operand,
    value: Operand,
    dropout_p: float = 0,
    is_causal: bool = False,
    *,
    attn_mask: Operand | None = None,
    scale: float | None = None,
) -> Operand:
    return _attention(n, query, key, value, attn_mask, dropout_p, is_causal, scale)


@converts(RMS_NORM)
def _(
    n: Call,
    x: Operand,
    shape: Sequence[int],
    weight: Operand | None = None,
    eps: float | None = None,
) -> Operand:
    axes = list(range(len(x.shape) - len(shape), len(x.shape)))
    epsilon = torch.finfo(torch.float32).eps if eps is None else eps  # for float16 too
    return n.b.rms_normalization(x, weight, axes=axes, epsilon=epsilon)


@converts(torch.ops.onnx.RotaryEmbedding)
def _(
    n: Call,
    x: Operand,
    cos: Operand,
    sin: Operand,
    position_ids: Operand | None = None,
    *,
    interleaved: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Operand:
    """`x` is [batch, heads, tokens, features] or [batch, tokens, heads * features]."""
    b, heads_axis = n.b, 1
    if len(x.shape) == 3:
        x, heads_axis = b.reshape(x, [*x.shape[:2], num_heads, x.shape[2] // num_heads]), 2
    if cos.shape[-1] != (rotary_embedding_dim or x.shape[3]) // 2:
        raise NotSupportedError(f"its tables have {cos.shape[-1]} columns, not one for each pair")
    if position_ids:
        position_ids = b.check_indices(position_ids, sizes=cos.shape[:1])
    tables = []
    for table in cos, sin:
        rows = n.typed(b.gather(table, position_ids) if position_ids else table)
        tables.append(b.reshape(rows, [*rows.shape[:heads_axis], 1, *rows.shape[heads_axis:]]))
    return t.reshape(b, b.rotary_embedding(x, *tables, interleaved=interleaved), n.shape)
