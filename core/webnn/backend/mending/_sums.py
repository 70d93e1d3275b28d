"""Finding the sums that would drift in one float32 accumulator."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from webnn import ops
from webnn._model import Node, Value
from webnn._protocol.geometry import window
from webnn._protocol.subgraph import Subgraph
from webnn._types import FLOATS, Shape
from webnn._types.dim import Dim, UnknownSize, bounds, ceil_div
from webnn.backend._pieces import decompose
from webnn.backend.mending import _blocks
from webnn.backend.mending._rewriting import Form, Mend, spelled

if TYPE_CHECKING:
    from webnn import GraphBuilder, Operand

_DEEPEST_FILTER = 512 * 3 * 3  # the deepest that is common, and only just past the longest sum
_DEEPEST_WEIGHTS = 1 << 16  # engines pack a constant matrix in blocks, and add block by block

_POOLS = (ops.average_pool2d, ops.l2_pool2d)
_REDUCTIONS = (
    ops.reduce_sum, ops.reduce_mean, ops.reduce_l1, ops.reduce_l2, ops.reduce_log_sum,
    ops.reduce_sum_square, ops.layer_normalization, ops.instance_normalization, ops.softmax,
    ops.cumulative_sum,
)  # fmt: skip
# The decomposition of any other operator leads to these.
_FORMS: dict[ops.Operator, Form] = {
    ops.reduce_sum: _blocks.reduce_sum,
    ops.cumulative_sum: _blocks.cumulative_sum,
    ops.average_pool2d: _blocks.pool,
    ops.l2_pool2d: _blocks.pool,
    ops.matmul: _blocks.matmul,
    ops.conv2d: _blocks.convolution,
    ops.conv_transpose2d: _blocks.convolution,
}


def _summed_axes(node: Node) -> Shape:
    options = node.options
    if node.operator is ops.instance_normalization:
        return options.layout.index("h"), options.layout.index("w")
    return tuple(options.axes) if "axes" in options else (options.axis,)


def _taps(node: Node) -> int:
    """How many of a window's taps can go into one result."""
    if node.operator is ops.conv_transpose2d:
        return math.prod(
            Dim.min(a.size, ceil_div(a.taps * math.gcd(a.stride, a.dilation), a.stride))
            for a in window(node)
        )
    return math.prod(axis.taps for axis in window(node))


def _lengths(node: Node) -> list[int]:
    """Of the axes that a reduction or a pool adds along."""
    if node.operator in _POOLS:
        return [axis.taps for axis in window(node)]
    if node.operator in _REDUCTIONS:
        return [node.inputs[0].shape[axis] for axis in _summed_axes(node)]
    return []


def _excess(node: Node, weights: set[Value]) -> int:
    """By how many terms the node's sums are too long."""
    operator = node.operator
    if node.output.data_type not in FLOATS:
        return 0
    if operator in (ops.conv2d, ops.conv_transpose2d):
        return _blocks.group_channels(node) * _taps(node) - _DEEPEST_FILTER
    if operator in (ops.matmul, ops.gemm):
        depth = node.inputs[0].shape[0 if node.options.get("a_transpose") else -1]
        is_packed = node.inputs[1] in weights and node.inputs[1].rank == 2
        return depth - (_DEEPEST_WEIGHTS if is_packed else _blocks.LONGEST_SUM)
    return math.prod(_lengths(node)) - _blocks.LONGEST_SUM


def _weights(subgraph: Subgraph) -> set[Value]:
    weights = set(subgraph.constants)
    for node in subgraph.nodes:
        if node.inputs and weights.issuperset(node.inputs):
            weights.update(node.outputs)
    return weights


def _may_be_positive(size: int) -> bool:
    return bounds(size)[1] > 0


def excess_terms(subgraph: Subgraph) -> list[int]:
    """Formulas, of which one is positive at just the sizes where a sum is too long."""
    weights = _weights(subgraph)
    return list(filter(_may_be_positive, {_excess(node, weights) for node in subgraph.nodes}))


def _can_wait(node: Node, excess: int) -> bool:
    """Whether the sum is short at usual sizes. One over a whole image is not, but its rows are."""
    return isinstance(excess, Dim) and sum(length != 1 for length in _lengths(node)) < 2


def _split(node: Node) -> list[Node]:
    # Only the taps are left to cut, which the plain convolution's form does.
    is_wide = node.operator is ops.conv_transpose2d and _blocks.group_channels(node) == 1
    if is_wide or node.operator not in _FORMS:
        return decompose(node)
    return spelled(node, _FORMS[node.operator])


def _splitter(subgraph: Subgraph, *, waits: bool) -> Callable[[Node], list[Node] | None]:
    weights = _weights(subgraph)

    def pieces(node: Node) -> list[Node] | None:
        excess = _excess(node, weights)
        if not _may_be_positive(excess) or (waits and _can_wait(node, excess)):
            return None
        try:
            return _split(node)
        except UnknownSize:  # it is split once its sizes are known
            return None

    return pieces


split_long_sums = Mend(functools.partial(_splitter, waits=True), repeats=True)
split_free_sums = Mend(functools.partial(_splitter, waits=False), repeats=True)


def _centred(
    b: GraphBuilder, node: Node, x: Operand, scale: Operand | None, bias: Operand | None
) -> Operand:
    x = x - b.reduce_mean(x, axes=_summed_axes(node), keep_dimensions=True)
    y: Operand = getattr(b, node.operator.name)(x, scale=scale, bias=bias, **node.options)
    return y


def centre_normalizations(*operators: ops.Operator) -> Mend:
    """Take the mean out first, so that the kernel's own mean takes out that one's rounding.

    Otherwise a flat line is left with the rounding, divided by the root of epsilon.
    """

    def pieces(node: Node) -> list[Node] | None:
        is_centred = node.operator in operators and node.output.data_type in FLOATS
        return spelled(node, _centred) if is_centred else None

    return Mend(lambda subgraph: pieces)
