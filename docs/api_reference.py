"""The pages of docs/reference, from docstrings and the list of public names.

An attribute or a constant is described by a string that follows its assignment, or else by its
class's docstring. Types are copied from the source, so every version of Python gives the same text.
"""

import argparse
import ast
import inspect
import pkgutil
import re
import sys
from functools import cache
from pathlib import Path

from stand_in_reference import stand_in_page

from webnn import GraphBuilder, ops
from webnn._cli import _parser

ROOT = Path(__file__).resolve().parents[1]
LISTING = ROOT / "tests" / "robustness" / "public_api.txt"
WIDTH = 80

# For each file: its title, its introduction, and its names. A module stands for all that it has.
PAGES = {
    "running.md": (
        "Contexts and graphs",
        "These names [choose a device](../devices.md), compile a model for it, and run the result.",
        "webnn.create_context webnn.Context webnn.Graph webnn.Tensor webnn.Stream webnn.devices "
        "webnn.fastest webnn.Device webnn.Placement",
    ),
    "models.md": (
        "Models",
        "These names read, write and describe [models](../models.md).",
        "webnn.load webnn.save webnn.save_compiled webnn.Model webnn.Descriptor webnn.Quantization",
    ),
    "builder.md": (
        "The builder",
        "These names [build a graph](../graphs.md). [Operators](../operators.md) has the data "
        "types and ranks that each operator takes.",
        "webnn.GraphBuilder webnn.Operand webnn.Dim",
    ),
    "comparing.md": (
        "Comparing results",
        "These names help you to [find out why a model is wrong](../debugging.md).",
        "webnn.compare webnn.compare_with_source webnn.Comparison webnn.ComparedNode",
    ),
    "errors.md": (
        "Errors and warnings",
        "[Troubleshooting](../troubleshooting.md) has the usual causes and their fixes.",
        "webnn.Error webnn.ValidationError webnn.InvalidStateError webnn.NotSupportedError "
        "webnn.OperationError webnn.FallbackWarning",
    ),
    "backend.md": (
        "webnn.backend",
        "A backend or a file format is written against this module. The [backend "
        "reference](../backends.md) has the contract, and says which names are stable.",
        "webnn.backend",
    ),
    "ops.md": (
        "webnn.ops",
        "This module has the operators as objects, which are the keys of a lowering table. To call "
        "an [extension](../extensions.md) or a [host's operator](../host-steps.md), pass a builder "
        "first.",
        "webnn.ops",
    ),
    "importing.md": (
        "webnn.importing",
        "This module holds what [importers](../importers.md) of file formats share.",
        "webnn.importing",
    ),
    "testing.md": (
        "webnn.testing",
        "This module is [the test kit](../testing.md), which holds any backend to the same cases.",
        "webnn.testing",
    ),
    "onnx.md": (
        "webnn_onnx",
        "This plugin [reads ONNX files](../onnx.md), and other backends can [build on its use of "
        "ONNX Runtime](../onnxruntime.md). The stand-in has [a page of its own](compat.md).",
        "webnn_onnx webnn_onnx.runtime",
    ),
    "opencv.md": (
        "webnn_opencv",
        "This plugin [stands in for OpenCV's DNN module](../opencv.md), and keeps OpenCV's names.",
        "webnn_opencv",
    ),
    "plugins.md": (
        "Other plugins",
        "These are the names of [OpenCL](../opencl.md), [TFLite](../tflite.md), [the CPU "
        "backend](../cpu.md) and [OpenVINO](../openvino.md). The core finds each plugin by itself, "
        "so most programs import none of them.",
        "webnn_opencl webnn_tflite webnn_cpu webnn_openvino",
    ),
}

