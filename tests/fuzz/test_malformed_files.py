"""The error for each kind of malformed file names its cause, and no exception of Python's."""

import json

import numpy as np
import pytest
import safetensors.numpy
from onnx_models import parse
from tflite_cases import floats, lstm
from tflite_models import Graph, assemble, constant, op, pack

import webnn
from webnn._protocol.archive import ArchiveWriter

RELU = {"operator": "relu", "operands": {"input": 0}, "options": {}, "label": ""}
GRAPH = {
    "inputs": [{"name": "x", "shape": [2], "data_type": "float32"}],
    "constants": [],
    "nodes": [RELU],
    "outputs": [{"name": "y", "value": 1}],
}


def refusal(source):
    with pytest.raises(webnn.ValidationError) as caught:
        webnn.load(source)
    assert "Error" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"inputs": [{"name": "x"}]}, "expected an object with 'shape'"),
        ({"nodes": {}}, "'nodes' is {}; expected a list"),
        ({"nodes": [RELU | {"operands": {}}]}, "relu lacks 'input'"),
        ({"nodes": [RELU | {"operands": {"input": 0, "b": 0}}]}, "relu has no operand 'b'"),
        ({"nodes": [RELU | {"options": {"label": ""}}]}, "relu has no option 'label'"),
        ({"nodes": [RELU | {"operator": "scan", "operands": {"inputs": 0}}]}, "expected a list"),
        ({"constants": [{"name": "w", "shape": [], "data_type": "int8"}]}, "lacks the tensor 'w'"),
        ({"metadata": [["key"]]}, "'metadata' has ['key']"),
    ],
)
def test_a_graph(change, cause):
    graph = np.frombuffer(json.dumps(GRAPH | change).encode(), np.uint8)
    metadata = {"format": "webnn", "format_version": "2"}
    assert cause in refusal(safetensors.numpy.save({"graph": graph}, metadata))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"graph": -1}, "refers to part -1"),
        ({"graph": None}, "'graph' is None"),
        ({"parts": [[1.5, "sums", ""]]}, "'parts' has [1.5"),
    ],
)
def test_the_index_of_a_compiled_file(tmp_path, change, cause):
    with (path := tmp_path / "model.wnnc").open("wb") as file:
        writer = ArchiveWriter(file)
        writer.finish({"graph": writer.add_bytes(json.dumps(GRAPH).encode())} | change)
    assert cause in refusal(path)


BODY = "b (float e) => (float r) { r = Neg(e) }"
TWO_RESULTS = "b () => (float[2] r, float[2] s) { r = Neg(x) s = Abs(x) }"
ONE_RESULT = "b () => (float[2] q) { q = Neg(x) }"


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ("Range(pair, zero, zero)", "input 0 has 2 elements; expected one"),
        ("TopK(x, pair)", "input 1 has 2 elements; expected one"),
        ("GatherND<batch_dims=1>(x, pair)", "do not fit the shape [2]"),
        ("Transpose<perm=[8]>(pair)", "permutation"),
        ("SplitToSequence(x, zero)", "split is 0"),
        (f"If(c) <then_branch = {TWO_RESULTS}, else_branch = {ONE_RESULT}>", "1 and 2 results"),
        (f"Scan<num_scan_inputs=1, scan_input_axes=[0, 0], body = {BODY}>(x)", "has 2 entries"),
    ],
)
def test_an_onnx_node(node, cause):
    text = f"g (float[2] x, bool c) => (float[n] y) {{ y = {node} }}"
    assert cause in refusal(parse(text, pair=[1, 1], zero=0))


@pytest.mark.parametrize(
    ("entries", "cause"),
    [({"location": "\0"}, "not the name of a file"), ({"offset": "x"}, "'x'; expected a number")],
)
def test_external_data(entries, cause):
    model = parse("g () => (float y) { y = Neg(w) }", w=np.float32(1))
    (tensor,) = model.graph.initializer
    tensor.data_location = tensor.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=value)
    assert cause in refusal(model)


def partly_normalized():
    layer = lstm(normalized=True)
    layer.inputs[21] = None
    return layer


@pytest.mark.parametrize(
    ("operator", "cause"),
    [
        (op("ADD", [floats(2)]), "it has 1 inputs; expected 2"),
        (op("TILE", [floats(2), [2, 2]]), "2 repetitions for the shape [2]"),
        (op("RESHAPE", [floats(2), constant([2.0])]), "expected integers"),
        (op("STRIDED_SLICE", [floats(2), [0, 0], [1], [1]]), "[0, 0], [1] and [1]"),
        (op("STRIDED_SLICE", [floats(2), [0, 0], [1, 1], [1, 1]]), "2 subscripts"),
        (op("RESIZE_BILINEAR", [floats(1, 2, 2, 1), [4]]), "expected two"),
        (op("DEPTH_TO_SPACE", [floats(1, 2, 2, 4)]), "blocks of 0"),
        (partly_normalized(), "only some of its gates"),
    ],
)
def test_a_tflite_operator(operator, cause):
    assert cause in refusal(pack(assemble(Graph([operator]))))
