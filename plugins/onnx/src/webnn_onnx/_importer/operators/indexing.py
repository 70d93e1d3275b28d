"""Gathers and scatters."""

import math
from collections.abc import Sequence

import numpy as np

from webnn import Dim, Operand, ValidationError
from webnn.backend import FLOATS
from webnn.importing import Emitter, Term
from webnn.importing import tensors as t
from webnn.importing.indices import checked, scatter_rows
from webnn.importing.sizes import Ratio, Sizes
from webnn_onnx._importer import data_sizes
from webnn_onnx._importer.call import Call, converts

_MOST_POSITIONS = 2**31 - 1  # a circular cache rejects only negative ones


def _checked(n: Call, axes: Sequence[int]) -> tuple[Term, Term]:
    """The data and the indices, which are the first two inputs."""
    indices = n.inputs[1]
    return checked(n.b, n.tensor(0), indices if isinstance(indices, Sizes) else n.tensor(1), axes)


@converts("Gather")
def _(n: Call) -> Term:
    x, indices = n.tensor(0), n.tensor(1)
    axis = t.axis_of(n["axis"], len(x.shape))
    is_slice = isinstance(indices, np.ndarray) and indices.size == 1  # which checks itself
    if not is_slice or not isinstance(x.shape[axis], Dim):
        x, indices = _checked(n, [axis])
    return t.gather(n.b, x, indices, axis)


@converts("Compress", folds=False)
def _(n: Call) -> Term:
    b, x, condition = n.b, n.tensor(0), n.tensor(1)
    if "axis" not in n.attributes:
        x = t.reshape(b, x, [t.size_of(x)])
    axis = t.axis_of(n.get("axis", 0), len(x.shape))
    condition = t.reshape(b, condition, [t.size_of(condition)])
    # As in ONNX Runtime, what the condition has beyond the axis is ignored.
    condition = t.narrow(b, condition, 0, 0, Dim.min(condition.shape[0], x.shape[axis]))
    if isinstance(condition, np.ndarray):
        b.reserve(condition.size)
        return t.gather(b, x, np.flatnonzero(condition), axis)
    return t.gather(b, x, t.pick(b, b.non_zero(condition), 0, 0), axis)


@converts("GatherElements")
def _(n: Call) -> Term:
    b, x, indices = n.b, n.tensor(0), n.tensor(1)
    axis = t.axis_of(n["axis"], len(x.shape))
    if 0 in indices.shape:
        return t.empty(b, x, indices.shape)
    x, indices = _checked(n, [axis])
    # ONNX lets the indices cover only a corner of the other axes.
    corner = t.replaced(indices.shape, axis, x.shape[axis])
    covered = t.select(b, x, [t.Span(0, size) for size in corner])
    return b.gather_elements(b.operand(covered), b.operand(indices), axis=axis)


@converts("GatherND")
def _(n: Call) -> Term:
    b, x, indices, batch_rank = n.b, n.tensor(0), n.tensor(1), n.get("batch_dims", 0)
    if not indices.shape or not 0 <= batch_rank <= len(x.shape) - indices.shape[-1]:
        raise ValidationError(
            f"indices of shape {list(indices.shape)} with {batch_rank} batch_dims "
            f"do not fit the shape {list(x.shape)}"
        )
    *listed, depth = indices.shape
    shape = (*listed, *x.shape[batch_rank + depth :])
    if 0 in shape:
        return t.empty(b, x, shape)
    x, indices = _checked(n, range(batch_rank, batch_rank + depth))
    if not batch_rank:
        return b.gather_nd(b.operand(x), b.operand(indices))
    batch = math.prod(x.shape[:batch_rank])
    rows = b.reshape(b.operand(indices), [batch, math.prod(listed[batch_rank:]), depth])
    numbers = t.counting(b, [batch, 1, 1], rows.data_type)
    coordinates = b.concat([t.expand(b, numbers, [*rows.shape[:2], 1]), rows], 2)
    merged = t.reshape(b, b.operand(x), [batch, *x.shape[batch_rank:]])
    return t.reshape(b, b.gather_nd(merged, coordinates), shape)


