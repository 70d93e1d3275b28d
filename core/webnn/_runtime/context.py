"""`Context`: one device, and the compiling and running of graphs on it."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np

from webnn._devices import selection
from webnn._devices.plugins import DEVICE_TYPES
from webnn._devices.support import support_limits
from webnn._model import Model, Value
from webnn._placement import Target
from webnn._placement.stages import for_target
from webnn._protocol.backend import Backend, Buffer, Device, DeviceLost, DeviceOptions
from webnn._protocol.cache import Cache, default_folder
from webnn._runtime.alike_caches import with_alike_caches
from webnn._runtime.awaiting import awaited_read, in_event_loop, in_thread
from webnn._runtime.compilation import Compilation
from webnn._runtime.free_program import FreeProgram
from webnn._runtime.graph import AnyProgram, Graph
from webnn._runtime.host_program import HostProgram
from webnn._runtime.ports import check_names
from webnn._runtime.program import Program
from webnn._runtime.report import Report
from webnn._runtime.resource import Resource
from webnn._runtime.routine import Linker
from webnn._runtime.saved_programs import SavedPrograms
from webnn._runtime.stream import Stream
from webnn._runtime.tensor import Tensor
from webnn._runtime.timeline import Timeline
from webnn._system import process
from webnn._system.collecting import fewer_collections
from webnn._system.errors import (
    Error,
    InvalidStateError,
    NotSupportedError,
    OperationError,
    ValidationError,
    describe,
)
from webnn._system.machine import require_memory, usable_cores
from webnn._types import Array, DataTypeLike, Descriptor, DescriptorLike
from webnn._types import arguments as parse
from webnn._types.arrays import snapshot
from webnn._types.buffers import as_destination, as_source, from_buffer

T = TypeVar("T")

MAX_THREADS = 1024


def device_options(
    power_preference: str, precision: str, threads: int | None, cache: bool | str | os.PathLike[str]
) -> DeviceOptions:
    if not isinstance(cache, bool | str | os.PathLike) or cache == "":
        raise parse.invalid("cache", cache, "True, False or the path of a folder")
    folder = None if cache is False else default_folder() if cache is True else Path(cache)
    return DeviceOptions(
        parse.choice("power_preference", power_preference, tuple(selection.PREFERENCES)),
        parse.choice("precision", precision, ("default", "exact", "fast")),
        usable_cores() if threads is None else parse.integer("threads", threads, 1, MAX_THREADS),
        Cache(folder and folder.absolute()),
    )


def create_context(
    device_type: Literal["default", "cpu", "gpu", "npu"] = "default",
    power_preference: Literal["default", "high-performance", "low-power"] = "default",
    *,
    accelerated: bool = True,
    backend: str | Backend | None = None,
    device: str | Device | None = None,
    fallback: bool = True,
    precision: Literal["default", "exact", "fast"] = "default",
    threads: int | None = None,
    cache: bool | str | os.PathLike[str] = True,
) -> Context:
    """Choose a device and start it.

    `device_type` and `power_preference` are hints: where no such device exists, the next best is
    used, with a `FallbackWarning`. `backend` and `device` are demands. `accelerated=False` means
    CPU only. With `fallback=False`, a missing device type or a declined operation is an error.
    `precision="fast"` allows 16-bit arithmetic, and "exact" forbids it even on an NPU. `cache` is
    where compiled code is kept: True for the user's cache folder, a path, or False.

    >>> context = webnn.create_context("cpu", threads=2, fallback=False)
    >>> context.device.type
    'cpu'
    """
    if not isinstance(device, str | Device | None):
        raise parse.invalid("device", device, "an id or a Device from webnn.devices()")
    options = device_options(power_preference, precision, threads, cache)
    kind = parse.choice("device_type", device_type, ("default", *DEVICE_TYPES))
    accelerated, fallback = parse.flag("accelerated", accelerated), parse.flag("fallback", fallback)
    if backend is None and device is None and kind == "default" and accelerated:
        device = os.environ.get("WEBNN_DEVICE") or None
    request = selection.Request(kind, accelerated, backend, device, fallback)
    call = process.begin_call()
    try:
        return Context(selection.select(request, options), options, fallback)
    finally:
        process.end_call(call)


def _is_direct(array: Array) -> bool:
    return array.flags.c_contiguous and array.flags.aligned


class Context(Resource):
    """A started device, from `create_context`. A `with` block destroys it at its end.

    >>> with webnn.create_context(backend="reference") as context:
    ...     print(context.device.id)
    reference
    """

    def __init__(self, target: Target, options: DeviceOptions, fallback: bool) -> None:
        self._target: Target | None = target
        self._device = target.device
        self._options = options
        self._fallback = fallback
        self._fallback_targets: dict[str, Target | None] = {}  # None: it failed to start
        self._lost: str | None = None
        self._resources = weakref.WeakSet[Resource]()
        self._resources_lock = threading.RLock()
        self._timeline = Timeline()
        process.inheritables.add(self)

    @property
    def device(self) -> Device:
        """The device that was chosen."""
        return self._device

    @property
    def accelerated(self) -> bool:
        """Whether the chosen device is a GPU or an NPU."""
        return self._device.type != "cpu"

    @property
    def power_preference(self) -> str:
        """The hint that `create_context` was given."""
        return self._options.power_preference

    @property
    def lost(self) -> str | None:
        """None while the context works, and afterwards the reason why it does not."""
        return self._lost

    def op_support_limits(self) -> dict[str, Any]:
        """The data types and ranks that this device runs without fallback, by operator."""
        with self._guarded("list what it supports"):
            return support_limits(self._require_alive())

    def compile(self, model: Model, *, simplify: bool = True) -> Graph:
        """Compile a model for this device. `simplify=False` leaves out the rewriting passes.

        >>> b = webnn.GraphBuilder()
        >>> model = b.model({"y": b.relu(b.input("x", [2]))})
        >>> webnn.create_context().compile(model).outputs
        {'y': float32[2]}
        """
        target = self._require_alive()
        if not isinstance(model, Model):
            raise parse.invalid("model", model, "a Model from builder.model() or webnn.load()")
        fallbacks = self._fallbacks if self._fallback else None
        prepare: Callable[[Model], Compilation]
        prepare = partial(Compilation, primary=target, fallbacks=fallbacks, simplify=simplify)
        if model._code:
            with self._guarded("load the compiled file"), fewer_collections():
                prepare = SavedPrograms(model._code, target, simplify, prepare)
        return self._compiled(model, prepare)

    def _compiled(self, model: Model, prepare: Callable[[Model], Compilation]) -> Graph:
        with self._guarded("compile the graph"), fewer_collections():
            guessed, alike = with_alike_caches(model)
            program, placed, report = self._linked(guessed, self._linker(prepare))
        graph = Graph(self, model, program, report, compiled=placed, alike=alike, prepare=prepare)
        return self._owning(graph)

    def _linked(self, model: Model, linker: Linker) -> tuple[AnyProgram, Model, Report]:
        """The program, with the model as this device takes it."""
        target, prepare, report = linker.primary, linker.prepare, linker.report
        if (placed := for_target(model, target))._has_host_nodes():
            return HostProgram(placed, linker), placed, report
        if not model.is_fixed:
            return FreeProgram(placed, target, prepare, report), placed, report
        program = prepare(placed).program()
        program.report_to(report)
        return program, placed, report

    def _linker(self, prepare: Callable[[Model], Compilation]) -> Linker:
        return Linker(self._require_alive(), prepare, self._fallback, Report())

    def stream(
        self, graph: Graph, *, carry: Mapping[str, str], initial: Mapping[str, Any]
    ) -> Stream:
        """Run a graph step by step, with outputs that become the next step's inputs.

        `carry` maps an output's name to its input's, and `initial` has each such input's first
        value. They stay on the device, where one that only gains rows grows in place.
        """
        self._program_of(graph)
        return self._owning(Stream(self, graph, carry, initial))

    def compute(
        self, graph: Graph, inputs: Mapping[str, Any], *, out: Mapping[str, Array] | None = None
    ) -> dict[str, Array]:
        """Run a graph on arrays, and give its outputs by name. Safe from many threads.

        `out` maps some or all output names to arrays, which are filled in place.

        >>> b = webnn.GraphBuilder()
        >>> model = b.model({"y": b.relu(b.input("x", [2]))})
        >>> context = webnn.create_context()
        >>> context.compute(context.compile(model), {"x": [-1, 2]})
        {'y': array([0., 2.], dtype=float32)}
        """
        whole = self._program_of(graph)
        ports, program = (
            (graph._ports, whole) if type(whole) is Program else graph._call_for(inputs)
        )
        arrays = ports.input_arrays(inputs)
        try:
            if out is None:
                results = {n: np.empty(shape, dtype) for n, shape, dtype in ports.output_layouts}
            else:
                graph._require_sized(out, ports)
                ports.check_out(out, inputs, arrays)
                results = {
                    n: out[n] if n in out and _is_direct(out[n]) else np.empty(shape, dtype)
                    for n, shape, dtype in ports.output_layouts
                }
            arrays += results.values()
            if found := program.run(arrays):
                results = {n: found[n] if n in found else results[n] for n in graph._outputs}
        except (DeviceLost, MemoryError):
            with self._guarded("run the graph"):  # too slow to enter on every call
                raise
        for name, array in out.items() if out else ():
            if results[name] is not array:
                array[...] = results[name]
                results[name] = array
        return results

    def create_tensor(
        self,
        shape: Sequence[int] | DescriptorLike,
        data_type: DataTypeLike = parse.DEFAULT_TYPE,
        *,
        readable: bool = False,
        writable: bool = False,
    ) -> Tensor:
        """Allocate a tensor of zeros on the device, for `dispatch`.

        A descriptor may stand for the shape and the data type, and a mapping for the flags too.
        """
        target = self._require_alive()
        descriptor = parse.descriptor(*parse.shape_and_type(shape, data_type), may_be_empty=True)
        readable = parse.tensor_flag("readable", readable, shape)
        writable = parse.tensor_flag("writable", writable, shape)
        with self._guarded(f"allocate {descriptor}"):
            storage: Array | Buffer | None = (
                target.opened.allocate(descriptor) if descriptor.size else None
            )
            if storage is None:
                require_memory(descriptor.nbytes, f"a tensor of {descriptor}")
                storage = np.zeros(descriptor.shape, descriptor.dtype)
        return self._owning(Tensor(self, descriptor, storage, readable=readable, writable=writable))

    def create_constant_tensor(self, array: Any, buffer: Any = None) -> Tensor:
        """Copy weights once, so that several graphs can share them through `constant()`.

        It takes an array, or a descriptor and a buffer.
        """
        self._require_alive()
        if buffer is not None or parse.is_descriptor(array):
            if not parse.is_descriptor(array):
                raise parse.invalid("the first argument", array, "a descriptor of the buffer")
            descriptor = parse.descriptor(*parse.shape_and_type(array))
            array = from_buffer(buffer, descriptor, "the buffer")
        value = Value.of(snapshot(array, None, "the constant tensor"))
        return self._owning(Tensor(self, value.descriptor, value))

    def write_tensor(self, tensor: Tensor, array: Any) -> None:
        """Copy an array or a flat buffer into a writable tensor. It may be changed afterwards."""
        storage = self._storage_of(tensor, "the tensor")
        if not tensor.writable:
            raise ValidationError("the tensor is not writable; create it with writable=True")
        data = as_source(array, tensor._descriptor, "the array")
        is_queued = in_event_loop() and not tensor._is_shared
        source = data.copy() if is_queued else data

        def fill() -> None:
            if isinstance(storage, Buffer):
                storage.write(source)
            else:
                storage[...] = source

        write = partial(self._write, [tensor], "write the tensor", fill)
        if is_queued:
            self._timeline.queue(write, source.nbytes)
        else:
            self._timeline.run(write)

    def read_tensor(self, tensor: Tensor, out: Any = None) -> Array:
        """Wait for earlier dispatches, and copy a readable tensor into `out` or a new array.

        `out` may be a flat buffer, and the result is then a view of it.
        """
        storage, out = self._reading(tensor, out)
        return self._timeline.run(lambda: self._read(tensor, storage, out))

    def _reading(self, tensor: Tensor, out: Any) -> tuple[Array | Buffer, Array | None]:
        storage = self._storage_of(tensor, "the tensor")
        if not tensor.readable:
            raise ValidationError("the tensor is not readable; create it with readable=True")
        return storage, None if out is None else as_destination(out, tensor._descriptor, "out")

    def _read(self, tensor: Tensor, storage: Array | Buffer, out: Array | None) -> Array:
        self._require_alive()
        if failure := tensor._failure:
            raise OperationError(f"the dispatch behind this tensor failed: {failure}") from failure
        with self._guarded("read the tensor"):
            result = np.empty(tensor.shape, tensor._descriptor.dtype) if out is None else out
            if not isinstance(storage, Buffer):
                result[...] = storage
            elif _is_direct(result):
                storage.read(result)
            else:
                storage.read(staged := np.empty_like(result, order="C"))
                result[...] = staged
        return result

    def dispatch(
        self, graph: Graph, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]
    ) -> None:
        """Queue a run of a graph on tensors. If it fails, reading its outputs raises.

        >>> b = webnn.GraphBuilder()
        >>> model = b.model({"y": b.relu(b.input("x", [2]))})
        >>> context = webnn.create_context()
        >>> x = context.create_tensor([2], writable=True)
        >>> y = context.create_tensor([2], readable=True)
        >>> context.write_tensor(x, [-1, 2])
        >>> context.dispatch(context.compile(model), {"x": x}, {"y": y})
        >>> context.read_tensor(y)
        array([0., 2.], dtype=float32)
        """
        self._program_of(graph)
        check_names("input", inputs, graph._inputs)
        for name in graph._inputs:
            self._storage_of(inputs[name], f"input {name!r}")
        ports, program = graph._call_at(tuple(inputs[name].shape for name in graph._inputs))
        graph._require_sized(graph._outputs, ports)
        bound: dict[Tensor, str] = {}
        storages = []
        sides = ("input", inputs, ports.inputs), ("output", outputs, ports.outputs)
        for kind, tensors, declared in sides:
            check_names(kind, tensors, declared)
            for name, descriptor in declared.items():
                what = f"{kind} {name!r}"
                storages.append(self._storage_of(tensors[name], what, descriptor))
                if bound.setdefault(tensors[name], what) != what:
                    raise ValidationError(f"{what} is the tensor of {bound[tensors[name]]} again")
        read, written = list(inputs.values()), list(outputs.values())

        def fill() -> None:
            if failure := next((each._failure for each in read if each._failure), None):
                raise failure.with_traceback(None)
            program.run(storages)

        def run() -> None:
            with suppress(Error):
                self._write(written, "run the graph", fill)

        if in_event_loop() and not any(tensor._is_shared for tensor in bound):
            self._timeline.queue(run)
        else:
            self._timeline.run(run)

    def _write(self, tensors: Sequence[Tensor], action: str, fill: Callable[[], None]) -> None:
        """Tensors whose writing fails or is cut short cannot be read until they are written."""
        failure: Error | None = OperationError("an interrupt or a fork cut it short")
        for tensor in tensors:
            tensor._failure = failure
        try:
            self._require_alive()
            with self._guarded(action):
                fill()
            failure = None
        except BaseException as error:
            failure = error if isinstance(error, Error) else OperationError(describe(error))
            raise
        finally:
            for tensor in tensors:
                tensor._failure = failure

    async def compile_async(self, model: Model, *, simplify: bool = True) -> Graph:
        """`compile`, without blocking the event loop."""
        return await in_thread(lambda: self.compile(model, simplify=simplify))

    async def compute_async(
        self, graph: Graph, inputs: Mapping[str, Any], *, out: Mapping[str, Array] | None = None
    ) -> dict[str, Array]:
        """`compute`, without blocking the event loop. Leave the arrays alone until it is done."""
        return await in_thread(lambda: self.compute(graph, inputs, out=out), out)

    def read_tensor_async(self, tensor: Tensor, out: Any = None) -> Coroutine[Any, Any, Array]:
        """`read_tensor`, to be awaited. It takes its place in the order of calls at once."""
        storage, out = self._reading(tensor, out)
        # Not into `out`, which is the caller's again if the task is cancelled before it starts.
        return awaited_read(self._timeline.promise(lambda: self._read(tensor, storage, None)), out)

    def destroy(self) -> None:
        """Destroy the context with its graphs and tensors. Calls in flight finish first."""
        self._timeline.run(lambda: self._close("the context has been destroyed"))
        for resource in list(self._resources):
            resource.destroy()

    def _close(self, reason: str) -> None:
        with self._resources_lock:
            self._lost = self._lost or reason
            self._target, self._fallback_targets = None, {}
            for resource in list(self._resources):
                resource._lose()

    def _after_fork(self) -> None:
        self._resources_lock = threading.RLock()
        for target in filter(None, (self._target, *self._fallback_targets.values())):
            if objection := process.fork_objection(target.device.backend):
                process.abandon([vars(each).copy() for each in (self, *self._resources)])
                self._close(objection)
                return

    def _require_alive(self) -> Target:
        target = self._target
        if target is None:
            raise InvalidStateError(self._lost)
        return target

    def _owning(self, resource: T) -> T:
        assert isinstance(resource, Resource)
        with self._resources_lock:
            self._require_alive()
            self._resources.add(resource)
        return resource

    @contextmanager
    def _guarded(self, action: str) -> Iterator[None]:
        call = process.begin_call()
        try:
            yield
        except DeviceLost as error:
            self._close(f"{self._device.id} was lost: {error}")
            raise
        except (Error, Warning):
            raise
        except Exception as error:
            raise OperationError(
                f"{self._device.id} could not {action}: {describe(error)}"
            ) from error
        finally:
            process.end_call(call)

    def _fallbacks(self) -> Iterator[Target]:
        targets = self._fallback_targets
        for backend, device in selection.cpu_devices():
            if device.id not in (self._device.id, *targets):
                try:
                    targets[device.id] = selection.open_target(backend, device, self._options)
                except NotSupportedError:
                    targets[device.id] = None
            if target := targets.get(device.id):
                yield target

    def _program_of(self, graph: Graph) -> AnyProgram:
        if not isinstance(graph, Graph):
            raise parse.invalid("graph", graph, "a Graph from build() or compile()")
        program = graph._program
        if graph._context is not self:
            raise ValidationError("the graph belongs to another context")
        if program is None:
            raise InvalidStateError(self._lost or "the graph has been destroyed")
        return program

    def _storage_of(
        self, tensor: Tensor, what: str, expected: Descriptor | None = None
    ) -> Array | Buffer:
        self._require_alive()
        if not isinstance(tensor, Tensor):
            raise ValidationError(f"{what} is a {type(tensor).__name__}; expected a Tensor")
        storage = tensor._storage_for(self, what)
        if isinstance(storage, Value):
            raise ValidationError(f"{what} is a constant tensor, which only constant() takes")
        if expected is not None and tensor._descriptor != expected:
            raise ValidationError(f"{what} is {tensor._descriptor}; expected {expected}")
        return storage

    def __repr__(self) -> str:
        return f"<Context on {self._device.id}>"
