"""The model in a compiled file. docs/deployment.md describes the layout."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from webnn._formats.document import declared_constant, document_of, dumped, parsed, replayed
from webnn._model import Model, Value, all_nodes
from webnn._protocol.archive import MAGIC, Archive, ArchiveWriter
from webnn._protocol.saved_code import SavedCode, StoredValue
from webnn._system.version import VERSION
from webnn._types import FOUR_BIT, Array, Descriptor
from webnn._types.arrays import pack_four_bit, unpack_four_bit
from webnn._types.json_fields import damaged, field

SUFFIX = ".wnnc"


def recognizes(contents: bytes) -> bool:
    return contents.startswith(MAGIC)


def _replayed(text: bytes, constant: Callable[[Descriptor, int], Value]) -> Model:
    document = parsed(text)
    listed = field(document, "constants", list)
    constants = [constant(declared_constant(each), field(each, "part", int)) for each in listed]
    return replayed(document, constants, len(text))


def write_model(model: Model, writer: ArchiveWriter) -> tuple[dict[str, Any], Model]:
    """The index's entries for the model, and the model as it will be read from them."""
    parts: dict[Value, int] = {}
    arrays: dict[tuple[Descriptor, int], Array] = {}
    for value in (value for node in all_nodes(model) for value in node.inputs):
        if value not in parts and (array := value.constant) is not None:
            is_packed = value.data_type in FOUR_BIT
            parts[value] = writer.add_array(pack_four_bit(array) if is_packed else array)
            arrays[value.descriptor, parts[value]] = array
    document = document_of(model, {value: number for number, value in enumerate(parts)})
    document["constants"] = [
        {"shape": value.shape, "data_type": value.data_type, "part": part}
        for value, part in parts.items()
    ]
    text = dumped(document)
    entries = {"graph": writer.add_bytes(text), "metadata": dict(model.metadata)}

    def stored(declared: Descriptor, part: int) -> Value:
        return StoredValue(declared, part, lambda: arrays[declared, part])

    return entries, _replayed(text, stored)


def code_entry(
    backend: str, precision: str, targets: Mapping[str, Sequence[int]]
) -> dict[str, Any]:
    code = {"release": VERSION, "backend": backend, "precision": precision, "targets": targets}
    return {"code": code}


def _elements(archive: Archive, vector: Descriptor, part: int) -> Array:
    data = archive.array(part)
    return (
        unpack_four_bit(data, vector) if vector.data_type in FOUR_BIT else data.view(vector.dtype)
    )


def _saved_code(archive: Archive, allow_compiling: bool) -> SavedCode:
    code = field(archive.index, "code")
    release, backend, precision = (field(code, x, str) for x in ("release", "backend", "precision"))
    targets = field(code, "targets", dict)
    return SavedCode(archive, allow_compiling, release, backend, precision, targets)


def load(
    source: Path | bytes,
    shapes: Mapping[str, int | Sequence[int]],
    *,
    trust_code: bool = False,
    allow_compiling: bool = True,
) -> Model:
    """With `trust_code`, weights are read when they are needed, which those in the code are not."""
    archive = Archive(source)
    # Without the shape, or a small file could have one part read in ever more shapes.
    elements = cache(partial(_elements, archive))

    def constant(declared: Descriptor, part: int) -> Value:
        is_packed = declared.data_type in FOUR_BIT
        if archive.size(part) != ((declared.size + 1) // 2 if is_packed else declared.nbytes):
            raise damaged(f"part {part} does not hold {declared}")

        def read() -> Array:
            vector = Descriptor((declared.size,), declared.data_type)
            return elements(vector, part).reshape(declared.shape)

        return StoredValue(declared, part, read) if trust_code else Value.of(read())

    model = _replayed(archive.read(field(archive.index, "graph", int)), constant)
    model = model.with_metadata(field(archive.index, "metadata"))
    if trust_code:
        model._code = _saved_code(archive, allow_compiling)
    else:
        archive.check()
        model._code = SavedCode(None, allow_compiling)
    return model.bind(shapes) if shapes else model
