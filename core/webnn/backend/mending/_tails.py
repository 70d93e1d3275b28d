"""Activations whose small results keep their digits, where a kernel's error is absolute."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from webnn import ops
from webnn._model import Node, Value
from webnn._protocol.subgraph import Subgraph
from webnn.backend._pieces import decompose
from webnn.backend.mending._integers import QUANTIZED_PRODUCTS
from webnn.backend.mending._rewriting import Form, Mend, spelled

if TYPE_CHECKING:
    from webnn import GraphBuilder, Operand

# A least-squares fit of the normal tail over t * exp(-x * x / 2), in t = 4 / (4 + |x|), from the
# highest power down. Its relative error is under 3e-7 for |x| up to 13.
_NORMAL_TAIL = (
    0.0297277843, -0.172991719, 0.339479558, -0.257522519, 0.239180366, 0.016169344, 0.10827376,
    0.0978438071, 0.0998395826,
)  # fmt: skip
# Taylor's series of erf(x) / x, in x * x.
_SMALL_ERF = [
    2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(6, -1, -1)
]

_PRODUCTS = {ops.matmul, ops.gemm, ops.conv2d, ops.conv_transpose2d, *QUANTIZED_PRODUCTS}
# What stands between a layer's product, its activation and the next layer's product.
_LINKS = {
    ops.add, ops.sub, ops.mul, ops.cast, ops.identity, ops.reshape, ops.transpose, ops.concat,
    ops.split, ops.slice, ops.pad, ops.resample2d, ops.average_pool2d, ops.max_pool2d,
    ops.reduce_mean, ops.quantize_linear, ops.dequantize_linear, ops.dynamic_quantize,
}  # fmt: skip


def _polynomial(x: Operand, coefficients: Sequence[float]) -> Operand:
    y = x * coefficients[0]
    for coefficient in coefficients[1:-1]:
        y = (y + coefficient) * x
    return y + coefficients[-1]


def _gelu(b: GraphBuilder, node: Node, x: Operand) -> Operand:
    size = b.min(b.abs(x), 15)  # from here on the tail rounds to 0
    # exp would magnify the rounding of a square. That of a number with few bits is exact.
    coarse = b.floor(size * 64) * (1 / 64)
    rest = b.exp((coarse - size) * (coarse + size) * 0.5)
    t = 4 / (size + 4)
    tail = _polynomial(t, _NORMAL_TAIL) * t * rest * size * b.exp(coarse * coarse * -0.5)
    return b.relu(x) - tail


def _sigmoid(b: GraphBuilder, node: Node, x: Operand) -> Operand:
    """Neither exponential can overflow."""
    return b.exp(b.min(x, 0)) / (b.exp(-b.abs(x)) + 1)


def _tanh(b: GraphBuilder, node: Node, x: Operand) -> Operand:
    return b.where(b.lesser(b.abs(x), 1e-4), x, b.tanh(x))


def _tanh_by_fraction(b: GraphBuilder, node: Node, x: Operand) -> Operand:
    """Lambert's continued fraction, cut after five terms."""
    square = x * x
    small = x * (_polynomial(square, (1, 105, 945)) / _polynomial(square, (15, 420, 945)))
    return b.where(b.lesser(b.abs(x), 0.75), small, b.tanh(x))


def _erf(b: GraphBuilder, node: Node, x: Operand) -> Operand:
    return b.where(b.lesser(b.abs(x), 0.5), x * _polynomial(x * x, _SMALL_ERF), b.erf(x))


def _hard_swish(b: GraphBuilder, node: Node, x: Operand) -> Operand:
    """Kernels take x / 6 + 1 / 2, which cancels near -3."""
    return b.where(b.lesser(b.abs(x + 2.5), 0.5), (x + 3) * x * (1 / 6), b.hard_swish(x))


_FORMS: dict[ops.Operator, Form] = {
    ops.gelu: _gelu,
    ops.sigmoid: _sigmoid,
    ops.tanh: _tanh,
    ops.erf: _erf,
    ops.hard_swish: _hard_swish,
}


def between_products(subgraph: Subgraph) -> set[Node]:
    """The nodes that read a product's result, and whose own results only go into products."""
    produced: set[Value] = set()
    for node in subgraph.nodes:
        if node.operator in _PRODUCTS or (
            node.operator in _LINKS and not produced.isdisjoint(node.inputs)
        ):
            produced.update(node.outputs)
    seen = set(subgraph.outputs)
    for node in reversed(subgraph.nodes):
        is_unseen_link = node.operator in _LINKS and seen.isdisjoint(node.outputs)
        if node.operator not in _PRODUCTS and not is_unseen_link:
            seen.update(node.inputs)
    readers = (node for node in subgraph.nodes if not produced.isdisjoint(node.inputs[:1]))
    return {node for node in readers if node.output not in seen}


def attention_weights(subgraph: Subgraph) -> set[Node]:
    """The softmaxes whose rows are only summed over, by matrix products."""
    seen = set(subgraph.outputs)
    for node in subgraph.nodes:
        seen.update(node.inputs[1:] if node.operator is ops.matmul else node.inputs)
    softmaxes = (node for node in subgraph.nodes if node.operator is ops.softmax)
    along_rows = (node for node in softmaxes if node.options.axis == node.output.rank - 1)
    return {node for node in along_rows if node.output not in seen}


def keep_tails(*operators: ops.Operator, tanh_cancels: bool = False) -> Mend:
    """Replace these activations on float32, with a form from here or else their decomposition.

    One between two products keeps its kernel, which is several times faster. Its error is as
    small as the rounding of a term near 1 in the sum that it goes into. `tanh_cancels` is for a
    kernel that subtracts two exponentials, and so loses digits well before its result is tiny.
    """
    forms = _FORMS | {ops.tanh: _tanh_by_fraction} if tanh_cancels else _FORMS

    def mender(subgraph: Subgraph) -> Callable[[Node], list[Node] | None]:
        hidden = between_products(subgraph) | attention_weights(subgraph)

        def pieces(node: Node) -> list[Node] | None:
            operator = node.operator
            if operator not in operators or node.output.data_type != "float32" or node in hidden:
                return None
            return spelled(node, forms[operator]) if operator in forms else decompose(node)

        return pieces

    return Mend(mender)
