"""Kernels that visit each element once: maps and copies, gathers and scatters."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

from webnn._types.dim import Dim, Size, ceil_div, known_divisor
from webnn.compiler.kernels.base import Kernel, Launch, Planner, size_field
from webnn.compiler.language import (
    Code,
    Cursor,
    EpilogueCursor,
    Int,
    Lanes,
    Register,
    maximum,
    minimum,
    position,
    select,
)
from webnn.compiler.language.elementwise import cost
from webnn.compiler.scheduling.spaces import arranged
from webnn.compiler.scheduling.steps import Index, Lookup, Map, Range, Scatter
from webnn.compiler.scheduling.titles import title
from webnn.compiler.scheduling.views import Sizes, View, magnitude

_ITEM_ELEMENTS = 2048
_TRANSPOSED_RUN = 16  # a cache line of results, from as many lines of the operand


Step = Map | Range | Lookup | Scatter


def _leader(step: Step) -> View:
    return step.updates if isinstance(step, Scatter) else step.epilogue.output


@dataclass(frozen=True)
class ElementwiseKernel(Kernel):
    """An item is a `run` of the last axis in each of some `rows` of the one before it."""

    step: Step
    lanes: int
    run: int
    rows: Size = size_field()

    @property
    def shares_code(self) -> bool:
        """Fills and ranges are many and short."""
        return isinstance(self.step, Map | Range) and not self.step.epilogue.operands

    @property
    def items(self) -> Sizes:
        *outer, height, width = _leader(self.step).shape
        return (*outer, ceil_div(height, self.rows), ceil_div(width, self.run))

    def _vectors(self, code: Code) -> Iterator[tuple[tuple[Int, ...], Lanes]]:
        height, width = _leader(self.step).shape[-2:]
        for item in code.share(prod(self.items)):
            *outer, band, piece = code.unravel(item, self.items)
            top, left = band * self.rows, piece * self.run
            rows = [top] if self.rows == 1 else code.loop(minimum(top + self.rows, height), top)
            for row in rows:
                if self.run == self.lanes and known_divisor(width) % self.run == 0:
                    yield (*outer, row, left), Lanes(self.lanes)
                    continue
                stop = None if self.items[-1] == 1 else left + self.run
                for column, lanes in code.chunks(width, self.lanes, left, stop):
                    yield (*outer, row, column), lanes

    def emit(self, code: Code) -> None:
        step = self.step
        for place, lanes in self._vectors(code):
            if isinstance(step, Scatter):
                updates = Cursor.of(code, step.updates).at(*place).load(lanes)
                table = Cursor.of(code, step.table, writes=True)
                _indexed(code, table, step.indices, place).store(updates, lanes)
            else:
                result = None if isinstance(step, Map) else _result(code, step, place, lanes)
                EpilogueCursor.of(code, step.epilogue).at(*place).store(result, lanes)


def distance(index: Index, positions: Register) -> Int:
    """How far a position moves in its table. It is clamped, and counts from the end if negative."""
    size = positions.code.index(index.size)
    limit = size.to(positions.type)
    clamped = minimum(positions, limit - 1)
    if positions.is_signed:
        clamped = maximum(clamped, -limit)
        clamped = select(clamped < 0, clamped + limit, clamped)
    return clamped.to("index") * index.stride


def _indexed(
    code: Code, table: Cursor, indices: tuple[Index, ...], place: tuple[Int, ...]
) -> Cursor:
    cursor = table.at(*place)
    for index in indices:
        cursor = cursor.moved(distance(index, Cursor.of(code, index.positions).at(*place).load()))
    return cursor


def _varies_by_lane(step: Lookup | Scatter) -> bool:
    return any(index.positions.strides[-1] != 0 for index in step.indices)


def _result(code: Code, step: Range | Lookup, place: tuple[Int, ...], lanes: Lanes) -> Register:
    if isinstance(step, Range):
        first = code.index(position(step.numbers, place) + step.numbers.offset).to("int32")
        return code.lane_numbers(lanes.width) * step.numbers.strides[-1] + first
    table = Cursor.of(code, step.table)
    if not _varies_by_lane(step):
        return _indexed(code, table, step.indices, place).load(lanes)
    last = (lanes.width if lanes.active is None else lanes.active) - 1
    places = ((*place[:-1], place[-1] + minimum(lane, last)) for lane in range(lanes.width))
    return code.vector([_indexed(code, table, step.indices, each).load() for each in places])


def _transposed_axis(step: Step) -> int | None:
    """The axis along which an operand lies, if it lies far apart along the last."""
    for view in step.epilogue.operands if isinstance(step, Map) else ():
        if magnitude(view.strides[-1]) >= _TRANSPOSED_RUN and 1 in view.strides:
            return view.strides.index(1)
    return None


def plan(step: Step, planner: Planner) -> list[Launch]:
    hardware, leader = planner.hardware, _leader(step)
    step, (rank,) = arranged(step, leader.order)
    across = _transposed_axis(step) if hardware.is_cpu else None
    row_axes = [rank - 2] if rank > 1 else []
    if across is not None:
        row_axes = [across]
    others = [axis for axis in range(rank - 1) if axis not in row_axes]
    step, _ = arranged(step, others, row_axes, [rank - 1])
    width, lanes = _leader(step).shape[-1], hardware.lanes
    if isinstance(step, Scatter) and _varies_by_lane(step):
        lanes = 1
    if not hardware.is_cpu:
        rows, run = 1, (lanes := math.gcd(known_divisor(width), lanes))
    elif across is not None:
        rows, run = _ITEM_ELEMENTS, _TRANSPOSED_RUN
    else:
        rows, run = max(_ITEM_ELEMENTS // max(planner.typical(width), 1), 1), _ITEM_ELEMENTS
    kernel = ElementwiseKernel(step, lanes, run, rows)
    items: Size = prod(kernel.items)
    if isinstance(step, Scatter):
        # In order on a CPU, so that the same one of repeated indices wins on every run.
        return [planner.launch(kernel, items, leader.size, title(step), tasks=Dim.min(items, 1))]
    # Of a cycle for each element. One that is read on its own takes a whole cycle.
    sixteenths = (16 if across is not None or isinstance(step, Lookup) else 3) + cost(step.epilogue)
    return [planner.launch(kernel, items, leader.size * sixteenths // 16, title(step))]
