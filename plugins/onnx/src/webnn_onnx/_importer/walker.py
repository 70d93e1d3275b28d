"""Walks a graph, its subgraphs and its function calls, and hands each node to its converter."""

import enum
import functools
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence, Set
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
import onnx
from onnx.defs import OpSchema

from webnn import Dim, Error, NotSupportedError, Operand, ValidationError
from webnn.importing import Blockers, DType, Emitter, Term, UnknownSize, control, fold
from webnn.importing.sizes import Sizes, as_term
from webnn_onnx._importer import contrib, data_sizes, ml, operators, shape_arithmetic  # noqa: F401
from webnn_onnx._importer.call import (
    CONVERTERS,
    BodyBlocked,
    Call,
    Memory,
    NeedsStandardBody,
    Value,
    awaited_size,
)
from webnn_onnx._importer.file import TensorReader
from webnn_onnx._importer.functions import (
    Functions,
    is_function,
    operator_name,
    opset_of,
    schema_of,
    standard_body,
    subgraphs,
    weights,
)
from webnn_onnx._importer.labels import MOVES_STRINGS, Labelled, Strings
from webnn_onnx._importer.sequence_forms import Pieces, RuntimeSequence

_CALLER_SHOWN = 200  # characters, or deep calls would repeat long names without end
_SPARE_COPIES = 8  # of a loop's body, so that it can still be compiled if unrolling it fails


class Marker(enum.Enum):
    BLOCKED = enum.auto()


BLOCKED = Marker.BLOCKED  # a value that a recorded blocker keeps from being imported
Entry: TypeAlias = Value | Marker
Attributes: TypeAlias = Mapping[str, onnx.AttributeProto]


class _Failure(NamedTuple):
    subject: str
    place: str
    cause: Exception


def _report(failures: Iterable[_Failure], blockers: Blockers) -> None:
    for subject, place, cause in failures:
        blockers.add_caught(subject, cause, place)


@dataclass(frozen=True)
class Scope:
    values: MutableMapping[str, Entry]
    opset: int | None
    attributes: Attributes = field(default_factory=dict)  # of the call being expanded
    caller: str = ""  # its label
    standard: str = ""  # the standard operator being expanded, which errors should name
    depth: int = 0
    repeats: int = 1  # how many copies the unrolled loops around it make
    nesting: int = 0  # the branches and loops around it that are not unrolled
    memory: Memory = field(default_factory=Memory)


