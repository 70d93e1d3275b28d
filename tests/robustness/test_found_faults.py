"""Graphs on which random testing caught an engine, each now run on every backend."""

import numpy as np
import pytest
from graphs import assert_close, model_of, normal, on_reference
from present_backends import BACKENDS, context_on

from webnn import GraphBuilder, ops
from webnn._runtime.sizing import Sizing
from webnn._types import Descriptor
from webnn._types.dim import Dim

CASES = {}


def case(name, function, **inputs):
    CASES[name] = model_of(function, **inputs), inputs


def _weights(b, *shape):
    return b.constant(normal(*shape, seed=1))


def _nhwc_convolution(b, x):
    return b.conv2d(x, _weights(b, 7, x.shape[3], 3, 3), padding=[1] * 4, input_layout="nhwc")


_WITH_NAN = np.where(normal(4, 32) > 1, np.nan, normal(4, 32, seed=1)).astype(np.float32)
_IMAGE = normal(1, 4, 2, 3)

case(
    "NaN is not greater",
    lambda b, x, y: [b.greater(x, y), b.greater_or_equal(x, y)],
    x=_WITH_NAN.reshape(2, 1, 2, 1, 2, 2, 2, 4),
    y=normal(3, 1, 1, 1, 1),
)
case(
    "a constant over a reduction",
    lambda b, x: [
        _weights(b, 1, 6, 1, 1) / b.reduce_mean(x, axes=[2], keep_dimensions=True),
        b.reciprocal(b.sqrt(b.reduce_mean(x, axes=[3], keep_dimensions=True) + 1e-3)),
    ],
    x=abs(normal(1, 6, 3, 11)),
)
case(
    "abs of joined vectors that have another reader",
    lambda b, x, y: [b.abs(joined := b.concat([x, y], 0)), joined * 2],
    x=normal(7),
    y=normal(6),
)
case(
    "a reduction after a new axis",
    lambda b, x: b.reduce_mean(b.reshape(x, [3, 2, 1]), axes=[0], keep_dimensions=True),
    x=normal(3, 2),
)
case(
    "a padded and strided 1x1 filter",
    lambda b, x: b.conv2d(b.tanh(x), _weights(b, 3, 8, 1, 1), padding=[1] * 4, strides=[3, 2]),
    x=normal(2, 8, 5, 1),
)
case(
    "one strided column",
    lambda b, x: b.conv2d(x, _weights(b, 7, 1, 3, 3), padding=[1] * 4, strides=[1, 3]),
    x=normal(1, 1, 5, 2),
)
case(
    "an image that is also joined",
    lambda b, x: [_nhwc_convolution(b, y := b.tanh(x)), b.cos(b.concat([b.sin(x), y], 1))],
    x=_IMAGE,
)
case(
    "an image that is also a result",
    lambda b, x: [
        _nhwc_convolution(b, y := b.ceil(x)),
        b.reshape(y, [8, 3]),
        b.sin(b.reshape(y, [24])),
    ],
    x=_IMAGE,
)
case(
    "a constant condition",
    lambda b, x, z: b.where(b.constant(True), y := x @ _weights(b, 15, 2), z + y),
    x=normal(4, 15),
    z=normal(4, 2),
)
case(
    "a result that is also transposed and quantized",
    lambda b, x: [
        y := b.sin(x),
        b.quantize_linear(b.transpose(y), b.constant([[0.3]]), b.constant([[0]], "int8")),
    ],
    x=normal(4, 15),
)
case(
    "normalizing one pixel",
    lambda b, x: b.instance_normalization(x, scale=_weights(b, 3), bias=_weights(b, 3)),
    x=300 * normal(1, 3, 1, 1),
)
case(
    "a reduction of rank 3 that is scaled by channel",
    lambda b, x: b.reduce_mean(x, axes=[2], keep_dimensions=True) * _weights(b, 1, 15, 1),
    x=normal(17, 15, 2),
)
case("a sum of rank 3 over a number", lambda b, x: b.reduce_sum(x, axes=[1]) / 5, x=normal(3, 5, 4))
case(
    "a transposed tensor that is dequantized in blocks",
    lambda b, x, scale: _nhwc_convolution(
        b, b.dequantize_linear(b.transpose(x), scale, b.constant(np.zeros(scale.shape, "int8")))
    ),
    x=(20 * normal(2, 2, 3, 5)).astype(np.int8),
    scale=normal(1, 3, 2, 2),
)
case(
    "bytes that are pooled and are also a result",
    lambda b, x: [
        b.max_pool2d(y := x * 255, window_dimensions=[3, 3], padding=[1] * 4, layout="nhwc") + 4,
        b.reshape(y, [3, 4]),
    ],
    x=np.arange(12, dtype=np.uint8).reshape(1, 1, 3, 4),
)
case(
    "resampling across the channels of an NHWC pool",
    lambda b, x: b.transpose(
        b.resample2d(b.average_pool2d(x, layout="nhwc"), mode="linear", sizes=[4, 6]),
        permutation=[1, 0, 3, 2],
    ),
    x=normal(2, 4, 4, 3),
)
case(
    "4-bit weights with a scale for each row",
    lambda b, x: (
        x
        @ b.dequantize_linear(
            b.constant(np.arange(8).reshape(4, 2), "uint4"),
            _weights(b, 4, 1),
            b.constant([[0], [1], [1], [0]], "uint4"),
        )
    ),
    x=normal(9, 31, 4),
)
case(
    "rows of float16 that start at odd addresses",
    lambda b, x: [
        b.conv2d(x, b.cast(_weights(b, 65, 1, 3, 3), "float16"), padding=[3, 0, 2, 0], groups=65),
        b.pad(b.reshape(x, [20, 65]), [1, 1], [1, 33]),
        b.slice(b.reshape(x, [20, 65]), [1, 1], [19, 49]),
    ],
    x=normal(2, 65, 2, 5, dtype="float16"),
)


