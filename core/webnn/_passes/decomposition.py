"""An operator as simpler ones."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from webnn._builder import GraphBuilder
from webnn._model import Model, Node, Value, needed_nodes
from webnn._passes.constants import ConstantFolder
from webnn._passes.preferences import Preferences
from webnn._system.errors import ValidationError
from webnn._types.dim import UnknownSize


def decompose(node: Node, rule: Callable[..., Any] | None = None) -> list[Node]:
    """Simpler nodes that read the node's operands and write its outputs.

    `rule` takes the place of the operator's own decomposition.
    """
    operator = node.operator
    rule = rule or operator._decomposition
    assert rule is not None
    b = GraphBuilder()
    b._default_label, b._allows_empty = node.label, True
    operands = [value and b._operand(value) for value in node.operands]
    if operator._widens:
        operands = [b.cast(x, "float32") if x and x.data_type == "float16" else x for x in operands]
    results = rule(b, *operands, **node.options)
    written = {value for piece in b._nodes for value in piece.outputs}
    renamed: dict[Value | None, Value] = {}
    for result, output in zip(results if isinstance(results, list) else [results], node.outputs):
        if result.data_type != output.data_type:
            result = b.cast(result, output.data_type)
        elif result._value not in written or result._value in renamed:
            result = b.reshape(result, result.shape)
        if result.shape != output.shape:  # other formulas for the same sizes
            assert not node.is_fixed, node
            result = b.reshape(result, output.shape)
        renamed[result._value] = output
    # Work on weights alone is done now. Where everything is a weight, that is the backend's job.
    fold = ConstantFolder() if any(not value.is_constant for value in node.inputs) else None
    pieces = []
    for piece in b._nodes:
        piece = replace(piece, operands=tuple(renamed.get(v, v) for v in piece.operands))
        if fold and renamed.keys().isdisjoint(piece.outputs) and (constants := fold(piece)):
            renamed.update(zip(piece.outputs, constants))
        else:
            pieces.append(replace(piece, outputs=tuple(renamed.get(v, v) for v in piece.outputs)))
    return needed_nodes(pieces, node.outputs)


def decompose_extensions(model: Model, preferences: Preferences) -> Model:
    """The same object, if the device keeps all of its extension nodes whole."""

    def pieces(node: Node) -> list[Node]:
        if not node.operator.is_extension or node.operator.is_host or preferences.keeps(node):
            return [node]
        if not preferences.may_decompose(node):  # it is left to a fallback
            return [node]
        try:
            return [part for piece in decompose(node) for part in pieces(piece)]
        except (ValidationError, UnknownSize):  # placing the node will report why
            return [node]

    nodes = tuple(piece for node in model.nodes for piece in pieces(node))
    return model if nodes == model.nodes else Model(model.input_values, model.output_values, nodes)
