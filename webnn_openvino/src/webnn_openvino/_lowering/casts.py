"""Casts and quantization. OpenVINO's Convert is trusted only where it changes no value."""

import math
from collections.abc import Iterator

from webnn import ops
from webnn.backend import FLOATS, FOUR_BIT, Node, Shape, Value, value_range, window
from webnn.backend.mending import is_one_step
from webnn_openvino._lowering.integers import truncated, wrapped
from webnn_openvino._lowering.net import BYTES, TYPES, WORDS, Net, Port, lower

_SMALL_TYPES = FLOATS + BYTES + FOUR_BIT
BLOCK = 32  # of weights that share a scale


def _rounded(net: Net, x: Port) -> Port:
    return net.emit("Round", x, mode="half_to_even")


def _rounded_to_float16(net: Net, x: Port) -> Port:
    """The nearest float16, still as float32."""
    size = net.absolute(x)
    # Veltkamp's split keeps the top 11 bits. The product is exact, so fusing it changes nothing.
    spread = net.emit("Add", net.emit("Multiply", x, 2**13), x)
    normal = net.emit("Subtract", spread, net.emit("Subtract", spread, x))
    subnormal = net.emit("Multiply", _rounded(net, net.emit("Multiply", x, 2**24)), 2**-24)
    finite = net.emit("Select", net.emit("Less", size, 2**-14), subnormal, normal)
    infinite = net.emit("Multiply", x, math.inf)
    return net.emit("Select", net.emit("Less", size, 65520), finite, infinite)


def _as_float32(net: Net, x: Port, source: str) -> Port:
    if source not in WORDS:
        return net.convert(x, "float32")
    # Each half converts exactly, and their sum rounds once.
    high = net.convert(net.emit("BitwiseAnd", x, -(2**16)), "float32")
    low = net.convert(net.emit("BitwiseAnd", x, 2**16 - 1), "float32")
    if source == "uint32":
        high = net.emit("Select", net.emit("Less", high, 0), net.emit("Add", high, 2**32), high)
    return net.emit("Add", high, low)


def _holds(target: str, source: str) -> bool:
    (low, high), (lowest, highest) = value_range(source), value_range(target)
    return lowest <= low and high <= highest


def _is_whole(net: Net, value: Value, steps: int = 3) -> bool:
    """Whether the last few steps leave no fraction, which saves truncating with the slow Sign."""
    writer = net.writers.get(value)
    if writer is None or not steps:
        return False
    if writer.operator is ops.clamp:
        bounds = writer.options.min_value, writer.options.max_value
        if not all(float(bound).is_integer() for bound in bounds):
            return False
    elif writer.operator is not ops.add:
        return writer.operator is ops.round_even
    return all(_is_whole(net, x, steps - 1) for x in writer.inputs)


def _is_only_scaled(net: Net, value: Value) -> bool:
    """Whether it only goes into products. No conversion then follows that could cancel its own."""
    return value not in net.results and all(r.operator is ops.mul for r in net.readers[value])


@lower(ops.cast, data_types=TYPES + FOUR_BIT)
def _(net: Net, node: Node, x: Port) -> Port:
    source, target = node.inputs[0].data_type, node.output.data_type
    if source == target:
        return net.convert(x, target)
    if (source, target) == ("int32", "float32") and _is_only_scaled(net, node.output):
        return net.convert(x, target)
    if target in FLOATS:
        x = _as_float32(net, x, source)
        # The conversion that writes a result does round.
        if target == "float16" and source in ("float32", *WORDS) and net.readers[node.output]:
            x = _rounded_to_float16(net, x)
        return net.convert(x, target)
    if source in FLOATS:
        x = net.convert(x, "float32")
        if target == "uint32":
            x = net.emit("Select", net.emit("Less", x, 2**31), x, net.emit("Subtract", x, 2**32))
        elif target != "int32":
            lowest, highest = value_range(target)
            x = net.emit("Clamp", x, min=float(lowest), max=float(highest))
        return net.convert(x if _is_whole(net, node.inputs[0]) else truncated(net, x), target)
    if _holds(target, source):
        return net.convert(x, target)
    return wrapped(net, net.convert(x, "int32"), target)


