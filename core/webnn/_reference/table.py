"""The reference's kernels, by operator. Each is `kernel(node, *arrays)`."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from webnn.ops import Operator

Function = TypeVar("Function", bound=Callable[..., Any])


class Kernel(NamedTuple):
    function: Callable[..., Any]
    moves_only: bool  # it computes nothing, so its floats need no widening


kernels: dict[Operator, Kernel] = {}


def kernel(*operators: Operator, moves_only: bool = False) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        kernels.update(dict.fromkeys(operators, Kernel(function, moves_only)))
        return function

    return register


def formulas(rows: dict[Operator, Callable[..., Any]], *, moves_only: bool = False) -> None:
    """Register functions of the form `formula(*arrays, **options)`."""
    for operator, formula in rows.items():
        kernel(operator, moves_only=moves_only)(
            lambda node, *arrays, formula=formula: formula(*arrays, **node.options)
        )
