"""Operators that find elements by index."""

import math
from collections.abc import Sequence

import numpy as np

from webnn import Operand, ValidationError
from webnn.backend import is_fixed, is_natural
from webnn.importing import Emitter, Term, control
from webnn.importing import tensors as t
from webnn.importing.indices import scatter_rows
from webnn.importing.sizes import is_positive
from webnn_tflite._call import FIRST, Call, converts
from webnn_tflite._constants import numpy_type
from webnn_tflite._quantization import parameters


def _checked(b: Emitter, indices: Term, sizes: Sequence[int]) -> Term:
    """LiteRT rejects an index that is out of range, and counts none from the end."""
    if isinstance(indices, np.ndarray):
        if indices.size and indices.min() < 0:
            raise ValidationError(f"index {indices.min()} is negative")
        if len(sizes) == 1 and is_fixed(sizes) and (indices < sizes[0]).all():
            return indices
    return b.check_indices(b.operand(indices), sizes=sizes, from_end=False)


@converts("GATHER", moves=FIRST)
def _(n: Call) -> Term:
    b, x = n.b, n.term(0)
    axis = t.axis_of(n["Axis"], len(x.shape))
    indices = _checked(b, n.stored(1), [x.shape[axis]])
    batch_rank = n["BatchDims"] + len(indices.shape) if n["BatchDims"] < 0 else n["BatchDims"]
    if not batch_rank:
        return t.gather(b, x, indices, axis)
    pairs = list(zip(x.shape, indices.shape))[:batch_rank]
    differ = any(is_fixed(pair) and pair[0] != pair[1] for pair in pairs)
    if not 0 < batch_rank <= min(axis, len(indices.shape)) or differ:
        raise ValidationError(f"{list(x.shape)} and {list(indices.shape)} share no such batch")
    batch, outer = math.prod(x.shape[:batch_rank]), math.prod(x.shape[batch_rank:axis])
    count, inner = math.prod(indices.shape[batch_rank:]), math.prod(x.shape[axis + 1 :])
    rows = b.reshape(b.operand(x), [batch, outer, x.shape[axis], inner])
    wanted = b.reshape(b.operand(indices), [batch, 1, count, 1])
    y = b.gather_elements(rows, t.expand(b, wanted, [batch, outer, count, inner]), axis=2)
    return b.reshape(y, t.replaced(x.shape, axis, *indices.shape[batch_rank:]))


@converts("GATHER_ND", moves=FIRST)
def _(n: Call) -> Operand:
    b, x, indices = n.b, n.operand(0), n.stored(1)
    return b.gather_nd(x, b.operand(_checked(b, indices, x.shape[: indices.shape[-1]])))


@converts("EMBEDDING_LOOKUP", folds=False)
def _(n: Call) -> Term:
    """A quantized table stays so: only the rows that are read are dequantized."""
    b, table = n.b, n.stored(1)
    indices = _checked(b, n.stored(0), table.shape[:1])
    if not (quantization := n.quantization(1)) or n.output_type.kind != "f":
        return t.gather(b, table, indices, 0)
    if isinstance(table, np.ndarray) and table.dtype == np.uint8:  # as in `factors.weights`
        table = table.view(np.int8)
    scale, _ = parameters(quantization, table.shape)
    scales = t.gather(b, scale, indices, 0) if len(scale) > 1 else scale
    return b.cast(b.operand(t.gather(b, table, indices, 0)), "float32") * b.operand(scales)


def _start(b: Emitter, starts: Operand, axis: int, room: int) -> Operand:
    return t.as_type(b, t.clamped(b, t.pick(b, starts, 0, axis), 0, room), "int32")


