"""The table of matmuls' tiles. It drives selection, tuning, tests and benchmarks."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from webnn._types.dim import ceil_div
from webnn.compiler.hardware import Hardware
from webnn.compiler.language.dots import AMX_DOTS, DOTS, Dot

_LATENCY = 4  # of a multiply-add, in cycles; two start in each cycle, as do two loads
_MAX_HEIGHT = 8  # each row may need a pointer of its own
_MAX_VECTORS = 5
_AMX_STEP_CYCLES = 80  # four products take 64, if their operands arrive in time
_AMX_TILE_CYCLES = 160  # to wait for the last product, and store the sums


@dataclass(frozen=True)
class RegisterTile:
    """`height` rows times `vectors` of columns, summed in one work-item's registers.

    The "int32" accumulator takes integers of 8 or 4 bits, and is exact. With a `dot`, a step
    takes a whole group of the depth. Without one, every product is a float32 multiply-add.
    """

    height: int
    vectors: int
    accumulator: str = "float32"
    dot: Dot | None = None

    def __str__(self) -> str:
        name = f"registers {self.height}x{self.vectors}"
        if self.dot:
            return f"{name} {self.dot}"
        return f"{name} int8" if self.accumulator == "int32" else name

    @property
    def group(self) -> int:
        return self.dot.group if self.dot else 1

    @property
    def cycles(self) -> float:
        """What one step along the depth costs a CPU."""
        sums, loads = self.height * self.vectors, self.height + self.vectors
        return max(sums / 2, loads / 2 * 1.2, _LATENCY * 1.1) + loads / 20

    @property
    def results(self) -> int:
        """Of one work-item, in vectors."""
        return self.height * self.vectors

    def count(self, rows: int, columns: int, lanes: int) -> int:
        return int(ceil_div(rows, self.height) * ceil_div(columns, self.vectors * lanes))

    def fits(self, hardware: Hardware) -> bool:
        if self.dot and self.dot not in hardware.dots:
            return False
        if hardware.is_cpu:
            product = bool(self.dot and not self.dot.is_fused)
            return (self.height + 1) * self.vectors + product < hardware.registers
        return self.vectors == 1 and self.height in (1, 4)


@dataclass(frozen=True)
class LocalTile:
    """For GPUs: `side` by `side` work-items, each with `down` by `across` blocks of 4x4 results.

    They share slices of both operands, `depth` deep, through local memory.
    """

    side: int
    down: int
    across: int
    depth: int
    accumulator: str = "float32"

    def __str__(self) -> str:
        return f"local {self.rows}x{self.columns}x{self.depth} in {self.items}"

    @property
    def items(self) -> int:
        return self.side**2

    @property
    def results(self) -> int:
        return 4 * self.down * self.across

    @property
    def rows(self) -> int:
        return 4 * self.side * self.down

    @property
    def columns(self) -> int:
        return 4 * self.side * self.across

    def fits(self, hardware: Hardware) -> bool:
        local_bytes = 4 * self.depth * (self.rows + self.columns + 8)
        is_small_enough = self.items <= hardware.group and local_bytes <= hardware.local_bytes
        return is_small_enough and not hardware.is_cpu


@dataclass(frozen=True)
class AmxTile:
    """Two by two of AMX's registers. A step takes 64 bytes of the depth."""

    rows: ClassVar[int] = 32
    columns: ClassVar[int] = 32
    results: ClassVar[int] = 64  # in vectors

    dot: Dot

    def __str__(self) -> str:
        return f"tiles {self.rows}x{self.columns} {self.dot}"

    @property
    def accumulator(self) -> str:
        return self.dot.accumulator

    @staticmethod
    def cycles(steps: int) -> int:
        return steps * _AMX_STEP_CYCLES + _AMX_TILE_CYCLES

    def fits(self, hardware: Hardware) -> bool:
        return self.dot in hardware.dots


Tile = RegisterTile | LocalTile | AmxTile

MICROKERNELS: tuple[Tile, ...] = (
    LocalTile(16, 2, 2, 16),
    LocalTile(16, 2, 1, 16),
    LocalTile(16, 1, 1, 16),
    LocalTile(8, 2, 2, 8),
    LocalTile(8, 1, 1, 16),
    LocalTile(4, 1, 1, 8),
    *map(AmxTile, AMX_DOTS),
    *(
        RegisterTile(height, vectors, accumulator, dot)
        for accumulator, dot in (
            *((d.accumulator, d) for d in DOTS),
            ("float32", None),
            ("int32", None),
        )
        for vectors in range(1, _MAX_VECTORS + 1)
        for height in range(1, _MAX_HEIGHT + 1)
    ),
)


def microkernels(hardware: Hardware) -> list[Tile]:
    """Those within the device's limits."""
    return [tile for tile in MICROKERNELS if tile.fits(hardware)]


@dataclass(frozen=True)
class Rows:
    """For a kernel of its own kind: how many rows one task takes together."""

    results: int

    def __str__(self) -> str:
        return f"{self.results} rows"


@dataclass(frozen=True)
class Variant:
    """With several `splits`, parts of the depth are summed side by side, and then added up."""

    tile: Tile | Rows
    splits: int = 1

    def __str__(self) -> str:
        return f"{self.tile}, split in {self.splits}" if self.splits > 1 else str(self.tile)


@functools.lru_cache(1024)
def _ranked(
    tiles: tuple[RegisterTile, ...], rows: int | None, columns: int, lanes: int
) -> list[RegisterTile]:
    def per_row(tile: RegisterTile) -> float:
        return tile.count(1, columns, lanes) * tile.cycles / tile.height

    def cycles(tile: RegisterTile) -> float:
        if rows is None:
            return per_row(tile)
        # A small gain is not worth a kernel of another height, which takes time to compile.
        return tile.count(rows, columns, lanes) * tile.cycles * (1 - tile.height / 100)

    # The widest panels serve only the few columns that they fit exactly.
    usual = [t for t in tiles if t.vectors < _MAX_VECTORS or ceil_div(columns, lanes) in (5, 10)]
    vectors = min(usual or tiles, key=per_row).vectors
    return sorted(tiles, key=lambda tile: (tile.vectors != vectors, cycles(tile)))


def ranked(
    tiles: Sequence[Tile],
    rows: int | None,
    columns: int,
    lanes: int,
    accumulator: str = "float32",
    dot: Dot | None = None,
) -> list[RegisterTile]:
    """For a CPU, the best first. `rows` is None for many.

    The width of the best depends on the columns alone, so one packing serves any number of rows.
    """
    registers = (tile for tile in tiles if isinstance(tile, RegisterTile))
    suited = (tile for tile in registers if (tile.accumulator, tile.dot) == (accumulator, dot))
    return _ranked(tuple(suited), rows, max(columns, 1), lanes)
