"""Starting OpenVINO, and running it on the caller's arrays."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import random_weights
from graphs import assert_close, model_of, normal, on_reference
from guard_pages import computed_in_guards

from webnn._cli.vision.networks import classifier

PROGRAM = """
import sys, webnn
context = webnn.create_context(device="openvino:CPU")
b = webnn.GraphBuilder(context)
context.compute(b.build({"y": b.relu(b.input("x", [1]))}), {"x": [1]})
print([name for name in sys.modules if "telemetry" in name or "tools.ovc" in name])
"""


def test_no_telemetry_package_loads():
    # Opting out stops the report but not the import, so that even a failure here sends nothing.
    environment = os.environ | {"OPENVINO_TELEMETRY_OPTOUT": "1", "CI": "true"}
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment, text=True)
    assert printed.strip() == "[]"


@pytest.mark.parametrize("writable", [False, True])
def test_inputs_and_earlier_results_stay_unchanged(context, writable):
    def function(b, x):
        return [b.identity(x), b.cast(x, "float32"), b.relu(x)]

    inputs = [normal(4, 8, seed=seed) for seed in range(3)]
    graph = context.compile(model := model_of(function, x=inputs[0]))
    for x in inputs:
        x.flags.writeable = writable
    results = [context.compute(graph, {"x": x}) for x in inputs]
    for seed, (x, result) in enumerate(zip(inputs, results)):
        assert np.array_equal(x, normal(4, 8, seed=seed))
        assert_close(result, on_reference(model, {"x": x}))


def test_many_threads_share_a_graph(context):
    weights, inputs = normal(128, 128), [{"x": normal(64, 128, seed=n)} for n in range(64)]
    model = model_of(lambda b, x: b.tanh(x @ b.constant(weights)), **inputs[0])
    graph = context.compile(model)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda x: context.compute(graph, x), inputs))
    for x, result in zip(inputs, results):
        assert_close(result, on_reference(model, x))


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize("network", ["mobilenet_v2", "squeezenet"])
def test_a_network_runs_whole(context, network, layout):
    model = classifier(network, getattr(random_weights, network)(10), layout, size=(64, 64))
    inputs = {"image": normal(*model.inputs["image"].shape)}
    graph = context.compile(model)
    assert "in 1 partition" in graph.explain()
    assert_close(context.compute(graph, inputs), on_reference(model, inputs))


@pytest.mark.parametrize("data_type", ["int8", "uint8", "float16"])
def test_a_gather_reads_nothing_past_the_end_of_its_input(context, data_type):
    inputs = {"x": np.arange(120).reshape(2, 5, 4, 3).astype(data_type)}
    model = model_of(lambda b, x: b.resample2d(x, sizes=[4, 8], axes=[1, 2]), **inputs)
    actual = computed_in_guards(context, context.compile(model), inputs, at_end=True)
    np.testing.assert_array_equal(actual["y"], on_reference(model, inputs)["y"])
