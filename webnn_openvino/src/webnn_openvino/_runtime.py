"""Starting OpenVINO, without its telemetry."""

import functools
import importlib
import sys
import threading
from typing import Any

from webnn import NotSupportedError
from webnn.backend import describe

REINSTALL = 'To fix it, run "pip install --upgrade --force-reinstall openvino"'

_CONVERTER = "openvino.tools.ovc"
_starting = threading.Lock()


def _converter_on_demand(name: str) -> Any:
    if name == "convert_model":
        return importlib.import_module(_CONVERTER).convert_model
    raise AttributeError(f"module 'openvino' has no attribute {name!r}")


def _import_openvino() -> Any:
    """`import openvino` also imports the model converter, if it can, and that reports usage."""
    if "openvino" in sys.modules or _CONVERTER in sys.modules:
        return importlib.import_module("openvino")
    sys.modules[_CONVERTER] = None  # type: ignore[assignment]
    try:
        openvino = importlib.import_module("openvino")
    finally:
        del sys.modules[_CONVERTER]
    vars(openvino).setdefault("__getattr__", _converter_on_demand)  # for the user's own code
    return openvino


@functools.cache
def _start() -> Any:
    try:
        return _import_openvino().Core()
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "openvino":
            cause = 'the openvino package is not installed. To fix it, run "pip install openvino"'
        else:
            cause = f"the openvino package failed to start: {describe(error)}. {REINSTALL}"
        raise NotSupportedError(cause) from error


def core() -> Any:
    """The backend's own `openvino.Core`, so that the user's keeps its settings."""
    with _starting:
        return _start()
