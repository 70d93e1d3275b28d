"""One kernel in the writing: its loops and branches, and its share of the work.

A `for` or `with` block here writes its body once. What is known while the kernel is written, as
an int, folds away.
"""

from __future__ import annotations

import operator
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import Any, NamedTuple

from webnn._types.dim import Dim, Size, bounds, interpret
from webnn.compiler.language.amx import TileRegisters
from webnn.compiler.language.conversions import to_bfloat16_in_software
from webnn.compiler.language.dots import Dot
from webnn.compiler.language.registers import (
    Int,
    Operand,
    Pointer,
    Register,
    maximum,
    minimum,
    select,
    unified,
)
from webnn.compiler.language.renderer import Renderer


class Lanes(NamedTuple):
    """A vector's `width`. At the end of a run only the first `active` lanes touch memory."""

    width: int
    active: Register | int | None = None

    @staticmethod
    def of(count: int) -> Lanes:
        """The narrowest that has room."""
        width = 1 << (count - 1).bit_length()
        return Lanes(width, None if count == width else count)


class Variable:
    """A register that a loop or a branch can change."""

    def __init__(self, initial: Register) -> None:
        self._like, self._name = initial, initial.code.declare(initial)
        self.value = initial

    @property
    def value(self) -> Register:
        return self._like.code.fetch(self._name, self._like)

    @value.setter
    def value(self, value: Operand) -> None:
        self._like.code.assign(self._name, unified(self._like, value)[1])


