"""The layers of networks, as steps of a `NetworkGrowth`.

Among thousands of rounded numbers some would lie near a tie, and the layers after it could then be
judged only loosely. So most scales are chosen to make each number an integer divided by a small odd
one, which is far from every tie. Such layers are exact, however many follow one another.
"""

import math

import conditioning
import numpy as np
from lane_interpreter import LeftOut
from random_steps import _batch_normalization, _maybe, _with

from webnn import ValidationError
from webnn.backend import reordered, value_range

_BYTES = ("uint8", "int8")
_MOST_PRODUCTS, _MOST_WEIGHTS = 150_000_000, 1_100_000  # of a layer


def _odd(x):
    return 2 * np.floor(np.asarray(x) / 2) + 1


def _constant(g, shape, data_type, values):
    return g.fresh(shape, data_type, np.broadcast_to(values, shape), constant=1)


def _latest(g, suits, shape):
    """Most often the latest result that suits, or else a new input."""
    found = [x for x in g.operands if x.data_type == "float32" and suits(x.shape)]
    if found and g.chance(0.95):
        return found[-1] if g.chance(0.8) else g.choice(found)
    shape = shape()
    if g.theme != "quantized":
        x = g.drawn(shape, "float32", lambda shape: g.arrays.normal(0, 1, shape))
    else:
        x = _quantized_input(g, shape)
    g.settle(x)
    g.operands.append(x)
    return x


def _image(g):
    def suits(shape):
        return len(shape) == 4 and isinstance(shape[g.layout.index("c")], int)

    return _latest(g, suits, lambda: list(reordered(g.image_shape(), "nchw", g.layout)))


def _tokens(g):
    return _latest(g, lambda s: len(s) in (2, 3) and isinstance(s[-1], int), g.tokens_shape)


def _activations(g):
    return _latest(g, len, g.tokens_shape) if g.operands or g.chance(0.3) else _image(g)


def _steps(g, rank, scale, zero, data_type):
    return _constant(g, [1] * rank, "float32", scale), _constant(g, [1] * rank, data_type, zero)


def _dequantized(g, integers, scale, zero):
    x = g.b.dequantize_linear(
        integers, *_steps(g, len(integers.shape), scale, zero, integers.data_type)
    )
    g.quantized[x._value] = integers, scale, zero
    return x


def _quantized_input(g, shape):
    data_type, scale = g.choice(_BYTES), g.unit * g.choice([3, 5, 7])
    lowest, highest = value_range(data_type)
    zero = lowest + g.choice([0, 128, 128, g.randrange(256)])

    def integers(shape):
        return g.arrays.normal(zero, 60, shape).round().clip(lowest, highest)

    def floats(shape):
        return (integers(shape) - zero + g.arrays.uniform(-0.45, 0.45, shape)) * scale

    if g.chance(0.6):
        return _dequantized(g, g.drawn(shape, data_type, integers), scale, zero)
    steps = _steps(g, len(shape), scale, zero, data_type)
    return _dequantized(
        g, g.b.quantize_linear(g.drawn(shape, "float32", floats), *steps), scale, zero
    )


def _calibrated(g, y):
    """A scale, a zero point and a type for the range of `y`. Scales that meet ties come last."""
    values = g.values(y).astype(np.float64)
    low, high = values.min(initial=0), values.max(initial=0)
    if not np.isfinite(low):  # it would give no zero point
        raise LeftOut("unspecified")
    wanted = max(high - low, 1e-3) / 255 * g.choice([1, 1, 0.6, 1.4])
    multiple = _odd(wanted / g.unit) if wanted > g.unit else 1 / _odd(g.unit / wanted)
    scales = [float(g.unit * multiple), *(wanted * g.uniform(0.9, 1.1) for _ in range(8))]
    scale = next((s for s in scales if conditioning.is_clear_of_ties(values / s)), scales[0])
    data_type = g.choice(_BYTES)
    zero = g.choice([min(round(-low / scale), 255)] * 4 + [128])
    return scale, zero + value_range(data_type)[0], data_type


def _requantized(g, y, like=None):
    """`y`, quantized and dequantized. Pools and moves most often keep the steps of `like`."""
    if like is not None and like._value in g.quantized and g.chance(0.7):
        integers, scale, zero = g.quantized[like._value]
        data_type = integers.data_type
    else:
        scale, zero, data_type = _calibrated(g, y)
    integers = g.b.quantize_linear(y, *_steps(g, len(y.shape), scale, zero, data_type))
    return _dequantized(g, integers, scale, zero)


