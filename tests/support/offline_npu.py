"""OpenVINO's NPU compiler, which its Windows wheel runs with no device. Nothing can be computed."""

import webnn
from webnn.backend import Device, Executable
from webnn_openvino._backend import OpenVinoBackend
from webnn_openvino._runtime import core

NPU = Device("openvino:NPU", "openvino", "npu", "platform 4000", precision="float16")
OFFLINE = {"NPU_PLATFORM": "4000", "NPU_COMPILER_TYPE": "PLUGIN", "NPU_DEFER_WEIGHTS_LOAD": "YES"}


class OfflineBackend(OpenVinoBackend):
    def devices(self):
        return [NPU]


class Compiled(Executable):
    def __init__(self, compiled, subgraph):
        self.compiled = compiled

    def run(self, inputs, outputs):
        raise NotImplementedError("there is no NPU")


def npu_context(monkeypatch, **options):
    core().set_property("NPU", OFFLINE)
    monkeypatch.setattr("webnn_openvino._device.OpenVinoExecutable", Compiled)
    return webnn.create_context(backend=OfflineBackend(), **{"cache": False} | options)
