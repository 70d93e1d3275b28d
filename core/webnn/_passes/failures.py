"""The checks of data as ordinary nodes, for a format that has a way of its own to raise."""

import functools

from webnn import ops
from webnn._builder import GraphBuilder
from webnn._builder.operand import Operand
from webnn._model import Model, Node, needed_nodes
from webnn._passes.host_nodes import lowered
from webnn._system.errors import NotSupportedError
from webnn._types import value_range
from webnn.ops._guards import GUARDS


def _fails(b: GraphBuilder, guard: Node) -> Operand:
    x, when = b._operand(guard.inputs[0]), guard.operand("when")
    if x.data_type in ("int64", "uint64", "uint32"):  # which the format may lack
        lowest, highest = value_range("int32")
        x = b.clamp(x, min_value=lowest, max_value=highest)
    x = b.cast(x, "int32")
    if guard.operator is ops.check_divisor:
        is_bad = b.equal(x, 0)
    else:
        sizes = guard.options.sizes
        columns = b.split(x, len(sizes), axis=len(x.shape) - 1) if len(sizes) > 1 else [x]
        outside = (
            b.logical_or(column >= size, column < (-size if guard.options.from_end else 0))
            for column, size in zip(columns, sizes)
        )
        is_bad = functools.reduce(b.logical_or, outside)
    fails = b.reduce_max(b.cast(is_bad, "int32")) > 0
    return fails if when is None else b.logical_and(fails, b._operand(when))


def with_failure_output(model: Model, name: str) -> Model:
    """With one more output if it has checks: a uint8 scalar that is 1 where any of them fails."""
    if name in model.outputs:
        raise NotSupportedError(f"the format needs the name of the output {name!r} itself")
    model = lowered(model, lambda node: node.operator not in GUARDS)
    guards = [n for n in model.nodes if n.operator in GUARDS and 0 not in n.output.shape]
    if not guards:
        return model
    b = GraphBuilder()
    failed = functools.reduce(b.logical_or, (_fails(b, guard) for guard in guards))
    outputs = {**model.output_values, name: failed._value}
    nodes = needed_nodes([*model.nodes, *b._nodes], outputs.values())
    return Model(model.input_values, outputs, nodes)
