"""Operators that several formats have and WebNN lacks, in terms of those that it has."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from webnn._builder.operand import Operand
from webnn._reference.elementwise import divide
from webnn._system.errors import ValidationError
from webnn._types import FLOATS, Array, value_range
from webnn._types.dim import Dim, ceil_div, is_fixed
from webnn.importing import tensors as t
from webnn.importing._emitter import FOLD_LIMIT, Emitter, Term, computing_type
from webnn.ops._definition import broadcast
from webnn.ops._window import WindowAxis

Planar = Callable[[Operand, Operand, Operand | None, WindowAxis, WindowAxis], Operand]


# For shape arithmetic: unlike WebNN, NumPy has empty tensors and float64.
_IN_NUMPY: dict[str, Callable[..., Any]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": divide,
    "max": np.maximum, "min": np.minimum, "equal": np.equal, "not_equal": np.not_equal,
    "greater": np.greater, "greater_or_equal": np.greater_equal,
    "lesser": np.less, "lesser_or_equal": np.less_equal,
    "logical_and": np.logical_and, "logical_or": np.logical_or, "logical_xor": np.logical_xor,
    "logical_not": np.logical_not, "where": np.where, "neg": np.negative, "ceil": np.ceil,
    "floor": np.floor, "round_even": np.rint, "sqrt": np.sqrt, "reciprocal": np.reciprocal,
    "abs": np.abs,
}  # fmt: skip

_OF_NOTHING = {
    "reduce_log_sum": -math.inf, "reduce_log_sum_exp": -math.inf, "reduce_max": -math.inf,
    "reduce_min": math.inf, "reduce_product": 1,
}  # fmt: skip
_FLOAT_ONLY = ("reduce_l2", "reduce_log_sum", "reduce_log_sum_exp")

# A quotient of so many bits times half of a float32's digits is exact, in a fused a*b+c or not.
_STEP_BITS = 12
_HIGHEST_EXPONENT = 125  # above it, a rounded-up multiple overflows and a reciprocal is denormal
_LIFT = 64  # a small divisor is scaled by 2**64, away from the denormals that engines may flush


def apply(b: Emitter, method: str, *terms: Term) -> Term:
    """An element-wise builder method, computed now if its operands are known and small."""
    shape = broadcast(*(each.shape for each in terms))
    if 0 in shape and is_fixed(shape):
        terms = tuple(np.empty(shape, b.dtype(each)) for each in terms)
    if method in _IN_NUMPY and (arrays := t.small_arrays(terms, shape)):
        return np.asarray(_IN_NUMPY[method](*arrays))
    result: Operand = getattr(b, method)(*map(b.operand, terms))
    return result


def reduce(b: Emitter, method: str, tensor: Term, axes: Sequence[int], *, keep: bool) -> Term:
    """One of the builder's reductions, also for integers and for empty tensors."""
    if 0 in tensor.shape:
        dtype = b.dtype(tensor)
        lowest, highest = value_range(computing_type(dtype))
        sizes = enumerate(tensor.shape)
        shape = [1 if axis in axes else size for axis, size in sizes if keep or axis not in axes]
        neutral = min(max(_OF_NOTHING.get(method, 0), lowest), highest)
        return t.expand(b, np.array(neutral, dtype), shape)
    x = b.operand(tensor)
    if x.data_type not in FLOATS and method == "reduce_mean":
        count = math.prod(x.shape[axis] for axis in axes)
        return b.reduce_sum(x, axes=axes, keep_dimensions=keep) / count
    wide = "float32" if x.data_type not in FLOATS and method in _FLOAT_ONLY else x.data_type
    result = getattr(b, method)(t.as_type(b, x, wide), axes=axes, keep_dimensions=keep)
    return t.as_type(b, result, x.data_type)


