"""Arithmetic, comparisons, activations and casts."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from webnn import NotSupportedError, Operand
from webnn.backend import FLOATS, Array
from webnn_onnx._importer import tensors as t
from webnn_onnx._importer.call import Call, Value, converts
from webnn_onnx._importer.emitter import Emitter, Tensor
from webnn_onnx._importer.file import numpy_type


def _divide(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


# The builder's method, and NumPy's function for shape arithmetic: unlike WebNN, it has empty
# tensors and float64.
_BROADCASTING: dict[str, tuple[str, Callable[..., Any]]] = {
    "Add": ("add", np.add),
    "Sub": ("sub", np.subtract),
    "Mul": ("mul", np.multiply),
    "Div": ("div", _divide),
    "Max": ("max", np.maximum),
    "Min": ("min", np.minimum),
    "Equal": ("equal", np.equal),
    "Greater": ("greater", np.greater),
    "GreaterOrEqual": ("greater_or_equal", np.greater_equal),
    "Less": ("lesser", np.less),
    "LessOrEqual": ("lesser_or_equal", np.less_equal),
    "And": ("logical_and", np.logical_and),
    "Or": ("logical_or", np.logical_or),
    "Xor": ("logical_xor", np.logical_xor),
    "Not": ("logical_not", np.logical_not),
    "Where": ("where", np.where),
    "Neg": ("neg", np.negative),
    "Ceil": ("ceil", np.ceil),
    "Floor": ("floor", np.floor),
    "Round": ("round_even", np.rint),
    "Sqrt": ("sqrt", np.sqrt),
    "Reciprocal": ("reciprocal", np.reciprocal),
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


def _apply(b: Emitter, op_type: str, *tensors: Tensor) -> Tensor:
    method, function = _BROADCASTING[op_type]
    shape = np.broadcast_shapes(*(each.shape for each in tensors))
    if 0 in shape:
        tensors = tuple(np.empty(shape, b.dtype(each)) for each in tensors)
    if arrays := t.small_arrays(tensors, shape):
        return np.asarray(function(*arrays))
    result: Operand = getattr(b, method)(*map(b.operand, tensors))
    return result


@converts(*(op_type for op_type in _BROADCASTING if op_type not in ("Max", "Min")))
def _(n: Call) -> Tensor:
    return _apply(n.b, n.op_type, *n.tensors())


@converts("Max", "Min", "Sum", "Mean")
def _(n: Call) -> Tensor:
    step = n.op_type if n.op_type in _BROADCASTING else "Add"
    result = functools.reduce(functools.partial(_apply, n.b, step), n.tensors())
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


@converts("Pow")
def _(n: Call) -> Operand:
    b, base, exponent = n.b, n.operand(0), n.operand(1)
    mixed = base.data_type != exponent.data_type
    floats = base.data_type in FLOATS or exponent.data_type in FLOATS
    common = "float32" if mixed and floats else base.data_type
    power = b.pow(t.as_type(b, base, common), t.as_type(b, exponent, common))
    return t.as_type(b, power, base.data_type)


def _truncated_remainder(b: Emitter, x: Operand, y: Operand) -> Operand:
    if x.data_type not in FLOATS:
        return x - x / y * y
    size, divisor = b.abs(x), b.abs(y)
    rest = size - b.floor(size / divisor) * divisor
    rest = b.where(b.lesser(rest, 0), rest + divisor, rest)  # the quotient was rounded up
    rest = b.where(b.lesser(size, divisor), size, rest)  # also when the divisor is infinite
    return b.where(b.lesser(x, 0), -rest, rest)


@converts("Mod")
def _(n: Call) -> Tensor:
    b, shape = n.b, np.broadcast_shapes(n.tensor(0).shape, n.tensor(1).shape)
    if arrays := t.small_arrays(n.tensors(), shape):
        return np.asarray((np.fmod if n.get("fmod") else np.mod)(*arrays))
    data_type = n.operand(0).data_type
    wide = "float32" if data_type in FLOATS else data_type
    x, y = (t.as_type(b, n.operand(index), wide) for index in (0, 1))
    rest = _truncated_remainder(b, x, y)
    if not n.get("fmod") and not data_type.startswith("uint"):
        opposed = b.logical_xor(b.lesser(rest, 0), b.lesser(y, 0))
        rest = b.where(b.logical_and(opposed, b.not_equal(rest, 0)), rest + y, rest)
    return t.as_type(b, rest, data_type)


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
    if n.word("approximate", "none", "tanh") == "none":
        return b.gelu(x)
    wide = t.as_type(b, x, "float32")  # the cube overflows float16
    inner = (wide + wide * wide * wide * 0.044715) * math.sqrt(2 / math.pi)
    # This is (1 + tanh(inner)) / 2, without its cancellation for negative inputs.
    return t.as_type(b, wide * b.sigmoid(inner * 2), x.data_type)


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
def _(n: Call) -> Tensor:
    return t.convert(n.b, n.tensor(0), numpy_type(n["to"]))


@converts("CastLike", folds=False)
def _(n: Call) -> Tensor:
    return t.convert(n.b, n.tensor(0), n.b.dtype(n.tensor(1)))


@converts("Dropout", folds=False)
def _(n: Call) -> tuple[Tensor, ...]:
    if n.has(2) and n.number(2) and (not n.has(1) or n.number(1)):
        raise NotSupportedError("in training mode it needs random numbers, which WebNN lacks")
    x = n.tensor(0)
    kept = np.ones((), np.bool_ if n.version >= 10 else n.b.dtype(x))
    return (x, t.expand(n.b, kept, x.shape)) if n.output_count > 1 else (x,)
