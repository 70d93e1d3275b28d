"""The graph as data: values, nodes and the immutable `Model`.

A value does not point at its producer, so nothing here recurses when it is pickled or freed, and
rewritten graphs can share every value and node that they leave alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypeVar

from webnn._system.errors import ValidationError
from webnn._types import FLOAT64, Array, Descriptor, check_limits
from webnn._types import arguments as parse
from webnn._types.arrays import read_only
from webnn._types.binding import bound_shapes, dimensions_of
from webnn._types.columns import Columns
from webnn._types.dim import Dim, Size, is_fixed, names_in, substitution
from webnn._types.quantization import Quantization, quantization_of

if TYPE_CHECKING:
    from webnn._protocol.saved_code import SavedCode
    from webnn.ops import Operator

T = TypeVar("T")

_DEEPEST_REPEATED = 64


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Value(Descriptor):
    """A tensor in a graph, compared by identity. `constant` is its read-only data, if known."""

    constant: Array | None = None

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    @staticmethod
    def of(array: Array) -> Value:
        """A constant that shares `array`, which must be C-contiguous and never change."""
        return Value(array.shape, array.dtype.name, read_only(array))

    @property
    def is_constant(self) -> bool:
        """Whether it has a `constant`. Asking this unpacks nothing."""
        return self.constant is not None

    @property
    def descriptor(self) -> Descriptor:
        """Its shape and data type alone, which compare by value."""
        return Descriptor(self.shape, self.data_type)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.constant is None:
            return Value, (self.shape, self.data_type)
        return Value.of, (self.constant,)


class PackedValue(Value):
    """A constant matrix that stays as its file had it until `constant` is read."""

    __slots__ = ("columns",)
    columns: Columns

    def __init__(self, columns: Columns) -> None:
        Descriptor.__init__(self, columns.shape, columns.data_type)
        object.__setattr__(self, "columns", columns)

    @property
    def constant(self) -> Array:
        return self.columns.unpacked()

    @property
    def is_constant(self) -> bool:
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        return PackedValue, (self.columns,)


def columns_of(matrix: Value) -> Columns:
    """Of a constant."""
    if isinstance(matrix, PackedValue):
        return matrix.columns
    assert matrix.constant is not None
    return Columns.of(matrix.constant)


class Options(Mapping[str, Any]):
    """A node's resolved options, readable as attributes. They are valid builder arguments."""

    __slots__ = ("_items",)
    _items: dict[str, Any]

    def __init__(self, items: dict[str, Any]) -> None:
        object.__setattr__(self, "_items", items)

    def __getattr__(self, name: str) -> Any:
        try:
            return self._items[name]
        except KeyError:
            raise AttributeError(f"no option {name!r} among {list(self._items)}") from None

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("options are read-only")

    def __getitem__(self, name: str) -> Any:
        return self._items[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return repr(self._items)

    def __reduce__(self) -> tuple[Any, ...]:
        return Options, (self._items,)


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Node:
    """One validated use of an operator.

    `operands` follows `operator.operands`, with None for an absent optional one. For concat it is
    the tensors to join.
    """

    operator: Operator
    """Its operator, which is an object of `webnn.ops`."""

    operands: tuple[Value | None, ...]
    options: Options
    """Its options, with every default and shorthand resolved."""

    outputs: tuple[Value, ...]
    """The values that it writes."""

    label: str = ""
    """The user's label, which must never become part of a kernel's source."""

    @property
    def inputs(self) -> tuple[Value, ...]:
        """The operands that are present."""
        return tuple(value for value in self.operands if value is not None)

    @property
    def output(self) -> Value:
        """The first output, which for most operators is the only one."""
        return self.outputs[0]

    @property
    def is_fixed(self) -> bool:
        """Whether neither its tensors nor its options have a `Dim`."""
        return is_fixed(self._sizes())

    @property
    def is_for_host(self) -> bool:
        """Whether the core runs it, between the partitions."""
        if self.operator.is_host or self.outputs[0].data_type == FLOAT64:
            return True
        first = self.operands[0] if self.operands else None  # as of a comparison or a cast
        return first is not None and first.data_type == FLOAT64

    @property
    def bodies(self) -> list[Model]:
        """Those of a branch or a loop."""
        options = self.options.values() if self.operator.is_host else ()
        return [option for option in options if isinstance(option, Model)]

    @property
    def names(self) -> list[str]:
        """The named dimensions in its tensors and options."""
        return names_in(self._sizes())

    @property
    def found_names(self) -> Sequence[str]:
        """The dimensions whose sizes depend on the data, and are known once it has run."""
        return self.operator._finds(self)

    def _sizes(self) -> Iterator[Any]:
        """Those of its tensors, and all that its options hold."""
        for value in (*self.inputs, *self.outputs):
            yield from value.shape
        for option in self.options.values():
            yield from option if isinstance(option, tuple) else (option,)

    def _resized_options(self, resize: Callable[[Any], Any]) -> dict[str, Any]:
        return {
            name: tuple(map(resize, option)) if isinstance(option, tuple) else resize(option)
            for name, option in self.options.items()
        }

    def _with_bodies(self, change: Callable[[Model], Model]) -> Node:
        """With `change` applied to each body, whose inputs and outputs must stay as they are."""
        if not self.bodies:
            return self
        options = {n: change(x) if isinstance(x, Model) else x for n, x in self.options.items()}
        return replace(self, options=Options(options))

    def _remade(self, operands: Sequence[Value | None], resize: Callable[[Any], Any]) -> Node:
        """Validated anew, with other operands, and with `resize` applied to each `Dim` option."""
        try:
            return self.operator._node(operands, self._resized_options(resize), self.label)
        except ValidationError as error:
            raise ValidationError(f"{self}: {error}") from None

    def operand(self, name: str) -> Value | None:
        """The operand that the builder method calls `name`."""
        return self.operands[list(self.operator.operands).index(name)]

    def arguments(self, values: Mapping[Value, T]) -> list[T | None]:
        """What `values` holds for each operand, with None for an absent one."""
        return [None if value is None else values[value] for value in self.operands]

    def __repr__(self) -> str:
        return title(self.operator.name, self.label)


def title(operator: str, label: object) -> str:
    """How messages name a node: `softmax 'scores'`."""
    return f"{operator} {label!r}" if label else operator


def needed_nodes(nodes: Sequence[Node], outputs: Iterable[Value]) -> list[Node]:
    """The nodes that `outputs` depend on, if only for a size, in their given order."""
    needed: set[Value | str | None] = set(outputs)
    finds_sizes = any(node.operator.is_host and node.found_names for node in nodes)
    kept = []
    for node in reversed(nodes):
        if not needed.isdisjoint(
            (*node.outputs, *node.found_names) if finds_sizes else node.outputs
        ):
            needed.update((*node.operands, *node.names) if finds_sizes else node.operands)
            kept.append(node)
    return kept[::-1]


class Repeatable:
    """The values that come from weights and sizes alone, which a stage or a body computes anew.

    A long chain of them is not repeated, or each link would repeat all those before it.
    """

    def __init__(self) -> None:
        self._depths: dict[Value, int] = {}

    def __contains__(self, value: Value) -> bool:
        return value in self._depths

    def admit(self, node: Node) -> bool:
        """Whether the node's results are such values. Offer the nodes in their order."""
        computed = [value for value in node.inputs if not value.is_constant]
        if node.is_for_host or not all(value in self._depths for value in computed):
            return False
        depth = 1 + max(map(self._depths.__getitem__, computed), default=0)
        if depth <= _DEEPEST_REPEATED:
            self._depths.update(dict.fromkeys(node.outputs, depth))
        return depth <= _DEEPEST_REPEATED


def last_uses(nodes: Sequence[Node], outputs: Iterable[Value]) -> list[list[Value]]:
    """For each node, the computed values that nothing needs once it has run."""
    last = {value: index for index, node in enumerate(nodes) for value in node.outputs}
    for index, node in enumerate(nodes):
        last.update((value, index) for value in node.inputs if value in last)
    for value in outputs:
        last.pop(value, None)
    dying: list[list[Value]] = [[] for _ in nodes]
    for value, index in last.items():
        dying[index].append(value)
    return dying


def resized_nodes(
    nodes: Iterable[Node], new: dict[Value | None, Value], resize: Callable[[Size], Size]
) -> list[Node]:
    """The nodes on the `new` values of their inputs. Their results are added to `new`."""
    remade = []
    for node in nodes:
        remade.append(node._remade([new.get(value, value) for value in node.operands], resize))
        new.update(zip(node.outputs, remade[-1].outputs))
    return remade


def names_of(nodes: Iterable[Node]) -> list[str]:
    """The named dimensions that the nodes depend on, but for those that they find themselves."""
    nodes = list(nodes)
    found = {name for node in nodes for name in node.found_names}
    names = names_in({size: None for node in nodes for size in node._sizes() if type(size) is Dim})
    return [name for name in names if name not in found]


def free_names(model: Model) -> list[str]:
    """The dimensions whose sizes must be known before the model runs."""
    of_inputs = dimensions_of(model._inputs)
    return list(dict.fromkeys([*of_inputs, *names_of(model.nodes)]))


def all_nodes(model: Model) -> Iterator[Node]:
    """The model's nodes, each followed by those of its bodies."""
    for node in model.nodes:
        yield node
        for body in node.bodies:
            yield from all_nodes(body)


class Model:
    """An immutable, picklable graph definition that belongs to no device.

    Models come from `GraphBuilder.model` and `webnn.load`.

    >>> b = webnn.GraphBuilder()
    >>> model = b.model({"y": b.relu(b.input("x", ["batch", 3]))})
    >>> model.inputs
    {'x': float32[batch, 3]}
    >>> model.bind({"batch": 8}).outputs
    {'y': float32[8, 3]}
    """

    __slots__ = ("__weakref__", "_code", "_inputs", "_metadata", "_nodes", "_outputs")

    def __init__(
        self,
        inputs: Mapping[str, Value],
        outputs: Mapping[str, Value],
        nodes: Iterable[Node],
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        self._inputs = dict(inputs)
        self._outputs = dict(outputs)
        self._nodes = tuple(nodes)
        self._metadata = dict(metadata or {})
        self._code: SavedCode | None = None  # of the compiled file that it came from

    @property
    def inputs(self) -> Mapping[str, Descriptor]:
        """The shape and data type of each input, by name."""
        return {name: value.descriptor for name, value in self._inputs.items()}

    @property
    def outputs(self) -> Mapping[str, Descriptor]:
        """The shape and data type of each output, by name."""
        return {name: value.descriptor for name, value in self._outputs.items()}

    @property
    def input_quantization(self) -> Mapping[str, Quantization]:
        """The scale and zero point of each input that the model dequantizes, by name."""
        return quantization_of(self._inputs, self._nodes)

    @property
    def output_quantization(self) -> Mapping[str, Quantization]:
        """The scale and zero point of each quantized output, by name."""
        return quantization_of(self._outputs, self._nodes)

    @property
    def metadata(self) -> Mapping[str, str]:
        """The text that travels with the model from file to file, such as its class names."""
        return MappingProxyType(self._metadata)

    def with_metadata(self, metadata: Mapping[str, str]) -> Model:
        """The model with `metadata` in place of its own. It shares the weights."""
        model = Model(self._inputs, self._outputs, self._nodes, parse.metadata(metadata))
        return model._with_code(self._code)

    def _with_code(self, code: SavedCode | None) -> Model:
        """For a model that has just been made."""
        self._code = code
        return self

    @property
    def nodes(self) -> tuple[Node, ...]:
        """The operations, each after those that it reads."""
        return self._nodes

    @property
    def input_values(self) -> Mapping[str, Value]:
        """The inputs as the values that the nodes read."""
        return MappingProxyType(self._inputs)

    @property
    def output_values(self) -> Mapping[str, Value]:
        """The outputs as the values that the nodes write. Two names may share one value."""
        return MappingProxyType(self._outputs)

    @property
    def is_fixed(self) -> bool:
        """Whether no input has a free dimension."""
        return all(value.is_fixed for value in self._inputs.values())

    def _has_host_nodes(self) -> bool:
        return any(node.is_for_host for node in self._nodes)

    def bind(self, shapes: Mapping[str, int | Sequence[int | str]]) -> Model:
        """The model with some or all of its free dimensions fixed. It shares the weights.

        An input's name maps to its whole shape, and a dimension's name to its size.
        """
        return self._resized(bound_shapes(self._inputs, parse.bindings(shapes)))

    def _resized(self, sizes: Mapping[str, Size]) -> Model:
        resize = substitution(lambda name: sizes[name] if name in sizes else Dim(name))
        new: dict[Value | None, Value] = {}
        for name, value in self._inputs.items():
            new[value] = Value(tuple(map(resize, value.shape)), value.data_type)
            check_limits(new[value].shape, f"input {name!r}", may_be_empty=True)
        nodes = resized_nodes(self._nodes, new, resize)
        inputs, outputs = (
            {n: new[v] for n, v in side.items()} for side in (self._inputs, self._outputs)
        )
        return Model(inputs, outputs, nodes, self._metadata)._with_code(self._code)

    def __reduce__(self) -> tuple[Any, ...]:
        graph = self._inputs, self._outputs, self._nodes
        return Model, (*graph, self._metadata) if self._metadata else graph

    def __repr__(self) -> str:
        return f"<Model {self.inputs} -> {self.outputs}, {len(self._nodes)} nodes>"
