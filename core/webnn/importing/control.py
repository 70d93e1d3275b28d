"""Branches and loops for importers.

A body is a function that emits nodes as usual, and may read any operand or size from outside it.
Its nodes are then cut out as a model of their own.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from webnn._builder.operand import Operand
from webnn._model import Model, Node, Value, free_names, needed_nodes
from webnn._system.errors import NotSupportedError
from webnn._types import MAX_ELEMENTS
from webnn._types.dim import Dim, Size, name_of, names_in, namesake
from webnn.importing._emitter import Emitter, Term
from webnn.importing.sizes import Sizes, as_term, elements_of, tensor_of
from webnn.ops._control import MAX_NESTING
from webnn.ops._host import sizes_read_by

# Gets the number of the trip and the states.
Trip: TypeAlias = Callable[[Operand, list[Operand]], Sequence[Term]]


class RanksDiffer(NotSupportedError):
    """Between two branches, or before and after a trip."""


def require_nesting(depth: int) -> None:
    """Call this on the way into a body, so that too deep a file is refused before any work."""
    if depth > MAX_NESTING:
        raise NotSupportedError(f"branches and loops are nested more than {MAX_NESTING} deep")


def position(b: Emitter) -> int:
    """Where the next node will be. The functions here take that as `start`."""
    return len(b._nodes)


def finds_sizes(b: Emitter, start: int) -> bool:
    """Whether a node from `start` on has a result whose size depends on the data."""
    return any(node.found_names for node in b._nodes[start:])


def known_before(b: Emitter, start: int) -> Callable[[Size], bool]:
    """Whether a size means something outside the bodies that were emitted from `start` on."""
    inner: set[str | None] = set()
    for node in b._nodes[start:]:
        inner.update(node.found_names)
        for body in node.bodies:
            inner.update(set(free_names(body)).difference(node.options.names))
    return lambda size: inner.isdisjoint(names_in([size]))


def refusal(b: Emitter, start: int, like: Term, message: str) -> Term:
    """For an invalid branch: a result that pairs with the other's, and raises when it is due."""
    is_outer = known_before(b, start)
    shape = [size if is_outer(size) else 1 for size in like.shape]
    return b.like(b.refuse(shape=shape, data_type=b.operand(like).data_type, message=message), like)


def found_sizes(b: Emitter, vector: Operand) -> list[Dim]:
    """A dimension for each element of a vector of integers, none of which may be negative."""
    b.read_sizes(vector)
    return sizes_read_by(b._nodes[-1])


def _cut(b: Emitter, start: int, results: Sequence[Term]) -> tuple[list[Node], list[Value]]:
    """The nodes from `start` on that the results need. They stay in `b` too, but unused."""
    outputs = [b.identity(b.operand(result))._value for result in results]
    own = needed_nodes(b._nodes[start:], outputs)
    preamble = b._preambles.of(b._nodes, start, _captured(own))
    b.budget.spend_nodes(len(preamble), "its body")
    return preamble + own, outputs


def _captured(nodes: Sequence[Node], own: Sequence[Value] = ()) -> list[Value]:
    inside = {*own, *(value for node in nodes for value in node.outputs)}
    read = dict.fromkeys(value for node in nodes for value in node.inputs)
    return [value for value in read if not value.is_constant and value not in inside]


def _model(inputs: Sequence[Value], outputs: Sequence[Value], nodes: Sequence[Node]) -> Model:
    numbered = ({str(n): value for n, value in enumerate(side)} for side in (inputs, outputs))
    return Model(next(numbered), next(numbered), nodes)


def _closure(bodies: Sequence[Model], own: Sequence[Size] = ()) -> dict[str, Any]:
    names = dict.fromkeys(name for body in bodies for name in free_names(body))
    outer = [name for name in names if name not in map(name_of, own)]
    return {"names": outer, "sizes": [Dim(name) for name in outer]}


def _require_alike(what: str, a: Sequence[Any], b: Sequence[Any]) -> None:
    if [len(x.shape) for x in a] != [len(x.shape) for x in b]:
        first, second = ([list(x.shape) for x in side] for side in (a, b))
        raise RanksDiffer(f"{what} the shapes {first} and {second}, whose ranks differ")


def branch(b: Emitter, condition: Operand, body: Callable[[bool], Sequence[Term]]) -> list[Operand]:
    """Those of `body(False)` if the one element of `condition` is 0, else of `body(True)`."""
    label, start = b.label, position(b)
    firsts, seconds = body(True), body(False)
    b.label = label
    return either(b, start, condition, firsts, seconds)


