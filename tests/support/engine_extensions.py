"""Tests of the extension operators, for each backend that hands them to its engine's own.

A test module imports them, and provides the fixture `device`.
"""

import numpy as np
import pytest
from graphs import on_reference

import webnn
from webnn import Dim
from webnn.importing import Budget, Emitter
from webnn_openvino._integer_kernels import saturates


@pytest.fixture
def b():
    return Emitter(Budget(0, 0))


@pytest.fixture
def random():
    return np.random.default_rng(0)


def compiled(device, model, **options):
    """A function of the inputs, and the operators that the device keeps whole."""
    context = webnn.create_context(device=device, fallback=False, threads=1, cache=False, **options)
    graph = context.compile(model)
    native = {record.operator for record in graph.placement if record.how == "native"}
    return lambda **inputs: context.compute(graph, inputs), native


def steps(b, x, scale, zero_point, data_type):
    ones = [1] * len(x.shape)
    return b.constant(np.full(ones, scale, "f4")), b.constant(np.full(ones, zero_point, data_type))


def requantized(b, x, scale, zero_point, data_type):
    parameters = steps(b, x, scale, zero_point, data_type)
    return b.dequantize_linear(b.quantize_linear(x, *parameters), *parameters)


def dequantized(b, weights, scales):
    zeros = b.constant(np.zeros(scales.shape, weights.dtype))
    return b.dequantize_linear(b.constant(weights), b.constant(scales.astype("f4")), zeros)


