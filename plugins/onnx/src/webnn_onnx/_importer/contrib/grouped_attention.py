"""GroupQueryAttention, whose cache either grows or has a fixed capacity."""

import math

import numpy as np

from webnn import Dim, Operand, ValidationError
from webnn.importing import Emitter
from webnn.importing import tensors as t
from webnn_onnx._importer import data_sizes
from webnn_onnx._importer.call import Call
from webnn_onnx._importer.contrib.attention import angles_at
from webnn_onnx._importer.contrib.defining import FLOAT, INT, defines, plus, refuse
from webnn_onnx._importer.operators.attention import heads_first, joined_heads

_PAST, _LAST, _TOTAL, _COS, _POSITIONS, _BIAS, _SINK = 3, 5, 6, 7, 9, 10, 11
_LONGEST_WINDOW = 1 << 30


def _heads(n: Call) -> list[Operand]:
    """The query, and the new keys and values."""
    b, counts = n.b, [n["num_heads"], n["kv_num_heads"], n["kv_num_heads"]]
    if min(counts) < 1 or counts[0] % counts[1]:
        raise ValidationError(f"{counts[1]} key heads cannot serve {counts[0]} query heads")
    if n.has(1):
        return [heads_first(b, n.operand(index), count) for index, count in enumerate(counts)]
    return b.split(heads_first(b, n.operand(0), sum(counts)), counts, axis=1)


def _as_data(b: Emitter, size: int) -> Operand:
    return b.range(size, size + 1)


def _token_positions(b: Emitter, starts: Operand, tokens: int) -> Operand:
    return b.add(b.reshape(starts, [starts.shape[0], 1]), t.counting(b, [1, tokens], "int32"))


def _rotary_positions(n: Call, starts: Operand, tokens: int, total: int) -> Operand:
    """In a first prompt, ONNX Runtime counts on from the first of the ids that it is given."""
    b, ids = n.b, n.optional(_POSITIONS)
    if ids is None:
        return _token_positions(b, starts, tokens)
    first = t.narrow(b, t.narrow(b, ids, 0, 0, 1), 1, 0, 1)
    is_prompt = b.equal(_as_data(b, total), _as_data(b, tokens))
    return b.where(is_prompt, first + t.counting(b, [tokens], ids.data_type), ids)


def _spelled_out(
    n: Call, heads: list[Operand], starts: Operand, bias: Operand | None, window: int | None
) -> Operand:
    """With scores that are capped, or with a sink that takes a share of each softmax."""
    b, (batch, count, tokens, features) = n.b, heads[0].shape
    query, key, value = (t.as_type(b, x, "float32") for x in heads)
    _, groups, keys, _ = key.shape
    stacked = [batch, groups, count // groups * tokens]
    scores = b.reshape(query, [*stacked, features]) @ t.move_axis(b, key, 3, 2)
    scores = b.reshape(scores, [batch, count, tokens, keys]) * (n["scale"] or features**-0.5)
    if n["softcap"] > 0:
        scores = b.tanh(scores / n["softcap"]) * n["softcap"]
    scores = plus(scores, bias and t.as_type(b, bias, "float32"))
    rows = b.reshape(_token_positions(b, starts, tokens), [batch, 1, tokens, 1])
    age = rows - t.counting(b, [keys], "int32")
    if n["causal"]:
        scores = b.where(b.lesser(age, 0), -math.inf, scores)
    if window:
        scores = b.where(b.lesser(age, window), scores, -math.inf)
    if n.has(_SINK) or n["smooth_softmax"] == 1:
        sink = n.operand(_SINK) if n.has(_SINK) else b.operand(np.zeros(count, np.float32))
        sink = b.reshape(t.as_type(b, sink, "float32"), [count, 1, 1])
        scores = b.concat([scores, b.expand(sink, [batch, count, tokens, 1])], 3)
    weights = t.narrow(b, b.softmax(scores, 3), 3, 0, keys)
    y = b.reshape(b.reshape(weights, [*stacked, keys]) @ value, query.shape)
    return t.as_type(b, y, heads[0].data_type)


@defines(
    "GroupQueryAttention",
    "query key? value? past_key? past_value? seqlens_k total_sequence_length cos_cache? sin_cache? "
    "position_ids? attention_bias? head_sink? k_scale? v_scale? q_norm_weight? k_norm_weight? "
    "query_seqlens?",
    num_heads=INT,
    kv_num_heads=INT,
    scale=0.0,
    causal=1,
    local_window_size=-1,
    do_rotary=0,
    rotary_interleaved=0,
    softcap=0.0,
    smooth_softmax=-1,
    q_norm_epsilon=FLOAT,
    k_norm_epsilon=FLOAT,
    qk_norm_epsilon=1e-6,
    qk_output=0,
    sliding_window_cache=0,
    kv_cache_bit_width=0,
    k_quant_type="NONE",
    v_quant_type="NONE",
)
def _(n: Call) -> tuple[Operand, ...]:
    refuse(n, "qk_output", "sliding_window_cache")
    refuse(n, k_scale=12, v_scale=13, q_norm_weight=14, k_norm_weight=15, query_seqlens=16)
    b, (query, key, value) = n.b, _heads(n)
    batch, _, tokens, _ = query.shape
    total = n.only(_TOTAL, data_sizes.extents(n, _TOTAL))
    length = Dim.max(n.tensor(_PAST).shape[2] if n.has(_PAST) else 0, total)
    lasts = b.check_indices(n.operand(_LAST), sizes=[length], from_end=False)
    ends = t.reshape(b, lasts, [batch]) + 1
    # A first prompt may be padded at its end, and starts at 0 all the same.
    starts = b.max(ends - _as_data(b, tokens), 0)
    if n["do_rotary"]:
        positions = _rotary_positions(n, starts, tokens, total)
        angles, interleaved = angles_at(n, _COS, positions, 1), bool(n["rotary_interleaved"])
        query, key = (b.rotary_embedding(x, *angles, interleaved=interleaved) for x in (query, key))

    def updated(past: int, rows: Operand) -> Operand:
        if not n.has(past) or 0 in n.tensor(past).shape:
            return t.pad_axis(b, rows, 2, 0, length - tokens)
        return b.cache_update(n.operand(past), rows, starts, length=length)

    key, value = updated(_PAST, key), updated(_PAST + 1, value)
    bias = n.optional(_BIAS)
    if bias is not None:
        bias = t.pad_axis(b, bias, 3, 0, length - bias.shape[3])
    if not n["causal"]:
        is_filled = b.lesser(t.counting(b, [length], "int32"), b.reshape(ends, [batch, 1, 1, 1]))
        bias = b.where(is_filled, bias or b.constant(0, query.data_type), -math.inf)
    window = min(n["local_window_size"], _LONGEST_WINDOW) if n["local_window_size"] > 0 else None
    if n["softcap"] > 0 or n["smooth_softmax"] == 1 or n.has(_SINK):
        y = _spelled_out(n, [query, key, value], starts, bias, window)
    else:
        options = {"scale": n["scale"] or None, "causal": bool(n["causal"]), "window": window}
        y = b.attention(query, key, value, bias, starts, masked_rows="NaN", **options)
    return joined_heads(b, y), key, value