def _dequantized(b, data_type, shape, blocks):
    steps, zeros = np.arange(np.prod(shape)).reshape(shape) % 7, np.ones(blocks, int)
    scale = _weights(b, *blocks)
    return b.dequantize_linear(b.constant(steps, data_type), scale, b.constant(zeros, data_type))


for kind, depth, blocks, rows in [
    ("int4", 10, (2, 7), 36),
    ("uint4", 25, (1, 7), 12),
    ("int4", 144, (3, 7), 1),
    ("int8", 10, (2, 7), 1),
    ("uint8", 64, (2, 1), 1),
    ("int4", 64, (2, 7), 1),
]:
    case(
        f"{depth} rows of {kind} weights in {blocks} blocks",
        lambda b, x, a=(kind, (depth, 7), blocks): x @ _dequantized(b, *a),
        x=normal(rows, depth),
    )
case(
    "4-bit weights of odd depth behind a transpose",
    lambda b, x: x @ b.transpose(_dequantized(b, "uint4", (6, 25), (6, 1))),
    x=normal(12, 25),
)
for kind, options in [("uint4", {}), ("int8", {"strides": [2, 2]}), ("int8", {"padding": [1] * 4})]:
    case(
        f"a 1x1 filter of {kind} with {options}",
        lambda b, x, kind=kind, options=options: b.conv2d(
            x, _dequantized(b, kind, (17, 17, 1, 1), (17, 1, 1, 1)), input_layout="nhwc", **options
        ),
        x=normal(2, 2, 3, 17),
    )
case(
    "NaN from a product into a slope of 0",
    lambda b, x: [
        b.leaky_relu(x @ _weights(b, 32, 3), alpha=0),
        b.prelu(x @ _weights(b, 32, 2), b.constant([0.0])),
    ],
    x=_WITH_NAN,
)
case(
    "one strided column of several images",
    lambda b, x: b.conv2d(x, _weights(b, 7, 1, 3, 3), padding=[1] * 4, strides=[1, 2]),
    x=normal(8, 1, 3, 2),
)
case(
    "one channel that is expanded and has another reader",
    lambda b, x: [b.expand(y := b.tile(x, [2, 1, 1, 1]), [2, 3, 5, 2]), b.prelu(y, y)],
    x=normal(1, 1, 5, 1),
)
case(
    "one channel that is tiled and pooled",
    lambda b, x: [
        b.tile(y := b.tile(x, [2, 1, 1, 1]), [1, 3, 1, 1]),
        b.average_pool2d(y, window_dimensions=[3, 3], padding=[1] * 4),
    ],
    x=normal(1, 1, 16, 5),
)
case("gelu of infinity", lambda b, x: b.gelu(x), x=np.array([np.inf, 1, -1] * 8, np.float16))


