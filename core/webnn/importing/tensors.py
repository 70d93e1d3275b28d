"""Steps that rearrange or convert terms. Known values stay known, and may be empty.

Any size may be a `Dim`. A result with such a size is an operand, even if its source is known.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple, TypeVar, cast

import numpy as np

from webnn._builder.operand import Operand
from webnn._system.errors import ValidationError
from webnn._types import ALL_TYPES, FLOATS, FOUR_BIT, INTEGERS, Array, value_range
from webnn._types.checks import at_most
from webnn._types.dim import Dim, exact_quotient, is_fixed, is_natural, may_be_zero
from webnn.importing._emitter import FOLD_LIMIT, DType, Emitter, Term, computing_type
from webnn.ops._definition import replaced as replaced
from webnn.ops._idioms import along as along
from webnn.ops._idioms import positions

Same = TypeVar("Same", bound=Term)

_LIFTABLE = ALL_TYPES + FOUR_BIT


class Span(NamedTuple):
    """A `range` whose start and length may be free sizes. The length is never negative."""

    start: int
    length: int
    step: int = 1


def _as_span(indices: range | Span) -> Span:
    return indices if isinstance(indices, Span) else Span(indices.start, len(indices), indices.step)


def _is_negative(size: int) -> bool:
    """Whether it is known to be."""
    return is_natural(-size - 1)


def empty(b: Emitter, like: Term, shape: Sequence[int]) -> Term:
    """A tensor with the data type of `like`, for a shape that has a 0."""
    if is_fixed(shape):
        return np.empty(shape, b.dtype(like))
    return b.like(b.expand(b.operand(np.zeros((), b.dtype(like))), shape), like)


def size_of(x: Term) -> int:
    return math.prod(x.shape)


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValidationError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axes_of(axes: Sequence[int], rank: int) -> list[int]:
    resolved = [axis_of(axis, rank) for axis in axes]
    if len(set(resolved)) != len(resolved):
        raise ValidationError(f"axes {list(axes)} name an axis twice")
    return resolved


def small_arrays(tensors: Sequence[Term], result: Sequence[int]) -> list[Array] | None:
    """The tensors, if they are all known and a result of that shape is worth computing now."""
    arrays = [each for each in tensors if isinstance(each, np.ndarray)]
    is_small = is_fixed(result) and math.prod(result) <= FOLD_LIMIT
    return arrays if len(arrays) == len(tensors) and is_small else None


def reshape(b: Emitter, x: Same, shape: Sequence[int]) -> Same:
    if tuple(shape) == x.shape:
        return x
    excess = math.prod(shape) - size_of(x)
    if not may_be_zero(excess) or any(map(_is_negative, shape)):
        raise ValidationError(f"cannot reshape {list(x.shape)} to {list(shape)}")
    if isinstance(x, Operand):
        return cast(Same, b.reshape(x, shape))
    if not is_fixed(shape):
        return cast(Same, b.like(b.reshape(b.operand(x), shape), x))
    if not x.flags.c_contiguous:
        b.budget.spend_bytes(x.nbytes, f"a constant of shape {list(shape)}")
    return cast(Same, x.reshape(shape))


def completed(shape: Sequence[int], count: int) -> list[int]:
    """`shape` with its -1 replaced by the size that gives it `count` elements."""
    rest = -math.prod(shape)
    if list(shape).count(-1) != 1 or is_natural(-rest):
        return list(shape)
    missing = exact_quotient(count, rest)
    if missing is None and not is_fixed((count, rest)):
        missing = count // rest  # the reshape checks that nothing remains
    return [missing if missing is not None and size == -1 else size for size in shape]


def transpose(b: Emitter, x: Same, order: Sequence[int]) -> Same:
    if list(order) == list(range(len(x.shape))):
        return x
    if isinstance(x, np.ndarray) and x.size <= FOLD_LIMIT and sorted(order) == [*range(x.ndim)]:
        return cast(Same, x.transpose(order))
    return cast(Same, b.transpose(b.operand(x), permutation=order))


def move_axis(b: Emitter, x: Same, source: int, target: int) -> Same:
    order = [axis for axis in range(len(x.shape)) if axis != source]
    order.insert(target, source)
    return transpose(b, x, order)


def expand(b: Emitter, x: Same, shape: Sequence[int]) -> Same:
    if tuple(shape) == x.shape:
        return x
    if 0 in shape:
        return cast(Same, empty(b, x, shape))
    if arrays := small_arrays([x], shape):
        with suppress(ValueError):  # the builder says what is wrong
            return cast(Same, np.broadcast_to(arrays[0], shape))
    return cast(Same, b.like(b.expand(b.operand(x), shape), x))


def tile(b: Emitter, x: Term, counts: Sequence[int]) -> Term:
    if len(counts) != len(x.shape):
        raise ValidationError(f"it has {len(counts)} repetitions for the shape {list(x.shape)}")
    shape = [size * count for size, count in zip(x.shape, counts)]
    return empty(b, x, shape) if 0 in shape else b.tile(b.operand(x), counts)


def concat(b: Emitter, parts: Sequence[Same], axis: int) -> Same:
    filled = [part for part in parts if 0 not in part.shape] or parts
    if len(filled) == 1:
        return filled[0]
    arrays = small_arrays(filled, [sum(x.size for x in filled if isinstance(x, np.ndarray))])
    if arrays and len({replaced(x.shape, axis, 0) for x in arrays}) == 1:  # or the builder refuses
        return cast(Same, np.concatenate(arrays, axis))
    return cast(Same, b.concat([b.operand(part) for part in filled], axis))


def stack(b: Emitter, parts: Sequence[Same], axis: int) -> Same:
    lifted = [reshape(b, part, (*part.shape[:axis], 1, *part.shape[axis:])) for part in parts]
    return concat(b, lifted, axis)


def select(b: Emitter, x: Same, ranges: Sequence[range | Span]) -> Same:
    """The elements whose index along each axis is in that axis's range."""
    spans = [_as_span(each) for each in ranges]
    spans = [Span(each.start, 1) if each.length == 1 else each for each in spans]
    shape, whole = [each.length for each in spans], [Span(0, size) for size in x.shape]
    if spans == whole:
        return x
    if 0 in shape:
        return cast(Same, x if tuple(shape) == x.shape else empty(b, x, shape))
    if isinstance(x, np.ndarray) and all(map(is_fixed, spans)):
        stops = (start + length * step for start, length, step in spans)
        slices = (slice(s.start, None if e < 0 else e, s.step) for s, e in zip(spans, stops))
        return cast(Same, x[tuple(slices)])
    rising = [_rising(each, size) for each, size in zip(spans, x.shape)]
    y = b.operand(x)
    if rising != whole:
        extents = [n if step == 1 else Dim.max((n - 1) * step + 1, 0) for _, n, step in rising]
        y = b.slice(y, [s.start for s in rising], extents, strides=[s.step for s in rising])
    flipped = [axis for axis, each in enumerate(spans) if each.step < 0]
    y = b.reverse(y, axes=flipped) if flipped else y
    return cast(Same, y if isinstance(x, Operand) else b.like(y, x))


