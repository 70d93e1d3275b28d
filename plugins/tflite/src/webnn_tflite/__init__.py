"""TFLite files for webnn. The schema loads when the first one is read."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from webnn import Model
from webnn.backend import Format, hookimpl

__all__ = ["webnn_formats"]


def _load(path: Path, shapes: Mapping[str, int | Sequence[int]]) -> Model:
    from webnn_tflite._importer import load

    return load(path, shapes)


@hookimpl
def webnn_formats() -> list[Format]:
    return [Format((".tflite",), _load)]