def _steps(b, scale, zero, data_type, rank=4):
    shape = [1] * rank
    return b.constant(np.full(shape, scale, "f4")), b.constant(np.full(shape, zero), data_type)


def _bytes(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def _integer_weights(b, *shape):
    """The sums of a layer with such weights are whole steps of 1/315, and meet no tie at 1/35."""
    integers = b.constant((_bytes(*shape) % 7).astype(np.int8) - 3)
    return b.dequantize_linear(integers, *_steps(b, 1 / 9, 0, "int8", len(shape)))


def _dequantized(b, x, zero=128):
    return b.dequantize_linear(x, *_steps(b, 1 / 35, zero, x.data_type, len(x.shape)))


def _requantized(b, x, zero, data_type):
    steps = _steps(b, 1 / 35, zero, data_type, len(x.shape))
    return _dequantized(b, b.quantize_linear(x, *steps), zero)


def _two_grouped_layers(b, x, features):
    first = _integer_weights(b, features, x.shape[1] // 2, 3, 3)
    y = _requantized(b, b.conv2d(_dequantized(b, x), first, groups=2), 5, "int8")
    return b.conv2d(y, _integer_weights(b, 6, features // 2, 3, 3), groups=2)


case(
    "quantized convolutions in groups of few channels",
    lambda b, x, y: [_two_grouped_layers(b, x, 4), _two_grouped_layers(b, y, 12)],
    x=_bytes(2, 2, 6, 9),
    y=_bytes(1, 12, 6, 9),
)
case(
    "masked attention with two readers",
    lambda b, x, mask: (y := ops.attention(b, x, x, x, mask)) * b.abs(y),
    x=normal(1, 2, 4, 16),
    mask=np.uint8([[1], [0], [1], [1]]),
)


def _in_heads(b, x):
    return b.transpose(b.reshape(x, [2, 3, 3, 4]), permutation=[0, 2, 1, 3])


case(
    "attention with as many heads as tokens",
    lambda b, x, y, past: [
        ops.attention(b, _in_heads(b, x), past, -past),
        b.transpose(
            ops.attention(b, *(_in_heads(b, each) for each in (y, -y, b.abs(y)))),
            permutation=[0, 2, 1, 3],
        ),
    ],
    y=normal(2, 3, 12, seed=2),
    x=normal(2, 3, 12),
    past=normal(2, 3, 6, 4, seed=1),
)
case(
    "wide heads of attention with a number for each query",
    lambda b, x, keys, values, y: b.softmax(x @ keys, 3) @ values + y,
    x=normal(1, 3, 70, 16),
    keys=normal(1, 3, 16, 90, seed=1),
    values=normal(1, 3, 90, 128),
    y=normal(1, 1, 70, 1),
)


def _by_channel(b, *shape):
    """As `_integer_weights`, with scales that differ along the last axis."""
    integers = b.constant((_bytes(*shape) % 7).astype(np.int8) - 3)
    scale = np.resize(np.float32([1, 2, 4]) / 9, [1] * (len(shape) - 1) + [shape[-1]])
    return b.dequantize_linear(integers, b.constant(scale), b.constant(np.zeros_like(scale, "i1")))


def _two_small_layers(b, x):
    y = _requantized(b, _dequantized(b, x) @ _by_channel(b, 16, 16), 116, "uint8")
    return _requantized(b, y @ _by_channel(b, 16, 15), 106, "uint8")


def _gated_block(b, x):
    x = b.sin(x) / 8
    gate = x @ _weights(b, 33, 65)
    y = gate * b.sigmoid(gate) * (x @ b.constant(normal(33, 65, seed=2)) + _weights(b, 65))
    return x + y @ _weights(b, 65, 33)


def _layer(b, x):
    """Its result is quantized, so the engine may keep the next steps in integers."""
    weights = _integer_weights(b, x.shape[-1], 16)
    return _requantized(b, _dequantized(b, x) @ weights, 116, "uint8")


def _residual_layer(b, x, skip):
    y = b.conv2d(_dequantized(b, x, 0), _integer_weights(b, 16, 16, 1, 1))
    y = _requantized(b, y, 128, "uint8") + _dequantized(b, skip, 0)
    return b.quantize_linear(y, *_steps(b, 1 / 105, 0, "uint8"))


_SMALL = _bytes(1, 16, 6, 6) // 8
case("a rounding before a residual sum", _residual_layer, x=_SMALL, skip=_SMALL)
case("two small quantized layers", _two_small_layers, x=_bytes(2, 16) // 4 + 96)
case("a small gated block", _gated_block, x=normal(5, 33))
case(
    "a quantized tensor of rank 3 that is summed",
    lambda b, x: b.reduce_sum(_layer(b, x), axes=[1, 2]),
    x=_bytes(3, 32, 16),
)
case(
    "a quantized tensor that is padded along one axis",
    lambda b, x, y: [
        _layer(b, x),
        _requantized(b, b.pad(_dequantized(b, y, 0), [0] * 4, [0, 2, 0, 0], value=-0.4), 0, "int8"),
    ],
    x=_bytes(3, 4, 16),
    y=_bytes(2, 3, 4, 5).view(np.int8),
)
case(
    "a quantized 1x1 filter that strides over a lone column",
    lambda b, x: b.conv2d(
        _dequantized(b, x),
        _by_channel(b, 1, 1, 17, 17),
        strides=[2, 2],
        input_layout="nhwc",
        filter_layout="hwio",
    ),
    x=_bytes(1, 4, 1, 17),
)


@pytest.fixture(scope="module", params=BACKENDS)
def context(request):
    with context_on(request.param, threads=1, fallback=False) as context:
        yield context


def test_each_gives_the_right_value(context):
    wrong = []
    for name, (model, inputs) in CASES.items():
        try:
            actual = context.compute(context.compile(model), inputs)
            assert_close(actual, on_reference(model, inputs))
        except AssertionError:
            wrong.append(name)
    assert wrong == []


@pytest.mark.parametrize("is_pooled", [False, True])
def test_a_free_image_is_quantized_apart_from_its_convolution(context, is_pooled):
    b = GraphBuilder()
    x = _dequantized(b, b.input("x", ["batch", 8, "height", 16], "int8"), zero=0)
    y = b.conv2d(x, _integer_weights(b, 8, 8, 3, 3))
    real = b.max_pool2d(y, window_dimensions=[2, 2]) if is_pooled else y
    outputs = {"steps": b.quantize_linear(real, *_steps(b, 1 / 7, 4, "int8"))}
    model = b.model(outputs if is_pooled else outputs | {"other": y + 0.3})
    inputs = {"x": _bytes(3, 8, 15, 16).view(np.int8)}
    expected = on_reference(model.bind({"x": (3, 8, 15, 16)}), inputs)
    assert_close(context.compute(context.compile(model), inputs), expected)


@pytest.mark.parametrize("method", ["max_pool2d", "average_pool2d"])
def test_a_quantized_pool_of_padding_alone_gives_zero(method):
    b = GraphBuilder()
    x = _dequantized(b, b.input("x", [1, 1, 1, "width"], "uint8"))
    y = getattr(b, method)(x, window_dimensions=[2, 2], padding=[1] * 4)
    context = context_on("cpu")
    graph = context.compile(b.model({"y": y}))
    assert context.compute(graph, {"x": _bytes(1, 1, 1, 0)})["y"].tolist() == [[[[0], [0]]]]


def test_a_sample_gives_no_input_of_a_stage_a_negative_size():
    sizing = Sizing({"x": Descriptor((Dim("n") - 2,), "float32")}, {}, names=["n"])
    assert sizing.sample(smallest=True) == {"n": 2}
