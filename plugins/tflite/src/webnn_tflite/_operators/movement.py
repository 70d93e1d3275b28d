"""Operators that make or rearrange elements."""

import math

import numpy as np
import tflite

from webnn import NotSupportedError, Operand, ValidationError
from webnn.backend import is_fixed, is_natural
from webnn.importing import Term, control, formulas
from webnn.importing import tensors as t
from webnn.importing.sizes import is_positive
from webnn_tflite import _found_sizes, _sizes
from webnn_tflite._call import ALL, FIRST, SECOND, Call, Complex, converts


@converts("SHAPE", "RANK", folds=False)
def _(n: Call) -> Term:
    shape = (x.real if isinstance(x := n.inputs[0], Complex) else n.stored(0)).shape
    return _sizes.as_term(n, shape if n.name == "SHAPE" else len(shape))


@converts("BROADCAST_ARGS")
def _(n: Call) -> Term:
    first, second = n.sizes(0), n.sizes(1)
    if is_fixed([*first, *second]):
        return _sizes.as_term(n, np.broadcast_shapes(first, second))
    zeros = (t.expand(n.b, n.b.constant(0.0), shape) for shape in (first, second))
    return _sizes.as_term(n, n.b.add(*zeros).shape)


def _range_from_data(n: Call) -> Operand:
    b = n.b
    start, limit, delta = (t.reshape(b, n.operand(index), [1]) for index in range(3))
    if n.output_type.kind == "f":
        count = b.ceil((limit - start) / delta)
    else:
        count = -b.operand(formulas.floor_divide(b, start - limit, b.check_divisor(delta)))
    shape = control.found_sizes(b, t.as_type(b, count, "int32"))
    return t.counting(b, shape, start.data_type) * delta + start


@converts("RANGE", folds=False)
def _(n: Call) -> Term:
    if not all(map(n.has_numbers, range(3))):
        return _range_from_data(n)
    start, limit, delta = map(n.number, range(3))
    if is_fixed((start, limit, delta)):
        return formulas.progression(n.b, n.known(0), limit, delta)
    return t.as_type(n.b, n.b.range(start, limit, delta), n.output_type.name)


@converts("FILL", moves=SECOND, folds=False)
def _(n: Call) -> Term:
    return t.expand(n.b, t.reshape(n.b, n.term(1), []), n.sizes(0))


@converts("ZEROS_LIKE", folds=False)
def _(n: Call) -> Term:
    return t.expand(n.b, np.zeros((), n.output_type), n.stored(0).shape)


@converts("BROADCAST_TO", moves=FIRST)
def _(n: Call) -> Term:
    return t.expand(n.b, n.term(0), n.sizes(1))


@converts("TILE", moves=FIRST)
def _(n: Call) -> Term:
    return t.tile(n.b, n.term(0), n.sizes(1))


def _new_shape(n: Call, count: int) -> list[int]:
    """Input 1. If its -1 may come from the data, the graph works out what that stands for."""
    if n.has_numbers(1):
        return n.sizes(1)
    b, given = n.b, n.operand(1)
    known = _found_sizes.known_elements(b, given, n.formulas)
    if -1 in known:
        return n.sizes(1)
    given = t.as_type(b, given, "int32")
    rest = b.max(b.abs(b.reduce_product(given, keep_dimensions=True)), 1)
    whole = b.where(b.equal(given, -1), b.range(count, count + 1) / rest, given)
    return _found_sizes.merged(known, control.found_sizes(b, whole))


@converts("RESHAPE", moves=FIRST)
def _(n: Call) -> Term:
    x = n.term(0)
    if n.has(1) and len(n.stored(1).shape) == 1:
        shape = _new_shape(n, t.size_of(x))
    else:
        shape = [] if n["NewShape"] == [0] else n["NewShape"] or []  # [0] once meant a scalar
    return t.reshape(n.b, x, t.completed(shape, t.size_of(x)))


@converts("SQUEEZE", moves=FIRST)
def _(n: Call) -> Term:
    x = n.term(0)
    axes = {t.axis_of(axis, len(x.shape)) for axis in n["SqueezeDims"] or ()}
    if not axes and not is_fixed(x.shape):
        raise NotSupportedError(f"it needs fixed sizes, to tell which of {list(x.shape)} are 1")
    kept = [size for axis, size in enumerate(x.shape) if (axis not in axes if axes else size != 1)]
    return t.reshape(n.b, x, kept)


