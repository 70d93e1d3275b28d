"""Matmuls in register tiles, and convolutions as matmuls over windows.

`b` is packed in panels as wide as the tile. `a` is read where it lies, and a row's pointer turns
to a run of zeros wherever its window is in the padding.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import prod
from typing import TypeVar

from webnn._types.dim import Dim, Size, bounds, ceil_div, is_multiple
from webnn.compiler.kernels.base import Kernel, Launch, Planner, is_at_most, size_field
from webnn.compiler.kernels.microkernels import RegisterTile
from webnn.compiler.kernels.register_tile import (
    Prefetcher,
    TileSums,
    block_for,
    prefetch_stride,
    unroll_for,
)
from webnn.compiler.language import (
    Code,
    Cursor,
    EpilogueCursor,
    Int,
    Lanes,
    Register,
    minimum,
    position,
    select,
)
from webnn.compiler.language.elementwise import cost
from webnn.compiler.packing import in_groups, in_panels, widened
from webnn.compiler.scheduling.steps import Map, Matmul
from webnn.compiler.scheduling.titles import flops, title
from webnn.compiler.scheduling.views import Affine, Sizes, View, element_bits

_INLINE_EPILOGUE = 12  # a costlier one is written once, and looped over the tile
_WORTH_UNPACKING = 4  # row tiles that read one panel
_WORTH_PREFETCHING = 64  # steps of the depth
_MAYBE_ONE_ROW = 256  # a matmul that usually has more gets no kernel for a single row

Place = tuple[Int, ...]
AnyCursor = TypeVar("AnyCursor", Cursor, EpilogueCursor)


def inside(code: Code, step: Matmul, place: Place) -> Register | bool:
    """Whether `a` is not in the padding there."""
    return code.all(*(code.within(position(b, place) + b.offset, b.limit) for b in step.bounds))


@dataclass(frozen=True)
class TiledKernel(Kernel):
    """Where the rows of a matmul's register tiles lie, and the storing of their sums."""

    shares_code = True

    step: Matmul
    tile: RegisterTile
    lanes: int
    ragged: int | None  # the columns past the last whole panel, if they are known
    is_straight: bool  # no tile runs over the end of a line, so rows are known distances apart

    @property
    def width(self) -> int:
        return self.tile.vectors * self.lanes

    @property
    def _is_strided(self) -> bool:
        views = *self.step.epilogue.operands, self.step.epilogue.output
        return any(view.strides[-1] not in (0, 1) for view in views)

    def _rows(self, code: Code, first: Int) -> list[Place]:
        """The coordinates of a tile's rows. Past the end, the last row is repeated."""
        shape, rows = self.step.shapes[1], self.step.sizes[1]
        places = [code.unravel(first, shape)]
        for row in range(1, self.tile.height):
            if self.is_straight:
                places.append(places[0])
            elif len(shape) == 1:
                places.append((minimum(first + row, rows - 1),))
            else:
                places.append(_following(code, places[-1], shape, code.less(first + row, rows)))
        return places

    def _at_row(self, cursor: AnyCursor, place: Place, row: int) -> AnyCursor:
        return cursor.at(*place).at(row * self.is_straight, axis=len(place) - 1)

    def _store(
        self, code: Code, first: Int, places: list[Place], column: Int, sums: list[list[Register]]
    ) -> None:
        epilogue, columns = self.step.epilogue, self.step.sizes[3]
        cursor = EpilogueCursor.of(code, epilogue).at(column, axis=-1)
        is_inline = cost(epilogue) <= _INLINE_EPILOGUE and not self._is_strided
        is_narrow = isinstance(columns, int) and columns <= self.width
        is_whole = is_narrow or self.ragged == 0 or code.less(column + (self.width - 1), columns)
        for is_full in code.either(is_whole):
            rest = code.index(columns) - column if self.ragged is None else self.ragged
            count = columns if is_narrow else self.width if is_full else rest
            if not (is_full and is_inline):
                self._store_in_loops(
                    code, cursor.at(*places[0][: self.step.ranks[0]]), first, count, sums
                )
                continue
            assert isinstance(count, int)
            together = code.interleave if epilogue.output.data_type == "uint8" else 1
            for r, (place, vectors) in enumerate(zip(places, sums)):
                row = self._at_row(cursor, place, r)
                start = 0
                for vector in _joined(vectors[: ceil_div(count, self.lanes)], together):
                    row.at(start, axis=-1).store(vector, Lanes.of(min(count - start, vector.lanes)))
                    start += vector.lanes

    def _store_in_loops(
        self, code: Code, cursor: EpilogueCursor, first: Int, count: Int, sums: list[list[Register]]
    ) -> None:
        step, height = self.step, self.tile.height
        is_dense = count == self.width and not self._is_strided
        spill = Cursor.in_array(code, self.tile.accumulator, (height, self.width))
        for r, vectors in enumerate(sums):
            for v, vector in enumerate(vectors):
                spill.at(r, v * self.lanes).store(vector)
        rows = height if self.is_straight else minimum(step.sizes[1] - first, height)
        batch, rank, _ = step.ranks
        for start, lanes in code.chunks(count, self.lanes * (code.interleave if is_dense else 1)):
            top = cursor.at(start, axis=-1)
            top.preload(range(batch, batch + rank), lanes)
            for row in code.loop(rows):
                target = top.at(*code.unravel(first + row, step.shapes[1]), axis=batch)
                target.store(spill.at(row, start).load(lanes.width), lanes)


