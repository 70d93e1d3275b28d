"""Activation functions."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from webnn._system.errors import ValidationError
from webnn._types import FLOATS, Descriptor, cast_number, value_range
from webnn._types import arguments as parse
from webnn.ops._definition import Inferred, Operator, broadcast, like, operator, tensor
from webnn.ops._elementwise import SIGNED, unary

if TYPE_CHECKING:
    from webnn import GraphBuilder, Operand


def _with_coefficients(name: str) -> Operator:
    def rule(input: Descriptor, **coefficients: object) -> Inferred:
        return input, {key: parse.finite(key, value) for key, value in coefficients.items()}

    return Operator(name, rule, {"input": tensor(FLOATS)}, elementwise=True)


relu = unary("relu", SIGNED)
sigmoid = unary("sigmoid")
tanh = unary("tanh")
gelu = unary("gelu")
hard_swish = unary("hard_swish")
softplus = unary("softplus")
softsign = unary("softsign")
elu = _with_coefficients("elu")
leaky_relu = _with_coefficients("leaky_relu")
hard_sigmoid = _with_coefficients("hard_sigmoid")
linear = _with_coefficients("linear")


@operator(elementwise=True, input=tensor())
def clamp(input: Descriptor, *, min_value: object, max_value: object) -> Inferred:
    def bound(name: str, value: object, unbounded: float) -> float:
        number = unbounded if value is None else parse.number(name, value)
        return unbounded if number != number else cast_number(number, input.data_type)

    lowest, highest = value_range(input.data_type)
    low, high = bound("min_value", min_value, lowest), bound("max_value", max_value, highest)
    if low > high:
        raise ValidationError(f"min_value is {min_value}; expected at most max_value, {max_value}")
    return input, {"min_value": low, "max_value": high}


@operator(elementwise=True, input=tensor(SIGNED), slope=like("input"))
def prelu(input: Descriptor, slope: Descriptor) -> Inferred:
    return Descriptor(broadcast(input.shape, slope.shape), input.data_type), {}


relu._decomposes()(lambda b, x: b.max(x, 0))
prelu._decomposes()(lambda b, x, slope: b.where(b.lesser(x, 0), x * slope, x))
sigmoid._decomposes(widen=True)(lambda b, x: b.exp(b.min(x, 0)) / (b.exp(-b.abs(x)) + 1))
gelu._decomposes(widen=True)(lambda b, x: x * 0.5 * (b.erf(x * math.sqrt(0.5)) + 1))
hard_swish._decomposes(widen=True)(lambda b, x: x * (b.clamp(x + 3, min_value=0, max_value=6) / 6))
softsign._decomposes(widen=True)(lambda b, x: x / (b.abs(x) + 1))
leaky_relu._decomposes(widen=True)(lambda b, x, alpha: b.prelu(x, alpha))
linear._decomposes(widen=True)(lambda b, x, alpha, beta: x * alpha + beta)


@clamp._decomposes()
def _(b: GraphBuilder, x: Operand, min_value: float, max_value: float) -> Operand:
    return b.min(b.max(x, min_value), max_value)


@hard_sigmoid._decomposes(widen=True)
def _(b: GraphBuilder, x: Operand, alpha: float, beta: float) -> Operand:
    return b.clamp(b.linear(x, alpha=alpha, beta=beta), min_value=0, max_value=1)


@elu._decomposes(widen=True)
def _(b: GraphBuilder, x: Operand, alpha: float) -> Operand:
    half = b.tanh(x * 0.5)  # exp(x) - 1 would cancel near zero
    return b.where(b.lesser(x, 0), half / (1 - half) * (2 * alpha), x)


@softplus._decomposes(widen=True)
def _(b: GraphBuilder, x: Operand) -> Operand:
    tail = b.exp(-b.abs(x))
    # The series keeps the digits of a small tail, which 1 + tail rounds away.
    ratio = tail / (tail * 0.5 + 1)
    square = ratio * ratio
    series = ratio * (1 + square * (1 / 12 + square * (1 / 80 + square * (1 / 448))))
    return b.relu(x) + b.where(b.lesser(tail, 0.25), series, b.log(tail + 1))
