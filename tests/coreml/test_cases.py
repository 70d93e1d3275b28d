"""Every case that the export accepts gives its expected values from the saved package."""

import os

import pytest
from graphs import cases_by_operator, on_reference
from random_graphs import random_graph

import webnn
from webnn import ops
from webnn.testing import load_cases, relative_error

FULL = os.environ.get("WEBNN_TEST_FULL") == "1"


def is_beyond_core_ml(model):
    """The limits that docs/coreml.md lists."""
    return not model.inputs or any(
        value.rank > 5
        or value.data_type in ("int64", "uint64", "uint32")
        or (value.data_type == "int32" and "quantize" in node.operator.name)
        or ("int" in value.data_type and node.operator is ops.pow)
        for node in model.nodes
        for value in (*node.inputs, *node.outputs)
    )


def count_claimed(cases, reloaded):
    claimed = 0
    for case in cases:
        model, inputs, expected = case.make()
        try:
            actual = reloaded(model).run(inputs)
        except webnn.NotSupportedError:
            assert is_beyond_core_ml(model), case.name
            continue
        claimed += 1
        for name, array in expected.items():
            assert case.tolerance.violation(actual[name], array) is None, case.name
    return claimed


@pytest.mark.parametrize("operator", ops.OPERATORS)
def test_generated_cases(operator, reloaded):
    assert count_claimed(cases_by_operator()[operator], reloaded) > 0


@pytest.mark.parametrize(("folder", "share"), [("wpt/conformance", 0.97), ("cases", 1)])
def test_conformance_cases(folder, share, reloaded, pytestconfig):
    path = pytestconfig.rootpath.parent / "shared" / folder
    if not path.is_dir():
        pytest.skip(f"there is no ../shared/{folder} beside the repository")
    cases = load_cases(path)[:: 1 if FULL else 4]
    claimed = count_claimed(cases, reloaded)
    print(f"{folder}: {claimed} of {len(cases)} cases are saved, and all of those are right")
    assert claimed >= share * len(cases)


def test_random_graphs(reloaded):
    """Rules meet one another here, as when transposes move past the operators between them."""
    seeds, saved = range(2000 if FULL else 100), 0
    for seed in seeds:
        sample = random_graph(seed)
        model = sample.model
        inputs = {name: sample.expected[x] for name, x in model.input_values.items()}
        try:
            actual = reloaded(model).run(inputs)
        except webnn.NotSupportedError:
            assert is_beyond_core_ml(model), seed
            continue
        saved += 1
        expected = on_reference(model, inputs)
        for name, y in model.output_values.items():
            if y in sample.bounds:
                assert relative_error(actual[name], expected[name]) <= sample.bounds[y], seed
    assert saved > len(seeds) / 2