class Walker:
    def __init__(
        self, b: Emitter, reader: TensorReader, functions: Functions, blockers: Blockers
    ) -> None:
        self._b = b
        self._reader = reader
        self._functions = functions
        self._blockers = blockers
        self._failures: list[_Failure] = []  # they become blockers, unless an attempt is dropped
        self._surveyed: set[int] = set()
        self._awaiting: dict[Operand, int] = {}

    def run_model(
        self,
        model: onnx.ModelProto,
        inputs: Mapping[str, Entry],
        outputs: Iterable[str],
        needed: Set[str] | None = None,
    ) -> list[Entry]:
        """With `needed`, only the weights and nodes that give those tensors are looked at."""
        scope = Scope(dict(inputs), opset_of(model))
        with np.errstate(all="ignore"):
            results = self._graph(model.graph, outputs, scope, needed)
        _report(self._failures, self._blockers)
        return results

    @contextmanager
    def _catching(self, subject: str, place: str) -> Iterator[None]:
        try:
            yield
        except Exception as cause:  # `_report` raises again what is no blocker
            self._failures.append(_Failure(subject, place, cause))

    def _graph(
        self,
        graph: onnx.GraphProto,
        outputs: Iterable[str],
        scope: Scope,
        needed: Set[str] | None = None,
    ) -> list[Entry]:
        for name, tensor in weights(graph).items():
            if needed is not None and name not in needed:
                continue
            if not scope.depth and name in scope.values:  # the caller overrides it
                continue
            try:
                if isinstance(tensor, onnx.TensorProto) and tensor.data_type == tensor.STRING:
                    scope.values[name] = Strings.of(tensor)
                else:
                    scope.values[name] = self._reader.read(tensor)
            except Error as error:
                self._failures.append(_Failure("initializer", name, error))
                scope.values[name] = BLOCKED
        nodes = (x for x in graph.node if needed is None or not needed.isdisjoint(x.output))
        return self._body(nodes, outputs, scope)

    def _body(
        self, nodes: Iterable[onnx.NodeProto], outputs: Iterable[str], scope: Scope
    ) -> list[Entry]:
        self._b.budget.require_depth(scope.depth)
        for node in nodes:
            self._node(node, scope)
        return [self._lookup(name, scope) for name in outputs]

    def _lookup(self, name: str, scope: Scope) -> Entry:
        if name not in scope.values:
            cause = ValidationError("it is read, but no input, initializer or node gives it")
            self._failures.append(_Failure(f"value {name!r}", "", cause))
        return scope.values.get(name, BLOCKED)

    def _node(self, node: onnx.NodeProto, scope: Scope) -> None:
        entries = [self._lookup(name, scope) if name else None for name in node.input]
        inputs = [entry for entry in entries if not isinstance(entry, Marker)]
        results: Sequence[Entry] = [BLOCKED] * len(node.output)
        imported = False
        if len(inputs) == len(entries):
            with self._catching(*_site(node, scope)), suppress(BodyBlocked):
                results, imported = self._dispatch(node, inputs, scope), True
        if not imported:
            self._survey([node], scope)
        for index, name in enumerate(node.output):
            if name and index >= len(results):
                with self._catching(*_site(node, scope)):
                    raise NotSupportedError(f"its output {index} is not supported")
            scope.values[name] = results[index] if index < len(results) else BLOCKED

    def _survey(self, nodes: Iterable[onnx.NodeProto], scope: Scope) -> None:
        """Report the unsupported operators among nodes that cannot be tried."""
        pending = [(nodes, scope)]
        while pending:
            nodes, scope = pending.pop()
            for node in nodes:
                pending += [(graph.node, scope) for graph in subgraphs(node)]
                if function := self._functions.called_by(node):
                    if id(function) not in self._surveyed:
                        self._surveyed.add(id(function))
                        opset = opset_of(function) or scope.opset
                        pending.append((function.node, replace(scope, opset=opset)))
                    continue
                with self._catching(*_site(node, scope)):
                    _supported_schema(node, scope)

    def _dispatch(self, node: onnx.NodeProto, inputs: list[Value], scope: Scope) -> Sequence[Entry]:
        given = _resolved_attributes(node, scope)
        label = _label(node, scope)
        if function := self._functions.called_by(node):
            defaults = {attribute.name: attribute for attribute in function.attribute_proto}
            return self._expand(function, inputs, defaults | given, replace(scope, caller=label))

        schema = _supported_schema(node, scope)
        _check_signature(schema, inputs, given)
        if any(isinstance(value, Labelled) for value in inputs):
            return self._on_labels(node, inputs, scope)
        attributes = _default_attributes(schema) | given
        if operator_name(node) in CONVERTERS:
            with suppress(NeedsStandardBody):
                return self._convert(node, schema, inputs, attributes, scope)
        resolved = onnx.NodeProto(op_type=node.op_type, input=node.input, output=node.output)
        for name, attribute in attributes.items():
            resolved.attribute.append(attribute)
            resolved.attribute[-1].name = name
        for index, value in enumerate(inputs):
            if value is None:  # an enclosing function may have been called without it
                resolved.input[index] = ""
        try:
            body = standard_body(schema, resolved, [self._type_of(value) for value in inputs])
        except NotSupportedError:
            tensors = (value for value in inputs if isinstance(value, Operand))
            if free := {str(n): None for x in tensors for n in x.shape if isinstance(n, Dim)}:
                raise UnknownSize(f"its definition depends on one of {list(free)}") from None
            raise
        inner = replace(scope, caller=label, standard=scope.standard or node.op_type)
        return self._expand(body, inputs, attributes, inner, node.output)

    def _on_labels(self, node: onnx.NodeProto, inputs: list[Value], scope: Scope) -> list[Entry]:
        first, *others = inputs
        name = operator_name(node)
        if name == "Identity":
            return [first]
        is_moved = name in MOVES_STRINGS and not any(isinstance(x, Labelled) for x in others)
        if not (is_moved and isinstance(first, Strings)):
            raise NotSupportedError("it reads strings or maps, and WebNN has no such data type")
        (moved,) = self._dispatch(node, [first.tensor, *others], scope)
        return [replace(first, tensor=as_term(self._b, cast(Term | Sizes, moved)))]

    def _convert(
        self,
        node: onnx.NodeProto,
        schema: OpSchema,
        inputs: list[Value],
        attributes: Attributes,
        scope: Scope,
    ) -> list[Value]:
        self._b.label = _label(node, scope)
        call = Call(
            self._b,
            operator_name(node),
            schema.since_version,
            inputs,
            node.input,
            {name: self._attribute_value(attribute) for name, attribute in attributes.items()},
            len(node.output),
            _Bodies(self, scope),
            self._awaiting,
            scope.memory,
        )
        if (formulas := shape_arithmetic.evaluate(call)) is not None:
            for each in formulas:
                if isinstance(each, Sizes):
                    self._b.budget.spend_on_formulas(each.elements)
            return list(formulas)
        convert, folds = CONVERTERS[call.op_type]
        results = fold(self._b, inputs, lambda b: convert(replace(call, b=b)), now=folds)
        self._note_awaiting(inputs, results)
        for index, result in enumerate(results):
            is_new = not any(result is x for x in inputs)
            if isinstance(result, Operand) and is_new and data_sizes.is_small(result):
                scope.memory.makers.setdefault(result, (call, index))
        return [self._typed(schema, index, inputs, each) for index, each in enumerate(results)]

    def _note_awaiting(self, inputs: Sequence[Value], results: Sequence[Value]) -> None:
        unknown = [x for x in inputs if x is not None and not isinstance(x, np.ndarray)]
        sizes = [awaited_size(x, self._awaiting) for x in unknown]
        if sizes and None not in sizes:
            computed = (x for x in results if isinstance(x, Operand))
            self._awaiting.update(dict.fromkeys(computed, cast(int, sizes[0])))

    def _expand(
        self,
        function: onnx.FunctionProto,
        inputs: Sequence[Value],
        attributes: Attributes,
        scope: Scope,
        wanted: Sequence[str] | None = None,
    ) -> list[Entry]:
        values: dict[str, Entry] = dict.fromkeys(function.input)
        values.update(zip(function.input, inputs))
        outputs = list(function.output)
        if wanted is not None:  # a standard body leaves out the optional outputs with no name
            outputs = outputs[: len(wanted)]
            values.update((output, None) for output, name in zip(outputs, wanted) if not name)
        opset = opset_of(function) or scope.opset
        inner = replace(
            scope, values=values, opset=opset, attributes=attributes, depth=scope.depth + 1
        )
        return self._body(function.node, outputs, inner)

    def _attribute_value(self, attribute: onnx.AttributeProto) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
            return self._reader.read(value)
        if attribute.type == onnx.AttributeProto.STRINGS:
            return [each.decode(errors="replace") for each in value]
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def _type_of(self, value: Value) -> onnx.TypeProto:
        if value is None:
            return onnx.TypeProto()
        assert not isinstance(value, Labelled)
        if isinstance(value, list):
            return onnx.helper.make_sequence_type_proto(self._type_of(value[0] if value else None))
        if isinstance(value, RuntimeSequence | Pieces):
            element = onnx.helper.np_dtype_to_tensor_dtype(value.layout.dtype)
            tensor = onnx.helper.make_tensor_type_proto(element, None)
            return onnx.helper.make_sequence_type_proto(tensor)
        element = onnx.helper.np_dtype_to_tensor_dtype(self._dtype(value))
        shape = [size if isinstance(size, int) else None for size in value.shape]
        return onnx.helper.make_tensor_type_proto(element, shape)

    def _dtype(self, value: Term | Sizes) -> DType:
        return value.dtype if isinstance(value, Sizes) else self._b.dtype(value)

    def _typed(self, schema: OpSchema, index: int, inputs: Sequence[Value], result: Value) -> Value:
        """Mark a uint8 result as bool where the schema says that it is."""
        if not isinstance(result, Operand | np.ndarray) or self._b.dtype(result) != np.uint8:
            return result
        output = schema.outputs[min(index, len(schema.outputs) - 1)]
        if output.types == {"tensor(bool)"} or any(
            formal.type_str == output.type_str
            and formal.is_homogeneous
            and isinstance(value, Operand | np.ndarray | Sizes)
            and self._dtype(value) == np.bool_
            for formal, value in zip(schema.inputs, inputs)
        ):
            if isinstance(result, np.ndarray):
                return result.astype(np.bool_)
            self._b.booleans.add(result)
        return result


