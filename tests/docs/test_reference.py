import ast
import doctest
import inspect
import pkgutil
import re
from pathlib import Path

import numpy as np
import pytest
from api_reference import LISTING, docstring, is_special, listed, original

import webnn
from webnn_onnx import compat

REFERENCE = Path(__file__).parents[2] / "docs" / "reference"
PAGES = {page.name: page.read_text("utf-8") for page in sorted(REFERENCE.glob("*.md"))}
TEXT = "".join(PAGES.values())
SECTIONS = dict(re.findall(r"^## `([^`]+)`\n(.*?)(?=^##? |\Z)", TEXT, re.S | re.M))
MAIN_NAMES = """
    create_context Context Context.compile Context.compute Context.dispatch Graph Tensor Stream
    devices fastest Device load save save_compiled Model Descriptor GraphBuilder GraphBuilder.input
    GraphBuilder.constant Operand Dim compare compare_with_source backend.Backend
    backend.LoweringTable testing.check_backend testing.run_cases
""".split()  # noqa: SIM905


def test_every_public_name_is_in_the_reference():
    def is_there(name):
        parent, _, last = name.rpartition(".")
        if parent not in listed():
            return name in SECTIONS or f"| [`{name}`]" in TEXT
        if getattr(pkgutil.resolve_name(parent), last, ...) is None and is_special(name):
            return True  # it is turned off
        entry = rf"^(- `{last}`|### `\w+\.{last}`|\*\*Special methods.*`{last}`)"
        return re.search(entry, SECTIONS.get(original(parent), ""), re.M)

    assert len(listed()) > 500
    assert [name for name in listed() if not is_there(name)] == []


def test_the_stand_ins_names_are_in_the_reference():
    names = [*compat.__all__, "NotImplemented", "run", "intra_op_num_threads", "ORT_ENABLE_ALL"]
    assert [name for name in names if not re.search(f"`{name}[`(]", PAGES["compat.md"])] == []


def test_the_pytorch_plugins_names_are_in_the_reference():
    source = (REFERENCE.parents[1] / "plugins/torch/src/webnn_torch/__init__.py").read_text("utf-8")
    names = ast.literal_eval(source.partition("__all__ = ")[2])
    assert [name for name in names if f"webnn_torch.{name}" not in SECTIONS] == []


def test_every_argument_of_a_command_is_in_the_reference():
    lines = re.findall(r"^(webnn(?: [a-z][\w-]*)?) (.*)", LISTING.read_text("utf-8"), re.M)
    words = [(command, word) for command, rest in lines for word in rest.split()]
    assert ("webnn run", "--input") in words
    assert [each for each in words if f"`{each[1]}`" not in SECTIONS[each[0]]] == []


def test_every_public_name_has_a_docstring():
    def is_described_by_its_class(name):
        parent, _, last = name.rpartition(".")
        cls = pkgutil.resolve_name(parent)
        if not inspect.isclass(cls) or inspect.isroutine(getattr(cls, last, None)):
            return False
        return any(re.search(f"`{last}[`(]", each.__doc__ or "") for each in cls.mro())

    names = [name for name in listed() if not is_special(name)]
    assert [n for n in names if not docstring(n) and not is_described_by_its_class(n)] == []


def test_every_main_name_has_an_example():
    assert [name for name in MAIN_NAMES if ">>>" not in docstring(f"webnn.{name}")] == []


@pytest.mark.parametrize("page", [name for name, text in PAGES.items() if ">>>" in text])
def test_examples_print_what_they_say(page, tmp_path, monkeypatch):
    """Each runs alone. They are those of the docstrings, since the pages are fresh."""
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(verbose=False)
    for example in re.findall(r"^```pycon\n(.*?)^```", PAGES[page], re.S | re.M):
        names = {"np": np, "webnn": webnn, "__name__": "example"}
        runner.run(doctest.DocTestParser().get_doctest(example, names, page, page, 0))
    assert (runner.failures, runner.tries) == (0, PAGES[page].count(">>> "))
