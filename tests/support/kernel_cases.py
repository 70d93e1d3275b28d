"""Seeded one-kernel graphs, at sizes below, at and above the tiles and vectors of any backend."""

from functools import partial

import numpy as np

import webnn
from webnn import ops
from webnn.testing import error_bound, relative_error

EDGES = [1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 15, 16, 17, 23, 24, 25, 31, 32, 33, 47, 48, 49, 63, 64, 65]
INTEGERS = {"int8": (-128, 127), "uint8": (0, 255), "int4": (-8, 7), "uint4": (0, 15)}


class Maker:
    """A builder that also makes up the inputs."""

    def __init__(self, seed):
        self.b, self.random = webnn.GraphBuilder(), np.random.default_rng(seed)
        self.inputs = {}
        self.float_type = "float32"

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def size(self, most=65, least=1):
        return self.pick(*(size for size in EDGES if least <= size <= most))

    def given(self, array, constant=False):
        if constant:
            return self.b.constant(array)
        name = f"input{len(self.inputs)}"
        self.inputs[name] = array
        return self.b.input(name, array.shape, array.dtype)

    def floats(self, *shape, constant=False):
        return self.given(self.random.normal(size=shape).astype(self.float_type), constant)

    def integers(self, data_type, *shape, constant=False):
        lowest, highest = INTEGERS[data_type]
        values = self.random.integers(lowest, highest + 1, shape)
        return self.given(values.astype(webnn.Descriptor((), data_type).dtype), constant)

    def weights(self, *shape):
        return self.floats(*shape, constant=self.pick(True, True, False))

    def finished(self, y):
        """With one of the formulas that a kernel may have fused to it."""
        b = self.b
        return self.pick(
            lambda: y,
            lambda: b.relu(y + self.floats(*y.shape)),
            lambda: b.gelu(y + self.weights(*y.shape[-1:])),
            lambda: b.transpose(y) * 2,
            lambda: b.concat([y, b.neg(y)], len(y.shape) - 1) if y.shape else y,
        )()

    def image(self, layout, channels, least=1, most=17):
        sizes = {"n": self.pick(1, 1, 2), "c": channels}
        sizes |= {letter: self.size(most, least) for letter in "hw"}
        return self.floats(*(sizes[letter] for letter in layout))

    def pair(self, *choices):
        return [self.pick(*choices), self.pick(*choices)]

    def padding(self):
        return self.pick([0] * 4, [1] * 4, self.pair(0, 1, 2) + self.pair(0, 1, 3))


def product(m):
    rows, depth, columns = m.size(), m.size(), m.size()
    left, right = m.pick(((), ()), ((3,), ()), ((2, 3), (3,)), ((2, 1), (1, 2)))
    a = m.pick(lambda: m.floats(*left, rows, depth), lambda: _flipped(m, *left, rows, depth))()
    b = m.pick(
        lambda: m.weights(*right, depth, columns), lambda: _flipped(m, *right, depth, columns)
    )()
    return m.b.matmul(a, b)


def _flipped(m, *shape):
    order = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
    return m.b.transpose(m.floats(*(shape[axis] for axis in order)), permutation=order)


def large_product(m):
    rows, depth, columns = m.pick(1, 49, 197), m.pick(64, 700, 2049), m.pick(40, 128, 301)
    return m.b.matmul(m.floats(rows, depth), m.weights(depth, columns))


def few_rows(m):
    rows, depth = m.pick((1,), (1,), (3,), (8,), (2, 2)), m.pick(64, 65, 79, 257, 4200)
    batch = m.pick((), (), rows[:-1])
    return m.b.matmul(m.floats(*rows, depth), _flipped(m, *batch, depth, m.size()))


def _convolution(m, channels, features, groups, taps, least, most=17, **window):
    layout = m.pick("nchw", "nhwc")
    x = m.image(layout, channels * groups, least, most)
    filter = m.weights(features * groups, channels, *taps)
    bias = m.pick(lambda: None, lambda: m.weights(features * groups))()
    options = {"groups": groups, "input_layout": layout, "padding": m.padding()}
    return m.b.conv2d(x, filter, bias=bias, **options, **window)


