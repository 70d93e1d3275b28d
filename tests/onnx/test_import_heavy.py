"""Sampling, transforms, windows and recurrences over free sizes, against ONNX Runtime."""

import numpy as np
import pytest

import webnn

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

random = np.random.default_rng(0)


def normal(*shape):
    return random.normal(size=shape).astype(np.float32)


def one_node(op_type, inputs, outputs=1, opset=19, **attributes):
    """An input is None, a constant, or an array with the axes that are free."""
    h, declared, constants, feeds = onnx.helper, [], [], {}
    names = ["" if each is None else f"x{n}" for n, each in enumerate(inputs)]
    for name, each in zip(names, inputs):
        if isinstance(each, tuple):
            feeds[name], free = each
            shape = [None if a in free else size for a, size in enumerate(feeds[name].shape)]
            element = h.np_dtype_to_tensor_dtype(feeds[name].dtype)
            declared.append(h.make_tensor_value_info(name, element, shape))
        elif each is not None:
            constants.append(onnx.numpy_helper.from_array(np.asarray(each), name))
    results = [h.make_empty_tensor_value_info(f"y{n}") for n in range(outputs)]
    node = h.make_node(op_type, names, [each.name for each in results], **attributes)
    graph = h.make_graph([node], "g", declared, results, constants)
    return h.make_model(graph, opset_imports=[h.make_opsetid("", opset)], ir_version=9), feeds


@pytest.fixture
def check(tmp_path):
    def check(*node, backend="reference", hosted=False, **attributes):
        proto, feeds = one_node(*node, **attributes)
        onnx.save(proto, path := tmp_path / "model.onnx")
        model, context = webnn.load(path), webnn.create_context(backend=backend)
        steps = {each.operator for each in model.nodes if each.is_for_host}
        assert hosted == bool(steps - {webnn.ops.check_indices})  # a check cuts no partition
        results = context.compute(context.compile(model), feeds)
        for number, expected in enumerate(onnxruntime.InferenceSession(path).run(None, feeds)):
            assert results[f"y{number}"].shape == expected.shape
            bound = 1e-4 * abs(expected).max(initial=0)
            np.testing.assert_allclose(results[f"y{number}"], expected, rtol=0, atol=bound)

    return check


@pytest.mark.parametrize(
    ("mode", "padding", "backend"),
    [("bilinear", "zeros", "cpu"), ("nearest", "border", "reference"), ("bicubic", "zeros", "cpu")],
)
def test_grid_sample(check, mode, padding, backend):
    inputs = [(normal(2, 70, 5, 6), (0, 2, 3)), (normal(2, 4, 3, 2), (0, 1, 2))]
    check("GridSample", inputs, mode=mode, padding_mode=padding, backend=backend)


def test_deformable_convolution_over_a_free_image(check):
    image, offsets, mask = (
        (normal(2, *shape), (0, 2, 3)) for shape in [(4, 6, 7), (36, 6, 7), (18, 6, 7)]
    )
    inputs = [image, normal(5, 4, 3, 3), offsets, normal(5), mask]
    check("DeformConv", inputs, pads=[1] * 4, offset_group=2)


BOXES = np.float32([[1, 2, 30, 21], [-6, -5, 9, 7], [20, 10, 50, 44], [4, 4, 4.5, 5], [7, 7, 7, 7]])


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize(("mode", "ratio"), [("avg", 0), ("avg", 2), ("max", 0)])
def test_roi_align(check, mode, ratio, backend):
    inputs = [(normal(2, 3, 14, 17), (0, 2, 3)), (BOXES, (0,)), (np.int64([0, 1, 1, 0, 1]), (0,))]
    options = {"output_height": 3, "output_width": 2, "spatial_scale": 0.5, "mode": mode}
    check("RoiAlign", inputs, sampling_ratio=ratio, hosted=not ratio, backend=backend, **options)


def test_roi_align_without_boxes(check):
    inputs = [(normal(1, 3, 4, 5), (2, 3)), (BOXES[:0], (0,)), (np.int64([]), (0,))]
    check("RoiAlign", inputs, hosted=True, backend="cpu")


def test_max_roi_pool(check):
    boxes = np.concatenate([np.float32([[0], [1], [1], [0], [1]]), BOXES], 1)
    inputs = [(normal(2, 3, 14, 17), (0, 2, 3)), (boxes, (0,))]
    check("MaxRoiPool", inputs, pooled_shape=[3, 2], spatial_scale=0.5, hosted=True)


