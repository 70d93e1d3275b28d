"""What the release cc71720 showed its users still works. The files beside this one are its own.

tests/core/formats/test_wnn.py opens a .wnn file and a pickle that it wrote.
"""

import ast
import re
import sys
from pathlib import Path
from types import ModuleType

import public_api
import pytest

from webnn.testing import generated_cases, run_cases

FOLDER = Path(__file__).parent
TEXT = (FOLDER / "samples.md").read_text("utf-8")
PAGES = dict(re.findall(r"^## (\w+)\n(.*?)(?=^## |\Z)", TEXT, re.S | re.M))


def run(page, monkeypatch):
    """The samples fill a module, which the tutorial's also import by name."""
    module = ModuleType(f"webnn_{page}")
    if page == "tutorial":
        monkeypatch.setitem(sys.modules, module.__name__, module)
    for sample in re.findall(r"^```python\n(.*?)^```", PAGES[page], re.S | re.M):
        exec(compile(sample, page, "exec"), vars(module))
    return module


@pytest.mark.filterwarnings("ignore::webnn.FallbackWarning")
@pytest.mark.parametrize(
    "page", [pytest.param(page, marks=[pytest.mark.heavy] * (page == "pytorch")) for page in PAGES]
)
def test_its_samples_run(page, tmp_path, monkeypatch):
    """They carry their own assertions."""
    monkeypatch.chdir(tmp_path)
    run(page, monkeypatch)


@pytest.mark.filterwarnings("ignore:2 of 2:webnn.FallbackWarning")  # a step before its rules
def test_its_tutorials_backend_passes_the_kits_cases(monkeypatch):
    backend = run("tutorial", monkeypatch).Tutorial()
    report = run_cases(backend, generated_cases(), sample=200, fallback=False)
    assert report.ok, str(report)


def parameters(text):
    """The positional parameters in order, and the default of each parameter, or None."""
    text = re.sub(r"<[\w. ]+>", "...", text.removesuffix(" (abstract)"))
    given = ast.parse(f"def f({text}: pass").body[0].args
    positional = [each.arg for each in given.posonlyargs + given.args]
    names = positional + [each.arg for each in given.kwonlyargs]
    defaults = [None] * (len(positional) - len(given.defaults)) + given.defaults + given.kw_defaults
    rest = {star: "" for star, each in {"*": given.vararg, "**": given.kwarg}.items() if each}
    return positional, {n: each and ast.unparse(each) for n, each in zip(names, defaults)} | rest


def takes_the_same_calls(before, now):
    (old_order, old), (order, new) = parameters(before), parameters(now)
    return (
        order[: len(old_order)] == old_order
        and all(name in new and default in (None, new[name]) for name, default in old.items())
        and all(default is not None for name, default in new.items() if name not in old)
    )


@pytest.mark.parametrize("now", ["b, a=1)", "a, b=2)", "a, b=1, *, c)", "a)", "a, *, b=1)"])
def test_a_break_would_be_seen(now):
    assert not takes_the_same_calls("a, b=1)", now)


def test_its_names_parameters_and_flags_remain():
    lines = public_api.listing()
    signatures = dict(line.partition("(")[::2] for line in lines)
    for line in set((FOLDER / "public_api.txt").read_text("utf-8").splitlines()) - set(lines):
        name, _, before = line.partition("(")
        assert before and name in signatures, f"{line} is gone"
        assert takes_the_same_calls(before, signatures[name]), line
