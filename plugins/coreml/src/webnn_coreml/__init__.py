"""Core ML packages and the Core ML backend for webnn. coremltools loads when it is needed."""

from pathlib import Path

from webnn import Model
from webnn.backend import Backend, Format, hookimpl
from webnn_coreml._backend import CoreMLBackend
from webnn_coreml._names import FAILURE

__all__ = ["webnn_backends", "webnn_formats"]


def _save(model: Model, path: Path) -> None:
    from webnn_coreml._exporter import save

    save(model, path)


@hookimpl
def webnn_formats() -> list[Format]:
    return [Format((".mlpackage",), save=_save, failure_output=FAILURE)]


@hookimpl
def webnn_backends() -> list[Backend]:
    return [CoreMLBackend()]
