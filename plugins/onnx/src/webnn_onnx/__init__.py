"""ONNX files and ONNX Runtime for webnn. Neither library loads until it is needed."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from webnn import Model
from webnn.backend import Backend, Format, hookimpl
from webnn_onnx._backend import OnnxRuntimeBackend

__all__ = ["webnn_backends", "webnn_formats"]


def _load(path: Path, shapes: Mapping[str, int | Sequence[int]]) -> Model:
    from webnn_onnx._importer import load

    return load(path, shapes)


def _save(model: Model, path: Path) -> None:
    from webnn_onnx._exporter import save

    save(model, path)


@hookimpl
def webnn_formats() -> list[Format]:
    return [Format((".onnx",), _load, _save)]


@hookimpl
def webnn_backends() -> list[Backend]:
    return [OnnxRuntimeBackend()]