def _blocks(node: Node) -> tuple[Shape, Shape]:
    """Shapes for the data and its parameters, in which a block is an axis to broadcast over."""
    data: list[int] = []
    parameters: list[int] = []
    for size, count in zip(node.inputs[0].shape, node.inputs[1].shape):
        is_blocked = count not in (1, size)
        data += (count, size // count) if is_blocked else (size,)
        parameters += (count, 1) if is_blocked else (count,)
    return tuple(data), tuple(parameters)


def _in_blocks(net: Net, node: Node, *operands: Port) -> list[Port]:
    data, parameters = _blocks(node)
    if data != node.output.shape:
        operands = tuple(map(net.reshape, operands, (data, parameters, parameters)))
    return list(operands)


def _number(value: Value | None) -> float:
    return 0 if value is None or value.constant is None else float(value.constant.item())


def fake_quantized(net: Net, x: Port, scale: Value, zero_point: Value) -> Port:
    """By one constant scale. OpenVINO then computes its neighbours in integers where it can."""
    ends = value_range(zero_point.data_type)
    reals = ((end - _number(zero_point)) * _number(scale) for end in ends)
    steps = net.emit("FakeQuantize", x, *reals, *ends, levels=256, auto_broadcast="NUMPY")
    return net.convert(steps, zero_point.data_type)


def dequantized(net: Net, x: Port, scale: Value, zero_point: Value | None = None) -> Port:
    """The inverse of `fake_quantized`, as OpenVINO expects to find it."""
    zero = net.convert(net.like(x, _number(zero_point)), "float32")
    steps = net.emit("Subtract", net.convert(x, "float32"), zero)
    return net.emit("Multiply", steps, _number(scale))


def keeping_its_rounding(net: Net, node: Node, x: Port) -> Port:
    """OpenVINO skips the rounding that comes first after a convolution, if a sum follows it."""
    reals = (r.output for r in net.readers[node.output] if r.operator is ops.dequantize_linear)
    is_summed = any(r.operator in (ops.add, ops.sub) for y in reals for r in net.readers[y])
    return net.fenced(x) if is_summed else x


def _ends_a_convolution(net: Net, value: Value) -> bool:
    writer = net.writers.get(value)
    if writer and writer.operator in (ops.relu, ops.clamp):
        return _ends_a_convolution(net, writer.inputs[0])
    return writer is not None and writer.operator in (ops.conv2d, ops.quantized_conv2d)


def _is_between_layers(net: Net, node: Node) -> bool:
    """Whether it is a usual step of a network that runs in integers."""
    x, scale, zero_point = node.inputs
    is_usual = zero_point.data_type in BYTES and is_one_step(scale, zero_point)
    return net.in_integers and is_usual and x in net.variables


def _stands_alone_at_free_sizes(net: Net, node: Node) -> bool:
    """With free sizes, a FakeQuantize goes wrong after a convolution that it cannot join."""
    pending = [] if node.is_fixed else [(node.inputs[0], False)]
    seen = set(pending)
    for value, is_apart in pending:
        writer = net.writers.get(value)
        if writer is None or writer.operator is ops.dequantize_linear:
            continue
        is_apart |= len(net.readers[value]) > 1 or value in net.results
        if writer.operator in (ops.quantized_conv2d, ops.conv2d):
            if is_apart:
                return True
            continue
        earlier = {(x, is_apart or not writer.operator.elementwise) for x in writer.inputs}
        pending += earlier - seen
        seen |= earlier
    return False


@lower(ops.quantize_linear, data_types=_SMALL_TYPES)
def _(net: Net, node: Node, *operands: Port) -> Port:
    if _is_between_layers(net, node) and not _stands_alone_at_free_sizes(net, node):
        x = operands[0]
        if _ends_a_convolution(net, node.inputs[0]):
            x = keeping_its_rounding(net, node, x)
        return fake_quantized(net, x, *node.inputs[1:])
    # Not FakeQuantize, which rounds otherwise and lets OpenVINO requantize its neighbours.
    x, scale, zero_point = _in_blocks(net, node, *(net.convert(x, "float32") for x in operands))
    steps = net.emit("Add", _rounded(net, net.quotient(x, scale)), zero_point)
    lowest, highest = value_range(node.output.data_type)
    steps = net.emit("Clamp", steps, min=float(lowest), max=float(highest))
    y = net.convert(steps, node.output.data_type)
    return net.reshape(y, node.output.shape, _blocks(node)[0])


def _readers(net: Net, weights: Value) -> Iterator[tuple[Node, Shape]]:
    """Those beyond any transposes, each with the order in which it sees the axes."""
    pending = [(weights, tuple(range(weights.rank)))]
    for value, axes in pending:
        for reader in net.readers[value]:
            if reader.operator is ops.transpose:
                pending.append((reader.output, tuple(axes[a] for a in reader.options.permutation)))
            else:
                yield reader, axes


def _may_stay_compressed(net: Net, node: Node) -> bool:
    """Kernels that read compressed weights crash or go wrong on all but the usual forms."""
    x, scale = node.inputs[:2]
    if x.constant is None or not node.is_fixed:
        return False
    for reader, axes in _readers(net, node.output):
        if reader.operator in (ops.matmul, ops.gemm) and x.rank >= 2:
            depth, width = axes[-2:][:: -1 if reader.options.get("b_transpose") else 1]
            block = x.shape[depth] // scale.shape[depth]
            if scale.shape[depth] > 1 and (block % BLOCK or scale.shape[width] < x.shape[width]):
                return False
            if x.data_type in FOUR_BIT and block % 2:
                return False
        elif reader.operator is ops.conv2d:  # a 1x1 filter becomes a product, whatever its window
            moves = reader.options.padding != (0,) * 4 or max(reader.options.strides) > 1
            if (moves or x.data_type in FOUR_BIT) and all(
                axis.taps == 1 for axis in window(reader)
            ):
                return False
        elif reader.operator is ops.reshape and x.data_type in FOUR_BIT:
            return False
    return True


@lower(ops.dequantize_linear, data_types=_SMALL_TYPES)
def _(net: Net, node: Node, *operands: Port) -> Port:
    if _is_between_layers(net, node):
        return dequantized(net, operands[0], *node.inputs[1:])
    blocked = _in_blocks(net, node, *operands)
    x, scale, zero_point = (net.convert(x, node.output.data_type) for x in blocked)
    steps = net.emit("Subtract", x, zero_point)
    # OpenVINO keeps weights compressed when Convert, Subtract and Multiply follow each other.
    # Anywhere else it would scale before it subtracts, and the difference would cancel.
    if not _may_stay_compressed(net, node):
        steps = net.fenced(steps)
    y = net.emit("Multiply", steps, scale)
    return y if _blocks(node)[0] == node.output.shape else net.reshape(y, node.output.shape)