def _rising(span: Span, size: int) -> Span:
    start, length, step = span
    if step > 0:
        return span
    # Where the span turns out empty, this start must still lie within the axis.
    lowest = start + (length - 1) * step
    return Span(lowest if step == -1 else Dim.min(lowest, size), length, -step)


def narrow(b: Emitter, x: Same, axis: int, start: int, count: int, step: int = 1) -> Same:
    fits = count == 0 or at_most(start + (count - 1) * step + 1, x.shape[axis])
    if _is_negative(start) or _is_negative(count) or not fits:
        raise ValidationError(
            f"{count} elements from {start} do not fit axis {axis} of {list(x.shape)}"
        )
    spans = [Span(0, size) for size in x.shape]
    spans[axis] = Span(start, count, step)
    return select(b, x, spans)


def split(b: Emitter, x: Term, sizes: Sequence[int], axis: int) -> list[Term]:
    if not may_be_zero(sum(sizes) - x.shape[axis]):
        raise ValidationError(f"parts of {sizes} do not add up to axis {axis} of {list(x.shape)}")
    if not is_fixed((*sizes, x.shape[axis])) or (isinstance(x, Operand) and 0 not in sizes):
        return [b.like(part, x) for part in b.split(b.operand(x), sizes, axis=axis)]
    starts = accumulate(sizes, initial=0)
    return [narrow(b, x, axis, start, size) for start, size in zip(starts, sizes)]


def pick(b: Emitter, x: Same, axis: int, index: int) -> Same:
    """`x` at one index of an axis, without that axis."""
    return reshape(b, narrow(b, x, axis, index, 1), replaced(x.shape, axis))


def take(b: Emitter, x: Operand, indices: Array, axis: int) -> Operand:
    return b.gather(x, b.constant(indices.astype(np.int32)), axis=axis)


def gather(b: Emitter, x: Term, indices: Term, axis: int) -> Term:
    size, shape = x.shape[axis], replaced(x.shape, axis, *indices.shape)
    if 0 in shape:
        return empty(b, x, shape)
    if isinstance(indices, np.ndarray):
        lowest, highest = int(indices.min()), int(indices.max())
        if not at_most(-lowest, size) or not at_most(highest + 1, size):
            raise ValidationError(f"an index is out of range for axis {axis} of {list(x.shape)}")
        if indices.size == 1:
            return reshape(b, narrow(b, x, axis, lowest + size if lowest < 0 else lowest, 1), shape)
    if arrays := small_arrays([x, indices], shape):
        return np.asarray(arrays[0].take(arrays[1], axis))
    return b.gather(b.operand(x), b.operand(indices), axis=axis)


def counting(b: Emitter, shape: Sequence[int], data_type: str) -> Operand:
    """0, 1, 2 and so on, in that shape."""
    count = math.prod(shape)
    if is_fixed(shape):
        return b.constant(b.positions(count).reshape(shape), data_type)
    return as_type(b, reshape(b, positions(b, count), shape), data_type)


