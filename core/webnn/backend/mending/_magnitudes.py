"""Upper bounds on the magnitudes in a tensor, which show where nothing can overflow.

The bound is infinite for a tensor that may hold NaN or an infinity.
"""

from __future__ import annotations

import math

import numpy as np

from webnn import ops
from webnn._model import Node, Value
from webnn._types import FLOATS, MAX_ELEMENTS, Array, value_range
from webnn._types.dim import bounds

# Short of float32's range, with room for the rounding and the reordering of an engine's kernels.
_LARGEST_BOUND = 2.0**120

# No result of these is larger than their largest float operand.
_NOT_GROWING = {
    ops.identity, ops.reshape, ops.expand, ops.transpose, ops.slice, ops.concat, ops.split,
    ops.tile, ops.reverse, ops.where, ops.gather, ops.abs, ops.neg, ops.min, ops.max, ops.relu,
    ops.gelu, ops.hard_swish, ops.max_pool2d, ops.reduce_max, ops.reduce_min, ops.resample2d,
}  # fmt: skip
_WITHIN_ONE = (ops.sigmoid, ops.hard_sigmoid, ops.tanh, ops.softmax)
_MEANS = (ops.average_pool2d, ops.reduce_mean)


def magnitude(array: Array) -> float:
    """Of an array of floats. It goes by the bits, which is fast for float16 too."""
    signed, unsigned = f"i{array.itemsize}", f"u{array.itemsize}"
    sign = 1 << (8 * array.itemsize - 1)
    positive, negative = (int(array.view(kind).max(initial=0)) for kind in (signed, unsigned))
    largest = float(np.array(max(positive, negative - sign), unsigned).view(array.dtype))
    return math.inf if math.isnan(largest) else largest


def _most(size: int) -> float:
    return min(bounds(size)[1], MAX_ELEMENTS)


def _gain(node: Node, largest_weight: float) -> float:
    """The most by which a convolution can multiply the magnitude of its input."""
    filter = node.inputs[1]
    if filter.constant is None:
        return largest_weight * _most(filter.size)
    others = tuple(axis for axis, letter in enumerate(node.options.filter_layout) if letter != "o")
    with np.errstate(over="ignore"):
        return float(np.abs(filter.constant).sum(others, np.float32).max(initial=0))


def _bound(node: Node, given: list[float]) -> float:
    """Of the node's results, from the finite bounds of its inputs."""
    operator, options, x = node.operator, node.options, given[0]
    if operator in _NOT_GROWING:
        return max(bound for bound, v in zip(given, node.inputs) if v.data_type in FLOATS)
    if operator in _WITHIN_ONE:
        return 1
    if operator in _MEANS:
        return x if x * _most(node.inputs[0].size) < _LARGEST_BOUND else math.inf
    match operator:
        case ops.add | ops.sub:
            return sum(given)
        case ops.mul:
            return x * given[1]
        case ops.div if (divisor := node.inputs[1].constant) is not None and divisor.all():
            return x / float(np.abs(divisor).min())
        case ops.prelu:
            return x * max(given[1], 1)
        case ops.leaky_relu | ops.elu:
            return x * max(abs(float(options.alpha)), 1)
        case ops.clamp:
            low, high = float(options.min_value), float(options.max_value)
            return max(abs(min(max(end, low), high)) for end in (-x, x))
        case ops.pad:
            return max(abs(float(options.value)), x)
        case ops.cast:
            return x if x <= float(np.finfo(node.output.dtype).max) else math.inf
        case ops.dequantize_linear:
            return (x + given[2]) * given[1]
        case ops.matmul:
            return x * given[1] * _most(node.inputs[0].shape[-1])
        case ops.conv2d | ops.conv_transpose2d:
            return x * _gain(node, given[1]) + sum(given[2:])
    return math.inf


class Bounds(dict[Value, float]):
    """With `widens_float16`, only a cast rounds to float16, and so overflows at its range."""

    def __init__(self, *, widens_float16: bool) -> None:
        self._widens_float16 = widens_float16

    def __missing__(self, value: Value) -> float:
        if value.data_type not in FLOATS:
            return float(max(map(abs, value_range(value.data_type))))
        self[value] = math.inf if value.constant is None else magnitude(value.constant)
        return self[value]

    def derive(self, node: Node) -> None:
        """Add the bounds of the node's results."""
        if node.output.data_type not in FLOATS:
            return
        given = [self[value] for value in node.inputs]
        bound = _bound(node, given) if given and max(given) < math.inf else math.inf
        is_narrow = node.output.data_type == "float16" and not self._widens_float16
        fits = bound <= (float(np.finfo(np.float16).max) if is_narrow else _LARGEST_BOUND)
        self.update(dict.fromkeys(node.outputs, bound if fits else math.inf))
