"""The loop over the steps of an LSTM or a GRU.

A task takes a few rows of the batch through all steps, with their states in its own memory. On a
GPU, the work-items of the group share out the hidden units.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from webnn._types.dim import Dim, ceil_div
from webnn.compiler.kernels.base import GPU_GROUP, Kernel, Launch, Planner, is_at_most
from webnn.compiler.language import (
    Code,
    Cursor,
    Int,
    Lanes,
    Register,
    Variable,
    fma,
    minimum,
    select,
)
from webnn.compiler.language.elementwise import ELEMENTWISE
from webnn.compiler.packing import last_axis_in_panels
from webnn.compiler.scheduling.recurrence import Recurrence
from webnn.compiler.scheduling.steps import Map
from webnn.compiler.scheduling.views import Sizes, View


class _Rows:
    """One task's code. `hidden` is read by all units, so a step writes `following` first."""

    def __init__(self, code: Code, kernel: RecurrentKernel, item: Int) -> None:
        self._code, self._kernel, self._step = code, kernel, kernel.step
        self._side, block = code.unravel(item, kernel.items)
        _, _, batch, _, self._units = kernel.step.projected.shape
        self._rows = [minimum(block * kernel.rows + r, batch - 1) for r in range(kernel.rows)]
        shape = (kernel.rows, ceil_div(self._units, kernel.lanes) * kernel.lanes)
        self._hidden, self._following, self._cell = (
            Cursor.in_array(code, "float32", shape, "local") for _ in range(3)
        )
        self._activations = [ELEMENTWISE[name].function for name in kernel.step.activations]

    def _pieces(self) -> Iterator[tuple[Int, Lanes]]:
        """This work-item's vectors of units. The others' results can be read afterwards."""
        code, lanes = self._code, self._kernel.lanes
        first = 0 if code.is_cpu else code.identifier("member")
        for number in code.loop(ceil_div(self._units, lanes), first, code.group):
            yield from code.piece(number, self._units, lanes)
        code.barrier()

    def _read(self, view: View | None, lanes: Lanes, *place: Int) -> Register:
        if view is None:
            return self._code.literal(0, "float32", lanes.width)
        return Cursor.of(self._code, view).at(*place).load(lanes).broadcast(lanes.width)

    def _recurrent_sums(
        self, state: Cursor, gates: str, start: Int, lanes: Lanes
    ) -> list[dict[str, Register]]:
        """For each row, its state times these gates' weights, plus their bias."""
        code, step = self._code, self._step
        numbers = [step.gates.index(gate) for gate in gates]
        biases = [self._read(step.bias, lanes, self._side, n, start) for n in numbers]
        sums = [[Variable(bias) for bias in biases] for _ in self._rows]
        panel = Cursor.of(code, step.weights).at(self._side, start // self._kernel.lanes)
        for k in code.loop(self._units):
            vectors = [panel.at(0, 0, k, n).load(lanes.width) for n in numbers]
            for r, totals in enumerate(sums):
                x = state.at(r).moved(k).load()
                for total, vector in zip(totals, vectors):
                    total.value = fma(x, vector, total.value)
        return [{gate: total.value for gate, total in zip(gates, totals)} for totals in sums]

    def _projected(self, time: Int, r: int, gate: str, start: Int, lanes: Lanes) -> Register:
        place = time, self._side, self._rows[r], self._step.gates.index(gate), start
        return self._read(self._step.projected, lanes, *place)

    def _lstm_step(self, time: Int) -> None:
        gate, candidate, squash = self._activations
        for start, lanes in self._pieces():
            for r, sums in enumerate(self._recurrent_sums(self._hidden, "iofg", start, lanes)):
                x = {
                    g: total + self._projected(time, r, g, start, lanes)
                    for g, total in sums.items()
                }
                cell = self._cell.at(r, start).load(lanes.width)
                if self._step.peepholes:
                    for number, name in enumerate("iof"):
                        weight = self._read(self._step.peepholes, lanes, self._side, number, start)
                        x[name] = fma(cell, weight, x[name])
                cell = gate(x["f"]) * cell + gate(x["i"]) * candidate(x["g"])
                self._cell.at(r, start).store(cell)
                self._following.at(r, start).store(gate(x["o"]) * squash(cell))

    def _gru_step(self, time: Int) -> None:
        """Without `resets_after`, the reset state is multiplied in a second pass."""
        (gate, candidate), resets_after = self._activations, self._step.resets_after

        def finish(r: int, start: Int, lanes: Lanes, update: Register, carried: Register) -> None:
            new = candidate(self._projected(time, r, "n", start, lanes) + carried)
            old = self._hidden.at(r, start).load(lanes.width)
            self._following.at(r, start).store(update * old + (1 - update) * new)

        for start, lanes in self._pieces():
            gates = "zrn" if resets_after else "zr"
            for r, sums in enumerate(self._recurrent_sums(self._hidden, gates, start, lanes)):
                update, reset = (
                    gate(sums[g] + self._projected(time, r, g, start, lanes)) for g in "zr"
                )
                if resets_after:
                    finish(r, start, lanes, update, reset * sums["n"])
                else:
                    self._following.at(r, start).store(update)
                    self._cell.at(r, start).store(
                        reset * self._hidden.at(r, start).load(lanes.width)
                    )
        if resets_after:
            return
        for start, lanes in self._pieces():
            for r, sums in enumerate(self._recurrent_sums(self._cell, "n", start, lanes)):
                finish(r, start, lanes, self._following.at(r, start).load(lanes.width), sums["n"])

    def _units_of_rows(self) -> Iterator[tuple[int, tuple[Int, Int, Int], Lanes]]:
        for start, lanes in self._pieces():
            yield from ((r, (self._side, row, start), lanes) for r, row in enumerate(self._rows))

    def emit(self) -> None:
        code, step, states = self._code, self._step, (self._hidden, self._cell)
        for r, place, lanes in self._units_of_rows():
            for state, initial in zip(states, step.initial):
                state.at(r, place[-1]).store(self._read(initial, lanes, *place))
        is_backward = (
            code.less(0, self._side) if step.direction == "both" else step.direction == "backward"
        )
        for count in code.loop(steps := step.projected.shape[0]):
            time = select(is_backward, steps - 1 - count, count)
            if len(step.final) == 2:
                self._lstm_step(time)
            else:
                self._gru_step(time)
            for r, place, lanes in self._units_of_rows():
                hidden = self._hidden.at(r, place[-1])
                x = self._following.at(r, place[-1]).load(lanes.width)
                hidden.store(x)
                if step.history:
                    Cursor.of(code, step.history, writes=True).at(time, *place).store(x, lanes)
        for r, place, lanes in self._units_of_rows():
            for state, final in zip(states, step.final):
                x = state.at(r, place[-1]).load(lanes.width)
                Cursor.of(code, final, writes=True).at(*place).store(x, lanes)


@dataclass(frozen=True)
class RecurrentKernel(Kernel):
    """`step.weights` is [direction, panel, hidden of the step before, gate, lane]."""

    step: Recurrence
    rows: int
    lanes: int

    @property
    def items(self) -> Sizes:
        _, directions, batch, *_ = self.step.projected.shape
        return directions, ceil_div(batch, self.rows)

    def emit(self, code: Code) -> None:
        for item in code.share(math.prod(self.items)) if code.is_cpu else [code.identifier("task")]:
            _Rows(code, self, item).emit()


def _launch(step: Recurrence, rows: int, planner: Planner) -> Launch:
    hardware, units = planner.hardware, step.projected.shape[-1]
    kernel = RecurrentKernel(step, rows, hardware.lanes)
    tasks, work = math.prod(kernel.items), step.projected.size * units
    title, cycles = ("recurrence", step.projected.shape), work // hardware.lanes
    if hardware.is_cpu:
        return planner.launch(kernel, tasks, cycles, title, tasks=tasks, flops=2 * work)
    group = min(hardware.group, GPU_GROUP, ceil_div(units, hardware.lanes))
    return Launch(kernel, tasks, group, cycles, title, 2 * work)


def plan(step: Recurrence, planner: Planner) -> list[Map | Launch]:
    """A free batch gets a kernel for a single row too."""
    hardware, batch = planner.hardware, step.projected.shape[2]
    copies, weights = last_axis_in_panels(step.weights, hardware.lanes, planner.weights)
    step = replace(step, weights=weights)
    rows = hardware.registers // 8 if hardware.is_cpu else 1  # four gates each, in half of them
    if not isinstance(batch, Dim):
        return [*copies, _launch(step, min(rows, batch), planner)]
    is_one = is_at_most(batch, 1) if rows > 1 else 1
    choices = (1, is_one), (rows, 1 - is_one)
    return [*copies, *(_launch(step, each, planner).only_if(taken) for each, taken in choices)]
