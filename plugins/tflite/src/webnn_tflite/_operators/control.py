"""Subgraphs. What is known during import is decided or unrolled, and the host does the rest."""

from collections.abc import Sequence

import numpy as np

from webnn import NotSupportedError, Operand, ValidationError
from webnn.importing import Budget, Term, control
from webnn_tflite._call import Call, Complex, Value, converts

_ENDLESS = np.array(2**63 - 1, np.int64)
_NODES_KEPT_BACK = 10_000  # unrolling leaves so much of the budget to the rest of the file


def _terms(values: Sequence[Value]) -> list[Term]:
    terms = [value for value in values if not isinstance(value, Complex)]
    if len(terms) != len(values):
        raise NotSupportedError("it is not supported for complex numbers")
    return terms


def _single(condition: Term) -> Term:
    if isinstance(condition, np.ndarray) and condition.size != 1:
        raise ValidationError(f"its condition has {condition.size} elements; expected one")
    return condition


@converts("STABLEHLO_COMPOSITE", folds=False)
def _(n: Call) -> tuple[Value, ...]:
    return tuple(n.run(n["DecompositionSubgraphIndex"], n.inputs))


@converts("IF", folds=False)
def _(n: Call) -> tuple[Term, ...]:
    def branch(taken: bool) -> list[Term]:
        index = n["ThenSubgraphIndex" if taken else "ElseSubgraphIndex"]
        return _terms(n.run(index, n.inputs[1:]))

    if isinstance(condition := _single(n.stored(0)), Operand):
        return tuple(control.branch(n.b, condition, branch))
    return tuple(branch(bool(condition.item())))


def _condition(n: Call, states: Sequence[Value]) -> Term:
    results = _terms(n.run(n["CondSubgraphIndex"], states))
    if not results:
        raise ValidationError("its condition gives nothing")
    return _single(results[0])


def _may_unroll(budget: Budget, trips: int) -> bool:
    try:
        budget.require_iterations(trips)
        budget.require_nodes(_NODES_KEPT_BACK, "unrolling it")
    except NotSupportedError:
        return False
    return True


def _looped(n: Call, initial: list[Value]) -> tuple[Value, ...]:
    """A state that the body only hands on is not carried, so weights and shapes stay known."""
    body = n.subgraph(n["BodySubgraphIndex"])
    if not len(body.inputs) == len(body.outputs) == len(initial):
        raise ValidationError(f"its body does not take and give its {len(initial)} states")
    pairs = enumerate(zip(body.inputs, body.outputs, strict=True))
    carried = [index for index, (before, after) in pairs if before is not after] or [0]

    def all_states(changed: Sequence[Value]) -> list[Value]:
        latest = dict(zip(carried, changed, strict=True))
        return [latest.get(index, state) for index, state in enumerate(initial)]

    def trip(_: Operand, current: list[Operand]) -> list[Term]:
        states = n.run(n["BodySubgraphIndex"], all_states(current))
        return [_condition(n, states), *_terms([states[index] for index in carried])]

    first = _terms([initial[index] for index in carried])
    return tuple(all_states(control.loop(n.b, _ENDLESS, _condition(n, initial), first, trip)))


@converts("WHILE", folds=False)
def _(n: Call) -> tuple[Value, ...]:
    states = initial = [value for value in n.inputs if value is not None]
    trips = 0
    while isinstance(condition := _condition(n, states), np.ndarray):
        if not condition.item():
            return tuple(states)
        if not _may_unroll(n.b.budget, trips := trips + 1):
            break
        states = n.run(n["BodySubgraphIndex"], states)
    return _looped(n, initial)
