"""Raising in an exported file. ONNX has no operator for that, but an index out of range does it."""

from webnn_onnx._lowering.net import Net
from webnn_onnx._lowering.tensor import Tensor, constant


def guarded(net: Net, x: Tensor, is_bad: Tensor, when: Tensor | None) -> Tensor:
    """`x`, through a Gather that fails if any element of `is_bad` is true, unless `when` is 0."""
    count = net.emit("ReduceSum", net.cast(is_bad, "int64"), keepdims=0)
    if when is not None:
        count = net.emit("Mul", count, net.cast(when, "int64"))
    return net.emit("Gather", net.emit("Unsqueeze", x, constant([0])), count, axis=0)


def unguarded(net: Net, y: Tensor) -> Tensor:
    """What `guarded` made `y` from, for a reader that rejects the same values by itself."""
    for _ in "Gather", "Unsqueeze":
        producer = net.producer(y)
        assert producer and producer.inputs[0]
        y = producer.inputs[0]
    return y
