"""WebNN's operators as ONNX nodes, for files and for ONNX Runtime alike.

A rule exists where ONNX has the operator with WebNN's meaning, and for every primitive. Any other
node is declined, and its decomposition is lowered instead.
"""

from collections.abc import Iterable, Sequence

from webnn.backend import Node, Value
from webnn_onnx._lowering import (  # noqa: F401
    casts,
    elementwise,
    integer_products,
    layers,
    movement,
    pooling,
    recurrent,
    reduction,
)
from webnn_onnx._lowering.net import USUAL, Body, Dialect, Net, Operation, Port, lower
from webnn_onnx._lowering.tensor import Tensor, constant

__all__ = [
    "USUAL",
    "Body",
    "Dialect",
    "Net",
    "Operation",
    "Port",
    "Tensor",
    "check",
    "constant",
    "operations",
    "translate",
]


def check(node: Node) -> str | None:
    """None if the node has a lowering, or why it must be decomposed."""
    return lower.check(node)


def translate(
    net: Net, nodes: Iterable[Node], inputs: dict[Value, Tensor], outputs: Sequence[Value]
) -> list[Tensor]:
    """Lower nodes that the table accepts, and give the tensors of `outputs`."""
    tensors = dict(inputs)
    net.sizes.read_from({tensor: value.shape for value, tensor in inputs.items()})

    def add_unwritten(values: Iterable[Value]) -> None:
        for x in values:
            if x not in tensors:
                is_empty = 0 in x.shape
                tensors[x] = net.filled(x.shape, 0, x.data_type) if is_empty else net.tensor_of(x)

    for node in nodes:
        net.label = node.label
        add_unwritten(node.inputs)
        rules = lower if net.dialect.overrides.check(node) else net.dialect.overrides
        tensors.update(zip(node.outputs, rules.apply(net, node, *node.arguments(tensors))))
        net.shapes.update((tensors[y], y.shape) for y in node.outputs)
    net.label = ""
    add_unwritten(outputs)
    results = [tensors[value] for value in outputs]
    return _unread(net, results)


def _unread(net: Net, results: list[Tensor]) -> list[Tensor]:
    """ONNX Runtime quantizes a result too, where a Transpose takes it to a QuantizeLinear."""
    needed = net.operations(results)
    if not any(operation.op_type == "QuantizeLinear" for operation in needed):
        return results
    read = {tensor for operation in needed for tensor in operation.inputs}
    return [net.emit("Identity", y) if y in read else y for y in results]


def operations(node: Node, dialect: Dialect = USUAL) -> list[Operation]:
    """The ONNX nodes that one accepted node becomes in a session, at most."""
    net = Net(dialect, mends_kernels=True)
    return net.operations(translate(net, [node], {}, node.outputs))
