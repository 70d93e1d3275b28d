"""Files are untrusted: each gives a model or a clear error, and does so quickly."""

import pickle
import random
import time

import numpy as np
import pytest

import webnn

onnx = pytest.importorskip("onnx", reason="the onnx plugin is not installed")

from onnx_models import parse, run, write  # noqa: E402

WEIGHTS = np.arange(4, dtype=np.float32)


def small_model():
    text = """g (float[1, 1, 2, 4] x) => (float[1, 8] y) {
        a = Add(x, w)
        b = MaxPool<kernel_shape = [1, 1], strides = [1, 1]>(a)
        c = Mish(b)
        y = Reshape(c, shape)
    }"""
    return parse(text, w=WEIGHTS, shape=[1, -1])


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "the file is empty"),
        (b"<!DOCTYPE html><html></html>", "not an ONNX model"),
        (b"\x89PNG\r\n\x1a\n" + bytes(64), "not an ONNX model"),
        (b"PK\x03\x04" + bytes(64), "not an ONNX model"),
        (pickle.dumps({"weights": [1.0]}), "not an ONNX model"),
        (onnx.numpy_helper.from_array(WEIGHTS).SerializeToString(), "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
    ids=["empty", "html", "png", "zip", "pickle", "tensor", "lfs"],
)
def test_foreign_files(tmp_path, contents, message):
    path = tmp_path / "model.onnx"
    path.write_bytes(contents)
    with pytest.raises(webnn.ValidationError, match=f"cannot load .*model.onnx: .*{message}"):
        webnn.load(path)


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(webnn.OperationError, match=r"cannot load .*model\.onnx"):
        webnn.load(tmp_path / "model.onnx")
    (tmp_path / "model.onnx").mkdir()
    with pytest.raises(webnn.ValidationError, match="not a regular file"):
        webnn.load(tmp_path / "model.onnx")


def test_every_truncation_is_refused(tmp_path):
    model, path = small_model(), tmp_path / "model.onnx"
    del model.opset_import[1:]  # or the file would be whole without its last entry
    contents = model.SerializeToString()
    for length in range(1, len(contents)):
        path.write_bytes(contents[:length])
        with pytest.raises(webnn.ValidationError, match="truncated"):
            webnn.load(path)


def test_damaged_bytes_give_a_model_or_an_error(tmp_path):
    contents, path = small_model().SerializeToString(), tmp_path / "model.onnx"
    generator, outcomes = random.Random(0), set()
    for _ in range(1500):
        damaged = bytearray(contents)
        damaged[generator.randrange(len(damaged))] = generator.randrange(256)
        path.write_bytes(damaged)
        try:
            outcomes.add(type(webnn.load(path)))
        except webnn.Error as error:
            outcomes.add(type(error))
    assert outcomes == {webnn.Model, webnn.ValidationError, webnn.NotSupportedError}


def with_external_data(folder, location, **entries):
    model = parse("g (float[4] x) => (float[4] y) { y = Add(x, w) }", w=WEIGHTS)
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    return write(folder, model)


def link(path, target):
    try:
        path.symlink_to(target)
    except OSError:
        pytest.skip("this user may not make symbolic links")


def test_external_data(tmp_path, monkeypatch):
    (tmp_path / "weights").write_bytes(bytes(3) + WEIGHTS.tobytes())
    with_external_data(tmp_path, "weights", offset=3, length=16)
    monkeypatch.chdir(tmp_path)
    assert run(webnn.load("model.onnx"), {"x": np.zeros(4)})["y"].tolist() == WEIGHTS.tolist()


def test_external_data_in_a_cache_of_links(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    snapshot.mkdir()
    link(snapshot / "model.onnx", with_external_data(blobs, "weights"))
    (blobs / "0123").write_bytes(WEIGHTS.tobytes())
    link(snapshot / "weights", blobs / "0123")
    assert run(webnn.load(snapshot / "model.onnx"), {"x": np.zeros(4)})["y"][3] == 3


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_external_data_outside_the_folder(tmp_path, way):
    outside = tmp_path / "outside"
    outside.write_bytes(WEIGHTS.tobytes())
    location = {"parent": "../outside", "absolute": outside, "link": "weights"}[way]
    path = with_external_data(tmp_path / "model", location)
    if way == "link":
        link(path.parent / "weights", outside)
    with pytest.raises(webnn.ValidationError, match="outside the model's folder"):
        webnn.load(path)


@pytest.mark.parametrize(
    ("location", "entries", "message"),
    [
        ("absent", {}, "cannot read its external data 'absent'"),
        ("weights", {"offset": 8}, "is truncated"),
        ("weights", {"length": 8}, "it has 8 bytes"),
        ("weights", {"offset": "start"}, "damaged"),
        ("", {}, "not a regular file"),
    ],
)
def test_broken_external_data(tmp_path, location, entries, message):
    (tmp_path / "weights").write_bytes(WEIGHTS.tobytes())
    with pytest.raises(webnn.ValidationError, match=message):
        webnn.load(with_external_data(tmp_path, location, **entries))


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
    "long loop": (lambda: loops(1, 10**9), "unrolling"),
    "nested loops": (lambda: loops(4, 100), "unrolling"),
    "endless loop": (lambda: loops(1, 2**63 - 1), "runs more than"),
}


@pytest.mark.parametrize(("make", "message"), GREEDY.values(), ids=GREEDY)
def test_a_small_file_cannot_ask_for_much(tmp_path, make, message):
    path = write(tmp_path, make())
    start = time.process_time()
    with pytest.raises(webnn.Error, match=message):
        webnn.load(path)
    assert time.process_time() - start < 5


def test_a_large_fill_is_left_to_the_backend(tmp_path):
    model = webnn.load(write(tmp_path, one_node("y = ConstantOfShape(s)", s=[2**30])))
    assert [value.size for node in model.nodes for value in node.inputs] == [1]
