"""Tracing the NaNs and infinities of a model's outputs back to the node that made them.

One that vanishes on the way, as the -inf of a mask does in a softmax, is of no interest.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

import numpy as np

from webnn import ops
from webnn._model import Model, Node, Value, all_nodes
from webnn._runtime.routine import bound_body
from webnn._tools.measuring import bound_to
from webnn._tools.stepping import Step, by_value, steps
from webnn._types import Array

# They turn NaN into an ordinary integer, so that an output is wrong without showing it.
_HIDING = {ops.arg_max, ops.arg_min, ops.cast, ops.quantize_linear, ops.dynamic_quantize}


@dataclass(frozen=True)
class Origin:
    """`index` is that of the model's node, which may be the branch or loop around the culprit.

    `is_given` marks an infinity that a constant or an option holds, and so may be meant.
    """

    time: int
    index: int
    problem: str
    detail: str
    is_given: bool = False
    turns_into_nan: str = ""


class _Marks(NamedTuple):
    """Where a tensor's NaNs and infinities come from. Those of an input have no origin."""

    nan: Origin | None = None
    infinity: Origin | None = None


def _first(origins: Iterable[Origin | None]) -> Origin | None:
    return min(filter(None, origins), key=lambda x: (x.is_given, x.time), default=None)


def _has(test: np.ufunc, array: Array | None) -> bool:
    return array is not None and array.dtype.kind == "f" and bool(test(array).any())


def _range(array: Array) -> str:
    if not array.size:
        return "nothing"
    floats = array.astype(np.float64)
    numbers = floats[~np.isnan(floats)]
    if not numbers.size:
        return "NaN"
    low, high = numbers.min(), numbers.max()
    text = f"{low:g}" if low == high else f"{low:g} to {high:g}"
    zeros = np.count_nonzero(numbers == 0) if low != high else 0
    extras = [f"{zeros} of {array.size} are 0"] if zeros else []
    extras += ["some are NaN"] if numbers.size < array.size else []
    return f"{text} ({', '.join(extras)})" if extras else text


def _operand_ranges(step: Step) -> str:
    names = list(step.node.operator.operands)
    if len(names) != len(step.operands):
        names = [f"operand {number}" for number in range(len(step.operands))]
    pairs = zip(names, step.operands)
    return "; ".join(f"{name} is {_range(x)}" for name, x in pairs if x is not None)


def _used(step: Step) -> Sequence[Array | None]:
    """The operands, less what `where` does not choose."""
    if step.node.operator is not ops.where:
        return step.operands
    condition, a, b = (x for x in step.operands if x is not None)
    return [None, np.where(condition, a, 0), np.where(condition, 0, b)]


