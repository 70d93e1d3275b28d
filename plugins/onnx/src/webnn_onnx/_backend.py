"""The backend, and its list of devices."""

from webnn.backend import Backend, Device, DeviceOptions, OpenDevice
from webnn_onnx._library import library
from webnn_onnx._providers import Provider, providers

NAME = "onnxruntime"


def _installed() -> dict[str, Provider]:
    """By the id of their device."""
    ort = library()
    types = {each.ep_name: each.device.type.name.lower() for each in ort.get_ep_devices()}
    return {f"{NAME}:{each.name}": each for each in providers(ort.get_available_providers(), types)}


def _starts(provider: Provider) -> bool:
    """A build lists the providers that it contains, whether or not their hardware is present."""
    if provider.name == "CPU":
        return True
    from webnn_onnx._device import computes

    return computes(provider)


class OnnxRuntimeBackend(Backend):
    name = NAME
    api_version = 1
    priority = 60

    def devices(self) -> list[Device]:
        return [
            Device(
                id=identifier,
                backend=NAME,
                type=provider.type,
                name=f"ONNX Runtime {library().__version__}, {provider.name} provider",
                discrete=provider.discrete,
                precision=provider.precision,
                automatic=provider.automatic,
            )
            for identifier, provider in _installed().items()
            if _starts(provider)
        ]

    def open(self, device: Device, options: DeviceOptions) -> OpenDevice:
        from webnn_onnx._device import ProviderDevice

        return ProviderDevice(_installed()[device.id], options.threads, options.precision)