class Code(Renderer):
    """`group` is the number of work-items in a task. On a CPU it is 1, and a task has loops."""

    interleave = 1
    """So many of the device's vectors may be taken as one, so that their latencies overlap."""

    def __init__(self, is_cpu: bool, group: int = 1) -> None:
        self.is_cpu, self.group = is_cpu, group
        self._prologue: list[str] = []
        self._body: list[str] = []
        self._lines = self._body
        self._defined = ChainMap[str, str]()  # the names of expressions, by scope
        self._sizes: dict[Any, Register] = {}
        self._count = 0

    def _name(self) -> str:
        self._count += 1
        return f"v{self._count}"

    @contextmanager
    def _scope(self) -> Iterator[None]:
        outer, self._defined = self._defined, self._defined.new_child()
        yield
        self._defined = outer

    @contextmanager
    def _in_prologue(self) -> Iterator[None]:
        """What is written here is computed once, before all loops."""
        before = self._lines, self._defined
        self._lines, self._defined = self._prologue, ChainMap()
        yield
        self._lines, self._defined = before

    def index(self, value: Int) -> Register:
        if isinstance(value, Register):
            return value
        if not isinstance(value, Dim):
            return self.literal(value, "index")
        with self._in_prologue():
            return interpret(value, self._size_arithmetic, self._sizes)

    def _size_arithmetic(self, kind: str, *operands: Any) -> Any:
        """One operation of a formula, whose names are those of the parameters: p0, p1 and so on."""
        if kind == "number":
            return self.literal(operands[0], "index")
        if kind == "name":
            return self.parameter(int(operands[0].removeprefix("p")))
        a, b = operands
        if kind == "//":
            b = b if b.known else maximum(b, 1)  # this runs even where no loop needs it
            return select(a < 0, -((b - 1 - a) // b), a // b)
        if kind in ("min", "max"):
            return minimum(a, b) if kind == "min" else maximum(a, b)
        return self.binary(kind, a, b)

    def less(self, a: Int, b: Int) -> Register | bool:
        if isinstance(a, int) and isinstance(b, int):
            return a < b
        return self.index(a) < b

    def within(self, index: Int, size: Size) -> Register | bool:
        """Whether 0 <= index < size."""
        if isinstance(index, int) and isinstance(size, int):
            return 0 <= index < size
        return self.compare("in", self.index(index), self.index(size))

    @staticmethod
    def all(*conditions: Register | bool) -> Register | bool:
        result: Register | bool = True
        for each in conditions:
            if each is False:
                return False
            if each is not True:
                result = each if result is True else each & result
        return result

    def either(self, condition: Register | bool, *, is_rare: bool = False) -> Iterator[bool]:
        """Both arms of a branch."""
        if isinstance(condition, bool):
            yield condition
            return
        for arm, truth in zip(self.branch(condition, is_rare), (True, False)):
            with arm, self._scope():
                yield truth

    @contextmanager
    def when(self, condition: Register | bool, *, is_rare: bool = False) -> Iterator[None]:
        """Unless it `is_rare`, its loops may take registers from the loops outside it."""
        if condition is False:
            condition = self.literal(0, "bool")
        for truth in self.either(condition, is_rare=is_rare):
            if truth:
                yield

    def loop(
        self, stop: Int, start: Int = 0, step: int = 1, *, unroll: bool = False
    ) -> Iterator[Int]:
        if isinstance(start, int) and isinstance(stop, int) and stop - start <= step:
            yield from range(start, stop, step)
            return
        limits = self.index(start), self.index(stop), self.index(step)
        with self._scope(), self.counted_loop(*limits, unroll) as counter:
            yield counter

    def nest(self, shape: Sequence[Int]) -> Iterator[tuple[Int, ...]]:
        """One loop for each axis."""
        if not shape:
            yield ()
            return
        for outer in self.loop(shape[0]):
            for inner in self.nest(shape[1:]):
                yield outer, *inner

    def chunks(
        self, size: Int, width: int, start: Int = 0, stop: Int | None = None
    ) -> Iterator[tuple[Int, Lanes]]:
        """The vectors of a run: a loop over the whole ones, and then the masked rest.

        `start` and `stop` choose a part of the run, and are multiples of `width`.
        """
        rest = size % width
        whole = size - rest
        for first in self.loop(whole if stop is None else minimum(whole, stop), start, width):
            yield first, Lanes(width)
        if not isinstance(rest, int) or rest:
            is_reached = True if stop is None else self.less(whole, stop)
            with self.when(self.all(is_reached, self.less(0, rest))):
                yield whole, self._tail(rest, width)

    def piece(self, index: Int, size: Size, width: int) -> Iterator[tuple[Int, Lanes]]:
        """One of a run's `chunks` by its number, with a branch where the last is masked."""
        whole = size // width
        for is_whole in self.either(whole != 0 and (size % width == 0 or self.less(index, whole))):
            if is_whole:
                yield index * width, Lanes(width)
            else:
                yield whole * width, self._tail(size % width, width)

    def _tail(self, rest: Int, width: int) -> Lanes:
        return Lanes.of(rest) if isinstance(rest, int) else Lanes(width, self.index(rest))

    def any(self, conditions: Register) -> Register:
        """Whether it holds in any lane."""
        return conditions.to("int32").folded(operator.or_).differs(0)

    def dot(self, dot: Dot, sums: Register, word: Register, weights: Register) -> Register:
        """A renderer that has the instruction writes that instead."""
        return dot.in_plain_arithmetic(sums, word, weights)

    def dots(
        self, dot: Dot, sums: Register, factors: Sequence[tuple[Register, Register]]
    ) -> Register:
        """A `dot` for each word and its weights: at most 8 with weights of 4 bits, or else 1."""
        for word, weights in factors:
            sums = self.dot(dot, sums, word, weights)
        return sums

    def tile_registers(self, dot: Dot) -> TileRegisters:
        return TileRegisters(self, dot)

    def to_bfloat16(self, x: Register) -> Register:
        """From float32 to uint16, rounding to the nearest even. Denormals may become zero."""
        return to_bfloat16_in_software(x)

    def packed_bytes(self, x: Register, zero_point: Register) -> Register | None:
        """`functions.quantize` to uint8, if instructions do that for several vectors at once."""
        return None

    def look_up(self, table: Pointer, indices: Register) -> Register:
        """In a table of 256 bytes."""
        places = (self.moved(table, indices.lane(n).to("index")) for n in range(indices.lanes))
        return self.vector([self.read(place, 1).to("int32") for place in places])

    def shuffle_pair(self, a: Register, b: Register, lanes: Sequence[int]) -> Register:
        """As `shuffle`, of the lanes of `a` followed by those of `b`."""
        return self.vector([(a, b)[lane // a.lanes].lane(lane % a.lanes) for lane in lanes])

    def lane_numbers(self, width: int) -> Register:
        return self.vector([self.literal(lane, "int32") for lane in range(width)])

    def masked(self, x: Register, lanes: Lanes, width: int, neutral: float) -> Register:
        """`x` in a vector of `width`, with `neutral` in the lanes that it does not use."""
        if lanes == Lanes(width):
            return x
        active = lanes.width if lanes.active is None else self.index(lanes.active).to("int32")
        return select(self.lane_numbers(width) < active, x.resized(width), neutral)

    def part(self, index: Int, parts: Int, count: Size) -> tuple[Int, Int]:
        """The start and the end of one of `parts` even shares of `count` items."""
        if not isinstance(parts, Register):
            if parts == 1:
                return 0, count
            if parts == count:
                return index, index + 1
        each = count // parts
        longer = count - each * parts
        start = index * each + minimum(index, longer)
        return start, (index + 1) * each + minimum(index + 1, longer)

    def share(self, count: Size) -> Iterator[Int]:
        """Those of `count` independent items that fall to this work-item."""
        task = self.identifier("task")
        if count == 1 and self.is_cpu:
            yield 0
        elif self.is_cpu:
            start, stop = self.part(task, self.identifier("tasks"), count)
            yield from self.loop(stop, start)
        else:
            item = task * self.group + self.identifier("member")
            with self.when(self.within(item, count)):
                yield item

    @staticmethod
    def unravel(index: Int, shape: Sequence[Size]) -> tuple[Int, ...]:
        """The coordinates of the point with this number. The first one does not wrap."""
        coordinates: list[Int] = []
        for axis in reversed(range(len(shape))):
            if shape[axis] == 1:
                coordinates.append(0)
            elif prod(shape[:axis]) == 1:
                coordinates.append(index)
            else:
                quotient = index // shape[axis]
                coordinates.append(index - quotient * shape[axis])
                index = quotient
        return tuple(coordinates[::-1])

    def read_some(self, pointer: Pointer, stride: Size, lanes: Lanes) -> Register:
        """Elements `stride` apart. Inactive lanes hold anything."""
        last = lanes.width if lanes.active is None else lanes.active
        places = (minimum(lane, last - 1) * stride for lane in range(lanes.width))
        return self.vector([self.read(self.moved(pointer, place), 1) for place in places])

    def write_some(self, pointer: Pointer, stride: Size, x: Register, lanes: Lanes) -> None:
        if isinstance(lanes.active, Register):
            self.write(spill := self.allocate(x.type, x.lanes, "private"), x)
            for lane in self.loop(lanes.active):
                self.write(
                    self.moved(pointer, lane * stride), self.read(self.moved(spill, lane), 1)
                )
        else:
            for lane in range(lanes.active or lanes.width):
                self.write(self.moved(pointer, lane * stride), x.lane(lane))

    def moved(self, pointer: Pointer, elements: Int) -> Pointer:
        is_still = not isinstance(elements, Register) and bounds(elements) == (0, 0)
        return pointer if is_still else self.advanced(pointer, self.index(elements))