@converts("SLICE", moves=FIRST)
def _(n: Call) -> Term:
    """A size of -1 takes the rest of its axis."""
    b, x = n.b, n.term(0)
    if not n.stored(1).shape == n.stored(2).shape == (len(x.shape),):
        raise ValidationError(f"it needs a start and a size for each axis of {list(x.shape)}")
    counts = n.sizes(2, signed=True)
    if n.has_numbers(1) or not n.has_numbers(2) or -1 in counts:
        for axis, (size, start, count) in enumerate(zip(x.shape, n.sizes(1), counts)):
            takes_rest = 0 if is_natural(count) else is_positive(-count)
            x = t.narrow(b, x, axis, start, count + takes_rest * (size - start + 1))
        return x
    # Only the starts come from the data, so the shape is known and a device can do it all.
    rooms = [size - count + 1 for size, count in zip(x.shape, counts)]
    starts = t.as_type(b, b.operand(_checked(b, n.stored(1), rooms)), "int32")
    for axis, (size, count) in enumerate(zip(x.shape, counts)):
        if count != size:
            sources = t.counting(b, [count], "int32") + t.pick(b, starts, 0, axis)
            x = b.gather(b.operand(x), sources, axis=axis)
    return x


@converts("DYNAMIC_UPDATE_SLICE", moves=slice(0, 2))
def _(n: Call) -> Operand:
    b, x, update, starts = n.b, n.operand(0), n.operand(1), n.b.operand(n.stored(2))
    masks = []
    for axis, (size, count) in enumerate(zip(x.shape, update.shape, strict=True)):
        if count != size:
            sources = t.counting(b, [size], "int32") - _start(b, starts, axis, size - count)
            clamped = t.clamped(b, sources, 0, count - 1)
            update = b.gather(update, clamped, axis=axis)
            masks.append(b.reshape(b.equal(sources, clamped), t.along(axis, size, len(x.shape))))
    for inside in masks:
        update = b.where(inside, update, x)
    return update


def _summed(b: Emitter, updates: Operand, rows: Operand, shape: Sequence[int], depth: int) -> Term:
    """Zeros of `shape`, with the updates added. `rows` count through its first `depth` axes."""
    count, width = t.size_of(rows), math.prod(shape[depth:])
    zeros = b.expand(b.constant(0, updates.data_type), [math.prod(shape[:depth]), width])
    rows, updates = b.reshape(rows, [count]), b.reshape(updates, [count, width])
    return t.reshape(b, scatter_rows(b, zeros, rows, updates, "add"), shape)


@converts("SCATTER_ND", folds=False)
def _(n: Call) -> Term:
    b, shape, depth = n.b, n.sizes(2), n.stored(0).shape[-1]
    indices = t.as_type(b, b.operand(_checked(b, n.stored(0), shape[:depth])), "int32")
    last = len(indices.shape) - 1
    rows = t.pick(b, indices, last, 0)
    for axis in range(1, depth):
        rows = rows * shape[axis] + t.pick(b, indices, last, axis)
    return _summed(b, n.operand(1), rows, shape, depth)


@converts("SEGMENT_SUM", folds=False)
def _(n: Call) -> Term:
    """The largest of the segments' numbers decides the size of the result."""
    b, x, segments = n.b, n.operand(0), n.stored(1)
    count: int
    if isinstance(segments, np.ndarray):
        count = int(segments.max()) + 1
    else:
        (count,) = control.found_sizes(b, b.reduce_max(segments, keep_dimensions=True) + 1)
    return _summed(b, x, b.operand(_checked(b, segments, [count])), [count, *x.shape[1:]], 1)


@converts("ONE_HOT")
def _(n: Call) -> Operand:
    b, indices = n.b, n.operand(0)
    hot = t.one_hot(b, indices, n.sizes(1)[0], t.axis_of(n["Axis"], len(indices.shape) + 1))
    return b.where(hot, t.reshape(b, n.operand(2), []), t.reshape(b, n.operand(3), []))


@converts("WHERE", folds=False)
def _(n: Call) -> Term:
    if isinstance(condition := n.stored(0), Operand):
        return n.b.transpose(n.b.non_zero(condition))
    n.b.reserve(condition.ndim, condition.size)
    return np.argwhere(condition).astype(np.int64)


@converts("UNIQUE", folds=False)
def _(n: Call) -> tuple[Term, Term]:
    values, _, numbers, _ = n.b.unique(n.operand(0), sorted=False)
    return values, t.convert(n.b, numbers, numpy_type(n.operator.outputs[1]))
