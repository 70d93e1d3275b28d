"""The calls into a driver, with its failures as the errors of webnn."""

from __future__ import annotations

import functools
import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl import _cl

import webnn.compiler
from webnn import InvalidStateError, NotSupportedError, OperationError
from webnn.backend import (
    Array,
    Buffer,
    Cache,
    Descriptor,
    DeviceLost,
    require_memory,
    source_digest,
)
from webnn.compiler import SharedWeights
from webnn_opencl._backlog import Backlog
from webnn_opencl._flaws import widest_vector
from webnn_opencl._listing import placed_devices
from webnn_opencl._traits import Traits

_OUT_OF_MEMORY = (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY)
_MAX_GROUP = 256
_LOG_CHARACTERS = 20_000

_starter: int | None = None  # the process that loaded the drivers
_orphans: list[Any] = []


class KeptAfterFork:
    """A child has none of the driver's threads, so even releasing an object could wait for ever."""

    def __del__(self, getpid: Callable[[], int] = os.getpid) -> None:  # `os` may be gone at exit
        if _starter not in (None, getpid()):
            _orphans.append(self)


def require_own_process() -> None:
    global _starter
    _starter = _starter or os.getpid()
    if _starter != os.getpid():
        raise InvalidStateError(
            "OpenCL was started before this process was forked, and its drivers do not survive "
            'that. Use the start method "spawn" or "forkserver"'
        )


def device_at(name: str, version: str, device_name: str, number: int) -> Any:
    """The arguments are a place in the listing."""
    require_own_process()
    for place, device in placed_devices():
        if place == (name, version, device_name, number):
            return device
    raise NotSupportedError(
        f"the driver {name!r} does not load beside the libraries in this process. "
        "To fix it, create this context before those of other backends"
    )


@functools.cache
def _context_on(device: Any) -> Any:
    return cl.Context([device])


def new_queue(device: Any) -> Any:
    return cl.CommandQueue(_context_on(device))


def identity(device: Any) -> tuple[str, ...]:
    return device.platform.version, device.name, device.version, device.driver_version


def traits_of(device: Any, threads: int) -> Traits:
    is_cpu = device.type & (cl.device_type.CPU | cl.device_type.GPU) == cl.device_type.CPU
    is_limited = is_cpu and threads < device.max_compute_units
    exact = cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
    widest = widest_vector(device.version)
    return Traits(
        is_cpu=is_cpu,
        lanes=min(max(device.native_vector_width_float, 4), 16, widest // 4) if is_cpu else 4,
        long_lanes=widest // 8,
        units=threads if is_limited else device.max_compute_units,
        group=min(device.max_work_group_size, device.max_work_item_sizes[0], _MAX_GROUP),
        local_bytes=device.local_mem_size,
        largest_buffer=device.max_mem_alloc_size,
        memory_bytes=device.global_mem_size,
        rounds_exactly=bool(device.single_fp_config & exact),
        has_int64=device.profile == "FULL_PROFILE" or "cles_khr_int64" in device.extensions,
        shares_memory=bool(device.host_unified_memory),
        most_items=threads if is_limited else None,
    )


def largest_group(kernel: Any, device: Any) -> int:
    """A kernel that needs many registers may be allowed less than the device's largest."""
    return int(kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device))


def _drain(queue: Any, _context: Any) -> None:
    """A driver at work when the interpreter exits can crash. Intel's needs the context held."""
    if _starter == os.getpid():
        with suppress(cl.Error):
            queue.finish()


