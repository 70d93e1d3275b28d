"""The graph as JSON, as `.wnn` and `.wnnc` files hold it. docs/models.md describes it."""

import inspect
import json
import math
from collections.abc import Mapping
from functools import cache
from typing import Any

from webnn._builder import GraphBuilder
from webnn._builder.operand import Operand
from webnn._model import Model, Value
from webnn._system.errors import ValidationError
from webnn._types import FLOAT64, MAX_OPERATIONS, Descriptor, data_type_name
from webnn._types import arguments as parse
from webnn._types.dim import as_tree, from_tree
from webnn._types.json_fields import damaged, field, parse_json
from webnn.ops._control import MAX_NESTING
from webnn.ops._definition import OPERATORS, Extension, Operator

_FORMULA, _BODY = "formula", "body"
# JSON has no such numbers, and no option that takes a string takes these.
_NOT_FINITE = {"nan": math.nan, "inf": math.inf, "-inf": -math.inf}


def declaration(name: str, value: Value) -> dict[str, Any]:
    return {"name": name, "shape": value.shape, "data_type": value.data_type}


def _option(value: Any, constants: Mapping[Value, int]) -> Any:
    if isinstance(value, Model):
        return {_BODY: document_of(value, constants)}
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def document_of(model: Model, constants: Mapping[Value, int]) -> dict[str, Any]:
    """Values are numbered: its inputs, the constants of the whole file, and what it computes."""
    inputs = model.input_values.values()
    computed = (value for node in model.nodes for value in node.outputs)
    number = {value: n for n, value in enumerate(inputs)}
    number |= {value: n for n, value in enumerate(computed, len(inputs) + len(constants))}
    read = (value for node in model.nodes for value in node.inputs)
    number |= {value: len(inputs) + constants[value] for value in read if value in constants}
    nodes = [
        {
            "operator": node.operator.name,
            "operands": (
                {"inputs": node.arguments(number)}
                if node.operator.variadic
                else {n: number[v] for n, v in zip(node.operator.operands, node.operands) if v}
            ),
            "options": {name: _option(value, constants) for name, value in node.options.items()},
            "label": node.label,
        }
        for node in model.nodes
    ]
    return {
        "inputs": [declaration(name, value) for name, value in model.input_values.items()],
        "nodes": nodes,
        "outputs": [{"name": name, "value": number[v]} for name, v in model.output_values.items()],
    }


def dumped(document: object) -> bytes:
    def written(size: int) -> dict[str, Any]:
        return {_FORMULA: as_tree(size)}

    return json.dumps(document, separators=(",", ":"), allow_nan=False, default=written).encode()


def parsed(text: bytes) -> Any:
    def read(entry: dict[str, Any]) -> Any:
        return from_tree(entry[_FORMULA]) if _FORMULA in entry else entry

    return parse_json(text, "its graph", read)


def _data_type(entry: object) -> str:
    """A file may have float64, which a builder does not take."""
    name = field(entry, "data_type", str)
    return FLOAT64 if name == FLOAT64 else data_type_name(name)


def declared_constant(entry: object) -> Descriptor:
    shape = parse.descriptor(field(entry, "shape", list), "uint8", may_be_empty=True).shape
    return Descriptor(shape, _data_type(entry))


def _input(b: GraphBuilder, entry: object) -> Operand:
    shape = b.input(name := field(entry, "name", str), field(entry, "shape", list)).shape
    b._inputs[name] = value = Value(shape, _data_type(entry))
    return b._operand(value)


@cache
def _parameters(operator: Operator) -> tuple[set[str], set[str]]:
    """The names of its options, and those of the operands and options that must be given."""
    if isinstance(operator, Extension):
        return set(operator._rule.__kwdefaults__ or ()), set()
    method = inspect.signature(operator._bound_to(GraphBuilder())).parameters
    required = {name for name, each in method.items() if each.default is each.empty}
    return method.keys() - {"label", "inputs", *operator.operands}, required


def _require_arguments(
    operator: Operator, operands: dict[str, Any], options: dict[str, Any]
) -> None:
    known, required = _parameters(operator)
    if operator.variadic:
        field(operands, "inputs", list)
    if unknown := operands.keys() - (["inputs"] if operator.variadic else operator.operands):
        raise damaged(f"{operator} has no operand {min(unknown)!r}")
    if unknown := options.keys() - known:
        raise damaged(f"{operator} has no option {min(unknown)!r}")
    if missing := required.difference(operands, options):
        raise damaged(f"{operator} lacks {min(missing)!r}")


class _Replay:
    def __init__(self, constants: list[Value], most_values: int) -> None:
        self._constants, self._values_left = constants, most_values

    def _option(self, value: Any, depth: int) -> Any:
        if isinstance(value, dict):
            if depth == MAX_NESTING:
                raise ValidationError(f"branches and loops are nested more than {depth} deep")
            b, outputs = self.graph(field(value, _BODY), depth + 1)
            return b._with_all_inputs(outputs)
        return _NOT_FINITE.get(value, value) if isinstance(value, str) else value

    def graph(self, document: object, depth: int = 0) -> tuple[GraphBuilder, dict[str, Operand]]:
        b = GraphBuilder()
        b._allows_empty = b._allows_float64 = True
        inputs = [_input(b, entry) for entry in field(document, "inputs", list)]
        first_computed, computed = len(inputs) + len(self._constants), list[Operand]()

        def operand(number: object) -> Operand:
            n = parse.integer(
                "the number of a value", number, 0, first_computed + len(computed) - 1
            )
            if n >= first_computed:
                return computed[n - first_computed]
            return inputs[n] if n < len(inputs) else b._operand(self._constants[n - len(inputs)])

        if len(nodes := field(document, "nodes", list)) > MAX_OPERATIONS:
            raise ValidationError(f"it has {len(nodes)} nodes; the limit is {MAX_OPERATIONS}")
        for node in nodes:
            if (operator := OPERATORS.get(field(node, "operator", str))) is None:
                raise ValidationError(f"{node['operator']!r} is no operator")
            _require_arguments(
                operator, field(node, "operands", dict), field(node, "options", dict)
            )
            arguments = {
                name: [*map(operand, number)] if operator.variadic else operand(number)
                for name, number in node["operands"].items()
            }
            for name, value in node["options"].items():
                arguments[name] = self._option(value, depth)
            results = operator._bound_to(b)(**arguments, label=field(node, "label", str))
            results = results if isinstance(results, list) else [results]
            computed += results
            self._values_left -= len(results)
            if self._values_left < 0:  # `save` spells out the size of each part of a split
                raise ValidationError("its graph has more values than bytes to describe them")
        listed = field(document, "outputs", list)
        outputs = {field(entry, "name", str): operand(field(entry, "value")) for entry in listed}
        if len(outputs) != len(listed):
            raise ValidationError("two outputs have one name")
        return b, outputs


def replayed(document: object, constants: list[Value], text_bytes: int) -> Model:
    """It goes through builders, so that it is validated like any other graph."""
    b, outputs = _Replay(constants, text_bytes).graph(document)
    return b.model(outputs, keep_inputs=True)
