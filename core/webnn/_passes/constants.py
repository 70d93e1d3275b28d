"""Compute at build time what does not depend on an input.

Dequantized weights, and results far larger than their inputs, are left to the backend: folding
them would trade a small constant for a large one.
"""

from webnn import ops
from webnn._model import Model, Node, Value
from webnn._passes.preferences import Preferences
from webnn._passes.rewriter import Rewriter, rewrite
from webnn._reference import evaluate, working_memory
from webnn._system.machine import require_memory
from webnn._types import FOUR_BIT

_ALWAYS_FOLDED_BYTES = 16 << 10
_MAX_GROWTH = 4
_MAX_WORK = 64
_ALWAYS_FOLDED_WORK = 1 << 20
_SPARE_BYTES = 64 << 20


class ConstantFolder:
    """Folds nodes within a budget, so that many small growths cannot add up to a huge one."""

    def __init__(self) -> None:
        self._budget = _SPARE_BYTES
        self._counted: set[int] = set()

    def __call__(self, node: Node) -> list[Value] | None:
        inputs = set(node.inputs)
        if node.operator is ops.dequantize_linear or any(not v.is_constant for v in inputs):
            return None
        if node.is_for_host:
            return None
        if not node.is_fixed or any(value.size == 0 for value in (*inputs, *node.outputs)):
            return None
        reads_four_bits = bool(inputs) and node.inputs[0].data_type in FOUR_BIT
        if reads_four_bits and node.output.data_type not in FOUR_BIT:
            return None
        read = sum(value.nbytes for value in inputs)
        written = sum(value.nbytes for value in node.outputs)
        self._budget += _MAX_GROWTH * sum(v.nbytes for v in inputs if id(v) not in self._counted)
        self._counted.update(map(id, inputs))
        growth = max(written - read, 0)
        if written > max(_MAX_GROWTH * read, _ALWAYS_FOLDED_BYTES) or growth > self._budget:
            return None
        if working_memory(node) > _MAX_WORK * (read + written) + _ALWAYS_FOLDED_WORK:
            return None  # such as a window that slides over a vast padding
        self._budget -= growth
        require_memory(working_memory(node), f"folding {node}")
        arrays = evaluate(node, [value.constant if value else None for value in node.operands])
        results = [Value.of(array) for array in arrays]
        self._counted.update(map(id, results))
        return results


def fold_constants(model: Model, preferences: Preferences) -> Model:
    fold = ConstantFolder()
    weights = {node.inputs[1] for node in model.nodes if node.operator in (ops.matmul, ops.gemm)}

    def rule(_: Rewriter, node: Node) -> list[Value] | None:
        is_copy = node.operator is ops.transpose and node.output in weights and node.is_fixed
        is_large_copy = is_copy and node.output.nbytes > _ALWAYS_FOLDED_BYTES
        return None if is_large_copy and preferences.repacks_weights else fold(node)

    return rewrite(model, rule)
