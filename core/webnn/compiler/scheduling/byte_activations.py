"""Rewrites that keep quantized activations in bytes from one kernel to the next.

- Signed bytes become unsigned ones where they are made, since products read those.
- What only moves elements, or picks the largest, is done on the bytes. Means sum them.
- Each element-wise reader dequantizes for itself, so that no floats are stored for it.
- A costly function of one tensor is looked up in a table.
- Floats that do not come from bytes are quantized as the operator defines it, by a division.
- Small results of constants alone, such as dequantized biases, are computed now.

The new nodes are not validated: some have types that only the compiler's steps take.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from webnn import ops
from webnn._model import Node, Options, Value, needed_nodes
from webnn._passes.decomposition import decompose
from webnn._protocol.geometry import window
from webnn._reference import evaluate
from webnn._types import Array
from webnn._types.dim import Size, bounds
from webnn.compiler.scheduling.convolution import overhang
from webnn.compiler.scheduling.fusion import is_elementwise
from webnn.compiler.scheduling.layout import VIEW_OPERATORS
from webnn.compiler.scheduling.requantizing import is_usual_scale
from webnn.compiler.scheduling.tables import Tables
from webnn.ops._definition import permutation
from webnn.ops._window import WindowAxis

CONVERSIONS = (ops.quantize_linear, ops.dequantize_linear)

_PRODUCTS = (ops.quantized_matmul, ops.quantized_conv2d)
_MOVES = (*VIEW_OPERATORS, ops.gather, ops.gather_elements, ops.gather_nd)
_MOVES_OF_ALL = (ops.concat, ops.reshape, ops.transpose, ops.expand)  # they drop no element
_LARGEST_FOLDED = 1 << 14  # elements
_LONGEST_SUM = 1 << 23  # of bytes in an int32
_SIGN = 128


def objection(node: Node) -> str | None:
    """To one of `CONVERSIONS`. Those of weights, and unusual ones, are decomposed."""
    x, scale, zero = node.inputs
    if x.constant is None and scale.constant is not None and zero.constant is not None:
        is_plain = scale.data_type == "float32" and zero.data_type in ("int8", "uint8")
        if is_plain and scale.size == 1 and is_usual_scale(scale.constant.item()):
            return None
    return f"no {node.operator} operator"


class _Steps(NamedTuple):
    """How a tensor is quantized."""

    scale: float
    zero: int
    data_type: str

    @staticmethod
    def of(node: Node) -> _Steps:
        _, scale, zero = node.inputs
        assert scale.constant is not None and zero.constant is not None
        return _Steps(scale.constant.item(), zero.constant.item(), zero.data_type)

    @property
    def unsigned(self) -> _Steps:
        return _Steps(self.scale, self.zero + _SIGN, "uint8") if self.data_type == "int8" else self

    def operands(self, rank: int) -> tuple[Value, Value]:
        shape = (1,) * rank
        scale, zero = np.full(shape, self.scale, "f4"), np.full(shape, self.zero, self.data_type)
        return Value.of(scale), Value.of(zero)


def _number(number: float, data_type: str) -> Value:
    return Value.of(np.array(number, data_type))


def _flipped(array: Array) -> Array:
    return np.asarray(array.view(np.uint8) ^ _SIGN)


def _fits_padding_alone(axis: WindowAxis) -> bool:
    """Whether an image with no pixels may still have a window."""
    return bounds(axis.size)[0] <= 0 and bounds(axis.taps - axis.before - axis.after)[0] <= 0


def _has_no_empty_window(pool: Node) -> bool:
    """An empty one gives the float 0, and not the byte."""
    return all(
        axis.dilation == 1
        and all(bounds(axis.taps - end)[0] > 0 for end in _padding(axis))
        and not _fits_padding_alone(axis)
        for axis in window(pool)
    )


def _padding(axis: WindowAxis) -> Sequence[Size]:
    """Before and after. Of free sizes only the declared padding has useful bounds."""
    before, after = overhang(axis)
    return before, after if isinstance(after, int) else axis.after + axis.stride - 1


def _averaged_axes(node: Node) -> tuple[int, ...] | None:
    """Those of a mean, or of a pool over the whole image."""
    if node.operator is ops.reduce_mean:
        return tuple(node.options.axes)
    axes = permutation(node.options.layout, "hw")
    sizes = tuple(node.inputs[0].shape[axis] for axis in axes)
    is_whole = node.options.padding == (0, 0, 0, 0) and node.options.window_dimensions == sizes
    return axes if is_whole else None


class _Sweep:
    def __init__(self, nodes: Sequence[Node], outputs: Collection[Value]) -> None:
        self.nodes: list[Node] = []
        self._uses = Counter([*outputs, *(value for node in nodes for value in node.inputs)])
        self._producers: dict[Value, Node] = {}
        self._equals: dict[Value, Value] = {}  # what readers take in place of a value
        self._unsigned: dict[Value, Value] = {}  # for signed bytes, the same plus 128
        self._from_bytes: set[Value] = set()
        self._from_constants: set[Value] = set()
        self._tables = Tables()

    def visit(self, node: Node) -> None:
        node = replace(node, operands=tuple(v and self._equals.get(v, v) for v in node.operands))
        results = self._folded(node) or self._rewritten(node)
        if results is None:
            self._append(node)
            return
        for old, new in zip(node.outputs, results):
            self._equals[old] = new
            self._uses[new] += self._uses[old]
            # Only an output of the subgraph still needs the old value.
            self._append(Node(ops.reshape, (new,), Options({}), (old,), node.label))

    def _is_constant(self, value: Value) -> bool:
        return value.is_constant or value in self._from_constants

    def _producer(self, value: Value, *operators: ops.Operator) -> Node | None:
        node = self._producers.get(value)
        return node if node and node.operator in operators else None

    def _append(self, node: Node) -> None:
        if is_elementwise(node):
            node = replace(node, operands=tuple(v and self._own_copy(v) for v in node.operands))
        varying = [value for value in node.inputs if not self._is_constant(value)]
        reads_bytes = node.operator is ops.dequantize_linear or (
            node.operator in _PRODUCTS and node.inputs[0].data_type in ("int8", "uint8")
        )
        if node.inputs and not varying:
            self._from_constants.update(node.outputs)
        elif reads_bytes or (varying and self._from_bytes.issuperset(varying)):
            self._from_bytes.update(node.outputs)
        self._producers.update(dict.fromkeys(node.outputs, node))
        self._tables.note(node)
        self.nodes.append(node)

    def _own_copy(self, value: Value) -> Value:
        source = self._producer(value, ops.dequantize_linear)
        return self._retyped(source, source.operands, "float32")[0] if source else value

    def _retyped(self, node: Node, operands: Sequence[Value | None], data_type: str) -> list[Value]:
        """The results of such a node on other operands."""
        outputs = [Value(each.shape, data_type) for each in node.outputs]
        self._append(replace(node, operands=tuple(operands), outputs=tuple(outputs)))
        return outputs

    def _map(
        self, operator: ops.Operator, data_type: str, label: str, x: Value, *others: Value
    ) -> Value:
        options = Options({"data_type": data_type} if operator is ops.cast else {})
        self._append(Node(operator, (x, *others), options, (Value(x.shape, data_type),), label))
        return self.nodes[-1].output

    def _folded(self, node: Node) -> list[Value] | None:
        values = (*node.inputs, *node.outputs)
        if not node.inputs or not node.is_fixed or not all(v.is_constant for v in node.inputs):
            return None
        if not all(0 < value.size <= _LARGEST_FOLDED for value in values):
            return None
        arrays = evaluate(node, [value.constant if value else None for value in node.operands])
        return [Value.of(array) for array in arrays]

    def _rewritten(self, node: Node) -> list[Value] | None:
        operator, label = node.operator, node.label
        if operator is ops.quantize_linear:
            steps = _Steps.of(node)
            result = self._quantized(node.inputs[0], steps, label)
            return [self._signed(result, label) if steps.data_type == "int8" else result]
        if operator is ops.dequantize_linear and node.inputs[0] in self._unsigned:
            x = self._unsigned[node.inputs[0]]
            return [self._dequantized(x, _Steps.of(node).unsigned, label)]
        if operator in _PRODUCTS:
            return self._product(node)
        if operator is ops.concat or operator in _MOVES:
            moved = node.inputs if operator is ops.concat else node.inputs[:1]
            if any(value in self._unsigned for value in moved):
                operands = [
                    *(self._as_unsigned(v, label) for v in moved),
                    *node.inputs[len(moved) :],
                ]
                return [self._signed(v, label) for v in self._retyped(node, operands, "uint8")]
        source = self._producer(node.inputs[0], ops.dequantize_linear) if node.inputs else None
        return self._on_bytes(node, source.inputs[0], _Steps.of(source)) if source else None

    def _dequantized(self, x: Value, steps: _Steps, label: str) -> Value:
        return self._map(ops.dequantize_linear, "float32", label, x, *steps.operands(0))

    def _signed(self, x: Value, label: str) -> Value:
        wrapped = self._map(ops.cast, "int8", label, x)
        result = self._map(ops.add, "int8", label, wrapped, _number(-_SIGN, "int8"))
        self._unsigned[result] = x
        return result

    def _as_unsigned(self, x: Value, label: str) -> Value:
        if x.data_type == "uint8":
            return x
        if x.constant is not None:
            return Value.of(_flipped(x.constant))
        if x not in self._unsigned:
            wrapped = self._map(ops.cast, "uint8", label, x)
            self._unsigned[x] = self._map(ops.add, "uint8", label, wrapped, _number(_SIGN, "uint8"))
        return self._unsigned[x]

    def _quantized(self, x: Value, steps: _Steps, label: str) -> Value:
        """In unsigned bytes, whatever the type of the steps."""
        source = self._producer(x, ops.dequantize_linear)
        if source and _Steps.of(source).unsigned == steps.unsigned:
            return self._as_unsigned(source.inputs[0], label)
        move = self._producer(x, *_MOVES_OF_ALL)
        if move and self._uses[x] <= 1 and (x in self._from_bytes or self._is_constant(x)):
            parts = [self._quantized(part, steps, label) for part in move.inputs]
            return self._retyped(move, parts, "uint8")[0]
        if x in self._from_bytes:
            result = self._map(ops.quantize_linear, "uint8", label, x, *steps.unsigned.operands(0))
            if look_up := self._tables.looked_up(result, label):
                self._append(look_up)
            return self.nodes[-1].output
        result = Value(x.shape, steps.data_type)
        exact = Node(
            ops.quantize_linear, (x, *steps.operands(x.rank)), Options({}), (result,), label
        )
        for piece in decompose(exact):
            self.visit(piece)
        return self._as_unsigned(self._equals.get(result, result), label)

    def _product(self, node: Node) -> list[Value] | None:
        x, w, x_scale, x_zero, *others, zero = node.operands
        assert x
        if x.data_type == "int8" and (x_zero is None or x_zero.constant is not None):
            shape = x_scale.shape if x_scale else (1,) * x.rank
            x_zero = x_zero or Value.of(np.zeros(shape, np.int8))
            x, x_zero = (self._as_unsigned(each, node.label) for each in (x, x_zero))
        flips = zero is not None and zero.data_type == "int8" and zero.constant is not None
        if zero and flips:
            zero = self._as_unsigned(zero, node.label)
        operands = (x, w, x_scale, x_zero, *others, zero)
        if operands == node.operands:
            return None
        (result,) = self._retyped(node, operands, "uint8" if flips else node.output.data_type)
        return [self._signed(result, node.label) if flips else result]

    def _on_bytes(self, node: Node, x: Value, steps: _Steps) -> list[Value] | None:
        """The results of a node whose first operand is `x` dequantized."""
        operator, label = node.operator, node.label
        if operator in _MOVES or (operator is ops.max_pool2d and _has_no_empty_window(node)):
            moved = self._retyped(node, [x, *node.inputs[1:]], x.data_type)
            return [self._dequantized(each, steps, label) for each in moved]
        if operator not in (ops.average_pool2d, ops.reduce_mean) or x.data_type == "int32":
            return None
        if (axes := _averaged_axes(node)) is not None:
            count = prod(x.shape[axis] for axis in axes)
            if not isinstance(count, int) or not 0 < count <= _LONGEST_SUM:
                return None
            options = Options({"axes": axes, "keep_dimensions": node.output.rank == x.rank})
            summing = replace(node, operator=ops.reduce_sum, options=options)
            (sums,) = self._retyped(summing, [x], "int32")
            of_sums = _Steps(steps.scale / count, steps.zero * count, "int32")
            return [self._dequantized(sums, of_sums, label)]
        if not _has_no_empty_window(node):
            return None
        (means,) = self._retyped(node, [x], "float32")
        self._from_bytes.add(means)
        centred = self._map(ops.sub, "float32", label, means, _number(steps.zero, "float32"))
        return [self._map(ops.mul, "float32", label, centred, _number(steps.scale, "float32"))]


def with_byte_activations(nodes: Sequence[Node], outputs: Collection[Value]) -> list[Node]:
    if not any(node.operator in CONVERSIONS or _is_requantized(node) for node in nodes):
        return list(nodes)
    sweep = _Sweep(nodes, outputs)
    for node in nodes:
        sweep.visit(node)
    return needed_nodes(sweep.nodes, outputs)


def _is_requantized(node: Node) -> bool:
    return node.operator in _PRODUCTS and node.operands[-1] is not None
