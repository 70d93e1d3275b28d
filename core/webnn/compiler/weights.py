"""Constants in the order and the type in which kernels read them, each made once."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from webnn._types import Array
from webnn.compiler.scheduling.views import Packing, Sizes, Storage, View, array_type

T = TypeVar("T")


class Weights:
    """The constants that one graph's kernels want beside the model's."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Storage] = {}

    def packed(
        self,
        source: View,
        shape: tuple[Any, ...],
        data_type: str,
        pack: Callable[[Array, Array], None],
        unpack: Callable[[Array], Array] | None = None,
        strides: Sizes = (),
    ) -> View:
        """What `pack(source's elements, flat zeros)` makes, when the graph is linked.

        Results are shared, so `pack` may depend on nothing but these arguments. If it has several
        orders for one shape, `strides` tells them apart.
        """
        data = source.storage.data
        assert data is not None
        layout = source.shape, source.strides, source.offset, shape, strides, data_type
        key = pack.__qualname__, *layout
        packing = Packing(data, key, lambda target: pack(source.array(), target), unpack)
        return self.made_by(packing, shape, data_type)

    def made_by(self, packing: Packing, shape: tuple[Any, ...], data_type: str) -> View:
        assert packing.source is not None
        key = packing.source.ctypes.data, packing.source.dtype, packing.key
        made = Storage(math.prod(shape), data_type, packing=packing)
        return View.of(self._made.setdefault(key, made), shape)

    def filled(self, size: int, number: float = 0, data_type: str = "float32") -> View:
        key = size, number, data_type
        made = Storage(size, data_type, packing=Packing(None, key, lambda flat: flat.fill(number)))
        return View.of(self._made.setdefault(key, made), (size,))


def write_constant(storage: Storage, zeros: Array) -> None:
    """Into an array of the storage's bytes."""
    target = zeros.view(array_type(storage.data_type))
    if storage.packing:
        storage.packing.pack(target)
    else:
        target[...] = storage.data


@dataclass(frozen=True)
class Prepared(Generic[T]):
    """A constant as a backend keeps it. It is shared for as long as a graph holds this object."""

    memory: T
    owner: weakref.ref[Array] | None = None  # whose address is in the key


class SharedWeights(Generic[T]):
    """So that graphs built on the same constants keep one prepared copy of each between them."""

    def __init__(self) -> None:
        self._prepared = weakref.WeakValueDictionary[Hashable, Prepared[T]]()

    @staticmethod
    def _identity(storage: Storage) -> tuple[Array, Hashable] | None:
        packing = storage.packing
        data, how = (packing.source, packing.key) if packing else (storage.data, None)
        if data is None:
            return None
        owner = data.base if isinstance(data.base, np.ndarray) else data
        return owner, (data.ctypes.data, data.size, data.dtype, how)

    def find(self, storage: Storage) -> Prepared[T] | None:
        owner, key = self._identity(storage) or (None, None)
        found = self._prepared.get(key)
        return found if found and found.owner and found.owner() is owner else None

    def keep(self, storage: Storage, memory: T) -> Prepared[T]:
        if (identity := self._identity(storage)) is None:
            return Prepared(memory)
        self._prepared[identity[1]] = prepared = Prepared(memory, weakref.ref(identity[0]))
        return prepared
