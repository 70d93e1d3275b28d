"""Products, convolutions, softmax and normalizations."""

from typing import Any

from webnn import ops
from webnn.backend import Node, Shape, reordered, window
from webnn_onnx._lowering.net import Net, Tensor, filled, lower

lower.direct({ops.matmul: "MatMul"})
lower(ops.softmax)(lambda net, node, x: net.emit("Softmax", x, axis=node.options.axis))


def window_attributes(node: Node) -> dict[str, Any]:
    rows, columns = window(node)
    attributes = {
        "kernel_shape": (rows.taps, columns.taps),
        "strides": (rows.stride, columns.stride),
        "pads": (rows.before, columns.before, rows.after, columns.after),
    }
    if max(node.options.dilations) > 1:
        attributes["dilations"] = node.options.dilations
    return attributes


def _drops_a_term(node: Node) -> str | None:
    if node.options.alpha == 0 or (node.options.beta == 0 and node.operand("c")):
        return "Gemm skips a term whose factor is 0, and its NaN with it"
    return None


@lower(ops.gemm, unless=_drops_a_term)
def _(net: Net, node: Node, a: Tensor, b: Tensor, c: Tensor | None) -> Tensor:
    options = node.options
    flips: dict[str, Any] = {"transA": int(options.a_transpose), "transB": int(options.b_transpose)}
    return net.emit("Gemm", a, b, c, alpha=options.alpha, beta=options.beta, **flips)


@lower(ops.conv2d, ops.conv_transpose2d)
def _(net: Net, node: Node, x: Tensor, filter: Tensor, bias: Tensor | None) -> Tensor:
    options, attributes = node.options, window_attributes(node)
    op_type, order = "Conv", "oihw"
    if node.operator is ops.conv_transpose2d:
        op_type, order = "ConvTranspose", "iohw"
        attributes["output_padding"] = options.output_padding
    x = net.relaid(x, options.input_layout, "nchw")
    filter = net.relaid(filter, options.filter_layout, order)
    y = net.emit(op_type, x, filter, bias, group=options.groups, **attributes)
    return net.relaid(y, "nchw", options.input_layout)


def _affine(
    node: Node, shape: Shape, scale: Tensor | None, bias: Tensor | None
) -> tuple[Tensor, Tensor]:
    data_type = node.output.data_type
    return scale or filled(shape, 1, data_type), bias or filled(shape, 0, data_type)


def _lacks_a_batch(node: Node) -> str | None:
    return None if node.options.axis else "BatchNormalization needs a batch axis first"


@lower(ops.batch_normalization, unless=_lacks_a_batch)
def _(
    net: Net, node: Node, x: Tensor, mean: Tensor, variance: Tensor, *affine: Tensor | None
) -> Tensor:
    order = [axis for axis in range(node.output.rank) if axis != node.options.axis]
    order.insert(1, node.options.axis)
    y = net.emit(
        "BatchNormalization",
        net.transpose(x, order),
        *_affine(node, node.inputs[1].shape, *affine),
        mean,
        variance,
        epsilon=node.options.epsilon,
    )
    return net.transpose(y, [order.index(axis) for axis in range(len(order))])


def _has_one_pixel(node: Node) -> str | None:
    if reordered(node.output.shape, node.options.layout, "hw") == (1, 1):
        return "InstanceNormalization magnifies the rounding of a lone pixel"
    return None


@lower(ops.instance_normalization, unless=_has_one_pixel)
def _(net: Net, node: Node, x: Tensor, *affine: Tensor | None) -> Tensor:
    layout = node.options.layout
    y = net.emit(
        "InstanceNormalization",
        net.relaid(x, layout, "nchw"),
        *_affine(node, reordered(node.output.shape, layout, "c"), *affine),
        epsilon=node.options.epsilon,
    )
    return net.relaid(y, "nchw", layout)


def _has_inner_axes(node: Node) -> str | None:
    axes = node.options.axes
    if axes and axes == tuple(range(axes[0], node.output.rank)):
        return None
    return "LayerNormalization takes only the last axes, in order"


@lower(ops.layer_normalization, unless=_has_inner_axes)
def _(net: Net, node: Node, x: Tensor, scale: Tensor | None, bias: Tensor | None) -> Tensor:
    first = node.options.axes[0]
    scale = scale or filled(node.output.shape[first:], 1, x.data_type)
    return net.emit("LayerNormalization", x, scale, bias, axis=first, epsilon=node.options.epsilon)