@dataclass(frozen=True)
class MatmulKernel(TiledKernel):
    """An item is a block of row tiles times a block of panels.

    In `step.b`, columns count within a panel, and `panel_stride` leads to the next one.
    """

    zeros: View | None
    unroll: int
    block: int | None
    unpacks: bool
    prefetches: bool
    panel_stride: Size = size_field()
    row_blocks: Size = size_field()
    column_blocks: Size = size_field()
    splits_columns: Size = size_field()  # 1 if neighbouring items share their columns, or else 0
    prefetch_distance: Size = size_field()
    prefetch_stride: Size = size_field()

    def emit(self, code: Code) -> None:
        step, (_, rows, _, columns) = self.step, self.step.sizes
        shape = (*step.shapes[0], self.row_blocks * self.column_blocks)
        for item in code.share(prod(shape)):
            *batch, block = code.unravel(item, shape)
            row_block, column_block = self._blocks(code, block)
            first_tile, end_tile = code.part(
                row_block, self.row_blocks, ceil_div(rows, self.tile.height)
            )
            first, end = code.part(column_block, self.column_blocks, ceil_div(columns, self.width))
            b = Cursor.of(code, step.b).at(*batch)
            panels = self._unpacked(code, b, first, end) if self.unpacks else b
            for tile in code.loop(end_tile, first_tile):
                places = [(*batch, *each) for each in self._rows(code, tile * self.tile.height)]
                for panel in code.loop(end, first):
                    ahead = self._prefetcher(b.moved(panel * self.panel_stride), tile - first_tile)
                    own = panels.moved(
                        (panel - first if self.unpacks else panel) * self.panel_stride
                    )
                    sums = self._multiply(code, places, own, ahead)
                    self._store(code, tile * self.tile.height, places, panel * self.width, sums)

    def _blocks(self, code: Code, number: Int) -> tuple[Int, Int]:
        """The block of rows and the block of columns with this number."""
        by_columns = code.less(0, self.splits_columns)
        inner = select(by_columns, self.row_blocks, self.column_blocks)
        slow = number // inner
        fast = number - slow * inner
        return select(by_columns, fast, slow), select(by_columns, slow, fast)

    def _unpacked(self, code: Code, b: Cursor, first: Int, end: Int) -> Cursor:
        """The panels in float32, in the task's own memory."""
        scratch = Cursor.in_scratch(code, Affine((), b.strides, 0))
        source = b.moved(first * self.panel_stride)
        for start in code.loop((end - first) * self.panel_stride, 0, self.width):
            for lane in range(0, self.width, self.lanes):
                values = source.moved(start).moved(lane).load(self.lanes)
                scratch.moved(start).moved(lane).store(values.to("float32"))
        return scratch

    def _prefetcher(self, panel: Cursor, tile: Int) -> Prefetcher | None:
        """For this tile's share of the matching panel in the next block."""
        if not self.prefetches:
            return None
        share = tile * (self.prefetch_stride * self.step.sizes[2])
        start = panel.moved(self.prefetch_distance + share)
        return Prefetcher(start, self.prefetch_stride)

    def _multiply(
        self, code: Code, places: list[Place], b: Cursor, ahead: Prefetcher | None
    ) -> list[list[Register]]:
        step, axis, (*taps, run) = self.step, len(places[0]), self.step.shapes[2]
        sums = TileSums(code, self.tile, self.lanes, self.unroll, self.block)
        rows = [self._at_row(Cursor.of(code, step.a), place, r) for r, place in enumerate(places)]
        for tap in code.nest(taps):
            cursors = [row.at(*tap, axis=axis) for row in rows]
            if self.zeros:
                for r, (*outer, x) in enumerate(places):
                    is_inside = inside(code, step, (*outer, x + r * self.is_straight, *tap))
                    cursors[r] = cursors[r].where(is_inside, Cursor.of(code, self.zeros))
            sums.accumulate(cursors, b.at(*tap, axis=axis), run, ahead)
        return sums.results()


