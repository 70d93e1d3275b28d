"""Depthwise convolutions and pools, with vectors along the channels.

A tile is a few pixels of one row, which share their loads. Rows of taps above or below the image
are skipped. At the left and right edges, a column in the padding reads a neutral vector.

A convolution in groups narrower than a vector runs here too. The lanes of each group rotate, so
that every lane meets all the channels of its group.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from math import prod

import numpy as np

from webnn._types import value_range
from webnn._types.dim import Size, bounds, ceil_div, is_fixed, known_divisor
from webnn.compiler.kernels.base import Kernel, Launch, Planner
from webnn.compiler.kernels.register_tile import prefetch_run
from webnn.compiler.language import (
    Code,
    Cursor,
    EpilogueCursor,
    Int,
    Lanes,
    Register,
    Sums,
    Variable,
    fma,
    functions,
    maximum,
    minimum,
    select,
)
from webnn.compiler.language.conversions import register_type
from webnn.compiler.language.elementwise import cost
from webnn.compiler.language.sums import SUM_BLOCK
from webnn.compiler.scheduling.convolution import Convolution
from webnn.compiler.scheduling.steps import Stencil
from webnn.compiler.scheduling.titles import flops, title
from webnn.compiler.scheduling.views import Sizes, View, element_bits

_Y, _X, _TAP_Y, _TAP_X = 1, 2, 3, 4
_MAX_UNROLLED_TAPS = 16
_USUAL_STRIDES = 1, 2
_WORTH_PREFETCHING = 4 << 20  # bytes of an image


def _neutral(step: Stencil) -> float:
    return value_range(step.source.data_type)[0] if step.kind == "max" else 0


@dataclass(frozen=True)
class StencilKernel(Kernel):
    """Unless it `unrolls` a row of taps, a tile is one pixel, with a loop over those inside."""

    step: Stencil
    neutral: View
    lanes: int
    tile: int
    unrolls: bool
    is_cpu: bool
    group: int  # channels. The weights have a row of all the features for each rotation.
    prefetches: bool

    @property
    def items(self) -> Sizes:
        batch, height, width, _, _, channels = self.step.source.shape
        if self.is_cpu:
            return batch, height
        return batch, height, ceil_div(width, self.tile), channels // self.lanes

    def _start(self, code: Code, axis: int, pixel: Int) -> Int:
        """Where a pixel's first tap lies in the image."""
        bound = self.step.bounds[axis - 1]
        start = pixel * bound.strides[axis] + bound.offset
        return start if isinstance(start, int) else code.index(start)

    def _taps_inside(self, code: Code, axis: int, pixel: Int) -> tuple[Int, Int]:
        """The first tap that lies in the image, and the one past the last."""
        bound, start = self.step.bounds[axis - 1], self._start(code, axis, pixel)
        dilation, taps = bound.strides[axis + 2], bound.shape[axis + 2]
        first = ceil_div(maximum(-start, 0), dilation)
        stop = minimum(ceil_div(maximum(bound.limit - start, 0), dilation), taps)
        return first, maximum(stop, first)

    def _is_interior(self, code: Code, x: Int) -> Register | bool:
        bound, last = self.step.bounds[1], x + (self.tile - 1)
        end = self._start(code, _X, last) + (bound.shape[_TAP_X] - 1) * bound.strides[_TAP_X]
        is_whole = code.less(last, bound.shape[_X])
        return code.all(
            is_whole, code.less(-1, self._start(code, _X, x)), code.less(end, bound.limit)
        )

    def _tiles(self, code: Code) -> Iterator[tuple[Int, bool]]:
        """The first pixel of each tile of a row, and whether all its taps lie in the image."""
        bound, width = self.step.bounds[1], self.step.source.shape[_X]
        stride, reach = bound.strides[_X], (bound.shape[_TAP_X] - 1) * bound.strides[_TAP_X]
        whole = (bound.limit - bound.offset - reach - 1) // stride + 1  # windows that end inside
        if not self.unrolls:
            yield from ((x, False) for x in code.loop(width))
        elif all(isinstance(each, int) for each in (width, whole, bound.offset)):
            first = min(ceil_div(max(-bound.offset, 0), stride * self.tile) * self.tile, width)
            stop = max(min(whole, width) // self.tile * self.tile, first)
            for start, end, is_interior in (
                (0, first, False),
                (first, stop, True),
                (stop, width, False),
            ):
                yield from ((x, is_interior) for x in code.loop(end, start, self.tile))
        else:
            for x in code.loop(width, 0, self.tile):
                yield from ((x, truth) for truth in code.either(self._is_interior(code, x)))

    def emit(self, code: Code) -> None:
        for item in code.share(prod(self.items)):
            image, y, *rest = code.unravel(item, self.items)
            rows = self._taps_inside(code, _Y, y)
            if self.is_cpu:
                for x, is_interior in self._tiles(code):
                    for channel, lanes in code.chunks(self.step.source.shape[-1], self.lanes):
                        if self.prefetches:
                            self._prefetch(code, (image, y, x), channel)
                        self._tile(code, (image, y, x, 0, 0, channel), lanes, rows, is_interior)
            else:
                place = image, y, rest[0] * self.tile, 0, 0, rest[1] * self.lanes
                for is_interior in code.either(self.unrolls and self._is_interior(code, place[_X])):
                    self._tile(code, place, Lanes(self.lanes), rows, is_interior)

    def _prefetch(self, code: Code, tile: tuple[Int, ...], channel: Int) -> None:
        """A share of the rows that the tile below will be the first to read, in memory's order."""
        step = self.step
        down, across = (step.bounds[axis - 1].strides[axis] for axis in (_Y, _X))
        assert isinstance(down, int) and isinstance(across, int)
        pixels, taps = self.tile * across, step.source.shape[_TAP_Y]
        start = Cursor.of(code, step.source).at(*tile).at(1, axis=_Y).moved(channel * pixels)
        for row in range(down):
            prefetch_run(start.at(taps - 1 - row, axis=_TAP_Y), pixels * self.lanes)

    def _tile(
        self,
        code: Code,
        place: tuple[Int, ...],
        lanes: Lanes,
        rows: tuple[Int, Int],
        is_interior: bool,
    ) -> None:
        step, x, (top, bottom) = self.step, place[_X], rows
        width, taps = step.source.shape[_X], step.source.shape[_TAP_X]
        exists = [is_interior or not p or code.less(x + p, width) for p in range(self.tile)]
        exists = [each for each in exists if each is not False]
        sums, totals = self._totals(code, len(exists), lanes.width)
        source = Cursor.of(code, step.source).at(*place)
        weights = Cursor.of(code, step.weights).at(*place) if step.weights else None
        columns = [
            (0, taps) if is_interior else self._taps_inside(code, _X, x + p)
            for p in range(len(exists))
        ]
        for tap_y in code.loop(bottom, top):
            for tap_x in [0] if self.unrolls else code.loop(columns[0][1], columns[0][0]):
                cursors = (
                    source.at(tap_y, tap_x, axis=_TAP_Y),
                    weights and weights.at(tap_y, tap_x, axis=_TAP_Y),
                )
                self._add_row(totals, *cursors, x, lanes, is_interior)
                if sums:
                    sums.count_additions(self.group * (taps if self.unrolls else 1))
        epilogue = EpilogueCursor.of(code, step.epilogue).at(*place)
        results = sums.results() if sums else [each.value for each in totals]
        for pixel, (result, (left, right)) in enumerate(zip(results, columns)):
            with code.when(exists[pixel]):
                count = code.index((bottom - top) * (right - left))
                epilogue.at(pixel, axis=_X).store(self._finished(result, count), lanes)

    def _totals(self, code: Code, count: int, width: int) -> tuple[Sums | None, list[Variable]]:
        step = self.step
        if step.kind == "max":
            lowest = code.literal(_neutral(step), register_type(step.source.data_type), width)
            return None, [Variable(lowest) for _ in range(count)]
        is_long = bounds(prod(step.source.shape[_TAP_Y:-1]))[1] * self.group > SUM_BLOCK
        sums = Sums(code, count, width, SUM_BLOCK if is_long else None)
        return sums, sums.parts

    def _add_row(
        self,
        totals: list[Variable],
        source: Cursor,
        weights: Cursor | None,
        x: Int,
        lanes: Lanes,
        is_interior: bool,
    ) -> None:
        """Add a row of taps to each pixel. Pixels that read the same column share one load."""
        code, bound = source.code, self.step.bounds[1]
        is_checked = self.unrolls and not is_interior
        taps = range(bound.shape[_TAP_X] if self.unrolls else 1)
        loaded: dict[Size, Register] = {}
        terms = []
        for (pixel, total), tap in product(enumerate(totals), taps):
            column = pixel * bound.strides[_X] + tap * bound.strides[_TAP_X]
            inside = not is_checked or code.within(self._start(code, _X, x) + column, bound.limit)
            if inside is False:
                continue
            if column not in loaded:
                place = source.moved(pixel * source.strides[_X] + tap * source.strides[_TAP_X])
                loaded[column] = place.where(inside, Cursor.of(code, self.neutral)).load(lanes)
            if self.group == 1:
                weight = weights.at(tap, axis=_TAP_X).load(lanes) if weights else None
                total.value = self._combined(total.value, loaded[column], weight)
            terms.append((total, tap, column))
        if self.group == 1 or weights is None:
            return
        columns = {column: Variable(value) for column, value in loaded.items()}
        following = [n - n % self.group + (n + 1) % self.group for n in range(lanes.width)]
        for rotation in code.loop(self.group):
            row = weights.moved(rotation * self.step.source.shape[-1])
            factors = [row.at(tap, axis=_TAP_X).load(lanes) for tap in taps]
            for total, tap, column in sorted(terms, key=lambda term: term[1]):
                total.value = fma(columns[column].value, factors[tap], total.value)
            for each in columns.values():
                each.value = code.shuffle(each.value, following)

    def _combined(self, total: Register, value: Register, weight: Register | None) -> Register:
        if weight is not None:
            return fma(value, weight, total)
        if self.step.kind == "max":
            return maximum(value, total)  # the test for NaN then waits for no total
        return fma(value, value, total) if self.step.kind == "l2" else total + value.to("float32")

    def _finished(self, total: Register, count: Register) -> Register:
        if self.step.kind == "max":
            return select(count > 0, total, 0)
        if self.step.kind == "average":
            return total / maximum(count, 1).to("float32")
        return functions.sqrt(total) if self.step.kind == "l2" else total


def has_narrow_groups(step: Convolution, planner: Planner) -> bool:
    """Whether a vector holds several whole groups, of which a matmul would take only one."""
    hardware, (_, _, group, features) = planner.hardware, step.filter.shape
    if not hardware.is_cpu or step.accumulator != "float32" or not step.filter.is_known:
        return False
    is_square = step.groups > 1 and features == step.groups * group
    return is_square and 1 < group < hardware.lanes and hardware.lanes % group == 0


def in_rotations(step: Convolution) -> Convolution:
    """With each feature's weights in the order in which its lane meets the channels."""
    filter = step.filter.array()
    group, features = filter.shape[2:]
    channels = (np.arange(group)[:, None] + np.arange(features)) % group
    rotated = np.take_along_axis(filter, channels[None, None], 2)
    return replace(step, filter=View.constant(rotated.astype(np.float32)))


def _is_worth_prefetching(step: Stencil, planner: Planner) -> bool:
    """The hardware does not foresee a tile's jumps through an image that is not in the cache."""
    hardware, shape = planner.hardware, step.source.shape
    down, across = (step.bounds[axis - 1].strides[axis] for axis in (_Y, _X))
    if not hardware.prefetches or down not in _USUAL_STRIDES or across not in _USUAL_STRIDES:
        return False
    elements = planner.typical(prod(shape[:_TAP_Y]) * shape[-1] * down * across)
    is_large = elements * element_bits(step.source.data_type) // 8 > _WORTH_PREFETCHING
    return is_large or not is_fixed(shape[:_TAP_Y])


def plan(step: Stencil, planner: Planner, group: int = 1) -> list[Launch]:
    hardware, (_, _, width, _, taps, channels) = planner.hardware, step.source.shape
    unrolls = isinstance(taps, int) and taps <= _MAX_UNROLLED_TAPS
    epilogue, lanes, tile = cost(step.epilogue), hardware.lanes, 1
    if not hardware.is_cpu:
        lanes = math.gcd(known_divisor(channels), lanes)
    elif unrolls:
        # Pixels. Each has its own copy of the taps and the epilogue, so long ones get fewer.
        tile = 4 if epilogue > 12 or planner.typical(taps) > 7 else 8
        if group > 1:  # the columns stay in registers, beside the totals and a row of weights
            stride = planner.typical(step.bounds[1].strides[_X])
            room = hardware.registers - 2 * planner.typical(taps)
            tile = min(max(room // (stride + 1), 1), 8)
        if isinstance(width, int) and width:
            tile = ceil_div(width, ceil_div(width, tile))
    neutral = planner.weights.filled(lanes, _neutral(step), step.source.data_type)
    prefetches = unrolls and _is_worth_prefetching(step, planner)
    kernel = StencilKernel(step, neutral, lanes, tile, unrolls, hardware.is_cpu, group, prefetches)
    results: Size = prod(step.source.shape[:_TAP_Y]) * channels
    cycles = step.source.size * group // hardware.lanes + results * epilogue // 16
    name, sizes = title(step)
    caption = name if group == 1 else f"groups of {group}", sizes
    return [planner.launch(kernel, prod(kernel.items), cycles, caption, flops=flops(step) * group)]
