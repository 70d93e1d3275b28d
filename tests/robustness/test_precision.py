import numpy as np
import pytest
from graphs import model_of, normal, on_reference
from present_backends import context_on

import webnn
from webnn.testing import relative_error


@pytest.mark.parametrize("backend", ["cpu", "opencl"])
def test_winograd_keeps_its_digits_and_a_nan_to_its_window(backend):
    x = normal(1, 64, 28, 28)
    model = model_of(lambda b, x: b.conv2d(x, b.constant(normal(64, 64, 3, 3))), x=x)

    def run(precision):
        context = context_on(backend, precision=precision)
        return context.compute(context.compile(model), {"x": x})["y"]

    assert not np.array_equal(run("default"), run("exact"))
    assert relative_error(run("default"), on_reference(model, {"x": x})["y"]) < 1e-5
    x[0, 0, 10, 10] = np.nan
    expected = on_reference(model, {"x": x})["y"]
    assert np.isnan(expected).sum() == 64 * 9
    for precision in "default", "exact":
        np.testing.assert_array_equal(np.isnan(run(precision)), np.isnan(expected))


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_toom_cook_keeps_an_infinity_to_the_windows_of_a_strided_filter(layout):
    random, b = np.random.default_rng(0), webnn.GraphBuilder()
    x = random.normal(size=(1, 3, 40, 40)).astype(np.float32)
    x[0, 1, 20, 9], x[0, 2, 4, 30] = np.inf, np.nan
    x = x if layout == "nchw" else x.transpose(0, 2, 3, 1)
    filter = b.constant(random.normal(size=(64, 3, 7, 7)) / 12, "float32")
    y = b.conv2d(
        b.input("x", x.shape), filter, strides=[2, 2], padding=[3] * 4, input_layout=layout
    )
    cpu, reference = (webnn.create_context(backend=name) for name in ("cpu", "reference"))
    graph, plain = (context.compile(b.model({"y": y})) for context in (cpu, reference))
    assert any("toom-cook" in line.kernel for line in graph._profile({"x": x}))
    results = cpu.compute(graph, {"x": x})["y"], reference.compute(plain, {"x": x})["y"]
    np.testing.assert_allclose(*results, atol=2e-5)
