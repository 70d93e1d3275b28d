"""What the integers of a quantized input or output stand for, read off the nodes beside it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from webnn._types import Array, numpy_type

if TYPE_CHECKING:
    from webnn._model import Node, Value

# Their results are in the steps of their first operand, or for concat of every operand.
_KEEPING_STEPS = frozenset({
    "clamp", "concat", "expand", "gather", "gather_elements", "gather_nd", "identity", "max_pool2d",
    "pad", "reduce_max", "reduce_min", "resample2d", "reshape", "reverse", "slice", "split", "tile",
    "transpose",
})  # fmt: skip


@dataclass(frozen=True, eq=False)
class Quantization:
    """An integer `q` stands for `(q - zero_point) * scale`.

    Both have rank 0, or for steps by channel or block the rank of the tensor.
    """

    scale: Array
    """The real distance between two neighboring integers."""

    zero_point: Array
    """The integer that stands for 0."""

    def __repr__(self) -> str:
        return f"scale {self.scale.tolist()}, zero point {self.zero_point.tolist()}"


def _stated_by(node: Node) -> Iterator[tuple[Value, Quantization]]:
    name, given = node.operator.name, node.operands
    triples: list[Sequence[Value | None]] = []  # the integers, their scale and their zero point
    if name == "dequantize_linear":
        triples = [given]
    elif name == "quantize_linear":
        triples = [(node.output, *given[1:])]
    elif name in ("quantized_conv2d", "quantized_matmul"):
        triples = [(given[0], *given[2:4]), (given[1], *given[4:6]), (node.output, *given[7:9])]
    for integers, scale, zero_point in triples:
        if integers is None or scale is None or scale.constant is None:
            continue
        steps = scale.constant
        absent = np.zeros(steps.shape, numpy_type(integers.data_type))
        if (zeros := absent if zero_point is None else zero_point.constant) is not None:
            shape = () if steps.size == 1 else steps.shape
            yield integers, Quantization(steps.reshape(shape), zeros.reshape(shape))


def quantization_of(ports: Mapping[str, Value], nodes: Sequence[Node]) -> dict[str, Quantization]:
    known: dict[Value, Quantization] = {}
    for node in (*reversed(nodes), *nodes):
        name = node.operator.name
        for integers, stated in _stated_by(node):
            known.setdefault(integers, stated)
        if name in _KEEPING_STEPS:
            alike = (*(node.inputs if name == "concat" else node.inputs[:1]), *node.outputs)
            per_tensor = [known[v] for v in alike if v in known and not known[v].scale.ndim]
            if per_tensor:
                known.update({value: per_tensor[0] for value in alike if value not in known})
    return {name: known[value] for name, value in ports.items() if value in known}
