"""Kernels that visit each element once: formulas and copies, gathers and scatters."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from webnn.compiler import Index, Lookup, Map, Scatter, affines, arranged, by_stride, title
from webnn_cpu._emit import Cursor, Int, Reg, maximum, minimum, select
from webnn_cpu._emit.operators import cost
from webnn_cpu._kernels.base import Frame, Kernel, Planner

_RUN = 2048
_TRANSPOSED_RUN = 16  # a cache line of results, from as many lines of the operand


@dataclass(frozen=True)
class Elementwise(Kernel):
    """An item is a `run` of the last axis. A kernel that `transposes` takes it in every row."""

    step: Any
    run: int
    transposes: bool
    parts: int

    @property
    def tasks(self) -> int:
        return self.parts

    @property
    def title(self) -> str:
        return title(self.step)

    def _vectors(self, frame: Frame) -> Iterator[tuple[tuple[Int, ...], int]]:
        code, (*outer, size) = frame.code, affines(self.step)[0].shape
        rows = [outer.pop()] if self.transposes else []
        items = (*outer, -(-size // self.run))
        for item in code.share(frame.task, self.parts, math.prod(items)):
            *place, piece = code.unravel(item, items)
            for start, length in code.piece(piece, size, self.run):
                for row in code.nest(rows):
                    for column, lanes in code.chunks(length, code.target.lanes):
                        yield (*place, *row, start + column), lanes

    def emit(self, frame: Frame) -> None:
        step = self.step
        for place, lanes in self._vectors(frame):
            if isinstance(step, Map):
                frame.outlet(step.sink).at(*place).write(None, lanes)
                continue
            cursors = _indexed(frame, step, place, lanes)
            if isinstance(step, Lookup):
                values = [cursor.load(lanes // len(cursors)) for cursor in cursors]
                frame.outlet(step.sink).at(*place).write(Reg.of_lanes(values), lanes)
            else:
                updates = frame.cursor(step.updates).at(*place).load(lanes)
                for lane, cursor in enumerate(cursors):
                    cursor.store(updates if len(cursors) == 1 else updates.lane(lane))


def _distance(index: Index, positions: Reg) -> Reg:
    clamped = minimum(maximum(positions.to("int64"), -index.size), index.size - 1)
    return select(clamped < 0, clamped + index.size, clamped) * index.stride


def _indexed(
    frame: Frame, step: Lookup | Scatter, place: tuple[Int, ...], lanes: int
) -> list[Cursor]:
    """A cursor into the table for each lane, or one for all where they share their indices."""
    cursors = []
    for lane in range(lanes if any(i.positions.strides[-1] for i in step.indices) else 1):
        cursor = frame.cursor(step.table).at(*place).at(lane, axis=-1)
        for index in step.indices:
            positions = frame.cursor(index.positions).at(*place).at(lane, axis=-1).load()
            cursor = cursor.moved(_distance(index, positions))
        cursors.append(cursor)
    return cursors


def plan(step: Map | Lookup | Scatter, planner: Planner) -> list[Kernel]:
    leader = step.updates if isinstance(step, Scatter) else step.sink.output
    step, (rank,) = arranged(step, by_stride(leader, range(len(leader.shape))))
    across = [
        view.strides.index(1)
        for view in (step.sink.operands if isinstance(step, Map) else ())
        if view.strides[-1] >= _TRANSPOSED_RUN and 1 in view.strides
    ]
    if across:
        others = [axis for axis in range(rank - 1) if axis != across[0]]
        step, _ = arranged(step, others, across[:1], [rank - 1])
    shape = affines(step)[0].shape
    run = _TRANSPOSED_RUN if across else _RUN
    items = math.prod(shape[: -1 - bool(across)]) * -(-shape[-1] // run)
    if isinstance(step, Scatter):
        parts = 1  # in order, so that the same one of repeated indices wins on every run
    else:
        per_element = 1 if across or isinstance(step, Lookup) else 0.2
        parts = planner.tasks(leader.size * (per_element + cost(step.sink.terms) / 16), items)
    return [Elementwise(step, run, bool(across), parts)]
