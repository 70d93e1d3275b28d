"""Cursors: places in a view, from which vectors along its last axis are read and written."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from webnn.compiler import Affine, Sink, View
from webnn_cpu._emit.conversions import from_stored, stored_kind, to_stored
from webnn_cpu._emit.operators import apply
from webnn_cpu._emit.registers import Int, Reg, select


def position(view: Affine, coordinates: Sequence[Int], axis: int = 0) -> Int:
    """How far the coordinates, which begin at `axis`, move in a view."""
    return sum((c * stride for c, stride in zip(coordinates, view.strides[axis:]) if stride), 0)


@dataclass(frozen=True)
class Cursor:
    view: View
    base: Reg
    offset: int  # known distances are summed here, and end up in the instruction

    def moved(self, distance: Int) -> Cursor:
        if isinstance(distance, int):
            return Cursor(self.view, self.base, self.offset + distance)
        base = self.base.code.address(self.base, distance, stored_kind(self.view.data_type))
        return Cursor(self.view, base, self.offset)

    def at(self, *coordinates: Int, axis: int = 0) -> Cursor:
        return self.moved(position(self.view, coordinates, axis))

    def where(self, condition: Reg, other: Cursor) -> Cursor:
        return Cursor(self.view, select(condition, self.address(), other.address()), 0)

    def address(self, distance: int = 0) -> Reg:
        kind = stored_kind(self.view.data_type)
        return self.base.code.address(self.base, self.offset + distance, kind)

    def load(self, lanes: int = 1) -> Reg:
        code, step, kind = self.base.code, self.view.strides[-1], stored_kind(self.view.data_type)
        if step in (0, 1):
            stored = code.load(self.address(), kind, lanes if step else 1)
        else:
            stored = Reg.of_lanes([code.load(self.address(i * step), kind) for i in range(lanes)])
        return from_stored(stored, self.view.data_type).splat(lanes)

    def store(self, value: Reg) -> None:
        code, step = self.base.code, self.view.strides[-1]
        stored = to_stored(value, self.view.data_type)
        if step == 1:
            code.store(stored, self.address())
        else:
            for lane in range(value.lanes):
                code.store(stored.lane(lane), self.address(lane * step))


@dataclass(frozen=True)
class Outlet:
    """A place in all the views of a sink."""

    sink: Sink
    operands: tuple[Cursor, ...]
    output: Cursor

    def at(self, *coordinates: Int, axis: int = 0) -> Outlet:
        operands = tuple(each.at(*coordinates, axis=axis) for each in self.operands)
        return Outlet(self.sink, operands, self.output.at(*coordinates, axis=axis))

    def write(self, result: Reg | None, lanes: int) -> None:
        code = self.output.base.code
        value = self.sink.evaluate(
            result,
            lambda index: self.operands[index].load(lanes),
            lambda term, *arguments: apply(code, term, lanes, *arguments),
        )
        self.output.store(value.splat(lanes))
