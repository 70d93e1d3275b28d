"""Winograd's method on CPUs, with the transforms and matmuls of a block of tiles in one task."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from webnn._types.dim import Dim, Size, ceil_div
from webnn.compiler.hardware import Hardware
from webnn.compiler.kernels.base import Kernel, Launch, Planner, is_at_most, size_field
from webnn.compiler.kernels.microkernels import RegisterTile, ranked
from webnn.compiler.kernels.register_tile import (
    Prefetcher,
    TileSums,
    block_for,
    prefetch_stride,
    unroll_for,
)
from webnn.compiler.kernels.winograd_transforms import filter_panels, from_points, taps, to_points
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
)
from webnn.compiler.scheduling.convolution import Convolution
from webnn.compiler.scheduling.epilogue import Epilogue
from webnn.compiler.scheduling.views import Affine, Sizes, Storage, View

MIN_CHANNELS = 16
SKEW = 16  # floats between the points' matrices, so that they fall into different cache sets
TRANSFORM_CYCLES = 3.5  # for each point of a patch and each vector of channels
_MEMORY_BYTES_PER_CYCLE = 6


def product_cycles(tile_cycles: float, weights: int, hardware: Hardware) -> float:
    """Of a product whose weights come from memory. Tiles count two multiply-adds in a cycle."""
    arithmetic = tile_cycles * 2 / hardware.multiply_adds
    return math.hypot(arithmetic, 4 * weights / _MEMORY_BYTES_PER_CYCLE)


def grid_of(result: Affine, size: int) -> Sizes:
    """Images, and tiles down and across."""
    batch, height, width, _ = result.shape
    return batch, ceil_div(height, size), ceil_div(width, size)


def padded_pixel(
    code: Code, image: View, padding: View, before: Sizes, number: Int, y: Int, x: Int
) -> Cursor:
    """Coordinates count from the corner of the padding, which lies so far `before` the image."""
    y, x = (code.index(at) - distance for at, distance in zip((y, x), before))
    is_inside = code.all(*map(code.within, (y, x), image.shape[1:3]))
    return Cursor.of(code, image).at(number, y, x).where(is_inside, Cursor.of(code, padding))


@dataclass(frozen=True)
class _Patches:
    """The parts of an nhwc image that tiles of `size` by `size` results read."""

    image: View
    zeros: View
    size: int
    lanes: int
    grid: Sizes = size_field()
    before: Sizes = size_field()

    def pixel(self, code: Code, image: Int, y: Int, x: Int) -> Cursor:
        return padded_pixel(code, self.image, self.zeros, self.before, image, y, x)

    def transform(self, code: Code, tile: Int, points: Cursor) -> None:
        """Into [point, tile, channel]: the columns, and then the rows where they lie."""
        span, channels = self.size + 2, self.image.shape[3]
        image, down, across = code.unravel(minimum(tile, prod(self.grid) - 1), self.grid)
        for x in code.loop(span):
            rows = range(span)
            pixels = [
                self.pixel(code, image, down * self.size + y, across * self.size + x) for y in rows
            ]
            _transform_line(
                code, pixels, [points.at(x).at(y * span) for y in rows], channels, self.lanes
            )
        for y in code.loop(span):
            row = [points.at(y * span).at(x) for x in range(span)]
            _transform_line(code, row, row, channels, self.lanes)


def _transform_line(
    code: Code, sources: list[Cursor], targets: list[Cursor], channels: Size, width: int
) -> None:
    for channel, lanes in code.chunks(channels, width):
        values = to_points([each.at(channel, axis=-1).load(lanes) for each in sources])
        for target, value in zip(targets, values):
            target.at(channel, axis=-1).store(value, lanes)


@dataclass(frozen=True)
class PatchKernel(Kernel):
    shares_code = True

    source: _Patches
    points: View

    def emit(self, code: Code) -> None:
        for tile in code.share(self.points.shape[1]):
            self.source.transform(code, tile, Cursor.of(code, self.points, writes=True).at(0, tile))


class _Row(NamedTuple):
    """One vector of features, from `start` in the panel, in one row of a tile's results."""

    corner: tuple[Int, Int, Int]
    point: Int
    start: Int
    lanes: Lanes
    columns: Int
    target: EpilogueCursor


