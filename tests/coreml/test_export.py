"""Names, files and refusals."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import coremltools as ct
import numpy as np
import pytest
from coremltools.converters.mil.frontend.milproto.load import load as load_program
from graphs import assert_close, model_of, normal, on_reference
from mil_interpreter import Package

import webnn
from webnn import ops

NAMES = [
    'say "a"', "say 'a'", "line\nbreak", "line_break", "nul\0", "猫", "犬", "قطة", "\ud800", "0",
    "_", "tensor", "fp16", "op0", "op_0", "opconst1", "a/b:0", "x" * 300, "x" * 301, "image",
]  # fmt: skip


def scaled(factor):
    return model_of(lambda b, x: x * b.constant(np.full(16, factor, "f4")), x=normal(16))


def factor_in(path):
    return Package(path).run({"x": np.ones(16, "f4")})["y"][0]


def test_names_and_labels_survive(reloaded):
    b = webnn.GraphBuilder()
    model = b.model({n: b.add(b.input(n, [2]), i, label=n) for i, n in enumerate(NAMES)})
    inputs = {name: normal(2, seed=seed) for seed, name in enumerate(NAMES)}
    package = reloaded(model)
    assert_close(package.run(inputs), on_reference(model, inputs))
    labels = package.metadata("webnn.labels")
    additions = [op.outputs[0].name for op in package.block.operations if op.type == "add"]
    assert [labels[name] for name in additions] == NAMES
    features = dict(zip(NAMES, (x.name for x in package.spec.description.input)))
    assert [features[n] for n in ("image", "line_break", "a/b:0", "0", "tensor")] == [
        "image", "line_break", "a_b_0", "x_0", "x_tensor",
    ]  # fmt: skip


def test_unused_inputs_and_outputs_that_repeat_or_are_constant(reloaded):
    def network(b, x, unused):
        y = b.relu(x)
        return {"y": y, "again": y, "same": b.identity(x), "fixed": b.constant(2.0) + 1}

    inputs = {"x": normal(), "unused": normal(3)}
    model = model_of(network, **inputs)
    package = reloaded(model)
    assert_close(package.run(inputs), on_reference(model, inputs))
    read = [op.inputs["x"] for op in package.block.operations if op.type == "identity"]
    assert "unused" in [each.arguments[0].name for each in read]


def test_coremltools_reads_the_package(tmp_path):
    webnn.save(scaled(2), path := tmp_path / "model.mlpackage")
    model = ct.models.MLModel(str(path), skip_model_load=True)
    spec = model.get_spec()
    main = load_program(spec, spec.specificationVersion, model.weights_dir).functions["main"]
    (product,) = main.find_ops(op_type="mul")
    assert product.y.val.tolist() == [2] * 16 and main.opset_version == ct.target.iOS18


def test_everything_in_the_way_is_listed(tmp_path):
    def network(b, wide, deep):
        return [b.mul(wide, wide, label="square"), b.softmax(deep, 0, label="scores")]

    model = model_of(network, wide=np.array([1]), deep=normal(1, 1, 1, 1, 1, 2))
    with pytest.raises(webnn.NotSupportedError) as raised:
        webnn.save(model, tmp_path / "model.mlpackage")
    assert "mul (at 'square'): Core ML has no mul for int64" in str(raised.value)
    assert "softmax (at 'scores')" in str(raised.value) and "above rank 5" in str(raised.value)
    assert list(tmp_path.iterdir()) == []


def test_a_model_without_inputs_is_refused(tmp_path):
    with pytest.raises(webnn.NotSupportedError, match="without an input"):
        webnn.save(model_of(lambda b: b.constant(1.0) + 1), tmp_path / "model.mlpackage")


@pytest.mark.parametrize("name", ["a.mlpackage", "猫 $HOME '\n.MLPACKAGE"])
def test_saving_again_replaces_the_package(tmp_path, name):
    (folder := tmp_path / name).mkdir()
    for factor in (2, 3):
        webnn.save(scaled(factor), folder / name)
    assert factor_in(folder / name) == 3 and list(folder.iterdir()) == [folder / name]


@pytest.mark.parametrize("step", ["writing", "renaming"])
def test_a_failure_leaves_the_old_package(tmp_path, monkeypatch, step):
    webnn.save(scaled(2), path := tmp_path / "kept.mlpackage")
    rename = Path.rename

    def fail(*arguments, **options):
        if step == "renaming" and arguments[0].name != "model.mlpackage":
            return rename(*arguments)
        raise OSError(28, "No space left on device")

    where = (ct.models.utils, "save_spec") if step == "writing" else (Path, "rename")
    monkeypatch.setattr(*where, fail)
    with pytest.raises(webnn.OperationError, match="No space left"):
        webnn.save(scaled(3), path)
    assert factor_in(path) == 2 and list(tmp_path.iterdir()) == [path]


def test_a_folder_of_other_files_is_kept(tmp_path):
    (path := tmp_path / "notes.mlpackage").mkdir()
    (path / "notes.txt").write_text("mine")
    with pytest.raises(webnn.OperationError, match="not a package"):
        webnn.save(scaled(2), path)
    assert (path / "notes.txt").read_text() == "mine"


def test_a_missing_folder(tmp_path):
    with pytest.raises(webnn.OperationError, match="No such file"):
        webnn.save(scaled(2), tmp_path / "absent" / "model.mlpackage")


def test_threads_save_at_once(tmp_path):
    paths = [tmp_path / f"{n}.mlpackage" for n in range(16)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(webnn.save, map(scaled, range(16)), paths))
    assert list(map(factor_in, paths)) == list(range(16))


def test_converting_prints_one_line(tmp_path):
    webnn.save(scaled(2), tmp_path / "a.wnn")
    command = [sys.executable, "-m", "webnn", "convert", "a.wnn", "a.mlpackage"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert (done.stdout.count("\n"), done.stderr) == (1, "")
    assert factor_in(tmp_path / "a.mlpackage") == 2


def test_free_dimensions_must_be_bound(tmp_path):
    b = webnn.GraphBuilder()
    model, path = b.model({"y": b.relu(b.input("x", ["batch", 3]))}), tmp_path / "m.mlpackage"
    with pytest.raises(webnn.NotSupportedError, match=r"float32\[batch, 3\].*model\.bind"):
        webnn.save(model, path)
    assert not path.exists()
    webnn.save(model.bind({"batch": 2}), path)
    assert path.is_dir()


def test_metadata_becomes_the_packages(reloaded, tmp_path):
    package = reloaded(scaled(2).with_metadata({"names": "猫\ndog"}))
    assert package.spec.description.metadata.userDefined["names"] == "猫\ndog"
    with pytest.raises(webnn.NotSupportedError, match=r"needs the metadata \['webnn.labels'\]"):
        webnn.save(scaled(2).with_metadata({"webnn.labels": ""}), tmp_path / "other.mlpackage")


def test_a_package_raises_where_a_check_fails(reloaded):
    b = webnn.GraphBuilder()
    ids = ops.check_indices(b, b.input("ids", [2], "int64"), sizes=[3], from_end=False)
    places = ops.check_indices(b, b.input("places", [1, 2], "int32"), sizes=[2, 3])
    divisor = ops.check_divisor(b, b.input("divisor", [], "int32"), b.input("when", [], "uint8"))
    table = b.constant([[1.0, 2, 3], [4, 5, 6]])
    outputs = {"words": b.gather(table, ids, axis=1), "cell": b.gather_nd(table, places)}
    package = reloaded(b.model(outputs | {"share": 7 / divisor}))
    good = {"ids": [2, 0], "places": [[-2, 2]], "divisor": 2, "when": 1}
    results = {name: y.tolist() for name, y in package.run(good).items()}
    assert results == {"words": [[3, 1], [6, 4]], "cell": [3], "share": 3}
    assert package.run(good | {"divisor": 0, "when": 0})["cell"] == 3
    bad = {"ids": [[3, 0], [0, -1]], "places": [[[2, 0]], [[0, -4]]], "divisor": [0]}
    for change in [{name: value} for name, values in bad.items() for value in values]:
        with pytest.raises(RuntimeError, match="rejects an index"):
            package.run(good | change)
