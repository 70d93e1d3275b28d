"""Tests of long sums, tails and NaN, for each backend that mends its engine's kernels.

A test module imports them, and provides the fixture `context`.
"""

import math

import numpy as np
import pytest
from graphs import assert_close, model_of, normal, on_reference

import webnn
from webnn.testing import Tolerance

LONG = 200_003  # a prime, so no block divides it


def computed(context, function, **arrays):
    """The results, and the reference's."""
    model = model_of(function, **arrays)
    return context.compute(context.compile(model), arrays), on_reference(model, arrays)


def assert_right(context, function, bound=5e-5, **arrays):
    actual, expected = computed(context, function, **arrays)
    for name, array in expected.items():
        np.testing.assert_allclose(actual[name], array, rtol=bound, err_msg=name)


def nearly_flat(*shape, dtype="float32"):
    """Equal terms all round the same way. A few others show a term that is out of place."""
    is_other = np.random.default_rng(shape).random(shape) < 0.05
    return np.where(is_other, 0.7, 0.1).astype(dtype)


@pytest.mark.parametrize("name", ["sum", "mean", "l1", "l2", "sum_square", "log_sum_exp"])
def test_long_reductions(context, name):
    def reductions(b, x):
        reduce = getattr(b, f"reduce_{name}")
        return [reduce(x, axes=[0]), reduce(b.transpose(x), axes=[1]), reduce(x)]

    assert_right(context, reductions, 2e-5, x=nearly_flat(LONG, 2))


@pytest.mark.parametrize("name", ["sum", "mean", "l2"])
def test_the_blocks_of_a_sum_stay_apart(context, name):
    def reductions(b, x):
        reduce = getattr(b, f"reduce_{name}")
        return [reduce(x, axes=[0, 1]), reduce(b.reshape(x, [1 << 20, 2]), axes=[0]), reduce(x)]

    assert_right(context, reductions, 2e-5, x=np.full((1024, 1024, 2), 0.1, np.float32))


@pytest.mark.parametrize("name", ["sum", "mean", "l1", "l2"])
def test_two_short_sums_do_not_become_a_long_one(context, name):
    def twice(b, x):
        reduce = getattr(b, f"reduce_{name}")
        return reduce(reduce(x, axes=[1]), axes=[0])

    assert_right(context, twice, x=np.full((700, 700, 2), 0.1, np.float32))


def test_long_sums_of_float16(context):
    def sums(b, x):
        return [b.reduce_mean(x, axes=[0]), b.transpose(x) @ x, b.cumulative_sum(x, 0)]

    assert_right(context, sums, 1e-3, x=nearly_flat(LONG, 2, dtype="float16"))


@pytest.mark.parametrize("axis", [0, 1])
def test_long_lines(context, axis):
    def lines(b, x):
        backwards = b.cumulative_sum(x, axis, exclusive=True, reversed=True)
        return [b.softmax(x, axis), b.cumulative_sum(x, axis), backwards]

    assert_right(context, lines, x=np.moveaxis(nearly_flat(LONG, 2), 0, axis).copy())


@pytest.mark.parametrize(
    ("left", "right"),
    [((1, LONG), (LONG, 16)), ((2, 1, 2, 9000), (3, 9000, 2)), ((1,) * 7 + (9001,), (9001, 2))],
)
def test_deep_products(context, left, right):
    weights = nearly_flat(*right)
    arrays = {"x": nearly_flat(*left), "k": weights}
    assert_right(context, lambda b, x, k: [x @ k, x @ b.constant(weights)], **arrays)


def test_a_deep_gemm(context):
    def gram(b, x):
        return b.gemm(x, x, c=b.constant(normal(3)), alpha=0.5, a_transpose=True)

    assert_right(context, gram, x=nearly_flat(LONG, 3))


@pytest.mark.parametrize(
    ("name", "image", "filter", "options"),
    [
        ("conv2d", (1, 6000, 4, 4), (4, 3000, 3, 3), {"groups": 2, "padding": [1, 0, 1, 1]}),
        (
            "conv2d",
            (1, 3, 3, 9000),
            (2, 2, 2, 9000),
            {"input_layout": "nhwc", "filter_layout": "ohwi"},
        ),
        (
            "conv2d",
            (1, 2, 400, 203),
            (1, 2, 200, 200),
            {"dilations": [2, 1], "strides": [2, 3], "padding": [3, 1, 0, 2]},
        ),
        ("conv2d", (1, 1, 1, 50_002), (1, 1, 1, 50_000), {}),
        ("conv_transpose2d", (1, 20_000, 2, 2), (20_000, 2, 2, 2), {"groups": 2}),
        ("conv_transpose2d", (1, 1, 1, 4700), (1, 1, 1, 4700), {}),
    ],
)
def test_deep_convolutions(context, name, image, filter, options):
    def layer(b, x):
        convolve, weights = getattr(b, name), b.constant(nearly_flat(*filter))
        features = convolve(x, weights, **options).shape[3 if "input_layout" in options else 1]
        return convolve(x, weights, bias=b.constant(abs(normal(features))), **options)

    assert_right(context, layer, 1e-4, x=nearly_flat(*image))


