"""Real DirectML. Sizes are odd, since Wine cannot read the shaders for multiples of four."""

import threading

import numpy as np
import onnx
import pytest
from graphs import assert_close, cases_by_operator, model_of, normal, on_reference

import webnn
from webnn.backend import buffer_of
from webnn.testing import relative_error
from webnn_dml._lowering import DIALECT, check
from webnn_onnx import runtime


@pytest.fixture
def context():
    with webnn.create_context(backend="dml", fallback=False) as context:
        yield context


def test_the_adapter_is_the_default_device():
    device = webnn.create_context().device
    assert (device.id, device.type) == ("dml:0", "gpu")
    assert device.name


def test_resnet18_matches_the_reference(context, published):
    model, inputs = published("resnet18"), {"image": normal(1, 3, 224, 224)}
    graph = context.compile(model)
    actual, expected = context.compute(graph, inputs), on_reference(model, inputs)
    error = relative_error(actual["logits"], expected["logits"])
    print(f"ResNet-18 on DirectML: relative error {error:.1e}")
    assert graph.devices == ("dml:0",)
    assert error <= 1e-4


def test_every_accepted_node_has_a_kernel():
    """By the wheel's own list, which also covers the shaders that Wine cannot read."""
    kernels = {
        (each.op_name, each.version_range[0]): each.type_constraints
        for each in runtime.library().capi._pybind_state.get_all_opkernel_def()
        if each.provider == "DmlExecutionProvider" and each.domain == ""
    }
    models = (case.make()[0] for cases in cases_by_operator().values() for case in cases[::3])
    accepted = (node for model in models for node in model.nodes if check(node) is None)
    missing = set()
    for operation in (each for node in accepted for each in runtime.operations(node, DIALECT)):
        schema = onnx.defs.get_schema(operation.op_type, DIALECT.opset)
        allowed = kernels.get((schema.name, schema.since_version))
        for formal, x in zip(schema.inputs, operation.inputs):
            name = x and f"tensor({x.data_type.replace('float32', 'float')})"
            if x and (allowed is None or name not in allowed.get(formal.type_str, [name])):
                missing.add((schema.name, x.data_type))
    assert missing == set()


@pytest.mark.parametrize("operator", ["greater", "lesser_or_equal", "max", "min"])
def test_int64_is_ordered_over_its_whole_range(context, operator):
    edges = np.array([0, 5, 2**31 - 1, 2**31 + 5, 2**32 - 9, 2**40 + 2**31, 2**40, 2**63 - 1])
    x = np.concatenate([edges, ~edges])
    inputs = {"x": x[:, None], "z": x}
    model = model_of(lambda b, x, z: getattr(b, operator)(x, z), **inputs)
    assert_close(context.compute(context.compile(model), inputs), on_reference(model, inputs))


def test_float16(context):
    inputs = {"x": normal(5, 7, dtype="float16"), "w": normal(7, 3, dtype="float16")}
    model = model_of(lambda b, x, w: b.softmax(x @ w, 1), **inputs)
    assert_close(context.compute(context.compile(model), inputs), on_reference(model, inputs))


@pytest.mark.parametrize("data_type", ["float32", "int32", "uint32"])
def test_a_cast_to_float16_overflows_to_infinity(context, data_type):
    x = np.array([0, 65519, 65520, 10**6, -(10**6)]).astype(data_type)
    model = model_of(lambda b, x: b.cast(x, "float16"), x=x)
    last = np.inf if data_type == "uint32" else -np.inf
    y = context.compute(context.compile(model), {"x": x})["y"]
    assert y.tolist() == [0, 65504, np.inf, np.inf, last]


def test_float16_sums_round_and_overflow(context):
    def sums(b, x, z):
        both = b.concat([x, z], 1)
        ones = b.constant(np.ones((2, 1), np.float16))
        return [x + z, b.reduce_sum(both, axes=[1], keep_dimensions=True), both @ ones]

    inputs = {"x": np.float16([[6e4], [-6e4], [2048]]), "z": np.float16([[6e4], [-6e3], [1.5]])}
    results = context.compute(context.compile(model_of(sums, **inputs)), inputs)
    assert [y.ravel().tolist() for y in results.values()] == [[np.inf, -np.inf, 2050]] * 3


def test_a_cast_to_float16_rounds_to_the_nearest(context):
    x = np.float32([2049, 2051, 2049.5, -0.99999, 4e-8, 1e-7, np.nan])
    model = model_of(lambda b, x: b.cast(x, "float16"), x=x)
    y = context.compute(context.compile(model), {"x": x})["y"]
    np.testing.assert_array_equal(y, x.astype(np.float16))


def test_a_refused_lstm_spoils_no_later_graph(context):
    def recurrent(b, x):
        weights = (b.constant(normal(1, 8, 2, seed=seed)) for seed in range(2))
        return b.lstm(x, *weights, 1, 2, bias=b.constant(normal(1, 8)), activations=["relu"] * 3)

    inputs = {"x": normal(1, 2, 2)}
    for _ in range(4):
        with pytest.raises(webnn.NotSupportedError, match="compiler refused"):  # under Wine
            context.compile(model_of(recurrent, **inputs))
        graph = context.compile(model_of(lambda b, x: x + x, x=normal(3)))
        assert context.compute(graph, {"x": [1, 2, 3]})["y"].tolist() == [2, 4, 6]


