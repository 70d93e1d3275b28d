"""TFLite files to WebNN models, in one pass that evaluates shape arithmetic on the way."""

import copy
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from webnn import Dim, Error, Model, NotSupportedError, ValidationError
from webnn.backend import Shape, is_fixed
from webnn.importing import (
    Bindings,
    Blockers,
    Budget,
    Declared,
    Emitter,
    free_shapes,
    read_file,
    require_outputs,
    webnn_type,
)
from webnn_tflite._call import Complex
from webnn_tflite._constants import numpy_type
from webnn_tflite._file import File, Signature, Subgraph, Tensor, parse
from webnn_tflite._layouts import CHANNELS_FIRST, CHANNELS_LAST, channel_axes
from webnn_tflite._metadata import text_metadata
from webnn_tflite._walker import Values, Walker

_BATCH = "batch"
_WITH_SIZES = ("RESHAPE", "SLICE", "STRIDED_SLICE")  # which accept any batch, and give their own


class TfliteFile:
    """A parsed file, which can be imported for any number of shapes."""

    def __init__(self, source: Path | bytes, signature: str | None = None) -> None:
        contents = source if isinstance(source, bytes) else read_file(source)
        file = parse(contents)
        self.signatures = tuple(file.signatures)
        self._metadata = text_metadata(file.metadata, contents)
        self._nbytes, self._subgraphs = len(contents), file.subgraphs
        self._graph, input_names, output_names = _chosen(file, signature)
        if not self._graph.outputs:
            raise ValidationError("it has no outputs")
        self._inputs = _named(self._graph.inputs, input_names, "input")
        self._outputs = _named(self._graph.outputs, output_names, "output")

    @property
    def inputs(self) -> dict[str, str]:
        """For each of the model's inputs, the name of its tensor."""
        return {name: tensor.name for name, tensor in self._inputs.items()}

    @property
    def outputs(self) -> dict[str, str]:
        """For each of the model's outputs, the name of its tensor."""
        return {name: tensor.name for name, tensor in self._outputs.items()}

    @property
    def shapes(self) -> dict[str, Shape]:
        """Each input's shape, with a `Dim` for every axis that the file leaves free."""
        return {
            name: tuple(
                Dim(f"{name}:{axis}") if _is_free(tensor, axis) else size
                for axis, size in enumerate(tensor.shape)
            )
            for name, tensor in self._inputs.items()
        }

    def channels_last(self, presumed_first: Collection[str] = ()) -> tuple[set[str], set[str]]:
        """The inputs and the outputs that are NHWC, if they have rank 4.

        An input of which the operators tell nothing is NHWC, unless it is in `presumed_first`.
        """
        presumed = {
            tensor: CHANNELS_FIRST if name in presumed_first else CHANNELS_LAST
            for name, tensor in self._inputs.items()
            if len(tensor.shape) == 4
        }
        axes = channel_axes(self._graph, presumed)
        nhwc = {tensor for tensor, axis in axes.items() if axis != CHANNELS_FIRST}
        inputs, outputs = (
            {name for name, tensor in side.items() if tensor in nhwc}
            for side in (self._inputs, self._outputs)
        )
        return inputs, outputs

    def _by_name(self) -> dict[str, Tensor]:
        return _tensors(self._graph) | self._inputs | self._outputs

    def _ending_at(self, names: Sequence[str]) -> "TfliteFile":
        tensors = self._by_name()
        require_outputs(names, tensors)
        part = copy.copy(self)
        part._outputs = {name: tensors[name] for name in names}
        part._graph = self._graph.ending_at(list(part._outputs.values()))
        return part

    def model(self, shapes: Bindings, *, outputs: Sequence[str] | None = None) -> Model:
        """Import the file, or raise one error that lists everything in the way.

        The tensors `outputs` replace the file's own, and only what they need is imported.
        """
        if outputs is not None:
            return self._ending_at(outputs).model(shapes)
        inputs, blockers = self._inputs, Blockers()
        resized = self._resized(shapes)
        declared = {name: _declared(name, x, shapes, name in resized) for name, x in inputs.items()}
        bound, needed = free_shapes(declared, shapes, blockers), set(self._graph.inputs)
        given = {name: shape for name, shape in bound.items() if inputs[name] in needed}
        batched = [x for x in resized if x in given and given[x][0] != inputs[x].shape[0]]
        batches = {given[name][0] for name in batched}
        if len(batches) != 1 or any(inputs[name].shape[0] != 1 for name in batched):
            return self._imported(given, blockers)
        # A file that was made for one sample may have that 1 among its constants.
        with suppress(Error):
            model = self._imported(given, blockers)
            if self._keeps_batch(model):
                return model
        return self._imported(given, Blockers(), by_sample=batched)

    def _resized(self, shapes: Bindings) -> list[str]:
        """The inputs whose first axis the file fixes, and `shapes` speaks of."""
        ranked = {name: tensor for name, tensor in self._inputs.items() if tensor.shape}
        fixed = {name: tensor for name, tensor in ranked.items() if not _is_free(tensor, 0)}
        has_batch = _BATCH in shapes and _BATCH not in self._inputs and fixed == ranked
        return [
            name
            for name, tensor in fixed.items()
            if name in shapes or f"{name}:0" in shapes or (has_batch and tensor.shape[0] == 1)
        ]

    def _keeps_batch(self, model: Model) -> bool:
        """Whether the batch reaches the outputs. A reshape to [1, -1] would mix the samples."""
        if not any(each.name in _WITH_SIZES for each in self._graph.operators):
            return True
        return all(
            model.outputs[name].shape[:1] != (1,)
            for name, tensor in self._outputs.items()
            if tensor.shape[:1] in ((), (1,))
        )

    def _imported(
        self, input_shapes: Mapping[str, Shape], blockers: Blockers, by_sample: Sequence[str] = ()
    ) -> Model:
        written = sum(each.size for each in self._subgraphs)
        b, inputs = Emitter(Budget(self._nbytes, written)), self._inputs
        values: Values = dict.fromkeys(self._graph.inputs)
        for name, shape in input_shapes.items():
            with blockers.catching(f"input {name!r}"):
                values[inputs[name]] = b.declare(name, shape, numpy_type(inputs[name]))
        walker = Walker(b, self._subgraphs, blockers)
        with np.errstate(all="ignore"):
            if by_sample:
                results = walker.run_by_sample(self._graph, values, [inputs[x] for x in by_sample])
            else:
                results = walker.run(self._graph, dict(values))

        outputs = {}
        for (name, tensor), result in zip(self._outputs.items(), results):
            with blockers.catching(f"output {name!r}"):
                webnn_type(numpy_type(tensor))
                if isinstance(result, Complex):
                    raise NotSupportedError("WebNN has no complex numbers")
                if result is not None:
                    outputs[name] = b.output(result)
        if len(outputs) < len(results) or any(value is None for value in values.values()):
            raise _with_advice(blockers.error(), input_shapes)
        return b.model(outputs, keep_inputs=True).with_metadata(self._metadata)