def _joined(vectors: list[Register], most: int) -> list[Register]:
    """Neighbours as one, up to `most` of them: several vectors are narrowed to bytes at once."""
    if most == 1 or len(vectors) < 2:
        return vectors
    pairs = zip(vectors[::2], vectors[1::2])
    wide = [a.code.shuffle_pair(a, b, range(2 * a.lanes)) for a, b in pairs]
    return _joined(wide, most // 2) + vectors[2 * len(wide) :]


def _following(code: Code, place: Place, shape: Sizes, moves: Register | bool) -> Place:
    """The next point's coordinates if it `moves`, without a division."""
    following: list[Int] = []
    for coordinate, size in zip(reversed(place), reversed(shape)):
        moved = coordinate + select(moves, 1, 0)
        moves = code.less(size - 1, moved)
        following.append(select(moves, 0, moved))
    return tuple(following[::-1])


def _can_unpack(step: Matmul, width: int, planner: Planner) -> bool:
    return 4 * width * bounds(step.sizes[2])[1] <= planner.hardware.scratch_bytes


def _packed(step: Matmul, tile: RegisterTile, planner: Planner) -> tuple[list[Map], Matmul, Size]:
    hardware, (_, rows, _, columns) = planner.hardware, step.sizes
    width = tile.vectors * hardware.lanes
    if tile.dot:
        return in_panels(step, width, planner.weights, dot=tile.dot)
    is_readable = not step.b.is_known and step.b.strides[-1] == 1 and is_multiple(columns, width)
    if is_readable and (not hardware.is_cpu or bounds(rows)[1] <= 2 * tile.height):
        return [], step, width  # too few rows would read it for packing to pay
    if hardware.is_cpu:
        return in_panels(step, width, planner.weights, unpacks=_can_unpack(step, width, planner))
    copies, step, _ = in_panels(step, ceil_div(columns, width) * width, planner.weights)
    return copies, step, width  # neighbouring work-items read neighbouring columns


def _blocks(
    step: Matmul, tile: RegisterTile, cycles: Size, unpacks: bool, planner: Planner
) -> tuple[Size, Size, bool]:
    """How many blocks of rows and of columns there are, and whether threads divide the columns."""
    hardware, (batch, rows, depth, columns) = planner.hardware, step.sizes
    width = tile.vectors * hardware.lanes
    tiles, panels = ceil_div(rows, tile.height), ceil_div(columns, width)
    if not hardware.is_cpu:
        return tiles, panels, False
    bits = 32 if unpacks else element_bits(step.b.data_type) * tile.group
    room = hardware.cache_bytes // 4
    if unpacks:
        room = min(room, hardware.scratch_bytes)
    wanted = ceil_div(planner.wanted_tasks(cycles), Dim.max(batch, 1))
    block_panels = Dim.max(room // Dim.max(depth * (width * bits // 8), 1), 1)
    # Threads share the smaller operand.
    splits_columns = unpacks or planner.typical(columns) > planner.typical(rows)
    column_blocks = ceil_div(panels, block_panels)
    if splits_columns:
        column_blocks = Dim.max(column_blocks, Dim.min(wanted, panels))
    if unpacks:  # each block of rows would unpack the panels again
        wanted = Dim.min(wanted, hardware.units)
    row_blocks = ceil_div(wanted, Dim.max(column_blocks, 1))
    if column_blocks != 1:  # each block of rows is read again, so it should stay in the cache
        row_blocks = Dim.max(row_blocks, rows * depth // hardware.cache_bytes)
    return Dim.min(row_blocks, tiles), column_blocks, splits_columns


def _launch(
    step: Matmul, tile: RegisterTile, panel_stride: Size, unpacks: bool, planner: Planner
) -> Launch:
    hardware, typical, (batch, rows, depth, columns) = planner.hardware, planner.typical, step.sizes
    width, run = tile.vectors * hardware.lanes, step.shapes[2][-1]
    tiles, panels = ceil_div(rows, tile.height), ceil_div(columns, width)
    cycles = batch * tiles * panels * (depth + cost(step.epilogue)) * round(tile.cycles)
    row_blocks, column_blocks, splits_columns = _blocks(step, tile, cycles, unpacks, planner)
    block_panels, unroll = ceil_div(panels, Dim.max(column_blocks, 1)), unroll_for(tile, run)
    prefetches = hardware.prefetches and step.b.storage.is_constant and tile.height > 1
    prefetches &= typical(depth) >= _WORTH_PREFETCHING
    sharers = tiles // Dim.max(row_blocks, 1)
    has_next = prefetches * (1 - is_at_most(column_blocks, 1))
    stride = prefetch_stride(width * tile.group, sharers, step.b.data_type) * has_next
    ragged = columns % width
    padding = typical(run) * tile.group, step.padding_value, step.a.data_type
    kernel = MatmulKernel(
        step=replace(step, padding_value=0),
        tile=tile,
        lanes=hardware.lanes,
        ragged=ragged if isinstance(ragged, int) else None,
        is_straight=is_multiple(step.shapes[1][-1], tile.height),
        zeros=planner.weights.filled(*padding) if step.bounds else None,
        unroll=unroll,
        block=None if tile.dot else block_for(tile.accumulator, depth),
        unpacks=unpacks,
        prefetches=prefetches,
        panel_stride=panel_stride,
        row_blocks=row_blocks,
        column_blocks=column_blocks,
        splits_columns=int(splits_columns),
        prefetch_distance=block_panels * panel_stride * has_next,
        prefetch_stride=stride,
    )
    items, scratch = batch * row_blocks * column_blocks, block_panels * panel_stride * unpacks
    name, (*outer, steps, last) = title(step)
    caption, work = (name, (*outer, steps * tile.group, last)), flops(step) * tile.group
    return planner.launch(
        kernel, items, cycles, caption, tasks=items, flops=work, scratch_floats=scratch
    )


def _may_be_one_row(step: Matmul, planner: Planner) -> bool:
    """As a batch or a text may, and the pixels of a padded or strided image hardly will."""
    rows = step.sizes[1]
    if not isinstance(rows, Dim) or step.bounds or planner.typical(rows) > _MAYBE_ONE_ROW:
        return False
    return all(atom.kind != "//" for monomial in rows.terms for atom in monomial)


def plan(step: Matmul, tile: RegisterTile, planner: Planner) -> list[Map | Launch]:
    """Where the rows are not known, kernels for few and for many, of which a call runs one."""
    hardware = planner.hardware
    widening, step = in_groups(step, tile.dot) if tile.dot else widened(step)
    packing, step, panel_stride = _packed(step, tile, planner)
    rows, is_constant = step.sizes[1], step.b.storage.is_constant
    width = tile.vectors * hardware.lanes
    is_narrow = is_constant and step.b.data_type != "float32" and not tile.dot
    can_unpack = is_narrow and _can_unpack(step, width, planner)
    # Each choice is a tile, whether it unpacks the panels, and the most rows that it serves.
    choices = [(tile, False, (_WORTH_UNPACKING - 1) * tile.height)] if can_unpack else []
    if _may_be_one_row(step, planner) and is_constant and hardware.is_cpu and tile.height > 1:
        choices.insert(0, (replace(tile, height=1), False, 2))
    launches: list[Map | Launch] = [*widening, *packing]
    taken: Size = 0
    for each, unpacks, most in [*choices, (tile, can_unpack, None)]:
        before, taken = taken, 1 if most is None else is_at_most(rows, most)
        if taken != before:
            launch = _launch(step, each, panel_stride, unpacks, planner)
            launches.append(launch.only_if(taken - before))
    return launches
