"""Rearranging, gathering and scattering."""

import numpy as np

from webnn import ops
from webnn.backend import FLOATS, Node, Shape
from webnn_onnx._lowering.integers import clip
from webnn_onnx._lowering.net import Net, Tensor, constant, lower

_PAD_MODES = {"constant": "constant", "edge": "edge", "reflection": "reflect"}
_ALONG_AN_AXIS = {
    ops.gather: "Gather",
    ops.gather_elements: "GatherElements",
    ops.scatter_elements: "ScatterElements",
}
_BY_COORDINATES = {ops.gather_nd: "GatherND", ops.scatter_nd: "ScatterND"}

lower(ops.identity)(lambda net, node, x: x)
lower(ops.reshape)(lambda net, node, x: net.reshape(x, node.output.shape))
lower(ops.transpose)(lambda net, node, x: net.transpose(x, node.options.permutation))
lower(ops.expand)(lambda net, node, x: net.emit("Expand", x, constant(node.output.shape)))
lower(ops.concat)(lambda net, node, *parts: net.emit("Concat", *parts, axis=node.options.axis))


@lower(ops.slice)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    options, shape = node.options, node.inputs[0].shape
    cuts = [
        (start, start + size, axis, step)
        for axis, (start, size, step) in enumerate(
            zip(options.starts, options.sizes, options.strides)
        )
        if node.output.shape[axis] != shape[axis]
    ]
    return net.emit("Slice", x, *map(constant, zip(*cuts))) if cuts else x


@lower(ops.reverse)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    cuts = [(-1, -node.output.shape[axis] - 1, axis, -1) for axis in node.options.axes]
    return net.emit("Slice", x, *map(constant, zip(*cuts))) if cuts else x


@lower(ops.split)
def _(net: Net, node: Node, x: Tensor) -> list[Tensor]:
    sizes = node.options.splits
    results = [x.data_type] * len(sizes)
    return net.emit_many("Split", [x, constant(sizes)], results, axis=node.options.axis)


@lower(ops.pad)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    options = node.options
    amounts = options.beginning_padding + options.ending_padding
    if not any(amounts):
        return x
    value = constant(options.value, x.data_type) if options.mode == "constant" else None
    return net.emit("Pad", x, constant(amounts), value, mode=_PAD_MODES[options.mode])


@lower(ops.tile)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    return net.emit("Tile", x, constant(node.options.repetitions)) if node.output.rank else x


@lower(ops.triangular, data_types=(*FLOATS, "int64"))
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    return net.emit("Trilu", x, constant(node.options.diagonal), upper=int(node.options.upper))


def _clamped(net: Net, indices: Tensor, sizes: int | Shape) -> Tensor:
    """Signed indices in [-size, size - 1]. WebNN clamps where ONNX makes it an error.

    They keep their width, since 64-bit arithmetic is slow or absent on many GPUs.
    """
    low, high = np.negative(sizes), np.subtract(sizes, 1)
    if indices.constant is not None:
        return constant(np.clip(indices.constant.astype(np.int64), low, high) % sizes, "int32")
    if indices.data_type == "uint32":
        return net.cast(net.emit("Min", indices, constant(high, "uint32")), "int32")
    return clip(net, indices, low, high)


@lower(*_ALONG_AN_AXIS)
def _(net: Net, node: Node, x: Tensor, indices: Tensor, *updates: Tensor) -> Tensor:
    axis = node.options.axis
    indices = _clamped(net, indices, node.inputs[0].shape[axis])
    return net.emit(_ALONG_AN_AXIS[node.operator], x, indices, *updates, axis=axis)


@lower(*_BY_COORDINATES)
def _(net: Net, node: Node, x: Tensor, indices: Tensor, *updates: Tensor) -> Tensor:
    indices = _clamped(net, indices, node.inputs[0].shape[: node.inputs[1].shape[-1]])
    wide = net.cast(indices, "int64") if indices.constant is None else constant(indices.constant)
    return net.emit(_BY_COORDINATES[node.operator], x, wide, *updates)
