"""Pools over any number of axes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from webnn import Dim, NotSupportedError, Operand, ValidationError
from webnn.backend import WindowAxis, ceil_div
from webnn.importing import Emitter, UnknownSize, formulas, is_fixed, is_natural
from webnn.importing import tensors as t
from webnn_onnx._importer.call import Call, converts
from webnn_onnx._importer.operators import windows


def _rounded(n: Call, axis: WindowAxis) -> WindowAxis:
    """The axis with the padding at its end that gives ceil_mode's count by rounding down."""
    if not n.get("ceil_mode") or windows.auto_pad(n) != "NOTSET":
        return axis
    if isinstance(axis.size, Dim):  # no window may start in the padding
        return replace(axis, after=max(min(axis.after + axis.stride, axis.span) - 1, axis.after))
    count = ceil_div(axis.slack, axis.stride) + 1
    if (count - 1) * axis.stride >= axis.before + axis.size:  # it would start in the padding
        count -= 1
    if count == axis.count:
        return axis
    reach = (count - 1) * axis.stride + axis.span
    return replace(axis, after=max(reach - axis.before - axis.size, 0))


def _cut_to_fit(axis: WindowAxis) -> WindowAxis:
    """A window that is larger than the padded image, without the taps that reach past it.

    ONNX Runtime rounds the count of windows toward zero, which leaves one if it overhangs by less
    than a stride. Exported models rely on that.
    """
    if isinstance(axis.slack, Dim) or axis.slack >= 0:
        return axis
    padded = axis.before + axis.size + axis.after
    if -axis.slack >= axis.stride:
        raise ValidationError(
            f"its result is empty: a window of {axis.span} exceeds the padded image of {padded} "
            f"by at least its stride of {axis.stride}"
        )
    return replace(axis, taps=(padded - 1) // axis.dilation + 1, stride=padded)


def _axes(n: Call) -> tuple[list[WindowAxis], list[WindowAxis]]:
    """The window as the node pads it, and as it must be padded for the count of outputs."""
    written = windows.window_axes(n, n.tensor(0).shape[2:], n["kernel_shape"])
    declared = [_cut_to_fit(axis) for axis in written]
    return declared, [_rounded(n, axis) for axis in declared]


def _pool(
    b: Emitter, x: Operand, axes: Sequence[WindowAxis], pool: Callable[..., Operand]
) -> Operand:
    """Pool the last two axes, then each earlier one. All three pools are separable."""
    if len(axes) <= 2:
        height, width = [windows.still_axis(1), *axes][-2:]
        image = t.reshape(b, x, [*x.shape[:2], height.size, width.size])
        taps = [height.taps, width.taps]
        y = pool(image, window_dimensions=taps, **formulas.window_options(height, width))
        return t.reshape(b, y, [*x.shape[:2], *(axis.count for axis in axes)])
    # The first axis joins the batch, so that channels-last data needs no copy.
    batch, channels, depth, *sizes = x.shape
    planes = b.reshape(t.move_axis(b, x, 2, 1), [batch * depth, channels, *sizes])
    planes = _pool(b, planes, axes[1:], pool)
    counts, pixels = planes.shape[2:], math.prod(planes.shape[2:])
    lines = t.move_axis(b, b.reshape(planes, [batch, depth, channels, pixels]), 1, 2)
    y = _pool(b, lines, [axes[0], windows.still_axis(pixels)], pool)
    return b.reshape(y, [*y.shape[:3], *counts])


def _average_with_zeros(
    b: Emitter, x: Operand, counted: Sequence[WindowAxis], axes: Sequence[WindowAxis]
) -> Operand:
    """An average whose divisor includes the padding of `counted`."""
    after = [Dim.min(mine.after, axis.after) for mine, axis in zip(counted, axes)]
    x = t.pad(b, x, [0, 0, *(axis.before for axis in axes)], [0, 0, *after])
    rest = [
        replace(axis, size=size, before=0, after=axis.after - added)
        for axis, size, added in zip(axes, x.shape[2:], after)
    ]
    return _pool(b, x, rest, b.average_pool2d)


def _is_longer(padding: int, other: int) -> bool:
    return not is_natural(other - padding)


@converts("AveragePool", folds=False)
def _(n: Call) -> Operand:
    b, x, (declared, axes) = n.b, n.operand(0), _axes(n)
    if not n["count_include_pad"]:
        return _pool(b, x, axes, b.average_pool2d)
    kept = math.prod(axis.taps / taps for axis, taps in zip(axes, n["kernel_shape"]))
    overhangs = any(_is_longer(axis.after, mine.after) for axis, mine in zip(axes, declared))
    if overhangs and kept == 1 and "pads" not in n.attributes:
        if not is_fixed(x.shape[2:]):
            raise UnknownSize(f"whether its last window overhangs depends on {list(x.shape[2:])}")
        raise NotSupportedError(
            "with ceil_mode and count_include_pad but no pads, onnx and ONNX Runtime divide "
            "the last window by different counts. Give it pads of 0, on which they agree"
        )
    y = _average_with_zeros(b, x, declared, axes)
    # In this one form, ONNX Runtime's divisor also counts the taps that were cut.
    return y * kept if kept < 1 and n.version < 19 and not n.get("ceil_mode") else y


@converts("LpPool", folds=False)
def _(n: Call) -> Operand:
    b, x, (_, axes) = n.b, n.operand(0), _axes(n)
    if n["p"] == 2:
        return _pool(b, x, axes, b.l2_pool2d)
    mean = _average_with_zeros(b, b.pow(b.abs(t.as_type(b, x, "float32")), n["p"]), axes, axes)
    total = mean * math.prod(axis.taps for axis in axes)
    return t.as_type(b, b.pow(total, 1 / n["p"]), x.data_type)


@converts("MaxPool", folds=False)
def _(n: Call) -> tuple[Operand, ...]:
    b, x, (_, axes) = n.b, n.operand(0), _axes(n)
    y = _pool(b, x, axes, b.max_pool2d)
    if n.output_count == 1:
        return (y,)
    positions, inside = windows.tap_positions(b, axes)
    # A tap in the padding repeats its window's first pixel, so it cannot win a tie for itself.
    first = np.take_along_axis(positions, inside.argmax(1, keepdims=True), 1)
    positions = np.where(inside, positions, first)
    images, pixels = math.prod(x.shape[:2]), math.prod(x.shape[2:])
    taps = t.take(b, b.reshape(x, [images, pixels]), positions, 1)
    best = b.arg_max(taps, 2)
    if n["storage_order"]:
        coordinates = np.unravel_index(positions, x.shape[2:])
        positions = np.asarray(np.ravel_multi_index(coordinates, x.shape[2:], order="F"))
    first_taps = b.constant(b.positions(len(positions)) * positions.shape[1], "int32")
    indices = b.gather(b.operand(positions.reshape(-1)), best + first_taps)
    return y, b.reshape(indices + t.counting(b, [images, 1], "int64") * pixels, y.shape)


@converts("MaxUnpool", folds=False)
def _(n: Call) -> Operand:
    b, x = n.b, n.operand(0)
    axes = windows.explicit_axes(n, x.shape[2:], n["kernel_shape"])
    sizes = [(axis.size - 1) * axis.stride + axis.taps - axis.before - axis.after for axis in axes]
    shape, count = n.sizes(2) or [*x.shape[:2], *sizes], t.size_of(x)
    zeros = b.expand(b.constant(0, x.data_type), [math.prod(shape)])
    indices = b.check_indices(n.operand(1), sizes=zeros.shape, from_end=False)
    filled = b.scatter_elements(zeros, b.reshape(indices, [count]), b.reshape(x, [count]))
    return b.reshape(filled, shape)


@converts("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool", folds=False)
def _(n: Call) -> Operand:
    b, x, power = n.b, n.operand(0), n.get("p", 2)
    axes = range(2, len(x.shape))
    if power != 2:
        terms = b.pow(b.abs(t.as_type(b, x, "float32")), power)
        total = b.reduce_sum(terms, axes=axes, keep_dimensions=True)
        return t.as_type(b, b.pow(total, 1 / power), x.data_type)
    pool, reduce = {
        "GlobalAveragePool": (b.average_pool2d, b.reduce_mean),
        "GlobalMaxPool": (b.max_pool2d, b.reduce_max),
        "GlobalLpPool": (b.l2_pool2d, b.reduce_l2),
    }[n.op_type]
    return pool(x) if len(axes) == 2 else reduce(x, axes=axes, keep_dimensions=True)
