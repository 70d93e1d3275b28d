"""Weights that a subgraph computes from constants, as by dequantizing, are computed once."""

from dataclasses import replace

import numpy as np

from webnn import ops
from webnn._model import Node, Value, needed_nodes
from webnn._protocol.subgraph import Subgraph
from webnn._reference import ReferenceExecutable
from webnn._system.machine import require_memory
from webnn.compiler.scheduling.layout import VIEW_OPERATORS

_WEIGHTED = (ops.matmul, ops.gemm, ops.conv2d, ops.conv_transpose2d)


def with_constant_weights(subgraph: Subgraph) -> list[Node]:
    varying, computed = set(subgraph.inputs), set[Value]()
    for node in subgraph.nodes:
        is_fixed = all(value.is_fixed for value in node.outputs)
        if not is_fixed or not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
        elif node.operator not in VIEW_OPERATORS or node.inputs[0] in computed:
            computed.update(node.outputs)
    readers = {
        node: node.inputs[1]
        for node in subgraph.nodes
        if node.operator in _WEIGHTED and node.output in varying and node.inputs[1] in computed
    }
    if not readers:
        return list(subgraph.nodes)
    weights = tuple(dict.fromkeys(readers.values()))
    require_memory(sum(value.nbytes for value in weights), "computing the weights")
    arrays = [np.empty(value.shape, value.dtype) for value in weights]
    recipe = Subgraph((), weights, tuple(needed_nodes(subgraph.nodes, weights)))
    ReferenceExecutable(recipe).run([], arrays)
    known = dict(zip(weights, map(Value.of, arrays)))
    nodes = [
        replace(n, operands=(n.operands[0], known[readers[n]], *n.operands[2:]))
        if n in readers
        else n
        for n in subgraph.nodes
    ]
    return needed_nodes(nodes, subgraph.outputs)
