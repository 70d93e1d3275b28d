"""DirectML's own rules, on ONNX Runtime's CPU provider. It also runs what Wine cannot."""

import numpy as np
import pytest
from graphs import assert_close, cases_by_operator, model_of, normal, on_reference

import webnn
from webnn.backend import Backend, Device, DeviceLost, OpenDevice, Subgraph
from webnn.testing import run_case
from webnn_dml._float16 import in_float32
from webnn_dml._lowering import check, with_unread_outputs
from webnn_dml._mending import compile_mended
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
        return compile_mended(in_float32(subgraph), self.session)

    def session(self, subgraph, dialect):
        options, subgraph = runtime.session_options(threads=1), with_unread_outputs(subgraph)
        return runtime.Session(subgraph, "CPUExecutionProvider", {}, options, dialect)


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


def first_operators(function, x):
    """Those of the graph that serves usual numbers."""
    model, compiled = model_of(function, x=x), []

    def session(subgraph, dialect):
        compiled.append([node.operator.name for node in subgraph.nodes])
        return Rehearsal().session(subgraph, dialect)

    ports = (tuple(side.values()) for side in (model.input_values, model.output_values))
    compile_mended(Subgraph(*ports, tuple(model.nodes)), session)
    (operators,) = compiled
    return operators


@pytest.mark.parametrize(("activation", "kernel"), [("gelu", "gelu"), ("relu", "elu")])
def test_a_feed_forward_layer_gains_no_nodes(activation, kernel):
    def layer(b, x):
        hidden = x @ b.constant(normal(4, 8)) + b.constant(normal(8))
        return getattr(b, activation)(hidden) @ b.constant(normal(8, 4))

    assert first_operators(layer, normal(3, 4)) == ["matmul", "add", kernel, "matmul"]


def test_a_convolutional_network_gains_only_a_watch_on_its_input():
    def network(b, x):
        for _ in range(2):
            x = b.relu(b.conv2d(x, b.constant(normal(3, 3, 1, 1))))
        return b.max_pool2d(x)

    layers = ["conv2d", "relu", "conv2d", "relu", "max_pool2d"]
    assert first_operators(network, normal(1, 3, 4, 4)) == ["reduce_l2", *layers, "concat"]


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
