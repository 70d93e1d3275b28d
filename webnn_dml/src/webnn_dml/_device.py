"""An adapter at work for one context."""

from collections.abc import Callable
from functools import cache

import numpy as np

from webnn import GraphBuilder, NotSupportedError, Operand
from webnn.backend import (
    FOUR_BIT,
    Array,
    Buffer,
    Descriptor,
    Executable,
    Node,
    OpenDevice,
    Subgraph,
)
from webnn_dml._float16 import has_float16_nodes, in_float32
from webnn_dml._lowering import DIALECT, check
from webnn_dml._mending import compile_mended
from webnn_dml._session import DmlBuffer, DmlSession, using_directml
from webnn_onnx.runtime import Dialect


def _computed(
    adapter: int, function: Callable[[GraphBuilder, Operand], Operand], x: Array
) -> Array:
    b = GraphBuilder()
    model = b.model({"y": function(b, b.input("x", x.shape, x.dtype.name))})
    (source,), (result,) = model.input_values.values(), model.output_values.values()
    y = np.empty(result.shape, result.dtype)
    DmlSession(Subgraph((source,), (result,), tuple(model.nodes)), adapter).run([x], [y])
    return y


@cache
def _rounds_float16(adapter: int) -> bool:
    """Whether its sums of float16 go to the nearest number, and overflow to infinity."""

    def sums(b: GraphBuilder, x: Operand) -> Operand:
        first, second = b.split(x, 2, axis=1)
        by_product = x @ b.constant(np.ones((2, 1), np.float16))
        by_reduction = b.reduce_sum(x, axes=[1], keep_dimensions=True)
        return b.concat([first + second, by_product, by_reduction], 1)

    terms = np.array([[60000, 60000], [2048, 1.5], [-2048, -1.5]], np.float16)
    try:
        return bool((_computed(adapter, sums, terms) == [[np.inf], [2050], [-2050]]).all())
    except NotSupportedError:
        return False


class DmlDevice(OpenDevice):
    max_nodes = 5000  # ONNX Runtime's compile time grows faster than the graph

    def __init__(self, adapter: int, precision: str) -> None:
        self._adapter, self._is_fast = adapter, precision == "fast"

    def check(self, node: Node) -> str | None:
        return check(node)

    def compile(self, subgraph: Subgraph) -> Executable:
        if self._is_fast:
            return self._session(subgraph, DIALECT)
        if has_float16_nodes(subgraph) and not _rounds_float16(self._adapter):
            subgraph = in_float32(subgraph)
        return compile_mended(subgraph, self._session)

    def _session(self, subgraph: Subgraph, dialect: Dialect) -> DmlSession:
        with using_directml():
            try:
                return DmlSession(subgraph, self._adapter, dialect)
            except NotSupportedError:
                # The adapter's queue may hold commands that use the refused session's memory.
                # A run carries them out while the error still keeps that session alive.
                _computed(self._adapter, lambda b, x: -x, np.zeros(1, np.float32))
                raise

    def allocate(self, descriptor: Descriptor) -> Buffer | None:
        return None if descriptor.data_type in FOUR_BIT else DmlBuffer(descriptor)
