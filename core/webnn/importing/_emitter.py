"""A builder for importers: it labels nodes by itself and takes arrays where operands are due."""

import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from webnn import ops
from webnn._builder import GraphBuilder
from webnn._builder.operand import Operand
from webnn._model import Model, PackedValue, Value
from webnn._system.errors import NotSupportedError
from webnn._types import DATA_TYPES, FLOAT64, FLOATS, FOUR_BIT, Array, Descriptor
from webnn._types.arrays import snapshot
from webnn._types.columns import Columns
from webnn._types.dim import bounds
from webnn.importing._budget import Budget
from webnn.importing._float64 import Doubles, retyped
from webnn.importing._preamble import Preambles

Term: TypeAlias = Operand | Array
"""An operand, or an array for a value that is known during import."""

DType: TypeAlias = np.dtype[Any]
"""A NumPy data type, for annotations."""

FOLD_LIMIT = 4096
"""Known values up to this many elements are computed during import; the core sees to the rest."""


@functools.lru_cache(64)  # NumPy is slow to name a type
def webnn_type(dtype: DType) -> str:
    """The data type that holds a tensor of `dtype` at the edge of a model."""
    name = {"bool": "uint8", "object": "string"}.get(dtype.name, dtype.name)
    if name not in (*DATA_TYPES, FLOAT64):
        raise NotSupportedError(f"WebNN has no data type {name}")
    return name


def computing_type(dtype: DType) -> str:
    """The data type of the operand that stands for a tensor of `dtype`."""
    return "float32" if dtype == np.float64 else webnn_type(dtype)


class UnknownValue(NotSupportedError):
    """The value of `operand` was asked for."""

    def __init__(self, message: str, operand: Operand | None = None) -> None:
        super().__init__(message)
        self.operand = operand


def known(term: Term, name: str) -> Array:
    """An operator's input that decides a shape, so that a static graph needs its value."""
    if isinstance(term, Operand):
        raise UnknownValue(
            f"its input {name!r} must be a constant, since WebNN graphs are static, "
            "but it is computed when the model runs",
            term,
        )
    return term


def known_numbers(term: Term, name: str) -> list[Any]:
    """Such an input as a flat list of Python's numbers."""
    if (array := known(term, name)).size > 2 * FOLD_LIMIT:
        raise NotSupportedError(f"its input {name!r} has {array.size} elements; expected a few")
    return list(array.reshape(-1).tolist())


class Origin(NamedTuple):
    operator: str
    arguments: tuple[Any, ...]
    options: dict[str, Any]


