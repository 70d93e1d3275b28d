"""A context on a device that is open already, or whose queue is."""

from collections.abc import Callable
from typing import Any

import webnn
from webnn.backend import Backend, Device, DeviceOptions, OpenDevice
from webnn_opencl._backend import NAME, described
from webnn_opencl._device import OpenClDevice


class GivenBackend(Backend):
    name = NAME
    api_version = 1

    def __init__(self, queue: Any, start: Callable[[DeviceOptions], OpenDevice]) -> None:
        self._device, self._start = queue.device, start

    def devices(self) -> list[Device]:
        device = self._device
        facts = device.name, device.platform.name, device.type, bool(device.host_unified_memory)
        return [described(f"{NAME}:queue", *facts)]

    def open(self, device: Device, options: DeviceOptions) -> OpenDevice:
        return self._start(options)


def context_on(device: OpenClDevice) -> webnn.Context:
    backend = GivenBackend(device.queue.cl, lambda _: device)
    return webnn.create_context(backend=backend, fallback=False)
