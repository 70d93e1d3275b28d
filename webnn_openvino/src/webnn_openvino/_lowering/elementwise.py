"""Arithmetic, comparisons, logic and activations."""

import math

import numpy as np

from webnn import ops
from webnn.backend import FLOATS, Node, Value
from webnn_openvino._lowering.integers import divide, ordered, unordered, widened, wrapped
from webnn_openvino._lowering.net import BYTES, Net, Port, lower

_ARITHMETIC = {ops.add: "Add", ops.sub: "Subtract", ops.mul: "Multiply"}
_PRODUCTS = (ops.matmul, ops.gemm, ops.conv2d, ops.conv_transpose2d)
_EXTREMES = {ops.max: "Maximum", ops.min: "Minimum"}
_COMPARISONS = {
    ops.equal: "Equal",
    ops.not_equal: "NotEqual",
    ops.greater: "Less",  # with the operands exchanged: OpenVINO's greater is "not less or equal"
    ops.greater_or_equal: "LessEqual",
    ops.lesser: "Less",
    ops.lesser_or_equal: "LessEqual",
}
_LOGIC = {
    ops.logical_and: "LogicalAnd",
    ops.logical_or: "LogicalOr",
    ops.logical_xor: "LogicalXor",
    ops.logical_not: "LogicalNot",
}

# A least-squares fit of the normal tail over exp(-x * x / 2), in t = 4 / (4 + |x|), from t**9 down
# to t. Its relative error is under 3e-7 for |x| up to 13.
_TAIL_SERIES = (
    0.0297277843, -0.172991719, 0.339479558, -0.257522519, 0.239180366, 0.016169344, 0.10827376,
    0.0978438071, 0.0998395826,
)  # fmt: skip

# SoftPlus is left out: it loses every digit, and even the sign, of a small result.
lower.direct(
    {
        ops.pow: "Power",
        ops.sign: "Sign",
        ops.ceil: "Ceiling",
        ops.floor: "Floor",
        ops.sqrt: "Sqrt",
        ops.log: "Log",
        ops.erf: "Erf",
        ops.sin: "Sin",
        ops.cos: "Cos",
        ops.tan: "Tan",
        ops.sigmoid: "Sigmoid",
        ops.tanh: "Tanh",
        ops.hard_swish: "HSwish",
        ops.softsign: "SoftSign",
    },
    data_types=FLOATS,
)


def _is_offset(net: Net, node: Node) -> bool:
    """Whether this is `x + a`, for which OpenVINO would make `x * b + a * b` of `(x + a) * b`.

    That cancels where `a` removes a large mean. The bias of a product is left free to fuse.
    """
    writers = (net.writers.get(value) for value in node.inputs)
    return (
        node.operator is not ops.mul
        and any(value.constant is not None for value in node.inputs)
        and not any(writer and writer.operator in _PRODUCTS for writer in writers)
    )


@lower(*_ARITHMETIC)
def _(net: Net, node: Node, *operands: Port) -> Port:
    kind = node.output.data_type
    y = net.emit(_ARITHMETIC[node.operator], *(widened(net, x, kind) for x in operands))
    is_scaled = any(reader.operator is ops.mul for reader in net.readers[node.output])
    if kind in FLOATS and is_scaled and _is_offset(net, node):
        return net.fenced(y)
    return wrapped(net, y, kind)


@lower(ops.div, data_types=(*FLOATS, *BYTES, "int32"))
def _(net: Net, node: Node, a: Port, b: Port) -> Port:
    kind, divisor = node.output.data_type, node.inputs[1].constant
    if kind not in FLOATS:
        return wrapped(net, divide(net, widened(net, a, kind), widened(net, b, kind)), kind)
    # A product with the reciprocal fuses with its neighbours, and is exact for powers of two.
    if divisor is not None and np.all(np.abs(np.frexp(divisor)[0]) == 0.5):
        return net.emit("Divide", a, b)
    if node.inputs[0] not in net.variables:  # fused into what computes b, it would give b / a
        a = net.emit("Select", net.emit("Equal", b, b), a, b)
    return net.quotient(a, b)


@lower(*_EXTREMES)
def _(net: Net, node: Node, *operands: Port) -> Port:
    kind = node.output.data_type
    y = net.emit(_EXTREMES[node.operator], *(ordered(net, x, kind) for x in operands))
    return unordered(net, y, kind)


@lower(*_COMPARISONS)
def _(net: Net, node: Node, *operands: Port) -> Port:
    kind = node.inputs[0].data_type
    if node.operator in (ops.greater, ops.greater_or_equal):
        operands = operands[::-1]
    y = net.emit(_COMPARISONS[node.operator], *(ordered(net, x, kind) for x in operands))
    return net.convert(y, "uint8")


def _is_true(net: Net, x: Port) -> Port:
    return net.emit("NotEqual", x, 0)


