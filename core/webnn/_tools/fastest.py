"""Choosing a device for a model by trying them all."""

import logging
import os
import platform
import time
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from webnn import _reference
from webnn._devices import plugins
from webnn._model import Model, all_nodes
from webnn._protocol.backend import Device
from webnn._protocol.subgraph import Subgraph
from webnn._runtime.context import create_context
from webnn._system.errors import Error, NotSupportedError
from webnn._system.version import VERSION
from webnn._tools.measuring import compile_quietly, copies, latencies, model_inputs, seeded
from webnn._tools.ties import Expectation
from webnn._types import Array

_SECONDS = 0.3
_HOPELESS = 10  # times as slow as the best: no warming up closes that gap

_log = logging.getLogger("webnn")


def _fingerprint(model: Model) -> str:
    inputs, outputs = (tuple(side.values()) for side in (model.input_values, model.output_values))
    return Subgraph(inputs, outputs, model.nodes).fingerprint()


def _key(model: Model, devices: list[Device], settings: object) -> str:
    machine = platform.node(), platform.machine(), devices
    bodies = (body for node in all_nodes(model) for body in node.bodies)
    fingerprints = [_fingerprint(each) for each in (model, *bodies)]
    return repr(("fastest", VERSION, machine, settings, fingerprints))


def _latency(
    device: Device,
    model: Model,
    inputs: Mapping[str, Array],
    expected: Expectation,
    options: dict[str, Any],
) -> float | None:
    """The median time of a run, or None if the device does not deserve to be timed."""
    with create_context(device=device, **options) as context:
        graph, given = compile_quietly(context, model), copies(inputs)
        graph._call_for(given)  # a device with fixed shapes compiles a free model only now
        if device.id not in graph.devices:  # the time would be a fallback's
            return None
        if expected.wrong_outputs(context.compute(graph, given), options["precision"]):
            _log.warning("%s is left out: its answer is wrong (see webnn.compare).", device.id)
            return None
        return float(np.median(latencies(lambda: context.compute(graph, given), _SECONDS)))


def fastest(
    model: Model,
    inputs: Mapping[str, Any] | None = None,
    *,
    fallback: bool = True,
    precision: Literal["default", "exact", "fast"] = "default",
    threads: int | None = None,
    cache: bool | str | os.PathLike[str] = True,
) -> Device:
    """Time a model on every automatic device, and give the fastest one whose answer is right.

    Without `inputs`, seeded random ones are used. The other arguments are as in `create_context`.
    The choice is remembered in the cache, for this model, these sizes and settings, and this
    machine.

    >>> b = webnn.GraphBuilder()
    >>> model = b.model({"y": b.relu(b.input("x", [2]))})
    >>> context = webnn.create_context(device=webnn.fastest(model))
    """
    inputs, model = model_inputs(model, inputs), seeded(model)
    options: dict[str, Any] = {
        "fallback": fallback,
        "precision": precision,
        "threads": threads,
        "cache": cache,
    }
    with create_context(backend=_reference.NAME, **options) as context:
        memory, threads = context._options.cache, context._options.threads
    devices = [device for device in plugins.devices() if device.automatic]
    shapes = [array.shape for array in inputs.values()]
    key = _key(model, devices, (fallback, precision, threads, shapes)) if memory.enabled else ""
    remembered = memory.get(key)
    if known := next((each for each in devices if each.id.encode() == remembered), None):
        return known
    start = time.perf_counter()
    expected = Expectation(model, inputs)
    times, all_answered = {_reference.DEVICE: time.perf_counter() - start}, True
    for device in sorted(devices, key=lambda device: device == _reference.DEVICE):
        if times.get(device, 0) > _HOPELESS * min(times.values()):
            continue
        try:
            if (latency := _latency(device, model, inputs, expected, options)) is not None:
                times[device] = latency
        except NotSupportedError as error:
            _log.info("%s is left out: %s", device.id, error)
        except Error as error:
            _log.warning("%s is left out: %s", device.id, error)
            all_answered = False  # it may only be busy, or short of memory
    winner = min(times, key=times.__getitem__)
    if all_answered:
        memory.put(key, winner.id.encode())
    return winner
