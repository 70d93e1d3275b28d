import copy
import pickle
import sys

import numpy as np
import pytest
from fakes import FakeBackend, primitives_only
from graphs import assert_identical, assert_valid, model_of, normal, on_reference

import webnn

X = {"x": normal(2, 3)}


def layer(b, x):
    weights = b.dequantize_linear(
        b.constant([[1, -2, 3]], "int4"), b.constant([[0.5]]), b.constant([[0]], "int4")
    )
    return b.split(b.leaky_relu(x * weights, alpha=0.5, label="leak"), 2)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_model_survives_pickling(clone):
    model = model_of(layer, **X)
    twin = clone(model)
    assert_valid(twin)
    assert repr(twin.nodes) == repr(model.nodes)
    assert_identical(on_reference(twin, X), on_reference(model, X))


def test_a_model_cannot_be_changed():
    model = model_of(layer, **X)
    model.inputs.clear()
    assert model.inputs == {"x": webnn.Descriptor((2, 3), "float32")}
    for target, name in (
        (model, "nodes"),
        (model.nodes[0], "label"),
        (model.nodes[2].options, "a"),
    ):
        with pytest.raises(AttributeError):
            setattr(target, name, None)
    with pytest.raises(ValueError, match="read-only"):
        model.nodes[0].inputs[0].constant[...] = 0


def test_nothing_recurses_over_a_deep_graph(tmp_path):
    depth = 2 * sys.getrecursionlimit()

    def chain(b, x):
        for _ in range(depth // 2):
            x = b.relu(x + 1)
        return x

    webnn.save(pickle.loads(pickle.dumps(model_of(chain, x=np.int32(0)))), tmp_path / "deep.wnn")
    context = FakeBackend(check=primitives_only).context()
    graph = context.compile(webnn.load(tmp_path / "deep.wnn"))
    assert context.compute(graph, {"x": 0})["y"] == depth // 2


def test_what_lives_on_a_device_refuses_pickling(context):
    for resource in (context, context.compile(model_of(layer, **X)), context.create_tensor([1])):
        with pytest.raises(TypeError, match="lives on a device"):
            pickle.dumps(resource)