def small_network(b, random, data_type, layout):
    """Its weights have 7 bits, so that no CPU saturates their sums."""
    low = np.iinfo(data_type).min

    def layer(x, features, groups=1, **window):
        shape = (features, x.shape[layout.index("c")] // groups, 3, 3)
        weights = random.integers(-64, 64, shape, np.int8)
        scales = random.uniform(0.5, 1, (features, 1, 1, 1)) / 40 / np.sqrt(weights[0].size)
        filter = dequantized(b, weights, scales)
        y = b.conv2d(x, filter, groups=groups, padding=[1] * 4, input_layout=layout, **window)
        return requantized(b, y, 0.031, low + 101, data_type)

    x = b.input("x", [{"n": "batch", "c": 8, "h": "height", "w": "width"}[a] for a in layout])
    x = layer(requantized(b, x, 0.031, low + 101, data_type), 16, strides=[2, 2])
    x = b.max_pool2d(x, window_dimensions=[3, 3], padding=[1] * 4, layout=layout)
    x = requantized(b, x, 0.031, low + 101, data_type)
    x = requantized(b, b.relu(x + layer(x, 16, groups=16)), 0.033, low, data_type)
    x = requantized(b, b.concat([x, layer(x, 8)], layout.index("c")), 0.043, low + 70, data_type)
    pooled = requantized(b, b.average_pool2d(x, layout=layout), 0.037, low + 70, data_type)
    matrix = dequantized(b, random.integers(-64, 64, (24, 5), np.int8), np.full((1, 5), 0.0031))
    y = b.reshape(pooled, [Dim("batch"), 24]) @ matrix
    return b.model({"image": x, "y": requantized(b, y, 0.047, low + 128, data_type)})


@pytest.mark.parametrize(("data_type", "layout"), [("uint8", "nchw"), ("int8", "nhwc")])
def test_a_quantized_network_runs_in_integers(device, b, random, data_type, layout):
    model = small_network(b, random, data_type, layout)
    run, native = compiled(device, model)
    # Without VNNI, OpenVINO would halve the weights that meet signed activations.
    is_inexact = device.startswith("openvino") and data_type == "int8" and saturates()
    products = {"quantized_conv2d", "quantized_matmul"}
    assert products & native == (set() if is_inexact else products)
    for sizes in ((2, 8, 9, 12), (1, 8, 5, 2)):
        x = random.standard_normal([sizes["nchw".index(a)] for a in layout], np.float32)
        actual, expected = run(x=x), on_reference(model, {"x": x})
        for name, array in expected.items():  # a rounding may flip, here and there
            np.testing.assert_allclose(actual[name], array, atol=0.1)
        assert np.mean(np.abs(actual["image"] - expected["image"])) < 0.002


def test_exact_precision_computes_node_by_node(device, b, random):
    model = small_network(b, random, "uint8", "nchw")
    run, native = compiled(device, model, precision="exact")
    assert not {"quantized_conv2d", "quantized_matmul"} & native
    x = random.standard_normal((1, 8, 6, 6), np.float32)
    np.testing.assert_allclose(run(x=x)["y"], on_reference(model, {"x": x})["y"], rtol=1e-6)


def extreme_products():
    """Weights of -128 against activations of 255, and the inputs for that."""
    b = Emitter(Budget(0, 0))
    image = requantized(b, b.input("x", [1, 32, 6, 6]), 1, 0, "uint8")
    rows = requantized(b, b.input("rows", [3, 64]), 1, 0, "uint8")

    def weights(*shape):
        return dequantized(b, np.full(shape, -128, np.int8), np.ones([1] * len(shape)))

    products = {
        "dense": (b.conv2d(image, weights(16, 32, 3, 3)), 288),
        "pointwise": (b.conv2d(image, weights(16, 32, 1, 1)), 32),
        "depthwise": (b.conv2d(image, weights(32, 1, 3, 3), groups=32), 9),
        "matrix": (rows @ weights(64, 16), 64),
    }
    outputs = {
        name: requantized(b, y, 255 * depth, 254, "uint8") for name, (y, depth) in products.items()
    }
    a, scale, zero_point = b.dynamic_quantize(b.input("floats", [3, 64]))
    outputs["dynamic"] = b.quantized_matmul(
        a,
        b.constant(np.full((64, 16), -128, np.int8)),
        a_scale=b.reshape(scale, [1, 1]),
        a_zero_point=b.reshape(zero_point, [1, 1]),
        b_scale=b.constant(np.ones((1, 1), np.float32)),
    )
    model = b.model(outputs)
    return model, {name: np.full(x.shape, 255, np.float32) for name, x in model.inputs.items()}


def test_no_sum_saturates(device):
    model, inputs = extreme_products()
    actual = compiled(device, model)[0](**inputs)
    for name, array in on_reference(model, inputs).items():
        np.testing.assert_allclose(actual[name], array, rtol=1e-6, err_msg=name)


def near_overflow(b, steps):
    """A layer with a bias just below 2^31 units of its sum, which is `steps` of its result."""
    x = requantized(b, b.input("x", [1, 256, 2, 2]), 1, 0, "uint8")
    filter = dequantized(b, np.full((16, 256, 1, 1), 60, np.int8), np.full((16, 1, 1, 1), 2.0**-31))
    y = b.conv2d(x, filter, bias=b.constant(np.full(16, 1 - 2.0**-20, "f4")))
    return b.model({"y": requantized(b, y, 1 / steps, 0, "uint8")})


@pytest.mark.parametrize(("steps", "expected"), [(100, 100), (200.3, 201)])
def test_a_bias_that_fills_int32_does_not_overflow(device, b, steps, expected):
    y = compiled(device, near_overflow(b, steps))[0](x=np.full((1, 256, 2, 2), 255, "f4"))["y"]
    np.testing.assert_allclose(y * steps, expected, rtol=1e-6)


def test_dynamic_quantization(device, b, random):
    a, scale, zero_point = b.dynamic_quantize(b.input("x", ["rows", 48]))
    y = b.quantized_matmul(
        a,
        b.constant(random.integers(-64, 64, (48, 7), np.int8)),
        a_scale=b.reshape(scale, [1, 1]),
        a_zero_point=b.reshape(zero_point, [1, 1]),
        b_scale=b.constant(random.uniform(0.01, 0.02, (1, 7)).astype("f4")),
    )
    model = b.model({"y": y + b.constant(np.arange(7, dtype="f4"))})
    run, native = compiled(device, model)
    assert {"dynamic_quantize", "quantized_matmul"} <= native
    x = random.standard_normal((5, 48), np.float32)
    for each in (x, x[:1], np.zeros_like(x)):
        np.testing.assert_allclose(
            run(x=each)["y"], on_reference(model, {"x": each})["y"], atol=1e-4
        )
    x[2, 3] = np.nan
    assert np.isnan(run(x=x)["y"]).all()


def by_blocks(b, random, x, data_type, activations, has_zero_point=False):
    low = 0 if data_type[0] == "u" else -(2 ** (int(data_type[-1]) - 1))

    def integers(*shape):
        return b.constant(random.integers(low, low + 2 ** int(data_type[-1]), shape), data_type)

    return b.quantized_matmul(
        x,
        integers(96, 18),
        b_scale=b.constant(random.uniform(-0.1, 0.1, (3, 18)).astype("f4")),
        b_zero_point=integers(3, 18) if has_zero_point else None,
        activations=activations,
    )


@pytest.mark.parametrize("data_type", ["int4", "uint4", "int8", "uint8"])
@pytest.mark.parametrize("has_zero_point", [False, True])
def test_weights_in_blocks(device, b, random, data_type, has_zero_point):
    y = by_blocks(b, random, b.input("x", ["rows", 96]), data_type, "int8", has_zero_point)
    model = b.model({"y": y})
    run, _ = compiled(device, model)
    for rows in (1, 9):
        x = random.standard_normal((rows, 96), np.float32)
        expected = on_reference(model, {"x": x})["y"]
        np.testing.assert_allclose(run(x=x)["y"], expected, atol=0.02 * np.abs(expected).max())


def test_nan_passes_through_int8_activations(device, b, random):
    model = b.model({"y": by_blocks(b, random, b.input("x", [3, 96]), "int4", "int8")})
    x = random.standard_normal((3, 96), np.float32)
    x[1, 40] = np.nan
    assert np.isnan(compiled(device, model)[0](x=x)["y"]).mean(1).tolist() == [0, 1, 0]


@pytest.mark.parametrize(("activations", "precision"), [("float", "default"), ("int8", "exact")])
def test_activations_stay_floats_unless_asked(device, b, random, activations, precision):
    x = b.input("x", [2, 96])
    outputs = {"y": by_blocks(b, random, x, "int4", activations)}
    model = b.model(outputs | {"other": by_blocks(b, random, x, "int4", "int8")})
    x = random.standard_normal((2, 96), np.float32)
    actual = compiled(device, model, precision=precision)[0](x=x)["y"]
    np.testing.assert_allclose(actual, on_reference(model, {"x": x})["y"], atol=1e-5)


def test_a_decoder_layer_with_a_cache(device, b, random):
    batch, tokens, past = map(Dim, ("batch", "tokens", "past"))
    x = b.rms_normalization(b.input("x", [batch, 8, tokens, 16]))
    angles = b.input("angles", [batch, 1, tokens, 8])
    query, key, value = b.split(x, [4, 2, 2], axis=1)
    query, key = (b.rotary_embedding(y, b.cos(angles), b.sin(angles)) for y in (query, key))
    starts = b.input("starts", [batch], "int32")
    keys, values = (
        b.cache_update(b.input(name, [batch, 2, past, 16]), rows, starts, length=past + tokens)
        for name, rows in (("past_keys", key), ("past_values", value))
    )
    y = b.attention(query, keys, values, None, starts, causal=True)
    model = b.model({"y": y, "keys": keys, "values": values})
    run, _ = compiled(device, model)
    calls = [(1, 5, [5]), (3, 4, [4]), (1, 5, [5, 5]), (2, 5, [5, 5]), (1, 5, [2, 5]), (3, 0, [0])]
    for index, (count, length, firsts) in enumerate([*calls, (1, 3, [-2]), calls[0], calls[1]]):
        sizes = {"batch": len(firsts), "tokens": count, "past": length}
        inputs = {
            name: random.standard_normal(each.shape, np.float32)
            for name, each in model.bind(sizes).inputs.items()
        } | {"starts": np.array(firsts, np.int32)}
        for row, first in enumerate(firsts):  # which no query may see
            inputs["past_values"][row, :, first + count :] = np.nan
        if index > len(calls):
            inputs["past_keys"][0, 0, 1, 1] = inputs["past_values"][0, 1, 2, 3] = np.nan
        actual = run(**inputs)
        for name, array in on_reference(model, inputs).items():
            np.testing.assert_allclose(actual[name], array, atol=1e-5, err_msg=f"{name} {index}")