@dataclass(frozen=True)
class _Bodies:
    """The walker's side of `Subgraphs`."""

    walker: Walker
    scope: Scope

    @property
    def repeats(self) -> int:
        return self.scope.repeats

    def __call__(
        self,
        graph: onnx.GraphProto,
        inputs: Sequence[Value],
        *,
        repeats: int = 1,
        is_nested: bool = False,
    ) -> list[Value]:
        walker, scope, b = self.walker, self.scope, self.walker._b
        if len(inputs) != len(graph.input):
            raise ValidationError(f"its body takes {len(graph.input)} inputs, not {len(inputs)}")
        control.require_nesting(scope.nesting + is_nested)
        b.budget.spend_nodes(self._size(graph), "unrolling it")
        label, memory = b.label, scope.memory
        if is_nested:  # the sizes that it finds mean nothing outside it
            memory = replace(memory, found=ChainMap({}, memory.found))
        values = ChainMap({each.name: value for each, value in zip(graph.input, inputs)})
        inner = replace(
            scope,
            values=ChainMap(values, scope.values),  # type: ignore[arg-type]
            depth=scope.depth + 1,
            repeats=scope.repeats * repeats,
            nesting=scope.nesting + is_nested,
            memory=memory,
        )
        entries = walker._graph(graph, [output.name for output in graph.output], inner)
        b.label = label
        results = [entry for entry in entries if not isinstance(entry, Marker)]
        if len(results) != len(entries):
            raise BodyBlocked
        if any(isinstance(each, Labelled) for each in results):
            raise NotSupportedError("its body gives strings or maps; WebNN has no such data type")
        return results

    def _size(self, graph: onnx.GraphProto) -> int:
        return 1 + self.walker._functions.expanded_size(graph)

    def branches(self, *graphs: onnx.GraphProto) -> list[list[Value] | ValidationError]:
        failures, results = self.walker._failures, list[list[Value] | ValidationError]()
        invalid: list[_Failure] = []
        for graph in graphs:
            first, result = len(failures), None
            with suppress(BodyBlocked):
                result = self(graph, [], is_nested=True)
            if result is not None:
                results.append(result)
            elif len(failures) > first:  # else what it reads was blocked before
                _report(failures[first:], blockers := Blockers())
                if isinstance(cause := blockers.error(), ValidationError):
                    results.append(cause)
                    invalid += failures[first:]
                    del failures[first:]
        if len(results) < len(graphs):
            raise BodyBlocked
        if not any(isinstance(each, list) for each in results):
            failures += invalid
            raise BodyBlocked
        return results

    @contextmanager
    def attempt(self) -> Iterator[None]:
        walker = self.walker
        count, surveyed, label = len(walker._failures), set(walker._surveyed), walker._b.label
        with suppress(Error, BodyBlocked, UnknownSize):
            yield
        del walker._failures[count:]
        walker._surveyed, walker._b.label = surveyed, label

    def can_unroll(self, graph: onnx.GraphProto, trips: int, copies: int) -> bool:
        nodes = self._size(graph) * (copies + _SPARE_COPIES)
        return self.walker._b.budget.can_unroll(trips, nodes)


