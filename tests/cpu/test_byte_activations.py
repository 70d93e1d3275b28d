"""Quantized networks stay in bytes between kernels, and their sums are exact."""

import numpy as np
import pytest

import webnn
from webnn import ops
from webnn.compiler import plan


def steps(b, scale, zero, data_type, rank=4):
    shape = [1] * rank
    return b.constant(np.full(shape, scale, "f4")), b.constant(np.full(shape, zero), data_type)


def run(model, inputs, backend="cpu", **options):
    with webnn.create_context(backend=backend, fallback=False, **options) as context:
        return context.compute(context.compile(model, simplify=backend != "reference"), inputs)


@pytest.fixture
def launches(monkeypatch):
    """For each launch that is planned, the data types of its temporaries."""
    seen, plan_arena = [], plan.plan_arena

    def noting(uses, *others):
        seen[:] = ({each.data_type for each in step if each.is_temporary} for step in uses)
        return plan_arena(uses, *others)

    run(*residual_block("uint8"))  # the CPU's self-test plans graphs of its own
    monkeypatch.setattr(plan, "plan_arena", noting)
    return seen


class Layers:
    """Scales are powers of two, so that every engine gives the same result."""

    def __init__(self, data_type):
        self.b, self.type, self.random = webnn.GraphBuilder(), data_type, np.random.default_rng(0)
        self.lowest = np.iinfo(data_type).min
        image = self.random.integers(0, 256, (1, 9, 10, 64)) + self.lowest
        self.inputs = {"x": image.astype(data_type)}
        x = self.b.input("x", image.shape, data_type)
        self.x = self.b.dequantize_linear(x, *self.steps(2**-5, 121))

    def steps(self, scale, zero):
        return steps(self.b, scale, zero + self.lowest, self.type)

    def rounded(self, x, scale=2**-4, zero=101):
        own = self.steps(scale, zero)
        return self.b.dequantize_linear(self.b.quantize_linear(x, *own), *own)

    def convolved(self, x, taps=1, groups=1):
        b, channels = self.b, x.shape[3] // groups
        weights = b.constant(self.random.integers(-128, 128, (64, channels, taps, taps)), "int8")
        filter = b.dequantize_linear(weights, *steps(b, 2**-9, 0, "int8"))
        bias = b.constant(self.random.integers(-64, 64, 64), "int32")
        bias = b.dequantize_linear(bias, *steps(b, 2**-6, 0, "int32", 1))
        options = {"padding": [taps // 2] * 4, "groups": groups, "input_layout": "nhwc"}
        return b.conv2d(x, filter, bias=bias, **options)

    def model(self, y):
        return self.b.model({"y": self.b.quantize_linear(y, *self.steps(2**-3, 77))}), self.inputs


def residual_block(data_type):
    n = Layers(data_type)
    x = n.rounded(n.b.relu(n.convolved(n.x)))
    y = n.rounded(n.b.clamp(n.convolved(x, 3, 64), min_value=0, max_value=6))
    return n.model(n.b.relu(n.rounded(n.convolved(y)) + x))


def branches(data_type):
    n = Layers(data_type)
    x = n.rounded(n.convolved(n.x))
    gated = n.rounded(x * n.rounded(n.b.sigmoid(x), 2**-8, 0))
    pooled = n.b.max_pool2d(x, window_dimensions=[3, 3], padding=[1] * 4, layout="nhwc")
    joined = n.rounded(n.b.concat([gated, pooled], 3), 2**-3)
    larger = n.b.resample2d(joined, scales=[2, 2], axes=[1, 2])
    y = n.rounded(n.convolved(n.rounded(n.b.pad(larger, [0, 1, 1, 0], [0, 1, 1, 0]), 2**-3)))
    y = n.rounded(n.b.average_pool2d(y, window_dimensions=[2, 2], strides=[5, 3], layout="nhwc"))
    means = n.b.reduce_mean(y, axes=[1], keep_dimensions=True)
    return n.model(y * n.rounded(means))


@pytest.mark.parametrize("data_type", ["uint8", "int8"])
@pytest.mark.parametrize("network", [residual_block, branches])
def test_only_bytes_are_stored(network, data_type, launches):
    model, inputs = network(data_type)
    expected = run(model, inputs, "reference")["y"]
    assert len(np.unique(expected)) > 10
    np.testing.assert_array_equal(run(model, inputs)["y"], expected)
    assert set().union(*launches) <= {"uint8", "int16"}  # some dots read widened bytes


def test_a_block_takes_a_kernel_for_each_convolution_and_one_for_the_sign():
    model, inputs = residual_block("int8")
    with webnn.create_context(backend="cpu") as context:
        names = [each.kernel.split()[:2] for each in context.compile(model)._profile(inputs)]
    kinds = [name[-1] if name[0] == "int8" else name[0] for name in names if name[0] != "copy"]
    assert kinds == ["map", "matmul", "depthwise", "matmul"]


@pytest.mark.parametrize(("weight", "zero"), [(np.int8(-128), 0), (np.uint8(0), 255)])
def test_depthwise_sums_of_the_largest_products_are_exact(weight, zero):
    b = webnn.GraphBuilder()
    x, filter = b.input("x", [1, 19, 11, 12], "uint8"), b.constant(np.full((19, 1, 11, 11), weight))
    zeros = b.constant(np.full([1] * 4, zero, weight.dtype))
    y = ops.quantized_conv2d(b, x, filter, None, None, None, zeros, groups=19)
    sums = run(b.model({"y": y}), {"x": np.full(x.shape, 255, np.uint8)})["y"]
    assert (sums == 121 * 255 * (int(weight) - zero)).all()


def test_a_large_zero_point_correction_loses_no_digit():
    b = webnn.GraphBuilder()
    x = b.dequantize_linear(b.input("x", [1, 4097], "uint8"), *steps(b, 1, 255, "uint8", 2))
    weights = b.constant(np.repeat([[1], [127]], [1, 4096], 0), "int8")
    y = x @ b.dequantize_linear(weights, *steps(b, 1, 0, "int8", 2))
    given = np.full((1, 4097), 255, np.uint8)
    given[0, 0] = 252
    model = b.model({"y": b.quantize_linear(y, *steps(b, 1, 0, "int8", 2))})
    assert run(model, {"x": given})["y"].item() == -3


def test_floats_from_outside_are_divided_as_the_specification_says():
    b, scale = webnn.GraphBuilder(), np.float32(0.3)
    halves = np.append((np.arange(-140, 140, dtype=np.float32) + 0.5) * scale, np.float32("nan"))
    y = b.quantize_linear(b.input("x", halves.shape), *steps(b, scale, 3, "int8", 1))
    expected = np.nan_to_num(np.clip(np.rint(halves / scale) + 3, -128, 127), nan=-128)
    np.testing.assert_array_equal(run(b.model({"y": y}), {"x": halves})["y"], expected)


def test_exact_precision_computes_node_by_node():
    b, (first, second) = webnn.GraphBuilder(), np.float32([0.3, 0.2])
    x = b.dequantize_linear(b.input("x", [256], "uint8"), *steps(b, first, 0, "uint8", 1))
    model = b.model({"y": b.quantize_linear(x, *steps(b, second, 0, "uint8", 1))})
    given = np.arange(256, dtype=np.uint8)
    expected = np.minimum(np.rint(given * first / second), 255)
    np.testing.assert_array_equal(run(model, {"x": given}, precision="exact")["y"], expected)


def test_a_window_in_the_padding_gives_a_real_zero():
    n = Layers("uint8")
    options = {"window_dimensions": [2, 2], "padding": [2, 0, 0, 3], "layout": "nhwc"}
    model, inputs = n.model(n.b.max_pool2d(n.x, **options) + n.b.average_pool2d(n.x, **options))
    np.testing.assert_array_equal(run(model, inputs)["y"], run(model, inputs, "reference")["y"])


@pytest.mark.parametrize("data_type", ["uint8", "int8"])
def test_a_mean_of_so_many_bytes_that_threads_share_it(data_type):
    b, shape = webnn.GraphBuilder(), (1, 3, 256, 256)
    x = b.dequantize_linear(b.input("x", shape, data_type), *steps(b, 0.5, 3, data_type))
    means = run(b.model({"y": b.average_pool2d(x)}), {"x": np.full(shape, 103, data_type)})["y"]
    assert means.ravel().tolist() == [50] * 3
