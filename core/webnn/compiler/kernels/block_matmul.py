"""Floats times weights of 4 or 8 bits, each block of which has a scale and a zero point.

The weights stay packed in panels, which a single row streams through once.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain
from math import gcd, prod

import numpy as np

from webnn._types.dim import Dim, Size, ceil_div, is_multiple
from webnn.compiler.block_panels import LONGEST_BLOCK, Format, in_block_panels
from webnn.compiler.kernels.base import Kernel, Launch, Planner, is_at_most, size_field
from webnn.compiler.kernels.matmul import TiledKernel
from webnn.compiler.kernels.microkernels import RegisterTile, Rows, Variant
from webnn.compiler.kernels.register_tile import TileSums, block_for, unroll_for
from webnn.compiler.language import Code, Cursor, Int, Register, Variable, fma, maximum, select
from webnn.compiler.language.conversions import from_memory
from webnn.compiler.language.dots import BLOCK_DOTS, PMADDUBSW, Dot
from webnn.compiler.language.elementwise import cost
from webnn.compiler.language.functions import quantize
from webnn.compiler.packing import widened
from webnn.compiler.scheduling.steps import BlockMatmul, Map, Matmul
from webnn.compiler.scheduling.titles import flops
from webnn.compiler.scheduling.views import Affine, View, dense_strides

_UNROLLED_WORDS = 4  # with more, the sums of `Code.dots` could overflow
_BYTES_PER_CYCLE = 8  # that memory gives one core
_PREFETCH_WORDS, _LINE_WORDS = 2048, 16
_SUMS_IN_FLIGHT = 4  # hide the latency of a multiply-add. More would spill from 16 registers.
_MANTISSA_BITS, _EXPONENT_MASK = 23, 0x7F800000

# A few words: the number of each, and its place for each vector of columns.
Run = list[tuple[Int, list[Cursor]]]
Totals = list[list[Variable]]  # by row, and then by vector of columns


def _centred(word: Register, bits: int, zero: Register) -> Iterator[Register]:
    """The word's weights less their zero point, in order.

    Each is masked where it lies, under an exponent at which its lowest bit counts as 1. One exact
    subtraction then removes the leading bit and the zero point, and nothing is converted.
    """
    for half in word | _EXPONENT_MASK, word >> 16 | _EXPONENT_MASK:
        for shift in range(0, 16, bits):
            leading = 2.0 ** (_MANTISSA_BITS - shift)
            exponent = int(np.float32(leading).view(np.int32))
            raised = half & (2**bits - 1 << shift | exponent)
            yield raised.reinterpret("float32") - (zero + leading)


@dataclass(frozen=True)
class QuantizeKernel(Kernel):
    """Each block of each row as int8, followed by its scale and then the sum of those integers.

    With a `zero_point`, that sum is multiplied by minus it, which is where a block's sums start.
    For weights of 4 `bits`, the even ones of each eight come first, as the bytes' low halves do.
    """

    shares_code = True

    source: View
    target: View
    lanes: int
    length: int
    bits: int
    zero_point: int | None

    def _in_order(self, code: Code, steps: Register) -> Register:
        order = np.arange(self.lanes).reshape(-1, 4, 2).transpose(0, 2, 1).reshape(-1)
        return code.shuffle(steps, order.tolist()) if self.bits == 4 else steps

    def emit(self, code: Code) -> None:
        *rows, blocks, _ = self.target.shape
        lanes, starts = self.lanes, range(0, self.length, self.lanes)
        for item in code.share(prod(rows)):
            place = code.unravel(item, rows)
            for block in code.loop(blocks):
                source = Cursor.of(code, self.source).at(*place, block * self.length)
                target = Cursor.of(code, self.target, writes=True).at(*place, block)
                vectors = [source.at(start, axis=-1).load(lanes) for start in starts]
                peak = abs(vectors[0])
                for vector in vectors[1:]:
                    peak = maximum(peak, abs(vector))
                peak = peak.folded(maximum)
                inverse, zero = select(peak > 2.0**-120, 127 / peak, 0), code.literal(0, "int32")
                total = zero
                for start, vector in zip(starts, vectors):
                    steps = quantize(vector * inverse, zero, "int8")
                    target.retyped("int8").moved(start).store(self._in_order(code, steps))
                    total = steps + total
                total = total.folded(operator.add)
                extras = target.moved(self.length // 4)
                extras.store((peak * (1 / 127)).reinterpret("int32"))
                extras.moved(1).store(
                    total if self.zero_point is None else total * -self.zero_point
                )


@dataclass(frozen=True)
class BlockMatmulKernel(TiledKernel):
    """An item is a block of row tiles times a block of panels.

    `step.b` is the panels, and with a dot `step.a` is what a `QuantizeKernel` wrote. If it
    `unpacks`, a panel is dequantized once for all the item's rows, and otherwise in registers.
    """

    format: Format
    unpacks: bool
    prefetches: bool
    row_blocks: Size = size_field()
    column_blocks: Size = size_field()

    def emit(self, code: Code) -> None:
        height, (_, rows, _, _) = self.tile.height, self.step.sizes
        for item in code.share(self.row_blocks * self.column_blocks):
            band, stripe = code.unravel(item, (self.row_blocks, self.column_blocks))
            first_tile, end_tile = code.part(band, self.row_blocks, ceil_div(rows, height))
            for number in self._panels_of(code, stripe):
                panel = Cursor.of(code, self.step.b).at(number)
                weights = self._unpacked(code, panel) if self.unpacks else panel
                for tile in code.loop(end_tile, first_tile):
                    places = [(0, *each) for each in self._rows(code, tile * height)]
                    a = Cursor.of(code, self.step.a)
                    cursors = [self._at_row(a, place, r) for r, place in enumerate(places)]
                    sums = self._multiply(code, cursors, weights)
                    self._store(code, tile * height, places, number * self.width, sums)

    def _panels_of(self, code: Code, stripe: Int) -> Iterable[Int]:
        if not code.is_cpu:  # a stripe is one panel, and the product below could pass 32 bits
            return [stripe]
        # In proportion, so that threads with equally many stripes get equally many panels.
        panels = self.step.b.shape[0]
        first, end = (each * panels // self.column_blocks for each in (stripe, stripe + 1))
        return code.loop(end, first)

    def _vector(self, block: Cursor, number: Int) -> Register:
        return block.at(number, axis=2).load(self.lanes)

    def _halves(self, block: Cursor, first: int) -> Iterator[Register]:
        """Numbers of 16 bits for each vector of columns."""
        for number in range(first, first + self.tile.vectors):
            word = self._vector(block, self.format.first_half + number // 2).reinterpret("uint32")
            yield word >> 16 if number % 2 else word & 0xFFFF

    def _scales(self, block: Cursor) -> list[Register]:
        format = self.format
        if not format.has_wide_scales:
            return [from_memory(x.to("uint16"), format.scale_type) for x in self._halves(block, 0)]
        numbers = range(format.first_scale, format.first_half)
        return [self._vector(block, number).reinterpret("float32") for number in numbers]

    def _zero_points(self, block: Cursor) -> list[Register]:
        format = self.format
        if format.zero_point is None:
            halves = self._halves(block, format.halves - format.vectors)
            return [x.reinterpret("int32").to("float32") for x in halves]
        return [block.code.literal(format.zero_point, "float32", self.lanes)] * format.vectors

    def _prefetch(self, start: Cursor, vectors: int) -> None:
        if self.prefetches:
            for line in range(0, vectors * self.lanes, _LINE_WORDS):
                start.code.prefetch(start.moved(_PREFETCH_WORDS + line).address())

    def _blocks(self, code: Code, panel: Cursor) -> Iterator[tuple[Int, Cursor]]:
        first = self.format.first_scale
        for number in code.loop(self.step.b.shape[1]):
            block = panel.at(number, axis=1)
            self._prefetch(block.at(first, axis=2), self.format.block_vectors - first)
            yield number, block

    def _runs(self, code: Code, block: Cursor) -> Iterator[Run]:
        words, vectors = self.format.words, self.format.vectors
        unroll = gcd(words, _UNROLLED_WORDS)
        for first in code.loop(words, 0, unroll):
            start = block.at(first * vectors, axis=2)
            self._prefetch(start, unroll * vectors)
            yield [
                (first + word, [start.at(word * vectors + v, axis=2) for v in range(vectors)])
                for word in range(unroll)
            ]

    def _weights(self, code: Code, block: Cursor) -> Iterator[tuple[Int, list[Register]]]:
        """Each place in the block, with the weights there less their zero points."""
        zeros, bits = self._zero_points(block), self.format.bits
        for word, places in chain.from_iterable(self._runs(code, block)):
            columns = (_centred(x.load(self.lanes), bits, zero) for x, zero in zip(places, zeros))
            for index, vectors in enumerate(zip(*columns)):
                yield word * self.format.per_word + index, list(vectors)

    def _unpacked(self, code: Code, panel: Cursor) -> Cursor:
        scratch = Cursor.in_scratch(code, Affine((), (self.width, 1), 0))
        for number, block in self._blocks(code, panel):
            scales, rows = self._scales(block), scratch.at(number * self.format.length)
            for k, vectors in self._weights(code, block):
                for v, (vector, scale) in enumerate(zip(vectors, scales)):
                    rows.at(k, v * self.lanes).store(vector * scale)
        return scratch

    def _multiply(self, code: Code, rows: list[Cursor], weights: Cursor) -> list[list[Register]]:
        tile, depth = self.tile, self.step.sizes[2]
        if self.unpacks:
            block_sums = block_for("float32", depth)
            sums = TileSums(code, tile, self.lanes, unroll_for(tile, depth), block_sums)
            sums.accumulate(rows, weights, depth)
            return sums.results()
        zeros = code.literal(0, "float32", self.lanes)
        totals = [[Variable(zeros) for _ in range(tile.vectors)] for _ in rows]
        for number, block in self._blocks(code, weights):
            scales = self._scales(block)
            in_block = self._in_integers if tile.dot else self._in_floats
            for parts, row_totals in zip(in_block(code, rows, number, block), totals):
                for part, scale, total in zip(parts, scales, row_totals):
                    total.value = fma(part, scale, total.value)
        return [[total.value for total in row] for row in totals]

    def _in_floats(
        self, code: Code, rows: list[Cursor], number: Int, block: Cursor
    ) -> Iterator[list[Register]]:
        zeros = code.literal(0, "float32", self.lanes)
        turns = max(_SUMS_IN_FLIGHT // (len(rows) * self.tile.vectors), 1)
        sums = [
            [[Variable(zeros) for _ in range(turns)] for _ in range(self.tile.vectors)]
            for _ in rows
        ]
        rows = [row.at(number * self.format.length, axis=-2) for row in rows]
        for turn, (k, vectors) in enumerate(self._weights(code, block)):
            for row, row_sums in zip(rows, sums):
                factor = row.at(k, axis=-2).load()
                for parts, vector in zip(row_sums, vectors):
                    parts[turn % turns].value = fma(factor, vector, parts[turn % turns].value)
        for row_sums in sums:
            yield [reduce(operator.add, (part.value for part in parts)) for parts in row_sums]

    def _steps(self, word: Int, place: Cursor) -> list[tuple[Int, Register]]:
        """A word's weights as vectors of bytes, each after the number of the row's word for it."""
        stored = place.retyped("uint8").load_stored(4 * self.lanes)
        if self.format.bits == 8:
            return [(word, stored)]
        return [(word * 2, stored & 15), (word * 2 + 1, stored >> 4)]

    def _add_by_words(self, dot: Dot, rows: list[Cursor], run: Run, sums: Totals) -> None:
        for word, places in run:
            for steps in zip(*(self._steps(word, place) for place in places)):
                for row, parts in zip(rows, sums):
                    for part, (k, weights) in zip(parts, steps):
                        part.value = row.code.dot(dot, part.value, row.moved(k).load(), weights)

    def _add_by_columns(self, dot: Dot, rows: list[Cursor], run: Run, sums: Totals) -> None:
        """The weights stay in registers instead of the sums, and each row meets all at once."""
        for v in range(self.tile.vectors):
            steps = [step for word, places in run for step in self._steps(word, places[v])]
            for row, parts in zip(rows, sums):
                factors = [(row.moved(k).load(), weights) for k, weights in steps]
                parts[v].value = row.code.dots(dot, parts[v].value, factors)

    def _in_integers(
        self, code: Code, rows: list[Cursor], number: Int, block: Cursor
    ) -> Iterator[list[Register]]:
        format, dot, lanes = self.format, self.tile.dot, self.lanes
        assert dot
        rows = [row.at(number * (format.length // 4 + 2), axis=-2) for row in rows]
        extras = [row.at(format.length // 4, axis=-2) for row in rows]
        starts = [
            code.literal(0, "int32") if format.zero_point is None else each.moved(1).load()
            for each in extras
        ]
        sums = [[Variable(x.broadcast(lanes)) for _ in range(self.tile.vectors)] for x in starts]
        add = self._add_by_columns if dot == PMADDUBSW and len(rows) > 1 else self._add_by_words
        for run in self._runs(code, block):
            add(dot, rows, run, sums)
        for extra, parts in zip(extras, sums):
            floats = [part.value.to("float32") for part in parts]
            if format.zero_point is None:
                total = -extra.moved(1).load().to("float32")
                floats = [fma(total, zero, x) for zero, x in zip(self._zero_points(block), floats)]
            yield [x * extra.load().reinterpret("float32") for x in floats]


def _dot_for(step: BlockMatmul, format: Format, planner: Planner) -> Dot | None:
    if not step.may_quantize or planner.precision == "exact" or format.length > LONGEST_BLOCK:
        return None
    usable = (dot for dot in BLOCK_DOTS if dot in planner.hardware.dots)
    return next((dot for dot in usable if format.bits <= BLOCK_DOTS[dot]), None)


def _quantized(step: Matmul, format: Format, planner: Planner) -> tuple[list[Launch], Matmul]:
    """Products of the same floats share the integers that the first of them made."""
    rows, depth, launches = step.shapes[1], step.sizes[2], []
    source = step.a.permuted(range(1, len(step.a.shape) - 1))
    key = source, format.length, format.bits, format.zero_point
    if (target := planner.prepared.get(key)) is None:
        shape = *rows, depth // format.length, format.length // 4 + 2
        target = planner.prepared[key] = View.temporary(shape, "int32")
        lanes = gcd(format.length, max(planner.hardware.lanes, 8))
        kernel = QuantizeKernel(
            source, target, lanes, format.length, format.bits, format.zero_point
        )
        title = "quantize", (prod(rows), depth)
        launches.append(planner.launch(kernel, prod(rows), prod(rows) * depth, title))
    strides = (0, *dense_strides(target.shape)[:-2], 1, 0)
    return launches, replace(step, a=View(step.a.shape, strides, 0, target.storage))


def _launch(
    step: Matmul, panels: View, format: Format, tile: RegisterTile, unpacks: bool, planner: Planner
) -> Launch:
    hardware, (_, rows, depth, columns) = planner.hardware, step.sizes
    tiles, count = ceil_div(rows, tile.height), panels.shape[0]
    width = tile.vectors * hardware.lanes
    work = tiles * count * (depth // tile.group + cost(step.epilogue)) * tile.height * tile.vectors
    cycles = work + 4 * panels.size // _BYTES_PER_CYCLE
    row_blocks, column_blocks = tiles, count
    if hardware.is_cpu:
        wanted, row_bytes = planner.wanted_tasks(cycles), depth * 4 // tile.group
        column_blocks = Dim.min(wanted, count)
        for_threads = ceil_div(Dim.min(wanted, hardware.units), count)
        for_cache = ceil_div(rows * row_bytes, hardware.cache_bytes // 2)
        row_blocks = Dim.min(Dim.max(for_threads, for_cache), tiles)
    kernel = BlockMatmulKernel(
        step=replace(step, b=panels),
        tile=tile,
        lanes=hardware.lanes,
        ragged=columns % width,
        is_straight=is_multiple(step.shapes[1][-1], tile.height),
        format=format,
        unpacks=unpacks,
        prefetches=hardware.prefetches,
        row_blocks=row_blocks,
        column_blocks=column_blocks,
    )
    items, name = row_blocks * column_blocks, f"{format.bits}-bit matmul"
    title = f"{name} {tile.dot}" if tile.dot else name, (rows, depth, columns)
    scratch = depth * width * unpacks
    return planner.launch(
        kernel, items, cycles, title, tasks=items, flops=flops(step), scratch_floats=scratch
    )


def variants(step: BlockMatmul, planner: Planner) -> list[Variant]:
    """The rows of a GPU's tile, whose best number no model of cycles tells."""
    is_open = not planner.hardware.is_cpu and planner.typical(step.product.sizes[1]) > 2
    return [Variant(Rows(height)) for height in (4, 8, 2, 1) if is_open]


