"""A model with free dimensions is rewritten as it is with fixed ones."""

import math

import numpy as np
import pytest
from graphs import assert_close, assert_valid, normal, on_reference, operators

import webnn
from webnn import ops
from webnn._passes import Preferences, simplified

KEEPS_ALL = Preferences(frozenset(ops.EXTENSIONS.values()))
LAST = {"axes": [3], "keep_dimensions": True}


def convolution_and_normalization(b, x):
    filter, mean = b.constant(normal(3, 4, 3, 3)), b.constant(normal(3))
    y = b.conv2d(b.pad(x, [0, 0, 1, 1], [0, 0, 1, 1]), filter, strides=[2, 2])
    return b.batch_normalization(y, mean, b.constant(abs(normal(3)) + 1))


def gelu(b, x):
    return x * (b.erf(x / math.sqrt(2)) + 1) * 0.5


def layer_normalization(b, x):
    x = x - b.reduce_mean(x, **LAST)
    return x / b.sqrt(b.reduce_mean(x * x, **LAST) + 1e-3) * b.constant(normal(8))


def rms_normalization(b, x):
    return x / b.sqrt(b.reduce_mean(x * x, **LAST) + 1e-3) * b.constant(normal(8))


def rotary_embedding(b, x):
    tokens = x.shape[2]
    positions = b.reshape(b.cast(b.range(0, tokens), "float32"), [tokens, 1])
    angles = b.concat([positions * b.constant(normal(4))] * 2, 1)
    first, second = (b.slice(x, [0, 0, 0, start], [*x.shape[:3], 4]) for start in (0, 4))
    return x * b.cos(angles) + b.concat([-second, first], 3) * b.sin(angles)


def attention(b, x, keys=None, mask=lambda scores: scores):
    keys = keys or -x
    scores = x @ b.transpose(keys, permutation=[0, 1, 3, 2]) * 0.3
    return b.softmax(mask(scores), 3) @ keys


def masked_attention(b, x):
    tokens = x.shape[2]
    ones = b.expand(b.constant(1, "uint8"), [tokens, tokens])
    visible = b.triangular(ones, upper=False)
    return attention(b, x, mask=lambda scores: b.where(visible, scores, -math.inf))


def grouped_attention(b, x):
    batch, _, tokens, width = x.shape
    keys = b.reshape(b.split(x, 2, axis=1)[0], [batch, 2, 1, tokens, width])
    return attention(b, x, b.reshape(b.expand(keys, [batch, 2, 2, tokens, width]), x.shape))


def _steps(b, rank):
    return b.constant(np.full([1] * rank, 0.25, "float32")), b.constant(np.ones([1] * rank, "int8"))


def _between_quantizations(b, x, product, *shape):
    stored = b.constant((normal(*shape) * 2).astype("int8"))
    weights = b.dequantize_linear(stored, *_steps(b, len(shape)))
    x = b.dequantize_linear(b.quantize_linear(x, *_steps(b, 4)), *_steps(b, 4))
    return b.quantize_linear(product(x, weights), *_steps(b, 4))


def quantized_matmul(b, x):
    return _between_quantizations(b, x, b.matmul, 8, 3)


def quantized_conv2d(b, x):
    return _between_quantizations(b, x, b.conv2d, 3, 4, 1, 3)


def moves_that_cancel(b, x):
    batch, heads, tokens, width = x.shape
    flat = b.reshape(b.transpose(b.transpose(x)), [batch * heads, tokens * width])
    return b.relu(b.reshape(flat, x.shape))


@pytest.mark.parametrize(
    ("function", "last"),
    [
        (convolution_and_normalization, ["conv2d"]),
        (gelu, ["gelu"]),
        (layer_normalization, ["layer_normalization"]),
        (rms_normalization, ["rms_normalization"]),
        (rotary_embedding, ["rotary_embedding"]),
        (attention, ["neg", "attention"]),
        (masked_attention, ["attention"]),
        (grouped_attention, ["split", "attention"]),
        (quantized_matmul, ["quantize_linear", "quantized_matmul"]),
        (quantized_conv2d, ["quantize_linear", "quantized_conv2d"]),
        (moves_that_cancel, ["relu"]),
    ],
)
def test_the_fusion_is_kept(function, last):
    b = webnn.GraphBuilder()
    original = b.model({"y": function(b, b.input("x", ["batch", 4, "tokens", 8]))})
    model = simplified(original, KEEPS_ALL)
    assert_valid(model)
    for shape in (2, 4, 5, 8), (1, 4, 1, 8):
        bound, inputs = original.bind({"x": shape}), {"x": normal(*shape)}
        assert_close(on_reference(model, inputs), on_reference(bound, inputs))
    fixed = operators(simplified(original.bind({"x": (2, 4, 5, 8)}), KEEPS_ALL))
    assert operators(model)[-len(last) :] == last == fixed[-len(last) :]
    if function not in (rotary_embedding, masked_attention):  # their tables are no constants
        assert operators(model) == fixed


def one_memory_for_all_queries(b, x):
    return attention(b, x, b.constant(normal(1, 4, 5, 8)))


def one_query_for_all_keys(b, x):
    return attention(b, b.constant(normal(1, 4, 5, 8)), x)


def one_head_of_queries(b, x):
    keys = b.transpose(x, permutation=[1, 0, 2, 3])
    return attention(b, b.constant(normal(4, 1, 5, 8)), keys)


def _rotated(b, x, cos, sin):
    first, second = b.split(x, 2, axis=3)
    return b.concat([first * cos - second * sin, second * cos + first * sin], 3)


def one_input_for_all_angles(b, x):
    return _rotated(b, x[:1], *b.split(x, 2, axis=3))


def one_sine_for_all_cosines(b, x):
    return _rotated(b, x, b.cos(x[..., :4]), b.constant(normal(1, 4, 5, 4)))


def one_product_for_all_biases(b, x):
    return _between_quantizations(b, x[:1], lambda rows, weights: rows @ weights + x, 8, 8)


def a_zero_point_for_each_batch(b, x):
    integers, scale, _ = ops.dynamic_quantize(b, x)
    weights = b.constant((normal(8, 3) * 2).astype("int8"))
    sums = ops.quantized_matmul(b, integers, weights, a_zero_point=integers[:, :1, :1, :1])
    return b.cast(sums, "float32") * (scale * 0.5)


@pytest.mark.parametrize(
    "function",
    [
        one_memory_for_all_queries,
        one_query_for_all_keys,
        one_head_of_queries,
        one_input_for_all_angles,
        one_sine_for_all_cosines,
        one_product_for_all_biases,
        a_zero_point_for_each_batch,
    ],
)
def test_a_fusion_does_not_take_a_free_size_for_1(function):
    b = webnn.GraphBuilder()
    x = b.input("x", [webnn.Dim("others") + 1, 4, 5, 8])
    original, inputs = b.model({"y": function(b, x)}), {"x": normal(3, 4, 5, 8)}
    model = simplified(original, KEEPS_ALL)
    assert_valid(model)
    assert_close(on_reference(model, inputs), on_reference(original, inputs))


def test_a_split_stays_if_only_its_first_part_is_the_whole():
    b = webnn.GraphBuilder()
    x, none = b.input("x", ["all"]), b.input("none", ["none"])
    whole, rest = b.split(x, [*x.shape, *none.shape])
    model = simplified(b.model({"whole": -whole, "rest": rest + none}))
    results = on_reference(model, {"x": [1, 2], "none": []})
    assert (results["whole"].tolist(), results["rest"].tolist()) == ([-1, -2], [])
