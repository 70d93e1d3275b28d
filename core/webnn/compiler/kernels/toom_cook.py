"""Convolutions along one axis on CPUs, by Toom-Cook's method: Winograd's in one dimension.

A tile is four results, a dilation apart. A long filter is cut into pieces of four taps, so that
each piece reads the patch of a later tile, and every patch is transformed once. Each point is then
one matmul over the pieces and the depth.

The depth has the channels, the filter's taps across the axis, and with a stride its phases: the
even and the odd taps of a stride of 2 are two filters of half the length.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from webnn._system.fork_locks import matmul
from webnn._types import Array
from webnn._types.dim import Dim, Size, bounds, ceil_div
from webnn.compiler.kernels.base import Kernel, Launch, Planner, size_field
from webnn.compiler.kernels.microkernels import RegisterTile
from webnn.compiler.kernels.register_tile import (
    Prefetcher,
    TileSums,
    block_for,
    prefetch_stride,
    unroll_for,
)
from webnn.compiler.kernels.winograd import (
    MIN_CHANNELS,
    SKEW,
    TRANSFORM_CYCLES,
    is_spoiled,
    product_cycles,
    tile_for,
)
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
)
from webnn.compiler.scheduling.convolution import Convolution, overhang
from webnn.compiler.scheduling.epilogue import Epilogue
from webnn.compiler.scheduling.spaces import transformed
from webnn.compiler.scheduling.views import Affine, Bound, Sizes, View
from webnn.compiler.weights import Weights

_RESULTS = 4
_LONGEST_WHOLE = 5  # taps. More points would lose too many digits.
_ROOTS = {2: (math.sqrt(0.5), math.sqrt(2)), 3: (0.5, 1.0, 2.0)}  # each with both signs
_FEWEST_ROWS, _MOST_ROWS = 8, 16  # register tiles in a block, to pay for reading the weights
_WORTH_COMPILING = 0.9  # of the direct method's cycles, for filters of two dimensions


def _roots(count: int) -> list[float]:
    """The finite ones among `count` points. An even count also has infinity."""
    return [0, *(sign * root for root in _ROOTS[(count - 1) // 2] for sign in (1, -1))]


def _powers(count: int, terms: int) -> Array:
    """[point, term]: what evaluates a polynomial at each point."""
    rows = [[root**power for power in range(terms)] for root in _roots(count)]
    return np.array([*rows, [0] * (terms - 1) + [1]][:count], np.float64)


def _combined(values: Sequence[Register], factors: Array) -> Register:
    terms = [(x, float(factor)) for x, factor in zip(values, factors) if abs(factor) > 1e-9]
    (total, factor), *rest = sorted(terms, key=lambda term: term[1] != 1)
    total = total if factor == 1 else total * factor
    for x, factor in rest:
        total = fma(x, factor, total)
    return total


def _to_points(patch: Sequence[Register]) -> list[Register]:
    """Each point's factors are those of the polynomial that is 0 at all the others."""
    roots = _roots(len(patch))

    def factors(point: float) -> Array:
        return np.poly([root for root in roots if root != point])[::-1]

    points = [_combined(patch, factors(0))]
    for root in roots[1::2]:
        even, odd = (_combined(patch[start::2], factors(root)[start::2]) for start in (0, 1))
        points += even + odd, even - odd
    return points if len(patch) % 2 else [*points, _combined(patch, factors(math.inf))]


def _from_points(points: Sequence[Register]) -> list[Register]:
    pairs, powers = list(zip(points[1::2], points[2::2])), _powers(len(points), _RESULTS)
    even, odd = [a + b for a, b in pairs], [a - b for a, b in pairs]
    rows = [0, *range(1, len(points), 2)]
    return [
        _combined([points[0], *(odd if n % 2 else even), points[-1]], powers[rows, n])
        for n in range(_RESULTS)
    ]


def _pieces(taps: int) -> tuple[int, int]:
    """How many pieces a filter has, and how many points each."""
    length = taps if taps <= _LONGEST_WHOLE else _RESULTS
    return ceil_div(taps, length), length + _RESULTS - 1


