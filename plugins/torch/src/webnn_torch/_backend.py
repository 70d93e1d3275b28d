"""The backend that `torch.compile` finds by its entry point.

Dynamo hands over a graph whose shapes may be symbolic and whose weights are arguments. Each call
looks up a trace, which is for all its sizes if that can be, and in that a program by its weights.
"""

import inspect
import logging
import threading
import warnings
import weakref
from collections import Counter, deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any

import torch
from torch._functorch.aot_autograd import aot_function, make_boxed_func
from torch.autograd import forward_ad
from torch.fx import GraphModule, Node

import webnn
from webnn.backend import cached_property, describe
from webnn_torch._aliasing import MemoryUse
from webnn_torch._composites import StandIns
from webnn_torch._plan import Plan
from webnn_torch._read_once import is_read_once
from webnn_torch._sizes import has_fixed_shape
from webnn_torch._stitching import stitched
from webnn_torch._symbolic import LEAST_FREE_SIZE, NeedsFixedSizes, Signature, SymbolicTrace
from webnn_torch._tensors import in_host_memory
from webnn_torch._tracing import decompositions, tidy
from webnn_torch._weights import Snapshot, snapshot_of

Watches = dict[int, weakref.ref[Snapshot]]  # by the weight's position among the arguments

_MAX_TRACES = 16  # for each graph; the one that was used longest ago makes room
_MAX_WASTED_BUILDS = 2  # a weight that spoils so many programs after one call becomes an input
_OPTIONS = (*inspect.signature(webnn.create_context).parameters, "compare_weights")
_compiling = threading.RLock()  # PyTorch's tracing has global state
_log = logging.getLogger("webnn.torch")


