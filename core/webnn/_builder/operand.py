"""The handle that builder methods take and return."""

from __future__ import annotations

from typing import TYPE_CHECKING

from webnn._model import Value
from webnn._types import Shape

if TYPE_CHECKING:
    from webnn._builder import GraphBuilder


class Operand:
    """A tensor in a graph under construction. It supports `+ - * / @` and unary `-`."""

    __slots__ = ("_builder", "_value")
    __array_ufunc__ = None  # so that `numpy_scalar * operand` reaches __rmul__

    def __init__(self, builder: GraphBuilder, value: Value) -> None:
        self._builder = builder
        self._value = value

    @property
    def shape(self) -> Shape:
        return self._value.shape

    @property
    def data_type(self) -> str:
        return self._value.data_type

    def __add__(self, other: Operand | float) -> Operand:
        return self._builder.add(self, other)

    def __radd__(self, other: float) -> Operand:
        return self._builder.add(other, self)

    def __sub__(self, other: Operand | float) -> Operand:
        return self._builder.sub(self, other)

    def __rsub__(self, other: float) -> Operand:
        return self._builder.sub(other, self)

    def __mul__(self, other: Operand | float) -> Operand:
        return self._builder.mul(self, other)

    def __rmul__(self, other: float) -> Operand:
        return self._builder.mul(other, self)

    def __truediv__(self, other: Operand | float) -> Operand:
        return self._builder.div(self, other)

    def __rtruediv__(self, other: float) -> Operand:
        return self._builder.div(other, self)

    def __matmul__(self, other: Operand) -> Operand:
        return self._builder.matmul(self, other)

    def __neg__(self) -> Operand:
        return self._builder.neg(self)

    def __repr__(self) -> str:
        return f"<Operand {self._value}>"
