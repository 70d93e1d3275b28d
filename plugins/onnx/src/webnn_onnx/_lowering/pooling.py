"""Pools and resampling."""

from webnn import ops
from webnn.backend import FLOATS, Node, window
from webnn_onnx._lowering.layers import window_attributes
from webnn_onnx._lowering.net import Net, Tensor, constant, lower

_POOLS = {ops.average_pool2d: "AveragePool", ops.l2_pool2d: "LpPool", ops.max_pool2d: "MaxPool"}
# Resize finds positions in float32. Past this size their error would show in the result.
_LARGEST_INEXACT_RESIZE = 256


def _pads_too_far(node: Node) -> str | None:
    for axis in window(node):
        if max(axis.before, axis.after) >= axis.taps or not axis.coverage().all():
            return "ONNX pools need less padding than the window"
    return None


@lower(*_POOLS, data_types=(*FLOATS, "int8", "uint8"), unless=_pads_too_far)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    layout, op_type = node.options.layout, _POOLS[node.operator]
    x = net.relaid(x, layout, "nchw")
    whole = not any(node.options.padding) and all(axis.taps == axis.size for axis in window(node))
    if whole and x.data_type in FLOATS:
        y = net.emit(f"Global{op_type}", x)
    else:
        y = net.emit(op_type, x, **window_attributes(node))
    return net.relaid(y, "nchw", layout)


def _resizes_inexactly(node: Node) -> str | None:
    options = node.options
    if options.axes not in ((2, 3), (1, 2)):
        return "Resize takes only an image's height and width"
    pairs = [(node.inputs[0].shape[axis], node.output.shape[axis]) for axis in options.axes]
    if options.mode == "nearest-neighbor":
        # With a whole factor, no position is nearer to a tie than 1 / (2 * factor).
        if all(new % old == 0 and new < 2**20 for old, new in pairs):
            return None
        return "Resize may break a tie between two neighbours either way"
    if node.output.data_type not in FLOATS:
        return "Resize does not round integers to the nearest"
    for old, new in pairs:
        ratio, remainder = divmod(max(old, new), min(old, new))
        if old > _LARGEST_INEXACT_RESIZE and (remainder or ratio.bit_count() > 1):
            return "Resize's positions are inexact in an image of this size"
    return None


@lower(ops.resample2d, unless=_resizes_inexactly)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    layout = "nchw" if node.options.axes == (2, 3) else "nhwc"
    sizes = constant([node.output.shape[layout.index(letter)] for letter in "nchw"])
    mode = "linear" if node.options.mode == "linear" else "nearest"
    y = net.emit("Resize", net.relaid(x, layout, "nchw"), None, None, sizes, mode=mode)
    return net.relaid(y, "nchw", layout)
