"""The stand-in's sessions. Tests that take `ort` also run on ONNX Runtime, to keep them true."""

import pickle
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import onnx
import onnx.parser
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import webnn
from webnn_onnx import compat
from webnn_onnx.compat._variants import MOST_VARIANTS
from webnn_onnx.runtime import library

ADD = """(float[n, 2] a, float[n, 2] b) => (float[n, 2] y, bool[n, 2] more) {
    y = Add(a, b)  more = Greater(a, b) }"""
CPU = "CPUExecutionProvider"
X = np.array([[1, -2], [3, 4]], np.float32)


def model(graph):
    opsets = '["": 18, "com.microsoft": 1, "custom": 1]'
    return onnx.parser.parse_model(f"<ir_version: 9, opset_import: {opsets}> main {graph}")


def session(graph, options=None, ort=compat):
    proto = model(graph) if isinstance(graph, str) else graph
    return ort.InferenceSession(proto.SerializeToString(), options)


def errors(ort):
    return ort.capi.onnxruntime_pybind11_state


@pytest.fixture(params=["stand-in", "real"])
def ort(request):
    return compat if request.param == "stand-in" else library()


@pytest.fixture
def compiled(monkeypatch):
    """The models that are compiled, which here is for the quick reference backend."""
    models, context = [], webnn.create_context(backend="reference")
    compile_model = context.compile
    monkeypatch.setattr(context, "compile", lambda each: models.append(each) or compile_model(each))
    monkeypatch.setattr("webnn_onnx.compat._session.open_context", lambda *_: (context, {}))
    return models


def test_results_have_their_types_and_belong_to_the_caller(ort):
    s = session(ADD, ort=ort)
    y, more = s.run(None, {"a": X, "b": X.T})
    (again,) = s.run(["y"], {"a": [[1, 2]], "b": ort.OrtValue.ortvalue_from_numpy(X[:1])})
    assert_array_equal(y, X + X.T, strict=True)
    assert_array_equal(more, X > X.T, strict=True)
    assert_array_equal(again, np.array([[2, 0]], np.float32), strict=True)
    assert y.flags.writeable


def test_the_getters(ort, tmp_path):
    proto = model(ADD.replace("float[n, 2] b", "float[?, 2] b"))
    proto.producer_name = "maker"
    onnx.helper.set_model_props(proto, {"character": "abc"})
    onnx.save(proto, tmp_path / "m.onnx")
    s = ort.InferenceSession(tmp_path / "m.onnx", providers=[("CPUExecutionProvider", {})])
    assert [(x.name, x.type, x.shape) for x in s.get_inputs()] == [
        ("a", "tensor(float)", ["n", 2]),
        ("b", "tensor(float)", [None, 2]),
    ]
    assert [x.type for x in s.get_outputs()] == ["tensor(float)", "tensor(bool)"]
    meta = s.get_modelmeta()
    assert (meta.producer_name, meta.graph_name, meta.version) == ("maker", "main", 2**63 - 1)
    assert meta.custom_metadata_map == {"character": "abc"}
    assert s.get_providers() == ["CPUExecutionProvider"]
    assert s._model_path == str(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("outputs", "change", "kind", "text"),
    [
        (["z"], {}, "InvalidArgument", "Invalid output name"),
        (None, {"c": X}, "InvalidArgument", "Invalid input name"),
        (None, {"b": X.astype(np.float64)}, "InvalidArgument", "Unexpected input data type"),
        (None, {"b": X[0]}, "InvalidArgument", "Invalid rank for input: b"),
        (None, {"b": X[:, :1]}, "InvalidArgument", "Got invalid dimensions for input: b"),
        (None, {"b": np.ones((3, 2), np.float32)}, "Fail", "(?i)add|greater"),
    ],
)
def test_bad_calls(ort, outputs, change, kind, text):
    with pytest.raises(getattr(errors(ort), kind), match=text):
        session(ADD, ort=ort).run(outputs, {"a": X, "b": X} | change)


def test_a_missing_input_and_a_bad_index(ort):
    s = session("(float[2, 2] x, int64[1] i) => (float[1, 2] y) { y = Gather(x, i) }", ort=ort)
    with pytest.raises(ValueError, match="missing"):
        s.run(None, {"x": X})
    with pytest.raises(errors(ort).InvalidArgument, match="7"):
        s.run(None, {"x": X, "i": np.array([7])})


