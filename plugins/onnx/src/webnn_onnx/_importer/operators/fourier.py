"""Fourier transforms, as products with a table of the transform's basis."""

import math

import numpy as np

from webnn import Operand, ValidationError
from webnn.backend import Array
from webnn_onnx._importer import tensors as t
from webnn_onnx._importer.call import Call, converts
from webnn_onnx._importer.emitter import Emitter


def _basis(b: Emitter, rows: int, columns: int, length: int, sign: int) -> Array:
    """[rows, 2, columns, 2]: what each real and imaginary part adds to each part of the result."""
    b.reserve(rows, columns, 8)
    angles = np.outer(b.positions(rows), b.positions(columns)) % length * (2 * math.pi / length)
    cos, sin = np.round(np.cos(angles), 12), np.round(sign * np.sin(angles), 12)  # exact zeros
    return np.stack([np.stack([cos, sin], 2), np.stack([-sin, cos], 2)], 1)


def _transform(b: Emitter, x: Operand, length: int, onesided: bool, inverse: bool) -> Operand:
    """Along the axis before the last, which holds a real part and maybe an imaginary one."""
    *outer, size, parts = x.shape
    if length < 1 or parts > 2:
        raise ValidationError(f"cannot transform {list(x.shape)} at a length of {length}")
    half = length // 2 + 1
    rows = min(size, half if onesided and inverse else length)
    columns = half if onesided and not inverse else length
    basis = _basis(b, rows, columns, length, 1 if inverse else -1)[:, :parts]
    if inverse:
        basis /= length
    if inverse and onesided:  # each missing bin is the conjugate of one that is present
        basis = basis[..., :1]
        basis[1 : (length + 1) // 2] *= 2
    signals = t.narrow(b, t.as_type(b, x, "float32"), len(outer), 0, rows)
    matrix = b.constant(basis.reshape(rows * parts, -1))
    product = b.matmul(b.reshape(signals, [math.prod(outer), rows * parts]), matrix)
    return t.as_type(b, b.reshape(product, [*outer, *basis.shape[2:]]), x.data_type)


@converts("DFT", folds=False)
def _(n: Call) -> Operand:
    b, x, onesided, inverse = n.b, n.operand(0), bool(n["onesided"]), bool(n["inverse"])
    axis = t.axis_of(n.number(2) if n.has(2) else n.get("axis", -2), len(x.shape))
    natural = 2 * (x.shape[axis] - 1) if onesided and inverse else x.shape[axis]
    last = len(x.shape) - 2
    length = n.number(1) if n.has(1) else natural
    result = _transform(b, t.move_axis(b, x, axis, last), length, onesided, inverse)
    return t.move_axis(b, result, last, axis)


@converts("STFT", folds=False)
def _(n: Call) -> Operand:
    b, x, step, window = n.b, n.operand(0), n.number(1), n.optional(2)
    x = t.reshape(b, x, [*x.shape, 1][:3])  # PyTorch leaves out the axis of parts
    length = n.number(3) if n.has(3) else window.shape[0] if window else x.shape[1]
    count = (x.shape[1] - length) // step + 1
    b.reserve(count, length)
    frames = t.take(b, x, b.positions(count)[:, None] * step + b.positions(length), 1)
    if window:
        frames = frames * b.reshape(window, [length, 1])
    return _transform(b, frames, length, bool(n["onesided"]), inverse=False)
