"""Arithmetic, comparisons, activations and casts."""

import functools
import math

import numpy as np

from webnn import Operand
from webnn.backend import FLOATS
from webnn.importing import Emitter, Term, formulas
from webnn.importing import tensors as t
from webnn_onnx._importer.call import Call, Value, converts
from webnn_onnx._importer.file import numpy_type

_DOUBLE = np.dtype(np.float64)

BROADCASTING = {
    "Add": "add",
    "Sub": "sub",
    "Mul": "mul",
    "Div": "div",
    "Max": "max",
    "Min": "min",
    "Equal": "equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_or_equal",
    "Less": "lesser",
    "LessOrEqual": "lesser_or_equal",
    "And": "logical_and",
    "Or": "logical_or",
    "Xor": "logical_xor",
    "Not": "logical_not",
    "Where": "where",
    "Neg": "neg",
    "Ceil": "ceil",
    "Floor": "floor",
    "Round": "round_even",
    "Sqrt": "sqrt",
    "Reciprocal": "reciprocal",
}

# Their attributes, if any, have the names of the builder's options.
_UNARY = {
    "Cos": "cos",
    "Elu": "elu",
    "Erf": "erf",
    "Exp": "exp",
    "HardSigmoid": "hard_sigmoid",
    "HardSwish": "hard_swish",
    "IsNaN": "is_nan",
    "LeakyRelu": "leaky_relu",
    "Relu": "relu",
    "Sigmoid": "sigmoid",
    "Sin": "sin",
    "Softplus": "softplus",
    "Softsign": "softsign",
    "Tan": "tan",
    "Tanh": "tanh",
}


@converts(*(op_type for op_type in BROADCASTING if op_type not in ("Div", "Max", "Min")))
def _(n: Call) -> Term:
    return formulas.apply(n.b, BROADCASTING[n.op_type], *n.tensors())


def _divisor(n: Call) -> Term:
    return n.tensor(1) if 0 in n.tensor(0).shape else t.checked_divisor(n.b, n.tensor(1))


@converts("Div")
def _(n: Call) -> Term:
    return formulas.apply(n.b, "div", n.tensor(0), _divisor(n))


@converts("Max", "Min", "Sum", "Mean")
def _(n: Call) -> Term:
    step = BROADCASTING.get(n.op_type, "add")
    result = functools.reduce(functools.partial(formulas.apply, n.b, step), n.tensors())
    return n.b.operand(result) / len(n.inputs) if n.op_type == "Mean" else result


@converts(*_UNARY)
def _(n: Call) -> Value:
    result: Operand = getattr(n.b, _UNARY[n.op_type])(n.operand(0), **n.attributes)
    return result


@converts("Abs")
def _(n: Call) -> Operand:
    x = n.operand(0)
    return x if x.data_type.startswith("uint") else n.b.abs(x)


@converts("Sign")
def _(n: Call) -> Operand:
    x = n.operand(0)
    return n.b.min(x, 1) if x.data_type.startswith("uint") else n.b.sign(x)


def _is_whole(exponent: Term) -> bool:
    """Whether it is known to have only small whole numbers, none of them negative."""
    return isinstance(exponent, np.ndarray) and bool(np.isin(exponent, range(64)).all())


@converts("Pow")
def _(n: Call) -> Term:
    b, base, exponent = n.b, n.operand(0), n.operand(1)
    common = b.dtype(base)
    if base.data_type in FLOATS:
        if b.dtype(exponent) != common:
            is_double = _DOUBLE in (common, b.dtype(exponent))
            common = _DOUBLE if is_double else np.dtype(np.float32)
    elif exponent.data_type in FLOATS and not _is_whole(n.tensor(1)):
        common = _DOUBLE  # float32 would round a result above 2**24
    power = b.pow(*(b.operand(t.convert(b, each, common)) for each in n.tensors()))
    return t.convert(b, power, b.dtype(base))


def _halves(x: Operand) -> tuple[Operand, Operand]:
    """Two float64 of at most 26 bits each, so that their products are exact."""
    spread = x * (2.0**27 + 1)
    high = spread - (spread - x)
    return high, x - high


def _double_remainder(b: Emitter, x: Operand, y: Operand, *, floored: bool) -> Operand:
    """As C's fmod, for quotients below 2**150 and magnitudes from 1e-290 to 1e300."""
    rest, modulus = b.abs(x), b.abs(y)
    high, low = _halves(modulus)
    for _ in range(4):  # each takes away the nearest multiple, and so 52 bits, without rounding
        quotient = b.round_even(rest / modulus)
        product, (upper, lower) = quotient * modulus, _halves(quotient)
        rest = rest - product - (upper * high - product + upper * low + lower * high + lower * low)
    rest = b.where(b.lesser(rest, 0), rest + modulus, rest)
    rest = b.where(b.lesser(b.abs(x), modulus), x, rest * b.sign(x))
    if not floored:
        return rest
    signed = b.where(b.lesser(b.sign(rest) * y, 0), rest + y, rest)
    return b.where(b.equal(rest, 0), b.sign(y) * 0, signed)


@converts("Mod")
def _(n: Call) -> Term:
    b, x, floored = n.b, n.tensor(0), not n.get("fmod")
    if b.dtype(x) == _DOUBLE and not (n.is_known(0) and n.is_known(1)):
        return _double_remainder(b, n.operand(0), n.operand(1), floored=floored)
    return formulas.remainder(b, x, _divisor(n), floored=floored)


@converts("Clip")
def _(n: Call) -> Operand:
    b, x = n.b, n.operand(0)
    if all(n.is_known(index) for index in (1, 2) if n.has(index)):
        low = n.number(1) if n.has(1) else n.get("min")
        high = n.number(2) if n.has(2) else n.get("max")
        if low is not None and high is not None:
            low = min(low, high)
        return b.clamp(x, min_value=low, max_value=high)
    if n.has(1):
        x = b.max(x, t.reshape(b, n.operand(1), []))
    return b.min(x, t.reshape(b, n.operand(2), [])) if n.has(2) else x


@converts("PRelu")
def _(n: Call) -> Operand:
    x = n.operand(0)
    return x if x.data_type.startswith("uint") else n.b.prelu(x, n.operand(1))


@converts("Gelu")
def _(n: Call) -> Operand:
    b, x = n.b, n.operand(0)
    exact = n.word("approximate", "none", "tanh") == "none"
    return b.gelu(x) if exact else formulas.tanh_gelu(b, x)


@converts("Selu")
def _(n: Call) -> Operand:
    scaled: Operand = n.b.elu(n.operand(0), alpha=n["alpha"]) * n["gamma"]
    return scaled


@converts("IsInf")
def _(n: Call) -> Operand:
    b, x = n.b, n.operand(0)
    if n["detect_positive"] and n["detect_negative"]:
        return b.is_infinite(x)
    if n["detect_positive"] or n["detect_negative"]:
        return b.equal(x, math.inf if n["detect_positive"] else -math.inf)
    return b.greater(x, math.inf)


@converts("Cast", folds=False)
def _(n: Call) -> Term:
    return t.convert(n.b, n.tensor(0), numpy_type(n["to"]))


@converts("CastLike", folds=False)
def _(n: Call) -> Term:
    return t.convert(n.b, n.tensor(0), n.b.dtype(n.tensor(1)))