@pytest.mark.parametrize("length", [12, 400, 1031, 2 * 1031, 32768])
@pytest.mark.parametrize(("parts", "inverse", "onesided"), [(1, 0, 1), (2, 1, 0), (2, 1, 1)])
def test_long_transforms(tmp_path, length, parts, inverse, onesided):
    x = normal(2, length - 3, parts)
    proto, feeds = one_node(
        "DFT", [(x, (0, 1) if length < 20 else (0,)), length], inverse=inverse, onesided=onesided
    )
    onnx.save(proto, tmp_path / "model.onnx")
    context = webnn.create_context(backend="reference")
    y = context.compute(context.compile(webnn.load(tmp_path / "model.onnx")), feeds)["y0"]
    transform = np.fft.rfft if not inverse else np.fft.irfft if onesided else np.fft.ifft
    expected = transform(x @ np.array([1, 1j])[:parts] if inverse else x[..., 0], length)
    found = y @ np.array([1, 1j])[: y.shape[2]]
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * abs(expected).max())


def test_transform_of_a_free_length(check):
    check("DFT", [(normal(2, 14, 1), (0, 1))], onesided=1)


@pytest.mark.parametrize(("length", "step"), [(512, 160), (20, 5), (8, 11)])
def test_stft(check, length, step):
    inputs = [(normal(2, 1203, 1), (0, 1)), step, normal(length), length]
    check("STFT", inputs, backend="cpu")


def test_mel_weight_matrix(check):
    check("MelWeightMatrix", [20, 400, 16000, np.float32(20), np.float32(7600)])


@pytest.mark.parametrize(
    ("op_type", "attributes", "hosted"),
    [
        ("LSTM", {}, False),
        ("LSTM", {"backend": "cpu"}, False),
        ("GRU", {"linear_before_reset": 1}, False),
        ("LSTM", {"clip": 0.5}, True),
        ("GRU", {"activations": ["HardSigmoid", "Softsign"] * 2,
                 "activation_alpha": [0.2] * 2, "activation_beta": [0.5] * 2}, True),
        ("RNN", {}, True),
    ],
)  # fmt: skip
def test_sequence_lengths_over_free_steps(check, op_type, attributes, hosted):
    gates, states = {"LSTM": (4, 2), "GRU": (3, 1), "RNN": (1, 1)}[op_type]
    weights = normal(2, gates * 5, 3), normal(2, gates * 5, 5) / 2, normal(2, gates * 10)
    initial = [(normal(2, 4, 5), (1,)) for _ in range(states)]
    inputs = [(normal(6, 4, 3), (0, 1)), *weights, (np.int32([6, 2, 0, 1]), (0,)), *initial]
    options = {"hidden_size": 5, "direction": "bidirectional", **attributes}
    check(op_type, inputs, 1 + states, hosted=hosted, **options)


@pytest.mark.parametrize("rank", [1, 3])
@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose", "MaxPool", "AveragePool"])
def test_windows_over_free_sizes(check, op_type, rank):
    inputs = [(normal(2, 4, *[7, 6, 5][:rank]), (0, 2, 3, 4))]
    inputs += [normal(4, 4, *[3] * rank), normal(4)] if "Conv" in op_type else []
    check(op_type, inputs, kernel_shape=[3] * rank, strides=[2] * rank, pads=[1] * 2 * rank)


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_counting_ngrams(check, mode):
    pool = {"pool_int64s": [0, 2, 1, 0, 0, 0], "ngram_counts": [0, 2], "weights": [1.0, 2, 3, 4]}
    lengths = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 2}
    x = random.integers(0, 3, (3, 9)), (0, 1)
    check("TfIdfVectorizer", [x], mode=mode, ngram_indexes=[1, 0, 3, 2], **pool, **lengths)


@pytest.mark.parametrize("target", [np.float32, np.int32])
def test_bits_of_floats(tmp_path, target):
    x = np.float32([0, -0.0, 1, -2.5, 1e-40, 2**-126, 3.4e38, -np.inf, np.nan, *normal(20)])
    source = x.view(np.int32) if target is np.float32 else x
    to = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(target))
    proto, feeds = one_node("BitCast", [(source, (0,))], opset=26, to=to)
    onnx.save(proto, tmp_path / "model.onnx")
    context = webnn.create_context(backend="cpu")
    y = context.compute(context.compile(webnn.load(tmp_path / "model.onnx")), feeds)["y0"]
    assert (y.dtype, y.tobytes()) == (target, x.tobytes())
