"""Attention and RotaryEmbedding."""

import math
from typing import Any

from webnn import Dim, Operand, ValidationError
from webnn.importing import Emitter, Term, is_natural, may_be_zero
from webnn.importing import tensors as t
from webnn_onnx._importer.call import Call, NeedsStandardBody, converts

_LONGEST_REACH = 1 << 29  # beyond any sequence, and a few of them add up within int32


def split_heads(b: Emitter, x: Operand, heads: int) -> Operand:
    """[batch, tokens, hidden] as [batch, tokens, heads, features]."""
    if len(x.shape) != 3 or heads < 1 or not may_be_zero(x.shape[2] % heads):
        raise ValidationError(f"cannot split {list(x.shape)} into {heads} heads")
    return b.reshape(x, [*x.shape[:2], heads, x.shape[2] // heads])


def joined_heads(b: Emitter, x: Operand) -> Operand:
    """[batch, heads, tokens, features] as [batch, tokens, hidden]."""
    batch, heads, tokens, features = x.shape
    return b.reshape(t.move_axis(b, x, 1, 2), [batch, tokens, heads * features])


def heads_first(b: Emitter, x: Operand, heads: int) -> Operand:
    """[batch, tokens, hidden] as [batch, heads, tokens, features]."""
    return t.move_axis(b, split_heads(b, x, heads), 2, 1)


def _by_head(n: Call, index: int, attribute: str) -> Operand:
    x = n.operand(index)
    return x if len(x.shape) == 4 else heads_first(n.b, x, n[attribute])


def _after_past(n: Call, index: int, new: Operand) -> Operand:
    if not n.has(index) or 0 in n.tensor(index).shape:
        return new
    return n.b.concat([n.operand(index), new], 2)


def _given_mask(n: Call, keys: int, data_type: str) -> Operand | None:
    """uint8 to hide keys, or else floats to add."""
    if (mask := n.optional(3)) is None:
        return None
    b, hidden = n.b, 0.0
    if b.dtype(mask).kind != "b":
        mask, hidden = t.as_type(b, mask, data_type), -math.inf
    if n.version >= 24 and mask.shape:  # it hides the keys that it lacks
        lacking = Dim.max(keys - mask.shape[-1], 0)
        return t.pad_axis(b, mask, len(mask.shape) - 1, 0, lacking, hidden)
    return mask


def _reach(n: Call) -> tuple[int | None, int | None]:
    """How many keys a query sees before and after its own position. None is all of them."""
    sizes = n.get("left_window_size", -1), n.get("right_window_size", -1)
    if min(sizes) < -1:
        raise ValidationError(f"its window sizes are {list(sizes)}; expected -1 or more")
    before, after = (None if size < 0 else size for size in sizes)
    return before, 0 if n["is_causal"] else after


def _limited(reach: int, tokens: int) -> int:
    return min(reach, _LONGEST_REACH if isinstance(tokens, Dim) else tokens)


def _band(n: Call, past: int, tokens: int) -> dict[str, Any]:
    """The reach as options. The operator sees no key after a position, so that is moved on."""
    before, after = _reach(n)
    ahead = _limited(after or 0, tokens)
    window = None if before is None else _limited(before, tokens) + ahead + 1
    return {"causal": after is not None, "offset": past + ahead, "window": window}


def _filled_lengths(n: Call, keys: int) -> Operand:
    """The input nonpad_kv_seqlen, as int32."""
    return n.b.cast(n.b.check_indices(n.operand(6), sizes=[keys + 1], from_end=False), "int32")


def _visible_in_cache(n: Call, queries: int, keys: int) -> Operand:
    """A mask for a cache that each sequence has filled to a length of its own."""
    b, (before, after) = n.b, _reach(n)
    lengths = t.reshape(b, _filled_lengths(n, keys), [t.size_of(n.tensor(6)), 1, 1, 1])
    columns = t.counting(b, [keys], "int32")
    visible = b.lesser(columns, lengths)
    positions = lengths + (t.counting(b, [queries, 1], "int32") - queries)
    if after is not None:
        last = positions + _limited(after, queries + keys)
        visible = b.logical_and(visible, b.lesser_or_equal(columns, last))
    if before is not None:
        first = positions - _limited(before, queries + keys)
        visible = b.logical_and(visible, b.greater_or_equal(columns, first))
    return visible


def _restricted(b: Emitter, mask: Operand | None, visible: Operand) -> Operand:
    if mask is None:
        return visible
    if mask.data_type == "uint8":
        return b.logical_and(visible, mask)
    return b.where(visible, mask, -math.inf)


@converts("Attention")
def _(n: Call) -> tuple[Operand, ...]:
    b, given = n.b, [n.tensor(index) for index in range(3)]
    gives_scores, mixes_types = n.output_count > 3, len({b.dtype(x) for x in given}) > 1
    if n.get("softcap") or gives_scores or mixes_types or any(0 in x.shape for x in given):
        raise NeedsStandardBody
    if n.has(4) != n.has(5) or (n.has(4) and n.has(6)):
        raise ValidationError("expected past_key with past_value, and then no nonpad_kv_seqlen")
    query, new_key = _by_head(n, 0, "q_num_heads"), _by_head(n, 1, "kv_num_heads")
    key = _after_past(n, 4, new_key)
    value = _after_past(n, 5, _by_head(n, 2, "kv_num_heads"))
    queries, keys = query.shape[2], key.shape[2]
    mask = _given_mask(n, keys, query.data_type)
    if n.has(6) and _reach(n)[1] == 0:  # no query sees past the end of its sequence
        lengths = t.expand(b, _filled_lengths(n, keys), query.shape[:1])
        band = _band(n, -queries, queries + keys) | {"positions": lengths}
    elif n.has(6):
        mask, band = _restricted(b, mask, _visible_in_cache(n, queries, keys)), {}
    else:
        band = _band(n, keys - new_key.shape[2], queries + keys)
    y = b.attention(query, key, value, mask, scale=n.get("scale"), **band)
    return joined_heads(b, y) if len(given[0].shape) == 3 else y, key, value


@converts("RotaryEmbedding")
def _(n: Call) -> Term:
    if 0 in n.tensor(0).shape:
        return n.tensor(0)
    b, x = n.b, n.operand(0)
    heads, head_axis = (x, 1) if len(x.shape) == 4 else (split_heads(b, x, n["num_heads"]), 2)
    pairs = (n.get("rotary_embedding_dim") or heads.shape[3]) // 2

    def per_token(cache: Term) -> Operand:
        table = b.operand(cache)
        if n.has(3):
            positions = b.check_indices(n.operand(3), sizes=table.shape[:1], from_end=False)
            table = b.gather(table, positions)
        if len(table.shape) != 3 or is_natural(-pairs) or is_natural(pairs - table.shape[2] - 1):
            raise ValidationError(f"a cache of {list(cache.shape)} does not fit {pairs} pairs")
        shape = [*table.shape[:2], pairs]
        shape.insert(head_axis, 1)
        return b.reshape(t.narrow(b, table, 2, 0, pairs), shape)

    cos, sin = per_token(n.tensor(1)), per_token(n.tensor(2))
    y = b.rotary_embedding(heads, cos, sin, interleaved=bool(n.get("interleaved")))
    return t.reshape(b, y, x.shape)
