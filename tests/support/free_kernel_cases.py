"""Graphs with free dimensions that reach every kernel, and calls at sizes around its tiles."""

import math

import numpy as np
from graphs import normal

import webnn
from webnn import Dim, ops

SIZES = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 15, 16, 17, 23, 24, 25, 31, 32, 33, 47, 49, 64, 65]
BATCHES = [1, 1, 1, 2, 3, 0]


def _weights(b, *shape):
    return b.constant(normal(*shape, seed=sum(shape)) / math.sqrt(math.prod(shape[1:])))


def linear(b):
    x = b.input("x", ["batch", "m", 70])
    halves = b.constant((normal(70, 300) * 16).round() / 16)  # packed as bfloat16
    return [b.gelu(x @ _weights(b, 70, 37) + _weights(b, 37)), b.relu(x @ halves)]


def matmul(b):
    x, y = b.input("x", ["batch", "m", "k"]), b.input("y", ["batch", "k", "n"])
    return [b.relu(x @ y), x @ b.transpose(x, permutation=[0, 2, 1]) * 0.5]


def few_rows(b):
    x, y = b.input("x", ["batch", 2, "k"]), b.input("y", ["batch", "n", "k"])
    return [b.relu(x @ b.transpose(y, permutation=[0, 2, 1]))]


def weights_in_blocks(b):
    """Products that share an operand, and a lookup in the weights of some of them."""
    x, ids = b.input("x", ["batch", "m", 64]), b.input("ids", ["batch", "m"], "int32")
    table = b.constant(np.random.default_rng(0).integers(-8, 8, (64, 37)), "int4")
    signs = b.where(b.greater(x, 0), b.constant(1.0), b.constant(-1.0))  # exact as int8
    scales = _weights(b, 2, 37), _weights(b, 2, 1)
    products = [
        ops.quantized_matmul(b, signs, table, b_scale=scale, activations="int8") for scale in scales
    ]
    return [*products, ops.quantized_gather(b, table, ids, scales[0])]


def integer_products(b):
    x, image = b.input("x", ["m", 300], "uint8"), b.input("image", [1, 5, "h", "w"], "int8")
    weights, filter = (
        b.constant((normal(*s) * 30).astype("int8")) for s in [(300, 19), (7, 5, 3, 3)]
    )
    zero = b.constant([[3]], "uint8")
    sums = ops.quantized_conv2d(b, image, filter, padding=[1] * 4)
    return [ops.quantized_matmul(b, x, weights, None, zero), sums]


def quantized_layers(b):
    steps = b.constant(np.full([1] * 4, 0.25)), b.constant(np.full([1] * 4, -3), "int8")
    x = b.dequantize_linear(b.input("x", ["batch", "h", "w", 20], "int8"), *steps)
    filter = b.dequantize_linear(b.constant((normal(20, 1, 3, 3) * 2).astype("int8")), *steps)
    options = {"groups": 20, "input_layout": "nhwc"}
    off_ties = 2.0**-8  # an integer kernel may round a tie either way
    y = b.conv2d(x, filter, padding=[1] * 4, **options) * 0.125 + x + off_ties
    halved = b.conv2d(x, filter, strides=[2, 2], auto_pad="same-upper", **options)
    pooled = b.max_pool2d(x, window_dimensions=[3, 3], padding=[1] * 4, layout="nhwc")
    return [halved, *(b.quantize_linear(each, *steps) for each in (y, pooled, b.tanh(x)))]


def convolution(b):
    x = b.input("x", ["batch", 3, "h", "w"])
    y = b.conv2d(x, _weights(b, 18, 3, 3, 3), bias=_weights(b, 18), strides=[2, 2], padding=[1] * 4)
    same = b.conv2d(y, _weights(b, 20, 18, 3, 2), strides=[2, 3], auto_pad="same-upper")
    return [b.relu(same), b.conv2d(y, _weights(b, 6, 9, 1, 1), groups=2)]


def winograd(b):
    x = b.input("x", ["batch", "h", "w", 24])
    return [
        b.relu(b.conv2d(x, _weights(b, 24, 24, 3, 3), padding=[1] * 4, input_layout="nhwc") + x)
    ]


def toom_cook(b):
    x, outputs = b.input("x", ["batch", 1, "w", 40]), []
    for taps, dilation, features in (3, 1, 40), (5, 2, 70), (11, 3, 1):
        window = {"padding": [0, 0, taps * dilation, 1], "dilations": [1, dilation]}
        weights = _weights(b, features, 40, 1, taps)
        outputs.append(b.relu(b.conv2d(x, weights, input_layout="nhwc", **window)))
    column = b.transpose(x, permutation=[0, 3, 2, 1])
    outputs.append(b.instance_normalization(b.concat([x] * 8, 3), layout="nhwc"))
    return [*outputs, b.conv2d(column, _weights(b, 48, 40, 7, 1), padding=[3, 3, 0, 0])]