def plan(step: BlockMatmul, planner: Planner, height: int | None = None) -> list[Map | Launch]:
    """Where the rows are not known, kernels for one and for many, of which a call runs one."""
    hardware, (_, rows, depth, _) = planner.hardware, step.product.sizes
    format, panels = in_block_panels(step.b, hardware, planner.weights)
    vectors, dot = format.vectors, _dot_for(step, format, planner)
    before, product = _quantized(step.product, format, planner) if dot else widened(step.product)
    is_roomy = hardware.is_cpu and hardware.registers > 16
    unpacks = not dot and 4 * depth * vectors * hardware.lanes <= hardware.scratch_bytes
    if height is None:  # weights that are dequantized in registers leave fewer of them for sums
        height = 8 if dot == PMADDUBSW else (6 if is_roomy else 4) + (2 if unpacks else 0)
    are_few = is_at_most(rows, 3 if unpacks else 2)
    for_few = RegisterTile(1, vectors, dot=dot), False, are_few
    for_many = RegisterTile(height, vectors, dot=dot), unpacks, 1 - are_few
    launches = (
        _launch(product, panels, format, tile, does_unpack, planner).only_if(is_taken)
        for tile, does_unpack, is_taken in (for_few, for_many)
        if is_taken != 0
    )
    return [*before, *launches]
