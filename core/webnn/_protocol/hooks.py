"""The two pluggy hooks. They hand over objects; everything after that is a method call."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pluggy

from webnn._model import Model
from webnn._protocol.backend import Backend
from webnn._protocol.source import Source
from webnn._types import Array

PROJECT = "webnn"  # also the entry-point group

hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)
"""The decorator that marks a plugin's `webnn_backends` and `webnn_formats`."""


@dataclass(frozen=True)
class Format:
    """A kind of model file, known by its suffix. `load` or `save` may be absent.

    `load(path, shapes)` gets the caller's `shapes`, or an empty mapping. Only with
    `free_dimensions` may those, and a model to save, hold a `Dim` or a size of 0. Without it,
    `save` also gets extension operators in pieces. Only with `host_operators` does `save` get
    the nodes of the host. Otherwise they come in pieces, or the model is refused.
    """

    suffixes: tuple[str, ...]
    """The suffixes of its files, such as ".onnx"."""

    load: Callable[[Path, Mapping[str, int | Sequence[int]]], Model] | None = None
    save: Callable[[Model, Path], None] | None = None
    free_dimensions: bool = False
    host_operators: bool = False
    load_signature: Callable[[Path, Mapping[str, int | Sequence[int]], str], Model] | None = None
    """For files that hold several models: as `load`, with the name of the one that is wanted."""

    load_outputs: Callable[..., Model] | None = None
    """As `load`, with the names of the tensors that are to be the outputs, and with the keyword
    `signature` if the caller gave one. Without it, they are chosen from the model by label."""

    recognizes: Callable[[bytes], bool] | None = None
    """Whether bytes are of this format. If so, the loaders get them in place of a path."""

    open_source: Callable[..., Source] | None = None
    """For `compare_with_source`: the file in its own runtime, as far as the named outputs need it.
    It gets the keyword `signature` as `load_outputs` does."""

    tensor_file: tuple[str, Callable[[Path], tuple[str, Array]]] | None = None
    """The suffix of the format's files of one tensor, and a reader that gives its name and data."""

    failure_output: str | None = None
    """For a format without `host_operators` that can raise. A model with checks of its data comes
    to `save` with one more output of this name: a uint8 scalar that is 1 where a check fails."""


@hookspec
def webnn_backends() -> Iterable[Backend]:  # type: ignore[empty-body]
    """Give the plugin's backends, without importing or starting a vendor's runtime."""


@hookspec
def webnn_formats() -> Iterable[Format]:  # type: ignore[empty-body]
    """Give the file formats that the plugin adds to `webnn.load` and `webnn.save`."""