@lower(*_LOGIC)
def _(net: Net, node: Node, *operands: Port) -> Port:
    y = net.emit(_LOGIC[node.operator], *(_is_true(net, x) for x in operands))
    return net.convert(y, "uint8")


@lower(ops.where)
def _(net: Net, node: Node, condition: Port, a: Port, b: Port) -> Port:
    known = node.inputs[0].constant
    if known is not None and known.all() == known.any():  # OpenVINO can crash as it finds this out
        return net.expand(a if known.all() else b, node.output.shape)
    return net.emit("Select", _is_true(net, condition), a, b)


@lower(ops.neg)
def _(net: Net, node: Node, x: Port) -> Port:
    kind = node.output.data_type
    return wrapped(net, net.emit("Multiply", widened(net, x, kind), -1), kind)


@lower(ops.abs)
def _(net: Net, node: Node, x: Port) -> Port:
    kind = node.output.data_type
    return wrapped(net, net.absolute(widened(net, x, kind)), kind)


@lower(ops.round_even)
def _(net: Net, node: Node, x: Port) -> Port:
    return net.emit("Round", x, mode="half_to_even")


@lower(ops.exp)
def _(net: Net, node: Node, x: Port) -> Port:
    # Exp overflows a little early and makes infinity of NaN. Both take the second branch.
    large = net.emit("Multiply", net.emit("Exp", net.emit("Subtract", x, 1)), math.e)
    large = net.emit("Add", large, x)  # too small to count, unless it is NaN
    return net.emit("Select", net.emit("Less", x, 88), net.emit("Exp", x), large)


@lower(ops.relu, data_types=FLOATS)
def _(net: Net, node: Node, x: Port) -> Port:
    return net.emit("Relu", x)


@lower(ops.clamp, data_types=FLOATS)
def _(net: Net, node: Node, x: Port) -> Port:
    low, high = node.options.min_value, node.options.max_value
    if math.isfinite(low) and math.isfinite(high):
        return net.emit("Clamp", x, min=float(low), max=float(high))
    # An infinite attribute would not survive the cache, where attributes are text.
    return net.emit("Minimum", net.emit("Maximum", x, low), high)


def _is_product(net: Net, value: Value) -> bool:
    """Whether a product gave it, with or without a bias."""
    writer = net.writers.get(value)
    terms = writer.inputs if writer and writer.operator is ops.add else (value,)
    return any(term in net.writers and net.writers[term].operator in _PRODUCTS for term in terms)


def _normal_tail(net: Net, x: Port) -> Port:
    """The chance that a standard normal variable exceeds |x|."""
    t = net.quotient(net.like(x, 4), net.emit("Add", net.absolute(x), 4))
    series = net.emit("Multiply", t, _TAIL_SERIES[0])
    for coefficient in _TAIL_SERIES[1:]:
        series = net.emit("Multiply", net.emit("Add", series, coefficient), t)
    bell = net.emit("Exp", net.emit("Multiply", net.emit("Multiply", x, x), -0.5))
    return net.emit("Multiply", series, bell)


@lower(ops.gelu)
def _(net: Net, node: Node, x: Port) -> Port:
    # Gelu's error is absolute, and takes the digits of a small result. After a product, into which
    # it fuses, that is no more than the sum's own rounding.
    y = net.emit("Gelu", x, approximation_mode="ERF")
    if _is_product(net, node.inputs[0]):
        return y
    if node.output.data_type == "float16":  # Gelu makes NaN of infinity
        return net.emit("Select", net.emit("Less", x, 8), y, x)
    tail = _normal_tail(net, x)
    below = net.emit("Select", net.emit("Less", x, 0), tail, net.emit("Subtract", 1, tail))
    return net.emit("Multiply", x, below)


@lower(ops.elu)
def _(net: Net, node: Node, x: Port) -> Port:
    return net.emit("Elu", x, alpha=float(node.options.alpha))


def _sloped(net: Net, x: Port, slope: Port, may_be_flat: bool) -> Port:
    if may_be_flat:  # fused into a product, a slope of 0 becomes Relu, which drops NaN
        return net.emit("Select", net.emit("Less", x, 0), net.emit("Multiply", x, slope), x)
    return net.emit("PRelu", x, slope)


@lower(ops.leaky_relu)
def _(net: Net, node: Node, x: Port) -> Port:
    return _sloped(net, x, net.like(x, [node.options.alpha]), node.options.alpha == 0)


def _grows(node: Node) -> str | None:
    return None if node.inputs[0].shape == node.output.shape else "the slope outgrows the input"


@lower(ops.prelu, data_types=FLOATS, unless=_grows)
def _(net: Net, node: Node, x: Port, slope: Port) -> Port:
    # PRelu would apply a slope of lower rank to the channels, and not to the last axis.
    leading = (1,) * (node.output.rank - node.inputs[1].rank)
    known, slope = node.inputs[1].constant, net.reshape(slope, leading + node.inputs[1].shape)
    return _sloped(net, x, slope, known is not None and not known.any())
