"""Judging the results of a model that quantizes.

Where a number lies near the middle of two steps, correct arithmetic may round it either way, and
in a network one such step grows. How far it can grow is measured: the reference runs again with
the roundings near a tie turned the other way.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from webnn import ops
from webnn._builder import GraphBuilder
from webnn._builder.operand import Operand
from webnn._model import Model, Node, all_nodes
from webnn._passes.decomposition import decompose
from webnn._system.properties import cached_property
from webnn._tools.accuracy import differing, error_bound, relative_error
from webnn._tools.measuring import on_reference
from webnn._types import FLOATS, Array

# How near a tie, in steps, a rounding may go either way: with float32 sums, and with 16 bits.
_NEAR, _NEAR_IN_16_BITS = 1 / 64, 1 / 4
# Each share of that distance turns other roundings, and so gives another sample of the growth.
_SHARES = (1, 0.85, 0.7, 0.55, 0.4, 0.3, 0.2, 0.1)
_ALLOWANCE = 2
_LONGEST_BLOCK = 256


def may_quantize_floats(node: Node) -> bool:
    return node.options.get("activations") == "int8" and node.inputs[0].data_type in FLOATS


def rounds(node: Node) -> bool:
    if node.operator in (ops.quantized_matmul, ops.quantized_conv2d):
        return bool(node.operand("output_scale")) or may_quantize_floats(node)
    return node.operator in (ops.quantize_linear, ops.dynamic_quantize)


def _rounded_the_other_way(near: float, b: GraphBuilder, x: Operand) -> Operand:
    return b.round_even(x + b.sign(x - b.round_even(x)) * near)


def _with_int8_activations(
    near: float, b: GraphBuilder, x: Operand, w: Operand, *others: Any, activations: str
) -> Any:
    """What `activations="int8"` allows: 127 steps up to the peak of each block."""
    blocks = others[2].shape[-2]
    if w.shape[-2] // blocks > _LONGEST_BLOCK or x.shape[-1] != w.shape[-2]:
        blocks = 1
    parts = b.reshape(b.cast(x, "float32"), [*x.shape[:-1], blocks, x.shape[-1] // blocks])
    peak = b.reduce_max(b.abs(parts), axes=[len(x.shape)], keep_dimensions=True)
    step = b.where(b.equal(peak, 0), 1, peak / 127)
    rounded = b.reshape(_rounded_the_other_way(near, b, parts / step) * step, x.shape)
    return ops.quantized_matmul(b, b.cast(rounded, x.data_type), w, *others)


def _turned(node: Node, near: float) -> list[Node]:
    if node.bodies:
        return [node._with_bodies(lambda body: _with_ties_turned(body, near))]
    if not rounds(node):
        return [node]
    rule = partial(_with_int8_activations, near) if may_quantize_floats(node) else None
    nodes = []
    for piece in decompose(node, rule):
        if piece.operator is ops.round_even and not rule:
            nodes += decompose(piece, partial(_rounded_the_other_way, near))
        else:
            nodes += _turned(piece, near)
    return nodes


def _with_ties_turned(model: Model, near: float) -> Model:
    nodes = [piece for node in model.nodes for piece in _turned(node, near)]
    return Model(model.input_values, model.output_values, nodes)


def _distances(actual: Array, expected: Array) -> Array:
    """The largest error finds a few wrong elements, and the mean square a small error in many."""
    largest = relative_error(actual, expected)
    if not np.isfinite(largest):
        return np.full(2, largest)
    where = differing(actual, expected)
    squares = np.square(np.subtract(actual[where], expected[where], dtype=np.float64))
    return np.array([largest, np.sqrt(squares.sum())])


class Expectation:
    """The reference's outputs, and how far from them those of a correct device may be."""

    def __init__(
        self, model: Model, inputs: Mapping[str, Array], outputs: dict[str, Array] | None = None
    ) -> None:
        self._model, self._inputs = model, inputs
        self.outputs = on_reference(model, inputs) if outputs is None else outputs
        self._moves: dict[float, dict[str, Array]] = {}

    @cached_property
    def quantizes(self) -> bool:
        return any(map(rounds, all_nodes(self._model)))

    def _samples(self, precision: str) -> Iterator[dict[str, Array]]:
        """How far each output moves in one run after another. None is made before it is needed."""
        for share in _SHARES if self.quantizes else ():
            near = share * (_NEAR_IN_16_BITS if precision == "fast" else _NEAR)
            if near not in self._moves:
                turned = on_reference(_with_ties_turned(self._model, near), self._inputs)
                self._moves[near] = {n: _distances(turned[n], x) for n, x in self.outputs.items()}
            yield self._moves[near]

    def wrong_outputs(self, actual: Mapping[str, Array], precision: str) -> list[str]:
        """Those that are beyond both `error_bound` and twice what ties do to them."""
        wrong = {
            name: _distances(actual[name], array)
            for name, array in self.outputs.items()
            if relative_error(actual[name], array) > error_bound(array.dtype.name, precision)
        }
        samples = self._samples(precision)
        while wrong and (moves := next(samples, None)):
            wrong = {
                name: distances
                for name, distances in wrong.items()
                if not np.all(np.isfinite(distances) & (distances <= _ALLOWANCE * moves[name]))
            }
        return list(wrong)
