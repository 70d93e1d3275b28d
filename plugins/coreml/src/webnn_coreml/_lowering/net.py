"""An ML Program under construction, as plain data that needs no library.

Core ML computes on ranks 1 to 5 and has one integer type for arithmetic. So a scalar is held with
the shape [1], and every integer as int32.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from webnn.backend import (
    ALL_TYPES,
    FLOATS,
    FOUR_BIT,
    Array,
    LoweringTable,
    Shape,
    Value,
    permutation,
)

MAX_RANK = 5
MISSING_INTEGERS = frozenset({"int64", "uint64", "uint32"})
MIL_TYPES = {"float32": "fp32", "float16": "fp16"} | {
    name: name for name in ("int32", "bool", *FOUR_BIT)
}
DEQUANTIZED = "constexpr_blockwise_shift_scale"

lower = LoweringTable(
    data_types=[each for each in (*ALL_TYPES, *FOUR_BIT) if each not in MISSING_INTEGERS],
    max_rank=MAX_RANK,
)


@dataclass(frozen=True, eq=False)
class Tensor:
    """`data_type` is one of WebNN's, or "bool". A constant may be stored in a narrower type."""

    shape: Shape
    data_type: str
    constant: Array | None = None


@dataclass(frozen=True, eq=False)
class Operation:
    """`kind` and `arguments` are as coremltools' builder takes them."""

    kind: str
    arguments: dict[str, Any]
    outputs: tuple[Tensor, ...]
    label: str

    @property
    def inputs(self) -> list[Tensor]:
        groups = (each if isinstance(each, list) else [each] for each in self.arguments.values())
        return [each for group in groups for each in group if isinstance(each, Tensor)]


def constant(value: Any, data_type: str) -> Tensor:
    with np.errstate(over="ignore"):
        array = np.atleast_1d(np.asarray(value).astype(data_type, copy=False))
    return Tensor(array.shape, data_type, array)


def scalar(value: float, like: Tensor) -> Any:
    """A parameter of an operation, in the type of its operand."""
    with np.errstate(over="ignore"):
        return np.dtype(like.data_type).type(value)


class Net:
    def __init__(self, *, halves: bool) -> None:
        self.label = ""
        self._halves = halves
        self._operations: list[Operation] = []
        self._producers: dict[Tensor, Operation] = {}
        self._transposes: dict[tuple[Tensor, Shape], Tensor] = {}

    def carrier(self, data_type: str) -> str:
        """The type in which the program holds one of WebNN's."""
        if data_type not in FLOATS:
            return "int32"
        return "float16" if self._halves else data_type

    def tensor_of(self, value: Value) -> Tensor:
        """An input or a constant."""
        if value.constant is None:
            return Tensor(value.shape or (1,), self.carrier(value.data_type))
        return constant(value.constant, self.carrier(value.data_type))

    def emit_many(self, kind: str, outputs: Sequence[Tensor], /, **arguments: Any) -> None:
        present = {key: each for key, each in arguments.items() if each is not None}
        operation = Operation(kind, present, tuple(outputs), self.label)
        self._operations.append(operation)
        self._producers.update(dict.fromkeys(outputs, operation))

    def emit(self, kind: str, shape: Sequence[int], data_type: str, /, **arguments: Any) -> Tensor:
        y = Tensor(tuple(shape), data_type)
        self.emit_many(kind, [y], **arguments)
        return y

    def apply(
        self, kind: str, x: Tensor, shape: Sequence[int] | None = None, /, **arguments: Any
    ) -> Tensor:
        """An operation on `x` whose result has its type and, by default, its shape."""
        return self.emit(kind, shape or x.shape, x.data_type, x=x, **arguments)

    def made_by(self, x: Tensor, kind: str) -> dict[str, Any]:
        """The arguments of the operation that gives `x`, if it is of that kind."""
        producer = self._producers.get(x)
        return producer.arguments if producer and producer.kind == kind else {}

    def is_weight(self, x: Tensor) -> bool:
        return x.constant is not None or bool(self.made_by(x, DEQUANTIZED))

    def operations(self, outputs: Iterable[Tensor]) -> list[Operation]:
        """What `outputs` depend on, in order."""
        needed, kept = set(outputs), []
        for operation in reversed(self._operations):
            if not needed.isdisjoint(operation.outputs):
                needed.update(operation.inputs)
                kept.append(operation)
        return kept[::-1]

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        shape = tuple(shape) or (1,)
        if shape == x.shape:
            return x
        if x.constant is not None:
            return Tensor(shape, x.data_type, x.constant.reshape(shape))
        return self.apply("reshape", x, shape, shape=list(shape))

    def ranked(self, x: Tensor, rank: int) -> Tensor:
        return self.reshape(x, (1,) * (rank - len(x.shape)) + x.shape)

    def expand(self, x: Tensor, shape: Shape) -> Tensor:
        x = self.ranked(x, len(shape))
        counts = [size // own for size, own in zip(shape, x.shape)]
        return self.apply("tile", x, shape, reps=counts) if max(counts, default=1) > 1 else x

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        order = tuple(map(int, order))
        if list(order) == sorted(order):
            return x
        if earlier := self.made_by(x, "transpose"):
            return self.transpose(earlier["x"], [earlier["perm"][axis] for axis in order])
        if (x, order) not in self._transposes:
            shape = tuple(x.shape[axis] for axis in order)
            if x.constant is not None:
                y = Tensor(shape, x.data_type, x.constant.transpose(order))
            elif stored := self.made_by(x, DEQUANTIZED):
                parts = {key: self.transpose(each, order) for key, each in stored.items()}
                y = self.emit(DEQUANTIZED, shape, x.data_type, **parts)
            else:
                y = self.apply("transpose", x, shape, perm=list(order))
            self._transposes[x, order] = y
        return self._transposes[x, order]

    def relaid(self, x: Tensor, source: str, target: str) -> Tensor:
        return self.transpose(x, permutation(source, target))

    def untransposed(self, operands: Sequence[Tensor]) -> tuple[list[Tensor], list[int]]:
        """The operands before a transpose that they share, and its order for the result.

        Core ML convolves in nchw. Working beneath the transposes lets those of neighbouring nhwc
        layers cancel.
        """
        rank = max(len(x.shape) for x in operands)
        computed = [x for x in operands if x.constant is None]
        orders = {tuple(self.made_by(x, "transpose").get("perm", ())) for x in computed}
        if len(orders) != 1 or len(order := orders.pop()) != rank:
            return list(operands), list(range(rank))
        inverse = [order.index(axis) for axis in range(rank)]
        return [self.transpose(self.ranked(x, rank), inverse) for x in operands], list(order)