INDEX_TEXT = """These pages list the public names, with the docstrings that `help()` shows. Their
examples assume `import webnn` and `import numpy as np`."""
TORCH_TEXT = """This plugin [runs PyTorch modules](../pytorch.md). `torch.compile(module,
backend="webnn")` needs no import of it."""
COMMANDS_TEXT = """This page lists the arguments of each command, as `--help` does.
[The command line](../command-line.md) shows them at work."""


def table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def one_line(text):
    return " ".join(text.split())


def anchor(heading):
    return heading.lower().replace(".", "")


@cache
def listed():
    """Each public name, with what follows it in the listing, such as a constructor's parameters."""
    return dict(re.findall(r"^(?:class )?(webnn[\w.]+)(.*)", LISTING.read_text("utf-8"), re.M))


def children(parent):
    return [name for name in listed() if name.rpartition(".")[0] == parent]


@cache
def syntax(module):
    return ast.parse(Path(sys.modules[module].__file__).read_text("utf-8"))


def definition(thing):
    """The syntax of a class or a function."""
    node = syntax(thing.__module__)
    for name in thing.__qualname__.split("."):
        node = [each for each in node.body if getattr(each, "name", None) == name][-1]
    return node


def assignments(body, name):
    """Each statement that assigns `name` or `self.name`, with the string that follows it."""
    for statement, after in zip(body, [*body[1:], None]):
        if isinstance(statement, ast.FunctionDef) and statement.name == "__init__":
            yield from assignments(statement.body, f"self.{name}")
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            if name in ast.unparse(target).strip("()").split(", "):
                yield statement, ast.get_docstring(ast.Module([after], [])) or ""


def constant(module, name):
    """The assignment and the docstring of a constant, which `module` may have imported."""
    body = syntax(module).body
    for found in assignments(body, name):
        return found
    imports = (each for each in body if isinstance(each, ast.ImportFrom))
    return constant(next(i.module for i in imports if name in (a.name for a in i.names)), name)


def attribute(cls, name):
    """The type and the docstring of an attribute or a property."""
    member = inspect.getattr_static(cls, name, None)
    if getter := getattr(member, "fget", None) or getattr(member, "func", None):
        return ast.unparse(definition(getter).returns), inspect.getdoc(getter) or ""
    own = (each for each in cls.__mro__ if each.__module__.startswith("webnn"))
    found = [each for base in own for each in assignments(definition(base).body, name)]
    types = (ast.unparse(each.annotation) for each, _ in found if isinstance(each, ast.AnnAssign))
    return next(types, ""), next((text for _, text in found if text), "")


def original(name):
    """The first name of an object that several modules have."""
    thing, last = pkgutil.resolve_name(name), name.rpartition(".")[2]
    others = (f"webnn.{last}", f"webnn.backend.{last}")
    return next((n for n in others if n in listed() and pkgutil.resolve_name(n) is thing), name)


def docstring(name):
    """What the source says of a public name, or "" if it says nothing."""
    parent, _, last = name.rpartition(".")
    owner = pkgutil.resolve_name(parent)
    thing = getattr(owner, last, None)
    if inspect.isclass(owner):
        if issubclass(owner, GraphBuilder) and last in ops.EXTENSIONS | ops.HOST_OPERATORS:
            return f"Record [`ops.{last}`](ops.md#webnnops{last}) in this builder."
        if not inspect.isroutine(thing):
            return attribute(owner, last)[1]
    if isinstance(thing, ops.Operator):
        return inspect.getdoc(getattr(GraphBuilder, last, thing._rule)) or ""
    if inspect.isclass(thing):
        return ast.get_docstring(definition(thing)) or ""  # a dataclass would make one up
    if inspect.isroutine(thing):
        return inspect.getdoc(thing) or ""
    return constant(parent, last)[1]


def prose(name):
    """The docstring as Markdown, with its examples fenced."""
    paragraphs = docstring(name).split("\n\n")
    return [f"```pycon\n{each}\n```" if each.startswith(">>>") else each for each in paragraphs]


