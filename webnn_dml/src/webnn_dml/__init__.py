"""The DirectML backend of webnn. ONNX Runtime loads when its devices are first asked for."""

from webnn.backend import Backend, hookimpl
from webnn_dml._backend import DmlBackend

__all__ = ["webnn_backends"]


@hookimpl
def webnn_backends() -> list[Backend]:
    return [DmlBackend()]
