"""Named dimensions from the builder to the call, on the reference and on made-up backends."""

import gc
import pickle
import weakref

import numpy as np
import pytest
import safetensors
from fakes import FakeBackend, FakeDevice, FakeExecutable, without
from graphs import assert_identical, normal, on_reference

import webnn
from webnn import Dim, ValidationError, ops
from webnn._types.dim import namesake
from webnn.backend import Subgraph

n, m = Dim("n"), Dim("m")


def model_of(function, **shapes):
    b = webnn.GraphBuilder()
    return b.model({"y": function(b, *(b.input(name, shape) for name, shape in shapes.items()))})


def run(context, graph, **shapes):
    return context.compute(graph, {name: normal(*shape) for name, shape in shapes.items()})["y"]


FLATTEN = model_of(lambda b, x: b.reshape(x, [n * m, 3]), x=["n", "m", 3])
PAIRS = model_of(lambda b, x: b.reshape(x, [n // 2, 2], label="pairs"), x=["n"])
SUM = model_of(lambda b, x, z: b.add(x, z, label="sum"), x=["n"], z=["m"])


class _FreeExecutable(FakeExecutable):
    def at(self, sizes):
        part = self.subgraph
        assert set(part.dimensions) <= set(sizes)
        sides = ({str(i): v for i, v in enumerate(side)} for side in (part.inputs, part.outputs))
        bound = webnn.Model(*sides, part.nodes)._resized(sizes)
        assert all(value.size for node in bound.nodes for value in node.outputs)
        ports = (tuple(side.values()) for side in (bound.input_values, bound.output_values))
        return FakeExecutable(self.backend, Subgraph(*ports, bound.nodes))


class _FreeDevice(FakeDevice):
    free_dimensions = True

    def compile(self, subgraph):
        super().compile(subgraph)
        return _FreeExecutable(self.backend, subgraph)


class FreeBackend(FakeBackend):
    """It takes free dimensions, but no empty tensor."""

    def open(self, device, options):
        return _FreeDevice(self)


def as_first_released(node):
    """The `check` of a backend that knows nothing of free dimensions."""
    assert node.is_fixed and node.operator.name in ops.OPERATORS
    assert all(value.size > 0 for value in (*node.inputs, *node.outputs))


# The builder


def test_shapes_and_sizes_are_formulas(b):
    x = b.input("x", ["n", m, 4])
    assert x.shape == (n, m, 4)
    assert (FLATTEN.outputs["y"].size, FLATTEN.outputs["y"].nbytes) == (3 * n * m, 12 * n * m)
    assert (b.shape(x).shape, b.shape(x).data_type) == ((3,), "uint32")
    assert (b.range(1, n + 1).shape, b.range(1, n + 1).data_type) == ((n,), "int32")
    assert (n / x).shape == (n * x).shape == (x / n).shape == x.shape
    assert b.pad(x, [0, n, 0], [1, 0, 0]).shape == (n + 1, m + n, 4)
    assert not FLATTEN.is_fixed and FLATTEN.bind({"n": 1, "m": 2}).is_fixed


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda b, x: b.input("z", ["n", 0]), "input 'z': shape .* from 1 to .*, or names"),
        (lambda b, x: b.input("z", [""]), "input 'z': shape"),
        (lambda b, x: b.input("z", [-n - 1]), "input 'z': shape"),
        (lambda b, x: b.reshape(x, [n, 0]), "reshape: new_shape .* from 1 to"),
        (lambda b, x: b.reshape(x, [4 * n + 1]), "reshape: "),
        (lambda b, x: b.slice(x, [1, 0], [n, 4]), "slice: "),
        (lambda b, x: b.slice(x, [0, 0], [n - n, 4]), "slice: sizes .* from 1 to"),
        (lambda b, x: b.add(x, b.input("z", ["n", 5])), "add: "),
        (lambda b, x: b.matmul(x, b.input("z", [2 * n + 1, 2])), "matmul: "),
        (lambda b, x: b.concat([x, b.input("z", [n + 1, 4])], 1), "concat: "),
        (lambda b, x: b.split(x, [n, 1]), "split: "),
        (lambda b, x: b.softmax(x, n), "softmax: .*axis"),
        (lambda b, x: b.split(x, n), "split: "),
        (lambda b, x: b.range(0, n, 0), "range: delta"),
        (lambda b, x: b.range(3, 3), "range: .*at least 1"),
        (lambda b, x: b.constant(n), "constant"),
        (lambda b, x: b.model({"y": b.tile(x, [m, 1])}), "no input tells .* 'm'"),
    ],
)
def test_the_builder_refuses_what_is_wrong_for_every_size(b, function, message):
    with pytest.raises(ValidationError, match=message):
        function(b, b.input("x", ["n", 4]))


