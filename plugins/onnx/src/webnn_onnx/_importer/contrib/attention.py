"""Attention with as many key heads as query heads, and RotaryEmbedding."""

from collections.abc import Sequence
from typing import Any

from webnn import Dim, NotSupportedError, Operand, ValidationError
from webnn.importing import Emitter
from webnn.importing import tensors as t
from webnn_onnx._importer.call import Call
from webnn_onnx._importer.contrib.defining import INT, INTS, defines, plus, refuse
from webnn_onnx._importer.contrib.normalization import rows_at
from webnn_onnx._importer.contrib.quantized import quantized_input, scaled_product
from webnn_onnx._importer.operators.attention import heads_first, joined_heads, split_heads

_COMMON: dict[str, Any] = {
    "num_heads": INT,
    "scale": 0.0,
    "unidirectional": 0,
    "mask_filter_value": -10000.0,
}
_PROJECTING: dict[str, Any] = _COMMON | {"do_rotary": 0, "past_present_share_buffer": 0}


def _visible(b: Emitter, mask: Operand, batch: int, keys: int) -> Operand:
    """A mask has a flag for each key, or each sequence's end and then perhaps each one's start."""
    if len(mask.shape) in (2, 3):
        shape = [mask.shape[0], 1, *(mask.shape[1:-1] or [1]), mask.shape[-1]]
        return b.greater(b.reshape(mask, shape), 0)
    if len(mask.shape) != 1:
        raise NotSupportedError(f"its mask has shape {list(mask.shape)}; expected 1 to 3 axes")
    columns = t.counting(b, [keys], mask.data_type)
    visible = b.lesser(columns, b.reshape(t.narrow(b, mask, 0, 0, batch), [batch, 1, 1, 1]))
    if mask.shape[0] in (batch, 3 * batch + 2):
        return visible
    mask = t.pad_axis(b, mask, 0, 0, Dim.max(2 * batch - mask.shape[0], 0))  # it may have no starts
    starts = b.reshape(t.narrow(b, mask, 0, batch, batch), [batch, 1, 1, 1])
    return b.logical_and(visible, b.greater_or_equal(columns, starts))


def _attend(
    n: Call,
    heads: Sequence[Operand],
    past: Sequence[Operand],
    mask: Operand | None,
    bias: Operand | None,
) -> tuple[Operand, ...]:
    """The result, and all the keys and values."""
    b, (query, key, value) = n.b, heads
    if past:
        key, value = (t.concat(b, pair, 2) for pair in zip(past, (key, value)))
    if mask is not None:
        visible = _visible(b, mask, query.shape[0], key.shape[2])
        penalty = b.where(visible, b.constant(0, query.data_type), n["mask_filter_value"])
        bias = plus(penalty, bias)
    y = b.attention(
        query,
        key,
        value,
        bias,
        scale=n["scale"] or None,
        causal=bool(n["unidirectional"]) and query.shape[2] != 1,
        offset=past[0].shape[2] if past else 0,
        masked_rows="NaN",
    )
    return joined_heads(b, y), key, value


def _attend_to_self(
    n: Call, parts: Sequence[Operand], mask: int, past: int, bias: Operand | None
) -> tuple[Operand, ...]:
    """Its past and its present hold the keys and then the values."""
    refuse(n, "do_rotary", "past_present_share_buffer")
    b, heads = n.b, [heads_first(n.b, part, n["num_heads"]) for part in parts]
    earlier = [t.pick(b, n.operand(past), 0, index) for index in range(2)] if n.has(past) else []
    y, *present = _attend(n, heads, earlier, n.optional(mask), bias)
    return (y, t.stack(b, present, 0)) if n.output_count > 1 else (y,)


@defines(
    "Attention",
    "input weights bias? mask_index? past? attention_bias? past_sequence_length?",
    qkv_hidden_sizes=INTS,
    rotary_embedding_dim=0,
    **_PROJECTING,
)
def _(n: Call) -> tuple[Operand, ...]:
    projected = plus(n.operand(0) @ n.operand(1), n.optional(2))
    sizes = n.get("qkv_hidden_sizes")
    if sizes and len(sizes) != 3:
        raise ValidationError(f"qkv_hidden_sizes is {sizes}; expected three sizes")
    return _attend_to_self(n, n.b.split(projected, sizes or 3, axis=2), 3, 4, n.optional(5))


@defines(
    "QAttention",
    "input weight bias input_scale weight_scale mask_index? input_zero_point? weight_zero_point? "
    "past?",
    **_PROJECTING,
)
def _(n: Call) -> tuple[Operand, ...]:
    factors = quantized_input(n, 0, 3, 6), quantized_input(n, 1, 4, 7)
    projected = scaled_product(n, *factors, n.operand(2))
    return _attend_to_self(n, n.b.split(projected, 3, axis=2), 5, 8, None)


@defines(
    "MultiHeadAttention",
    "query key? value? bias? key_padding_mask? attention_bias? past_key? past_value? "
    "past_sequence_length? cache_indirection?",
    **_COMMON,
)
def _(n: Call) -> tuple[Operand, ...]:
    refuse(n, past_sequence_length=8, cache_indirection=9)
    if not n.has(1) or not n.has(2):
        raise NotSupportedError("it needs a query, a key and a value that are not packed together")
    b, heads, start = n.b, [], 0
    for x in map(n.operand, range(3)):
        if len(x.shape) == 3:  # keys and values that are by head already have their bias
            if n.has(3):
                x = x + t.narrow(b, n.operand(3), 0, start, x.shape[2])
            start += x.shape[2]
            x = heads_first(b, x, n["num_heads"])
        heads.append(x)
    past = [n.operand(6), n.operand(7)] if n.has(6) else []
    return _attend(n, heads, past, n.optional(4), n.optional(5))


def angles_at(n: Call, cos: int, positions: Operand, head_axis: int) -> list[Operand]:
    """Rows of the input `cos` and of the next, for positions that are [batch, tokens]."""
    tables = [rows_at(n, index, positions) for index in (cos, cos + 1)]
    return [n.b.reshape(x, [*x.shape[:head_axis], 1, *x.shape[head_axis:]]) for x in tables]


@defines(
    "RotaryEmbedding",
    "input position_ids cos_cache sin_cache",
    interleaved=0,
    is_packed_batching=0,
    num_heads=0,
    rotary_embedding_dim=0,
    scale=1.0,
)
def _(n: Call) -> Operand:
    b, x, positions = n.b, n.operand(0), n.operand(1)
    pairs = n["rotary_embedding_dim"] // 2 or n.tensor(2).shape[-1]
    if len(x.shape) == 4:
        heads, head_axis, tokens = x, 1, x.shape[2]
    else:
        count = n["num_heads"] if n["rotary_embedding_dim"] else x.shape[-1] // (2 * pairs)
        heads, head_axis, tokens = split_heads(b, x, count), 2, x.shape[1]
    if len(positions.shape) < 2:  # that of the first token
        positions = b.reshape(positions, [1, 1]) + t.counting(b, [1, tokens], positions.data_type)
    cos, sin = (t.narrow(b, each, 3, 0, pairs) for each in angles_at(n, 2, positions, head_axis))
    return t.reshape(
        b, b.rotary_embedding(heads, cos, sin, interleaved=bool(n["interleaved"])), x.shape
    )
