"""Operators that several formats have and WebNN lacks, in terms of those that it has."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from webnn import NotSupportedError, Operand, ValidationError
from webnn.backend import FLOATS, Array, WindowAxis, value_range
from webnn.importing import tensors as t
from webnn.importing._emitter import Emitter, Term, computing_type

Planar = Callable[[Operand, Operand, Operand | None, WindowAxis, WindowAxis], Operand]


def _divide(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


# For shape arithmetic: unlike WebNN, NumPy has empty tensors and float64.
_IN_NUMPY: dict[str, Callable[..., Any]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": _divide,
    "max": np.maximum, "min": np.minimum, "equal": np.equal, "not_equal": np.not_equal,
    "greater": np.greater, "greater_or_equal": np.greater_equal,
    "lesser": np.less, "lesser_or_equal": np.less_equal,
    "logical_and": np.logical_and, "logical_or": np.logical_or, "logical_xor": np.logical_xor,
    "logical_not": np.logical_not, "where": np.where, "neg": np.negative, "ceil": np.ceil,
    "floor": np.floor, "round_even": np.rint, "sqrt": np.sqrt, "reciprocal": np.reciprocal,
}  # fmt: skip

_OF_NOTHING = {
    "reduce_log_sum": -math.inf, "reduce_log_sum_exp": -math.inf, "reduce_max": -math.inf,
    "reduce_min": math.inf, "reduce_product": 1,
}  # fmt: skip
_FLOAT_ONLY = ("reduce_l2", "reduce_log_sum", "reduce_log_sum_exp")


def apply(b: Emitter, method: str, *terms: Term) -> Term:
    """An element-wise builder method, computed now if its operands are known and small."""
    shape = np.broadcast_shapes(*(each.shape for each in terms))
    if 0 in shape:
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
        return t.expand(
            b, np.array(min(max(_OF_NOTHING.get(method, 0), lowest), highest), dtype), shape
        )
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
    count = -((first - limit) // delta) if exact else math.ceil((limit - first) / delta)
    values: Array = b.positions(max(count, 0)) * delta + first
    return values.astype(start.dtype)


def choose(b: Emitter, condition: Term, branch: Callable[[bool], list[Term]]) -> list[Term]:
    """An if. Nothing has side effects, so on an unknown condition both branches can run."""
    if isinstance(condition, np.ndarray):
        return branch(bool(condition.item()))
    scalar, results = t.reshape(b, condition, []), []
    for first, second in zip(branch(True), branch(False), strict=True):
        if first.shape != second.shape:
            raise NotSupportedError(
                "its condition must be a constant, since its branches give the shapes "
                f"{list(first.shape)} and {list(second.shape)}"
            )
        results.append(b.like(b.where(scalar, b.operand(first), b.operand(second)), first))
    return results


def goes_on(condition: Term) -> bool:
    """The condition of a loop that is being unrolled."""
    if isinstance(condition, Operand):
        raise NotSupportedError("when it ends depends on the data; WebNN graphs are static")
    return bool(condition.item())


def _truncated_remainder(b: Emitter, x: Operand, y: Operand) -> Operand:
    if x.data_type not in FLOATS:
        return x - x / y * y
    size, divisor = b.abs(x), b.abs(y)
    rest = size - b.floor(size / divisor) * divisor
    rest = b.where(b.lesser(rest, 0), rest + divisor, rest)  # the quotient was rounded up
    rest = b.where(b.lesser(size, divisor), size, rest)  # also when the divisor is infinite
    return b.where(b.lesser(x, 0), -rest, rest)


def remainder(b: Emitter, dividend: Term, divisor: Term, *, floored: bool) -> Term:
    """It has the divisor's sign if `floored`, else the dividend's."""
    shape = np.broadcast_shapes(dividend.shape, divisor.shape)
    if arrays := t.small_arrays([dividend, divisor], shape):
        return np.asarray((np.mod if floored else np.fmod)(*arrays))
    data_type = b.operand(dividend).data_type
    wide = "float32" if data_type in FLOATS else data_type
    x, y = (t.as_type(b, b.operand(each), wide) for each in (dividend, divisor))
    rest = _truncated_remainder(b, x, y)
    if floored and not data_type.startswith("uint"):
        opposed = b.logical_xor(b.lesser(rest, 0), b.lesser(y, 0))
        rest = b.where(b.logical_and(opposed, b.not_equal(rest, 0)), rest + y, rest)
    return t.as_type(b, rest, data_type)


def tanh_gelu(b: Emitter, x: Operand) -> Operand:
    wide = t.as_type(b, x, "float32")  # the cube overflows float16
    inner = (wide + wide * wide * wide * 0.044715) * math.sqrt(2 / math.pi)
    # This is (1 + tanh(inner)) / 2, without its cancellation for negative inputs.
    return t.as_type(b, wide * b.sigmoid(inner * 2), x.data_type)


def top_k(b: Emitter, x: Operand, count: int, axis: int, *, largest: bool) -> tuple[Term, Term]:
    """Values and int64 indices. WebNN cannot sort, so the elements are drawn one at a time."""
    if not 0 <= count <= x.shape[axis]:
        raise ValidationError(f"k is {count}; expected 0 to {x.shape[axis]}")
    if not count:
        shape = t.replaced(x.shape, axis, 0)
        return np.empty(shape, b.dtype(x)), np.empty(shape, np.int64)
    b.budget.require_nodes(6 * count, f"drawing {count} elements")
    lowest, highest = value_range(x.data_type)
    reduce, worst = (b.reduce_max, lowest) if largest else (b.reduce_min, highest)
    size = x.shape[axis]
    positions = t.positions_along(b, x, axis)
    remaining, values, drawn = positions, x, []  # a drawn element's position becomes `size`
    for _ in range(count):
        best = b.equal(values, reduce(values, axes=[axis], keep_dimensions=True))
        index = b.reduce_min(b.where(best, remaining, size), axes=[axis], keep_dimensions=True)
        taken = b.equal(positions, index)
        remaining, values = b.where(taken, size, remaining), b.where(taken, worst, values)
        drawn.append(index)
    indices = t.concat(b, drawn, axis)
    return b.gather_elements(x, indices, axis=axis), b.cast(indices, "int64")


def reverse_sequences(
    b: Emitter, x: Operand, lengths: Operand, time_axis: int, batch_axis: int
) -> Operand:
    rank = len(x.shape)
    time_axis, batch_axis = t.axes_of([time_axis, batch_axis], rank)
    time = t.positions_along(b, x, time_axis)
    ends = b.reshape(t.as_type(b, lengths, "int32"), t.along(batch_axis, x.shape[batch_axis], rank))
    sources = b.where(b.lesser(time, ends), ends - 1 - time, time)
    return b.gather_elements(x, t.expand(b, sources, x.shape), axis=time_axis)


def _fourier_basis(b: Emitter, rows: int, columns: int, length: int, sign: int) -> Array:
    """[rows, 2, columns, 2]: what each real and imaginary part adds to each part of the result."""
    b.reserve(rows, columns, 8)
    angles = np.outer(b.positions(rows), b.positions(columns)) % length * (2 * math.pi / length)
    cos, sin = np.round(np.cos(angles), 12), np.round(sign * np.sin(angles), 12)  # exact zeros
    return np.stack([np.stack([cos, sin], 2), np.stack([-sin, cos], 2)], 1)


def fourier_transform(
    b: Emitter, x: Operand, length: int, *, onesided: bool, inverse: bool
) -> Operand:
    """Along the axis before the last, which holds a real part and maybe an imaginary one."""
    *outer, size, parts = x.shape
    if length < 1 or parts > 2:
        raise ValidationError(f"cannot transform {list(x.shape)} at a length of {length}")
    half = length // 2 + 1
    rows = min(size, half if onesided and inverse else length)
    columns = half if onesided and not inverse else length
    basis = _fourier_basis(b, rows, columns, length, 1 if inverse else -1)[:, :parts]
    if inverse:
        basis /= length
    if inverse and onesided:  # each missing bin is the conjugate of one that is present
        basis = basis[..., :1]
        basis[1 : (length + 1) // 2] *= 2
    signals = t.narrow(b, t.as_type(b, x, "float32"), len(outer), 0, rows)
    matrix = b.constant(basis.reshape(rows * parts, -1))
    product = b.matmul(b.reshape(signals, [math.prod(outer), rows * parts]), matrix)
    return t.as_type(b, b.reshape(product, [*outer, *basis.shape[2:]]), x.data_type)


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
    total = max((-(-axis.size // axis.stride) - 1) * axis.stride + axis.span - axis.size, 0)
    before = total // 2 if upper else total - total // 2
    return replace(axis, before=before, after=total - before)


def window_options(height: WindowAxis, width: WindowAxis) -> dict[str, Any]:
    return {
        "padding": [height.before, height.after, width.before, width.after],
        "strides": [height.stride, width.stride],
        "dilations": [height.dilation, width.dilation],
    }