class Tracer:
    """Is shown each step of a model in turn."""

    def __init__(self, model: Model) -> None:
        self._model, self._clock = model, count()
        self._marks: dict[Value, _Marks] = {}
        self._hidden: tuple[Origin, str] | None = None

    def see(self, step: Step) -> None:
        self._see(self._model.nodes[step.index], step, self._marks, step.index, "")

    def finding(self) -> Origin | None:
        """The first origin of what reaches an output, or is made an integer on the way."""
        fates = [
            (origin, f"It reaches the output {name!r}")
            for name, value in self._model.output_values.items()
            for origin in self._marks.get(value, ())
            if origin
        ]
        fates += [self._hidden] if self._hidden else []
        if not (first := _first(origin for origin, _ in fates)):
            return None
        fate = next(fate for origin, fate in fates if origin is first)
        turned = first.turns_into_nan and f"It becomes NaN in {first.turns_into_nan}"
        return replace(first, detail=". ".join(filter(None, [first.detail, turned, fate])))

    def _see(
        self, node: Node, step: Step, marks: dict[Value, _Marks], index: int, place: str
    ) -> None:
        """`place` says in which bodies the node is."""
        read = [marks.get(value, _Marks()) if value else _Marks() for value in node.operands]
        # A second run would draw other numbers, and might take another way.
        if node.bodies and not any(n.operator is ops.random for n in all_nodes(step.model)):
            marks.update(zip(node.outputs, self._through_bodies(step, read, index, place)))
            return
        for value, result in zip(node.outputs, step.results):
            if result.dtype.kind == "f" and not np.isfinite(result).all():
                marks[value] = self._marks_of(result, step, read, index, place)
        hides = node.operator in _HIDING and node.output.dtype.kind != "f"
        if hides and not self._hidden and read[0].nan:
            self._hidden = read[0].nan, f"It is turned into an integer by {node}{place}"

    def _marks_of(
        self, result: Array, step: Step, read: list[_Marks], index: int, place: str
    ) -> _Marks:
        node, used = step.node, _used(step)

        def here(test: np.ufunc, is_given: bool = False) -> Origin:
            what = "NaN" if test is np.isnan else "infinity"
            detail = f"{np.count_nonzero(test(result))} of {result.size} results, where "
            detail = (f"in {node}{place}, " if place else "") + detail + _operand_ranges(step)
            return Origin(next(self._clock), index, f"makes {what}", detail, is_given)

        def inherited(test: np.ufunc, origins: list[Origin | None]) -> Origin | None:
            carriers = [n for n, x in enumerate(used) if _has(test, x)]
            if origin := _first(origins[n] for n in carriers):
                return origin
            is_constant = any((value := node.operands[n]) and value.is_constant for n in carriers)
            return here(test, is_given=test is np.isinf) if is_constant else None

        nan = infinity = None
        infinities = [marks.infinity for marks in read]
        if _has(np.isnan, result):
            cause = _first(x for x, array in zip(infinities, used) if _has(np.isinf, array))
            if any(_has(np.isnan, x) for x in used):
                nan = inherited(np.isnan, [marks.nan for marks in read])
            elif cause and not cause.is_given:
                nan = replace(cause, turns_into_nan=f"{node}{place}")
            else:
                nan = here(np.isnan)
        if _has(np.isinf, result):
            if any(_has(np.isinf, x) for x in used):
                infinity = inherited(np.isinf, infinities)
            else:
                infinity = here(np.isinf, is_given=node.operator in (ops.pad, ops.clamp))
        return _Marks(nan, infinity)

    def _through_bodies(
        self, step: Step, read: list[_Marks], index: int, place: str
    ) -> list[_Marks]:
        node = step.node
        outer = f" of {node}{place}" if place else ""
        operands = [(x, marks) for x, marks in zip(step.operands, read) if x is not None]
        for number, value in enumerate(node.inputs):
            if value.is_constant and _has(np.isinf, array := operands[number][0]):
                detail = f"a constant that it reads is {_range(array)}"
                origin = Origin(next(self._clock), index, "makes infinity", detail, is_given=True)
                operands[number] = array, _Marks(infinity=origin)
        if node.operator is ops.branch:
            side = "then" if operands[0][0] else "else"
            body = bound_body(node, node.options[f"{side}_body"])
            inner = f" in the {side} branch{outer}"
            return [marks for _, marks in self._run(body, operands[1:], index, inner)]

        if node.operator is ops.scan:
            limit, going = node.options.trips, True
        else:
            limit, going, operands = int(operands[0][0]), bool(operands[1][0]), operands[2:]
        body, carried = bound_body(node, node.options.body), node.options.carried
        states, parts = operands[:carried], [_Marks()] * (len(node.outputs) - carried)
        for trip in range(limit):
            if not going:
                break
            given = [(np.array(trip, np.int64), _Marks()), *states, *operands[carried:]]
            results = self._run(body, given, index, f" in trip {trip}{outer}")
            if node.operator is ops.loop:
                going = bool(results.pop(0)[0])
            states = results[:carried]
            parts = [
                _Marks(*map(_first, zip(before, marks)))
                for before, (_, marks) in zip(parts, results[carried:])
            ]
        return [*(marks for _, marks in states), *parts]

    def _run(
        self, body: Model, given: Sequence[tuple[Array, _Marks]], index: int, place: str
    ) -> list[tuple[Array, _Marks]]:
        inputs = {name: array for name, (array, _) in zip(body.input_values, given)}
        body = bound_to(body, inputs)
        marks = {value: each for value, (_, each) in zip(body.input_values.values(), given)}
        arrays, outputs = by_value(body, inputs), list(body.output_values.values())
        for node, step in zip(body.nodes, steps(body.nodes, dict(arrays))):
            self._see(node, step, marks, index, place)
            arrays.update((v, x) for v, x in zip(node.outputs, step.results) if v in outputs)
        return [(arrays[value], marks.get(value, _Marks())) for value in outputs]