def _filter_panels(filter: View, stride: int, width: int, weights: Weights) -> View:
    """From [tap, run, element, feature] to [panel, point, piece, depth, feature]."""
    taps, runs, elements, features = filter.array().shape
    pieces, points = _pieces(ceil_div(taps, stride))
    length, roots, depth = points - _RESULTS + 1, _roots(points), stride * runs * elements
    shape = (ceil_div(features, width), points, pieces, depth, width)

    def transform(source: Array, target: Array) -> None:
        matrix = _powers(points, length)
        for row, point in zip(matrix, roots):
            row /= math.prod(point - root for root in roots if root != point)
        padded = np.zeros((pieces * length * stride, runs, elements, width), np.float32)
        by_channel = padded.reshape(pieces, length, depth, width).swapaxes(1, 2)
        for panel, start in zip(target.reshape(shape), range(0, features, width)):
            part = source[..., start : start + width]
            padded[:taps, ..., : part.shape[3]] = part
            matmul(matrix.astype(np.float32), by_channel, out=panel.transpose(1, 2, 0, 3))

    return weights.packed(filter, shape, "float32", transform)


def _tile_count(length: Size, dilation: Size) -> Size:
    blocks: Size = ceil_div(length, _RESULTS * dilation)
    return blocks * dilation


class _Tile(NamedTuple):
    """`start` is the place of its first result in its line."""

    image: Int
    line: Int
    start: Int


