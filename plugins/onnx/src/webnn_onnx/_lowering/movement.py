"""Rearranging, gathering and scattering."""

import numpy as np

from webnn import ops
from webnn.backend import FLOATS, Dim, Node, Shape, is_fixed
from webnn_onnx._lowering.checks import unguarded
from webnn_onnx._lowering.integers import clip, extreme
from webnn_onnx._lowering.net import Net, lower
from webnn_onnx._lowering.tensor import Tensor, constant

_PAST_THE_END = 2**63 - 1
_PAD_MODES = {"constant": "constant", "edge": "edge", "reflection": "reflect"}
_ALONG_AN_AXIS = {
    ops.gather: "Gather",
    ops.gather_elements: "GatherElements",
    ops.scatter_elements: "ScatterElements",
}
_BY_COORDINATES = {ops.gather_nd: "GatherND", ops.scatter_nd: "ScatterND"}

lower(ops.identity)(lambda net, node, x: x)
lower(ops.reshape)(lambda net, node, x: net.reshape(x, node.output.shape, node.inputs[0].shape))
lower(ops.transpose)(lambda net, node, x: net.transpose(x, node.options.permutation))
lower(ops.concat)(lambda net, node, *parts: net.emit("Concat", *parts, axis=node.options.axis))


@lower(ops.expand)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    shape, source = node.output.shape, node.inputs[0].shape
    pairs = zip(shape, (1,) * (len(shape) - len(source)) + source)
    sizes = tuple(1 if isinstance(new, Dim) and new == old else new for new, old in pairs)
    return net.emit("Expand", x, net.sizes.vector(sizes))


@lower(ops.range)
def _(net: Net, node: Node) -> Tensor:
    options = node.options
    if node.output.shape == (1,):
        return net.cast(net.sizes.vector((options.start,)), "int32")
    limits = map(net.sizes.scalar, (options.start, options.limit, options.delta))
    return net.cast(net.emit("Range", *limits), "int32")


def _end(position: int, size: int) -> int:
    """Where a slice stops, without a formula if it runs to the end or nearly so."""
    if isinstance(position, Dim) and not isinstance(position - size, Dim):
        return position - size or _PAST_THE_END
    return position


@lower(ops.slice)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    options, shape = node.options, node.inputs[0].shape
    cuts = [
        (start, _end(start + size, shape[axis]), axis, step)
        for axis, (start, size, step) in enumerate(
            zip(options.starts, options.sizes, options.strides)
        )
        if node.output.shape[axis] != shape[axis]
    ]
    return net.emit("Slice", x, *map(net.sizes.vector, zip(*cuts))) if cuts else x


@lower(ops.reverse)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    ends = [-_PAST_THE_END if isinstance(size, Dim) else -size - 1 for size in node.output.shape]
    cuts = [(-1, ends[axis], axis, -1) for axis in node.options.axes]
    return net.emit("Slice", x, *map(constant, zip(*cuts))) if cuts else x


@lower(ops.split)
def _(net: Net, node: Node, x: Tensor) -> list[Tensor]:
    sizes = node.options.splits
    results = [x.data_type] * len(sizes)
    return net.emit_many("Split", [x, net.sizes.vector(sizes)], results, axis=node.options.axis)


@lower(ops.pad)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    options = node.options
    amounts = options.beginning_padding + options.ending_padding
    if set(amounts) <= {0}:
        return x
    value = constant(options.value, x.data_type) if options.mode == "constant" else None
    return net.emit("Pad", x, net.sizes.vector(amounts), value, mode=_PAD_MODES[options.mode])


@lower(ops.tile)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    counts = node.options.repetitions
    return net.emit("Tile", x, net.sizes.vector(counts)) if counts else x


@lower(ops.triangular, data_types=(*FLOATS, "int64"))
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    diagonal = net.sizes.scalar(node.options.diagonal)
    return net.emit("Trilu", x, diagonal, upper=int(node.options.upper))


def _clamped_to_free_sizes(net: Net, indices: Tensor, sizes: int | Shape) -> Tensor:
    if indices.constant is not None:
        if np.isin(indices.constant, (0, -1)).all():
            return constant(indices.constant)
        indices = constant(indices.constant)
    if isinstance(sizes, tuple):
        ends = map(net.sizes.vector, zip(*((-size, size - 1) for size in sizes)))
    else:
        ends = map(net.sizes.scalar, (-sizes, sizes - 1))
    low, high = ends
    return extreme(net, "Min", extreme(net, "Max", net.cast(indices, "int64"), low), high)


def _clamped(net: Net, indices: Tensor, sizes: int | Shape) -> Tensor:
    """Signed indices in [-size, size - 1]. WebNN clamps where ONNX makes it an error.

    They keep their width, since 64-bit arithmetic is slow or absent on many GPUs.
    """
    limits = sizes if isinstance(sizes, tuple) else (sizes,)
    if (indices, limits) in net.checked:
        indices = unguarded(net, indices)
        return net.cast(indices, "int64") if indices.data_type == "uint32" else indices
    if not is_fixed(limits):
        return _clamped_to_free_sizes(net, indices, sizes)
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
