"""The attributes of convolutions and pools, which can hold no free size."""

from typing import Any

from webnn import ops
from webnn.backend import Dim, Node, is_fixed, window
from webnn_onnx._lowering.net import Net
from webnn_onnx._lowering.tensor import Tensor


def auto_pad(node: Node) -> str | None:
    """The mode that gives the node's free padding, where ONNX Runtime gets that mode right."""
    if is_fixed(node.options.padding) or node.operator is ops.conv_transpose2d:
        return None
    axes = window(node)
    if any(a.dilation > 1 or isinstance(a.taps, Dim) or a.taps < a.stride for a in axes):
        return None
    if all((axis.before, axis.after) == axis.same_padding() for axis in axes):
        return "SAME_UPPER"
    if all((axis.after, axis.before) == axis.same_padding() for axis in axes):
        return "SAME_LOWER"
    return None


def window_attributes(node: Node) -> dict[str, Any]:
    """Free padding that no `auto_pad` gives is left to `with_free_padding`."""
    rows, columns = window(node)
    attributes: dict[str, Any] = {}
    if is_fixed(taps := (rows.taps, columns.taps)):
        attributes["kernel_shape"] = taps
    attributes["strides"] = rows.stride, columns.stride
    if is_fixed(pads := (rows.before, columns.before, rows.after, columns.after)):
        attributes["pads"] = pads
    elif mode := auto_pad(node):
        attributes["auto_pad"] = mode
    if max(node.options.dilations) > 1:
        attributes["dilations"] = node.options.dilations
    return attributes


def with_free_padding(net: Net, node: Node, x: Tensor, zero: Tensor | None = None) -> Tensor:
    """A convolution's NCHW input, with the padding that its attributes cannot hold."""
    if is_fixed(node.options.padding) or auto_pad(node):
        return x
    return padded(net, node, x, zero)


def padded(net: Net, node: Node, x: Tensor, zero: Tensor | None = None) -> Tensor:
    """A convolution's NCHW input, with all of its padding."""
    top, bottom, left, right = node.options.padding
    return net.emit("Pad", x, net.sizes.vector((0, 0, top, left, 0, 0, bottom, right)), zero)
