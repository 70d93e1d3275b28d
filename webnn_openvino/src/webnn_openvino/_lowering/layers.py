"""Products, convolutions, pools, resampling and normalizations.

OpenVINO's operations are NCHW. It cancels the transposes between neighbours in an NHWC graph.
"""

import math
from typing import Any

import numpy as np

from webnn import ops
from webnn.backend import FLOATS, Node, Shape, Value, WindowAxis, is_fixed, window
from webnn_openvino._lowering.elementwise import (
    ends_attention,
    exponential,
    is_stepwise,
    nearest_sources,
)
from webnn_openvino._lowering.net import BYTES, Net, Port, lower, stretched
from webnn_openvino._lowering.reduction import keeping_infinity, reduce

_MATRIX_PRODUCTS = (ops.matmul, ops.gemm, ops.quantized_matmul)
_CHAINED_ROWS, _CHAINED_FEATURES = 8, 256


def _affine(net: Net, x: Port, scale: Port | None, bias: Port | None, shape: Shape) -> Port:
    for operation, operand in (("Multiply", scale), ("Add", bias)):
        if operand is not None:
            x = net.emit(operation, x, net.reshape(operand, shape))
    return x


def _scaled(net: Net, x: Port, factor: float) -> Port:
    return x if factor == 1 else net.emit("Multiply", x, factor)


def continues_a_chain(net: Net, node: Node) -> bool:
    """Whether OpenVINO would fuse this small product with an earlier one.

    That kernel goes wrong on scales by channel, and its compiler can crash.
    """
    a, weights = node.inputs[:2]
    if not (net.is_cpu and node.is_fixed and a.rank == weights.rank == 2):
        return False
    is_small = node.output.shape[0] <= _CHAINED_ROWS and max(weights.shape) <= _CHAINED_FEATURES
    return (
        is_small
        and weights not in net.variables
        and any(n.operator in (*_MATRIX_PRODUCTS, ops.softmax) for n in nearest_sources(net, [a]))
    )


def product(net: Net, node: Node, a: Port, b: Port, transposes: tuple[bool, bool]) -> Port:
    """Of floats."""
    a = net.fenced(a) if continues_a_chain(net, node) else a
    return net.emit("MatMul", a, b, transpose_a=transposes[0], transpose_b=transposes[1])


def _meets_a_column(net: Net, value: Value) -> bool:
    """Whether the element-wise steps after it bring in an operand with one number for each row."""
    pending, seen = [value], {value}
    for reader in (reader for each in pending for reader in net.readers[each]):
        if is_stepwise(reader) and reader.output not in seen:
            if any(x.rank > 1 and x.shape[-1] == 1 != x.shape[-2] for x in reader.inputs):
                return True
            pending.append(reader.output)
            seen.add(reader.output)
    return False


@lower(ops.matmul)
def _(net: Net, node: Node, a: Port, b: Port) -> Port:
    y = product(net, node, a, b, (False, False))
    # Fused attention loses its place in such an operand when a head has several blocks of features.
    is_at_risk = net.is_cpu and ends_attention(net, node) and _meets_a_column(net, node.output)
    return net.fenced(y) if is_at_risk else y


@lower(ops.gemm)
def _(net: Net, node: Node, a: Port, b: Port, c: Port | None) -> Port:
    options = node.options
    y = product(net, node, a, b, (options.a_transpose, options.b_transpose))
    y = _scaled(net, y, options.alpha)
    if c is None:
        return y
    given = node.inputs[2].shape
    c = net.broadcast(c, given, stretched(given, node.output.shape))
    return net.emit("Add", y, _scaled(net, c, options.beta))


def _auto_pad(node: Node) -> str | None:
    """The mode that gives the node's padding. Only fixed amounts can be explicit."""
    if is_fixed(node.options.padding):
        return "explicit"
    for mode, order in ("same_upper", 1), ("same_lower", -1):
        if all((axis.before, axis.after) == axis.same_padding()[::order] for axis in window(node)):
            return mode
    return None


def _geometry(node: Node) -> dict[str, Any]:
    options = node.options
    padding = options.padding if is_fixed(options.padding) else (0,) * 4
    return {
        "strides": list(options.strides),
        "dilations": list(options.dilations),
        "pads_begin": list(padding[0::2]),
        "pads_end": list(padding[1::2]),
        "auto_pad": _auto_pad(node),
    }


