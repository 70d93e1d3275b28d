"""Element-wise expressions, which every kernel applies to its result before storing it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from webnn._types import FLOATS
from webnn.compiler.views import View

T = TypeVar("T")


@dataclass(frozen=True)
class Term:
    """An element-wise operator by name, applied to earlier terms by position.

    Three more names are leaves: "result" is what the kernel computed, "load" reads the operand
    numbered `numbers[0]`, and "literal" is `numbers[0]`. Otherwise `numbers` are the options.
    """

    operator: str
    data_type: str
    arguments: tuple[int, ...] = ()
    numbers: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Sink:
    """Where results go: through the terms, the last of which is stored in `output`."""

    terms: tuple[Term, ...]
    operands: tuple[View, ...]
    output: View

    @staticmethod
    def plain(output: View) -> Sink:
        return Sink((Term("result", output.data_type),), (), output)

    def evaluate(self, result: T | None, load: Callable[[int], T], apply: Callable[..., T]) -> T:
        """Fold the terms, with `apply(term, *arguments)` for literals and operators."""
        values: list[Any] = []
        for term in self.terms:
            if term.operator == "result":
                values.append(result)
            elif term.operator == "load":
                values.append(load(term.numbers[0]))
            else:
                values.append(apply(term, *(values[index] for index in term.arguments)))
        return values[-1]  # type: ignore[no-any-return]


class Formula:
    """A `Sink` in the making. Each method gives the position of its term."""

    def __init__(self, output: View) -> None:
        self._output = output
        self._terms: list[Term] = []
        self._operands: list[View] = []

    def apply(self, operator: str, data_type: str, *arguments: int, numbers: Any = ()) -> int:
        self._terms.append(Term(operator, data_type, arguments, tuple(numbers)))
        return len(self._terms) - 1

    def literal(self, number: float, data_type: str) -> int:
        exact = float(number) if data_type in FLOATS else int(number)
        return self.apply("literal", data_type, numbers=[exact])

    def load(self, view: View) -> int:
        """Read a view, which is broadcast to the output."""
        if view.storage.data is not None and not any(view.strides):
            return self.literal(view.storage.data[view.offset], view.data_type)
        self._operands.append(view.spread(self._output.shape))
        return self.apply("load", view.data_type, numbers=[len(self._operands) - 1])

    def sink(self) -> Sink:
        return Sink(tuple(self._terms), tuple(self._operands), self._output)
