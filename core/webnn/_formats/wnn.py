"""The native file format. docs/models.md describes the layout."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from webnn._formats.document import (
    declaration,
    declared_constant,
    document_of,
    dumped,
    parsed,
    replayed,
)
from webnn._model import Model, Value, all_nodes
from webnn._system.errors import NotSupportedError, OperationError, ValidationError
from webnn._system.files import replacing
from webnn._system.machine import require_memory
from webnn._types import FLOAT64, FOUR_BIT, Array, Descriptor
from webnn._types import arguments as parse
from webnn._types.arrays import pack_four_bit, unpack_four_bit
from webnn._types.json_fields import damaged, field, parse_json, rows

FORMAT_VERSION = 2
_READABLE_VERSIONS = ("1", "2")
_GRAPH = "graph"
_STORED_TYPES = {
    "F64": "<f8", "F32": "<f4", "F16": "<f2", "I32": "<i4", "U32": "<u4",
    "I64": "<i8", "U64": "<u8", "I8": "i1", "U8": "u1",
}  # fmt: skip


def _lowest_version(model: Model) -> int:
    """So that earlier releases can read whatever they could have written."""
    values = (
        *model.input_values.values(),
        *(v for n in model.nodes for v in (*n.inputs, *n.outputs)),
    )
    is_plain = model.is_fixed and not any(0 in v.shape or v.data_type == FLOAT64 for v in values)
    return 1 if is_plain and not any(node.operator.is_extension for node in model.nodes) else 2


def save(model: Model, path: Path) -> None:
    import safetensors.numpy

    names: dict[Value, str] = {}
    tensors: dict[str, Array] = {}
    for node in all_nodes(model):
        for value in node.inputs:
            if value.constant is not None and value not in names:
                names[value] = name = f"constant.{len(names)}"
                packed = value.data_type in FOUR_BIT
                tensors[name] = pack_four_bit(value.constant) if packed else value.constant
    document = document_of(model, {value: number for number, value in enumerate(names)})
    constants = [declaration(name, value) for value, name in names.items()]
    document = {"inputs": document["inputs"], "constants": constants} | document
    if model.metadata:  # as pairs, since an object with the key "formula" is read as a size
        document["metadata"] = list(model.metadata.items())
    tensors[_GRAPH] = np.frombuffer(dumped(document), np.uint8)
    with replacing(path) as draft:
        try:
            metadata = {"format": "webnn", "format_version": str(_lowest_version(model))}
            safetensors.numpy.save_file(tensors, draft, metadata)
        except safetensors.SafetensorError as error:
            raise OperationError(f"cannot save {path}: {error}") from error


def recognizes(contents: bytes) -> bool:
    """A safetensors file starts with the length of its header, in 8 bytes, and then with JSON."""
    return contents[4:9] == b"\0\0\0\0{"


@contextmanager
def _validating() -> Iterator[None]:
    import safetensors

    try:
        yield
    except safetensors.SafetensorError as error:
        raise ValidationError(f"it is empty, truncated or no .wnn file ({error})") from error


def _entries(file: BinaryIO) -> dict[str, Any]:
    """The tensors that a valid header lists, if it is that of a version which can be read."""
    entries: dict[str, Any] = parse_json(
        file.read(int.from_bytes(file.read(8), "little")), "its header"
    )
    metadata = entries.pop("__metadata__", None) or {}
    if metadata.get("format") != "webnn":
        raise ValidationError("it is a safetensors file, but holds no WebNN graph")
    if (version := metadata.get("format_version")) not in _READABLE_VERSIONS:
        raise NotSupportedError(
            f"it has format version {version}, and this webnn reads up to {FORMAT_VERSION}; "
            "upgrade webnn"
        )
    for name, entry in entries.items():
        if field(entry, "dtype", str) not in _STORED_TYPES:
            raise damaged(f"tensor {name!r} has the type {entry['dtype']}, which webnn lacks")
        if name != _GRAPH:  # which may be longer than a tensor
            parse.descriptor(entry["shape"], "uint8", may_be_empty=True)
        elif len(entry["shape"]) != 1:
            raise damaged(f"its graph has the shape {entry['shape']}; expected a vector")
    return entries


def _tensors_in(contents: bytes) -> dict[str, Array]:
    import safetensors

    require_memory(len(contents), "reading it")
    with _validating():
        parts = dict(safetensors.deserialize(contents))  # type: ignore[no-untyped-call, unused-ignore]
    return {
        name: np.frombuffer(parts[name]["data"], _STORED_TYPES[x["dtype"]]).reshape(x["shape"])
        for name, x in _entries(io.BytesIO(contents)).items()
    }


def _read_tensors(path: Path) -> dict[str, Array]:
    """Each in memory of its own, so that the file may change and each can be freed alone."""
    import safetensors

    if path.exists() and not (path.is_file() or path.is_dir()):  # opening a pipe would wait
        raise ValidationError("it is not a regular file")
    with path.open("rb") as file:
        with _validating(), safetensors.safe_open(path, "numpy"):
            entries = _entries(file)
        require_memory(path.stat().st_size, f"reading {path}")
        start, tensors = file.tell(), {}
        for name, entry in entries.items():
            tensors[name] = array = np.empty(entry["shape"], _STORED_TYPES[entry["dtype"]])
            file.seek(start + entry["data_offsets"][0])
            if file.readinto(array.reshape(-1).view(np.uint8).data) != array.nbytes:
                raise ValidationError("it was truncated while it was being read")
    return tensors


def _taken(tensors: dict[str, Array], name: str) -> Array:
    """Each tensor serves once, or a small file could have its weights unpacked without end."""
    if name not in tensors:
        raise damaged(f"it lacks the tensor {name!r}, or lists it twice")
    return tensors.pop(name)


def _constant(entry: dict[str, Any], tensors: dict[str, Array]) -> Value:
    declared = declared_constant(entry)
    array = _taken(tensors, field(entry, "name", str))
    packed = declared.data_type in FOUR_BIT
    expected = Descriptor(((declared.size + 1) // 2,), "uint8") if packed else declared
    if (stored := Descriptor(array.shape, array.dtype.name)) != expected:
        raise ValidationError(f"tensor {entry['name']!r} is {stored}; expected {expected}")
    return Value.of(unpack_four_bit(array, declared) if packed else array)


def load(source: Path | bytes, shapes: Mapping[str, int | Sequence[int]]) -> Model:
    tensors = _tensors_in(source) if isinstance(source, bytes) else _read_tensors(source)
    document = parsed(text := _taken(tensors, _GRAPH).tobytes())
    constants = [_constant(entry, tensors) for entry in field(document, "constants", list)]
    model = replayed(document, constants, len(text))
    if "metadata" in document:
        model = model.with_metadata(dict(rows(document, "metadata", str, str)))
    return model.bind(shapes) if shapes else model
