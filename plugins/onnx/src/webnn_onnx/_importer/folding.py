"""Evaluates a node whose inputs are known, by running what its converter emits."""

import dataclasses

import numpy as np

import webnn
from webnn_onnx._importer.call import Call, Converter, Value
from webnn_onnx._importer.emitter import FOLD_LIMIT, Emitter


def convert(converter: Converter, call: Call) -> list[Value]:
    """The node's outputs: arrays if all that it reads and computes is known and small."""
    if converter.folds and all(
        value is None or (isinstance(value, np.ndarray) and value.size <= FOLD_LIMIT)
        for value in call.inputs
    ):
        scratch = Emitter(call.b.budget)
        results = _results(converter, dataclasses.replace(call, b=scratch))
        if scratch.largest <= FOLD_LIMIT:
            return [_evaluated(scratch, result) for result in results]
    return _results(converter, call)


def _results(converter: Converter, call: Call) -> list[Value]:
    results = converter.convert(call)
    return [
        np.asarray(result) if isinstance(result, np.generic) else result
        for result in (results if isinstance(results, tuple) else (results,))
    ]


def _evaluated(scratch: Emitter, result: Value) -> Value:
    if not isinstance(result, webnn.Operand):
        return result
    model = scratch.model({"result": scratch.cast(result, result.data_type)})
    with webnn.create_context(backend="reference", cache=False) as context:
        array = context.compute(context.compile(model, simplify=False), {})["result"]
    scratch.budget.spend_bytes(array.nbytes, "a folded constant")
    return array.astype(scratch.dtype(result), copy=False)
