"""Arithmetic, comparisons, activations and casts."""

import functools
import math
from collections.abc import Callable

import numpy as np
import tflite

from webnn import NotSupportedError, Operand, ValidationError, ops
from webnn.importing import Emitter, Term, formulas
from webnn.importing import tensors as t
from webnn_tflite._call import FIRST, Call, Complex, Value, converts

_METHODS = {
    "ABS": "abs", "ADD": "add", "CEIL": "ceil", "COS": "cos", "ELU": "elu",
    "EQUAL": "equal", "EXP": "exp", "FLOOR": "floor", "GREATER": "greater",
    "GREATER_EQUAL": "greater_or_equal", "HARD_SWISH": "hard_swish", "LESS": "lesser",
    "LESS_EQUAL": "lesser_or_equal", "LOG": "log", "LOGICAL_AND": "logical_and",
    "LOGICAL_NOT": "logical_not", "LOGICAL_OR": "logical_or", "LOGISTIC": "sigmoid",
    "MAXIMUM": "max", "MINIMUM": "min", "MUL": "mul", "NEG": "neg", "NOT_EQUAL": "not_equal",
    "POW": "pow", "PRELU": "prelu", "RELU": "relu", "ROUND": "round_even", "SELECT_V2": "where",
    "SIGN": "sign", "SIN": "sin", "SQRT": "sqrt", "SUB": "sub", "TANH": "tanh",
}  # fmt: skip
_BOUNDS = {"RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}


def _clamp(b: Emitter, x: Operand, name: str) -> Operand:
    return b.clamp(x, min_value=_BOUNDS[name][0], max_value=_BOUNDS[name][1])


_FUSED: dict[int, Callable[[Emitter, Operand], Operand]] = {
    tflite.ActivationFunctionType.RELU: lambda b, x: b.relu(x),
    tflite.ActivationFunctionType.RELU_N1_TO_1: lambda b, x: _clamp(b, x, "RELU_N1_TO_1"),
    tflite.ActivationFunctionType.RELU6: lambda b, x: _clamp(b, x, "RELU6"),
    tflite.ActivationFunctionType.TANH: lambda b, x: b.tanh(x),
}
# Those that only limit their input, and to what.
FUSED_BOUNDS: dict[int, tuple[float, float]] = {
    tflite.ActivationFunctionType.NONE: (-math.inf, math.inf),
    tflite.ActivationFunctionType.RELU: (0, math.inf),
    tflite.ActivationFunctionType.RELU_N1_TO_1: _BOUNDS["RELU_N1_TO_1"],
    tflite.ActivationFunctionType.RELU6: _BOUNDS["RELU6"],
}


def activated(n: Call, x: t.Same) -> t.Same | Operand:
    """`x` after the operator's fused activation."""
    if not (activation := n["FusedActivationFunction"]):
        return x
    if activation not in _FUSED:
        raise NotSupportedError(f"its fused activation {activation} is not supported")
    return _FUSED[activation](n.b, n.b.operand(x))


@converts(*_METHODS)
def _(n: Call) -> Term:
    n.require_inputs(len(ops.OPERATORS[_METHODS[n.name]].operands))
    return activated(n, formulas.apply(n.b, _METHODS[n.name], *n.terms()))


@converts(*_BOUNDS)
def _(n: Call) -> Operand:
    return _clamp(n.b, n.operand(0), n.name)


@converts("LEAKY_RELU")
def _(n: Call) -> Operand:
    return n.b.leaky_relu(n.operand(0), alpha=n["Alpha"])


@converts("GELU")
def _(n: Call) -> Operand:
    return formulas.tanh_gelu(n.b, n.operand(0)) if n["Approximate"] else n.b.gelu(n.operand(0))


@converts("ADD_N")
def _(n: Call) -> Term:
    return functools.reduce(functools.partial(formulas.apply, n.b, "add"), n.terms())


@converts("RSQRT")
def _(n: Call) -> Operand:
    return n.b.reciprocal(n.b.sqrt(n.operand(0)))


@converts("SQUARE", "SQUARED_DIFFERENCE")
def _(n: Call) -> Operand:
    x = n.operand(0) if n.name == "SQUARE" else n.operand(0) - n.operand(1)
    return x * x


def _divisor(n: Call, *, checks_floats: bool = False) -> Term:
    """LiteRT rejects an integer 0, and in FLOOR_DIV a float too."""
    b, y = n.b, n.term(1)
    is_float = b.dtype(y).kind == "f"
    if is_float and not checks_floats:
        return y
    if isinstance(y, np.ndarray):
        if not y.all():
            raise ValidationError("division by zero")
        return y
    if is_float:
        return y * b.cast(b.check_divisor(b.cast(b.not_equal(y, 0), "int32")), y.data_type)
    return b.check_divisor(y)


@converts("DIV")
def _(n: Call) -> Term:
    return activated(n, formulas.apply(n.b, "div", n.term(0), _divisor(n)))


@converts("FLOOR_MOD")
def _(n: Call) -> Term:
    return formulas.remainder(n.b, n.term(0), _divisor(n), floored=True, zero_as_dividend=True)


@converts("FLOOR_DIV")
def _(n: Call) -> Term:
    return formulas.floor_divide(n.b, n.term(0), _divisor(n, checks_floats=True))


@converts("SELECT")
def _(n: Call) -> Term:
    n.require_inputs(3)
    condition, first, second = n.terms()
    if len(condition.shape) == 1:  # it chooses rows, where broadcasting would choose columns
        condition = t.reshape(n.b, condition, t.along(0, condition.shape[0], len(first.shape)))
    return formulas.apply(n.b, "where", condition, first, second)


@converts("CAST", folds=False)
def _(n: Call) -> Value:
    b, x, target = n.b, n.inputs[0], n.output_type
    if target.kind != "c":
        return t.convert(b, x.real if isinstance(x, Complex) else n.stored(0), target)
    if isinstance(x, Complex):
        return x
    real = t.convert(b, n.stored(0), np.dtype(np.float32))
    return Complex(real, t.expand(b, np.zeros((), np.float32), real.shape))


@converts("DEQUANTIZE", "QUANTIZE", folds=False)
def _(n: Call) -> Term:
    """Every converter's inputs are dequantized, and its outputs quantized."""
    return t.convert(n.b, n.term(0), np.dtype(np.float32))


@converts("DENSIFY", moves=FIRST, folds=False)
def _(n: Call) -> Term:
    return n.stored(0)
