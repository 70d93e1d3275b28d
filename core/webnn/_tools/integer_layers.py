"""The parts of a model that a device may run as one integer kernel, each as a model of its own."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from webnn import ops
from webnn._model import Model, Node, Value, needed_nodes
from webnn._tools.measuring import on_reference
from webnn._tools.stepping import by_value, named
from webnn._types import Array

_PRODUCTS = (ops.matmul, ops.gemm, ops.conv2d)
_MOST_NODES = 16


class IntegerLayer(NamedTuple):
    """`place` is the index in the whole model of its product, or else of its last node."""

    place: int
    model: Model
    inputs: dict[str, Array]


def _back_to_integers(model: Model, last: int, places: Mapping[Value, int]) -> list[int] | None:
    """The nodes up to `last`, if all of its floats are constants or were just dequantized."""
    found, waiting = set(), [last]
    while waiting:
        found.add(index := waiting.pop())
        node = model.nodes[index]
        if len(found) > _MOST_NODES or node.is_for_host or not node.is_fixed:
            return None
        if node.operator is not ops.dequantize_linear:
            read = [value for value in node.inputs if not value.is_constant]
            if not all(value in places for value in read):
                return None
            waiting += {places[value] for value in read} - found
    has_integers = any(model.nodes[index].operator is ops.dequantize_linear for index in found)
    return sorted(found) if has_integers else None


def _read_by(nodes: list[Node]) -> dict[str, Value]:
    written = {value for node in nodes for value in node.outputs}
    read = [x for node in nodes for x in node.inputs if not x.is_constant and x not in written]
    return named(read)


def _layers(model: Model) -> Iterator[tuple[int, Model]]:
    places = {value: index for index, node in enumerate(model.nodes) for value in node.outputs}
    covered: set[int] = set()
    for last, node in reversed(list(enumerate(model.nodes))):
        if last in covered or node.operator not in (ops.quantize_linear, *_PRODUCTS):
            continue
        if indices := _back_to_integers(model, last, places):
            nodes = [model.nodes[index] for index in indices]
            products = [index for index in indices if model.nodes[index].operator in _PRODUCTS]
            if inputs := _read_by(nodes):
                covered.update(products)
                yield max(products, default=last), Model(inputs, {"y": node.output}, nodes)


def integer_layers(model: Model, inputs: Mapping[str, Array]) -> list[IntegerLayer]:
    """With the integers that the reference gives them. The model's inputs have fixed shapes."""
    layers = list(_layers(model))
    arrays = by_value(model, inputs)
    wanted = [x for _, layer in layers for x in layer.input_values.values() if x not in arrays]
    if outputs := named(wanted):
        before = Model(model.input_values, outputs, needed_nodes(model.nodes, outputs.values()))
        arrays |= {outputs[name]: array for name, array in on_reference(before, inputs).items()}
    return [
        IntegerLayer(index, layer, {name: arrays[x] for name, x in layer.input_values.items()})
        for index, layer in layers
    ]
