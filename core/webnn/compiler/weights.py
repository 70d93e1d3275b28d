"""Weights that the graph computes from constants, as by dequantizing, are computed once instead."""

from dataclasses import replace

import numpy as np

from webnn import ops
from webnn._machine import require_memory
from webnn._model import Node, Value, needed_nodes
from webnn._reference import ReferenceExecutable
from webnn.backend import Subgraph

_WEIGHTED = (ops.matmul, ops.gemm, ops.conv2d, ops.conv_transpose2d)


def with_constant_weights(subgraph: Subgraph) -> list[Node]:
    varying = set(subgraph.inputs)
    for node in subgraph.nodes:
        if not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
    readers = {n: n.inputs[1] for n in subgraph.nodes if n.operator in _WEIGHTED}
    readers = {
        node: weight
        for node, weight in readers.items()
        if node.output in varying and weight not in varying and weight.constant is None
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
