"""A model with nodes for the host, and the program for the shapes of each call."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from webnn._model import Model
from webnn._protocol.backend import Buffer, KernelTime
from webnn._protocol.subgraph import ROOM, Growth
from webnn._runtime.free_program import Shapes
from webnn._runtime.ports import Ports
from webnn._runtime.program import port_growths
from webnn._runtime.recent import Recent
from webnn._runtime.routine import Linker, Routine
from webnn._runtime.sizing import Sizing
from webnn._runtime.steps import DeviceStep, Sizes, Slots
from webnn._types import Array
from webnn._types.binding import dimensions_of
from webnn._types.dim import names_in


class _Wiring:
    """How a call's tensors meet the routine's slots.

    A device writes straight into an output where it can. Every other output is copied.
    """

    def __init__(self, routine: Routine, model: Model, known: Mapping[str, object]) -> None:
        self.routine = routine
        on_device = [step for step in routine.steps if isinstance(step, DeviceStep)]
        written = {slot for step in on_device for slot in step.outputs}
        others = (step for step in routine.steps if not isinstance(step, DeviceStep))
        self.on_host = {slot for step in others for slot in step.inputs}
        self.direct: list[tuple[int, int]] = []  # the slot, and the place among a call's tensors
        self.copied: list[tuple[int, int]] = []
        self.late: list[tuple[str, int, bool]] = []  # the name, the slot, and whether it is fresh
        places = {name: place for place, name in enumerate(known, len(model.inputs))}
        for name, slot in zip(model.outputs, routine.outputs):
            is_fresh = slot in written
            written.discard(slot)
            if name in places:
                (self.direct if is_fresh else self.copied).append((slot, places[name]))
            else:
                self.late.append((name, slot, is_fresh))
            if not is_fresh:
                self.on_host.add(slot)
        self.growths = self._growths(on_device, len(model.inputs))

    def _growths(self, steps: list[DeviceStep], inputs: int) -> list[Growth]:
        """Of the stages in which all caches are the call's own tensors, and private to them."""
        growths, places = [], dict(self.direct)
        for step in steps:
            if not step.growths:
                continue
            found = port_growths([(step, step.growths)], self.routine.steps, sys.maxsize)
            slots = {slot for each in found for slot in each[:2]}
            are_ports = all(each.input < inputs and each.output in places for each in found)
            if found and are_ports and slots.isdisjoint(self.on_host):
                step.take_room()
                growths += [each._replace(output=places[each.output]) for each in found]
        return growths


class HostCall:
    """As a `Program`, but `run` returns the outputs whose size depends on the data."""

    def __init__(self, wiring: _Wiring, ports: Ports, sizes: Sizes) -> None:
        self._wiring, self._sizes = wiring, {ROOM: 0} | sizes
        self._inputs = list(ports.inputs.values())
        self._descriptors = [*self._inputs, *ports.outputs.values()]

    def _slots(self, tensors: list[Any]) -> Slots:
        wiring = self._wiring
        slots = wiring.routine.slots_for(tensors[: len(self._inputs)])
        for slot, place in wiring.direct:
            slots[slot] = tensors[place]
        return slots

    def run(self, tensors: list[Any]) -> dict[str, Array] | None:
        if set(map(type, tensors)) != {np.ndarray}:
            return self._run_on_buffers(tensors)
        return self._run(tensors)

    def _run(self, tensors: list[Any]) -> dict[str, Array] | None:
        wiring, slots = self._wiring, self._slots(tensors)
        wiring.routine.run(slots, self._sizes.copy())
        for slot, place in wiring.copied:
            tensors[place][...] = slots[slot]
        if not wiring.late:
            return None
        return {n: slots[slot] if fresh else slots[slot].copy() for n, slot, fresh in wiring.late}

    def _run_on_buffers(self, tensors: list[Any]) -> dict[str, Array] | None:
        """The buffers that the host reads or writes go through arrays."""
        wiring, count = self._wiring, len(self._inputs)
        places = [slot for slot in wiring.on_host if slot < count]
        places += [place for slot, place in wiring.direct if slot in wiring.on_host]
        places += [place for _, place in wiring.copied]
        places = [place for place in places if isinstance(tensors[place], Buffer)]
        staged = list(tensors)
        for place in places:
            descriptor = self._descriptors[place]
            staged[place] = np.empty(descriptor.shape, descriptor.dtype)
            if place < count:
                tensors[place].read(staged[place])
        late = self._run(staged)
        for place in places:
            if place >= count:
                tensors[place].write(staged[place])
        return late

    def profile(self, arrays: list[Any]) -> list[KernelTime]:
        routine = self._wiring.routine
        return routine.profile(routine.slots_for(arrays), self._sizes.copy())


class HostProgram:
    def __init__(self, model: Model, linker: Linker) -> None:
        names = dimensions_of(model.inputs)
        with linker.report.assembling(linker.primary):
            routine = Routine(model, names, linker)
        told = set(names)
        known = {n: x for n, x in model.outputs.items() if told.issuperset(names_in(x.shape))}
        self.sizing = Sizing(model.inputs, known, routine.conditions)
        self.programs = routine.programs
        self._wiring = _Wiring(routine, model, known)
        self.growths = self._wiring.growths
        self._calls = Recent[tuple[Ports, HostCall]]()
        self.recent = self._calls.get

    def at(self, shapes: Shapes) -> tuple[Ports, HostCall]:
        """Raises `ValidationError` for shapes at which the model is not valid."""
        sizes, ports = self.sizing(shapes)
        return self._calls.put(shapes, (ports, HostCall(self._wiring, ports, sizes)))

    def in_place(self, sizes: Sizes, ports: Ports) -> HostCall:
        """For checked sizes that include `ROOM`."""
        return HostCall(self._wiring, ports, sizes)

    def foresee(self, sizes: Sizes, ports: Ports) -> None:
        """Prepare a likely call of `in_place`."""
        self._wiring.routine.foresee(sizes)
