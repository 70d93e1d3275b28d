"""Arithmetic, logic, activations, casts and quantization."""

import math
from typing import Any

import numpy as np

from webnn import ops
from webnn._model import Node
from webnn._reference.table import formulas, kernel
from webnn._types import ANY_FLOAT, FOUR_BIT, Array, Shape, value_range


def divide(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return a / b
    return (a - np.fmod(a, b)) // b  # exact, so floor division truncates


def power(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return a**b
    # A negative exponent gives a fraction, which truncates to 0 unless the base is 1 or -1.
    return np.where(b < 0, np.where(np.abs(a) == 1, a ** (b & 1), 0), a ** np.maximum(b, 0))


def _from_math(function: Any, x: Array) -> Array:
    return np.fromiter(map(function, np.ravel(x).data), np.float64, x.size).reshape(x.shape)


def sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def relu(x: Array) -> Any:
    return np.maximum(x, 0)


formulas(
    {
        ops.add: np.add,
        ops.sub: np.subtract,
        ops.mul: np.multiply,
        ops.div: divide,
        ops.max: np.maximum,
        ops.min: np.minimum,
        ops.pow: power,
        ops.equal: np.equal,
        ops.not_equal: np.not_equal,
        ops.greater: np.greater,
        ops.greater_or_equal: np.greater_equal,
        ops.lesser: np.less,
        ops.lesser_or_equal: np.less_equal,
        ops.logical_and: np.logical_and,
        ops.logical_or: np.logical_or,
        ops.logical_xor: np.logical_xor,
        ops.logical_not: np.logical_not,
        ops.is_nan: np.isnan,
        ops.is_infinite: np.isinf,
        ops.abs: np.abs,
        ops.neg: np.negative,
        ops.sign: np.sign,
        ops.ceil: np.ceil,
        ops.floor: np.floor,
        ops.round_even: np.rint,
        ops.reciprocal: np.reciprocal,
        ops.sqrt: np.sqrt,
        ops.exp: np.exp,
        ops.log: np.log,
        ops.erf: lambda x: _from_math(math.erf, x),
        ops.sin: np.sin,
        ops.cos: np.cos,
        ops.tan: np.tan,
        ops.relu: relu,
        ops.sigmoid: sigmoid,
        ops.tanh: np.tanh,
        ops.gelu: lambda x: x / 2 * _from_math(math.erfc, -x / math.sqrt(2)),
        ops.hard_swish: lambda x: x * np.clip(x + 3, 0, 6) / 6,
        ops.softplus: lambda x: np.logaddexp(0, x),
        ops.softsign: lambda x: x / (1 + np.abs(x)),
        ops.elu: lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x),
        ops.leaky_relu: lambda x, alpha: np.where(x < 0, alpha * x, x),
        ops.prelu: lambda x, slope: np.where(x < 0, slope * x, x),
        ops.hard_sigmoid: lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
        ops.linear: lambda x, alpha, beta: alpha * x + beta,
        ops.clamp: lambda x, min_value, max_value: np.clip(x, min_value, max_value),
    }
)


def saturated(x: Array, data_type: str) -> Array:
    """Floats truncated into the range of an integer type, with NaN as 0."""
    lowest, highest = value_range(data_type)
    # The highest 64-bit integers round up, out of range, as floats.
    clipped = np.clip(np.nan_to_num(x), lowest, min(highest, math.nextafter(highest + 1, 0)))
    return np.asarray(clipped).astype(np.uint64 if lowest == 0 else np.int64)


@kernel(ops.cast, moves_only=True)
def cast(node: Node, x: Array) -> Array:
    source, target = node.inputs[0].data_type, node.output.data_type
    if source in ANY_FLOAT and target not in ANY_FLOAT:
        return saturated(x.astype(np.float64), target)
    return x.astype(np.int8) if source in FOUR_BIT else x


def per_element(blocks: Array, shape: Shape) -> Array:
    for axis, size in enumerate(shape):
        if blocks.shape[axis] > 1:
            blocks = np.repeat(blocks, size // blocks.shape[axis], axis)
    return blocks.astype(np.float64)


@kernel(ops.quantize_linear)
def quantize_linear(node: Node, x: Array, scale: Array, zero_point: Array) -> Array:
    steps = np.rint(x / per_element(scale, x.shape)) + per_element(zero_point, x.shape)
    return saturated(np.fmax(steps, -np.inf), node.output.data_type)  # NaN is the lowest integer


@kernel(ops.dequantize_linear)
def dequantize_linear(node: Node, x: Array, scale: Array, zero_point: Array) -> Any:
    steps = x.astype(np.float64) - per_element(zero_point, x.shape)
    return steps * per_element(scale, x.shape)