def call(name, parameters, returns=""):
    text = f"{name}({', '.join(parameters)}){returns}"
    if len(text) > WIDTH:
        text = "\n".join([f"{name}(", *(f"    {each}," for each in parameters), f"){returns}"])
    return f"```py\n{text}\n```"


def parameters(function, *, typed=True):
    """Defaults are given as values, since the source may name a private constant."""
    arguments = (n for n in ast.walk(definition(function).args) if isinstance(n, ast.arg))
    types = {n.arg: ast.unparse(n.annotation) for n in arguments if n.annotation and typed}
    texts = []
    for each in inspect.signature(function).parameters.values():
        if each.kind == each.KEYWORD_ONLY and not any(text[0] == "*" for text in texts):
            texts.append("*")
        text = str(each.replace(annotation=each.empty, default=each.empty))
        if each.name in types:
            text += f": {types[each.name]}"
        if each.default is not each.empty:
            default = repr(each.default)
            text += (" = " if each.name in types else "=") + ("..." if "<" in default else default)
        texts.append(text)
    return [text for text in texts if text != "self"]


def signature(name, function):
    node = definition(function := inspect.unwrap(function))
    prefix = "async " * isinstance(node, ast.AsyncFunctionDef)
    return call(prefix + name, parameters(function), f" -> {ast.unparse(node.returns)}")


def class_header(name, cls):
    if not listed()[name] or issubclass(cls, Exception):
        bases = [each.__name__ for each in cls.__bases__ if issubclass(cls, Exception)]
        return call(f"class {name}", bases) if bases else f"```py\nclass {name}\n```"
    if cls.__init__.__code__.co_filename.endswith(".py"):
        return call(f"class {name}", parameters(cls.__init__))
    fields = inspect.signature(cls).parameters.values()
    return call(f"class {name}", [str(each.replace(annotation=each.empty)) for each in fields])


def is_special(name):
    """Python's syntax calls these, so their class's docstring speaks for them."""
    return name.endswith("__") and not name.endswith(".__call__")


def class_section(name, cls):
    attributes, special, methods = [], [], []
    for child in children(name):
        last = child.rpartition(".")[2]
        member, heading = getattr(cls, last, None), f"{cls.__name__}.{last}"
        if is_special(child):
            special += [f"`{last}`"] * (member is not None)
        elif inspect.isroutine(member):
            methods.append(f"### `{heading}`")
            if "<locals>" not in member.__qualname__:
                methods.append(signature(heading, member))
            methods += prose(child)
            methods += ["A subclass must define it."] * listed()[child].endswith("(abstract)")
        else:
            data_type, text = attribute(cls, last)
            words = f"- `{last}`" + f" (`{data_type}`)" * bool(data_type)
            attributes.append(f"{words}: {one_line(text)}" if text else words)
    parts = [class_header(name, cls), *prose(name)]
    for base in cls.__bases__:
        known = (n for n in places() if n.endswith(f".{base.__name__}"))
        if found := next((n for n in known if pkgutil.resolve_name(n) is base), None):
            parts.append(f"It is a subclass of {link(found)}.")
    if attributes:
        parts += ["**Attributes**", "\n".join(attributes)]
    if special:
        parts.append(f"**Special methods:** {', '.join(special)}")
    return parts + methods


def section(name):
    thing, (module, _, last) = pkgutil.resolve_name(name), name.rpartition(".")
    if original(name) != name:
        return [f"This is {link(original(name))}."]
    if isinstance(thing, ops.Operator):
        options = parameters(thing._rule, typed=False)
        return [call(name, ["builder", *options]), *prose(name)]
    if inspect.isclass(thing):
        return class_section(name, thing)
    if inspect.isroutine(thing):
        return [signature(name, thing), *prose(name)]
    value = ast.unparse(constant(module, last)[0].value)
    shown = [f"```py\n{name} = {value}\n```"] if len(value) < 70 and "_" not in value else []
    return [*shown, *prose(name)]