def _forward(b: Emitter, indices: Operand, size: int) -> Operand:
    """Indices as int32 that count from the start."""
    indices = t.as_type(b, t.clamped(b, indices, -size, size - 1), "int32")
    return b.where(b.lesser(indices, 0), indices + size, indices)


def _reduction(n: Call) -> str:
    return n.word("reduction", "none", "add", "mul", "max", "min", "mean")


@converts("Scatter", "ScatterElements")
def _(n: Call) -> Term:
    if 0 in n.tensor(1).shape:
        return n.tensor(0)
    b, shape, updates = n.b, n.tensor(0).shape, n.operand(2)
    rank = len(shape)
    axis = t.axis_of(n["axis"], rank)
    x, indices = map(b.operand, _checked(n, [axis]))
    x, count = t.reshape(b, x, shape), t.size_of(indices)
    if _reduction(n) == "none" and t.replaced(indices.shape, axis) == t.replaced(x.shape, axis):
        return b.scatter_elements(x, indices, updates, axis=axis)
    flat = _forward(b, indices, x.shape[axis]) * math.prod(x.shape[axis + 1 :])
    for other, size in enumerate(indices.shape):
        if other != axis:
            places = t.counting(b, t.along(other, size, rank), "int32")
            flat = flat + places * math.prod(x.shape[other + 1 :])
    column, rows = b.reshape(x, [t.size_of(x), 1]), b.reshape(flat, [count])
    merged = scatter_rows(b, column, rows, b.reshape(updates, [count, 1]), _reduction(n))
    return b.reshape(merged, x.shape)


@converts("ScatterND")
def _(n: Call) -> Term:
    if 0 in n.tensor(2).shape:
        return n.tensor(0)
    b, depth, updates = n.b, n.tensor(1).shape[-1], n.operand(2)
    x, indices = map(b.operand, _checked(n, range(depth)))
    x = t.reshape(b, x, n.tensor(0).shape)
    if _reduction(n) == "none":
        return b.scatter_nd(x, indices, updates)
    count, width = t.size_of(indices) // depth, math.prod(x.shape[depth:])
    coordinates = b.reshape(indices, [count, depth])
    rows = b.constant(0)
    for axis, size in enumerate(x.shape[:depth]):
        rows = rows * size + _forward(b, t.pick(b, coordinates, 1, axis), size)
    matrix = b.reshape(x, [math.prod(x.shape[:depth]), width])
    merged = scatter_rows(b, matrix, rows, b.reshape(updates, [count, width]), _reduction(n))
    return b.reshape(merged, x.shape)


@converts("TensorScatter")
def _(n: Call) -> Operand:
    b, cache, update = n.b, n.operand(0), n.operand(1)
    rank = len(cache.shape)
    axis = t.axis_of(n["axis"], rank)
    count, capacity = update.shape[axis], cache.shape[axis]
    targets = t.counting(b, t.along(axis, count, rank), "int64")
    is_circular = n.word("mode", "linear", "circular") == "circular"
    if n.has(2):
        limit = _MOST_POSITIONS if is_circular else capacity - count + 1
        starts = b.check_indices(n.operand(2), sizes=[limit], from_end=False)
        targets = targets + b.reshape(starts, t.along(0, cache.shape[0], rank))
    if is_circular:
        targets = targets - targets / capacity * capacity
    return b.scatter_elements(cache, t.expand(b, targets, update.shape), update, axis=axis)


@converts("OneHot")
def _(n: Call) -> Operand:
    b, indices, values = n.b, n.operand(0), n.operand(2)
    depth = n.only(1, data_sizes.extents(n, 1))
    if isinstance(depth, float) and not math.isfinite(depth):
        raise ValidationError(f"its depth is {depth}")
    depth = Ratio.of(depth).truncated()
    rank = len(indices.shape) + 1
    axis = t.axis_of(n["axis"], rank)
    if indices.data_type in FLOATS or indices.data_type.endswith("int8"):
        indices = b.cast(indices, "int32")
    if not indices.data_type.startswith("uint"):
        indices = b.where(b.lesser(indices, 0), indices + depth, indices)
    hot = t.one_hot(b, indices, depth, axis)
    return b.where(hot, t.pick(b, values, 0, 1), t.pick(b, values, 0, 0))
