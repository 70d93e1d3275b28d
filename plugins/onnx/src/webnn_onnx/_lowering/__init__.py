"""WebNN's operators as ONNX nodes, for files and for ONNX Runtime alike.

A rule exists where ONNX has the operator with WebNN's meaning, and for every primitive. Any other
node is declined, and its decomposition is lowered instead.
"""

from collections.abc import Iterable, Sequence

from webnn.backend import Node, Value
from webnn_onnx._lowering import (  # noqa: F401
    casts,
    elementwise,
    layers,
    movement,
    pooling,
    recurrent,
    reduction,
)
from webnn_onnx._lowering.net import Net, Operation, Tensor, lower

__all__ = ["Net", "Operation", "Tensor", "check", "operations", "translate"]


def check(node: Node) -> str | None:
    """None if the node has a lowering, or why it must be decomposed."""
    return lower.check(node)


def translate(
    net: Net, nodes: Iterable[Node], inputs: dict[Value, Tensor], outputs: Sequence[Value]
) -> list[Tensor]:
    """Lower nodes that the table accepts, and give the tensors of `outputs`."""
    tensors = dict(inputs)
    for node in nodes:
        net.label = node.label
        tensors.update((x, net.tensor_of(x)) for x in node.inputs if x not in tensors)
        tensors.update(zip(node.outputs, lower.apply(net, node, *node.arguments(tensors))))
    net.label = ""
    return [tensors[value] for value in outputs]


def operations(node: Node) -> list[Operation]:
    """The ONNX nodes that one accepted node becomes in a session, at most."""
    net = Net(mends_kernels=True)
    return net.operations(translate(net, [node], {}, node.outputs))
