"""Which pixels a nearest resize reads, and pools whose window is larger than the image."""

import itertools

import numpy as np
import onnxruntime
import pytest
from graphs import normal
from onnx_models import parse, run, write
from present_backends import BACKENDS, context_on

import webnn

SCALES = [1 / 3, 2 / 3, 0.6, 0.7, 0.75, 0.8, 1.1, 1.2, 1.5, 5 / 3, 7 / 3]
ROUNDINGS = ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
MODES = ["asymmetric", "half_pixel", "pytorch_half_pixel", "tf_half_pixel_for_nn", "align_corners"]


def graph_of(calls, shape, opset, **weights):
    """A model with the input x, and an output for each call."""
    outputs = ", ".join(f"float[{', '.join('?' * len(shape))}] y{n}" for n in range(len(calls)))
    body = "\n".join(f"y{n} = {call}" for n, call in enumerate(calls))
    return parse(f"g (float{list(shape)} x) => ({outputs}) {{ {body} }}", opset, **weights)


def onnxruntime_results(path, x):
    return onnxruntime.InferenceSession(path).run(None, {"x": x})


def resizes(call, shape, opset, scales=SCALES):
    weights = {f"s{n}": np.float32([1, 1, each, each]) for n, each in enumerate(scales)}
    return graph_of([call % name for name in weights], shape, opset, **weights)


def nearest(mode, rounding):
    options = f'coordinate_transformation_mode = "{mode}", nearest_mode = "{rounding}"'
    return f'Resize<{options}>(x, "", %s)'


def pixels(height, width):
    return np.arange(height * width, dtype=np.float32).reshape(1, 1, height, width)


def assert_pixels_of_onnxruntime(path, x, results):
    for scale, ours, theirs in zip(SCALES, results.values(), onnxruntime_results(path, x)):
        np.testing.assert_array_equal(ours, theirs, str(scale))


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("mode", MODES)
def test_a_scale_picks_the_pixels_of_onnxruntime(tmp_path, mode, rounding):
    x = pixels(17, 60)
    path = write(tmp_path, resizes(nearest(mode, rounding), x.shape, 19))
    assert_pixels_of_onnxruntime(path, x, run(webnn.load(path), {"x": x}))


def test_symmetric_positions_are_exact(tmp_path):
    x = pixels(3, 6)  # a third of these has its centres on whole pixels
    path = write(tmp_path, resizes(nearest("half_pixel_symmetric", "floor"), x.shape, 19, [1 / 3]))
    assert run(webnn.load(path), {"x": x})["y0"].ravel().tolist() == [7, 10]


@pytest.mark.parametrize("backend", BACKENDS)
def test_ties_on_every_backend(tmp_path, backend):
    x, context = pixels(30, 60), context_on(backend)
    file = resizes(nearest("half_pixel", "round_prefer_floor"), x.shape, 19, SCALES[:4])
    file.graph.input[0].type.tensor_type.shape.dim[3].dim_param = "width"
    graph = context.compile(webnn.load(path := write(tmp_path, file)))
    assert_pixels_of_onnxruntime(path, x, context.compute(graph, {"x": x}))


@pytest.mark.parametrize(
    ("call", "opset", "scales"),
    [
        ("Upsample(x, %s)", 9, [1.01, 1.1, 1.2, 4 / 3, 5 / 3]),
        ("Resize(x, %s)", 10, [1 / 3, 2 / 3, 0.7, 0.8, 1.1]),
        (nearest("asymmetric", "floor"), 13, [1 / 3, 2 / 3, 0.7, 0.8, 1.01, 1.1]),
    ],
)
def test_nearest_as_pytorch_exports_it(tmp_path, call, opset, scales):
    x = pixels(12, 18)
    path = write(tmp_path, resizes(call, x.shape, opset, scales))
    for ours, theirs in zip(run(webnn.load(path), {"x": x}).values(), onnxruntime_results(path, x)):
        np.testing.assert_array_equal(ours, theirs)


def large_windows(pool, rank, dilates):
    """Each axis in turn has a window that overhangs, and then all do."""
    for large, ceil_mode, pad in itertools.product([*range(rank), None], (0, 1), (0, 1)):
        taps = [7 if large in (axis, None) else 2 for axis in range(rank)]
        options = f"strides = {taps}, ceil_mode = {ceil_mode}"
        options += f", pads = {[pad] * 2 * rank}" if pad else ""
        yield pool % f"kernel_shape = {taps}, {options}"
        if dilates:
            halved = [(each + 1) // 2 + (each == 2) for each in taps]
            steps = [1 if each == 2 else 2 for each in taps]
            yield pool % f"kernel_shape = {halved}, dilations = {steps}, {options}"


@pytest.mark.parametrize("shape", [(3,), (3, 4), (3, 4, 3)], ids=str)
@pytest.mark.parametrize(
    ("pool", "opset"),
    [
        ("AveragePool<%s>(x)", 17),
        ("AveragePool<%s>(x)", 19),
        ("AveragePool<%s, count_include_pad = 1>(x)", 17),
        ("AveragePool<%s, count_include_pad = 1>(x)", 19),
        ("MaxPool<%s>(x)", 19),
        ("LpPool<%s>(x)", 19),
        ("LpPool<%s, p = 3>(x)", 19),
    ],
)
def test_a_window_larger_than_the_image(tmp_path, pool, opset, shape):
    x, calls = normal(1, 2, *shape), list(large_windows(pool, len(shape), opset >= 19))
    path = write(tmp_path, graph_of(calls, x.shape, opset))
    results = run(webnn.load(path), {"x": x}).values()
    for call, ours, theirs in zip(calls, results, onnxruntime_results(path, x), strict=True):
        assert ours.shape == theirs.shape, call
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6, err_msg=call)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_large_window_on_every_backend(tmp_path, backend):
    x, context = normal(1, 3, 2, 8), context_on(backend)
    calls = [
        "AveragePool<kernel_shape = [3, 2], strides = [3, 2]>(x)",
        "MaxPool<kernel_shape = [64, 64], strides = [64, 64], ceil_mode = 1>(x)",
    ]
    model = webnn.load(write(tmp_path, graph_of(calls, x.shape, 17)))
    means, peaks = context.compute(context.compile(model), {"x": x}).values()
    np.testing.assert_allclose(means, x.reshape(1, 3, 1, 2, 4, 2).mean((3, 5)), atol=1e-6)
    np.testing.assert_array_equal(peaks, x.max((2, 3), keepdims=True))


def test_the_indices_of_a_large_window(tmp_path):
    text = """g (float[1, 2, 3] x) => (int64[1, 2, 1] at) {
        y, at = MaxPool<kernel_shape = [5], strides = [5]>(x) }"""
    model = webnn.load(write(tmp_path, parse(text)))
    assert run(model, {"x": [[[-3, -1, -2], [4, 5, 6]]]})["at"].ravel().tolist() == [1, 5]


def test_a_window_that_leaves_no_result(tmp_path):
    path = write(tmp_path, graph_of(["MaxPool<kernel_shape = [4]>(x)"], (1, 1, 3), 19))
    with pytest.raises(webnn.ValidationError, match="result is empty: a window of 4"):
        webnn.load(path)
