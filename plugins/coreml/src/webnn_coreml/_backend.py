"""The backend, and its list of devices."""

import platform

from webnn import NotSupportedError
from webnn.backend import Backend, Device, DeviceOptions, OpenDevice

NAME = "coreml"
_DARWIN_OF_MACOS_15 = 24  # macOS gives a false version of itself to programs built for older ones


class CoreMLBackend(Backend):
    name = NAME
    api_version = 1
    priority = 20

    def devices(self) -> list[Device]:
        """Every default context asks this, so it leaves out coremltools and its slow import."""
        if platform.system() != "Darwin":
            raise NotSupportedError("Core ML runs on macOS only; here it can only save .mlpackage")
        if int(platform.release().partition(".")[0]) < _DARWIN_OF_MACOS_15:
            raise NotSupportedError("it needs macOS 15 or later")
        units = [("cpu", "CPU", "float32"), ("gpu", "GPU", "float32")]
        if platform.machine() == "arm64":
            units.append(("npu", "Neural Engine", "float16"))
        return [
            Device(
                f"{NAME}:{kind}", NAME, kind, f"Core ML, {unit}", precision=widest, automatic=False
            )
            for kind, unit, widest in units
        ]

    def open(self, device: Device, options: DeviceOptions) -> OpenDevice:
        from webnn_coreml._device import CoreMLDevice

        return CoreMLDevice(device, options)