@converts("EXPAND_DIMS", moves=FIRST)
def _(n: Call) -> Term:
    x = n.term(0)
    return t.stack(n.b, [x], t.axis_of(n.number(1), len(x.shape) + 1))


@converts("TRANSPOSE", moves=FIRST)
def _(n: Call) -> Term:
    x = n.term(0)
    return t.transpose(n.b, x, t.axes_of(n.numbers(1), len(x.shape)))


@converts("CONCATENATION", moves=ALL)
def _(n: Call) -> Term:
    if n["FusedActivationFunction"]:
        raise NotSupportedError("a fused activation is not supported, here or in LiteRT")
    parts = n.terms()
    return t.concat(n.b, parts, t.axis_of(n["Axis"], len(parts[0].shape)))


@converts("PACK", moves=ALL)
def _(n: Call) -> Term:
    parts = n.terms()
    return t.stack(n.b, parts, t.axis_of(n["Axis"], len(parts[0].shape) + 1))


@converts("UNPACK", moves=FIRST)
def _(n: Call) -> tuple[Term, ...]:
    x = n.term(0)
    axis = t.axis_of(n["Axis"], len(x.shape))
    parts = t.split(n.b, x, [1] * len(n.operator.outputs), axis)
    return tuple(t.reshape(n.b, part, t.replaced(x.shape, axis)) for part in parts)


