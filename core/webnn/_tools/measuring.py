"""Trying a model: made-up inputs, the right answer, and the time and memory that it takes."""

import ctypes
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from webnn import ops
from webnn._model import Model, Options, Value, all_nodes
from webnn._placement.ranges import carried
from webnn._runtime.context import Context, create_context
from webnn._runtime.graph import Graph
from webnn._runtime.ports import check_names
from webnn._runtime.routine import bound_body
from webnn._runtime.sizing import Conditions, Sizing
from webnn._system.errors import FallbackWarning, ValidationError
from webnn._types import INTEGERS, Array, Descriptor
from webnn._types import arguments as parse
from webnn._types.arrays import as_array, conform
from webnn._types.binding import dimensions_of
from webnn._types.dim import public_name

_FEWEST_RUNS = 3


def require_sizes(inputs: Mapping[str, Descriptor]) -> None:
    names = dimensions_of(inputs)
    if free := list(dict.fromkeys(map(public_name, names))):
        flags = " ".join(f"--shape {name}=SIZE" for name in free)
        raise ValidationError(
            f"no input tells the size of {' or '.join(map(repr, free))}; give inputs, or fix the "
            f"sizes with model.bind (on the command line, {flags})"
        )


def _checked_integers(model: Model) -> dict[Value, range]:
    """For the integers that a divisor, or an index into one element, comes from: what suits it."""
    suited = dict[Value, range]()
    for node in reversed(model.nodes):
        if node.operator is ops.check_divisor:
            suited[node.inputs[0]] = range(1, 3)
        elif node.operator is ops.check_indices and 1 in node.options.sizes:
            suited[node.inputs[0]] = range(1)
        elif node.bodies:
            for body in (bound_body(node, each) for each in node.bodies):
                inner = _checked_integers(body)
                pairs = zip(reversed(node.inputs), reversed(list(body.input_values.values())))
                suited |= {outer: inner[own] for outer, own in pairs if own in inner}
        elif node.output in suited:
            sources = [node.inputs[position] for position in carried(node)] or node.inputs
            suited |= {x: suited[node.output] for x in sources if x.data_type in INTEGERS}
    return suited


def sample_inputs(model: Model) -> dict[str, Array]:
    """Seeded values. Most integers are 0 or 1, which suits masks, tokens and indices alike."""
    require_sizes(model.inputs)
    random, suited = np.random.default_rng(0), _checked_integers(model)

    def draw(x: Value) -> Array:
        if x.dtype.kind == "f":
            return random.standard_normal(x.shape, np.float32)
        numbers = suited.get(x, range(2))
        return random.integers(numbers.start, numbers.stop, x.shape, np.uint8)

    return {name: np.asarray(draw(x)).astype(x.dtype) for name, x in model.input_values.items()}


def seeded(model: Model, seeds: Iterator[int] | None = None) -> Model:
    """With a seed for all its random numbers, so that the first runs of its graphs agree."""
    if not any(node.operator is ops.random for node in all_nodes(model)):
        return model
    seeds, nodes = seeds or count(), []
    for node in model.nodes:
        if node.operator is ops.random and node.options.seed is None:
            node = replace(node, options=Options({**node.options, "seed": next(seeds)}))
        nodes.append(node._with_bodies(lambda body: seeded(body, seeds)))
    return Model(model.input_values, model.output_values, nodes)


def model_inputs(model: Model, given: Mapping[str, Any] | None) -> dict[str, Array]:
    """The caller's inputs as arrays of the declared types, or else made-up ones."""
    if not isinstance(model, Model):
        raise parse.invalid("model", model, "a Model from builder.model() or webnn.load()")
    if given is None:
        return sample_inputs(model)
    check_names("input", given, model.inputs)
    declared = bound_to(model, given).inputs
    return {name: conform(given[name], d, f"input {name!r}") for name, d in declared.items()}


def bound_to(model: Model, inputs: Mapping[str, Any]) -> Model:
    """The model at the sizes of all its inputs, with its nodes in their places."""
    if model.is_fixed:
        return model
    shapes = [as_array(inputs[name], f"input {name!r}").shape for name in model.inputs]
    names = dimensions_of(model.inputs)
    conditions = Conditions.among([Conditions(model.nodes)], names)
    sizes, _ = Sizing(model.inputs, {}, conditions)(shapes)
    return model._resized(sizes)


def copies(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """For a device that is not trusted to leave its inputs alone."""
    return {name: np.array(array) for name, array in arrays.items()}


def on_reference(model: Model, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """The right outputs, in which no rewriting pass has had a hand."""
    with create_context(backend="reference", threads=1, cache=False) as oracle:
        return oracle.compute(oracle.compile(model, simplify=False), inputs)


def compile_quietly(context: Context, model: Model, *, simplify: bool = True) -> Graph:
    """For callers that report the placement themselves."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FallbackWarning)
        return context.compile(model, simplify=simplify)


def latencies(call: Callable[[], object], seconds: float) -> list[float]:
    """The time of each call, for about `seconds` after a fifth of that to warm up."""
    warm = time.perf_counter() + seconds / 5
    call()
    while time.perf_counter() < warm:
        call()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < _FEWEST_RUNS:
        call()
        times.append(time.perf_counter() - start)
    return times


def peak_memory() -> int:
    """The most bytes that this process has had resident."""
    if sys.platform == "win32":
        counters = (ctypes.c_size_t * 9)()  # PROCESS_MEMORY_COUNTERS
        this_process = ctypes.c_void_p(-1)
        ctypes.windll.psapi.GetProcessMemoryInfo(this_process, counters, ctypes.sizeof(counters))
        return int(counters[1])
    elif sys.platform == "linux":  # getrusage would count the parent process too
        status: Mapping[str, str] = dict(
            line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines()
        )
        return int(status["VmHWM"].split()[0]) * 1024
    else:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
