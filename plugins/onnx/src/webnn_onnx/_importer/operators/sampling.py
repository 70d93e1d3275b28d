"""Operators that read an image at coordinates computed when the model runs."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from webnn import Dim, Operand, ValidationError
from webnn.backend import FLOATS
from webnn.importing import Emitter, control
from webnn.importing import tensors as t
from webnn_onnx._importer.call import Call, converts
from webnn_onnx._importer.operators import windows
from webnn_onnx._importer.operators.resize import cubic_weight

_GRID_CUBIC_COEFFICIENT = -0.75

Tap = tuple[Operand, Operand]  # a whole-numbered position along one axis, and its weight


def _taps(b: Emitter, coordinate: Operand, mode: str) -> list[Tap]:
    if mode == "nearest":
        return [(b.round_even(coordinate), b.constant(1.0))]
    low = b.floor(coordinate)
    part = coordinate - low
    if mode == "linear":
        return [(low, 1 - part), (low + 1, part)]
    distances = {-1: part + 1, 0: part, 1: 1 - part, 2: 2 - part}
    return [
        (low + step, cubic_weight(distance, _GRID_CUBIC_COEFFICIENT, step in (0, 1)))
        for step, distance in distances.items()
    ]


def _length(b: Emitter, size: int) -> Any:
    """A size that floats can be added to."""
    return b.cast(b.range(size, size + 1), "float32") if isinstance(size, Dim) else size


def _zero_outside(b: Emitter, taps: Sequence[Tap], size: int) -> list[Tap]:
    bounded = [t.clamped(b, position, 0, size - 1) for position, _ in taps]
    return [(p, b.where(b.equal(p, tap[0]), tap[1], 0)) for p, tap in zip(bounded, taps)]


def _as_rows(b: Emitter, x: Operand) -> Operand:
    """A row of channels for each pixel of each image."""
    pixels = t.move_axis(b, t.as_type(b, x, "float32"), 1, len(x.shape) - 1)
    return b.reshape(pixels, [x.shape[0] * math.prod(x.shape[2:]), x.shape[1]])


def _stacked(b: Emitter, taps: Sequence[Tap]) -> Tap:
    """The positions and the weights, each along a new first axis."""
    positions = [position for position, _ in taps]
    weights = [t.expand(b, weight, position.shape) for position, weight in taps]
    return t.stack(b, positions, 0), t.stack(b, weights, 0)


def _interpolated(
    b: Emitter, x: Operand, image: Operand, axes: Sequence[Tap], reduce: str = "reduce_sum"
) -> Operand:
    """[*points, channel]: the weighted pixels of `x`, reduced over each combination of taps.

    Each axis has [tap, *points], and `image` says which of the batch each point reads. The
    compiler makes one kernel of the gather, the product and the reduction.
    """
    rank, row, weight = len(axes), image, b.constant(1.0)
    for index, (taps, size) in enumerate(zip(axes, x.shape[2:])):
        shape = [*t.along(index, taps[0].shape[0], rank), *taps[0].shape[1:]]
        row = row * size + b.cast(b.reshape(taps[0], shape), "int32")
        weight = weight * b.reshape(taps[1], shape)
    points = row.shape[rank:]
    flat = [math.prod(row.shape[:rank]), math.prod(points)]
    weight = b.reshape(t.expand(b, weight, row.shape), [*flat, 1])
    terms = b.gather(_as_rows(b, x), b.reshape(row, flat)) * weight
    return b.reshape(getattr(b, reduce)(terms, axes=[0]), [*points, x.shape[1]])


def _reflected(b: Emitter, x: Operand, low: float, high: Operand | float) -> Operand:
    period = 2 * (high - low)
    if isinstance(period, Operand):
        period = b.max(period, 1)  # an axis of one element confines all positions to it anyway
    elif not period:
        return x * 0
    return b.abs(x - low - b.round_even((x - low) / period) * period) + low


@converts("GridSample", folds=False)
def _(n: Call) -> Operand:
    b, x, grid = n.b, n.operand(0), t.as_type(n.b, n.operand(1), "float32")
    names = {"bilinear": "linear", "bicubic": "cubic"}
    mode = n.choice("mode", names | {name: name for name in ("linear", "nearest", "cubic")})
    padding = n.word("padding_mode", "zeros", "border", "reflection")
    sizes, points = x.shape[2:], grid.shape[1:-1]
    grid = b.reshape(grid, [x.shape[0], math.prod(points), len(sizes)])
    margin = 0 if n["align_corners"] else 0.5

    def confined(position: Operand, size: int) -> Operand:
        if padding == "reflection":
            position = _reflected(b, position, -margin, _length(b, size - 1) + margin)
        return t.clamped(b, position, 0, size - 1)

    axes = []
    for index, size in enumerate(sizes):
        unit = t.pick(b, grid, 2, len(sizes) - 1 - index)  # the grid lists the last axis first
        coordinate = (unit + 1) * (_length(b, size - 1) / 2 + margin) - margin
        if padding == "zeros":
            axes.append(_zero_outside(b, _taps(b, coordinate, mode), size))
        else:
            taps = _taps(b, coordinate if mode == "cubic" else confined(coordinate, size), mode)
            axes.append([(b.round_even(confined(p, size)), weight) for p, weight in taps])
    image = t.counting(b, [x.shape[0], 1], "int32")
    y = t.as_type(b, _interpolated(b, x, image, [_stacked(b, taps) for taps in axes]), x.data_type)
    return t.move_axis(b, b.reshape(y, [x.shape[0], *points, x.shape[1]]), len(x.shape) - 1, 1)


@converts("DeformConv", folds=False)
def _(n: Call) -> Operand:
    b, x, weights = n.b, t.as_type(n.b, n.operand(0), "float32"), n.operand(1)
    batch, channels, *sizes = x.shape
    window = windows.explicit_axes(n, sizes, weights.shape[2:])
    counts, taps = [axis.count for axis in window], [axis.taps for axis in window]
    rank, tap_count, pixels = len(sizes), math.prod(taps), math.prod(counts)
    rows = batch * n.get("offset_group", 1)
    offsets = b.reshape(t.as_type(b, n.operand(2), "float32"), [rows, tap_count, rank, pixels])
    axes = []
    for index, axis in enumerate(window):
        starts = t.counting(b, t.along(index, axis.count, rank), "float32") * axis.stride
        starts = b.reshape(t.expand(b, starts - _length(b, axis.before), counts), [pixels, 1])
        reach = b.constant(np.indices(taps)[index].reshape(-1) * axis.dilation, "float32")
        coordinate = t.move_axis(b, t.pick(b, offsets, 2, index), 1, 2) + (starts + reach)
        axes.append(_stacked(b, _zero_outside(b, _taps(b, coordinate, "linear"), axis.size)))
    images = b.reshape(x, [rows, channels // n.get("offset_group", 1), *sizes])
    read = _interpolated(b, images, t.counting(b, [rows, 1, 1], "int32"), axes)
    read = t.transpose(b, t.as_type(b, read, weights.data_type), [0, 3, 2, 1])
    if n.has(4):
        read = read * b.reshape(n.operand(4), [rows, 1, tap_count, pixels])
    y = b.conv2d(
        b.reshape(read, [batch, channels, tap_count, pixels]),
        b.reshape(weights, [*weights.shape[:2], tap_count, 1]),
        bias=n.optional(3),
        groups=n.get("group", 1),
    )
    return b.reshape(y, [batch, weights.shape[0], *counts])


def _most(b: Emitter, counts: Operand) -> int:
    """The largest of some whole floats, and at least 1, as a size that the data decides."""
    row = t.pad_axis(b, b.reshape(counts, [t.size_of(counts)]), 0, 0, 1)
    largest = b.reduce_max(b.where(b.greater(row, 1), row, 1), keep_dimensions=True)
    return control.found_sizes(b, b.cast(largest, "int32"))[0]


def _corners(n: Call, boxes: Operand, axis: int) -> list[Operand]:
    """Where each box starts and ends along the image's height or width, as [box, 1, 1]."""
    b, scaled = n.b, t.as_type(n.b, boxes, "float32") * n["spatial_scale"]
    return [b.reshape(t.pick(b, scaled, 1, i - axis), [boxes.shape[0], 1, 1]) for i in (1, 3)]


