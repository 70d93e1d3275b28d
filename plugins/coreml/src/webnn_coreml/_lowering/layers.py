"""Matrix products, convolutions, pools and resizing."""

import numpy as np

from webnn import ops
from webnn.backend import FLOATS, Node, Shape, reordered, window
from webnn_coreml._lowering.elementwise import binary
from webnn_coreml._lowering.movement import gathered, padded
from webnn_coreml._lowering.net import Net, Tensor, constant, lower

_POOLS = {ops.average_pool2d: "avg_pool", ops.l2_pool2d: "l2_pool", ops.max_pool2d: "max_pool"}


@lower(ops.matmul)
def _(net: Net, node: Node, a: Tensor, b: Tensor) -> Tensor:
    return net.apply("matmul", a, node.output.shape, y=b)


def _scales(node: Node) -> str | None:
    return None if node.options.alpha == node.options.beta == 1 else "no gemm with alpha or beta"


@lower(ops.gemm, unless=_scales)
def _(net: Net, node: Node, a: Tensor, b: Tensor, c: Tensor | None) -> Tensor:
    shape = node.output.shape
    a = net.transpose(a, (1, 0)) if node.options.a_transpose else a
    if not net.is_weight(b):
        y = net.apply("matmul", a, shape, y=b, transpose_y=node.options.b_transpose)
    else:
        weight = b if node.options.b_transpose else net.transpose(b, (1, 0))
        bias = constant(np.zeros(shape[1]), a.data_type)
        if c and c.constant is not None and c.shape in (bias.shape, (1, *bias.shape)):
            bias, c = net.reshape(c, bias.shape), None
        y = net.apply("linear", a, shape, weight=weight, bias=bias)
    return binary(net, "add", y, c) if c else y


def _biased(net: Net, y: Tensor, bias: Tensor | None) -> Tensor:
    return binary(net, "add", y, net.reshape(bias, [1, *bias.shape, 1, 1])) if bias else y


def _nchw_shape(node: Node, layout: str) -> Shape:
    return reordered(node.output.shape, layout, "nchw")


@lower(ops.conv2d)
def _(net: Net, node: Node, x: Tensor, filter: Tensor, bias: Tensor | None) -> Tensor:
    options, layout = node.options, node.options.input_layout
    x, filter = net.relaid(x, layout, "nchw"), net.relaid(filter, options.filter_layout, "oihw")
    padding, strides, dilations = options.padding, options.strides, options.dilations
    if max(dilations) > 1 and not net.is_weight(filter):
        # Core ML dilates only constant filters, so the windows are laid side by side.
        x = padded(net, x, padding[::2], padding[1::2])
        for axis, each in enumerate(window(node), 2):
            starts = np.arange(each.count)[:, None] * each.stride
            taps = starts + np.arange(each.taps) * each.dilation
            x = gathered(net, x, constant(taps.ravel(), "int32"), axis)
        padding, strides, dilations = (0, 0, 0, 0), filter.shape[2:], (1, 1)
    fused = bias is not None and bias.constant is not None and net.is_weight(filter)
    y = net.apply(
        "conv",
        x,
        _nchw_shape(node, layout),
        weight=filter,
        bias=bias if fused else None,
        strides=list(strides),
        pad_type="custom",
        pad=list(padding),
        dilations=list(dilations),
        groups=options.groups,
    )
    return net.relaid(y if fused else _biased(net, y, bias), "nchw", layout)


def _beyond_reach(node: Node) -> list[int]:
    """For height and width, how much of the output padding no input element reaches."""
    extras = node.options.output_padding
    return [max(extra - axis.after, 0) for extra, axis in zip(extras, window(node))]


def _irregular_transpose(node: Node) -> str | None:
    options = node.options
    if node.inputs[1].constant is None:
        return "no conv_transpose2d with a computed filter"
    if max(options.strides) > 1 and max(options.dilations) > 1:
        return "no conv_transpose2d with both strides and dilations"
    sizes = _nchw_shape(node, options.input_layout)[2:]
    if any(extra >= size for extra, size in zip(_beyond_reach(node), sizes)):
        return "no conv_transpose2d whose output is all padding"
    return None


@lower(ops.conv_transpose2d, unless=_irregular_transpose)
def _(net: Net, node: Node, x: Tensor, filter: Tensor, bias: Tensor | None) -> Tensor:
    options, layout, beyond = node.options, node.options.input_layout, _beyond_reach(node)
    batch, features, height, width = _nchw_shape(node, layout)
    shape = [batch, features, height - beyond[0], width - beyond[1]]
    cropped = []  # Core ML has no output padding: it becomes less cropping, and then zeros
    for axis, extra in zip(window(node), options.output_padding):
        cropped += [axis.before, max(axis.after - extra, 0)]
    fused = bias is not None and bias.constant is not None and not any(beyond)
    y = net.apply(
        "conv_transpose",
        net.relaid(x, layout, "nchw"),
        shape,
        weight=net.relaid(filter, options.filter_layout, "iohw"),
        bias=bias if fused else None,
        strides=list(options.strides),
        pad_type="custom",
        pad=cropped,
        output_shape=shape,
        dilations=list(options.dilations),
        groups=options.groups,
    )
    if not fused:
        y = _biased(net, padded(net, y, [0, 0], beyond), bias)
    return net.relaid(y, "nchw", layout)


def _irregular_pool(node: Node) -> str | None:
    axes = window(node)
    if any(axis.span > axis.taps for axis in axes):
        return f"no {node.operator} with dilations"
    if any(max(axis.before, axis.after) >= axis.taps for axis in axes):
        return f"no {node.operator} whose padding holds a whole window"
    return None


@lower(*_POOLS, data_types=FLOATS, unless=_irregular_pool)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    options, layout = node.options, node.options.layout
    y = net.apply(
        _POOLS[node.operator],
        net.relaid(x, layout, "nchw"),
        _nchw_shape(node, layout),
        kernel_sizes=list(options.window_dimensions),
        strides=list(options.strides),
        pad_type="custom",
        pad=list(options.padding),
        exclude_padding_from_average=True if node.operator is ops.average_pool2d else None,
    )
    return net.relaid(y, "nchw", layout)


def _uneven(node: Node) -> str | None:
    sizes = zip(node.inputs[0].shape, node.output.shape)
    if node.options.mode != "linear" and any(new % old for old, new in sizes):
        return "no nearest-neighbor resample2d but by whole factors"  # ties might fall otherwise
    return None


@lower(ops.resample2d, data_types=FLOATS, unless=_uneven)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    axes, (height, width) = node.options.axes, node.options.sizes
    order = [*(axis for axis in range(4) if axis not in axes), *axes]
    x = net.transpose(x, order)
    shape = (*x.shape[:2], height, width)
    if node.options.mode == "linear":
        sizes = {"target_size_height": height, "target_size_width": width}
        y = net.apply("resize_bilinear", x, shape, sampling_mode="UNALIGN_CORNERS", **sizes)
    else:
        y = net.apply(
            "upsample_nearest_neighbor",
            x,
            shape,
            scale_factor_height=height // x.shape[2],
            scale_factor_width=width // x.shape[3],
        )
    return net.transpose(y, np.argsort(order).tolist())
