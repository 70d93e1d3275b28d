"""Depthwise convolutions of bytes, with vectors along the channels. Their sums are exact.

A vector's weights stay in registers while it moves along a row. Each column of the image is read
once, and added to the sums of all the pixels whose windows hold it. With a dot, the rows of a
column lie side by side in a word. Without one they are floats, in which so few products of
bytes are summed exactly.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from webnn._types.dim import Size, ceil_div, known_divisor
from webnn.compiler.kernels.base import Kernel, Launch, Planner
from webnn.compiler.language import (
    Code,
    Cursor,
    EpilogueCursor,
    Int,
    Lanes,
    Register,
    Variable,
    fma,
    minimum,
    position,
    select,
)
from webnn.compiler.language.dots import VNNI, Dot
from webnn.compiler.language.elementwise import cost
from webnn.compiler.packing import channels_last
from webnn.compiler.scheduling.convolution import Convolution
from webnn.compiler.scheduling.steps import Map, Stencil
from webnn.compiler.scheduling.titles import flops, title
from webnn.compiler.scheduling.views import Sizes, View

_X = 2
_GPU_RUN = 4  # pixels of one work-item


@dataclass(frozen=True)
class IntegerDepthwiseKernel(Kernel):
    """`weights` is [word, tap x, channel]. A word is one row, or with a `dot` a group of rows.

    The sizes that shape the code are fields of their own, so that the others can be parameters.
    """

    shares_code = True

    step: Stencil
    weights: View
    padding: View
    taps: tuple[int, int]
    stride: int
    dilation: int
    lanes: int
    vectors: int  # that move along a row together
    dot: Dot | None
    is_cpu: bool

    @property
    def items(self) -> Sizes:
        batch, height, width, _, _, channels = self.step.source.shape
        if self.is_cpu:
            return batch, height
        return batch, height, ceil_div(width, _GPU_RUN), channels // self.lanes

    def emit(self, code: Code) -> None:
        _, _, width, _, _, channels = self.step.source.shape
        for item in code.share(prod(self.items)):
            image, y, *rest = code.unravel(item, self.items)
            rows = [self._row(code, image, y, tap) for tap in range(self.taps[0])]
            if self.is_cpu:
                for channel, lanes in code.chunks(channels, self.vectors * self.lanes):
                    self._run(code, rows, (image, y, 0, 0, 0, channel), width, lanes)
            else:
                first = rest[0] * _GPU_RUN
                place = image, y, first, 0, 0, rest[1] * self.lanes
                self._run(code, rows, place, minimum(width - first, _GPU_RUN), Lanes(self.lanes))

    def _row(self, code: Code, image: Int, y: Int, tap: int) -> tuple[Cursor, Register | bool]:
        """Where a row of taps begins, and whether it lies in the image."""
        bound, place = self.step.bounds[0], (image, y, 0, tap)
        is_inside = code.within(position(bound, place) + bound.offset, bound.limit)
        return Cursor.of(code, self.step.source).at(*place), is_inside

    def _words(self, code: Code, rows: Sequence[Cursor], lanes: Lanes) -> list[Register]:
        """A column of the window, as the products take it."""
        values = [row.load(lanes) for row in rows]
        if self.dot is None:
            return [each.broadcast(lanes.width).to("float32") for each in values]
        width, group = self.vectors * self.lanes, self.dot.group
        values = [each.resized(width).to("uint8") for each in values]
        return [_side_by_side(values[n : n + group]) for n in range(0, len(values), group)]

    def _weights(self, code: Code, channel: Int, lanes: Lanes) -> list[list[Register]]:
        """For each column of the window, those of its words."""
        rows, columns = self.taps
        cursor, dot = Cursor.of(code, self.weights).at(0, 0, channel), self.dot
        if dot is None:
            return [
                [cursor.at(y, x).load(lanes.width) for y in range(rows)] for x in range(columns)
            ]
        words, count = range(ceil_div(rows, dot.group)), dot.group * self.vectors * self.lanes
        places = ([cursor.at(y, x).retyped("int8") for y in words] for x in range(columns))
        return [[place.load_stored(count) for place in column] for column in places]

    def _run(
        self,
        code: Code,
        rows: Sequence[tuple[Cursor, Register | bool]],
        place: tuple[Int, ...],
        count: Int,
        lanes: Lanes,
    ) -> None:
        """So many pixels of one vector of channels."""
        step, bound, first, channel = self.step, self.step.bounds[1], place[_X], place[-1]
        padding, weights = Cursor.of(code, self.padding), self._weights(code, channel, lanes)
        outside = self._words(code, [padding] * len(rows), lanes)
        starts = [row.at(channel, axis=-1).where(is_inside, padding) for row, is_inside in rows]
        pixel, tap = step.source.strides[_X], step.source.strides[4]
        strides = [(select(ok, pixel, 0), select(ok, tap, 0)) for _, ok in rows]
        # Each pass of the loop reads so many columns, which belong to as many windows as phases.
        fresh = min(self.stride, self.taps[1]) if self.dilation == 1 else self.taps[1]
        phases = [weights[start : start + fresh] for start in range(0, len(weights), fresh)]
        zero = code.literal(0, "int32" if self.dot else "float32", outside[0].lanes)
        pending = [Variable(zero) for _ in phases[1:]]

        def column(x: Int, number: int) -> list[Register]:
            words = [Variable(each) for each in outside]
            along = x * self.stride + (number * self.dilation + bound.offset)
            with code.when(code.within(along, bound.limit)):
                places = [row.moved(x * a + number * b) for row, (a, b) in zip(starts, strides)]
                for variable, word in zip(words, self._words(code, places, lanes)):
                    variable.value = word
            return [each.value for each in words]

        def advance(x: Int) -> Register:
            """Read the first columns of the window of `x`. Gives the sum that they complete."""
            columns = [column(x, number) for number in range(fresh)]
            sums = [zero, *(each.value for each in pending)]
            for index, phase in enumerate(phases):
                for words, factors in zip(columns, phase):
                    for word, factor in zip(words, factors):
                        sums[index] = self._multiply_add(word, factor, sums[index])
            for variable, total in zip(pending, sums):
                variable.value = total
            return sums[-1]

        epilogue = EpilogueCursor.of(code, step.epilogue).at(*place)
        epilogue.preload([_X], lanes)
        for x in code.loop(len(pending)):
            advance(first + x)
        for x in code.loop(count):
            total = advance(first + x + len(pending))
            epilogue.at(x, axis=_X).store(total if self._wants_floats else total.to("int32"), lanes)

    def _multiply_add(self, word: Register, factor: Register, total: Register) -> Register:
        if self.dot is None:
            return fma(word, factor, total)
        if total.lanes == self.lanes:
            return word.code.dot(self.dot, total, word, factor)
        low, high = map(self._multiply_add, *map(_halves, (word, factor, total)))
        return word.code.shuffle_pair(low, high, range(total.lanes))

    @property
    def _wants_floats(self) -> bool:
        """Whether all that the epilogue does with the sums is to convert them."""
        readers = [each for each in self.step.epilogue.instructions if 0 in each.arguments]
        return {(each.operator, each.data_type) for each in readers} == {("cast", "float32")}


def _halves(x: Register) -> tuple[Register, Register]:
    half = x.lanes // 2
    return x.resized(half), x.code.shuffle(x, range(half, x.lanes))


def _side_by_side(rows: Sequence[Register]) -> Register:
    """A word for each lane of up to four vectors of bytes. The last fills the spare places."""
    code, width = rows[0].code, rows[0].lanes
    a, b, c, d = (rows[min(row, len(rows) - 1)] for row in range(4))
    first, second = (code.shuffle_pair(x, y, range(2 * width)) for x, y in ((a, b), (c, d)))
    order = [min(row, len(rows) - 1) * width + n for n in range(width) for row in range(4)]
    return code.shuffle_pair(first, second, order).reinterpret("int32")


def _packed(filter: View, lanes: int, dot: Dot | None) -> View:
    """With the channels filled up to whole vectors. A dot's groups of bytes are int32."""
    taps = filter.array()[:, :, 0]
    rows, columns, channels = taps.shape
    taps = np.pad(taps, [(0, -rows % dot.group if dot else 0), (0, 0), (0, -channels % lanes)])
    if dot is None:
        return View.constant(taps.astype(np.float32))
    groups = taps.astype(np.int8).reshape(-1, dot.group, columns, taps.shape[2])
    return View.constant(np.moveaxis(groups, 1, -1).copy().view(np.int32)[..., 0])


