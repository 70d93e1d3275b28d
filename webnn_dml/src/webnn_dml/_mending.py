"""The repairs of DirectML's kernels, which drop NaN and lose the digits of small results."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from webnn import ops
from webnn.backend import FLOATS, Executable, Node, Options, Subgraph
from webnn.backend.mending import (
    Mend,
    between_products,
    centre_normalizations,
    keep_tails,
    keeping_nan,
    mended,
    split_long_sums,
)
from webnn_dml._lowering import DIALECT, check
from webnn_onnx.runtime import Dialect, Net, Tensor

_MENDS = (
    split_long_sums,
    centre_normalizations(ops.instance_normalization, ops.layer_normalization),
    keep_tails(ops.elu),  # its pieces have a tanh
    keep_tails(ops.gelu, ops.tanh, ops.erf, ops.softplus, tanh_cancels=True),
)
_MISHANDLING_NAN = (
    ops.relu, ops.clamp, ops.hard_sigmoid, ops.max_pool2d, ops.reduce_max, ops.reduce_min,
    ops.resample2d,
)  # fmt: skip


def _may_be_nan(x: Tensor) -> bool:
    return x.constant is None or bool(np.isnan(x.constant).any())


def _extreme(loses: str, net: Net, a: Tensor, b: Tensor) -> Tensor:
    """`a`, unless it loses the comparison, which NaN never does, or `b` is NaN."""
    if not _may_be_nan(a):
        a, b = b, a
    takes_b = net.compare(loses, a, b)
    if _may_be_nan(b):
        takes_b = net.emit("Or", takes_b, net.emit("IsNaN", b, result="bool"))
    return net.where(takes_b, b, a)


_EXTREMES = {
    (op_type, data_type): partial(_extreme, loses)
    for op_type, loses in (("Max", "Less"), ("Min", "Greater"))
    for data_type in FLOATS
}
MENDED_DIALECT = replace(DIALECT, substitutes={**DIALECT.substitutes, **_EXTREMES})


def _rectifiers(subgraph: Subgraph) -> Callable[[Node], list[Node] | None]:
    """An elu with an alpha of 0 is a relu that keeps NaN, and that DirectML fuses as it does relu.

    Its zeros may be negative, which a product after it does not show.
    """
    hidden = between_products(subgraph)

    def pieces(node: Node) -> list[Node] | None:
        if node.operator is not ops.max or node not in hidden:
            return None
        x, floor = node.inputs
        is_relu = floor.constant is not None and floor.rank == 0 and floor.constant == 0
        if not is_relu or x.data_type not in FLOATS:
            return None
        return [Node(ops.elu, (x,), Options({"alpha": 0.0}), node.outputs, node.label)]

    return pieces


def compile_mended(
    subgraph: Subgraph, session: Callable[[Subgraph, Dialect], Executable]
) -> Executable:
    def compile(graph: Subgraph) -> Executable:
        return session(mended(graph, check, Mend(_rectifiers)), MENDED_DIALECT)

    keeping = keeping_nan(compile, check, _MISHANDLING_NAN, takes_buffers=True)
    return keeping(mended(subgraph, check, *_MENDS))
