"""Arithmetic on free sizes, which a file spells as operators on small tensors."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np

from webnn._builder.operand import Operand
from webnn._types import MAX_ELEMENTS, Array, Shape
from webnn._types.dim import (
    Dim,
    UnknownSize,
    ceil_div,
    exact_quotient,
    is_fixed,
    is_natural,
    known_divisor,
    may_be_zero,
)
from webnn.importing import tensors as t
from webnn.importing._emitter import DType, Emitter, Term, computing_type

MOST_ELEMENTS = 256  # a longer tensor is data, not a shape
_LARGEST_DENOMINATOR = 10_000
_SIZES_TRIED = 1 << 14


def simple_fraction(number: float) -> Fraction:
    """The simple fraction that a float32 stands for. Its own value would break ties by chance."""
    exact = Fraction(number)
    candidates = (exact.limit_denominator(10**digits) for digits in range(1, 5))
    return next((each for each in candidates if np.float32(each) == np.float32(number)), exact)


@dataclass(frozen=True)
class Ratio:
    """A fraction of sizes.

    If it is a size times a float32, `factor` is that float.
    """

    numerator: int
    denominator: int = 1
    factor: float = field(default=1, compare=False)

    @staticmethod
    def of(number: Ratio | Fraction | float) -> Ratio:
        if isinstance(number, Ratio):
            return number
        if isinstance(number, int | Dim):
            return Ratio(number)
        fraction = number if isinstance(number, Fraction) else simple_fraction(number)
        return Ratio(fraction.numerator, fraction.denominator)

    @staticmethod
    def reduced(numerator: int, denominator: int) -> Ratio:
        if denominator == 0:
            raise ZeroDivisionError(f"{numerator} is divided by 0")
        if is_natural(-denominator):
            numerator, denominator = -numerator, -denominator
        if (quotient := exact_quotient(numerator, denominator)) is not None:
            return Ratio(quotient)
        multiple = known_divisor(denominator)
        if isinstance(quotient := exact_quotient(numerator * multiple, denominator), int):
            numerator, denominator = quotient, multiple
        common = math.gcd(known_divisor(numerator), known_divisor(denominator))
        return Ratio(numerator // common, denominator // common)

    def __add__(self, other: Ratio | float) -> Ratio:
        other = Ratio.of(other)
        numerator = self.numerator * other.denominator + other.numerator * self.denominator
        return Ratio.reduced(numerator, self.denominator * other.denominator)

    def __neg__(self) -> Ratio:
        return Ratio(-self.numerator, self.denominator)

    def __sub__(self, other: Ratio | float) -> Ratio:
        return self + -Ratio.of(other)

    def __mul__(self, other: Ratio | float) -> Ratio:
        by = Ratio.of(other)
        product = Ratio.reduced(self.numerator * by.numerator, self.denominator * by.denominator)
        factor = other if isinstance(other, float) and self.denominator == 1 else 1
        return Ratio(product.numerator, product.denominator, factor)

    def __truediv__(self, other: Ratio | float) -> Ratio:
        by = Ratio.of(other)
        return Ratio.reduced(self.numerator * by.denominator, self.denominator * by.numerator)

    def floor(self) -> int:
        self._require_exact(np.floor)
        return self.numerator // self.denominator

    def ceil(self) -> int:
        self._require_exact(np.ceil)
        if not is_natural(self.denominator):
            return -(-self.numerator // self.denominator)
        ceiling: int = ceil_div(self.numerator, self.denominator)
        return ceiling

    def truncated(self) -> int:
        self._require_exact(np.trunc)
        return _truncated_quotient(self.numerator, self.denominator)

    def _require_exact(self, rounded: Callable[[Any], Any]) -> None:
        """In float32, 10 * 0.7 is 7, but 90 * 1.3 falls short of 117. No formula says that."""
        fraction = simple_fraction(self.factor)
        if fraction.denominator == 1 or is_fixed((self.numerator, self.denominator)):
            return
        sizes = np.arange(_SIZES_TRIED, dtype=np.float64)
        exact = rounded(sizes * fraction.numerator / fraction.denominator)
        if (rounded((sizes * self.factor).astype(np.float32)) != exact).any():
            size = (self / Ratio.of(fraction)).numerator
            raise UnknownSize(f"how {self.factor:g} times {size} rounds depends on that size")


@dataclass(frozen=True, eq=False)
class Sizes:
    """A small tensor that is known but for some free sizes among its elements.

    Such an element is a `Dim`, which for a bool is 0 or 1, and in a tensor of floats a `Ratio`.
    """

    elements: tuple[Any, ...]
    shape: Shape
    dtype: DType
    _operands: list[Operand] = field(default_factory=list)

    def operand(self, b: Emitter) -> Operand:
        """The tensor as data, which the graph computes."""
        if not self._operands:
            data_type = computing_type(self.dtype)
            parts = [_as_data(b, each, data_type) for each in self.elements]
            self._operands.append(t.reshape(b, t.concat(b, parts, 0), self.shape))
            b.like(self._operands[0], np.empty(0, self.dtype))
        return self._operands[0]

    @property
    def free_size(self) -> int:
        """One of the sizes that keep it from being known."""
        element = next(each for each in self.elements if isinstance(each, Dim | Ratio))
        parts = (element.numerator, element.denominator) if type(element) is Ratio else [element]
        return next(part for part in parts if isinstance(part, Dim))


def _as_data(b: Emitter, element: Any, data_type: str) -> Operand:
    if isinstance(element, Ratio):
        # Without its factor, which could take it past int32.
        factor = known_divisor(element.numerator)
        x = _as_data(b, element.numerator // factor, data_type)
        x = x if factor == 1 else x * factor
        return x if element.denominator == 1 else x / element.denominator
    if isinstance(element, Dim):
        return t.as_type(b, b.range(element, element + 1), data_type)
    return b.constant(np.array([element]).astype(data_type))


def elements_of(tensor: Sizes | Array) -> list[Any]:
    if isinstance(tensor, Sizes):
        return list(tensor.elements)
    return [each + 0 for each in tensor.reshape(-1).tolist()]  # + 0 makes a bool a number


def tensor_of(elements: Sequence[Any], shape: Sequence[int], dtype: Any) -> Sizes | Array:
    """An array if no element is free."""
    settled = tuple(
        each.numerator / each.denominator
        if isinstance(each, Ratio) and is_fixed((each.numerator, each.denominator))
        else each
        for each in elements
    )
    if any(isinstance(each, Dim | Ratio) for each in settled):
        return Sizes(settled, tuple(shape), np.dtype(dtype))
    return np.array(settled).astype(dtype).reshape(shape)


def as_term(b: Emitter, tensor: Sizes | Term) -> Term:
    return tensor.operand(b) if isinstance(tensor, Sizes) else tensor


def is_positive(size: int) -> int:
    """1 or 0, as a formula if it depends on the sizes."""
    return Dim.min(Dim.max(size, 0), 1)


def _magnitude(size: int) -> int:
    return Dim.max(size, -size)


def _is_nonzero(size: int) -> int:
    return is_positive(_magnitude(size)) if may_be_zero(size) else 1


def _truncated_quotient(a: int, b: int) -> int:
    if not is_natural(b):
        if not is_natural(-b):
            raise UnknownSize(f"the sign of {b} is not known")
        a, b = -a, -b
    return Dim.max(a, 0) // b - Dim.max(-a, 0) // b


def least(a: int, b: int) -> int:
    """Files write the largest integer for no limit, and no size reaches it."""
    for size, limit in (a, b), (b, a):
        if isinstance(size, Dim) and isinstance(limit, int) and limit >= MAX_ELEMENTS:
            return size
    return Dim.min(a, b)


def _chosen(condition: Any, a: Any, b: Any) -> Any:
    if isinstance(condition, int):
        return a if condition else b
    if condition == is_positive(a - b):
        return Dim.max(a, b)
    if condition == is_positive(b - a):
        return Dim.min(a, b)
    return b + condition * (a - b)


_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _truncated_quotient,
    "mod": operator.mod,
    "fmod": lambda a, b: a - _truncated_quotient(a, b) * b,
    "neg": operator.neg,
    "abs": _magnitude,
    "min": least,
    "max": Dim.max,
    "where": _chosen,
}
_PREDICATES: dict[str, Callable[..., Any]] = {
    "equal": lambda a, b: 1 - _is_nonzero(a - b),
    "greater": lambda a, b: is_positive(a - b),
    "greater_or_equal": lambda a, b: is_positive(a - b + 1),
    "lesser": lambda a, b: is_positive(b - a),
    "lesser_or_equal": lambda a, b: is_positive(b - a + 1),
    "logical_and": Dim.min,
    "logical_or": Dim.max,
    "logical_xor": lambda a, b: _magnitude(a - b),
    "logical_not": lambda a: 1 - a,
}
_ON_FLOATS: dict[str, Callable[..., Any]] = {
    "add": lambda a, b: Ratio.of(a) + b,
    "sub": lambda a, b: Ratio.of(a) - b,
    "mul": lambda a, b: a * b if isinstance(a, Ratio) else Ratio.of(b) * a,
    "div": lambda a, b: Ratio.of(a) / b,
    "reciprocal": lambda a: Ratio(1) / a,
    "neg": lambda a: -Ratio.of(a),
    "floor": lambda a: Ratio(Ratio.of(a).floor()),
    "ceil": lambda a: Ratio(Ratio.of(a).ceil()),
}


def _is_simple(element: Any) -> bool:
    if not isinstance(element, float):
        return True
    is_small = abs(element) < MAX_ELEMENTS
    return is_small and simple_fraction(element).denominator <= _LARGEST_DENOMINATOR


def apply(method: str, *tensors: Sizes | Array) -> Sizes | Array | None:
    """An element-wise builder method, "mod" or "fmod". None if no formula gives the result."""
    dtype = tensors[-1].dtype
    function = (_ON_FLOATS if dtype.kind == "f" else _ON_INTEGERS | _PREDICATES).get(method)
    shape = np.broadcast_shapes(*(each.shape for each in tensors))
    if function is None or not 0 < math.prod(shape) <= MOST_ELEMENTS:
        return None
    columns = []
    for tensor in tensors:
        elements = elements_of(tensor)
        if not all(map(_is_simple, elements)):
            return None
        places = np.broadcast_to(np.arange(len(elements)).reshape(tensor.shape), shape)
        columns.append([elements[place] for place in places.flat])
    try:
        results = list(map(function, *columns))
    except (UnknownSize, ZeroDivisionError):
        return None
    return tensor_of(results, shape, np.bool_ if method in _PREDICATES else dtype)


def convert(tensor: Sizes, target: DType) -> Sizes | Array | None:
    """A cast. None if the target may be too narrow for a size."""
    elements, from_floats = list(tensor.elements), tensor.dtype.kind == "f"
    if target == np.bool_ and not from_floats:
        elements = list(map(_is_nonzero, elements))
    elif target.kind not in "if" or target.itemsize < 4 or not all(map(_is_simple, elements)):
        return None
    elif target.kind == "f":
        elements = [
            Ratio(x) if isinstance(x, Dim) else x if from_floats else float(x) for x in elements
        ]
    elif from_floats:
        try:
            elements = [Ratio.of(each).truncated() for each in elements]
        except UnknownSize:
            return None
    return tensor_of(elements, tensor.shape, target)


def _from_start(index: int, size: int) -> int:
    """A negative index counts from the end."""
    if isinstance(index, int) and index <= -MAX_ELEMENTS:
        return -1
    return index + size * is_positive(-index)


def sliced(size: int, start: int, end: int, step: int) -> t.Span:
    """Python's slice of an axis, but going backwards from before the beginning takes an element."""
    if is_fixed((size, start, end)):
        indices = range(size)[max(start, -size) : end : step]
        return t.Span(indices.start, len(indices), step)
    start, end = Dim.max(_from_start(start, size), 0), _from_start(end, size)
    if step > 0:
        start, end = least(start, size), least(end, size)
        distance = end - start
    else:
        start, end = least(start, size - 1), Dim.max(least(end, size - 1), -1)
        distance = start - end
    stride = min(abs(step), MAX_ELEMENTS)
    length = ceil_div(Dim.max(distance, 0), stride)
    return t.Span(
        Dim.max(start, 0) if length == 1 else start, length, stride if step > 0 else -stride
    )


def progression(b: Emitter, start: Any, limit: Any, delta: Any, dtype: DType) -> Operand:
    """Python's range, for arguments of which some are free."""
    data_type = computing_type(dtype)
    if dtype.kind != "f":
        return t.as_type(b, b.range(start, limit, delta), data_type)
    count = Dim.max(((Ratio.of(limit) - start) / delta).ceil(), 0)
    values = b.operand(t.convert(b, b.range(0, count), dtype))
    values = values if delta == 1 else values * _as_data(b, delta, data_type)
    return values if start == 0 else values + _as_data(b, start, data_type)


def is_filled_with(b: Emitter, x: Term, number: float) -> bool:
    """Whether every element is known to be that number, though their count may be free."""
    while isinstance(x, Operand) and (expansion := b.origin(x, "expand")):
        x = expansion.arguments[0]
    values = x._value.constant if isinstance(x, Operand) else x
    return values is not None and bool((values == number).all())
