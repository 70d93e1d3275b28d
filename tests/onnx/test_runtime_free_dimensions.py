"""Free dimensions on ONNX Runtime's CPU provider, and in exported files."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from free_kernel_cases import FREE_CASES, calls_of, gru, lstm
from graphs import assert_close, normal, on_reference
from kernel_cases import assert_as_the_reference
from stock_runtime import stock_session

import webnn
from webnn import Dim, ops
from webnn_onnx import _device

# The one has peepholes and the other weights that may be NaN, so both are unrolled.
UNROLLED = (lstm, gru)
LOOPLESS = [case for case in FREE_CASES if case not in UNROLLED]


@pytest.fixture
def context():
    with webnn.create_context(device="onnxruntime:CPU", fallback=False, threads=1) as opened:
        yield opened


@pytest.fixture
def sessions(monkeypatch):
    """The subgraphs that have been compiled."""
    made, original = [], _device.CpuDevice._session

    def record(device, subgraph, **options):
        made.append(subgraph)
        return original(device, subgraph, **options)

    monkeypatch.setattr(_device.CpuDevice, "_session", record)
    return made


def built(function, **shapes):
    b = webnn.GraphBuilder()
    results = function(b, **{name: b.input(name, shape) for name, shape in shapes.items()})
    return b.model({f"y{n}": each for n, each in enumerate(results)})


def inputs_at(model, **sizes):
    descriptors = model.bind(sizes).inputs.items()
    return {name: normal(*each.shape, seed=len(name)) for name, each in descriptors}


def exported(model, folder):
    webnn.save(model, path := folder / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    return stock_session(path)


def windows(b, x):
    h, w = x.shape[2:]
    filter, steps = b.constant(normal(2, 2, 3, 3)), {"strides": [2, 3]}
    same = {"window_dimensions": [3, 3], "auto_pad": "same-lower", **steps}
    bytes_, zero = b.cast(x * 20, "int8"), b.constant([[[[3]]]], "int8")
    weights = b.constant((normal(2, 2, 2, 2) * 20).astype("int8"))
    return [
        b.conv2d(x, filter, auto_pad="same-upper", **steps),
        b.conv2d(x, filter, auto_pad="same-lower", dilations=[2, 1], **steps),
        b.conv2d(x, x, padding=[0, h, 1, 0]),
        b.conv_transpose2d(x, filter, padding=[h % 2, 0, 0, w % 3], **steps),
        b.conv_transpose2d(x, filter, output_sizes=[2 * h + 1 + h % 2, 3 * w], **steps),
        ops.quantized_conv2d(b, bytes_, weights, None, zero, auto_pad="same-upper", **steps),
        b.average_pool2d(x, **same),
        b.max_pool2d(x, **same),
        b.average_pool2d(x, window_dimensions=[h, 2], padding=[0, 0, 2, w]),
        b.max_pool2d(x, window_dimensions=[2, 2], dilations=[3, 1], padding=[2, 2, 1, 0]),
        b.resample2d(x, scales=[2, 3]),
        b.resample2d(x, scales=[4, 2], mode="linear"),
        b.instance_normalization(x, epsilon=0.01),
    ]


def formulas(b, x):
    h, w = x.shape[2:]
    sizes = (h - w) // 3, h // (w - 1), (5 - h) // w, (h - 9) % w, Dim.min(h, w) * Dim.max(h, 4)
    return [
        *(b.range(size, size + 2) for size in sizes),
        b.gather(x, b.constant([-7, 0, 9], "int32"), axis=3),
        b.gather(x, b.cast(b.range(0, 9), "uint32"), axis=2),
        b.reduce_sum(b.cast(x * 9, "int32"), axes=[2, 3]),
    ]


def sequences(b, x):
    x = b.reshape(b.transpose(x, permutation=[2, 3, 0, 1]), [*x.shape[2:], 2])
    steps, options = x.shape[0], {"direction": "both", "return_sequence": True}

    def weights(gates):
        return b.constant(normal(2, 3 * gates, 2)), b.constant(normal(2, 3 * gates, 3))

    return [
        *b.lstm(x, *weights(4), steps, 3, **options),
        *b.gru(x, *weights(3), steps, 3, **options),
    ]


@pytest.mark.parametrize("case", LOOPLESS)
def test_one_session_serves_every_size(case, context, sessions):
    model, calls = calls_of(case, count=12)
    graph = context.compile(model)
    assert "once" in graph.explain()
    for inputs in calls:
        compiled = len(sessions)
        assert_as_the_reference(model, inputs, results := context.compute(graph, inputs))
        if min(min(x.shape) for x in inputs.values()) > 2 and all(y.size for y in results.values()):
            assert len(sessions) == compiled


@pytest.mark.parametrize("case", UNROLLED)
def test_an_unrolled_sequence_is_compiled_for_each_size(case, context):
    model, calls = calls_of(case, count=3)
    graph = context.compile(model)
    assert "each new set of sizes" in graph.explain()
    for inputs in calls:
        assert_as_the_reference(model, inputs, context.compute(graph, inputs))


@pytest.mark.parametrize("function", [windows, formulas, sequences])
def test_options_may_be_formulas(function, context, sessions, tmp_path):
    model = built(function, x=[1, 2, "h", "w"])
    graph, run_file = context.compile(model), exported(model, tmp_path)
    for h, w in (2, 3), (7, 4), (6, 11), (12, 2):
        inputs = inputs_at(model, h=h, w=w)
        assert_as_the_reference(model, inputs, context.compute(graph, inputs))
        assert_as_the_reference(model, inputs, run_file(inputs))
    assert len(sessions) == 1


@pytest.mark.parametrize("function", [windows, sequences])
def test_nan_is_kept(function, context):
    model = built(function, x=[1, 2, "h", "w"])
    inputs = inputs_at(model, h=7, w=5)
    inputs["x"][0, 1, 3, 2] = np.nan
    actual, expected = context.compute(context.compile(model), inputs), on_reference(model, inputs)
    for name in expected:
        assert (np.isnan(actual[name]) == np.isnan(expected[name])).all(), name


def test_a_partition_is_told_the_sizes_that_its_inputs_lack(context, monkeypatch):
    monkeypatch.setattr(_device.CpuDevice, "max_nodes", 1)
    model = built(lambda b, x: [b.expand(b.reduce_max(x) / x.shape[0], x.shape)], x=["m", "n"])
    graph = context.compile(model)
    calls = [inputs_at(model, m=m, n=300 - m) for m in range(1, 200, 9)]
    with ThreadPoolExecutor(8) as pool:
        for inputs, results in zip(calls, pool.map(lambda x: context.compute(graph, x), calls)):
            assert_close(results, on_reference(model, inputs))


def long_sums(b, x):
    row = b.reshape(x, [1, 1, 1, x.shape[0]])
    return [
        b.reduce_sum(x),
        b.reduce_l2(x),
        b.softmax(x, 0),
        b.cumulative_sum(x, 0, reversed=True),
        b.average_pool2d(b.concat([row, row], 2)),
        row @ b.reshape(b.sqrt(x), [x.shape[0], 1]),
    ]


def test_long_sums_cost_one_more_session(context, sessions):
    model = built(long_sums, x=["n"])
    graph = context.compile(model)
    for length, count in (5, 1), (4096, 1), (4097, 2), (100_003, 2), (9, 2):
        inputs = {"x": np.full(length, 0.1, np.float32)}
        actual = context.compute(graph, inputs)
        for name, expected in on_reference(model, inputs).items():
            np.testing.assert_allclose(actual[name], expected, rtol=1e-4, err_msg=name)
        assert len(sessions) == count


def test_a_long_free_filter_is_accurate(context):
    model = built(lambda b, x: [b.conv2d(x, x)], x=[1, 1, 1, "n"])
    inputs = {"x": np.full((1, 1, 1, 200_000), 0.1, np.float32)}
    actual = context.compute(context.compile(model), inputs)["y0"]
    np.testing.assert_allclose(actual, 2000, rtol=1e-4)


class TestExport:
    @pytest.mark.parametrize("case", [each for each in FREE_CASES if each is not lstm])
    def test_the_file_runs_at_every_size(self, case, tmp_path):
        model, calls = calls_of(case, count=9)
        run_file = exported(model, tmp_path)
        for inputs in calls:
            if all(x.size for x in inputs.values()):
                assert_as_the_reference(model, inputs, run_file(inputs))

    @pytest.mark.parametrize("case", [each for each in FREE_CASES if each is not lstm])
    def test_the_file_loads_with_its_names(self, case, tmp_path):
        model, calls = calls_of(case, count=4)
        webnn.save(model, tmp_path / "model.onnx")
        loaded = webnn.load(tmp_path / "model.onnx")
        for name, each in model.inputs.items():
            assert list(map(str, loaded.inputs[name].shape)) == list(map(str, each.shape))
        for inputs in calls:
            if all(x.size for x in inputs.values()):
                assert_as_the_reference(model, inputs, on_reference(loaded, inputs))

    def test_formulas_are_text(self, tmp_path):
        n = Dim("n")
        model = built(lambda b, x: [b.slice(x, [0, 1], [x.shape[0], n])], x=["my batch", 2 * n + 1])
        inputs = {"x": normal(2, 7)}
        assert_close(exported(model, tmp_path)(inputs), {"y0": inputs["x"][:, 1:4]})
        graph = onnx.load(tmp_path / "model.onnx").graph
        ports = (each.type.tensor_type.shape.dim for each in (*graph.input, *graph.output))
        texts = [[axis.dim_param for axis in port] for port in ports]
        assert texts == [["my batch", "2*n + 1"], ["my batch", "n"]]

    @pytest.mark.parametrize("sizes", [{}, {"past": 0}])
    def test_tensors_may_be_empty(self, sizes, tmp_path):
        def cached(b, x, past):
            return [b.concat([past, x], 0), b.reshape(-past, [x.shape[1], past.shape[0]])]

        model = built(cached, x=[1, "n"], past=["past", "n"]).bind(sizes)
        inputs = {"x": normal(1, 3), "past": np.zeros((0, 3), np.float32)}
        assert_as_the_reference(model, inputs, exported(model, tmp_path)(inputs))

    def test_what_would_need_unrolling_says_to_bind(self, tmp_path):
        with pytest.raises(webnn.NotSupportedError, match=r"lstm.*peephole.*bind"):
            webnn.save(calls_of(lstm, count=0)[0], tmp_path / "model.onnx")
