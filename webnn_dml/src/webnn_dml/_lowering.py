"""Where DirectML differs from the ONNX that webnn-onnx lowers to."""

import math
from dataclasses import replace

from webnn import ops
from webnn.backend import (
    ALL_TYPES,
    FLOATS,
    FOUR_BIT,
    LoweringTable,
    Node,
    Options,
    Subgraph,
    Value,
    value_range,
)
from webnn_dml._float16 import rounded
from webnn_dml._int64 import SEARCHES, SUBSTITUTES
from webnn_onnx import runtime
from webnn_onnx.runtime import Net, Tensor, constant

_FLOAT16_INTEGERS = 2048  # it holds every integer up to this
_MAX_MATRIX_RANK = 4
_USUAL = "the usual rule holds"

override = LoweringTable()

# From opset 18 on, DirectML has no kernel that scatters.
DIALECT = runtime.Dialect(
    opset=17, exact_integers=True, overrides=override, substitutes=SUBSTITUTES
)


def _objection(node: Node, operation: runtime.Operation) -> str | None:
    kind, types = operation.op_type, {x.data_type for x in operation.inputs if x}
    if kind == "HardSwish":
        return "DirectML has no HardSwish"
    if kind in ("IsInf", "DequantizeLinear") and "float16" in types:
        return f"DirectML has no {kind} for float16"
    if kind in SEARCHES and "int64" in types:
        return f"DirectML's {kind} misorders int64"
    if kind == "Trilu" and node.output.rank > _MAX_MATRIX_RANK:
        return f"DirectML has no Trilu above rank {_MAX_MATRIX_RANK}"
    if kind == "GatherND" and node.inputs[1].rank == 1:
        return "DirectML's GatherND takes no lone index"
    if kind in ("AveragePool", "LpPool") and "dilations" in operation.attributes:
        return f"opset 17 has no dilated {kind}"
    if "block_size" in operation.attributes:
        return f"opset 17 has no {kind} in blocks"
    return None


def check(node: Node) -> str | None:
    if reason := runtime.check(node):
        return reason
    objections = (_objection(node, each) for each in runtime.operations(node, DIALECT))
    return next(filter(None, objections), None)


def with_unread_outputs(subgraph: Subgraph) -> Subgraph:
    """The provider fuses an activation with the node before it, even if that writes an output.

    So each output passes through an Identity, which ONNX Runtime drops where nothing else reads.
    """
    if len(subgraph.outputs) == 1:
        return subgraph
    copies = tuple(
        Node(ops.identity, (y,), Options({}), (Value(y.shape, y.data_type),))
        for y in subgraph.outputs
    )
    outputs = tuple(node.output for node in copies)
    return replace(subgraph, outputs=outputs, nodes=subgraph.nodes + copies)


@override(ops.identity, data_types=ALL_TYPES + FOUR_BIT)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    return net.emit("Identity", x)


@override(ops.matmul, unless=lambda node: _USUAL if node.output.rank <= _MAX_MATRIX_RANK else None)
def _(net: Net, node: Node, *operands: Tensor) -> Tensor:
    """The batch axes become one."""
    batch, stacks = node.output.shape[:-2], []
    for x, value in zip(operands, node.inputs):
        count, matrix = math.prod(value.shape[:-2]), value.shape[-2:]
        if count not in (1, math.prod(batch)):
            x, count = net.emit("Expand", x, constant(batch + matrix)), math.prod(batch)
        stacks.append(net.reshape(x, (count, *matrix)))
    return net.reshape(net.emit("MatMul", *stacks), node.output.shape)


def _casts_rightly(node: Node) -> str | None:
    source, target = node.inputs[0].data_type, node.output.data_type
    (low, high), (lowest, highest) = value_range(source), value_range(target)
    if target == "float16":
        return _USUAL if source == target or high <= _FLOAT16_INTEGERS else None
    if source in FLOATS:
        return _USUAL
    return _USUAL if node.output.dtype.itemsize > 1 or lowest <= low <= high <= highest else None


def _rounding(net: Net, node: Node, x: Tensor) -> Tensor:
    # The Reshape keeps ONNX Runtime from dropping the rounding before a cast back.
    return net.reshape(rounded(net, net.cast(x, "float32")), node.output.shape)


def _wrapping(net: Net, node: Node, x: Tensor) -> Tensor:
    """DirectML saturates a cast to 8 bits, where WebNN keeps the low ones."""
    lowest, highest = (int(bound) for bound in value_range(node.output.data_type))
    period = highest - lowest + 1
    if x.data_type in ("int64", "uint64"):
        wide = constant(period, x.data_type)
        x = net.emit("Sub", x, net.emit("Mul", net.emit("Div", x, wide), wide))
    offset = constant(-lowest, "int32")
    shifted = net.emit("Add", net.cast(x, "int32"), offset)
    wrapped = net.emit("Sub", net.emit("Mod", shifted, constant(period, "int32")), offset)
    return net.cast(wrapped, net.carrier(node.output.data_type))


@override(ops.cast, data_types=ALL_TYPES + FOUR_BIT, unless=_casts_rightly)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    return (_rounding if node.output.data_type == "float16" else _wrapping)(net, node, x)


@override(ops.log, data_types=("float16",))
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    """WebNN wants this one rounded to the nearest, which Direct3D does not promise."""
    return rounded(net, net.emit("Log", net.cast(x, "float32")))


@override(ops.gelu)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    """In the form that ONNX Runtime fuses into one kernel."""
    wide = net.cast(x, "float32")
    root, one, half = (constant(number, "float32") for number in (math.sqrt(2), 1, 0.5))
    twice_below = net.emit("Add", net.emit("Erf", net.emit("Div", wide, root)), one)
    return net.cast(net.emit("Mul", net.emit("Mul", wide, twice_below), half), x.data_type)
