"""Quantized products on the CPU, in the patterns that OpenVINO turns into its integer kernels.

Those are FakeQuantize for a quantization, and Convert, Subtract and Multiply for its inverse.
"""

from collections.abc import Callable

import numpy as np
import openvino as ov

from webnn import ops
from webnn.backend import (
    FLOATS,
    FOUR_BIT,
    Array,
    Node,
    Subgraph,
    Value,
    pack_four_bit,
    reordered,
    window,
)
from webnn.backend.mending import (
    QUANTIZED_PRODUCTS,
    are_usual_scales,
    is_by_channel,
    is_integer_network,
    is_one_step,
    may_saturate,
    unusual_layer,
)
from webnn_openvino._lowering.casts import BLOCK, dequantized, fake_quantized, keeping_its_rounding
from webnn_openvino._lowering.layers import (
    continues_a_chain,
    convolved,
    free_filter,
    is_padded_apart,
    product,
)
from webnn_openvino._lowering.net import BYTES, TYPES, Net, Port, lower

_FLOAT_PRODUCTS = (ops.matmul, ops.gemm, ops.conv2d, ops.conv_transpose2d)
_GROUP_CHANNELS = 4


def _is_by_floats(node: Node) -> bool:
    return node.inputs[0].data_type in FLOATS


def _has_fixed_steps(node: Node) -> bool:
    return is_one_step(*node.operands[2:4])


def _objection_to_floats(node: Node) -> str | None:
    """With activations that stay floats, the pieces keep the weights compressed just as well."""
    x, w, _, _, scale, zero_point, _, output_scale, _ = node.operands
    assert x and w and scale
    if node.options.get("activations") != "int8" or output_scale or x.data_type != "float32":
        return "its pieces are OpenVINO's own form"
    if w.rank != 2 or not all(each.is_constant for each in (w, scale, zero_point or w)):
        return "compressed weights are one constant matrix"
    if w.shape[0] // scale.shape[0] % BLOCK or scale.shape[1] != w.shape[1]:
        return f"compressed weights have blocks of a multiple of {BLOCK} in each column"
    return None


def _meets_ties(node: Node) -> bool:
    """FakeQuantize rounds after it adds the zero point, so an odd one sends a tie the other way.

    Ties are rare, unless the sums are scaled by a fraction of few bits.
    """
    x_scale, _, w_scale, _, _, scale, zero = (v.constant if v else None for v in node.operands[2:])
    assert x_scale is not None and w_scale is not None and scale is not None and zero is not None
    factors = np.float64(x_scale.item()) * w_scale / scale.item()
    return bool(zero.item() % 2 and np.any(np.frexp(factors)[0] * 256 % 1 == 0))


def _has_odd_groups(node: Node) -> bool:
    """These get a general kernel, which goes wrong where it has to quantize and dequantize."""
    if node.operator is not ops.quantized_conv2d or node.options.groups == 1:
        return False
    features, channels = reordered(node.inputs[1].shape, node.options.filter_layout, "oi")
    sizes = features // node.options.groups, channels
    return sizes != (1, 1) and any(size % _GROUP_CHANNELS for size in sizes)


def _loses_its_strides(node: Node) -> bool:
    """Steps before a 1x1 filter hide the integers. It then becomes a product of every pixel."""
    if node.operator is not ops.quantized_conv2d:
        return False
    return all(axis.taps == 1 for axis in window(node)) and is_padded_apart(node)


