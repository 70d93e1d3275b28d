"""Memory, and strided views of it. Moving data around is a change of view and costs nothing."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from webnn._types import Array, Descriptor, Shape


@dataclass(frozen=True)
class Affine:
    """A number for each point of a space: `offset` plus each coordinate times its stride."""

    shape: Shape
    strides: Shape
    offset: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def order(self) -> Shape:
        """The axes, from the longest stride to the shortest."""
        return tuple(sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis])))

    def permuted(self, axes: Sequence[int]) -> Self:
        """The given axes in the given order. Those left out stay at their first position."""
        shape, strides = (tuple(each[a] for a in axes) for each in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def sliced(self, axis: int, start: int, count: int, step: int = 1) -> Self:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, strides[axis] * step
        offset = self.offset + start * self.strides[axis]
        return replace(self, shape=tuple(shape), strides=tuple(strides), offset=offset)

    def spread(self, shape: Sequence[int], axes: Sequence[int] | None = None) -> Self:
        """Broadcast into a larger space, in which this one's axes are `axes`, or else the last."""
        strides = [0] * len(shape)
        places = range(len(shape) - len(self.shape), len(shape)) if axes is None else axes
        for axis, size, stride in zip(places, self.shape, self.strides):
            strides[axis] = stride if size > 1 else 0
        return replace(self, shape=tuple(shape), strides=tuple(strides))

    def reshaped(self, shape: Sequence[int]) -> Self | None:
        """The same points in the same order, if strides can express that."""
        old = [(size, stride) for size, stride in zip(self.shape, self.strides) if size > 1]
        strides, run, step = [], 1, 0  # `run` evenly spaced points are left to hand out
        for size in reversed(shape):
            while run % size:
                outer_size, outer_stride = old.pop()
                if run == 1:
                    step = outer_stride
                elif outer_stride != run * step:
                    return None
                run *= outer_size
            strides.append(step if size > 1 else 0)
            run, step = run // size, step * size
        return replace(self, shape=tuple(shape), strides=tuple(strides[::-1]))

    def split(self, axis: int, *sizes: int) -> Self:
        """One axis as several."""
        parts = tuple(self.strides[axis] * stride for stride in dense_strides(sizes))
        shape = (*self.shape[:axis], *sizes, *self.shape[axis + 1 :])
        strides = (*self.strides[:axis], *parts, *self.strides[axis + 1 :])
        return replace(self, shape=shape, strides=strides)


@dataclass(frozen=True)
class Bound(Affine):
    """A position along an image's axis. Points outside [0, limit) lie in the padding."""

    limit: int


@dataclass(frozen=True, eq=False)
class Storage:
    """A run of elements: a constant, a caller's tensor, or else a temporary.

    A constant has `data`, or a `fill` that writes it into an array of zeros. Two whose `origin` is
    one array and equal keys are alike. `port` numbers the subgraph's inputs and then its outputs.
    """

    size: int
    data_type: str
    data: Array | None = None
    fill: Callable[[Array], None] | None = None
    port: int | None = None
    origin: tuple[Array, Hashable] | None = None

    @property
    def descriptor(self) -> Descriptor:
        return Descriptor((self.size,), self.data_type)

    @property
    def is_constant(self) -> bool:
        return self.data is not None or self.fill is not None

    @property
    def is_temporary(self) -> bool:
        return self.port is None and not self.is_constant

    def __repr__(self) -> str:
        return f"{self.data_type}@{self.port}"


@dataclass(frozen=True)
class View(Affine):
    """Elements of a storage. Strides and the offset count elements."""

    storage: Storage

    @staticmethod
    def of(storage: Storage, shape: Sequence[int], order: Sequence[int] | None = None) -> View:
        return View(tuple(shape), dense_strides(shape, order), 0, storage)

    @staticmethod
    def temporary(shape: Sequence[int], data_type: str, order: Sequence[int] | None = None) -> View:
        return View.of(Storage(math.prod(shape), data_type), shape, order)

    @staticmethod
    def constant(array: Array) -> View:
        data = np.ascontiguousarray(array).reshape(-1)
        return View.of(Storage(array.size, array.dtype.name, data), array.shape)

    @property
    def data_type(self) -> str:
        return self.storage.data_type

    @property
    def itemsize(self) -> int:
        return self.storage.descriptor.dtype.itemsize

    def array(self) -> Array:
        """The elements of a storage that has `data`, without a copy."""
        data = self.storage.data
        assert data is not None
        strides = [stride * data.itemsize for stride in self.strides]
        return np.ndarray(self.shape, data.dtype, data, self.offset * data.itemsize, strides)


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> Shape:
    """Strides with no gaps, where `order` lists the axes from the outermost to the innermost."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step if shape[axis] > 1 else 0
        step *= shape[axis]
    return tuple(strides)