@pytest.mark.parametrize("operator", ["add", "matmul", "gemm"])
def test_an_output_may_feed_an_activation(context, operator):
    def both(b, x, z):
        before = getattr(b, operator)(x, z)
        return {"before": before, "after": b.relu(before)}

    inputs = {"x": normal(3, 3), "z": normal(3, 3, seed=1)}
    model = model_of(both, **inputs)
    assert_close(context.compute(context.compile(model), inputs), on_reference(model, inputs))


@pytest.mark.parametrize("data_type", ["float32", "float16", "int32", "int8"])
@pytest.mark.parametrize("shape", [(), (3, 5)])
def test_results_stay_on_the_device_until_they_are_read(context, shape, data_type):
    x = np.asarray(normal(*shape) * 5).astype(data_type)
    double, negate = (
        context.compile(model_of(function, x=x))
        for function in (lambda b, x: x + x, lambda b, x: -x)
    )
    first, second = (
        context.create_tensor(shape, data_type, readable=True, writable=True) for _ in range(2)
    )
    assert not context.read_tensor(first).any()
    context.write_tensor(first, x)
    for _ in range(2):
        context.dispatch(double, {"x": first}, {"y": second})
        context.dispatch(negate, {"x": second}, {"y": first})
    assert buffer_of(first).content.value.device_name() == "dml"
    double.destroy()
    negate.destroy()
    np.testing.assert_array_equal(context.read_tensor(first), x * 4)
    np.testing.assert_array_equal(context.read_tensor(second), x * -4)


def test_a_graph_reads_tensors_that_different_graphs_wrote(context):
    """From five nodes on, the provider keeps its commands, with the inputs that they last read."""
    x = np.ones(3, np.float32)
    model = model_of(lambda b, x: b.sqrt(b.abs(b.ceil(b.floor(-x))) * 4) + 1, x=x)
    reader = context.compile(model, simplify=False)
    source, middle, result = (
        context.create_tensor([3], readable=True, writable=True) for _ in range(3)
    )
    context.write_tensor(source, x)
    writers = {n: context.compile(model_of(lambda b, x, n=n: x * n**2, x=x)) for n in (2, 3, 4)}
    for n, writer in writers.items():
        context.dispatch(writer, {"x": source}, {"y": middle})
        context.dispatch(reader, {"x": middle}, {"y": result})
        assert context.read_tensor(result).tolist() == pytest.approx([2 * n + 1] * 3)


def test_four_bit_tensors_mix_with_others(context):
    source = context.create_tensor([3], "int4", writable=True)
    middle, result = context.create_tensor([3]), context.create_tensor([3], "int4", readable=True)
    context.write_tensor(source, [-8, 1, 7])
    for x, y in ((source, middle), (middle, result)):
        b = webnn.GraphBuilder(context)
        graph = b.build({"y": b.cast(b.input("x", [3], x.data_type), y.data_type)})
        context.dispatch(graph, {"x": x}, {"y": y})
    assert context.read_tensor(result).tolist() == [-8, 1, 7]


def test_threads_compile_and_compute_at_once(context):
    results = {}

    def work(factor):
        x = np.ones((129, 129), np.float32)  # large enough to be written in place
        graph = context.compile(model_of(lambda b, x: x * factor, x=x))
        results[factor] = {context.compute(graph, {"x": x})["y"].mean() for _ in range(20)}

    threads = [threading.Thread(target=work, args=[factor]) for factor in range(2, 6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {factor: {factor} for factor in range(2, 6)}


def test_a_graph_that_fails_to_compile_falls_back_in_the_open(context):
    inputs = {"x": normal(8), "z": normal(8, seed=1)}  # which Wine makes DirectML refuse
    model = model_of(lambda b, x, z: x + z, **inputs)
    with pytest.raises(webnn.NotSupportedError, match="compiler refused"):
        context.compile(model)
    lenient = webnn.create_context(backend="dml")
    with pytest.warns(webnn.FallbackWarning, match="compiler refused"):
        graph = lenient.compile(model)
    assert graph.devices == ("cpu",)
    assert_close(lenient.compute(graph, inputs), on_reference(model, inputs))


REMOVAL = """
import pytest, webnn
from webnn.backend import buffer_of
context = webnn.create_context(backend="dml")
x, y, z = (context.create_tensor([3], readable=True) for _ in range(3))
for result in (y, z):
    b = webnn.GraphBuilder(context)
    graph = b.build({"y": -b.input("x", [3])})
    context.dispatch(graph, {"x": x}, {"y": result})
buffer_of(y).content.owner = buffer_of(z).content.owner
with pytest.raises(webnn.Error, match="DEVICE_REMOVED"):
    context.dispatch(graph, {"x": y}, {"y": z})
    context.read_tensor(z)
print(context.lost)
"""


def test_device_removal_loses_the_context(python):
    """DirectML removes a device that is handed another's memory, here under a false owner."""
    assert "dml:0 was lost" in python("-c", REMOVAL, WINE_SEPARATE_DEVICES="1")
