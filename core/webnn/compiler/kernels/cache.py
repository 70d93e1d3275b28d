"""Writing rows into a cache."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

from webnn._types.dim import Size
from webnn.compiler.kernels.base import Kernel, Launch, Planner
from webnn.compiler.language import Code, Cursor, Int, maximum, minimum
from webnn.compiler.scheduling.steps import CacheUpdate


@dataclass(frozen=True)
class CacheKernel(Kernel):
    """An item is one row of one head: first those that the result may lack, then the new ones."""

    step: CacheUpdate
    lanes: int

    @property
    def others(self) -> Size:
        return self.step.result.shape[2] - self.step.kept

    @property
    def items(self) -> tuple[Size, ...]:
        batch, heads, count, _ = self.step.rows.shape
        return batch, heads, self.others + count

    def _write(self, code: Code, source: Cursor | None, target: Cursor) -> None:
        for start, lanes in code.chunks(self.step.rows.shape[3], self.lanes):
            values = source.at(start, axis=3).load(lanes) if source else code.literal(0)
            target.at(start, axis=3).store(values, lanes)

    def emit(self, code: Code) -> None:
        step, count = self.step, self.step.rows.shape[2]
        for item in code.share(prod(self.items)):
            *head, number = code.unravel(item, self.items)
            cache, rows = (Cursor.of(code, view).at(*head) for view in (step.cache, step.rows))
            result = Cursor.of(code, step.result, writes=True).at(*head)
            wanted = Cursor.of(code, step.starts).at(head[0]).load().to("index")
            start = minimum(maximum(wanted, 0), step.result.shape[2] - count)
            for is_other in code.either(code.less(number, self.others)):
                if is_other:
                    self._carry_over(code, cache, result, number + step.kept, start)
                else:
                    new = number - self.others
                    self._write(code, rows.at(new, axis=2), result.at(start + new, axis=2))

    def _carry_over(self, code: Code, cache: Cursor, result: Cursor, row: Int, start: Int) -> None:
        for is_new in code.either(code.within(row - start, self.step.rows.shape[2])):
            if is_new:
                continue
            for is_old in code.either(code.less(row, self.step.cache.shape[2])):
                self._write(code, cache.at(row, axis=2) if is_old else None, result.at(row, axis=2))


def plan(step: CacheUpdate, planner: Planner) -> list[Launch]:
    kernel, features = CacheKernel(step, planner.hardware.lanes), step.rows.shape[3]
    items = prod(kernel.items)
    return [planner.launch(kernel, items, items * features // 2, ("cache", (items, features)))]
