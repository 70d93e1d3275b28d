"""PyTorch's symbolic sizes as WebNN's.

Python arithmetic on a `SymInt` is harmless, but a test of one adds a condition to its trace.
Nothing here does.
"""

import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import sympy
import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._sympy import functions

from webnn import Dim, NotSupportedError
from webnn.backend import Shape, SizeProgram, interpret

_FLOAT32_INTEGERS = 2**24
_OPERATIONS: list[tuple[Any, Callable[[Any, Any], Any]]] = [
    (sympy.Add, operator.add),
    (sympy.Mul, operator.mul),
    (functions.FloorDiv, operator.floordiv),
    ((sympy.Mod, functions.Mod, functions.PythonMod), operator.mod),
    ((sympy.Min, functions.Min), Dim.min),
    ((sympy.Max, functions.Max), Dim.max),
]
_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": operator.floordiv,
    "min": torch.sym_min,
    "max": torch.sym_max,
}


@functools.lru_cache(4096)
def _formula(expression: sympy.Expr) -> Any:
    if expression.is_Integer:
        return int(expression)
    if expression.is_Symbol:
        if free_unbacked_symbols(expression):
            raise NotSupportedError("a shape depends on the data")
        return Dim(expression.name)
    if isinstance(expression, sympy.Pow | functions.PowByNatural):
        base, exponent = expression.args
        if exponent.is_Integer and exponent > 0:
            return math.prod([_formula(base)] * int(exponent))
    for kind, operation in _OPERATIONS:
        if isinstance(expression, kind):
            return functools.reduce(operation, map(_formula, expression.args))
    raise NotSupportedError(f"the size {expression} is not computed with integers alone")


def _violation(relation: sympy.Rel) -> Any:
    numerator, denominator = sympy.fraction(
        sympy.together(_exact(relation.lhs) - _exact(relation.rhs))
    )
    difference = _formula(numerator) * (1 if denominator.is_Integer else _formula(denominator))
    distance = Dim.max(difference, -difference)
    least = {"==": distance, "!=": 1 - distance, "<=": difference, "<": difference + 1}
    return Dim.max((least | {">=": -difference, ">": 1 - difference})[relation.rel_op], 0)


def violation(condition: sympy.Basic) -> Any:
    """A size that is 0 where the condition holds, and positive elsewhere."""
    if isinstance(condition, sympy.Not):
        condition = sympy.to_nnf(condition)
    if isinstance(condition, sympy.Rel):
        return _violation(condition)
    if isinstance(condition, sympy.And):
        return sum(map(violation, condition.args))
    if isinstance(condition, sympy.Or):
        return functools.reduce(Dim.min, map(violation, condition.args))
    if condition in (sympy.true, sympy.false):
        return int(not condition)
    raise NotSupportedError("it is no comparison of sizes")


def as_size(size: int | torch.SymInt) -> int:
    return _formula(size.node.expr) if isinstance(size, torch.SymInt) else size


def _exact(expression: sympy.Expr) -> sympy.Expr:
    operands = [_exact(each) for each in expression.args]
    if expression.is_Float:
        return sympy.Rational(expression)
    if isinstance(expression, functions.ToFloat):
        return operands[0]
    if isinstance(expression, functions.FloatTrueDiv | functions.IntTrueDiv):
        return operands[0] / operands[1]
    return expression.func(*operands) if expression.is_Add or expression.is_Mul else expression


def as_ratio(number: torch.SymFloat) -> list[int | torch.SymInt] | None:
    """A numerator and a denominator, if the number is a quotient of sizes."""
    parts = sympy.fraction(sympy.together(_exact(number.node.expr)))
    if any(abs(factor) > _FLOAT32_INTEGERS for p in parts for factor in p.atoms(sympy.Integer)):
        return None
    try:
        for part in parts:
            _formula(part)
    except NotSupportedError:
        return None
    return [number.node.shape_env.create_symintnode(part, hint=None) for part in parts]


def shape_of(tensor: torch.Tensor) -> Shape:
    return tuple(map(as_size, tensor.shape))


def strides_of(tensor: torch.Tensor) -> Shape:
    return tuple(map(as_size, tensor.stride()))


def has_formula(value: object) -> bool:
    """Whether it is a size that `as_size` takes."""
    try:
        return isinstance(value, int | torch.SymInt) and as_size(value) is not None
    except NotSupportedError:
        return False


def symbol_name(value: object) -> str | None:
    """Of a size that is one symbol and nothing more."""
    is_symbol = isinstance(value, torch.SymInt) and value.node.expr.is_Symbol
    return str(value.node.expr) if is_symbol else None  # type: ignore[attr-defined]


def as_traced(size: int | torch.SymInt) -> int:
    """Its value in the call that was traced."""
    return int(size.node.hint) if isinstance(size, torch.SymInt) else size


def traced_values(shape: Shape, fake: torch.Tensor) -> list[int]:
    """A shape in the call that was traced, of which `fake` is a part."""
    environment = fake.fake_mode.shape_env
    values = environment.backed_var_to_val if environment else {}
    return SizeProgram(shape)({str(symbol): int(value) for symbol, value in values.items()})


def has_fixed_shape(tensor: torch.Tensor) -> bool:
    return all(isinstance(each, int) for each in (*tensor.shape, *tensor.stride()))


def depends_on_data(value: object) -> bool:
    return bool(free_unbacked_symbols(value))


def computed(
    size: int, symbols: Mapping[str, Any], call: Callable[..., Any] = lambda f, *xs: f(*xs)
) -> Any:
    """The size from what stands for its names. `call(function, a, b)` makes each step."""

    def apply(kind: str, *operands: Any) -> Any:
        if kind in _ARITHMETIC:
            return call(_ARITHMETIC[kind], *operands)
        return symbols[operands[0]] if kind == "name" else operands[0]

    return interpret(size, apply, {})


def known_size() -> None:
    """The target of a node that reads no other, since the formula in its `val` says it all."""


def is_size(node: Node) -> bool:
    return node.target is known_size