def _mishandles_strides(node: Node) -> bool:
    """OpenVINO moves a 1x1 filter's strides before the padding, and misreads for a lone column."""
    rows, columns = window(node)
    is_pointwise = rows.taps == columns.taps == 1 and max(node.options.strides) > 1
    is_padded = node.options.padding != (0,) * 4
    return (is_pointwise and is_padded) or columns.count == 1 < columns.stride


def is_padded_apart(node: Node) -> bool:
    """Whether a convolution's window needs steps of its own before the kernel."""
    return _mishandles_strides(node) or not _auto_pad(node)


def free_filter(node: Node) -> str | None:
    if not is_fixed(node.inputs[1].shape):
        return "a filter's sizes must be fixed"
    options = node.options
    is_plain = node.operator is not ops.conv_transpose2d
    if is_plain or is_fixed((*options.padding, *options.output_padding)):
        return None
    return "the padding of a transposed convolution must be fixed"


def _pads_non_finite_taps(net: Net, node: Node) -> bool:
    """Kernels skip the taps that fall on padding, where 0 times such a weight is NaN."""
    filter = node.inputs[1]
    if node.operator is not ops.conv2d or node.options.padding == (0,) * 4:
        return False
    if filter.constant is None:
        return filter in net.variables
    return not np.isfinite(filter.constant).all()


