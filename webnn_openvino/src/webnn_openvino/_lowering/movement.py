"""Rearranging, gathering and scattering."""

import numpy as np

from webnn import ops
from webnn.backend import FLOATS, Dim, Node, Value, is_fixed
from webnn_openvino._lowering.net import BYTES, Net, Port, lower

_BEFORE_THE_START = -(2**31)


@lower(ops.identity, ops.reshape)
def _(net: Net, node: Node, x: Port) -> Port:
    return net.reshape(x, node.output.shape, node.inputs[0].shape)


@lower(ops.expand)
def _(net: Net, node: Node, x: Port) -> Port:
    return net.expand(x, node.inputs[0].shape, node.output.shape)


@lower(ops.range)
def _(net: Net, node: Node) -> Port:
    """From the count, since OpenVINO would work that out in floats."""
    (count,), options = node.output.shape, node.options
    if count == 1:
        return net.number(options.start)
    stop = net.reshape(net.integers([count]), ())
    y = net.emit("Range", net.integers(0), stop, net.integers(1), output_type="i32")
    if options.delta != 1:
        y = net.emit("Multiply", y, net.number(options.delta))
    return y if options.start == 0 else net.emit("Add", y, net.number(options.start))


@lower(ops.transpose)
def _(net: Net, node: Node, x: Port) -> Port:
    shape, order = node.inputs[0].shape, node.options.permutation
    is_square = len(shape) == 4 and order[:2] == (0, 2) and shape[1] == shape[2] != 1
    if net.is_cpu and is_square and node.output.data_type in FLOATS:
        # Its fused attention goes wrong on the transposes of as many heads as tokens.
        return net.fenced(net.transpose(net.fenced(x), order))
    return net.transpose(net.transposable(node.inputs[0], x), order)


@lower(ops.slice)
def _(net: Net, node: Node, x: Port) -> Port:
    starts, strides = node.options.starts, node.options.strides
    stops = [start + size for start, size in zip(starts, node.options.sizes)]
    return net.emit("Slice", x, *map(net.integers, (starts, stops, strides))) if starts else x


@lower(ops.reverse)
def _(net: Net, node: Node, x: Port) -> Port:
    axes = node.options.axes
    back, sizes = [-1] * len(axes), (node.output.shape[axis] for axis in axes)
    stops = [_BEFORE_THE_START if isinstance(size, Dim) else -size - 1 for size in sizes]
    return net.emit("Slice", x, *map(net.integers, (back, stops, back, axes))) if axes else x


@lower(ops.concat)
def _(net: Net, node: Node, *parts: Port) -> Port:
    return net.emit("Concat", *parts, axis=node.options.axis)


@lower(ops.split)
def _(net: Net, node: Node, x: Port) -> list[Port]:
    axis, sizes = net.integers(node.options.axis), net.integers(node.options.splits)
    return net.emit_all("VariadicSplit", x, axis, sizes)


@lower(ops.tile)
def _(net: Net, node: Node, x: Port) -> Port:
    given, shape = node.inputs[0].shape, node.output.shape
    return net.repeated("Tile", x, given, node.options.repetitions, shape) if shape else x


def _inexact_fill(node: Node) -> str | None:
    is_large = "int" in node.output.data_type and abs(node.options.value) > 2**24
    return "Pad rounds its value to float32" if is_large else None


@lower(ops.pad, unless=_inexact_fill)
def _(net: Net, node: Node, x: Port) -> Port:
    options = node.options
    if node.output.shape == node.inputs[0].shape:
        return x
    amounts = options.beginning_padding, options.ending_padding
    if options.mode != "constant":
        mode = "edge" if options.mode == "edge" else "reflect"
        return net.emit("Pad", x, *map(net.integers, amounts), pad_mode=mode)
    y = net.padded(x, *amounts, options.value)
    # OpenVINO merges zeros into the next window's padding, wrongly for a transposed convolution.
    is_safe = all(reader.operator is ops.conv2d for reader in net.readers[node.output])
    return y if is_safe or node.output.data_type not in FLOATS else net.fenced(y)


def _positions(net: Net, node: Node, indices: Port) -> Port:
    """Indices in [0, size). Out of range, OpenVINO gives zeros or throws."""
    data, given = node.inputs[:2]
    axis = node.options.get("axis")
    lengths = data.shape[: given.shape[-1]] if axis is None else data.shape[axis : axis + 1]
    if is_fixed(lengths):
        sizes = np.array(lengths if axis is None else lengths[0])
        first, last = -sizes, sizes - 1
    else:
        sizes = net.convert(net.integers(lengths), "int32")
        sizes = sizes if given.rank else net.reshape(sizes, ())
        first, last = net.emit("Multiply", sizes, -1), net.emit("Add", sizes, -1)
    if given.data_type == "uint32":  # what reads as negative is past the end
        indices = net.emit("Select", net.emit("Less", indices, 0), last, indices)
    clamped = net.emit("Minimum", net.emit("Maximum", indices, first), last)
    # With no Select, which an NPU does in float16.
    minus_one_if_negative = net.emit("Maximum", net.emit("Minimum", clamped, 0), -1)
    return net.emit("Subtract", clamped, net.emit("Multiply", minus_one_if_negative, sizes))


@lower(ops.gather)
def _(net: Net, node: Node, x: Port, indices: Port) -> Port:
    axis, source = net.integers(node.options.axis), node.inputs[0]
    if net.is_cpu and source.data_type in BYTES and source in net.variables:
        x = net.copied(source, x)  # it loads whole words, also past the end of the caller's array
    return net.emit("Gather", x, _positions(net, node, indices), axis, batch_dims=0)


def _is_cut(net: Net, value: Value) -> bool:
    """Whether a slice gave it, but for operations that may turn out to do nothing."""
    while (writer := net.writers.get(value)) and writer.inputs:
        if writer.operator is ops.slice:
            return True
        if not (alike := [x for x in writer.inputs if x.size == value.size]):
            break
        value = alike[0]
    return False


@lower(ops.gather_elements)
def _(net: Net, node: Node, x: Port, indices: Port) -> Port:
    if _is_cut(net, node.inputs[0]):  # OpenVINO would drop the Slice, and then misread the rest
        x = net.copied(node.inputs[0], x)
    return net.emit("GatherElements", x, _positions(net, node, indices), axis=node.options.axis)


@lower(ops.gather_nd)
def _(net: Net, node: Node, x: Port, indices: Port) -> Port:
    return net.emit("GatherND", x, _positions(net, node, indices), batch_dims=0)


@lower(ops.scatter_elements)
def _(net: Net, node: Node, x: Port, indices: Port, updates: Port) -> Port:
    axis = net.integers(node.options.axis)
    return net.emit("ScatterElementsUpdate", x, _positions(net, node, indices), updates, axis)


@lower(ops.scatter_nd)
def _(net: Net, node: Node, x: Port, indices: Port, updates: Port) -> Port:
    return net.emit("ScatterNDUpdate", x, _positions(net, node, indices), updates)