def positions_along(b: Emitter, x: Operand, axis: int) -> Operand:
    return counting(b, along(axis, x.shape[axis], len(x.shape)), "int32")


def one_hot(b: Emitter, indices: Operand, depth: int, axis: int) -> Operand:
    """A mask with a new axis, which is set where the position along that is the index."""
    shape = indices.shape
    lifted = b.reshape(indices, (*shape[:axis], 1, *shape[axis:]))
    return b.equal(lifted, counting(b, along(axis, depth, len(shape) + 1), indices.data_type))


def clamped(b: Emitter, x: Operand, lowest: int, highest: int) -> Operand:
    """As the builder's `clamp`, for bounds that may be free sizes."""
    if is_fixed((lowest, highest)):
        return b.clamp(x, min_value=lowest, max_value=highest)
    return b.min(b.max(x, lowest), highest)


def crop(b: Emitter, x: Same, before: Sequence[int], after: Sequence[int]) -> Same:
    """Apply the negative amounts of a padding."""
    spans = [
        Span(Dim.max(-p, 0), Dim.max(n + Dim.min(p, 0) + Dim.min(q, 0), 0))
        for n, p, q in zip(x.shape, before, after)
    ]
    return select(b, x, spans)


def pad(
    b: Emitter, x: Operand, before: Sequence[int], after: Sequence[int], value: float = 0
) -> Operand:
    """Pad with `value`. A negative amount crops."""
    kept = crop(b, x, before, after)
    if 0 in kept.shape:
        return b.expand(b.constant(value, x.data_type), list(map(sum, zip(before, x.shape, after))))
    before, after = ([Dim.max(n, 0) for n in amounts] for amounts in (before, after))
    if all(n == 0 for n in (*before, *after)):
        return kept
    return b.pad(kept, before, after, value=value)


def pad_with(b: Emitter, x: Term, before: Sequence[int], after: Sequence[int], value: Term) -> Term:
    """Pad with a term of one element, which need not be known."""
    value, shape = reshape(b, value, []), [sum(sizes) for sizes in zip(before, x.shape, after)]
    if 0 in shape or 0 in x.shape:
        return expand(b, value, shape)
    if isinstance(value, np.ndarray):
        return pad(b, b.operand(x), before, after, value.item() + 0)  # + 0 makes a bool a number
    y = b.operand(crop(b, x, before, after))
    if 0 in y.shape:
        return expand(b, value, shape)
    for axis, amounts in enumerate(zip(before, after)):
        head, tail = (
            [b.expand(value, replaced(y.shape, axis, size))] if size != 0 else []
            for size in (Dim.max(amount, 0) for amount in amounts)
        )
        y = b.concat([*head, y, *tail], axis) if head or tail else y
    return y


def pad_axis(
    b: Emitter, x: Operand, axis: int, before: int, after: int, value: float = 0
) -> Operand:
    zeros = (0,) * len(x.shape)
    return pad(b, x, replaced(zeros, axis, before), replaced(zeros, axis, after), value)


def as_type(b: Emitter, x: Operand, data_type: str) -> Operand:
    return x if x.data_type == data_type else b.cast(x, data_type)


def convert(b: Emitter, x: Term, target: DType) -> Term:
    """A cast that keeps bool apart from uint8, and float64 from float32."""
    if b.dtype(x) == target:
        return x
    data_type = computing_type(target)
    # NumPy knows types that WebNN lacks, such as bfloat16, so weights may come in those.
    if isinstance(x, np.ndarray) and (x.size <= FOLD_LIMIT or x.dtype.name not in _LIFTABLE):
        b.budget.spend_bytes(x.size * target.itemsize, f"a constant of shape {list(x.shape)}")
        if data_type in FOUR_BIT and "float" in x.dtype.name:
            lowest, highest = value_range(data_type)
            x = np.where((x > lowest - 1) & (x < highest + 1), x.astype(np.float64), 0)
        return (x.astype(np.float64) if x.dtype.kind == "V" else x).astype(target)
    y = b.operand(x)
    if target == np.bool_:
        y = b.not_equal(as_type(b, y, "int8") if "int4" in y.data_type else y, 0)
        b.booleans.add(y)
        return y
    if data_type in FOUR_BIT and y.data_type in FLOATS:
        # Out of range is undefined in ONNX, and 0 here.
        lowest, highest = value_range(data_type)
        y = b.where(b.logical_and(b.greater(y, lowest - 1), b.lesser(y, highest + 1)), y, 0)
    if data_type == "float32":
        return b.float_cast(y, target)
    return b.cast(y, data_type) if y in b.booleans else as_type(b, y, data_type)


def checked_divisor(b: Emitter, x: Term) -> Term:
    """`x`, with a check that none of its elements is an integer 0."""
    values = x if isinstance(x, np.ndarray) else x._value.constant
    if b.dtype(x).name not in INTEGERS or (values is not None and values.all()):
        return x
    return b.check_divisor(b.operand(x))
