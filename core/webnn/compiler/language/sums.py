"""Running sums that keep their digits however long they get."""

import math

from webnn.compiler.language.code import Code, Variable
from webnn.compiler.language.cursors import Cursor
from webnn.compiler.language.registers import Int, Register, select

SUM_BLOCK = 256  # additions to one float32, past which it would lose digits


class Sums:
    """`parts` are sums in registers, to which the kernel adds.

    With a `block`, they move into totals in memory after that many additions. A float32 total
    hands what it rounds away back to its part. An int32 total is exact if every part is.
    """

    def __init__(
        self,
        code: Code,
        count: int,
        lanes: int,
        block: int | None,
        total_type: str = "float32",
        part_type: str = "float32",
    ) -> None:
        self._code, self._lanes, self._block, self._type = code, lanes, block, total_type
        self.parts = [Variable(code.literal(0, part_type, lanes)) for _ in range(count)]
        if block:
            self._pending = Variable(code.index(0))
            self._spilled = Cursor.in_array(code, "float32", (count, lanes))
            self._totals = Cursor.in_array(code, total_type, (count, lanes))
            for number in code.loop(count):
                self._totals.at(number).store(code.literal(0, total_type, lanes))

    def count_additions(self, additions: Int) -> None:
        if self._block:
            self._pending.value = pending = self._pending.value + additions
            with self._code.when(pending >= self._block):
                self._pending.value = 0
                self._flush()

    def _flush(self) -> None:
        """In a loop over memory, so that the totals never take registers from the parts."""
        for number, variable in enumerate(self.parts):
            self._spilled.at(number).store(variable.value)
        for index in self._code.loop(len(self.parts)):
            part, old = (each.at(index).load(self._lanes) for each in (self._spilled, self._totals))
            self._totals.at(index).store(new := old + part.to(self._type))
            if self._type == "float32":
                self._spilled.at(index).store(select(abs(new) < math.inf, part - (new - old), 0))
        for number, variable in enumerate(self.parts):
            is_exact = self._type != "float32"
            variable.value = 0 if is_exact else self._spilled.at(number).load(self._lanes)

    def results(self) -> list[Register]:
        parts = [each.value.to(self._type) for each in self.parts]
        if not self._block:
            return parts
        return [self._totals.at(n).load(self._lanes) + part for n, part in enumerate(parts)]
