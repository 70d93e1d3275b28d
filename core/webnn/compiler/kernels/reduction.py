"""Reductions and normalizations: kernels that pass over lines of elements, once or more.

Vectors run along the source's memory: within one line, or across neighbouring ones. On a GPU a team
of work-items shares a line, and joins its totals in local memory.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import prod

from webnn._types import value_range
from webnn._types.dim import Dim, Size, bounds, ceil_div, known_divisor
from webnn.compiler.kernels.base import Kernel, Launch, Planner
from webnn.compiler.language import (
    Code,
    Cursor,
    EpilogueCursor,
    Int,
    Lanes,
    Register,
    Sums,
    Variable,
    functions,
    maximum,
    minimum,
    select,
)
from webnn.compiler.language.conversions import register_type
from webnn.compiler.language.elementwise import cost
from webnn.compiler.language.sums import SUM_BLOCK
from webnn.compiler.scheduling.epilogue import Epilogue
from webnn.compiler.scheduling.spaces import arranged, transformed
from webnn.compiler.scheduling.steps import Normalization, Reduction, reduced_axes_last
from webnn.compiler.scheduling.titles import title
from webnn.compiler.scheduling.views import Sizes, View

_CHAINS = 4  # registers of totals, which hide the latency of an addition
_BUSY_ITEMS = 1024  # for each compute unit of a GPU
_LOCAL_BYTES = 48  # for each work-item: three totals of four floats, or four longs
_SPLIT_FROM = 1 << 14  # elements in the shortest part of a line that is reduced in two stages
_CPU_PARTS = 16  # whatever the number of threads, so that the result does not depend on it

Place = tuple[Int, ...]
Combine = Callable[[Register, Register], Register]
Summand = Callable[[Place, Lanes, Register], Register]


def _itself(place: Place, lanes: Lanes, x: Register) -> Register:
    return x


@dataclass(frozen=True)
class _Team:
    """`size` work-items, `stride` apart in their group. `is_live` is false past the last line."""

    size: int = 1
    member: Int = 0
    stride: int = 1
    is_live: Register | bool = True


@dataclass(frozen=True)
class _Line:
    """The elements that make one result, or with `across` a vector of results side by side.

    The cursors' axes from `axis` on have `shape`, and then comes that of `across`.
    """

    code: Code
    source: Cursor
    epilogue: EpilogueCursor
    axis: int
    shape: Sizes
    lanes: int
    across: Lanes | None
    team: _Team

    @property
    def type(self) -> str:
        return register_type(self.source.data_type)

    @property
    def count(self) -> Register:
        return self.code.index(prod(self.shape)).to("float32")

    def _steps(self, chains: int) -> Iterator[list[tuple[Place, Lanes]]]:
        """The vectors of this work-item, up to `chains` at a time."""
        code, (*outer, size), lanes = self.code, self.shape, self.across or Lanes(self.lanes)
        distance = 1 if self.across else self.lanes
        if not code.is_cpu:
            shape = (*outer, size // distance)
            for index in code.loop(prod(shape), self.team.member, self.team.size):
                *place, last = code.unravel(index, shape)
                yield [((*place, last * distance), lanes)]
            return
        chained = size - size % (chains * distance) if chains > 1 else 0
        for row in code.nest(outer):
            for start in code.loop(chained, 0, chains * distance):
                yield [((*row, start + chain * distance), lanes) for chain in range(chains)]
            for start, tail in code.chunks(size, distance, chained) if chained != size else ():
                yield [((*row, start), self.across or tail)]

    def _totals(
        self, totals: Sequence[tuple[list[Variable], Summand]], combine: Combine, neutral: float
    ) -> Iterator[None]:
        """One pass, which adds each summand to its chains of totals."""
        for step in self._steps(len(totals[0][0])):
            for chain, (place, lanes) in enumerate(step):
                element = self.source.at(*place, axis=self.axis).load(lanes)
                for chains, summand in totals:
                    x = summand(place, lanes, element)
                    if not self.across:
                        x = self.code.masked(x, lanes, self.lanes, neutral)
                    chains[chain].value = combine(chains[chain].value, x)
            yield

    def _chains(self, most: int) -> int:
        is_long = bounds(self.shape[-1])[1] >= 2 * most * (1 if self.across else self.lanes)
        return most if self.code.is_cpu and is_long else 1

    def _joined(self, totals: list[Register], combine: Combine) -> Register:
        code, team, total = self.code, self.team, reduce(combine, totals)
        total = total if self.across else total.folded(combine)
        if team.size == 1:
            return total
        # An array for each total: PoCL 7.1 may read a total again later instead of keeping it.
        shared = Cursor.in_array(code, total.type, (code.group, total.lanes), "local")
        own = shared.at(code.identifier("member"))
        own.store(total)
        code.barrier()
        for level in code.loop(team.size.bit_length() - 1):
            gap = code.index(team.size // 2) >> level
            with code.when(gap > team.member):
                own.store(
                    combine(own.load(total.lanes), own.at(gap * team.stride).load(total.lanes))
                )
            code.barrier()
        return own.at(team.member * -team.stride).load(total.lanes)

    def fold(self, combine: Combine, neutral: float, summand: Summand = _itself) -> Register:
        start = self.code.literal(
            neutral, self.type, self.across.width if self.across else self.lanes
        )
        totals = [Variable(start) for _ in range(self._chains(_CHAINS))]
        for _ in self._totals([(totals, summand)], combine, neutral):
            pass
        return self._joined([each.value for each in totals], combine)

    def sum(self, summand: Summand = _itself, chains: int = _CHAINS) -> Register:
        if self.type != "float32":
            return self.fold(operator.add, 0, summand)
        return self.sums([summand], chains)[0]

    def sums(self, summands: Sequence[Summand], chains: int) -> list[Register]:
        """Of floats, in one pass."""
        chains, width = self._chains(chains), self.across.width if self.across else self.lanes
        per_step = chains * self.team.size * (1 if self.across else self.lanes)
        steps = prod(self.shape[:-1]) * ceil_div(self.shape[-1], per_step)
        block, count = SUM_BLOCK if bounds(steps)[1] > SUM_BLOCK else None, len(summands)
        sums = Sums(self.code, chains * count, width, block)
        totals = [(sums.parts[n::count], summand) for n, summand in enumerate(summands)]
        for _ in self._totals(totals, operator.add, 0):
            sums.count_additions(1)
        results = sums.results()
        return [self._joined(results[n::count], operator.add) for n in range(count)]

    def store_each(self, result: Summand) -> None:
        with self.code.when(self.team.is_live):
            for ((place, lanes),) in self._steps(1):
                x = self.source.at(*place, axis=self.axis).load(lanes)
                self.epilogue.at(*place, axis=self.axis).store(result(place, lanes, x), lanes)


def _reduce(line: _Line, kind: str) -> None:
    lowest, highest = value_range(line.source.data_type)
    folds = {"max": (maximum, lowest), "min": (minimum, highest), "product": (operator.mul, 1)}
    if kind in folds:
        total = line.fold(*folds[kind])
    elif kind in ("l2", "sum_square"):
        total = line.sum(lambda _, __, x: x * x)
    else:
        total = line.sum(lambda _, __, x: abs(x) if kind == "l1" else x)
    if kind == "l2":
        total = functions.sqrt(total)
    elif kind == "mean":
        total = total / line.count
    with line.code.when(line.code.all(line.team.is_live, line.code.less(line.team.member, 1))):
        line.epilogue.store(total, line.across or Lanes(1))


def _softmax(line: _Line) -> None:
    peak = line.fold(lambda a, b: select(a < b, b, a), -math.inf)  # the sum will keep a NaN
    output = line.epilogue.output
    keeps = output.data_type == "float32" and line.team.size == 1  # the weights, meanwhile

    def weight(place: Place, lanes: Lanes, x: Register) -> Register:
        result = functions.decay(x - peak)
        if keeps:
            output.at(*place, axis=line.axis).store(result, lanes)
        return result

    def kept(place: Place, lanes: Lanes, x: Register) -> Register:
        return output.at(*place, axis=line.axis).load(lanes) if keeps else weight(place, lanes, x)

    scale = 1 / line.sum(weight, chains=1)
    line.store_each(lambda place, lanes, x: kept(place, lanes, x) * scale)


def _standardize(line: _Line, epsilon: float) -> None:
    first = line.source.load(line.across or 1)  # measured from it, a flat line is exactly 0
    mean = first + line.sum(lambda _, __, x: x - first) / line.count
    # The second pass also finds what the mean rounded away.
    moments = [lambda _, __, x: x - mean, lambda _, __, x: (x - mean) * (x - mean)]
    rest, squares = (total / line.count for total in line.sums(moments, _CHAINS))
    scale = 1 / functions.sqrt(maximum(squares - rest * rest, 0) + epsilon)
    line.store_each(lambda _, __, x: (x - mean - rest) * scale)


def _root_mean_square(line: _Line, epsilon: float) -> None:
    scale = 1 / functions.sqrt(line.sum(lambda _, __, x: x * x) / line.count + epsilon)
    line.store_each(lambda _, __, x: x * scale)


@dataclass(frozen=True)
class ReductionKernel(Kernel):
    """The axes are `kept` ones, `reduced` ones, and if it `is_across` one more that is kept."""

    step: Reduction | Normalization
    kept: int
    reduced: int
    is_across: bool
    lanes: int
    team: int

    @property
    def items(self) -> Sizes:
        shape = self.step.source.shape
        return (*shape[: self.kept], ceil_div(shape[-1], self.lanes) if self.is_across else 1)

    def _assigned(self, code: Code) -> Iterator[tuple[Int, _Team]]:
        count = prod(self.items)
        if self.team == 1:
            yield from ((item, _Team()) for item in code.share(count))
            return
        teams, own = code.group // self.team, code.identifier("member")
        if self.is_across:
            member, number = code.unravel(own, (self.team, teams))
        else:
            number, member = code.unravel(own, (teams, self.team))
        item = code.identifier("task") * teams + number
        team = _Team(self.team, member, teams if self.is_across else 1, code.less(item, count))
        yield minimum(item, count - 1), team

    def emit(self, code: Code) -> None:
        step, shape = self.step, self.step.source.shape
        reduced = shape[self.kept : self.kept + self.reduced]
        for item, team in self._assigned(code):
            *place, piece = code.unravel(item, self.items)
            pieces = code.piece(piece, shape[-1], self.lanes) if self.is_across else [(0, None)]
            for start, across in pieces:
                source = Cursor.of(code, step.source).at(*place).at(start, axis=-1)
                epilogue = EpilogueCursor.of(code, step.epilogue).at(*place).at(start, axis=-1)
                line = _Line(code, source, epilogue, self.kept, reduced, self.lanes, across, team)
                if isinstance(step, Reduction):
                    _reduce(line, step.kind)
                elif step.kind == "softmax":
                    _softmax(line)
                elif step.kind == "standardize":
                    _standardize(line, step.epsilon)
                else:
                    _root_mean_square(line, step.epsilon)


def _team_size(lines: int, steps: int, is_across: bool, planner: Planner) -> int:
    """Within a line, a team of 32 reads memory in sequence. More help where lines are few."""
    hardware = planner.hardware
    wanted = max(hardware.units * _BUSY_ITEMS // max(lines, 1), 1 if is_across else 32)
    most = min(wanted, steps // 2, hardware.group, hardware.local_bytes // _LOCAL_BYTES)
    return 1 << (max(most, 1).bit_length() - 1)


def _widened(lanes: int, size: int, outer: int, planner: Planner) -> int:
    """Neighbouring cache lines are read far faster together, as long as no thread goes idle."""
    hardware = planner.hardware
    while (
        lanes < hardware.lanes * hardware.interleave
        and size % (2 * lanes) == 0
        and outer * size // (2 * lanes) >= planner.usual_units
    ):
        lanes *= 2
    return lanes


def _launch(step: Reduction | Normalization, planner: Planner) -> Launch:
    step, kept, is_across = reduced_axes_last(step)
    rank, hardware = len(step.source.shape), planner.hardware
    ranks = [kept, rank - kept]
    if is_across:
        step, ranks = arranged(step, range(kept - 1), range(kept, rank), [kept - 1])
    size, lanes = step.source.shape[-1], hardware.lanes
    if not hardware.is_cpu:
        lanes = math.gcd(known_divisor(size), lanes)
    elif isinstance(size, int):
        lanes = min(Lanes.of(max(size, 1)).width, lanes)
        if is_across and isinstance(step, Normalization):
            lanes = _widened(
                lanes, size, planner.typical(prod(step.source.shape[: ranks[0]])), planner
            )
    kernel = ReductionKernel(step, ranks[0], ranks[1], is_across, lanes, 1)
    items: Size = prod(kernel.items)
    passes = 1
    if isinstance(step, Normalization):
        items, passes = Dim.min(items, step.source.size), 6 + cost(step.epilogue) // 4
    cycles = step.source.size * passes // 4
    if not hardware.is_cpu:
        lines = planner.typical(items)
        steps = planner.typical(step.source.size) // max(lines * lanes, 1)
        if (team := _team_size(lines, steps, is_across, planner)) > 1:
            teams = min(min(hardware.group, hardware.local_bytes // _LOCAL_BYTES) // team, lines)
            kernel = replace(kernel, team=team)
            return Launch(kernel, ceil_div(items, teams), teams * team, cycles, title(step))
    return planner.launch(kernel, items, cycles, title(step))


def _in_two_stages(step: Reduction, planner: Planner) -> list[Reduction]:
    """Where a few long lines would leave the device idle, their parts are reduced first."""
    step, kept, _ = reduced_axes_last(step)
    shape, hardware = step.source.shape, planner.hardware
    lines, length = (planner.typical(prod(each)) for each in (shape[:kept], shape[kept:]))
    wanted = _CPU_PARTS if hardware.is_cpu else 4 * hardware.units
    most = min(wanted // max(lines, 1), length // _SPLIT_FROM)
    parts = next((n for n in range(most, 1, -1) if known_divisor(shape[kept]) % n == 0), None)
    if parts is None:
        return [step]
    source = step.source.split(kept, parts, shape[kept] // parts)
    totals = View.temporary(source.shape[: kept + 1], register_type(source.data_type))
    partial = Epilogue.plain(totals.broadcast(source.shape, range(kept + 1)))
    epilogue = transformed(
        step.epilogue, lambda v: v.permuted(range(kept)).broadcast(totals.shape, range(kept))
    )
    joined = "sum" if step.kind in ("l1", "sum_square") else step.kind
    return [
        Reduction(step.kind, source, tuple(range(kept + 1, len(source.shape))), partial),
        Reduction(joined, totals, (kept,), epilogue),
    ]


def plan(step: Reduction | Normalization, planner: Planner) -> list[Launch]:
    if isinstance(step, Normalization):
        return [_launch(step, planner)]
    return [_launch(stage, planner) for stage in _in_two_stages(step, planner)]