def test_an_input_stays_only_if_its_data_or_its_size_is_needed(context):
    model = model_of(lambda b, x, z, w: x * m, x=["n"], z=["m"], w=["n", "k"])
    assert list(model.inputs) == ["x", "z"]
    assert (run(context, context.compile(model), x=(2,), z=(5,)) == normal(2) * 5).all()


def test_an_input_may_have_a_formula_for_a_size(context):
    model = model_of(lambda b, x, z: b.concat([x, z], 0), x=[n + m], z=[2 * n + 1])
    graph = context.compile(model)
    assert graph.compute_shapes({"x": (4,), "z": (7,)}) == {"y": (11,)}
    for x, z in (4, 6), (2, 7), (4, 0):
        with pytest.raises(ValidationError, match=r"input '.' has shape .*, where"):
            run(context, graph, x=(x,), z=(z,))


# Calls

everywhere = pytest.mark.parametrize(
    "make",
    [
        lambda: webnn.create_context(backend="reference"),
        lambda: FakeBackend(check=as_first_released, buffers=True).context(),
        lambda: FreeBackend(buffers=True).context(),
    ],
    ids=["reference", "fixed shapes", "free dimensions"],
)


@everywhere
@pytest.mark.parametrize(
    ("model", "wrong", "right", "message"),
    [
        (PAIRS, {"x": (7,)}, {"x": (6,)}, "where n is 7, reshape 'pairs': "),
        (SUM, {"x": (2,), "z": (3,)}, {"x": (2,), "z": (1,)}, "m is 3.*add 'sum': "),
        (FLATTEN, {"x": (2, 2, 4)}, {"x": (2, 2, 3)}, r"\[2, 2, 4\]; expected \[n, m, 3\]"),
        (FLATTEN, {"x": (2, 3)}, {"x": (2, 2, 3)}, r"\[2, 3\]; expected \[n, m, 3\]"),
        (
            model_of(lambda b, x, z: x + z, x=["n"], z=["n"]),
            {"x": (2,), "z": (1,)},
            {"x": (2,), "z": (2,)},
            "input 'z' has shape .* n is 2 in input 'x'",
        ),
        (
            model_of(lambda b, x: b.slice(x, [0], [4], label="head"), x=["n"]),
            {"x": (3,)},
            {"x": (5,)},
            "where n is 3, slice 'head': ",
        ),
        (
            model_of(lambda b, x: b.reduce_sum(b.expand(x, [n, n, n], label="cube")), x=["n"]),
            {"x": (2000,)},
            {"x": (3,)},
            "where n is 2000, expand 'cube': .*the limit is",
        ),
    ],
)
def test_a_wrong_size_is_named_and_the_graph_stays_usable(make, model, wrong, right, message):
    context = make()
    graph = context.compile(model)
    tensors = {name: context.create_tensor(shape) for name, shape in wrong.items()}
    for call in (
        lambda: run(context, graph, **wrong),
        lambda: graph.compute_shapes(wrong),
        lambda: context.dispatch(graph, tensors, {"y": context.create_tensor([1])}),
    ):
        with pytest.raises(ValidationError, match=message):
            call()
    expected = on_reference(model.bind(right), {k: normal(*s) for k, s in right.items()})
    assert_identical({"y": run(context, graph, **right)}, expected)


def test_compute_shapes_compiles_and_runs_nothing():
    backend = FakeBackend()
    graph = backend.context().compile(FLATTEN)
    assert graph.compute_shapes({"x": [2, 17, 3]}) == {"y": (34, 3)}
    assert graph.compute_shapes({"x": (0, 17, 3)}) == {"y": (0, 3)}
    assert not backend.compiled
    for wrong in ({}, {"x": (1, 1, 3), "z": ()}, {"x": (-1, 1, 3)}, {"x": (n, 1, 3)}, None):
        with pytest.raises(ValidationError):
            graph.compute_shapes(wrong)


