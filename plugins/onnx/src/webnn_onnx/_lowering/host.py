"""The host's operators, other than control flow. Files have them, and sessions never do."""

from collections.abc import Callable

import numpy as np

from webnn import ops
from webnn.backend import ALL_TYPES, FOUR_BIT, Dim, LoweringTable, Node
from webnn_onnx._lowering.checks import guarded
from webnn_onnx._lowering.integers import clip, in_signed_order
from webnn_onnx._lowering.net import Net
from webnn_onnx._lowering.tensor import Tensor, constant

lower_host = LoweringTable(data_types=(*ALL_TYPES, *FOUR_BIT, "float64"))

_SEEDS = 2**24  # ONNX holds a seed in a float32


def with_found_sizes(net: Net, node: Node, results: list[Tensor]) -> list[Tensor]:
    """Later sizes are computed from the shapes of these results."""
    found = {Dim(name): name for name in node.found_names}
    for result, output in zip(results, node.outputs):
        for axis, size in enumerate(output.shape):
            if isinstance(size, Dim) and (name := found.pop(size, None)):
                length = net.emit("Shape", result, result="int64", start=axis, end=axis + 1)
                net.sizes.define(name, length)
    return results


def _sortable(net: Net, x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """`x` in a type that ONNX Runtime can sort, and the way back from it."""
    ordered, restore = in_signed_order(net, x)
    wide = "float32" if x.data_type == "float16" else x.data_type if x.is_float else "int64"
    return net.cast(ordered, wide), lambda y: restore(net.cast(y, ordered.data_type))


@lower_host(ops.top_k)
def _(net: Net, node: Node, x: Tensor) -> list[Tensor]:
    options, (keys, restore) = node.options, _sortable(net, x)
    values, indices = net.emit_many(
        "TopK",
        [keys, net.sizes.vector((options.count,))],
        [keys.data_type, "int64"],
        axis=options.axis,
        largest=int(options.largest),
    )
    return [restore(values), indices]


@lower_host(ops.unique)
def _(net: Net, node: Node, x: Tensor) -> list[Tensor]:
    keys, restore = _sortable(net, x)
    along = {"axis": node.options.axis} if node.output.rank > 1 else {}
    results = [keys.data_type, "int64", "int64", "int64"]
    distinct, *rest = net.emit_many(
        "Unique", [keys], results, sorted=int(node.options.sorted), **along
    )
    return with_found_sizes(net, node, [restore(distinct), *rest])


@lower_host(ops.non_zero)
def _(net: Net, node: Node, x: Tensor) -> list[Tensor]:
    mask = net.truth(x) if x.data_type == "uint8" else net.emit("Not", net.compare("Equal", x, 0))
    return with_found_sizes(net, node, [net.emit("NonZero", mask, result="int64")])


@lower_host(ops.non_max_suppression)
def _(net: Net, node: Node, boxes: Tensor, scores: Tensor, *limits: Tensor | None) -> list[Tensor]:
    vectors = (each and net.reshape(each, (1,)) for each in limits)
    centered = int(node.options.centered)
    kept = net.emit(
        "NonMaxSuppression", boxes, scores, *vectors, result="int64", center_point_box=centered
    )
    return with_found_sizes(net, node, [kept])


@lower_host(ops.random)
def _(net: Net, node: Node) -> Tensor:
    options, data_type = node.options, node.output.data_type
    seed = {} if options.seed is None else {"seed": float(options.seed % _SEEDS)}
    like = net.emit("Expand", constant(0, "float32"), net.sizes.vector(options.shape))
    (drawn,) = net.emit_many(
        f"Random{options.distribution.title()}Like", [like], ["float32"], **seed
    )
    if (options.distribution, data_type) == ("uniform", "float16"):  # some would round up to 1
        drawn = clip(net, drawn, 0, np.nextafter(np.float16(1), np.float16(0)))
    return net.cast(drawn, data_type)


@lower_host(ops.refuse)
def _(net: Net, node: Node) -> Tensor:
    """ONNX has no operator that raises, but an index out of range does."""
    missing = net.emit("Gather", constant([0], "float32"), constant(1))
    filled = net.emit("Expand", missing, net.sizes.vector(node.options.shape))
    return net.cast(filled, node.output.data_type)


@lower_host(ops.read_sizes)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    names, lengths = node.found_names, [net.cast(x, "int64")]
    if len(names) > 1:
        ones = constant([1] * len(names))
        lengths = net.emit_many("Split", [*lengths, ones], ["int64"] * len(names))
    for name, length in zip(names, lengths):
        net.sizes.define(name, length)
    return x


@lower_host(ops.check_indices)
def _(net: Net, node: Node, indices: Tensor, when: Tensor | None) -> Tensor:
    options, wide = node.options, net.cast(indices, "int64")
    sizes = net.sizes.vector(options.sizes)
    is_low = net.compare("Less", wide, net.emit("Neg", sizes) if options.from_end else 0)
    is_bad = net.emit("Or", is_low, net.compare("GreaterOrEqual", wide, sizes))
    y = guarded(net, indices, is_bad, when)
    if when is None and options.from_end and indices.constant is None:
        net.checked.add((y, options.sizes))  # ONNX's own gathers and scatters reject just these
    return y


@lower_host(ops.check_divisor)
def _(net: Net, node: Node, divisor: Tensor, when: Tensor | None) -> Tensor:
    """The division itself avoids a zero, on which some releases of ONNX Runtime crash."""
    return guarded(net, divisor, net.compare("Equal", net.cast(divisor, "int64"), 0), when)