def is_spoiled(x: Register) -> Register:
    """Whether any lane is NaN or infinite."""
    return x.code.any((x * 0).differs(0))


@dataclass(frozen=True)
class WinogradKernel(Kernel):
    """An item is a block of tiles, whose patches are transformed into the task's own memory.

    Where tiles are too few for that, `points` is a `View` that holds them all, and items divide the
    panels too.
    """

    shares_code = True

    source: _Patches
    points: Affine
    weights: View  # [panel, point, channel, feature]
    epilogue: Epilogue
    tile: RegisterTile
    unroll: int
    block: int | None
    ragged: int  # the features past the last whole panel
    prefetches: bool
    blocks: Size = size_field()
    prefetch_stride: Size = size_field()

    @property
    def _width(self) -> int:
        return self.tile.vectors * self.source.lanes

    def emit(self, code: Code) -> None:
        height, count = self.tile.height, prod(self.source.grid)
        panels, point_count = self.weights.shape[0], (self.source.size + 2) ** 2
        is_shared = isinstance(self.points, View)
        for item in code.share(prod(items := (panels if is_shared else 1, self.blocks))):
            own_panel, block = code.unravel(item, items)
            first_row, end_row = code.part(block, self.blocks, ceil_div(count, height))
            first, rows = first_row * height, end_row - first_row
            if isinstance(self.points, View):
                points = Cursor.of(code, self.points).at(0, first)
            else:
                points = Cursor.in_scratch(code, self.points)
                for tile in code.loop(rows * height):
                    self.source.transform(code, first + tile, points.at(0, tile))
            sums = Cursor.in_scratch(
                code, Affine((), (point_count * self._width, self._width, 1), 0)
            )
            for panel in [own_panel] if is_shared else code.loop(panels):
                weights = Cursor.of(code, self.weights).at(panel)
                for point in code.loop(point_count):
                    for row in code.loop(rows):
                        places = points.at(point, row * height), sums.at(row * height, point)
                        self._multiply(code, *places, weights.at(0, point), row)
                tiles, feature = minimum(rows * height, count - first), panel * self._width
                every_point = Variable(code.literal(0, "float32", self.source.lanes))
                for tile in code.loop(tiles):
                    self._transform_columns(code, sums.at(tile), every_point)
                    self._store(code, first + tile, sums.at(tile), feature)
                with code.when(is_spoiled(every_point.value), is_rare=True):
                    for tile in code.loop(tiles):
                        self._mend(code, first + tile, sums.at(tile), weights, feature)

    def _multiply(self, code: Code, a: Cursor, sums: Cursor, b: Cursor, row: Int) -> None:
        lanes, channels = self.source.lanes, self.weights.shape[2]
        ahead = None
        if self.prefetches:
            start = b.at(0, 2).moved(row * (self.prefetch_stride * channels))
            ahead = Prefetcher(start, self.prefetch_stride)
        a = replace(a, strides=(*a.strides, 0))
        tile = TileSums(code, self.tile, lanes, self.unroll, self.block)
        tile.accumulate([a.at(0, r) for r in range(self.tile.height)], b, channels, ahead)
        tile.store(sums)

    def _transform_columns(self, code: Code, sums: Cursor, every_point: Variable) -> None:
        """In place. The first and the last result of a column depend on all its points."""
        span, lanes = self.source.size + 2, self.source.lanes
        for start in code.loop(span * self._width, 0, lanes):
            column = [sums.at(0, y * span, start) for y in range(span)]
            values = from_points([each.load(lanes) for each in column])
            every_point.value += values[0] + values[-1]
            for place, value in zip(column, values):
                place.store(value)

    def _rows(self, code: Code, tile: Int, feature: Int) -> Iterator[_Row]:
        size, (_, height, width, features) = self.source.size, self.epilogue.output.shape
        image, down, across = code.unravel(tile, self.source.grid)
        top, left = down * size, across * size
        epilogue = EpilogueCursor.of(code, self.epilogue).at(image, top, left, feature)
        count = minimum(features - feature, self._width) if self.ragged else self._width
        columns = minimum(width - left, size)
        for y in code.loop(minimum(height - top, size)):
            for start, lanes in code.chunks(count, self.source.lanes):
                target = epilogue.at(0, y, 0, start)
                yield _Row((image, top + y, left), y * (size + 2), start, lanes, columns, target)

    def _row_results(self, sums: Cursor, row: _Row) -> list[Register]:
        points, span = sums.at(0, row.point, row.start), self.source.size + 2
        return from_points([points.at(0, x).load(self.source.lanes) for x in range(span)])

    def _store(self, code: Code, tile: Int, sums: Cursor, feature: Int) -> None:
        for row in self._rows(code, tile, feature):
            for x, value in enumerate(self._row_results(sums, row)):
                with code.when(not x or code.less(x, row.columns)):
                    row.target.at(0, 0, x).store(value, row.lanes)
                    if self.prefetches:
                        code.prefetch(
                            row.target.output.at(0, 0, x + 2 * self.source.size).address()
                        )

    def _mend(self, code: Code, tile: Int, sums: Cursor, weights: Cursor, feature: Int) -> None:
        """The transforms spread NaN and turn an infinity into it. Such a row is done directly."""
        for row in self._rows(code, tile, feature):
            values, (image, y, left) = self._row_results(sums, row), row.corner
            with code.when(is_spoiled(values[0] + values[-1])):
                for x in code.loop(row.columns):
                    result = self._direct(
                        code, (image, y, left + x), weights.at(row.start, axis=-1)
                    )
                    row.target.at(0, 0, x).store(result, row.lanes)

    def _direct(self, code: Code, corner: tuple[Int, Int, Int], weights: Cursor) -> Register:
        source, (image, y, x) = self.source, corner
        pixels = [source.pixel(code, image, y + i, x + j) for i, j in product(range(3), repeat=2)]
        total = Variable(code.literal(0, "float32", source.lanes))
        for channel in code.loop(source.image.shape[3]):
            for pixel, tap in zip(
                pixels, taps(weights.at(0, 0, channel), source.size, source.lanes)
            ):
                total.value = fma(pixel.at(channel, axis=-1).load(), tap, total.value)
        return total.value


