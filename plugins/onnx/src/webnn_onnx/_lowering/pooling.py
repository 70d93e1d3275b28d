"""Pools and resampling."""

import math

from webnn import ops
from webnn.backend import FLOATS, Dim, Node, Shape, is_fixed, reordered, window
from webnn_onnx._lowering.net import Net, lower
from webnn_onnx._lowering.tensor import Tensor, constant
from webnn_onnx._lowering.windows import auto_pad, window_attributes

_POOLS = {ops.average_pool2d: "AveragePool", ops.l2_pool2d: "LpPool", ops.max_pool2d: "MaxPool"}
# The inputs, of which one must hold minus infinity for the output to hold it.
_SOURCES_OF_LOWEST = {
    "DequantizeLinear": slice(1, 2),
    "Relu": slice(0),
    "Clip": slice(1, 2),
    "Transpose": slice(1),
    "MaxPool": slice(1),
    "Concat": slice(None),
}
_HARMLESS_ORDERS: dict[str, set[Shape]] = {"nchw": set(), "nhwc": {(0, 3, 1, 2), (0, 2, 3, 1)}}
_LONGEST_SEARCH = 64
# Resize finds positions in float32. Past this size their error would show in the result.
_LARGEST_INEXACT_RESIZE = 256


def _is_global(node: Node) -> bool:
    is_whole = all((a.taps, a.before, a.after) == (a.size, 0, 0) for a in window(node))
    return is_whole and node.output.data_type in FLOATS


def _has_no_such_window(node: Node) -> str | None:
    if _is_global(node) or auto_pad(node):
        return None
    if not is_fixed(node.options.window_dimensions + node.options.padding):
        return "ONNX pools need a fixed window and fixed padding"
    for axis in window(node):
        padding = max(axis.before, axis.after)
        if isinstance(axis.size, Dim):
            may_miss = padding > 0 and axis.dilation > 1
        else:
            may_miss = not axis.coverage().all()
        if padding >= axis.taps or may_miss:
            return "ONNX pools need less padding than the window"
    return None


def _pooled(net: Net, node: Node, x: Tensor) -> Tensor:
    op_type = _POOLS[node.operator]
    if _is_global(node):
        return net.emit(f"Global{op_type}", x)
    return net.emit(op_type, x, **window_attributes(node))


def _may_be_minus_infinity(net: Net, x: Tensor) -> bool:
    """False for the activations that nearly every max pool of a real network reads."""
    pending = [x] if x.data_type in FLOATS else []
    for _ in range(_LONGEST_SEARCH):
        if not pending:
            return False
        tensor = pending.pop()
        producer = net.producer(tensor)
        if tensor.constant is not None:
            if tensor.constant.min() == -math.inf:
                return True
        elif producer is None:
            return True
        elif producer.op_type in _SOURCES_OF_LOWEST:
            sources = producer.inputs[_SOURCES_OF_LOWEST[producer.op_type]]
            pending += filter(None, sources)
        else:
            return True
    return True


@lower(*_POOLS, data_types=(*FLOATS, "int8", "uint8"), unless=_has_no_such_window)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    layout = node.options.layout
    x = net.apart_from_padding(net.relaid(x, layout, "nchw"))
    y = _pooled(net, node, x)
    if node.operator is ops.max_pool2d and _may_be_minus_infinity(net, x):
        # ONNX Runtime starts each maximum at the lowest finite number.
        bottom = constant(-math.inf, x.data_type)
        above = _pooled(net, node, net.cast(net.compare("Greater", x, bottom), x.data_type))
        y = net.where(net.compare("Greater", above, 0), y, bottom)
    return net.relaid(y, "nchw", layout)


def _size_pairs(node: Node) -> list[tuple[int, int]]:
    return [(node.inputs[0].shape[axis], node.output.shape[axis]) for axis in node.options.axes]


def _whole_factors(node: Node) -> list[int] | None:
    """By which the height and the width grow at every size."""
    factors = [new // old for old, new in _size_pairs(node)]
    is_exact = all(old * n == new for n, (old, new) in zip(factors, _size_pairs(node)))
    return factors if is_exact and is_fixed(factors) else None


def _has_free_image(node: Node) -> bool:
    return not all(map(is_fixed, _size_pairs(node)))


def _resizes_inexactly(node: Node) -> str | None:
    options = node.options
    if options.axes not in ((2, 3), (1, 2)):
        return "Resize takes only an image's height and width"
    pairs = _size_pairs(node)
    if _has_free_image(node):
        if (factors := _whole_factors(node)) is None:
            return "Resize is exact at every size only with whole factors"
        if options.mode == "nearest-neighbor":
            return None
        large = _LARGEST_INEXACT_RESIZE + 1
        pairs = [(large, large * factor) for factor in factors]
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


def _resized(net: Net, node: Node, x: Tensor, shape: Shape) -> Tensor:
    mode = "linear" if node.options.mode == "linear" else "nearest"
    if is_fixed(shape) or not (factors := _whole_factors(node)):
        return net.emit("Resize", x, None, None, net.sizes.vector(shape), mode=mode)
    scales = constant([1] * (len(shape) - 2) + factors, "float32")
    # With whole factors these pick the same elements, and ONNX Runtime has a fast kernel for them.
    rounding = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return net.emit("Resize", x, None, scales, mode=mode, **(rounding if mode != "linear" else {}))


@lower(ops.resample2d, unless=_resizes_inexactly)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    layout = "nchw" if node.options.axes == (2, 3) else "nhwc"
    batch, channels, *sizes = shape = reordered(node.output.shape, layout, "nchw")
    is_linear = node.options.mode == "linear"
    x = net.relaid(x, layout, "nchw")
    if is_linear and net.orders - _HARMLESS_ORDERS[layout]:
        # ONNX Runtime would move a Transpose past it, and then resize axes that it cannot.
        x = net.reshape(x, (batch * channels, *reordered(node.inputs[0].shape, layout, "hw")))
        y = net.reshape(_resized(net, node, x, (batch * channels, *sizes)), shape)
    else:
        y = _resized(net, node, x, shape)
    return net.relaid(y, "nchw", layout)
