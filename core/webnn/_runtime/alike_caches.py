"""The guess that caches which a file declares alike have equal shapes.

A file's axes each get a dimension of their own, so a decoder has hundreds, and as many formulas
and checks to evaluate at each step. With this guess it has a handful.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from operator import itemgetter

from webnn import ops
from webnn._model import Model
from webnn._runtime.assumptions import declared_name
from webnn._system.errors import ValidationError
from webnn._types import Shape
from webnn._types.dim import Dim, name_of


class AlikeCaches:
    """`leaders` gives, for each dimension that is guessed away, the one that stands for it."""

    def __init__(self, pairs: Sequence[tuple[int, int]], leaders: dict[str, str]) -> None:
        self.leaders = leaders
        self._firsts, self._others = (itemgetter(*side) for side in zip(*pairs))

    def hold(self, shapes: Sequence[Shape]) -> bool:
        return bool(self._firsts(shapes) == self._others(shapes))


def with_alike_caches(model: Model) -> tuple[Model, AlikeCaches | None]:
    """The model as it is where the guess holds, if there is anything to guess."""
    if model.is_fixed:
        return model, None
    pasts = {n.inputs[0] for n in model.nodes if n.operator in (ops.concat, ops.cache_update)}
    shapes = [x.shape for x in model.inputs.values()]
    groups = defaultdict[Hashable, list[int]](list)
    for number, value in enumerate(model.input_values.values()):
        if value in pasts:
            names = map(name_of, value.shape)
            key = tuple(declared_name(n) if n else size for n, size in zip(names, value.shape))
            groups[key].append(number)
    pairs = [(first, other) for first, *others in groups.values() for other in others]
    leaders = dict[str, str]()
    for first, other in pairs:
        for leader, name in zip(map(name_of, shapes[first]), map(name_of, shapes[other])):
            if leader and name and name != leader and leaders.setdefault(name, leader) != leader:
                return model, None
    if not leaders or not leaders.keys().isdisjoint(leaders.values()):
        return model, None
    try:
        guessed = model._resized({name: Dim(leader) for name, leader in leaders.items()})
    except ValidationError:
        return model, None
    return guessed, AlikeCaches(pairs, leaders)