def objection(node: Node, saturates: Callable[[], bool]) -> str | None:
    """`saturates` tells whether the kernels for uint8 x int8 do on this CPU."""
    _, w, x_scale, _, w_scale, w_zero, _, scale, _ = node.operands
    assert w
    if _is_by_floats(node):
        return _objection_to_floats(node)
    if x_scale is None or w_scale is None:
        return "OpenVINO has no product that gives int32"
    if scale and (reason := unusual_layer(node)):
        return reason
    if scale and _meets_ties(node):
        return "FakeQuantize would round its ties the other way"
    if x_scale.size != 1 or x_scale.data_type != "float32":
        return "its kernel takes one float32 scale for the input"
    if node.operator is ops.quantized_matmul and w.rank != 2:
        return "its kernel takes one matrix of weights"
    if not (_has_fixed_steps(node) or node.operator is ops.quantized_matmul):
        return "its kernel takes a constant scale for the input"
    if not (are_usual_scales(w_scale.constant) and is_by_channel(node, w_scale)):
        return "its kernel takes a positive scale for each channel"
    if _has_odd_groups(node):
        return f"its kernel takes groups of one channel, or of a multiple of {_GROUP_CHANNELS}"
    if _loses_its_strides(node):
        return "its kernel takes no strided 1x1 filter with padding or a lone column"
    if (weights := _centred(w, w_zero)) is None:
        return "its kernel takes constant weights that are int8 without their zero point"
    is_signed = node.inputs[0].data_type == "int8"  # then it halves the weights, and loses a bit
    if (is_signed or may_saturate(weights)) and saturates():
        return "its kernel is not exact on a CPU without VNNI"
    return None


def runs_in_integers(subgraph: Subgraph, saturates: Callable[[], bool]) -> bool:
    """Whether OpenVINO may see every quantization. It would take declined products along."""
    has_others = any(node.operator in _FLOAT_PRODUCTS for node in subgraph.nodes)
    return is_integer_network(subgraph) and not (has_others and saturates())


def _centred(w: Value, zero_point: Value | None) -> Array | None:
    """The weights less their zero point, if those are constants that int8 holds."""
    zeros = np.zeros((), np.int8) if zero_point is None else zero_point.constant
    if w.data_type not in BYTES or w.constant is None or zeros is None:
        return None
    if w.data_type == "int8" and not zeros.any():
        return w.constant
    centred = w.constant.astype(np.int16) - zeros
    return centred.astype(np.int8) if centred.min() >= -128 and centred.max() <= 127 else None


def _weights(net: Net, node: Node, arranged: Callable[[Array], Array]) -> Port:
    """OpenVINO finds the pattern only if nothing but a reshape into groups follows it."""
    w, scale = _centred(node.inputs[1], node.operands[5]), node.operands[4]
    assert w is not None and scale and scale.constant is not None
    steps = net.convert(net.constant(arranged(w)), "float32")
    return net.emit("Multiply", steps, net.constant(arranged(scale.constant)))


def _activations(net: Net, node: Node, x: Port) -> Port:
    _, _, scale, zero_point, *_ = node.operands
    assert scale
    return dequantized(net, x, scale, zero_point)


def _finished(net: Net, node: Node, y: Port) -> Port:
    scale, zero_point = node.operands[-2:]
    return fake_quantized(net, y, scale, zero_point) if scale and zero_point else y


def _compressed(net: Net, numbers: Array, data_type: str) -> Port:
    """[rows, blocks, length] as floats. A signed type is moved up, for the int8 kernels."""
    bits = 4 if data_type in FOUR_BIT else 8
    unsigned = np.ascontiguousarray(numbers).view(np.uint8) & np.uint8((1 << bits) - 1)
    if not data_type.startswith("u"):
        unsigned ^= 1 << (bits - 1)
    if bits == 8:
        return net.convert(net.constant(unsigned), "float32")
    tensor = ov.Tensor(pack_four_bit(unsigned), ov.Shape(numbers.shape), ov.Type.u4)
    return net.convert(ov.op.Constant(tensor, shared_memory=False).output(0), "float32")


def _by_blocks(net: Net, node: Node, a: Port) -> Port:
    w, _, _, scales, zeros = (v.constant if v else None for v in node.operands[1:6])
    assert w is not None and scales is not None
    (depth, count), blocks, data_type = w.shape, len(scales), node.inputs[1].data_type
    steps = _compressed(net, w.T.reshape(count, blocks, -1), data_type)
    zeros = np.zeros((1, 1), np.uint8) if zeros is None else zeros
    steps = net.emit("Subtract", steps, _compressed(net, zeros.T[..., None], data_type))
    weights = net.emit("Multiply", steps, net.constant(scales.T[..., None]))
    weights = net.reshape(weights, (count, depth))
    return product(net, node, a, weights, (False, True))