def _pooled_boxes(n: Call, image: Operand, axes: Sequence[Tap], reduce: str) -> Operand:
    b, x = n.b, n.operand(0)
    image = t.as_type(b, image, "int32") if image.data_type in FLOATS else image
    image = b.check_indices(image, sizes=x.shape[:1], from_end=False)
    image = b.reshape(t.as_type(b, image, "int32"), [image.shape[0], 1, 1])
    return t.move_axis(b, t.as_type(b, _interpolated(b, x, image, axes, reduce), x.data_type), 3, 1)


@converts("RoiAlign", folds=False)
def _(n: Call) -> Operand:
    """Without a sampling_ratio, all boxes take as many samples as the largest, and drop some."""
    b, x, ratio = n.b, n.operand(0), n["sampling_ratio"]
    mode = n.word("coordinate_transformation_mode", "output_half_pixel", "half_pixel")
    reduce = n.choice("mode", {"avg": "reduce_sum", "max": "reduce_max"})
    axes = []
    for index, bins in enumerate([n["output_height"], n["output_width"]]):
        size, (start, end) = x.shape[2 + index], _corners(n, n.operand(1), index)
        if mode == "half_pixel":
            start, end = start - 0.5, end - 0.5
        width = (end - start if mode == "half_pixel" else b.max(end - start, 1)) / bins
        count = b.constant(float(ratio)) if ratio > 0 else b.ceil(width)
        samples = t.counting(b, [ratio if ratio > 0 else _most(b, count), 1, 1, 1], "float32")
        divisor = b.max(count, 1)
        where = start + t.counting(b, t.along(1 + index, bins, 3), "float32") * width
        where += (b.min(samples, divisor - 1) + 0.5) * width / divisor  # the last is repeated
        is_near = b.logical_and(
            b.greater_or_equal(where, -1), b.lesser_or_equal(where, _length(b, size))
        )
        share = b.cast(is_near, "float32") * b.min(b.max(count, 0), 1)
        if reduce == "reduce_sum":
            share *= b.cast(b.lesser(samples, count), "float32") / divisor
        taps = _taps(b, b.min(b.max(where, 0), _length(b, size - 1)), "linear")
        positions = [b.min(position, _length(b, size - 1)) for position, _ in taps]
        axes.append((b.concat(positions, 0), b.concat([weight * share for _, weight in taps], 0)))
    return _pooled_boxes(n, n.operand(2), axes, reduce)


