"""The lowering table, and the graph under construction that its rules add to."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import openvino as ov
from openvino.utils.node_factory import NodeFactory

from webnn import ops
from webnn.backend import (
    FLOATS,
    FOUR_BIT,
    Array,
    Dim,
    LoweringTable,
    Node,
    Shape,
    Subgraph,
    Value,
    is_fixed,
    is_natural,
    pack_four_bit,
    permutation,
)
from webnn.backend.mending import attention_weights
from webnn_openvino._lowering.sizes import Sizes

Port: TypeAlias = Any  # an openvino.Output

BYTES = ("int8", "uint8")
WORDS = ("int32", "uint32")
INTEGERS = BYTES + WORDS
TYPES = FLOATS + INTEGERS


_BROADCASTING = (
    ops.add, ops.sub, ops.mul, ops.div, ops.pow, ops.max, ops.min, ops.equal, ops.not_equal,
    ops.greater, ops.greater_or_equal, ops.lesser, ops.lesser_or_equal, ops.logical_and,
    ops.logical_or, ops.logical_xor, ops.where, ops.matmul,
)  # fmt: skip


def stretched(given: Shape, shape: Shape) -> Shape:
    """`given`, with each of its free sizes as it is after a broadcast to `shape`."""
    ends = shape[len(shape) - len(given) :]
    return tuple(end if isinstance(size, Dim) else size for size, end in zip(given, ends))


def _aligned(net: "Net", node: Node, operands: Sequence[Port]) -> Iterator[Port]:
    """Where two free sizes broadcast, OpenVINO may take the result's for one that is 1."""
    if node.operator not in _BROADCASTING:
        yield from operands
        return
    matrix = 2 if node.operator is ops.matmul else 0
    for value, x in zip(node.inputs, operands):
        given, split = value.shape, value.rank - matrix
        shape = stretched(given[:split], node.output.shape[: node.output.rank - matrix])
        yield net.broadcast(x, given, shape + given[split:])


_HIGHEST_FREE_RANK = 6  # above it, fused element-wise nodes with free sizes give wrong results


class _Table(LoweringTable):
    def check(self, node: Node) -> str | None:
        is_high = node.operator.elementwise and node.output.rank > _HIGHEST_FREE_RANK
        if is_high and not node.is_fixed:
            return f"no {node.operator} with free sizes above rank {_HIGHEST_FREE_RANK}"
        return super().check(node)

    def apply(self, net: Any, node: Node, *operands: Any) -> list[Any]:
        if node.is_fixed:
            return super().apply(net, node, *operands)
        outputs = super().apply(net, node, *_aligned(net, node, operands))
        return [net.pinned(y, value.shape) for y, value in zip(outputs, node.outputs)]


lower = _Table(data_types=TYPES)

_VIEWS = (ops.reshape, ops.identity, ops.expand, ops.transpose, ops.split, ops.concat, ops.cast)

# uint32 is carried as int32 with the same bits, and a 4-bit element takes a byte, as in NumPy.
_CARRIERS = {
    "float32": ov.Type.f32,
    "float16": ov.Type.f16,
    "int32": ov.Type.i32,
    "uint32": ov.Type.i32,
    "int8": ov.Type.i8,
    "uint8": ov.Type.u8,
    "int4": ov.Type.i8,
    "uint4": ov.Type.u8,
}


def port_type(data_type: str) -> Any:
    """The element type of an input or output."""
    return _CARRIERS[data_type]


def rank(x: Port) -> int:
    return len(x.get_partial_shape())


def _may_be_one(size: int) -> bool:
    return isinstance(size, Dim) or size == 1