@pytest.mark.parametrize("name", ["average_pool2d", "l2_pool2d"])
@pytest.mark.parametrize(
    ("image", "options"),
    [
        ((1, 2, 600, 700), {}),
        ((1, 600, 700, 2), {"layout": "nhwc"}),
        (
            (1, 2, 600, 700),
            {"window_dimensions": [400, 500], "strides": [150, 99], "padding": [9, 0, 3, 4]},
        ),
        (
            (1, 2, 1, 60_000),
            {"window_dimensions": [1, 40_000], "strides": [1, 9000], "padding": [0, 0, 7, 0]},
        ),
    ],
)
def test_large_pools(context, name, image, options):
    assert_right(context, lambda b, x: getattr(b, name)(x, **options), x=nearly_flat(*image))


@pytest.mark.parametrize("shape", [(1, 3, 224, 224), (1, 31, 31, 16)])
@pytest.mark.parametrize("level", [0.7, 178.3, 12345.678])
def test_a_flat_image_normalizes_to_zero(context, shape, level):
    def normalized(b, x):
        layouts = [b.instance_normalization(x, layout=layout) for layout in ("nchw", "nhwc")]
        return [*layouts, b.layer_normalization(x, axes=[2, 3])]

    actual, _ = computed(context, normalized, x=np.full(shape, level, np.float32))
    assert max(abs(y).max() for y in actual.values()) < 1e-5


_TAILS = {
    "exp": math.exp,
    "sigmoid": lambda x: 1 / (1 + math.exp(-x)),
    "tanh": math.tanh,
    "erf": math.erf,
    "gelu": lambda x: x / 2 * math.erfc(-x / math.sqrt(2)),
    "softplus": lambda x: math.log1p(math.exp(x)),
    "elu": lambda x: x if x > 0 else math.expm1(x),
    "hard_swish": lambda x: x * min(max(x + 3, 0), 6) / 6,
}


@pytest.mark.parametrize("name", _TAILS)
def test_activations_keep_their_tails(context, name):
    small = np.geomspace(1e-44, 1, 500)
    x = np.float32([*small, *-small, *np.linspace(-110, 88.5, 2000), *np.linspace(-15, 6, 4000)])
    actual, _ = computed(context, lambda b, x: getattr(b, name)(x), x=x)
    expected = np.float32([_TAILS[name](each) for each in x.tolist()])
    assert Tolerance("ULP", 18).violation(actual["y"], expected) is None


def test_the_gelu_of_a_product_keeps_its_tail(context):
    x = np.float32([[-2, -5, -10, -13]])
    actual, _ = computed(context, lambda b, x: b.gelu(x @ b.constant(np.eye(4), "float32")), x=x)
    np.testing.assert_allclose(actual["y"][0], [_TAILS["gelu"](v) for v in x[0].tolist()], 1e-5)


@pytest.mark.parametrize("axis", [0, 1])
def test_softmax_over_wide_gaps(context, axis):
    x = np.float32([0, -3, -60, -88, -95, -103, -3e38]) + np.float32([[0], [1024], [-95]])
    actual, expected = computed(
        context, lambda b, x: b.softmax(x, axis), x=x if axis else x.T.copy()
    )
    assert Tolerance("ULP", 15).violation(actual["y"], expected["y"]) is None


def _extremes(b, x):
    return {
        "relu": b.relu(x),
        "clamp": b.clamp(x, min_value=0, max_value=6),
        "floor": b.clamp(x, min_value=-1),
        "max": b.max(x, b.reverse(x)),
        "min": b.min(1, x),
        "pool": b.max_pool2d(x, window_dimensions=[3, 3], strides=[2, 2], padding=[1, 1, 1, 1]),
        "pooled relu": b.max_pool2d(b.relu(x), window_dimensions=[2, 2]),
        "reduce_max": b.reduce_max(x, axes=[3]),
        "reduce_min": b.reduce_min(x, axes=[1]),
    }


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_nan_passes_through_extremes(context, dtype):
    x = normal(1, 16, 6, 21, dtype=dtype)
    x.flat[::97], x.flat[5::89], x.flat[6::89] = np.nan, np.inf, -np.inf
    actual, expected = computed(context, _extremes, x=x)
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name], array, name)


