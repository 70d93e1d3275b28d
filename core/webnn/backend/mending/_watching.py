"""A quick executable for usual numbers, and a careful one for the calls that bring others."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from webnn import ops
from webnn._model import Node, Value
from webnn._passes.rewriter import make_node
from webnn._protocol.backend import Executable
from webnn._protocol.lowering import Objection
from webnn._protocol.subgraph import Subgraph
from webnn._types import Array
from webnn.backend.mending._magnitudes import magnitude
from webnn.backend.mending._rewriting import Compile, Sizes, accepted


def _with_totals(
    subgraph: Subgraph, watched: Iterable[Value], check: Objection, reduce: ops.Operator
) -> Subgraph:
    """With further outputs, which hold one reduction of each watched tensor."""
    nodes, totals, pending = list[Node](), defaultdict[int, list[Value]](list), set(watched)
    for node in subgraph.nodes:
        for x in node.inputs:
            if x not in pending:
                continue
            pending.remove(x)
            if x.data_type != "float32":
                nodes.append(make_node(ops.cast, [x], node.label, data_type="float32"))
            wide = x if x.data_type == "float32" else nodes[-1].output
            total = make_node(reduce, [wide], node.label, axes=None, keep_dimensions=True)
            nodes += accepted([total], check)
            totals[x.rank].append(total.output)
        nodes.append(node)
    joins = [make_node(ops.concat, alike, "", axis=0) for alike in totals.values()]
    outputs = *subgraph.outputs, *(join.output for join in joins)
    return replace(subgraph, nodes=(*nodes, *joins), outputs=outputs)


@dataclass(frozen=True)
class Watch:
    """The numbers are usual if each of these is below `limit` in magnitude.

    They are the elements of the subgraph's `inputs`, and what `reduce` makes of each of `tensors`.
    """

    inputs: Sequence[Value]
    tensors: Sequence[Value]
    reduce: ops.Operator
    limit: float


@dataclass
class _Watched(Executable):
    quick: Executable
    careful: Callable[[], Executable]
    checked_inputs: Sequence[int]
    totals: Sequence[Value]
    limit: float

    def __post_init__(self) -> None:
        self.reentrant = self.quick.reentrant

    def at(self, sizes: Sizes) -> Executable:
        return replace(self, quick=self.quick.at(sizes), careful=lambda: self.careful().at(sizes))

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        if all(magnitude(inputs[index]) < self.limit for index in self.checked_inputs):
            totals = [np.empty(value.shape, np.float32) for value in self.totals]
            self.quick.run(inputs, [*outputs, *totals])
            if all(float(abs(each).max()) < self.limit for each in totals):
                return
        self.careful().run(inputs, outputs)


def compile_watched(
    quick: Subgraph,
    watch: Watch,
    check: Objection,
    compile: Compile,
    careful: Callable[[], Executable],
) -> Executable:
    """`careful` is called once, at the first call whose numbers are not usual."""
    watched = _with_totals(quick, watch.tensors, check, watch.reduce)
    checked = [quick.inputs.index(x) for x in watch.inputs]
    totals = watched.outputs[len(quick.outputs) :]
    return _Watched(compile(watched), functools.cache(careful), checked, totals, watch.limit)
