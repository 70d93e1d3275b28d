"""Linear quantization, per tensor, per axis or per block."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from webnn._system.errors import ValidationError
from webnn._types import FLOATS, FOUR_BIT, Descriptor, Shape, value_range
from webnn._types.checks import divides
from webnn.ops._definition import (
    Inferred,
    extension,
    like,
    operator,
    replaced,
    require_shape,
    tensor,
)
from webnn.ops._idioms import converted

if TYPE_CHECKING:
    from webnn import GraphBuilder, Operand

_WIDE = ("uint32", "int32")
_QUANTIZED = ("uint8", "int8", *_WIDE, *FOUR_BIT)


def require_blocks(input: Descriptor, scale: Descriptor, name: str = "scale") -> None:
    if scale.rank != input.rank or not all(map(divides, scale.shape, input.shape)):
        raise ValidationError(
            f"{name} is {scale}; expected the rank of {input}, with sizes that divide its sizes"
        )


@operator(input=tensor(FLOATS), scale=like("input"), zero_point=tensor(_QUANTIZED))
def quantize_linear(input: Descriptor, scale: Descriptor, zero_point: Descriptor) -> Inferred:
    require_blocks(input, scale)
    require_shape("zero_point", zero_point, scale.shape)
    return Descriptor(input.shape, zero_point.data_type), {}


@operator(input=tensor(_QUANTIZED), scale=tensor(FLOATS), zero_point=like("input"))
def dequantize_linear(input: Descriptor, scale: Descriptor, zero_point: Descriptor) -> Inferred:
    require_blocks(input, scale)
    require_shape("zero_point", zero_point, scale.shape)
    return Descriptor(input.shape, scale.data_type), {}


@extension(input=tensor(("float32",)))
def dynamic_quantize(input: Descriptor) -> Inferred:
    """`input` as uint8, and the scale and the zero point that fit its range and 0 into 255 steps.

    Those two are scalars. If all elements are 0, the scale is 1.
    """
    scalars = Descriptor((), "float32"), Descriptor((), "uint8")
    return [Descriptor(input.shape, "uint8"), *scalars], {}


def per_element(b: GraphBuilder, x: Operand, shape: Shape) -> Operand:
    """Repeat each block's parameter until it broadcasts to `shape`."""
    for axis, size in enumerate(shape):
        if x.shape[axis] not in (1, size):
            outer, inner = math.prod(x.shape[: axis + 1]), math.prod(x.shape[axis + 1 :])
            copies = [outer, size // x.shape[axis], inner]
            repeated = b.expand(b.reshape(x, [outer, 1, inner]), copies)
            x = b.reshape(repeated, replaced(x.shape, axis, size))
    return x


@quantize_linear._decomposes(widen=True)
def _(b: GraphBuilder, x: Operand, scale: Operand, zero_point: Operand) -> Operand:
    target = zero_point.data_type
    lowest, highest = value_range(target)
    steps = b.round_even(x / per_element(b, scale, x.shape))
    reach = 2**33 if target in _WIDE else 2**9  # past either end, whatever the zero point is
    steps = b.where(steps > -reach, steps, -reach)  # NaN becomes the lowest integer
    if target in _WIDE:  # float32 holds neither the sum nor the bounds exactly
        steps = b.cast(b.clamp(steps, max_value=reach), "int64")
    shifted = steps + per_element(b, b.cast(zero_point, steps.data_type), x.shape)
    return b.cast(b.clamp(shifted, min_value=lowest, max_value=highest), target)


@dequantize_linear._decomposes(widen=True)
def _(b: GraphBuilder, x: Operand, scale: Operand, zero_point: Operand) -> Operand:
    known = zero_point._value.constant
    if known is None or known.astype(bool).any():
        exact = "int64" if x.data_type in _WIDE else "float32"
        x = b.cast(x, exact) - per_element(b, b.cast(zero_point, exact), x.shape)
    return converted(b, x, "float32") * per_element(b, scale, x.shape)


@dynamic_quantize._decomposes()
def _(b: GraphBuilder, x: Operand) -> list[Operand]:
    low, high = b.min(b.reduce_min(x), 0), b.max(b.reduce_max(x), 0)
    scale = b.where(b.equal(low, high), 1, (high - low) / 255)
    offset = b.round_even(b.clamp(-low / scale, min_value=0, max_value=255))
    steps = b.clamp(b.round_even(x / scale) + offset, min_value=0, max_value=255)
    return [b.cast(steps, "uint8"), scale, b.cast(offset, "uint8")]
