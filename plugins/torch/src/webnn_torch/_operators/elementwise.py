"""Element-wise operators, with PyTorch's rules for mixing types."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.fx import map_arg

from webnn import NotSupportedError, Operand
from webnn.backend import FLOATS
from webnn.importing import Emitter, formulas
from webnn_torch._operators.call import Call, aten, converts

Value = Operand | float


def _promoted(n: Call, *values: Value) -> list[Operand]:
    """In the result's type. As in PyTorch, a number is not rounded to float16."""
    dtype = n.example.dtype
    if dtype == torch.float16 and not all(isinstance(each, Operand) for each in values):
        dtype = torch.float32
    return [n.typed(each, dtype) for each in values]


def _direct(method: str, n: Call, *values: Value) -> Any:
    return getattr(n.b, method)(*_promoted(n, *values))


for _name in (
    "ceil", "cos", "erf", "exp", "floor", "log", "reciprocal", "relu", "sigmoid", "sin", "sqrt",
    "tan", "tanh", "abs", "neg", "sign", "mul",
):  # fmt: skip
    converts(getattr(aten, _name))(partial(_direct, _name))
converts(aten.maximum)(partial(_direct, "max"))
converts(aten.minimum)(partial(_direct, "min"))
converts(aten.hardswish)(partial(_direct, "hard_swish"))
converts(aten.round)(partial(_direct, "round_even"))
converts(aten._prelu_kernel)(partial(_direct, "prelu"))


def _near_zero(b: Emitter, x: Operand, series: Operand, elsewhere: Operand) -> Operand:
    """A formula that cancels for small `x` gives way to its series there."""
    return b.where(b.lesser(b.abs(x), 0.03), series, elsewhere)


def _expm1(b: Emitter, x: Operand) -> Operand:
    return _near_zero(b, x, x + x * x * (1 / 2 + x * (1 / 6 + x / 24)), b.exp(x) - 1)


def _log1p(b: Emitter, x: Operand) -> Operand:
    return _near_zero(b, x, x - x * x * (1 / 2 - x * (1 / 3 - x * (1 / 4 - x / 5))), b.log(x + 1))


def _truncated(b: Emitter, x: Operand) -> Operand:
    return b.where(b.lesser(x, 0), b.ceil(x), b.floor(x))


_FORMULAS: dict[Any, Callable[[Emitter, Operand], Operand]] = {
    aten.rsqrt: lambda b, x: b.reciprocal(b.sqrt(x)),
    aten.silu: lambda b, x: x * b.sigmoid(x),
    aten.mish: lambda b, x: x * b.tanh(b.softplus(x)),
    aten.hardsigmoid: lambda b, x: b.hard_sigmoid(x, alpha=1 / 6, beta=0.5),
    aten.log2: lambda b, x: b.log(x) / math.log(2),
    aten.log10: lambda b, x: b.log(x) / math.log(10),
    aten.exp2: lambda b, x: b.pow(b.constant(2.0), x),
    aten.cosh: lambda b, x: (b.exp(x) + b.exp(-x)) / 2,
    aten.sinh: lambda b, x: (_expm1(b, x) - _expm1(b, -x)) / 2,
    aten.expm1: _expm1,
    aten.log1p: _log1p,
    aten.trunc: _truncated,
}


@converts(*_FORMULAS)
def _(n: Call, x: Operand) -> Operand:
    if not n.example.is_floating_point():  # only trunc keeps integers
        return x
    return _FORMULAS[n.node.target.overloadpacket](n.b, n.typed(x, torch.float32))


@converts(aten.add, aten.sub)
def _(n: Call, x: Value, y: Value, *, alpha: float = 1) -> Operand:
    if alpha == 1:
        a, b = _promoted(n, x, y)
    else:
        a, b, factor = _promoted(n, x, y, alpha)
        b *= factor
    if n.example.dtype == torch.bool:
        return n.b.logical_or(a, b)
    return a + b if n.node.target.overloadpacket is aten.add else a - b


def _remainder(n: Call, x: Value, y: Value, *, floored: bool) -> Operand:
    return n.b.operand(formulas.remainder(n.b, *_promoted(n, x, y), floored=floored))


