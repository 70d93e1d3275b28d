"""Reads a TFLite flatbuffer into plain records, trusting no offset in it."""

import functools
import inspect
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tflite

from webnn import Error, ValidationError
from webnn.backend import Array, Shape, cached_property

_IDENTIFIER, _SCHEMA_VERSION = b"TFL3", 3
_TABLE_BYTES = 12  # the least that a table takes: its offset, its vtable's offset and a field


class Quantization(NamedTuple):
    scale: Array
    zero_point: Array
    axis: int


class Compressed(NamedTuple):
    """One sparse dimension, in compressed rows."""

    segments: Array
    indices: Array


class Sparsity(NamedTuple):
    """`levels` has, in the order of traversal, a size for each dense dimension."""

    order: list[int]
    blocked_axes: list[int]
    levels: list[int | Compressed]


@dataclass(frozen=True, eq=False)
class Tensor:
    """`signature` is the shape with -1 for each free dimension."""

    name: str
    shape: Shape
    signature: Shape
    type: str
    data: Array | None
    quantization: Quantization | None
    quantized_otherwise: bool
    sparsity: Sparsity | None
    variable: bool


@dataclass(frozen=True)
class Operator:
    """An absent input is None. The options have the schema's names, such as `StrideW`."""

    name: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options: Mapping[str, Any]
    custom_options: bytes
    intermediates: list[Tensor]


