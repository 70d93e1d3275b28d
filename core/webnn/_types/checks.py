"""Conditions on sizes. One that cannot be decided yet is noted, and checked at the call.

Each function is false only where its condition fails for every size.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from operator import eq, le
from typing import Literal, NamedTuple

from webnn._types.dim import Size, is_natural, may_be_zero

Relation = Literal["equal", "at most", "broadcasts", "1 or"]

HOLDS: dict[Relation, Callable[[int, int], bool]] = {
    "equal": eq,
    "at most": le,
    "broadcasts": lambda size, target: size in (1, target),
    "1 or": lambda size, target: size in (1, target),  # of a formula, and no ground for a guess
}


class Check(NamedTuple):
    relation: Relation
    left: Size
    right: Size


_noted = ContextVar[list[Check] | None]("noted", default=None)


@contextmanager
def noting() -> Iterator[list[Check]]:
    """Collects the conditions that the functions here leave open."""
    checks: list[Check] = []
    token = _noted.set(checks)
    try:
        yield checks
    finally:
        _noted.reset(token)


def _note(relation: Relation, left: Size, right: Size) -> bool:
    if (checks := _noted.get()) is not None:
        checks.append(Check(relation, left, right))
    return True


def equal(a: Size, b: Size) -> bool:
    return a == b or (may_be_zero(a - b) and _note("equal", a, b))


def equal_shapes(a: Sequence[Size], b: Sequence[Size]) -> bool:
    return len(a) == len(b) and all(map(equal, a, b))


def at_most(a: Size, b: Size) -> bool:
    if isinstance(room := b - a, int):
        return room >= 0
    return is_natural(room) or (not is_natural(-room - 1) and _note("at most", a, b))


def divides(divisor: Size, size: Size) -> bool:
    return equal(size, 0) if divisor == 0 else equal(size % divisor, 0)


def broadcasts(size: Size, target: Size) -> bool:
    if size in (1, target):
        return True
    if not may_be_zero(size - 1):
        return equal(size, target)
    return _note("broadcasts", size, target) if may_be_zero(size - target) else equal(size, 1)


def simplest(*sizes: Size) -> Size:
    """Of formulas that are checked to be equal."""
    return min(sizes, key=lambda size: 0 if isinstance(size, int) else len(repr(size)))
