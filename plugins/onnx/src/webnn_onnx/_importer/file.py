"""Reads an ONNX file and its tensors, trusting neither."""

import io
import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from webnn import Descriptor, Error, NotSupportedError, ValidationError
from webnn.backend import FOUR_BIT, Array, describe, require_memory, unpack_four_bit
from webnn.importing import Budget, DType, read_file
from webnn_onnx._importer.external import ExternalData
from webnn_onnx._importer.functions import Tensor, bodies, weights
from webnn_onnx._importer.inline import Splitter, Unusual

_MAX_FILE_BYTES = 2**31 - 1
_NARROW_TYPES = ("int2", "float4_", "float6_")  # packed several to a byte, and of no use in WebNN


class Contents(NamedTuple):
    """`raw_data` is that of initializers, by their `id`, which `held` keeps from changing."""

    model: onnx.ModelProto
    nbytes: int
    raw_data: dict[int, bytes]
    held: list[onnx.TensorProto]


def read_contents(source: Path | bytes) -> Contents:
    size = len(source) if isinstance(source, bytes) else source.stat().st_size
    if size > _MAX_FILE_BYTES:
        raise ValidationError("it is not an ONNX model, which cannot exceed 2 GB in one file")
    if size and (isinstance(source, bytes) or source.is_file()):
        require_memory(2 * size, "reading it")
        stream = io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")
        with stream, suppress(Unusual):
            splitter = Splitter(stream)
            model = _parse_model(splitter.stripped())
            held = list(model.graph.initializer)
            raw_data = {id(held[index]): data for index, data in splitter.raw_data.items()}
            return Contents(model, size, raw_data, held)
    contents = source if isinstance(source, bytes) else read_file(source)
    return Contents(_parse_model(contents), size, {}, [])


def _parse_model(contents: bytes) -> onnx.ModelProto:
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(contents)
    except (DecodeError, UnicodeDecodeError) as error:
        raise ValidationError(
            "it is not an ONNX model, or it is truncated, damaged or nested too deeply"
        ) from error
    for part, present in (("graph outputs", model.graph.output), ("opset", model.opset_import)):
        if not present:
            raise ValidationError(f"it has no {part}: it is not an ONNX model, or it is truncated")
    return model


def metadata_of(model: onnx.ModelProto) -> dict[str, str]:
    def text(field: str | bytes) -> str:  # protobuf gives bytes for what is not UTF-8
        return field if isinstance(field, str) else field.decode(errors="replace")

    return {text(entry.key): text(entry.value) for entry in model.metadata_props}


def external_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """The tensors whose data lies in another file, among initializers and attributes."""
    for body in bodies(model):
        attributes = [attribute for node in body.node for attribute in node.attribute]
        tensors: list[Tensor] = []
        if isinstance(body, onnx.GraphProto):
            tensors += weights(body).values()
        else:
            attributes += body.attribute_proto
        tensors += [each.t for each in attributes if each.HasField("t")]
        tensors += [each.sparse_tensor for each in attributes if each.HasField("sparse_tensor")]
        for each in tensors:
            parts = [each] if isinstance(each, onnx.TensorProto) else [each.values, each.indices]
            yield from (part for part in parts if part.data_location == onnx.TensorProto.EXTERNAL)


def numpy_type(element_type: int) -> DType:
    try:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element_type))
    except KeyError:
        raise ValidationError(f"{element_type} is not an ONNX data type") from None


def _count(entries: dict[str, str], key: str, default: int) -> int:
    try:
        return int(entries.get(key, default))
    except ValueError:
        raise ValidationError(
            f"the {key} of its external data is {entries[key][:40]!r}; expected a number"
        ) from None


class TensorReader:
    """Gives arrays that view immutable bytes, which the builder takes without a copy."""

    def __init__(self, contents: Contents, external: ExternalData, budget: Budget) -> None:
        self._raw_data = contents.raw_data
        self._data = external
        self._budget = budget
        self._admitted: set[Path] = set()
        self._paid: set[tuple[Path, int, int]] = set()

    def read(self, tensor: Tensor) -> Array:
        try:
            if isinstance(tensor, onnx.SparseTensorProto):
                return self._sparse(tensor)
            return self._dense(tensor)
        except Error:
            raise
        except (ValueError, TypeError, IndexError, OverflowError) as error:
            raise ValidationError(f"its data is damaged ({describe(error)})") from error

    def _dense(self, tensor: onnx.TensorProto) -> Array:
        dtype, shape = numpy_type(tensor.data_type), tuple(tensor.dims)
        if dtype.kind in "OU" or any(name in dtype.name for name in _NARROW_TYPES):
            name = onnx.TensorProto.DataType.Name(tensor.data_type).lower()
            raise NotSupportedError(f"WebNN has no data type {name}")
        if len(shape) > 32 or min(shape, default=0) < 0:
            raise ValidationError(f"{list(shape[:32])} is not a shape")
        count, packed = math.prod(shape), dtype.name in FOUR_BIT
        nbytes = (count + 1) // 2 if packed else count * dtype.itemsize
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            data = self._external(tensor, nbytes)
        else:
            self._budget.spend_bytes(nbytes, f"a tensor of shape {list(shape)}")
            if id(tensor) in self._raw_data:
                data = self._raw_data[id(tensor)]
            elif tensor.HasField("raw_data"):
                data = tensor.raw_data
            else:
                try:
                    listed = onnx.numpy_helper.to_array(tensor)
                except ValueError:
                    raise ValidationError(f"its data does not fill {dtype}{list(shape)}") from None
                return np.frombuffer(listed.tobytes(), dtype).reshape(shape)
        if len(data) != nbytes:
            raise ValidationError(f"it has {len(data)} bytes; {dtype}{list(shape)} takes {nbytes}")
        if packed:
            self._budget.spend_bytes(count, f"a tensor of shape {list(shape)}")
            return unpack_four_bit(np.frombuffer(data, np.uint8), Descriptor(shape, dtype.name))
        return np.frombuffer(data, dtype).reshape(shape)

    def _sparse(self, tensor: onnx.SparseTensorProto) -> Array:
        values, indices = self._dense(tensor.values), self._dense(tensor.indices)
        shape = tuple(tensor.dims)
        nbytes = math.prod(shape) * values.itemsize
        self._budget.spend_bytes(nbytes, f"a sparse tensor of shape {list(shape)}")
        dense = np.zeros(shape, values.dtype)
        if indices.ndim == 1:
            dense.reshape(-1)[indices] = values
        else:
            dense[tuple(indices.T)] = values
        return dense

    def _external(self, tensor: onnx.TensorProto, nbytes: int) -> bytes:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        if not isinstance(location, str) or "\0" in location:
            raise ValidationError(f"its external data {location!r} is not the name of a file")
        offset, length = _count(entries, "offset", 0), _count(entries, "length", nbytes)
        try:
            file, size = self._data.find(location)
            if min(offset, length) < 0 or offset + length > size:
                raise ValidationError(
                    f"its external data {location!r} is truncated: "
                    f"it has {size} bytes, and {length} are expected at offset {offset}"
                )
            if file not in self._admitted:
                self._admitted.add(file)
                self._budget.admit_file(size)
            if (file, offset, length) not in self._paid:
                self._budget.spend_bytes(length, f"reading {location!r}")
                self._paid.add((file, offset, length))
            return self._data.read(file, offset, length)
        except (OSError, RuntimeError) as error:  # the latter is a loop of links
            cause = getattr(error, "strerror", None) or error
            raise ValidationError(f"cannot read its external data {location!r}: {cause}") from error
