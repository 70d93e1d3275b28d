"""Recognise rotary embedding, with its pairs in the two halves of the last axis or interleaved.

With x and y the first and second elements of the pairs, it is spelled in two ways:

- join(x * cos - y * sin, y * cos + x * sin).
- input * cos + join(-y, x) * sin, with tables as wide as the input. Both elements of a pair must
  provably get the same entry: a table is a constant that shows it, or one value joined to itself.
  Steps that treat all columns alike, such as `cos` or a lookup of rows, may follow.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from webnn import ops
from webnn._model import Node, Value
from webnn._passes.matching import either_way
from webnn._passes.recognition import Recognizer
from webnn._passes.rewriter import Rewriter
from webnn._system.properties import cached_property

_MOST_STEPS = 8  # between a table and its proof, which keeps the pass linear


class _Pairs(NamedTuple):
    first: Value
    second: Value
    interleaved: bool


def _joined(graph: Rewriter, node: Node | None) -> _Pairs | None:
    """The two values that a node lays side by side, or interleaves, along the last axis."""
    if node is None or not node.output.rank:
        return None
    interleaved = node.operator is ops.reshape
    concat = graph.sole_producer(node.inputs[0]) if interleaved else node
    if concat is None or concat.operator is not ops.concat or len(concat.inputs) != 2:
        return None
    first, second = concat.inputs
    if concat.options.axis != first.rank - 1 or first.shape != second.shape:
        return None
    if interleaved:
        columns = [graph.producer(part, ops.reshape) for part in concat.inputs]
        if first.shape[-1] != 1 or not (columns[0] and columns[1]):
            return None
        if first is not second and not all(map(graph.sole_producer, concat.inputs)):
            return None
        first, second = columns[0].inputs[0], columns[1].inputs[0]
    if not first.rank or first.shape != second.shape:
        return None
    is_doubled = node.output.shape == (*first.shape[:-1], 2 * first.shape[-1])
    return _Pairs(first, second, interleaved) if is_doubled else None


def _parted(graph: Rewriter, pairs: _Pairs) -> Value | None:
    """The value whose pairs these are."""
    first, second = (graph.producer(part, ops.slice, ops.split) for part in pairs[:2])
    if first is None or second is None or first.inputs[0] is not second.inputs[0]:
        return None
    whole, shape = first.inputs[0], pairs.first.shape
    if shape != pairs.second.shape or whole.shape != (*shape[:-1], 2 * shape[-1]):
        return None
    if ops.split in (first.operator, second.operator):
        return whole if first.outputs == pairs[:2] and not pairs.interleaved else None
    stride, starts = (2, (0, 1)) if pairs.interleaved else (1, (0, shape[-1]))
    is_parted = all(
        node.options.starts[-1] == start and (node.options.strides[-1] == stride or shape[-1] == 1)
        for node, start in zip((first, second), starts)
    )
    return whole if is_parted else None


def _source_of_columns(node: Node) -> Value | None:
    """The operand whose last axis the node keeps, doing the same to every column."""
    last = node.output.shape[-1:]
    if not node.inputs:
        return None
    if node.operator.elementwise:
        wide = [x for x in node.inputs if x.shape[-1:] not in ((), (1,))]
        return wide[0] if len(wide) == 1 else None
    x = node.inputs[0]
    if node.operator is ops.gather:
        return x if node.options.axis != x.rank - 1 else None
    if node.operator is ops.transpose:
        return x if node.options.permutation[-1] == x.rank - 1 else None
    keeps_rows = node.operator in (ops.reshape, ops.expand, ops.slice)
    return x if keeps_rows and x.shape[-1:] == last else None


def _has_equal_pairs(graph: Rewriter, table: Value, interleaved: bool) -> bool:
    for _ in range(_MOST_STEPS):
        if (known := table.constant) is not None:
            halves = (known[..., ::2], known[..., 1::2]) if interleaved else np.split(known, 2, -1)
            return np.array_equal(*halves)
        node = graph.producer(table)
        if pairs := _joined(graph, node):
            return pairs.first is pairs.second and pairs.interleaved == interleaved
        source = node and _source_of_columns(node)
        if not source:
            return False
        table = source
    return False


class RotaryEmbedding(Recognizer):
    operators = (ops.rotary_embedding,)

    def replacement(self, node: Node) -> Value | None:
        if node.operator is ops.add:
            return self._from_wide_tables(node)
        pairs = _joined(self.graph, node)
        return pairs and self._from_turned_pairs(node, pairs)

    def _factors(self, product: Value) -> list[tuple[Value, Value]]:
        return list(either_way(self.graph.sole_producer(product, ops.mul)))

    def _from_turned_pairs(self, node: Node, turned: _Pairs) -> Value | None:
        difference = self.graph.sole_producer(turned.first, ops.sub)
        total = self.graph.sole_producer(turned.second, ops.add)
        if difference is None or total is None:
            return None
        terms = {frozenset(factors) for term in total.inputs for factors in self._factors(term)}
        for x, cos in self._factors(difference.inputs[0]):
            for y, sin in self._factors(difference.inputs[1]):
                if terms != {frozenset((y, cos)), frozenset((x, sin))}:
                    continue
                whole = _parted(self.graph, _Pairs(x, y, turned.interleaved))
                if whole and cos.shape[-1:] == x.shape[-1:] and sin.shape == cos.shape:
                    return self._emit(node, whole, cos, sin, turned.interleaved)
        return None

    def _from_wide_tables(self, node: Node) -> Value | None:
        for straight, crossed in either_way(node):
            for swapped, sin in self._factors(crossed):
                pairs = self._unswapped(swapped)
                whole = pairs and _parted(self.graph, pairs)
                for x, cos in self._factors(straight):
                    if not pairs or x is not whole:
                        continue
                    if cos.shape[-1:] != x.shape[-1:] or sin.shape != cos.shape:
                        continue
                    count, interleaved = pairs.first.shape[-1], pairs.interleaved
                    tables = [self._halved(each, count, interleaved) for each in (cos, sin)]
                    if tables[0] and tables[1]:
                        return self._emit(node, x, tables[0], tables[1], interleaved)
        return None

    def _unswapped(self, value: Value) -> _Pairs | None:
        """x and y, where `value` is join(-y, x)."""
        pairs = _joined(self.graph, self.graph.sole_producer(value))
        negation = pairs and self.graph.sole_producer(pairs.first, ops.neg)
        if not pairs or not negation:
            return None
        return _Pairs(pairs.second, negation.inputs[0], pairs.interleaved)

    @cached_property
    def _halved(self) -> Callable[[Value, int, bool], Value | None]:
        """A wide table with one column for each pair, made once for all layers."""

        @cache
        def halved(table: Value, count: int, interleaved: bool) -> Value | None:
            if not _has_equal_pairs(self.graph, table, interleaved):
                return None
            outer, stride = table.shape[:-1], 2 if interleaved else 1
            return self.graph.emit_folded(
                ops.slice,
                table,
                starts=(0,) * table.rank,
                sizes=(*outer, stride * count),
                strides=(1,) * len(outer) + (stride,),
                label="",
            )

        return halved

    def _emit(
        self, node: Node, x: Value, cos: Value, sin: Value, interleaved: bool
    ) -> Value | None:
        return self.emit_if_kept(
            ops.rotary_embedding, x, cos, sin, interleaved=interleaved, label=node.label
        )