def convolution(m):
    window = {"strides": m.pair(1, 1, 2, 3), "dilations": m.pair(1, 1, 2)}
    return _convolution(m, m.size(33), m.size(), m.pick(1, 1, 3), m.pair(1, 2, 3), 5, **window)


def three_by_three(m):
    return _convolution(m, m.size(65, 16), m.size(65, 16), 1, (3, 3), 3, m.pick(9, 49))


def large_filter(m):
    """Mostly by Toom-Cook's method."""
    window = m.pick({}, {"strides": m.pair(1, 2, 2, 3)}, {"dilations": m.pair(1, 2)})
    taps = m.pair(3, 5, 7, 7, 9)
    return _convolution(m, m.pick(3, 4, 17, 32), m.pick(48, 65), 1, taps, 19, 33, **window)


def narrow_groups(m):
    window = {"strides": m.pair(1, 1, 2), "dilations": m.pair(1, 1, 2)}
    group = m.pick(2, 4, 8)
    return _convolution(m, group, group, m.size(9, 2), m.pair(1, 3, 3, 5), 9, 33, **window)


def depthwise(m):
    window = {"strides": m.pair(1, 1, 2), "dilations": m.pair(1, 1, 2)}
    return _convolution(m, 1, 1, m.size(33, 2), m.pair(1, 3, 3, 5), 9, 33, **window)


def transposed_convolution(m):
    layout, groups = m.pick("nchw", "nhwc"), m.pick(1, 1, 2, 9)
    channels, features = (1, 1) if groups == 9 else (m.size(17), m.size(25))
    return m.b.conv_transpose2d(
        m.image(layout, channels * groups, 7, 9),
        m.weights(channels * groups, features, *m.pair(1, 2, 3, 4)),
        bias=m.weights(features * groups),
        strides=m.pair(1, 2, 3),
        dilations=m.pair(1, 1, 2, 3),
        padding=m.padding(),
        groups=groups,
        input_layout=layout,
    )


def integer_product(m):
    """Its sums are exact, so they are compared as the low bits that a float32 holds."""
    first, second = m.pick("uint8", "int8"), m.pick(*INTEGERS)
    is_constant, features = "4" in second or m.pick(True, True, False), m.size()
    if m.pick(True, False):
        depth = m.pick(m.size(), 257, 700)
        operator, options, shape = ops.quantized_matmul, {}, (depth, features)
        x, zeros = m.integers(first, 2, m.size(), depth), (1, m.pick(1, features))
    else:
        operator, options = ops.quantized_conv2d, {"padding": m.padding(), "strides": m.pair(1, 2)}
        shape, zeros = (features, m.size(33), *m.pair(1, 3)), (m.pick(1, features), 1, 1, 1)
        x = m.integers(first, 1, shape[1], m.size(9, 3), m.size(9, 3))
    w = m.integers(second, *shape, constant=is_constant)
    x_zero = m.pick(None, m.integers(first, *[1] * len(x.shape)))
    w_zero = m.pick(None, m.integers(second, *zeros, constant=True))
    sums = operator(m.b, x, w, None, x_zero, None, w_zero, **options)
    return m.b.cast(m.b.cast(sums, "uint8"), m.float_type)


def scaled_product(m):
    """Scales are powers of two, so that even a requantized result is the reference's exactly."""

    def steps(data_type, *shape):
        is_constant = m.pick(True, True, False)
        scale = m.given(np.float32(2.0 ** m.random.integers(-7, -4, shape)), is_constant)
        return scale, m.integers(data_type, *shape, constant=is_constant)

    first, second, features = m.pick("uint8", "int8"), m.pick("uint8", "int8", "int8"), m.size()
    if m.pick(True, False):
        operator, options, shape = ops.quantized_matmul, {}, (m.size(), features)
        x, per_feature = m.integers(first, 2, m.size(), shape[0]), (1, m.pick(1, features))
    else:
        operator, options = ops.quantized_conv2d, {"padding": m.padding(), "strides": m.pair(1, 2)}
        shape, per_feature = (features, m.size(17), *m.pair(1, 3)), (m.pick(1, features), 1, 1, 1)
        x = m.integers(first, m.pick(1, 2), shape[1], m.size(9, 3), m.size(9, 3))
    w, ones = m.integers(second, *shape, constant=m.pick(True, True, False)), [1] * len(x.shape)
    bias = m.pick(None, m.b.constant(m.random.integers(-64, 64, features) / 4))
    output = m.pick((), steps(m.pick("uint8", "int8"), *ones))
    y = operator(
        m.b, x, w, *steps(first, *ones), *steps(second, *per_feature), bias, *output, **options
    )
    return m.b.cast(y, m.float_type)


