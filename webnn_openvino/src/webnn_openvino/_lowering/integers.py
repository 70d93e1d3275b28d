"""Exact integer arithmetic.

It is all done in int32, where OpenVINO wraps; its 8-bit arithmetic saturates.
"""

from webnn.backend import FLOATS, value_range
from webnn_openvino._lowering.net import WORDS, Net, Port

_SIGN_BIT = -(2**31)
_LARGEST_FLOAT_IN_INT32 = 2**31 - 128


def widened(net: Net, x: Port, data_type: str) -> Port:
    """An operand in the type that arithmetic on it is done in."""
    return x if data_type in FLOATS else net.convert(x, "int32")


def wrapped(net: Net, x: Port, data_type: str) -> Port:
    """The inverse of `widened`, keeping the low bits of an integer that does not fit."""
    if data_type in FLOATS + WORDS:
        return x
    lowest, highest = value_range(data_type)
    x = net.emit("BitwiseAnd", x, highest - lowest)
    if lowest:
        x = net.emit("Add", net.emit("BitwiseXor", x, -lowest), lowest)
    return net.convert(x, data_type)


def ordered(net: Net, x: Port, data_type: str) -> Port:
    """Like `widened`, for comparing: the bits of a uint32 would read as negative from 2**31."""
    if data_type == "uint32":
        return net.emit("BitwiseXor", x, _SIGN_BIT)
    return widened(net, x, data_type)


def unordered(net: Net, x: Port, data_type: str) -> Port:
    """The inverse of `ordered`."""
    return ordered(net, x, data_type) if data_type == "uint32" else net.convert(x, data_type)


def truncated(net: Net, x: Port) -> Port:
    """A float as int32. The rounding is spelled out, since the conversion may be dropped."""
    whole = net.emit("Multiply", net.emit("Sign", x), net.emit("Floor", net.absolute(x)))
    return net.convert(whole, "int32")


def divide(net: Net, a: Port, b: Port) -> Port:
    """OpenVINO divides int32 in float32, so that only serves as an estimate here."""
    divisor = net.convert(b, "float32")

    def estimate(dividend: Port) -> Port:
        ratio = net.quotient(net.convert(dividend, "float32"), divisor)
        return truncated(net, net.emit("Minimum", ratio, _LARGEST_FLOAT_IN_INT32))

    def remainder(quotient: Port) -> Port:
        return net.emit("Subtract", a, net.emit("Multiply", quotient, b))

    def sign(x: Port) -> Port:
        return net.emit("Minimum", net.emit("Maximum", x, -1), 1)

    first = estimate(a)
    second = net.emit("Add", first, estimate(remainder(first)))
    # That is right, or one too far from zero, and then the remainder's sign is not that of `a`.
    overshoot = net.emit("Minimum", net.emit("Multiply", sign(remainder(second)), sign(a)), 0)
    direction = net.emit("Multiply", sign(a), sign(b))
    return net.emit("Add", second, net.emit("Multiply", overshoot, direction))
