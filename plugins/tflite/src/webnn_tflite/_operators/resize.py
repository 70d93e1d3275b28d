"""Resizing: resample2d where it reads the same pixels, else gathers axis by axis."""

import numpy as np

from webnn import Dim, Operand
from webnn.backend import Array, is_fixed
from webnn.importing import tensors as t
from webnn_tflite._call import FIRST, Call, converts

_AXES = (1, 2)
_RESAMPLED_TYPES = ("float32", "float16", "int8", "uint8")


def _coordinates(n: Call, size: int, count: int) -> Array:
    """In float32, as LiteRT computes them: the rounding decides ties."""
    ends = 1 if n["AlignCorners"] and count > 1 else 0
    index = n.b.positions(count).astype(np.float32) + (0.5 if n["HalfPixelCenters"] else 0)
    return index * (np.float32(size - ends) / np.float32(count - ends))


def _free_coordinates(n: Call, size: int, count: int) -> Operand:
    """As `_coordinates`, computed by the graph."""
    b, ends = n.b, Dim.min(Dim.max(count - 1, 0), 1) if n["AlignCorners"] else 0
    index = b.cast(b.range(0, count), "float32") + (0.5 if n["HalfPixelCenters"] else 0)
    return index * (b.cast(b.range(size - ends, size - ends + 1), "float32") / (count - ends))


def _interpolated(n: Call, x: Operand, axis: int, count: int) -> Operand:
    b, size, shape = n.b, x.shape[axis], t.along(axis, count, 4)
    if is_fixed((size, count)):
        centres = np.minimum(_coordinates(n, size, count), size - 1)
        below = np.floor(centres)
        share = (centres - below).reshape(shape)
        first, second = (t.take(b, x, each, axis) for each in (below, np.ceil(centres)))
        return first * b.constant(1 - share) + second * b.constant(share)
    places = b.min(_free_coordinates(n, size, count), size - 1)
    ends = b.floor(places), b.ceil(places)
    weight = b.reshape(places - ends[0], shape)
    first, second = (b.gather(x, b.cast(each, "int32"), axis=axis) for each in ends)
    return first * (1 - weight) + second * weight


def _is_doubled(n: Call, size: int, count: int) -> bool:
    """Any number of times. The scale is then exact, so LiteRT reads what resample2d does."""
    return not n["AlignCorners"] and any(count == size * 2**times for times in range(8))


def _free_nearest(n: Call, x: Operand, sizes: list[int]) -> Operand:
    b, targets = n.b, dict(zip(_AXES, sizes, strict=True))
    if x.data_type in _RESAMPLED_TYPES and all(
        _is_doubled(n, x.shape[axis], count) for axis, count in targets.items()
    ):
        return b.resample2d(x, sizes=sizes, axes=_AXES)
    for axis, count in targets.items():
        centres = _free_coordinates(n, x.shape[axis], count)
        nearest = b.cast(b.floor(centres), "int32")
        if n["AlignCorners"]:  # adding a half in float32 could itself round up
            nearest += b.cast(b.greater_or_equal(centres - b.floor(centres), 0.5), "int32")
        x = b.gather(x, b.min(nearest, x.shape[axis] - 1), axis=axis)
    return x


@converts("RESIZE_BILINEAR", folds=False)
def _(n: Call) -> Operand:
    b, x, sizes = n.b, n.operand(0), n.pair(1)
    if n["HalfPixelCenters"]:
        return b.resample2d(x, mode="linear", sizes=sizes, axes=_AXES)
    for axis, count in zip(_AXES, sizes, strict=True):
        x = _interpolated(n, x, axis, count)
    return x


@converts("RESIZE_NEAREST_NEIGHBOR", moves=FIRST, folds=False)
def _(n: Call) -> Operand:
    b, x, sizes = n.b, n.operand(0), n.pair(1)
    if not is_fixed((*x.shape[1:3], *sizes)):
        return _free_nearest(n, x, sizes)
    sources, is_resample2d = [], x.data_type in _RESAMPLED_TYPES
    for axis, count in zip(_AXES, sizes, strict=True):
        size = x.shape[axis]
        centres = _coordinates(n, size, count).astype(np.float64)
        sources.append(np.minimum(np.floor(centres + (0.5 if n["AlignCorners"] else 0)), size - 1))
        theirs = ((2 * b.positions(count) + 1) * size - 1) // (2 * count)
        is_resample2d &= np.array_equal(sources[-1], theirs)
    if is_resample2d:
        return b.resample2d(x, sizes=sizes, axes=_AXES)
    for axis, positions in zip(_AXES, sources):
        x = t.take(b, x, positions, axis)
    return x
