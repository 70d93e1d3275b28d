"""The NPU's rules, computed on the CPU. tests/windows gives them to the NPU's own compiler."""

import numpy as np
import pytest
from graphs import cases_by_operator, model_of

import webnn
from webnn.backend import Subgraph
from webnn.testing import run_case
from webnn_openvino._runtime import core

core()  # which imports OpenVINO without its telemetry

from webnn_openvino import _device, _lowering  # noqa: E402
from webnn_openvino._lowering.npu import lower_for_npu  # noqa: E402

OWN_RULES = ["exp", "gelu", "softmax", "cast", "where", "logical_xor", "max_pool2d", "reduce_min"]


@pytest.mark.parametrize("operator", OWN_RULES)
def test_its_own_rules_are_right(monkeypatch, operator):
    for module in (_device, _lowering):
        monkeypatch.setattr(module, "rules_for", lambda _: lower_for_npu)
    context = webnn.create_context(device="openvino:CPU", cache=False)
    cases = [case for case in cases_by_operator()[operator] if "special" not in case.name]
    results = [run_case(context, case) for case in cases[::3]]
    assert [result for result in results if result.outcome == "failed"] == []
    assert any(result.outcome == "native" for result in results)


def test_no_rule_needs_more_than_float16():
    """Its compiler rounds constants to float16, and selects integers in float16 too."""
    for cases in cases_by_operator().values():
        for case in cases[:12:2]:
            model = case.make()[0]
            if "constant" in case.name or any(map(lower_for_npu.check, model.nodes)):
                continue
            inputs, outputs = model.input_values.values(), model.output_values.values()
            part = Subgraph(tuple(inputs), tuple(outputs), tuple(model.nodes))
            for each in _lowering.build_model(part, "npu").get_ops():
                kind, is_real = each.get_type_name(), each.get_output_element_type(0).is_real()
                if kind == "Constant" and is_real:
                    assert np.abs(each.data[np.isfinite(each.data)]).max(initial=0) <= 65504
                assert kind != "Select" or is_real or "int8" in case.name, case.name


def test_integers_that_it_would_round_are_declined():
    x = np.zeros(3, np.int32)
    (node,) = model_of(lambda b, c, x: b.where(c, x, x), c=x.astype(np.uint8), x=x).nodes
    assert lower_for_npu.check(node) == "the NPU has no exact where for int32"
