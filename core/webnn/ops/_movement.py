"""Operators that rearrange elements without computing new ones."""

from __future__ import annotations

import math
from itertools import accumulate
from typing import TYPE_CHECKING

from webnn._system.errors import ValidationError
from webnn._types import ALL_TYPES, FLOAT64, Descriptor, Shape, cast_number
from webnn._types import arguments as parse
from webnn._types.checks import at_most, divides, equal, equal_shapes, simplest
from webnn._types.dim import Dim, ceil_div, is_fixed, sum_of
from webnn.ops._definition import (
    MAX_TENSOR_COUNT,
    Inferred,
    operator,
    replaced,
    require_broadcast_to,
    tensor,
)
from webnn.ops._idioms import narrowed, positions

if TYPE_CHECKING:
    from webnn import GraphBuilder, Operand


@operator(input=tensor())
def reshape(input: Descriptor, *, new_shape: object) -> Inferred:
    shape = parse.sizes("new_shape", new_shape)
    if not equal(math.prod(shape), input.size):
        raise parse.invalid("new_shape", new_shape, f"{input.size} elements, as in {input}")
    return Descriptor(shape, input.data_type), {"new_shape": shape}


@operator(input=tensor())
def expand(input: Descriptor, *, new_shape: object) -> Inferred:
    shape = parse.sizes("new_shape", new_shape)
    require_broadcast_to("input", input, shape)
    return Descriptor(shape, input.data_type), {"new_shape": shape}


@operator(input=tensor())
def transpose(input: Descriptor, *, permutation: object) -> Inferred:
    given = range(input.rank)[::-1] if permutation is None else permutation
    order = parse.axes("permutation", given, input, input.rank)
    shape = tuple(input.shape[axis] for axis in order)
    return Descriptor(shape, input.data_type), {"permutation": order}


@operator(input=tensor())
def slice(input: Descriptor, *, starts: object, sizes: object, strides: object) -> Inferred:
    firsts = parse.sizes("starts", starts, input.rank)
    extents = parse.sizes("sizes", sizes, input.rank)
    given = [1] * input.rank if strides is None else strides
    steps = parse.integers("strides", given, input.rank, minimum=1)
    if not all(at_most(a + n, size) for a, n, size in zip(firsts, extents, input.shape)):
        raise ValidationError(
            f"starts {list(firsts)} plus sizes {list(extents)} reach past the end of {input}"
        )
    shape = tuple(map(ceil_div, extents, steps))
    steps = tuple(s if isinstance(n, Dim) else min(s, max(n, 1)) for s, n in zip(steps, extents))
    options = {"starts": firsts, "sizes": extents, "strides": steps}
    return Descriptor(shape, input.data_type), options


@operator(variadic=True, inputs=tensor(min_rank=1))
def concat(*inputs: Descriptor | None, axis: object) -> Inferred:
    parts = [part for part in inputs if part is not None]
    if not 1 <= len(parts) <= MAX_TENSOR_COUNT or len(parts) != len(inputs):
        raise parse.invalid("inputs", list(inputs), f"1 to {MAX_TENSOR_COUNT} operands")
    first = parts[0]
    if first.data_type not in (*ALL_TYPES, FLOAT64):
        raise ValidationError(f"inputs[0] is {first}; expected {' or '.join(ALL_TYPES)}")
    joined = parse.axis(axis, first)
    for index, part in enumerate(parts):
        if (part.data_type, part.rank) != (first.data_type, first.rank) or not equal_shapes(
            replaced(part.shape, joined), replaced(first.shape, joined)
        ):
            raise ValidationError(
                f"inputs[{index}] is {part}; expected it to match {first} but for axis {joined}"
            )
    common = [simplest(*sizes) for sizes in zip(*(part.shape for part in parts))]
    shape = replaced(common, joined, sum_of(part.shape[joined] for part in parts))
    return Descriptor(shape, first.data_type), {"axis": joined}


