"""The attributes that place a convolution's or a pool's window, for any number of axes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from webnn import ValidationError
from webnn.backend import Array, WindowAxis
from webnn.importing import Emitter, formulas
from webnn_onnx._importer.call import Call


def still_axis(size: int) -> WindowAxis:
    """An axis along which the window takes each element alone."""
    return WindowAxis(size, 1, 1, 1, 0, 0)


def explicit_axes(n: Call, sizes: Sequence[int], taps: Sequence[int]) -> list[WindowAxis]:
    """The window with the padding that `pads` gives."""
    rank = len(sizes)
    strides, dilations = n.get("strides") or [1] * rank, n.get("dilations") or [1] * rank
    pads = n.get("pads") or [0] * 2 * rank
    counts = len(taps), len(strides), len(dilations), len(pads) / 2
    if not rank or any(count != rank for count in counts) or min(*taps, *strides, *dilations) < 1:
        raise ValidationError(
            f"a window of {list(taps)} with strides {strides}, dilations {dilations} "
            f"and pads {pads} does not fit an image of {list(sizes)}"
        )
    return list(map(WindowAxis, sizes, taps, strides, dilations, pads, pads[rank:]))


def auto_pad(n: Call) -> str:
    if not n.get("auto_pad"):
        return "NOTSET"
    return n.word("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def with_total_padding(axis: WindowAxis, total: int, mode: str) -> WindowAxis:
    before = total // 2 if mode == "SAME_UPPER" else total - total // 2
    return replace(axis, before=before, after=total - before)


def window_axes(n: Call, sizes: Sequence[int], taps: Sequence[int]) -> list[WindowAxis]:
    axes, mode = explicit_axes(n, sizes, taps), auto_pad(n)
    if mode == "NOTSET":
        return axes
    if mode == "VALID":
        return [replace(axis, before=0, after=0) for axis in axes]
    return [formulas.same_padded(axis, upper=mode == "SAME_UPPER") for axis in axes]


def tap_positions(b: Emitter, axes: Sequence[WindowAxis]) -> tuple[Array, Array]:
    """Where each tap of each window lies in the flattened image, and whether it is inside.

    Both have the shape [windows, taps].
    """
    flat, inside = np.zeros((1, 1), np.int64), np.ones((1, 1), np.bool_)
    for axis in axes:
        b.reserve(flat.size, axis.count, axis.taps, 2)
        starts = b.positions(axis.count) * axis.stride - axis.before
        positions = starts[:, None, None] + b.positions(axis.taps) * axis.dilation
        shape = len(flat) * axis.count, -1
        flat = (flat[:, None, :, None] * axis.size + positions).reshape(shape)
        within = (positions >= 0) & (positions < axis.size)
        inside = (inside[:, None, :, None] & within).reshape(shape)
    return np.where(inside, flat, 0), inside
