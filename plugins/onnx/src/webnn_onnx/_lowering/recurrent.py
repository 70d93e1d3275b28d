"""GRU and LSTM over a sequence. A single cell is as fast in pieces."""

from collections.abc import Sequence

import numpy as np

from webnn import ops
from webnn.backend import Dim, Node
from webnn_onnx._lowering.net import Net, lower
from webnn_onnx._lowering.tensor import Tensor, constant

_DIRECTIONS = {"forward": "forward", "backward": "reverse", "both": "bidirectional"}
_GATE_ORDERS = {ops.gru: "zrn", ops.lstm: "iofg"}


def _in_onnx_order(net: Net, node: Node, x: Tensor) -> Tensor:
    layout, order = node.options.layout, _GATE_ORDERS[node.operator]
    if layout == order:
        return x
    gates = np.arange(len(order) * node.options.hidden_size).reshape(len(order), -1)
    rows = gates[[layout.index(gate) for gate in order]].ravel()
    if x.constant is not None:
        return Tensor(x.data_type, x.constant[:, rows])
    return net.emit("Gather", x, constant(rows), axis=1)


def _joined_biases(net: Net, node: Node, biases: tuple[Tensor | None, ...]) -> Tensor | None:
    if not any(biases):
        return None
    zeros = net.filled(node.inputs[1].shape[:2], 0, node.output.data_type)
    first, second = (_in_onnx_order(net, node, bias or zeros) for bias in biases)
    if first.constant is not None and second.constant is not None:
        return Tensor(first.data_type, np.concatenate([first.constant, second.constant], axis=1))
    return net.emit("Concat", first, second, axis=1)


def has_finite_weights(node: Node) -> bool:
    """Whether those of a `gru` are finite constants, for which the kernel's repair is exact."""
    weights = (each for each in (*node.operands[1:3], *node.operands[4:]) if each)
    return all(each.constant is not None and np.isfinite(each.constant).all() for each in weights)


def has_free_steps(node: Node) -> bool:
    return isinstance(node.inputs[0].shape[0], Dim)


def gru_keeps_nan(node: Node) -> bool:
    """Whether a session mends the kernel, as it does where it cannot unroll the steps."""
    return node.operator is ops.gru and has_free_steps(node) and has_finite_weights(node)


def _nan_or_zero(net: Net, x: Tensor) -> Tensor:
    """For each row."""
    marks = net.emit("Min", net.emit("Abs", x), constant(0, x.data_type))
    return net.emit("ReduceSum", marks, constant([-1]))


def _with_nan(
    net: Net, node: Node, operands: Sequence[Tensor | None], last: Tensor, sequence: Tensor
) -> list[Tensor]:
    """NaN in an input, a state or a weight reaches every unit of each later state."""
    x, weight, recurrent, initial, *biases = operands
    assert x
    marks = net.emit("Unsqueeze", _nan_or_zero(net, x), constant([1]))
    ways = {"forward": [0], "backward": [1], "both": [0, 1]}[node.options.direction]
    runs = [net.emit("CumSum", marks, constant(0), reverse=way) for way in ways]
    marks = net.emit("Concat", *runs, axis=1)
    if initial:
        marks = net.emit("Add", marks, _nan_or_zero(net, initial))
    for each in () if has_finite_weights(node) else filter(None, (weight, recurrent, *biases)):
        row = net.emit("Reshape", each, constant([len(ways), 1, -1]))
        marks = net.emit("Add", marks, _nan_or_zero(net, row))
    any_step = net.emit("ReduceSum", marks, constant([0]), keepdims=0)
    return [net.emit("Add", last, any_step), net.emit("Add", sequence, marks)]


def _has_peepholes(node: Node) -> str | None:
    if node.operator is ops.lstm and node.operand("peephole_weight"):
        return "ONNX's output peephole sees the new cell state, and WebNN's the old one"
    return None


@lower(ops.gru, ops.lstm, unless=_has_peepholes)
def _(
    net: Net, node: Node, x: Tensor, weight: Tensor, recurrent: Tensor, *rest: Tensor | None
) -> list[Tensor]:
    options, is_gru = node.options, node.operator is ops.gru
    count = 1 if is_gru else 2
    weights = [_in_onnx_order(net, node, each) for each in (weight, recurrent)]
    sequence, *states = net.emit_many(
        node.operator.name.upper(),
        [x, *weights, _joined_biases(net, node, rest[count : count + 2]), None, *rest[:count]],
        [x.data_type] * (1 + count),
        hidden_size=options.hidden_size,
        direction=_DIRECTIONS[options.direction],
        activations=[name.title() for name in options.activations] * node.output.shape[0],
        **({"linear_before_reset": int(options.reset_after)} if is_gru else {}),
    )
    results = [*states, sequence]
    if gru_keeps_nan(node) if net.mends_kernels else is_gru:
        results = _with_nan(net, node, (x, weight, recurrent, *rest), *results)
    return results[: len(node.outputs)]
