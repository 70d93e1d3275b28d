"""Operators that rearrange or pick elements."""

import math
from collections.abc import Sequence

import numpy as np

from webnn import ops
from webnn.backend import FLOATS, Node
from webnn_coreml._lowering.elementwise import binary, select
from webnn_coreml._lowering.net import Net, Tensor, constant, lower, scalar

_PAD_MODES = {"constant": "constant", "edge": "replicate", "reflection": "reflect"}


@lower(ops.identity, ops.reshape)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    return net.reshape(x, node.output.shape)


@lower(ops.expand)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    return net.expand(x, node.output.shape)


@lower(ops.transpose)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    return net.transpose(x, node.options.permutation)


@lower(ops.tile)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    if node.output.shape == node.inputs[0].shape:
        return x
    return net.apply("tile", x, node.output.shape, reps=list(node.options.repetitions))


@lower(ops.reverse)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    return net.apply("reverse", x, axes=list(node.options.axes)) if node.options.axes else x


@lower(ops.slice)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    if node.output.shape == node.inputs[0].shape:
        return x
    starts, strides = list(node.options.starts), list(node.options.strides)
    ends = [start + size for start, size in zip(starts, node.options.sizes)]
    return net.apply("slice_by_index", x, node.output.shape, begin=starts, end=ends, stride=strides)


@lower(ops.concat)
def _(net: Net, node: Node, *operands: Tensor) -> Tensor:
    if len(operands) == 1:
        return operands[0]
    parts, order = net.untransposed(operands)
    shape = _beneath(node.output.shape, order)
    y = net.emit("concat", shape, parts[0].data_type, values=parts, axis=order[node.options.axis])
    return net.transpose(y, order)


@lower(ops.split)
def _(net: Net, node: Node, x: Tensor) -> list[Tensor]:
    if len(node.outputs) == 1:
        return [x]
    parts = [Tensor(y.shape, x.data_type) for y in node.outputs]
    options = node.options
    net.emit_many("split", parts, x=x, split_sizes=list(options.splits), axis=options.axis)
    return parts


def _beneath(per_axis: Sequence[int], order: Sequence[int]) -> list[int]:
    """A number for each axis, as they stood before the transpose `order`."""
    return [number for _, number in sorted(zip(order, per_axis))]


def padded(
    net: Net,
    x: Tensor,
    before: Sequence[int],
    after: Sequence[int],
    mode: str = "constant",
    value: float = 0,
) -> Tensor:
    """Pad the last `len(before)` axes."""
    if not any((*before, *after)):
        return x
    kept = len(x.shape) - len(before)
    shape = (*x.shape[:kept], *map(sum, zip(before, x.shape[kept:], after)))
    amounts = [amount for pair in zip(before, after) for amount in pair]
    return net.apply("pad", x, shape, pad=amounts, mode=mode, constant_val=scalar(value, x))


def _copies_too_much(node: Node) -> str | None:
    options, shape = node.options, node.inputs[0].shape
    amounts = list(map(max, options.beginning_padding, options.ending_padding))
    too_much = any(amounts[:-2]) or any(amount > size for amount, size in zip(amounts, shape))
    if options.mode != "constant" and too_much:
        return f"no {options.mode} padding beyond the last two axes or their sizes"
    return None


@lower(ops.pad, data_types=FLOATS, unless=_copies_too_much)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    options = node.options
    before, after = options.beginning_padding, options.ending_padding
    if options.mode != "constant":
        return padded(net, x, before[-2:], after[-2:], _PAD_MODES[options.mode])
    (x,), order = net.untransposed([x])
    y = padded(net, x, _beneath(before, order), _beneath(after, order), value=options.value)
    return net.transpose(y, order)


def _positions(net: Net, indices: Tensor, sizes: Sequence[int]) -> Tensor:
    """Core ML leaves an index undefined unless it is in [0, size)."""
    limits = np.array(sizes)
    if indices.constant is not None:
        return constant(np.clip(indices.constant, -limits, limits - 1) % limits, "int32")
    low, high, size = (constant(each, "int32") for each in (-limits, limits - 1, limits))
    clamped = binary(net, "minimum", binary(net, "maximum", indices, low), high)
    return select(net, binary(net, "less", clamped, 0), binary(net, "add", clamped, size), clamped)


def gathered(net: Net, x: Tensor, positions: Tensor, axis: int) -> Tensor:
    """`positions` is a vector."""
    shape = (*x.shape[:axis], *positions.shape, *x.shape[axis + 1 :])
    return net.apply("gather", x, shape, indices=positions, axis=axis)


@lower(ops.gather)
def _(net: Net, node: Node, x: Tensor, indices: Tensor) -> Tensor:
    axis, flat = node.options.axis, net.reshape(indices, [math.prod(indices.shape)])
    return gathered(net, x, _positions(net, flat, [x.shape[axis]]), axis)


@lower(ops.gather_elements)
def _(net: Net, node: Node, x: Tensor, indices: Tensor) -> Tensor:
    axis = node.options.axis
    positions = _positions(net, indices, [x.shape[axis]])
    return net.apply("gather_along_axis", x, indices.shape, indices=positions, axis=axis)


@lower(ops.scatter_elements)
def _(net: Net, node: Node, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    axis = node.options.axis
    arguments = {"data": x, "indices": _positions(net, indices, [x.shape[axis]]), "axis": axis}
    return net.emit(
        "scatter_along_axis", x.shape, x.data_type, updates=updates, mode="update", **arguments
    )


def _coordinates(net: Net, x: Tensor, indices: Tensor) -> tuple[Tensor, list[int]]:
    """The indices as rows of a matrix, and the shape of the slices that these pick."""
    count, depth = math.prod(indices.shape[:-1]), indices.shape[-1]
    rows = _positions(net, net.reshape(indices, [count, depth]), x.shape[:depth])
    return rows, [count, *x.shape[depth:]]


@lower(ops.gather_nd)
def _(net: Net, node: Node, x: Tensor, indices: Tensor) -> Tensor:
    rows, shape = _coordinates(net, x, indices)
    return net.apply("gather_nd", x, shape, indices=rows)


@lower(ops.scatter_nd)
def _(net: Net, node: Node, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    rows, shape = _coordinates(net, x, indices)
    arguments = {"data": x, "indices": rows, "updates": net.reshape(updates, shape)}
    return net.emit("scatter_nd", x.shape, x.data_type, mode="update", **arguments)
