"""What onnx's node cases leave out, such as old opsets, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from onnx_models import operators, parse, run, write

import webnn
from webnn.testing import error_bound, relative_error

generator = np.random.default_rng(0)


def normal(*shape):
    return generator.standard_normal(shape, np.float32)


def f32(*values):
    return np.array(values, np.float32)


def case(body, *shape, opset=21, emits=None, **weights):
    return pytest.param(body, shape, opset, emits, weights, id=f"{opset}: {body.strip()[:70]}")


def einsum(equation, first, *others):
    weights = {f"w{index}": normal(*shape) for index, shape in enumerate(others)}
    return case(
        f'y = Einsum<equation = "{equation}">({", ".join(["x", *weights])})', *first, **weights
    )


def recurrent(op_type, attributes, inputs="x, w, r, b", **options):
    rows = {"RNN": 3, "GRU": 9, "LSTM": 12}[op_type]
    weights = {"w": normal(2, rows, 4), "r": normal(2, rows, 3), "b": normal(2, 2 * rows)}
    body = f"""s, h = {op_type}<{attributes}, hidden_size = 3, direction = "bidirectional">
        ({inputs})
        y = Add(s, h)"""
    return case(body, 5, 2, 4, **weights, **options)


def resize(attributes, *scales, **options):
    return case(f'y = Resize<{attributes}>(x, "", s)', 1, 2, 5, 6, s=f32(1, 1, *scales), **options)


LENGTHS = np.array([5, 2], np.int32)
QUANTIZED = {"s": np.float32(0.02), "z": np.uint8(128)}
ASYMMETRIC = 'coordinate_transformation_mode = "asymmetric"'

CASES = [
    case(
        "y = Conv<pads = [1, 2], strides = [2]>(x, w, b)", 2, 3, 9, w=normal(4, 3, 3), b=normal(4)
    ),
    case(
        "y = Conv<pads = [1, 0, 1, 2, 1, 0], strides = [2, 1, 2], dilations = [2, 1, 1], group = 2>"
        "(x, w, b)",
        *(2, 4, 7, 5, 6),
        w=normal(6, 2, 3, 2, 2),
        b=normal(6),
    ),
    case(
        'y = Conv<auto_pad = "SAME_LOWER", strides = [2, 3]>(x, w)',
        1,
        1,
        7,
        8,
        w=normal(2, 1, 4, 3),
        emits=["conv2d"],
    ),
    case(
        "y = ConvTranspose<pads = [1, 0, 1, 0, 1, 0], strides = [2, 2, 3], group = 2, "
        "output_padding = [1, 0, 2]>(x, w, b)",
        *(2, 4, 3, 4, 2),
        w=normal(4, 3, 3, 2, 2),
        b=normal(6),
    ),
    case(
        "y = ConvTranspose<pads = [1, 1], strides = [2], output_padding = [1]>(x, w)",
        1,
        2,
        5,
        w=normal(2, 3, 3),
    ),
    case(
        "y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1>(x)",
        1,
        2,
        8,
        7,
        emits=["max_pool2d"],
    ),
    case(
        "y = AveragePool<kernel_shape = [3, 2], strides = [2, 2], pads = [1, 0, 1, 0], "
        "ceil_mode = 1, count_include_pad = 1>(x)",
        *(1, 2, 6, 7),
    ),
    case("y = GlobalAveragePool(x)", 1, 2, 3, 4, emits=["average_pool2d"]),
    case("y = Softmax<axis = 1>(x)", 2, 3, 4, opset=11),
    case("y = LogSoftmax(x)", 2, 3, 4, opset=7),
    case("y = Clip<min = -0.5>(x)", 9, opset=7),
    case("y = Slice<starts = [1], ends = [-1], axes = [1]>(x)", 2, 5, opset=9),
    case("y = Slice(x, a, b, axis, step)", 2, 9, a=[-2], b=[-99], axis=[1], step=[-3]),
    case('y = Pad<pads = [0, 1, 0, 2], mode = "reflect">(x)', 2, 4, opset=7),
    case("y = Pad(x, p)", 3, 4, p=[-1, 2, 1, -2]),
    case("a, y = Split<split = [1, 3], axis = 1>(x)", 2, 4, opset=11),
    case("a = Unsqueeze<axes = [0, 3]>(x) y = Squeeze<axes = [0]>(a)", 2, 4, opset=11),
    case("y = ReduceSum<axes = [-1], keepdims = 0>(x)", 2, 4, opset=11),
    case("y, i = TopK<k = 2>(x)", 3, 5, opset=9),
    case("y = Dropout<ratio = 0.3>(x)", 3, opset=7),
    case("y = Selu(x)", 9, opset=7),
    case("y = Shrink(x)", 9, opset=9),
    case("y = MeanVarianceNormalization(x)", 2, 3, 4, 4, opset=9),
    case(
        "y = Upsample<scales = [1.0, 1.0, 2.0, 3.0]>(x)", 1, 1, 2, 3, opset=7, emits=["resample2d"]
    ),
    case('y = Upsample<mode = "linear">(x, s)', 1, 1, 3, 3, opset=9, s=f32(1, 1, 2, 2)),
    case("y = Resize(x, s)", 1, 1, 5, 7, opset=10, s=f32(1, 1, 0.6, 1.5)),
    resize('mode = "linear"', 2, 0.5, emits=["resample2d"]),
    resize('mode = "linear"', 1.5, 0.7),
    resize(f'nearest_mode = "floor", {ASYMMETRIC}', 2, 2, emits=["resample2d"]),
    resize(f'nearest_mode = "floor", {ASYMMETRIC}', 1.4, 2.5),
    resize('mode = "cubic", coordinate_transformation_mode = "align_corners"', 2, 3),
    einsum("bhqd,bhkd->bhqk", (2, 3, 4, 5), (2, 3, 6, 5)),
    einsum("...ij,...jk", (2, 3, 4), (1, 4, 5)),
    einsum("ij,jk,kl->li", (2, 3), (3, 4), (4, 5)),
    einsum("bii->bi", (2, 3, 3)),
    einsum("i,j", (3,), (4,)),
    einsum("ijk,jl->", (2, 3, 4), (3, 2)),
    recurrent("LSTM", "input_forget = 0", emits=["split", "lstm", "add"]),
    recurrent("LSTM", "clip = 0.7", "x, w, r, b, n", n=LENGTHS),
    recurrent("LSTM", "input_forget = 1", 'x, w, r, b, "", "", "", p', p=normal(2, 9)),
    recurrent("GRU", "linear_before_reset = 1", emits=["split", "gru", "add"]),
    recurrent("GRU", "linear_before_reset = 0", "x, w, r, b, n", n=LENGTHS),
    recurrent("RNN", 'activations = ["Softsign", "Relu"]'),
    case(
        "y = LayerNormalization(x, g, b)",
        2,
        8,
        g=normal(8),
        b=normal(8),
        emits=["layer_normalization"],
    ),
    case("y = Gelu(x)", 9, emits=["gelu"]),
    case("y = Gemm<transB = 1>(x, w, b)", 2, 3, w=normal(4, 3), b=normal(4), emits=["gemm"]),
    case(
        "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)",
        *(4, 5),
        emits=["quantize_linear", "dequantize_linear"],
        **QUANTIZED,
    ),
    case(
        """q = QuantizeLinear(x, s, z)
        c = QLinearConv<pads = [1, 1, 1, 1]>(q, s, z, w, ws, wz, s, z, b)
        y = DequantizeLinear(c, s, z)""",
        *(1, 2, 4, 4),
        w=generator.integers(-9, 9, (3, 2, 3, 3), np.int8),
        ws=f32(0.0113, 0.0217, 0.0331),
        wz=np.zeros(3, np.int8),
        b=np.array([100, -900, 7], np.int32),
        **QUANTIZED,
    ),
    case(
        "d = DequantizeLinear<block_size = 4>(w, s) y = Add(x, d)",
        *(2, 10),
        w=generator.integers(-99, 99, (2, 10), np.int8),
        s=normal(2, 3),
    ),
    case("a = Cast<to = 11>(x) b = Mul(a, w) y = Cast<to = 1>(b)", 5, w=np.float64(0.1)),
    case("a = Mul(x, w) y = Atan(a)", 4, 50, w=f32(1e-6, 1, 9, 1e9).reshape(4, 1)),
    case("a = Mul(x, w) y = Asinh(a)", 3, 50, w=f32(1e-6, 1, 1e30).reshape(3, 1)),
    case("y = Det(x)", 3, 5, 5),
    case("y = STFT(x, step, w)", 2, 40, 1, step=4, w=normal(16)),
    case("s = SplitToSequence<axis = 1, keepdims = 0>(x) y = SequenceAt(s, i)", 2, 3, i=-1),
    case(
        """e, y = Loop(n, go, x) <body = b (int64 i, bool c, float[2] s)
            => (bool d, float[2] u, float[2] v) { d = Less(i, last) u = Add(s, x) v = Neg(u) }>""",
        2,
        n=2**63 - 1,
        go=True,
        last=3,
    ),
]


@pytest.mark.parametrize(("body", "shape", "opset", "emits", "weights"), CASES)
def test_matches_onnx_runtime(tmp_path, body, shape, opset, emits, weights):
    proto = parse(f"g (float{list(shape)} x) => (float[] y) {{ {body} }}", opset, **weights)
    path, inputs = write(tmp_path, proto), {"x": np.random.default_rng(1).normal(size=shape)}
    inputs["x"] = inputs["x"].astype(np.float32)
    (expected,) = onnxruntime.InferenceSession(path).run(None, inputs)
    model = webnn.load(path)
    assert relative_error(run(model, inputs)["y"], expected) <= error_bound("float32")
    assert emits in (None, operators(model))
