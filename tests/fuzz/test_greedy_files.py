"""Small files that ask for much memory or time, loaded under the fuzzer's caps."""

import functools
import io
import itertools
import json
import os

import numpy as np
import onnx
import pytest
import safetensors.numpy
from fuzz_files import outcomes
from onnx_models import parse
from tflite_cases import floats, lstm, state
from tflite_models import Graph, assemble, constant, op, pack

import webnn
from webnn._protocol.archive import ArchiveWriter
from webnn.backend import substituted

WEIGHTS = np.arange(4, dtype=np.float32)


def one_node(body, **weights):
    return parse(f"g (float[1, 1, 2, 2] x) => (float[?] y) {{ {body} }}", **weights)


def calls(count, calls_each, last="q = Relu(p)"):
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    bodies = [
        f"a = local.F{i + 1}(p) q = local.F{i + 1}(a)"
        if calls_each == 2
        else f"q = local.F{i + 1}(p)"
        for i in range(count)
    ]
    functions = (f"{header} F{i} (p) => (q) {{ {body} }}" for i, body in enumerate([*bodies, last]))
    return parse("g (float[1] x) => (float[1] y) { y = local.F0(x) }" + "\n".join(functions))


def loops(depth, trips):
    body = "v0 = Relu(s0)"
    for i in range(depth):
        graph = f"b (int64 i, bool c{i}, float[?] s{i}) => (bool c{i}, float[?] v{i}) {{ {body} }}"
        body = f'v{i + 1} = Loop(trips, "", s{i + 1}) <body = {graph}>'
    return one_node(f"s{depth} = Identity(x) {body} y = Identity(v{depth})", trips=trips)


def false_size():
    model = one_node("y = Add(x, w)", w=WEIGHTS)
    model.graph.initializer[0].dims[:] = [2**20, 2**20]
    return model


def sparse():
    model = one_node("y = Add(x, w)")
    parts = (np.ones(1, np.float32), "w"), (np.zeros(1, np.int64), "")
    values, indices = (onnx.numpy_helper.from_array(*part) for part in parts)
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [2**30]))
    return model


def doubling():
    steps = " ".join(f"c{i + 1} = Concat<axis = 0>(c{i}, c{i})" for i in range(60))
    return one_node(f"{steps} y = Identity(c60)", c0=WEIGHTS)


def wide_function(body, **weights):
    """8,192 calls of a function that takes the weight w too."""
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    bodies = [f"a = local.F{i + 1}(p, w) q = local.F{i + 1}(a, w)" for i in range(13)]
    functions = (f"{header} F{i} (p, w) => (q) {{ {b} }}" for i, b in enumerate([*bodies, body]))
    graph = "g (float[4096] x) => (float[1] y) { y = local.F0(x, w) }"
    return parse(graph + "\n".join(functions), **weights)


def wnn(document, **tensors):
    graph = np.frombuffer(json.dumps(document).encode() if document else b"[" * 10**5, np.uint8)
    metadata = {"format": "webnn", "format_version": "1"}
    return ".wnn", safetensors.numpy.save({"graph": graph, **tensors}, metadata)


def wnn_splits():
    split = {
        "operator": "split",
        "operands": {"input": 0},
        "options": {"splits": 8192},
        "label": "",
    }
    x = {"name": "x", "shape": [8192], "data_type": "float32"}
    return wnn({"inputs": [x], "constants": [], "nodes": [split] * 5000})


def wnn_repeated_weights():
    w = {"name": "w", "shape": [2**21], "data_type": "int4"}
    return wnn({"inputs": [], "constants": [w] * 10_000}, w=np.zeros(2**20, np.uint8))


def joined(kind, parts):
    half = len(parts) // 2
    return [kind, joined(kind, parts[:half]), joined(kind, parts[half:])] if half else parts[0]


def names(count, letter="n"):
    return [f"{letter}{number}" for number in range(count)]


def wnn_inputs(*formulas):
    inputs = [
        {"name": f"x{number}", "shape": [{"formula": each}], "data_type": "float32"}
        for number, each in enumerate(formulas)
    ]
    node = {"operator": "relu", "operands": {"input": 0}, "options": {}, "label": ""}
    outputs = [{"name": "y", "value": len(inputs)}]
    return wnn({"inputs": inputs, "constants": [], "nodes": [node], "outputs": outputs})


