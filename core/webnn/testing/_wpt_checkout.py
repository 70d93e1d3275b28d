"""Reading the conformance cases in a checkout of web-platform-tests, which are JavaScript."""

import json
import re
import shutil
import subprocess
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from webnn._builder import GraphBuilder
from webnn._system.errors import NotSupportedError, OperationError, ValidationError, describe
from webnn.testing._case import Case
from webnn.testing._wpt import MALFORMED, apply_operator, case_of

_FOLDER, _SUFFIX = "webnn/conformance_tests", ".https.any.js"
_SECONDS = 300
_RENAMED_OPTIONS = {"roundingType": "outputShapeRounding"}  # the tests lag behind the specification

Json = dict[str, Any]


def _read(path: Path, root: Path) -> str:
    if not path.resolve().is_relative_to(root):
        raise ValidationError(f"{path} leads out of {root}, so it is not evaluated")
    try:
        return path.read_text("utf-8")
    except (OSError, ValueError) as error:
        raise ValidationError(f"cannot read {path}: {describe(error)}") from error


def _scripts(path: Path, root: Path) -> list[str]:
    """The helpers that a test file names, and then the file. One without graphs is emptied."""
    source = _read(path, root)
    if "webnn_conformance_test" not in source:
        return [""]
    names = re.findall(r"^// META: *script=(\S+)", source, re.M)
    helpers = (root / name[1:] if name.startswith("/") else path.parent / name for name in names)
    return [*(_read(helper, root) for helper in helpers), source]


def _evaluate(files: list[Json]) -> list[Json]:
    if not (node := shutil.which("node")):
        raise NotSupportedError(
            "web-platform-tests are JavaScript, and there is no `node` on PATH to read them; "
            "install Node.js 20 or later"
        )
    command, given = [node, str(Path(__file__).with_suffix(".js"))], json.dumps(files).encode()
    try:
        done = subprocess.run(command, input=given, capture_output=True, timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        raise OperationError(f"Node.js did not finish the test files in {_SECONDS} s") from None
    if done.returncode:
        raise OperationError(f"Node.js failed: {done.stderr.decode(errors='replace').strip()}")
    answers: list[Json] = json.loads(done.stdout)
    return answers


def _entry(test: Json) -> Json:
    """A test in the schema of case files, still without its tolerance."""
    graph = test["graph"]
    names = set(graph["inputs"])

    def tensors(group: Json) -> Json:
        return {name: tensor | tensor["descriptor"] for name, tensor in group.items()}

    def argument(value: Any) -> Any:
        if isinstance(value, list):
            return [argument(item) for item in value]
        if isinstance(value, dict):
            return {_RENAMED_OPTIONS.get(key, key): argument(item) for key, item in value.items()}
        return {"operand": value} if isinstance(value, str) and value in names else value

    operators = []
    for step in graph["operators"]:
        arguments = [{k: argument(v)} for entry in step["arguments"] for k, v in entry.items()]
        outputs = [step["outputs"]] if isinstance(step["outputs"], str) else step["outputs"]
        operators.append({"name": step["name"], "arguments": arguments, "outputs": outputs})
        names.update(outputs)
    inputs, expected = tensors(graph["inputs"]), tensors(graph["expectedOutputs"])
    return {"name": test["name"], "inputs": inputs, "operators": operators, "expected": expected}


def _operands(test: Json) -> Json:
    """Each operand's descriptor, since a tolerance may depend on an intermediate's shape."""
    b, operands = GraphBuilder(), {}
    with suppress(*MALFORMED):  # the case reports the error when it runs
        entry = _entry(test)
        for name, tensor in entry["inputs"].items():
            operands[name] = b.input(name, tensor["shape"], tensor["dataType"])
        for step in entry["operators"]:
            operands.update(zip(step["outputs"], apply_operator(b, step, operands)))
    return {name: {"shape": x.shape, "dataType": x.data_type} for name, x in operands.items()}


def _refuse(reason: str) -> NoReturn:
    raise ValidationError(reason)


def _case(group: str, test: Json, tolerance: Json) -> Case:
    if "error" in tolerance:
        reason = f"its tolerance cannot be computed: {tolerance['error']}"
    else:
        try:
            return case_of(group, _entry(test) | {"tolerance": tolerance})
        except MALFORMED as error:
            reason = f"the case is malformed: {describe(error)}"
    return Case(f"{group}: {test.get('name')}", partial(_refuse, reason))


def load_checkout(checkout: Path) -> tuple[list[Case], list[str]]:
    """The cases of a checkout, and the names of its test files that hold none.

    A file that cannot be evaluated becomes a case that fails, so that no count hides it.
    """
    root = checkout.resolve()
    paths = sorted((root / _FOLDER).glob(f"*{_SUFFIX}"))
    if not paths:
        raise ValidationError(
            f"{checkout} is no checkout of web-platform-tests: it has no {_FOLDER}/*{_SUFFIX}"
        )
    files: list[Json] = [{"scripts": _scripts(path, root)} for path in paths]
    found = _evaluate(files)
    for file, answer in zip(files, found):
        file["operands"] = [_operands(test) for test in answer.get("tests", ())]
    cases, without_cases = [], []
    for path, answer, tolerances in zip(paths, found, _evaluate(files)):
        group = path.name.removesuffix(_SUFFIX)
        if error := answer.get("error") or tolerances.get("error"):
            cases.append(Case(f"{group}: the whole file", partial(_refuse, error)))
        elif answer["tests"]:
            cases += map(partial(_case, group), answer["tests"], tolerances["tests"])
        else:
            without_cases.append(group)
    if not cases:
        raise ValidationError(f"there are no conformance cases in {root / _FOLDER}")
    return cases, without_cases