def _chosen(file: File, key: str | None) -> Signature:
    if key is None:
        first = file.subgraphs[0]
        named = (each for each in file.signatures.values() if each.graph is first)
        return next(named, Signature(first, {}, {}))
    if key not in file.signatures:
        raise ValidationError(f"signature is {key!r}; the file has {list(file.signatures)}")
    return file.signatures[key]


def _with_advice(error: Error, shapes: Mapping[str, Shape]) -> Error:
    free = {name: shape for name, shape in shapes.items() if not is_fixed(shape)}
    if not free:
        return error
    wanted = ", ".join(
        f"{name!r}: [{', '.join('?' if isinstance(x, Dim) else str(x) for x in shape)}]"
        for name, shape in free.items()
    )
    return type(error)(
        f"{error}\nWhere an operator needs fixed sizes, pass shapes={{{wanted}}} with the sizes "
        "filled in (on the command line, --shape INPUT=1x128)"
    )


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


def _tensors(graph: Subgraph) -> dict[str, Tensor]:
    """By name. The converter joins those of fused operators with semicolons; the first serves."""
    computed = [tensor for operator in graph.operators for tensor in operator.outputs]
    read = [tensor for operator in graph.operators for tensor in operator.inputs if tensor]
    whole = _named(list(dict.fromkeys([*computed, *graph.inputs, *read])), {}, "tensor")
    return {x.name.partition(";")[0]: x for x in computed if x.name} | whole


def _is_free(tensor: Tensor, axis: int) -> bool:
    return len(tensor.signature) == len(tensor.shape) and tensor.signature[axis] < 0


def _declared(name: str, tensor: Tensor, shapes: Bindings, is_resized: bool) -> Declared:
    """A free axis has a stored size too, which serves unless `shapes` speaks of that axis.

    Converters store 1 when they know nothing, and that is a sensible size only for the batch.
    """
    dims: list[int | str] = []
    for axis, stored in enumerate(tensor.shape):
        if not _is_free(tensor, axis) and (axis or not is_resized):
            dims.append(stored)
        elif axis == 0 and _BATCH in shapes and (_is_free(tensor, 0) or name not in shapes):
            dims.append(_BATCH)
        else:
            is_given = name in shapes or f"{name}:{axis}" in shapes
            dims.append("" if is_given or (axis and stored <= 1) else stored)
    return tuple(dims)
