"""Operators that make a tensor from attributes or shapes."""

from typing import Any

import numpy as np

from webnn import NotSupportedError, Operand, ValidationError
from webnn.backend import Array
from webnn.importing import Term, formulas, is_fixed, sizes
from webnn.importing import tensors as t
from webnn.importing.sizes import Sizes
from webnn_onnx._importer import data_sizes
from webnn_onnx._importer.call import Call, converts
from webnn_onnx._importer.file import numpy_type


@converts("Constant", folds=False)
def _(n: Call) -> Array:
    if len(n.attributes) != 1:
        raise ValidationError(f"it has {len(n.attributes)} values; expected one")
    ((name, value),) = n.attributes.items()
    if "string" in name:
        raise NotSupportedError("WebNN has no data type string")
    if isinstance(value, np.ndarray):
        return value
    return np.array(value, np.float32 if "float" in name else np.int64)


@converts("ConstantOfShape", folds=False)
def _(n: Call) -> Term:
    value: Array = n.get("value", np.zeros(1, np.float32))
    return t.expand(n.b, value.reshape(()), data_sizes.extents(n, 0))


@converts("Shape", folds=False)
def _(n: Call) -> Sizes | Array:
    shape = n.tensor(0).shape[n.get("start") : n.get("end")]
    return sizes.tensor_of(shape, [len(shape)], np.int64)


@converts("Size", folds=False)
def _(n: Call) -> Sizes | Array:
    return sizes.tensor_of([t.size_of(n.tensor(0))], [], np.int64)


def _range_of_data(n: Call, start: Any, limit: Any, delta: Any) -> Term:
    b, dtype = n.b, n.b.dtype(n.tensor(0))
    wide = np.int64 if dtype.kind in "iu" else np.result_type(dtype, np.float32)
    first, end, step = (data_sizes.vector(b, [each], wide) for each in (start, limit, delta))

    def count() -> Operand:
        distance = end if start == 0 else end - first
        if dtype.kind not in "iu":
            distance = b.cast(b.ceil(distance / step), "int64")
        elif delta != 1:
            divisor = b.check_divisor(step)
            distance = (distance * b.sign(divisor) + b.abs(divisor) - 1) / b.abs(divisor)
        return b.max(distance, 0)

    counts_up = (start, delta) == (0, 1) and dtype.kind in "iu"
    key = data_sizes.count_key(limit) if counts_up else ("range", start, limit, delta)
    values = t.counting(b, data_sizes.found(n, key, count), first.data_type)
    values = values if delta == 1 else values * step
    return t.convert(b, values if start == 0 else values + first, dtype)


@converts("Range", folds=False)
def _(n: Call) -> Term:
    start, limit, delta = (n.only(index, data_sizes.elements(n, index)) for index in range(3))
    if delta == 0:
        raise ValidationError("its delta is 0")
    if all(map(n.is_known, range(3))):
        return formulas.progression(n.b, n.known(0), limit, delta)
    if data_sizes.has_data(start, limit, delta):
        return _range_of_data(n, start, limit, delta)
    return sizes.progression(n.b, start, limit, delta, n.b.dtype(n.tensor(0)))


@converts("EyeLike")
def _(n: Call) -> Term:
    b, (rows, columns) = n.b, n.tensor(0).shape
    dtype = numpy_type(n["dtype"]) if "dtype" in n.attributes else b.dtype(n.tensor(0))
    if not is_fixed((rows, columns)):
        x = n.operand(0)
        offsets = t.positions_along(b, x, 1) - t.positions_along(b, x, 0)
        return t.convert(b, b.equal(b.cast(offsets, "int64"), n["k"]), dtype)
    offset = min(max(n["k"], -rows), columns)
    diagonal = b.constant(b.positions(rows)[:, None] + offset, "int32")
    ones = b.equal(diagonal, b.constant(b.positions(columns), "int32"))
    return t.convert(b, ones, dtype)


@converts("NonZero", folds=False)
def _(n: Call) -> Term:
    x = n.tensor(0)
    x = x if x.shape else t.reshape(n.b, x, [1])  # as in ONNX Runtime
    if isinstance(x, Operand):
        return n.b.non_zero(x)
    n.b.reserve(x.ndim, x.size)
    return np.argwhere(x).T.astype(np.int64)