def tile_for(count: Size, features: int, planner: Planner) -> RegisterTile:
    rows = count if isinstance(count, int) else None
    return ranked(planner.tiles, rows, features, planner.hardware.lanes)[0]


def best_size(step: Convolution, planner: Planner) -> int | None:
    """Of a tile's side, or None where the direct convolution is better or the only way.

    Tiles of 4 take a quarter of the multiplications, but four times the weights.
    """
    hardware, filter = planner.hardware, step.filter
    if planner.precision == "exact" or step.accumulator != "float32":
        return None
    if not hardware.is_cpu or step.groups > 1 or not filter.is_known:
        return None  # the gain on a GPU is unmeasured
    channels, features = map(planner.typical, filter.shape[2:])
    if min(channels, features) < MIN_CHANNELS or any(
        (axis.taps, axis.stride, axis.dilation) != (3, 1, 1) for axis in step.window
    ):
        return None

    def cycles(size: int) -> float:
        count, points = planner.typical(prod(grid_of(step.epilogue.output, size))), (size + 2) ** 2
        tile = tile_for(count, features, planner)
        if size > 1 and 4 * points * tile.vectors * hardware.lanes * 8 > hardware.scratch_bytes:
            return math.inf
        matmuls = points * channels * tile.count(count, features, hardware.lanes) * tile.cycles
        transforms = count * points * (channels + features) * TRANSFORM_CYCLES / hardware.lanes
        products = product_cycles(matmuls, points * channels * features, hardware)
        return products + (size > 1) * transforms

    best = min((1, 2, 4), key=cycles)  # 1 stands for direct
    return best if best > 1 and np.isfinite(filter.array()).all() else None