def test_bad_files(ort, tmp_path):
    with pytest.raises(errors(ort).NoSuchFile):
        ort.InferenceSession(tmp_path / "none.onnx")
    with pytest.raises(errors(ort).InvalidProtobuf):
        ort.InferenceSession(b"this is no model")


def test_errors_and_options_can_be_pickled():
    error = pickle.loads(pickle.dumps(compat.InvalidArgument("why")))
    assert (type(error), str(error)) == (compat.InvalidArgument, "why")
    assert pickle.loads(pickle.dumps(compat.SessionOptions(3))).intra_op_num_threads == 3


@pytest.mark.parametrize("declared", ["float[2]", "float[]", "seq(float[2])"])
def test_the_constructor_lists_all_that_is_missing(declared):
    graph = f"({declared} x) => (float[2] y) {{ a = custom.One(x)  y = custom.Two(a) }}"
    with pytest.raises(compat.NotImplemented, match=r"(?s)One.*Two"):
        session(graph)


def test_options_take_effect(ort):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_free_dimension_override_by_name("n", 2)
    s = session(ADD, options, ort)
    assert s.get_inputs()[0].shape == [2, 2]
    with pytest.raises(errors(ort).InvalidArgument):
        s.run(None, {"a": X[:1], "b": X[:1]})
    assert ort is not compat or s._variants._context._options.threads == 1


def test_an_option_that_we_lack_raises():
    with pytest.raises(compat.NotImplemented, match="custom operators"):
        compat.SessionOptions().register_custom_ops_library("ops.so")


def test_the_optimized_file_can_be_loaded(ort, tmp_path):
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "kept.onnx")
    session(ADD, options, ort)
    y, _ = ort.InferenceSession(tmp_path / "kept.onnx").run(None, {"a": X, "b": X})
    assert_array_equal(y, 2 * X)


def test_a_provider_without_a_device_warns():
    with pytest.warns(webnn.FallbackWarning, match="QNN"):
        s = compat.InferenceSession(model(ADD).SerializeToString(), None, ["QNNExecutionProvider"])
    assert s.get_providers() == ["CPUExecutionProvider"]


@pytest.mark.parametrize(
    ("providers", "options"),
    [({CPU}, None), ([CPU], []), ([CPU], [None]), ([CPU, CPU], [{}]), ([(CPU, {})], [{}])],
)
def test_malformed_providers_give_the_cpu(ort, providers, options):
    arguments = model(ADD).SerializeToString(), None, providers, options
    with pytest.warns(webnn.FallbackWarning) if ort is compat else nullcontext():
        assert ort.InferenceSession(*arguments).get_providers() == [CPU]
    with pytest.raises(ValueError, match="provider"):
        ort.InferenceSession(*arguments, enable_fallback=False)


def test_a_provider_outside_a_list_gives_the_cpu(ort):
    with pytest.warns(Warning, match="provider"):
        s = ort.InferenceSession(model(ADD).SerializeToString(), providers=CPU)
    assert s.get_providers() == [CPU]


def test_the_private_metadata_that_programs_read(ort):
    assert session(ADD, ort=ort)._model_meta.graph_name == "main"


def test_the_hardware_of_the_cpu_provider(ort):
    (cpu,) = (each for each in ort.get_ep_devices() if each.ep_name == CPU)
    assert cpu.device.type == ort.OrtHardwareDeviceType.CPU


def test_initializers_can_be_overridden(ort):
    graph = "(float[2] x, float[2] w) => (float[2] y) <float[2] w = {10, 20}> { y = Add(x, w) }"
    s = session(graph, ort=ort)
    assert [x.name for x in (*s.get_inputs(), *s.get_overridable_initializers())] == ["x", "w"]
    assert s.run(None, {"x": X[0], "w": X[1]})[0].tolist() == [4, 2]
    assert s.run(None, {"x": X[0]})[0].tolist() == [11, 18]
    options, weights = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(X[1])
    options.add_initializer("w", weights)
    assert session(graph, options, ort).run(None, {"x": X[0]})[0].tolist() == [4, 2]


def test_a_declared_scalar_takes_any_shape(ort):
    s = session("(float x) => (float y) { y = Neg(x) }", ort=ort)
    for x in X[0, 0, ...], X[0, :1], X:
        assert_array_equal(s.run(None, {"x": x})[0], -x, strict=True)


