"""Gathers and scatters. An index that eager mode rejects raises when the graph runs."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from webnn import Dim, NotSupportedError, Operand
from webnn.backend import Shape, is_fixed
from webnn.importing import tensors as t
from webnn_torch._composites import ONE_HOT
from webnn_torch._operators.call import Call, aten, axis_of, converts
from webnn_torch._operators.movement import first_index

Indices = Sequence[Operand | None]


def _checked(n: Call, index: Operand, size: int, *, from_end: bool = False) -> Operand:
    """Only subscripts, as in `x[index]`, may count from the end."""
    return n.b.check_indices(index, sizes=[size], from_end=from_end)


@converts(aten.embedding)
def _(n: Call, table: Operand, indices: Operand, *_: object) -> Operand:
    return n.b.gather(table, _checked(n, indices, table.shape[0]))


@converts(aten.index_select)
def _(n: Call, x: Operand, dim: int, index: Operand) -> Operand:
    axis = axis_of(x, dim)
    return t.reshape(n.b, n.b.gather(x, _checked(n, index, x.shape[axis]), axis=axis), n.shape)


def _cut_to(n: Call, x: Operand, index: Operand, axis: int | None = None) -> Operand:
    """PyTorch lets an index be smaller than the tensor along the other axes."""
    sizes = [x.shape[a] if a == axis else size for a, size in enumerate(index.shape)]
    return t.select(n.b, x, [t.Span(0, size) for size in sizes])


@converts(aten.gather)
def _(n: Call, x: Operand, dim: int, index: Operand, *, sparse_grad: bool = False) -> Operand:
    axis = axis_of(x, dim)
    index = _checked(n, index, x.shape[axis])
    return n.b.gather_elements(_cut_to(n, x, index, axis), index, axis=axis)


@converts(aten.scatter)
def _(n: Call, x: Operand, dim: int, index: Operand, source: Operand | float) -> Operand:
    is_tensor = isinstance(source, Operand)
    updates = _cut_to(n, n.typed(source), index) if is_tensor else n.filled(source, index.shape)
    axis = axis_of(x, dim)
    return n.b.scatter_elements(x, _checked(n, index, x.shape[axis]), updates, axis=axis)


@converts(aten.index_copy)
def _(n: Call, x: Operand, dim: int, index: Operand, source: Operand) -> Operand:
    """Its decomposition would let a negative index pass."""
    b, axis, count = n.b, axis_of(x, dim), t.size_of(index)
    rows = t.reshape(b, _checked(n, index, x.shape[axis]), [count, 1])
    updates = t.reshape(b, source, t.replaced(x.shape, axis, count))
    result = b.scatter_nd(t.move_axis(b, x, axis, 0), rows, t.move_axis(b, updates, axis, 0))
    return t.move_axis(b, result, 0, axis)


@converts(ONE_HOT)
def _(n: Call, labels: Operand, num_classes: int) -> Operand:
    return t.one_hot(n.b, _checked(n, labels, num_classes), num_classes, len(labels.shape))


def _scattered(n: Call, x: Operand, axis: int, places: t.Span, source: Operand) -> Operand:
    b, size, (start, count, step) = n.b, x.shape[axis], places
    source = t.reshape(b, n.typed(source), t.replaced(x.shape, axis, count))
    if step == 1:
        before = t.narrow(b, x, axis, 0, start)
        after = t.narrow(b, x, axis, start + count, size - start - count)
        return t.concat(b, [before, source, after], axis)
    bounds, shape = (start, start + count * step, step), t.along(axis, count, len(x.shape))
    if is_fixed(bounds):
        index = b.constant(np.arange(*bounds, dtype=np.int32).reshape(shape))
    else:
        index = b.reshape(b.range(*bounds), shape)
    return b.scatter_elements(x, t.expand(b, index, source.shape), source, axis=axis)


@converts(aten.slice_scatter)
def _(
    n: Call,
    x: Operand,
    source: Operand,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Operand:
    places = t.Span(first_index(n, x.shape[dim], start), source.shape[dim], step)
    return _scattered(n, x, axis_of(x, dim), places, source)


@converts(aten.select_scatter)
def _(n: Call, x: Operand, source: Operand, dim: int, index: int) -> Operand:
    return _scattered(n, x, axis_of(x, dim), t.Span(n.position(index, x.shape[dim]), 1), source)


def _diagonal(
    n: Call, x: Operand, offset: int, dim1: int, dim2: int
) -> tuple[Operand, list[int], t.Span]:
    """`x` with two axes merged into a last one, its axes in that order, and the diagonal there."""
    plane = [axis_of(x, dim1), axis_of(x, dim2)]
    order = [axis for axis in range(len(x.shape)) if axis not in plane] + plane
    *outer, rows, columns = (x.shape[axis] for axis in order)
    start = offset if offset >= 0 else -offset * columns
    count = Dim.min(rows + min(offset, 0), columns - max(offset, 0))
    flat = t.reshape(n.b, t.transpose(n.b, x, order), [*outer, rows * columns])
    return flat, order, t.Span(start, count, columns + 1)


@converts(aten.diagonal)
def _(n: Call, x: Operand, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Operand:
    flat, _, places = _diagonal(n, x, offset, dim1, dim2)
    return t.narrow(n.b, flat, len(flat.shape) - 1, *places)


@converts(aten.diagonal_scatter)
def _(
    n: Call, x: Operand, source: Operand, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Operand:
    flat, order, places = _diagonal(n, x, offset, dim1, dim2)
    written = _scattered(n, flat, len(flat.shape) - 1, places, source)
    planes = t.reshape(n.b, written, [x.shape[axis] for axis in order])
    return t.transpose(n.b, planes, np.argsort(order).tolist())


def _broadcast(shapes: Sequence[Shape]) -> Shape:
    """PyTorch has made sure that the sizes of an axis are equal where they are not 1."""
    columns = zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(next((size for size in sizes if size != 1), 1) for sizes in columns)[::-1]


class _Selection:
    """NumPy's advanced indexing, with the indexed axes moved to the front as WebNN has them."""

    def __init__(self, n: Call, x: Operand, indices: Indices) -> None:
        self._b = n.b
        self.given = {axis: index for axis, index in enumerate(indices) if index is not None}
        if any(index.data_type == "uint8" for index in self.given.values()):
            raise NotSupportedError("the count of elements that a mask selects depends on the data")
        if n.node.target.overloadpacket is not aten._unsafe_index:
            for axis, index in self.given.items():
                self.given[axis] = _checked(n, index, x.shape[axis], from_end=True)
        axes = list(self.given)
        others = [axis for axis in range(len(x.shape)) if axis not in axes]
        self.order = axes + others
        self.block = _broadcast([index.shape for index in self.given.values()])
        self.rest = [x.shape[axis] for axis in others]
        # Adjacent indices leave their block where they stood; scattered ones put it first.
        self.lead = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0

    def coordinates(self) -> Operand:
        b = self._b
        columns = [t.expand(b, t.as_type(b, i, "int64"), self.block) for i in self.given.values()]
        return t.stack(b, columns, len(self.block))

    def result_order(self) -> list[int]:
        """From [block, rest] to PyTorch's order."""
        block = list(range(len(self.block)))
        rest = list(range(len(block), len(block) + len(self.rest)))
        return rest[: self.lead] + block + rest[self.lead :]

    def is_grid(self) -> bool:
        """Whether each index varies along its own axis only, as in resizing an image."""
        count, first = len(self.given), next(iter(self.given))
        return (
            len(self.block) == count
            and list(self.given) == list(range(first, first + count))
            and all(
                ((1,) * count + index.shape)[-count:] == t.along(axis, self.block[axis], count)
                for axis, index in enumerate(self.given.values())
            )
        )


