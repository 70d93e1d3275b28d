"""The kinds of work that a graph comes down to. All the views of a step have one shape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from webnn._types import Shape
from webnn.compiler.formula import Formula, Sink
from webnn.compiler.spaces import arranged, by_stride
from webnn.compiler.views import Bound, View


@dataclass(frozen=True)
class Map:
    """A formula alone."""

    sink: Sink


@dataclass(frozen=True)
class Index:
    """Positions along an axis of `size` elements, `stride` apart. They are clamped to it."""

    positions: View
    size: int
    stride: int


@dataclass(frozen=True)
class Lookup:
    """The element of `table`, moved by each of the indices."""

    table: View
    indices: tuple[Index, ...]
    sink: Sink


@dataclass(frozen=True)
class Scatter:
    """Store `updates` in `table`, moved by each of the indices."""

    table: View
    indices: tuple[Index, ...]
    updates: View


@dataclass(frozen=True)
class Reduction:
    """`kind` is the operator's name without "reduce_". The sink does not move along `axes`."""

    kind: str
    source: View
    axes: Shape
    sink: Sink


@dataclass(frozen=True)
class Normalization:
    """`kind` is "softmax", or "standardize" for (x - mean) / sqrt(variance + epsilon)."""

    kind: str
    source: View
    axes: Shape
    sink: Sink
    epsilon: float = 0


@dataclass(frozen=True)
class Product:
    """The sum of a * b over the depth, where `a` is 0 outside the bounds.

    The axes are those of the batch, the rows and the depth, and last the one of the columns.
    `a` does not move along the columns, `b` along the rows, nor the sink along the depth.
    """

    a: View
    b: View
    sink: Sink
    bounds: tuple[Bound, ...] = ()
    ranks: Shape = ()  # of the batch, the rows and the depth

    @staticmethod
    def of(a: View, b: View, sink: Sink, depth: int, bounds: Sequence[Bound] = ()) -> Product:
        """Sort the axes before the last `depth` + 1 into batch and rows, and merge what can be."""
        columns = len(a.shape) - 1
        outer = by_stride(sink.output, range(columns - depth))
        batch, rows = [i for i in outer if b.strides[i]], [i for i in outer if not b.strides[i]]
        inner = by_stride(a, range(columns - depth, columns))
        if bounds:  # the channels stay innermost, where no bound changes
            inner.sort(key=lambda axis: axis == columns - 1)
        product, ranks = arranged(Product(a, b, sink, tuple(bounds)), batch, rows, inner, [columns])
        return replace(product, ranks=tuple(ranks[:3]))

    @property
    def shapes(self) -> tuple[Shape, Shape, Shape]:
        """Of the batch, the rows and the depth."""
        shape, rows, depth = self.a.shape, self.ranks[0], sum(self.ranks[:2])
        return shape[:rows], shape[rows:depth], shape[depth:-1]

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """Of the batch, the rows, the depth and the columns."""
        batch, rows, depth = map(math.prod, self.shapes)
        return batch, rows, depth, self.a.shape[-1]


@dataclass(frozen=True)
class Stencil:
    """A window's taps combined for each channel: a pool, or with weights a depthwise convolution.

    The axes are batch, y, x, tap y, tap x and channel. `kind` is "weighted", "max", "average" or
    "l2". Taps outside the bounds, one for y and one for x, take no part.
    """

    kind: str
    source: View
    weights: View | None
    bounds: tuple[Bound, ...]
    sink: Sink


Swept = TypeVar("Swept", bound=Reduction | Normalization)


def in_lines(step: Swept) -> tuple[Swept, int, bool]:
    """With the kept axes first and the swept ones last, each in the order of the source's memory.

    Also gives how many are kept, and whether neighbours in memory belong to different lines.
    """
    source = step.source
    axes = by_stride(source, (axis for axis, size in enumerate(source.shape) if size > 1))
    kept, swept = [a for a in axes if a not in step.axes], [a for a in axes if a in step.axes]
    step, ranks = arranged(step, kept, swept)
    is_across = bool(kept) and axes[-1] == kept[-1]
    return replace(step, axes=tuple(range(ranks[0], sum(ranks)))), ranks[0], is_across


def copy(source: View, target: View) -> Map:
    """It also converts between the float types, which formulas hold alike."""
    formula = Formula(target)
    formula.load(source)
    return Map(formula.sink())


def fill(target: View, number: float = 0) -> Map:
    formula = Formula(target)
    formula.literal(number, target.data_type)
    return Map(formula.sink())


def padded(source: View, target: View, starts: Sequence[int]) -> list[Map]:
    """Copy `source` into `target` at `starts`, with zeros around it."""
    steps = []
    for axis, (start, size) in enumerate(zip(starts, source.shape)):
        borders = (0, start), (start + size, target.shape[axis] - start - size)
        steps += [fill(target.sliced(axis, first, count)) for first, count in borders if count]
        target = target.sliced(axis, start, size)
    return [*steps, copy(source, target)]
