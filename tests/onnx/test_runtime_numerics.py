"""The generated cases, and values on which ONNX Runtime is wrong unless we mend the graph."""

import itertools

import numpy as np
import pytest
from graphs import assert_close, cases_by_operator, model_of, normal, on_reference
from stock_runtime import StockRuntime

import webnn
from webnn.backend import FOUR_BIT, INTEGERS
from webnn.testing import run_case


@pytest.fixture(scope="module")
def context():
    with webnn.create_context(device="onnxruntime:CPU", fallback=False, threads=1) as opened:
        yield opened


@pytest.fixture(params=["session", "file"])
def agrees(request, context, tmp_path):
    if request.param == "file":
        context = StockRuntime(tmp_path)

    def check(function, **inputs):
        model = model_of(function, **inputs)
        actual = context.compute(context.compile(model, simplify=False), inputs)
        assert_close(actual, on_reference(model, inputs))

    return check


def edges(data_type):
    limits = np.iinfo(data_type)
    near = (limits.min, limits.max, 0, 2**24, 2**31, -(2**31), 2**32, -(2**32), 2**53, 2**63)
    values = {centre + step for centre in near for step in (-2, -1, 0, 1, 3)}
    return np.array(sorted(v for v in values if limits.min <= v <= limits.max), data_type)


@pytest.mark.parametrize("operator", cases_by_operator())
def test_generated_cases_pass_without_fallback(operator, context):
    results = [run_case(context, case) for case in cases_by_operator()[operator]]
    assert [result for result in results if result.outcome == "failed"] == []


@pytest.mark.parametrize("data_type", INTEGERS)
def test_integers_are_exact_at_the_edges(data_type, agrees):
    p, q = np.meshgrid(edges(data_type), edges(data_type))
    for name in ("max", "min", "pow", "mul"):
        agrees(lambda b, p, q, name=name: getattr(b, name)(p, q), p=p, q=q)
    agrees(lambda b, p, q: p / q, p=p, q=np.where(q == 0, 1, q))
    agrees(lambda b, p: [b.pow(p, 3), b.clamp(p, min_value=1, max_value=100)], p=p)
    if data_type.startswith("int"):
        agrees(lambda b, p: [b.sign(p), b.relu(p), p / -1], p=p)
    rows = np.repeat(np.stack([p.ravel(), q.ravel()], axis=1), 5, axis=1)
    agrees(lambda b, x: [b.reduce_max(x, axes=[1]), b.reduce_min(x), b.arg_max(x, 1)], x=rows)
    if rows.itemsize > 1:
        agrees(lambda b, x: [b.reduce_sum(x, axes=[1]), b.reduce_product(x, axes=[1])], x=rows)


@pytest.mark.parametrize("data_type", INTEGERS)
def test_a_division_by_zero_leaves_the_other_quotients_right(data_type, context):
    p, q = np.meshgrid(edges(data_type), edges(data_type))
    inputs, is_defined = {"p": p, "q": q}, q != 0
    model = model_of(lambda b, p, q: [p / q, p / b.constant(inputs["q"]), p / 0], **inputs)
    actual = context.compute(context.compile(model), inputs)
    expected = on_reference(model, inputs)["y"][is_defined]
    for name in "yz":
        np.testing.assert_array_equal(actual[name][is_defined], expected, strict=True)


@pytest.mark.parametrize("data_type", ["int32", "uint32", "int64"])
def test_indices_clamp(data_type, agrees):
    pairs = np.array(list(itertools.product(edges(data_type), repeat=2)))
    agrees(lambda b, x, i: [b.gather(x, i), b.gather_nd(x, i)], x=normal(5, 4), i=pairs)


@pytest.mark.parametrize("via", INTEGERS + FOUR_BIT)
def test_a_narrowing_cast_is_kept(via, agrees):
    def chains(b, x):
        narrow = b.cast(x, via)
        truth = b.logical_not(b.cast(narrow, "uint8"))
        return [b.cast(narrow, "int64"), b.cast(narrow, "float32"), truth]

    agrees(chains, x=edges("int64"))


