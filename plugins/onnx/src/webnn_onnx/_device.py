"""The CPU provider at work for one context."""

from functools import cache, partial

import numpy as np

from webnn import ops
from webnn.backend import Executable, Node, OpenDevice, Subgraph
from webnn.backend.mending import (
    centre_normalizations,
    compile_for_any_length,
    keeping_nan,
    mended,
    split_long_sums,
    watching_activations,
)
from webnn.importing import Budget, Emitter
from webnn_onnx._faults import MAX_NODES, MISHANDLING_NAN, TAILS, inexact_kernels, objection
from webnn_onnx._lowering import Dialect
from webnn_onnx._lowering.cpu import CpuKernels
from webnn_onnx._session import CPU_PROVIDER, Session, session_options

# LayerNormalization needs no centring: its running mean of a flat line is exact.
_SUMS = (split_long_sums, centre_normalizations(ops.instance_normalization))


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


class CpuDevice(OpenDevice):
    max_nodes = MAX_NODES
    free_dimensions = True  # other providers would leave the arithmetic on sizes to this one
    extensions = CpuKernels.extensions

    def __init__(self, threads: int, precision: str) -> None:
        self._threads = threads
        is_fast = precision == "fast"
        self._mends = _SUMS if is_fast else (*_SUMS, *TAILS)
        self._declined = {} if is_fast else inexact_kernels()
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
        subgraph = mended(subgraph, self.check, *self._mends)
        compile = keeping_nan(watched, self.check, MISHANDLING_NAN)
        return compile_for_any_length(subgraph, self.check, compile)

    def _session(self, subgraph: Subgraph, dialect: Dialect) -> Executable:
        session = Session(subgraph, CPU_PROVIDER, {}, session_options(self._threads), dialect)
        session.reentrant = True
        return session