def wnn_hard_proof():
    """That it is never negative holds wherever all names are equal, but not elsewhere."""
    greatest = [["max", a, b] for a, b in zip(names(200), names(200, "m"))]
    return wnn_inputs(["+", joined("+", greatest), ["*", "z", -1]])


def wnn_chained_inputs():
    """Each dimension can be told only after that of the next input."""
    return wnn_inputs(*(["+", f"n{n}", f"n{n + 1}"] for n in range(4000)), "n4000", ["*", "a", "b"])


def wnn_nested_bodies():
    graph = {"inputs": [], "constants": [], "nodes": []}
    for _ in range(100):
        node = {
            "operator": "scan",
            "operands": {"inputs": []},
            "options": {"body": {"body": graph}},
        }
        graph = graph | {"nodes": [node]}
    return wnn(graph)


def wnnc_one_part_in_many_shapes():
    writer = ArchiveWriter(file := io.BytesIO())
    part = writer.add_array(np.zeros(2**20, np.uint8))
    powers = (each for each in itertools.product(range(8), repeat=5) if sum(each) <= 20)
    shapes = ([2**n for n in (*each, 20 - sum(each))] for each in itertools.islice(powers, 5000))
    constants = [{"shape": shape, "data_type": "uint8", "part": part} for shape in shapes]
    graph = {"inputs": [], "constants": constants, "nodes": [], "outputs": []}
    writer.finish({"graph": writer.add_bytes(json.dumps(graph).encode())})
    return ".wnnc", file.getvalue()


def on_size(step, count, **weights):
    """`step` makes q of p, and the first p is a free size."""
    steps = (step.replace("{p}", f"s{i}").replace("{q}", f"s{i + 1}") for i in range(count))
    body = f"s0 = Shape(x) {' '.join(steps)} y = ConstantOfShape(s{count})"
    return parse(f"g (float[n] x) => (float[?] y) {{ {body} }}", **weights)


def calls_on_long_formulas():
    """8,192 calls add to each of 256 formulas of 210 terms."""
    model = wide_function("q = Add(p, w)", w=np.arange(256))
    powers = "s = Shape(x) t = ReduceSum(s) u = Mul(t, t) v = Mul(u, u)"
    graph = f"g (float[a, b, c, d, e, f, g] x) => (int64[?] y) {{ {powers} y = local.F0(v, w) }}"
    del model.graph.node[:], model.graph.input[:], model.graph.output[:]
    model.graph.MergeFrom(parse(graph).graph)
    return model


def sequence(size, body):
    split = "s = SplitToSequence(x)"
    return parse(f"g (float[{size}] x) => (float[?] y) {{ {split} {body} }}", zero=0)


def classical(operator, **attributes):
    model = parse(f"g (float[n, 1] x) => (float[?] y) {{ y = ai.onnx.ml.{operator}(x) }}")
    model.graph.node[0].attribute.extend(map(onnx.helper.make_attribute, *zip(*attributes.items())))
    return model


def chain_of_splits(count, last=None, targets=1):
    zeros, ones = [0] * count, [1] * count
    return classical(
        "TreeEnsemble",
        n_targets=targets,
        tree_roots=[0],
        nodes_modes=onnx.numpy_helper.from_array(np.uint8(zeros)),
        nodes_splits=onnx.numpy_helper.from_array(np.float32(zeros)),
        nodes_featureids=zeros,
        nodes_truenodeids=zeros,
        nodes_trueleafs=ones,
        nodes_falsenodeids=[*range(1, count), last or 0],
        nodes_falseleafs=[*zeros[1:], int(last is None)],
        leaf_targetids=[0],
        leaf_weights=onnx.numpy_helper.from_array(np.float32([1])),
    )


def many_classes(count=3000):
    return classical(
        "SVMClassifier",
        classlabels_ints=range(count),
        vectors_per_class=[1] + [0] * (count - 1),
        coefficients=[0.0] * (count - 1),
    )


def tflite(*graphs):
    return ".tflite", pack(assemble(*graphs))


