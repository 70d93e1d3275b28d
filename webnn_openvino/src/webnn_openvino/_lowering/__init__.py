"""From a subgraph to an OpenVINO model. What has no rule here, the core decomposes."""

from typing import Any

import openvino as ov

from webnn import ops
from webnn.backend import FLOATS, FOUR_BIT, LoweringTable, Node, Subgraph, Value
from webnn_openvino._lowering import (  # noqa: F401
    casts,
    elementwise,
    integers,
    layers,
    movement,
    products,
    recurrent,
    reduction,
)
from webnn_openvino._lowering.net import Net, Port, lower, port_type
from webnn_openvino._lowering.npu import lower_for_npu
from webnn_openvino._lowering.sizes import CARRIER_TYPE, carried_size, parameter

__all__ = ["CARRIER_TYPE", "build_model", "carried_size", "needs_float32", "port_type", "rules_for"]


def rules_for(device_type: str) -> LoweringTable:
    return lower_for_npu if device_type == "npu" else lower


def needs_float32(node: Node) -> bool:
    """Whether the node has an exact result, which 16-bit floats would not reach."""
    return node.output.data_type not in FLOATS and (
        node.operator is ops.div
        or (node.operator is ops.cast and node.inputs[0].data_type in FLOATS)
    )


def _received(net: Net, value: Value, x: Port) -> Port:
    if value.data_type in FOUR_BIT:
        return integers.wrapped(net, net.convert(x, "int32"), value.data_type)
    return net.convert(x, value.data_type)


def _delivered(net: Net, value: Value, x: Port) -> Port:
    if value.data_type == "int4":  # NumPy keeps the high nibble clear
        x = integers.wrapped(net, net.convert(x, "int32"), "uint4")
    # A result that is wired straight to a parameter would leave the caller's array unwritten.
    return net.reshape(net.retype(x, port_type(value.data_type)), value.shape, value.shape)


def build_model(subgraph: Subgraph, device_type: str, in_integers: bool = False) -> Any:
    """Ports are bound by position. After the subgraph's inputs come those that carry sizes.

    With `in_integers`, quantizations take the form that lets OpenVINO keep tensors in 8 bits.
    """
    net = Net(subgraph, is_cpu=device_type == "cpu", in_integers=in_integers)
    parameters = [parameter(port_type(value.data_type), value.shape) for value in subgraph.inputs]
    for value, each in zip(subgraph.inputs, parameters):
        net.sizes.offer(each.output(0), value.shape)
    inputs = [_received(net, v, p.output(0)) for v, p in zip(subgraph.inputs, parameters)]
    outputs = rules_for(device_type).translate(net, subgraph, inputs, net.weight)
    results = [ov.op.Result(_delivered(net, v, x)) for v, x in zip(subgraph.outputs, outputs)]
    return ov.Model(results, [*parameters, *net.sizes.carriers], "webnn")
