"""Who may import whom, read from the source."""

import ast
import re
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CORE = ROOT / "core" / "webnn"
PLUGINS = sorted(
    path.parent
    for pattern in ("webnn_*/src/*/__init__.py", "plugins/*/src/*/__init__.py")
    for path in ROOT.glob(pattern)
)

# A part of the core imports only from the lines above its own.
LAYERS = [
    "_system",
    "_types",
    "_model",
    "ops",
    "_builder _protocol",
    "_reference",
    "_passes importing",
    "compiler _placement",
    "_devices",
    "_formats _runtime",
    "backend _tools",
    "__init__",
    "testing",
    "_cli",
    "__main__",
]
DEPTH = {part: depth for depth, line in enumerate(LAYERS) for part in line.split()}
DEPENDENCIES = {"numpy", "pluggy", "ml_dtypes", "safetensors", "platformdirs"}
MODELS_EXTRA = {"PIL", "huggingface_hub"}


def sources(folder):
    """Without the template of a new backend, which is a plugin's source."""
    return [path for path in sorted(folder.rglob("*.py")) if "template" not in path.parts]


def imports(path):
    """The dotted name of everything that the file imports when it runs."""
    pending = [ast.parse(path.read_bytes())]
    for node in pending:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            pending += node.orelse
        else:
            pending += ast.iter_child_nodes(node)


def is_private(name):
    return any(part.startswith("_") and not part.endswith("__") for part in name.split("."))


def test_the_core_imports_only_its_dependencies():
    allowed = {"webnn", *sys.stdlib_module_names, *DEPENDENCIES}
    foreign = [
        (path, name)
        for path in sources(CORE)
        for name in imports(path)
        if name.partition(".")[0] not in allowed
        if name.partition(".")[0] not in MODELS_EXTRA or "vision" not in path.parts
    ]
    assert foreign == []


def test_the_core_imports_downwards():
    upwards = []
    for path in sources(CORE):
        part = path.relative_to(CORE).parts[0].removesuffix(".py")
        for name in imports(path):
            package, other, *_ = f"{name}.".split(".")
            depth = DEPTH.get(other, DEPTH["__init__"])  # a name that is no part is the package's
            if package == "webnn" and other != part and depth >= DEPTH[part]:
                upwards.append((path, name))
    assert upwards == []


@pytest.mark.parametrize("folder", [*PLUGINS, ROOT / "examples"], ids=lambda folder: folder.name)
def test_plugins_and_examples_import_only_what_is_public(folder):
    private = [
        (path, name)
        for path in sources(folder)
        for name in imports(path)
        if name.startswith("webnn") and is_private(name)
        if name.partition(".")[0] not in path.parts  # its own package
    ]
    assert sources(folder) and private == []


def test_nothing_uses_the_cached_property_whose_lock_a_fork_keeps():
    paths = [path for folder in (CORE, *PLUGINS) for path in sources(folder)]
    pattern = r"functools\.cached_property$|from functools import .*cached_property"
    assert [path for path in paths if re.search(pattern, path.read_text("utf-8"), re.M)] == []


def test_the_plugins_were_found():
    assert {"webnn_cpu", "webnn_onnx", "webnn_openvino"} <= {folder.name for folder in PLUGINS}
