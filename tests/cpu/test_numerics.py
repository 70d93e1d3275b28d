import os

import numpy as np
import pytest
from graphs import model_of, normal, on_reference
from special_numbers import CHECKS

import webnn
from webnn.testing import generated_cases, relative_error, run_cases
from webnn_cpu._backend import CpuBackend
from webnn_cpu._target import runnable_targets

SAMPLE = None if os.environ.get("WEBNN_TEST_FULL") == "1" else 200


@pytest.mark.parametrize("target", runnable_targets())
@pytest.mark.parametrize("check", CHECKS)
def test_special_numbers(check, target):
    check(webnn.create_context(backend=CpuBackend(runnable_targets()[target]), fallback=False))


@pytest.mark.parametrize("target", runnable_targets())
def test_generated_cases(target):
    backend = CpuBackend(runnable_targets()[target])
    report = run_cases(backend, generated_cases(), sample=SAMPLE, batch=50, cache=False)
    assert [each for each in report.results if each.outcome in ("failed", "fallback")] == []


def test_winograd_keeps_its_digits_and_exact_precision_keeps_a_nan_to_its_window():
    x = normal(1, 64, 28, 28)
    model = model_of(lambda b, x: b.conv2d(x, b.constant(normal(64, 64, 3, 3))), x=x)

    def run(precision):
        context = webnn.create_context(backend="cpu", precision=precision)
        return context.compute(context.compile(model), {"x": x})["y"]

    assert not np.array_equal(run("default"), run("exact"))
    assert relative_error(run("default"), on_reference(model, {"x": x})["y"]) < 1e-5
    x[0, 0, 10, 10] = np.nan
    assert np.isnan(run("exact")[0, 0]).sum() == 9
    assert np.isnan(run("default")[0, :, 8:11, 8:11]).all()
