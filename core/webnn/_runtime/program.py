"""A model compiled into one executable per partition, and the running of them in order."""

from __future__ import annotations

import copy
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np

from webnn._model import Value
from webnn._placement import Placement, Target
from webnn._protocol.backend import Buffer, Executable, KernelTime
from webnn._protocol.subgraph import ROOM, Growth, Subgraph
from webnn._runtime.report import Report
from webnn._system.errors import Error, OperationError, describe
from webnn._system.process import (
    abandon,
    begin_call,
    end_call,
    fork_objection,
    inheritables,
    release,
)
from webnn._system.properties import cached_property
from webnn._types import Shape
from webnn._types.dim import substitution


class _Turns:
    """For an executable that is not reentrant. It has one lock for all sizes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        inheritables.add(self)

    def _after_fork(self) -> None:
        self._lock = threading.Lock()

    def run(self, executable: Executable, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        with self._lock:
            executable.run(inputs, outputs)


class Step:
    """One partition. Its tensors are numbered slots: the inputs, the outputs, then the rest."""

    def __init__(
        self,
        target: Target | None,
        executable: Executable,
        inputs: tuple[int, ...],
        outputs: tuple[int, ...],
        turns: _Turns | None,
    ) -> None:
        self.target, self.executable, self._turns = target, executable, turns
        self.inputs, self.outputs = inputs, outputs
        self.run: Callable[..., None] = partial(turns.run, executable) if turns else executable.run

    def at(self, sizes: Mapping[str, int]) -> Step:
        if not (self.target and self.target.opened.free_dimensions):
            return self
        return Step(self.target, self.executable.at(sizes), self.inputs, self.outputs, self._turns)


class _Wired(Protocol):
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


def port_growths(
    growing: Iterable[tuple[_Wired, Sequence[Growth]]], steps: Iterable[_Wired], ports: int
) -> list[Growth]:
    """Steps' growths by slot. They grow in place together, so there are none unless all can.

    A step that does not know of the spare room must not meet the buffer.
    """
    uses = Counter(slot for step in steps for slot in (*step.inputs, *step.outputs))
    found = [
        Growth(step.inputs[each.input], step.outputs[each.output], each.axis)
        for step, growths in growing
        for each in growths
    ]
    is_private = all(slot < ports and uses[slot] == 1 for each in found for slot in each[:2])
    return found if is_private else []


class Program:
    """It holds no node, so weights that a backend has repacked are not kept alive by it.

    `ports` are the inputs followed by the outputs, with None for one that is always empty.
    `growths` numbers both alike.
    """

    def __init__(
        self,
        ports: Sequence[Value | None],
        primary: Target,
        placement: Sequence[Placement],
        parts: Sequence[tuple[Target | None, Subgraph, Executable]],
        remark: str = "",
    ) -> None:
        self.placement = tuple(placement)
        origins = (executable.origin for _, _, executable in parts)
        self._origins = [text for text in (remark, *origins) if text]
        self._primary = primary
        bound = [value or Value((0,), "uint8") for value in ports]
        values = dict.fromkeys(bound + [value for _, part, _ in parts for value in part.outputs])
        slot = {value: index for index, value in enumerate(values)}
        self._declared = [(value.shape, value.dtype) for value in values]
        self._sizes: Mapping[str, int] = {}
        self._spare = [None] * (len(values) - len(bound))
        self.steps = [
            Step(
                target,
                executable,
                tuple(slot[value] for value in part.inputs),
                tuple(slot[value] for value in part.outputs),
                None if executable.reentrant else _Turns(),
            )
            for target, part, executable in parts
        ]
        growing = [
            (step, part.growths)
            for step, (target, part, _) in zip(self.steps, parts)
            if target and target.opened.grows_in_place
        ]
        self._has_room = any(growths for _, growths in growing)
        # A fallback's tensors are staged densely, so it cannot share a buffer with room.
        are_own = all(step.target is primary for step, growths in growing if growths)
        self.growths = port_growths(growing, self.steps, len(bound)) if are_own else []
        last = {slot: n for n, step in enumerate(self.steps) for slot in step.inputs}
        self._dying: list[list[int]] = [[] for _ in self.steps]
        for index in last.keys() - range(len(bound)):
            self._dying[last[index]].append(index)

    def __del__(self) -> None:
        """`weakref.finalize` calls nothing once exit has begun. A copy may share the steps."""
        held = [vars(self).pop("steps", [])]
        if any(step.target and fork_objection(step.target.device.backend) for step in held[0]):
            abandon(held)
        else:
            release(held)

    @property
    def programs(self) -> list[Program]:
        """As the programs that are made of others have."""
        return [self]

    def at(self, sizes: Mapping[str, int]) -> Program:
        """For a model with free dimensions, at sizes that have been checked."""
        sized, sizes = copy.copy(self), {ROOM: 0, **sizes} if self._has_room else sizes
        sized.steps, sized._sizes = [step.at(sizes) for step in self.steps], sizes
        return sized

    @cached_property
    def _layouts(self) -> list[tuple[Shape, np.dtype[Any]]]:
        resize = substitution(self._sizes.__getitem__)
        return [(tuple(map(resize, shape)), dtype) for shape, dtype in self._declared]

    def report_to(self, report: Report) -> None:
        report.origins = self._origins
        report.update(self._primary, self.placement, [step.target for step in self.steps])

    def run(self, tensors: list[Any]) -> None:
        """Run on the model's inputs followed by its outputs: arrays, or the device's buffers."""
        tensors = tensors + self._spare
        for step, dying in zip(self.steps, self._dying):
            call = begin_call()
            try:
                if self._spare or step.target is not self._primary:
                    self._run_staged(step, tensors)
                    for index in dying:
                        tensors[index] = None
                else:
                    step.run([tensors[i] for i in step.inputs], [tensors[i] for i in step.outputs])
            except Error:
                raise
            except Exception as error:
                where = step.target.device.id if step.target else "converting a tensor"
                raise OperationError(f"{where} failed: {describe(error)}") from error
            finally:
                end_call(call)

    def profile(self, arrays: list[Any]) -> list[KernelTime]:
        """As `run` on arrays, from one thread only, and give the time of each kernel."""
        arrays = arrays + [np.empty(*layout) for layout in self._layouts[len(arrays) :]]
        return [
            kernel
            for step in self.steps
            for kernel in step.executable.profile(
                [arrays[i] for i in step.inputs], [arrays[i] for i in step.outputs]
            )
        ]

    def _run_staged(self, step: Step, tensors: list[Any]) -> None:
        """Partitions exchange host arrays, and only the context's own device takes its buffers."""
        staged = {}
        for index in (*step.inputs, *step.outputs):
            tensor = tensors[index]
            if tensor is None:
                tensors[index] = np.empty(*self._layouts[index])
            elif isinstance(tensor, Buffer) and step.target is not self._primary:
                staged[index] = np.empty(*self._layouts[index])
                if index in step.inputs:
                    tensor.read(staged[index])
        step.run(
            *([staged.get(i, tensors[i]) for i in side] for side in (step.inputs, step.outputs))
        )
        for index in staged.keys() & step.outputs:
            tensors[index].write(staged[index])
