"""Vector mathematics in float32."""

import math
import operator
from collections.abc import Sequence
from functools import reduce

from webnn._types import value_range
from webnn.compiler.language import fits
from webnn.compiler.language.code import Variable
from webnn.compiler.language.registers import Register, fma, maximum, minimum, select, unified

_LN2_HIGH, _LN2_LOW = 0.693359375, math.log(2) - 0.693359375  # n * high is exact
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits
_ROUNDER_BITS = 0x4B400000
_TINY = 2.0**-126  # the smallest normal float32
_HEADROOM = 32  # bits that a decay's power of two takes from its mantissa, to stay normal
_VANISHED = -(127 + _HEADROOM) * math.log(2)  # where a decay's power of two is exactly 0
# An integer below 2**13 times any of the first three is exact.
_PI_PARTS = (1608 * 2.0**-9, 2029 * 2.0**-21, 1297 * 2.0**-33, 5.126688303189038e-12)
_LARGEST_REDUCED = 12_000  # radians, which are fewer than 2**13 quarter turns


def sqrt(x: Register) -> Register:
    return x.code.function("sqrt", x)


def _with_sign_of(x: Register, size: Register) -> Register:
    sign = x.reinterpret("uint32") & 0x80000000
    return (size.reinterpret("uint32") | sign).reinterpret("float32")


def quantize(x: Register, zero_point: Register, data_type: str) -> Register:
    """The nearest integer plus the zero point, saturated to a type of at most 16 bits."""
    if data_type == "uint8" and zero_point.lanes == 1:
        packed = x.code.packed_bytes(x, zero_point)
        if packed is not None:
            return packed
    lowest, highest = (end - zero_point.to("float32") for end in value_range(data_type))
    shifted = saturate(x, lowest, highest) + _ROUNDER
    return shifted.reinterpret("int32") + (zero_point - _ROUNDER_BITS)


def saturate(x: Register, lowest: Register, highest: Register) -> Register:
    """A clamp in two instructions, which turns NaN into `lowest`."""
    x = select(x > lowest, x, lowest)
    return select(x < highest, x, highest)


def nearest(x: Register) -> Register:
    """`round_even` for floats below 2**22."""
    return (x + _ROUNDER) - _ROUNDER


def polynomial(x: Register, coefficients: Sequence[float]) -> Register:
    result = fma(x, coefficients[-1], coefficients[-2])
    for coefficient in coefficients[-3::-1]:
        result = fma(result, x, coefficient)
    return result


def _power_of_two(n: Register) -> Register:
    """For an integer in the low bits. -127 gives 0, and 128 infinity."""
    return ((n + 127) << 23).reinterpret("float32")


def _reduced(x: Register) -> tuple[Register, Register]:
    """The n for which exp(x) is nearest 2**n, in the low bits of an integer, and x - n * ln(2)."""
    shifted = fma(x, math.log2(math.e), _ROUNDER)
    bits, whole = shifted.reinterpret("int32"), shifted - _ROUNDER
    return bits, fma(whole, -_LN2_LOW, fma(whole, -_LN2_HIGH, x))


def exp(x: Register) -> Register:
    x = minimum(maximum(x, -105), 89)  # beyond these, the result is 0 or infinity
    shifted, rest = _reduced(x)
    mantissa = polynomial(rest, fits.EXP)
    n = (shifted << 16) >> 16
    return mantissa * _power_of_two(n >> 1) * _power_of_two(n - (n >> 1))  # 2**n may not exist


def _decay_factors(x: Register, small: Register | None = None) -> tuple[Register, Register]:
    """Two normal numbers whose product is exp(x + small), even where that is a denormal."""
    shifted, rest = _reduced(x)
    coefficients = [each * 2.0**-_HEADROOM for each in fits.EXP]
    mantissa = polynomial(rest if small is None else rest + small, coefficients)
    return mantissa, ((shifted + (127 + _HEADROOM)) << 23).reinterpret("float32")


def decay(x: Register) -> Register:
    """exp(x) for x <= 0, which is cheaper."""
    mantissa, power = _decay_factors(maximum(x, _VANISHED))
    return mantissa * power


def normal_decay(x: Register) -> Register:
    """As `decay`, but 0 in place of a denormal, which is cheaper still and slows nothing down."""
    shifted, rest = _reduced(x)
    mantissa = polynomial(rest, fits.EXP)
    return select(x < math.log(2 * _TINY), 0, mantissa * _power_of_two(shifted))


def exp_minus_one(x: Register) -> Register:
    """For x <= 0."""
    series = x * polynomial(x, [1 / math.factorial(n) for n in range(1, 9)])
    return select(x > -0.5, series, decay(x) - 1)


def _twice_artanh(ratio: Register, terms: int) -> Register:
    square = ratio * ratio
    rest = polynomial(square, [2 / (2 * n + 1) for n in range(1, terms)])
    return fma(ratio * square, rest, ratio + ratio)