class _Settings:
    """What the traces of one graph share."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = dict(options)
        self.compare_weights = self._options.pop("compare_weights", True)
        self._reported: set[str] = set()
        if not isinstance(self.compare_weights, bool):
            found = repr(self.compare_weights)
            raise webnn.ValidationError(f"compare_weights is {found}; expected True or False")

    @cached_property
    def context(self) -> webnn.Context:
        return webnn.create_context(**self._options)

    def fall_back(self, message: str) -> None:
        if not self._options.get("fallback", True):
            raise webnn.NotSupportedError(f"fallback is off, but {message}")
        if message not in self._reported:
            self._reported.add(message)
            warnings.warn(message, webnn.FallbackWarning, stacklevel=2)


class _Program:
    """Built for certain values of the weights, and dropped as soon as one of them is gone."""

    def __init__(self, run: Callable[..., Any], watches: Watches) -> None:
        self.run, self.watches, self.calls = run, watches, 0


class _Trace:
    """An ATen graph, with a program for each module that shares it."""

    def __init__(
        self, module: GraphModule, weight_ids: set[int], settings: _Settings, *, is_symbolic: bool
    ) -> None:
        self._is_symbolic = is_symbolic
        self._module, self._weight_ids, self._settings = module, weight_ids, settings
        self._weights: list[int] | None = None  # positions, which only real arguments can tell
        self._programs: dict[tuple[int, ...], _Program] = {}  # by the ids of the snapshots
        self._wasted = Counter[int]()
        self._last_dropped: tuple[Watches, int] = {}, 0  # and how often that program was called

    def __call__(self, *arguments: torch.Tensor) -> Any:
        if self._weights is None:
            self._weights = self._compiled_in(arguments)
        compare = self._settings.compare_weights
        snapshots = {i: snapshot_of(arguments[i], compare) for i in self._weights}
        program = self._programs.get(tuple(map(id, snapshots.values())))
        if program is None:
            with _compiling:
                program = self._build(arguments, snapshots)
        program.calls += 1
        return program.run(*arguments)

    def _compiled_in(self, arguments: Sequence[torch.Tensor]) -> list[int]:
        """The weights, but for those that cost more to compare than to read where they lie."""
        settings, placeholders = self._settings, self._module.graph.find_nodes(op="placeholder")
        may_leave_out = settings.compare_weights and settings.context.device.backend == "cpu"
        return [
            i
            for i, (each, node) in enumerate(zip(arguments, placeholders))
            if id(each) in self._weight_ids and not (may_leave_out and is_read_once(node))
        ]

    def _build(self, arguments: Sequence[torch.Tensor], snapshots: dict[int, Snapshot]) -> _Program:
        (watches, calls), self._last_dropped = self._last_dropped, ({}, 0)
        for i in (i for i, watch in watches.items() if watch() is None):
            self._wasted[i] = self._wasted[i] + 1 if calls <= 1 else 0
        snapshots = {i: s for i, s in snapshots.items() if self._wasted[i] < _MAX_WASTED_BUILDS}
        self._weights, key = list(snapshots), tuple(map(id, snapshots.values()))
        if (program := self._programs.get(key)) is not None:
            return program
        placeholders = self._module.graph.find_nodes(op="placeholder")
        weights = {placeholders[i]: (arguments[i], each) for i, each in snapshots.items()}
        plan = Plan(self._module.graph, weights)
        objection = plan.objection(excused=plan.sized)
        if self._is_symbolic and plan.may_need_fixed_sizes():
            raise NeedsFixedSizes(objection)
        if objection:
            self._settings.fall_back(f"some operators stay in PyTorch: {objection}")
        try:
            run = stitched(plan, weights, self._settings.context)
        except (webnn.NotSupportedError, webnn.ValidationError) as error:
            if not self._is_symbolic:
                raise
            raise NeedsFixedSizes(error) from error
        drop = partial(self._drop, key)
        watches = {i: weakref.ref(each, drop) for i, each in snapshots.items()}
        program = self._programs[key] = _Program(run, watches)
        return program

    def _drop(self, key: tuple[int, ...], _: object) -> None:
        if program := self._programs.pop(key, None):
            self._last_dropped = program.watches, program.calls


def _is_weight(node: Node) -> bool:
    """Dynamo marks parameters and buffers as inputs whose address does not change."""
    value = node.meta.get("example_value")
    marked = node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    return bool(marked or isinstance(value, torch.nn.Parameter)) and in_host_memory(value)


def _is_wrapped_number(node: Node) -> bool:
    """Dynamo passes a float that may vary as a tensor, and reads it back with `item`."""
    value = node.meta.get("example_value")
    is_float = isinstance(value, torch.Tensor) and value.dtype == torch.float64
    is_read = all(user.op == "call_method" and user.target == "item" for user in node.users)
    return is_float and is_read and bool(node.meta["grapharg"].pass_arg_as_tensor)


def _has_fixed_layout(node: Node) -> bool:
    value = node.meta.get("example_value")
    return isinstance(value, torch.Tensor) and has_fixed_shape(value)


def _needs_gradients(module: GraphModule) -> bool:
    values = [n.meta.get("example_value") for n in module.graph.nodes if n.op != "placeholder"]
    tensors = [each for each in torch.utils._pytree.tree_leaves(values) if torch.is_tensor(each)]
    return any(each.grad_fn is not None for each in tensors)


def _has_tangents(arguments: Sequence[Any]) -> bool:
    """Whether forward-mode gradients come in, as dual tensors or through `torch.func.jvp`."""
    return any(
        torch._C._functorch.is_functorch_wrapped_tensor(each)
        or forward_ad.unpack_dual(each).tangent is not None
        for each in arguments
        if torch.is_tensor(each)
    )


def _calls(module: GraphModule, *names: str) -> bool:
    return any(getattr(n.target, "__name__", n.target) in names for n in module.graph.nodes)


def _signature(examples: Sequence[Any]) -> Signature | None:
    """None unless the graph has free sizes, and WebNN has formulas for them."""
    try:
        signature = Signature(examples)
    except webnn.NotSupportedError:
        return None
    return signature if signature.names else None


class _Number:
    def __init__(self, tensor: torch.Tensor) -> None:
        self._value = float(tensor)

    def item(self) -> float:
        return self._value


class _Dispatcher:
    def __init__(self, module: GraphModule, options: Mapping[str, Any], mode: str | None) -> None:
        self._module, self._options, self._mode = module, options, mode
        nodes = list(enumerate(module.graph.find_nodes(op="placeholder")))
        self._numbers = [i for i, node in nodes if _is_wrapped_number(node)]
        self._weights = [i for i, node in nodes if _is_weight(node)]
        self._varying = [i for i, node in nodes if not _has_fixed_layout(node)]
        tensors = {i: x for i, n in nodes if torch.is_tensor(x := n.meta.get("example_value"))}
        self._inputs = [
            i for i, x in tensors.items() if in_host_memory(x) and i not in self._weights
        ]
        self._needs_gradients = _needs_gradients(module)
        self._makes_duals = _calls(module, "make_dual", "_make_dual")
        self._reads_offsets = _calls(module, "storage_offset")
        self._traces: dict[Hashable, Callable[..., Any]] = {}
        self._places = [i for i in tensors if i not in self._numbers]
        self._held = dict(module.named_parameters()) | dict(module.named_buffers())
        examples = [node.meta.get("example_value") for _, node in nodes]
        self._signature = None if self._reads_offsets else _signature(examples)
        self._others = [
            i for i, x in enumerate(examples) if not isinstance(x, torch.Tensor | torch.SymInt)
        ]
        self._symbolic_traces: list[tuple[Hashable, SymbolicTrace]] = []
        self._needing_fixed_sizes = deque[Hashable](maxlen=_MAX_TRACES)

    @cached_property
    def _settings(self) -> _Settings:
        """Checked at the first call, since dynamo wraps what compiling raises in its own error."""
        if self._mode is not None:
            raise webnn.ValidationError(f"mode is {self._mode!r}; this backend takes only options")
        if unknown := [name for name in self._options if name not in _OPTIONS]:
            raise webnn.ValidationError(f"unknown options {unknown}; expected {list(_OPTIONS)}")
        return _Settings(self._options)

    def __call__(self, *arguments: Any) -> Any:
        if self._needs_gradients:
            self._settings.fall_back(
                "this call needs gradients, so it stays in PyTorch. "
                "For inference, make it under torch.no_grad() or torch.inference_mode()"
            )
            return self._module(*arguments)
        if forward_ad._current_level >= 0 and (self._makes_duals or _has_tangents(arguments)):
            self._settings.fall_back(
                "this call needs forward-mode gradients, so it stays in PyTorch"
            )
            return self._module(*arguments)
        if self._signature is None:
            return self._call_with_fixed_sizes(arguments)
        return self._call_with_free_sizes(self._signature, arguments)

    def _call_with_free_sizes(self, signature: Signature, arguments: Sequence[Any]) -> Any:
        values, tensors = signature.values(arguments), self._tensors(arguments)
        key = (
            *(min(value, LEAST_FREE_SIZE) for value in values),
            *(float(arguments[i]).hex() for i in self._numbers),
            *(arguments[i] for i in self._others),
        )
        trace = self._symbolic_trace(key, values)
        try:
            if trace is None and key not in self._needing_fixed_sizes:
                with _compiling:
                    trace = self._symbolic_trace(key, values)
                    trace = trace or self._traced(signature, key, arguments)
            if trace and not trace.memory.hazard_of(tensors):
                return trace.run(*values, *tensors)
        except NeedsFixedSizes as reason:  # raised before anything has run
            _log.info("a graph is compiled for each set of sizes: %s", reason)
            self._needing_fixed_sizes.append(key)
            self._symbolic_traces = [each for each in self._symbolic_traces if each[1] is not trace]
        return self._call_with_fixed_sizes(arguments)

    def _symbolic_trace(self, key: Hashable, values: Sequence[int]) -> SymbolicTrace | None:
        traces = self._symbolic_traces
        for entry in traces:
            if entry[0] == key and entry[1].holds_for(values):
                if entry is not traces[0]:
                    self._symbolic_traces = [entry, *(each for each in traces if each is not entry)]
                return entry[1]
        return None

    def _traced(
        self, signature: Signature, key: Hashable, arguments: Sequence[Any]
    ) -> SymbolicTrace:
        settings, call = self._settings, self._caller(arguments)
        free = [arguments[i] for i in signature.layouts]
        weight_ids = self._weight_ids(arguments) - set(map(id, free))
        tensors = list(zip_longest(self._places, self._tensors(arguments)))

        def compiler(module: GraphModule) -> Any:
            return make_boxed_func(_Trace(module, weight_ids, settings, is_symbolic=True))

        try:
            trace = SymbolicTrace(signature, signature.values(arguments), tensors, call, compiler)
        except Exception as error:  # if the sizes are not the cause, the next trace reports it
            raise NeedsFixedSizes(describe(error)) from error
        self._symbolic_traces = [(key, trace), *self._symbolic_traces][:_MAX_TRACES]
        return trace

    def _call_with_fixed_sizes(self, arguments: Sequence[Any]) -> Any:
        key = self._key(arguments)
        if (trace := self._traces.pop(key, None)) is None:
            with _compiling:
                trace, results = self._first_call(arguments)
        else:
            self._traces[key] = trace
            return trace(*arguments)
        self._traces[key] = trace
        for stale in list(self._traces)[:-_MAX_TRACES]:
            self._traces.pop(stale, None)
        return results

    def _key(self, arguments: Sequence[Any]) -> Hashable:
        varying = (arguments[i] for i in self._varying)
        return (
            *((x.shape, x.stride()) if torch.is_tensor(x) else x for x in varying),
            *(float(arguments[i]).hex() for i in self._numbers),
            *(x.storage_offset() for x in arguments if self._reads_offsets and torch.is_tensor(x)),
            _overlaps([arguments[i] for i in self._inputs]),
        )

    def _tensors(self, arguments: Sequence[Any]) -> list[torch.Tensor]:
        return [*(arguments[i] for i in self._places), *self._held.values()]

    def _weight_ids(self, arguments: Sequence[Any]) -> set[int]:
        return {id(arguments[i]) for i in self._weights} | set(map(id, self._held.values()))

    def _caller(self, arguments: Sequence[Any]) -> Callable[..., Any]:
        """The graph as a function of other sizes and tensors. It keeps these numbers."""
        module, places, held = self._module, self._places, self._held
        fixed = [
            _Number(x) if i in self._numbers else None if torch.is_tensor(x) else x
            for i, x in enumerate(arguments)
        ]

        def call(sizes: dict[int, Any], tensors: Sequence[torch.Tensor]) -> Any:
            given = sizes | dict(zip(places, tensors))
            whole = tuple(given.get(i, x) for i, x in enumerate(fixed))
            return torch.func.functional_call(
                module, dict(zip(held, tensors[len(places) :])), whole
            )

        return call

    def _first_call(self, arguments: Sequence[Any]) -> tuple[Callable[..., Any], Any]:
        module, settings, tensors_of = self._module, self._settings, self._tensors
        caller, weight_ids = self._caller(arguments), self._weight_ids(arguments)
        traced = []

        def call(*tensors: torch.Tensor) -> Any:
            return caller({}, tensors)

        def call_with_stand_ins(*tensors: torch.Tensor) -> Any:
            with StandIns():
                return call(*tensors)

        def compiler(aten_module: GraphModule, _: object) -> Any:
            traced.append(True)
            tidy(aten_module.graph)
            return make_boxed_func(_Trace(aten_module, weight_ids, settings, is_symbolic=False))

        function = aot_function(call_with_stand_ins, compiler, decompositions=decompositions())
        memory = MemoryUse(call, tensors_of(arguments))

        def trace(*arguments: Any) -> Any:
            tensors = tensors_of(arguments)
            if hazard := memory.hazard or memory.hazard_of(tensors):
                settings.fall_back(f"a graph stays in PyTorch, since {hazard}")
                return module(*arguments)
            return function(*tensors)

        try:
            return trace, trace(*arguments)
        except Exception as error:
            if traced or memory.hazard or memory.hazard_of(tensors_of(arguments)):
                raise
            cause = describe(error).splitlines()[0]
        settings.fall_back(
            f"a graph cannot be traced with fixed shapes and stays in PyTorch: {cause}"
        )
        return module, module(*arguments)


def _overlaps(tensors: Sequence[torch.Tensor]) -> Hashable:
    """Which tensors share memory, and where: a trace that writes to one assumes as much."""
    owners = [each.untyped_storage().data_ptr() for each in tensors]
    counts = Counter(owners)
    return tuple(
        (index, owners.index(owner), each.storage_offset())
        for index, (owner, each) in enumerate(zip(owners, tensors))
        if counts[owner] > 1
    )


def compile_graph(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`options` are those of `webnn.create_context`, and `compare_weights`."""
    return _Dispatcher(module, options or {}, mode)
