import gc
import pickle
import weakref

import numpy as np
import pytest
from fakes import WIDE_INTEGERS, FakeBackend
from host_models import (
    MODELS,
    best_three,
    branch_of_equal_shapes,
    check,
    emitter,
    lookup,
    positive_squares,
    running_sums,
    sized_by_data,
)
from present_backends import BACKENDS, context_on

import webnn
from webnn import ops
from webnn.backend import Format, stopping_when
from webnn.importing import control


def gpu(**options):
    backend = FakeBackend(buffers=True, missing_integers=WIDE_INTEGERS)
    return webnn.create_context(backend=backend, **options)


@pytest.fixture
def cpu():
    return webnn.create_context(backend="cpu", fallback=False)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("make", MODELS)
def test_every_backend_runs_them(make, backend):
    check(context_on(backend, fallback=False), *make())


@pytest.mark.parametrize("make", MODELS)
def test_they_survive_a_file_and_a_pickle(make, cpu, tmp_path):
    model, calls = make()
    webnn.save(model, tmp_path / "model.wnn")
    check(cpu, webnn.load(tmp_path / "model.wnn"), calls)
    check(cpu, pickle.loads(pickle.dumps(model)), calls)


def test_explain_shows_each_step_and_why(cpu):
    graph = check(cpu, *positive_squares())
    (record,) = (each for each in graph.placement if each.how == "host")
    assert (record.operator, record.label, graph.devices) == ("non_zero", "positive", ("cpu",))
    assert "non_zero 'positive': the size of its result depends on the data" in graph.explain()
    assert "in 2 partitions" in graph.explain()


def test_a_size_from_the_data_is_not_known_ahead(cpu):
    graph = cpu.compile(positive_squares()[0])
    assert graph.compute_shapes({"x": [5]}) == {"y": (None,), "total": ()}
    total = np.empty((), np.float32)
    assert cpu.compute(graph, {"x": [1, -3]}, out={"total": total})["total"] is total
    assert total == -2
    with pytest.raises(webnn.NotSupportedError, match=r"'y'.*depends on the data"):
        cpu.compute(graph, {"x": [1]}, out={"y": np.empty(1, np.float32)})
    x, y, total = (cpu.create_tensor(shape) for shape in ([1], [1], []))
    with pytest.raises(webnn.NotSupportedError, match=r"'y'.*depends on the data"):
        cpu.dispatch(graph, {"x": x}, {"y": y, "total": total})


def test_a_negative_size_from_the_data_is_an_error(cpu):
    with pytest.raises(webnn.ValidationError, match="size that comes from the data is -4"):
        cpu.compute(cpu.compile(sized_by_data()[0]), {"count": [-5]})


def test_a_condition_on_a_found_size_is_checked_during_the_run(cpu):
    b = emitter()
    found = b.non_zero(b.input("x", [4]))
    graph = cpu.compile(b.model({"y": b.reshape(found, [2])}))
    assert cpu.compute(graph, {"x": [0, 1, 0, 1]})["y"].tolist() == [1, 3]
    with pytest.raises(webnn.ValidationError, match="count is 3, reshape"):
        cpu.compute(graph, {"x": [1, 1, 0, 1]})


def test_off_the_cpu_a_step_on_the_host_is_a_fallback():
    with pytest.warns(webnn.FallbackWarning, match="run on host.*non_zero"):
        gpu().compile(positive_squares()[0].bind({"n": 3}))
    with pytest.raises(webnn.NotSupportedError, match=r"non_zero.*fallback is off"):
        gpu(fallback=False).compile(positive_squares()[0])


@pytest.mark.parametrize(
    "case", [branch_of_equal_shapes(), best_three(), lookup(), lookup(1), sized_by_data()]
)
def test_off_the_cpu_the_device_does_what_it_can(case):
    check(gpu(fallback=False), *case)


def test_off_the_cpu_a_scan_of_fixed_length_is_unrolled():
    model, calls = running_sums(4)
    graph = check(gpu(fallback=False), model, calls[:1])
    assert "in 1 partition\n" in graph.explain()


@pytest.mark.parametrize("shift", [0, 1])
@pytest.mark.parametrize("index", [4, -5, 2**31 - 2])
def test_an_index_out_of_range_is_named(cpu, shift, index):
    for context in cpu, gpu():
        graph = context.compile(lookup(shift)[0])
        assert "in 1 partition\n" in graph.explain()
        assert all(record.how != "host" for record in graph.placement)
        with pytest.raises(webnn.ValidationError, match=f"index {index} is out of range"):
            context.compute(graph, {"ids": [0, index - shift]})


