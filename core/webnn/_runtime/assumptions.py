"""Fewer dimensions make simpler formulas, and so more fusion and fewer copies."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from webnn._types.checks import Check
from webnn._types.dim import (
    Dim,
    Size,
    broadcast_parts,
    name_of,
    names_in,
    public_name,
    substituted,
)

_UNNAMED = re.compile(r":\d+\Z")  # INPUT:AXIS


def declared_name(name: str) -> str:
    """What a file calls the axis, which may be nothing."""
    return "" if _UNNAMED.search(public_name(name)) else public_name(name)


def _namesakes_that_equate(sides: Sequence[Size]) -> Iterator[tuple[Size, Size]]:
    """Axes of the same name inside formulas, if that is all by which the formulas differ."""
    names = names_in(sides)
    firsts = {public_name(name): Dim(name) for name in sorted(names, reverse=True)}
    merged = {substituted(side, lambda name: firsts[public_name(name)]) for side in sides}
    if len(merged) < len(set(sides)):
        yield from ((firsts[public_name(name)], Dim(name)) for name in names)


def _likely_pairs(checks: Iterable[Check]) -> Iterator[tuple[Size, Size]]:
    """A file's axes that meet in a broadcast, and have the same name or none."""
    for check in checks:
        if check.relation != "broadcasts":
            continue
        sides = (*broadcast_parts(check.left), *broadcast_parts(check.right))
        names = {name: side for side in sides if (name := name_of(side))}
        has_unnamed, groups = any(map(_UNNAMED.search, names)), defaultdict(list)
        for name in sorted(names):
            groups["" if has_unnamed else public_name(name)].append(names[name])
        yield from ((first, other) for first, *others in groups.values() for other in others)
        if len(set(sides)) > max(len(names), 1):  # one is a formula, and they differ
            yield from _namesakes_that_equate(sides)


def _resolved(size: Size, implied: dict[str, Size]) -> Size:
    """In the names that `implied` lacks. It brings the formulas that it needs there up to date."""

    def replaced_names(size: Size) -> list[str]:
        return [name for name in names_in([size]) if name in implied]

    def replaced(size: Size) -> Size:
        if not replaced_names(size):
            return size
        return substituted(size, lambda name: implied[name] if name in implied else Dim(name))

    pending = replaced_names(size)
    while pending:
        formula = implied[pending[-1]]
        if stale := [name for name in replaced_names(formula) if replaced_names(implied[name])]:
            pending += stale
        else:
            implied[pending.pop()] = replaced(formula)
    return replaced(size)


def implied_sizes(checks: Iterable[Check], *, guesses: bool) -> dict[str, Size]:
    """The dimensions that must equal a formula of the others, or with `guesses` are likely to."""
    pairs = [(each.left, each.right) for each in checks if each.relation == "equal"]
    if guesses:
        pairs[:0] = _likely_pairs(checks)
    implied: dict[str, Size] = {}
    for pair in dict.fromkeys(pairs):
        a, b = (_resolved(size, implied) for size in pair)
        for size, other in (b, a), (a, b):
            if (name := name_of(size)) and name not in names_in([other]):
                implied[name] = other
                break
    return {name: _resolved(implied[name], implied) for name in list(implied)}
