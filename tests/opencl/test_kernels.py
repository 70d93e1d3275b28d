"""Both families of kernels against the reference, at sizes around their tiles.

`make test-oclgrind` runs this file in a simulator that reports races and stray accesses.
"""

import os

import kernel_cases
import numpy as np
import pytest
from free_kernel_cases import FREE_CASES, calls_of
from graphs import model_of, normal
from kernel_cases import FAMILIES, assert_as_the_reference, kernel_case, large_product, tile_case
from opencl_devices import AS_CPU, AS_GPU, backend_as, context_as, traits_as

import webnn
from webnn import ops
from webnn.compiler import Variant, microkernels
from webnn.testing import generated_cases, run_cases
from webnn_opencl._device import OpenClDevice

FULL = os.environ.get("WEBNN_TEST_FULL") == "1"
KINDS = {"cpu": AS_CPU, "gpu": AS_GPU}
TILES = [(kind, tile) for kind in KINDS for tile in microkernels(traits_as(**KINDS[kind]).hardware)]
SAMPLE = [pair for n, pair in enumerate(TILES) if FULL or pair[0] == "gpu" or n % 9 == 0]


def check(context, model, inputs):
    graph = context.compile(model, simplify=False)
    assert_as_the_reference(model, inputs, context.compute(graph, inputs))


@pytest.mark.parametrize("seed", range(4 if FULL else 1))
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("family", [each for each in FAMILIES if FULL or each is not large_product])
def test_each_kind_of_step(family, kind, seed):
    model, inputs = kernel_case(family, 2 * seed + (kind == "gpu"), 6 if FULL else 2)
    check(context_as(**KINDS[kind]), model, inputs)


@pytest.mark.one_in(3)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("case", FREE_CASES)
def test_one_compile_serves_every_size(case, kind, monkeypatch):
    context = context_as(**KINDS[kind])
    model, calls = calls_of(case, *(() if FULL else (5, 3000)))
    graph = context.compile(model)
    monkeypatch.setattr(OpenClDevice, "compile", None)
    for inputs in calls:
        assert_as_the_reference(model, inputs, context.compute(graph, inputs))


@pytest.mark.parametrize(("kind", "tile"), SAMPLE, ids=str)
def test_each_tile_below_at_and_above_its_size(kind, tile):
    model, inputs = tile_case(tile, traits_as(**KINDS[kind]).lanes, FULL)
    check(context_as(tile, lambda *_: Variant(tile), **KINDS[kind]), model, inputs)


def test_operators_in_the_kernels_for_gpus():
    """With the division and square root of a device that does not round them exactly."""
    sample = 1500 if FULL else 60
    report = run_cases(backend_as(**AS_GPU), generated_cases(), sample=sample, batch=30)
    assert [each for each in report.results if each.outcome in ("failed", "fallback")] == []


@pytest.mark.parametrize("family", ["attention", "block_product", "scaled_product", "convolution"])
def test_every_variant_that_a_gpu_may_choose_gives_the_same_bits(family):
    model, inputs = kernel_case(getattr(kernel_cases, family), 3, 4 if FULL else 2)
    results, counts = [], [1]

    def of_rank(key, variants, step):
        rivals = [each for each in variants if each.splits == variants[0].splits]
        counts.append(len(rivals))
        return rivals[min(len(results), len(rivals) - 1)]

    while len(results) < min(max(counts), 8 if FULL else 4):
        context = context_as(None, of_rank, **AS_GPU)
        results.append(context.compute(context.compile(model, simplify=False), inputs))
        np.testing.assert_equal(results[-1], results[0])
    assert len(results) > 1
    assert_as_the_reference(model, inputs, results[0])


def test_split_products():
    chosen = []

    def most_split(key, variants, step):
        chosen.append(max(variants, key=lambda each: each.splits))
        return chosen[-1]

    def products(b, x, image):
        filter = b.constant(normal(8, 32, 3, 3))
        return [b.relu(x @ b.constant(normal(256, 10))), b.conv2d(image, filter, padding=[1] * 4)]

    inputs = {"x": normal(2, 3, 256), "image": normal(1, 32, 4, 5)}
    check(context_as(None, most_split, **AS_GPU), model_of(products, **inputs), inputs)
    assert [each.splits for each in chosen] == [8, 8]


@pytest.mark.parametrize("kind", KINDS)
def test_long_sums_keep_their_digits(kind):
    inputs = {"x": np.full((1 << 16, 2), 0.1, np.float32)}
    model = model_of(lambda b, x: [b.reduce_l2(x), b.reduce_mean(x, axes=[0])], **inputs)
    context = context_as(**KINDS[kind])
    results = context.compute(context.compile(model), inputs)
    np.testing.assert_allclose(results["y"], 0.1 * 2**8.5, rtol=5e-6)
    np.testing.assert_allclose(results["z"], 0.1, rtol=5e-6)


def test_a_gpu_reaches_the_last_word_of_a_large_vocabulary():
    b, words = webnn.GraphBuilder(), 1 << 18  # the square of its number of panels is 2**32
    weights, scales = b.constant(np.ones((8, words), int), "int4"), b.constant(np.ones((1, words)))
    y = ops.quantized_matmul(b, b.input("x", [1, 8]), weights, None, None, scales)
    context = context_as(**AS_GPU)
    results = context.compute(context.compile(b.model({"y": y})), {"x": np.ones((1, 8), "f")})
    assert (results["y"] == 8).all()


def test_a_small_device_keeps_within_its_limits():
    def network(b, x):
        y = b.softmax(x @ b.constant(normal(20, 20)), 1)
        return b.reduce_sum(b.softmax(y @ b.transpose(y), 0), axes=[1])

    limits = {"group": 16, "local_bytes": 2048, "largest_buffer": 1600}
    inputs = {"x": normal(20, 20)}
    assert all(
        getattr(tile, "items", 1) <= 16
        for tile in microkernels(traits_as(**AS_GPU | limits).hardware)
    )
    check(context_as(**AS_GPU | limits), model_of(network, **inputs), inputs)


@pytest.mark.parametrize(
    ("shape", "features", "padding", "dtype"),
    [
        ((1, 14, 15, 32), 33, [1, 1, 1, 1], np.float32),
        ((3, 7, 9, 55), 48, [0, 2, 3, 0], np.float32),
        ((1, 16, 16, 32), 32, [1, 1, 1, 1], np.float16),
        ((1, 8, 8, 96), 96, [1, 1, 1, 1], np.float32),
    ],
)
def test_winograd_with_tiles_over_the_edge(shape, features, padding, dtype):
    def network(b, x):
        filter = b.constant((normal(features, shape[3], 3, 3) / 16).astype(dtype))
        y = b.conv2d(x, filter, padding=padding, input_layout="nhwc")
        return b.relu(y + b.constant(normal(*y.shape).astype(dtype)))

    inputs = {"x": normal(*shape).astype(dtype)}
    model, context = model_of(network, **inputs), context_as(**AS_CPU)
    graph = context.compile(model)
    assert_as_the_reference(model, inputs, context.compute(graph, inputs))
    assert any("winograd" in each.kernel for each in graph._profile(inputs))
