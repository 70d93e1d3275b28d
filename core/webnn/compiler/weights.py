"""Weights that are prepared once, when a graph is compiled."""

import math
import mmap
import sys
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from webnn import ops
from webnn._machine import require_memory
from webnn._model import Node, Value, needed_nodes
from webnn._reference import ReferenceExecutable
from webnn.backend import Array, Shape, Subgraph
from webnn.compiler.views import Storage, View

_WEIGHTED = (ops.matmul, ops.gemm, ops.conv2d, ops.conv_transpose2d)


def release_pages(array: Array) -> None:
    """If the array is mapped from a file, let its pages go. They come back when they are read."""
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    if sys.platform == "linux" and isinstance(owner, mmap.mmap):
        whole = np.frombuffer(owner, np.uint8)
        if not whole.flags.writeable:
            start = array.ctypes.data - whole.ctypes.data
            slack = start % mmap.PAGESIZE
            owner.madvise(mmap.MADV_DONTNEED, start - slack, array.nbytes + slack)


class Weights:
    """The constants that one graph's kernels want beside the model's. Equal ones are made once."""

    def __init__(self) -> None:
        self._made: dict[tuple[View | None, Shape], Storage] = {}

    def derived(
        self, source: View, shape: Shape, data_type: str, fill: Callable[[Array], None]
    ) -> View:
        """What `fill` makes from `source` in an array of zeros, when the graph is linked."""

        def fill_flat(flat: Array) -> None:
            fill(flat.reshape(shape))
            assert source.storage.data is not None
            release_pages(source.storage.data)

        made = Storage(math.prod(shape), data_type, fill=fill_flat)
        return View.of(self._made.setdefault((source, shape), made), shape)

    def zeros(self, size: int) -> View:
        made = Storage(size, "float32", fill=lambda _: None)
        return View.of(self._made.setdefault((None, (size,)), made), (size,))


def with_constant_weights(subgraph: Subgraph) -> list[Node]:
    """The nodes, with weights that they compute from constants, as by dequantizing, computed."""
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
