import copy
import dataclasses

import onnx
import pytest
from onnx_node_cases import has_our_types, node_cases, run_node_case

import webnn

# The stored outputs carry rounding errors of their own: a softmax with every step in float16, and
# 2e-7 where the exact transform is 0.
OFF_BY_ROUNDING = {
    "test_attention_4d_causal_fp16_expanded",
    "test_dft_inverse",
    "test_dft_inverse_opset19",
}


@pytest.fixture(scope="module")
def outcomes():
    context = webnn.create_context(backend="reference")
    return {name: run_node_case(case, context) for name, case in node_cases().items()}


def having(outcomes, verdict):
    return {name: each.detail for name, each in outcomes.items() if each.verdict == verdict}


def test_no_result_is_wrong(outcomes):
    assert having(outcomes, "wrong") == {}
    assert set(having(outcomes, "rounding")) <= OFF_BY_ROUNDING


def test_the_documented_share_passes(outcomes):
    if not onnx.__version__.startswith("1.24."):
        pytest.skip("the count is that of onnx 1.24")
    assert len(having(outcomes, "passed")) >= 0.95 * sum(map(has_our_types, node_cases().values()))


def test_the_standard_wins_where_onnxruntime_departs_from_it(outcomes):
    kinds = "averagepool_1d_dilations_same", "qk_matmul_bias_3d_mask_causal", "sce_small_loss"
    missed = [name for name, each in outcomes.items() if each.verdict != "passed"]
    assert [name for name in missed if any(kind in name for kind in kinds)] == []


def test_a_sample_on_cpu(outcomes):
    context = webnn.create_context(backend="cpu")
    for name in list(having(outcomes, "passed"))[::50]:
        assert run_node_case(node_cases()[name], context) == ("passed", ""), name


def test_a_sample_with_every_dimension_free(outcomes):
    context = webnn.create_context(backend="reference")
    for name in [name for name in having(outcomes, "passed") if "expanded" not in name][::7]:
        case = node_cases()[name]
        model = copy.deepcopy(case.model)
        for value in model.graph.input:
            for dim in value.type.tensor_type.shape.dim:
                dim.Clear()
        outcome = run_node_case(dataclasses.replace(case, model=model), context)
        # A Fourier transform of a free length computes its table in float32.
        assert outcome.verdict in ("passed", "rounding"), (name, outcome.detail)


def test_every_refusal_names_a_limit(outcomes):
    """The cases are valid, so a complaint about one would be a converter's fault."""
    limits = ("WebNN", "supported", "ONNX Runtime", "NumPy's generator", "must have one rank")
    refusals = having(outcomes, "refused")
    assert {n: why for n, why in refusals.items() if not any(w in why for w in limits)} == {}
    assert [name for name, why in refusals.items() if "malformed" in why] == []
