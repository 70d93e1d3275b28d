"""Matmuls and convolutions in AMX's tile registers.

A tile register loads 16 rows at one pitch, and has no mask. So a task first gathers 32 rows of `a`
into its own memory. That one copy lays a window's taps side by side, fills in the padding, rounds
to bfloat16, and aligns the rows. Every panel of `b` then reads it from the nearest cache.

Sums go from the registers to a small array. Their epilogue runs between the steps of the next
tile, so the vector units and the matrix unit work at the same time.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod

from webnn._types.dim import Dim, Size, ceil_div, is_multiple
from webnn.compiler.kernels.base import Kernel, Launch, Planner, size_field
from webnn.compiler.kernels.matmul import Place, inside
from webnn.compiler.kernels.microkernels import AmxTile
from webnn.compiler.language import (
    Code,
    Cursor,
    EpilogueCursor,
    Int,
    Lanes,
    Variable,
    maximum,
    minimum,
    position,
    select,
)
from webnn.compiler.language.amx import ROW_BYTES, ROWS, WORDS, TileRegisters
from webnn.compiler.language.conversions import memory_type
from webnn.compiler.language.dots import Dot
from webnn.compiler.language.elementwise import cost
from webnn.compiler.packing import in_whole_steps, with_dense_runs
from webnn.compiler.scheduling.spaces import arranged
from webnn.compiler.scheduling.steps import Map, Matmul
from webnn.compiler.scheduling.titles import flops, title
from webnn.compiler.scheduling.views import Affine, Sizes, View, dense_strides

_HEIGHT, _WIDTH = AmxTile.rows, AmxTile.columns
_STEP_BYTES = 2 * ROWS * ROW_BYTES  # of a panel
_LEFT, _RIGHT = (4, 5), (6, 7)  # the registers before these hold the sums
_CHUNK_BYTES = 64 << 10  # of the panels that are prefetched while those before them are used
_FEW_ROWS = 256  # with more, waiting for the weights once does not count
_TASKS_PER_THREAD = 4  # each configures the registers, and ends with an epilogue on its own


def _lines(code: Code, shape: Sizes, first: Int, end: Int) -> Iterator[tuple[Place, Int, Int, Int]]:
    """The rows from `first` to `end` in runs along the last axis, so that few need a division.

    Gives the other coordinates, the number of the line's row 0, and where the run starts and stops.
    """
    *outer, length = shape
    if not outer:
        yield (), 0, first, end
        return
    for line in code.loop((end + (length - 1)) // length, first // length):
        origin = code.index(line * length)
        start, stop = maximum(first - origin, 0), minimum(end - origin, length)
        yield code.unravel(line, outer), origin, start, stop


class _PendingSums:
    """The sums of the last tile, of which the rows from `_next` to `_end` await their epilogue."""

    def __init__(self, code: Code, kernel: AmxKernel, batch: Place) -> None:
        self._code, self._axis = code, len(batch)
        self._shape = kernel.step.epilogue.output.shape[len(batch) :]
        self._target = EpilogueCursor.of(code, kernel.step.epilogue).at(*batch)
        self._sums = Cursor.in_array(code, kernel.dot.accumulator, (_HEIGHT, _WIDTH))
        self._first, self._next, self._end, self._column = (
            Variable(code.index(0)) for _ in range(4)
        )

    def take(self, registers: TileRegisters, first: Int, end: Int, column: Int) -> None:
        for half, truth in enumerate((True, self._code.less(first + ROWS, end))):
            with self._code.when(truth):
                for side in range(2):
                    corner = self._sums.at(half * ROWS, side * WORDS)
                    registers.store(2 * half + side, corner.address(), 4 * _WIDTH)
        self._first.value = self._next.value = first
        self._end.value, self._column.value = end, column

    def store(self, count: Int) -> None:
        """At most so many more rows."""
        code, (*rows, columns) = self._code, self._shape
        first, begin, column = self._first.value, self._next.value, self._column.value
        self._next.value = end = minimum(begin + count, self._end.value)
        active = None if is_multiple(columns, _WIDTH) else minimum(columns - column, _WIDTH)
        lanes, last = Lanes(_WIDTH, active), self._axis + len(rows) - 1
        with code.when(begin < end):
            for outer, origin, start, stop in _lines(code, tuple(rows), begin, end):
                line = self._target.at(*outer, axis=self._axis).at(column, axis=-1)
                line.preload([last], lanes)
                for x in code.loop(stop, start):
                    sums = self._sums.at(x + origin - first).load(_WIDTH)
                    line.at(x, axis=last).store(sums, lanes)


@dataclass(frozen=True)
class AmxKernel(Kernel):
    """An item is a block of row tiles times a block of panels, which it takes `chunk` at a time.

    With several chunks, it `keeps` all its gathered rows. `step.b` gives only where the panels
    start, and the epilogue has no depth and as few axes of rows as it can.
    """

    shares_code = True

    step: Matmul
    dot: Dot
    is_ragged: bool  # the depth does not fill the last step
    padding: View | None
    steps: Size = size_field()
    pitch: Size = size_field()  # of the gathered rows, in elements
    rows_per_step: Size = size_field()  # of the epilogue
    row_blocks: Size = size_field()
    column_blocks: Size = size_field()
    chunk: Size = size_field()
    keeps: Size = size_field()
    prefetched_lines: Size = size_field()  # in each step

    def emit(self, code: Code) -> None:
        shape = (*self.step.shapes[0], self.column_blocks, self.row_blocks)
        _, rows, _, columns = self.step.sizes
        registers = code.tile_registers(self.dot)
        for item in code.share(prod(shape)):
            *batch, column_block, row_block = code.unravel(item, shape)
            tiles = code.part(row_block, self.row_blocks, ceil_div(rows, _HEIGHT))
            panels = code.part(column_block, self.column_blocks, ceil_div(columns, _WIDTH))
            self._item(code, registers, tuple(batch), tiles, panels)
        registers.release()

    def _item(
        self,
        code: Code,
        registers: TileRegisters,
        batch: Place,
        tiles: tuple[Int, Int],
        panels: tuple[Int, Int],
    ) -> None:
        (first_tile, end_tile), (first_panel, end_panel) = tiles, map(code.index, panels)
        memory = replace(code.scratch_memory(), type=memory_type(self.dot.left))
        scratch = Cursor(memory, self.dot.left, (self.pitch, 1))
        b = Cursor.of(code, self.step.b).at(*batch).retyped("uint8")
        pending, panel_bytes = _PendingSums(code, self, batch), self.steps * _STEP_BYTES
        for number in code.loop((end_panel - first_panel + (self.chunk - 1)) // self.chunk):
            start = first_panel + number * self.chunk
            stop = minimum(start + self.chunk, end_panel)
            ahead = Variable(stop * panel_bytes)
            lines = select(stop < end_panel, self.prefetched_lines, 0)
            for tile in code.loop(end_tile, first_tile):
                first = code.index(tile * _HEIGHT)
                end = minimum(first + _HEIGHT, self.step.sizes[1])
                a = scratch.at((tile - first_tile) * (self.keeps * _HEIGHT))
                with code.when(code.less(number, 1)):
                    self._gather(code, batch, first, end, a)
                for panel in code.loop(stop, start):
                    for register in range(4):
                        registers.zero(register)
                    for k in code.loop(self.steps):
                        right = b.moved(panel * panel_bytes).moved(k * _STEP_BYTES)
                        self._multiply(registers, a.at(0, k * self._per_step), right, end - first)
                        for _ in code.loop(lines):
                            code.prefetch(b.moved(ahead.value).address())
                            ahead.value += ROW_BYTES
                        pending.store(self.rows_per_step)
                    pending.take(registers, first, end, panel * _WIDTH)
        pending.store(_HEIGHT)

    @property
    def _per_step(self) -> int:
        return WORDS * self.dot.group

    def _multiply(self, registers: TileRegisters, a: Cursor, b: Cursor, rows: Int) -> None:
        """Loads and products alternate. Rows past the last hold leftovers, which nothing stores."""
        pitch = self.pitch * (4 // self.dot.group)
        registers.load(_LEFT[0], a.address(), pitch)
        for side, right in enumerate(_RIGHT):
            source = b.moved(side * ROW_BYTES).address()
            registers.load(right, source, 2 * ROW_BYTES, is_reused=False)
            registers.multiply(side, _LEFT[0], right)
        with a.code.when(a.code.less(ROWS, rows)):
            registers.load(_LEFT[1], a.at(ROWS).address(), pitch)
            for side, right in enumerate(_RIGHT):
                registers.multiply(2 + side, _LEFT[1], right)

    def _gather(self, code: Code, batch: Place, first: Int, end: Int, target: Cursor) -> None:
        """Whole vectors are stored. What they write past a run, the next run overwrites."""
        step, width, (_, shape, (*taps, run)) = self.step, self._per_step, self.step.shapes
        image, axis = Cursor.of(code, step.a).along(-2), len(batch) + len(shape) - 1
        depth = Affine(step.shapes[2], dense_strides(step.shapes[2]), 0)
        for outer, origin, start, stop in _lines(code, shape, first, end):
            rows, line = target.at(origin - first), image.at(*batch, *outer)
            for tap in code.nest(taps):
                before = position(depth, tap)
                for k in code.loop(run, 0, width):
                    lanes = Lanes(width, None if is_multiple(run, width) else code.index(run - k))
                    source, column = line.at(*tap, k, axis=axis + 1), rows.at(0, before + k)
                    for x in code.loop(stop, start):
                        own = source.at(x, axis=axis)
                        if self.padding:
                            is_inside = inside(code, step, (*batch, *outer, x, *tap))
                            own = own.where(is_inside, Cursor.of(code, self.padding))
                        _copy(own, column.at(x), lanes)
        if self.is_ragged:  # the weights past the depth are zero, but a leftover NaN would show
            for row in code.loop(end - first):
                rest = target.at(row, step.sizes[2]).retyped("int32")
                rest.store(code.literal(0, "int32", WORDS))


def _copy(source: Cursor, target: Cursor, lanes: Lanes) -> None:
    if source.data_type == target.data_type:
        source.code.write(target.address(), source.code.read_some(source.address(), 1, lanes))
    else:
        target.store(source.load(lanes))


def _blocks(
    step: Matmul, tile_bytes: int, keeps: bool, cycles: Size, planner: Planner
) -> tuple[Size, Size]:
    """Of rows and of columns. Each of the first reads all weights, and each of the last gathers."""
    hardware, (batch, rows, _, columns) = planner.hardware, step.sizes
    tiles, panels = ceil_div(rows, _HEIGHT), ceil_div(columns, _WIDTH)
    splits_columns = planner.typical(columns) > planner.typical(rows)
    most = hardware.units * (1 if keeps or splits_columns else _TASKS_PER_THREAD)
    wanted = ceil_div(Dim.min(planner.wanted_tasks(cycles), most), Dim.max(batch, 1))
    column_blocks = Dim.min(wanted, panels) if splits_columns else 1
    # In a long product, these also keep each task short enough for Ctrl-C.
    block_tiles = max(hardware.cache_bytes // (2 if keeps else 1) // tile_bytes, 1)
    row_blocks = Dim.max(ceil_div(wanted, Dim.max(column_blocks, 1)), ceil_div(tiles, block_tiles))
    return Dim.min(row_blocks, tiles), column_blocks


def plan(step: Matmul, tile: AmxTile, planner: Planner) -> list[Map | Launch]:
    """For a constant `b`."""
    dot, per_step = tile.dot, WORDS * tile.dot.group
    copies, step = with_dense_runs(step, dot)
    (batch, rows, depth, columns), (batch_rank, row_rank, _) = step.sizes, step.ranks
    tiles, panels = ceil_div(rows, _HEIGHT), planner.typical(ceil_div(columns, _WIDTH))
    steps = planner.typical(ceil_div(depth, per_step))
    lines = (steps + 1) | 1  # one is spare, and an odd pitch spreads the rows over the cache's sets
    tile_bytes, panel_bytes = _HEIGHT * lines * ROW_BYTES, steps * _STEP_BYTES
    is_few = planner.typical(rows) <= _FEW_ROWS
    keeps = panels * panel_bytes > (_CHUNK_BYTES if is_few else planner.hardware.cache_bytes // 4)
    cycles = batch * tiles * panels * (tile.cycles(steps) + _HEIGHT * cost(step.epilogue))
    row_blocks, column_blocks = _blocks(step, tile_bytes, keeps, cycles, planner)
    block_tiles = Dim.max(ceil_div(tiles, Dim.max(row_blocks, 1)), 1)
    groups = *([axis] for axis in range(batch_rank)), range(batch_rank, batch_rank + row_rank)
    epilogue, _ = arranged(step.epilogue, *groups, [len(step.a.shape) - 1])
    padding = per_step, step.padding_value, step.a.data_type
    b = in_whole_steps(step, _WIDTH, per_step, dot, planner.weights)
    kernel = AmxKernel(
        step=replace(step, b=b, epilogue=epilogue, padding_value=0),
        dot=dot,
        is_ragged=depth % per_step != 0,
        padding=planner.weights.filled(*padding) if step.bounds else None,
        steps=steps,
        pitch=lines * per_step,
        rows_per_step=ceil_div(_HEIGHT, steps),
        row_blocks=row_blocks,
        column_blocks=column_blocks,
        chunk=max(_CHUNK_BYTES // panel_bytes, 1) if keeps else panels,
        keeps=int(keeps),
        prefetched_lines=ceil_div(_STEP_BYTES // ROW_BYTES, block_tiles),
    )
    items, (name, extents) = batch * row_blocks * column_blocks, title(step)
    caption, scratch = (f"{name} {dot}", extents), (block_tiles if keeps else 1) * (tile_bytes // 4)
    launch = planner.launch(
        kernel, items, cycles, caption, tasks=items, flops=flops(step), scratch_floats=scratch
    )
    return [*copies, launch]