@cache
def places():
    """The file of each name that a module has."""
    return {
        name: file
        for file, (_, _, names) in PAGES.items()
        for each in names.split()
        for name in ([each] if each in listed() else children(each))
    }


def link(name):
    return f"[`{name}`]({places()[name]}#{anchor(name)})"


def is_builders(name):
    thing = pkgutil.resolve_name(name)
    return isinstance(thing, ops.Operator) and hasattr(GraphBuilder, thing.name)


def summary(name):
    return re.split(r"(?<=\.) (?=[A-Z`])", one_line(prose(name)[0]))[0].replace("|", "&#124;")


def page(file):
    title, introduction, _ = PAGES[file]
    names = [name for name, place in places().items() if place == file]
    plain = [name for name in names if is_builders(name)]
    names = [name for name in names if name not in plain]
    rows = ([f"[`{name}`](#{anchor(name)})", summary(name)] for name in names)
    parts = [f"# {title}", introduction, table(["Name", "Summary"], rows)]
    for name in names:
        parts += [f"## `{name}`", *section(name)]
    if plain:
        links = (f"[`{n}`](builder.md#graphbuilder{n.rpartition('.')[2]})" for n in plain)
        rows = ([each, summary(name)] for each, name in zip(links, plain))
        parts += ["## The builder's operators", table(["Name", "Summary"], rows)]
    return parts


def commands():
    (action,) = (a for a in _parser()._actions if isinstance(a, argparse._SubParsersAction))
    return [(action.choices[each.dest], each.help) for each in action._choices_actions]


def arguments(parser):
    return [
        each
        for each in parser._actions
        if not isinstance(each, argparse._HelpAction | argparse._SubParsersAction)
    ]


def argument_list(parser):
    lines = []
    for each in arguments(parser):
        flags = ", ".join(f"`{flag}`" for flag in each.option_strings or [each.dest.upper()])
        flags += f" `{each.metavar}`" if each.option_strings and each.metavar else ""
        choices = f" ({', '.join(f'`{c}`' for c in each.choices)})" if each.choices else ""
        lines.append(f"- {flags}{choices}: {each.help % vars(each)}")
    return ["\n".join(lines)] if lines else []


def commands_page():
    parts = ["# Commands", COMMANDS_TEXT, "## `webnn`", *argument_list(_parser())]
    for parser, purpose in commands():
        parts += [f"## `{parser.prog}`", f"{purpose[0].upper()}{purpose[1:]}"]
        parts += argument_list(parser)
    return parts


def torch_page():
    """It is read from the source, since the manual is built without PyTorch."""
    source = (ROOT / "plugins/torch/src/webnn_torch/_export.py").read_text("utf-8")
    (node,) = (each for each in ast.parse(source).body if getattr(each, "name", "") == "export")
    arguments = re.split(r", (?=\*|\w+:)", ast.unparse(node.args).replace("=", " = "))
    header = call("webnn_torch.export", arguments, f" -> {ast.unparse(node.returns)}")
    return ["# webnn_torch", TORCH_TEXT, "## `webnn_torch.export`", header, ast.get_docstring(node)]


def index_page():
    rows = [
        [f"[{title}]({file})", ", ".join(f"`{name}`" for name in names.split())]
        for file, (title, _, names) in PAGES.items()
    ]
    rows.append(["[webnn_onnx.compat](compat.md)", "The stand-in for ONNX Runtime"])
    rows.append(["[webnn_torch](torch.md)", "`webnn_torch.export`"])
    rows.append(["[Commands](commands.md)", "The arguments of the `webnn` command"])
    return ["# API reference", INDEX_TEXT, table(["Page", "Names"], rows)]


def reference_pages():
    pages = {file: page(file) for file in PAGES}
    pages |= {"compat.md": stand_in_page(), "torch.md": torch_page()}
    return {"index.md": index_page(), **pages, "commands.md": commands_page()}
