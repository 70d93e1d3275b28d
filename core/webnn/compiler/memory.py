"""Placing temporaries in one arena, where those that are never alive together share memory."""

from bisect import bisect, bisect_left, insort
from collections.abc import Callable, Iterable, Iterator, Sequence

from webnn._types.dim import Dim, Size, ceil_div, names_in, opaque_max
from webnn.compiler.scheduling.views import Storage

Uses = Sequence[Iterable[Storage]]

_SLOTS_IN_A_SUM = 32


class _Holes:
    def __init__(self) -> None:
        self.size = 0
        self._ends: dict[int, int] = {}  # of the holes, by their starts
        self._starts: dict[int, int] = {}  # and the reverse
        self._by_length: list[tuple[int, int]] = []  # each hole's length and start, in order

    def _add(self, start: int, end: int) -> None:
        if start < end:
            self._ends[start], self._starts[end] = end, start
            insort(self._by_length, (end - start, start))

    def _remove(self, start: int) -> int:
        """It gives the hole's end."""
        del self._starts[end := self._ends.pop(start)]
        del self._by_length[bisect_left(self._by_length, (end - start, start))]
        return end

    def take(self, size: int) -> int:
        """From the smallest hole that fits, or else from the end."""
        if (index := bisect(self._by_length, (size, -1))) < len(self._by_length):
            start = self._by_length[index][1]
            self._add(start + size, self._remove(start))
            return start
        if (start := self._starts.get(self.size, self.size)) < self.size:
            self._remove(start)
        self.size = start + size
        return start

    def release(self, start: int, end: int) -> None:
        if start == end:
            return
        if end in self._ends:
            end = self._remove(end)
        if start in self._starts:
            self._remove(start := self._starts[start])
        self._add(start, end)


def _lives(uses: Uses) -> Iterator[tuple[Storage, bool]]:
    """Each temporary with True when it is first needed, and with False when it no longer is."""
    touched = [[each for each in dict.fromkeys(step) if each.is_temporary] for step in uses]
    last = {storage: index for index, step in enumerate(touched) for storage in step}
    born: set[Storage] = set()
    for index, step in enumerate(touched):
        yield from ((storage, True) for storage in step if storage not in born)
        born.update(step)
        yield from ((storage, False) for storage in step if last[storage] == index)


def _in_holes(uses: Uses, sizes: dict[Storage, int]) -> tuple[dict[Storage, Size], Size]:
    holes, offsets = _Holes(), dict[Storage, int]()
    for storage, is_born in _lives(uses):
        if is_born:
            offsets[storage] = holes.take(sizes[storage])
        else:
            holes.release(offsets[storage], offsets[storage] + sizes[storage])
    return dict(offsets), holes.size


def _running_sums(sizes: Iterable[Size]) -> list[Size]:
    """From 0 on. Each full group becomes one term, which keeps the formulas short."""
    sums: list[Size] = [0]
    for count, size in enumerate(sizes, 1):
        sums.append(sums[-1] + size)
        if count % _SLOTS_IN_A_SUM == 0:
            before = sums[count - _SLOTS_IN_A_SUM]
            sums[-1] = before + opaque_max([sums[-1] - before])
    return sums


def _in_slots(
    uses: Uses, sizes: dict[Storage, Size], typical: Callable[[Size], int]
) -> tuple[dict[Storage, Size], Size]:
    """Slots are assigned once. At a call, each is as large as the largest of its temporaries."""
    slots: list[set[Size]] = []
    slot_of, rooms = dict[Storage, int](), list[int]()
    free: list[int] = []  # from the least room to the most
    for storage, is_born in _lives(uses):
        if not is_born:
            insort(free, slot_of[storage], key=rooms.__getitem__)
            continue
        if not free:
            free.append(len(slots))
            slots.append(set())
            rooms.append(0)
        size = typical(sizes[storage])
        # The smallest slot that fits, or else the largest.
        slot = free.pop(bisect_left(free, min(size, rooms[free[-1]]), key=rooms.__getitem__))
        slot_of[storage], rooms[slot] = slot, max(rooms[slot], size)
        slots[slot].add(sizes[storage])
    starts = _running_sums(map(opaque_max, slots))
    return {storage: starts[slot] for storage, slot in slot_of.items()}, starts[-1]


def plan_arena(
    uses: Uses, alignment: int, typical: Callable[[Size], int], threads: Size = 1
) -> tuple[dict[Storage, Size], Size]:
    """Each temporary's offset in bytes, and the arena's size, given what each step touches."""
    temporaries = (storage for step in uses for storage in step if storage.is_temporary)
    sizes = {each: ceil_div(each.nbytes, alignment) * alignment for each in temporaries}
    if not set(names_in(sizes.values())).issubset(names_in([threads])):
        return _in_slots(uses, sizes, typical)
    # The few that depend on the number of threads go behind the rest, which then lie closer.
    fixed, free = (
        [[each for each in step if isinstance(sizes.get(each), kind)] for step in uses]
        for kind in (int, Dim)
    )
    (offsets, end), (behind, more) = _in_holes(fixed, sizes), _in_slots(free, sizes, typical)
    return offsets | {each: end + at for each, at in behind.items()}, end + more
