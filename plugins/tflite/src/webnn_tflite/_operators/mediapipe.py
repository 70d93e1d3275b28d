"""MediaPipe's custom layers. Their options are C structs of 32-bit integers."""

import functools
import math
import struct
from dataclasses import replace

import tflite

from webnn import NotSupportedError, Operand, ValidationError
from webnn.importing import tensors as t
from webnn_tflite._call import Call, converts
from webnn_tflite._file import custom_name
from webnn_tflite._operators.elementwise import activated
from webnn_tflite._operators.layers import transposed_convolution, window_axes

_PADDINGS = {1: tflite.Padding.SAME, 2: tflite.Padding.VALID}
_CONVOLUTION = ("Padding", "StrideW", "StrideH")
_POOL = (*_CONVOLUTION, "FilterWidth", "FilterHeight", "FusedActivationFunction")
_INDEX_MARGIN = 0.1  # an index is a float, with this added so that it is safe to truncate


def _unpacked(n: Call, fields: tuple[str, ...]) -> Call:
    """The call, with its options under the names that the builtin layers have."""
    packed = n.operator.custom_options
    if len(packed) < 4 * len(fields):
        raise ValidationError(f"its options have {len(packed)} bytes; expected {4 * len(fields)}")
    options = dict(zip(fields, struct.unpack_from(f"<{len(fields)}i", packed)))
    if options["Padding"] not in _PADDINGS:
        raise ValidationError(f"its padding is {options['Padding']}; expected 1 or 2")
    options["Padding"] = _PADDINGS[options["Padding"]]
    return replace(n, operator=replace(n.operator, options=options))


@converts(custom_name("Convolution2DTransposeBias"), folds=False)
def _(n: Call) -> Operand:
    """MediaPipe and XNNPACK differ on the size of the result, so the file's own word counts."""
    n = _unpacked(n, _CONVOLUTION)
    x, w = n.operand(0), n.operand(1)
    before, after = n.tensor(0).signature, n.operator.outputs[0].signature
    sizes = []
    for axis, stride in (1, n["StrideH"]), (2, n["StrideW"]):
        if len(before) == len(after) == 4 and min(before[axis], after[axis]) > 0:
            excess = after[axis] - before[axis] * stride
        else:
            excess = 0 if n["Padding"] == tflite.Padding.SAME else w.shape[axis] - stride
        sizes.append(x.shape[axis] * stride + excess)
    return transposed_convolution(n, x, w, n.operand(2), sizes)


@converts(custom_name("MaxPoolingWithArgmax2D"), folds=False)
def _(n: Call) -> tuple[Operand, Operand]:
    """An index counts the places in its window, row by row."""
    n = _unpacked(n, _POOL)
    b, x = n.b, n.operand(0)
    rows, columns = window_axes(n, x.shape[1:-1], [n["FilterHeight"], n["FilterWidth"]], "HW")
    b.budget.require_nodes(6 * rows.taps * columns.taps, "its window")
    for axis, each in (1, rows), (2, columns):
        x = t.pad_axis(b, x, axis, each.before, each.after, -math.inf)
    lines = [t.narrow(b, x, 1, row, rows.count, rows.stride) for row in range(rows.taps)]
    taps = [
        t.narrow(b, line, 2, column, columns.count, columns.stride)
        for line in lines
        for column in range(columns.taps)
    ]
    y = functools.reduce(b.max, taps)
    indices = b.constant(_INDEX_MARGIN, "float32")
    for place in reversed(range(len(taps))):  # so that the first of equals wins
        indices = b.where(b.equal(taps[place], y), place + _INDEX_MARGIN, indices)
    return activated(n, y), indices


@converts(custom_name("MaxUnpooling2D"), folds=False)
def _(n: Call) -> Operand:
    n = _unpacked(n, _POOL)
    b, x, rows, columns = n.b, n.operand(0), n["FilterHeight"], n["FilterWidth"]
    if (rows, columns) != (n["StrideH"], n["StrideW"]):
        raise NotSupportedError("it is supported only with strides that equal its window")
    batch, height, width, channels = x.shape
    in_windows = [batch * height, 1, width, 1, channels]
    indices = b.reshape(b.cast(n.operand(1), "int32"), in_windows)
    is_chosen = b.equal(indices, t.counting(b, [rows, 1, columns, 1], "int32"))
    y = b.where(is_chosen, b.reshape(x, in_windows), 0)
    return b.reshape(y, [batch, height * rows, width * columns, channels])
