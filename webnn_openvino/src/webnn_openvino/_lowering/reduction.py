"""Reductions. OpenVINO's own accumulate in float32, so 32-bit integers are reduced otherwise."""

from collections.abc import Callable

from webnn import ops
from webnn.backend import FLOATS, Node, Shape, Value
from webnn_openvino._lowering.integers import ordered, unordered
from webnn_openvino._lowering.net import BYTES, WORDS, Net, Port, lower

_PLAIN = {ops.reduce_mean: "ReduceMean", ops.reduce_product: "ReduceProd"}
_SUMS = (ops.reduce_sum, ops.reduce_mean)
_WITH_SCALARS = (ops.add, ops.sub, ops.mul)  # a single number becomes an attribute of these


def keeping_infinity(net: Net, x: Port, extreme: Callable[[Port], Port]) -> Port:
    """OpenVINO starts a maximum from the lowest finite float, and a minimum from the highest.

    With the data halved, that start wins only over infinities, and doubling it overflows to one.
    """
    return net.fenced(net.emit("Multiply", extreme(net.emit("Multiply", x, 0.5)), 2))


def _meets_weights(net: Net, value: Value) -> bool:
    """Whether a run of operations that could fuse brings in a constant that is read by channel."""
    while len(readers := net.readers[value]) == 1 and readers[0].output.size == value.size:
        others = [x for x in readers[0].inputs if x is not value]
        if not net.variables.isdisjoint(others):
            break
        if any(x.size != 1 or readers[0].operator not in _WITH_SCALARS for x in others):
            return True
        value = readers[0].output
    return False


def _is_sum(net: Net, value: Value) -> bool:
    writer = net.writers.get(value)
    while writer and writer.operator in (ops.reshape, ops.transpose):
        writer = net.writers.get(writer.inputs[0])
    return writer is not None and writer.operator in _SUMS


def reduce(net: Net, node: Node, operation: str, x: Port, axes: Shape) -> Port:
    if not axes:
        return x
    if node.operator in _SUMS and _is_sum(net, node.inputs[0]):
        x = net.fenced(x)  # OpenVINO would merge the two into one long sum
    if node.inputs[0].rank != 4:
        x = net.in_floats(x)  # a scale that it moved past the reduction would fuse, as below
    y = net.reduced(operation, x, axes, node.output.shape)
    if node.inputs[0].rank != 4 and _meets_weights(net, node.output):
        return net.emit("Maximum", y, y)  # fused into the reduction, they would take another axis
    return y


@lower(*_PLAIN, data_types=FLOATS)
def _(net: Net, node: Node, x: Port) -> Port:
    return reduce(net, node, _PLAIN[node.operator], x, node.options.axes)


@lower(ops.reduce_sum)
def _(net: Net, node: Node, x: Port) -> Port:
    if node.output.data_type in FLOATS:
        return reduce(net, node, "ReduceSum", x, node.options.axes)
    for axis in node.options.axes:
        x = net.part(net.emit("CumSum", x, net.integers(axis), reverse=True), axis, 0, 1)
    return net.reshape(x, node.output.shape)


def _extreme_by_halves(net: Net, node: Node, x: Port) -> Port:
    """Of int32: the high 16 bits, and then the low ones. Either half is exact in float32."""
    axes, is_max = node.options.axes, node.operator is ops.reduce_max
    line = [1 if axis in axes else size for axis, size in enumerate(node.inputs[0].shape)]
    operation = "ReduceMax" if is_max else "ReduceMin"
    high, low = (net.emit("BitwiseAnd", x, mask) for mask in (-(2**16), 2**16 - 1))
    best = net.reduced(operation, net.convert(high, "float32"), axes, line)
    is_best = net.emit("Equal", net.convert(high, "float32"), best)
    rivals = net.emit("Select", is_best, net.convert(low, "float32"), 0 if is_max else 2**16)
    halves = best, net.reduced(operation, rivals, axes, line)
    return net.emit("BitwiseOr", *(net.convert(half, "int32") for half in halves))


@lower(ops.reduce_max, ops.reduce_min)
def _(net: Net, node: Node, x: Port) -> Port:
    kind, is_max = node.output.data_type, node.operator is ops.reduce_max
    if kind not in WORDS:

        def extreme(x: Port) -> Port:
            return reduce(net, node, "ReduceMax" if is_max else "ReduceMin", x, node.options.axes)

        return keeping_infinity(net, x, extreme) if kind in FLOATS else extreme(x)
    x = ordered(net, x, kind)
    if not node.is_fixed and node.options.axes:
        y = unordered(net, _extreme_by_halves(net, node, x), kind)
        return net.reshape(y, node.output.shape)
    for axis in node.options.axes:
        while (size := x.shape[axis]) > 1:
            halves = net.part(x, axis, 0, (size + 1) // 2), net.part(x, axis, size // 2, size)
            x = net.emit("Maximum" if is_max else "Minimum", *halves)
    return net.reshape(unordered(net, x, kind), node.output.shape)


def _too_wide(node: Node) -> str | None:
    return "TopK compares in float32" if node.inputs[0].data_type in WORDS else None


@lower(ops.arg_max, ops.arg_min, data_types=(*FLOATS, *BYTES, "int32"), unless=_too_wide)
def _(net: Net, node: Node, x: Port) -> Port:
    _, indices = net.emit_all(
        "TopK",
        x,
        net.integers(1),
        axis=node.options.axis,
        mode="max" if node.operator is ops.arg_max else "min",
        sort="value",
        index_element_type="i32",
        stable=True,
    )
    return net.reshape(indices, node.output.shape)


@lower(ops.cumulative_sum)
def _(net: Net, node: Node, x: Port) -> Port:
    options = node.options
    axis = net.integers(options.axis)
    return net.emit("CumSum", x, axis, exclusive=options.exclusive, reverse=options.reversed)
