"""Names and labels stay text on every backend, and in every file and picture."""

import json
import pickle
from xml.etree import ElementTree

import numpy as np
import pytest
from graphs import assert_identical, on_reference
from present_backends import BACKENDS, context_on

import webnn
from webnn._cli import main

NAMES = [
    'say "hi"', "it's", "two\nlines\r", "nul\0a", "nul\0b", "back\\", "重み", "وزن", "🙂", " ",
    "*/ #error {0} %s", "</text><b>&amp;", "a/../b:0", "__metadata__", "x" * 5000,
]  # fmt: skip
LONE_SURROGATE = "\udcff"  # as in a file name that is not UTF-8


def named_model(names):
    b = webnn.GraphBuilder()
    outputs = {
        f"{name}!": b.linear(b.input(name, [3]), alpha=number + 2, label=name)
        for number, name in enumerate(names)
    }
    inputs = {name: np.arange(3, dtype=np.float32) + n for n, name in enumerate(names)}
    return b.model(outputs), inputs


@pytest.mark.parametrize("backend", BACKENDS)
def test_on_every_backend(backend, tmp_path):
    names = [*NAMES, LONE_SURROGATE]
    model, inputs = named_model(names)
    with context_on(backend, cache=tmp_path, fallback=False) as context:
        graph = context.compile(model)
        assert_identical(context.compute(graph, inputs), on_reference(model, inputs))
    assert [record.label for record in graph.placement] == names
    assert graph.explain().replace("\n", "").isprintable()


@pytest.mark.parametrize("suffix", [".wnn", ".onnx"])
def test_in_every_file(suffix, tmp_path):
    model, inputs = named_model(NAMES + [LONE_SURROGATE] * (suffix == ".wnn"))
    webnn.save(model, path := tmp_path / f"it's 重み {suffix}")
    for copy in (webnn.load(path), pickle.loads(pickle.dumps(model))):
        assert_identical(on_reference(copy, inputs), on_reference(model, inputs))
        assert {node.label for node in copy.nodes} >= set(inputs)


def test_in_reports_and_the_picture(tmp_path, capsys):
    model, inputs = named_model([*NAMES, LONE_SURROGATE])
    webnn.save(model, path := tmp_path / "model.wnn")
    command = ["inspect", str(path), "--backend", "reference", "--svg", str(tmp_path / "a.svg")]
    assert main(command) == 0
    assert capsys.readouterr().out.replace("\n", "").isprintable()
    assert main([*command, "--json"]) == 0
    assert list(json.loads(capsys.readouterr().out)["inputs"]) == list(inputs)
    picture = ElementTree.parse(tmp_path / "a.svg").getroot()
    assert {"</text><b>&amp;", "重み", 'say "hi"'} <= set(picture.itertext())
    assert not any(element.tag.endswith("}b") for element in picture.iter())