def progression(b: Emitter, start: Array, limit: float, delta: float) -> Array:
    """Python's range, in the type of `start`."""
    if not delta:
        raise ValidationError("its delta is 0")
    first, exact = start.item(), isinstance(delta, int)
    if not exact and not math.isfinite((limit - first) / delta):
        raise ValidationError(f"the range from {first} to {limit} by {delta} has no length")
    count = -((first - limit) // delta) if exact else math.ceil((limit - first) / delta)
    values: Array = b.positions(max(count, 0)) * delta + first
    return values.astype(start.dtype)


def _float(value: float) -> Array:
    return np.array(value, np.float32)


def _widened(b: Emitter, x: Term) -> Term:
    """In float32. A small constant becomes an array, so that what follows from it takes no node."""
    values = x if isinstance(x, np.ndarray) else x._value.constant
    if values is not None and values.size <= FOLD_LIMIT:
        return np.asarray(values, np.float32)
    return t.as_type(b, b.operand(x), "float32")


def _leading_power(b: Emitter, x: Term) -> Term:
    """The largest power of two that is at most `x`, which is positive and normal."""
    if isinstance(x, np.ndarray):
        return np.asarray(np.ldexp(_float(0.5), np.frexp(x)[1]))
    powers = b.constant(np.ldexp(_float(1), np.arange(-126, 128)))
    nearest = b.min(b.round_even(b.log(x) / math.log(2)), 127)
    power = b.gather(powers, b.cast(nearest + 126, "int32"))
    return b.where(b.lesser(x, power), power * 0.5, power)


def _long_division(b: Emitter, rest: Operand, divisor: Term, data_type: str) -> Operand:
    """What a positive, finite divisor leaves of `rest`, which is not negative. Nothing is rounded.

    Both are float32, with values of `data_type`. Each step takes away the nearest multiple of the
    divisor times a power of two, which leaves `rest` within `digits * 2**top` of zero.
    """
    do, limits = functools.partial(apply, b), np.finfo(data_type)
    top, bottom = limits.maxexp, limits.minexp - limits.nmant
    if isinstance(divisor, np.ndarray):
        fractions, exponents = np.frexp(divisor)
        bottom, whole = int(exponents.min()) - 1, int(exponents.max()) + limits.nmant
        if whole < top and (fractions == 0.5).all():  # a power of two divides every larger float
            rest, top = b.min(rest, 2.0**whole), whole
    lift: Term = _float(1)
    if needs_lift := bottom < -_LIFT:
        lift = do("where", do("lesser", divisor, _float(1)), _float(2.0**_LIFT), lift)
        divisor = do("mul", divisor, lift)
    power = _leading_power(b, divisor)
    digits, unit = do("div", divisor, power), _float(2.0 ** (1 - _STEP_BITS))
    high = do("mul", do("floor", do("div", digits, unit)), unit)
    low = do("sub", digits, high)
    is_short = data_type == "float16" or (isinstance(low, np.ndarray) and not low.any())
    # A little too small, since taking the divisor from less than its half might round.
    inverse = do("div", _float(1 - 2.0**-18), digits)

    least = do("div", power, lift)
    while top > _HIGHEST_EXPONENT:
        top -= 1
        step = b.operand(do("mul", digits, do("max", least, _float(2.0**top))))
        rest = b.where(b.lesser(rest, step), rest, rest - step)
    is_lifted = False
    while top > bottom:
        if needs_lift and not is_lifted and top <= 0:
            rest, least, is_lifted = rest * b.operand(lift), power, True
        top -= _STEP_BITS
        scale = do("max", least, _float(2.0 ** (top + _LIFT * is_lifted)))
        quotient = b.round_even(rest * b.operand(do("div", inverse, scale)))
        for part in [high] if is_short else [high, low]:
            rest -= quotient * b.operand(do("mul", part, scale))
    rest = b.where(b.lesser(rest, 0), rest + b.operand(divisor), rest)
    return rest / b.operand(lift) if is_lifted else rest


def has_minus_sign(b: Emitter, x: Operand) -> Operand:
    """True for -0 as well."""
    return b.logical_or(b.lesser(x, 0), b.lesser(b.reciprocal(x), 0))


def _negated_where(b: Emitter, condition: Operand, x: Operand) -> Operand:
    """A product, since not every engine's `where` and `abs` get the sign of a zero right."""
    return x * b.where(condition, b.constant(-1.0), 1)


def _float_remainder(
    b: Emitter, dividend: Operand, divisor: Term, *, floored: bool, zero_as_dividend: bool
) -> Operand:
    do, zero, one = functools.partial(apply, b), _float(0), _float(1)
    x, y, data_type = t.as_type(b, dividend, "float32"), _widened(b, divisor), dividend.data_type
    is_negative = has_minus_sign(b, x)
    size, modulus = _negated_where(b, is_negative, x), do("abs", y)
    is_usable = do("greater", modulus, zero)
    is_plain = do("logical_and", is_usable, do("lesser", modulus, _float(math.inf)))
    rest = _long_division(b, size, do("where", is_plain, modulus, one), data_type)
    rest = b.where(b.lesser(size, b.operand(modulus)), size, rest)
    if floored:
        is_divisor_negative = b.operand(do("lesser", y, zero))
        turns = b.logical_and(b.logical_xor(is_negative, is_divisor_negative), b.greater(rest, 0))
        rest = b.where(turns, b.operand(modulus) - rest, rest)
        is_negative = b.logical_xor(is_negative, turns) if zero_as_dividend else is_divisor_negative
    rest = b.where(b.logical_and(b.lesser(size, math.inf), b.operand(is_usable)), rest, math.nan)
    return t.as_type(b, _negated_where(b, is_negative, rest), data_type)


def remainder(
    b: Emitter, dividend: Term, divisor: Term, *, floored: bool, zero_as_dividend: bool = False
) -> Term:
    """It has the divisor's sign if `floored`, else the dividend's, and is as exact as C's fmod.

    With `zero_as_dividend`, a zero has the dividend's sign in either case.
    """
    shape = broadcast(dividend.shape, divisor.shape)
    if arrays := t.small_arrays([dividend, divisor], shape):
        truncated, result = np.fmod(*arrays), (np.mod if floored else np.fmod)(*arrays)
        return np.asarray(np.where(result == 0, truncated, result) if zero_as_dividend else result)
    x = b.operand(dividend)
    if x.data_type in FLOATS:
        return _float_remainder(b, x, divisor, floored=floored, zero_as_dividend=zero_as_dividend)
    y = t.as_type(b, b.operand(divisor), x.data_type)
    rest = x - x / y * y
    if floored and not x.data_type.startswith("uint"):
        return b.where(_is_opposed(b, rest, y), rest + y, rest)
    return rest


def _is_opposed(b: Emitter, rest: Operand, divisor: Operand) -> Operand:
    """Where a quotient that was cut towards zero, and left `rest`, is above the floor."""
    signs_differ = b.logical_xor(b.lesser(rest, 0), b.lesser(divisor, 0))
    return b.logical_and(signs_differ, b.not_equal(rest, 0))


def floor_divide(b: Emitter, dividend: Term, divisor: Term) -> Term:
    """The floor of the exact quotient. As in Python, 1 // 0.1 is 9, though 1 / 0.1 rounds to 10."""
    shape = broadcast(dividend.shape, divisor.shape)
    if arrays := t.small_arrays([dividend, divisor], shape):
        return np.asarray(np.floor_divide(*arrays))
    x, y = b.operand(dividend), b.operand(divisor)
    rest, data_type = b.operand(remainder(b, x, divisor, floored=False)), x.data_type
    if data_type not in FLOATS:
        return x / y - b.cast(_is_opposed(b, rest, y), data_type)
    x, y, rest = (t.as_type(b, each, "float32") for each in (x, y, rest))
    quotient = (x - rest) / y - b.cast(_is_opposed(b, rest, y), "float32")
    whole = b.floor(quotient)
    whole += b.cast(b.greater(quotient - whole, 0.5), "float32")  # it was rounded to just below
    size = b.abs(b.where(b.equal(y, 0), x / y, whole))
    is_negative = b.logical_xor(has_minus_sign(b, x), has_minus_sign(b, y))
    return t.as_type(b, _negated_where(b, is_negative, size), data_type)


def tanh_gelu(b: Emitter, x: Operand) -> Operand:
    wide = t.as_type(b, x, "float32")  # the cube overflows float16
    inner = (wide + wide * wide * wide * 0.044715) * math.sqrt(2 / math.pi)
    # This is (1 + tanh(inner)) / 2, without its cancellation for negative inputs.
    return t.as_type(b, wide * b.sigmoid(inner * 2), x.data_type)


def top_k(b: Emitter, x: Operand, count: int, axis: int, *, largest: bool) -> tuple[Term, Term]:
    """Values and int64 indices. NaN counts as larger than any number."""
    if count == 0:
        shape = t.replaced(x.shape, axis, 0)
        return t.empty(b, x, shape), t.empty(b, np.zeros((), np.int64), shape)
    values, indices = b.top_k(x, count=count, axis=axis, largest=largest)
    return values, indices


def reverse_sequences(
    b: Emitter, x: Operand, lengths: Operand, time_axis: int, batch_axis: int
) -> Operand:
    """Reverse the start of each sequence. A length beyond the axis is an error."""
    rank = len(x.shape)
    time_axis, batch_axis = t.axes_of([time_axis, batch_axis], rank)
    lengths = b.check_indices(lengths, sizes=[x.shape[time_axis] + 1], from_end=False)
    time = t.positions_along(b, x, time_axis)
    ends = b.reshape(t.as_type(b, lengths, "int32"), t.along(batch_axis, x.shape[batch_axis], rank))
    sources = b.where(b.lesser(time, ends), ends - 1 - time, time)
    return b.gather_elements(x, t.expand(b, sources, x.shape), axis=time_axis)


def multinomial(b: Emitter, logits: Operand, draws: Operand) -> Operand:
    """An int32 class for each uniform number of `draws`, which is [batch, samples, 1].

    It is the number of classes whose running total of probabilities the draw has reached.
    """
    batch, classes = logits.shape
    totals = b.reshape(b.cumulative_sum(b.softmax(logits, 1), 1), [batch, 1, classes])
    whole = t.narrow(b, totals, 2, classes - 1, 1)
    reached = b.logical_and(b.lesser_or_equal(totals, draws * whole), b.lesser(totals, whole))
    return b.reduce_sum(b.cast(reached, "int32"), axes=[2])


def convolve_in_planes(
    b: Emitter,
    x: Operand,
    weights: Operand,
    bias: Operand | None,
    axes: Sequence[WindowAxis],
    planar: Planar,
) -> Operand:
    """Convolve the last two axes with `planar`, and sum over the taps of any axis before them."""
    if len(axes) == 2:
        return planar(x, weights, bias, *axes)
    if len(axes) == 1:
        x, weights = (b.reshape(v, [*v.shape[:2], 1, v.shape[2]]) for v in (x, weights))
        y = planar(x, weights, bias, WindowAxis(1, 1, 1, 1, 0, 0), axes[0])
        return b.reshape(y, t.replaced(y.shape, 2))
    depth, batch = axes[0], x.shape[0]
    b.budget.require_nodes(6 * depth.taps, f"a filter {depth.taps} deep")
    slabs = t.move_axis(b, t.pad_axis(b, x, 2, depth.before, depth.after), 2, 1)
    terms = []
    for tap in range(depth.taps):
        read = t.narrow(b, slabs, 1, tap * depth.dilation, depth.count, depth.stride)
        images = b.reshape(read, [batch * depth.count, *read.shape[2:]])
        plane = t.pick(b, weights, 2, tap)
        terms.append(convolve_in_planes(b, images, plane, None if tap else bias, axes[1:], planar))
    total = functools.reduce(b.add, terms)
    return t.move_axis(b, b.reshape(total, [batch, depth.count, *total.shape[1:]]), 1, 2)


def same_padded(axis: WindowAxis, *, upper: bool = True) -> WindowAxis:
    """Padded so that each stride has a window. An odd amount is larger at the end if `upper`."""
    windows = ceil_div(axis.size, axis.stride)
    total = Dim.max((windows - 1) * axis.stride + axis.span - axis.size, 0)
    before = total // 2 if upper else total - total // 2
    return replace(axis, before=before, after=total - before)


def window_options(height: WindowAxis, width: WindowAxis) -> dict[str, Any]:
    return {
        "padding": [height.before, height.after, width.before, width.after],
        "strides": [height.stride, width.stride],
        "dilations": [height.dilation, width.dilation],
    }
