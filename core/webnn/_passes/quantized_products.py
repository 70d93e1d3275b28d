"""Recognise product(dequantize(x), dequantize(w)) as one quantized operator.

- The product is a `conv2d`, a `matmul`, or a `gemm` whose factors alpha and beta are 1.
- A factor may be transposed or reshaped after it is dequantized, as that of a 1-D convolution is.
- A bias is the product's own, or is added to a `matmul`. A quantized constant becomes a float one.
- A quantization of the result is taken in too. A `relu` or a `clamp` before that is dropped where
  saturating does the same.

Other nodes may read the dequantized operands, as a residual connection does.
"""

import math

import numpy as np

from webnn import ops
from webnn._model import Node, Value
from webnn._passes.matching import either_way
from webnn._passes.movement import reshaped
from webnn._passes.recognition import Recognizer
from webnn._passes.rewriter import Rewriter
from webnn._system.errors import ValidationError
from webnn._types import Shape, value_range

_PRODUCTS = (ops.matmul, ops.gemm, ops.conv2d)


def _saturates_within(activation: Node, scale: Value, zero_point: Value) -> bool:
    """Whether quantizing clips all that a `relu` or a `clamp` before it would."""
    if scale.constant is None or zero_point.constant is None or not np.all(scale.constant > 0):
        return False
    lowest, highest = value_range(zero_point.data_type)
    steps, zeros = scale.constant.astype(np.float64), zero_point.constant.astype(np.float64)
    ends = activation.options.get("min_value", 0), activation.options.get("max_value", math.inf)
    low, high = (np.rint(end / steps) + zeros for end in ends)
    return bool(np.all(low <= lowest) and np.all(high >= highest))


def _product_and_bias(graph: Rewriter, value: Value) -> tuple[Node | None, Value | None]:
    for term, added in either_way(graph.sole_producer(value, ops.add)):
        if product := graph.sole_producer(term, ops.matmul):
            return product, added
    product = graph.sole_producer(value, *_PRODUCTS)
    return product, _own_bias(product) if product else None


def _own_bias(product: Node) -> Value | None:
    return None if product.operator is ops.matmul else product.operands[2]


def _transposed(graph: Rewriter, operands: list[Value], order: Shape, label: str) -> list[Value]:
    return [
        Value.of(np.ascontiguousarray(x.constant.transpose(order)))  # which takes 4-bit types too
        if x.constant is not None
        else graph.emit(ops.transpose, x, permutation=order, label=label)
        for x in operands
    ]


def _shape_of_steps(steps: Value, old: Shape, new: Shape) -> Shape | None:
    """For a tensor that is reshaped, if it has one scale or only gains and loses axes of 1."""
    if steps.size == 1:
        return (1,) * len(new)
    if [size for size in old if size != 1] != [size for size in new if size != 1]:
        return None
    counts = (count for count, size in zip(steps.shape, old) if size != 1)
    return tuple(1 if size == 1 else next(counts) for size in new)


def _quantized(graph: Rewriter, factor: Value, moves: int = 2) -> list[Value] | None:
    """The integers, scale and zero point of a factor, which is at most so many `moves` away."""
    if source := graph.producer(factor, ops.dequantize_linear):
        return list(source.inputs)
    move = graph.producer(factor, ops.transpose, ops.reshape) if moves else None
    if move is None or (operands := _quantized(graph, move.inputs[0], moves - 1)) is None:
        return None
    if move.operator is ops.transpose:
        return _transposed(graph, operands, move.options.permutation, move.label)
    if (shape := _shape_of_steps(operands[1], move.inputs[0].shape, factor.shape)) is None:
        return None
    shapes = factor.shape, shape, shape
    return [reshaped(graph, x, shape, move.label) for x, shape in zip(operands, shapes)]


def _factors(graph: Rewriter, product: Node) -> list[list[Value]] | None:
    factors = []
    for factor, option in zip(product.inputs, ("a_transpose", "b_transpose")):
        if (operands := _quantized(graph, factor)) is None:
            return None
        if product.options.get(option):
            operands = _transposed(graph, operands, (1, 0), product.label)
        factors.append(operands)
    return factors


class DequantizedProducts(Recognizer):
    """Those whose result stays a float."""

    operators = (ops.quantized_matmul, ops.quantized_conv2d)

    def replacement(self, node: Node) -> Value | None:
        return self._in_integers(node, _own_bias(node)) if node.operator in _PRODUCTS else None

    def _in_integers(self, product: Node, bias: Value | None, *output: Value) -> Value | None:
        graph, options = self.graph, product.options
        if options.get("alpha", 1) != 1 or (bias and options.get("beta", 1) != 1):
            return None
        try:
            factors = _factors(graph, product)
        except ValidationError:  # a 4-bit input would have to be moved
            return None
        if factors is None:
            return None
        if steps := graph.producer(bias, ops.dequantize_linear):
            bias = graph.emit_folded(ops.dequantize_linear, *steps.inputs, label=steps.label)
        x, w = factors
        operands = (x[0], w[0], *x[1:], *w[1:], bias, *(output or (None, None)))
        if product.operator is ops.conv2d:
            return self.emit_if_kept(
                ops.quantized_conv2d, *operands, label=product.label, **options
            )
        return self.emit_if_kept(ops.quantized_matmul, *operands, label=product.label)


class QuantizedProducts(DequantizedProducts):
    """Those whose result is quantized."""

    def replacement(self, node: Node) -> Value | None:
        if node.operator is not ops.quantize_linear:
            return None
        real, scale, zero_point = node.inputs
        activation = self.graph.sole_producer(real, ops.relu, ops.clamp)
        if activation and _saturates_within(activation, scale, zero_point):
            real = activation.inputs[0]
        product, bias = _product_and_bias(self.graph, real)
        return self._in_integers(product, bias, scale, zero_point) if product else None
