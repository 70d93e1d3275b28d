"""Data types in memory and in registers, where floats are float32 and narrow integers int32."""

import math

import numpy as np

from webnn._types import FLOATS, value_range
from webnn.compiler.language.registers import Register, maximum, minimum, select

_NARROW_BITS = {
    "int16": 16,
    "int8": 8,
    "uint8": 8,
    "int4": 4,
    "uint4": 4,
    "int4x2": 4,
    "uint4x2": 4,
}
_EXPONENT_GAP = 127 - 15  # between the biases of float32 and float16


def register_type(data_type: str) -> str:
    return (
        "float32" if "float" in data_type else "int32" if data_type in _NARROW_BITS else data_type
    )


def memory_type(data_type: str) -> str:
    if data_type.endswith("float16"):
        return "uint16"
    return "uint8" if _NARROW_BITS.get(data_type) == 4 else data_type


def wrapped(x: Register, data_type: str) -> Register:
    """An integer cut to the bits of its data type."""
    if (bits := _NARROW_BITS.get(data_type)) is None:
        return x
    mask, sign = (1 << bits) - 1, 1 << (bits - 1)
    return x & mask if data_type.startswith("u") else ((x & mask) ^ sign) - sign


def from_memory(x: Register, data_type: str) -> Register:
    """A packed type gives two values for each byte, the low nibble first."""
    if data_type == "float16":
        return x.code.from_float16(x)
    if data_type == "bfloat16":
        return (x.to("uint32") << 16).reinterpret("float32")
    x = x.to(register_type(data_type))
    if data_type.endswith("x2"):
        code, lanes = x.code, range(2 * x.lanes)
        twice = code.shuffle(x, [lane // 2 for lane in lanes]) if x.lanes > 1 else x
        x = twice >> code.vector([code.literal(lane % 2 * 4, "int32") for lane in lanes])
    return wrapped(x, data_type) if _NARROW_BITS.get(data_type) == 4 else x


def to_memory(x: Register, data_type: str) -> Register:
    if data_type == "float16":
        return x.code.to_float16(x)
    if data_type == "bfloat16":
        return x.code.to_bfloat16(x)
    return (x & 0xF if _NARROW_BITS.get(data_type) == 4 else x).to(memory_type(data_type))


def cast(x: Register, data_type: str) -> Register:
    """The operator. It rounds or wraps as storing would, and keeps floats in an integer's range."""
    if x.is_float and data_type not in FLOATS:
        lowest, highest = value_range(data_type)
        below = float(np.nextafter(np.float32(highest + 1), -math.inf))
        x = minimum(maximum(select(x.equals(x), x, 0), lowest), below)
        return x.to(register_type(data_type))
    x = wrapped(x.to(register_type(data_type)), data_type)
    return x.code.from_float16(x.code.to_float16(x)) if data_type == "float16" else x


def from_float16_in_software(bits: Register) -> Register:
    wide = bits.to("int32")
    size = wide & 0x7FFF
    rebased = (size << 13) + (_EXPONENT_GAP << 23)
    tiny = (size.to("float32") * 2.0**-24).reinterpret("int32")
    magnitude: Register = select(
        size < 0x400, tiny, select(size < 0x7C00, rebased, rebased | 0x7F800000)
    )
    return (magnitude | ((wide ^ size) << 16)).reinterpret("float32")


def to_float16_in_software(x: Register) -> Register:
    size = abs(x)
    pattern = size.reinterpret("int32")
    rounded = (pattern - (_EXPONENT_GAP << 23) + 0xFFF + ((pattern >> 13) & 1)) >> 13
    tiny = (size + 0.5).reinterpret("int32") & 0x7FF  # the sum's last place is 2**-24
    magnitude = select(size < 2.0**-14, tiny, minimum(rounded, 0x7C00))
    sign = (x.reinterpret("int32") >> 16) & 0x8000
    return (sign | select(x.differs(x), 0x7E00, magnitude)).to("uint16")


def to_bfloat16_in_software(x: Register) -> Register:
    bits = x.reinterpret("uint32")
    nearest = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return select(x.differs(x), (bits >> 16) | 0x40, nearest).to("uint16")
