"""Arithmetic, logic, casts, activations and quantized weights."""

from typing import Any

import numpy as np

from webnn import ops
from webnn.backend import FLOATS, FOUR_BIT, Node, value_range
from webnn_coreml._lowering.net import DEQUANTIZED, MIL_TYPES, Net, Tensor, constant, lower, scalar

_COMPARISONS = {
    ops.equal: "equal",
    ops.not_equal: "not_equal",
    ops.greater: "greater",
    ops.greater_or_equal: "greater_equal",
    ops.lesser: "less",
    ops.lesser_or_equal: "less_equal",
}
_ARITHMETIC = {
    ops.add: "add",
    ops.sub: "sub",
    ops.mul: "mul",
    ops.max: "maximum",
    ops.min: "minimum",
}
_SAME_NAME = (
    ops.ceil, ops.cos, ops.erf, ops.exp, ops.floor, ops.gelu, ops.relu, ops.sigmoid, ops.sin,
    ops.softplus, ops.softsign, ops.sqrt, ops.tan, ops.tanh, ops.elu, ops.leaky_relu,
)  # fmt: skip
_FUNCTIONS = {operator: operator.name for operator in _SAME_NAME} | {
    ops.hard_sigmoid: "sigmoid_hard",
    ops.linear: "linear_activation",
}


def unary(net: Net, kind: str, x: Tensor, result: str = "", **parameters: Any) -> Tensor:
    (x,), order = net.untransposed([x])
    return net.transpose(net.emit(kind, x.shape, result or x.data_type, x=x, **parameters), order)


def binary(net: Net, kind: str, x: Tensor, other: Tensor | float) -> Tensor:
    y = other if isinstance(other, Tensor) else constant(other, x.data_type)
    (x, y), order = net.untransposed([x, y])
    result = "bool" if kind in _COMPARISONS.values() else x.data_type
    shape = np.broadcast_shapes(x.shape, y.shape)
    return net.transpose(net.emit(kind, shape, result, x=x, y=y), order)