@dataclass(frozen=True)
class Subgraph:
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]

    @cached_property
    def size(self) -> int:
        """Its operators, each counting as several if it lists many tensors."""
        lists: tuple[Subgraph | Operator, ...] = (self, *self.operators)
        return sum(1 + (len(each.inputs) + len(each.outputs)) // 16 for each in lists)

    def ending_at(self, outputs: list[Tensor]) -> "Subgraph":
        """The part that computes `outputs`."""
        needed: set[Tensor | None] = set(outputs)
        kept = []
        for operator in reversed(self.operators):
            if not needed.isdisjoint(operator.outputs):
                needed.update(operator.inputs)
                kept.append(operator)
        return Subgraph([x for x in self.inputs if x in needed], outputs, kept[::-1])


class Signature(NamedTuple):
    """A subgraph that can be the model, and names for some of its tensors."""

    graph: Subgraph
    input_names: dict[Tensor, str]
    output_names: dict[Tensor, str]


class File(NamedTuple):
    subgraphs: list[Subgraph]
    signatures: dict[str, Signature]
    metadata: dict[str, bytes]


def custom_name(code: str) -> str:
    return f"custom operator {code!r}"


def parse(contents: bytes) -> File:
    if contents[4:8] != _IDENTIFIER:
        raise ValidationError(f"it is not a TFLite model: it lacks the mark {_IDENTIFIER.decode()}")
    try:
        return _Parser(contents).file()
    except Error:
        raise
    except (struct.error, LookupError, OverflowError, TypeError, ValueError) as error:
        raise _damaged("an offset leads out of it") from error


def _damaged(cause: str) -> ValidationError:
    return ValidationError(f"it is truncated or damaged: {cause}")


@functools.cache
def _names(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if isinstance(number, int)}


@functools.cache
def _fields(kind: str) -> list[str]:
    """The accessors of a generated class, with `AsNumpy` after those of vectors."""
    return [
        name
        for name, member in vars(getattr(tflite, kind)).items()
        if inspect.isfunction(member)
        and member.__code__.co_argcount == 1
        and not name.endswith(("Length", "IsNone"))
    ]


def _union(kind: str, location: Any) -> Any:
    table = getattr(tflite, kind)()
    table.Init(location.Bytes, location.Pos)
    return table


def _item(items: list[Any], index: int, what: str) -> Any:
    if not 0 <= index < len(items):
        raise _damaged(f"it refers to {what} {index}, and has {len(items)}")
    return items[index]


class _Parser:
    def __init__(self, contents: bytes) -> None:
        self._contents = contents
        # Offsets may share what they point to, so a small file could be read without end.
        self._allowance = 4 * len(contents) + (1 << 16)
        self._model = tflite.Model.GetRootAs(contents)
        if (version := self._model.Version()) != _SCHEMA_VERSION:
            raise ValidationError(f"its schema has version {version}; expected {_SCHEMA_VERSION}")
        self._buffers = [self._buffer(each) for each in self._tables(self._model, "Buffers")]
        self._codes = [self._code(each) for each in self._tables(self._model, "OperatorCodes")]

    def file(self) -> File:
        graphs = [self._subgraph(each) for each in self._tables(self._model, "Subgraphs")]
        _item(graphs, 0, "subgraph")
        signatures: dict[str, Signature] = {}
        for each in self._tables(self._model, "SignatureDefs"):
            graph, tensors = _item(graphs, each.SubgraphIndex(), "subgraph")
            inputs, outputs = (
                {
                    _item(tensors, entry.TensorIndex(), "tensor"): self._text(entry.Name())
                    for entry in self._tables(each, side)
                }
                for side in ("Inputs", "Outputs")
            )
            signatures.setdefault(
                self._text(each.SignatureKey()), Signature(graph, inputs, outputs)
            )
        return File([graph for graph, _ in graphs], signatures, dict(self._metadata()))

    def _metadata(self) -> Iterator[tuple[str, bytes]]:
        for each in self._tables(self._model, "Metadata"):
            if (data := _item(self._buffers, each.Buffer(), "buffer")) is not None:
                yield self._text(each.Name()), self._vector(data).tobytes()

    def _spend(self, nbytes: int) -> None:
        self._allowance -= nbytes
        if self._allowance < 0:
            raise _damaged("it lists more than a file of its size can hold")

    def _tables(self, owner: Any, field: str) -> Iterator[Any]:
        count = getattr(owner, f"{field}Length")()
        self._spend(_TABLE_BYTES * count)
        return map(getattr(owner, field), range(count))

    def _vector(self, found: Array | int) -> Array:
        vector = found if isinstance(found, np.ndarray) else np.empty(0, np.int32)
        self._spend(vector.nbytes)
        return vector

    def _numbers(self, found: Array | int) -> list[int]:
        return list(self._vector(found).tolist())

    def _text(self, found: bytes | None) -> str:
        self._spend(len(found or b""))
        return (found or b"").decode(errors="replace")

    def _buffer(self, buffer: Any) -> Array | None:
        if buffer.Offset() > 1:  # a model past 2 GB keeps its weights after the flatbuffer
            return np.frombuffer(self._contents, np.uint8, buffer.Size(), buffer.Offset())
        return buffer.DataAsNumpy() if buffer.DataLength() else None

    def _code(self, code: Any) -> str:
        number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        name = _names(tflite.BuiltinOperator).get(number, f"builtin operator {number}")
        return custom_name(self._text(code.CustomCode())) if name == "CUSTOM" else name

    def _subgraph(self, graph: Any) -> tuple[Subgraph, list[Tensor]]:
        tensors = [self._tensor(each) for each in self._tables(graph, "Tensors")]

        def listed(found: Array | int, optional: bool = False) -> list[Any]:
            return [
                None if optional and index == -1 else _item(tensors, index, "tensor")
                for index in self._numbers(found)
            ]

        operators = [
            Operator(
                _item(self._codes, each.OpcodeIndex(), "operator code"),
                listed(each.InputsAsNumpy(), optional=True),
                listed(each.OutputsAsNumpy()),
                self._options(each),
                self._vector(each.CustomOptionsAsNumpy()).tobytes(),
                listed(each.IntermediatesAsNumpy()),
            )
            for each in self._tables(graph, "Operators")
        ]
        inputs, outputs = listed(graph.InputsAsNumpy()), listed(graph.OutputsAsNumpy())
        return Subgraph(inputs, outputs, operators), tensors

    def _options(self, operator: Any) -> dict[str, Any]:
        options = {}
        for union in ("BuiltinOptions", "BuiltinOptions2"):
            kind = _names(getattr(tflite, union)).get(getattr(operator, f"{union}Type")(), "")
            if hasattr(tflite, kind) and (location := getattr(operator, union)()):
                table = _union(kind, location)
                for field in _fields(kind):
                    value = getattr(table, field)()
                    if field.endswith("AsNumpy"):
                        value = self._numbers(value)
                    elif isinstance(value, bytes):
                        value = self._text(value)
                    options[field.removesuffix("AsNumpy")] = value
        return options

    def _tensor(self, tensor: Any) -> Tensor:
        shape = tuple(self._numbers(tensor.ShapeAsNumpy()))
        kind = _names(tflite.TensorType).get(tensor.Type(), f"number {tensor.Type()}").lower()
        parameters = tensor.Quantization() if "int" in kind else None
        return Tensor(
            self._text(tensor.Name()),
            shape,
            tuple(self._numbers(tensor.ShapeSignatureAsNumpy())) or shape,
            kind,
            _item(self._buffers, tensor.Buffer(), "buffer") if tensor.Buffer() else None,
            parameters and self._quantization(parameters),
            bool(parameters and parameters.DetailsType()),
            self._sparsity(sparsity) if (sparsity := tensor.Sparsity()) else None,
            tensor.IsVariable(),
        )

    def _quantization(self, parameters: Any) -> Quantization | None:
        scale = self._vector(parameters.ScaleAsNumpy())
        zero_point = self._vector(parameters.ZeroPointAsNumpy())
        if not scale.view(np.int32).any():  # old converters give plain integers a scale of 0
            return None
        return Quantization(scale, zero_point, parameters.QuantizedDimension())

    def _sparsity(self, sparsity: Any) -> Sparsity:
        def indices(kind: int, location: Any) -> Array:
            if not kind or not location:
                raise _damaged("a sparse tensor lacks its indices")
            table = _union(_names(tflite.SparseIndexVector)[kind], location)
            return self._vector(table.ValuesAsNumpy())

        levels = [
            level.DenseSize()
            if level.Format() == tflite.DimensionType.DENSE
            else Compressed(
                indices(level.ArraySegmentsType(), level.ArraySegments()),
                indices(level.ArrayIndicesType(), level.ArrayIndices()),
            )
            for level in self._tables(sparsity, "DimMetadata")
        ]
        order, blocked = sparsity.TraversalOrderAsNumpy(), sparsity.BlockMapAsNumpy()
        return Sparsity(self._numbers(order), self._numbers(blocked), levels)