def large_filters(b):
    """Toom-Cook's method in two dimensions, and groups narrower than a vector."""
    image, x = b.input("image", ["batch", 3, "h", "w"]), b.input("x", ["batch", "h", "w", 24])
    window = {"padding": [2] * 4, "input_layout": "nhwc"}
    return [
        b.relu(b.conv2d(image, _weights(b, 64, 3, 7, 7), strides=[2, 2], padding=[3] * 4)),
        b.conv2d(x, _weights(b, 40, 24, 5, 5), **window),
        b.conv2d(x, _weights(b, 24, 4, 3, 3), groups=6, strides=[1, 2], **window),
    ]


def interpolation(b):
    table, weights = b.input("table", [19, 70]), b.input("weights", [3, "n", 1])
    indices = b.input("indices", [3, "n"], "int32")
    sums = b.reduce_sum(b.gather(table, indices) * weights, axes=[0])
    return [b.sin(sums), b.reduce_max(b.gather(b.transpose(table), indices) * weights, axes=[0])]


def depthwise(b):
    x = b.input("x", ["batch", "h", "w", 19])
    window = {"groups": 19, "input_layout": "nhwc"}
    return [
        b.conv2d(x, _weights(b, 19, 1, 3, 3), padding=[1] * 4, **window),
        b.conv2d(x, _weights(b, 19, 1, 5, 5), strides=[2, 2], auto_pad="same-lower", **window),
    ]


def transposed_convolution(b):
    x = b.input("x", ["batch", 17, "h", "w"])
    return [
        b.conv_transpose2d(x, _weights(b, 17, 5, 2, 2), strides=[2, 2], bias=_weights(b, 5)),
        b.conv_transpose2d(x, _weights(b, 17, 2, 3, 4), strides=[2, 3], padding=[1, 0, 1, 0]),
        b.conv_transpose2d(x, _weights(b, 17, 1, 5, 5), strides=[5, 5]),
    ]


def pools(b):
    x = b.input("x", ["batch", 5, "h", "w"])
    window = {"window_dimensions": [3, 2], "strides": [2, 2], "padding": [1] * 4}
    return [
        b.max_pool2d(x, **window, output_shape_rounding="ceil"),
        b.average_pool2d(x, **window),
        b.l2_pool2d(x),
    ]


def reductions(b):
    x = b.abs(b.input("x", ["batch", "m", "n"]))
    kinds = {
        "sum": [2],
        "mean": [1],
        "max": [0, 2],
        "l2": [1, 2],
        "log_sum_exp": [2],
        "product": [1],
    }
    return [getattr(b, f"reduce_{kind}")(x, axes=axes) for kind, axes in kinds.items()]


def normalizations(b):
    x = b.input("x", ["batch", "m", "n"])
    standard = b.layer_normalization(x, axes=[1, 2], epsilon=0.01)
    return [b.softmax(x, 2), b.softmax(x, 1), standard, ops.rms_normalization(b, x)]


def broadcasting(b):
    x, y = b.input("x", ["batch", "m", "n"]), b.input("y", ["rows", "columns"])
    return [b.tanh(x) * y, b.transpose(x) + x.shape[1], b.expand(y, [2, *(x + y).shape[1:]])]