def test_one_graph_serves_all_sizes(compiled):
    s = session(ADD)
    for rows in 1, 0, 5:
        x = np.ones((rows, 2), np.float32)
        assert_array_equal(s.run(["y"], {"a": x, "b": x})[0], 2 * x)
    assert len(compiled) == 1


def test_an_unknown_rank_is_taken_from_each_call(compiled):
    s = session("(float[] x) => (float[] y) { y = Neg(x) }")
    with ThreadPoolExecutor(4) as pool:
        given = [X, X[0], X[:1], X[0, :1]] * 4
        for x, (y,) in zip(given, pool.map(lambda x: s.run(None, {"x": x}), given)):
            assert_array_equal(y, -x, strict=True)
    assert len(compiled) == 2


def test_only_the_sizes_that_decide_a_rank_are_fixed(compiled):
    s = session("""(float[n, m] x) => (float[] y) <int64 one = {1}, int64[1] first = {0}> {
        rows = Shape<end = 1>(x)  is_single = Equal(rows, one)
        y = If(is_single) <then_branch = a () => (float[] p) { p = Squeeze(x, first) },
                           else_branch = b () => (float[] q) { q = Neg(x) }> }""")
    for x in X, X[:, :1], X[:1], X[:1, :1]:
        assert_array_equal(s.run(None, {"x": x})[0], -x if len(x) == 2 else x[0], strict=True)
    assert len(compiled) == 2


def test_values_that_must_be_constant_are_compiled_in(compiled):
    s = session("""(float[n, 2] x, int64[1] axis, int64[1] other) => (float[] y, int64[1] z) {
        negated = Neg(axis)  y = Unsqueeze(x, negated)  z = Neg(other) }""")
    axis = np.array([0])
    for other, (axis[0], x) in enumerate([(0, X), (1, X), (0, X[:1])]):
        y, z = s.run(None, {"x": x, "axis": axis, "other": [other]})
        assert_array_equal(y, np.expand_dims(x, -axis[0]), strict=True)
        assert z == -other
    assert len(compiled) == 2


def test_an_input_that_selects_a_branch_is_compiled_in_while_it_has_few_values(compiled):
    s = session("""(float[2, 2] x, int64 rate) => (float[2, 2] y) <int64 usual = {3}> {
        is_usual = Equal(rate, usual)
        y = If(is_usual) <then_branch = a () => (float[2, 2] p) { p = Abs(x) },
                          else_branch = b () => (float[2, 2] q) { q = Neg(x) }> }""")
    for rate in [*range(10), 3]:
        (y,) = s.run(None, {"x": X, "rate": np.array(rate)})
        assert_array_equal(y, abs(X) if rate == 3 else -X)
    assert ["rate" in each.inputs for each in compiled] == [False] * 4 + [True]


def test_the_variants_are_bounded_and_churn_is_reported(compiled):
    s = session("(seq(float[n]) xs) => (float[m] y) { y = ConcatFromSequence<axis = 0>(xs) }")
    with pytest.warns(RuntimeWarning, match="compiled anew"):
        for count in range(1, 2 * MOST_VARIANTS + 1):
            assert s.run(None, {"xs": [X[0]] * count})[0].tolist() == [1, -2] * count
    assert len(s._variants._table.variants) == MOST_VARIANTS


def test_sequences_and_optionals(ort):
    s = session(
        """(seq(float[n]) xs, int64 at, optional(float[2]) maybe) => (seq(float[n]) ys, bool has)
        { ys = SequenceErase(xs, at)  has = OptionalHasElement(maybe) }""",
        ort=ort,
    )
    feed = {"xs": [X[0], X.ravel(), X[1, :1]], "at": np.array(1)}
    ys, has = s.run(None, feed)
    assert ([y.tolist() for y in ys], has) == ([[1, -2], [3]], False)
    assert s.run(["has"], feed | {"maybe": X[0]}) == [True]


def test_terminate_stops_a_loop_that_never_ends(ort):
    s = session(
        """(bool go, float[2] x) => (float[2] y) { y = Loop("", go, x) <body =
        trip (int64 i, bool c, float[2] a) => (bool d, float[2] b) { d = Identity(c) b = Neg(a) }>
        }""",
        ort=ort,
    )
    options = ort.RunOptions()
    assert s.run(None, {"go": np.array(False), "x": X[0]}, options)[0].tolist() == [1, -2]
    threading.Timer(0.1, setattr, [options, "terminate", True]).start()
    with pytest.raises(errors(ort).Fail, match="terminate"):
        s.run(None, {"go": np.array(True), "x": X[0]}, options)