@converts("MaxRoiPool", folds=False)
def _(n: Call) -> Operand:
    b, x, boxes = n.b, n.operand(0), n.operand(1)
    if len(n["pooled_shape"]) != 2 or len(x.shape) != 4:
        raise ValidationError(f"it cannot pool {list(x.shape)} to {n['pooled_shape']}")
    axes = []
    for index, bins in enumerate(n["pooled_shape"]):
        size, corners = x.shape[2 + index], _corners(n, t.narrow(b, boxes, 1, 1, 4), index)
        start, end = (b.sign(each) * b.floor(b.abs(each) + 0.5) for each in corners)
        width = b.max(end - start + 1, 1) / bins
        number = t.counting(b, t.along(1 + index, bins, 3), "float32")
        first = b.max(b.floor(number * width) + start, 0)
        stop = b.min(b.ceil((number + 1) * width) + start, _length(b, size))
        steps = t.counting(b, [_most(b, stop - first), 1, 1, 1], "float32")
        positions = b.max(b.min(first + steps, stop - 1), 0)  # the last is repeated
        axes.append(
            (positions, t.expand(b, b.cast(b.lesser(first, stop), "float32"), positions.shape))
        )
    return _pooled_boxes(n, t.pick(b, boxes, 1, 0), axes, "reduce_max")
