"""The backends that must be installed, which the robustness tests all run on."""

import webnn

BACKENDS = ["reference", "cpu", "openvino", "onnxruntime", "opencl"]


def context_on(backend, **options):
    """A context on the backend's CPU device. It raises where there is none."""
    options.setdefault("cache", False)
    return webnn.create_context("cpu", backend=backend, **options)
