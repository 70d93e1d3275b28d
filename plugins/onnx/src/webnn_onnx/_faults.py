"""Where ONNX Runtime's kernels miss WebNN's results, in sessions and in files alike."""

from collections.abc import Mapping

import numpy as np

from webnn import ops
from webnn.backend import Node, decompose
from webnn.backend.mending import Mend, keep_tails
from webnn_onnx._library import library
from webnn_onnx._lowering import check
from webnn_onnx._lowering.recurrent import gru_keeps_nan

MAX_NODES = 5000  # its compile time grows faster than the graph
MISHANDLING_NAN = (ops.max_pool2d, ops.reduce_max, ops.reduce_min, ops.resample2d)

# These kernels miss WebNN's tolerances, where the pieces meet them.
_INEXACT = {
    ops.batch_normalization: "its kernel folds the mean into the bias, where digits cancel",
    ops.sigmoid: "its kernel rounds small results to 0",
    ops.elu: "its kernel loses the digits of results near 0",
    ops.gru: "its kernel turns NaN into numbers",
}
_INEXACT_BEFORE_1_32 = {
    ops.layer_normalization: "its kernel loses a variance that is small beside the mean",
    ops.prelu: "its kernel multiplies 0 by a slope that may not be finite",
}


def inexact_kernels() -> dict[ops.Operator, str]:
    """Those of the installed version, each with its fault."""
    version = tuple(int(part) for part in library().__version__.split(".")[:2])
    return _INEXACT | (_INEXACT_BEFORE_1_32 if version < (1, 32) else {})


def has_finite_slope(node: Node) -> bool:
    slope = node.inputs[1].constant if node.operator is ops.prelu else None
    return slope is not None and bool(np.isfinite(slope).all())


def objection(node: Node, inexact: Mapping[ops.Operator, str]) -> str | None:
    is_spared = gru_keeps_nan(node) or has_finite_slope(node)
    return check(node) or (None if is_spared else inexact.get(node.operator))


def _half_sigmoid_in_pieces(node: Node) -> list[Node] | None:
    is_half = node.output.data_type == "float16"
    return decompose(node) if node.operator is ops.sigmoid and is_half else None


TAILS = (
    keep_tails(ops.gelu, ops.sigmoid, ops.tanh, ops.hard_swish),
    keep_tails(ops.softmax),  # without AVX-512, its kernel gives no denormal result
    Mend(lambda subgraph: _half_sigmoid_in_pieces),
)
