"""Operators that rearrange elements."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from webnn import Dim, Operand, ValidationError
from webnn.backend import ceil_div
from webnn.importing import (
    Emitter,
    Term,
    UnknownSize,
    broadcast,
    formulas,
    is_fixed,
    may_be_zero,
    sizes,
)
from webnn.importing import tensors as t
from webnn_onnx._importer import data_sizes
from webnn_onnx._importer.call import Call, Value, converts

_FARTHEST = 2**31 - 1  # the builder takes no diagonal beyond it


@converts("Identity", folds=False)
def _(n: Call) -> Value:
    return n.inputs[0]


def _shape_from_data(n: Call, x: Term, shape: Sequence[Any]) -> list[int]:
    """With a dimension for each datum, which may be 0 to keep a size, or -1 for what remains."""
    b, places = n.b, [axis for axis, size in enumerate(shape) if data_sizes.has_data(size)]

    def resolved() -> Operand:
        given = data_sizes.vector(b, [shape[axis] for axis in places])
        if not n.get("allowzero"):
            kept = [x.shape[axis] if axis < len(x.shape) else 0 for axis in places]
            given = b.where(b.equal(given, 0), data_sizes.vector(b, kept), given)
        if -1 in shape:
            return given
        others = math.prod(size for size in shape if not data_sizes.has_data(size))
        rest = b.reduce_product(b.abs(given), keep_dimensions=True) * others
        remainder = data_sizes.vector(b, [t.size_of(x)]) / b.max(rest, 1)
        return b.where(b.equal(given, -1), remainder, given)

    found = iter(data_sizes.found(n, ("reshape", n.get("allowzero"), x.shape, *shape), resolved))
    return [next(found) if axis in places else size for axis, size in enumerate(shape)]


@converts("Reshape")
def _(n: Call) -> Term:
    x, shape = n.tensor(0), data_sizes.with_counts(n, data_sizes.elements(n, 1))
    if not n.get("allowzero"):
        shape = [x.shape[axis] if size == 0 else size for axis, size in enumerate(shape)]
    if data_sizes.has_data(*shape):
        shape = _shape_from_data(n, x, shape)
    return t.reshape(n.b, x, t.completed(shape, t.size_of(x)))


@converts("Flatten")
def _(n: Call) -> Term:
    x, axis = n.tensor(0), n["axis"]
    if axis != len(x.shape):
        axis = t.axis_of(axis, len(x.shape))
    return t.reshape(n.b, x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@converts("Squeeze")
def _(n: Call) -> Term:
    x = n.tensor(0)
    axes = t.axes_of(n.numbers(1, "axes"), len(x.shape))
    if not axes:  # as in ONNX Runtime, an empty list also means all axes of size 1
        for size in x.shape:
            if isinstance(size, Dim) and may_be_zero(size - 1):
                raise UnknownSize(f"its rank depends on whether the size {size} is 1", size)
        axes = [axis for axis, size in enumerate(x.shape) if size == 1]
    return t.reshape(n.b, x, [size for axis, size in enumerate(x.shape) if axis not in axes])


@converts("Unsqueeze")
def _(n: Call) -> Term:
    x, axes = n.tensor(0), n.numbers(1, "axes")
    shape = list(x.shape)
    for axis in sorted(t.axes_of(axes, len(shape) + len(axes))):
        shape.insert(axis, 1)
    return t.reshape(n.b, x, shape)


@converts("Transpose")
def _(n: Call) -> Term:
    x = n.tensor(0)
    return t.transpose(n.b, x, n.get("perm", range(len(x.shape))[::-1]))


@converts("Expand")
def _(n: Call) -> Term:
    x = n.tensor(0)
    return t.expand(n.b, x, broadcast(x.shape, tuple(data_sizes.extents(n, 1))))


@converts("Tile")
def _(n: Call) -> Term:
    return t.tile(n.b, n.tensor(0), data_sizes.extents(n, 1))


@converts("Concat")
def _(n: Call) -> Term:
    parts = n.tensors()
    return t.concat(n.b, parts, t.axis_of(n["axis"], max(len(part.shape) for part in parts)))


@converts("Split")
def _(n: Call) -> tuple[Term, ...]:
    x = n.tensor(0)
    axis = t.axis_of(n["axis"], len(x.shape))
    total, count = x.shape[axis], n.output_count
    part = ceil_div(total, count)
    if isinstance(total, Dim) and n.version < 18:  # these opsets have no shorter last part
        even = [total // count] * count
    else:
        even = [Dim.max(Dim.min(part, total - index * part), 0) for index in range(count)]
    return tuple(t.split(n.b, x, data_sizes.extents(n, 1, "split") or even, axis))


def _bounds_from_data(
    b: Emitter, size: int, start: Any, end: Any, step: Any
) -> tuple[Operand, Operand, Operand]:
    """The first index, the step and the length of a slice, each as a vector of one element."""

    def from_start(index: Any) -> Operand:
        if not data_sizes.has_data(index) and not isinstance(index, Dim):
            index = min(max(index, -_FARTHEST), _FARTHEST)
        given = data_sizes.vector(b, [index])
        return b.where(b.lesser(given, 0), given + size, given)

    first, last, stride = b.max(from_start(start), 0), from_start(end), data_sizes.vector(b, [step])
    if step == 1:
        first = b.min(first, size)
        return first, stride, b.min(b.max(last, first), size) - first
    stride = b.clamp(b.check_divisor(stride), min_value=-_FARTHEST, max_value=_FARTHEST)
    falls = b.cast(b.lesser(stride, 0), "int64")
    first, last = b.min(first, size - falls), b.min(b.max(last, -falls), size - falls)
    distance = (last - first) * b.sign(stride)
    return first, stride, b.where(b.greater(distance, 0), (distance - 1) / b.abs(stride) + 1, 0)


def _slice_from_data(n: Call, x: Term, axis: int, start: Any, end: Any, step: Any) -> Term:
    b, size = n.b, x.shape[axis]
    first, stride, length = _bounds_from_data(b, size, start, end, step)
    (count,) = data_sizes.found(n, ("slice", size, start, end, step), lambda: length)
    if (start, step) == (0, 1):
        return t.narrow(b, x, axis, 0, count)
    # As data, a start that changes from call to call costs no new set of sizes.
    return b.gather(b.operand(x), first + t.counting(b, [count], "int64") * stride, axis=axis)


@converts("Slice")
def _(n: Call) -> Term:
    x = n.tensor(0)
    starts, ends = data_sizes.elements(n, 1, "starts"), data_sizes.elements(n, 2, "ends")
    axes = t.axes_of(n.numbers(3, "axes") or range(len(starts)), len(x.shape))
    steps = data_sizes.elements(n, 4) or [1] * len(starts)
    spans, of_data = [t.Span(0, size) for size in x.shape], []
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if step == 0:
            raise ValidationError("a step is 0")
        if data_sizes.has_data(start, end, step) or isinstance(step, Dim):
            of_data.append((axis, start, end, step))
        else:
            spans[axis] = sizes.sliced(x.shape[axis], start, end, step)
    x = t.select(n.b, x, spans)
    for bounds in of_data:
        x = _slice_from_data(n, x, *bounds)
    return x


def _repeated(b: Emitter, x: Operand, axis: int, before: int, after: int, mode: str) -> Operand:
    """Pad an axis by wrapping or reflecting it any number of times."""
    size = x.shape[axis]
    if is_fixed((size, before, after)):
        b.reserve(before + size + after)
        sources = np.pad(
            b.positions(size), (before, after), "wrap" if mode == "wrap" else "reflect"
        )
        return t.take(b, x, sources, axis)
    period = Dim.max(size if mode == "wrap" else 2 * size - 2, 1)
    first = -before % period
    places = b.range(first, first + before + size + after)
    places = places - places / period * period
    return b.gather(x, places if mode == "wrap" else b.min(places, period - places), axis=axis)


def _padding_from_data(n: Call, size: int, before: Any, after: Any) -> list[int]:
    """Where the part of an axis that is kept starts, its length, and what is added on each side."""
    b = n.b

    def amounts() -> Operand:
        first, last = (data_sizes.vector(b, [amount]) for amount in (before, after))
        start, total = b.min(b.max(-first, 0), size), first + last + size
        kept = b.max(b.min(last, 0) + size - start, 0)
        ahead = b.min(b.max(first, 0), total)
        return b.concat([start, kept, ahead, total - kept - ahead], 0)

    start, kept, ahead, behind = data_sizes.found(n, ("pad", size, before, after), amounts)
    return [0, kept, 0, behind] if before == 0 else [start, kept, ahead, behind]


@converts("Pad")
def _(n: Call) -> Term:
    b, x, pads = n.b, n.tensor(0), data_sizes.elements(n, 1, "pads")
    rank = len(x.shape)
    axes = t.axes_of(n.numbers(3), rank) if n.has(3) else range(rank)
    if len(pads) != 2 * len(axes):
        raise ValidationError(f"pads has {len(pads)} numbers; expected {2 * len(axes)}")
    before, after = [0] * rank, [0] * rank
    for axis, first, last in zip(axes, pads, pads[len(axes) :]):
        before[axis], after[axis] = first, last
    for axis, size in enumerate(x.shape):
        if data_sizes.has_data(before[axis], after[axis]):
            amounts = _padding_from_data(n, size, before[axis], after[axis])
            start, kept, before[axis], after[axis] = amounts
            x = b.like(t.narrow(b, x, axis, start, kept), x)
    mode = n.word("mode", "constant", "edge", "reflect", "wrap")
    if mode == "constant":
        given = n.has(2) and t.size_of(n.tensor(2)) > 0
        value = n.tensor(2) if given else np.array(n.get("value", 0), b.dtype(x))
        return t.pad_with(b, x, before, after, value)

    y = b.operand(t.crop(b, x, before, after))
    before, after = ([Dim.max(amount, 0) for amount in side] for side in (before, after))
    # As in ONNX Runtime, a free axis must be longer than what is reflected of it.
    rooms = [size - Dim.max(p, q) for size, p, q in zip(y.shape, before, after)]
    mirrors_once = all(isinstance(room, Dim) or room > 0 for room in rooms)
    if mode == "edge" or (mode == "reflect" and mirrors_once):
        return b.pad(y, before, after, mode="edge" if mode == "edge" else "reflection")
    for axis, widths in enumerate(zip(before, after)):
        if widths != (0, 0):
            y = _repeated(b, y, axis, *widths, mode)
    return y


@converts("Trilu")
def _(n: Call) -> Term:
    b, x, upper = n.b, n.tensor(0), bool(n["upper"])
    if 0 in x.shape:
        return x
    rows, columns = x.shape[-2:]
    if not n.has(1) or n.is_size(1):
        diagonal = n.size(1) if n.has(1) else 0
        if isinstance(diagonal, int):
            diagonal = min(max(diagonal, -_FARTHEST), _FARTHEST)
        return b.triangular(b.operand(x), upper=upper, diagonal=diagonal)
    offsets = t.counting(b, [columns], "int64") - t.counting(b, [rows, 1], "int64")
    compare = b.greater_or_equal if upper else b.lesser_or_equal
    return b.where(compare(offsets, t.reshape(b, n.operand(1), [])), b.operand(x), 0)


@converts("DepthToSpace")
def _(n: Call) -> Operand:
    b, x, block = n.b, n.operand(0), n["blocksize"]
    batch, channels, height, width = x.shape
    depth = channels // block**2
    if n.word("mode", "DCR", "CRD") == "DCR":
        split, order = [block, block, depth], [0, 3, 4, 1, 5, 2]
    else:
        split, order = [depth, block, block], [0, 1, 4, 2, 5, 3]
    blocks = b.transpose(b.reshape(x, [batch, *split, height, width]), permutation=order)
    return b.reshape(blocks, [batch, depth, height * block, width * block])


@converts("SpaceToDepth")
def _(n: Call) -> Operand:
    b, x, block = n.b, n.operand(0), n["blocksize"]
    batch, channels, height, width = x.shape
    rows, columns = height // block, width // block
    order = [0, 3, 5, 1, 2, 4] if n.word("mode", "DCR", "CRD") == "DCR" else [0, 1, 3, 5, 2, 4]
    blocks = b.reshape(x, [batch, channels, rows, block, columns, block])
    moved = b.transpose(blocks, permutation=order)
    return b.reshape(moved, [batch, channels * block**2, rows, columns])


@converts("ReverseSequence")
def _(n: Call) -> Operand:
    b, x = n.b, n.operand(0)
    return formulas.reverse_sequences(b, x, n.operand(1), n["time_axis"], n["batch_axis"])