def integer_depthwise(m):
    """Also with a multiplier, and with a few channels in each group."""
    groups, (channels, features) = m.size(65, 2), m.pick((1, 1), (1, 1), (1, 1), (1, 2), (4, 3))
    first, second = m.pick("uint8", "int8"), m.pick("uint8", "int8", "int8")
    x = m.integers(first, m.pick(1, 2), groups * channels, m.size(17, 9), m.size(17, 9))
    w = m.integers(second, groups * features, channels, *m.pair(1, 2, 3, 3, 5), constant=True)
    x_zero = m.pick(None, m.integers(first, 1, 1, 1, 1, constant=True))
    w_zero = m.pick(None, m.integers(second, m.pick(1, w.shape[0]), 1, 1, 1, constant=True))
    window = {"padding": m.padding(), "strides": m.pair(1, 1, 2, 3), "dilations": m.pair(1, 1, 2)}
    sums = ops.quantized_conv2d(m.b, x, w, None, x_zero, None, w_zero, groups=groups, **window)
    return m.b.cast(m.b.cast(sums, "uint8"), m.float_type)


def byte_activations(m):
    """Scales are powers of two, so that the results are the reference's exactly."""
    b, data_type, shape = m.b, m.pick("uint8", "int8"), (1, m.size(33), m.size(9, 3), m.size(9, 3))

    def steps():
        scale = b.constant(np.full([1] * 4, 2.0 ** m.pick(-5, -4, -3)))
        return scale, m.integers(data_type, 1, 1, 1, 1, constant=True)

    def rounded(y):
        return b.dequantize_linear(b.quantize_linear(y, *(own := steps())), *own)

    x, y = (b.dequantize_linear(m.integers(data_type, *shape), *steps()) for _ in range(2))
    x = rounded(b.relu(x + y))
    result = m.pick(
        lambda: b.clamp(x * y, min_value=-1, max_value=6) - x,
        lambda: b.max_pool2d(x, window_dimensions=[3, 3], padding=[1] * 4, strides=[2, 2]),
        lambda: b.average_pool2d(x, window_dimensions=[2, 2]),
        lambda: b.pad(b.concat([x, y], 1), [0, 0, 1, 2], [0, 1, 0, 1], value=0.5),
        lambda: b.resample2d(x, scales=[2, 2]),
        lambda: x * rounded(b.sigmoid(x)),
        lambda: b.gelu(y),
    )()
    return b.cast(rounded(result), m.float_type)


def _in_blocks(m, blocks, length, columns):
    """Constant weights, with scales that may fit 16 bits, and their zero points."""
    kind, shape = m.pick(*INTEGERS), (blocks, m.pick(1, columns, columns))
    w = m.integers(kind, blocks * length, columns, constant=True)
    scale = m.random.normal(size=shape)
    scale = m.pick(scale, scale.astype(np.float16), np.rint(scale * 16) / 16) / 64
    zero = m.pick(
        None, m.integers(kind, *shape, constant=True), m.b.constant(np.full(shape, 7), kind)
    )
    return w, m.b.constant(scale, m.float_type), zero


def block_product(m):
    """Each block of floats is whole numbers up to 127, which quantizing to int8 leaves alone."""
    length, blocks, columns = m.pick(8, 16, 24, 32, 128, 320), m.size(9), m.size()
    x = m.random.integers(-127, 128, (m.pick(1, 2), m.pick(1, m.size(17)), blocks * length))
    x[..., 1::8] = 127
    x, order = (x / 64).astype(m.float_type), m.pick([0, 1, 2], [1, 0, 2], [0, 2, 1])
    x = m.b.transpose(m.given(x.transpose(order).copy()), permutation=order)
    w, scale, zero = _in_blocks(m, blocks, length, columns)
    bias, activations = m.pick(None, m.weights(columns)), m.pick("float", "int8")
    return ops.quantized_matmul(m.b, x, w, None, None, scale, zero, bias, activations=activations)


