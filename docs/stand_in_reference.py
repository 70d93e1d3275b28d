"""The reference page of `webnn_onnx.compat`.

Its names mean what they mean in ONNX Runtime, so few have docstrings, and the page is mostly lists.
"""

import enum
import inspect
import re

from webnn_onnx import compat

INTRODUCTION = """This module is [the stand-in for ONNX Runtime](../stand-in.md). Apart from
`install`, its names are those of the package `onnxruntime`, and [that package's
reference](https://onnxruntime.ai/docs/api/python/api_summary.html) says what they mean. This page
lists the names that the stand-in has."""


def entry(name, thing):
    """A line of a list: the name, a function's parameters, and the start of its docstring."""
    if not inspect.isroutine(thing):
        return f"- `{name}`"
    summary = " ".join((thing.__doc__ or "").split("\n\n")[0].split())
    if thing.__name__ == "_ignore":
        return f"- `{name}(...)` does nothing."
    if thing.__code__.co_names == ("lacks",):
        summary = "It raises `NotImplemented`."
    return f"- `{name}{parameters(thing)}`" + f": {summary}" * bool(summary)


def parameters(thing):
    given = inspect.signature(thing).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in given if p.name != "self" and p.name[0] != "_"]
    return re.sub(r"<(\w+\.\w+): -?\d+>", r"\1", str(inspect.Signature(bare)))


def members(cls):
    lines = re.findall(r"^ +(self\.[\w., ]+)(?::[^=\n]+)? = ", inspect.getsource(cls), re.M)
    assigned = re.findall(r"self\.(\w+)", " ".join(lines))
    names = {*vars(cls), *inspect.get_annotations(cls), *assigned}
    return sorted(name for name in names if name[0] != "_")


def class_section(name, cls):
    if name != cls.__name__:
        return [f"## `{name}`", f"This is another name for `{cls.__name__}`."]
    parts = [f"## `{name}`"]
    if cls.__init__.__name__ == "_ignore":
        return [*parts, "It takes any arguments, and has no effect."]
    if cls is compat.InferenceSession:  # the others are given, or made without arguments
        parts.append(f"`{name}{parameters(cls)}`")
    if cls.__doc__ and not cls.__doc__.startswith(f"{name}("):  # a dataclass makes one up
        parts.append(cls.__doc__.split("\n\n")[0])
    return [*parts, "\n".join(entry(each, getattr(cls, each, None)) for each in members(cls))]


def stand_in_page():
    functions, classes, enumerations, errors = [], [], [], []
    for name in sorted({*compat.__all__, "NotImplemented"} - {"install", "capi"}):
        thing = getattr(compat, name)
        if inspect.isroutine(thing):
            functions.append(entry(name, thing))
        elif issubclass(thing, enum.Enum):
            enumerations.append(f"- `{name}`: {', '.join(f'`{n}`' for n in thing.__members__)}")
        elif issubclass(thing, Exception):
            errors.append(f"- `{name}`: {thing.__doc__ or 'The stand-in never raises it.'}")
        else:
            classes += class_section(name, thing)
    return [
        *["# webnn_onnx.compat", INTRODUCTION],
        *["## `install`", "```py\nwebnn_onnx.compat.install()\n```", compat.install.__doc__],
        *classes,
        *["## Functions", "\n".join(functions)],
        *["## Enumerations", "\n".join(enumerations)],
        *["## Errors", "Each is also a `webnn.Error`.", "\n".join(errors)],
        *["## `capi`", compat.capi.__doc__],
    ]
