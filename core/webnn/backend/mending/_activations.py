"""NaN and infinities through products that quantize their floats, where kernels drop them."""

from __future__ import annotations

import math
from dataclasses import replace

from webnn import ops
from webnn._model import Node, Options
from webnn._protocol.backend import Executable
from webnn._protocol.lowering import Objection
from webnn._protocol.subgraph import Subgraph
from webnn._types import FLOATS
from webnn.backend.mending._rewriting import Compile, Mend, mended
from webnn.backend.mending._watching import Watch, compile_watched


def _quantizes_floats(node: Node) -> bool:
    is_product = node.operator is ops.quantized_matmul and node.inputs[0].data_type in FLOATS
    return is_product and node.options.activations == "int8"


def _with_floats(node: Node) -> list[Node] | None:
    if not _quantizes_floats(node):
        return None
    return [replace(node, options=Options({"activations": "float"}))]


def watching_activations(compile: Compile, check: Objection) -> Compile:
    """As `compile`, but a call that would quantize NaN or an infinity is repeated in floats."""

    def watching(subgraph: Subgraph) -> Executable:
        quantized = [node.inputs[0] for node in subgraph.nodes if _quantizes_floats(node)]
        if not quantized:
            return compile(subgraph)

        def careful() -> Executable:
            return compile(mended(subgraph, check, Mend(lambda _: _with_floats)))

        watch = Watch((), quantized, ops.reduce_sum, math.inf)
        return compile_watched(subgraph, watch, check, compile, careful)

    return watching