def tflite_recursion():
    call = {"name": "again", "decompositionSubgraphIndex": 0}
    return tflite(
        Graph([op("STABLEHLO_COMPOSITE", [floats(1)], None, "StableHLOComposite", **call)])
    )


def tflite_loop():
    loop = op("WHILE", [floats(1)], None, "While", condSubgraphIndex=1, bodySubgraphIndex=2)
    always = Graph([], [floats(1)], [constant(True)])
    return tflite(Graph([loop]), always, Graph([op("NEG", [floats(1)])]))


def tflite_shared_weights():
    model = assemble(Graph([op("ADD_N", [np.zeros(2**18, np.float32), *[[0.0]] * 5000])]))
    for tensor in model.subgraphs[0].tensors[:-1]:
        tensor.shape, tensor.buffer = [2**18], 1
    return ".tflite", pack(model)


def tflite_shared_lists():
    """Each of its operators is the same table, which lists 50,000 inputs."""
    model = assemble(Graph([op("ADD_N", [floats(1)] * 50_000)]))
    (operator,) = model.subgraphs[0].operators
    operator.Pack = functools.cache(operator.Pack)
    model.subgraphs[0].operators *= 50_000
    return ".tflite", pack(model)


def tflite_long_sequence():
    layer = lstm()
    layer.inputs[0].fields["shape"] = [2, 2 * 10**7, 6]
    return tflite(Graph([layer]))


GREEDY = {
    "fill": (lambda: one_node("y = ConstantOfShape(s)", s=[2**20, 2**20]), "limit"),
    "range": (lambda: one_node("y = Range(a, b, a)", a=1, b=2**30), "out of proportion"),
    "tile": (lambda: one_node("y = Tile(w, s)", w=WEIGHTS, s=[2**31]), "limit"),
    "resize": (lambda: one_node('y = Resize(x, "", "", s)', s=[1, 1, 1, 2**30]), "proportion"),
    "wrap": (
        lambda: one_node('y = Pad<mode = "wrap">(w, s)', w=WEIGHTS, s=[0, 2**30]),
        "out of proportion",
    ),
    "doubling": (doubling, "limit"),
    "false size": (false_size, "out of proportion"),
    "sparse": (sparse, "out of proportion"),
    "doubling calls": (lambda: calls(40, 2), "expanding its functions"),
    "deep calls": (lambda: calls(2000, 1), "nested more than"),
    "recursion": (lambda: calls(1, 1, last="q = local.F0(p)"), "recursive"),
    "long loop": (lambda: loops(1, 10**9), "was stopped"),
    "nested loops": (lambda: loops(4, 100), "was stopped"),
    "endless loop": (lambda: loops(1, 2**63 - 1), "was stopped"),
    "costly calls": (lambda: wide_function(f"q = Sum({'p, ' * 40} p)", w=0), "out of proportion"),
    "long lists": (lambda: wide_function(f"q = Sum({'p, ' * 9000} p)", w=0), "expanding"),
    "wnn nesting": (lambda: wnn(None), "damaged"),
    "wnn splits": (wnn_splits, "more values than bytes"),
    "wnn repeated weights": (wnn_repeated_weights, "damaged"),
    "wnn nested bodies": (wnn_nested_bodies, "nested more than 32"),
    "wnn chained inputs": (wnn_chained_inputs, "no input tells"),
    "wnnc one part": (wnnc_one_part_in_many_shapes, "outputs is {}"),
    "formula of many terms": (
        lambda: wnn_inputs(joined("*", [["+", n, 1] for n in names(40)])),
        "1024 terms",
    ),
    "formula of many factors": (lambda: wnn_inputs(joined("*", ["n"] * 5000)), "64 factors"),
    "formula of many minima": (lambda: wnn_inputs(joined("min", names(1500))), "no input tells"),
    "formula of a huge number": (lambda: wnn_inputs(["*", "n", 10**400]), "bits"),
    "formula that is hard to prove": (wnn_hard_proof, "no input tells"),
    "deep formula": (
        lambda: wnn_inputs(functools.reduce(lambda x, n: ["//", x, n], names(600))),
        "nested more than",
    ),
    "squared size": (lambda: on_size("{q} = Mul({p}, {p})", 60), "64 factors"),
    "scaled size": (lambda: on_size("{q} = Mul({p}, w)", 20, w=[2**62]), "bits"),
    "calls on long formulas": (calls_on_long_formulas, "out of proportion"),
    "long sequence": (lambda: sequence(2**30, "y = ConcatFromSequence<axis=0>(s)"), "proportion"),
    "deep tree": (lambda: chain_of_splits(5000), "4096 splits deep"),
    "tree with a cycle": (lambda: chain_of_splits(3, last=1), "cycle"),
    "many targets": (lambda: chain_of_splits(1, targets=2**30), "out of proportion"),
    "many classes": (many_classes, "out of proportion"),
    "tflite fill": (lambda: tflite(Graph([op("FILL", [[2**20] * 2, 1])])), "limit"),
    "tflite range": (lambda: tflite(Graph([op("RANGE", [0, 2**30, 1])])), "out of proportion"),
    "tflite variable": (lambda: tflite(Graph([op("NEG", [state(2**30)])])), "out of proportion"),
    "tflite recursion": (tflite_recursion, "recursive"),
    "tflite endless loop": (tflite_loop, "was stopped"),
    "tflite shared weights": (tflite_shared_weights, "out of proportion"),
    "tflite shared lists": (tflite_shared_lists, "more than a file of its size"),
    "tflite long sequence": (tflite_long_sequence, "of memory"),
}
AT_THE_RUN = ("was stopped", "of memory")


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    paths = []
    for make, _ in GREEDY.values():
        made = make()
        suffix, data = made if isinstance(made, tuple) else (".onnx", made.SerializeToString())
        paths.append(tmp_path_factory.mktemp("greedy") / f"model{suffix}")
        paths[-1].write_bytes(data)
    return dict(zip(GREEDY, outcomes(map(str, paths)), strict=True))