def select(net: Net, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    (condition, a, b), order = net.untransposed([condition, a, b])
    shape = np.broadcast_shapes(condition.shape, a.shape, b.shape)
    if np.broadcast_shapes(a.shape, b.shape) != shape:  # the condition has no say in the shape
        a = net.expand(a, shape)
    return net.transpose(net.emit("select", shape, a.data_type, cond=condition, a=a, b=b), order)


def _cast(net: Net, x: Tensor, data_type: str) -> Tensor:
    if x.data_type == data_type:
        return x
    return unary(net, "cast", x, data_type, dtype=MIL_TYPES[data_type])


def _truth(net: Net, x: Tensor) -> Tensor:
    """WebNN's uint8 as bool. A comparison's own result needs no round trip."""
    if x.constant is not None:
        return constant(x.constant, "bool")
    (source,), order = net.untransposed([x])
    original = net.made_by(source, "cast").get("x")
    if original and original.data_type == "bool":
        return net.transpose(original, order)
    return binary(net, "not_equal", x, 0)


def _wrapped(net: Net, x: Tensor, data_type: str) -> Tensor:
    """An int32 reduced to the range of a narrower integer type."""
    if data_type not in ("int8", "uint8", *FOUR_BIT):
        return x
    lowest, highest = value_range(data_type)
    period = highest - lowest + 1
    low = binary(net, "sub", x, binary(net, "mul", binary(net, "floor_div", x, period), period))
    if lowest == 0:
        return low
    return select(net, binary(net, "greater", low, highest), binary(net, "sub", low, period), low)


@lower(*_FUNCTIONS, data_types=FLOATS)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    coefficients = {key: scalar(value, x) for key, value in node.options.items()}
    return unary(net, _FUNCTIONS[node.operator], x, **coefficients)


@lower(ops.abs, ops.sign)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    return _wrapped(net, unary(net, node.operator.name, x), node.output.data_type)


@lower(ops.log)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    return unary(net, "log", x, epsilon=scalar(0, x))


@lower(ops.clamp)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    low, high = node.options.min_value, node.options.max_value
    if x.data_type in FLOATS and -np.inf < scalar(low, x) < scalar(high, x) < np.inf:
        return unary(net, "clip", x, alpha=scalar(low, x), beta=scalar(high, x))
    lowest, highest = value_range(x.data_type)
    x = binary(net, "maximum", x, low) if low > lowest else x
    return binary(net, "minimum", x, high) if high < highest else x


@lower(ops.prelu, data_types=FLOATS)
def _(net: Net, node: Node, x: Tensor, slope: Tensor) -> Tensor:
    (image, slopes), order = net.untransposed([x, slope])
    if slopes.constant is not None and len(image.shape) == 4:
        channels = image.shape[1]
        if net.ranked(slopes, 4).shape == (1, channels, 1, 1):
            alpha = net.reshape(slopes, [channels])
            return net.transpose(net.apply("prelu", image, alpha=alpha), order)
    return select(net, binary(net, "less", x, 0), binary(net, "mul", x, slope), x)


@lower(*_ARITHMETIC)
def _(net: Net, node: Node, a: Tensor, b: Tensor) -> Tensor:
    y = binary(net, _ARITHMETIC[node.operator], a, b)
    return y if node.operator in (ops.max, ops.min) else _wrapped(net, y, node.output.data_type)


@lower(ops.div)
def _(net: Net, node: Node, a: Tensor, b: Tensor) -> Tensor:
    if a.data_type in FLOATS:
        return binary(net, "real_div", a, b)
    b = select(net, binary(net, "equal", b, 0), constant(1, "int32"), b)  # so that nothing traps
    floor = binary(net, "floor_div", a, b)
    inexact = binary(net, "not_equal", binary(net, "mul", floor, b), a)
    too_low = binary(net, "logical_and", inexact, binary(net, "less", floor, 0))
    truncated = binary(net, "add", floor, _cast(net, too_low, "int32"))
    return _wrapped(net, truncated, node.output.data_type)


def _uneven_power(node: Node) -> str | None:
    exponent = node.inputs[1].constant
    if node.output.data_type in FLOATS:
        return None
    if exponent is None or not 0 <= exponent.min() == exponent.max():
        return f"no exact pow for {node.output.data_type} but with one constant exponent from 0 up"
    return None


@lower(ops.pow, unless=_uneven_power)
def _(net: Net, node: Node, a: Tensor, b: Tensor) -> Tensor:
    if b.constant is None or a.data_type in FLOATS:
        return binary(net, "pow", a, b)
    y = constant(1, "int32")
    for bit in f"{b.constant.max():b}":
        y = binary(net, "mul", y, y)
        y = binary(net, "mul", y, a) if bit == "1" else y
    return net.expand(_wrapped(net, y, node.output.data_type), node.output.shape)


@lower(*_COMPARISONS)
def _(net: Net, node: Node, a: Tensor, b: Tensor) -> Tensor:
    return _cast(net, binary(net, _COMPARISONS[node.operator], a, b), "int32")


@lower(ops.logical_and, ops.logical_or, ops.logical_xor)
def _(net: Net, node: Node, a: Tensor, b: Tensor) -> Tensor:
    return _cast(net, binary(net, node.operator.name, _truth(net, a), _truth(net, b)), "int32")


@lower(ops.logical_not)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    return _cast(net, unary(net, "logical_not", _truth(net, x)), "int32")


@lower(ops.where)
def _(net: Net, node: Node, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return select(net, _truth(net, condition), a, b)


@lower(ops.cast)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    source, target = node.inputs[0].data_type, node.output.data_type
    y = _cast(net, x, net.carrier(target))
    (low, high), (lowest, highest) = value_range(source), value_range(target)
    fits = source in FLOATS or (lowest <= low and high <= highest)
    return y if fits else _wrapped(net, y, target)


def _not_a_weight(node: Node) -> str | None:
    x, scale, _ = node.inputs
    if any(each.constant is None for each in node.inputs):
        return "no dequantize_linear but for weights"
    if x.data_type == "int32" and any(n not in (1, m) for n, m in zip(scale.shape, x.shape)):
        return "no dequantize_linear for blocks of int32"
    return None


@lower(ops.dequantize_linear, unless=_not_a_weight)
def _(net: Net, node: Node, x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    data, _, offset = node.inputs
    if data.data_type == "int32":  # a bias, which is no smaller than its floats
        steps = np.subtract(np.asarray(x.constant), np.asarray(zero_point.constant), dtype=float)
        return constant(steps * node.inputs[1].constant, scale.data_type)
    stored, shift = (constant(each.constant, each.data_type) for each in (data, offset))
    return net.emit(DEQUANTIZED, x.shape, scale.data_type, data=stored, scale=scale, offset=shift)
