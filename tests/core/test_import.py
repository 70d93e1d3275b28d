"""Slow libraries load only when they are needed. Each test takes a fresh interpreter."""

import pickle
import subprocess
import sys

import pytest

import webnn

FLOAT_GRAPH = """
import sys, webnn
context = webnn.create_context(backend="reference")
b = webnn.GraphBuilder(context)
graph = b.build({"y": b.gelu(b.input("x", [2]) * 2 + b.cast(b.constant([1, 2]), "float32"))})
context.compute(graph, {"x": [1, 2]})
print(sorted({"ml_dtypes", "safetensors", "asyncio"} & set(sys.modules)))
"""

FOUR_BIT_FILE = """
import pathlib, pickle, sys, webnn
path = pathlib.Path(sys.argv[1])
model = webnn.load(path) if path.suffix == ".wnn" else pickle.loads(path.read_bytes())
context = webnn.create_context(backend="reference")
print(context.compute(context.compile(model), {"x": [1, -2, 3]})["y"].tolist())
"""


def printed(program, *arguments):
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def test_a_float_graph_imports_nothing_slow():
    assert printed(FLOAT_GRAPH) == "[]"


@pytest.mark.parametrize("name", ["model.wnn", "model.pickle"])
def test_four_bit_models_load_before_ml_dtypes_has(tmp_path, name):
    b = webnn.GraphBuilder()
    x, w = b.input("x", [3], "int4"), b.constant([-8, 0, 7], "int4")
    model = b.model({"y": b.cast(x, "int32") + b.cast(w, "int32")})
    webnn.save(model, tmp_path / "model.wnn")
    (tmp_path / "model.pickle").write_bytes(pickle.dumps(model))
    assert printed(FOUR_BIT_FILE, tmp_path / name) == "[-7, -2, 10]"