def convolved(net: Net, node: Node, x: Port, filter: Port, bias: Port | None) -> Port:
    """Of an NCHW image, by a filter in OpenVINO's order."""
    options, attributes, operation = node.options, _geometry(node), "Convolution"
    if node.operator is ops.conv_transpose2d:
        operation = "ConvolutionBackpropData"
        attributes["output_padding"] = list(options.output_padding)
    elif is_padded_apart(node) or _pads_non_finite_taps(net, node):
        before, after = ((0, 0, *options.padding[end::2]) for end in (0, 1))
        x = net.fenced(net.padded(x, before, after, 0))
        if (columns := window(node)[1]).count == 1:
            x = net.part(x, 3, 0, columns.span)
            attributes["strides"][1] = 1
        attributes |= {"pads_begin": [0, 0], "pads_end": [0, 0], "auto_pad": "explicit"}
    if options.groups > 1:
        operation = f"Group{operation}"
        first, *rest = filter.shape
        filter = net.reshape(filter, [options.groups, first // options.groups, *rest])
    y = net.emit(operation, x, filter, **attributes)
    channels = node.output.shape[options.input_layout.index("c")]
    return _affine(net, y, None, bias, (1, channels, 1, 1))


@lower(ops.conv2d, ops.conv_transpose2d, unless=free_filter)
def _(net: Net, node: Node, x: Port, filter: Port, bias: Port | None) -> Port:
    layout, order = node.options.input_layout, "oihw" if node.operator is ops.conv2d else "iohw"
    filter = net.relaid(filter, node.options.filter_layout, order)
    y = convolved(net, node, net.channels_first(node, x, layout), filter, bias)
    return net.relaid(y, "nchw", layout)


def _is_global(node: Node) -> bool:
    """Whether one window of a free size covers the image. It then has to be a reduction."""
    is_whole = all(a.taps == a.size and a.before == a.after == a.slack == 0 for a in window(node))
    return is_whole and not is_fixed(node.options.window_dimensions)


def _always_meets_input(axis: WindowAxis) -> bool:
    padding = axis.before, axis.after
    if is_fixed((axis.size, *padding)):
        return bool(axis.coverage().all())
    if axis.dilation > 1:  # it could step over a small input
        return padding == (0, 0)
    return not is_fixed(padding) or max(padding) < axis.taps  # `auto_pad` adds less than a window


def _odd_windows(node: Node) -> str | None:
    if _is_global(node):
        return None
    if not (is_fixed(node.options.window_dimensions) and _auto_pad(node)):
        return "a pool's window and padding must be fixed"
    return None if all(map(_always_meets_input, window(node))) else "a window holds only padding"


def _image_axes(node: Node) -> Shape:
    return tuple(map(node.options.layout.index, "hw"))


def pooled(net: Net, node: Node, operation: str, x: Port, **attributes: Any) -> Port:
    layout, kernel = node.options.layout, list(node.options.window_dimensions)
    attributes |= _geometry(node) | {"kernel": kernel, "rounding_type": "floor"}
    y = net.emit(operation, net.channels_first(node, x, layout), **attributes)
    return net.relaid(y, "nchw", layout)


@lower(ops.average_pool2d, unless=_odd_windows)
def _(net: Net, node: Node, x: Port) -> Port:
    if _is_global(node):
        return reduce(net, node, "ReduceMean", x, _image_axes(node))
    return pooled(net, node, "AvgPool", x, **{"exclude-pad": True})


@lower(ops.max_pool2d, data_types=FLOATS + BYTES, unless=_odd_windows)
def _(net: Net, node: Node, x: Port) -> Port:
    def pool(x: Port) -> Port:
        if _is_global(node):
            return reduce(net, node, "ReduceMax", x, _image_axes(node))
        return pooled(net, node, "MaxPool", x, index_element_type="i32", axis=0)

    writer = net.writers.get(node.inputs[0])
    is_bounded = writer is not None and (
        writer.operator is ops.relu or writer.options.get("min_value", -math.inf) > -math.inf
    )
    is_dequantized = writer is not None and writer.operator is ops.dequantize_linear
    if is_bounded or (is_dequantized and net.in_integers) or node.output.data_type in BYTES:
        return pool(x)
    return keeping_infinity(net, x, pool)


def _odd_resampling(node: Node) -> str | None:
    options = node.options
    if options.axes not in ((1, 2), (2, 3)):
        return "Interpolate resizes only height and width"
    sizes = (node.inputs[0].shape[axis] for axis in options.axes)
    if options.mode != "linear" and any(new % old != 0 for new, old in zip(options.sizes, sizes)):
        return "Interpolate breaks ties between neighbours by rounding error"
    return None


@lower(ops.resample2d, data_types=FLOATS, unless=_odd_resampling)
def _(net: Net, node: Node, x: Port) -> Port:
    layout = "nchw" if node.options.axes == (2, 3) else "nhwc"
    y = net.emit(
        "Interpolate",
        net.channels_first(node, x, layout),
        net.integers(node.options.sizes),
        net.integers([2, 3]),
        mode="linear_onnx" if node.options.mode == "linear" else "nearest",
        shape_calculation_mode="sizes",
        coordinate_transformation_mode="half_pixel",
        nearest_mode="round_prefer_floor",
        pads_begin=[0] * 4,
        pads_end=[0] * 4,
    )
    return net.relaid(y, "nchw", layout)


@lower(ops.softmax)
def _(net: Net, node: Node, x: Port) -> Port:
    # Softmax gives no subnormal result, and leaves a NaN in its place with zeros beside it.
    # Neither shows in a product.
    if node in net.attention_weights:
        return net.emit("Softmax", x, axis=node.options.axis)
    axis = node.options.axis
    line = [1 if index == axis else size for index, size in enumerate(node.output.shape)]
    peak = net.reduced("ReduceMax", x, [axis], line)
    weights = exponential(net, net.emit("Subtract", x, peak))
    return net.quotient(weights, net.reduced("ReduceSum", weights, [axis], line))


def _standardized(net: Net, x: Port, axes: Shape, epsilon: float) -> Port:
    return net.emit(
        "MVN", x, net.integers(axes), eps=epsilon, normalize_variance=True, eps_mode="INSIDE_SQRT"
    )


def _odd_axes(node: Node) -> str | None:
    axes, rank = node.options.axes, node.output.rank
    is_trailing = axes and axes == tuple(range(rank - len(axes), rank))
    return None if is_trailing else "MVN normalizes only over the last axes"


@lower(ops.layer_normalization, unless=_odd_axes)
def _(net: Net, node: Node, x: Port, scale: Port | None, bias: Port | None) -> Port:
    axes, shape = node.options.axes, node.output.shape
    y = _standardized(net, x, axes, node.options.epsilon)
    return _affine(net, y, scale, bias, (1,) * axes[0] + shape[axes[0] :])


@lower(ops.instance_normalization)
def _(net: Net, node: Node, x: Port, scale: Port | None, bias: Port | None) -> Port:
    layout = node.options.layout
    y = _standardized(net, net.channels_first(node, x, layout), (2, 3), node.options.epsilon)
    channels = node.output.shape[layout.index("c")]
    return net.relaid(_affine(net, y, scale, bias, (1, channels, 1, 1)), "nchw", layout)
