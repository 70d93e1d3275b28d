"""The reference against ONNX Runtime, or against scalar loops where WebNN differs from ONNX."""

import itertools
import math
from fractions import Fraction

import numpy as np
import onnxruntime
import pytest
from graphs import evaluated, normal
from onnx import helper

import webnn
from webnn.backend import INTEGERS, value_range

STEPS, BATCH, FEATURES, HIDDEN = 3, 2, 4, 3
DIRECTIONS = {"forward": "forward", "backward": "reverse", "both": "bidirectional"}


def onnx_node(operator, *inputs, outputs=1, **attributes):
    """Run one ONNX operator. None is an absent input."""
    names = ["" if x is None else f"x{index}" for index, x in enumerate(inputs)]
    feeds = {name: x for name, x in zip(names, inputs) if name}
    node = helper.make_node(operator, names, [f"y{n}" for n in range(outputs)], **attributes)
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in node.output]
    model = helper.make_model(
        helper.make_graph([node], "one", declared, results),
        opset_imports=[helper.make_opsetid("", 19)],
        ir_version=9,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    runner = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    arrays = runner.run(None, feeds)
    return arrays if outputs > 1 else arrays[0]


def assert_near(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)


def recurrent_arrays(gates, direction):
    sides, rows = 1 + (direction == "both"), gates * HIDDEN
    shapes = {
        "input": (STEPS, BATCH, FEATURES),
        "weight": (sides, rows, FEATURES),
        "recurrent_weight": (sides, rows, HIDDEN),
        "bias": (sides, rows),
        "recurrent_bias": (sides, rows),
        "initial_hidden_state": (sides, BATCH, HIDDEN),
    }
    if gates == 4:
        shapes["initial_cell_state"] = (sides, BATCH, HIDDEN)
    return {name: normal(*shape, seed=n) for n, (name, shape) in enumerate(shapes.items())}


def recurrent(operator, arrays, source, layout, **options):
    """Run a sequence operator in `layout`, on arrays whose gates are in the order `source`."""
    arrays = dict(arrays)
    for name in ("weight", "recurrent_weight", "bias", "recurrent_bias"):
        gates = dict(zip(source, np.split(arrays[name], len(source), axis=1)))
        arrays[name] = np.concatenate([gates[gate] for gate in layout], axis=1)
    options |= {"steps": STEPS, "hidden_size": HIDDEN, "return_sequence": True, "layout": layout}
    return evaluated(
        lambda b, *operands: getattr(b, operator)(**dict(zip(arrays, operands)), **options),
        **arrays,
    )


def onnx_recurrent(operator, arrays, direction, **attributes):
    x, weight, recurrent_weight, bias, recurrent_bias, *states = arrays.values()
    sequence, *last = onnx_node(
        operator,
        *(x, weight, recurrent_weight, np.hstack([bias, recurrent_bias]), None, *states),
        outputs=1 + len(states),
        hidden_size=HIDDEN,
        direction=DIRECTIONS[direction],
        **attributes,
    )
    return [*last, sequence]


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("layout", ["zrn", "rzn"])
@pytest.mark.parametrize("reset_after", [False, True])
def test_gru(direction, layout, reset_after):
    arrays = recurrent_arrays(3, direction)
    assert_near(
        recurrent("gru", arrays, "zrn", layout, direction=direction, reset_after=reset_after),
        onnx_recurrent("GRU", arrays, direction, linear_before_reset=int(reset_after)),
    )


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("layout", ["iofg", "ifgo"])
def test_lstm(direction, layout):
    arrays = recurrent_arrays(4, direction)
    assert_near(
        recurrent("lstm", arrays, "iofg", layout, direction=direction),
        onnx_recurrent("LSTM", arrays, direction),
    )


def scalar_lstm_step(x, weight, recurrent_weight, bias, recurrent_bias, hidden, cell, peepholes):
    def total(gate, unit):
        row = "iofg".index(gate) * HIDDEN + unit
        terms = [*zip(weight[row], x), *zip(recurrent_weight[row], hidden)]
        if gate != "g":
            terms.append((peepholes[row], cell[unit]))  # the old cell state, for the output too
        return math.fsum(float(a) * float(b) for a, b in terms) + bias[row] + recurrent_bias[row]

    def opening(gate, unit):
        return 1 / (1 + math.exp(-total(gate, unit)))

    units = range(HIDDEN)
    new = [opening("f", u) * cell[u] + opening("i", u) * math.tanh(total("g", u)) for u in units]
    return [opening("o", u) * math.tanh(new[u]) for u in units], new


@pytest.mark.parametrize("layout", ["iofg", "ifgo"])
def test_lstm_with_peepholes(layout):
    arrays = recurrent_arrays(4, "both") | {"peephole_weight": normal(2, 3 * HIDDEN)}
    x, *weights, hidden, cell, peepholes = (array.astype(np.float64) for array in arrays.values())
    sequence = np.zeros((STEPS, *hidden.shape))
    for side, row in itertools.product(range(2), range(BATCH)):
        at = side, row
        for time in reversed(range(STEPS)) if side else range(STEPS):
            hidden[at], cell[at] = scalar_lstm_step(
                x[time, row], *(w[side] for w in weights), hidden[at], cell[at], peepholes[side]
            )
            sequence[time][at] = hidden[at]
    actual = recurrent("lstm", arrays, "iofg", layout, direction="both")
    assert_near(actual, [hidden, cell, sequence])


def test_cells():
    x, w, r, bias, rb, hidden, cell = (a[0] for a in recurrent_arrays(4, "forward").values())
    peepholes, rows = normal(3 * HIDDEN), 3 * HIDDEN

    def cells(b):
        c = b.constant
        lstm = b.lstm_cell(
            *map(c, (x, w, r, hidden, cell)), HIDDEN,
            bias=c(bias), recurrent_bias=c(rb), peephole_weight=c(peepholes),
        )  # fmt: skip
        return [*lstm, b.gru_cell(*map(c, (x, w[:rows], r[:rows], hidden)), HIDDEN)]

    steps = [
        scalar_lstm_step(x[n], w, r, bias, rb, hidden[n], cell[n], peepholes) for n in range(BATCH)
    ]
    inputs = x[None], w[None, :rows], r[None, :rows], None, None, hidden[None]
    gru = onnx_node("GRU", *inputs, hidden_size=HIDDEN, linear_before_reset=1)
    assert_near(evaluated(cells), [*np.swapaxes(steps, 0, 1), gru[0, 0]])


@pytest.mark.parametrize("data_type", INTEGERS)
@pytest.mark.parametrize(
    ("operator", "exact"),
    [
        ("add", lambda a, b: a + b),
        ("sub", lambda a, b: a - b),
        ("mul", lambda a, b: a * b),
        ("div", lambda a, b: math.trunc(Fraction(a, b))),
    ],
)
def test_integers_are_exact_wrap_and_truncate(data_type, operator, exact):
    low, high = value_range(data_type)
    values = [n for n in (low, low + 1, -7, -2, -1, 1, 2, 7, high - 1, high) if n >= low and n]
    x = np.array(values, data_type)
    actual = evaluated(lambda b, x, y: getattr(b, operator)(x, y), x=x[:, None], y=x)
    wrapped = [[(exact(a, b) - low) % (high - low + 1) + low for b in values] for a in values]
    assert actual.tolist() == wrapped


def test_what_is_unspecified_still_gives_a_result():
    x = np.array([np.nan, np.inf, -1e30], np.float32)
    y = evaluated(lambda b, x: b.cast(b.cast(b.relu(x), "int64") / 0, "int8"), x=x)
    assert (y.shape, y.dtype) == ((3,), np.int8)


SPECIAL = np.array([np.nan, np.inf, -np.inf, 0, 1.5, -2], np.float32)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    {
        "add": "Add", "sub": "Sub", "mul": "Mul", "div": "Div", "equal": "Equal",
        "greater": "Greater", "greater_or_equal": "GreaterOrEqual", "lesser": "Less",
        "lesser_or_equal": "LessOrEqual",
    }.items(),
)  # fmt: skip
def test_nan_and_infinity_in_binary_operators(ours, theirs):
    actual = evaluated(lambda b, x, y: getattr(b, ours)(x, y), x=SPECIAL[:, None], y=SPECIAL)
    np.testing.assert_array_equal(actual, onnx_node(theirs, SPECIAL[:, None], SPECIAL))


