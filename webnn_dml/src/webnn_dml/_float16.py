"""float16 on an adapter that truncates it, as Direct3D allows. There an overflow gives 65504."""

import math
from dataclasses import replace

import numpy as np

from webnn import ops
from webnn.backend import Node, Options, Subgraph, Value
from webnn_onnx.runtime import Net, Tensor, constant

_OVERFLOW = 65520  # the least number that rounds to infinity
_LEAST_NORMAL = 2.0**-14


def rounded(net: Net, x: Tensor) -> Tensor:
    """A float32 tensor as the nearest float16, however the adapter converts."""

    def apply(op_type: str, y: Tensor, number: float) -> Tensor:
        return net.emit(op_type, y, constant(number, "float32"))

    spread = apply("Mul", x, 2**13 + 1)  # Veltkamp's split, which keeps 11 bits
    normal = net.emit("Sub", spread, net.emit("Sub", spread, x))
    subnormal = apply("Sub", apply("Add", x, 0.75), 0.75)  # float32 has their spacing near 0.75
    size = net.emit("Abs", x)
    finite = net.where(net.compare("Less", size, _LEAST_NORMAL), subnormal, normal)
    is_large = net.compare("GreaterOrEqual", size, _OVERFLOW)
    return net.cast(net.where(is_large, apply("Mul", x, math.inf), finite), "float16")


def _cast(x: Value, y: Value, label: str) -> Node:
    return Node(ops.cast, (x,), Options({"data_type": y.data_type}), (y,), label)


def _computes_in_float16(node: Node) -> bool:
    values = (*node.inputs, *node.outputs)
    return node.operator is not ops.cast and any(x.data_type == "float16" for x in values)


def has_float16_nodes(subgraph: Subgraph) -> bool:
    return any(map(_computes_in_float16, subgraph.nodes))


def in_float32(subgraph: Subgraph) -> Subgraph:
    """The subgraph with float16 only at its ports and its casts."""
    nodes: list[Node] = []
    wide: dict[Value | None, Value] = {}

    def widened(x: Value, label: str) -> Value:
        if x.data_type == "float16" and x not in wide:
            if x.constant is None:
                wide[x] = Value(x.shape, "float32")
                nodes.append(_cast(x, wide[x], label))
            else:
                wide[x] = Value.of(x.constant.astype(np.float32))
        return wide.get(x, x)

    for node in subgraph.nodes:
        if not _computes_in_float16(node):
            nodes.append(node)
            continue
        operands = tuple(x and widened(x, node.label) for x in node.operands)
        halves = [y for y in node.outputs if y.data_type == "float16"]
        wide.update((y, Value(y.shape, "float32")) for y in halves)
        outputs = tuple(wide.get(y, y) for y in node.outputs)
        nodes.append(replace(node, operands=operands, outputs=outputs))
        nodes += (_cast(wide[y], y, node.label) for y in halves)  # dropped if nothing reads them
    return replace(subgraph, nodes=tuple(nodes))