def _in_bytes(g, x):
    return x if x._value in g.quantized else _requantized(g, x)


def _activated(g, y):
    match g.choice(["none", "none", "relu", "relu", "clamp"]):
        case "relu":
            return g.b.relu(y)
        case "clamp":
            return g.b.clamp(y, min_value=g.choice([0, 0, -1]), max_value=g.choice([6, 1]))
    return y


def _with_residual(g, y):
    found = [x for x in g.operands if (x.shape, x.data_type) == (y.shape, y.data_type)]
    return g.b.add(*g.sample([y, g.choice(found)], 2)) if found and g.chance(0.6) else y


def _integer_weights(g, shape, axis, x_scale):
    """Integers, scales and zero points, which may vary along `axis`, and the scales' array."""
    data_type = g.choice(["int8"] * 8 + ["uint8"] * 3 + ["int4", "uint4"])
    (lowest, highest), depth = value_range(data_type), math.prod(shape) // shape[axis]
    each = _with([1] * len(shape), axis, shape[axis] if g.chance(0.7) else 1)
    zeros = np.full(each, (lowest + highest + 1) // 2)
    if g.chance(0.7 if lowest == 0 else 0.15):
        zeros += g.arrays.integers(lowest - highest, highest - lowest, each) // 8
    spread = min((highest - lowest) / 4, 300 / depth**0.5 if g.chance(0.85) else math.inf)
    values = zeros + spread * g.arrays.standard_normal(shape, np.float32)
    values.flat[g.arrays.integers(0, values.size, 2 * shape[axis])] = lowest, highest
    divisors = _odd(50 * spread * depth**0.5 * g.unit * g.arrays.uniform(0.7, 1.4, each))
    scales = g.unit / x_scale / divisors
    integers = g.fresh(shape, data_type, values.round().clip(lowest, highest), constant=0.95)
    steps = _constant(g, each, "float32", scales), _constant(g, each, data_type, zeros)
    return (integers, *steps), scales


def _integer_bias(g, count, scales):
    """As a file has it: in int32 at the scale of the sums, or in floats."""
    scales = scales.reshape(-1)
    steps = np.rint(g.arrays.normal(0, 0.3, count) / scales)
    if g.chance(0.5):
        return _constant(g, [count], "float32", steps * scales) if g.chance(0.6) else None
    parts = ([count], "int32", steps), (scales.shape, "float32", scales), (scales.shape, "int32", 0)
    return g.b.dequantize_linear(*(_constant(g, *part) for part in parts))


def _features(g, now, depth, places):
    """A number of output channels, each of which sums `depth` products at so many `places`."""
    if not g.is_large:
        return g.choice([now, now, g.size(35), g.size(70), 32, 64])
    most = min(_MOST_PRODUCTS // max(places, 1), _MOST_WEIGHTS) // depth
    most = min(most, 3 * g.budget // max(places, 1))
    usual = [8, 24, 32, 64, 96, 128, 255, 256, 512, 1000, 2048]
    fitting = [size for size in usual if size <= most][-4:] + [now] * 3 * (now <= most)
    return g.choice(fitting or [1])


def _convolution_form(g, x):
    """The filter's shape, its axis of features, and the options."""
    channels = x.shape[g.layout.index("c")]
    taps = g.choice([[1, 1]] * 3 + [[3, 3]] * 5 + [[5, 5], [7, 7], [g.size(7), g.size(7)]])
    stride, dilation = g.choice([1, 1, 1, 2]), g.choice([1] * 7 + [2])
    same = [dilation * (n - 1 + end) // 2 for n in taps for end in (0, 1)]
    padding = g.choice([same] * 4 + [[0] * 4, g.choices(range(3), k=4)])
    groups = g.choice([1] * 6 + [channels] * 3 + [n for n in (2, 4, 32) if channels % n == 0])
    if g.is_large and g.theme == "float" and g.chance(0.5):  # for Winograd's or Toom-Cook's method
        taps, stride, groups = g.choice([[3, 3], [3, 3], [1, 7], [1, 11], [5, 5]]), 1, 1
        padding = [dilation * (n // 2) for n in taps for _ in "ab"]
    if groups == channels > 1:
        features = channels * g.choice([1, 1, 1, 2])
    else:
        places = g.elements(x.shape) // channels // stride**2
        features = _features(g, channels, channels // groups * math.prod(taps), places)
        features += -features % groups
    order = g.choice(["oihw"] if g.layout == "nchw" else ["ohwi", "ihwo", "hwio"])
    options = {"strides": [stride] * 2, "dilations": [dilation] * 2, "groups": groups}
    options |= {"input_layout": g.layout, "filter_layout": order}
    options |= {"auto_pad": "same-upper"} if g.chance(0.15) else {"padding": padding}
    shape = reordered([features, channels // groups, *taps], "oihw", order)
    return list(shape), order.index("o"), options


def _product_form(g, x, features=None):
    """The same for a matrix, with None for its options."""
    depth = x.shape[-1]
    return [depth, features or _features(g, depth, depth, g.elements(x.shape[:-1]))], 1, None


def _product(g, x, w, bias, options):
    if options:
        return g.b.conv2d(x, w, bias=bias, **options)
    if len(x.shape) == 2 and g.chance(0.5):
        return g.b.gemm(x, w, c=bias)
    return x @ w if bias is None else x @ w + bias


def _operand_and_form(g):
    if g.chance(0.65 if not g.operands else 0.85 if len(g.operands[-1].shape) == 4 else 0):
        return (x := _image(g)), _convolution_form(g, x)
    return (x := _tokens(g)), _product_form(g, x)


def quantized_layer(g):
    """In QDQ form, or as one of the extension operators."""
    x, (shape, axis, options) = _operand_and_form(g)
    x = _in_bytes(g, x)
    integers, scale, zero = g.quantized[x._value]
    weights, scales = _integer_weights(g, shape, axis, scale)
    bias = _integer_bias(g, shape[axis], scales * scale)
    if g.chance(0.8):
        y = _product(g, x, g.b.dequantize_linear(*weights), bias, options)
        if options and g.chance(0.05):
            y = _batch_normalization(g, y, g.layout.index("c"))
        y = _activated(g, _with_residual(g, y) if g.chance(0.3) else y)
        return _requantized(g, y) if g.chance(0.9) else y
    method, options = (g.b.quantized_conv2d, options) if options else (g.b.quantized_matmul, {})
    steps = _steps(g, len(x.shape), scale, zero, integers.data_type)
    if not options and len(x.shape) == 3 and g.chance(0.2):
        weights = [g.b.reshape(each, [1, *each.shape]) for each in weights]
    if g.chance(0.25):
        bias = g.fresh([shape[axis]], "int32") if g.chance(0.5) else None
        return method(integers, weights[0], None, steps[1], None, weights[2], bias, **options)
    operands = integers, weights[0], *steps, *weights[1:], bias
    y = method(*operands, **options)
    if g.chance(0.2):
        return y
    scale, zero, data_type = _calibrated(g, y)
    steps = _steps(g, len(y.shape), scale, zero, data_type)
    return _dequantized(g, method(*operands, *steps, **options), scale, zero)


def _dynamic_product(g, x, shape, axis, options):
    integers, scale, zero = g.b.dynamic_quantize(x)
    ones = [1] * len(x.shape)
    (w, w_scale, w_zero), _ = _integer_weights(g, shape, axis, 6 * g.unit)
    method = g.b.quantized_conv2d if options else g.b.quantized_matmul
    bias, zero = _maybe(g, [shape[axis]], x), g.b.reshape(zero, ones)
    if g.chance(0.7):
        steps = g.b.reshape(scale, ones), zero, w_scale, w_zero
        return method(integers, w, *steps, bias, **options or {})
    sums = method(integers, w, None, zero, None, w_zero, **options or {})
    along = _with(ones, g.layout.index("c") if options else len(ones) - 1, w_scale.shape[axis])
    return g.b.cast(sums, "float32") * (scale * g.b.reshape(w_scale, along))


def dynamic_layer(g):
    x, form = _operand_and_form(g)
    y = _dynamic_product(g, x, *form)
    return g.b.gelu(y) if g.chance(0.2) else _activated(g, _with_residual(g, y))


def product_of_activations(g):
    x = _in_bytes(g, _tokens(g))
    order = [*range(len(x.shape) - 2), len(x.shape) - 1, len(x.shape) - 2]
    other = g.b.transpose(x if g.chance(0.5) else _quantized_input(g, x.shape), permutation=order)
    y = x @ (_requantized(g, other, x) if g.chance(0.5) else other)
    return _requantized(g, y) if g.chance(0.7) else y


def quantized_pair(g):
    x = _in_bytes(g, _activations(g))
    found = [y for y in g.operands if y.shape == x.shape and y._value in g.quantized]
    shape = x.shape if g.chance(0.7) else [size if g.chance(0.5) else 1 for size in x.shape]
    y = g.choice(found) if len(found) > 1 else _quantized_input(g, shape)
    if y.shape == x.shape and g.chance(0.3):
        return _requantized(g, g.b.concat([x, y], g.randrange(len(x.shape))), x)
    method = g.choice([g.b.add] * 4 + [g.b.mul, g.b.mul, g.b.sub, g.b.max])
    return _requantized(g, _activated(g, method(*g.sample([x, y], 2))))


def quantized_function(g):
    b, x = g.b, _in_bytes(g, _activations(g))
    functions = [b.sigmoid, b.tanh, b.hard_swish, b.gelu, b.leaky_relu, b.relu, b.identity]
    functions += [lambda x: x * b.sigmoid(x), lambda x: b.softmax(x, len(x.shape) - 1)]
    return _requantized(g, g.choice(functions)(x))


def _pooled(g, x):
    b, axes = g.b, [g.layout.index(axis) for axis in "hw"]
    match g.choice(["max", "max", "average", "global", "mean", "resize"]):
        case "global":
            return b.average_pool2d(x, layout=g.layout)
        case "mean":
            return b.reduce_mean(x, axes=axes, keep_dimensions=g.chance(0.3))
        case "resize":
            mode = g.choice(["nearest-neighbor", "linear"])
            return b.resample2d(x, scales=[2, 2], axes=axes, mode=mode)
        case kind:
            return (b.max_pool2d if kind == "max" else b.average_pool2d)(
                x,
                window_dimensions=[g.choice([2, 3, 3, 5])] * 2,
                strides=[g.choice([1, 2, 2])] * 2,
                padding=g.choice([[0] * 4, [1] * 4, [0, 1, 0, 1]]),
                layout=g.layout,
                output_shape_rounding=g.choice(["floor", "floor", "ceil"]),
            )


def quantized_pool(g):
    x = _in_bytes(g, _image(g))
    return _requantized(g, _pooled(g, x), x)


def quantized_move(g):
    b, x = g.b, _in_bytes(g, _activations(g))
    rank = len(x.shape)
    match g.choice(["flatten", "transpose", "pad", "split", "gather"]):
        case "flatten":
            y = b.reshape(x, [math.prod(x.shape[:-1]), x.shape[-1]])
        case "transpose":
            y = b.transpose(x, permutation=g.sample(range(rank), rank))
        case "pad":
            before, after = (g.choices([0, 0, 1, 2], k=rank) for _ in "ab")
            y = b.pad(x, before, after, mode=g.choice(["constant", "constant", "edge"]))
        case "split":
            return [_requantized(g, y, x) for y in b.split(x, 2, axis=g.randrange(rank))]
        case "gather":
            y = b.gather(x, g.fresh([g.size(9)], "int32"), axis=g.randrange(rank))
    return _requantized(g, y, x)


def _block_weights(g, depth, features, float_type):
    data_type = g.choice(["uint4", "uint4", "int4", "int8", "uint8"])
    lowest, highest = value_range(data_type)
    length = g.choice([depth, *(n for n in (8, 16, 32, 32, 32, 64, 128) if depth % n == 0)])
    blocks = [depth // length, features] if g.chance(0.95) else [1, 1]
    scales = g.arrays.uniform(1, 4, blocks) / (highest - lowest) / depth**0.5
    if g.chance(0.3):
        scales = (scales * g.arrays.choice([-1, 1], blocks)).astype(np.float16)
    zeros = g.choice([0, g.arrays.integers(-2, 3, blocks)]) + (lowest + highest + 1) // 2
    values = g.arrays.integers(lowest, highest + 1, [depth, features], np.int16)
    return (
        _constant(g, [depth, features], data_type, values),
        _constant(g, blocks, float_type, scales),
        _constant(g, blocks, data_type, zeros),
    )


def _linear(g, x, features=None):
    shape, *_ = _product_form(g, x, features)
    bias = _maybe(g, shape[1:], x)
    match g.choice(["float", "blocks", "blocks", "dequantized"]):
        case "float":
            return _product(g, x, g.weights(shape, x.data_type, shape[0]), bias, None)
        case "dequantized":
            w = g.b.dequantize_linear(*_block_weights(g, *shape, x.data_type))
            return _product(g, x, w, bias, None)
    w, scale, zero = _block_weights(g, *shape, x.data_type)
    zero = zero if w.data_type[0] == "u" or g.chance(0.5) else None
    return g.b.quantized_matmul(x, w, None, None, scale, zero, bias)


def _at_times_in_float16(layer):
    def step(g):
        x = _tokens(g)
        if g.chance(0.9):
            return layer(g, x)
        made = layer(g, g.b.cast(x, "float16"))
        return g.b.cast(made[-1] if isinstance(made, list) else made, "float32")

    return step


@_at_times_in_float16
def feed_forward(g, x):
    y = _linear(g, x)
    if g.chance(0.4):
        return _with_residual(g, _activated(g, y))
    y = y * g.b.sigmoid(y) * _linear(g, x, y.shape[-1]) if g.chance(0.5) else g.b.gelu(y)
    return x + _linear(g, y, x.shape[-1]) if g.chance(0.6) else y


def int8_activations(g):
    """Every 8 neighbours are whole steps with a peak of 127, so that int8 holds them exactly."""

    def whole_steps(shape):
        values = g.arrays.integers(-127, 128, shape)
        values[..., 3::8] = g.arrays.choice([-127, 127], values[..., 3::8].shape)
        return values * 2.0 ** g.arrays.integers(-8, -5, [*shape[:-1], 1])

    *rows, depth = g.tokens_shape()
    x = g.drawn([*rows, depth + -depth % g.choice([8, 32, 32])], "float32", whole_steps)
    shape, *_ = _product_form(g, x)
    w, scale, zero = _block_weights(g, *shape, "float32")
    bias = _maybe(g, shape[1:], x)
    y = g.b.quantized_matmul(x, w, None, None, scale, zero, bias, activations="int8")
    return _activated(g, y)


def embedding(g):
    *rows, width = g.tokens_shape()
    entries = g.choice([500, 1001]) if g.is_large else g.size(100)
    table, scale, zero = _block_weights(g, width, entries, "float32")
    indices = g.drawn(
        rows,
        g.choice(["int32", "int64"]),
        lambda n: g.arrays.integers(-entries - 1, entries + 2, n),
    )
    if g.chance(0.3):
        by_rows = g.b.transpose(g.b.dequantize_linear(table, scale, zero))
        return g.b.gather(by_rows, indices) * width**0.5
    y = g.b.quantized_gather(table, indices, scale, zero) * width**0.5
    return g.b.quantized_matmul(y, table, None, None, scale, zero) if g.chance(0.3) else y


@_at_times_in_float16
def normalized(g, x):
    b, last, scale = g.b, [len(x.shape) - 1], _maybe(g, x.shape[-1:], x)
    match g.choice(["rms", "rms", "spelled out", "layer"]):
        case "rms":
            return b.rms_normalization(x, scale)
        case "layer":
            return b.layer_normalization(x, axes=last, scale=scale, bias=_maybe(g, x.shape[-1:], x))
    y = x * b.reciprocal(b.sqrt(b.reduce_mean(b.pow(x, 2), axes=last, keep_dimensions=True) + 1e-3))
    return y if scale is None else scale * y


def _rotated(g, *heads):
    b, (batch, _, tokens, size), data_type = g.b, heads[0].shape, heads[0].data_type
    pairs = g.choice([size // 2, size // 2, (size + 3) // 4])
    shape = g.choice([[tokens, pairs], [batch, 1, tokens, pairs]])
    angles = g.drawn(shape, data_type, lambda shape: g.arrays.uniform(-3, 3, shape))
    cos, sin, interleaved = b.cos(angles), b.sin(angles), g.chance(0.3)
    if 2 * pairs != size or g.chance(0.7):
        return [b.rotary_embedding(x, cos, sin, interleaved=interleaved) for x in heads]
    cos, sin = (b.concat([each, each], len(shape) - 1) for each in (cos, sin))
    halves = (b.split(x, 2, axis=3) for x in heads)
    return [x * cos + b.concat([-high, low], 3) * sin for x, (low, high) in zip(heads, halves)]


def _with_past(g, key, value):
    """The keys and values after caches, and the positions of the new ones if they need telling."""
    batch, _, tokens, _ = key.shape
    length = g.maybe_free(g.choice([100, 256, 500]) if g.is_large else g.size(40))
    caches = [
        g.drawn(_with(x.shape, 2, length), x.data_type, lambda n: g.arrays.normal(0, 1, n))
        for x in (key, value)
    ]
    if g.chance(0.5):
        return *(g.b.concat([past, x], 2) for past, x in zip(caches, (key, value))), None
    ends, batches, at_end = g.values_of(length), g.values_of(batch), g.chance(0.6)
    starts = g.fresh(
        [batch], "int32", lambda n: g.arrays.integers(ends[n] * at_end, ends[n] + 1, batches[n])
    )
    pairs = zip(caches, (key, value))
    return *(g.b.cache_update(*pair, starts, length=length + tokens) for pair in pairs), starts


def _mask(g, query, keys):
    batch, heads, queries, _ = query.shape
    shape = g.choice([[batch, 1, 1, keys], [queries, keys], [batch, 1, queries, keys]])
    shape = [1, heads, queries, keys] if g.chance(0.1) else shape
    hidden = g.choice([None, -1e4, -math.inf])

    def draw(shape):
        is_shown = g.arrays.random(shape) < 0.7
        is_shown[..., :1] |= g.chance(0.9)
        return is_shown if hidden is None else np.where(is_shown, 0, hidden)

    return g.drawn(shape, "uint8" if hidden is None else query.data_type, draw)


def _spelled_attention(g, query, key, value, mask):
    b, repeats = g.b, query.shape[1] // key.shape[1]

    def repeated(x):
        batch, heads, *rest = x.shape
        copies = b.expand(b.reshape(x, [batch, heads, 1, *rest]), [batch, heads, repeats, *rest])
        return b.reshape(copies, [batch, heads * repeats, *rest]) if repeats > 1 else x

    scores = query @ b.transpose(repeated(key), permutation=[0, 1, 3, 2]) / query.shape[3] ** 0.5
    if mask is not None:
        scores = b.where(mask, scores, -math.inf) if mask.data_type == "uint8" else scores + mask
    return b.softmax(scores, 3) @ repeated(value)


@_at_times_in_float16
def attention(g, x):
    b, (batch, tokens, width) = g.b, (1, *x.shape)[-3:]
    size = g.choice([32, 64, 64, 128] if g.is_large else [4, 8, 16, 32, 64, g.size(40)])
    key_heads, repeats = g.choice([1, 2, 3]), g.choice([1, 1, 2, 3])
    if g.elements([batch, key_heads * repeats, tokens, tokens]) > 4 * g.budget:
        raise ValidationError("too large to be quick")

    def in_heads(count):
        y = b.reshape(_linear(g, x, count * size), [batch, tokens, count, size])
        return b.transpose(y, permutation=[0, 2, 1, 3])

    query, key, value = map(in_heads, (key_heads * repeats, key_heads, key_heads))
    if size > 1 and g.chance(0.5):
        query, key = _rotated(g, query, key)
    positions, presents = None, []
    if g.chance(0.5):
        key, value, positions = _with_past(g, key, value)
        presents = [key, value] * g.chance(0.7)
    mask = _mask(g, query, key.shape[2]) if g.chance(0.4) else None
    if positions is None and g.chance(0.35):
        y = _spelled_attention(g, query, key, value, mask)
    else:
        options = {"causal": g.chance(0.5 if positions is None else 0.9)}
        options["window"] = g.size(65) if g.chance(0.15) else None
        y = b.attention(query, key, value, mask, positions, **options)
    y = b.reshape(b.transpose(y, permutation=[0, 2, 1, 3]), [*x.shape[:-1], y.shape[1] * size])
    y = x + _linear(g, y, width) if g.chance(0.4) else y
    return [*presents, y]


def float_layer(g):
    x, (shape, axis, options) = _operand_and_form(g)
    w = g.weights(shape, "float32", math.prod(shape) // shape[axis])
    y = _product(g, x, w, _maybe(g, [shape[axis]], x), options)
    if options and g.chance(0.2):
        y = _batch_normalization(g, y, g.layout.index("c"))
    return _activated(g, _with_residual(g, y))


def float_pool(g):
    return _pooled(g, _image(g))


QUANTIZED_STEPS = [quantized_layer] * 12 + [quantized_pair, quantized_pool] * 3
QUANTIZED_STEPS += [dynamic_layer, quantized_function, quantized_move] * 2 + [
    product_of_activations
]
TRANSFORMER_STEPS = [attention] * 4 + [feed_forward, normalized] * 3
TRANSFORMER_STEPS += [int8_activations, embedding, dynamic_layer]
FLOAT_STEPS = [float_layer] * 6 + [float_pool]
