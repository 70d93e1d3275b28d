"""TFLite files to WebNN models, in one pass that evaluates shape arithmetic on the way."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from webnn import Model, NotSupportedError, ValidationError
from webnn.importing import (
    Bindings,
    Blockers,
    Budget,
    Declared,
    Emitter,
    bind_shapes,
    read_file,
    webnn_type,
)
from webnn_tflite._call import Complex
from webnn_tflite._constants import numpy_type
from webnn_tflite._file import Tensor, parse
from webnn_tflite._walker import Values, Walker

_BATCH = "batch"


def load(path: Path, shapes: Bindings) -> Model:
    """Import a file, or raise one error that lists everything in the way."""
    contents = read_file(path)
    file = parse(contents)
    graph = file.subgraphs[0]
    if not graph.outputs:
        raise ValidationError("it has no outputs")
    written = sum(each.size for each in file.subgraphs)
    b, blockers = Emitter(Budget(len(contents), written)), Blockers()

    inputs = _named(graph.inputs, file.input_names, "input")
    declared = {name: _declared(name, tensor, shapes) for name, tensor in inputs.items()}
    values: Values = dict.fromkeys(graph.inputs)
    for name, shape in bind_shapes(declared, shapes, blockers).items():
        with blockers.catching(f"input {name!r}"):
            values[inputs[name]] = b.declare(name, shape, numpy_type(inputs[name]))
    with np.errstate(all="ignore"):
        results = Walker(b, file.subgraphs, blockers).run(graph, dict(values))

    outputs = {}
    named = _named(graph.outputs, file.output_names, "output")
    for (name, tensor), result in zip(named.items(), results):
        with blockers.catching(f"output {name!r}"):
            webnn_type(numpy_type(tensor))
            if isinstance(result, Complex):
                raise NotSupportedError("WebNN has no complex numbers")
            if result is not None:
                outputs[name] = b.output(result)
    if len(outputs) < len(results) or any(value is None for value in values.values()):
        raise blockers.error()
    return b.model(outputs, keep_inputs=True)


def _named(
    tensors: Sequence[Tensor], signature: Mapping[Tensor, str], kind: str
) -> dict[str, Tensor]:
    """TFLite finds tensors by number, so a file may leave names out or repeat them."""
    named: dict[str, Tensor] = {}
    for index, tensor in enumerate(tensors):
        name = signature.get(tensor) or tensor.name or f"{kind}_{index}"
        while name in named:
            name = f"{name}_{index}"
        named[name] = tensor
    return named


def _declared(name: str, tensor: Tensor, shapes: Bindings) -> Declared:
    """A free dimension is stored as 1, which is a sensible size only for the batch."""
    if len(tensor.signature) != len(tensor.shape):
        return tensor.shape
    dims: list[int | str] = []
    for axis, (free, stored) in enumerate(zip(tensor.signature, tensor.shape)):
        if free >= 0:
            dims.append(stored)
        elif axis == 0 and _BATCH in shapes:
            dims.append(_BATCH)
        else:
            dims.append("" if name in shapes or (axis and stored <= 1) else stored)
    return tuple(dims)
