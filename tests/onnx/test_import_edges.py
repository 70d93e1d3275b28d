"""Single nodes with inputs at the edge of what they take, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from onnx_models import run

import webnn
import webnn_onnx


def ramp(*shape):
    return np.linspace(-1, 1, np.prod(shape), dtype=np.float32).reshape(shape)


def one_node(op_type, *arrays, outputs=1, constants=(), **attributes):
    """A file and its inputs. The arrays at the positions `constants` are initializers."""
    names = [f"x{index}" if x is not None else "" for index, x in enumerate(arrays)]
    inputs = {name: np.asarray(x) for name, x in zip(names, arrays) if name}
    weights = [onnx.numpy_helper.from_array(inputs.pop(names[i]), names[i]) for i in constants]
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    results = [onnx.ValueInfoProto(name=f"y{index}") for index in range(outputs)]
    node = helper.make_node(op_type, names, [y.name for y in results], "edge", **attributes)
    graph = helper.make_graph([node], "g", declared, results, weights)
    opset = 21 if op_type in ("LSTM", "MaxUnpool", "MaxRoiPool", "RoiAlign") else 24
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    return model.SerializeToString(), inputs


def assert_same(file, inputs):
    expected = onnxruntime.InferenceSession(file).run(None, inputs)
    actual = run(webnn_onnx.read(file).model({}), inputs)
    for mine, theirs in zip(actual.values(), expected, strict=True):
        if theirs.dtype.kind == "f":
            bound = 8 * np.finfo(theirs.dtype).eps
            np.testing.assert_allclose(mine, theirs, rtol=0, atol=bound, strict=True)
        else:
            np.testing.assert_array_equal(mine, theirs, strict=True)


CASES = {
    "no axes to squeeze": one_node("Squeeze", ramp(1, 2, 1), np.int64([]), constants=[1]),
    "a large square": one_node("Pow", np.int32([4097, -46001]), np.float32(2), constants=[1]),
    "a computed exponent": one_node("Pow", np.int64([100001, 17]), np.float32([2, 0.5])),
    "a maximum that ties with the padding": one_node(
        "MaxPool", np.zeros((1, 1, 2, 2), np.uint8), outputs=2, kernel_shape=[2, 2], pads=[1] * 4
    ),
    "a variance beyond float16": one_node(
        "BatchNormalization", np.float16([[-450, 600]]), *[ramp(2)] * 3, np.float32([1e5, 9e4])
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_matches_onnx_runtime(name):
    assert_same(*CASES[name])


IMAGES, HEADS = ramp(2, 1, 4, 4), ramp(1, 1, 3, 4)
# The node for an index or a length, and the largest that it takes.
INDEXED = {
    "Attention": (lambda i: (HEADS, HEADS, HEADS, None, None, None, [i]), {}, 3),
    "LSTM": (
        lambda i: (ramp(3, 2, 2), ramp(1, 8, 2), ramp(1, 8, 2), None, np.int32([i, 2])),
        {"hidden_size": 2},
        3,
    ),
    "MaxRoiPool": (lambda i: (IMAGES, np.float32([[i, 0, 0, 2, 2]])), {"pooled_shape": [1, 1]}, 1),
    "MaxUnpool": (lambda i: (ramp(1, 1, 2), [[[0, i]]]), {"kernel_shape": [2], "strides": [2]}, 3),
    "ReverseSequence": (lambda i: (ramp(3, 2), [i, 2]), {}, 3),
    "RoiAlign": (lambda i: (IMAGES, np.float32([[0, 0, 2, 2]]), [i]), {}, 1),
    "RotaryEmbedding": (lambda i: (HEADS, ramp(5, 2), ramp(5, 2), [[0, 1, i]]), {}, 4),
    "TensorScatter": (lambda i: (ramp(1, 4, 2), ramp(1, 2, 2), [i]), {}, 2),
}


@pytest.mark.parametrize("op_type", INDEXED)
def test_an_index_that_onnx_runtime_rejects_is_an_error(op_type):
    arrays, attributes, largest = INDEXED[op_type]
    assert_same(*one_node(op_type, *arrays(largest), **attributes))
    for index in -1, largest + 1:
        file, inputs = one_node(op_type, *arrays(index), **attributes)
        with pytest.raises(Exception, match="ONNXRuntimeError"):
            onnxruntime.InferenceSession(file).run(None, inputs)
        with pytest.raises(webnn.ValidationError, match=f"'edge': index {index} is out of range"):
            run(webnn_onnx.read(file).model({}), inputs)


def test_ngrams_that_share_a_place_are_refused():
    lengths = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0}
    pool = {"pool_int64s": [1, 2], "ngram_counts": [0], "ngram_indexes": [0, 0]}
    file, _ = one_node("TfIdfVectorizer", [1, 2], mode="TF", **lengths, **pool)
    with pytest.raises(webnn.NotSupportedError, match="one place to several"):
        webnn_onnx.read(file).model({})
