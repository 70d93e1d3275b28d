import numpy as np
import pytest
from graphs import model_of, normal, on_reference
from present_backends import context_on

from webnn.testing import relative_error


@pytest.mark.parametrize("backend", ["cpu", "opencl"])
def test_winograd_keeps_its_digits_and_exact_precision_keeps_a_nan_to_its_window(backend):
    x = normal(1, 64, 28, 28)
    model = model_of(lambda b, x: b.conv2d(x, b.constant(normal(64, 64, 3, 3))), x=x)

    def run(precision):
        context = context_on(backend, precision=precision)
        return context.compute(context.compile(model), {"x": x})["y"]

    assert not np.array_equal(run("default"), run("exact"))
    assert relative_error(run("default"), on_reference(model, {"x": x})["y"]) < 1e-5
    x[0, 0, 10, 10] = np.nan
    assert np.isnan(run("exact")[0, 0]).sum() == 9
    assert np.isnan(run("default")[0, :, 8:11, 8:11]).all()
