"""A fixed sample of the generated cases. `webnn conformance --backend openvino` runs them all."""

import pytest
from graphs import cases_by_operator

import webnn
from webnn import ops
from webnn.testing import run_case

STRIDE = 5  # odd, because cases with and without constant operands alternate


@pytest.fixture(scope="module")
def context():
    with webnn.create_context(device="openvino:CPU", cache=False) as context:
        yield context


@pytest.mark.parametrize("operator", ops.OPERATORS)
def test_generated_cases(context, operator):
    results = [run_case(context, case) for case in cases_by_operator()[operator][::STRIDE]]
    assert [result for result in results if result.outcome == "failed"] == []
    assert results[0].outcome != "fallback"