def block_lookup(m):
    columns = m.size()
    table, scale, zero = _in_blocks(m, m.size(5), m.pick(8, 32, 320), columns)
    wild = m.random.integers(-2 * columns, 2 * columns, m.pick((), (m.size(9),), (2, m.size(5))))
    return m.b.neg(ops.quantized_gather(m.b, table, m.given(np.asarray(wild)), scale, zero))


def forest(m):
    """Its indices are wild, and its nodes form cycles."""
    features, splits, leaves = m.size(9), m.size(), m.size()
    grid = np.float32([-1, 0, 0.5, 2, np.inf, np.nan])
    x = m.b.transpose(m.given(m.random.choice(grid, (features, m.size()))))

    def indices(count, *shape):
        return m.b.constant(m.random.integers(-1, count + 2, shape), "int32")

    totals = ops.tree_ensemble(
        m.b,
        x,
        indices(splits, m.pick(1, 3), m.size(20)),
        indices(features, splits),
        m.b.constant(m.random.choice(grid, splits)),
        indices(splits + leaves, splits, 4),
        m.b.constant(m.random.normal(size=(leaves, m.pick(1, 2, m.size()))), "float32"),
        depth=m.size(6),
        aggregate=m.pick("sum", "min", "max"),
    )
    return m.b.cast(totals, np.dtype(m.float_type).name)


def attention(m):
    batch, heads, queries = m.pick(1, 2), m.pick(1, 2), m.pick(1, 2, m.size(), m.size())
    keys, features, group = m.pick(m.size(), m.size(), 129, 200), m.size(33), m.pick(1, 1, 3)
    query = m.b.transpose(
        m.floats(batch, queries, heads * group, features), permutation=[0, 2, 1, 3]
    )
    key = m.floats(batch, heads, keys, features)
    value = m.floats(batch, heads, keys, m.pick(features, m.size()))
    shape = m.pick((batch, 1, 1, keys), (queries, keys), (heads * group, queries, 1))
    shown = m.random.random(shape) < 0.8
    added = np.where(shown, m.random.normal(size=shape), -np.inf).astype(m.float_type)
    mask = m.pick(lambda: None, lambda: m.given(shown.astype(np.uint8)), lambda: m.given(added))()
    positions = m.pick(None, m.given(m.random.integers(-3, keys + 3, batch, np.int32)))
    options = {"causal": m.pick(True, False), "window": m.pick(None, None, 5, 70)}
    return ops.attention(m.b, query, key, value, mask, positions, **options)


def pool(m):
    layout = m.pick("nchw", "nhwc")
    operator = m.pick(m.b.max_pool2d, m.b.average_pool2d, m.b.l2_pool2d)
    x = m.image(layout, m.size(33), 23, 33)
    window = {"window_dimensions": m.pair(1, 2, 3, 19), "strides": m.pair(1, 2, 3)}
    return operator(x, layout=layout, **m.pick({}, window, window | {"padding": m.padding()}))


def _block(m):
    x = m.floats(m.size(5), m.size(33), m.pick(m.size(), m.size(), 130))
    return m.b.transpose(x, permutation=m.random.permutation(3).tolist())


def _axes(m):
    return m.pick([0], [1], [2], [0, 1], [1, 2], [0, 2], [0, 1, 2])


def reduction(m):
    name = m.pick("sum", "mean", "max", "min", "l1", "l2", "sum_square", "log_sum_exp")
    x = m.b.abs(_block(m))  # so that no sum cancels
    return getattr(m.b, f"reduce_{name}")(x, axes=_axes(m), keep_dimensions=m.pick(True, False))


def normalization(m):
    x, axes, kind = _block(m), _axes(m), m.pick("softmax", "layer", "rms")
    if kind == "softmax":
        return m.b.softmax(x, axes[0])
    scale, bias = (m.weights(*(x.shape[axis] for axis in axes)) for _ in range(2))
    if kind == "rms":
        return ops.rms_normalization(m.b, x, scale, axes=axes, epsilon=0.01)
    return m.b.layer_normalization(x, scale=scale, bias=bias, axes=axes, epsilon=0.01)


