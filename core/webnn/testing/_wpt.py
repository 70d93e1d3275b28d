"""Reading cases in the JSON schema drawn from web-platform-tests. docs/testing.md has it."""

import json
import os
import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from webnn import ops
from webnn._builder import GraphBuilder
from webnn._builder.operand import Operand
from webnn._model import Model
from webnn._system.errors import ValidationError, describe
from webnn._types import FLOATS, Array, numpy_type
from webnn.testing._case import Case, Tolerance

_METHODS = {name.replace("_", ""): name for name in ops.OPERATORS}
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError)


def _array(entry: dict[str, Any]) -> Array:
    data, data_type = entry["data"], entry["dataType"]
    with np.errstate(over="ignore"):
        exact = np.array(data, np.float64 if data_type in FLOATS else object)
        array = exact.astype(numpy_type(data_type))
    return (
        array.reshape(entry["shape"]) if isinstance(data, list) else np.full(entry["shape"], array)
    )


def apply_operator(
    b: GraphBuilder, step: dict[str, Any], operands: dict[str, Operand]
) -> list[Operand]:
    """Make the builder call that one entry of a case describes."""

    def argument(value: Any) -> Any:
        if isinstance(value, list):
            return [argument(item) for item in value]
        if isinstance(value, dict):
            return operands[value["operand"]]
        return float(value) if value in _NOT_FINITE else value

    positional, options = [], {}
    for entry in step["arguments"]:
        ((name, value),) = entry.items()
        if name == "options":
            options = {re.sub("([A-Z])", r"_\1", k).lower(): argument(v) for k, v in value.items()}
        else:
            positional.append(argument(value))
    results = getattr(b, _METHODS[step["name"].lower()])(*positional, **options)
    return results if isinstance(results, list) else [results]


def _make(case: dict[str, Any]) -> tuple[Model, dict[str, Array], dict[str, Array]]:
    try:
        return _built(case)
    except ValidationError:
        raise
    except MALFORMED as error:
        raise ValidationError(f"the case is malformed: {describe(error)}") from error


def _built(case: dict[str, Any]) -> tuple[Model, dict[str, Array], dict[str, Array]]:
    arrays = {name: _array(entry) for name, entry in case["inputs"].items()}
    constants = {name for name, entry in case["inputs"].items() if entry.get("constant")}
    while True:
        b = GraphBuilder()
        operands = {
            name: b.constant(x) if name in constants else b.input(name, x.shape, x.dtype)
            for name, x in arrays.items()
        }
        for step in case["operators"]:
            operands.update(zip(step["outputs"], apply_operator(b, step, operands)))
        model = b.model({name: operands[name] for name in case["expected"]})
        # An engine folds a node that reads only constants, so its first operand becomes an input.
        folded = {n.inputs[0] for n in model.nodes if all(v.is_constant for v in n.inputs)}
        unfolded = {name for name in constants if operands[name]._value in folded}
        if not unfolded:
            expected = {name: _array(entry) for name, entry in case["expected"].items()}
            return model, {name: arrays[name] for name in model.inputs}, expected
        constants -= unfolded


def case_of(group: str, entry: dict[str, Any]) -> Case:
    """The case that one entry of a case file describes."""
    return Case(f"{group}: {entry['name']}", partial(_make, entry), Tolerance(**entry["tolerance"]))


def load_cases(folder: str | os.PathLike[str]) -> list[Case]:
    """The conformance cases in every JSON file below `folder`, or in one such file."""
    root = Path(folder)
    cases = []
    for path in [root] if root.is_file() else sorted(root.rglob("*.json")):
        try:
            cases += [
                case_of(path.stem, e)
                for e in json.loads(path.read_bytes())
                if "operator" not in e  # validation cases concern the builder, not a backend
            ]
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise ValidationError(f"{path} is no list of cases: {describe(error)}") from error
    if not cases:
        raise ValidationError(f"there are no conformance cases in {root}")
    return cases
