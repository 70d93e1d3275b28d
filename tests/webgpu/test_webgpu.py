"""ONNX Runtime's WebGPU plugin, for real. See .ci/webgpu."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from engine_accuracy import (  # noqa: F401
    test_linear_resampling_spreads_nan_only_where_it_has_weight,
    test_nan_passes_through_a_convolutional_network,
    test_nan_passes_through_extremes,
    test_nan_that_comes_of_an_overflow_is_kept,
)
from graphs import assert_close, model_of, normal, on_reference

import webnn
from webnn.testing import generated_cases, load_cases, relative_error, run_cases
from webnn_onnx._backend import OnnxRuntimeBackend

DEVICE = "onnxruntime:WebGpu"
IS_FULL = bool(os.environ.get("WEBNN_TEST_FULL"))
WPT = Path(os.environ.get("CASES", "../shared")) / "wpt"
EXAMPLE = Path(__file__).parents[2] / "examples" / "embed_sentences.py"


@pytest.fixture(scope="module")
def context():
    with webnn.create_context(device=DEVICE, fallback=False) as opened:
        yield opened


def test_the_command_lists_it_unaided():
    command = [sys.executable, "-m", "webnn", "devices", "--json"]
    listed = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    (device,) = (each for each in listed["devices"] if each["id"] == DEVICE)
    assert (device["type"], device["automatic"]) == ("gpu", False)


def test_it_is_not_chosen_unless_named():
    assert webnn.create_context().device.id != DEVICE
    assert webnn.create_context(backend="onnxruntime").device.id == "onnxruntime:CPU"


def test_a_report_names_the_plugin():
    backend = OnnxRuntimeBackend()
    (device,) = (each for each in backend.devices() if each.id == DEVICE)
    assert "onnxruntime-ep-webgpu 0." in backend.describe_driver(device)


def test_only_the_node_without_a_kernel_moves():
    def network(b, x):
        return b.cast(b.arg_max(x + x, 1, label="odd one"), "float32") * x

    inputs = {"x": normal(4, 4)}
    model, context = model_of(network, **inputs), webnn.create_context(device=DEVICE)
    with pytest.warns(webnn.FallbackWarning, match="odd one"):
        graph = context.compile(model)
    assert [each.label for each in graph.placement if each.device != DEVICE] == ["odd one"]
    assert "WebGpuExecutionProvider: it has no kernel" in graph.explain()
    assert_close(context.compute(graph, inputs), on_reference(model, inputs))


def test_minilm_stays_on_it():
    example = runpy.run_path(str(EXAMPLE))
    inputs = example["tokenize"](example["SENTENCES"][:2])
    shapes = {"input_ids": np.shape(inputs["input_ids"])}
    model = webnn.load(example["download"]("onnx/model.onnx"), shapes=shapes)
    results = []
    for device in (DEVICE, "onnxruntime:CPU"):
        with webnn.create_context(device=device, fallback=False) as context:
            results.append(context.compute(context.compile(model), inputs)["last_hidden_state"])
    assert relative_error(*results) <= 1e-4


@pytest.mark.parametrize("name", ["softmax: float32 special values", "layer_normalization: rank 5"])
def test_inexact_kernels_are_avoided(name):
    cases = [case for case in generated_cases() if case.name == name]
    assert run_cases(None, cases, device=DEVICE).counts["decomposed"] == 1


@pytest.mark.parametrize("name", ["exp", "log", "erf", "reduce_l2"])
def test_float16_functions_are_within_one_step(name):
    last = 300 if name == "reduce_l2" else np.nan  # the square of 300 overflows
    inputs = {"x": np.array([0.3, 2.5, 8.297, 10.1, last], np.float16)}
    model = model_of(lambda b, x: getattr(b, name)(x), **inputs)
    context = webnn.create_context(device=DEVICE, fallback=False)
    actual = context.compute(context.compile(model), inputs)["y"]
    np.testing.assert_allclose(actual, on_reference(model, inputs)["y"], rtol=2**-10)


def test_a_deep_product_keeps_its_digits(context):
    inputs = {"x": np.full((50_001, 3), 0.1, np.float32)}
    graph = context.compile(model_of(lambda b, x: b.transpose(x) @ x, **inputs))
    np.testing.assert_allclose(context.compute(graph, inputs)["y"], 500.01, rtol=5e-5)


@pytest.mark.parametrize("name", ["exp", "gelu", "sigmoid", "tanh", "erf", "softplus", "softmax"])
def test_tails_are_right_down_to_the_subnormals(context, name):
    inputs = {"x": np.float32([-95, -87, -80, -13.5, -12.9, -10, -5, -1e-6, 1e-20, 1e-5, 0.3])}
    axis = [0] if name == "softmax" else []
    model = model_of(lambda b, x: getattr(b, name)(x, *axis), **inputs)
    actual, expected = context.compute(context.compile(model), inputs), on_reference(model, inputs)
    np.testing.assert_allclose(actual["y"], expected["y"], 1e-5, np.finfo(np.float32).tiny)


@pytest.mark.parametrize("source", ["built-in", "wpt"])
def test_no_case_is_wrong(source):
    if source == "wpt" and not WPT.is_dir():
        pytest.skip(f"there are no web-platform-tests cases in {WPT}; set CASES")
    cases = load_cases(WPT) if source == "wpt" else generated_cases()
    report = run_cases(None, cases, sample=None if IS_FULL else 80, device=DEVICE, threads=1)
    print(report)
    assert report.ok and report.share_without_fallback >= 0.3, str(report)
