"""Evaluates an operator whose inputs are known, by running what its converter emits."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from webnn._builder.operand import Operand
from webnn._reference import working_memory
from webnn.importing._emitter import FOLD_LIMIT, Emitter
from webnn.importing._float64 import evaluated

_INDICES = tuple(map(np.dtype, ("int32", "int64", "bool")))
_WORKING_BYTES = 1 << 20  # a window's padding is no result, and may be far larger than one


def fold(
    b: Emitter, inputs: Sequence[object], convert: Callable[[Emitter], Any], *, now: bool = True
) -> list[Any]:
    """The results of `convert(b)`, as arrays if all that it reads and computes is known and small.

    `convert` gives one result or a tuple of them, and may be called twice. With `now=False` its
    operands stay operands, as quantized weights should.
    """
    b.budget.spend_nodes(sum(map(_reading_cost, inputs)), "reading its inputs")
    present = [x for x in inputs if x is not None]
    if now and all(isinstance(x, np.ndarray) and x.size <= FOLD_LIMIT for x in present):
        scratch = Emitter(b.budget)
        results = _listed(convert(scratch))
        is_small = all(working_memory(node) <= _WORKING_BYTES for node in scratch._nodes)
        if is_small and scratch._largest <= FOLD_LIMIT:
            return _evaluated(scratch, results)
    return _listed(convert(b))


def _reading_cost(value: object) -> int:
    """A converter may look through a list of terms, or through indices, and emit one node."""
    if isinstance(value, list):
        return len(value) >> 6
    return value.size >> 14 if isinstance(value, np.ndarray) and value.dtype in _INDICES else 0


def _listed(results: Any) -> list[Any]:
    return [
        np.asarray(result) if isinstance(result, np.generic) else result
        for result in (results if isinstance(results, tuple) else (results,))
    ]


def _evaluated(scratch: Emitter, results: list[Any]) -> list[Any]:
    wanted = [result._value for result in results if isinstance(result, Operand)]
    arrays = dict(zip(wanted, evaluated(scratch._doubles, scratch._nodes, wanted)))
    for index, result in enumerate(results):
        if isinstance(result, Operand):
            array = arrays[result._value]
            scratch.budget.spend_bytes(array.nbytes, "a folded constant")
            results[index] = array.astype(scratch.dtype(result), copy=False)
    return results
