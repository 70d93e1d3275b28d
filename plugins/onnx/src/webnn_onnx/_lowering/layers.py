"""Products, convolutions, softmax and normalizations."""

from typing import Any

import numpy as np

from webnn import ops
from webnn.backend import Node, Shape, is_fixed, reordered
from webnn_onnx._lowering.net import Net, lower
from webnn_onnx._lowering.tensor import Tensor, constant
from webnn_onnx._lowering.windows import padded, window_attributes, with_free_padding

lower.direct({ops.matmul: "MatMul"})
lower(ops.softmax)(lambda net, node, x: net.emit("Softmax", x, axis=node.options.axis))


def _drops_a_term(node: Node) -> str | None:
    if node.options.alpha == 0 or (node.options.beta == 0 and node.operand("c")):
        return "Gemm skips a term whose factor is 0, and its NaN with it"
    return None


@lower(ops.gemm, unless=_drops_a_term)
def _(net: Net, node: Node, a: Tensor, b: Tensor, c: Tensor | None) -> Tensor:
    options = node.options
    flips: dict[str, Any] = {"transA": int(options.a_transpose), "transB": int(options.b_transpose)}
    return net.emit("Gemm", a, b, c, alpha=options.alpha, beta=options.beta, **flips)


def _has_non_finite_taps(filter: Tensor) -> bool:
    """Kernels for constant filters skip the taps on padding, where 0 times such a weight is NaN."""
    return filter.constant is not None and not np.isfinite(filter.constant).all()


@lower(ops.conv2d)
def _(net: Net, node: Node, x: Tensor, filter: Tensor, bias: Tensor | None) -> Tensor:
    options, attributes = node.options, window_attributes(node)
    x, is_padded = net.relaid(x, options.input_layout, "nchw"), options.padding != (0,) * 4
    if (is_padded or not net.mends_kernels) and _has_non_finite_taps(filter):
        x = net.apart_from_padding(padded(net, node, x) if is_padded else x)
        attributes = {k: v for k, v in attributes.items() if k not in ("pads", "auto_pad")}
    else:
        x = with_free_padding(net, node, x)
    filter = net.relaid(filter, options.filter_layout, "oihw")
    y = net.emit("Conv", x, filter, bias, group=options.groups, **attributes)
    return net.relaid(y, "nchw", options.input_layout)


@lower(ops.conv_transpose2d)
def _(net: Net, node: Node, x: Tensor, filter: Tensor, bias: Tensor | None) -> Tensor:
    options, attributes = node.options, window_attributes(node)
    is_cropped = not is_fixed(options.padding + options.output_padding)
    attributes["output_padding"] = options.output_padding
    if is_cropped:  # attributes are constants, so it computes all that any size could need
        attributes["pads"] = (0, 0, 0, 0)
        attributes["output_padding"] = tuple(stride - 1 for stride in options.strides)
    x = net.relaid(x, options.input_layout, "nchw")
    filter = net.relaid(filter, options.filter_layout, "iohw")
    y = net.emit("ConvTranspose", x, filter, bias, group=options.groups, **attributes)
    if is_cropped:
        starts = options.padding[::2]
        sizes = reordered(node.output.shape, options.input_layout, "hw")
        ends = tuple(start + size for start, size in zip(starts, sizes))
        y = net.emit("Slice", y, net.sizes.vector(starts), net.sizes.vector(ends), constant([2, 3]))
    return net.relaid(y, "nchw", options.input_layout)


def _affine(
    net: Net, node: Node, shape: Shape, scale: Tensor | None, bias: Tensor | None
) -> tuple[Tensor, Tensor]:
    data_type = node.output.data_type
    return scale or net.filled(shape, 1, data_type), bias or net.filled(shape, 0, data_type)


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
        *_affine(net, node, node.inputs[1].shape, *affine),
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
        *_affine(net, node, reordered(node.output.shape, layout, "c"), *affine),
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
    scale = scale or net.filled(node.output.shape[first:], 1, x.data_type)
    return net.emit("LayerNormalization", x, scale, bias, axis=first, epsilon=node.options.epsilon)