@converts("SPLIT", moves=SECOND)
def _(n: Call) -> tuple[Term, ...]:
    x, count = n.term(1), len(n.operator.outputs)
    axis = t.axis_of(n.number(0), len(x.shape))
    return tuple(t.split(n.b, x, [x.shape[axis] // count] * count, axis))


@converts("SPLIT_V", moves=FIRST)
def _(n: Call) -> tuple[Term, ...]:
    x, sizes = n.term(0), n.sizes(1, signed=True)
    axis = t.axis_of(n.number(2), len(x.shape))
    rest = x.shape[axis] - sum(sizes) - 1
    parts = [size if is_natural(size) else size + is_positive(-size) * (rest + 1) for size in sizes]
    return tuple(t.split(n.b, x, parts, axis))


@converts("STRIDED_SLICE", moves=FIRST)
def _(n: Call) -> Term:
    """Python's subscripts, with a bit in each mask for each of them."""
    x = n.term(0)
    begins, ends = n.sizes(1, signed=True), n.sizes(2, signed=True)
    strides = n.numbers(3)
    if not len(begins) == len(ends) == len(strides) or 0 in strides:
        raise ValidationError(f"its begin, end and strides are {begins}, {ends} and {strides}")
    subscripts = list(zip(begins, ends, strides))
    consumed = sum(
        not (n["EllipsisMask"] | n["NewAxisMask"]) >> place & 1 for place in range(len(subscripts))
    )
    if consumed > len(x.shape):
        raise ValidationError(f"it has {consumed} subscripts for the shape {list(x.shape)}")
    ranges: list[t.Span] = []
    shape: list[int] = []

    def keep(count: int) -> None:
        sizes = x.shape[len(ranges) :][: max(count, 0)]
        ranges.extend(t.Span(0, size) for size in sizes)
        shape.extend(sizes)

    for place, (begin, end, stride) in enumerate(subscripts):
        bit = 1 << place
        if n["EllipsisMask"] & bit:
            keep(len(x.shape) - consumed)
            continue
        if n["NewAxisMask"] & bit:
            shape.append(1)
            continue
        size = x.shape[len(ranges)]
        start = None if n["BeginMask"] & bit else begin
        if n["ShrinkAxisMask"] & bit:
            index = 0 if start is None else _sizes.wrapped(start, size)
            if is_natural(-index - 1) or is_natural(index - size):
                raise ValidationError(f"index {start} is out of range for an axis of {size}")
            ranges.append(t.Span(index, 1))
            continue
        stop = None if n["EndMask"] & bit else end
        if n["Offset"] and stop is not None:  # the end counts from the start
            stop += _sizes.span(size, start, None, stride).start
        ranges.append(_sizes.span(size, start, stop, stride))
        shape.append(ranges[-1].length)
    keep(len(x.shape))
    return t.reshape(n.b, t.select(n.b, x, ranges), shape)


@converts("REVERSE_V2", moves=FIRST)
def _(n: Call) -> Operand:
    x = n.operand(0)
    return n.b.reverse(x, axes=t.axes_of(n.numbers(1), len(x.shape)))


@converts("REVERSE_SEQUENCE", moves=FIRST)
def _(n: Call) -> Operand:
    return formulas.reverse_sequences(n.b, n.operand(0), n.operand(1), n["SeqDim"], n["BatchDim"])


def _sides(n: Call, index: int, rank: int) -> tuple[list[int], list[int]]:
    amounts = n.sizes(index)
    if len(amounts) != 2 * rank or any(is_natural(-amount - 1) for amount in amounts):
        raise ValidationError(f"its padding is {amounts}; expected {rank} pairs, none negative")
    return amounts[::2], amounts[1::2]


@converts("PAD", "PADV2")
def _(n: Call) -> Term:
    x = n.term(0)
    value = n.term(2) if n.has(2) else np.zeros((), n.b.dtype(x))
    return t.pad_with(n.b, x, *_sides(n, 1, len(x.shape)), value)


@converts("MIRROR_PAD", moves=FIRST)
def _(n: Call) -> Operand:
    b, x = n.b, n.operand(0)
    before, after = _sides(n, 1, len(x.shape))
    if n["Mode"] == tflite.MirrorPadMode.REFLECT:
        return b.pad(x, before, after, mode="reflection")
    for axis, (first, last) in enumerate(zip(before, after)):
        edges = t.narrow(b, x, axis, 0, first), t.narrow(b, x, axis, x.shape[axis] - last, last)
        front, back = (e if 0 in e.shape else b.reverse(e, axes=[axis]) for e in edges)
        x = t.concat(b, [front, x, back], axis)
    return x


@converts("DEPTH_TO_SPACE", "SPACE_TO_DEPTH", moves=FIRST)
def _(n: Call) -> Operand:
    b, x, block = n.b, n.operand(0), n["BlockSize"]
    if block < 1 or len(x.shape) != 4:
        raise ValidationError(f"it has blocks of {block} for the shape {list(x.shape)}")
    batch, height, width, channels = x.shape
    if n.name == "DEPTH_TO_SPACE":
        blocks = [batch * height, width, block, channels // block]
        shape = [batch, height * block, width * block, channels // block**2]
    else:
        blocks = [batch * (height // block), block, width // block, block * channels]
        shape = [batch, height // block, width // block, channels * block**2]
    return b.reshape(b.transpose(b.reshape(x, blocks), permutation=[0, 2, 1, 3]), shape)


def _blocks_first(count: int) -> list[int]:
    """From [batch, rows, block, columns, block, rest] to [blocks, batch, rows, columns, rest]."""
    return [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)]


@converts("SPACE_TO_BATCH_ND")
def _(n: Call) -> Operand:
    b, x, blocks = n.b, n.operand(0), n.numbers(1)
    before, after = _sides(n, 2, len(blocks))
    rest = x.shape[1 + len(blocks) :]
    x = t.pad(b, x, [0, *before, *[0] * len(rest)], [0, *after, *[0] * len(rest)])
    counts = [size // block for size, block in zip(x.shape[1:], blocks)]
    pairs = [size for pair in zip(counts, blocks, strict=True) for size in pair]
    split = b.reshape(x, [x.shape[0], *pairs, math.prod(rest)])
    moved = b.transpose(split, permutation=_blocks_first(len(blocks)))
    return b.reshape(moved, [x.shape[0] * math.prod(blocks), *counts, *rest])


@converts("BATCH_TO_SPACE_ND", moves=FIRST)
def _(n: Call) -> Operand:
    b, x, blocks = n.b, n.operand(0), n.numbers(1)
    before, after = _sides(n, 2, len(blocks))
    batch, counts = x.shape[0] // math.prod(blocks), x.shape[1 : 1 + len(blocks)]
    rest = x.shape[1 + len(blocks) :]
    split = b.reshape(x, [*blocks, batch, *counts, math.prod(rest)])
    moved = b.transpose(split, permutation=np.argsort(_blocks_first(len(blocks))).tolist())
    y = b.reshape(moved, [batch, *(count * block for count, block in zip(counts, blocks)), *rest])
    for axis, (first, last) in enumerate(zip(before, after), 1):
        y = t.narrow(b, y, axis, first, y.shape[axis] - first - last)
    return y
