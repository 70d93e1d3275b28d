"""Weighted rows of a table, combined as they are read."""

from __future__ import annotations

import math
from dataclasses import dataclass

from webnn._types.dim import ceil_div
from webnn.compiler.kernels.base import Kernel, Launch, Planner
from webnn.compiler.kernels.elementwise import distance
from webnn.compiler.language import Code, Cursor, EpilogueCursor, Lanes, Variable, fma, maximum
from webnn.compiler.scheduling.interpolation import Interpolation
from webnn.compiler.scheduling.views import Sizes


@dataclass(frozen=True)
class InterpolationKernel(Kernel):
    """An item is `lanes` columns of one point."""

    step: Interpolation
    lanes: int

    @property
    def items(self) -> Sizes:
        points, columns = self.step.epilogue.output.shape
        return points, ceil_div(columns, self.lanes)

    def emit(self, code: Code) -> None:
        step, is_sum = self.step, self.step.kind == "sum"
        for item in code.share(math.prod(self.items)):
            point, piece = code.unravel(item, self.items)
            for start, lanes in code.piece(piece, step.table.shape[1], self.lanes):
                total = Variable(code.literal(0 if is_sum else -math.inf, "float32", lanes.width))
                for tap in code.loop(step.weights.shape[0]):
                    position = Cursor.of(code, step.index.positions).at(tap, point).load()
                    row = Cursor.of(code, step.table).moved(distance(step.index, position))
                    x = row.at(0, start).load(lanes)
                    weight = Cursor.of(code, step.weights).at(tap, point).load()
                    before = total.value
                    total.value = fma(x, weight, before) if is_sum else maximum(x * weight, before)
                EpilogueCursor.of(code, step.epilogue).at(point, start).store(total.value, lanes)


def plan(step: Interpolation, planner: Planner) -> list[Launch]:
    hardware, result = planner.hardware, step.epilogue.output
    fitting = Lanes.of(planner.typical(result.shape[1])).width
    widest = hardware.lanes * hardware.interleave
    kernel = InterpolationKernel(step, min(fitting, widest))
    items, taps = math.prod(kernel.items), step.weights.shape[0]
    return [
        planner.launch(kernel, items, 8 * items * taps, ("interpolation", (taps, *result.shape)))
    ]
