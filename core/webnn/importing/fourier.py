"""Fourier transforms as matrix products. A long one is factored, as Cooley and Tukey did.

Signals are [signal, part, sample] here, with a real part and maybe an imaginary one.
"""

import math

import numpy as np

from webnn._builder.operand import Operand
from webnn._system.errors import ValidationError
from webnn._types import Array
from webnn._types.dim import Dim, ceil_div
from webnn.importing import tensors as t
from webnn.importing._emitter import Emitter

_LONGEST_DIRECT = 128
_LONGEST_PRIME = 1024  # past this, two longer transforms that can be factored cost less than one
_LARGEST_RADIX = 64


def _turned(steps: Array, length: int, sign: int) -> Array:
    """Points on the unit circle, with exact zeros."""
    return np.asarray(np.round(np.exp(steps % length * (sign * 2j * math.pi / length)), 12))


def _roots(b: Emitter, rows: int, columns: int, length: int, sign: int) -> Array:
    b.reserve(rows, columns, 8)
    return _turned(np.outer(b.positions(rows), b.positions(columns)), length, sign)


def _basis(b: Emitter, parts: int, rows: int, columns: int, length: int, sign: int) -> Array:
    """[part, row, part, column]: what each part of a sample adds to each part of a bin."""
    roots = _roots(b, rows, columns, length, sign)
    return np.stack([np.stack([z.real, z.imag], 1) for z in (roots, roots * 1j)[:parts]])


