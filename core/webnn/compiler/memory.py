"""Placing temporaries in one arena, where those that are never alive together share memory."""

from bisect import bisect
from collections.abc import Iterable, Sequence

from webnn.compiler.views import Storage


class _Arena:
    def __init__(self) -> None:
        self.size = 0
        self._holes: list[tuple[int, int]] = []  # start and end, in order

    def take(self, size: int) -> int:
        fitting = [hole for hole in self._holes if hole[1] - hole[0] >= size]
        if fitting:
            start, end = min(fitting, key=lambda hole: hole[1] - hole[0])
            index = self._holes.index((start, end))
            self._holes[index : index + 1] = [(start + size, end)] * (start + size < end)
            return start
        at_end = self._holes and self._holes[-1][1] == self.size
        start = self._holes.pop()[0] if at_end else self.size
        self.size = start + size
        return start

    def release(self, start: int, end: int) -> None:
        index = bisect(self._holes, (start, end))
        if index < len(self._holes) and self._holes[index][0] == end:
            end = self._holes.pop(index)[1]
        if index and self._holes[index - 1][1] == start:
            start = self._holes.pop(index := index - 1)[0]
        self._holes.insert(index, (start, end))


def plan_arena(uses: Sequence[Iterable[Storage]], alignment: int) -> tuple[dict[Storage, int], int]:
    """Each temporary's offset in bytes, and the arena's size, given what each step touches."""
    touched = [[each for each in dict.fromkeys(step) if each.is_temporary] for step in uses]
    last = {storage: index for index, step in enumerate(touched) for storage in step}
    sizes = {each: -(-each.descriptor.nbytes // alignment) * alignment for each in last}
    arena, offsets = _Arena(), dict[Storage, int]()
    for index, step in enumerate(touched):
        for storage in step:
            if storage not in offsets:
                offsets[storage] = arena.take(sizes[storage])
        for storage in step:
            if last[storage] == index:
                arena.release(offsets[storage], offsets[storage] + sizes[storage])
    return offsets, arena.size
