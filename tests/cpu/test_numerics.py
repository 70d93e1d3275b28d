import os

import pytest
from special_numbers import CHECKS

import webnn
from webnn.testing import generated_cases, run_cases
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
