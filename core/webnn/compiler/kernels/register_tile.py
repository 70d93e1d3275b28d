"""The inner loop of matmuls: rows of broadcast scalars times columns of vectors, in registers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from webnn._types.dim import Dim, Size, bounds, ceil_div
from webnn.compiler.kernels.microkernels import RegisterTile
from webnn.compiler.language import Code, Cursor, Int, Register, Sums, Variable, fma, minimum
from webnn.compiler.scheduling.views import element_bits

_LINE_BYTES = 64
_MULTIPLY_ADDS = 24  # in one pass of the loop, beside which its own instructions do not count
_SHORT_RUN = 8  # steps of the depth, which are unrolled whole
_SIGN_BITS = -0x7F7F7F80  # 0x80808080 as an int32
_FLOAT_BLOCK, _LONG_FLOAT_SUM = 1024, 4096
_EXACT_BLOCK = 256  # so many products of 9-bit integers stay within the 24 bits of a float32


def block_for(accumulator: str, depth: Size) -> int | None:
    """How many products a register sums before they move to a total, if they ever need to."""
    if accumulator == "int32":
        return _EXACT_BLOCK if bounds(depth)[1] > _EXACT_BLOCK else None
    return _FLOAT_BLOCK if bounds(depth)[1] > _LONG_FLOAT_SUM else None


def unroll_for(tile: RegisterTile, run: Size) -> int:
    if isinstance(run, int) and 0 < run <= _SHORT_RUN:
        return run
    wanted = min(ceil_div(_MULTIPLY_ADDS, tile.height * tile.vectors + 4), 4)
    return 1 << (int(wanted) - 1).bit_length()


def _line(data_type: str) -> int:
    return 8 * _LINE_BYTES // element_bits(data_type)


def prefetch_stride(width: int, sharers: Size, data_type: str) -> Size:
    """So that `sharers` tiles ask for a whole panel between them, a cache line at a time."""
    return Dim.min(ceil_div(width, Dim.max(sharers, 1)), _line(data_type))


def prefetch_run(start: Cursor, elements: int) -> None:
    for distance in range(0, elements, _line(start.data_type)):
        start.code.prefetch(start.moved(distance).address())


class Prefetcher:
    """Asks for the memory at `start` bit by bit: `stride` elements for each step of the depth."""

    def __init__(self, start: Cursor, stride: Int) -> None:
        self._start, self._stride = start, stride
        self._distance = Variable(start.code.index(0))

    def advance(self, steps: int) -> None:
        ahead = self._start.moved(distance := self._distance.value)
        for step in range(steps):
            ahead.code.prefetch(ahead.moved(self._stride * step).address())
        self._distance.value = distance + self._stride * steps


class TileSums:
    """The sums of one register tile. `unroll` and `block` come from the functions above."""

    def __init__(
        self, code: Code, tile: RegisterTile, lanes: int, unroll: int, block: int | None
    ) -> None:
        self._code, self._tile, self._lanes, self._unroll = code, tile, lanes, unroll
        count, kind = tile.height * tile.vectors, tile.accumulator
        self._sums = Sums(code, count, lanes, block, kind, kind if tile.dot else "float32")
        self._block = block

    def results(self) -> list[list[Register]]:
        flat, vectors = self._sums.results(), self._tile.vectors
        return [flat[start : start + vectors] for start in range(0, len(flat), vectors)]

    def store(self, sums: Cursor) -> None:
        """At the start of each row's [point, column], as Winograd's methods keep their sums."""
        for r, vectors in enumerate(self.results()):
            for v, vector in enumerate(vectors):
                sums.at(r, 0, v * self._lanes).store(vector)

    def _passes(self, depth: Size) -> Iterator[tuple[Int, int]]:
        """The start and the length of each pass of the loop."""
        code, block, unroll = self._code, self._block, self._unroll
        whole = depth - depth % unroll
        if block and not bounds(depth)[1] <= block:
            for first in code.loop(whole, 0, block):
                stop = minimum(first + block, whole)
                yield from ((start, unroll) for start in code.loop(stop, first, unroll))
                self._sums.count_additions(stop - first)
        else:
            yield from ((start, unroll) for start in code.loop(whole, 0, unroll))
            self._sums.count_additions(whole)
        if whole != depth:
            yield from ((start, 1) for start in code.loop(depth, whole))

    def _step(
        self, rows: list[Cursor], columns: list[Cursor], sums: list[Register]
    ) -> list[Register]:
        if (dot := self._tile.dot) is None:
            vectors = [place.load(self._lanes).to("float32") for place in columns]
            factors = ((x, y) for row in rows for x in [row.load()] for y in vectors)
            return [fma(x, y, total) for (x, y), total in zip(factors, sums)]
        vectors = [place.load_stored(dot.group * self._lanes) for place in columns]
        words = (row.load_word() for row in rows)
        if dot.left == "int8":  # each byte less 128
            words = (word ^ _SIGN_BITS for word in words)
        factors = ((x, y) for x in words for y in vectors)
        return [self._code.dot(dot, total, x, y) for (x, y), total in zip(factors, sums)]

    def accumulate(
        self, rows: Sequence[Cursor], columns: Cursor, depth: Size, ahead: Prefetcher | None = None
    ) -> None:
        """Add the products along the last axis but one of the cursors."""
        lanes, parts = self._lanes, self._sums.parts
        for start, count in self._passes(depth):
            if ahead:
                ahead.advance(count)
            a, b = [row.at(start, axis=-2) for row in rows], columns.at(start, axis=-2)
            sums = [each.value for each in parts]
            for k in range(count):
                places = [b.at(k, v * lanes, axis=-2) for v in range(self._tile.vectors)]
                sums = self._step([row.at(k, axis=-2) for row in a], places, sums)
            for variable, total in zip(parts, sums):
                variable.value = total
