"""An ONNX graph under construction, as plain data that needs no library."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from webnn.backend import Dim, LoweringTable, Shape, Value, cached_property, is_fixed, permutation
from webnn_onnx._lowering.sizes import Sizes
from webnn_onnx._lowering.tensor import Tensor, constant

lower = LoweringTable()

BYTE_OF = {"int4": "int8", "uint4": "uint8"}


@dataclass(frozen=True, eq=False)
class Operation:
    """An ONNX node. An attribute that names a data type holds WebNN's name for it.

    `op_type` starts with the domain, as in "com.microsoft.QGemm", unless that is ONNX's own.
    """

    op_type: str
    inputs: tuple[Tensor | None, ...]
    """The tensors that it reads, with None for an absent one."""

    outputs: tuple[Tensor, ...]
    """The tensors that it writes."""

    attributes: dict[str, Any]
    """Its attributes, by their names in ONNX."""

    label: str
    """The label of the node that it was made for."""

    @property
    def read(self) -> list[Tensor | None]:
        """Its inputs, and what its bodies read from around them."""
        bodies = (each for each in self.attributes.values() if isinstance(each, Body))
        return [*self.inputs, *(tensor for body in bodies for tensor in body.captured)]


@dataclass(frozen=True)
class Port:
    """An input or output of a graph. A free size is a text, or None for one with no name."""

    tensor: Tensor
    shape: Sequence[int | str | None]


@dataclass(frozen=True, eq=False)
class Body:
    """A subgraph, as an attribute. Each output is the result of one of its own operations."""

    inputs: Sequence[Port]
    outputs: Sequence[Port]
    operations: Sequence[Operation]

    @cached_property
    def captured(self) -> set[Tensor | None]:
        own = {tensor for each in self.operations for tensor in each.outputs}
        own.update(port.tensor for port in self.inputs)
        return {tensor for each in self.operations for tensor in each.read} - own


@dataclass(frozen=True)
class Dialect:
    """What a provider's kernels ask of the lowering.

    `opset` is from 17 to 21; the caller declines the nodes that need more than it gives. With
    `exact_integers`, the provider orders, selects and sums 32- and 64-bit integers exactly.
    The rules in `overrides` replace the usual ones for the nodes that they accept, and
    `substitutes` replace a kernel, by its name and its first input's data type.
    """

    opset: int = 21  # 22 renewed convolutions and pools, for which few providers have kernels
    exact_integers: bool = False
    overrides: LoweringTable = field(default_factory=LoweringTable)
    substitutes: Mapping[tuple[str, str], Callable[..., Tensor]] = field(default_factory=dict)


USUAL = Dialect()
_ONLY_MOVING = {"MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}


class Net:
    """The ONNX graph that lowering rules build into.

    With `mends_kernels` it is for a session, whose optimiser the backend restrains. Without, it is
    for a file, and must withstand that optimiser.
    """

    def __init__(self, dialect: Dialect = USUAL, *, mends_kernels: bool = False) -> None:
        self.dialect = dialect
        """What the provider's kernels ask of the lowering."""
        self.mends_kernels = mends_kernels
        self.label = ""
        """The label that new operations get."""
        self.sizes = Sizes(self)
        """What computes free sizes inside the graph."""
        self.orders: set[tuple[int, ...]] = set()
        """The permutation of each Transpose of rank 4 so far."""
        self.checked: set[tuple[Tensor, Shape]] = set()
        """Indices that must not be clamped, each with the sizes that it was checked against."""
        self.unsigned: dict[Tensor, Tensor] = {}
        """For int8 tensors, the same moved up by 128."""
        self.rows: dict[Tensor, Tensor] = {}
        """For heads of attention, the same joined for each token."""
        self.shapes: dict[Tensor, Shape] = {}
        """The shapes of the results of whole nodes."""
        self._operations: list[Operation] = []
        self._producers: dict[Tensor, Operation] = {}
        self._constants: dict[Value, Tensor] = {}

    def for_body(self) -> "Net":
        """It shares the constants, so that a weight is written once."""
        inner = Net(self.dialect, mends_kernels=self.mends_kernels)
        inner._constants = self._constants
        return inner

    def emit_many(
        self, op_type: str, inputs: Sequence[Tensor | None], results: list[str], **attributes: Any
    ) -> list[Tensor]:
        """Add a node whose outputs have the data types `results`."""
        while inputs[-1] is None:
            inputs = inputs[:-1]
        outputs = [Tensor(data_type) for data_type in results]
        operation = Operation(op_type, tuple(inputs), tuple(outputs), attributes, self.label)
        self._operations.append(operation)
        self._producers.update(dict.fromkeys(outputs, operation))
        return outputs

    def emit(
        self, op_type: str, x: Tensor, *others: Tensor | None, result: str = "", **attributes: Any
    ) -> Tensor:
        """Add a node with one output, by default of the first input's data type."""
        if substitute := self.dialect.substitutes.get((op_type, x.data_type)):
            return substitute(self, x, *others, **attributes)
        if op_type in _ONLY_MOVING and (operands := self._signed_source(x)):
            integers, *step = operands
            moved = self.emit(op_type, integers, *others, **attributes)
            return self.emit("DequantizeLinear", moved, *step, result=x.data_type)
        return self.emit_many(op_type, (x, *others), [result or x.data_type], **attributes)[0]

    def _signed_source(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor | None] | None:
        """In a file, the int8 activations that `x` is dequantized from by one positive scale.

        Were they moved as floats, ONNX Runtime's optimiser would quantize them again with a node
        whose type it then gets wrong, and refuse the file.
        """
        producer = self._producers.get(x)
        if self.mends_kernels or not producer or producer.op_type != "DequantizeLinear":
            return None
        integers, scale, zero_point = producer.inputs
        assert integers and scale
        is_one_step = scale.constant is not None and not scale.constant.ndim and scale.constant > 0
        is_signed = integers.data_type == "int8" and integers.constant is None
        return (integers, scale, zero_point) if is_one_step and is_signed else None

    def tensor_of(self, value: Value) -> Tensor:
        """An input or a constant."""
        data_type, array = self.carrier(value.data_type), value.constant
        if array is None:
            return Tensor(data_type)
        if value not in self._constants:
            self._constants[value] = Tensor(data_type, array.astype(data_type, copy=False))
        return self._constants[value]

    def carrier(self, data_type: str) -> str:
        """Sessions hold a 4-bit element in a byte, as NumPy does: few kernels take them packed."""
        return BYTE_OF.get(data_type, data_type) if self.mends_kernels else data_type

    def apart_from_padding(self, x: Tensor) -> Tensor:
        """`x`, or in a file a copy of it, where the optimiser would move a Pad into its reader."""
        producer = self.producer(x)
        while producer and producer.op_type in ("Cast", "Reshape", "Transpose"):
            source = producer.inputs[0]
            producer = self.producer(source) if source else None
        is_padded = producer is not None and producer.op_type == "Pad"
        return self.emit("Max", x, x) if is_padded and not self.mends_kernels else x

    def producer(self, x: Tensor) -> Operation | None:
        """The operation that writes `x`, or None for an input or a constant."""
        return self._producers.get(x)

    def operations(self, outputs: Iterable[Tensor]) -> list[Operation]:
        """What `outputs` depend on, in order."""
        needed: set[Tensor | None] = set(outputs)
        kept = []
        for operation in reversed(self._operations):
            if not needed.isdisjoint(operation.outputs):
                needed.update(operation.read)
                kept.append(operation)
        return kept[::-1]

    def cast(self, x: Tensor, data_type: str) -> Tensor:
        """`x` in that data type, which adds no node if it has it already."""
        if x.data_type == data_type:
            return x
        return self.emit("Cast", x, result=data_type, to=data_type)

    def truth(self, x: Tensor) -> Tensor:
        """WebNN's uint8 as ONNX's bool. A comparison's own result needs no round trip."""
        producer = self.producer(x)
        source = producer.inputs[0] if producer and producer.op_type == "Cast" else None
        if source and source.data_type == "bool":
            return source
        return self.compare("Greater", x, 0)  # a Cast might be merged with a narrowing one

    def compare(self, op_type: str, x: Tensor, other: Tensor | float) -> Tensor:
        """A comparison such as "Less", which gives bool."""
        other = other if isinstance(other, Tensor) else constant(other, x.data_type)
        return self.emit(op_type, x, other, result="bool")

    def where(self, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """`x` where `condition` holds, and `y` elsewhere."""
        carriers = {} if self.dialect.exact_integers else _WHERE_CARRIERS
        carrier = carriers.get(x.data_type, x.data_type)
        chosen = self.emit(
            "Where", condition, self.cast(x, carrier), self.cast(y, carrier), result=carrier
        )
        return self.cast(chosen, x.data_type)

    def reshape(self, x: Tensor, shape: Shape, source: Shape = ()) -> Tensor:
        """With `source`, the shape of `x`, more free shapes can be written as constants."""
        if is_fixed(shape):
            if x.constant is not None:
                return Tensor(x.data_type, x.constant.reshape(shape))
            return self.emit("Reshape", x, constant(shape))
        # 0 copies a size and -1 infers one. Together they would be ambiguous for an empty tensor.
        free = [axis for axis, size in enumerate(shape) if isinstance(size, Dim)]
        is_copied = all(shape[axis : axis + 1] == source[axis : axis + 1] for axis in free)
        if not is_copied and len(free) > 1:
            return self.emit("Reshape", x, self.sizes.vector(shape), allowzero=1)
        mark = 0 if is_copied else -1
        return self.emit("Reshape", x, constant([mark if isinstance(n, Dim) else n for n in shape]))

    def scalar(self, x: Tensor) -> Tensor:
        """The one element of `x`."""
        producer = self.producer(x)
        source = producer.inputs[0] if producer and producer.op_type == "Reshape" else x
        return source if source and self.shapes.get(source) == () else self.reshape(x, ())

    def filled(self, shape: Shape, value: float, data_type: str) -> Tensor:
        """A tensor that has `value` in every element."""
        if is_fixed(shape):
            return Tensor(data_type, np.full(shape, value, data_type))
        return self.emit("Expand", constant(value, data_type), self.sizes.vector(shape))

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        """`x` with its axes in that order. A constant is transposed at once."""
        if list(order) == sorted(order):
            return x
        if x.constant is not None:
            return Tensor(x.data_type, x.constant.transpose(order))
        if len(order) == 4:
            self.orders.add(tuple(order))
        return self.emit("Transpose", x, perm=order)

    def relaid(self, x: Tensor, source: str, target: str) -> Tensor:
        """`x` moved from one layout, such as "nhwc", to another."""
        return self.transpose(x, permutation(source, target))


# ONNX Runtime lacks Where for these. Casts between integers keep the low bits, so nothing is lost.
_WHERE_CARRIERS = {"int8": "int32", "uint32": "int32", "uint64": "int64"}