def _by_free_steps(net: Net, node: Node, a: Port, scale: Port, zero_point: Port | None) -> Port:
    """The kernel gets the integers as they are. Their zero point and scale come after it."""
    w, scales = _centred(node.inputs[1], node.operands[5]), node.operands[4]
    assert w is not None and scales and scales.constant is not None
    unit = Value.of(np.ones((), np.float32))
    origin = Value.of(np.zeros((), node.inputs[0].data_type))
    steps = dequantized(net, fake_quantized(net, net.convert(a, "float32"), unit, origin), unit)
    y = net.emit(
        "MatMul", steps, _weights(net, node, np.transpose), transpose_a=False, transpose_b=True
    )
    if zero_point is not None:
        totals = (w.sum(0, np.int64) * scales.constant[0]).astype(np.float32)
        shift = net.emit("Multiply", net.convert(zero_point, "float32"), net.constant(totals))
        y = net.emit("Subtract", y, shift)
    return net.emit("Multiply", y, scale)


@lower(ops.quantized_matmul, data_types=TYPES + FOUR_BIT)
def _(net: Net, node: Node, a: Port, _: Port, *others: Port | None) -> Port:
    is_raised = not _is_by_floats(node) and continues_a_chain(net, node)
    if is_raised:  # only matrices are chained, and a fence would cost it the integer kernel
        a = net.reshape(a, (1, *node.inputs[0].shape))
    if _is_by_floats(node):
        y = _by_blocks(net, node, a)
    elif _has_fixed_steps(node):
        factors = _activations(net, node, a), _weights(net, node, np.transpose)
        y = net.emit("MatMul", *factors, transpose_a=False, transpose_b=True)
    else:
        y = _by_free_steps(net, node, a, *others[:2])
    y = _finished(net, node, y if others[4] is None else net.emit("Add", y, others[4]))
    return net.reshape(y, node.output.shape) if is_raised else y


@lower(ops.quantized_conv2d, unless=free_filter)
def _(net: Net, node: Node, x: Port, _: Port, *others: Port | None) -> Port:
    order, layout = node.options.filter_layout, node.options.input_layout
    filter = _weights(net, node, lambda array: array.transpose([order.index(a) for a in "oihw"]))
    x = _activations(net, node, net.channels_first(node, x, layout))
    y = convolved(net, node, x, filter, others[4])
    y = _finished(net, node, keeping_its_rounding(net, node, y))
    return net.relaid(y, "nchw", layout)


@lower(ops.dynamic_quantize)
def _(net: Net, node: Node, x: Port) -> list[Port]:
    """Its reductions skip NaN, so a sum takes that into the scale."""
    axes = range(node.output.rank)
    low, high, total = (net.reduced(f"Reduce{n}", x, axes, ()) for n in ("Min", "Max", "Sum"))
    low, high = net.emit("Minimum", low, 0), net.emit("Maximum", high, 0)
    span = net.quotient(net.emit("Subtract", high, low), net.like(x, 255))
    scale = net.with_nan_of(
        total, net.emit("Select", net.emit("Equal", low, high), net.like(x, 1), span)
    )

    def as_steps(y: Port) -> Port:
        return net.emit("Clamp", y, min=0.0, max=255.0)

    def in_steps(y: Port) -> Port:
        return net.emit("Round", net.quotient(y, scale), mode="half_to_even")

    zero_point = as_steps(in_steps(net.emit("Multiply", low, -1)))
    steps = as_steps(net.emit("Add", in_steps(x), zero_point))
    return [net.convert(steps, "uint8"), scale, net.convert(zero_point, "uint8")]


def may_quantize_activations(subgraph: Subgraph) -> bool:
    """The setting holds for a whole model, so every product with compressed weights must ask."""
    products = [node for node in subgraph.nodes if node.operator in QUANTIZED_PRODUCTS]
    has_other_weights = any(
        node.operator is ops.dequantize_linear and node.inputs[0].is_constant
        for node in subgraph.nodes
    )
    return bool(products) and all(map(_is_by_floats, products)) and not has_other_weights
