"""DirectML's own rules, on ONNX Runtime's CPU provider. It also runs what Wine cannot."""

import numpy as np
import pytest
from graphs import assert_close, cases_by_operator, model_of, normal, on_reference

import webnn
from webnn.backend import Backend, Device, DeviceLost, OpenDevice
from webnn.testing import run_case
from webnn_dml._float16 import in_float32
from webnn_dml._lowering import DIALECT, check, with_unread_outputs
from webnn_dml._session import using_directml
from webnn_onnx import runtime


class Rehearsal(Backend, OpenDevice):
    name, api_version = "rehearsal", 1
    check = staticmethod(check)

    def devices(self):
        return [Device(self.name, self.name, "cpu", "")]

    def open(self, device, options):
        return self

    def compile(self, subgraph):
        options, subgraph = (
            runtime.session_options(threads=1),
            with_unread_outputs(in_float32(subgraph)),
        )
        return runtime.Session(subgraph, "CPUExecutionProvider", {}, options, DIALECT)


@pytest.fixture(scope="module")
def context():
    return webnn.create_context(backend=Rehearsal(), fallback=False)


def both(context, function, **inputs):
    model = model_of(function, **inputs)
    actual = context.compute(context.compile(model, simplify=False), inputs)
    return actual, on_reference(model, inputs)


@pytest.mark.parametrize(
    "operator",
    ["cast", "matmul", "log", "gelu", "reduce_mean", "scatter_nd", "dequantize_linear", "split"],
)
def test_generated_cases(context, operator):
    results = [run_case(context, case) for case in cases_by_operator()[operator]]
    assert [result for result in results if result.outcome == "failed"] == []


@pytest.mark.parametrize("shape", [(4, 5), (2, 3, 2, 4, 5), (2, 1, 2, 4, 5), (3, 1, 4, 5)])
def test_batch_axes_broadcast_before_they_merge(context, shape):
    assert_close(*both(context, lambda b, x, y: x @ y, x=normal(2, 3, 1, 3, 4), y=normal(*shape)))


def test_a_cast_to_float16_rounds_every_tie_to_even(context):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves + np.append(halves[1:], np.float32(65536))) / 2
    x = np.concatenate([halves, ties, -ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    actual, expected = both(context, lambda b, x: b.cast(x, "float16"), x=x)
    np.testing.assert_array_equal(actual["y"], expected["y"])


def test_gelu_keeps_the_digits_of_small_results(context):
    x = np.linspace(-3, 20, 1001, dtype=np.float32)
    actual, expected = both(context, lambda b, x: b.gelu(x), x=x)
    np.testing.assert_allclose(actual["y"], expected["y"], rtol=1e-5)


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("Exception(1) tid(24) 887A0006 The GPU will not respond"),
        UnicodeDecodeError("utf-8", b"tid(24) 887A0006 Le GPU ne r\xe9pond pas", 28, 29, "invalid"),
    ],
)
def test_a_loss_is_recognised_in_any_language(error):
    with pytest.raises(DeviceLost, match="DEVICE_HUNG"), using_directml():
        raise webnn.NotSupportedError("while compiling") from error