def test_compute_shapes_of_a_fixed_model(context):
    graph = context.compile(PAIRS.bind({"n": 4}))
    assert graph.compute_shapes({"x": (4,)}) == {"y": (2, 2)}
    with pytest.raises(ValidationError, match=r"has shape \[6\]; expected \[4\]"):
        graph.compute_shapes({"x": (6,)})


@everywhere
@pytest.mark.parametrize("size", [4, 0])
def test_tensors_and_out_have_exactly_the_computed_shape(make, size):
    context, x = make(), normal(size)
    graph = context.compile(PAIRS)
    source = context.create_tensor([size], writable=True)
    result = context.create_tensor([size // 2, 2], readable=True)
    context.write_tensor(source, x)
    context.dispatch(graph, {"x": source}, {"y": result})
    out = np.ones((2, size // 2), np.float32).T
    assert context.compute(graph, {"x": x}, out={"y": out})["y"] is out
    for y in context.read_tensor(result), out:
        assert_identical({"y": y}, {"y": x.reshape(size // 2, 2)})
    with pytest.raises(ValidationError, match="output 'y' is float32"):
        context.dispatch(graph, {"x": source}, {"y": context.create_tensor([3, 2])})
    with pytest.raises(ValidationError, match=r"out\['y'\]"):
        context.compute(graph, {"x": x}, out={"y": np.empty((3, 2), np.float32)})


@everywhere
@pytest.mark.filterwarnings("ignore:Mean of empty slice", "ignore:invalid value")
@pytest.mark.parametrize(
    ("function", "in_numpy"),
    [
        (lambda b, x: b.relu(x), lambda x: x),
        (lambda b, x: b.softmax(x, 0), lambda x: x),
        (lambda b, x: b.cumulative_sum(x, 0), lambda x: x.cumsum(0)),
        (lambda b, x: b.reduce_sum(x, axes=[0]), lambda x: x.sum(0)),
        (lambda b, x: b.reduce_product(x, axes=[0]), lambda x: x.prod(0)),
        (lambda b, x: b.reduce_mean(x, axes=[0]), lambda x: x.mean(0)),
        (lambda b, x: b.reduce_max(x, axes=[0]), lambda x: x.max(0, initial=-np.inf)),
        (lambda b, x: b.reduce_min(x, axes=[0]), lambda x: x.min(0, initial=np.inf)),
        (lambda b, x: b.reduce_l2(x, axes=[0]), lambda x: np.linalg.norm(x, axis=0)),
        (lambda b, x: b.reduce_log_sum_exp(x, axes=[0]), lambda x: np.logaddexp.reduce(x, 0)),
        (lambda b, x: b.transpose(x) @ x, lambda x: x.T @ x),
        (lambda b, x: b.gemm(x, x, a_transpose=True, c=b.constant(2.0)), lambda x: x.T @ x + 2),
        (lambda b, x: b.pad(x, [1, 0], [1, 0], value=7), lambda x: np.full((2, 3), 7)),
        (lambda b, x: b.concat([x, b.constant(normal(1, 3))], 0), lambda x: normal(1, 3)),
        (lambda b, x: x + b.constant(normal(1, 3)), lambda x: x),
        (lambda b, x: b.shape(x), lambda x: np.array(x.shape)),
        (lambda b, x: b.range(0, n), lambda x: np.arange(0)),
    ],
)
def test_a_size_of_zero_gives_what_numpy_gives(make, function, in_numpy):
    context = make()
    y = run(context, context.compile(model_of(function, x=["n", 3])), x=(0, 3))
    expected = in_numpy(normal(0, 3))
    assert y.shape == expected.shape
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize(
    "function",
    [
        lambda b, x: b.arg_max(x, 0),
        lambda b, x: b.gather(x, b.constant([0])),
        lambda b, x: b.pad(x, [1, 0], [0, 0], mode="edge"),
    ],
)
def test_what_numpy_refuses_of_an_empty_axis_is_refused(context, function):
    with pytest.raises(ValidationError, match="where n is 0"):
        run(context, context.compile(model_of(function, x=["n", 3])), x=(0, 3))


# Binding and saving


def test_bind_takes_names_shapes_and_zero():
    def shape(shapes):
        return FLATTEN.bind(shapes).outputs["y"].shape

    assert shape({"n": 2}) == shape({n: 2}) == (2 * m, 3)
    assert shape({"x": (2, 5, 3)}) == (10, 3)
    assert shape({"x": (2, "k", 3)}) == (2 * Dim("k"), 3)
    assert shape({"n": 0}) == (0, 3)
    assert shape({}) == (n * m, 3)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"k": 1}, "neither an input"),
        ({"n": -1}, "shapes"),
        ({"n": 2**31}, "the limit is"),
        ({"n": 3}, "reshape 'pairs'"),
        ({"n": (1, 2)}, "one size"),
        ({"x": (2, 2)}, r"expected \[n\]"),
        ({"x": (2,), "n": 4}, "both 4 and 2"),
    ],
)
def test_bind_refuses_wrong_sizes(shapes, message):
    with pytest.raises(ValidationError, match=message):
        PAIRS.bind(shapes)


def test_bind_shares_the_weights():
    model = model_of(lambda b, x: x @ b.constant(normal(3, 3)), x=["n", 3])
    assert model.bind({"n": 2}).nodes[0].inputs[1].constant is model.nodes[0].inputs[1].constant


def _version(path):
    with safetensors.safe_open(path, "numpy") as file:
        return file.metadata()["format_version"]


def test_files_and_pickles_keep_the_formulas(context, tmp_path):
    def function(b, x, z):
        y = b.pad(b.slice(x + z, [0], [Dim.min(n, 2)]), [n % 3], [(n + 1) // 2]) / (n + 1)
        return b.concat([y, b.cast(b.shape(z), "float32")], 0)

    model, path = model_of(function, x=["n"], z=[namesake("n", "z:0")]), tmp_path / "model.wnn"
    webnn.save(model, path)
    assert _version(path) == "2"
    expected = run(context, context.compile(model), x=(5,), z=(1,))
    for twin in webnn.load(path), pickle.loads(pickle.dumps(model)):
        assert (twin.inputs, twin.outputs) == (model.inputs, model.outputs)
        assert (run(context, context.compile(twin), x=(5,), z=(1,)) == expected).all()
    assert webnn.load(path, shapes={"n": 4}).inputs["z"].shape == (4,)


@pytest.mark.parametrize(("size", "version"), [(4, "1"), (0, "2")])
def test_a_bound_model_is_saved_in_the_lowest_version_that_holds_it(size, version, tmp_path):
    webnn.save(PAIRS.bind({"n": size}), path := tmp_path / "model.wnn")
    assert _version(path) == version
    assert webnn.load(path).outputs["y"].shape == (size // 2, 2)


# Devices


def test_a_device_with_fixed_shapes_keeps_the_last_eight_graphs_and_warns_once():
    backend = FakeBackend(check=as_first_released)
    context = backend.context()
    graph = context.compile(model_of(lambda b, x: x / n + b.cast(b.shape(x), "float32"), x=["n"]))
    assert "for each new set of sizes" in graph.explain() and graph.devices == ("fake:integrated",)
    for size in [*range(1, 9)] * 3:
        np.testing.assert_allclose(run(context, graph, x=(size,)), normal(size) / size + size, 1e-6)
    assert len(backend.compiled) == 8
    with pytest.warns(RuntimeWarning, match="sizes keep changing") as caught:
        for size in range(9, 60):
            run(context, graph, x=(size,))
    assert [each.filename for each in caught] == [__file__]
    kept = list(map(weakref.ref, backend.compiled))
    backend.compiled.clear()
    gc.collect()
    assert sum(each() is not None for each in kept) == 8


def test_a_device_with_free_dimensions_compiles_again_only_for_an_empty_tensor():
    backend = FreeBackend()
    context = backend.context()
    graph = context.compile(model_of(lambda b, x: b.reduce_sum(-x) + n, x=["n"]))
    for size in range(1, 100):
        run(context, graph, x=(size,))
    assert [part.dimensions for part in backend.compiled] == [["n"]]
    assert "once for all sizes" in graph.explain()
    assert run(context, graph, x=(0,)) == 0


def test_a_node_that_is_declined_only_for_its_free_sizes_does_not_fall_back():
    backend = FreeBackend(check=lambda node: "too long" if node.output.size > 99 else None)
    context = backend.context(fallback=False)
    graph = context.compile(FLATTEN)
    assert run(context, graph, x=(2, 2, 3)).shape == (4, 3)
    assert "for each new set of sizes" in graph.explain()


@pytest.mark.parametrize("least", [3, 5000], ids=["usual sizes", "unusual sizes"])
def test_compiling_for_each_size_comes_before_a_fallback_with_free_dimensions(least, install):
    install(FreeBackend("other", ["cpu"]))
    context = FreeBackend(check=lambda node: None if node.is_fixed else "no").context()
    graph = context.compile(model_of(lambda b, x: b.slice(x, [0], [least]), x=["n"]))
    assert (run(context, graph, x=(6000,)) == normal(6000)[:least]).all()
    assert graph.devices == ("fake:integrated",)


@pytest.mark.parametrize("kind", [FakeBackend, FreeBackend])
def test_a_fallback_works_at_every_size_and_warns_once(kind):
    model = model_of(lambda b, x: -b.floor(b.concat([x, x], 0)), x=["n"])
    context = kind(check=without(ops.floor)).context()
    with pytest.warns(webnn.FallbackWarning) as caught:
        graph = context.compile(model)
        for size in 3, 0, 1, 8:
            assert (run(context, graph, x=(size,)) == -np.floor(np.tile(normal(size), 2))).all()
            assert [record.how for record in graph.placement] == ["native", "fallback", "native"]
    assert len(caught) == 1
    with pytest.raises(webnn.NotSupportedError, match="floor"):
        kind(check=without(ops.floor)).context(fallback=False).compile(model)


def test_errors_tell_namesakes_apart_only_where_two_meet(context):
    shapes = {name: [namesake("n", f"{name}:0"), 3] for name in "xz"}
    graph = context.compile(model_of(lambda b, x, z: x + z, **shapes))
    with pytest.raises(ValidationError, match=r"expected \[n, 3\], where n is 2$"):
        run(context, graph, x=(2, 3), z=(2, 4))
    with pytest.raises(ValidationError, match="where n @ z:0 is 4 and n @ x:0 is 2, add"):
        run(context, graph, x=(2, 3), z=(4, 3))


def test_a_wrong_guess_about_namesakes_costs_one_more_compile():
    backend = FreeBackend()
    context = backend.context()
    graph = context.compile(model_of(lambda b, x, z: x + z, x=["n"], z=[namesake("n", "z:0")]))
    for count, pairs in (1, [(2, 2), (5, 5)]), (2, [(5, 1), (1, 4), (2, 2), (3, 1)]):
        for x, z in pairs:
            assert (run(context, graph, x=(x,), z=(z,)) == normal(x) + normal(z)).all()
        assert len(backend.compiled) == count
    assert [len(part.dimensions) for part in backend.compiled] == [1, 2]


def test_namesakes_inside_formulas_are_guessed_equal_only_if_the_formulas_then_agree():
    def halves(b, x, z):
        return b.slice(x, [0], [x.shape[0] // 2]) + b.slice(z, [0], [z.shape[0] // 2])

    def joined(b, x, z):
        return b.concat([x, b.constant([1.0])], 0) + z

    for function, sizes, dimensions in (halves, (4, 4), 1), (joined, (4, 5), 2):
        backend = FreeBackend()
        model = model_of(function, x=["n"], z=[namesake("n", "z:0")])
        inputs, context = dict(zip("xz", map(normal, sizes))), backend.context()
        assert_identical(
            context.compute(context.compile(model), inputs), on_reference(model, inputs)
        )
        assert [len(part.dimensions) for part in backend.compiled] == [dimensions]


@pytest.mark.parametrize("kind", [FakeBackend, FreeBackend])
def test_destroy_frees_all_that_was_compiled(kind):
    backend = kind()
    context = backend.context()
    graph = context.compile(PAIRS)
    for size in 2, 4, 6:
        run(context, graph, x=(size,))
    kept = list(map(weakref.ref, backend.compiled))
    backend.compiled.clear()
    graph.destroy()
    assert [each() for each in kept] == [None] * len(kept)
    for call in lambda: run(context, graph, x=(2,)), lambda: graph.compute_shapes({"x": (2,)}):
        with pytest.raises(webnn.InvalidStateError):
            call()
