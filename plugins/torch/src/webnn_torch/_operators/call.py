"""The table of converters, and what each one is given."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch.fx import Node, map_arg

from webnn import NotSupportedError, Operand
from webnn.backend import Shape
from webnn.importing import Budget, Emitter
from webnn.importing import tensors as t
from webnn_torch._tensors import numpy_type

aten = torch.ops.aten
Converter = TypeVar("Converter", bound=Callable[..., Any])

# By operator, for all its overloads. A converter takes a `Call`, then the schema's arguments.
CONVERTERS: dict[Any, Callable[..., Any]] = {}


def converts(*operators: Any) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        assert CONVERTERS.keys().isdisjoint(operators), operators
        CONVERTERS.update(dict.fromkeys(operators, converter))
        return converter

    return register


def new_emitter() -> Emitter:
    return Emitter(Budget(sys.maxsize, 0))  # the weights are in memory already


@dataclass(frozen=True)
class Call:
    b: Emitter
    node: Node

    @property
    def example(self) -> torch.Tensor:
        """Stands for the first result."""
        value = self.node.meta["val"]
        return value[0] if isinstance(value, tuple | list) else value

    @property
    def shape(self) -> Shape:
        return tuple(self.example.shape)

    def typed(self, x: Operand | float, dtype: torch.dtype | None = None) -> Operand:
        """A tensor or a number in a given type, by default the result's."""
        target = numpy_type(dtype or self.example.dtype)
        if isinstance(x, Operand):
            return self.b.operand(t.convert(self.b, x, target))
        if target.kind == "f":
            return self.b.constant(float(x), target.name)
        if target.kind == "b":
            return self.b.operand(np.array(bool(x)))
        return self.b.constant(x if isinstance(x, float) else int(x), target.name)

    def filled(self, value: Operand | float, shape: Sequence[int]) -> Operand:
        return t.expand(self.b, self.typed(value), shape)


def axis_of(x: Operand, dim: int) -> int:
    return t.axis_of(dim, len(x.shape))


def convert(b: Emitter, node: Node, operands: Mapping[Node, Any]) -> Any:
    """The node's result, or a list with None for the unread ones. An empty operand is None."""
    converter = CONVERTERS[node.target.overloadpacket]
    arguments, options = map_arg((node.args, node.kwargs), operands.get)
    for source in node.all_input_nodes:
        if source in operands and source.meta["val"].dtype == torch.bool:
            b.booleans.add(operands[source])
    try:
        bound = inspect.signature(converter).bind(Call(b, node), *arguments, **options)
    except TypeError:
        raise NotSupportedError(f"its form {node.target} has no conversion") from None
    examples = node.meta["val"]
    is_empty = any(source not in operands for source in node.all_input_nodes)
    if is_empty and node.target.overloadpacket is not aten.cat:
        raise NotSupportedError("WebNN has no empty tensors")
    results = converter(*bound.args, **bound.kwargs)
    if not isinstance(examples, tuple | list):
        return _checked(b, results, examples)
    results = list(results) if isinstance(results, tuple | list) else [results]
    checked: list[Operand | None] = [None] * len(examples)
    for index in (user.args[1] for user in node.users):
        if index >= len(results):
            raise NotSupportedError(f"its result number {index} has no conversion")
        checked[index] = _checked(b, results[index], examples[index])
    return checked


def _checked(b: Emitter, result: Operand, example: torch.Tensor) -> Operand:
    """PyTorch has inferred every shape and type, so a case that a converter misreads is refused."""
    dtype = numpy_type(example.dtype)
    if not example.numel():
        raise NotSupportedError("WebNN has no empty tensors")
    if result.shape != tuple(example.shape):
        raise NotSupportedError(f"WebNN would give {list(result.shape)}, not {list(example.shape)}")
    if dtype.kind == "b" and result.data_type == "uint8":
        return result
    return b.operand(t.convert(b, result, dtype))
