"""The kit, `compare` and `fastest` on the extension operators."""

import faulty
import numpy as np
import pytest
from fakes import FakeBackend, FakeExecutable
from graphs import cases_by_operator, model_of, normal, on_reference
from opted_in import OptedIn

import webnn
from webnn import ops
from webnn._model import Model
from webnn._reference import evaluate
from webnn._tools import fastest
from webnn.testing import _contract, check_backend, run_cases

CASES = [case for name in ops.EXTENSIONS for case in cases_by_operator()[name]]
MODEL = model_of(lambda b, x: ops.attention(b, b.relu(x), x, x, label="a"), x=normal(1, 2, 3, 4))


def compute_with(monkeypatch, change):
    """Made-up backends pass each result through `change(node, array)`."""

    def run(self, inputs, outputs):
        subgraph = self.subgraph
        arrays = {v: v.constant for v in subgraph.constants} | dict(zip(subgraph.inputs, inputs))
        for node in subgraph.nodes:
            results = evaluate(node, node.arguments(arrays))
            arrays.update(zip(node.outputs, (change(node, each) for each in results)))
        for value, output in zip(subgraph.outputs, outputs):
            output[...] = arrays[value]

    monkeypatch.setattr(FakeExecutable, "run", run)


def spoil_attention(node, y):
    return y + 1 if node.operator is ops.attention else y


@pytest.mark.parametrize(("kind", "outcome"), [(FakeBackend, "decomposed"), (OptedIn, "native")])
def test_a_case_is_native_only_where_the_operator_is_kept(kind, outcome):
    assert run_cases(kind(), CASES, sample=20).counts[outcome] == 20


def test_a_device_that_computes_in_float16_can_pass(monkeypatch):
    compute_with(monkeypatch, lambda _, y: y.astype(np.float16) if y.dtype == np.float32 else y)
    report = run_cases(FakeBackend(kinds=("npu",)), CASES)
    integer_sums = sum(
        case.name.startswith("quantized_") and "to int32" in case.name for case in CASES
    )
    assert report.counts["fallback"] == integer_sums, str(report)
    assert report.counts["decomposed"] == len(CASES) - integer_sums, str(report)


def test_no_quantizing_case_is_near_a_tie():
    checked = 0
    for case in CASES:
        model, inputs, _ = case.make()
        (node,) = model.nodes
        if node.output.data_type in ("int8", "uint8") and "output_scale" in node.operator.operands:
            *operands, scale, _ = node.operands
            real = node.operator._node([*operands, None, None], dict(node.options), "")
            values = Model(model.input_values, {"y": real.output}, [real])
            steps = on_reference(values, inputs)["y"] / inputs.get("output_scale", scale.constant)
            assert np.abs(steps % 1 - 0.5).min() > 0.05, case.name
            checked += 1
    assert checked


def test_only_a_device_that_keeps_a_product_is_held_to_long_sums(monkeypatch):
    def summed_in_float32(node, y):
        return y.astype(np.float32).astype(y.dtype) if y.dtype == np.int32 else y

    compute_with(monkeypatch, summed_in_float32)
    monkeypatch.setattr(_contract, "generated_cases", lambda: CASES[:1])
    monkeypatch.setattr(ops, "OPERATORS", {"relu": ops.relu})
    assert check_backend(FakeBackend()).ok
    failures = check_backend(OptedIn(extensions=[ops.quantized_matmul])).failures
    assert failures[0].name == "quantized_matmul: to int32 with special values, as claimed"


def test_a_failure_has_a_script_that_calls_the_extension(monkeypatch):
    compute_with(monkeypatch, spoil_attention)
    (failure,) = run_cases(OptedIn(), cases_by_operator()["attention"][-1:]).failures
    faulty.install(monkeypatch, OptedIn())
    with pytest.raises(AssertionError, match="is off by"):
        exec(failure.script, {})


def test_compare_names_the_extension_node(monkeypatch):
    compute_with(monkeypatch, spoil_attention)
    assert webnn.compare(MODEL, backend=FakeBackend()).ok
    first = webnn.compare(MODEL, backend=OptedIn()).first
    assert (first.operator, first.label, first.problem) == ("attention", "a", "diverges")


@pytest.mark.parametrize("kind", [FakeBackend, OptedIn])
def test_fastest_tries_a_device_with_or_without_the_extension(monkeypatch, tmp_path, kind):
    backend = kind()
    faulty.install(monkeypatch, backend)
    monkeypatch.setattr(fastest, "latencies", lambda call, seconds: [0])
    assert webnn.fastest(MODEL, cache=tmp_path) == backend.devices()[0]