def plan(step: Convolution, planner: Planner) -> list[Map | Launch]:
    """The filter is a constant of at most 9 bits."""
    hardware, (rows, columns, _, channels) = planner.hardware, step.filter.shape
    assert isinstance(rows, int) and isinstance(columns, int)
    copies, image = channels_last(step.image, "uint8")
    stencil, along = replace(step, image=image).stencil(), step.window[1]
    has_dot = hardware.is_cpu and VNNI in hardware.dots
    dot = VNNI if has_dot and step.filter.data_type == "int8" else None
    lanes = hardware.lanes if hardware.is_cpu else math.gcd(known_divisor(channels), hardware.lanes)
    vectors = 2 if dot and channels % (2 * lanes) == 0 else 1
    kernel = IntegerDepthwiseKernel(
        step=replace(stencil, weights=None),
        weights=_packed(step.filter, lanes, dot),
        padding=planner.weights.filled(lanes * vectors, step.padding_value, "uint8"),
        taps=(rows, columns),
        stride=along.stride,
        dilation=along.dilation,
        lanes=lanes,
        vectors=vectors,
        dot=dot,
        is_cpu=hardware.is_cpu,
    )
    results: Size = prod(stencil.source.shape[:3]) * channels
    cycles = results * (rows * columns + cost(step.epilogue)) // (2 * hardware.lanes)
    name, extents = title(stencil)
    caption, items = (f"int8 {name}", extents), prod(kernel.items)
    return [*copies, planner.launch(kernel, items, cycles, caption, flops=flops(stencil))]