@converts(aten.index, aten._unsafe_index)
def _(n: Call, x: Operand, indices: Indices) -> Operand:
    b, selection = n.b, _Selection(n, x, indices)
    if len(selection.given) == 1:
        ((axis, index),) = selection.given.items()
        return b.gather(x, index, axis=axis)
    if selection.is_grid():
        for axis, index in selection.given.items():
            x = b.gather(x, t.reshape(b, index, [t.size_of(index)]), axis=axis)
        return x
    picked = b.gather_nd(t.transpose(b, x, selection.order), selection.coordinates())
    return t.transpose(b, picked, selection.result_order())


@converts(aten.index_put)
def _(n: Call, x: Operand, indices: Indices, values: Operand, accumulate: bool = False) -> Operand:
    b, (mask, *more) = n.b, indices
    if accumulate:
        raise NotSupportedError("WebNN's scatters cannot accumulate")
    if mask in b.booleans and not more and t.size_of(values) == 1:
        assert mask is not None
        chosen = b.reshape(mask, [*mask.shape, *[1] * (len(x.shape) - len(mask.shape))])
        return b.where(chosen, t.reshape(b, n.typed(values), []), x)
    selection = _Selection(n, x, indices)
    order, sizes = selection.result_order(), [*selection.block, *selection.rest]
    updates = n.filled(values, [sizes[axis] for axis in order])
    updates = t.transpose(b, updates, np.argsort(order).tolist())
    result = b.scatter_nd(t.transpose(b, x, selection.order), selection.coordinates(), updates)
    return t.transpose(b, result, np.argsort(selection.order).tolist())