class Net:
    def __init__(self, subgraph: Subgraph, is_cpu: bool, in_integers: bool) -> None:
        self._factory = NodeFactory("opset16")
        self._carriers = _CARRIERS | ({"float16": ov.Type.f32} if is_cpu else {})
        self.is_cpu = is_cpu
        self.in_integers = in_integers
        self.sizes = Sizes(self.emit)
        self.results = frozenset(subgraph.outputs)
        self.attention_weights = attention_weights(subgraph)
        self.writers = {value: node for node in subgraph.nodes for value in node.outputs}
        self.readers: dict[Value, list[Node]] = defaultdict(list)
        self.variables = set(subgraph.inputs)  # OpenVINO may fold any other value
        for node in subgraph.nodes:
            if not (self.variables.isdisjoint(node.inputs) and node.is_fixed):
                self.variables.update(node.outputs)
            for value in node.inputs:
                self.readers[value].append(node)

    def emit_all(self, operation: str, *inputs: Port, **attributes: Any) -> list[Port]:
        """Add an operation, and give its outputs. A number takes the type of the last port."""
        ports = [x for x in inputs if isinstance(x, ov.Output)]
        arguments = [x if isinstance(x, ov.Output) else self.like(ports[-1], x) for x in inputs]
        return list(self._factory.create(operation, arguments, attributes).outputs())

    def emit(self, operation: str, *inputs: Port, **attributes: Any) -> Port:
        return self.emit_all(operation, *inputs, **attributes)[0]

    def constant(self, array: Array) -> Port:
        """OpenVINO takes a copy."""
        return ov.op.Constant(np.require(array, requirements="C")).output(0)

    def like(self, x: Port, values: Any) -> Port:
        """A constant of the type of `x`. Integers keep their low bits."""
        with np.errstate(over="ignore"):
            return self.constant(np.asarray(values).astype(x.get_element_type().to_dtype()))

    def integers(self, values: int | Sequence[int]) -> Port:
        """A shape, axes or the like. A free size among them must not be negative."""
        if isinstance(values, Sequence) and not is_fixed(values):
            return self.sizes.vector(values)
        return self.constant(np.array(values, np.int64))

    def number(self, size: int) -> Port:
        """A size of either sign, as a vector of one int32."""
        if isinstance(size, Dim) and not is_natural(size):
            return self.emit("Subtract", *(self.number(Dim.max(n, 0)) for n in (size, -size)))
        return self.convert(self.integers([size]), "int32")

    def weight(self, value: Value) -> Port:
        array = value.constant
        assert array is not None
        if value.data_type in FOUR_BIT:  # left packed, for the kernels that read it so
            kind = ov.Type.i4 if value.data_type == "int4" else ov.Type.u4
            tensor = ov.Tensor(pack_four_bit(array), ov.Shape(value.shape), kind)
            return ov.op.Constant(tensor, shared_memory=False).output(0)
        bits = array.view(np.int32) if value.data_type == "uint32" else array
        return self.convert(self.constant(bits), value.data_type)

    def retype(self, x: Port, kind: Any) -> Port:
        if x.get_element_type() == kind:
            return x
        return self.emit("Convert", x, destination_type=kind.get_type_name())

    def convert(self, x: Port, data_type: str) -> Port:
        """Only for values that both types hold: OpenVINO drops conversions as it pleases."""
        return self.retype(x, self._carriers[data_type])

    def quotient(self, a: Port, b: Port) -> Port:
        """A true division, which is not turned into a product with the rounded reciprocal."""
        result = self.emit("Divide", a, b)
        result.get_node().get_rt_info()["nonconvertable_divide_0"] = ""
        return result

    def with_nan_of(self, x: Port, y: Port) -> Port:
        """`y`, but NaN wherever `x` is."""
        return self.emit("Select", self.emit("Equal", x, x), y, x)

    def fenced(self, x: Port) -> Port:
        """`x` itself, through a cheap operation that OpenVINO does not rewrite the graph across."""
        return self.emit("PRelu", x, self.like(x, [1]))

    def in_floats(self, x: Port) -> Port:
        """`x` itself. OpenVINO moves a dequantization across `fenced`, but not across this."""
        is_at_risk = self.in_integers and x.get_element_type().is_real()
        return self.emit("Maximum", x, x) if is_at_risk else x

    def padded(self, x: Port, before: Shape, after: Shape, value: float) -> Port:
        """Along one axis, OpenVINO would pad the integers of a quantized tensor, and wrongly."""
        if sum(ends != (0, 0) for ends in zip(before, after)) == 1:
            x = self.in_floats(x)
        amounts = self.integers(before), self.integers(after)
        return self.emit("Pad", x, *amounts, self.like(x, value), pad_mode="constant")

    def copied(self, value: Value, x: Port) -> Port:
        """As `fenced`, for integers too."""
        return self.fenced(x) if value.data_type in FLOATS else self.emit("BitwiseOr", x, 0)

    def transposable(self, value: Value, x: Port) -> Port:
        """`x`, or a copy of it, for a Transpose that OpenVINO may turn into a view.

        That view goes stale when another puts the tensor in a result's or a Concat's memory.
        """
        is_float = value.data_type in FLOATS
        while value in self.variables and (is_float or self.is_cpu):
            readers, writer = self.readers[value], self.writers.get(value)
            has_views = any(reader.operator in _VIEWS for reader in readers)
            if value in self.results or (has_views and len(readers) > 1):
                return self.copied(value, x)
            if (
                writer is None
                or writer.operator not in _VIEWS
                or is_natural(value.size - writer.inputs[0].size - 1)
            ):
                break
            value = writer.inputs[0]
        return x

    def channels_first(self, node: Node, x: Port, layout: str) -> Port:
        """The node's first operand as NCHW."""
        if layout == "nchw":
            return x
        return self.relaid(self.transposable(node.inputs[0], x), layout, "nchw")

    def absolute(self, x: Port) -> Port:
        if rank(x) == 1:  # OpenVINO moves Abs into a Concat of vectors, for all its readers
            return self.emit("Maximum", x, self.emit("Multiply", x, -1))
        return self.emit("Abs", x)

    def reduced(self, operation: str, x: Port, axes: Sequence[int], shape: Sequence[int]) -> Port:
        """With `keep_dims`, OpenVINO misplaces the axes that a Reshape before it has added."""
        y = self.emit(operation, x, self.integers(axes), keep_dims=False)
        dropped = axes if len(shape) == rank(x) else ()
        return self.reshape(y, shape, tuple(n for a, n in enumerate(shape) if a not in dropped))

    def reshape(self, x: Port, shape: Sequence[int], given: Shape = ()) -> Port:
        """`given` is the shape of `x`. It helps to a constant pattern, which OpenVINO fuses best.

        There, 0 keeps the size of an axis, and -1 takes what is left.
        """
        kept = {a for a, n in enumerate(shape) if isinstance(n, Dim) and given[a : a + 1] == (n,)}
        pattern = [0 if axis in kept else size for axis, size in enumerate(shape)]
        if len(free := [axis for axis, size in enumerate(pattern) if isinstance(size, Dim)]) == 1:
            pattern[free[0]] = -1
        elif free:
            pattern, kept = list(shape), set()
        return self.emit("Reshape", x, self.integers(pattern), special_zero=bool(kept))

    def pinned(self, x: Port, shape: Shape) -> Port:
        """`x`, with any fixed size that OpenVINO has lost track of. Some kernels need those."""
        pairs = zip(x.get_partial_shape(), shape)
        is_lost = any(seen.is_dynamic and not isinstance(size, Dim) for seen, size in pairs)
        return self.reshape(x, shape, shape) if is_lost else x

    def expand(self, x: Port, given: Shape, shape: Shape) -> Port:
        if math.prod(given) == math.prod(shape):
            return self.reshape(x, shape, given)
        return self.repeated("Broadcast", x, given, shape, shape, mode="NUMPY")

    def broadcast(self, x: Port, given: Shape, shape: Shape) -> Port:
        """As `expand`, with no operation where the shapes are the same."""
        return x if given == shape else self.expand(x, given, shape)

    def repeated(
        self, operation: str, x: Port, given: Shape, sizes: Shape, shape: Shape, **attributes: Any
    ) -> Port:
        """Broadcast or Tile, which make a tensor of `shape` from one of the shape `given`.

        An image that is the same with its channels first or last may be taken for the one, and
        written as the other. At rank 6 there is only one layout.
        """
        is_ambiguous = len(given) in (4, 5) and (
            _may_be_one(given[1]) or all(map(_may_be_one, given[2:]))
        )
        if not (self.is_cpu and is_ambiguous and len(shape) == len(given)):
            return self.emit(operation, x, self.integers(sizes), **attributes)
        ones = [1] * (6 - len(given))
        x = self.reshape(x, [*ones, *given])
        return self.reshape(
            self.emit(operation, x, self.integers([*ones, *sizes]), **attributes), shape
        )

    def transpose(self, x: Port, order: Sequence[int]) -> Port:
        is_plain = list(order) == sorted(order)
        return x if is_plain else self.emit("Transpose", x, self.integers(order))

    def relaid(self, x: Port, source: str, target: str) -> Port:
        return self.transpose(x, permutation(source, target))

    def part(self, x: Port, axis: int, start: int, stop: int) -> Port:
        return self.emit("Slice", x, *(self.integers([n]) for n in (start, stop, 1, axis)))
