"""What the kernels of attention have in common."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from webnn._types.dim import Dim
from webnn.compiler.kernels.base import Kernel
from webnn.compiler.language import (
    Code,
    Cursor,
    EpilogueCursor,
    Int,
    Lanes,
    Register,
    Variable,
    elementwise,
    maximum,
    minimum,
    select,
)
from webnn.compiler.language.functions import normal_decay
from webnn.compiler.scheduling.steps import Attention

KEYS_IN_A_BLOCK = 64
_FARTHEST = 1 << 30


class Head(NamedTuple):
    """One head of one batch. `mask` has the operands of the step's mask."""

    query: Cursor
    key: Cursor
    value: Cursor
    mask: list[Cursor]
    output: EpilogueCursor

    @staticmethod
    def of(code: Code, step: Attention, batch: Int, head: Int) -> Head:
        shared = head // (step.query.shape[1] // step.key.shape[1])
        operands = step.mask.operands if step.mask else ()
        return Head(
            Cursor.of(code, step.query).at(batch, head),
            Cursor.of(code, step.key).at(batch, shared),
            Cursor.of(code, step.value).at(batch, shared),
            [Cursor.of(code, view).at(batch, head) for view in operands],
            EpilogueCursor.of(code, step.epilogue).at(batch, head),
        )


def greater(a: Register, b: Register) -> Register:
    """It skips a NaN in `b`, which reaches the result through that score's weight."""
    return select(b > a, b, a)


def baseline(peak: Register) -> Register:
    """What is taken from the scores. While all are hidden, their weights must come out as 0."""
    return select(peak > -math.inf, peak, 0)


def shrinkage(before: Register, peak: Register) -> Register:
    """The factor for the sums so far, when the peak has risen."""
    return normal_decay(before - baseline(peak))


@dataclass(frozen=True)
class AttentionKernel(Kernel):
    step: Attention
    lanes: int

    def _variables(self, code: Code, number: float, count: int) -> list[Variable]:
        return [Variable(code.literal(number, "float32", self.lanes)) for _ in range(count)]

    def _position(self, code: Code, batch: Int) -> Int:
        """Of a batch's first query among the keys."""
        step, queries, keys = self.step, self.step.query.shape[2], self.step.key.shape[2]
        if step.positions is None:
            # It may be negative, which formulas take a parameter never to be.
            return code.index(step.offset) if isinstance(step.offset, Dim) else step.offset
        given = Cursor.of(code, step.positions).at(batch).load().to("index")
        # Further out, the queries see the same keys, and 32 bits could overflow.
        highest = keys + Dim.min((step.window or 0) - step.offset, _FARTHEST)
        return minimum(maximum(given, -queries - step.offset), highest) + step.offset

    def _blocks(
        self, code: Code, first: Int, last: Int, length: int = KEYS_IN_A_BLOCK
    ) -> Iterator[tuple[Int, Int]]:
        """The start and length of each block of keys that queries at these positions may see."""
        step, keys = self.step, self.step.key.shape[2]
        begin = maximum(first, step.window - 1) - (step.window - 1) if step.window else 0
        end = minimum(last + 1, keys) if step.is_causal else keys
        for start in code.loop(end, begin, length):
            yield start, minimum(end - start, length)

    def _bias(self, code: Code, load: Callable[[int], Register]) -> Register:
        """The mask as floats, given a way to load each of its operands."""
        assert self.step.mask
        mask: Register = self.step.mask.evaluate(None, load, partial(elementwise.apply, code))
        return mask if mask.is_float else select(mask.differs(0), code.literal(0), -math.inf)

    def _biases_of_queries(self, code: Code, head: Head, top: Int) -> Callable[[Int], Register]:
        """For each key, the bias of the vector of queries from `top` on."""
        queries = self.step.query.shape[2]
        top = minimum(top, queries - 1)
        lanes = Lanes(self.lanes, code.index(minimum(queries - top, self.lanes)))
        rows = [each.at(top, axis=2).along(2) for each in head.mask]
        same = {n: row.load(lanes) for n, row in enumerate(rows) if row.strides[3] == 0}
        return lambda key: self._bias(
            code, lambda n: same[n] if n in same else rows[n].at(key, axis=3).load(lanes)
        )

    def _masked(self, scores: Register, bias: Register) -> Register:
        """A boolean mask hides even a score that is NaN."""
        assert self.step.mask
        is_boolean = self.step.mask.instructions[-1].data_type == "uint8"
        return select(bias < 0, -math.inf, scores) if is_boolean else scores + bias

    def _in_reach(self, code: Code, scores: Register, age: Int) -> Register:
        """Of a vector of queries, of which the first lies `age` places after the key."""
        if not self.step.is_causal and not self.step.window:
            return scores
        ages = code.lane_numbers(self.lanes) + code.index(age).to("int32")
        if self.step.is_causal:
            scores = select(ages < 0, -math.inf, scores)
        return select(ages < self.step.window, scores, -math.inf) if self.step.window else scores

    def _averaged(self, sums: Register, total: Register) -> Register:
        average = sums * (1 / total)
        return select(total.equals(0), 0, average) if self.step.unseen_is_zero else average
