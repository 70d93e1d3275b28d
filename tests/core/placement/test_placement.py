import itertools
import random

import pytest
from fakes import FakeBackend, raising, without
from graphs import assert_close, model_of, normal, on_reference, operators

import webnn
from webnn import ops
from webnn._placement.partition import partition

X = {"x": normal(2, 4)}
MODEL = model_of(lambda b, x: b.softmax(b.sin(b.exp(x), label="wave"), 1, label="scores"), **X)


def with_fallback(context, model):
    """Compile, and check the results and that there is exactly one warning."""
    with pytest.warns(webnn.FallbackWarning) as caught:
        graph = context.compile(model)
    assert [warning.filename for warning in caught] == [__file__]
    assert_close(context.compute(graph, X), on_reference(model, X))
    return graph, str(caught[0].message)


def test_each_placement_is_recorded_and_explained():
    graph, warning = with_fallback(
        FakeBackend(check=without(ops.sin, ops.softmax)).context(), MODEL
    )
    assert graph.placement == (
        webnn.Placement("exp", "", "fake:integrated", "native"),
        webnn.Placement("sin", "wave", "reference", "fallback", "fake:integrated: no sin"),
        webnn.Placement("softmax", "scores", "fake:integrated", "decomposed", "no softmax"),
    )
    assert graph.devices == ("fake:integrated", "reference")
    assert graph.explain().splitlines() == [
        "3 operations in 3 partitions",
        "fake:integrated (Made-up integrated)",
        "  native: 1 exp",
        "  decomposed: 1 softmax",
        "    softmax 'scores': no softmax",
        "reference (NumPy reference)",
        "  fallback: 1 sin",
        "    sin 'wave': fake:integrated: no sin",
    ]
    assert "1 of 3 operations run on reference" in warning
    assert "sin 'wave'" in warning


def test_a_node_falls_back_whole_when_a_piece_is_declined():
    graph, _ = with_fallback(FakeBackend(check=without(ops.softmax, ops.div)).context(), MODEL)
    assert graph.placement[2].reason == "fake:integrated: no softmax; nor its pieces: no div"


def test_without_fallback_every_declined_node_is_listed():
    def waves(b, x):
        for index in range(9):
            x = b.sin(x, label=f"wave{index}")
        return x

    context = FakeBackend(check=without(ops.sin)).context(fallback=False)
    with pytest.raises(webnn.NotSupportedError, match="fallback is off") as caught:
        context.compile(model_of(waves, **X))
    assert all(f"sin 'wave{index}': no sin" in str(caught.value) for index in range(9))


def test_fallback_goes_to_the_best_cpu_that_accepts(install):
    broken = FakeBackend("broken", ["cpu"], priority=90, on_open=raising(OSError("no driver")))
    install(
        broken,
        FakeBackend("other_gpu", priority=80),
        FakeBackend("named_only", ["cpu"], priority=70, automatic=False),
        FakeBackend("best", ["cpu"], priority=30, check=without(ops.sin, ops.cos)),
        FakeBackend("next", ["cpu"], priority=-5, check=without(ops.cos)),
    )
    context = FakeBackend(check=without(ops.exp, ops.sin, ops.cos)).context()
    graph, _ = with_fallback(context, model_of(lambda b, x: b.cos(b.sin(b.exp(x))), **X))
    assert [record.device for record in graph.placement] == ["best:cpu", "next:cpu", "reference"]
    assert len(broken.opened) == 1


def test_no_fallback_is_started_until_one_is_needed(install):
    install(cpu := FakeBackend("cpu", ["cpu"]))
    FakeBackend(check=without(ops.softmax)).context().compile(MODEL)
    assert (cpu.probes, cpu.opened) == (0, [])


def test_a_partition_that_the_compiler_refuses_goes_elsewhere():
    def no_softmax(subgraph):
        if "softmax" in operators(subgraph):
            raise webnn.NotSupportedError("too long")

    backend = FakeBackend(check=without(ops.sin), on_compile=no_softmax)
    graph, _ = with_fallback(backend.context(), MODEL)
    assert [record.how for record in graph.placement] == ["native", "fallback", "fallback"]
    assert "its compiler refused the partition: too long" in graph.explain()
    with pytest.raises(webnn.NotSupportedError, match="too long"):
        FakeBackend(on_compile=no_softmax).context(fallback=False).compile(MODEL)