def test_a_branch_that_is_not_taken_checks_nothing(cpu):
    b = emitter()
    flag, divisor = b.input("flag", [], "uint8"), b.input("divisor", [], "int32")
    (y,) = control.branch(b, flag, lambda on: [6 / b.check_divisor(divisor) if on else divisor])
    for context in cpu, gpu(fallback=False):
        graph = context.compile(b.model({"y": y}))
        assert context.compute(graph, {"flag": 0, "divisor": 0})["y"] == 0
        assert context.compute(graph, {"flag": 1, "divisor": 2})["y"] == 3
        with pytest.raises(webnn.ValidationError, match="division by zero"):
            context.compute(graph, {"flag": 1, "divisor": 0})


def test_a_branch_need_not_fit_the_sizes_at_which_it_is_not_taken(cpu):
    b = emitter()
    flag, x = b.input("flag", [], "uint8"), b.input("x", ["n"])
    (y,) = control.branch(b, flag, lambda on: [b.reduce_sum(b.reshape(x, [4]) if on else x)])
    for model in b.model({"y": y}), b.model({"y": y}).bind({"n": 3}):
        graph = cpu.compile(model)
        assert cpu.compute(graph, {"flag": 0, "x": [1, 2, 3]})["y"] == 6
        with pytest.raises(webnn.ValidationError, match="n is 3, reshape"):
            cpu.compute(graph, {"flag": 1, "x": [1, 2, 3]})


def test_tensors_on_a_device_reach_the_host_and_back():
    context = gpu()
    model, [_, _, (inputs, expected)] = running_sums()
    with pytest.warns(webnn.FallbackWarning, match="scan"):
        graph = context.compile(model)
    x = context.create_tensor([1, 2], writable=True)
    outputs = {n: context.create_tensor(y.shape, readable=True) for n, y in expected.items()}
    context.write_tensor(x, inputs["x"])
    context.dispatch(graph, {"x": x}, outputs)
    for name, tensor in outputs.items():
        np.testing.assert_array_equal(context.read_tensor(tensor), expected[name])


def test_results_belong_to_the_caller(cpu):
    b = emitter()
    x, flag = b.input("x", ["n"]), b.input("flag", [], "uint8")
    (y,) = control.branch(b, flag, lambda on: [x if on else np.float32([1, 2])])
    graph, given = cpu.compile(b.model({"a": y, "b": y})), np.float32([5])
    for flag in 1, 0, 0:
        a, b = cpu.compute(graph, {"x": given, "flag": flag}).values()
        assert a.tolist() == b.tolist() == ([5] if flag else [1, 2])
        a[...] = 0
        assert b.all() and given.all()


def test_an_endless_loop_can_be_stopped(cpu):
    b = emitter()
    forever = np.array(2**63 - 1), np.array(True)
    (y,) = control.loop(b, *forever, [b.input("x", [])], lambda _, xs: [forever[1], xs[0] + 1])
    answers = iter([False] * 5 + [True])
    with stopping_when(answers.__next__), pytest.raises(webnn.OperationError, match="5 trips"):
        cpu.compute(cpu.compile(b.model({"y": y})), {"x": 0})


def test_nesting_has_a_limit(cpu):
    def nested(depth):
        b = emitter()
        flag, x = b.input("flag", [], "uint8"), b.input("x", [])

        def body(left):
            return (
                control.branch(b, flag, lambda on: body(left - 1) if on else [x]) if left else [-x]
            )

        return b.model({"y": body(depth)[0]})

    deepest = pickle.loads(pickle.dumps(nested(32)))
    assert cpu.compute(cpu.compile(deepest), {"flag": 1, "x": 2})["y"] == -2
    with pytest.raises(webnn.ValidationError, match="more than 32 deep"):
        nested(33)


def test_a_seed_gives_each_graph_the_same_series(cpu):
    def draws(seed, distribution):
        b = webnn.GraphBuilder()
        x = b.input("x", ["n"])
        noise = [ops.random(b, shape=x.shape, distribution=distribution, seed=s) for s in seed]
        graph = cpu.compile(b.model({"a": x + noise[0], "b": x + noise[1]}))
        runs = [cpu.compute(graph, {"x": np.zeros(20_000)}) for _ in range(2)]
        return np.array([list(run.values()) for run in runs])

    normal, uniform = draws((1, 2), "normal"), draws((None, None), "uniform")
    np.testing.assert_array_equal(normal, draws((1, 2), "normal"))
    for each in normal, uniform:
        assert len(np.unique(each[:, :, :8].reshape(4, 8), axis=0)) == 4
    assert abs(normal.mean()) < 0.02 and abs(normal.std() - 1) < 0.02
    assert 0 <= uniform.min() <= uniform.max() < 1 and abs(uniform.mean() - 0.5) < 0.02


