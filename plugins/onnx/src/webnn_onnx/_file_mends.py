"""Rewrites that make a file right on ONNX Runtime as it comes, whose optimiser we cannot set."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from webnn import ops
from webnn.backend import FLOATS, Node, Subgraph, Value, decompose
from webnn.backend.mending import (
    Mend,
    centre_normalizations,
    keep_nan,
    split_long_sums,
)
from webnn_onnx._faults import MISHANDLING_NAN, TAILS, has_finite_slope

_CONVOLUTIONS = (ops.conv2d, ops.conv_transpose2d)
_PRODUCTS = (*_CONVOLUTIONS, ops.matmul, ops.gemm)
# The optimiser drops these, or moves a quantization across them.
_TRANSPARENT = (
    ops.identity, ops.reshape, ops.transpose, ops.slice, ops.cast, ops.expand, ops.max_pool2d,
)  # fmt: skip


class _Neighbours:
    """Who writes and who reads a value, as the optimiser sees it."""

    def __init__(self, subgraph: Subgraph) -> None:
        self._writers: dict[Value, Node] = {}
        self._readers: dict[Node, list[Node]] = defaultdict(list)
        for node in subgraph.nodes:
            if node.operator not in _TRANSPARENT:
                self._writers.update(dict.fromkeys(node.outputs, node))
                for writer in filter(None, map(self._writers.get, node.inputs)):
                    self._readers[writer].append(node)
            elif node.inputs[0] in self._writers:
                self._writers[node.output] = self._writers[node.inputs[0]]

    def comes_from(self, value: Value, *operators: ops.Operator) -> bool:
        return value in self._writers and self._writers[value].operator in operators

    def products_of(self, node: Node) -> Iterator[Node]:
        return (reader for reader in self._readers[node] if reader.operator in _PRODUCTS)


def _is_spoiled(node: Node, neighbours: _Neighbours) -> bool:
    """Whether its pieces are right where the node's kernel, or the optimiser, is not."""
    match node.operator:
        case ops.batch_normalization:  # into a convolution it is folded, here as everywhere
            return not neighbours.comes_from(node.inputs[0], *_CONVOLUTIONS)
        case ops.elu:
            return True
        case ops.prelu:
            return not has_finite_slope(node)
        case ops.quantize_linear:  # it would merge two quantizations into one
            return neighbours.comes_from(node.inputs[0], ops.dequantize_linear)
        case ops.dequantize_linear:  # it would quantize the other factor too
            factors = (x for each in neighbours.products_of(node) for x in each.inputs[:2])
            return not all(neighbours.comes_from(x, ops.dequantize_linear) for x in factors)
    return False


def _spoiled_in_pieces(subgraph: Subgraph) -> Callable[[Node], list[Node] | None]:
    neighbours = _Neighbours(subgraph)

    def pieces(node: Node) -> list[Node] | None:
        is_float = node.operator is ops.quantize_linear or node.output.data_type in FLOATS
        return decompose(node) if is_float and _is_spoiled(node, neighbours) else None

    return pieces


FILE_MENDS = (
    Mend(_spoiled_in_pieces),
    split_long_sums,
    centre_normalizations(ops.layer_normalization, ops.instance_normalization),
    *TAILS,
    keep_nan(*MISHANDLING_NAN),
)
