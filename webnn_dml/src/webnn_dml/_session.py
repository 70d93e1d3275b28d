"""Sessions on an adapter, and the tensors that stay there between their runs."""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from webnn.backend import (
    FOUR_BIT,
    Array,
    Buffer,
    Descriptor,
    DeviceLost,
    Subgraph,
    require_memory,
)
from webnn_dml._backend import PROVIDER
from webnn_dml._lowering import DIALECT, with_unread_outputs
from webnn_onnx import runtime

# Sessions on one adapter share its queue, and crash when two threads use them at once.
_LOCK = threading.RLock()

_LOSSES = {
    "887A0005": "DXGI_ERROR_DEVICE_REMOVED",
    "887A0006": "DXGI_ERROR_DEVICE_HUNG",
    "887A0007": "DXGI_ERROR_DEVICE_RESET",
    "887A0020": "DXGI_ERROR_DRIVER_INTERNAL_ERROR",
}
_LOSS = re.compile(rf"\b({'|'.join(_LOSSES)})\b")


@contextmanager
def using_directml() -> Iterator[None]:
    try:
        with _LOCK:
            yield
    except Exception as error:
        # In some languages Windows' message is no UTF-8, and arrives inside a UnicodeDecodeError.
        if code := _LOSS.search(repr((error.__cause__ or error).args)):
            raise DeviceLost(f"DirectML reports {_LOSSES[code[1]]}") from error
        raise


class _FreedInTurn:
    def __del__(self) -> None:
        with _LOCK:
            vars(self).clear()


class _Resident(_FreedInTurn):
    """An output that lies in the memory of the session that computed it."""

    def __init__(self, owner: "DmlSession", name: str, value: Any) -> None:
        self.value, self.name, self.owner = value, name, owner

    def fetched(self) -> Array:
        binding = self.owner.session.io_binding()
        binding.bind_ortvalue_output(self.name, self.value)
        array: Array = binding.copy_outputs_to_cpu()[0]
        return array


class DmlBuffer(Buffer):
    """It lies where it was last written: on the host, or on the adapter.

    Only a session can allocate there. Python's own allocator knows no adapter but the first.
    """

    def __init__(self, descriptor: Descriptor) -> None:
        require_memory(descriptor.nbytes, f"a tensor of {descriptor}")
        self.content: Array | _Resident = np.zeros(descriptor.shape, descriptor.dtype)

    def on_host(self) -> Array:
        content = self.content
        return content.fetched() if isinstance(content, _Resident) else content

    def write(self, array: Array) -> None:
        self.content = array.copy()

    def read(self, out: Array) -> None:
        with using_directml():
            out[...] = self.on_host()


class DmlSession(_FreedInTurn, runtime.Session):
    reentrant = True  # it takes turns by itself

    def __init__(
        self, subgraph: Subgraph, adapter: int, dialect: runtime.Dialect = DIALECT
    ) -> None:
        options = runtime.session_options(threads=1)
        options.enable_mem_pattern = False
        options.execution_mode = runtime.library().ExecutionMode.ORT_SEQUENTIAL
        self._adapter = adapter
        subgraph = with_unread_outputs(subgraph)
        with using_directml():
            super().__init__(subgraph, PROVIDER, {"device_id": str(adapter)}, options, dialect)

    def run(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        with using_directml():
            if any(isinstance(tensor, DmlBuffer) for tensor in (*inputs, *outputs)):
                self._run_on_buffers(inputs, outputs)
            else:
                super().run(inputs, outputs)

    def _run_on_buffers(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        binding = self.session.io_binding()
        for name, x in zip(self.input_names, inputs):
            if not isinstance(x, DmlBuffer):
                binding.bind_cpu_input(name, x.astype("int8") if x.dtype.name in FOUR_BIT else x)
            elif isinstance(x.content, _Resident) and x.content.owner is self:
                binding.bind_ortvalue_input(name, x.content.value)
            else:
                # The provider binds an input anew only if its number has changed, and each session
                # numbers its own memory. So another's tensor could pass for the one before it.
                binding.bind_cpu_input(name, x.on_host())
        for name, y in zip(self.output_names, outputs):
            binding.bind_output(name, "dml" if isinstance(y, DmlBuffer) else "cpu")
        self.session.run_with_iobinding(binding)
        for name, y, value in zip(self.output_names, outputs, binding.get_outputs()):
            if isinstance(y, DmlBuffer):
                y.content = _Resident(self, name, value)
            else:
                y[...] = value.numpy()