@pytest.mark.parametrize(
    "operator",
    ["abs", "ceil", "elu", "erf", "exp", "gelu", "hard_swish", "leaky_relu", "log", "sigmoid",
     "round_even", "softplus", "softsign", "sqrt", "tanh", "reduce_sum", "reduce_log_sum_exp"],
)  # fmt: skip
def test_nan_passes_through_arithmetic(operator):
    x = np.array([np.nan, 1], np.float32)
    y = evaluated(lambda b, x: getattr(b, operator)(x), x=x)
    assert np.isnan(y).tolist() == ([True, False] if y.shape else True)


def assert_rounded_once(actual, wide):
    """float16 `actual` is the float16 nearest to `wide`, but for `wide`'s own float32 error."""
    assert (actual.dtype, actual.shape) == (np.float16, wide.shape)
    half_step = np.spacing(np.abs(actual)).astype(np.float64) / 2
    assert (np.abs(actual - wide.astype(np.float64)) <= half_step + 2e-6).all()


HALVES = normal(2, 3, 7, 8, dtype="float16")
WIDENED = HALVES.astype(np.float32)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("average_pool2d", "AveragePool"), ("max_pool2d", "MaxPool"), ("l2_pool2d", "LpPool")],
)
@pytest.mark.parametrize(
    ("padding", "strides", "dilations", "rounding"),
    [
        ([0, 0, 0, 0], [1, 1], [1, 1], "floor"),
        ([1, 2, 0, 1], [2, 3], [1, 1], "floor"),
        ([1, 1, 1, 1], [1, 2], [2, 1], "floor"),
        ([0, 0, 0, 0], [3, 3], [1, 1], "ceil"),  # ONNX drops a window that starts past the end
    ],
)
def test_float16_pooling(ours, theirs, padding, strides, dilations, rounding):
    window = {"strides": strides, "dilations": dilations}
    options = {"window_dimensions": [3, 3], "padding": padding, "output_shape_rounding": rounding}
    actual = evaluated(lambda b, x: getattr(b, ours)(x, **options, **window), x=HALVES)
    attributes = {"pads": padding[::2] + padding[1::2], "ceil_mode": int(rounding == "ceil")}
    assert_rounded_once(
        actual, onnx_node(theirs, WIDENED, kernel_shape=[3, 3], **attributes, **window)
    )