def log(x: Register) -> Register:
    is_tiny = x < _TINY
    pattern = select(is_tiny, x * 2.0**24, x).reinterpret("int32")
    exponent = (pattern - 0x3F3504F3) >> 23  # leaves a mantissa between sqrt(1/2) and sqrt(2)
    mantissa = (pattern - (exponent << 23)).reinterpret("float32")
    n = select(is_tiny, exponent - 24, exponent).to("float32")
    y = fma(n, _LN2_HIGH, fma(n, _LN2_LOW, _twice_artanh((mantissa - 1) / (mantissa + 1), 5)))
    special = select(x < 0, math.nan, select(x.equals(0), -math.inf, x))
    return select((x > 0) & (x < math.inf), y, special)


def softplus(x: Register) -> Register:
    tail = decay(-abs(x))
    return maximum(x, 0) + _twice_artanh(tail / (tail + 2), 8)


def sigmoid(x: Register) -> Register:
    tail = decay(-abs(x))
    return select(x < 0, tail, 1) / (tail + 1)


def tanh(x: Register) -> Register:
    tail = decay(abs(x) * -2)
    far = _with_sign_of(x, (1 - tail) / (1 + tail))
    return select(abs(x) < 0.55, x * polynomial(x * x, fits.TANH), far)


def _normal_tail(size: Register, factor: Register | float) -> Register:
    """`factor` times the normal distribution's tail past `size`."""
    size = minimum(size, math.sqrt(-2 * _VANISHED))
    high = (size.reinterpret("int32") & -4096).reinterpret("float32")  # its square is exact
    mantissa, power = _decay_factors(high * high * -0.5, (high - size) * (high + size) * 0.5)
    t = 1 / (size + fits.MILLS_SHIFT)
    return polynomial(t, fits.MILLS) * (t * factor) * mantissa * power


def erf(x: Register) -> Register:
    far = _with_sign_of(x, 1 - _normal_tail(minimum(abs(x), 5) * math.sqrt(2), 2))
    return select(x * x < 0.5, x * polynomial(x * x, fits.ERF), far)


def gelu(x: Register) -> Register:
    # Past 16 the tail is 0, by which an infinity must not be multiplied.
    size = abs(minimum(x, 16))
    return maximum(x, 0) - _normal_tail(size, size)


def _wave(name: str, x: Register, quarters: int) -> Register:
    """The sine, so many quarter turns later. Large arguments need the library's exact reduction."""
    code = x.code
    if not code.is_cpu:
        return code.function(name, x)
    shifted, rest = fma(x, 2 / math.pi, _ROUNDER), x
    for part in _PI_PARTS:
        rest = fma(shifted - _ROUNDER, -part / 2, rest)
    square, quadrant = rest * rest, shifted.reinterpret("uint32") + quarters
    series = [(-1) ** (n // 2) / math.factorial(n) for n in range(11)]
    sine = _with_sign_of(rest, abs(fma(rest * square, polynomial(square, series[3::2]), rest)))
    value = select((quadrant & 1).equals(0), sine, polynomial(square, series[::2]))
    signed = value.reinterpret("uint32") ^ ((quadrant & 2) << 30)
    result, is_large = Variable(signed.reinterpret("float32")), abs(x) > _LARGEST_REDUCED
    with code.when(code.any(is_large)):
        result.value = select(is_large, code.function(name, x), result.value)
    return result.value


def sin(x: Register) -> Register:
    return _wave("sin", x, 0)


def cos(x: Register) -> Register:
    return _wave("cos", x, 1)


def round_even(x: Register) -> Register:
    rounded = _with_sign_of(x, (abs(x) + 2.0**23) - 2.0**23)
    return select(abs(x) < 2.0**23, rounded, x)


def floor(x: Register) -> Register:
    nearest = round_even(x)
    return select(nearest > x, nearest - 1, nearest)


def divide(a: Register, b: Register) -> Register:
    if a.is_float:
        return a / b
    if not a.is_signed:
        return a / select(b.equals(0), 1, b)
    negates = b.equals(-1)  # the lowest integer over -1 traps, as a divisor of 0 does
    return select(negates, -a, a / select(negates | b.equals(0), 1, b))


def power(a: Register, b: Register) -> Register:
    if a.is_float and b.known in (1, 2, 3, 4):
        return reduce(operator.mul, [a] * int(b.known))
    if a.is_float and b.known == 0.5:
        return select(a.equals(-math.inf), math.inf, sqrt(a))
    if a.is_float:
        return a.code.function("pow", *unified(a, b))
    result, square, rest = map(Variable, unified(1, a, b))
    for _ in a.code.loop(int(a.type[-2:]) if b.known is None else int(b.known).bit_length()):
        result.value = select(
            (rest.value & 1).differs(0), result.value * square.value, result.value
        )
        square.value *= square.value
        rest.value >>= 1
    if not a.is_signed:
        return result.value
    return select((b < 0) & abs(a).differs(1), 0, result.value)  # a fraction truncates to 0
