"""The host's operators. These are what the core runs, so they are also meant to be quick."""

from typing import Any

import numpy as np

from webnn import ops
from webnn._model import Node
from webnn._reference.table import formulas, kernel
from webnn._system.errors import ValidationError
from webnn._types import Array

_SORTED_WHOLE = 256  # a row this short is not worth partitioning first
_GROUPS_PER_RESULT = 3
_SUPPRESSED_AT_ONCE = 128


def _sort_keys(x: Array, largest: bool) -> Array:
    """Integers that rise in the order in which the elements are drawn."""
    if x.dtype.kind == "f":
        floats = x + x.dtype.type(0)  # a copy, in which -0 is 0
        floats[np.isnan(floats)] = np.nan  # with a plus sign, which puts it above infinity
        bits = floats.view(f"i{x.itemsize}")
        x = bits ^ ((bits >> (8 * x.itemsize - 1)) & np.iinfo(bits.dtype).max)
    return ~x if largest else x


def _best_of_row(row: Array, count: int, largest: bool) -> Array | None:
    """None if a NaN is in the way.

    The winners of groups are quick to find, and no result is worse than the `count`th of them.
    """
    members = max(len(row) // (_GROUPS_PER_RESULT * count), 1)
    groups = row[: len(row) - len(row) % members].reshape(members, -1)
    winners = np.sort(groups.max(0) if largest else groups.min(0))
    candidates = (~(row < winners[-count] if largest else row > winners[count - 1])).nonzero()[0]
    values = row[candidates]
    if (values != values).any():
        return None
    keys = (-values if row.dtype.kind == "f" else ~values) if largest else values
    best: Array = candidates[keys.argsort(kind="stable")[:count]]
    return best


def _best_of_rows(rows: Array, count: int, largest: bool) -> Array:
    keys, size = _sort_keys(rows, largest), rows.shape[-1]
    if keys.itemsize == 8 or size <= _SORTED_WHOLE or not count:
        return keys.argsort(kind="stable")[..., :count]
    # With its index below each key, no two are equal, and the quick unstable sorts will do.
    packed = keys.astype(np.int64) << 31 | np.arange(size)
    packed.partition(count - 1)
    best: Array = np.sort(packed[..., :count]) & (2**31 - 1)
    return best


@kernel(ops.top_k, moves_only=True)
def _(node: Node, x: Array) -> list[Array]:
    count, axis, largest = node.options.count, node.options.axis, node.options.largest
    if count and x.size == x.shape[axis]:
        row, shape = x.reshape(-1), node.output.shape
        if (best := _best_of_row(row, count, largest)) is not None:
            return [row[best].reshape(shape), best.reshape(shape)]
    indices = _best_of_rows(x.swapaxes(axis, -1), count, largest).swapaxes(axis, -1)
    return [np.take_along_axis(x, indices, axis), indices]


@kernel(ops.unique, moves_only=True)
def _(node: Node, x: Array) -> list[Array]:
    axis = node.options.axis
    _, firsts, numbers, counts = np.unique(
        x,
        return_index=True,
        return_inverse=True,
        return_counts=True,
        axis=axis if x.ndim > 1 else None,
    )
    if not node.options.sorted:
        order = firsts.argsort()
        firsts, numbers, counts = firsts[order], order.argsort()[numbers], counts[order]
    return [x.take(firsts, axis), firsts, numbers.reshape(-1), counts]


def _corners(boxes: Array, centered: bool) -> Array:
    """The low and the high corner and the area, as five rows."""
    first, second = boxes.T[:2], boxes.T[2:]
    if centered:
        low, high = first - second / 2, first + second / 2
    else:
        low, high = np.minimum(first, second), np.maximum(first, second)
    return np.vstack([low, high, (high - low).prod(0)])


def _overlapping(a: Array, b: Array, threshold: Array) -> Array:
    """For each of the boxes `a`, which of `b` it suppresses."""
    a, b = a[:, :, None], b[:, None]
    sides = np.maximum(np.minimum(a[2:4], b[2:4]) - np.maximum(a[:2], b[:2]), 0)
    shared = sides[0] * sides[1]
    overlaps: Array = shared / (a[4] + b[4] - shared) > threshold
    return overlaps


def _survivors(boxes: Array, ranked: Array, limit: int, threshold: Array) -> list[int]:
    kept: list[int] = []
    for start in range(0, len(ranked), _SUPPRESSED_AT_ONCE):
        numbers = ranked[start : start + _SUPPRESSED_AT_ONCE]
        if kept:
            numbers = numbers[~_overlapping(boxes[:, kept], boxes[:, numbers], threshold).any(0)]
        suppresses = _overlapping(boxes[:, numbers], boxes[:, numbers], threshold)
        dropped = np.zeros(len(numbers), bool)
        for index, number in enumerate(numbers.tolist()):
            if not dropped[index]:
                kept.append(number)
                if len(kept) == limit:
                    return kept
                dropped |= suppresses[index]
    return kept


@kernel(ops.non_max_suppression, moves_only=True)
def _(
    node: Node, boxes: Array, scores: Array, limit: Array, overlap: Array, least: Array | None
) -> Array:
    if not 0 <= overlap <= 1:
        raise ValidationError(f"the overlap threshold is {overlap}; expected 0 to 1")
    eligible = (np.ones(scores.shape, bool) if least is None else scores > least) & (limit > 0)
    corners = [_corners(each, node.options.centered) for each in boxes]
    rows = []
    for batch, kind in np.argwhere(eligible.any(2)).tolist():
        numbers = eligible[batch, kind].nonzero()[0]
        ranked = numbers[(-scores[batch, kind, numbers]).argsort(kind="stable")]
        kept = _survivors(corners[batch], ranked, int(limit), overlap)
        rows += [(batch, kind, number) for number in kept]
    return np.array(rows, np.int64).reshape(-1, 3)


_MERGES = {"add": np.add, "mean": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@kernel(ops.scatter_reduce, moves_only=True)
def _(node: Node, x: Array, rows: Array, updates: Array) -> Array:
    if not x.size:
        return x
    reduction, (count, width) = node.options.reduction, x.shape
    wide = {"int8": "int32", "uint8": "int32", "float16": "float32"}.get(x.dtype.name, x.dtype.name)
    rows, merged = rows.clip(0, count - 1), x.astype(wide, order="C")
    # `at` is quick only on vectors.
    places = (rows[:, None] * np.int64(width) + np.arange(width)).reshape(-1)
    _MERGES[reduction].at(merged.reshape(-1), places, updates.astype(wide, copy=False).reshape(-1))
    if reduction == "mean":
        terms = (np.bincount(rows, minlength=count)[:, None] + 1).astype(wide)
        merged = merged / terms if x.dtype.kind == "f" else merged // terms
    return merged.astype(x.dtype, copy=False)


@kernel(ops.refuse, moves_only=True)
def _(node: Node) -> Array:
    raise ValidationError(node.options.message)


def draw(node: Node, generator: "np.random.Generator") -> Array:
    shape, dtype = node.output.shape, node.output.dtype
    if node.options.distribution == "normal":
        return np.asarray(generator.standard_normal(shape, np.float32), dtype)
    below_one = np.nextafter(dtype.type(1), dtype.type(0))  # float16 would round some up to 1
    return np.asarray(np.minimum(generator.random(shape, np.float32).astype(dtype), below_one))


@kernel(ops.random, moves_only=True)
def _(node: Node) -> Array:
    return draw(node, np.random.default_rng(node.options.seed))


def _checked_indices(x: Array, when: Array | None, sizes: Any, from_end: bool) -> Array:
    if not x.size or (when is not None and not when):
        return x
    columns = x.reshape(-1, len(sizes)).T if len(sizes) > 1 else (x,)
    for column, size in zip(columns, sizes):
        lowest = -size if from_end else 0
        # `argmin` and `argmax` start in a third of the time of `min` and `max`.
        for index in column.item(column.argmin()), column.item(column.argmax()):
            if not lowest <= index < size:
                raise ValidationError(
                    f"index {index} is out of range for an axis of size {size}; "
                    f"expected {lowest} to {size - 1}"
                )
    return x


def _checked_divisor(x: Array, when: Array | None) -> Array:
    if (when is None or when) and not x.all():
        raise ValidationError("integer division by zero")
    return x


def _checked_sizes(x: Array, place: str) -> Array:
    if (lowest := x.min()) < 0:
        raise ValidationError(f"a size that comes from the data is {lowest}; expected at least 0")
    return x


formulas(
    {
        ops.non_zero: lambda x, place: np.array(x.nonzero()),
        ops.check_indices: _checked_indices,
        ops.check_divisor: _checked_divisor,
        ops.read_sizes: _checked_sizes,
    },
    moves_only=True,
)