@pytest.mark.parametrize("name", GREEDY)
def test_a_small_file_cannot_ask_for_much(refusals, name):
    _, verdict, message, _ = refusals[name]
    assert verdict == ("loaded" if GREEDY[name][1] in AT_THE_RUN else "refused"), message
    assert GREEDY[name][1] in message


@pytest.mark.parametrize("tree", [None, "", 0.5, True, ["pow", "n", 2], ["+", "n"], [[], 1, 2]])
def test_what_is_no_formula_is_named(tree):
    with pytest.raises(
        webnn.ValidationError, match=r"a formula of sizes has .*; expected an integer"
    ):
        webnn.load(wnn_inputs(tree)[1])


def test_a_broadcast_of_negative_sizes_is_not_taken_for_a_size():
    model = webnn.load(wnn_inputs("n", "m", ["broadcast", ["+", "n", -5], "m"])[1])
    size = model.inputs["x2"].shape[0]
    assert substituted(webnn.Dim.max(size, 0), {"n": 2, "m": 1}.get) == 0


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_a_formula_that_does_not_broadcast_has_no_value(backend):
    b = webnn.GraphBuilder()
    (length,) = (b.input("x", ["n"]) + b.input("z", ["m"])).shape
    context = webnn.create_context(backend=backend)
    graph = context.compile(b.model({"y": b.range(0, length)}))
    assert context.compute(graph, {"x": [0], "z": [0, 0]})["y"].tolist() == [0, 1]
    with pytest.raises(webnn.ValidationError, match=r"to be 1 or broadcast\(m, n\)"):
        context.compute(graph, {"x": [0, 0, 0], "z": [0, 0]})


def test_long_names_stay_apart_and_keep_formulas_short():
    first, second = (webnn.Dim("n" * 100_000 + end) for end in "ab")
    assert first != second and str(first) == "n" * 100_000 + "a"
    assert len(repr(webnn.Dim.max(first, second))) < 300


@pytest.mark.parametrize("suffix", [".wnn", ".onnx", ".tflite"])
def test_a_pipe_is_not_waited_for(tmp_path, suffix):
    os.mkfifo(path := tmp_path / f"model{suffix}")
    with pytest.raises(webnn.ValidationError, match="not a regular file"):
        webnn.load(path)
