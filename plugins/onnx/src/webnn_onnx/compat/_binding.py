"""`IOBinding`: inputs and outputs that stay with a session from run to run."""

import ctypes
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from webnn.backend import Array
from webnn_onnx.compat._caches import Sharing
from webnn_onnx.compat._options import RunOptions, lacks
from webnn_onnx.compat._values import OrtValue, are_fed_back, contents_of, dtype_of

if TYPE_CHECKING:
    from webnn_onnx.compat._session import InferenceSession


def _at_address(device_type: str, element_type: Any, shape: Sequence[int], address: int) -> Array:
    if device_type != "cpu":
        lacks(f"pointers to memory on {device_type!r}; bind an OrtValue or memory on 'cpu'")
    dtype = dtype_of(element_type)
    if not (count := math.prod(shape)):
        return np.empty(shape, dtype)
    if not address:
        raise RuntimeError(f"the buffer of a tensor of shape {list(shape)} is a null pointer")
    memory = (ctypes.c_byte * (count * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)


class IOBinding:
    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, OrtValue] = {}
        self._buffers: dict[str, OrtValue | None] = {}  # None: each run allocates the output
        self._outputs: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(arr_on_cpu))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        array = _at_address(device_type, element_type, shape, buffer_ptr)
        self.bind_ortvalue_input(name, OrtValue(array))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        if name not in (inputs := self._session._signature.accepted):
            raise RuntimeError(f"Failed to find input name {name!r} among {list(inputs)}")
        self._inputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            self._buffers[name] = None
            self._outputs[name] = OrtValue(None)
        elif element_type is None or shape is None:
            raise ValueError("`element_type` and `shape` are needed with `buffer_ptr`")
        else:
            array = _at_address(device_type, element_type, shape, buffer_ptr)
            self.bind_ortvalue_output(name, OrtValue(array))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._buffers[name] = self._outputs[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        return list(self._outputs.values())

    get_outputs_as_ortvaluevector = get_outputs

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [_copy(value._contents) for value in self._outputs.values()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._buffers.clear()
        self._outputs.clear()

    def synchronize_inputs(self) -> None:
        """A run has finished when it returns, so there is nothing to wait for."""

    synchronize_outputs = synchronize_inputs

    def _shared(self, feed: Mapping[str, Any], buffers: Mapping[str, OrtValue]) -> dict[str, Array]:
        """The outputs whose buffer is that of exactly one input, each with the input's array."""
        inputs = dict[int, Any]()
        for name, value in self._inputs.items():
            if type(value) is OrtValue and type(feed[name]) is np.ndarray and not value._is_unseen:
                address = value._address or value.data_ptr()
                inputs[address] = None if address in inputs else feed[name]
        shared = dict[str, Any]()
        for name, buffer in buffers.items():
            array = inputs.pop(buffer._address or buffer.data_ptr(), None)
            if array is buffer._contents or (
                array is not None and _layout(array) == _layout(buffer.numpy())
            ):
                shared[name] = array
        return shared

    def _run(self, run_options: RunOptions | None) -> None:
        """Buffers are written after the run, so one may serve as an input and as an output.

        Only a cache is written where it lies.
        """
        if not self._buffers:
            raise RuntimeError("no output is bound")
        buffers = {name: x for name, x in self._buffers.items() if x is not None and x.is_tensor()}
        feed = contents_of(self._inputs)
        shared = self._shared(feed, buffers) if buffers else {}
        sharing = Sharing(shared, allows_views=are_fed_back(self._inputs))
        names, writes = list(self._buffers), []
        results = dict(zip(names, self._session._run(names, feed, run_options, sharing)))
        for name, buffer in buffers.items():
            if (result := results.pop(name)) is not shared.get(name):
                _require_fit(name, buffer.numpy(), result)
                writes.append((buffer.numpy(), result))
        for array, result in writes:
            array[...] = result
        self._outputs.update(zip(results, map(OrtValue._of_result, results.values())))


def _layout(array: Array) -> tuple[object, ...]:
    return array.shape, array.strides, array.dtype


def _require_fit(name: str, buffer: Array, result: Array) -> None:
    if (buffer.dtype, buffer.shape) != (result.dtype, result.shape):
        raise RuntimeError(
            f"output {name!r} is {result.dtype}{list(result.shape)}, "
            f"but its buffer is {buffer.dtype}{list(buffer.shape)}"
        )


def _copy(contents: Array | list[Array] | None) -> Any:
    if isinstance(contents, list):
        return [each.copy() for each in contents]
    return None if contents is None else contents.copy()
