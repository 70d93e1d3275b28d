"""The ways to run a product. One list serves the defaults, the tuner, the self-test and tests."""

from __future__ import annotations

import math
from dataclasses import dataclass

from webnn.compiler import Product, Reduction, Sink, View, transformed
from webnn_opencl._kernels.local_tile import LocalTile
from webnn_opencl._kernels.register_tile import RegisterTile
from webnn_opencl._traits import Traits

Tile = LocalTile | RegisterTile

_LOCAL_TILES = (
    LocalTile(16, 2, 2, 16),
    LocalTile(16, 2, 1, 16),
    LocalTile(16, 1, 1, 16),
    LocalTile(8, 2, 2, 8),
    LocalTile(8, 1, 1, 16),
    LocalTile(4, 1, 1, 8),
)
_GPU_REGISTER_TILES = (RegisterTile(1, 1), RegisterTile(4, 1))
_CPU_TILES = (
    (8, 3),
    (7, 3),
    (6, 4),
    (5, 4),
    (8, 2),
    (7, 2),
    (6, 2),
    (4, 3),
    (4, 2),
    (8, 1),
    (2, 4),
    (1, 4),
)
_SPLITS = (2, 4, 8, 16, 32, 64)
_LEAST_DEPTH = 32  # of one part of a split product

# A typical compute unit of a GPU. The tuner measures what these only estimate.
_PRODUCTS_PER_CYCLE = 64
_FLOATS_PER_CYCLE = 4
_RESIDENT_ITEMS = 1024
_MEMORY_LATENCY = 500
_LAUNCH_CYCLES = 4000


@dataclass(frozen=True)
class Variant:
    """With several `splits`, parts of the depth are summed side by side, and then added up."""

    tile: Tile
    splits: int = 1

    def __str__(self) -> str:
        return str(self.tile) + f", split in {self.splits}" * (self.splits > 1)


def tiles(traits: Traits) -> list[Tile]:
    """Those within the device's limits."""
    if traits.is_cpu:
        registers = 32 if traits.lanes != 8 else 16  # AVX-512 and NEON, or AVX
        return [RegisterTile(h, v) for h, v in _CPU_TILES if (h + 1) * v < registers]
    fits = (
        t for t in _LOCAL_TILES if t.items <= traits.group and t.local_bytes <= traits.local_bytes
    )
    return [*fits, *_GPU_REGISTER_TILES]


def _split_axis(step: Product, parts: int) -> int | None:
    """An axis of the depth that divides so. The last keeps its vectors whole."""
    shape, last = step.a.shape, len(step.a.shape) - 2
    unit = {last: math.gcd(shape[last], 4)}
    axes = range(last, last - step.ranks[2], -1)
    return next((axis for axis in axes if shape[axis] % (parts * unit.get(axis, 1)) == 0), None)


def split(step: Product, parts: int) -> tuple[Product, Reduction]:
    """The product with parts of its depth as one more batch, and the sum over those."""
    axis, shape = _split_axis(step, parts), step.a.shape
    assert axis is not None
    order = [axis, *(other for other in range(len(shape) + 1) if other != axis)]
    a, b, bounds = transformed(
        (step.a, step.b, step.bounds),
        lambda view: view.split(axis, parts, shape[axis] // parts).permuted(order),
    )
    kept = [*range(step.ranks[0] + step.ranks[1]), len(shape) - 1]
    sums = View.temporary((parts, *(shape[each] for each in kept)), "float32")
    partial = Sink.plain(sums.spread(a.shape, [0, *(each + 1 for each in kept)]))
    sink = transformed(step.sink, lambda view: view.permuted(kept).spread(sums.shape))
    ranks = (step.ranks[0] + 1, *step.ranks[1:])
    return Product(a, b, partial, bounds, ranks), Reduction("sum", sums, (0,), sink)


def _cycles(variant: Variant, step: Product, traits: Traits) -> float:
    tile, (batch, rows, depth, columns) = variant.tile, step.sizes
    batch, depth = batch * variant.splits, depth // variant.splits
    if isinstance(tile, RegisterTile):
        if traits.is_cpu:
            return batch * tile.cycles_per_depth(rows, columns, traits)
        count = batch * tile.count(rows, columns, traits)
        busy = count * depth * (4 + tile.height) / _FLOATS_PER_CYCLE / traits.units
        waiting = -(-count // (traits.units * _RESIDENT_ITEMS)) * depth / 4 * _MEMORY_LATENCY
    else:
        count = batch * -(-rows // tile.rows) * -(-columns // tile.columns)
        turns, slices = -(-count // traits.units), -(-depth // tile.depth)
        sums = tile.rows * tile.columns * (1 + (1 / tile.down + 1 / tile.across) / 2)
        loads = (tile.rows + tile.columns) / _FLOATS_PER_CYCLE
        busy = turns * slices * tile.depth * (sums / min(_PRODUCTS_PER_CYCLE, tile.items) + loads)
        waiting = -(-turns * tile.items // _RESIDENT_ITEMS) * slices * _MEMORY_LATENCY
    adding = _LAUNCH_CYCLES + 2 * batch * rows * columns / _FLOATS_PER_CYCLE / traits.units
    return math.hypot(busy, waiting) + adding * (variant.splits > 1)


def variants(step: Product, usable: list[Tile], traits: Traits) -> list[Variant]:
    """Those that can run the step, with the most promising first."""
    batch, rows, depth, columns = step.sizes
    room = min(traits.largest_buffer // 4, 1 << 24) // (batch * rows * columns)
    most = 1 if traits.is_cpu else min(depth // _LEAST_DEPTH, room)
    counts = [1, *(n for n in _SPLITS if n <= most and _split_axis(step, n) is not None)]
    every = [Variant(tile, count) for tile in usable for count in counts]
    return sorted(every, key=lambda variant: _cycles(variant, step, traits))