converts(aten.remainder)(partial(_remainder, floored=True))
converts(aten.fmod)(partial(_remainder, floored=False))


@converts(aten.div)
def _(n: Call, x: Value, y: Value, *, rounding_mode: str | None = None) -> Operand:
    a, b = _promoted(n, x, y)
    is_float = a.data_type in FLOATS
    if rounding_mode == "floor":  # as in Python, so 1 // 0.1 is 9
        quotient = (a - _remainder(n, x, y, floored=True)) / b
        return n.b.where(n.b.equal(b, 0), a / b, n.b.round_even(quotient)) if is_float else quotient
    return _truncated(n.b, a / b) if rounding_mode and is_float else a / b


@converts(aten.pow)
def _(n: Call, x: Value, exponent: Value) -> Operand:
    base, power = _promoted(n, x, exponent)
    if exponent in (2, 3):
        return base * base if exponent == 2 else base * base * base
    return n.b.sqrt(base) if exponent == 0.5 else n.b.pow(base, power)


def _compared(method: str, n: Call, x: Value, y: Value) -> Any:
    dtype = torch.result_type(*map_arg(n.node.args, lambda node: node.meta["val"]))
    return getattr(n.b, method)(n.typed(x, dtype), n.typed(y, dtype))


for _name, _method in {
    "eq": "equal", "ne": "not_equal", "lt": "lesser", "le": "lesser_or_equal", "gt": "greater",
    "ge": "greater_or_equal",
}.items():  # fmt: skip
    converts(getattr(aten, _name))(partial(_compared, _method))


def _logical(method: str, n: Call, *values: Value) -> Any:
    if n.example.dtype != torch.bool:
        raise NotSupportedError("WebNN has no operators on the bits of integers")
    return _direct(method, n, *values)


for _name in ("and", "or", "xor", "not"):
    converts(getattr(aten, f"logical_{_name}"), getattr(aten, f"bitwise_{_name}"))(
        partial(_logical, f"logical_{_name}")
    )


@converts(aten.isnan, aten.isinf)
def _(n: Call, x: Operand) -> Operand:
    if x.data_type not in FLOATS:
        return n.filled(False, x.shape)
    return n.b.is_nan(x) if n.node.target.overloadpacket is aten.isnan else n.b.is_infinite(x)


@converts(aten.where)
def _(n: Call, condition: Operand, x: Value, y: Value) -> Operand:
    return n.b.where(condition, n.typed(x), n.typed(y))


@converts(aten.clamp)
def _clamp(n: Call, x: Operand, min: Value | None = None, max: Value | None = None) -> Operand:
    y = n.typed(x)
    if isinstance(min, Operand) or isinstance(max, Operand):
        y = y if min is None else n.b.max(y, n.typed(min))
        return y if max is None else n.b.min(y, n.typed(max))
    crossed = min is not None and max is not None and min > max
    return n.b.clamp(y, min_value=max if crossed else min, max_value=max)


@converts(aten.hardtanh)
def _(n: Call, x: Operand, min_val: float = -1, max_val: float = 1) -> Operand:
    return _clamp(n, x, min_val, max_val)


@converts(aten.gelu)
def _(n: Call, x: Operand, *, approximate: str = "none") -> Operand:
    return formulas.tanh_gelu(n.b, x) if approximate == "tanh" else n.b.gelu(x)


@converts(aten.leaky_relu)
def _(n: Call, x: Operand, negative_slope: float = 0.01) -> Operand:
    return n.b.leaky_relu(x, alpha=negative_slope)


@converts(aten.elu)
def _(n: Call, x: Operand, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Operand:
    if input_scale == 1:
        y = n.b.elu(x, alpha=alpha)
    else:
        y = n.b.where(n.b.greater(x, 0), x, _expm1(n.b, x * input_scale) * alpha)
    return y if scale == 1 else y * scale


@converts(aten.softplus)
def _(n: Call, x: Operand, beta: float = 1, threshold: float = 20) -> Operand:
    return n.b.where(n.b.greater(x * beta, threshold), x, n.b.softplus(x * beta) / beta)
