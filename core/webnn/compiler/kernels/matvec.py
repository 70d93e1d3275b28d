"""Products of a few rows with a matrix that is given at the call, and stored column by column.

Packing such a matrix would cost more than the product. So vectors run along the depth, and both
operands are read where they lie.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

from webnn._types.dim import Size, bounds, ceil_div
from webnn.compiler.kernels.base import Kernel, Launch, Planner
from webnn.compiler.kernels.register_tile import prefetch_run
from webnn.compiler.language import Code, Cursor, EpilogueCursor, Register, Sums, fma, minimum
from webnn.compiler.language.sums import SUM_BLOCK
from webnn.compiler.language.transposes import sum_of_each
from webnn.compiler.scheduling.steps import Matmul
from webnn.compiler.scheduling.titles import flops, title

_MOST_ROWS = 8
_LEAST_VECTORS = 4  # along a shallower depth, adding up the lanes takes the time
_PAGE_FLOATS = 1024  # the hardware prefetches a column well if it has pages to itself


@dataclass(frozen=True)
class MatvecKernel(Kernel):
    """An item is a vector of columns, at which the rows take turns while it is in the cache."""

    shares_code = True

    step: Matmul
    lanes: int
    block: int | None
    prefetches: bool  # the next item's columns

    @property
    def items(self) -> tuple[Size, ...]:
        return *self.step.shapes[0], ceil_div(self.step.sizes[3], self.lanes)

    def emit(self, code: Code) -> None:
        step, lanes = self.step, self.lanes
        columns = step.sizes[3]
        for item in code.share(prod(self.items)):
            *batch, piece = code.unravel(item, self.items)
            b = Cursor.of(code, step.b).at(*batch)
            # Past the end, the last column is repeated.
            numbers = (minimum(piece * lanes + lane, columns - 1) for lane in range(lanes))
            lines = [b.at(number, axis=-1).along(-2) for number in numbers]
            for row in code.nest(step.shapes[1]):
                a = Cursor.of(code, step.a).at(*batch, *row).along(-2)
                products = self._products(code, a, lines)
                epilogue = EpilogueCursor.of(code, step.epilogue).at(*batch, *row)
                for start, active in code.piece(piece, columns, lanes):
                    epilogue.at(start, axis=-1).store(products, active)

    def _products(self, code: Code, row: Cursor, columns: list[Cursor]) -> Register:
        sums = Sums(code, len(columns), self.lanes, self.block)
        for start, active in code.chunks(self.step.sizes[2], self.lanes):
            x, *ys = (
                code.masked(each.at(start, axis=-1).load(active), active, self.lanes, 0)
                for each in (row, *columns)
            )
            if self.prefetches:
                following = columns[0].at(self.lanes, axis=-2).moved(start * self.lanes)
                prefetch_run(following, self.lanes**2)
            for part, y in zip(sums.parts, ys):
                part.value = fma(x, y, part.value)
            sums.count_additions(1)
        return sum_of_each(sums.results())


def suits(step: Matmul, planner: Planner) -> bool:
    _, rows, depth, _ = step.sizes
    hardware = planner.hardware
    if not hardware.is_cpu or step.accumulator != "float32" or step.bounds:
        return False
    is_along_depth = step.ranks[2] == 1 and step.a.strides[-2] == step.b.strides[-2] == 1
    is_deep = planner.typical(depth) >= _LEAST_VECTORS * hardware.lanes
    is_given = not step.b.storage.is_constant
    return is_given and is_along_depth and is_deep and bounds(rows)[1] <= _MOST_ROWS


def plan(step: Matmul, planner: Planner) -> list[Launch]:
    lanes = planner.hardware.lanes
    is_long = bounds(step.sizes[2])[1] > SUM_BLOCK * lanes
    prefetches = planner.hardware.prefetches and planner.typical(step.sizes[2]) < _PAGE_FLOATS
    kernel = MatvecKernel(step, lanes, SUM_BLOCK if is_long else None, prefetches)
    cycles, (_, sizes) = prod(step.sizes) // lanes, title(step)
    return [
        planner.launch(kernel, prod(kernel.items), cycles, ("matvec", sizes), flops=flops(step))
    ]
