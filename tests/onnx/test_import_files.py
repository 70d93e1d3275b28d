"""Files are untrusted: each gives a model or a clear error, and does so quickly."""

import pickle
import random

import numpy as np
import onnx
import pytest
from onnx_models import parse, run, write

import webnn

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
        ("weights", {"offset": "start"}, "offset of its external data is 'start'"),
        ("", {}, "not a regular file"),
    ],
)
def test_broken_external_data(tmp_path, location, entries, message):
    (tmp_path / "weights").write_bytes(WEIGHTS.tobytes())
    with pytest.raises(webnn.ValidationError, match=message):
        webnn.load(with_external_data(tmp_path, location, **entries))


def test_a_large_fill_is_left_to_the_backend(tmp_path):
    model = webnn.load(
        write(tmp_path, parse("g () => (float[?] y) { y = ConstantOfShape(s) }", s=[2**30]))
    )
    assert [value.size for node in model.nodes for value in node.inputs] == [1]


DIGEST = "2b" * 32


def hub_model(cache, target, subfolder="", repository="models--owner--name"):
    """A model in a snapshot, whose data is a link to a blob of its repository, or on from there."""
    blob, folder = cache / repository / "blobs" / DIGEST, cache / repository / "snapshots" / "0"
    stored = cache / target if target else blob
    for each in (blob.parent, folder / subfolder, stored.parent):
        each.mkdir(parents=True, exist_ok=True)
    stored.write_bytes(WEIGHTS.tobytes())
    if target:
        link(blob, stored)
    link(folder / subfolder / "weights", blob)
    return with_external_data(folder / subfolder, "weights")


@pytest.mark.parametrize("subfolder", ["", "onnx/small"])
@pytest.mark.parametrize("target", [None, f"blobs/2b/{DIGEST}"], ids=["own", "shared"])
@pytest.mark.parametrize("store", [None, "models--owner--name/blobs", "blobs/1a"])
def test_external_data_in_the_hub_cache(tmp_path, store, target, subfolder):
    path = hub_model(tmp_path, target, subfolder)
    if store:
        (tmp_path / store).mkdir(parents=True, exist_ok=True)
        link(path, path.rename(tmp_path / store / ("1a" * 32)))
    assert run(webnn.load(path), {"x": np.zeros(4)})["y"].tolist() == WEIGHTS.tolist()


@pytest.mark.parametrize(
    ("target", "repository"),
    [
        ("token", "models--owner--name"),
        ("blobs/notes", "models--owner--name"),
        (f"../blobs/2b/{DIGEST}", "models--owner--name"),
        (f"models--other--name/blobs/{DIGEST}", "models--owner--name"),
        (f"blobs/2b/{DIGEST}", "download"),
    ],
)
def test_a_link_out_of_the_hub_stores(tmp_path, target, repository):
    with pytest.raises(webnn.ValidationError, match="outside the model's folder"):
        webnn.load(hub_model(tmp_path / "hub", target, repository=repository))


def test_a_loaded_model_depends_on_no_file(tmp_path):
    (tmp_path / "weights").write_bytes(WEIGHTS.tobytes())
    model = webnn.load(with_external_data(tmp_path, "weights"))
    for file in tmp_path.iterdir():
        file.write_bytes(bytes(file.stat().st_size))
    assert run(model, {"x": np.zeros(4)})["y"].tolist() == WEIGHTS.tolist()
