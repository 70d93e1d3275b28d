"""A linked graph: its buffers, and its kernels with their arguments."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import pyopencl as cl

from webnn import OperationError
from webnn.backend import Cache, Descriptor, Executable, KernelTime
from webnn.compiler import Caption, Plan, Size, SizeProgram, caption_of, element_bits
from webnn_opencl._driver import DeviceBuffer, KeptAfterFork, Queue, largest_group
from webnn_opencl._memory import Arena, uploaded
from webnn_opencl._program import program_source

_NO_SIZES: Mapping[str, int] = {}


@dataclass
class _Call:
    """One launch. `temporaries` gives a view's temporary by number, and its element's bytes."""

    kernel: Any
    group: int
    views: int
    parameters: int
    temporaries: dict[int, tuple[int, int]]
    uses_scratch: bool
    caption: Caption
    arguments: dict[int, object] = field(default_factory=dict)  # as they were last set

    def set(self, index: int, value: Any) -> None:
        if self.arguments.get(index) != value:
            self.arguments.pop(index, None)  # in case an interrupt comes between the next two
            self.kernel.set_arg(index, np.int32(value) if isinstance(value, int) else value)
            self.arguments[index] = value


class GroupTooLarge(OperationError):
    def __init__(self, most: int) -> None:
        super().__init__(f"the driver allows a kernel only {most} work-items in a group")
        self.most = most


class OpenClExecutable(Executable, KeptAfterFork):
    """The kernels keep the arguments of the last sizes that they ran at."""

    def __init__(self, queue: Queue, plan: Plan, cache: Cache) -> None:
        self._queue, self._arena = queue, Arena(queue)
        self._staging: dict[int, DeviceBuffer] = {}
        self._bound: dict[int, object] = {}
        self._port_arguments = defaultdict[int, list[tuple[Any, int]]](list)
        self._temporaries = len(plan.offsets)
        weights = sum(each.constant_bytes for each in plan.constants)
        is_fixed = isinstance(plan.arena_bytes, int)
        queue.require_room(weights + (plan.arena_bytes if is_fixed else 0), "the graph")
        constants = {each: uploaded(queue, each) for each in plan.constants}
        self._held = list(constants.values())
        source, uses_scratch = program_source(plan.kernels, queue.traits)
        numbers = {storage: number for number, storage in enumerate(plan.offsets)}
        # All that depends on a call's sizes, in the order in which `_prepare` reads it.
        sizes: list[Size] = [*plan.offsets.values(), *(each.nbytes for each in plan.offsets)]
        self._calls = []
        with queue.guarded("link the graph"):
            self._program = queue.program(source, cache) if source else None
            for each in plan.invocations:
                kernel, launch = cl.Kernel(self._program, f"kernel{each.number}"), each.launch
                if (
                    launch.group > 1
                    and (most := largest_group(kernel, queue.cl.device)) < launch.group
                ):
                    raise GroupTooLarge(most)
                temporaries = {}
                for index, storage in enumerate(view.storage for view in each.views):
                    if storage.port is not None:
                        self._port_arguments[storage.port].append((kernel, index))
                    elif storage.is_constant:
                        kernel.set_arg(index, constants[storage].memory)
                    else:
                        temporaries[index] = numbers[storage], element_bits(storage.data_type) // 8
                call = _Call(
                    kernel,
                    group=launch.group,
                    views=len(each.views),
                    parameters=len(each.parameters),
                    temporaries=temporaries,
                    uses_scratch=uses_scratch[each.number],
                    caption=caption_of(launch),
                )
                self._calls.append(call)
                sizes += launch.tasks, launch.cycles, launch.scratch_floats
                sizes += (*(view.element_offset for view in each.views), *each.parameters)
            self._formulas = SizeProgram(sizes)
            self._sizes: Mapping[str, int] | None = None
            if not self._formulas.names:
                self._prepare(_NO_SIZES)

    def _prepare(self, sizes: Mapping[str, int]) -> None:
        self._sizes = None  # in case an interrupt leaves it half done
        numbers = iter(self._formulas(sizes))
        offsets, lengths = (list(islice(numbers, self._temporaries)) for _ in range(2))
        places = self._arena.places(offsets, lengths)
        self._launches: list[tuple[Any, tuple[int], tuple[int]]] = []
        self._work, self._captions = list[int](), list[Caption]()
        for call in self._calls:
            tasks, cycles, scratch, *arguments = islice(numbers, 3 + call.views + call.parameters)
            if tasks <= 0:
                continue
            for index, (number, itemsize) in call.temporaries.items():
                buffer, start = places[number]
                call.set(index, buffer)
                arguments[index] += start // itemsize
            for index, value in enumerate(arguments, call.views):
                call.set(index, value)
            if call.uses_scratch:
                call.kernel.set_arg(call.views + len(arguments), cl.LocalMemory(4 * scratch))
            self._launches.append((call.kernel, (tasks * call.group,), (call.group,)))
            self._work.append(cycles)
            self._captions.append(call.caption)
        self._total_work, self._sizes = sum(self._work), sizes

    def _bind(
        self, inputs: Sequence[Any], outputs: Sequence[Any], sizes: Mapping[str, int]
    ) -> None:
        if sizes is not self._sizes:
            self._prepare(sizes)
        for port, tensor in enumerate((*inputs, *outputs)):
            buffer = tensor
            if not isinstance(tensor, DeviceBuffer):
                buffer = self._staging.get(port)
                if buffer is None or buffer.descriptor.nbytes < tensor.nbytes:
                    room = Descriptor((max(tensor.nbytes, 1),), "uint8")
                    buffer = self._staging[port] = DeviceBuffer(self._queue, room)
                if port < len(inputs) and tensor.size:
                    buffer.write(tensor)
            if self._bound.get(port) is not buffer.token:
                self._bound[port] = None  # in case an interrupt leaves it half done
                for kernel, index in self._port_arguments[port]:
                    kernel.set_arg(index, buffer.memory)
                self._bound[port] = buffer.token

    def _collect(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        for port, tensor in enumerate(outputs, len(inputs)):
            if not isinstance(tensor, DeviceBuffer) and tensor.size:
                self._staging[port].read(tensor)

    def _enqueue(self, outputs: Sequence[Any]) -> None:
        queue, backlog, enqueue = self._queue.cl, self._queue.backlog, cl.enqueue_nd_range_kernel
        if self._launches and self._total_work < backlog.stretch:
            for launch in self._launches:
                event = enqueue(queue, *launch)
            backlog.add(event, self._total_work)
            return
        will_wait = not all(isinstance(tensor, DeviceBuffer) for tensor in outputs)
        for launch, work in zip(self._launches, self._work):
            backlog.add(enqueue(queue, *launch), work)
            if will_wait:  # what is enqueued cannot be called off after an interrupt
                backlog.wait(ahead=1)

    def at(self, sizes: Mapping[str, int]) -> Executable:
        return _AtSizes(self, sizes)

    def run(
        self, inputs: Sequence[Any], outputs: Sequence[Any], sizes: Mapping[str, int] = _NO_SIZES
    ) -> None:
        with self._queue.guarded("run the graph"):
            self._bind(inputs, outputs, sizes)
            self._enqueue(outputs)
            self._queue.cl.flush()
        self._collect(inputs, outputs)

    def profile(
        self, inputs: Sequence[Any], outputs: Sequence[Any], sizes: Mapping[str, int] = _NO_SIZES
    ) -> list[KernelTime]:
        own = self._queue.cl
        with self._queue.guarded("profile the graph"):
            self._bind(inputs, outputs, sizes)
            own.finish()
            timing = cl.command_queue_properties.PROFILING_ENABLE
            queue = cl.CommandQueue(own.context, own.device, timing)
            events = [cl.enqueue_nd_range_kernel(queue, *launch) for launch in self._launches]
            queue.finish()
            times = [(event.profile.end - event.profile.start) / 1e9 for event in events]
        self._collect(inputs, outputs)
        return [caption.timed(seconds, sizes) for caption, seconds in zip(self._captions, times)]


class _AtSizes(Executable):
    def __init__(self, linked: OpenClExecutable, sizes: Mapping[str, int]) -> None:
        self._linked, self._sizes = linked, sizes

    def run(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        self._linked.run(inputs, outputs, self._sizes)

    def profile(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> list[KernelTime]:
        return self._linked.profile(inputs, outputs, self._sizes)
