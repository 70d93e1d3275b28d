"""Winograd's method in tiles of 2x2, for the dots that multiply numbers of 16 bits.

The transforms of this size only add, subtract and halve. So bfloat16 loses little by them, and
bytes lose nothing: their points fit int16, if the filter's are taken four times.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from webnn._types import Array
from webnn._types.dim import Dim, Size, ceil_div, is_multiple
from webnn.compiler.kernels.base import Kernel, Launch, Planner, is_at_most, size_field
from webnn.compiler.kernels.microkernels import RegisterTile, ranked
from webnn.compiler.kernels.register_tile import Prefetcher, TileSums, prefetch_stride, unroll_for
from webnn.compiler.kernels.winograd import grid_of, is_spoiled, padded_pixel
from webnn.compiler.kernels.winograd_transforms import from_points, to_points
from webnn.compiler.language import (
    Code,
    Cursor,
    EpilogueCursor,
    Int,
    Register,
    Variable,
    fma,
    minimum,
)
from webnn.compiler.language.conversions import memory_type
from webnn.compiler.language.dots import BFLOAT16, PMADDWD, Dot
from webnn.compiler.scheduling.convolution import Convolution
from webnn.compiler.scheduling.epilogue import Epilogue
from webnn.compiler.scheduling.views import Sizes, View
from webnn.compiler.weights import Weights

_SIDE, _SPAN, _POINTS = 2, 4, 16
_SKEW = 32  # elements between the points' matrices, so that they fall into different cache sets
_MOST_CHANNELS = 2**31 // (4 * 9 * 255 * 128)  # with more, four times a sum could wrap
_TRANSFORM_CYCLES = 1.5  # for each point of a patch and each vector of channels
_MEMORY_BYTES_PER_CYCLE = 10


def _both_ways(
    transform: Callable[[Sequence[Register]], list[Register]], square: list[Register]
) -> list[Register]:
    """Along the columns and then the rows of a square, which is given row by row."""
    columns = [transform(square[x::_SPAN]) for x in range(_SPAN)]
    return [value for row in zip(*columns) for value in transform(row)]


@dataclass(frozen=True)
class NarrowWinogradKernel(Kernel):
    """An item is a block of tiles, which it transforms into its own memory, times some panels."""

    shares_code = True

    image: View
    padding: View
    weights: View  # [panel, point, pair of channels, feature, channel of the pair]
    filter: View | None  # for floats, whose results may need mending
    epilogue: Epilogue
    tile: RegisterTile
    lanes: int
    unroll: int
    grid: Sizes = size_field()  # images, and tiles down and across
    before: Sizes = size_field()
    tile_blocks: Size = size_field()
    panel_blocks: Size = size_field()
    block_tiles: Size = size_field()  # the most in a block
    prefetch_stride: Size = size_field()

    @property
    def _width(self) -> int:
        return self.tile.vectors * self.lanes

    def emit(self, code: Code) -> None:
        height, count, channels = self.tile.height, prod(self.grid), self.image.shape[3]
        kind, data_type, memory = self.tile.accumulator, self.image.data_type, code.scratch_memory()
        sums = Cursor(replace(memory, type=kind), kind, (_POINTS * self._width, self._width, 1))
        after = replace(sums.at(self.block_tiles).address(), type=memory_type(data_type))
        points = Cursor(after, data_type, (self.block_tiles * channels + _SKEW, channels, 1))
        for item in code.share(prod(blocks := (self.panel_blocks, self.tile_blocks))):
            panel_block, tile_block = code.unravel(item, blocks)
            first_row, end_row = code.part(tile_block, self.tile_blocks, ceil_div(count, height))
            first, rows = first_row * height, end_row - first_row
            for tile in code.loop(rows * height):
                self._transform(code, minimum(first + tile, count - 1), points.at(0, tile))
            first_panel, end = code.part(panel_block, self.panel_blocks, self.weights.shape[0])
            for panel in code.loop(end, first_panel):
                for point, row in code.nest((_POINTS, rows)):
                    b = Cursor.of(code, self.weights).at(panel, point)
                    a, own = points.at(point, row * height), sums.at(row * height, point)
                    self._multiply(code, a, own, b, row)
                for tile in code.loop(minimum(rows * height, count - first)):
                    self._store(code, first + tile, sums.at(tile), panel * self._width)

    def _pixel(self, code: Code, image: Int, y: Int, x: Int) -> Cursor:
        return padded_pixel(code, self.image, self.padding, self.before, image, y, x)

    def _transform(self, code: Code, tile: Int, points: Cursor) -> None:
        image, down, across = code.unravel(tile, self.grid)
        patch = [
            self._pixel(code, image, down * _SIDE + y, across * _SIDE + x)
            for y in range(_SPAN)
            for x in range(_SPAN)
        ]
        # Integers stay in 16 bits, where a register holds twice as many.
        lanes = self.lanes * (1 if self.filter else 2)
        for channel in code.loop(self.image.shape[3], 0, lanes):
            places = [pixel.at(channel, axis=-1) for pixel in patch]
            values = [p.load(lanes) if self.filter else p.load_stored(lanes) for p in places]
            for point, value in enumerate(_both_ways(to_points, values)):
                points.at(point, 0, channel).store(value)

    def _multiply(self, code: Code, a: Cursor, sums: Cursor, b: Cursor, row: Int) -> None:
        pairs = self.weights.shape[2]
        ahead = b.at(0, 2).moved(row * (self.prefetch_stride * pairs))
        rows = [replace(a.at(0, r), strides=(2, 0)) for r in range(self.tile.height)]
        tile = TileSums(code, self.tile, self.lanes, self.unroll, None)
        columns = replace(b, strides=(2 * self._width, 2))
        tile.accumulate(rows, columns, pairs, Prefetcher(ahead, self.prefetch_stride))
        tile.store(sums)

    def _store(self, code: Code, tile: Int, sums: Cursor, feature: Int) -> None:
        """The results take the place of the first four points."""
        (_, height, width, features), lanes = self.epilogue.output.shape, self.lanes
        image, down, across = code.unravel(tile, self.grid)
        top, left = down * _SIDE, across * _SIDE
        is_whole = is_multiple(features, self._width)
        count = self._width if is_whole else minimum(features - feature, self._width)
        total = Variable(code.literal(0, "float32", lanes))
        for start in code.loop(self._width, 0, lanes):
            points = [sums.at(0, point, start) for point in range(_POINTS)]
            results = _both_ways(from_points, [point.load(lanes) for point in points])
            for place, value in zip(points, results):
                place.store(value if self.filter else value >> 2)
                if self.filter:
                    total.value += value
        if self.filter:
            with code.when(is_spoiled(total.value), is_rare=True):
                filter = Cursor.of(code, self.filter).at(feature, axis=-1)
                self._mend(code, (image, top, left), filter, sums, count)
        target = EpilogueCursor.of(code, self.epilogue).at(image, top, left, feature)
        for y, x in code.nest((minimum(height - top, _SIDE), minimum(width - left, _SIDE))):
            for start, some in code.chunks(count, lanes * (2 if is_whole else 1)):
                result = sums.at(0, y * _SIDE + x, start).load(some.width)
                target.at(0, y, x, start).store(result, some)

    def _mend(
        self, code: Code, corner: tuple[Int, Int, Int], filter: Cursor, results: Cursor, count: Int
    ) -> None:
        """The transforms spread NaN and turn an infinity into it. Such a tile is done directly."""
        image, top, left = corner
        for y, x in code.nest((_SIDE, _SIDE)):
            for start, lanes in code.chunks(count, self.lanes):
                total = Variable(code.literal(0, "float32", lanes.width))
                for i, j, channel in code.nest((3, 3, self.image.shape[3])):
                    pixel = self._pixel(code, image, top + y + i, left + x + j).at(channel, axis=-1)
                    taps = filter.at(i, j, channel, start).load(lanes)
                    total.value = fma(pixel.load(), taps, total.value)
                results.at(0, y * _SIDE + x, start).store(total.value)


def _along_first_axis(taps: Array) -> Array:
    """Twice the points."""
    ends = taps[0] + taps[2]
    return np.stack([-2 * taps[0], ends + taps[1], ends - taps[1], 2 * taps[2]])


def _panels(filter: View, width: int, data_type: str, weights: Weights) -> View:
    channels, features = filter.array().shape[2:]
    shape = (ceil_div(features, width), _POINTS, channels // 2, width, 2)

    def transform(source: Array, target: Array) -> None:
        for panel, start in zip(target.reshape(shape), range(0, features, width)):
            part = source[..., start : start + width].reshape(3, 3, channels // 2, 2, -1)
            taps = part.transpose(1, 0, 2, 4, 3).astype(
                np.int16 if data_type == "int16" else np.float32, order="C"
            )
            if data_type != "int16":
                taps = np.ldexp(taps, -2)
            points = _along_first_axis(_along_first_axis(taps).swapaxes(0, 1))
            panel[:, :, : part.shape[-1]] = points.reshape(_POINTS, *points.shape[2:])

    return weights.packed(filter, shape, data_type, transform)


def _tile(rows: Size, features: int, dot: Dot, planner: Planner) -> RegisterTile:
    known, lanes = rows if isinstance(rows, int) else None, planner.hardware.lanes
    return ranked(planner.tiles, known, features, lanes, dot.accumulator, dot)[0]


def is_better(step: Convolution, dot: Dot, planner: Planner) -> bool:
    """Than the direct convolution with this dot. The image has the type that the dot reads."""
    if dot not in (BFLOAT16, PMADDWD) or step.groups > 1 or not step.filter.is_known:
        return False
    (channels, features), lanes = step.filter.array().shape[2:], planner.hardware.lanes
    if any((axis.taps, axis.stride, axis.dilation) != (3, 1, 1) for axis in step.window):
        return False
    if channels % (lanes if dot == BFLOAT16 else 2 * lanes) or not 0 < channels <= _MOST_CHANNELS:
        return False

    def cycles(rows: Size, points: int) -> float:
        tile = _tile(rows, features, dot, planner)
        steps = tile.count(planner.typical(rows), features, lanes) * points * channels / 2
        memory = points * channels * features * 2 / _MEMORY_BYTES_PER_CYCLE
        return math.hypot(steps * tile.cycles, memory)

    tiles = prod(grid_of(step.epilogue.output, _SIDE))
    vectors = planner.typical(tiles) * _POINTS * (channels + features) / lanes
    direct = cycles(prod(step.epilogue.output.shape[:3]), 9)
    is_faster = cycles(tiles, _POINTS) + vectors * _TRANSFORM_CYCLES < direct
    return is_faster and bool(np.isfinite(step.filter.array()).all())


def plan(step: Convolution, dot: Dot, planner: Planner) -> list[Launch]:
    hardware, result = planner.hardware, step.epilogue.output
    grid = grid_of(result, _SIDE)
    channels, features = step.filter.array().shape[2:]
    tile = _tile(prod(grid), features, dot, planner)
    width, rows = tile.vectors * hardware.lanes, ceil_div(prod(grid), tile.height)
    panels, tile_floats = ceil_div(features, width), _POINTS * (channels // 2 + width)
    cycles = rows * _POINTS * (channels // 2) * panels * round(tile.cycles)
    threads = Dim.min(planner.wanted_tasks(cycles), hardware.units)
    # Each block of tiles reads all the weights, and each block of panels transforms the patches.
    is_deep = _POINTS * channels * features * 2 > hardware.cache_bytes
    room = hardware.cache_bytes // (1 if is_deep else 4)
    tile_blocks = ceil_div(rows, max(room // (4 * tile_floats * tile.height), 2))
    is_few = is_at_most(planner.typical(tile_blocks), hardware.units - 1) if is_deep else 0
    panel_blocks = Dim.max(Dim.min(threads, panels) * is_few, 1)
    share = Dim.max(ceil_div(threads, panel_blocks), 1)
    tile_blocks = Dim.min(ceil_div(tile_blocks, share) * share, rows)
    block_rows = ceil_div(rows, Dim.max(tile_blocks, 1))
    kernel = NarrowWinogradKernel(
        image=step.image,
        padding=planner.weights.filled(channels, step.padding_value, dot.left),
        weights=_panels(step.filter, width, dot.left, planner.weights),
        filter=step.filter if dot == BFLOAT16 else None,
        epilogue=step.epilogue,
        tile=tile,
        lanes=hardware.lanes,
        unroll=unroll_for(tile, channels // 2),
        grid=grid,
        before=tuple(axis.before for axis in step.window),
        tile_blocks=tile_blocks,
        panel_blocks=panel_blocks,
        block_tiles=block_rows * tile.height,
        prefetch_stride=prefetch_stride(2 * width, rows // Dim.max(tile_blocks, 1), dot.left),
    )
    items = tile_blocks * panel_blocks
    launch = planner.launch(
        kernel,
        items,
        cycles,
        (f"winograd {_SIDE} {dot}", (*result.shape[:3], channels, features)),
        tasks=items,
        flops=18 * result.size * channels,  # those of the direct convolution
        scratch_floats=block_rows * tile.height * tile_floats + _POINTS * _SKEW // 2,
    )
    return [launch]
