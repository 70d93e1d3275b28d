"""Shape arithmetic on free sizes.

A tensor that is computed from free sizes is an operand like any other. Its elements are also kept
as formulas, for the operators that take a shape. If only those read it, the model leaves it out.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from webnn import Dim, Operand
from webnn.backend import Array, ceil_div, is_fixed, is_natural
from webnn.importing import Term, fold
from webnn.importing import tensors as t
from webnn_tflite._call import Call, Converter, Value
from webnn_tflite._constants import numpy_type

_MOST_ELEMENTS = 64
_SIZE_TYPES = ("int32", "int64")

_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "ADD": operator.add, "CAST": lambda size: size, "DIV": operator.floordiv,
    "FLOOR_DIV": operator.floordiv, "FLOOR_MOD": operator.mod, "MAXIMUM": Dim.max,
    "MINIMUM": Dim.min, "MUL": operator.mul, "NEG": operator.neg, "SUB": operator.sub,
}  # fmt: skip
_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "REDUCE_MAX": Dim.max, "REDUCE_MIN": Dim.min, "REDUCE_PROD": operator.mul, "SUM": operator.add,
}  # fmt: skip


def as_term(n: Call, sizes: Any) -> Term:
    """A size or an array of them, in the type of the call's output."""
    b, formulas = n.b, np.array(sizes, object)
    if is_fixed(formulas.flat):
        return formulas.astype(n.output_type)
    b.budget.spend_on_formulas(formulas.flat)
    parts = [
        b.cast(b.range(size, size + 1), n.output_type.name)
        if isinstance(size, Dim)
        else b.constant([size], n.output_type.name)
        for size in formulas.flat
    ]
    operand = t.reshape(b, t.concat(b, parts, 0), formulas.shape)
    n.formulas[operand] = formulas
    return operand


def computed(n: Call, converter: Converter) -> list[Value] | None:
    """The call's results, if it only computes sizes from other sizes, of which some are free."""
    given = [n.formulas.get(x, x) if isinstance(x, Operand) else x for x in n.inputs]
    arrays = [x for x in given if isinstance(x, np.ndarray) and x.size <= _MOST_ELEMENTS]
    if len(arrays) < len(given) or all(x.dtype != object for x in arrays):
        return None
    if any(x.type not in _SIZE_TYPES or x.quantization for x in n.operator.outputs):
        return None
    if any(x.dtype.kind not in "iuO" for x in arrays):
        return None
    if converter.moves:
        results = _moved(n, converter, arrays)
    else:
        results = _calculated(n, [x.astype(object) for x in arrays])
    if results is None or any(np.size(each) > _MOST_ELEMENTS for each in results):
        return None
    return [as_term(n, each) for each in results]


def _moved(n: Call, converter: Converter, arrays: list[Array]) -> Sequence[Any] | None:
    """The converter moves the elements' numbers, which then pick the formulas."""
    pool: list[Any] = []
    inputs = list(arrays)
    for index in range(len(arrays))[converter.moves or slice(0)]:
        x = arrays[index]
        numbers = np.arange(len(pool), len(pool) + x.size, dtype=numpy_type(n.tensor(index)))
        inputs[index] = numbers.reshape(x.shape)
        pool += x.ravel().tolist()
    if any(x.dtype == object for x in inputs):
        return None
    results = fold(n.b, inputs, lambda b: converter.convert(replace(n, b=b, inputs=inputs)))
    if not all(isinstance(each, np.ndarray) for each in results):
        return None
    return [np.array(pool, object)[each] for each in results]


def _calculated(n: Call, arrays: list[Array]) -> Sequence[Any] | None:
    if n.name in _REDUCTIONS:
        n.require_inputs(2)
        x, axes = arrays
        if x.shape != (x.size,) or axes.ravel().tolist() not in ([0], [-1]):
            return None
        total = functools.reduce(_REDUCTIONS[n.name], x)
        return [[total] if n["KeepDims"] else total]
    if n.name not in _ELEMENTWISE or n["FusedActivationFunction"]:
        return None
    n.require_inputs(1 if n.name in ("CAST", "NEG") else 2)
    if n.name == "DIV" and not all(is_natural(size) for x in arrays for size in x.flat):
        return None  # it rounds towards zero
    together = np.broadcast(*arrays)
    sizes = [_ELEMENTWISE[n.name](*operands) for operands in together]
    return [np.array(sizes, object).reshape(together.shape)]


def wrapped(index: int, size: int) -> int:
    """An index that counts from the end if it is negative."""
    is_negative = Dim.min(Dim.max(-index, 0), 1)
    return index + size * is_negative


def span(size: int, start: int | None, stop: int | None, step: int) -> t.Span:
    """What `[start:stop:step]` takes of an axis. Only the step must be a number."""
    if is_fixed((size, start, stop)):
        taken = range(size)[start:stop:step]
        return t.Span(taken.start, len(taken), step)
    sign, lowest, highest = (1, 0, size) if step > 0 else (-1, -1, size - 1)

    def clamped(index: int | None, default: int) -> int:
        return default if index is None else Dim.min(Dim.max(wrapped(index, size), lowest), highest)

    first, last = map(clamped, (start, stop), (lowest, highest)[::sign])
    return t.Span(first, Dim.max(ceil_div((last - first) * sign, abs(step)), 0), step)
