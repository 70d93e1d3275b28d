"""The steps of a routine, other than control flow: a device's stage, or a node on the host."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from webnn import ops
from webnn._model import Model, Node, Value, free_names
from webnn._placement import Target
from webnn._protocol.backend import KernelTime
from webnn._protocol.subgraph import ROOM, Growth
from webnn._reference import evaluate
from webnn._reference.host import draw
from webnn._reference.table import kernels
from webnn._runtime.compilation import Compilation
from webnn._runtime.free_program import FreeProgram
from webnn._runtime.ports import Ports
from webnn._runtime.program import Program
from webnn._runtime.recent import Recent
from webnn._runtime.report import Report
from webnn._runtime.sizing import Conditions
from webnn._system.errors import ValidationError
from webnn._system.fork_locks import between_forks
from webnn._system.process import begin_call, end_call
from webnn._types import Array, check_limits, numpy_type
from webnn._types.dim import substitution
from webnn._types.size_program import SizeProgram
from webnn.ops._guards import GUARDS

Slots: TypeAlias = list[Any]  # a routine's tensors, by number
Sizes: TypeAlias = dict[str, int]
SlotOf: TypeAlias = Callable[[Value | None], int]


class RoutineStep(ABC):
    """It reads and writes numbered slots. `dying` are those that no later step reads."""

    def __init__(
        self, inputs: Sequence[Value | None], outputs: Sequence[Value], slot_of: SlotOf
    ) -> None:
        self.inputs, self.outputs = tuple(map(slot_of, inputs)), tuple(map(slot_of, outputs))
        self.dying: list[int] = []

    @property
    def programs(self) -> list[Program]:
        """All that it has compiled so far."""
        return []

    @abstractmethod
    def run(self, slots: Slots, sizes: Sizes) -> None:
        """Fill its outputs' slots, and add the sizes that it finds."""

    @abstractmethod
    def profile(self, slots: Slots, sizes: Sizes) -> Sequence[KernelTime]: ...


class DeviceStep(RoutineStep):
    """An output is written in place if its slot holds a tensor already."""

    def __init__(
        self,
        model: Model,
        slot_of: SlotOf,
        primary: Target,
        prepare: Callable[[Model], Compilation],
        report: Report,
    ) -> None:
        super().__init__([*model.input_values.values()], [*model.output_values.values()], slot_of)
        self._names = free_names(model)
        self._free: FreeProgram | None = None
        if self._names:
            self._free = FreeProgram(model, primary, prepare, report)
        else:
            self._fixed = Ports(model.inputs, model.outputs), prepare(model).program()
            self._fixed[1].report_to(report)

    @property
    def conditions(self) -> Conditions:
        return self._free.sizing.conditions if self._free else Conditions(())

    @property
    def programs(self) -> list[Program]:
        return self._free.programs if self._free else [self._fixed[1]]

    @property
    def growths(self) -> list[Growth]:
        """By the numbers of its own inputs and outputs."""
        found = self._free.growths if self._free else []
        return [each._replace(output=each.output - len(self.inputs)) for each in found]

    def take_room(self) -> None:
        self._names.append(ROOM)

    def foresee(self, sizes: Sizes) -> None:
        if self._free and all(name in sizes for name in self._names):
            key = tuple([sizes[name] for name in self._names])
            self._free.foresee_at_sizes(key, dict(zip(self._names, key)))

    def _bound(self, slots: Slots, sizes: Sizes) -> tuple[Program, list[Any]]:
        if self._free is None:
            ports, program = self._fixed
        elif call := self._free.recent(key := tuple([sizes[name] for name in self._names])):
            ports, program = call
        else:
            thread = begin_call()
            try:
                ports, program = self._free.at_sizes(key, dict(zip(self._names, key)))
            finally:
                end_call(thread)
        tensors = [slots[slot] for slot in self.inputs]
        for slot, descriptor in zip(self.outputs, ports.outputs.values()):
            if slots[slot] is None:
                slots[slot] = np.empty(descriptor.shape, numpy_type(descriptor.data_type))
            tensors.append(slots[slot])
        return program, tensors

    def run(self, slots: Slots, sizes: Sizes) -> None:
        program, tensors = self._bound(slots, sizes)
        program.run(tensors)

    def profile(self, slots: Slots, sizes: Sizes) -> Sequence[KernelTime]:
        program, tensors = self._bound(slots, sizes)
        return program.profile(tensors)