@pytest.mark.parametrize("hook", ["check", "on_compile"])
def test_a_backends_own_failure_names_it_and_keeps_the_cause(hook):
    cause = RuntimeError("the driver's log")
    with pytest.raises(webnn.OperationError, match=r"fake:integrated failed.*log") as caught:
        FakeBackend(**{hook: raising(cause)}).context().compile(MODEL)
    assert caught.value.__cause__ is cause


def test_a_float16_device_says_so_and_exact_rules_it_out():
    npu = FakeBackend(kinds=["npu"])
    assert "computes in float16" in npu.context().compile(MODEL).explain()
    assert 'precision="fast"' in FakeBackend().context(precision="fast").compile(MODEL).explain()
    exact = npu.context(precision="exact")
    assert with_fallback(exact, MODEL)[0].devices == ("reference",)
    halves = model_of(lambda b, x: b.exp(x), x=normal(2, dtype="float16"))
    assert exact.compile(halves).devices == ("fake:npu",)


def test_a_float16_device_leaves_integer_sums_to_a_fallback():
    b, context = webnn.GraphBuilder(), FakeBackend(kinds=["npu"]).context()
    y = ops.quantized_matmul(b, b.input("x", [1, 9], "uint8"), b.constant([[127]] * 9, "int8"))
    with pytest.warns(webnn.FallbackWarning, match="float16 cannot hold its sums"):
        graph = context.compile(b.model({"y": y}))
    assert context.compute(graph, {"x": [[255] * 9]})["y"] == 9 * 255 * 127


def test_quantized_weights_stay_with_their_reader_and_unread_pieces_go():
    def graph(b, x):
        quantized = b.constant([[1] * 4] * 2, "int8")
        w = b.dequantize_linear(quantized, b.constant([[0.5]]), b.constant([[0]], "int8"))
        return b.sin(b.exp(x)) * b.split(w, 2)[0]

    backend = FakeBackend(check=without(ops.sin, ops.split))
    with_fallback(backend.context(), model_of(graph, **X))
    assert [operators(part) for part in backend.compiled] == [
        ["exp"],
        ["dequantize_linear", "slice", "mul"],
    ]


def fewest_partitions(nodes, keys):
    """By trying every order of devices. Nodes of key None run whenever they can, for free."""
    for count in itertools.count():
        for order in itertools.product(set(keys) - {None}, repeat=count):
            waiting = {node.output for node in nodes}
            for device in (*order, None):
                for turn, (node, key) in itertools.product((None, device), zip(nodes, keys)):
                    if key == turn and waiting.isdisjoint(node.inputs):
                        waiting.discard(node.output)
            if not waiting:
                return count


@pytest.mark.parametrize(
    "devices", [["a", "b"], ["a", None], ["a", "b", None], ["a", "b", "c", None]]
)
def test_partitions_are_fewest_and_form_no_cycle(devices):
    rng = random.Random(0)

    def graph(b, x):
        pool = [x]
        for _ in range(9):
            pool.append(rng.choice(pool) + rng.choice(pool))
        return {str(n): value for n, value in enumerate(pool[1:])}

    for _ in range(150):
        model = model_of(graph, **X)
        keys = rng.choices(devices, k=len(model.nodes))
        parts = partition(model.nodes, keys, model.output_values.values())
        known = set(model.input_values.values())
        for key, part in parts:
            assert known.issuperset(part.inputs)
            assert all(keys[model.nodes.index(node)] == key for node in part.nodes)
            known.update(part.outputs)
        assert known.issuperset(model.output_values.values())
        assert sum(len(part.nodes) for _, part in parts) == len(model.nodes)
        if len(devices) == 2:  # with a third place to run, even the host, only a search finds it
            count = sum(key is not None for key, _ in parts)
            assert count == fewest_partitions(model.nodes, keys)


def test_a_partition_past_the_device_s_limit_is_cut_evenly(monkeypatch):
    monkeypatch.setattr("fakes.FakeDevice.max_nodes", 4)
    backend = FakeBackend()
    model = model_of(lambda b, x: sum((b.sin(x * n) for n in range(3)), start=x), **X)
    context = backend.context()
    assert_close(context.compute(context.compile(model), X), on_reference(model, X))
    assert [len(part.nodes) for part in backend.compiled] == [3, 3, 3]