@dataclass(frozen=True)
class ToomCookKernel(Kernel):
    """An item is a block of tiles times a block of panels."""

    shares_code = True

    image: View  # [image, line, place, run, element]
    across: Bound | None  # where a line's runs may lie in the padding
    zeros: View
    filter: View  # as it was given, for results that are not finite
    weights: View
    points: Affine  # [point, tile, depth], in the task's own memory
    epilogue: Epilogue
    tile: RegisterTile
    lanes: int
    point_count: int
    unroll: int
    block: int | None
    ragged: int  # the features past the last whole panel
    prefetches: bool
    stride: int
    lines_first: bool  # neighbouring tiles lie in neighbouring lines
    before: Size = size_field()
    dilation: Size = size_field()
    grid: Sizes = size_field()  # images, lines, and the patches of a line
    tiles: Size = size_field()
    row_blocks: Size = size_field()
    column_blocks: Size = size_field()
    prefetch_stride: Size = size_field()

    @property
    def _width(self) -> int:
        return self.tile.vectors * self.lanes

    def emit(self, code: Code) -> None:
        height, (panels, _, pieces, *_) = self.tile.height, self.weights.shape
        items = self.row_blocks, self.column_blocks
        for item in code.share(math.prod(items)):
            row_block, column_block = code.unravel(item, items)
            first_row, end_row = code.part(row_block, self.row_blocks, ceil_div(self.tiles, height))
            first, rows = first_row * height, end_row - first_row
            points = Cursor.in_scratch(code, self.points)
            for tile in code.loop(rows * height + code.index(pieces - 1) * self.dilation):
                self._transform(code, self._tile(code, first + tile), points.at(0, tile))
            strides = (self.point_count * self._width, self._width, 1)
            sums = Cursor.in_scratch(code, Affine((), strides, 0))
            first_panel, end_panel = code.part(column_block, self.column_blocks, panels)
            for panel in code.loop(end_panel, first_panel):
                weights = Cursor.of(code, self.weights).at(panel)
                for point in code.loop(self.point_count):
                    for row in code.loop(rows):
                        places = points.at(point, row * height), sums.at(row * height, point)
                        self._multiply(code, *places, weights.at(0, point), row)
                count = minimum(rows * height, self.tiles - first)
                self._store(code, sums, first, count, panel * self._width)

    def _tile(self, code: Code, number: Int) -> _Tile:
        images, lines, patches = self.grid
        number = minimum(number, math.prod(self.grid) - 1)
        if self.lines_first:
            image, tile, line = code.unravel(number, (images, patches, lines))
        else:
            image, line, tile = code.unravel(number, self.grid)
        skipped = code.index(tile) // self.dilation * (self.dilation * (_RESULTS - 1))
        return _Tile(image, line, tile + skipped)

    def _run(self, code: Code, tile: _Tile, tap: Int, run: Int) -> Cursor:
        """What a tap of the filter reads for the tile's first result."""
        x = tile.start * self.stride + code.index(tap) * self.dilation - self.before
        place, is_inside = (tile.image, tile.line, x, run), code.within(x, self.image.shape[2])
        if self.across:
            y = position(self.across, place) + self.across.offset
            is_inside = code.all(is_inside, code.within(y, self.across.limit))
        return Cursor.of(code, self.image).at(*place).where(is_inside, Cursor.of(code, self.zeros))

    def _transform(self, code: Code, tile: _Tile, points: Cursor) -> None:
        """A vector that passes the end of a run is stored whole, and the next run overwrites it."""
        runs, length = self.image.shape[3:]
        for phase, run in code.nest((self.stride, runs)):
            taps = (phase + n * self.stride for n in range(self.point_count))
            pixels = [self._run(code, tile, tap, run) for tap in taps]
            target = points.at(0, 0, (phase * runs + run) * length)
            for element, lanes in code.chunks(length, self.lanes):
                patch = [pixel.at(element, axis=-1).load(lanes) for pixel in pixels]
                for point, value in enumerate(_to_points(patch)):
                    target.at(point, 0, element).store(value)

    def _multiply(self, code: Code, a: Cursor, sums: Cursor, b: Cursor, row: Int) -> None:
        pieces, channels = self.weights.shape[2:4]
        ahead = None
        if self.prefetches:
            start = b.at(0, 1).moved(row * self.prefetch_stride * pieces * channels)
            ahead = Prefetcher(start, self.prefetch_stride)
        a = replace(a, strides=(*a.strides, 0))
        tile = TileSums(code, self.tile, self.lanes, self.unroll, self.block)
        for piece in code.loop(pieces):
            patches = a.at(0, code.index(piece) * self.dilation)
            rows = [patches.at(0, r) for r in range(self.tile.height)]
            tile.accumulate(rows, b.at(0, 0, piece), channels, ahead)
        tile.store(sums)

    def _vectors(self, code: Code, feature: Int) -> Iterator[tuple[Int, Lanes]]:
        rest = code.index(self.epilogue.output.shape[3]) - feature
        return code.chunks(minimum(rest, self._width) if self.ragged else self._width, self.lanes)

    def _store(self, code: Code, sums: Cursor, first: Int, count: Int, feature: Int) -> None:
        """The transforms spread NaN and turn an infinity into it. Such a tile is done directly."""
        for number in code.loop(count):
            own, tile = sums.at(number), self._tile(code, first + number)
            target = EpilogueCursor.of(code, self.epilogue).at(tile.image, tile.line)
            every = Variable(code.literal(0, "float32", self.lanes))
            for lane in code.loop(self._width, 0, self.lanes):
                places = [own.at(0, point, lane) for point in range(self.point_count)]
                results = _from_points([place.load(self.lanes) for place in places])
                every.value += results[0] + results[-1]
                for place, result in zip(places, results):
                    place.store(result)
            with code.when(is_spoiled(every.value), is_rare=True):
                for n in code.loop(_RESULTS):
                    moved = tile._replace(start=tile.start + n * self.dilation)
                    self._directly(code, moved, feature, own.at(0, n))
            for n in code.loop(_RESULTS):
                x = tile.start + n * self.dilation
                with code.when(code.less(x, self.epilogue.output.shape[2])):
                    for lane, lanes in self._vectors(code, feature):
                        result = own.at(0, n, lane).load(lanes.width)
                        target.at(0, 0, x, feature + lane).store(result, lanes)

    def _directly(self, code: Code, tile: _Tile, feature: Int, results: Cursor) -> None:
        taps, runs, length, features = self.filter.shape
        for lane in code.loop(minimum(code.index(features) - feature, self._width)):
            total = Variable(code.literal(0, "float32"))
            for tap, run in code.nest((taps, runs)):
                pixel, weights = self._run(code, tile, tap, run), Cursor.of(code, self.filter)
                for element in code.loop(length):
                    weight = weights.at(tap, run, element, feature + lane).load()
                    total.value = fma(pixel.at(element, axis=-1).load(), weight, total.value)
            results.at(lane, axis=-1).store(total.value)


