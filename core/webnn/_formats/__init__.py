"""`load` and `save`, which choose a file format by suffix, or else by content."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from webnn._devices import plugins
from webnn._formats import wnn, wnnc
from webnn._formats.in_memory import InMemory, contents_of, is_onnx_model
from webnn._formats.selection import with_outputs
from webnn._model import Model
from webnn._passes.decomposition import decompose_extensions
from webnn._passes.failures import with_failure_output
from webnn._passes.host_nodes import without_host_nodes
from webnn._passes.plain_sizes import with_plain_sizes
from webnn._passes.preferences import Preferences
from webnn._protocol.hooks import Format
from webnn._system.collecting import fewer_collections
from webnn._system.errors import NotSupportedError, OperationError, ValidationError
from webnn._types import arguments as parse
from webnn._types.dim import is_fixed

# The folder of the repository from which each of the project's own formats installs.
_FIRST_PARTY: dict[str, str] = {
    ".onnx": "./plugins/onnx",
    ".tflite": "./plugins/tflite",
    ".mlpackage": "./plugins/coreml",
}

_COMPILED = Format((wnnc.SUFFIX,), wnnc.load, free_dimensions=True, recognizes=wnnc.recognizes)


def _formats() -> Iterator[Format]:
    yield Format(
        (".wnn",),
        wnn.load,
        wnn.save,
        free_dimensions=True,
        host_operators=True,
        recognizes=wnn.recognizes,
    )
    yield _COMPILED
    yield from plugins.registry().formats()


def _unknown(summary: str, missing: Iterable[str]) -> NotSupportedError:
    """With the plugins that are broken, or else with how to install those for the suffixes."""
    advice = [f"plugin {each.name!r}: {each}" for each in plugins.registry().load_problems()] or [
        f"For {suffix}, {plugins.install_hint(_FIRST_PARTY[suffix])}"
        for suffix in missing
        if suffix in _FIRST_PARTY
    ]
    return NotSupportedError(". ".join([summary, *advice]))


def _format_of(contents: bytes, is_onnx: bool) -> Format:
    known: list[str] = []
    for each in _formats():
        if each.load and each.recognizes:
            if ".onnx" in each.suffixes if is_onnx else each.recognizes(contents):
                return each
            known += each.suffixes
    summary = f"it starts with {contents[:24]!r}, and is not one of {', '.join(known)}"
    raise _unknown(summary, (suffix for suffix in (".onnx", ".tflite") if suffix not in known))


def format_for(action: str, path: object) -> tuple[Format, Path]:
    if not isinstance(path, str | os.PathLike):
        raise parse.invalid("path", path, "the path of a file")
    file = Path(path)
    suffix = file.suffix.lower()
    known: list[str] = []
    for each in _formats():
        if getattr(each, action):
            if suffix in each.suffixes:
                return each, file
            known += each.suffixes
    raise _unknown(f"cannot {action} {file}: its suffix is not one of {', '.join(known)}", [suffix])


def _require_plain_sizes(bindings: Mapping[str, int | Sequence[int]]) -> None:
    for name, given in bindings.items():
        sizes = list(given) if isinstance(given, Sequence) else [given]
        if not is_fixed(sizes) or 0 in sizes:
            raise NotSupportedError(
                f"shapes[{name!r}] is {given}, and the format takes only positive numbers"
            )


def _output_names(outputs: object) -> list[str]:
    names = list(outputs) if isinstance(outputs, Iterable) and not isinstance(outputs, str) else []
    if not names or not all(isinstance(name, str) and name for name in names):
        raise parse.invalid("outputs", outputs, "a list of at least one name")
    return list(dict.fromkeys(names))


def _read(
    format: Format,
    source: Any,  # a path, or bytes for a format that recognizes them
    shapes: Mapping[str, int | Sequence[int]],
    signature: str | None,
    outputs: Sequence[str] | None,
) -> Model:
    assert format.load
    if not format.free_dimensions:
        _require_plain_sizes(shapes)
    if signature is not None:
        if not isinstance(signature, str):
            raise parse.invalid("signature", signature, "a string")
        if not format.load_signature:
            raise NotSupportedError(f"signature is {signature!r}, but its format has no signatures")
    if outputs and format.load_outputs:
        chosen = {} if signature is None else {"signature": signature}
        return format.load_outputs(source, shapes, outputs, **chosen)
    if signature is not None and format.load_signature:
        model = format.load_signature(source, shapes, signature)
    else:
        model = format.load(source, shapes)
    return with_outputs(model, outputs)._with_code(model._code) if outputs else model


@fewer_collections()
def load(
    path: str | os.PathLike[str] | InMemory,
    *,
    shapes: Mapping[str, int | Sequence[int | str]] | None = None,
    signature: str | None = None,
    outputs: Iterable[str] | None = None,
    trust_code: bool = False,
    allow_compiling: bool = True,
) -> Model:
    """Read a model from a `.wnn` file, or from a format that a plugin adds.

    In place of a path, it takes a file's bytes, an open binary file or an `onnx.ModelProto`.
    `shapes` fixes what the file leaves free: an input's name maps to its whole shape, and a
    dimension's name to its size. `signature` chooses among the models of a TFLite file.
    `outputs` names the tensors to give in place of the file's outputs, and drops all the rest.

    A `.wnnc` file holds machine code, which runs only with `trust_code`. With `allow_compiling`
    off, `Context.compile` raises where that code does not fit.

    >>> b = webnn.GraphBuilder()
    >>> webnn.save(b.model({"y": b.relu(b.input("x", ["batch", 3]))}), "relu.wnn")
    >>> webnn.load("relu.wnn", shapes={"batch": 8}).outputs["y"]
    float32[8, 3]
    """
    format, file = format_for("load", path) if isinstance(path, str | os.PathLike) else (None, None)
    title = file or "the model"
    bindings = parse.bindings(shapes)
    names = None if outputs is None else _output_names(outputs)
    trust_code = parse.flag("trust_code", trust_code)
    allow_compiling = parse.flag("allow_compiling", allow_compiling)
    try:
        source: Path | bytes
        if format and file:
            source = file
        else:
            format = _format_of(source := contents_of(path), is_onnx_model(path))
        if format is _COMPILED:
            read = partial(wnnc.load, trust_code=trust_code, allow_compiling=allow_compiling)
            format = replace(format, load=read)
        elif not allow_compiling:
            raise NotSupportedError(f"compiling is not allowed, and it is no {wnnc.SUFFIX} file")
        return _read(format, source, bindings, signature, names)
    except (ValidationError, NotSupportedError) as error:
        raise type(error)(f"cannot load {title}: {error}") from error
    except (OSError, MemoryError) as error:
        cause = getattr(error, "strerror", None) or str(error) or "out of memory"
        raise OperationError(f"cannot load {title}: {cause}") from error


def save(model: Model, path: str | os.PathLike[str]) -> None:
    """Write a model in the format that the suffix names. A failure leaves an old file whole.

    >>> b = webnn.GraphBuilder()
    >>> model = b.model({"y": b.relu(b.input("x", [2]))})
    >>> webnn.save(model, "relu.wnn")
    >>> webnn.save(model, "relu.onnx")  # with the ONNX plugin
    """
    if not isinstance(model, Model):
        raise parse.invalid("model", model, "a Model, such as graph.model")
    format, file = format_for("save", path)
    assert format.save
    metadata = model.metadata
    try:
        if format.failure_output:
            model = with_failure_output(model, format.failure_output)
        if not format.host_operators:
            model = without_host_nodes(model)
        if not format.free_dimensions:
            model = decompose_extensions(with_plain_sizes(model), Preferences())
    except NotSupportedError as error:
        raise NotSupportedError(f"cannot save {file}: {error}") from None
    try:
        format.save(model if model.metadata == metadata else model.with_metadata(metadata), file)
    except OSError as error:
        raise OperationError(f"cannot save {file}: {error.strerror or error}") from error
