"""Sequences and optionals. They are lists and None, unless a sequence depends on the data."""

import numpy as np

from webnn import Dim, Operand, ValidationError
from webnn.backend import Array, ceil_div
from webnn.importing import Emitter, Term, sizes
from webnn.importing import tensors as t
from webnn_onnx._importer import data_sizes
from webnn_onnx._importer import sequence_forms as forms
from webnn_onnx._importer.call import Call, Value, converts
from webnn_onnx._importer.sequence_forms import AnySequence, Layout, Pieces, RuntimeSequence


class _Split(list[Term]):
    """A list that is also `pieces`, which the data can index without joining the list again."""

    def __init__(self, parts: list[Term], pieces: Pieces) -> None:
        super().__init__(parts)
        self.pieces = pieces


def _sequence(n: Call) -> AnySequence:
    sequence = n.inputs[0]
    if isinstance(sequence, RuntimeSequence | Pieces):
        return sequence
    if not isinstance(sequence, list):
        raise ValidationError("its first input is not a sequence")
    n.b.reserve(len(sequence))
    return list(sequence)


def _known_position(position: int, count: int, last: int) -> int:
    if not -count <= position <= last:
        raise ValidationError(f"position {position} is out of range for a sequence of {count}")
    return position


def _position(b: Emitter, given: Term, count: int) -> Operand:
    """An element's position as an int64 scalar that counts from the start."""
    index = b.check_indices(_scalar(b, given), sizes=[count])
    return b.where(b.lesser(index, 0), index + count, index)


def _scalar(b: Emitter, x: Term) -> Operand:
    return t.as_type(b, t.reshape(b, b.operand(x), []), "int64")


converts("SequenceEmpty", folds=False)(lambda n: [])
converts("SequenceConstruct", folds=False)(lambda n: n.tensors())
converts("Optional", "OptionalGetElement", folds=False)(lambda n: next(iter(n.inputs), None))


@converts("OptionalHasElement", folds=False)
def _(n: Call) -> Array:
    return np.array(n.has(0))


@converts("SequenceLength", folds=False)
def _(n: Call) -> Value:
    return sizes.tensor_of([forms.count_of(_sequence(n))], [], np.int64)


@converts("SequenceAt", folds=False)
def _(n: Call) -> Term:
    sequence = _sequence(n)
    count = forms.count_of(sequence)
    if isinstance(sequence, list) and n.is_known(1):
        return sequence[_known_position(n.number(1), count, count - 1)]
    index = n.b.check_indices(_scalar(n.b, n.tensor(1)), sizes=[count])
    given = n.inputs[0]
    return forms.element(n.b, given.pieces if isinstance(given, _Split) else sequence, index)


@converts("SequenceInsert", folds=False)
def _(n: Call) -> Value:
    b, sequence, x = n.b, _sequence(n), n.tensor(1)
    count = forms.count_of(sequence)
    if isinstance(sequence, list) and (not n.has(2) or n.is_known(2)):
        sequence.insert(_known_position(n.number(2), count, count) if n.has(2) else count, x)
        return sequence
    if not n.has(2):
        return forms.packed(b, sequence, [x])
    index = _scalar(b, n.tensor(2))
    index = b.where(b.lesser(index, 0), index + count, index)
    return forms.inserted(b, sequence, x, b.check_indices(index, sizes=[count + 1], from_end=False))


@converts("SequenceErase", folds=False)
def _(n: Call) -> Value:
    sequence, position = _sequence(n), n.tensor(1) if n.has(1) else np.array(-1, np.int64)
    count = forms.count_of(sequence)
    if isinstance(sequence, list) and isinstance(position, np.ndarray):
        del sequence[_known_position(position.item(), count, count - 1)]
        return sequence
    return forms.erased(n.b, sequence, _position(n.b, position, count))


def _require_length(part: int) -> None:
    if not isinstance(part, Dim) and part < 1:
        raise ValidationError(f"split is {part}; expected a positive length")


def _pieces(n: Call, axis: int) -> Pieces:
    b, x = n.b, n.operand(0)
    total = x.shape[axis]

    def layout(*length: int | None) -> Layout:
        return Layout(b.dtype(x), (*x.shape[:axis], *length, *x.shape[axis + 1 :]))

    if not n.has(1):
        return Pieces(x, axis, layout(1) if n["keepdims"] else layout())
    if n.tensor(1).shape:
        lengths = n.operand(1)
        if sizes.is_filled_with(b, lengths, 1):
            # The reshape checks that there is a 1 for each element.
            whole = t.reshape(b, x, t.replaced(x.shape, axis, *lengths.shape))
            b.like(whole, x)
            return Pieces(whole, axis, layout(1))
        lengths = t.as_type(b, lengths, "int64")
    elif (part := data_sizes.extents(n, 1)[0]) == 1:
        return Pieces(x, axis, layout(1))
    else:
        _require_length(part)
        lengths = b.min(total - t.counting(b, [ceil_div(total, part)], "int64") * part, part)
    ends = b.check_indices(b.cumulative_sum(lengths, 0), sizes=[total + 1], from_end=False)
    return Pieces(x, axis, layout(None), lengths, ends - lengths)


@converts("SplitToSequence", folds=False)
def _(n: Call) -> Value:
    b, x = n.b, n.tensor(0)
    axis = t.axis_of(n["axis"], len(x.shape))
    total = x.shape[axis]
    if n.has(1) and n.tensor(1).shape:
        if isinstance(n.tensor(1).shape[0], Dim) or not data_sizes.is_short(n, 1):
            return _pieces(n, axis)
        lengths = data_sizes.extents(n, 1)
    elif isinstance(total, Dim) or (n.has(1) and not n.is_known(1)):
        return _pieces(n, axis)
    else:
        part = n.number(1) if n.has(1) else 1
        _require_length(part)
        b.budget.spend_nodes(total // part, f"splitting {total} elements")
        lengths = [min(part, total - start) for start in range(0, total, part)]
    parts = t.split(b, x, lengths, axis)
    if not n.has(1) and not n["keepdims"]:
        parts = [t.reshape(b, part, t.replaced(part.shape, axis)) for part in parts]
    parts = [b.like(part, x) for part in parts]
    is_split_evenly = isinstance(x, Operand) and set(lengths) == {1}
    return _Split(parts, _pieces(n, axis)) if is_split_evenly else parts


@converts("ConcatFromSequence", folds=False)
def _(n: Call) -> Term:
    parts, is_new = _sequence(n), bool(n["new_axis"])
    if not isinstance(parts, list):
        axis = t.axis_of(n["axis"], len(parts.layout.template) + is_new)
        return forms.concatenated(n.b, parts, axis, is_new)
    if not parts:
        raise ValidationError("its sequence is empty")
    axis = t.axis_of(n["axis"], len(parts[0].shape) + is_new)
    return n.b.like((t.stack if is_new else t.concat)(n.b, parts, axis), parts[0])
