"""Arithmetic, comparisons, logic and activations."""

from webnn import ops
from webnn.backend import FLOATS, Node, value_range
from webnn_onnx._lowering import integers
from webnn_onnx._lowering.net import Net, lower
from webnn_onnx._lowering.tensor import Tensor

lower.direct(
    {
        ops.add: "Add",
        ops.sub: "Sub",
        ops.mul: "Mul",
        ops.abs: "Abs",
        ops.neg: "Neg",
        ops.ceil: "Ceil",
        ops.floor: "Floor",
        ops.round_even: "Round",
        ops.reciprocal: "Reciprocal",
        ops.sqrt: "Sqrt",
        ops.exp: "Exp",
        ops.log: "Log",
        ops.sin: "Sin",
        ops.cos: "Cos",
        ops.tan: "Tan",
        ops.sigmoid: "Sigmoid",
        ops.tanh: "Tanh",
        ops.gelu: "Gelu",
        ops.hard_swish: "HardSwish",
        ops.softplus: "Softplus",
        ops.softsign: "Softsign",
    }
)
lower.direct({ops.relu: "Relu"}, data_types=FLOATS)

_WITH_COEFFICIENTS = {ops.elu: "Elu", ops.leaky_relu: "LeakyRelu", ops.hard_sigmoid: "HardSigmoid"}
_COMPARISONS = {
    ops.equal: "Equal",
    ops.greater: "Greater",
    ops.greater_or_equal: "GreaterOrEqual",
    ops.lesser: "Less",
    ops.lesser_or_equal: "LessOrEqual",
    ops.is_nan: "IsNaN",
    ops.is_infinite: "IsInf",
}
_LOGIC = {
    ops.logical_and: "And",
    ops.logical_or: "Or",
    ops.logical_xor: "Xor",
    ops.logical_not: "Not",
}


@lower(ops.max, ops.min)
def _(net: Net, node: Node, a: Tensor, b: Tensor) -> Tensor:
    return integers.extreme(net, node.operator.name.title(), a, b)


@lower(ops.sign)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    return integers.clip(net, x, -1, 1) if integers.misorders(net, x) else net.emit("Sign", x)


@lower(ops.erf)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    """ONNX Runtime 1.24 turns NaN into a number."""
    return net.where(net.emit("IsNaN", x, result="bool"), x, net.emit("Erf", x))


@lower(ops.div)
def _(net: Net, node: Node, a: Tensor, b: Tensor) -> Tensor:
    return net.emit("Div", a, b) if a.is_float else integers.divide(net, a, b)


@lower(ops.pow)
def _(net: Net, node: Node, a: Tensor, b: Tensor) -> Tensor:
    return net.emit("Pow", a, b) if a.is_float else integers.power(net, a, b)


@lower(*_WITH_COEFFICIENTS)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    return net.emit(_WITH_COEFFICIENTS[node.operator], x, **node.options)


@lower(*_COMPARISONS)
def _(net: Net, node: Node, *operands: Tensor) -> Tensor:
    return net.cast(net.emit(_COMPARISONS[node.operator], *operands, result="bool"), "uint8")


@lower(ops.not_equal)
def _(net: Net, node: Node, a: Tensor, b: Tensor) -> Tensor:
    return net.cast(net.emit("Not", net.compare("Equal", a, b)), "uint8")


@lower(*_LOGIC)
def _(net: Net, node: Node, *operands: Tensor) -> Tensor:
    return net.cast(net.emit(_LOGIC[node.operator], *map(net.truth, operands)), "uint8")


@lower(ops.where)
def _(net: Net, node: Node, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return net.where(net.truth(condition), x, y)


@lower(ops.clamp)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    low, high = node.options.min_value, node.options.max_value
    if (low, high) == value_range(x.data_type):
        return x
    return integers.clip(net, x, low, high)


def _slope_broadcasts_input(node: Node) -> str | None:
    if node.inputs[0].shape != node.output.shape:
        return "PRelu does not broadcast its input"
    return None


lower.direct({ops.prelu: "PRelu"}, data_types=FLOATS, unless=_slope_broadcasts_input)
