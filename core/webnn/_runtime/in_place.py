"""The calls of a graph in which its caches grow in place, one after another."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from operator import add, sub
from typing import NamedTuple

from webnn._protocol.subgraph import ROOM
from webnn._runtime.free_program import FreeProgram, NotInPlace, Shapes
from webnn._runtime.graph import Graph
from webnn._runtime.growth import GrowingCache
from webnn._runtime.host_program import HostCall, HostProgram
from webnn._runtime.ports import Ports
from webnn._runtime.program import Program
from webnn._runtime.recent import Recent
from webnn._system.errors import ValidationError
from webnn._types import Array
from webnn._types.binding import dimensions_of

_STEPS_AHEAD = 16


class Sized(NamedTuple):
    """A call's checked sizes. `length` is that of its longest cache."""

    sizes: dict[str, int]
    ports: Ports
    length: int


def _growing_caches(graph: Graph, carried: Collection[str]) -> list[GrowingCache]:
    program, names = graph._context._program_of(graph), [*graph._inputs, *graph._outputs]
    if isinstance(program, Program):
        return []
    caches = [GrowingCache(names[i], names[o], axis) for i, o, axis in program.growths]
    known = dimensions_of(graph._inputs)
    hidden = {*carried, *(each.input for each in caches)}
    if graph._appending and not graph._appending.is_known_ahead(hidden, known):
        return []
    return caches


class InPlaceCalls:
    """Its methods raise `NotInPlace` for a call that has to copy its caches.

    A large model's kernels push the interpreter out of the CPU's caches, which makes preparing one
    step several times slower. So once the sizes change steadily, many steps are prepared together.
    """

    def __init__(self, graph: Graph, carried: Collection[str] = ()) -> None:
        """`carried` names further inputs whose values the host does not have at hand."""
        self._graph, self.caches = graph, _growing_caches(graph, carried)
        self._foreseen = Recent[Sized](2 * _STEPS_AHEAD)
        self._last: list[int] = []
        self._change: list[int] = []
        self._farthest: Sized | None = None

    def _program(self) -> FreeProgram | HostProgram:
        program = self._graph._context._program_of(self._graph)
        assert not isinstance(program, Program)
        return program

    def _sized(self, sizes: dict[str, int], ports: Ports) -> Sized:
        length = max([ports.outputs[output].shape[axis] for _, output, axis in self.caches])
        return Sized(sizes, ports, length)

    def sized(self, shapes: Shapes) -> Sized:
        if sized := self._foreseen.get(shapes):
            return sized
        if (alike := self._graph._alike) and not alike.hold(shapes):
            raise NotInPlace
        self._farthest = None
        return self._sized(*self._program().sizing(shapes))

    def require_appending(
        self, inputs: Mapping[str, Array], sized: Sized, *, overwrites: bool = False
    ) -> None:
        """The call may not change rows that the caches have already, except with `overwrites`."""
        appending = self._graph._appending
        if appending is None or (overwrites and appending.may_overwrite):
            return
        if not appending.holds(inputs, sized.sizes, self._graph._linker):
            raise NotInPlace

    def program(self, sized: Sized, room: int) -> Program | HostCall:
        if not room:
            raise NotInPlace
        program, now = self._program(), list(sized.sizes.values())
        change = list(map(sub, now, self._last))
        is_steady = change == self._change and any(change) and min(change) >= 0
        self._last, self._change = now, change
        if is_steady and (self._farthest is None or self._farthest is sized):
            with suppress(ValidationError):  # the model may end before those sizes
                self._foresee(sized, change, room)
        return program.in_place(sized.sizes | {ROOM: room}, sized.ports)

    def _foresee(self, sized: Sized, change: list[int], room: int) -> None:
        program, appending = self._program(), self._graph._appending
        for _ in range(_STEPS_AHEAD):
            sizes = dict(zip(sized.sizes, map(add, sized.sizes.values(), change)))
            program.sizing.conditions.require(sizes)
            sized = self._sized(sizes, program.sizing.ports(sizes))
            if sized.length > room:
                break
            shapes = tuple([each.shape for each in sized.ports.inputs.values()])
            program.foresee(sizes | {ROOM: room}, sized.ports)
            if appending:
                appending.foresee(sizes)
            self._farthest = self._foreseen.put(shapes, sized)
