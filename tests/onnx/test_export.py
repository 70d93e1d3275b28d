from collections import Counter

import numpy as np
import onnx
import pytest
import random_weights
from graphs import assert_close, cases_by_operator, model_of, normal, on_reference
from stock_runtime import stock_session

import webnn
from webnn._cli.vision.networks import classifier
from webnn_onnx import _exporter

ODD_NAMES = ['a "quoted"\nname', "nul\0one", "nul\0two", "constant", "relu", "猫"]


def exported(model, path):
    webnn.save(model, path)
    onnx.checker.check_model(path, full_check=True)
    return onnx.load(path, load_external_data=False)


@pytest.mark.parametrize("operator", cases_by_operator())
def test_every_operator_passes_the_checker_and_runs(operator, tmp_path):
    path = tmp_path / "model.onnx"
    for case in cases_by_operator()[operator]:
        model, inputs, expected = case.make()
        proto = exported(model, path)
        assert (proto.ir_version, [each.version for each in proto.opset_import]) == (10, [21])
        ports = (*model.inputs.values(), *model.outputs.values())
        if any(port.data_type.endswith("int4") for port in ports):
            continue  # ONNX Runtime's `run` takes no 4-bit arrays; the round trip covers these
        actual = stock_session(path)(inputs)
        for name, array in expected.items():
            assert case.tolerance.violation(actual[name], array) is None, case.name


@pytest.mark.parametrize(
    ("network", "op_types"),
    [
        ("mobilenet_v2", "Conv BatchNormalization Clip Add GlobalAveragePool Reshape Gemm"),
        ("squeezenet", "Conv Relu MaxPool Concat GlobalAveragePool Reshape"),
    ],
)
def test_an_ordinary_network_is_an_ordinary_file(network, op_types, tmp_path):
    model = classifier(network, getattr(random_weights, network)(10), size=(64, 64))
    graph = exported(model, tmp_path / "model.onnx").graph
    assert {node.op_type for node in graph.node} == set(op_types.split())
    assert len(graph.node) == len(model.nodes)
    assert [each.name for each in graph.input] == ["image"]
    inputs = {"image": normal(1, 3, 64, 64)}
    assert_close(stock_session(tmp_path / "model.onnx")(inputs), on_reference(model, inputs))


def test_names_and_labels_stay_text(tmp_path):
    b = webnn.GraphBuilder()
    outputs = {
        f"{name}!": b.relu(b.relu(b.input(name, [2]) + 1, label=name), label=name)
        for name in ODD_NAMES
    }
    graph = exported(b.model(outputs), tmp_path / "model.onnx").graph
    assert [each.name for each in graph.input] == ODD_NAMES
    assert [each.name for each in graph.output] == list(outputs)
    names = Counter(node.name for node in graph.node)
    assert set(names) >= set(ODD_NAMES) and set(names.values()) == {1}


@pytest.mark.parametrize(("name", "message"), [("y", "both an input"), ("\ud800", "UTF-8")])
def test_a_name_that_onnx_cannot_hold_is_refused(name, message, tmp_path):
    with pytest.raises(webnn.NotSupportedError, match=message):
        webnn.save(model_of(lambda b, x: -x, **{name: normal(2)}), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_outputs_may_repeat_an_input_a_constant_or_each_other(tmp_path):
    def outputs(b, x, unused):
        y = -x
        return {"a": y, "b": y, "c": b.identity(x), "d": b.identity(b.constant(normal(3)))}

    inputs = {"x": normal(2), "unused": normal(1)}
    model = model_of(outputs, **inputs)
    exported(model, tmp_path / "model.onnx")
    assert_close(stock_session(tmp_path / "model.onnx")(inputs), on_reference(model, inputs))


def test_a_shared_weight_is_written_once(tmp_path):
    def twice(b, x):
        weight = b.constant(normal(32, 32))
        return x @ weight @ weight

    graph = exported(model_of(twice, x=normal(1, 32)), tmp_path / "model.onnx").graph
    assert len(graph.initializer) == 1


class TestExternalData:
    inputs = (("x", normal(2, 33)),)

    @pytest.fixture(autouse=True)
    def small_limit(self, monkeypatch):
        monkeypatch.setattr(_exporter, "MAX_PROTOBUF_BYTES", 4096)

    def model(self, seed):
        def layers(b, x):
            packed = b.constant(np.random.default_rng(seed).integers(-8, 8, (33, 65)), "int4")
            weight = b.dequantize_linear(packed, b.constant([[0.5]]), b.constant([[1]], "int4"))
            return b.relu(x) @ b.neg(weight) @ b.transpose(b.constant(normal(40, 65, seed=seed)))

        return model_of(layers, **dict(self.inputs))

    def assert_holds(self, path, seed):
        inputs = dict(self.inputs)
        assert_close(stock_session(path)(inputs), on_reference(self.model(seed), inputs))

    def test_weights_go_beside_the_model(self, tmp_path):
        path = tmp_path / "a [b].onnx"
        graph = exported(self.model(0), path).graph
        assert sum(bool(each.external_data) for each in graph.initializer) == 2
        assert path.stat().st_size <= 4096
        self.assert_holds(path, 0)

    def test_saving_again_removes_only_the_replaced_data(self, tmp_path):
        path, foreign = tmp_path / "a [b].onnx", tmp_path / f"a [b].onnx.{'0' * 12}.data"
        foreign.touch()
        for seed in (0, 0, 1):
            webnn.save(self.model(seed), path)
            assert len(list(tmp_path.iterdir())) == 3
            self.assert_holds(path, seed)
        webnn.save(model_of(lambda b, x: -x, x=normal(1)), path)
        assert set(tmp_path.iterdir()) == {path, foreign}

    def test_a_failure_leaves_the_old_model_whole(self, tmp_path, monkeypatch):
        def disk_full(*arguments):
            raise OSError(28, "No space left on device")

        path = tmp_path / "model.onnx"
        webnn.save(self.model(0), path)
        before = set(tmp_path.iterdir())
        monkeypatch.setattr(type(path), "write_bytes", disk_full)
        with pytest.raises(webnn.OperationError, match="No space"):
            webnn.save(self.model(1), path)
        assert set(tmp_path.iterdir()) == before
        self.assert_holds(path, 0)