class Queue(KeptAfterFork):
    """An in-order queue, and the making of buffers and programs for it."""

    def __init__(self, queue: Any, traits: Traits) -> None:
        require_own_process()
        self.cl, self.traits = queue, traits
        self.identity = identity(queue.device)
        self.backlog = Backlog(queue, traits.units)
        self.weights = SharedWeights[Any]()
        weakref.finalize(self, _drain, queue, queue.context)

    def key_for(self, what: str) -> str:
        """For what is learnt about a device, which holds for one driver and one version of this."""
        sources = source_digest(Path(__file__).parent, Path(webnn.compiler.__file__).parent)
        return repr(("opencl", self.identity, self.traits, sources, what))

    @contextmanager
    def guarded(self, action: str) -> Iterator[None]:
        require_own_process()
        try:
            yield
        except cl.Error as error:
            if not self._still_works():
                raise DeviceLost(
                    f"it failed to {action}, and no longer answers: {error}"
                ) from error
            cause = "it is out of memory: " * (error.code in _OUT_OF_MEMORY)
            raise OperationError(f"the OpenCL device failed to {action}: {cause}{error}") from error

    def _still_works(self) -> bool:
        """Drivers report a reset or an unplugged device under many codes, so this asks."""
        try:
            cl.enqueue_marker(self.cl).wait()
        except cl.Error:
            return False
        return True

    def require_room(self, nbytes: int, what: str, *, in_one_buffer: bool = False) -> None:
        """Some drivers take memory only on its first use, and abort if there is none."""
        limit = self.traits.largest_buffer if in_one_buffer else self.traits.memory_bytes
        if nbytes > limit:
            raise OperationError(
                f"{what} needs {nbytes / 2**20:.0f} MiB of memory; the OpenCL device "
                f"{'allocates at most' if in_one_buffer else 'has'} {limit / 2**20:.0f} MiB"
            )
        if self.traits.shares_memory:
            require_memory(nbytes, what)

    def buffer(self, nbytes: int, what: str, data: Array | None = None) -> Any:
        self.require_room(nbytes, what, in_one_buffer=True)
        with self.guarded(f"allocate {what}"):
            if data is None or not nbytes:  # OpenCL has no empty buffers
                return cl.Buffer(self.cl.context, cl.mem_flags.READ_WRITE, max(nbytes, 1))
            flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
            return cl.Buffer(self.cl.context, flags, hostbuf=as_bytes(data))

    @property
    def _caches_programs(self) -> bool:
        """PoCL does, and asking it for a binary would compile every kernel a second time."""
        return bool(self.cl.device.platform.name == "Portable Computing Language")

    def program(self, source: str, cache: Cache) -> Any:
        """pyopencl's own `Program` would keep a second cache, even where the user wants none."""
        context, device = self.cl.context, self.cl.device
        options = b"-cl-std=CL1.2 -w"
        options += b" -cl-fp32-correctly-rounded-divide-sqrt" * self.traits.rounds_exactly
        key = repr(("opencl program", self.identity, options)) + source
        program: Any
        if not self._caches_programs and (binary := cache.get(key)):
            with suppress(cl.Error):  # a driver may refuse a binary of its own
                program = _cl._Program(context, [device], [binary])
                program._build(options, [device])
                return program
        program = _cl._Program(context, source)
        try:
            program._build(options, [device])
        except cl.Error as error:
            log = program.get_build_info(device, cl.program_build_info.LOG)[:_LOG_CHARACTERS]
            raise OperationError(
                f"{device.name} failed to build the kernels ({error}). Its log:\n{log}"
            ) from error
        if cache.enabled and not self._caches_programs:
            devices = program.get_info(cl.program_info.DEVICES)
            cache.put(key, program.get_info(cl.program_info.BINARIES)[devices.index(device)])
        return program


def as_bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


class DeviceBuffer(Buffer, KeptAfterFork):
    def __init__(self, queue: Queue, descriptor: Descriptor, memory: Any = None) -> None:
        self.queue, self.descriptor, self.memory = queue, descriptor, memory
        self.token = object()  # to know this buffer again without keeping it alive
        if memory is None:
            self.memory = queue.buffer(descriptor.nbytes, f"a tensor of {descriptor}")
            with queue.guarded("clear a tensor"):
                cl.enqueue_fill_buffer(queue.cl, self.memory, np.uint8(0), 0, self.memory.size)

    def write(self, array: Array) -> None:
        with self.queue.guarded("write a tensor"):
            self.queue.backlog.wait()
            if array.size:
                _cl._enqueue_write_buffer(self.queue.cl, self.memory, as_bytes(array))

    def read(self, out: Array) -> None:
        with self.queue.guarded("run a graph or read its result"):
            self.queue.backlog.wait()
            if out.size:
                _cl._enqueue_read_buffer(self.queue.cl, self.memory, as_bytes(out))