@pytest.mark.parametrize("source", ["input", "weight", "sqrt"])
def test_nan_passes_through_a_convolutional_network(context, source):
    weights, clean = normal(16, 16, 3, 3), abs(normal(1, 16, 9, 9))
    spoiled = clean.copy()
    if source == "weight":
        weights[3, 2, 1, 1] = np.nan
    else:
        spoiled[0, 5, 4, 4] = np.nan if source == "input" else -1

    def network(b, x):
        return _extremes(b, b.conv2d(b.sqrt(x) if source == "sqrt" else x, b.constant(weights)))

    model = model_of(network, x=clean)
    graph = context.compile(model)
    for x in (clean, spoiled, clean):
        actual = context.compute(graph, {"x": x})
        for name, array in on_reference(model, {"x": x}).items():
            np.testing.assert_allclose(actual[name], array, atol=1e-3, err_msg=name)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("source", ["input", "sqrt"])
def test_linear_resampling_spreads_nan_only_where_it_has_weight(context, source, dtype):
    def resampled(b, x):
        x = b.sqrt(x) if source == "sqrt" else x
        return [
            b.resample2d(x, mode="linear", scales=[2, 3]),
            b.resample2d(x, mode="linear", scales=[1, 2], axes=[1, 2]),
        ]

    x = abs(normal(1, 3, 4, 5, dtype=dtype))
    assert_close(*computed(context, resampled, x=x))
    x[0, 1, 1, 2] = -1 if source == "sqrt" else np.nan
    assert_close(*computed(context, resampled, x=x))


def test_resampling_a_free_image_spreads_nan_only_where_it_has_weight(context):
    b = webnn.GraphBuilder()
    image = b.input("x", [1, 2, "height", "width"])
    model = b.model({"y": b.resample2d(image, mode="linear", scales=[2, 3])})
    graph = context.compile(model)
    for size in [(4, 5), (3, 7), (4, 5)]:
        inputs = {"x": normal(1, 2, *size)}
        inputs["x"][0, 1, 1, 2] = np.nan
        assert_close(context.compute(graph, inputs), on_reference(model, inputs))


@pytest.mark.parametrize(("pixel", "gain", "depth"), [(1e38, 4, 1), (1e6, 1e10, 4), (2, 3e3, 12)])
def test_nan_that_comes_of_an_overflow_is_kept(context, pixel, gain, depth):
    """Two channels overflow in one pixel, and the last convolution takes their difference."""

    def network(b, x):
        for _ in range(depth):
            x = b.relu(b.conv2d(x, b.constant(np.full((2, 2, 1, 1), gain / 2, np.float32))))
        x = b.conv2d(x, b.constant(np.float32([1, -1]).reshape(1, 2, 1, 1)))
        return {
            "relu": b.relu(x),
            "clamp": b.clamp(x, min_value=0, max_value=6),
            "pool": b.max_pool2d(x, window_dimensions=[2, 2]),
            "resampled": b.resample2d(x, mode="linear", scales=[1, 3]),
        }

    x = np.zeros((1, 2, 4, 4), np.float32)
    x[..., 1, 2] = pixel
    actual, expected = computed(context, network, x=x)
    for name, array in expected.items():
        assert np.isnan(array).any()
        np.testing.assert_array_equal(actual[name], array, name)


@pytest.mark.parametrize("padding", [{"padding": [1, 2, 1, 0]}, {"auto_pad": "same-lower"}])
@pytest.mark.parametrize("side", [4, "n"])
def test_padding_under_a_filter_of_nan_gives_nan(context, side, padding):
    inputs = {"x": normal(1, 16, 4, 4), "filter": normal(16, 16, 3, 3)}
    inputs["filter"][0, 0, 0, 0] = np.nan
    b = webnn.GraphBuilder()
    x = b.input("x", [1, 16, side, side])
    filters = {"y": b.constant(inputs["filter"]), "z": b.input("filter", [16, 16, 3, 3])}
    model = b.model({k: b.conv2d(x, f, strides=[1, 2], **padding) for k, f in filters.items()})
    assert_close(context.compute(context.compile(model), inputs), on_reference(model, inputs))
