"""Data types in memory and in registers, where float16 is float32 and 4 bits are 8."""

import math

import numpy as np

from webnn.backend import FLOATS, FOUR_BIT, value_range
from webnn_cpu._emit.registers import Reg, bits, maximum, minimum, select

_HELD_AS = {"float16": "float32", "bfloat16": "float32", "int4": "int8", "uint4": "uint8"}
_EXPONENT_GAP = 127 - 15  # between the biases of float32 and float16


def held_kind(data_type: str) -> str:
    return _HELD_AS.get(data_type, data_type)


def stored_kind(data_type: str) -> str:
    return "uint16" if data_type.endswith("float16") else held_kind(data_type)


def _from_float16(x: Reg) -> Reg:
    if x.code.target.converts_float16:
        return x.reinterpret("float16").to("float32")
    wide = x.to("int32")
    size = wide & 0x7FFF
    rebased = (size << 13) + (_EXPONENT_GAP << 23)
    tiny = (size.to("float32") * 2.0**-24).reinterpret("int32")
    magnitude = select(size < 0x400, tiny, select(size < 0x7C00, rebased, rebased | 0x7F800000))
    return (magnitude | ((wide ^ size) << 16)).reinterpret("float32")


def _to_float16(x: Reg) -> Reg:
    if x.code.target.converts_float16:
        return x.to("float16").reinterpret("uint16")
    size = abs(x)
    pattern = size.reinterpret("int32")
    rounded = (pattern - (_EXPONENT_GAP << 23) + 0xFFF + ((pattern >> 13) & 1)) >> 13
    tiny = (size + 0.5).reinterpret("int32") & 0x7FF  # the sum's last place is 2**-24
    magnitude = select(size < 2.0**-14, tiny, minimum(rounded, 0x7C00))
    sign = (x.reinterpret("int32") >> 16) & 0x8000
    return (select(x.differs(x), 0x7E00, magnitude) | sign).to("uint16")


def from_stored(x: Reg, data_type: str) -> Reg:
    if data_type == "float16":
        return _from_float16(x)
    if data_type == "bfloat16":  # only packed weights are
        return (x.to("int32") << 16).reinterpret("float32")
    return (x << 4) >> 4 if data_type in FOUR_BIT else x


def to_stored(x: Reg, data_type: str) -> Reg:
    if data_type == "float16":
        return _to_float16(x)
    return x & 0xF if data_type in FOUR_BIT else x


def cast(x: Reg, data_type: str) -> Reg:
    """The operator: it rounds or wraps as storing would, and saturates floats."""
    if x.is_float and data_type not in FLOATS:
        lowest, highest = value_range(data_type)
        below = float(np.nextafter(np.float32(highest + 1), -math.inf))
        x = minimum(maximum(select(x.equals(x), x, 0), lowest), below)
        x = x.to("int32") if bits(data_type) < 32 else x
    return from_stored(to_stored(x.to(held_kind(data_type)), data_type), data_type)