def test_float16_sums_do_not_overflow_on_the_way():
    x = np.full((1, 1, 4, 4), 60000, np.float16)
    assert evaluated(lambda b, x: b.average_pool2d(x), x=x).item() == 60000


@pytest.mark.parametrize(
    ("ours", "theirs"), [("constant", "constant"), ("edge", "edge"), ("reflection", "reflect")]
)
def test_float16_padding(ours, theirs):
    before, after = [1, 0, 3, 2], [0, 2, 1, 7]
    actual = evaluated(lambda b, x: b.pad(x, before, after, mode=ours, value=0.1), x=HALVES)
    amounts, value = np.array(before + after, np.int64), np.array(0.1, np.float32)
    expected = onnx_node("Pad", WIDENED, amounts, value, mode=theirs)
    np.testing.assert_array_equal(actual, expected.astype(np.float16), strict=True)


@pytest.mark.parametrize(
    ("ours", "theirs"), [("nearest-neighbor", "nearest"), ("linear", "linear")]
)
@pytest.mark.parametrize("sizes", [[14, 16], [3, 4], [9, 5], [1, 24]])
def test_float16_resampling(ours, theirs, sizes):
    actual = evaluated(lambda b, x: b.resample2d(x, mode=ours, sizes=sizes), x=HALVES)
    shape = np.array([2, 3, *sizes], np.int64)
    assert_rounded_once(actual, onnx_node("Resize", WIDENED, None, None, shape, mode=theirs))


@pytest.mark.parametrize(
    ("ours", "theirs"), [("conv2d", "Conv"), ("conv_transpose2d", "ConvTranspose")]
)
def test_grouped_convolutions(ours, theirs):
    x, w = normal(2, 4, 7, 8), normal(4, 2, 3, 2)
    window = {"strides": [2, 3], "dilations": [2, 1]}
    actual = evaluated(
        lambda b, x, w: getattr(b, ours)(x, w, padding=[1, 2, 0, 1], groups=2, **window), x=x, w=w
    )
    assert_near([actual], [onnx_node(theirs, x, w, pads=[1, 0, 2, 1], group=2, **window)])


def test_indices_clamp():
    indices = np.array([-(2**63), -4, -1, 3, 2**32, 2**63 - 1], np.int64)
    y = evaluated(lambda b, i: b.gather(b.constant([10, 20, 30]), i), i=indices)
    assert y.tolist() == [10, 10, 30, 30, 30, 30]


def test_exact_precision_rounds_after_each_node_of_a_quantized_product():
    b = webnn.GraphBuilder()
    steps = b.constant([[0.1]]), b.constant([[0]], "int8")
    x, w = np.arange(-128, 128, dtype=np.int8).reshape(-1, 1), np.array([[7]], np.int8)
    factors = b.input("x", x.shape, "int8"), b.constant(w)
    y = b.matmul(*(b.dequantize_linear(each, *steps) for each in factors))
    model = b.model({"y": b.quantize_linear(y, b.constant([[0.14]]), steps[1])})

    def result(precision):
        context = webnn.create_context(backend="reference", precision=precision)
        return context.compute(context.compile(model), {"x": x})["y"].tolist()

    product = (x * np.float32(0.1)) * (w * np.float32(0.1))
    expected = np.rint(product.astype(float) / float(np.float32(0.14))).tolist()
    assert result("exact") == expected != result("default")  # every other value is nearly a tie
