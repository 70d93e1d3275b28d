"""Where each stored value lies.

Forwards, each value gets an order for its axes: images become channels-last, and the rest follow
their operands. Backwards, outputs, concatenations and reshapes prefer their data in a certain
place, and a producer that can write there at full speed saves them the copy.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from webnn import ops
from webnn._model import Node, Value
from webnn._types import Shape
from webnn.compiler.scheduling.fusion import Group
from webnn.compiler.scheduling.views import View, magnitude
from webnn.ops._definition import permutation

VIEW_OPERATORS = (ops.reshape, ops.transpose, ops.slice, ops.split, ops.expand, ops.reverse)


def viewed(node: Node, x: View) -> list[View] | None:
    """The outputs of one of `VIEW_OPERATORS`, or None for a reshape that needs a copy."""
    operator, options, shape = node.operator, node.options, node.output.shape
    if operator is ops.reshape:
        return [view] if (view := x.reshaped(shape)) else None
    if operator is ops.split:
        return parts(x, options.axis, node.outputs)
    if operator is ops.transpose:
        x = x.permuted(options.permutation)
    elif operator is ops.expand:
        x = x.broadcast(shape)
    elif operator is ops.reverse:
        for axis in options.axes:
            x = x.sliced(axis, shape[axis] - 1, shape[axis], -1)
    else:
        for axis, cut in enumerate(zip(options.starts, shape, options.strides)):
            x = x.sliced(axis, *cut)
    return [x.broadcast(shape)]


def parts(whole: View, axis: int, values: Sequence[Value]) -> list[View]:
    views, start = [], 0
    for value in values:
        part = replace(whole.sliced(axis, start, value.shape[axis]), shape=value.shape)
        views.append(part.broadcast(value.shape))
        start += value.shape[axis]
    return views


def image_layout(node: Node) -> str:
    layout: str = node.options.get("input_layout") or node.options.layout
    return layout


class Layout:
    def __init__(self, items: Sequence[Group | Node], outputs: Mapping[Value, View]) -> None:
        self._orders: dict[Value, Shape] = {}
        self._preferred = dict(outputs)
        for item in items:
            self._assign_order(item)
        for item in reversed(items):
            if isinstance(item, Node):
                self._pass_preference(item)

    def destination(self, value: Value, *, in_any_order: bool = False) -> View:
        """Where to write a value."""
        preferred = self._preferred.get(value)
        inner = [axis for axis in self._order(value) if value.shape[axis] != 1][-1:]
        if preferred and (in_any_order or all(preferred.strides[axis] == 1 for axis in inner)):
            return preferred
        return self._fresh(value)

    def _order(self, value: Value) -> Shape:
        return self._orders.get(value) or tuple(range(value.rank))

    def _fresh(self, value: Value) -> View:
        return View.temporary(value.shape, value.data_type, self._order(value))

    def _inherited(self, output: Value, operands: Sequence[Value]) -> Shape:
        """The order of the largest operand, preferring one that was computed."""
        alike = [value for value in operands if value.rank == output.rank]
        weight = lambda v: (not v.is_constant, magnitude(v.size), v in self._orders)  # noqa: E731
        return self._order(max(alike, key=weight, default=output))

    def _anchor_order(self, node: Node) -> Shape:
        if node.operator is ops.range:
            return ()
        x = node.inputs[0]
        if "padding" in node.options:  # a convolution or a pool
            return permutation(image_layout(node), "nhwc")
        if node.operator in (ops.matmul, ops.gemm, ops.quantized_matmul):
            return ()
        if node.options.get("keep_dimensions") is False:
            kept = [axis for axis in range(x.rank) if axis not in node.options.axes]
            return tuple(kept.index(axis) for axis in self._order(x) if axis in kept)
        return self._inherited(node.output, [x])

    def _assign_order(self, item: Group | Node) -> None:
        if isinstance(item, Group) and item.anchor:
            self._orders[item.output] = self._anchor_order(item.anchor)
        elif isinstance(item, Group):
            inner = {node.output for node in item.nodes}
            read = [value for node in item.nodes for value in node.inputs if value not in inner]
            self._orders[item.output] = self._inherited(item.output, read)
        elif item.operator is ops.concat:
            computed = [value for value in item.inputs if value in self._orders]
            self._orders[item.output] = self._inherited(item.output, computed)
        elif item.operator in (ops.reshape, ops.transpose):
            if views := viewed(item, self._fresh(item.inputs[0])):
                order = views[0].order  # axes of one element have no stride, and go outermost
                self._orders[item.output] = tuple(
                    sorted(order, key=lambda a: views[0].shape[a] != 1)
                )
        elif item.inputs[0] in self._orders and item.operator not in (ops.lstm, ops.gru):
            self._orders.update((v, self._inherited(v, item.inputs[:1])) for v in item.outputs)

    def _pass_preference(self, node: Node) -> None:
        x, preferred = node.inputs[0], self._preferred.get(node.output)
        if node.operator is ops.concat:
            whole = self._preferred.setdefault(node.output, self._fresh(node.output))
            for value, part in zip(node.inputs, parts(whole, node.options.axis, node.inputs)):
                self._preferred.setdefault(value, part)
        elif node.operator is ops.transpose and preferred:
            order = node.options.permutation
            self._preferred.setdefault(
                x, preferred.permuted([order.index(a) for a in range(x.rank)])
            )
        elif node.operator is ops.reshape:
            before = preferred and preferred.reshaped(x.shape)
            if before is None and viewed(node, self._fresh(x)) is None:
                before = View.temporary(x.shape, x.data_type)
            if before:
                self._preferred.setdefault(x, before)

    def reshape_target(self, node: Node) -> View:
        """Where to copy the operand of a reshape that is no view of it."""
        x, preferred = node.inputs[0], self._preferred.get(node.output)
        return (preferred and preferred.reshaped(x.shape)) or View.temporary(x.shape, x.data_type)
