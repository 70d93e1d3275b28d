"""3x3 convolutions by Winograd's minimal filtering, in tiles of 2x2 or 4x4 results.

A patch of the image and the filter are both transformed. Then each of the patch's points is one
matrix product over the channels, and a last transform gives the tile. Tiles of 4 take a quarter of
the multiplications, but four times the weights, so a model of cycles and bytes chooses.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from webnn.backend import Array
from webnn.compiler import Convolution, Sink, View, dimensions
from webnn_cpu._emit import Cursor, Int, Reg, fma
from webnn_cpu._kernels.base import Frame, Kernel, Planner
from webnn_cpu._kernels.tiles import Prefetcher, Rows, Tile, best_tile, cycles_per_depth

_MIN_CHANNELS = 16
_SKEW = 16  # floats between the points' matrices, so that they fall into different cache sets
_MEMORY_BYTES_PER_CYCLE = 6
_TRANSFORM_CYCLES = 3.5  # for each point of a patch and each vector of channels

# With 0 and infinity, each is used with both signs. These lose fewer digits than 1 and 2 do.
_POINTS = {2: (1.0,), 4: (math.sqrt(0.5), math.sqrt(2))}


def _input_transform(d: Sequence[Reg]) -> list[Reg]:
    if len(d) == 4:
        return [d[2] - d[0], d[2] + d[1], d[2] - d[1], d[3] - d[1]]
    points = [fma(d[2], -2.5, d[0] + d[4])]
    for point, other in zip(_POINTS[4], _POINTS[4][::-1]):
        even, odd = fma(d[2], -(other**2), d[4]), fma(d[1], -(other**2), d[3])
        points += fma(odd, point, even), fma(odd, -point, even)
    return [*points, fma(d[3], -2.5, d[1] + d[5])]


def _output_transform(m: Sequence[Reg]) -> list[Reg]:
    if len(m) == 4:
        return [m[0] + m[1] + m[2], m[1] - m[2] + m[3]]
    a, b = _POINTS[4]
    even, odd = (m[1] + m[2], m[3] + m[4]), (m[1] - m[2], m[3] - m[4])
    return [
        m[0] + even[0] + even[1],
        fma(odd[0], a, odd[1] * b),
        fma(even[0], a**2, even[1] * b**2),
        fma(odd[0], a**3, fma(odd[1], b**3, m[5])),
    ]


def _filter_transform(size: int) -> Array:
    """From the nine taps to the points: the filter's values there, over Lagrange's denominators."""
    points = [0, *(sign * point for point in _POINTS[size] for sign in (1, -1))]
    rows = [np.array([1, p, p * p]) / math.prod(p - q for q in points if q != p) for p in points]
    along = np.array([*rows, [0, 0, 1]])
    return np.kron(along, along).astype(np.float32)


def _both_ways(
    transform: Callable[[Sequence[Reg]], list[Reg]], load: Callable[[int, int], Reg], size: int
) -> list[Callable[[], list[Reg]]]:
    """Transform the columns now, and each row when it is called for, just before it is stored."""
    columns = [transform([load(y, x) for y in range(size)]) for x in range(size)]
    return [lambda row=row: transform(row) for row in zip(*columns)]  # type: ignore[misc]


@dataclass(frozen=True)
class _Tiling:
    image: View
    zeros: View
    before: tuple[int, int]
    size: int
    grid: tuple[int, int, int]  # images, and tiles down and across

    @property
    def count(self) -> int:
        return math.prod(self.grid)

    @property
    def points(self) -> int:
        return (self.size + 2) ** 2

    def patches(self, tiles: int) -> View:
        """Room for transformed patches, as [point, tile, channel]."""
        channels = self.image.shape[3]
        padded = View.temporary((self.points, tiles * channels + _SKEW), "float32")
        return padded.sliced(1, 0, tiles * channels).split(1, tiles, channels)

    def transform(self, frame: Frame, tile: Int, target: Cursor) -> None:
        code, span = frame.code, self.size + 2
        image, *corner = code.unravel(tile, self.grid)
        top, left = (code.index(i * self.size - before) for i, before in zip(corner, self.before))
        rows, columns = (
            [(start + i).to("uint64") < limit for i in range(span)]
            for start, limit in zip((top, left), self.image.shape[1:3])
        )
        first, zeros = frame.cursor(self.image).at(image, top, left), frame.cursor(self.zeros)
        pixels = [
            [first.at(0, y, x).where(rows[y] & columns[x], zeros) for x in range(span)]
            for y in range(span)
        ]
        for channel, lanes in code.chunks(self.image.shape[3], code.target.lanes):
            points = target.at(channel, axis=-1)
            load = lambda y, x: pixels[y][x].at(channel, axis=-1).load(lanes)  # noqa: B023, E731
            for y, row in enumerate(_both_ways(_input_transform, load, span)):
                for x, value in enumerate(row()):
                    points.at(y * span + x).store(value)


@dataclass(frozen=True)
class TransformImage(Kernel):
    tiling: _Tiling
    patches: View
    parts: int

    @property
    def tasks(self) -> int:
        return self.parts

    @property
    def title(self) -> str:
        return f"winograd input {dimensions(*self.tiling.image.shape)}"

    def emit(self, frame: Frame) -> None:
        for tile in frame.code.share(frame.task, self.parts, self.tiling.count):
            self.tiling.transform(frame, tile, frame.cursor(self.patches).at(0, tile))


@dataclass(frozen=True)
class Winograd(Kernel):
    """A task takes a block of tiles, and transforms their patches in its own cache.

    Where tiles are too few for that, `patches` holds them all, and tasks divide the panels.
    """

    tiling: _Tiling
    patches: View | None
    weights: View  # [panel, point, channel, feature]
    sink: Sink
    rows: Rows
    blocks: int

    @property
    def tasks(self) -> int:
        return self.blocks * (self.weights.shape[0] if self.patches else 1)

    @property
    def title(self) -> str:
        shape = (*self.sink.output.shape[:3], self.weights.shape[2], self.sink.output.shape[3])
        return f"winograd {self.tiling.size} {dimensions(*shape)}"

    @property
    def flops(self) -> int:
        """Those of the direct convolution."""
        return 18 * self.sink.output.size * self.weights.shape[2]

    @property
    def _block_tiles(self) -> int:
        return -(-self.rows.count // self.blocks) * self.rows.height

    @property
    def _sums(self) -> View:
        shape = (self._block_tiles, self.tiling.points, self.weights.shape[3])
        return View.temporary(shape, "float32")

    @property
    def scratch_floats(self) -> int:
        own = 0 if self.patches else self.tiling.patches(self._block_tiles).storage.size
        return self._sums.size + own

    def emit(self, frame: Frame) -> None:
        code, panels = frame.code, self.weights.shape[0]
        own_panel, block = code.unravel(frame.task, (panels if self.patches else 1, self.blocks))
        first_row = block * self.rows.count // self.blocks
        first = self.rows.start(code, first_row)
        stop = self.rows.start(code, (block + 1) * self.rows.count // self.blocks)
        if self.patches:
            patches = frame.cursor(self.patches)
        else:
            room = replace(self.tiling.patches(self._block_tiles), offset=self._sums.size)
            patches = frame.scratch(room).at(0, -first)
            for tile in code.loop(stop, first):
                self.tiling.transform(frame, tile, patches.at(0, tile))
        sums = frame.scratch(self._sums).at(-first)
        for panel in [own_panel] if self.patches else code.loop(panels):
            for feature, width in code.piece(
                panel, self.sink.output.shape[3], self.weights.shape[3]
            ):
                for point in code.loop(self.tiling.points):
                    weights = frame.cursor(self.weights).at(panel, point)
                    for row in code.share(block, self.blocks, self.rows.count):
                        places = patches.at(point), weights, sums.at(0, point)
                        self._multiply(frame, *places, row, row - first_row, width)
                for tile in code.loop(stop, first):
                    self._write(frame, tile, sums.at(tile), feature, width)

    def _multiply(
        self, frame: Frame, a: Cursor, b: Cursor, sums: Cursor, row: Int, turn: Int, width: int
    ) -> None:
        code, lanes = frame.code, frame.code.target.lanes
        channels, stride = self.weights.shape[2], self.weights.strides[1]
        a = replace(a, view=a.view.spread((*a.view.shape, 1), range(3)))
        for first, height in self.rows.tile(code, row):
            ahead = Prefetcher(b.at(0, 2), stride, turn, self.rows.count // self.blocks, channels)
            tile, top, out = Tile(code, height, -(-width // lanes)), a.at(0, first), sums.at(first)
            tile.accumulate([top.at(0, r) for r in range(height)], b, channels, ahead)
            for r, vectors in enumerate(tile.results()):
                for v, vector in enumerate(vectors):
                    out.at(r, 0, v * lanes).store(vector)

    def _write(self, frame: Frame, tile: Int, sums: Cursor, feature: Int, width: int) -> None:
        code, size = frame.code, self.tiling.size
        image, *corner = code.unravel(tile, self.tiling.grid)
        top, left = (code.index(index * size) for index in corner)
        _, height, across, _ = self.sink.output.shape
        for start, lanes in code.chunks(width, code.target.lanes):
            outlet = frame.outlet(self.sink).at(image, top, left, feature + start)
            points = sums.at(start, axis=-1)
            load = lambda y, x: points.at(0, y * (size + 2) + x).load(lanes)  # noqa: B023, E731
            for y, row in enumerate(_both_ways(_output_transform, load, size + 2)):
                # The last tiles may hang over the edge.
                with code.when(top + y < height, always=y < (height % size or size)):
                    for x, value in enumerate(row()):
                        with code.when(left + x < across, always=x < (across % size or size)):
                            outlet.at(0, y, x).write(value, lanes)


def _grid(step: Convolution, size: int) -> tuple[int, int, int]:
    batch, height, width, _ = step.sink.output.shape
    return batch, -(-height // size), -(-width // size)


def _cycles(step: Convolution, size: int, planner: Planner) -> float:
    """An estimate for tiles of `size`, where 1 stands for the direct convolution."""
    target, (_, _, channels, features) = planner.target, step.filter.shape
    tiles, points = math.prod(_grid(step, size)), (size + 2) ** 2
    products = (
        points * channels * cycles_per_depth(*best_tile(tiles, features, target), features, target)
    )
    transforms = tiles * points * (channels + features) / target.lanes * _TRANSFORM_CYCLES
    memory = points * channels * features * 4 / _MEMORY_BYTES_PER_CYCLE
    return math.hypot(products, memory) + (size > 1) * transforms


def tile_size(step: Convolution, planner: Planner) -> int:
    """2 or 4, or 1 where the direct convolution is better or the only way."""
    if (
        planner.exact
        or step.groups > 1
        or step.filter.storage.data is None
        or min(step.filter.shape[2:]) < _MIN_CHANNELS
        or any((axis.taps, axis.stride, axis.dilation) != (3, 1, 1) for axis in step.window)
    ):
        return 1
    return min((1, 2, 4), key=lambda size: _cycles(step, size, planner))


def _weights(filter: View, size: int, width: int, planner: Planner) -> View:
    _, _, channels, features = filter.shape

    def transform(target: Array) -> None:
        matrix, taps = _filter_transform(size), np.zeros((3, 3, channels, width), np.float32)
        for panel, start in zip(target, range(0, features, width)):
            part = filter.array()[..., start : start + width]
            taps[..., : part.shape[3]] = part
            np.matmul(matrix, taps.reshape(9, -1), out=panel.reshape(len(matrix), -1))

    shape = (-(-features // width), (size + 2) ** 2, channels, width)
    return planner.weights.derived(filter, shape, "float32", transform)


def plan(step: Convolution, size: int, planner: Planner) -> list[Kernel]:
    target, (_, _, channels, features) = planner.target, step.filter.shape
    zeros = planner.weights.zeros(channels)
    before = step.window[0].before, step.window[1].before
    tiling = _Tiling(step.image, zeros, before, size, _grid(step, size))
    rows, vectors = best_tile(tiling.count, features, target)
    weights = _weights(step.filter, size, vectors * target.lanes, planner)
    row_bytes = tiling.points * rows.height * channels * 4
    block_rows = max(target.level2_bytes // 2 // row_bytes, 2)
    blocks = -(-rows.count // block_rows)
    if blocks >= 2 * planner.threads:
        blocks = min(blocks + -blocks % planner.threads, rows.count)
        return [Winograd(tiling, None, weights, step.sink, rows, blocks)]
    patches = tiling.patches(tiling.count)
    parts = planner.tasks(patches.size / target.lanes * _TRANSFORM_CYCLES, tiling.count)
    blocks = min(-(-2 * planner.threads // weights.shape[0]), rows.count)
    return [
        TransformImage(tiling, patches, parts),
        Winograd(tiling, patches, weights, step.sink, rows, blocks),
    ]