@dataclass(frozen=True)
class _Lines:
    """A convolution along the width, with what lies across it as runs of neighbouring elements."""

    step: Convolution
    image: View
    across: Bound | None
    filter: View  # [tap, run, element, feature]

    @staticmethod
    def of(step: Convolution) -> _Lines:
        down, (batch, _, width, channels) = step.window[0], step.image.shape
        shape = batch, step.epilogue.output.shape[1], width, down.taps, channels
        outer, row, pixel, channel = step.image.strides
        strides = outer, row * down.stride, pixel, row * down.dilation, channel
        image = View(shape, strides, step.image.offset - down.before * row, step.image.storage)
        filter, across = step.filter.permuted((1, 0, 2, 3)), None
        if overhang(down) != (0, 0):
            across = Bound(shape, (0, down.stride, 0, down.dilation, 0), -down.before, down.size)
        elif channel != 1 and strides[3] == 1:  # the channels are planes
            image, filter = image.permuted((0, 1, 2, 4, 3)), filter.permuted((0, 2, 1, 3))
        elif down.taps > 1 and strides[3] == channels * channel:
            length = down.taps * channels
            image = replace(
                image, shape=(*shape[:3], 1, length), strides=(*strides[:3], 0, channel)
            )
            filter = View.constant(filter.array().reshape(step.window[1].taps, 1, length, -1))
        return _Lines(step, image, across, filter)

    @property
    def depth(self) -> int:
        return int(self.step.window[1].stride * math.prod(self.filter.shape[1:3]))

    @property
    def pieces_and_points(self) -> tuple[int, int]:
        axis = self.step.window[1]
        return _pieces(ceil_div(axis.taps, axis.stride))

    @property
    def spare(self) -> int:
        """The patches past a line's last tile, which its later pieces read."""
        return (self.pieces_and_points[0] - 1) * self.step.window[1].dilation

    @property
    def grid(self) -> Sizes:
        batch, lines, length, _ = self.step.epilogue.output.shape
        return batch, lines, _tile_count(length, self.step.window[1].dilation) + self.spare

    @property
    def tiles(self) -> Size:
        return Dim.max(math.prod(self.grid) - self.spare, 0)

    def block_rows(self, tile: RegisterTile, planner: Planner) -> int:
        """How many register tiles fit in a task's memory, with the patches that follow them."""
        hardware, points = planner.hardware, self.pieces_and_points[1]
        room = hardware.scratch_bytes // 4 // points - SKEW - self.spare * self.depth
        row = tile.height * (self.depth + tile.vectors * hardware.lanes)
        cached = hardware.cache_bytes // 2 // (4 * points * row)
        return min(room // row, max(cached, _FEWEST_ROWS), _MOST_ROWS)


def along_width(step: Convolution) -> Convolution:
    """The same convolution, with the axes exchanged if its filter is one column.

    So they are if its channels are few, since the taps of a row then make the longer run.
    """
    down, across = step.window
    has_few = down.taps > 1 and bounds(step.filter.shape[2])[1] < MIN_CHANNELS
    if across.taps > 1 and not has_few:
        return step
    image, epilogue = transformed((step.image, step.epilogue), lambda v: v.permuted((0, 2, 1, 3)))
    filter, window = step.filter.permuted((1, 0, 2, 3)), step.window[::-1]
    return replace(step, image=image, filter=filter, window=window, epilogue=epilogue)


def is_better(step: Convolution, planner: Planner) -> bool:
    """Than the direct convolution, by a model of cycles."""
    hardware, filter, (down, axis) = planner.hardware, step.filter, step.window
    if planner.precision == "exact" or step.accumulator != "float32":
        return False
    if not hardware.is_cpu or step.groups > 1 or not filter.is_known:
        return False
    if axis.taps <= axis.stride or min(axis.stride, axis.dilation) > 1:
        return False
    lines, features = _Lines.of(step), planner.typical(filter.shape[3])
    (pieces, points), (runs, length) = lines.pieces_and_points, lines.image.shape[3:]
    if lines.depth < MIN_CHANNELS or (length != 1 and lines.image.strides[4] != 1):
        return False
    if lines.block_rows(tile_for(lines.tiles, features, planner), planner) < 2:
        return False

    def cycles(rows: Size, depth: int) -> float:
        tile = tile_for(rows, features, planner)
        count = tile.count(planner.typical(rows), features, hardware.lanes)
        return product_cycles(count * depth * tile.cycles, depth * features, hardware)

    vectors = axis.stride * runs * ceil_div(length, hardware.lanes) + features / hardware.lanes
    transforms = planner.typical(lines.tiles) * points * vectors * TRANSFORM_CYCLES
    fast = cycles(lines.tiles, points * pieces * lines.depth) + transforms
    direct = cycles(math.prod(step.epilogue.output.shape[:3]), math.prod(filter.array().shape[:3]))
    is_plain = down.taps == axis.stride == 1
    limit = direct if is_plain else direct * _WORTH_COMPILING
    return fast < limit and bool(np.isfinite(filter.array()).all())


def plan(step: Convolution, planner: Planner) -> list[Launch]:
    hardware, axis, result = planner.hardware, step.window[1], step.epilogue.output
    lines, features = _Lines.of(step), planner.typical(step.filter.shape[3])
    (pieces, points), depth = lines.pieces_and_points, lines.depth
    tile = tile_for(lines.tiles, features, planner)
    width, rows = tile.vectors * hardware.lanes, ceil_div(lines.tiles, tile.height)
    weights = _filter_panels(lines.filter, axis.stride, width, planner.weights)
    panels, most = weights.shape[0], lines.block_rows(tile, planner)
    cycles = rows * points * pieces * depth * panels * round(tile.cycles)
    row_blocks = ceil_div(rows, most)
    # Where blocks are few, threads divide the panels too, and each transforms the patches again.
    wanted = Dim.min(planner.wanted_tasks(cycles), 2 * hardware.units)
    column_blocks = Dim.min(ceil_div(wanted, Dim.max(row_blocks, 1)), panels)
    row_blocks = Dim.min(Dim.max(row_blocks, wanted // Dim.max(column_blocks, 1)), rows)
    patches, sums = most * tile.height + lines.spare, most * tile.height * width
    own = Affine((points, patches, depth), (patches * depth + SKEW, depth, 1), points * sums)
    kernel = ToomCookKernel(
        image=lines.image,
        across=lines.across,
        zeros=planner.weights.filled(planner.typical(lines.image.shape[4])),
        filter=lines.filter,
        weights=weights,
        points=own,
        epilogue=step.epilogue,
        tile=tile,
        lanes=hardware.lanes,
        point_count=points,
        unroll=unroll_for(tile, depth),
        block=block_for("float32", pieces * depth),
        ragged=features % width,
        prefetches=hardware.prefetches,
        stride=axis.stride,
        lines_first=pieces == 1 and result.by_stride((1, 2)) == [2, 1],
        before=axis.before,
        dilation=axis.dilation,
        grid=lines.grid,
        tiles=lines.tiles,
        row_blocks=row_blocks,
        column_blocks=column_blocks,
        prefetch_stride=prefetch_stride(width, rows // Dim.max(row_blocks, 1), "float32"),
    )
    items, products = row_blocks * column_blocks, math.prod(step.filter.shape[:3])
    launch = planner.launch(
        kernel,
        items,
        cycles,
        ("toom-cook", (*result.shape[:3], products, features)),
        tasks=items,
        flops=2 * result.size * products,  # those of the direct convolution
        scratch_floats=own.offset + points * own.strides[0],
    )
    return [launch]