def _label(node: onnx.NodeProto, scope: Scope) -> str:
    if scope.standard:
        return scope.caller
    return "/".join(str(part) for part in (scope.caller[-_CALLER_SHOWN:], node.name) if part)


def _site(node: onnx.NodeProto, scope: Scope) -> tuple[str, str]:
    """How a blocker names the node's operator, and the node."""
    subject = f"{scope.standard}, in its {node.op_type}" if scope.standard else node.op_type
    return subject, _label(node, scope) or next(iter(node.output), "")


def _supported_schema(node: onnx.NodeProto, scope: Scope) -> OpSchema:
    schema = schema_of(node.domain, node.op_type, scope.opset)
    if operator_name(node) not in CONVERTERS:
        if reason := operators.INEXPRESSIBLE.get(node.op_type):
            raise NotSupportedError(reason)
        if not is_function(schema):
            raise NotSupportedError("the operator is not supported")
    return schema


def _resolved_attributes(node: onnx.NodeProto, scope: Scope) -> dict[str, onnx.AttributeProto]:
    """The node's attributes, with those that refer to the enclosing call's filled in."""
    return {
        each.name: scope.attributes[each.ref_attr_name] if each.ref_attr_name else each
        for each in node.attribute
        if not each.ref_attr_name or each.ref_attr_name in scope.attributes
    }


@functools.lru_cache(maxsize=1024)
def _default_attributes(schema: OpSchema) -> dict[str, onnx.AttributeProto]:
    defaults = {name: each.default_value for name, each in schema.attributes.items()}
    return {name: default for name, default in defaults.items() if default.type}


def _check_signature(schema: OpSchema, inputs: Sequence[Value], given: Attributes) -> None:
    """onnx's code for function bodies takes the signature for granted, and may crash."""
    if not schema.min_input <= len(inputs) <= schema.max_input:
        raise ValidationError(f"it cannot take {len(inputs)} inputs")
    for formal, value in zip(schema.inputs, inputs):
        required = formal.option == OpSchema.FormalParameterOption.Single
        if value is None and required and not any("optional" in each for each in formal.types):
            raise ValidationError(f"its input {formal.name} is missing")
    formals = schema.attributes
    for name, attribute in given.items():
        if name not in formals:
            if not str(name).startswith("__"):  # the standard leaves these to tools
                raise ValidationError(f"it has no attribute {name!r} in this opset")
        elif attribute.type != (expected := cast(Any, formals[name].type)).value:
            raise ValidationError(f"its attribute {name!r} is not of type {expected.name}")
        elif attribute.type == attribute.GRAPH and not attribute.HasField("g"):
            raise ValidationError(f"its attribute {name!r} holds no graph")
    for name, formal_attribute in formals.items():
        if formal_attribute.required and name not in given:
            raise ValidationError(f"it lacks the attribute {name!r}")
