"""Drop nodes that change nothing, and merge runs of reshapes or transposes.

Two transposes also meet across an element-wise node that has no other tensor operand. A cast is
dropped only when it is to the same type: a round trip through another type changes values.
"""

from collections.abc import Sequence

from webnn import ops
from webnn._model import Model, Node, Value
from webnn._passes.preferences import Preferences
from webnn._passes.rewriter import Rewriter, rewrite
from webnn._types import Shape
from webnn._types.dim import is_fixed

# These change nothing when their output has the shape and type of their input.
_NEUTRAL_AT_EQUAL_SHAPE = (
    ops.identity, ops.cast, ops.reshape, ops.expand, ops.slice, ops.pad, ops.tile, ops.split,
    ops.concat, ops.resample2d,
)  # fmt: skip


def reshaped(graph: Rewriter, x: Value, shape: Shape, label: str) -> Value:
    if earlier := graph.producer(x, ops.reshape):
        x = earlier.inputs[0]
    if x.shape == shape:
        return x
    if x.constant is not None and is_fixed(shape):
        return Value.of(x.constant.reshape(shape))
    return graph.emit(ops.reshape, x, new_shape=shape, label=label)


def transposed(graph: Rewriter, x: Value, order: Shape, label: str) -> Value:
    if earlier := graph.producer(x, ops.transpose):
        x, order = earlier.inputs[0], tuple(earlier.options.permutation[axis] for axis in order)
    moved = [axis for axis in order if x.shape[axis] != 1]
    if moved == sorted(moved):
        return reshaped(graph, x, tuple(x.shape[axis] for axis in order), label)
    return graph.emit(ops.transpose, x, permutation=order, label=label)


def _transposed_before(graph: Rewriter, node: Node) -> Value | None:
    """transpose(f(transpose(x))) as f(transpose(transpose(x)))."""
    middle = graph.sole_producer(node.inputs[0])
    if middle is None or not middle.operator.elementwise:
        return None
    tensors = {value for value in middle.inputs if value.rank}
    if len(tensors) != 1 or not graph.producer(tensor := tensors.pop(), ops.transpose):
        return None
    merged = transposed(graph, tensor, node.options.permutation, node.label)
    operands = (merged if value is tensor else value for value in middle.inputs)
    return graph.emit(middle.operator, *operands, label=middle.label, **middle.options)


def _rule(graph: Rewriter, node: Node) -> Sequence[Value] | None:
    if node.operator is ops.range:
        return None
    x = node.inputs[0]
    is_neutral = node.operator in _NEUTRAL_AT_EQUAL_SHAPE and len(node.outputs) == 1
    if is_neutral and node.output.descriptor == x.descriptor:
        return [x]
    if node.operator is ops.reshape and graph.producer(x, ops.reshape):
        return [reshaped(graph, x, node.output.shape, node.label)]
    if node.operator is ops.transpose:
        order = node.options.permutation
        return [_transposed_before(graph, node) or transposed(graph, x, order, node.label)]
    return None


def cancel_movement(model: Model, _: Preferences) -> Model:
    return rewrite(model, _rule)