def test_a_cast_to_float16_rounds(agrees):
    def rounded(b, x):
        half = b.cast(x, "float16")
        return [b.equal(half, 1), b.floor(half), b.cast(half, "float32") - x]

    agrees(rounded, x=np.array([0.99999, 1.0004, 2049], np.float32))


@pytest.mark.parametrize("window", [None, [2, 2]])
def test_a_window_of_minus_infinity_keeps_it(window, agrees):
    def pools(b, x):
        sources = (x, b.clamp(x, max_value=1), b.concat([b.relu(x), x], 1))
        return [b.max_pool2d(each, window_dimensions=window) for each in sources]

    image = normal(1, 16, 4, 4)
    image[:, ::2] = -np.inf
    agrees(pools, x=image)


@pytest.mark.parametrize("pool", ["max_pool2d", "average_pool2d"])
def test_zeros_that_were_padded_take_part_in_a_pool(pool, agrees):
    def pooled(b, x):
        padded = b.pad(x, [0, 0, 1, 1], [0, 0, 1, 1])
        return getattr(b, pool)(padded, window_dimensions=[3, 3], padding=[1, 1, 1, 1])

    agrees(pooled, x=-abs(normal(1, 2, 5, 5)))


def test_prelu_of_zero_ignores_its_slope(agrees):
    slope = np.array([np.nan, np.inf, 0.5], np.float32)
    x = np.repeat(np.array([[0], [2], [-2]], np.float32), 3, axis=1)
    agrees(lambda b, x, s: [b.prelu(x, s), b.prelu(x, b.constant(slope))], x=x, s=slope)


def test_small_results_keep_their_digits(agrees):
    agrees(lambda b, x: [b.sigmoid(x), b.elu(x * 1e-7)], x=normal(9) - 20)


def test_normalizing_survives_a_large_mean(agrees):
    agrees(lambda b, x: b.layer_normalization(x), x=normal(3, 70) + 100)


def test_quantized_weights_do_not_quantize_the_activations(agrees):
    def product(b, x):
        weight = b.constant(np.random.default_rng(0).integers(-8, 8, (64, 32)), "int8")
        zero_point = b.constant(np.ones((2, 32), np.int8))
        return x @ b.dequantize_linear(weight, b.constant(abs(normal(2, 32))), zero_point)

    agrees(product, x=normal(3, 64))


def test_quantizing_twice_rounds_twice(agrees):
    def twice(b, x):
        for step in (0.5, 0.03):
            parameters = b.constant([step]), b.constant([0], "int8")
            x = b.dequantize_linear(b.quantize_linear(x, *parameters), *parameters)
        return x

    agrees(twice, x=normal(50))


@pytest.mark.parametrize("data_type", ["int4", "int8"])
@pytest.mark.parametrize("blocks", [(1, 1), (1, 32), (2, 32)])
def test_one_quantized_factor_does_not_quantize_the_other(data_type, blocks, agrees):
    def products(b, x):
        weight = b.constant(np.random.default_rng(0).integers(-8, 8, (64, 32)), data_type)
        zero_point = b.constant(np.zeros(blocks, np.int8), data_type)
        weight = b.dequantize_linear(weight, b.constant(abs(normal(*blocks))), zero_point)
        step = b.constant([[0.05]]), b.constant([[128]], "uint8")
        rounded = b.dequantize_linear(b.quantize_linear(x, *step), *step)
        result = b.quantize_linear(b.gemm(rounded, b.constant(normal(64, 32) / 8)), *step)
        return [x @ weight, result]

    agrees(products, x=normal(3, 64))


def test_a_batch_normalization_survives_a_large_mean(agrees):
    mean, variance = np.float32([1e4, -3e4]), np.float32([0.3, 0.7])
    x = normal(5, 2) + mean
    agrees(lambda b, x: b.batch_normalization(x, b.constant(mean), b.constant(variance)), x=x)


def test_a_gru_keeps_nan(agrees):
    def run(b, x):
        weights = (b.constant(normal(1, 12, size)) for size in (3, 4))
        return b.gru(x, *weights, 3, 4, return_sequence=True)

    x = normal(3, 2, 3)
    x[1, 0, 2] = np.nan
    agrees(run, x=x)
