"""The backend, and its list of adapters."""

import platform
from typing import Any

from webnn import NotSupportedError
from webnn.backend import Backend, Device, DeviceOptions, OpenDevice

NAME = "dml"
PROVIDER = "DmlExecutionProvider"

_REINSTALL = (
    'To fix it, run "pip uninstall onnxruntime onnxruntime-gpu onnxruntime-directml" and then '
    '"pip install onnxruntime-directml"'
)


def _library() -> Any:
    if platform.system() != "Windows":
        raise NotSupportedError("DirectML is Windows only. For a GPU here, use opencl or openvino")
    from webnn_onnx.runtime import library

    try:
        ort = library()
    except NotSupportedError as error:  # whose advice is for the other distribution
        raise NotSupportedError(
            f"onnxruntime-directml failed to load ({error.__cause__}). {_REINSTALL}"
        ) from error
    if PROVIDER not in ort.get_available_providers():
        raise NotSupportedError(f"onnxruntime has overwritten onnxruntime-directml. {_REINSTALL}")
    return ort


def _device(adapter: Any) -> Device:
    facts = adapter.device.metadata
    return Device(
        id=f"{NAME}:{adapter.ep_options['device_id']}",
        backend=NAME,
        type="gpu",
        name=facts.get("Description") or "a DirectX 12 adapter",
        discrete=facts.get("Discrete") == "1",
    )


class DmlBackend(Backend):
    name = NAME
    api_version = 1
    priority = 70

    def devices(self) -> list[Device]:
        found = [_device(each) for each in _library().get_ep_devices() if each.ep_name == PROVIDER]
        if not found:
            raise NotSupportedError(
                "there is no DirectX 12 adapter. To fix it, install or update the GPU's driver"
            )
        return found

    def open(self, device: Device, options: DeviceOptions) -> OpenDevice:
        from webnn_dml._device import DmlDevice

        return DmlDevice(int(device.id.partition(":")[2]), options.precision)
