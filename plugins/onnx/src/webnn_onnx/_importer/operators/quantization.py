"""Quantized operators. WebNN multiplies only floats, so integer products go through float32."""

import numpy as np

from webnn import Operand, ValidationError
from webnn.importing import Emitter, Term, computing_type
from webnn.importing import tensors as t
from webnn_onnx._importer.call import Call, converts
from webnn_onnx._importer.file import numpy_type
from webnn_onnx._importer.operators.convolution import convolve
from webnn_onnx._importer.operators.linear import matmul


def _aligned(b: Emitter, parameter: Term, x: Operand, axis: int, block: int = 0) -> Operand:
    """A scale or zero point with the rank of `x`, and sizes that divide those of `x`."""
    rank, count = len(x.shape), t.size_of(parameter)
    if count == 1:
        shape = (1,) * rank
    elif len(parameter.shape) == 1 and not block:
        axis = t.axis_of(axis, rank)
        if count != x.shape[axis]:
            raise ValidationError(f"{count} scales do not fit axis {axis} of {list(x.shape)}")
        shape = t.along(axis, count, rank)
    else:
        shape = (1,) * (rank - len(parameter.shape)) + parameter.shape
    if isinstance(parameter, np.ndarray):
        parameter = t.reshape(b, parameter, shape)
    operand = b.operand(parameter)
    ragged = block > 0 and count > 1 and x.shape[axis] != shape[axis] * block
    if operand.shape == shape and not ragged:
        return operand
    # Nothing but a cast takes 4-bit data.
    y = t.reshape(b, b.cast(operand, "int8") if "int4" in operand.data_type else operand, shape)
    if ragged:  # the last block is short, which WebNN does not allow
        y = t.take(b, y, b.positions(x.shape[axis]) // block, t.axis_of(axis, rank))
    return t.as_type(b, y, operand.data_type)


def _parameters(
    b: Emitter, x: Operand, scale: Term, zero: Term, axis: int, block: int = 0
) -> tuple[Operand, Operand]:
    if t.size_of(zero) == 1 and t.size_of(scale) > 1:
        zero = _filled(b, zero, scale)
    elif t.size_of(scale) == 1 and t.size_of(zero) > 1:
        scale = _filled(b, scale, zero)
    return _aligned(b, scale, x, axis, block), _aligned(b, zero, x, axis, block)


def _filled(b: Emitter, scalar: Term, like: Term) -> Term:
    scalar = t.reshape(b, scalar, [])
    if isinstance(scalar, np.ndarray):  # backends want to read their zero points
        return np.broadcast_to(scalar, like.shape)
    return b.expand(scalar, like.shape)


def _dequantize(
    b: Emitter, x: Operand, scale: Term, zero: Term | None, axis: int, block: int = 0
) -> Operand:
    zero = np.zeros((), b.dtype(x)) if zero is None else zero
    return b.dequantize_linear(x, *_parameters(b, x, scale, zero, axis, block))


def _quantize(
    b: Emitter, x: Operand, scale: Term, zero: Term, axis: int, block: int = 0
) -> Operand:
    scales, zeros = _parameters(b, x, scale, zero, axis, block)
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
    return _quantize(n.b, n.operand(0), n.tensor(1), zero, n.get("axis", 1), n.get("block_size", 0))


@converts("DequantizeLinear", folds=False)
def _(n: Call) -> Operand:
    b, scale, zero = n.b, n.tensor(1), n.tensor(2) if n.has(2) else None
    result = numpy_type(n["output_dtype"]) if n.get("output_dtype") else b.dtype(scale)
    if result != b.dtype(scale):
        scale = t.convert(b, scale, np.dtype(np.float32))
    y = _dequantize(b, n.operand(0), scale, zero, n.get("axis", 1), n.get("block_size", 0))
    return t.as_type(b, y, computing_type(result))


@converts("DynamicQuantizeLinear", folds=False)
def _(n: Call) -> tuple[Operand, ...]:
    b, x = n.b, n.operand(0)
    low, high = b.min(b.reduce_min(x), 0), b.max(b.reduce_max(x), 0)
    scale = b.where(b.equal(low, high), 1, (high - low) / 255)
    offset = b.round_even(b.clamp(-low / scale, min_value=0, max_value=255))
    steps = b.clamp(b.round_even(x / scale) + offset, min_value=0, max_value=255)
    return b.cast(steps, "uint8"), scale, b.cast(offset, "uint8")


def _centred(n: Call, index: int, zero_index: int, axis: int) -> Operand:
    """An integer input less its zero point, in float32."""
    b, x = n.b, n.operand(index)
    zero = n.tensor(zero_index) if n.has(zero_index) else None
    if n.is_known(index):  # as dequantize_linear, the weights keep their size until compiled
        return _dequantize(b, x, np.ones((), np.float32), zero, axis)
    y = b.cast(x, "float32")
    return y if zero is None else y - b.cast(_aligned(b, zero, x, axis), "float32")


def _rounded(b: Emitter, sums: Operand) -> Operand:
    """A device may transform a product, as Winograd's method does, and land beside the integer."""
    return b.cast(b.round_even(sums), "int32")


@converts("MatMulInteger", folds=False)
def _(n: Call) -> Operand:
    return _rounded(n.b, matmul(n.b, _centred(n, 0, 2, -2), _centred(n, 1, 3, -1)))


@converts("ConvInteger", folds=False)
def _(n: Call) -> Operand:
    return _rounded(n.b, convolve(n, _centred(n, 0, 2, 1), _centred(n, 1, 3, 0), None))


def _scale(n: Call, index: int) -> Term:
    return t.convert(n.b, n.tensor(index), np.dtype(np.float32))


def _real(n: Call, index: int, axis: int) -> Operand:
    """The input at `index`, dequantized by the scale and zero point that follow it."""
    return _dequantize(n.b, n.operand(index), _scale(n, index + 1), n.tensor(index + 2), axis)


@converts("QLinearMatMul", folds=False)
def _(n: Call) -> Operand:
    product = matmul(n.b, _real(n, 0, -2), _real(n, 3, -1))
    return _quantize(n.b, product, _scale(n, 6), n.tensor(7), -2)


@converts("QLinearConv", folds=False)
def _(n: Call) -> Operand:
    b, bias = n.b, n.optional(8)
    if bias is not None:
        bias = _dequantize(b, bias, n.operand(1) * n.operand(4), None, 0)
    result = convolve(n, _real(n, 0, 1), _real(n, 3, 0), bias)
    return _quantize(b, result, n.tensor(6), n.tensor(7), 1)
