"""One ONNX node as its converter sees it, and the table of converters."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, MutableMapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeGuard, TypeVar

import numpy as np
import onnx

from webnn import Operand, ValidationError
from webnn.backend import Array
from webnn.importing import Emitter, Term, UnknownSize, known, known_numbers
from webnn.importing.sizes import Sizes, as_term
from webnn_onnx._importer.labels import Labelled
from webnn_onnx._importer.sequence_forms import AnySequence, Layout, Pieces, RuntimeSequence

# None is an absent input or an empty optional.
Value: TypeAlias = Term | Sizes | AnySequence | Labelled | None
Choice = TypeVar("Choice")


def is_tensor(value: object) -> TypeGuard[Term | Sizes]:
    return isinstance(value, Operand | np.ndarray | Sizes)


def is_sequence(value: object) -> TypeGuard[AnySequence]:
    return isinstance(value, list | RuntimeSequence | Pieces)


def awaited_size(value: Value, awaiting: Mapping[Operand, int]) -> int | None:
    if isinstance(value, Sizes):
        return value.free_size
    return awaiting.get(value) if isinstance(value, Operand) else None


class NeedsStandardBody(Exception):
    """A converter leaves this node to the function that the standard defines it as."""


class BodyBlocked(Exception):
    """A subgraph has a blocked output. The cause is recorded already."""


class Subgraphs(Protocol):
    """Imports the bodies of one node."""

    @property
    def repeats(self) -> int:
        """How many copies of the node the unrolled loops around it make."""

    def __call__(
        self,
        graph: onnx.GraphProto,
        inputs: Sequence[Value],
        *,
        repeats: int = 1,
        is_nested: bool = False,
    ) -> list[Value]:
        """Import a body once, of `repeats` times in all. A nested one becomes a model."""

    def branches(self, *graphs: onnx.GraphProto) -> list[list[Value] | ValidationError]:
        """Import nested bodies, of which all but one may be invalid for these shapes."""

    def attempt(self) -> AbstractContextManager[None]:
        """What fails within it is forgotten."""

    def can_unroll(self, graph: onnx.GraphProto, trips: int, copies: int) -> bool:
        """Whether the budget allows a loop of that many trips, and more copies of its body."""


@dataclass
class LoopNotes:
    """What importing a loop has shown. It is not found out again when an outer loop is retried."""

    body: onnx.GraphProto  # which keeps its id taken
    is_compiled: bool | None = None
    has_condition: bool = False
    changing: set[tuple[int, int]] = field(default_factory=set)  # states and their axes
    layouts: dict[int, Layout] = field(default_factory=dict)  # of the states that are sequences


@dataclass
class Memory:
    """What converters keep from one node to another."""

    # The node that made each small operand, and which of its outputs that is.
    makers: dict[Operand, tuple["Call", int]] = field(default_factory=dict)
    numbers: dict[Hashable, int] = field(default_factory=dict)  # of the elements that were traced
    # The sizes that were read from data, in this body and those around it.
    found: MutableMapping[Hashable, Sequence[int]] = field(default_factory=dict)
    draws: Counter[int] = field(default_factory=Counter)  # the nodes that have each seed
    too_long: list[LoopNotes] = field(default_factory=list)  # the loops that cannot be unrolled
    _loops: dict[Hashable, LoopNotes] = field(default_factory=dict)

    def notes_on(self, body: onnx.GraphProto, context: Hashable) -> LoopNotes:
        return self._loops.setdefault((id(body), context), LoopNotes(body))


@dataclass
class Call:
    """`attributes` includes the schema's defaults, and `version` is the operator's own.

    `awaiting` has the operands that would be known if sizes were fixed, each with such a size.
    """

    b: Emitter
    op_type: str
    version: int
    inputs: Sequence[Value]
    input_names: Sequence[str]
    attributes: Mapping[str, Any]
    output_count: int
    run: Subgraphs
    awaiting: Mapping[Operand, int]
    memory: Memory

    def __getitem__(self, attribute: str) -> Any:
        if attribute not in self.attributes:
            raise ValidationError(f"it lacks the attribute {attribute!r}")
        return self.attributes[attribute]

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.attributes.get(attribute, default)

    def choice(self, attribute: str, choices: Mapping[str, Choice], default: str = "") -> Choice:
        given = self.get(attribute, default)
        if given not in choices:
            raise ValidationError(f"{attribute} is {given!r}; expected one of {list(choices)}")
        return choices[given]

    def word(self, attribute: str, *words: str) -> str:
        """A string attribute, which is the first of `words` in opsets that lack it."""
        return self.choice(attribute, dict(zip(words, words)), words[0])

    def one_each(self, attribute: str, count: int, default: int = 0) -> list[int]:
        """A list with an entry for each of `count` tensors or axes."""
        given = list(self.get(attribute, [default] * count))
        if len(given) != count:
            raise ValidationError(f"{attribute} has {len(given)} entries; expected {count}")
        return given

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def tensor(self, index: int) -> Term:
        value = self.inputs[index] if self.has(index) else None
        if not is_tensor(value):
            found = "missing" if value is None else "a sequence"
            raise ValidationError(f"input {index} is {found}; expected a tensor")
        return as_term(self.b, value)

    def tensors(self) -> list[Term]:
        return [self.tensor(index) for index in range(len(self.inputs))]

    def operand(self, index: int) -> Operand:
        return self.b.operand(self.tensor(index))

    def optional(self, index: int) -> Operand | None:
        return self.operand(index) if self.has(index) else None

    def is_known(self, index: int) -> bool:
        return isinstance(self.tensor(index), np.ndarray)

    def known(self, index: int) -> Array:
        self.require_fixed(index)
        return known(self.tensor(index), self.input_names[index])

    def require_fixed(self, index: int) -> None:
        """Refuse an input that only free sizes keep from being known."""
        if (size := awaited_size(self.inputs[index], self.awaiting)) is not None:
            name = self.input_names[index]
            raise UnknownSize(f"its input {name!r} depends on the size {size}", size)

    def numbers(self, index: int, attribute: str = "") -> list[Any]:
        """A list that newer opsets give as an input, and older ones as an attribute."""
        if not self.has(index):
            return list(self.get(attribute, []))
        self.require_fixed(index)
        return known_numbers(self.tensor(index), self.input_names[index])

    def sizes(self, index: int, attribute: str = "") -> list[Any]:
        """As `numbers`, but they may be free."""
        value = self.inputs[index] if self.has(index) else None
        return list(value.elements) if isinstance(value, Sizes) else self.numbers(index, attribute)

    def size(self, index: int) -> Any:
        return self.only(index, self.sizes(index))

    def only(self, index: int, elements: list[Any]) -> Any:
        """The one element of an input that has these."""
        if len(elements) != 1:
            raise ValidationError(f"input {index} has {len(elements)} elements; expected one")
        return elements[0]

    def is_size(self, index: int) -> bool:
        """Whether the input is known, at least as formulas."""
        return isinstance(self.inputs[index], Sizes | np.ndarray)

    def number(self, index: int) -> Any:
        return self.only(index, self.numbers(index))


Convert: TypeAlias = Callable[[Call], Value | tuple[Value, ...]]


class Converter(NamedTuple):
    convert: Convert
    folds: bool


CONVERTERS: dict[str, Converter] = {}


def converts(*op_types: str, folds: bool = True) -> Callable[[Convert], Convert]:
    """Register a converter. If it `folds`, its results on small known inputs become known."""

    def register(convert: Convert) -> Convert:
        for op_type in op_types:
            if op_type in CONVERTERS:
                raise ValueError(f"{op_type} already has a converter")
            CONVERTERS[op_type] = Converter(convert, folds)
        return convert

    return register