def movement(b):
    x = b.input("x", ["batch", "m", "n"])
    batch, m, n = x.shape
    flat = b.reshape(b.transpose(x, permutation=[0, 2, 1]), [batch, m * n])
    return [
        b.concat([flat, b.reshape(-x, flat.shape)], 1),
        b.slice(x, [0, m // 2, 0], [batch, m - m // 2, n], strides=[1, 1, 3]),
        *b.split(x, [n // 3, n - n // 3], axis=2),
        b.pad(x, [0, 1, n % 3], [1, m, 2], value=7),
        b.tile(b.reverse(x), [1, 2, batch]),
        b.triangular(x, diagonal=n - m),
    ]


def edges(b):
    x = b.input("x", [2, 3, "h", "w"])
    return [
        b.pad(x, [0, 0, 2, 0], [0, 0, 1, 3], mode="edge"),
        b.pad(x, [0, 0, 1, 0], [0, 0, 0, x.shape[3] // 2], mode="reflection"),
        b.resample2d(x, scales=[2, 1.5]),
        b.resample2d(x, mode="linear", sizes=[x.shape[3], 5]),
        b.arg_max(x, 3),
    ]


def indexing(b):
    x, at = b.input("x", ["m", "n"]), b.input("at", ["k"], "int32")
    rows = b.reshape(b.range(x.shape[0] - 1, -1, -1), [x.shape[0], 1])
    return [b.gather(x, at), b.gather(x, at, axis=1), b.scatter_nd(x, rows, -x), b.shape(x)]


def attention(b):
    query, key = b.input("q", ["batch", 4, "m", 8]), b.input("k", ["batch", 2, "past", 8])
    key = b.concat([key, b.slice(query, [0] * 4, [query.shape[0], 2, Dim("m"), 8])], 2)
    return [ops.attention(b, query, key, -key, causal=True)]


def masked_attention(b):
    """Any number of queries and of keys, with masks that are stored and that are computed."""
    query, key = b.input("q", [1, 2, "m", 5]), b.input("k", [1, 1, "n", 5])
    value, given = b.input("v", [1, 1, "n", 3]), b.input("mask", ["m", "n"])
    padding = b.greater(b.input("padding", [1, 1, 1, "n"]), -0.5)
    m, n = given.shape
    rows = b.reshape(b.cast(b.range(0, m), "int64"), [m, 1])
    shown = b.logical_and(b.lesser_or_equal(b.cast(b.range(0, n), "int64"), rows), padding)
    lowest = b.where(shown, b.constant(0.0), b.constant(np.finfo(np.float32).min))
    return [
        ops.attention(b, query, key, value, given, window=7),
        ops.attention(b, query, key, value, lowest),
        ops.attention(b, query, key, value, b.expand(padding, [1, 1, m, n]), causal=True),
    ]


def running_sums(b):
    x = b.abs(b.input("x", ["batch", "m", "n"]))
    return [
        b.cumulative_sum(x, 2) * 2,
        b.cumulative_sum(x, 1, exclusive=True, reversed=True),
        b.cumulative_sum(b.cast(x * 9, "int64"), 0, reversed=True),
    ]


def lstm(b):
    x, state = b.input("x", ["m", "n", 7]), b.input("state", [2, "n", 19])
    shapes = {"bias": (2, 76), "recurrent_bias": (2, 76), "peephole_weight": (2, 57)}
    options = {name: _weights(b, *shape) for name, shape in shapes.items()}
    options |= {"direction": "both", "return_sequence": True, "initial_cell_state": state}
    return b.lstm(x, _weights(b, 2, 76, 7), _weights(b, 2, 76, 19) * 8, x.shape[0], 19, **options)


def gru(b):
    x, given = b.input("x", ["m", 2, 7]), b.input("weights", [1, 15, 5])
    weights = _weights(b, 1, 96, 7), _weights(b, 1, 96, 32) * 8
    early = {"reset_after": False, "recurrent_bias": _weights(b, 1, 96), "layout": "rzn"}
    return [
        *b.gru(x, *weights, x.shape[0], 32, direction="backward", return_sequence=True, **early),
        *b.gru(x, _weights(b, 1, 15, 7), given * 0.2, x.shape[0], 5),
    ]


def dynamic_quantization(b):
    """Its ends make the scale 1/16, and the zero point is 100."""
    x = b.clamp(b.input("x", ["batch", "m", 5]), min_value=-6, max_value=6)
    ends = b.constant(np.float32([-100, 155]) / 16)
    whole = b.concat([b.reshape(x, [math.prod(x.shape)]), ends], 0)
    return [*ops.dynamic_quantize(b, whole), *ops.dynamic_quantize(b, b.abs(x) * 0)]


FREE_CASES = [
    linear, matmul, integer_products, weights_in_blocks, convolution, winograd, depthwise,
    transposed_convolution, pools, reductions, normalizations, broadcasting, movement, edges,
    indexing, attention, running_sums, lstm, gru, toom_cook, interpolation, masked_attention,
    quantized_layers, dynamic_quantization, large_filters, few_rows,
]  # fmt: skip


def _array(random, descriptor):
    values = random.normal(size=descriptor.shape)
    return (values if descriptor.data_type == "float32" else values * 30 // 1 % 100).astype(
        descriptor.dtype
    )


def calls_of(case, count=24, most_elements=60_000):
    """The model, and inputs at which it is valid. The first ones have sizes of 0 and 1."""
    b, random = webnn.GraphBuilder(), np.random.default_rng(FREE_CASES.index(case))
    model = b.model({f"output{n}": each for n, each in enumerate(case(b))})
    names = sorted({str(n) for x in model.inputs.values() for n in x.shape if isinstance(n, Dim)})
    calls = []
    while len(calls) < count:
        choices = SIZES[:3] if len(calls) < count // 3 else SIZES
        sizes = {n: random.choice(BATCHES if n == "batch" else choices) for n in names}
        for name, other in ("rows", "m"), ("columns", "n"):
            if name in sizes:
                sizes[name] = random.choice([1, sizes[other], sizes[name]])
        try:
            inputs = model.bind(sizes).inputs
        except webnn.ValidationError:
            continue
        if sum(each.size for each in inputs.values()) <= most_elements:
            calls.append({name: _array(random, each) for name, each in inputs.items()})
    return model, calls
