"""The repairs that a GPU gets, computed on the CPU."""

from dataclasses import replace

import pytest
from engine_accuracy import (  # noqa: F401
    test_a_deep_gemm,
    test_nan_passes_through_extremes,
    test_nan_that_comes_of_an_overflow_is_kept,
    test_padding_under_a_filter_of_nan_gives_nan,
)

import webnn
from webnn_openvino._backend import OpenVinoBackend


class CpuAsGpu(OpenVinoBackend):
    def open(self, device, options):
        return super().open(replace(device, type="gpu"), options)


@pytest.fixture
def context():
    options = {"device": "openvino:CPU", "fallback": False, "cache": False}
    with webnn.create_context(backend=CpuAsGpu(), **options) as context:
        yield context
