"""Quantizing makes the lowest integer of NaN, as ONNX Runtime does, however the nodes are fused."""

import numpy as np
import pytest
from present_backends import BACKENDS, context_on

import webnn
from webnn.backend import value_range

ZERO_POINTS = {"uint8": 100, "int8": 5, "int4": 1, "int32": 5}


@pytest.mark.filterwarnings("ignore:.*no quantize_linear for int32")  # OpenVINO has no int64
@pytest.mark.parametrize("backend", BACKENDS)
def test_nan_becomes_the_lowest_integer(backend):
    b = webnn.GraphBuilder()

    def steps(data_type):
        return b.constant([0.5]), b.constant([ZERO_POINTS[data_type]], data_type)

    x = b.input("x", [34])
    real = b.dequantize_linear(b.input("bytes", [34], "uint8"), *steps("uint8"))
    sources = {"plain": x, "root": b.sqrt(real), "sum": (real + x) / 2, "relu": b.relu(real * x)}
    outputs = {f"plain {each}": b.quantize_linear(x, *steps(each)) for each in ("int4", "int32")}
    for each in "uint8", "int8":
        outputs |= {
            f"{name} {each}": b.quantize_linear(y, *steps(each)) for name, y in sources.items()
        }
    inputs = {"x": np.float32([np.nan, 1] * 17), "bytes": np.uint8([3, 102] * 17)}
    context = context_on(backend)
    for name, y in context.compute(context.compile(b.model(outputs)), inputs).items():
        data_type = name.split()[1]
        assert y.tolist() == [value_range(data_type)[0], ZERO_POINTS[data_type] + 2] * 17, name
