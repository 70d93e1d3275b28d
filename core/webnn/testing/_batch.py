"""Many cases side by side in one graph, for devices on which each program costs much."""

from collections.abc import Sequence
from dataclasses import replace

from webnn._model import Model, Value


def merged(models: Sequence[Model]) -> Model:
    """One model in which the nodes of number n have the label "n", and its tensors are "n:name"."""
    inputs, outputs, nodes = dict[str, Value](), dict[str, Value](), []
    for number, model in enumerate(models):
        used = (value for node in model.nodes for value in (*node.inputs, *node.outputs))
        # Two cases may give the same model.
        copies = {
            value: Value(value.shape, value.data_type, value.constant)
            for value in (*model.input_values.values(), *used)
        }
        inputs |= {f"{number}:{name}": copies[v] for name, v in model.input_values.items()}
        outputs |= {f"{number}:{name}": copies[v] for name, v in model.output_values.items()}
        nodes += [
            replace(
                node,
                operands=tuple(node.arguments(copies)),
                outputs=tuple(copies[value] for value in node.outputs),
                label=str(number),
            )
            for node in model.nodes
        ]
    return Model(inputs, outputs, nodes)
