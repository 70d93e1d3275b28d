"""Subgraphs. A static graph has no control flow, so branches are decided and loops unrolled."""

from webnn import NotSupportedError
from webnn.importing import Term, formulas
from webnn_tflite._call import Call, Complex, Value, converts


def _terms(values: list[Value]) -> list[Term]:
    terms = [value for value in values if not isinstance(value, Complex)]
    if len(terms) != len(values):
        raise NotSupportedError("it is not supported for complex numbers")
    return terms


@converts("STABLEHLO_COMPOSITE", folds=False)
def _(n: Call) -> tuple[Value, ...]:
    return tuple(n.run(n["DecompositionSubgraphIndex"], n.inputs))


@converts("IF", folds=False)
def _(n: Call) -> tuple[Term, ...]:
    def branch(taken: bool) -> list[Term]:
        index = n["ThenSubgraphIndex" if taken else "ElseSubgraphIndex"]
        return _terms(n.run(index, n.inputs[1:]))

    return tuple(formulas.choose(n.b, n.stored(0), branch))


@converts("WHILE", folds=False)
def _(n: Call) -> tuple[Value, ...]:
    states = [value for value in n.inputs if value is not None]
    done = 0
    while formulas.goes_on(_terms(n.run(n["CondSubgraphIndex"], states))[0]):
        n.b.budget.require_iterations(done := done + 1)
        states = n.run(n["BodySubgraphIndex"], states)
    return tuple(states)
