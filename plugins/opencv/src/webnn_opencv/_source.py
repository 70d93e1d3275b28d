"""A network's file, from which a model is made for each set of input shapes."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx

import webnn
from webnn.backend import Shape


class Source:
    """A file that loads with no shapes given. `tensors` are the names that `forward` can give."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    tensors: frozenset[str]

    def __init__(self, path: Path) -> None:
        self._path = path
        self._model = webnn.load(path)
        self.inputs, self.outputs = tuple(self._model.inputs), tuple(self._model.outputs)
        self.tensors = frozenset(self.outputs)

    def model(self, shapes: Mapping[str, Shape], inner: Sequence[str]) -> webnn.Model:
        """The model for these input shapes, with the tensors `inner` as further outputs."""
        if shapes == {name: each.shape for name, each in self._model.inputs.items()}:
            return self._model
        return webnn.load(self._path, shapes=shapes)


class OnnxSource(Source):
    """OpenCV gives an ONNX file's names before any shape is known, takes its declared sizes as
    mere defaults, and can stop at any tensor."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            graph = onnx.load_model_from_string(path.read_bytes()).graph
        except Exception:
            graph = onnx.GraphProto()
        if not graph.output:
            webnn.load(path)  # which says what is wrong with the file
        weights = {tensor.name for tensor in graph.initializer}
        weights |= {tensor.values.name for tensor in graph.sparse_initializer}
        self._sizes = {x.name: _fixed_sizes(x) for x in graph.input if x.name not in weights}
        self.inputs, self.outputs = tuple(self._sizes), tuple(y.name for y in graph.output)
        self.tensors = frozenset(self.outputs).union(*(node.output for node in graph.node))

    def model(self, shapes: Mapping[str, Shape], inner: Sequence[str]) -> webnn.Model:
        resized = [
            name
            for name, sizes in self._sizes.items()
            if len(sizes) == len(shapes[name])
            and any(size not in (None, given) for size, given in zip(sizes, shapes[name]))
        ]
        if not resized and not inner:
            return webnn.load(self._path, shapes=shapes)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            copy = Path(folder, "edited.onnx")
            self._write_edited(copy, resized, inner)
            try:
                return webnn.load(copy, shapes=shapes)
            except webnn.Error as error:
                given = {name: list(shape) for name, shape in shapes.items()}
                message = str(error).replace(str(copy), f"{self._path} for the blobs {given}")
                raise type(error)(message) from error

    def _write_edited(self, copy: Path, resized: Sequence[str], inner: Sequence[str]) -> None:
        try:
            proto = onnx.load(self._path, "protobuf")
        except Exception as error:
            raise webnn.OperationError(f"cannot load {self._path}: {error}") from error
        for value in proto.graph.input:
            if value.name in resized:
                value.type.tensor_type.ClearField("shape")
        proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
        onnx.save(proto, copy, save_as_external_data=True)  # a protobuf stops at 2 GB


def _fixed_sizes(value: onnx.ValueInfoProto) -> list[int | None]:
    return [d.dim_value if d.dim_value > 0 else None for d in value.type.tensor_type.shape.dim]
