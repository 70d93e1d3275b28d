"""Quantizing and dequantizing."""

import numpy as np

from webnn import Operand, ValidationError
from webnn.importing import Emitter, Term, computing_type, is_fixed, may_be_zero
from webnn.importing import tensors as t
from webnn_onnx._importer.call import Call, converts
from webnn_onnx._importer.file import numpy_type


def aligned(b: Emitter, parameter: Term, x: Operand, axis: int, block: int = 0) -> Operand:
    """A scale or zero point with the rank of `x`, and sizes that divide those of `x`."""
    rank, count = len(x.shape), t.size_of(parameter)
    if count == 1:
        shape = (1,) * rank
    elif len(parameter.shape) == 1 and not block:
        axis = t.axis_of(axis, rank)
        if not may_be_zero(count - x.shape[axis]):
            raise ValidationError(f"{count} scales do not fit axis {axis} of {list(x.shape)}")
        shape = t.along(axis, count, rank)
    else:
        shape = (1,) * (rank - len(parameter.shape)) + parameter.shape
    if isinstance(parameter, np.ndarray):
        parameter = t.reshape(b, parameter, shape)
    operand = b.operand(parameter)
    ragged = block > 0 and count != 1 and x.shape[axis] != shape[axis] * block
    if operand.shape == shape and not ragged:
        return operand
    # Nothing but a cast takes 4-bit data.
    y = t.reshape(b, b.cast(operand, "int8") if "int4" in operand.data_type else operand, shape)
    if ragged:  # the last block is short, which WebNN does not allow
        y = t.take(b, y, b.positions(x.shape[axis]) // block, t.axis_of(axis, rank))
    return t.as_type(b, y, operand.data_type)


def parameters(
    b: Emitter, x: Operand, scale: Term, zero: Term, axis: int, block: int = 0
) -> tuple[Operand, Operand]:
    if t.size_of(zero) == 1 and t.size_of(scale) != 1:
        zero = _filled(b, zero, scale)
    elif t.size_of(scale) == 1 and t.size_of(zero) != 1:
        scale = _filled(b, scale, zero)
    return aligned(b, scale, x, axis, block), aligned(b, zero, x, axis, block)


def _filled(b: Emitter, scalar: Term, like: Term) -> Term:
    scalar = t.reshape(b, scalar, [])
    # Backends want to read their zero points, so a constant stays one.
    if isinstance(scalar, np.ndarray) and is_fixed(like.shape):
        return np.broadcast_to(scalar, like.shape)
    return b.expand(b.operand(scalar), like.shape)


def dequantize(
    b: Emitter, x: Operand, scale: Term, zero: Term | None, axis: int, block: int = 0
) -> Operand:
    zero = np.zeros((), b.dtype(x)) if zero is None else zero
    return b.dequantize_linear(x, *parameters(b, x, scale, zero, axis, block))


def quantize(b: Emitter, x: Operand, scale: Term, zero: Term, axis: int, block: int = 0) -> Operand:
    scales, zeros = parameters(b, x, scale, zero, axis, block)
    common = x.data_type if x.data_type == scales.data_type else "float32"
    x, scales = t.as_type(b, x, common), t.as_type(b, scales, common)
    broadcasts = all(count in (1, size) for count, size in zip(scales.shape, x.shape))
    if isinstance(scale, Operand) and broadcasts:
        # ONNX rounds the quotient before it rounds to a step, and WebNN need not. A constant
        # scale stays in the operator all the same: backends fuse it.
        x, scales = x / scales, t.expand(b, b.constant(1, common), scales.shape)
    return b.quantize_linear(x, scales, zeros)


@converts("QuantizeLinear", folds=False)
def _(n: Call) -> Operand:
    dtype = numpy_type(n["output_dtype"]) if n.get("output_dtype") else np.dtype(np.uint8)
    zero = n.tensor(2) if n.has(2) else np.zeros((), dtype)
    return quantize(n.b, n.operand(0), n.tensor(1), zero, n.get("axis", 1), n.get("block_size", 0))


@converts("DequantizeLinear", folds=False)
def _(n: Call) -> Operand:
    b, scale, zero = n.b, n.tensor(1), n.tensor(2) if n.has(2) else None
    result = numpy_type(n["output_dtype"]) if n.get("output_dtype") else b.dtype(scale)
    if result != b.dtype(scale):
        scale = t.convert(b, scale, np.dtype(np.float32))
    y = dequantize(b, n.operand(0), scale, zero, n.get("axis", 1), n.get("block_size", 0))
    return t.as_type(b, y, computing_type(result))


@converts("DynamicQuantizeLinear", folds=False)
def _(n: Call) -> tuple[Operand, ...]:
    return tuple(n.b.dynamic_quantize(n.operand(0)))
