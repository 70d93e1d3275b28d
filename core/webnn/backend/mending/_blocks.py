"""Forms of reductions, pools, products and convolutions that add in short runs."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from webnn import ops
from webnn._model import Node
from webnn._protocol.geometry import window
from webnn._types import MAX_ELEMENTS, MAX_RANK, Shape
from webnn._types.dim import Dim, bounds, ceil_div, is_fixed, is_natural
from webnn.ops._definition import reordered, replaced
from webnn.ops._idioms import along, narrowed, padded, relaid, reshaped
from webnn.ops._window import WindowAxis

if TYPE_CHECKING:
    from webnn import GraphBuilder, Operand

# However its roundings fall, a float32 sum of this many terms of one sign is right to 1e-4.
LONGEST_SUM = 4096
_BLOCK = 256
_MOST_TAPS = 1024  # of one channel. They may be all alike, as in a pool, and then drift the most.
_PRODUCT_BLOCK = 1024  # longer, since each block has a whole matrix for its result
_MOST_PARTS = 64


def _cut(size: int, longest: int) -> tuple[int, int]:
    """A count and a length of blocks that cover `size`, exactly if that leaves them long."""
    if isinstance(size, Dim):  # the bound on the count shows when there is no more to cut
        most = ceil_div(int(min(bounds(size)[1], MAX_ELEMENTS)), longest)
        return Dim.min(ceil_div(size, longest), most), Dim.min(size, longest)
    exact = (length for length in range(longest, longest // 4, -1) if size % length == 0)
    length = min(size, next(exact, longest))
    return ceil_div(size, length), length


def _in_blocks(b: GraphBuilder, x: Operand, axis: int, longest: int) -> Operand:
    """One axis as two, the blocks and their elements, filled up with zeros."""
    count, length = _cut(x.shape[axis], longest)
    if (filling := count * length - x.shape[axis]) != 0:
        zeros = [0] * len(x.shape)
        x = b.pad(x, zeros, replaced(zeros, axis, filling))
    return b.reshape(x, replaced(x.shape, axis, count, length))


def _lines(b: GraphBuilder, x: Operand, axis: int) -> Operand:
    """At rank 2 or 3, with `axis` second."""
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    return reshaped(b, x, [outer, x.shape[axis], *([inner] if inner != 1 else [])])


def _summed(b: GraphBuilder, x: Operand, axes: Shape) -> Operand:
    for axis in reversed(axes):
        lines = _lines(b, x, axis)
        while lines.shape[1] > 1:
            lines = b.reduce_sum(_in_blocks(b, lines, 1, _BLOCK), axes=[2])
        x = reshaped(b, lines, replaced(x.shape, axis, 1))
    return x


def reduce_sum(b: GraphBuilder, node: Node, x: Operand) -> Operand:
    axes = [axis for axis in node.options.axes if x.shape[axis] != 1]
    if is_fixed(x.shape[axis] for axis in axes):
        x = _summed(b, x, node.options.axes)
    elif len(axes) == 1:
        x = b.reduce_sum(_in_blocks(b, _lines(b, x, axes[0]), 1, _BLOCK), axes=[2])
        x = b.reduce_sum(x, axes=[1])
    else:
        for axis in sorted(axes, reverse=True):
            x = b.reduce_sum(x, axes=[axis], keep_dimensions=True)
    return reshaped(b, x, node.output.shape)


def cumulative_sum(b: GraphBuilder, node: Node, x: Operand) -> Operand:
    axis, backwards = node.options.axis, node.options.reversed
    blocks = _in_blocks(b, _lines(b, x, axis), 1, _BLOCK)
    within = b.cumulative_sum(blocks, 2, exclusive=node.options.exclusive, reversed=backwards)
    totals = b.reduce_sum(blocks, axes=[2], keep_dimensions=True)
    y = within + b.cumulative_sum(totals, 1, exclusive=True, reversed=backwards)
    y = b.reshape(y, [y.shape[0], y.shape[1] * y.shape[2], *y.shape[3:]])
    return b.reshape(narrowed(b, y, 1, 0, x.shape[axis]), x.shape)


def _one_way(side: int, axis: WindowAxis) -> dict[str, Any]:
    """The options of a window that slides along only the height (0) or the width (1)."""
    return {
        "strides": replaced((1, 1), side, axis.stride),
        "dilations": replaced((1, 1), side, axis.dilation),
        "padding": (0, 0) * side + (axis.before, axis.after) + (0, 0) * (1 - side),
    }


def _pooled_one_way(
    b: GraphBuilder, x: Operand, side: int, axis: WindowAxis, is_mean: bool
) -> Operand:
    """The sum or the mean of each window along one side of an NCHW image."""
    taps, options = replaced((1, 1), side, axis.taps), _one_way(side, axis)
    is_whole = (axis.taps, axis.before, axis.after) == (axis.size, 0, 0)
    if is_whole and isinstance(axis.size, Dim):
        reduce = b.reduce_mean if is_mean else b.reduce_sum
        return reduce(x, axes=[2 + side], keep_dimensions=True)
    coverage = axis.coverage().reshape(along(2 + side, axis.count, 4))
    if is_whole:
        total = _summed(b, x, (2 + side,))
    elif axis.taps <= LONGEST_SUM:
        mean = b.average_pool2d(x, window_dimensions=taps, **options)
        return mean if is_mean else mean * b.constant(coverage, "float32")
    else:
        planes = b.reshape(x, [x.shape[0] * x.shape[1], 1, *x.shape[2:]])
        total = b.conv2d(planes, b.constant(np.ones((1, 1, *taps), np.float32)), **options)
        total = b.reshape(total, replaced(x.shape, 2 + side, axis.count))
    return total / b.constant(coverage, "float32") if is_mean else total


def pool(b: GraphBuilder, node: Node, x: Operand) -> Operand:
    """Along the rows, and then along the columns."""
    is_mean, layout = node.operator is ops.average_pool2d, node.options.layout
    x = relaid(b, x if is_mean else x * x, layout, "nchw")
    for side in (1, 0):
        x = _pooled_one_way(b, x, side, window(node)[side], is_mean)
    return relaid(b, x if is_mean else b.sqrt(x), "nchw", layout)


def _parts(size: int, terms_each: int, most_terms: int = LONGEST_SUM) -> Iterator[tuple[int, int]]:
    """The start and length of runs of `size` items. Very many take several rounds of cutting."""
    length = max(most_terms // terms_each, ceil_div(size, _MOST_PARTS))
    count = ceil_div(size, length)
    for index in range(count):
        start, stop = size * index // count, size * (index + 1) // count
        yield start, stop - start


def _added(terms: list[Operand]) -> Operand:
    half = len(terms) // 2
    return _added(terms[:half]) + _added(terms[half:]) if half else terms[0]


def matmul(b: GraphBuilder, node: Node, x: Operand, y: Operand) -> Operand:
    depth = x.shape[-1]
    x_axis, y_axis = len(x.shape) - 1, len(y.shape) - 2
    # One batched product needs another axis, and room for every block's result at once.
    room = node.inputs[0].size + node.inputs[1].size
    needed = node.output.size * depth // _PRODUCT_BLOCK
    fits = isinstance(depth, Dim) or is_natural(room - needed)
    if node.output.rank == MAX_RANK or not fits:
        parts = _parts(depth, 1)
        return _added([narrowed(b, x, x_axis, *p) @ narrowed(b, y, y_axis, *p) for p in parts])
    x = _in_blocks(b, x, x_axis, _PRODUCT_BLOCK)
    x = b.transpose(x, permutation=[*range(x_axis - 1), x_axis, x_axis - 1, x_axis + 1])
    products = x @ _in_blocks(b, y, y_axis, _PRODUCT_BLOCK)
    if isinstance(depth, Dim):
        return b.reduce_sum(products, axes=[node.output.rank - 2])
    return b.reshape(_summed(b, products, (node.output.rank - 2,)), node.output.shape)


def _of_each_group(b: GraphBuilder, x: Operand, axis: int, groups: int, *part: int) -> Operand:
    """The same run of channels from each group."""
    if groups == 1:
        return narrowed(b, x, axis, *part)
    grouped = b.reshape(x, replaced(x.shape, axis, groups, x.shape[axis] // groups))
    run = narrowed(b, grouped, axis + 1, *part)
    return b.reshape(run, replaced(x.shape, axis, groups * run.shape[axis + 1]))


def _by_channels(b: GraphBuilder, node: Node, x: Operand, filter: Operand) -> Iterator[Operand]:
    options, groups = node.options, node.options.groups
    x_axis, filter_axis = options.input_layout.index("c"), options.filter_layout.index("i")
    filter_groups = groups if node.operator is ops.conv_transpose2d else 1
    taps = math.prod(axis.taps for axis in window(node))
    for part in _parts(x.shape[x_axis] // groups, min(taps, LONGEST_SUM)):
        channels = _of_each_group(b, x, x_axis, groups, *part)
        weights = _of_each_group(b, filter, filter_axis, filter_groups, *part)
        yield getattr(b, node.operator.name)(channels, weights, **options)


def _by_taps(b: GraphBuilder, node: Node, x: Operand, filter: Operand) -> Iterator[Operand]:
    options, axes = node.options, window(node)
    side = 0 if axes[0].taps > 1 else 1
    slide, letter = axes[side], "hw"[side]
    x_axis, filter_axis = options.input_layout.index(letter), options.filter_layout.index(letter)
    x = padded(b, x, x_axis, slide.before, slide.after)
    padding = list(options.padding)
    padding[2 * side : 2 * side + 2] = 0, 0
    for start, length in _parts(slide.taps, axes[1 - side].taps, _MOST_TAPS):
        reach = (slide.count - 1) * slide.stride + (length - 1) * slide.dilation + 1
        strip = narrowed(b, x, x_axis, start * slide.dilation, reach)
        weights = narrowed(b, filter, filter_axis, start, length)
        yield b.conv2d(strip, weights, **{**options, "padding": padding})


def group_channels(node: Node) -> int:
    """How many of a convolution's input channels go into one result."""
    (channels,) = reordered(node.inputs[0].shape, node.options.input_layout, "c")
    count: int = channels // node.options.groups
    return count


def convolution(
    b: GraphBuilder, node: Node, x: Operand, filter: Operand, bias: Operand | None
) -> Operand:
    parts = _by_channels if group_channels(node) > 1 else _by_taps
    y = _added(list(parts(b, node, x, filter)))
    if bias is None:
        return y
    return y + b.reshape(bias, along(node.options.input_layout.index("c"), bias.shape[0], 4))
