"""Ordering int64. DirectML compares the low halves as if signed, but its Sign is right."""

from collections.abc import Callable

import numpy as np

from webnn_onnx.runtime import Net, Tensor, constant

SEARCHES = ("ReduceMax", "ReduceMin", "ArgMax", "ArgMin")


def _sign(net: Net, x: Tensor) -> Tensor:
    """A constant's is found here: ONNX Runtime would fold it with a kernel that has the fault."""
    return net.emit("Sign", x) if x.constant is None else constant(np.sign(x.constant))


def _greater(net: Net, a: Tensor, b: Tensor) -> Tensor:
    # Unequal signs outweigh the difference's, which only then can have wrapped.
    by_signs = net.emit("Sub", _sign(net, a), _sign(net, b))
    votes = net.emit("Add", net.emit("Add", by_signs, by_signs), _sign(net, net.emit("Sub", a, b)))
    return net.compare("Equal", _sign(net, votes), 1)


SUBSTITUTES: dict[tuple[str, str], Callable[..., Tensor]] = {
    ("Greater", "int64"): _greater,
    ("Less", "int64"): lambda net, a, b: _greater(net, b, a),
    ("GreaterOrEqual", "int64"): lambda net, a, b: net.emit("Not", _greater(net, b, a)),
    ("LessOrEqual", "int64"): lambda net, a, b: net.emit("Not", _greater(net, a, b)),
    ("Max", "int64"): lambda net, a, b: net.where(_greater(net, a, b), a, b),
    ("Min", "int64"): lambda net, a, b: net.where(_greater(net, a, b), b, a),
}
