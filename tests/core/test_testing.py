"""The test kit must be able to fail."""

import json
import math

import numpy as np
import pytest
from fakes import FakeBackend, raising, without
from graphs import cases_by_operator

import webnn
from webnn import ops
from webnn.testing import Case, Tolerance, generated_cases, load_cases, relative_error, run_cases


def cases_of(*names):
    return [case for name in names for case in cases_by_operator()[name]]


def slightly_off(compute, inputs, outputs):
    compute(inputs, outputs)
    outputs[0] *= 1.05


def scribbling(compute, inputs, outputs):
    compute(inputs, outputs)
    inputs[0][...] = 77


@pytest.mark.parametrize(
    ("hooks", "detail"),
    [
        ({"run": slightly_off}, "is off by"),
        ({"run": lambda compute, inputs, outputs: None}, "is off by"),
        ({"run": scribbling}, "was changed"),
        ({"run": raising(RuntimeError("crashed"))}, "crashed"),
        ({"on_compile": raising(RuntimeError("crashed"))}, "crashed"),
    ],
    ids=["inexact", "writes nothing", "changes an input", "fails to run", "fails to compile"],
)
def test_a_wrong_backend_fails_every_case(hooks, detail):
    fresh = [case for case in generated_cases() if case.name.startswith(("exp:", "transpose:"))]
    report = run_cases(FakeBackend(**hooks), fresh)
    assert len(report.failures) == len(fresh)
    assert detail in report.failures[0].detail
    assert f"FAILED {fresh[0].name}" in str(report)


def test_fallback_is_counted_apart():
    backend = FakeBackend(check=without(ops.relu, ops.sin))
    cases = cases_of("exp", "relu", "sin")
    native, decomposed, fallback = (len(cases_of(name)) for name in ("exp", "relu", "sin"))
    report = run_cases(backend, cases)
    assert list(report.counts.values()) == [native, decomposed, fallback, 0]
    assert report.share_without_fallback == (native + decomposed) / len(cases)
    assert len(run_cases(backend, cases, fallback=False).failures) == fallback
    assert "0 cases" in str(run_cases(backend, []))


def refusing(operator, error):
    def on_compile(subgraph):
        if any(node.operator is operator for node in subgraph.nodes):
            raise error

    return on_compile


@pytest.mark.parametrize("fallback", [True, False])
@pytest.mark.parametrize(
    "hooks",
    [
        {"check": without(ops.relu, ops.sin)},
        {"on_compile": refusing(ops.sin, RuntimeError("crashed"))},
        {"on_compile": refusing(ops.sin, webnn.NotSupportedError("refused"))},
        {"missing_integers": frozenset({"int64"})},
    ],
    ids=["declines", "crashes", "refuses late", "narrows"],
)
def test_a_batch_gives_each_case_the_result_that_it_has_alone(hooks, fallback):
    cases = cases_of("exp", "relu", "sin", "exp")
    alone = run_cases(FakeBackend(**hooks), cases, fallback=fallback)
    assert run_cases(FakeBackend(**hooks), cases, fallback=fallback, batch=13) == alone


def test_a_batch_is_one_program():
    backend = FakeBackend()
    assert not run_cases(backend, cases_of("conv2d")[:40], batch=20).failures
    assert len(backend.compiled) == 2


@pytest.mark.parametrize("fault", [slightly_off, raising(RuntimeError("crashed"))])
def test_a_fault_that_needs_company_is_not_lost(fault):
    def run(compute, inputs, outputs):
        return fault(compute, inputs, outputs) if len(outputs) > 2 else compute(inputs, outputs)

    (failure,) = run_cases(FakeBackend(run=run), cases_of("exp")[:4], batch=4).failures
    assert "only in one graph with 3 other cases" in failure.detail


def test_a_sample_is_fixed_and_reaches_every_operator():
    names = sorted([*ops.OPERATORS, *ops.EXTENSIONS])
    first, second = (run_cases("reference", generated_cases(), sample=len(names)) for _ in range(2))
    assert first == second
    assert sorted(r.name.partition(":")[0] for r in first.results) == names


def test_generated_cases_cover_every_operator_under_distinct_names():
    names = [case.name for case in generated_cases()]
    assert len(set(names)) == len(names)
    assert set(cases_by_operator()) == {*ops.OPERATORS, *ops.EXTENSIONS}


