"""The CPU provider at work for one context, and the faults that other providers share."""

from collections.abc import Mapping
from functools import cache, partial

import numpy as np

from webnn import ops
from webnn.backend import Executable, Node, OpenDevice, Subgraph, decompose
from webnn.backend.mending import (
    Mend,
    centre_normalizations,
    compile_for_any_length,
    keep_tails,
    keeping_nan,
    mended,
    split_long_sums,
    watching_activations,
)
from webnn.importing import Budget, Emitter
from webnn_onnx._library import library
from webnn_onnx._lowering import Dialect, check
from webnn_onnx._lowering.cpu import CpuKernels
from webnn_onnx._lowering.recurrent import gru_keeps_nan
from webnn_onnx._session import CPU_PROVIDER, Session, session_options

MAX_NODES = 5000  # ONNX Runtime's compile time grows faster than the graph

# Right in a file, but ONNX Runtime's kernels miss WebNN's tolerances where the pieces meet them.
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
_MISHANDLING_NAN = (ops.max_pool2d, ops.reduce_max, ops.reduce_min, ops.resample2d)


def inexact_kernels() -> dict[ops.Operator, str]:
    version = tuple(int(part) for part in library().__version__.split(".")[:2])
    return _INEXACT | (_INEXACT_BEFORE_1_32 if version < (1, 32) else {})


def _half_sigmoid_in_pieces(node: Node) -> list[Node] | None:
    is_half = node.output.data_type == "float16"
    return decompose(node) if node.operator is ops.sigmoid and is_half else None


def _cpu_mends(exact: bool) -> list[Mend]:
    """LayerNormalization needs no centring: its running mean of a flat line is exact."""
    mends = [split_long_sums, centre_normalizations(ops.instance_normalization)]
    if exact:
        mends.append(keep_tails(ops.gelu, ops.sigmoid, ops.tanh, ops.hard_swish))
        mends.append(Mend(lambda subgraph: _half_sigmoid_in_pieces))
    return mends


@cache
def saturates() -> bool:
    """Whether the CPU provider adds pairs of uint8 x int8 products in int16, as without VNNI."""
    b, depth = Emitter(Budget(0, 0)), 64
    x, y = np.full((16, depth), 255, np.uint8), np.zeros((16, 16), np.int32)
    w = b.constant(np.full((depth, 16), -128, np.int8))
    (node,) = b.model({"y": b.quantized_matmul(b.input("x", x.shape, "uint8"), w)}).nodes
    subgraph = Subgraph(node.inputs[:1], node.outputs, (node,))
    dialect = CpuKernels(lambda: False, exact=True).dialect(subgraph)
    Session(subgraph, CPU_PROVIDER, {}, session_options(1), dialect).run([x], [y])
    return bool(np.any(y != 255 * -128 * depth))


def _has_finite_slope(node: Node) -> bool:
    slope = node.inputs[1].constant if node.operator is ops.prelu else None
    return slope is not None and bool(np.isfinite(slope).all())


def objection(node: Node, inexact: Mapping[ops.Operator, str]) -> str | None:
    is_spared = gru_keeps_nan(node) or _has_finite_slope(node)
    return check(node) or (None if is_spared else inexact.get(node.operator))


class CpuDevice(OpenDevice):
    max_nodes = MAX_NODES
    free_dimensions = True  # other providers would leave the arithmetic on sizes to this one
    extensions = CpuKernels.extensions

    def __init__(self, threads: int, precision: str) -> None:
        self._threads = threads
        self._exact = precision != "fast"
        self._declined = inexact_kernels() if self._exact else {}
        self._declined.pop(ops.sigmoid, None)  # it is mended instead
        self._kernels = CpuKernels(saturates, exact=precision == "exact")

    def check(self, node: Node) -> str | None:
        if node.operator in self.extensions:
            return self._kernels.check(node)
        return objection(node, self._declined)

    def compile(self, subgraph: Subgraph) -> Executable:
        subgraph = self._kernels.with_fusions(subgraph, self.check)
        session = partial(self._session, dialect=self._kernels.dialect(subgraph))
        watched = watching_activations(session, self.check)
        subgraph = mended(subgraph, self.check, *_cpu_mends(self._exact))
        compile = keeping_nan(watched, self.check, _MISHANDLING_NAN)
        return compile_for_any_length(subgraph, self.check, compile)

    def _session(self, subgraph: Subgraph, dialect: Dialect) -> Executable:
        session = Session(subgraph, CPU_PROVIDER, {}, session_options(self._threads), dialect)
        session.reentrant = True
        return session
