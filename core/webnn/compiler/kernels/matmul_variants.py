"""The ways to run a matmul, with the most promising first."""

from __future__ import annotations

import math
from dataclasses import replace

from webnn._types.dim import ceil_div, known_divisor
from webnn.compiler.kernels.base import Planner
from webnn.compiler.kernels.microkernels import AmxTile, LocalTile, RegisterTile, Variant, ranked
from webnn.compiler.language.amx import WORDS
from webnn.compiler.language.dots import AMX_DOTS, Dot
from webnn.compiler.packing import right_operand
from webnn.compiler.scheduling.epilogue import Epilogue
from webnn.compiler.scheduling.spaces import transformed
from webnn.compiler.scheduling.steps import Matmul, Reduction
from webnn.compiler.scheduling.views import View

_SPLITS = (2, 4, 8, 16, 32, 64)
_LEAST_DEPTH = 32  # of one part of a split matmul
_MOST_PARTIAL_SUMS = 1 << 24  # of all its parts
_WORTH_ROUNDING = 8  # in a shallower product, storing the results takes the time
_GATHER_CYCLES = 2  # for 64 bytes of a row

# A typical compute unit of a GPU. The tuner measures what these only estimate.
_PRODUCTS_PER_CYCLE = 64
_FLOATS_PER_CYCLE = 4
_RESIDENT_ITEMS = 1024
_MEMORY_LATENCY = 500
_LAUNCH_CYCLES = 4000


def _split_axis(step: Matmul, parts: int) -> int | None:
    """An axis of the depth that divides so. The last keeps its vectors whole."""
    divisors, last = list(map(known_divisor, step.a.shape)), len(step.a.shape) - 2
    divisors[last] //= math.gcd(divisors[last], 4)
    axes = range(last, last - step.ranks[2], -1)
    return next((axis for axis in axes if divisors[axis] % parts == 0), None)


def split(step: Matmul, parts: int) -> tuple[Matmul, Reduction]:
    """The matmul with parts of its depth as one more batch, and the sum over those."""
    axis, shape = _split_axis(step, parts), step.a.shape
    assert axis is not None
    order = [axis, *(other for other in range(len(shape) + 1) if other != axis)]
    a, b, bounds = transformed(
        (step.a, step.b, step.bounds),
        lambda view: view.split(axis, parts, shape[axis] // parts).permuted(order),
    )
    kept = [*range(step.ranks[0] + step.ranks[1]), len(shape) - 1]
    sums = View.temporary((parts, *(shape[each] for each in kept)), step.accumulator)
    partial = Epilogue.plain(sums.broadcast(a.shape, [0, *(each + 1 for each in kept)]))
    epilogue = transformed(step.epilogue, lambda view: view.permuted(kept).broadcast(sums.shape))
    ranks = (step.ranks[0] + 1, *step.ranks[1:])
    in_parts = replace(step, a=a, b=b, epilogue=partial, bounds=bounds, ranks=ranks)
    return in_parts, Reduction("sum", sums, (0,), epilogue)


def _gpu_cycles(variant: Variant, step: Matmul, planner: Planner) -> float:
    tile, hardware = variant.tile, planner.hardware
    batch, rows, depth, columns = map(planner.typical, step.sizes)
    batch, depth = batch * variant.splits, depth // variant.splits
    if isinstance(tile, RegisterTile):
        count = batch * tile.count(rows, columns, hardware.lanes)
        busy = count * depth * (4 + tile.height) / _FLOATS_PER_CYCLE / hardware.units
        waiting = ceil_div(count, hardware.units * _RESIDENT_ITEMS) * depth / 4 * _MEMORY_LATENCY
    else:
        assert isinstance(tile, LocalTile)
        count = batch * ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns)
        turns, slices = ceil_div(count, hardware.units), ceil_div(depth, tile.depth)
        sums = tile.rows * tile.columns * (1 + (1 / tile.down + 1 / tile.across) / 2)
        loads = (tile.rows + tile.columns) / _FLOATS_PER_CYCLE
        busy = turns * slices * tile.depth * (sums / min(_PRODUCTS_PER_CYCLE, tile.items) + loads)
        waiting = ceil_div(turns * tile.items, _RESIDENT_ITEMS) * slices * _MEMORY_LATENCY
    adding = _LAUNCH_CYCLES + 2 * batch * rows * columns / _FLOATS_PER_CYCLE / hardware.units
    return math.hypot(busy, waiting) + adding * (variant.splits > 1)


def _pays(tile: AmxTile, step: Matmul, planner: Planner) -> bool:
    """Whether it beats vectors, which waste less on few rows, few columns or a shallow depth."""
    _, rows, depth, columns = map(planner.typical, step.sizes)
    if not isinstance(step.sizes[1], int):
        rows = max(rows, tile.rows)  # a batch may grow, and one row waits for its weights anyway
    words = ceil_div(depth, tile.dot.group)
    steps, panels = ceil_div(words, WORDS), ceil_div(columns, tile.columns)
    in_tiles = ceil_div(rows, tile.rows) * panels * tile.cycles(steps)
    gathering = rows * steps * _GATHER_CYCLES
    # CPUs with AMX multiply bfloat16 in vectors no faster than float32.
    in_vectors = rows * ceil_div(columns, WORDS) * (words if tile.dot.group == 4 else depth) / 2
    return bool(in_tiles + gathering < in_vectors)


def dot_for(step: Matmul, planner: Planner) -> Dot | None:
    """The best instruction for a product, if any beats float32 multiply-adds."""
    b = right_operand(step)
    if step.accumulator == "float32" and not (planner.precision == "fast" and b.is_known):
        return None
    if step.accumulator == "int32" and b.data_type != "int8":
        return None
    tiles = [tile for tile in planner.tiles if tile.accumulator == step.accumulator]
    is_shallow = planner.typical(step.sizes[2]) < _WORTH_ROUNDING
    if step.accumulator == "float32" and is_shallow and len(tiles) > 1:
        return None
    for tile in tiles:
        match tile:
            case AmxTile() if b.is_known and (len(tiles) == 1 or _pays(tile, step, planner)):
                return tile.dot
            # With a signed left operand, the sums of `b` must make up for the shift.
            case RegisterTile(dot=Dot() as dot) if dot.left != "int8" or b.is_known:
                return dot
    return None


def variants(step: Matmul, dot: Dot | None, planner: Planner) -> list[Variant]:
    hardware = planner.hardware
    batch, rows, depth, columns = map(planner.typical, step.sizes)
    if dot and dot in AMX_DOTS:
        return [Variant(AmxTile(dot))]
    if hardware.is_cpu:
        known_rows = rows if isinstance(step.sizes[1], int) else None
        tiles = ranked(planner.tiles, known_rows, columns, hardware.lanes, step.accumulator, dot)
        return list(map(Variant, tiles))
    room = min(hardware.largest_buffer // 4, _MOST_PARTIAL_SUMS) // max(batch * rows * columns, 1)
    most = min(depth // _LEAST_DEPTH, room)
    counts = [1, *(n for n in _SPLITS if n <= most and _split_axis(step, n) is not None)]
    suited = (tile for tile in planner.tiles if tile.accumulator == step.accumulator)
    every = [Variant(tile, count) for tile in suited for count in counts]
    return sorted(every, key=lambda variant: _gpu_cycles(variant, step, planner))
