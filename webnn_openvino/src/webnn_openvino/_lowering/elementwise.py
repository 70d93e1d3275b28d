"""Arithmetic, comparisons, logic and activations."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from webnn import ops
from webnn.backend import FLOATS, Node, Value
from webnn_openvino._lowering.integers import divide, ordered, unordered, widened, wrapped
from webnn_openvino._lowering.net import BYTES, WORDS, Net, Port, lower, stretched

_ARITHMETIC = {ops.add: "Add", ops.sub: "Subtract", ops.mul: "Multiply"}
_PRODUCTS = (ops.matmul, ops.gemm, ops.conv2d, ops.conv_transpose2d)
_STEPWISE = (ops.reshape, ops.quantize_linear, ops.dequantize_linear)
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


def extreme(net: Net, node: Node, *operands: Port) -> Port:
    """min or max by OpenVINO's kernel, which keeps the NaN of only one operand."""
    kind = node.output.data_type
    y = net.emit(_EXTREMES[node.operator], *(ordered(net, x, kind) for x in operands))
    return unordered(net, y, kind)


@lower(*_EXTREMES)
def _(net: Net, node: Node, *operands: Port) -> Port:
    y = extreme(net, node, *operands)
    if node.output.data_type in FLOATS:
        for value, x in zip(node.inputs, operands):
            if value.constant is None or np.isnan(value.constant).any():
                y = net.with_nan_of(x, y)
    return y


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


def is_stepwise(node: Node) -> bool:
    """Whether OpenVINO may take the node into its fused attention, beside a product."""
    return node.operator.elementwise or node.operator in _STEPWISE


def nearest_sources(net: Net, values: Sequence[Value]) -> Iterator[Node]:
    """The nearest nodes before the values that are not stepwise."""
    pending, seen = list(values), set(values)
    for writer in filter(None, map(net.writers.get, pending)):
        if is_stepwise(writer):
            pending += (value for value in writer.inputs if value not in seen)
            seen.update(writer.inputs)
        else:
            yield writer


def ends_attention(net: Net, node: Node) -> bool:
    """Whether it is a product of what a softmax gave."""
    sources = nearest_sources(net, node.inputs[:1])
    return node.operator is ops.matmul and any(each.operator is ops.softmax for each in sources)


def _follows_attention(net: Net, node: Node) -> bool:
    return any(ends_attention(net, each) for each in nearest_sources(net, node.inputs[1:]))


@lower(ops.where)
def _(net: Net, node: Node, condition: Port, a: Port, b: Port) -> Port:
    known = node.inputs[0].constant
    if known is not None and known.all() == known.any():  # OpenVINO can crash as it finds this out
        x, value = (a, node.inputs[1]) if known.all() else (b, node.inputs[2])
        return net.expand(x, value.shape, node.output.shape)
    if node.output.data_type in WORDS and not node.is_fixed:
        # Select would fuse with a comparison of floats, and then round its values to float32.
        mask = net.emit("Select", _is_true(net, condition), net.like(a, -1), 0)
        return net.emit("BitwiseXor", b, net.emit("BitwiseAnd", net.emit("BitwiseXor", a, b), mask))
    y = net.emit("Select", _is_true(net, condition), a, b)
    # OpenVINO crashes as it fuses attention that ends in a Select with several readers.
    is_at_risk = net.is_cpu and node.output.data_type in FLOATS and _follows_attention(net, node)
    return net.fenced(y) if is_at_risk else y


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


def exponential(net: Net, x: Port) -> Port:
    """Exp gives no subnormal result and overflows early, so both ends are moved inwards."""
    is_low, is_high = net.emit("Less", x, -80), net.emit("Less", 80, x)

    def by_range(low: float, middle: float, high: float) -> Port:
        upper = net.emit("Select", is_high, net.like(x, high), net.like(x, middle))
        return net.emit("Select", is_low, net.like(x, low), upper)

    y = net.emit("Exp", net.emit("Add", x, by_range(32, 0, -32)))
    y = net.emit("Multiply", y, by_range(math.exp(-32), 1, math.exp(32)))
    return net.with_nan_of(x, y)


lower(ops.exp)(lambda net, node, x: exponential(net, x))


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


@lower(ops.gelu)
def _(net: Net, node: Node, x: Port) -> Port:
    y = net.emit("Gelu", x, approximation_mode="ERF")
    if _is_product(net, node.inputs[0]):  # into which it fuses
        return y
    return net.emit("Select", net.emit("Less", x, 8), y, x)  # Gelu makes NaN of infinity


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
    slope = node.inputs[1].shape
    if stretched(slope, node.output.shape) != slope:
        return "the slope has a free size that the input lacks"
    return None if node.inputs[0].shape == node.output.shape else "the slope outgrows the input"


@lower(ops.prelu, data_types=FLOATS, unless=_grows)
def _(net: Net, node: Node, x: Port, slope: Port) -> Port:
    # PRelu would apply a slope of lower rank to the channels, and not to the last axis.
    leading = (1,) * (node.output.rank - node.inputs[1].rank)
    known, slope = node.inputs[1].constant, net.reshape(slope, leading + node.inputs[1].shape)
    return _sloped(net, x, slope, known is not None and not known.any())
