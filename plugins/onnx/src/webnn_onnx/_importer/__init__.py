"""ONNX files to WebNN models, in one pass that evaluates shape arithmetic on the way."""

from pathlib import Path

import numpy as np
import onnx

from webnn import Model, NotSupportedError, Operand, ValidationError
from webnn.importing import Bindings, Blockers, Budget, Declared, Emitter, bind_shapes, webnn_type
from webnn_onnx._importer.file import TensorReader, numpy_type, read_model
from webnn_onnx._importer.functions import Functions
from webnn_onnx._importer.walker import BLOCKED, Entry, Walker

__all__ = ["load"]


def load(path: Path, shapes: Bindings) -> Model:
    """Import a file, or raise one error that lists everything in the way."""
    model = read_model(path)
    graph = model.graph
    functions = Functions(model)
    budget = Budget(path.stat().st_size, functions.written_nodes)
    budget.spend_nodes(functions.expanded_size(graph), "expanding its functions")
    b, blockers = Emitter(budget), Blockers()
    inputs = _declare_inputs(b, graph, shapes, blockers)
    walker = Walker(b, TensorReader(path, budget), functions, blockers)
    results = walker.run_model(model, inputs)

    outputs = {}
    for declared, result in zip(graph.output, results):
        if result is not BLOCKED:
            with blockers.catching(f"output {declared.name!r}"):
                outputs[declared.name] = _output(b, declared, result)
    # A node that cannot be imported does no harm if no output needs it.
    if any(entry is BLOCKED for entry in inputs.values()) or any(
        declared.name not in outputs for declared in graph.output
    ):
        raise blockers.error()
    return b.model(outputs, keep_inputs=True)


def _element_type(value: onnx.ValueInfoProto) -> np.dtype[np.generic]:
    kind = value.type.WhichOneof("value")
    if kind is None:
        raise ValidationError("it has no type")
    if kind != "tensor_type":
        raise NotSupportedError(f"it is of {kind.replace('_', ' ')}; WebNN has only tensors")
    return numpy_type(value.type.tensor_type.elem_type)


def _declared_shape(value: onnx.ValueInfoProto) -> Declared:
    if not value.type.tensor_type.HasField("shape"):
        return None
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else str(dim.dim_param)
        for dim in value.type.tensor_type.shape.dim
    )


def _declare_inputs(
    b: Emitter, graph: onnx.GraphProto, shapes: Bindings, blockers: Blockers
) -> dict[str, Entry]:
    weights = {tensor.name for tensor in graph.initializer}  # old files list these as inputs too
    weights |= {tensor.values.name for tensor in graph.sparse_initializer}
    declared = [value for value in graph.input if value.name not in weights]
    inputs: dict[str, Entry] = dict.fromkeys((value.name for value in declared), BLOCKED)
    usable = []
    for value in declared:
        with blockers.catching(f"input {value.name!r}"):
            webnn_type(_element_type(value))
            usable.append(value)
    bound = bind_shapes({value.name: _declared_shape(value) for value in usable}, shapes, blockers)
    for value in usable:
        if (shape := bound.get(value.name)) is not None:
            with blockers.catching(f"input {value.name!r}"):
                inputs[value.name] = b.declare(value.name, shape, _element_type(value))
    return inputs


def _output(b: Emitter, declared: onnx.ValueInfoProto, result: Entry) -> Operand:
    if not isinstance(result, Operand | np.ndarray):
        raise NotSupportedError("it is a sequence or an optional; WebNN has only tensors")
    operand = b.operand(result)
    if declared.type.tensor_type.elem_type:
        expected = webnn_type(_element_type(declared))
        if expected != operand.data_type:
            raise ValidationError(f"it is declared {expected}, but computed as {operand.data_type}")
    return b.output(operand)
