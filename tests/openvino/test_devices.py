"""Devices and their settings. GPUs and NPUs are made up."""

import platform
from ctypes.util import find_library
from types import SimpleNamespace

import pytest
from graphs import model_of, normal

import webnn
from webnn.backend import Cache, DeviceOptions
from webnn_openvino import _backend
from webnn_openvino._runtime import core
from webnn_openvino._settings import settings

ACCURATE = {"PERFORMANCE_HINT": "LATENCY", "EXECUTION_MODE_HINT": "ACCURACY"}
FAST = {"EXECUTION_MODE_HINT": "PERFORMANCE"}
NO_INT8 = {"DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}
CPU, GPU = NO_INT8 | {"INFERENCE_NUM_THREADS": "3"}, NO_INT8 | {"COMPILATION_NUM_THREADS": "3"}
SETTINGS = [
    ("cpu", "default", "default", CPU),
    ("cpu", "low-power", "exact", CPU | {"SCHEDULING_CORE_TYPE": "ECORE_ONLY"}),
    ("cpu", "high-performance", "fast", CPU | FAST),
    ("gpu", "default", "exact", GPU),
    ("gpu", "low-power", "default", GPU | {"GPU_QUEUE_THROTTLE": "LOW"}),
    ("gpu", "high-performance", "fast", GPU | FAST | {"GPU_QUEUE_THROTTLE": "HIGH"}),
    ("npu", "low-power", "default", {"WORKLOAD_TYPE": "EFFICIENT"}),
    ("npu", "high-performance", "fast", FAST | {"NPU_TURBO": "YES"}),
]


@pytest.mark.parametrize(("kind", "power", "precision", "expected"), SETTINGS)
def test_each_device_gets_only_its_own_settings(kind, power, precision, expected):
    options = DeviceOptions(power, precision, 3, Cache(None))
    every_key = {key for *_, keys in SETTINGS for key in keys}
    assert settings(kind, options, every_key) == ACCURATE | expected
    assert settings(kind, options, ()).keys() == ACCURATE.keys()


@pytest.mark.parametrize("precision", ["default", "exact", "fast"])
@pytest.mark.parametrize("power", ["default", "low-power", "high-performance"])
def test_the_cpu_takes_its_settings(power, precision):
    options = {"power_preference": power, "precision": precision, "threads": 1}
    with webnn.create_context(device="openvino:CPU", **options) as context:
        graph = context.compile(model_of(lambda b, x: x @ x, x=normal(1, 1)))
        assert context.compute(graph, {"x": [[3]]})["y"].item() == 9


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="no GPU plugin")
@pytest.mark.skipif(not find_library("OpenCL"), reason="the GPU plugin needs an OpenCL loader")
@pytest.mark.parametrize("precision", ["default", "exact", "fast"])
def test_the_real_gpu_plugin_is_told_not_to_quantize_activations(precision):
    """It lists its properties without a device. A key that it did not list would be left out."""
    supported = set(core().get_property("GPU", "SUPPORTED_PROPERTIES"))
    options = DeviceOptions("default", precision, 1, Cache(None))
    assert settings("gpu", options, supported).items() >= NO_INT8.items()


def test_devices_are_described_and_a_bad_driver_hides_no_other(monkeypatch):
    inventory = {
        "GPU.0": ("Intel(R) Iris(R) Xe", "INTEGRATED"),
        "GPU.1": ("Intel(R) Arc(TM)", "DISCRETE"),
        "GPU.2": ("Another maker's", "DISCRETE"),
        "NPU": ("Intel(R) AI Boost", "INTEGRATED"),
    }

    def get_property(name, key):
        if name not in inventory:
            raise RuntimeError("bad driver")
        title, kind = inventory[name]
        return title if key == "FULL_DEVICE_NAME" else SimpleNamespace(name=kind)

    core = SimpleNamespace(available_devices=["GPU.3", *inventory], get_property=get_property)
    monkeypatch.setattr(_backend, "core", lambda: core)
    found = _backend.OpenVinoBackend().devices()
    assert [(d.id, d.type, d.discrete, d.precision, d.automatic) for d in found] == [
        ("openvino:GPU.0", "gpu", False, "float32", True),
        ("openvino:GPU.1", "gpu", True, "float32", True),
        ("openvino:GPU.2", "gpu", True, "float32", False),
        ("openvino:NPU", "npu", False, "float16", True),
    ]
    inventory.clear()
    with pytest.raises(webnn.NotSupportedError, match=r"no device.*bad driver.*To fix it"):
        _backend.OpenVinoBackend().devices()