def _matrices(points: int, tiles: Size, channels: int, offset: Size = 0) -> Affine:
    return Affine((points, tiles, channels), (tiles * channels + SKEW, channels, 1), offset)


def plan(step: Convolution, size: int, planner: Planner) -> list[Launch]:
    hardware, result = planner.hardware, step.epilogue.output
    channels, features = map(planner.typical, step.filter.shape[2:])
    before, grid = tuple(axis.before for axis in step.window), grid_of(result, size)
    source = _Patches(
        step.image, planner.weights.filled(channels), size, hardware.lanes, grid, before
    )
    tile, points = tile_for(prod(grid), features, planner), (size + 2) ** 2
    width, rows = tile.vectors * hardware.lanes, ceil_div(prod(grid), tile.height)
    weights = filter_panels(step.filter, size, width, planner.weights)
    panels, unroll = weights.shape[0], unroll_for(tile, channels)
    cycles = rows * points * channels * panels * round(tile.cycles)
    row_sums, row_points = (4 * points * tile.height * each for each in (width, channels))
    room = hardware.scratch_bytes - 4 * points * SKEW

    def launch(shared: View | None, blocks: Size) -> Launch:
        block_rows = ceil_div(rows, Dim.max(blocks, 1))
        sums = block_rows * (row_sums // 4)
        own = _matrices(points, block_rows * tile.height, channels, sums)
        stride = prefetch_stride(width, rows // Dim.max(blocks, 1), "float32")
        kernel = WinogradKernel(
            source=source,
            points=shared or own,
            weights=weights,
            epilogue=step.epilogue,
            tile=tile,
            unroll=unroll,
            block=block_for("float32", channels),
            ragged=features % width,
            prefetches=hardware.prefetches,
            blocks=blocks,
            prefetch_stride=stride,
        )
        items = blocks * (panels if shared else 1)
        return planner.launch(
            kernel,
            items,
            cycles,
            (f"winograd {size}", (*result.shape[:3], channels, features)),
            tasks=items,
            flops=18 * result.size * channels,  # those of the direct convolution
            scratch_floats=sums + (0 if shared else points * own.strides[0]),
        )

    block_rows = min(
        max(hardware.cache_bytes // 2 // row_points, 2), room // (row_sums + row_points)
    )
    least = 2 * hardware.units  # blocks, with fewer of which threads would idle
    # Each block reads all the weights, which does not pay where they far outweigh the points.
    few = Dim.max((least - 1) * block_rows, features // 8 // tile.height)
    is_few = is_at_most(rows, few) if block_rows else 1
    launches: list[Launch] = []
    if is_few != 0:
        matrices = _matrices(points, rows * tile.height, channels)
        storage = Storage(points * matrices.strides[0] * is_few, "float32")
        shared = View(matrices.shape, matrices.strides, 0, storage)
        work = shared.size * 4 // hardware.lanes
        title = "winograd input", step.image.shape
        blocks = Dim.max(ceil_div(least, panels), ceil_div(rows, room // row_sums))
        patches = planner.launch(PatchKernel(source, shared), shared.shape[1], work, title)
        launches += patches.only_if(is_few), launch(shared, Dim.min(blocks, rows)).only_if(is_few)
    if is_few != 1:
        blocks = ceil_div(ceil_div(rows, block_rows), hardware.units) * hardware.units
        launches.append(launch(None, Dim.min(blocks, rows)).only_if(1 - is_few))
    return launches