def test_run_async():
    s, calls = session(ADD), queue.Queue()
    s.run_async(["y"], {"a": X, "b": X}, lambda *given: calls.put(given), "mine")
    (y,), data, failure = calls.get(timeout=60)
    assert (y.tolist(), data, failure) == ((2 * X).tolist(), "mine", "")
    s.run_async(["y"], {"a": X, "b": X[0]}, lambda *given: calls.put(given), None)
    assert "Invalid rank" in calls.get(timeout=60)[2]


def test_bindings(ort):
    s, a, y = session(ADD, ort=ort), X.copy(), np.zeros_like(X)
    binding = s.io_binding()
    binding.bind_input("a", "cpu", 0, np.float32, a.shape, a.ctypes.data)
    binding.bind_cpu_input("b", X)
    binding.bind_output("more")
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    a += 1
    s.run_with_iobinding(binding)
    assert_array_equal(y, 2 * X + 1)
    assert [value.data_type() for value in binding.get_outputs()] == [
        "tensor(bool)",
        "tensor(float)",
    ]
    assert binding.copy_outputs_to_cpu()[0].all()
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_shape_and_type([3, 2], np.float32))
    with pytest.raises(RuntimeError):
        s.run_with_iobinding(binding)


def test_one_buffer_is_both_past_and_present():
    graph = """(float[1, 1, 32] q, float[1, 1, 16] k, float[1, 1, 16] v, float[1, 1, p, 16] pk,
        float[1, 1, p, 16] pv, int32[1] last, int32 total)
        => (float[1, 1, 32] y, float[1, 1, t, 16] nk, float[1, 1, t, 16] nv) {
        y, nk, nv = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>
            (q, k, v, pk, pv, last, total) }"""

    def generate(ort):
        s, random, steps = session(graph, ort=ort), np.random.default_rng(0), []
        binding, caches = s.io_binding(), np.zeros((2, 1, 1, 8, 16), np.float32)
        binding.bind_output("y")
        for kind, cache in zip("kv", map(ort.OrtValue.ortvalue_from_numpy, caches)):
            binding.bind_ortvalue_input(f"p{kind}", cache)
            binding.bind_ortvalue_output(f"n{kind}", cache)
        for step in range(3):
            feed = {n: random.random((1, 1, 32 if n == "q" else 16), np.float32) for n in "qkv"}
            feed |= {"last": np.array([step], np.int32), "total": np.array(step + 1, np.int32)}
            for name, array in feed.items():
                binding.bind_cpu_input(name, array)
            s.run_with_iobinding(binding)
            steps.append(binding.copy_outputs_to_cpu()[0])
        return steps, caches

    for ours, theirs in zip(generate(compat), generate(library())):
        assert_allclose(ours, theirs, atol=1e-5)


def test_set_seed(monkeypatch, compiled):
    monkeypatch.setattr("webnn_onnx.compat._environment._seed", None)
    graph = "() => (float[4] y) { y = RandomNormal<shape = [4]>() }"
    compat.set_seed(5)
    first, second = session(graph), session(graph)
    assert_array_equal(first.run(None, {})[0], second.run(None, {})[0])


def test_a_negative_first_bin_has_the_phase_plus_pi(ort):
    """Exporters spell atan2 with `imaginary > 0`, and a vocoder reads that phase."""
    s = session("(float[1, 20, 1] x) => (float[1, 11, 2] y) { y = DFT<onesided = 1>(x) }", ort=ort)
    real, imaginary = s.run(None, {"x": np.full((1, 20, 1), -1, np.float32)})[0][0, 0]
    assert real == pytest.approx(-20)
    assert 0 < imaginary < 1e-4


def test_a_real_bin_that_cancels_has_a_phase(ort):
    """An exporter's atan2 divides the parts, so two exact zeros would give NaN."""
    s = session("(float[1, 20, 1] x) => (float[1, 11, 2] y) { y = DFT<onesided = 1>(x) }", ort=ort)
    x = np.float32([1, 1, -1, -1] * 5).reshape(1, 20, 1)
    bins = s.run(None, {"x": x})[0][0, [0, 10]]
    np.testing.assert_allclose(bins, 0, atol=1e-4)
    assert bins.any(axis=1).all()