@pytest.mark.parametrize("data_type", ["float32", "float16", "int8", "uint8", "int64", "uint32"])
@pytest.mark.parametrize("shape", [(700,), (1, 700), (3, 700), (3, 20)])
@pytest.mark.parametrize("largest", [True, False])
def test_top_k_is_a_stable_sort(cpu, data_type, shape, largest):
    random = np.random.default_rng(0)
    b = webnn.GraphBuilder()
    outputs = ops.top_k(
        b, b.input("x", shape, data_type), count=17, axis=len(shape) - 1, largest=largest
    )
    graph = cpu.compile(b.model(dict(zip("vi", outputs))))
    for odd in ([], [np.nan, -np.nan, np.inf, -np.inf, -0.0, 0.0]):
        x = random.integers(-128, 128, shape).astype(data_type)
        if x.dtype.kind == "f":
            x[..., : len(odd)] = odd
        keys = np.nan_to_num(x.astype(np.float64), nan=1e31, posinf=1e30, neginf=-1e30)
        order = np.argsort(-keys if largest else keys, kind="stable")[..., :17]
        results = cpu.compute(graph, {"x": x})
        np.testing.assert_array_equal(results["i"], order)
        np.testing.assert_array_equal(results["v"], np.take_along_axis(x, order, -1))


def test_a_format_of_plain_models_gets_pieces_or_a_reason():
    simple, _ = webnn.backend.simplify(running_sums(4)[0])
    assert {node.operator for node in simple.nodes} <= set(ops.OPERATORS.values())
    with pytest.raises(webnn.NotSupportedError, match="no place for non_zero 'positive'"):
        webnn.backend.simplify(positive_squares()[0].bind({"n": 3}))


def test_a_graph_gives_back_the_weights_of_its_bodies(cpu):
    def model():
        b = emitter()
        x, flag = b.input("x", [1, 256]), b.input("flag", [], "uint8")
        weights = b.constant(np.arange(256 * 256).reshape(256, 256) % 7, "float32")
        return b.model({"y": control.branch(b, flag, lambda on: [x @ weights if on else x])[0]})

    graph = cpu.compile(model())
    inputs = {"x": np.ones((1, 256)), "flag": 1}
    again = cpu.compute(cpu.compile(graph.model), inputs)["y"]
    np.testing.assert_array_equal(again, cpu.compute(graph, inputs)["y"])
    assert again[0, 0] == (np.arange(256) * 256 % 7).sum()


def test_a_graph_keeps_no_second_copy_of_the_weights_of_a_free_body(cpu):
    def compiled():
        b = emitter()
        x, weights = b.input("x", ["n", 256]), b.constant(np.eye(256, dtype=np.float32))
        (y,) = control.scan(b, x.shape[0], [x], lambda _, states: [states[0] @ weights])
        return cpu.compile(b.model({"y": y})), weakref.ref(weights._value.constant)

    graph, weights = compiled()
    gc.collect()
    assert weights() is None
    assert cpu.compute(graph, {"x": np.ones((2, 256))})["y"].sum() == 512


def test_a_format_with_free_dimensions_gets_pieces_or_a_reason(monkeypatch, tmp_path):
    saved = []
    format = Format((".plain",), save=lambda model, _: saved.append(model), free_dimensions=True)
    monkeypatch.setattr("webnn._formats._formats", lambda: [format])
    for model, calls in lookup(), best_three(), branch_of_equal_shapes():
        webnn.save(model, tmp_path / "model.plain")
        assert not any(node.is_for_host for node in saved[-1].nodes)
        check(webnn.create_context(backend="reference"), saved[-1], calls)
    with pytest.raises(webnn.NotSupportedError, match=r"cannot save .*non_zero 'positive'"):
        webnn.save(positive_squares()[0], tmp_path / "model.plain")


def test_a_size_from_the_data_is_unknown_even_where_an_empty_input_multiplies_it():
    b = emitter()
    x = b.input("x", [3, "n"])
    places = b.non_zero(b.input("mask", [3], "uint8"))
    y = b.gather(x, places)
    context = context_on("reference")
    graph = context.compile(b.model({"y": b.reshape(y, [y.shape[1] * y.shape[2]])}))
    assert graph.compute_shapes({"x": (3, 0), "mask": (3,)}) == {"y": (None,)}
    inputs = {"x": np.zeros((3, 0), np.float32), "mask": np.uint8([1, 0, 1])}
    assert context.compute(graph, inputs)["y"].shape == (0,)
