"""Integer arithmetic that is exact over the whole range and never traps."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from webnn.backend import value_range
from webnn_onnx._lowering.net import Net
from webnn_onnx._lowering.tensor import Tensor, constant


def divide(net: Net, a: Tensor, b: Tensor) -> Tensor:
    """Processors trap on a divisor of 0, and on the lowest integer divided by -1."""
    one = constant(1, b.data_type)
    divisor = b
    if b.constant is None or not b.constant.all():
        divisor = net.where(net.compare("Equal", b, 0), one, b)
    if b.data_type.startswith("u") or (b.constant is not None and not (b.constant == -1).any()):
        return net.emit("Div", a, divisor)
    negates = net.compare("Equal", b, -1)
    quotient = net.emit("Div", a, net.where(negates, one, divisor))
    return net.where(negates, net.emit("Mul", a, b), quotient)


def power(net: Net, base: Tensor, exponent: Tensor) -> Tensor:
    """By repeated squaring, since Pow goes through floats and lacks most integer types."""
    data_type = base.data_type
    zero, one, two = (constant(number, data_type) for number in range(3))
    lowest, highest = value_range(data_type)
    if exponent.constant is not None:
        lowest, highest = int(np.min(exponent.constant)), int(np.max(exponent.constant))
    result, square, rest = one, base, exponent
    for _ in range(max(int(highest).bit_length(), 1)):
        half = net.emit("Div", rest, two)
        even = net.compare("Equal", rest, net.emit("Add", half, half))
        result = net.emit("Mul", result, net.where(even, one, square))
        square, rest = net.emit("Mul", square, square), half
    if lowest >= 0:
        return result
    # A negative exponent gives a fraction, which truncates to 0 unless the base is 1 or -1.
    unit = net.compare("Or", net.compare("Equal", base, 1), net.compare("Equal", base, -1))
    return net.where(net.compare("Less", exponent, 0), net.where(unit, result, zero), result)


def misorders(net: Net, x: Tensor) -> bool:
    """The vector code of ONNX Runtime 1.24 takes the low half of an int64 to be signed."""
    return not net.dialect.exact_integers and x.data_type == "int64"


def extreme(net: Net, op_type: str, a: Tensor, b: Tensor) -> Tensor:
    """Max or Min, of any data type."""
    if not misorders(net, a):
        return net.emit(op_type, a, b)
    return net.where(net.compare("Greater" if op_type == "Max" else "Less", a, b), a, b)


def clip(net: Net, x: Tensor, low: ArrayLike, high: ArrayLike) -> Tensor:
    """Both bounds are always given: an absent one is the largest finite number, not infinity."""
    lows, highs = constant(low, x.data_type), constant(high, x.data_type)
    if x.data_type == "int64" or np.ndim(low):  # no Clip orders those
        return extreme(net, "Min", extreme(net, "Max", x, lows), highs)
    return net.emit("Clip", x, lows, highs)


def in_signed_order(net: Net, x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """`x` in a type that ONNX Runtime can search for extremes, and the way back from it."""
    if x.data_type in ("uint32", "uint64") and not net.dialect.exact_integers:
        return _shifted(net, x, x.data_type.removeprefix("u"))
    return x, lambda y: y


def _shifted(net: Net, x: Tensor, signed: str) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    sign_bit = constant(-value_range(signed)[0], x.data_type)

    def restore(y: Tensor) -> Tensor:
        return net.emit("Add", net.cast(y, x.data_type), sign_bit)

    return net.cast(net.emit("Add", x, sign_bit), signed), restore
