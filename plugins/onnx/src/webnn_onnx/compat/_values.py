"""`OrtValue` and its devices. Every value lives in the host's memory, whatever device it names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import onnx

from webnn.backend import Array
from webnn.importing import DType
from webnn_onnx._importer.file import numpy_type
from webnn_onnx.compat._cache_memory import is_growing
from webnn_onnx.compat._signature import tensor_type_name

_DEVICE_TYPES = {"cpu": 0, "cuda": 1, "gpu": 1, "dml": 4, "webgpu": 1, "npu": 3, "cann": 3}


def dtype_of(element_type: Any) -> DType:
    """From a NumPy type, or from ONNX's number for one."""
    return numpy_type(element_type) if isinstance(element_type, int) else np.dtype(element_type)


@dataclass(frozen=True)
class OrtDevice:
    _name: str = "cpu"
    _id: int = 0

    @classmethod
    def make(cls, ort_device_name: str, device_id: int, vendor_id: int = -1) -> Self:
        if ort_device_name not in _DEVICE_TYPES:
            raise ValueError(f"device type {ort_device_name!r} is none of {list(_DEVICE_TYPES)}")
        return cls(ort_device_name, device_id)

    def device_id(self) -> int:
        return self._id

    def device_type(self) -> int:
        return _DEVICE_TYPES[self._name]

    def device_vendor_id(self) -> int:
        return 0

    def device_mem_type(self) -> int:
        return 0


class OrtValue:
    """A tensor, a sequence of tensors, or an empty optional."""

    def __init__(self, contents: Array | list[Array] | None, device_type: str = "cpu") -> None:
        self._contents, self._device_type = contents, device_type
        self._is_unseen = False  # a result whose memory the program has not asked for
        self._address: int | None = None

    @classmethod
    def _of_result(cls, result: Array | list[Array] | None) -> Self:
        value = cls(result)
        value._is_unseen = True
        return value

    def _tensor(self) -> Array:
        if not isinstance(self._contents, np.ndarray):
            raise RuntimeError("the OrtValue is not a tensor")
        return self._contents

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> Self:
        """On the CPU, the value shares the memory of a contiguous array."""
        array = np.array(numpy_obj, order="C", copy=None if device_type == "cpu" else True)
        return cls(array, device_type)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> Self:
        return cls(data.view(numpy_type(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> Self:
        return cls(np.zeros(shape, dtype_of(element_type)), device_type)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> Self:
        return cls.ortvalue_from_numpy(np.from_dlpack(data))

    def numpy(self) -> Array:
        """The value's own memory, not a copy."""
        if is_growing(self._contents):
            self._contents = self._tensor().copy()
        self._is_unseen = False
        return self._tensor()

    def update_inplace(self, data: "Array | OrtValue") -> None:
        source, target = np.asarray(data), self.numpy()
        if (source.dtype, source.size) != (target.dtype, target.size):
            raise RuntimeError(
                f"the data is {source.dtype}{list(source.shape)}; "
                f"expected {target.dtype}{list(target.shape)}"
            )
        target[...] = source.reshape(target.shape)

    def data_ptr(self) -> int:
        if self._address is None:
            self._address = self.numpy().ctypes.data
        return self._address

    def device_name(self) -> str:
        return self._device_type

    def shape(self) -> list[int]:
        return list(self._tensor().shape)

    def data_type(self) -> str:
        if isinstance(self._contents, list) and self._contents:
            return f"seq({tensor_type_name(self._contents[0].dtype)})"
        return tensor_type_name(self._tensor().dtype)

    def element_type(self) -> int:
        return int(onnx.helper.np_dtype_to_tensor_dtype(self._tensor().dtype))

    def tensor_size_in_bytes(self) -> int:
        return self._tensor().nbytes

    def has_value(self) -> bool:
        return self._contents is not None

    def is_tensor(self) -> bool:
        return isinstance(self._contents, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._contents, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor().__dlpack_device__()


def contents_of(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: x._contents if isinstance(x, OrtValue) else x for name, x in values.items()}


def are_fed_back(values: Mapping[str, Any]) -> bool:
    """Whether the program passes results on without looking at them, as a decoding loop does."""
    return any(isinstance(x, OrtValue) and x._is_unseen for x in values.values())


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: object = None) -> None:
    for source, target in zip(src, dst, strict=True):
        target.update_inplace(source)
