"""From the shapes of a call's inputs to the sizes of everything, with all that they must meet."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice, product

from webnn._model import Model, Node, Value, free_names
from webnn._runtime.ports import Ports
from webnn._system.errors import ValidationError
from webnn._system.properties import cached_property
from webnn._types import Descriptor, Shape, check_limits
from webnn._types.binding import solve, sources, wrong_shape
from webnn._types.checks import HOLDS, Check, noting
from webnn._types.dim import (
    Atom,
    Dim,
    Size,
    broadcast_parts,
    broadcasts_in,
    names_in,
    public_name,
    substitution,
)
from webnn._types.size_program import SizeProgram

_SAMPLE_SIZES = (64, 1, 2, 224, 3, 16, 512, 7)
_MOST_SAMPLES = 2000


def _without_nodes(body: Model) -> Model:
    return Model(body.input_values, body.output_values, ())


class Conditions:
    """What the nodes' shape rules left open. It keeps no weights alive."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.checks: dict[Check, Node] = {}
        distinct = dict[Hashable, Node]()  # layers repeat
        for node in nodes:
            shapes = tuple(value and value.shape for value in node.operands)
            distinct.setdefault((node.operator, shapes, *node.options.values()), node)
        seen, checked = set[Atom](), set[Size]()
        for node in distinct.values():
            if not node.is_fixed:
                blanks = tuple(v and Value(v.shape, v.data_type) for v in node.operands)
                with noting() as noted:
                    node._remade(blanks, lambda size: size)
                # A formula may hold a broadcast that no node makes, which has no value if it fails.
                checked.update(check.right for check in noted if check.relation == "broadcasts")
                for joint in broadcasts_in(node._sizes(), seen):
                    if joint not in checked:
                        noted += [Check("1 or", part, joint) for part in broadcast_parts(joint)]
                for check in noted:
                    if check not in self.checks:
                        self.checks[check] = replace(
                            node._with_bodies(_without_nodes), operands=blanks
                        )

    @staticmethod
    def among(parts: Iterable[Conditions], names: Collection[str]) -> Conditions:
        """Those of the parts' conditions that these dimensions decide."""
        joint, known = Conditions(()), set(names)
        for part in parts:
            joint.checks |= {c: n for c, n in part.checks.items() if known >= {*names_in(c[1:])}}
        return joint

    @cached_property
    def _sides(self) -> SizeProgram:
        return SizeProgram(side for _, *sides in self.checks for side in sides)

    def first_unmet(self, sizes: Mapping[str, int]) -> Check | None:
        sides = iter(self._sides(sizes))
        for check, left, right in zip(self.checks, sides, sides):
            if not HOLDS[check.relation](left, right):
                return check
        return None

    def require(self, sizes: Mapping[str, int]) -> None:
        if (check := self.first_unmet(sizes)) is None:
            return
        node, resize = self.checks[check], substitution(lambda name: sizes.get(name, Dim(name)))
        cause = f"{node}: expected {check.left!r} to be {check.relation} {check.right!r}"
        try:  # the shape rule says best what is wrong
            operands = [
                v and Value(tuple(map(resize, v.shape)), v.data_type) for v in node.operands
            ]
            node._remade(operands, resize)
        except ValidationError as error:
            cause = str(error)
        names = names_in(check[1:]) or [name for name in node.names if name in sizes]
        shown = list(map(public_name, names))
        if len(set(shown)) < len(shown):  # namesakes differ only in their places
            shown = names
        facts = " and ".join(f"{text} is {sizes[name]}" for text, name in zip(shown, names))
        raise ValidationError(f"where {facts}, {cause}")


class Sizing:
    def __init__(
        self,
        inputs: Mapping[str, Descriptor],
        outputs: Mapping[str, Descriptor],
        conditions: Conditions | None = None,
        names: Sequence[str] = (),
    ) -> None:
        self.inputs, self._outputs, self._names = inputs, outputs, names
        self.conditions = conditions or Conditions(())
        self._sources = sources({name: each.shape for name, each in self.inputs.items()})
        # Layers repeat, so a call's work is done once for each distinct descriptor.
        numbers = dict[Descriptor, int]()
        self._input_kinds, self._output_kinds = (
            [numbers.setdefault(each, len(numbers)) for each in side.values()]
            for side in (inputs, outputs)
        )
        self._kinds = [(each.rank, each.data_type) for each in numbers]
        self._extents = SizeProgram(size for each in numbers for size in each.shape)

    @staticmethod
    def of(model: Model) -> Sizing:
        return Sizing(model.inputs, model.outputs, Conditions(model.nodes), free_names(model))

    def ports(self, sizes: Mapping[str, int]) -> Ports:
        extents = iter(self._extents(sizes))
        kinds = [Descriptor(tuple(islice(extents, rank)), name) for rank, name in self._kinds]
        return Ports(
            dict(zip(self.inputs, map(kinds.__getitem__, self._input_kinds))),
            dict(zip(self._outputs, map(kinds.__getitem__, self._output_kinds))),
        )

    def __call__(self, shapes: Sequence[Shape]) -> tuple[dict[str, Size], Ports]:
        """Each dimension's size and the call's ports, given the inputs' shapes in order."""
        given, distinct = dict(zip(self.inputs, shapes)), dict[tuple[int, Shape], str]()
        for key, name in zip(zip(self._input_kinds, shapes), self.inputs):
            distinct.setdefault(key, name)
        for (kind, shape), name in distinct.items():
            if len(shape) != self._kinds[kind][0]:
                raise wrong_shape(name, shape, self.inputs[name].shape, {}, {})
            check_limits(shape, f"input {name!r}", may_be_empty=True)
        sizes = solve(self._sources, given, {})
        ports = self.ports(sizes)
        for (_, shape), name in distinct.items():
            if shape != ports.inputs[name].shape:
                raise wrong_shape(name, shape, self.inputs[name].shape, sizes, self._sources)
        self.conditions.require(sizes)
        return sizes, ports

    def sample(self, *, smallest: bool = False) -> dict[str, int] | None:
        """Some sizes at which the model is valid, if they are easily found."""
        names = list(dict.fromkeys([*self._sources, *self._names]))
        choices = sorted(_SAMPLE_SIZES) if smallest else _SAMPLE_SIZES
        alike = ([size] * len(names) for size in choices)
        mixed = islice(product([*choices, 0], repeat=len(names)), _MOST_SAMPLES)
        tried = (dict(zip(names, sizes)) for each in (alike, mixed) for sizes in each)
        met = (each for each in tried if not self.conditions.first_unmet(each))
        # A stage's input may have a size such as `n - 2`, whose condition is an earlier stage's.
        return next((each for each in met if min(self._extents(each), default=0) >= 0), None)
