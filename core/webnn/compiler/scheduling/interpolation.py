"""Rows that are gathered, weighted and reduced, as one step that stores none of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from webnn import ops
from webnn._model import Node, Value
from webnn.compiler.scheduling.epilogue import Epilogue
from webnn.compiler.scheduling.fusion import Group
from webnn.compiler.scheduling.steps import Index, Map, copy
from webnn.compiler.scheduling.views import View


@dataclass(frozen=True)
class Interpolation:
    """`kind` is "sum" or "max", over the taps. The epilogue is [point, column]."""

    kind: str
    table: View  # [row, column]
    index: Index  # [tap, point]
    weights: View  # [tap, point]
    epilogue: Epilogue


def operands(group: Group) -> tuple[Value, Value, Value] | None:
    """The table, the indices and the weights, if the group does nothing but weight rows."""
    gather = group.anchor
    if not gather or gather.operator is not ops.gather or gather.options.axis != 0:
        return None
    if [node.operator for node in group.elementwise] != [ops.mul]:
        return None
    (table, indices), (rows, weights) = gather.inputs, group.elementwise[0].inputs
    is_plain = table.rank == indices.rank == 2 and table.data_type == "float32"
    if is_plain and rows is gather.output and rows is not weights:
        return (table, indices, weights) if weights.shape == (*indices.shape, 1) else None
    return None


def absorbed(items: Sequence[Group | Node], outputs: Collection[Value]) -> dict[Value, Group]:
    """The groups of weighted rows that only a reduction over their taps reads, by their results."""
    groups = [item for item in items if isinstance(item, Group)]
    weighted = {group.output: group for group in groups if operands(group)}
    nodes = [n for item in items for n in (item.nodes if isinstance(item, Group) else [item])]
    reads = Counter([*outputs, *(value for node in nodes for value in node.inputs)])
    return {
        x: weighted[x]
        for node in nodes
        if node.operator in (ops.reduce_sum, ops.reduce_max)
        and (x := node.inputs[0]) in weighted
        and (reads[x], node.options.axes, node.output.rank) == (1, (0,), 2)
    }


def steps(
    reduction: Node, table: View, indices: View, weights: View, epilogue: Epilogue
) -> list[Map | Interpolation]:
    copies = []
    if table.shape[1] != 1 and table.strides[1] != 1:  # each row should lie in one piece
        dense = View.temporary(table.shape, "float32")
        copies.append(copy(table, dense))
        table = dense
    kind = reduction.operator.name.removeprefix("reduce_")
    index = Index(indices, table.shape[0], table.strides[0])
    return [*copies, Interpolation(kind, table, index, weights.permuted((0, 1)), epilogue)]
