"""From a subgraph to a list of steps over views."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from webnn import ops
from webnn._model import Node, Value
from webnn._protocol.subgraph import ROOM, Subgraph
from webnn._types.dim import Dim, Size
from webnn.compiler.language.elementwise import ELEMENTWISE
from webnn.compiler.scheduling import (
    attention,  # noqa: F401 (it adds its rule to `anchors`)
    byte_activations,
    interpolation,
    quantized,
    recurrence,
    trees,  # noqa: F401 (as does this)
)
from webnn.compiler.scheduling.anchors import Adjust, anchors, indexed
from webnn.compiler.scheduling.blocks import block_operands, reads_blocks
from webnn.compiler.scheduling.constant_weights import with_constant_weights
from webnn.compiler.scheduling.convolution import Step
from webnn.compiler.scheduling.dynamic_quantization import dynamic_quantization_steps
from webnn.compiler.scheduling.epilogue import Epilogue, EpilogueBuilder
from webnn.compiler.scheduling.fusion import Group, fused
from webnn.compiler.scheduling.layout import VIEW_OPERATORS, Layout, parts, viewed
from webnn.compiler.scheduling.masks import Masks
from webnn.compiler.scheduling.requantizing import with_cheap_requantizing
from webnn.compiler.scheduling.steps import CacheUpdate, Map, Scatter, copy
from webnn.compiler.scheduling.views import Storage, View, dense_strides
from webnn.ops._definition import replaced

_MOVES = (*VIEW_OPERATORS, ops.concat, ops.scatter_elements, ops.scatter_nd, ops.cache_update)
_UNFUSED = (*_MOVES, ops.dynamic_quantize)
_RECURRENT = (ops.lstm, ops.gru)
EXTENSIONS = frozenset(
    each for each in ops.EXTENSIONS.values() if each in anchors or each in _UNFUSED
)
_IS_IN_PLACE = Dim.min(Dim(ROOM), 1)  # 1 in a call whose caches grow where they lie, or else 0


@dataclass(frozen=True)
class Scheduled:
    """A step, with the nodes whose work it does."""

    step: Step
    nodes: tuple[Node, ...]

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(node.label for node in self.nodes if node.label))

    @property
    def operator(self) -> str:
        """The one that a profile charges. Element-wise nodes count with what they are fused to."""
        names = [node.operator.name for node in self.nodes if node.operator in anchors]
        names = names or [node.operator.name for node in self.nodes]
        return names[0] if len(set(names)) == 1 else "fused element-wise"


def objection(node: Node, precision: str = "default") -> str | None:
    """Why `schedule` does not take a node. The core then decomposes it into ones that it does."""
    if precision == "exact" and quantized.is_inexact(node):
        return 'precision="exact" computes it node by node'
    if node.operator in byte_activations.CONVERSIONS and precision != "exact":
        return byte_activations.objection(node)
    if node.operator in _RECURRENT:
        return recurrence.objection(node)
    is_elementwise = node.operator.elementwise and node.operator.name in ELEMENTWISE
    return None if is_elementwise or node.operator in _UNFUSED else anchors.check(node)


class _Scheduler:
    def __init__(self, subgraph: Subgraph) -> None:
        ports = {
            value: View.of(Storage(value.size, value.data_type, port=port), value.shape)
            for port, value in enumerate((*subgraph.inputs, *subgraph.outputs))
        }
        self._kept: dict[Value, Size] = {}  # for an output that grows: the rows that it has already
        for input, output, axis in subgraph.growths:
            past, present = subgraph.inputs[input], subgraph.outputs[output]
            self._kept[present] = past.shape[axis] * _IS_IN_PLACE
            for value in past, present:
                room = value.shape[axis] * (1 - _IS_IN_PLACE) + Dim(ROOM)
                strides = dense_strides(replaced(value.shape, axis, room))
                ports[value] = replace(ports[value], strides=strides)
        self._views = {value: ports[value] for value in subgraph.inputs}
        self._outputs = {value: ports[value] for value in subgraph.outputs}
        nodes = with_constant_weights(subgraph)
        nodes = byte_activations.with_byte_activations(nodes, self._outputs)
        self._masks = Masks(nodes, self._outputs)
        stored = {*self._outputs, *self._masks.vectors}
        self._items = fused(self._masks.nodes, stored, anchors)
        self._absorbed = interpolation.absorbed(self._items, stored)
        self._layout = Layout(self._items, self._outputs)

    def run(self) -> list[Scheduled]:
        scheduled = []
        for item in self._items:
            nodes = tuple(item.nodes) if isinstance(item, Group) else (item,)
            if isinstance(item, Group):
                steps = self._group(item)
            else:
                steps = self._recurrent(item) if item.operator in _RECURRENT else self._move(item)
            for value in nodes[-1].outputs:
                if value in self._outputs:
                    steps += self._copied(value, self._outputs[value])
            scheduled += [Scheduled(step, nodes) for step in steps]
        return scheduled

    def _view(self, value: Value) -> View:
        if value not in self._views:
            assert value.constant is not None
            self._views[value] = View.constant(value.constant)
        return self._views[value]

    def _copied(self, value: Value, target: View) -> list[Step]:
        return [] if self._view(value) == target else [copy(self._view(value), target)]

    def _group(self, group: Group) -> list[Step]:
        if group.output in self._absorbed:
            return []
        self._views[group.output] = self._layout.destination(group.output)
        if group.anchor is None:
            return [Map(self._epilogue(group))]
        rows = next((self._absorbed[v] for v in group.anchor.inputs if v in self._absorbed), None)
        if rows:
            table, indices, weights = map(self._view, interpolation.operands(rows) or ())
            epilogue = self._epilogue(group)
            return [*interpolation.steps(group.anchor, table, indices, weights, epilogue)]
        operands: Iterable[Any] = (value and self._view(value) for value in group.anchor.operands)
        if group.anchor.operator is ops.attention:
            operands = self._masks.operands(group.anchor, self._view)
        elif reads_blocks(group.anchor):
            operands = block_operands(group.anchor, self._view)
        return anchors.apply(partial(self._epilogue, group), group.anchor, *operands)

    def _epilogue(self, group: Group, adjust: Adjust | None = None) -> Epilogue:
        builder, positions = EpilogueBuilder(self._views[group.output]), dict[Value, int]()
        if group.anchor:
            result = builder.apply("result", group.anchor.output.data_type)
            positions[group.anchor.output] = adjust(builder, result) if adjust else result
        for node in group.elementwise:
            for value in node.inputs:
                if value not in positions:
                    positions[value] = builder.load(self._view(value))
            arguments = (positions[value] for value in node.inputs)
            positions[node.output] = builder.apply(
                node.operator.name, node.output.data_type, *arguments, options=node.options.values()
            )
        return with_cheap_requantizing(builder.epilogue())

    def _recurrent(self, node: Node) -> list[Step]:
        operands = [self._view(value) if value else None for value in node.operands]
        outputs = [self._layout.destination(value) for value in node.outputs]
        self._views.update(zip(node.outputs, outputs))
        return list(recurrence.recurrent_steps(node, operands, outputs))

    def _move(self, node: Node) -> list[Step]:
        x, steps = node.inputs[0], list[Step]()
        if node.operator in VIEW_OPERATORS:
            views = viewed(node, self._view(x))
            if views is None:
                target = self._layout.reshape_target(node)
                steps, views = self._copied(x, target), viewed(node, target)
                assert views is not None
            self._views.update(zip(node.outputs, views))
            return steps
        if node.operator is ops.dynamic_quantize:
            steps, results = dynamic_quantization_steps(self._view(x))
            self._views.update(zip(node.outputs, results))
            return steps
        whole = self._views[node.output] = self._layout.destination(node.output, in_any_order=True)
        kept = self._kept.get(node.output, 0)
        if node.operator is ops.cache_update:
            cache, rows, starts = map(self._view, node.inputs)
            return [CacheUpdate(cache, rows, starts, whole, kept)]
        if node.operator is ops.concat:
            axis = node.options.axis
            places = list(zip(node.inputs, parts(whole, axis, node.inputs)))
            if kept != 0:  # the first operand is a cache, which is copied unless it grows in place
                past = self._view(x), places.pop(0)[1]
                steps.append(copy(*(v.sliced(axis, 0, x.shape[axis] - kept) for v in past)))
            for value, part in places:
                steps += self._copied(value, part)
            return steps
        _, indices, updates = map(self._view, node.inputs)
        scatter = Scatter(*indexed(node, whole, indices, updates.shape), updates)
        return [*self._copied(x, whole), scatter]


def schedule(subgraph: Subgraph) -> list[Scheduled]:
    """Fuse the nodes, lay their values out, and give the steps in the order in which they run."""
    return _Scheduler(subgraph).run()