class Emitter(GraphBuilder):
    """A `GraphBuilder` for importers.

    Every node gets the current `label`, and every constant is paid for from `budget`.
    It also has a method for each extension operator, and for each of the host's.

    A float32 operand may stand for float64, which `dtype` tells. So does what is computed from it,
    and `model` then gives float64 to the nodes that need it.
    """

    _allows_empty = True

    attention: Callable[..., Operand]
    cache_update: Callable[..., Operand]
    dynamic_quantize: Callable[..., list[Operand]]
    quantized_conv2d: Callable[..., Operand]
    quantized_gather: Callable[..., Operand]
    quantized_matmul: Callable[..., Operand]
    rms_normalization: Callable[..., Operand]
    rotary_embedding: Callable[..., Operand]
    tree_ensemble: Callable[..., Operand]

    branch: Callable[..., list[Operand]]
    check_divisor: Callable[..., Operand]
    check_indices: Callable[..., Operand]
    loop: Callable[..., list[Operand]]
    non_max_suppression: Callable[..., Operand]
    non_zero: Callable[..., Operand]
    random: Callable[..., Operand]
    read_sizes: Callable[..., Operand]
    refuse: Callable[..., Operand]
    scan: Callable[..., list[Operand]]
    scatter_reduce: Callable[..., Operand]
    top_k: Callable[..., list[Operand]]
    unique: Callable[..., list[Operand]]

    def __init__(self, budget: Budget) -> None:
        super().__init__()
        self.budget = budget
        self.label = ""
        self.booleans: set[Operand] = set()
        """The uint8 operands that stand for bool."""
        self._doubles, self._preambles = Doubles(), Preambles()
        self._leaves: set[Operand] = set()  # inputs and constants
        self._largest: float = 0  # the element count of the largest result so far
        self._origins: dict[Operand, Origin] = {}
        self._lifted: dict[int, tuple[Array, Operand]] = {}  # the array keeps its id taken
        self._by_columns: dict[Hashable, Operand] = {}

    def declare(self, name: str, shape: Sequence[int], dtype: DType) -> Operand:
        """An input of the model."""
        operand = self.input(name, shape, computing_type(dtype))
        self._leaves.add(operand)
        return self._standing_for(operand, dtype)

    def _standing_for(self, operand: Operand, dtype: DType) -> Operand:
        if dtype == np.bool_:
            self.booleans.add(operand)
        elif dtype == np.float64 and operand.data_type == "float32":
            self._doubles.values.add(operand._value)
        return operand

    def _values(self, operator: ops.Operator, operands: Sequence[object]) -> list[Value | None]:
        values = super()._values(operator, operands)
        if self._doubles.values:
            for given, value in zip(operands, values):
                if isinstance(given, int | float) and value and value.data_type == "float32":
                    self._doubles.constants[value] = given
        return values

    def _record_all(
        self, operator: ops.Operator, label: str, *operands: object, **options: Any
    ) -> list[Operand]:
        results = super()._record_all(operator, label, *operands, **options)
        if self._doubles.values:
            self._doubles.note(self._nodes[-1], options)
        return results

    def model(self, outputs: Mapping[str, Operand], *, keep_inputs: bool = False) -> Model:
        model = super().model(outputs, keep_inputs=keep_inputs)
        return retyped(self._doubles, model) if self._doubles.values else model

    def float_cast(self, x: Operand, dtype: DType) -> Operand:
        """A cast to float32 or float64, which `cast` does not tell apart."""
        result = self.cast(x, "float32")
        self._doubles.values.discard(result._value)
        return self._standing_for(result, dtype)

    def constant(self, value: Any, data_type: Any = None) -> Operand:
        given = value
        if isinstance(value, np.ndarray):
            shared = value.flags.c_contiguous and not value.flags.writeable
            if not shared or data_type not in (None, value.dtype.name):
                self.budget.spend_bytes(value.nbytes, f"a constant of shape {list(value.shape)}")
            if value.dtype.kind == "f" and data_type in FLOATS:
                with np.errstate(over="ignore"):  # as for a mask of the lowest float64
                    value = value.astype(data_type, copy=False)
        operand = super().constant(value, data_type)
        is_wider = isinstance(given, int | float) or getattr(given, "itemsize", 0) == 8
        if is_wider and operand.data_type == "float32":
            self._doubles.constants[operand._value] = given
        self._leaves.add(operand)
        return operand

    def constant_by_columns(self, columns: Array, data_type: str) -> Operand:
        """The matrix that has the rows of `columns` as its columns. It stays in that form.

        Integers come as uint8, and signed ones with half their range added. Those of 4 bits lie
        two to a byte, the low half first. The same memory gives the same operand.
        """
        columns = snapshot(columns, None, "the constant")
        key = columns.ctypes.data, columns.shape, data_type  # the operand keeps the address taken
        if key not in self._by_columns:
            value = PackedValue(Columns.stored(columns, data_type))
            self.budget.spend_bytes(value.nbytes, f"a constant of shape {list(value.shape)}")
            self._by_columns[key] = self._operand(value)
            self._leaves.add(self._by_columns[key])
        return self._by_columns[key]

    def operand(self, tensor: Term) -> Operand:
        """`tensor` itself, or the one constant that holds it."""
        if isinstance(tensor, Operand):
            return tensor
        if id(tensor) not in self._lifted:
            operand = self.constant(tensor, computing_type(tensor.dtype))
            self._lifted[id(tensor)] = tensor, self._standing_for(operand, tensor.dtype)
        return self._lifted[id(tensor)][1]

    def output(self, tensor: Term) -> Operand:
        """`tensor` as a model can give it out, which an input or a constant is not."""
        operand = self.operand(tensor)
        if operand not in self._leaves:
            return operand
        self.label = ""
        four_bit = operand.data_type in FOUR_BIT
        return self.cast(operand, operand.data_type) if four_bit else self.identity(operand)

    def dtype(self, tensor: Term) -> DType:
        """The type that `tensor` stands for, which may be bool or float64."""
        if not isinstance(tensor, Operand):
            return tensor.dtype
        if tensor in self.booleans:
            return np.dtype(np.bool_)
        if tensor._value in self._doubles.values:
            return np.dtype(np.float64)
        return Descriptor((), tensor.data_type).dtype

    def origin(self, operand: Operand, operator: str) -> Origin | None:
        """The call that made `operand`, if it was one of `operator`."""
        origin = self._origins.get(operand)
        return origin if origin and origin.operator == operator else None

    def like(self, result: Term, source: Term) -> Term:
        """`result`, marked as bool or as float64 if `source` is."""
        if isinstance(result, Operand):
            self._standing_for(result, self.dtype(source))
        return result

    def reserve(self, *shape: int) -> None:
        """Account for a table of 8-byte numbers whose shape the file chose, before it is made."""
        self.budget.spend_bytes(8 * math.prod(map(int, shape)), f"a table of shape {list(shape)}")

    def positions(self, count: int) -> Array:
        """0 to `count - 1`, with room reserved for the arithmetic that follows."""
        self.budget.spend_bytes(32 * int(count), f"a table of {count} positions")
        return np.arange(count, dtype=np.int64)


def _labelling(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    def emit(self: Emitter, *arguments: Any, **options: Any) -> Any:
        result = method(self, *arguments, **options, label=self.label)
        outputs = result if isinstance(result, list) else [result]
        self.budget.spend_nodes(len(outputs), "what it expands to")
        for output in outputs:
            self.budget.spend_on_formulas(output.shape)
            self._largest = max(self._largest, bounds(math.prod(output.shape))[1])
            self._origins[output] = Origin(name, arguments, options)
        return result

    return emit


for _name in (*ops.OPERATORS, "range", "shape"):
    setattr(Emitter, _name, _labelling(_name, getattr(GraphBuilder, _name)))
for _name, _extension in (ops.EXTENSIONS | ops.HOST_OPERATORS).items():
    setattr(Emitter, _name, _labelling(_name, _extension))
