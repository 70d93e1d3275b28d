"""Walks a subgraph, and hands each operator to its converter."""

import functools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from webnn import NotSupportedError, Operand, ValidationError
from webnn.backend import FLOATS, Array
from webnn.importing import Blockers, Emitter, Term, computing_type, control, fold
from webnn.importing import tensors as t
from webnn_tflite import _operators, _sizes
from webnn_tflite._call import CONVERTERS, Call, Complex, Converter, Value
from webnn_tflite._constants import numpy_type, read_constant
from webnn_tflite._file import Operator, Subgraph, Tensor
from webnn_tflite._quantization import quantization_of, quantize, same_steps

_LABEL_LENGTH = 200
Values = dict[Tensor, Value | None]  # None where a recorded blocker is in the way


class _BodyBlocked(Exception):
    """A subgraph has a blocked output. The cause is recorded already."""


class Walker:
    def __init__(self, b: Emitter, subgraphs: Sequence[Subgraph], blockers: Blockers) -> None:
        self._b = b
        self._subgraphs = subgraphs
        self._blockers = blockers
        self._constants: Values = {}
        self._formulas: dict[Operand, Array] = {}
        self._surveyed: set[int] = set()

    def run(self, graph: Subgraph, values: Values, depth: int = 0) -> list[Value | None]:
        for operator in graph.operators:
            inputs = [self._value(each, values) if each else None for each in operator.inputs]
            results: Sequence[Value | None] = []
            if all(x is not None for x, tensor in zip(inputs, operator.inputs) if tensor):
                with self._blockers.catching(*_site(operator)), suppress(_BodyBlocked):
                    results = self._convert(operator, inputs, depth)
            if not results:
                self._survey(operator)
            values.update(zip(operator.outputs, results or [None] * len(operator.outputs)))
        return [self._value(tensor, values) for tensor in graph.outputs]

    def run_by_sample(
        self, graph: Subgraph, values: Values, batched: Sequence[Tensor]
    ) -> Sequence[Value | None]:
        """Run the graph on each sample of the `batched` inputs, and join what it gives."""
        b = self._b
        batches = {tensor: x for tensor in batched if isinstance(x := values[tensor], Operand)}

        def trip(number: Operand, _: list[Operand]) -> list[Term]:
            index = b.reshape(number, [1])
            samples = {tensor: b.like(b.gather(x, index), x) for tensor, x in batches.items()}
            results = self.run(graph, values | samples)
            if any(x is None for x in results):
                raise _BodyBlocked
            parts = [x for x in results if isinstance(x, Operand | np.ndarray)]
            if len(parts) < len(results):
                raise NotSupportedError("WebNN has no complex numbers")
            return [x if x.shape else t.reshape(b, x, [1]) for x in parts]

        if batches:
            with self._blockers.catching("the batch"), suppress(_BodyBlocked):
                return control.scan(b, next(iter(batches.values())).shape[0], [], trip)
        return [None] * len(graph.outputs)

    def _value(self, tensor: Tensor, values: Values) -> Value | None:
        if tensor in values:
            return values[tensor]
        if tensor not in self._constants:
            self._constants[tensor] = None
            with self._blockers.catching("tensor", tensor.name):
                stored = tensor.data is not None or tensor.sparsity or 0 in tensor.shape
                if not (stored or tensor.variable):
                    raise ValidationError("it has no data, and no earlier operator gives it")
                array = read_constant(tensor, self._b.budget)
                self._constants[tensor] = _held(self._b, array, tensor)
        return self._constants[tensor]

    def _survey(self, operator: Operator) -> None:
        """Report what is unsupported in an operator that could not be tried, and below it."""
        pending = [operator]
        while pending:
            operator = pending.pop()
            with self._blockers.catching(*_site(operator)):
                _converter(operator)
            for option, index in operator.options.items():
                if option.endswith("SubgraphIndex") and index not in self._surveyed:
                    self._surveyed.add(index)
                    for graph in self._subgraphs[index : index + 1]:
                        pending += graph.operators

    def _subgraph(self, index: int) -> Subgraph:
        if not 0 <= index < len(self._subgraphs):
            raise ValidationError(f"there is no subgraph {index}")
        return self._subgraphs[index]

    def _run_body(self, depth: int, index: int, inputs: Sequence[Value | None]) -> list[Value]:
        self._b.budget.require_depth(depth)
        graph, label = self._subgraph(index), self._b.label
        if len(inputs) != len(graph.inputs):
            raise ValidationError(f"its body takes {len(graph.inputs)} inputs, not {len(inputs)}")
        self._b.budget.spend_nodes(graph.size, "unrolling it")
        entries = self.run(graph, dict(zip(graph.inputs, inputs)), depth)
        self._b.label = label
        results = [entry for entry in entries if entry is not None]
        if len(results) != len(entries):
            raise _BodyBlocked
        return results

    def _convert(self, operator: Operator, inputs: list[Value | None], depth: int) -> list[Value]:
        convert, moves, folds = converter = _converter(operator)
        if not operator.inputs and operator.name != "STABLEHLO_COMPOSITE":
            raise ValidationError("it has no inputs")
        moved = [tensor for tensor in operator.inputs[moves] if tensor] if moves else []
        raw = bool(moved) and same_steps([*moved, *operator.outputs])
        run = functools.partial(self._run_body, depth + 1)
        call = Call(self._b, operator, inputs, raw, run, self._subgraph, self._formulas)
        self._b.label = _site(operator)[1]

        def results(inputs: Sequence[Value | None]) -> list[Value]:
            given = replace(call, inputs=inputs)
            return fold(self._b, inputs, lambda b: convert(replace(given, b=b)), now=folds)

        if moves and any(isinstance(x, Complex) for x in inputs):
            parts = (results([_part(x, name) for x in inputs]) for name in ("real", "imaginary"))
            outputs: list[Value] = [Complex(*pair) for pair in zip(*parts)]
        else:
            outputs = _sizes.computed(call, converter) or results(inputs)
        if len(outputs) != len(operator.outputs):
            raise ValidationError(f"it has {len(operator.outputs)} outputs, not {len(outputs)}")
        return [self._stored(x, tensor) for x, tensor in zip(outputs, operator.outputs)]

    def _stored(self, x: Value, tensor: Tensor) -> Value:
        """A converter's result in the type that the file declares for it."""
        b, dtype = self._b, numpy_type(tensor)
        if isinstance(x, Complex):
            if dtype.kind != "c":
                raise ValidationError(f"its output is declared {tensor.type}, but is complex")
            return x
        quantization = quantization_of(tensor)
        if quantization and b.dtype(x).name in FLOATS:
            return quantize(b, b.operand(x), quantization, tensor)
        expected = "int32" if quantization and dtype == np.int16 else computing_type(dtype)
        if (found := computing_type(b.dtype(x))) != expected:
            raise ValidationError(f"its output is declared {tensor.type}, but computed as {found}")
        if isinstance(x, Operand) and dtype == np.bool_:
            b.booleans.add(x)
        return x.astype(dtype) if isinstance(x, np.ndarray) and dtype == np.bool_ else x


def _held(b: Emitter, array: np.ndarray, tensor: Tensor) -> Value:
    if array.dtype.kind == "c":
        return Complex(array.real, array.imag)
    if array.dtype == np.int16 and tensor.quantization:
        b.reserve(*array.shape)
        return array.astype(np.int32)
    return array


def _part(x: Value | None, name: str) -> Term | None:
    return getattr(x, name) if isinstance(x, Complex) else x


def _site(operator: Operator) -> tuple[str, str]:
    """The converter joins the names of the operators that it fuses with semicolons."""
    return operator.name, next(
        (each.name[:_LABEL_LENGTH].partition(";")[0] for each in operator.outputs), ""
    )


def _converter(operator: Operator) -> Converter:
    if operator.name not in CONVERTERS:
        raise NotSupportedError(_operators.why_unsupported(operator.name))
    return CONVERTERS[operator.name]
