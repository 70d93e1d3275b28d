"""The cases drawn from web-platform-tests, which live beside the repository and not in it."""

import json
from pathlib import Path

import pytest

import webnn
from webnn.testing import load_cases, run_cases
from webnn.testing._wpt import apply_operator

SHARED = Path(__file__).resolve().parents[3] / "shared"

pytestmark = pytest.mark.skipif(
    not (SHARED / "wpt").is_dir(), reason="there is no ../shared/wpt beside the repository"
)


def outcome(case):
    b, step = webnn.GraphBuilder(), case["operator"]
    operands = {
        name: b.input(name, d["shape"], d["dataType"]) for name, d in case["inputs"].items()
    }
    try:
        if step["name"] == "input":
            name, descriptor = step["arguments"][0]["name"], step["arguments"][1]["descriptor"]
            outputs = [b.input(name, descriptor["shape"], descriptor["dataType"])]
        else:
            outputs = apply_operator(b, step, operands)
    except webnn.ValidationError:
        return "TypeError"
    return [{"dataType": output.data_type, "shape": list(output.shape)} for output in outputs]


def test_validation_cases():
    files = sorted((SHARED / "wpt" / "validation").glob("*.json"))
    cases = [case for path in files for case in json.loads(path.read_bytes())]
    assert len(cases) >= 2556
    assert [c["name"] for c in cases if outcome(c) != c.get("error", c.get("outputs"))] == []


@pytest.mark.parametrize(("folder", "least"), [("wpt/conformance", 2038), ("cases", 1)])
def test_the_reference_conforms(folder, least):
    report = run_cases("reference", load_cases(SHARED / folder))
    assert not report.failures, str(report)
    assert report.counts["native"] >= least
