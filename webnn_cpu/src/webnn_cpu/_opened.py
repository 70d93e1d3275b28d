"""The opened device. It imports the compiler only once a graph needs it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from webnn.backend import (
    Archive,
    DeviceOptions,
    Executable,
    Node,
    OpenDevice,
    Subgraph,
    cached_property,
    import_lock,
)
from webnn.ops import Operator
from webnn_cpu._loading import load_best
from webnn_cpu._target import Target

if TYPE_CHECKING:
    from webnn_cpu._device import CpuDevice


class CpuTraits(OpenDevice):
    preferred_input_layout = "nhwc"
    free_dimensions = empty_tensors = grows_in_place = repacks_weights = True


class OpenCpu(CpuTraits):
    def __init__(self, target: Target, options: DeviceOptions) -> None:
        self._target, self._options = target, options

    @cached_property
    def compiler(self) -> CpuDevice:
        with import_lock:
            from webnn_cpu._device import CpuDevice

        return CpuDevice(self._target, self._options)

    @property
    def extensions(self) -> frozenset[Operator]:  # type: ignore[override]
        return self.compiler.extensions

    def check(self, node: Node) -> str | None:
        return self.compiler.check(node)

    def compile(self, subgraph: Subgraph) -> Executable:
        return self.compiler.compile(subgraph)

    def load_ahead(
        self, offers: Mapping[str, Any], archive: Archive
    ) -> tuple[str, Callable[[Any], Executable]]:
        return load_best(offers, archive, self._target, self._options.threads)
