"""If. It is decided during import if its condition is known, and else becomes a branch."""

from collections.abc import Sequence

import numpy as np

from webnn import ValidationError
from webnn.importing import Emitter, Term, UnknownValue, control, sizes
from webnn.importing.sizes import Sizes, as_term
from webnn_onnx._importer import sequence_forms as forms
from webnn_onnx._importer.call import Call, Value, converts, is_sequence, is_tensor
from webnn_onnx._importer.sequence_forms import RuntimeSequence


def _is_same(first: Value, second: Value) -> bool:
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return first.dtype == second.dtype and np.array_equal(first, second)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_is_same, first, second))
    return first is second


def _as_formulas(condition: Value, first: Value, second: Value) -> Value:
    """A choice among sizes on a condition of sizes is a size too."""
    if not isinstance(condition, Sizes):
        return None
    if not isinstance(first, Sizes | np.ndarray) or not isinstance(second, Sizes | np.ndarray):
        return None
    if first.shape != second.shape or first.dtype.kind != "i":
        return None
    return sizes.apply("where", sizes.tensor_of(condition.elements, [], np.bool_), first, second)


def _tensors(n: Call, first: Value, second: Value) -> tuple[list[Term], list[Term]]:
    """What each branch gives for one output."""
    b = n.b
    if is_sequence(first) and is_sequence(second):
        layout = forms.shared_layout(forms.layout_of(b, first), forms.layout_of(b, second))
        if layout is not None:
            return forms.tensors_of(b, first, layout), forms.tensors_of(b, second, layout)
    if is_tensor(first) and is_tensor(second):
        if len(first.shape) == len(second.shape):
            return [as_term(b, first)], [as_term(b, second)]
        n.require_fixed(0)
        raise UnknownValue(
            f"its input {n.input_names[0]!r} must be a constant, since its branches give the "
            f"shapes {list(first.shape)} and {list(second.shape)}, whose ranks differ",
            n.operand(0),
        )
    n.known(0)  # only one branch has a value
    raise ValidationError("its branches give different kinds of values")


def _is_paired(first: Value, second: Value) -> bool:
    """Two lists that can be chosen from element by element."""
    if not isinstance(first, list) or not isinstance(second, list):
        return False
    return [len(x.shape) for x in first] == [len(x.shape) for x in second]


def _chosen(n: Call, start: int, firsts: Sequence[Value], seconds: Sequence[Value]) -> list[Value]:
    b, results = n.b, list[Value]()
    sides: dict[int, tuple[list[Term], list[Term]]] = {}
    for index, (first, second) in enumerate(zip(firsts, seconds, strict=True)):
        formula = _as_formulas(n.inputs[0], first, second)
        results.append(first if formula is None else formula)
        if isinstance(first, list) and isinstance(second, list) and _is_paired(first, second):
            sides[index] = first, second
        elif formula is None and not _is_same(first, second):
            sides[index] = _tensors(n, first, second)
    thens, elses = ([x for pair in sides.values() for x in pair[side]] for side in (0, 1))
    outputs = iter(control.either(b, start, n.operand(0), thens, elses) if thens else ())
    is_outer = control.known_before(b, start)
    for index, (tensors, _) in sides.items():
        first, second, given = firsts[index], seconds[index], [next(outputs) for _ in tensors]
        if _is_paired(first, second):
            results[index] = list(given)
        elif is_sequence(first) and is_sequence(second):
            layout = forms.shared_layout(forms.layout_of(b, first), forms.layout_of(b, second))
            assert layout is not None
            results[index] = RuntimeSequence.of(b, given[0], given[1], layout.keeping(is_outer))
        else:
            (results[index],) = given
    return results


def _refusal(b: Emitter, start: int, value: Value, cause: ValidationError) -> Value:
    """What an invalid branch gives, where the other one gives `value`."""

    def refusal(like: Term) -> Term:
        return control.refusal(b, start, like, f"the branch taken cannot run: {cause}")

    if is_tensor(value):
        return refusal(as_term(b, value))
    if isinstance(value, list):
        return list(map(refusal, value))
    if not is_sequence(value):
        return None
    other = forms.packed(b, value)
    return RuntimeSequence.of(b, refusal(other.flat), refusal(other.shapes), other.layout)


@converts("If", folds=False)
def _(n: Call) -> tuple[Value, ...]:
    b, graphs = n.b, (n["then_branch"], n["else_branch"])
    if n.is_known(0):
        return tuple(n.run(graphs[0 if n.number(0) else 1], []))
    if len(counts := {len(graph.output) for graph in graphs}) > 1:
        raise ValidationError(f"its branches give {min(counts)} and {max(counts)} results")
    start, (first, second) = control.position(b), n.run.branches(*graphs)
    valid = first if isinstance(first, list) else second
    assert isinstance(valid, list)
    firsts, seconds = (
        side if isinstance(side, list) else [_refusal(b, start, value, side) for value in valid]
        for side in (first, second)
    )
    return tuple(_chosen(n, start, firsts, seconds))
