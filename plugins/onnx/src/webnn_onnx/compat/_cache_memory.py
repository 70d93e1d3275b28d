"""Memory with spare room for a cache. Rows that a view shows are never written again."""

from typing import Any

import numpy as np

from webnn.backend import Array, Shape


class Memory(np.ndarray[Any, Any]):
    """The base of a cache's views.

    `tips` has the shape of the newest view. The one call that pops it may append.
    """

    tips: dict[Shape, bool]

    def first(self, shape: Shape) -> Array:
        return np.ndarray(shape, self.dtype, self, 0, self.strides)

    def filled(self, shape: Shape) -> Array:
        """The view of all rows that have been written, which the next step may append to."""
        self.tips = {shape: True}
        return self.first(shape)


def is_growing(array: object) -> bool:
    """Whether it is a view that may share its rows with another step's."""
    return isinstance(array, np.ndarray) and type(array.base) is Memory


def room_of(past: Array, axis: int) -> int:
    return past.base.shape[axis] if type(past.base) is Memory else 0


def claimed(past: Array, axis: int, room: int) -> Memory:
    """Memory that starts with `past`, and that no other call appends to."""
    base = past.base
    if type(base) is Memory and base.shape[axis] == room and base.tips.pop(past.shape, False):
        return base
    memory = Memory((*past.shape[:axis], room, *past.shape[axis + 1 :]), past.dtype)
    memory.first(past.shape)[...] = past
    return memory
