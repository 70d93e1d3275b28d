"""One TFLite operator as its converter sees it, and the table of converters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from webnn import NotSupportedError, Operand, ValidationError
from webnn.backend import Array
from webnn.importing import DType, Emitter, Term, known, known_numbers
from webnn_tflite import _found_sizes
from webnn_tflite._constants import numpy_type
from webnn_tflite._file import Operator, Quantization, Subgraph, Tensor
from webnn_tflite._quantization import dequantize, quantization_of


@dataclass(frozen=True)
class Complex:
    real: Term
    imaginary: Term


Value: TypeAlias = Term | Complex


@dataclass(frozen=True)
class Call:
    """`inputs` are as stored. `term` and `operand` dequantize them, unless the call is `raw`.

    `formulas` has the elements of each operand that is computed from free sizes alone.
    """

    b: Emitter
    operator: Operator
    inputs: Sequence[Value | None]
    raw: bool
    run: Callable[[int, Sequence[Value | None]], list[Value]]  # imports a subgraph once
    subgraph: Callable[[int], Subgraph]
    formulas: dict[Operand, Array]

    def __getitem__(self, option: str) -> Any:
        """An option, which is 0 if the operator has no table of them."""
        return self.operator.options.get(option, 0)

    @property
    def name(self) -> str:
        return self.operator.name

    @property
    def output_type(self) -> DType:
        return numpy_type(self.operator.outputs[0])

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def tensor(self, index: int) -> Tensor:
        tensor = self.operator.inputs[index] if self.has(index) else None
        if tensor is None:
            raise ValidationError(f"its input {index} is missing")
        return tensor

    def quantization(self, index: int) -> Quantization | None:
        return quantization_of(self.tensor(index))

    def stored(self, index: int) -> Term:
        tensor, value = self.tensor(index), self.inputs[index]
        if value is None or isinstance(value, Complex):
            raise NotSupportedError(f"it is not supported for {tensor.type}")
        return value

    def term(self, index: int) -> Term:
        quantization = None if self.raw else self.quantization(index)
        x = self.stored(index)
        return dequantize(self.b, x, quantization) if quantization else x

    def terms(self) -> list[Term]:
        return [self.term(index) for index in range(len(self.inputs))]

    def operand(self, index: int) -> Operand:
        return self.b.operand(self.term(index))

    def _with_formulas(self, index: int) -> Term:
        x = self.stored(index)
        return self.formulas.get(x, x) if isinstance(x, Operand) else x

    def has_numbers(self, index: int) -> bool:
        return isinstance(self._with_formulas(index), np.ndarray)

    def known(self, index: int) -> Array:
        return known(self.stored(index), self.tensor(index).name)

    def numbers(self, index: int) -> list[Any]:
        """The elements, of which any may be a `Dim`."""
        return known_numbers(self._with_formulas(index), self.tensor(index).name)

    def sizes(self, index: int, *, signed: bool = False) -> list[Any]:
        """As `numbers`, but an element that comes from the data is read when the model runs."""
        if (dtype := self.b.dtype(self.stored(index))).kind not in "iu":
            raise ValidationError(f"its input {index} is {dtype}; expected integers")
        if self.has_numbers(index):
            return self.numbers(index)
        return _found_sizes.read(self.b, self.b.operand(self.stored(index)), self.formulas, signed)

    def number(self, index: int) -> Any:
        if len(numbers := self.numbers(index)) != 1:
            raise ValidationError(f"its input {index} has {len(numbers)} elements; expected one")
        return numbers[0]

    def pair(self, index: int) -> list[Any]:
        """A height and a width, as `sizes` gives them."""
        if len(sizes := self.sizes(index)) != 2:
            raise ValidationError(f"its input {index} has {len(sizes)} elements; expected two")
        return sizes

    def require_inputs(self, count: int) -> None:
        if len(self.inputs) != count:
            raise ValidationError(f"it has {len(self.inputs)} inputs; expected {count}")


Convert: TypeAlias = Callable[[Call], Value | tuple[Value, ...]]


class Converter(NamedTuple):
    convert: Convert
    moves: slice | None
    folds: bool


CONVERTERS: dict[str, Converter] = {}
FIRST, SECOND, ALL = slice(0, 1), slice(1, 2), slice(None)


def converts(
    *names: str, moves: slice | None = None, folds: bool = True
) -> Callable[[Convert], Convert]:
    """Register a converter. `moves` is the inputs whose elements it only copies.

    Those may be complex, and need not be dequantized. If it `folds`, its results on small known
    inputs become known.
    """

    def register(convert: Convert) -> Convert:
        for name in names:
            if name in CONVERTERS:
                raise ValueError(f"{name} already has a converter")
            CONVERTERS[name] = Converter(convert, moves, folds)
        return convert

    return register
