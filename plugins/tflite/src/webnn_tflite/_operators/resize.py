"""Resizing: resample2d where it reads the same pixels, else gathers axis by axis."""

import numpy as np

from webnn import Operand
from webnn.backend import Array
from webnn.importing import tensors as t
from webnn_tflite._call import FIRST, Call, converts

_AXES = (1, 2)


def _coordinates(n: Call, size: int, count: int) -> Array:
    """In float32, as LiteRT computes them: the rounding decides ties."""
    ends = 1 if n["AlignCorners"] and count > 1 else 0
    index = n.b.positions(count).astype(np.float32) + (0.5 if n["HalfPixelCenters"] else 0)
    return index * (np.float32(size - ends) / np.float32(count - ends))


@converts("RESIZE_BILINEAR", folds=False)
def _(n: Call) -> Operand:
    b, x, sizes = n.b, n.operand(0), n.numbers(1)
    if n["HalfPixelCenters"]:
        return b.resample2d(x, mode="linear", sizes=sizes, axes=_AXES)
    for axis, count in zip(_AXES, sizes, strict=True):
        last = x.shape[axis] - 1
        centres = np.minimum(_coordinates(n, x.shape[axis], count), last)
        below = np.floor(centres)
        share = (centres - below).reshape(t.along(axis, count, 4))
        first, second = (t.take(b, x, each, axis) for each in (below, np.ceil(centres)))
        x = first * b.constant(1 - share) + second * b.constant(share)
    return x


@converts("RESIZE_NEAREST_NEIGHBOR", moves=FIRST, folds=False)
def _(n: Call) -> Operand:
    b, x, sizes = n.b, n.operand(0), n.numbers(1)
    sources, is_resample2d = [], x.data_type in ("float32", "float16", "int8", "uint8")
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
