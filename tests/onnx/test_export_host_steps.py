"""The host's nodes in exported files, run by ONNX Runtime and read back."""

import host_models
import numpy as np
import onnx
import onnxruntime
import pytest
from host_models import emitter

import webnn
from webnn import ops
from webnn.importing import control


def exported(model, folder):
    webnn.save(model, path := folder / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def check(model, calls, folder):
    """ONNX Runtime, and the importer, must give the reference's results."""
    session, context = exported(model, folder), webnn.create_context(backend="reference")
    calls = [{n: np.asarray(x, model.inputs[n].dtype) for n, x in each.items()} for each in calls]
    answers = [context.compute(context.compile(model), inputs) for inputs in calls]
    for inputs, expected in zip(calls, answers):
        for name, result in zip(expected, session.run(None, inputs)):
            np.testing.assert_array_equal(result, expected[name], strict=True)
    loaded = context.compile(webnn.load(folder / "model.onnx"))
    for inputs, expected in zip(calls, answers):
        for name, result in context.compute(loaded, inputs).items():
            np.testing.assert_array_equal(result, expected[name], strict=True)


@pytest.mark.parametrize("make", host_models.MODELS)
def test_the_samples(make, tmp_path):
    model, calls = make()
    check(model, [inputs for inputs, _ in calls], tmp_path)


def test_parts_whose_shapes_vary(tmp_path):
    b = emitter()
    x = b.input("x", ["n", "m"])

    def trip(number, states):
        where = b.non_zero(b.gather(x, number))
        widest = b.non_zero(b.reduce_max(x, axes=[0]))
        return [b.transpose(where), b.reshape(b.gather(x, number), [1, x.shape[1]]), widest]

    model = b.model(dict(zip("abc", control.scan(b, x.shape[0], [], trip))))
    check(model, [{"x": [[1, 0, 2], [0, 0, 0], [3, 0, 0]]}, {"x": np.ones((0, 2))}], tmp_path)


def test_a_state_that_starts_empty(tmp_path):
    b = emitter()
    x = b.input("x", [2, "n"])
    empty = b.slice(x, [0, 0], [0, x.shape[1]])
    (y,) = control.scan(b, 3, [empty], lambda _, states: [b.concat([states[0] * 2, x], 0)])
    model, calls = b.model({"y": y}), [{"x": [[1, 2, 3], [4, 5, 6]]}]
    check(model, calls, tmp_path)
    check(model.bind({"n": 3}), calls, tmp_path)


@pytest.mark.parametrize("data_type", ["float16", "int8", "uint32", "uint64"])
def test_sorting_any_data_type(data_type, tmp_path):
    b = emitter()
    x = b.input("x", [6], data_type)
    results = *b.top_k(x, count=4, largest=False), *b.unique(x, sorted=False), b.non_zero(x)
    largest = 9 if data_type == "float16" else np.iinfo(data_type).max
    model = b.model({f"y{n}": each for n, each in enumerate(results)})
    check(model, [{"x": [3, largest, 0, 3, 1, largest]}], tmp_path)


def test_suppression(tmp_path):
    b, random = emitter(), np.random.default_rng(0)
    boxes, scores = b.input("boxes", [1, "n", 4]), b.input("scores", [1, 2, "n"])
    kept = ops.non_max_suppression(b, boxes, scores, b.constant(5, "int64"), b.constant(0.2))
    inputs = {"boxes": random.random((1, 20, 4)), "scores": random.random((1, 2, 20))}
    check(b.model({"kept": kept}), [inputs], tmp_path)


def test_sizes_from_data_reach_a_body(tmp_path):
    b = emitter()
    rows, columns = control.found_sizes(b, b.input("shape", [2], "uint32"))
    flag, one = b.input("flag", [], "uint8"), b.constant(1.0)
    (y,) = control.branch(b, flag, lambda taken: [b.expand(one, [rows + taken, columns])])
    calls = [{"shape": [2, 3], "flag": 1}, {"shape": [0, 1], "flag": 0}]
    check(b.model({"y": y}), calls, tmp_path)


def test_random_numbers(tmp_path):
    b = emitter()
    shape = b.input("x", ["n"]).shape
    uniform = b.random(shape=shape, data_type="float16", seed=2**40 + 1)
    model = b.model({"u": uniform, "g": b.random(shape=shape, distribution="normal", seed=2)})
    inputs = {"x": np.zeros(20_000, np.float32)}
    u, g = exported(model, tmp_path).run(None, inputs)
    assert u.dtype == np.float16 and 0 <= u.min() < 0.01 and 0.99 < u.max() < 1
    assert abs(g.mean()) < 0.05 and abs(g.std() - 1) < 0.05
    np.testing.assert_array_equal(exported(model, tmp_path).run(None, inputs)[0], u)


def test_a_checked_index_is_still_rejected(tmp_path):
    session, inputs = exported(host_models.lookup()[0], tmp_path), {"ids": np.int32([4])}
    with pytest.raises(Exception, match="out of data bounds"):
        session.run(None, inputs)
    context = webnn.create_context(backend="reference")
    with pytest.raises(webnn.ValidationError, match="index 4"):
        context.compute(context.compile(webnn.load(tmp_path / "model.onnx")), inputs)


def test_every_kind_of_check_is_kept(tmp_path):
    b = webnn.GraphBuilder()
    table, when = b.input("table", ["n"]), b.input("when", [], "uint8")
    ids, rows, divisor = (b.input(name, ["k"], "int32") for name in ("ids", "rows", "divisor"))
    outputs = {
        "natural": b.gather(table, ops.check_indices(b, ids, sizes=table.shape, from_end=False)),
        "indirect": b.gather(table, ops.check_indices(b, rows, sizes=[2]) * 2),
        "share": 7 / ops.check_divisor(b, divisor, when),
    }
    good = {"table": [5, 6, 7], "when": 1, "ids": [2], "rows": [1], "divisor": [2]}
    empty = good | {"ids": [], "rows": [], "divisor": []}
    check(model := b.model(outputs), [good, empty], tmp_path)
    session = exported(model, tmp_path)

    def run(inputs):
        return session.run(None, {n: np.array(x, model.inputs[n].dtype) for n, x in inputs.items()})

    assert run(good | {"divisor": [0], "when": 0})[0] == 7
    for change in {"ids": [-1]}, {"ids": [3]}, {"rows": [2]}, {"rows": [-3]}, {"divisor": [0]}:
        with pytest.raises(Exception, match="out of data bounds"):
            run(good | change)


def test_a_weight_of_both_branches_is_written_once(tmp_path):
    b = emitter()
    x, weight = b.input("x", [1, 64]), b.constant(np.eye(64, dtype=np.float32))
    flag = b.input("flag", [], "uint8")
    (y,) = control.branch(b, flag, lambda taken: [b.matmul(x if taken else -x, weight)])
    check(b.model({"y": y}), [{"x": np.ones((1, 64)), "flag": 0}], tmp_path)
    assert (tmp_path / "model.onnx").stat().st_size < 1.5 * 64 * 64 * 4


def test_float64_stays_float64(tmp_path):
    source = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21]>
        g (double[n] x) => (double[n] y, double total) <double c = {0.1}> {
            a = Div(x, c)
            b = Relu(a)
            y = Sub(b, x)
            total = ReduceSum<keepdims = 0>(x)
        }""")
    onnx.save(source, tmp_path / "source.onnx")
    model, inputs = webnn.load(tmp_path / "source.onnx"), {"x": np.array([1 + 2**-40, -1])}
    check(model, [inputs], tmp_path)
    assert exported(model, tmp_path).run(["total"], inputs) == [2**-40]
    assert webnn.compare(model, inputs, backend="reference").ok
