"""From ONNX Runtime's execution providers to webnn's devices."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import webnn
from webnn_onnx.compat._enums import OrtHardwareDeviceType

CPU = "CPUExecutionProvider"
_GPU_PROVIDERS = [
    f"{name}ExecutionProvider"
    for name in ("Tensorrt", "NvTensorRTRTX", "CUDA", "MIGraphX", "ROCM", "Dml", "WebGpu")
]
_CPU_PROVIDERS = [f"{name}ExecutionProvider" for name in ("Dnnl", "Xnnpack", "Azure", "CPU")]
# Named, since a search through all backends would load ONNX Runtime.
_GPU_BACKENDS = ("opencl", "openvino")

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[Any, Any]]]
ProviderOptions: TypeAlias = dict[str, dict[str, str]]


@dataclass(frozen=True)
class OrtHardwareDevice:
    type: OrtHardwareDeviceType = OrtHardwareDeviceType.CPU
    vendor: str = ""
    vendor_id: int = 0
    device_id: int = 0
    metadata: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class OrtEpDevice:
    ep_name: str = CPU
    ep_vendor: str = "webnn"
    ep_metadata: dict[str, str] = field(default_factory=dict)
    ep_options: dict[str, str] = field(default_factory=dict)
    device: OrtHardwareDevice = field(default_factory=OrtHardwareDevice)


def get_all_providers() -> list[str]:
    return [*_GPU_PROVIDERS, *_CPU_PROVIDERS]


def get_available_providers() -> list[str]:
    """Only the CPU's: a program that finds CUDA's here goes on to use CUDA's memory."""
    return [CPU]


def get_ep_devices() -> list[OrtEpDevice]:
    return [OrtEpDevice()]


def get_device() -> str:
    return "CPU"


def normalized(
    providers: Providers | None, options: Sequence[Mapping[Any, Any]] | None
) -> ProviderOptions:
    """Each provider with its options, in the order of preference."""
    if providers is None:
        return {}
    if not isinstance(providers, Sequence) or isinstance(providers, str):
        raise ValueError(f"providers is {providers!r}; expected a list")
    if options is not None and len(options) != len(providers):
        raise ValueError("providers and provider_options differ in length")
    found: ProviderOptions = {}
    for entry in providers if options is None else zip(providers, options):
        match (entry, {}) if isinstance(entry, str) else entry:
            case (str(name), Mapping() as given):
                found.setdefault(name, {str(key): str(value) for key, value in given.items()})
            case _:
                raise ValueError(f"a provider is {entry!r}; expected a name, or a name and a dict")
    return found


def open_context(
    requested: ProviderOptions, threads: int | None, may_use_cpu: bool
) -> tuple[webnn.Context, ProviderOptions]:
    """A context for the first provider that has a device, and the providers that then serve."""
    for name, options in requested.items():
        if name in _CPU_PROVIDERS:
            break
        if name in _GPU_PROVIDERS and (gpu := _gpu_context(threads, may_use_cpu)):
            if options.get("device_id", "0") != "0":
                warnings.warn(f"device_id is ignored; {gpu.device.name} is used", stacklevel=4)
            return gpu, {name: options, CPU: {}}
        warnings.warn(f"webnn has no device for the provider {name!r}", webnn.FallbackWarning, 4)
    try:
        context = webnn.create_context(backend="cpu", threads=threads)
    except webnn.NotSupportedError as error:
        warnings.warn(f"{error}. The slow reference backend is used", webnn.FallbackWarning, 4)
        context = webnn.create_context(backend="reference", threads=threads)
    return context, {CPU: requested.get(CPU, {})}


def _gpu_context(threads: int | None, may_use_cpu: bool) -> webnn.Context | None:
    for backend in _GPU_BACKENDS:
        with suppress(webnn.NotSupportedError):
            gpu = webnn.create_context("gpu", backend=backend, fallback=False).device
            return webnn.create_context(device=gpu, threads=threads, fallback=may_use_cpu)
    return None