class HostStep(RoutineStep):
    """One node. It keeps no weights alive: even constants come in slots."""

    def __init__(self, node: Node, slot_of: SlotOf) -> None:
        super().__init__(node.operands, node.outputs, slot_of)
        self._title = str(node)
        self._labels = (node.label,) if node.label else ()
        self._kernel_name = f"{node.operator.name} on the host"
        self._names = [name for name in node.names if name not in node.found_names]
        operator = node.operator
        axes = operator._found_axes(node) if isinstance(operator, ops.HostOperator) else {}
        self._found_axes = [(name, output, axis) for name, (output, axis) in axes.items()]

    @abstractmethod
    def _results(self, operands: list[Any], sizes: Sizes) -> Sequence[Array]: ...

    def run(self, slots: Slots, sizes: Sizes) -> None:
        try:
            results = self._results([slots[slot] for slot in self.inputs], sizes)
            for name, output, axis in self._found_axes:
                check_limits(results[output].shape, "its result", may_be_empty=True)
                sizes[name] = results[output].shape[axis]
        except ValidationError as error:
            raise ValidationError(f"{self._title}: {error}") from None
        for slot, result in zip(self.outputs, results):
            slots[slot] = result

    def profile(self, slots: Slots, sizes: Sizes) -> Sequence[KernelTime]:
        start = time.perf_counter()
        self.run(slots, sizes)
        return [KernelTime(self._kernel_name, time.perf_counter() - start, self._labels)]


class KernelStep(HostStep):
    """A node that the reference's kernel computes."""

    def __init__(self, node: Node, slot_of: SlotOf) -> None:
        super().__init__(node, slot_of)
        blanks = tuple(value and Value(value.shape, value.data_type) for value in node.operands)
        self._node, self._sized = replace(node, operands=blanks), Recent[Node]()
        self._read_names = node.found_names if node.operator is ops.read_sizes else ()
        self._check = kernels[node.operator].function if node.operator in GUARDS else None
        has_limit = node.operator is ops.check_indices and self._names
        self._limits = SizeProgram(node.options.sizes) if has_limit else None
        seed = node.options.get("seed") if node.operator is ops.random else None
        self._generator = None if seed is None else np.random.default_rng(seed)

    def _node_at(self, sizes: Sizes) -> Node:
        key = tuple([sizes[name] for name in self._names])
        if node := self._sized.get(key):
            return node
        resize = substitution(sizes.__getitem__)
        operands = [
            v and Value(tuple(map(resize, v.shape)), v.data_type) for v in self._node.operands
        ]
        options = self._node._resized_options(resize)
        return self._sized.put(key, self._node.operator._node(operands, options, self._node.label))

    def _results(self, operands: list[Any], sizes: Sizes) -> Sequence[Array]:
        if self._limits and _are_below(operands[0], min(self._limits(sizes))):
            return operands[:1]  # without making the node for these sizes, which is slow
        node = self._node_at(sizes) if self._names else self._node
        if self._check:
            return [self._check(node, *operands)]
        if self._generator:
            return [between_forks(draw, node, self._generator)]  # which holds the generator's lock
        results = evaluate(node, operands)
        if self._read_names:
            sizes.update(zip(self._read_names, results[0].tolist()))
        return results


def _are_below(indices: Array, limit: int) -> bool:
    if not indices.size:
        return True
    return bool(indices.item(indices.argmin()) >= 0 and indices.item(indices.argmax()) < limit)