def elementwise(m):
    x = m.pick(lambda: _block(m), lambda: m.floats(2, m.pick(2047, 2048, 2049, 5000)))()
    other = m.floats(*(m.pick(1, size) for size in x.shape))
    return m.b.where(m.b.greater(x, other), m.b.tanh(x), m.b.reverse(x) * other)


def indexing(m):
    x, axis = _block(m), m.pick(0, 1, 2)
    size = x.shape[axis]
    if m.pick(True, False):
        wild = m.random.integers(-2 * size, 2 * size, (m.size(9), m.size(5)))
        return m.b.gather(x, m.given(wild), axis=axis)
    order = m.random.random(x.shape).argsort(axis).astype(np.int32)
    return m.b.scatter_elements(x, m.given(order), m.floats(*x.shape), axis=axis)


def dynamic_quantization(m):
    """The range is 255 eighths, so that every quotient is exact, ties included."""
    shape = m.pick((m.size(),), (m.size(), m.size()), (3, m.size(), 257))
    low, sixteenths = m.pick(0, -510, -200, -201), m.random.integers(0, 511, shape)
    sixteenths.flat[0], sixteenths.flat[-1] = 0, 510
    x = m.given(np.float32((sixteenths + low) / 16))
    x = m.pick(lambda: x, lambda: m.b.transpose(x), lambda: m.b.reverse(x))()
    integers, scale, zero_point = ops.dynamic_quantize(m.b, x)
    y = (m.b.cast(integers, "float32") + m.b.cast(zero_point, "float32")) * scale
    return m.b.cast(y, m.float_type)


FAMILIES = [
    product, large_product, convolution, three_by_three, depthwise, transposed_convolution, pool,
    reduction, normalization, elementwise, indexing, integer_product, scaled_product, attention,
    block_product, block_lookup, forest, integer_depthwise, byte_activations,
    dynamic_quantization,
    large_filter, narrow_groups, few_rows,
]  # fmt: skip


def kernel_case(family, seed, count):
    """A model with `count` independent outputs, and its inputs."""
    m, outputs = Maker([seed, FAMILIES.index(family)]), {}
    for number in range(count):
        m.float_type = m.pick("float32", "float32", "float32", "float16")
        outputs[f"output{number}"] = m.finished(family(m))
    return m.b.model(outputs, keep_inputs=True), m.inputs


def tile_case(tile, lanes, is_full=True):
    """Matmuls below, at and above a microkernel's size, and a padded convolution.

    Integers include the longest sum of the largest products, which no 16-bit intermediate holds.
    """
    m, is_integer, dot = Maker(0), tile.accumulator == "int32", getattr(tile, "dot", None)
    rows = getattr(tile, "rows", None) or tile.height
    columns = getattr(tile, "columns", None) or tile.vectors * lanes

    def given(*shape, constant=False):
        if is_integer:
            return m.integers("int8", *shape, constant=constant)
        if dot:  # numbers that bfloat16 holds
            return m.given(np.float32(m.random.integers(-128, 128, shape) / 64), constant)
        return m.floats(*shape, constant=constant)

    matmul = partial(ops.quantized_matmul, m.b) if is_integer else m.b.matmul
    conv2d = partial(ops.quantized_conv2d, m.b) if is_integer else m.b.conv2d
    image, filter = given(1, 5, 4, 16), given(12, 16, 3, 3, constant=True)
    outputs = {"image": conv2d(image, filter, padding=[1] * 4, input_layout="nhwc")}
    for name, more, depth in [("below", -1, 7), ("at", 0, 16), ("above", 1, 17)][not is_full :]:
        right = given(depth, columns + more, constant=bool(dot))
        outputs[name] = matmul(given(max(rows + more, 1), depth), right)
    if is_integer and is_full:
        x, w = np.full((rows, 600), 255, np.uint8), np.full((600, columns), -128, np.int8)
        outputs["extreme"] = matmul(m.given(x), m.b.constant(w)) + 600 * 255 * 128 + 1
    return m.b.model(outputs), m.inputs


def assert_as_the_reference(model, inputs, results):
    with webnn.create_context(backend="reference") as context:
        expected = context.compute(context.compile(model, simplify=False), inputs)
    for name, array in expected.items():
        assert results[name].shape == array.shape, name
        error = relative_error(results[name], array) if array.size else 0
        assert error <= error_bound(array.dtype.name), (name, [x.shape for x in inputs.values()])
