import pytest
from graphs import assert_close, model_of, normal, on_reference

import webnn
from webnn.backend import Cache
from webnn_openvino._runtime import core

X = {"x": normal(2, 8)}


@pytest.fixture
def compiles(monkeypatch, tmp_path):
    """Runs a fresh model in a fresh context, and tells whether OpenVINO had to compile it."""
    calls, real = [], type(core()).compile_model
    monkeypatch.setattr(type(core()), "compile_model", lambda *a: calls.append(a) or real(*a))

    def compiles(seed=0, **options):
        def layers(b, x):  # enough of them for the CPU to use the cache
            for layer in range(16):
                x = x @ b.constant(normal(8, 8, seed=seed + layer) / 3)
                x = b.clamp(b.tanh(x), min_value=-0.5)
            return x

        calls.clear()
        model = model_of(layers, **X)
        with webnn.create_context(
            device="openvino:CPU", **{"cache": tmp_path} | options
        ) as context:
            assert_close(context.compute(context.compile(model), X), on_reference(model, X))
        return bool(calls)

    return compiles


def test_a_rebuilt_graph_hits(compiles, tmp_path):
    assert [compiles(), compiles()] == [True, False]
    assert len(list(tmp_path.iterdir())) == 1


def test_other_weights_or_settings_miss(compiles):
    assert compiles(threads=1) and compiles(seed=1, threads=1) and compiles(threads=2)
    assert compiles(threads=1, cache=False)


def test_a_damaged_entry_is_replaced(compiles, tmp_path):
    compiles()
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(entry.read_bytes()[:-100])
    assert [compiles(), compiles()] == [True, False]


def test_an_entry_that_openvino_refuses_is_compiled_again(compiles, monkeypatch):
    monkeypatch.setattr(Cache, "get", lambda self, key: bytes(256))
    assert compiles()