@operator(input=tensor(min_rank=1))
def split(input: Descriptor, *, splits: object, axis: object) -> Inferred:
    cut = parse.axis(axis, input)
    size = input.shape[cut]
    if parse.is_number(splits):
        count = parse.integer("splits", splits, 1, MAX_TENSOR_COUNT)
        if not divides(count, size):
            raise parse.invalid("splits", splits, f"a divisor of {size}, axis {cut} of {input}")
        sizes = (size // count,) * count
    else:
        sizes = parse.sizes("splits", splits)
        if not 1 <= len(sizes) <= MAX_TENSOR_COUNT or not equal(sum(sizes), size):
            raise parse.invalid(
                "splits", splits, f"at most {MAX_TENSOR_COUNT} sizes that add up to {size}"
            )
    outputs = [Descriptor(replaced(input.shape, cut, part), input.data_type) for part in sizes]
    return outputs, {"splits": sizes, "axis": cut}


@operator(input=tensor())
def pad(
    input: Descriptor,
    *,
    beginning_padding: object,
    ending_padding: object,
    mode: object,
    value: object,
) -> Inferred:
    before = parse.sizes("beginning_padding", beginning_padding, input.rank)
    after = parse.sizes("ending_padding", ending_padding, input.rank)
    kind = parse.choice("mode", mode, ("constant", "edge", "reflection"))
    for name, amounts in (("beginning_padding", before), ("ending_padding", after)):
        for amount, size in zip(amounts, input.shape):
            if kind == "reflection" and not at_most(amount, Dim.max(size - 1, 0)):
                expected = f"less than the sizes of {input} to reflect"
                raise parse.invalid(name, list(amounts), expected)
            if kind == "edge" and not at_most(Dim.min(amount, 1), size):
                raise parse.invalid(name, list(amounts), f"none where {input} has no edge")
    shape = tuple(map(sum, zip(before, input.shape, after)))
    return Descriptor(shape, input.data_type), {
        "beginning_padding": before,
        "ending_padding": after,
        "mode": kind,
        "value": cast_number(parse.number("value", value), input.data_type),
    }


@operator(input=tensor())
def tile(input: Descriptor, *, repetitions: object) -> Inferred:
    counts = parse.sizes("repetitions", repetitions, input.rank)
    shape = tuple(size * count for size, count in zip(input.shape, counts))
    return Descriptor(shape, input.data_type), {"repetitions": counts}


@operator(input=tensor())
def reverse(input: Descriptor, *, axes: object) -> Inferred:
    flipped = range(input.rank) if axes is None else sorted(parse.axes("axes", axes, input))
    return input, {"axes": tuple(flipped)}


@operator(input=tensor(min_rank=2))
def triangular(input: Descriptor, *, upper: object, diagonal: object) -> Inferred:
    offset = parse.size("diagonal", diagonal, -(2**31), 2**31 - 1)
    rows, columns = input.shape[-2:]
    if is_fixed((offset, rows, columns)):
        offset = min(max(offset, -rows), columns)  # further out changes nothing
    return input, {"upper": parse.flag("upper", upper), "diagonal": offset}


@split._decomposes()
def _(b: GraphBuilder, x: Operand, splits: Shape, axis: int) -> list[Operand]:
    starts = accumulate(splits, initial=0)
    return [narrowed(b, x, axis, start, size) for start, size in zip(starts, splits)]


@pad._decomposes()
def _(
    b: GraphBuilder,
    x: Operand,
    beginning_padding: Shape,
    ending_padding: Shape,
    mode: str,
    value: float,
) -> Operand:
    def border(axis: int, size: int) -> list[Operand]:
        shape = replaced(x.shape, axis, size)
        return [b.expand(b.constant(value, x.data_type), shape)] if size != 0 else []

    for axis, (before, after) in enumerate(zip(beginning_padding, ending_padding)):
        if (before, after) == (0, 0):
            continue
        if mode == "constant":
            head, tail = (border(axis, size) for size in (before, after))
            x = b.concat([*head, x, *tail], axis)
        else:
            last = x.shape[axis] - 1
            sources = positions(b, before + x.shape[axis] + after, start=-before)
            if mode == "edge":
                sources = b.min(b.max(sources, 0), last)
            else:
                sources = last - b.abs(last - b.abs(sources))
            x = b.gather(x, sources, axis=axis)
    return x


@tile._decomposes()
def _(b: GraphBuilder, x: Operand, repetitions: Shape) -> Operand:
    for axis, count in enumerate(repetitions):
        if count != 1:
            outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis:])
            copies = b.expand(b.reshape(x, [outer, 1, inner]), [outer, count, inner])
            x = b.reshape(copies, replaced(x.shape, axis, x.shape[axis] * count))
    return x


@reverse._decomposes()
def _(b: GraphBuilder, x: Operand, axes: Shape) -> Operand:
    for axis in axes:
        x = b.gather(x, (x.shape[axis] - 1) - positions(b, x.shape[axis]), axis=axis)
    return x


@triangular._decomposes()
def _(b: GraphBuilder, x: Operand, upper: bool, diagonal: int) -> Operand:
    rows, columns = x.shape[-2:]
    start = diagonal if diagonal == 0 else Dim.min(Dim.max(diagonal, -rows), columns)
    boundary, column = positions(b, rows, 0, 2, start), positions(b, columns)
    dropped = b.greater(boundary, column) if upper else b.greater(column, boundary)
    return b.where(dropped, 0, x)
