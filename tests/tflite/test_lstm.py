"""The LSTM with quantized weights, with integers throughout, and with a free number of steps."""

import numpy as np
import pytest
from tflite_cases import lstm
from tflite_models import Graph, result, run_litert, run_webnn, write

import webnn

VARIANTS = [
    {},
    {"timeMajor": True, "cellClip": 0.8},
    {"coupled": True, "peepholes": True},
    {"projected": True, "projClip": 0.9},
    {"normalized": True, "peepholes": True, "projected": True, "width": 4},
]
MATRICES, PEEPHOLES, BIASES, NORMS = [*range(1, 9), 16], range(9, 12), range(12, 16), range(20, 24)


def quantize(x, type, scale, zero_point=0):
    if x:
        x.type, x.steps = type, (scale, zero_point)
        if x.data is not None:
            limits = np.iinfo(type)
            x.data = np.clip(np.rint(x.data / scale) + zero_point, -limits.max, limits.max)
            x.data = x.data.astype(type)


def both(folder, layer):
    graph = Graph([layer])
    path = write(folder, graph)
    return *run_webnn(webnn.load(path), graph.feeds), *run_litert(path, graph.feeds)


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_quantized_weights(tmp_path, options):
    layer = lstm(**options)
    for index in *MATRICES, *PEEPHOLES:
        if x := layer.inputs[index]:
            x.data = x.data / 4
            quantize(x, "int8", 1 / 128)
    ours, theirs = both(tmp_path, layer)
    np.testing.assert_allclose(ours, theirs, atol=0.05)  # LiteRT rounds the activations too


def integer_layer(options):
    layer = lstm(**options)
    x, state = layer.inputs, (1 / 32, 4) if "projected" in options else (1 / 128, -3)
    quantize(x[0], "int8", 1 / 16, 7)
    for index in MATRICES:
        if x[index]:
            x[index].data = x[index].data / 2
        quantize(x[index], "int8", 1 / 64)
    for index in *PEEPHOLES, *NORMS:
        quantize(x[index], "int16", 2**-12)
    for index in BIASES:
        quantize(x[index], "int32", 2**-22 if "normalized" in options else 2**-10)
    quantize(x[17], "int32", 2**-13)
    quantize(x[19], "int16", 2**-12)
    for each in x[18], layer.outputs[0]:
        quantize(each, "int8", *state)
    layer.intermediates = [result("int16", (2**-10, 0), shape=[0]) for _ in range(4)]
    layer.intermediates.append(result("int8", (1 / 128, -3), shape=[0]))
    return layer


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_integers_throughout(tmp_path, options):
    ours, theirs = both(tmp_path, integer_layer(options))
    assert ours.dtype == np.int8
    assert len(np.unique(theirs)) > 5
    assert np.abs(ours.astype(int) - theirs).max() <= 1


def test_peepholes_beside_a_narrower_projection(tmp_path):
    """LiteRT's integer kernel skips the peepholes past the projection's width. Its float kernel
    does not, and tests/support/tflite_cases.py holds the layer in floats to that one."""
    layer = integer_layer({"peepholes": True, "projected": True})
    whole, theirs = both(tmp_path, layer)
    for index in PEEPHOLES:
        layer.inputs[index].data[3:] = 0
    without_them, _ = both(tmp_path, layer)
    assert np.abs(without_them.astype(int) - theirs).max() <= 1
    assert (whole != without_them).any()


def test_a_free_number_of_steps(tmp_path):
    layer = lstm(peepholes=True)
    layer.inputs[0].fields["shapeSignature"] = [2, -1, 6]
    path = write(tmp_path, Graph([layer]))
    model = webnn.load(path, shapes={"t0": [2, "steps", 6]})
    for steps in 1, 4:
        feeds = [layer.inputs[0].data[:, :steps].copy()]
        np.testing.assert_allclose(
            run_webnn(model, feeds, "cpu"), run_litert(path, feeds), atol=1e-5
        )