def _blur_real_bins(table: Array, length: int, sign: int) -> None:
    """Give the first and the middle bin a tiny imaginary part, as ONNX Runtime's rounding does.

    Exporters spell atan2 as atan(imaginary / real). An exact zero would give a negative first bin
    the phase -pi, where PyTorch has +pi, and NaN to a bin whose real part happens to cancel. The
    factors are uneven, so that the two parts do not cancel together.
    """
    rows, _, columns = table.shape
    factors = sign * 2.0**-60 * (1 + 2.0**-14 * np.cos(np.arange(rows) ** 2))
    table[:, 1, 0] = factors
    if length % 2 == 0 and (middle := length // 2) < columns:
        table[:, 1, middle] = -factors * table[:, 0, middle]


def _free_basis(b: Emitter, parts: int, rows: int, columns: int, length: int, sign: int) -> Operand:
    """As `_basis`, computed when the model runs."""
    steps = t.counting(b, [rows, 1], "int64") * t.counting(b, [columns], "int64")
    period = b.cast(b.range(length, length + 1), "int64")
    fraction = b.cast(steps - steps / period * period, "float32") / b.cast(period, "float32")
    angles = (fraction - b.round_even(fraction)) * (sign * 2 * math.pi)
    cos, sin = b.cos(angles), b.sin(angles)
    return t.stack(b, [t.stack(b, pair, 1) for pair in ([cos, sin], [-sin, cos])[:parts]], 0)


def _times(b: Emitter, x: Operand, factors: Array) -> Operand:
    """The complex product. `factors` has no axis of parts."""
    real, imaginary = factors.real[..., None, :], factors.imag[..., None, :]
    if x.shape[-2] == 1:
        return x * b.constant(np.concatenate([real, imaginary], -2), "float32")
    crossed = b.constant(np.concatenate([-imaginary, imaginary], -2), "float32")
    return x * b.constant(real, "float32") + b.reverse(x, axes=[len(x.shape) - 2]) * crossed


def _by_chirp(b: Emitter, x: Operand, length: int, columns: int, sign: int) -> Operand:
    """Bluestein's form: a convolution, which transforms of any greater length can compute."""
    chirp = _turned(b.positions(length) ** 2, 2 * length, sign)
    size = 1 << (2 * length - 2).bit_length()
    kernel = np.concatenate([chirp, np.zeros(size - 2 * length + 1), chirp[:0:-1]]).conj()
    spectrum = _transform(b, _times(b, x, chirp[: x.shape[2]]), size, size, -1)
    product = _times(b, spectrum, np.fft.fft(kernel) / size)
    return _times(b, _transform(b, product, size, columns, 1), chirp[:columns])


def _radix(length: int) -> int:
    """A factor of the length, or 1. Those up to its root are tried, small enough ones first."""
    most = min(math.isqrt(length), _LONGEST_PRIME)
    tried = [*range(min(most, _LARGEST_RADIX), 1, -1), *range(_LARGEST_RADIX, most + 1)]
    return next((factor for factor in tried if length % factor == 0), 1)


def _transform(b: Emitter, x: Operand, length: int, columns: int, sign: int) -> Operand:
    """The first `columns` bins of the signals, which zeros extend to `length`."""
    signals, parts, rows = x.shape
    if isinstance(rows, Dim) and isinstance(length, int):
        x = t.narrow(b, t.pad_axis(b, x, 2, 0, length), 2, 0, length)
        return _transform(b, b.reshape(x, [signals, parts, length]), length, columns, sign)
    if isinstance(length, Dim):
        basis = _free_basis(b, parts, rows, columns, length, sign)
    elif length > _LONGEST_DIRECT and (radix := _radix(length)) > 1:
        return _factored(b, x, radix, length // radix, columns, sign)
    elif length > _LONGEST_PRIME:
        return _by_chirp(b, x, length, columns, sign)
    else:
        table = _basis(b, parts, rows, columns, length, sign)
        if parts == 1 and length & (length - 1):
            _blur_real_bins(table[0], length, sign)
        basis = b.constant(table, "float32")
    matrix = b.reshape(basis, [parts * rows, 2 * columns])
    return b.reshape(b.matmul(b.reshape(x, [signals, parts * rows]), matrix), [signals, 2, columns])


def _factored(b: Emitter, x: Operand, radix: int, rest: int, columns: int, sign: int) -> Operand:
    """With each signal as a matrix: transform its columns, turn them, and transform its rows."""
    signals, parts, size = x.shape
    rows, kept = ceil_div(size, rest), ceil_div(columns, radix)
    x = b.reshape(t.pad_axis(b, x, 2, 0, rows * rest - size), [signals, parts * rows, rest])
    basis = _basis(b, parts, rows, radix, radix, sign).transpose(3, 2, 0, 1)
    y = b.matmul(b.constant(basis.reshape(2 * radix, parts * rows), "float32"), x)
    y = b.reshape(y, [signals, radix, 2, rest])
    y = _times(b, y, _roots(b, radix, rest, radix * rest, sign))
    y = _transform(b, b.reshape(y, [signals * radix, 2, rest]), rest, kept, sign)
    y = t.move_axis(b, b.reshape(y, [signals, radix, 2, kept]), 1, 3)
    return t.narrow(b, b.reshape(y, [signals, 2, kept * radix]), 2, 0, columns)


def fourier_transform(
    b: Emitter, x: Operand, length: int, *, onesided: bool, inverse: bool
) -> Operand:
    """Along the axis before the last, which holds a real part and maybe an imaginary one."""
    *outer, size, parts = x.shape
    if (not isinstance(length, Dim) and length < 1) or parts > 2:
        raise ValidationError(f"cannot transform {list(x.shape)} at a length of {length}")
    half, is_real = length // 2 + 1, onesided and inverse
    rows = Dim.min(size, half if is_real else length)
    columns = half if onesided and not inverse else length
    signals = t.narrow(b, t.as_type(b, x, "float32"), len(outer), 0, rows)
    signals = t.move_axis(b, b.reshape(signals, [math.prod(outer), rows, parts]), 2, 1)
    if is_real:  # each missing bin is the conjugate of one that is present
        bins = t.counting(b, [rows], "int32")
        is_paired = b.logical_and(b.greater(bins, 0), b.lesser(bins * 2, length))
        signals *= b.cast(is_paired, "float32") + 1
    y = _transform(b, signals, length, columns, 1 if inverse else -1)
    y = t.narrow(b, y, 1, 0, 1 if is_real else 2)
    if inverse:
        y /= b.cast(b.range(length, length + 1), "float32")
    y = b.reshape(t.move_axis(b, y, 1, 2), [*outer, columns, y.shape[1]])
    return t.as_type(b, y, x.data_type)
