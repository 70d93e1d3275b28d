"""WebNN's operators as operations of an ML Program, for packages and for the backend alike.

A rule exists where Core ML defines an operation with WebNN's meaning, and for every primitive. Any
other node is declined, and its decomposition is lowered instead. That includes `round`,
`quantize`, `reduce_argmax` and `reduce_argmin`, whose ties Core ML leaves to the hardware.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from webnn import NotSupportedError
from webnn.backend import Node, Value
from webnn_coreml._lowering import elementwise, layers, movement, reduction  # noqa: F401
from webnn_coreml._lowering.net import (
    MAX_RANK,
    MIL_TYPES,
    MISSING_INTEGERS,
    Net,
    Operation,
    Tensor,
    lower,
)

__all__ = ["MIL_TYPES", "MISSING_INTEGERS", "Operation", "Program", "Tensor", "check", "translate"]


@dataclass(frozen=True)
class Program:
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    operations: list[Operation]


def check(node: Node) -> str | None:
    """None if the node has a lowering, or why it must be decomposed."""
    return lower.check(node)


def _unless(net: Net, failure: Tensor, y: Tensor) -> Tensor:
    """Core ML has no operation that raises, but a gather that validates its indices does."""
    net.label = "checks"
    row = net.reshape(y, [1, math.prod(y.shape)])
    return net.reshape(
        net.apply("gather", row, indices=failure, axis=0, validate_indices=True), y.shape
    )


def translate(
    nodes: Iterable[Node],
    inputs: Mapping[str, Value],
    outputs: Mapping[str, Value],
    *,
    halves: bool = False,
    failure: Value | None = None,
) -> Program:
    """Lower nodes that the table accepts. With `halves`, float32 is computed in float16.

    The program raises where the scalar `failure` is 1.
    """
    if not inputs:
        raise NotSupportedError("Core ML has no models without an input")
    if any(value.rank > MAX_RANK for value in (*inputs.values(), *outputs.values())):
        raise NotSupportedError(f"Core ML has no inputs or outputs above rank {MAX_RANK}")
    net = Net(halves=halves)
    sources = {name: net.tensor_of(value) for name, value in inputs.items()}
    tensors = dict(zip(inputs.values(), sources.values()))
    for node in nodes:
        net.label = node.label
        tensors.update((x, net.tensor_of(x)) for x in node.inputs if x not in tensors)
        results = lower.apply(net, node, *node.arguments(tensors))
        tensors.update(
            (y, net.reshape(result, y.shape)) for y, result in zip(node.outputs, results)
        )
    sinks = {name: tensors.get(y) or net.tensor_of(y) for name, y in outputs.items()}
    if failure is not None:
        name = min(sinks, key=lambda name: math.prod(sinks[name].shape))
        sinks[name] = _unless(net, tensors.get(failure) or net.tensor_of(failure), sinks[name])
    return Program(sources, sinks, net.operations(sinks.values()))