def either(
    b: Emitter, start: int, condition: Operand, firsts: Sequence[Term], seconds: Sequence[Term]
) -> list[Operand]:
    """As `branch`, for two bodies that have been emitted from `start` on."""
    parts = [_cut(b, start, results) for results in (firsts, seconds)]
    _require_alike("its branches give", parts[0][1], parts[1][1])
    captured = list(dict.fromkeys(value for nodes, _ in parts for value in _captured(nodes)))
    bodies = [_model(captured, outputs, nodes) for nodes, outputs in parts]
    operands = [_scalar(b, condition), *map(b._operand, captured)]
    outputs = b.branch(*operands, then_body=bodies[0], else_body=bodies[1], **_closure(bodies))
    return _like(b, outputs, firsts)


def _like(b: Emitter, outputs: list[Operand], results: Sequence[Term]) -> list[Operand]:
    for output, result in zip(outputs, results):
        b.like(output, result)
    return outputs


def _scalar(b: Emitter, x: Term) -> Operand:
    return b.reshape(b.operand(x), []) if x.shape else b.operand(x)


def repeat(
    b: Emitter,
    limit: Term | Sizes,
    condition: Term | Sizes,
    states: Sequence[Term],
    trip: Trip,
    changing: set[tuple[int, int]] | None = None,
) -> list[Operand]:
    """As `loop`, but it makes a scan if sizes alone tell the number of trips.

    The body is emitted again as long as it turns out to change another axis of a state. `changing`
    gathers those states and axes. Whoever emits a loop again passes it again, or the work would
    double with each level of nesting.
    """
    label, initial = b.label, [b.operand(state) for state in states]
    changing = set() if changing is None else changing
    while True:
        start, count, own = position(b), len(changing), list[Size]()
        inputs = [Value((), "int64")]
        for index, state in enumerate(initial):
            shape = list(state.shape)
            for axis in range(len(shape)):
                if (index, axis) in changing:
                    shape[axis] = namesake("count", f"state {start}/{index}/{axis}")
                    own.append(shape[axis])
            inputs.append(Value(tuple(shape), state.data_type))
        number, *current = map(b._operand, inputs)
        # The node gives a loop within this one another start, and so other names.
        goes_on, *results = trip(b.identity(number), _like(b, current, states))
        b.label = label
        _require_alike("before and after a trip, its states have", current, results[: len(states)])
        for index, (before, after) in enumerate(zip(current, results)):
            pairs = enumerate(zip(before.shape, after.shape))
            changing.update((index, axis) for axis, (old, new) in pairs if old != new)
        if len(changing) == count:
            break
    trips = _trips(limit, condition) if isinstance(goes_on, np.ndarray) and goes_on.item() else None
    nodes, outputs = _cut(b, start, [_scalar(b, goes_on), *results] if trips is None else results)
    captured = _captured(nodes, inputs)
    body = _model([*inputs, *captured], outputs, nodes)
    operands = [*initial, *map(b._operand, captured)]
    options = {"body": body, "carried": len(states), **_closure([body], own)}
    if trips is not None:
        return _like(b, b.scan(*operands, trips=trips, **options), results)
    bounds = (_scalar(b, as_term(b, each)) for each in (limit, condition))
    return _like(b, b.loop(*bounds, *operands, **options), results)


def _trips(limit: Term | Sizes, condition: Term | Sizes) -> Size | None:
    """Those of a loop that its body never ends, if sizes tell them and a scan can count them."""
    if isinstance(limit, Operand) or isinstance(condition, Operand):
        return None
    (count,), (starts,) = elements_of(limit), elements_of(condition)
    if not isinstance(count, Dim) and count > MAX_ELEMENTS:
        return None
    trips: Size = Dim.max(count, 0) * starts
    return trips


def scan(b: Emitter, trips: Size, states: Sequence[Term], trip: Trip) -> list[Operand]:
    """The last states and the joined parts. `trip` gives the next states, and then its parts."""
    limit, always = tensor_of([trips], [], np.int64), np.array(True)
    return repeat(b, limit, always, states, lambda number, last: [always, *trip(number, last)])


def loop(
    b: Emitter, limit: Term, condition: Term, states: Sequence[Term], trip: Trip
) -> list[Operand]:
    """As `scan`, for at most `limit` trips. `trip` first gives whether another follows."""
    return repeat(b, b.operand(limit), condition, states, trip)