def written(folder, **changes):
    def tensor(data):
        return {"dataType": "float32", "shape": [3], "data": data}

    arguments = [{"input": {"operand": "x"}}, {"options": {"maxValue": 5}}]
    case = {
        "name": "upper bound",
        "inputs": {"x": tensor([1, 9, "-Infinity"]) | {"constant": True}},
        "operators": [{"name": "clamp", "arguments": arguments, "outputs": ["y"]}],
        "expected": {"y": tensor([1, 5, "-Infinity"])},
        "tolerance": {"metric": "ULP", "value": 0},
    }
    (folder / "clamp.json").write_text(json.dumps([case | changes]))
    return load_cases(folder)


def test_constant_folding_does_not_do_the_backends_work(tmp_path):
    backend = FakeBackend()
    (result,) = run_cases(backend, written(tmp_path)).results
    assert (result.name, result.outcome) == ("clamp: upper bound", "native")
    (part,) = backend.compiled
    assert (part.nodes[0].operator, len(part.inputs)) == (ops.clamp, 1)


def test_a_case_file_may_compute_from_plain_numbers(tmp_path):
    operators = [
        {"name": "add", "arguments": [{"a": 2.0}, {"b": 3.0}], "outputs": ["five"]},
        {
            "name": "min",
            "arguments": [{"a": {"operand": "x"}}, {"b": {"operand": "five"}}],
            "outputs": ["y"],
        },
    ]
    assert run_cases("reference", written(tmp_path, operators=operators)).counts["native"] == 1


@pytest.mark.parametrize(("kind", "outcome"), [("cpu", "native"), ("npu", "fallback")])
def test_a_step_on_the_host_is_a_fallback_off_the_cpu(b, kind, outcome):
    model = b.model({"y": b.neg(ops.random(b, shape=[2])) * 0 + b.input("x", [2])})
    case = Case("host", lambda: (model, {"x": np.float32([1, 2])}, {"y": np.float32([1, 2])}))
    report = run_cases(FakeBackend(kinds=[kind]), [case])
    assert report.results[0].outcome == outcome


def test_the_script_of_a_failure_turns_sizes_into_data(b):
    x = b.input("x", ["n"])
    model = b.model({"y": b.range(0, x.shape[0]), "sizes": b.shape(x)})
    case = Case("range", lambda: (model, {"x": np.float32([0, 0])}, {"y": np.int32([0, 2])}))
    (failure,) = run_cases("reference", [case]).failures
    with pytest.raises(AssertionError, match="it has 1 for 2"):
        exec(failure.script, {})


def test_bad_case_files(tmp_path):
    with pytest.raises(webnn.ValidationError, match="no conformance cases"):
        load_cases(tmp_path)
    (failure,) = run_cases("reference", written(tmp_path, inputs={})).failures
    assert "malformed" in failure.detail
    with pytest.raises(webnn.ValidationError, match="is no list of cases"):
        written(tmp_path, tolerance={"metric": "ulps", "value": 1})


@pytest.mark.parametrize(
    ("metric", "actual", "expected", "data_type", "distance"),
    [
        ("ULP", 1 + 2**-22, 1, "float32", 2),
        ("ULP", -(2**-149), 2**-149, "float32", 2),
        ("ULP", 1 + 2**-10, 1, "float16", 1),
        ("ULP", 2**63 - 1, 2**63 - 4, "int64", 3),
        ("ULP", 0, 255, "uint8", 255),
        ("ATOL", 1.5, 1, "float32", 0.5),
        ("relative", [1, 4], [2, 4], "float32", 0.25),
    ],
)
def test_distances(metric, actual, expected, data_type, distance):
    pair = np.array(actual, data_type), np.array(expected, data_type)
    assert Tolerance(metric, distance).violation(*pair) is None
    assert "is off by" in Tolerance(metric, distance * 0.99).violation(*pair)


def test_nan_and_infinity_match_only_themselves():
    values = np.array([math.nan, math.inf, -math.inf, 1], np.float32)
    for i in range(4):
        errors = [relative_error(values[[i, 3]], values[[j, 3]]) for j in range(4)]
        assert errors == [0 if i == j else math.inf for j in range(4)]
