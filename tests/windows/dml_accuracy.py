"""Long sums, tails and NaN on real DirectML. `.ci/windows` runs these on the newer vkd3d."""

import numpy as np
import pytest
from engine_accuracy import *  # noqa: F403
from engine_accuracy import _TAILS, computed
from graphs import assert_close, model_of, normal, on_reference

import webnn
from webnn.backend import buffer_of


@pytest.fixture(scope="module")
def context():
    with webnn.create_context(backend="dml", fallback=False) as opened:
        yield opened


# These two replace shared tests that ask for denormals, which Direct3D flushes to 0.
@pytest.mark.parametrize("name", _TAILS)
def test_activations_keep_their_tails(context, name):
    small = np.geomspace(1e-36, 1, 500)
    x = np.float32([*small, *-small, *np.linspace(-80, 80, 500), *np.linspace(-12, 6, 1000)])
    actual, _ = computed(context, lambda b, x: getattr(b, name)(x), x=x)
    expected = [_TAILS[name](each) for each in x.tolist()]
    np.testing.assert_allclose(actual["y"], expected, rtol=1e-5, atol=1e-37)


def test_softmax_over_wide_gaps(context):
    x = np.float32([0, -3, -60, -80, -3e38]) + np.float32([[0], [1024], [-95]])
    actual, expected = computed(context, lambda b, x: b.softmax(x, 1), x=x)
    np.testing.assert_allclose(actual["y"], expected["y"], rtol=1e-5)


def test_nan_passes_through_activations(context):
    def activations(b, x):
        names = (*_TAILS, "hard_sigmoid", "leaky_relu", "softsign")
        return {name: getattr(b, name)(x) for name in names}

    assert_close(*computed(context, activations, x=np.float32([np.nan, -1, 2])))


def test_nan_passes_through_a_feed_forward_layer(context):
    def layer(b, x):
        hidden = b.relu(x @ b.constant(np.ones((1, 3), np.float32)) + b.constant(normal(3)))
        return hidden @ b.constant(abs(normal(3, 5)))

    x = np.float32([[np.nan], [-np.inf], [np.inf], [-9], [2]])
    assert_close(*computed(context, layer, x=x))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_nan_is_found_in_a_tensor_on_the_adapter(context, dtype):
    def network(b, x):
        x = b.conv2d(x, b.constant(normal(3, 3, 3, 3, dtype=dtype)))
        return b.relu(x) * b.hard_sigmoid(x)

    clean = normal(1, 3, 7, 7, dtype=dtype)
    spoiled = clean.copy()
    spoiled[0, 1, 1, 1] = np.nan
    model = model_of(network, x=clean)
    negate, graph = context.compile(model_of(lambda b, x: -x, x=clean)), context.compile(model)
    source, middle = (context.create_tensor(clean.shape, dtype, writable=True) for _ in range(2))
    result = context.create_tensor([1, 3, 5, 5], dtype, readable=True)
    for x in (clean, spoiled, clean):
        context.write_tensor(source, -x)
        context.dispatch(negate, {"x": source}, {"y": middle})
        context.dispatch(graph, {"x": middle}, {"y": result})
        assert_close({"y": context.read_tensor(result)}, on_reference(model, {"x": x}))
        assert buffer_of(result).content.value.device_name() == "dml"
