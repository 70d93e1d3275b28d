"""Recognise cast(integer product) * (x_scale * w_scale) as one product with scales.

That is how a dynamically quantized file spells a layer. The scale of the input is one number, and
that of the weights is one number or a constant for each feature.
"""

import numpy as np

from webnn import ops
from webnn._model import Node, Value
from webnn._passes.matching import either_way
from webnn._passes.movement import reshaped
from webnn._passes.recognition import Recognizer
from webnn._types import Shape
from webnn.ops._idioms import along


def _feature_axes(product: Node) -> tuple[int, int]:
    """In the result, and in the weights."""
    if product.operator is ops.quantized_matmul:
        return product.output.rank - 1, product.inputs[1].rank - 1
    return product.options.input_layout.index("c"), product.options.filter_layout.index("o")


def _filled(value: Value | None, shape: Shape) -> Value | None:
    """A constant of one element, repeated. Anything else stays as it is."""
    if value is None or value.size != 1 or value.shape == shape or value.constant is None:
        return value
    return Value.of(np.full(shape, value.constant.flat[0]))


class ScaledSums(Recognizer):
    operators = (ops.quantized_matmul, ops.quantized_conv2d)

    def replacement(self, node: Node) -> Value | None:
        graph = self.graph
        for sums, factor in either_way(node if node.operator is ops.mul else None):
            cast = graph.sole_producer(sums, ops.cast)
            product = cast and graph.sole_producer(cast.inputs[0], *self.operators)
            if not product or product.output.data_type != "int32" or product.operand("bias"):
                continue
            for x_scale, w_scale in either_way(graph.producer(factor, ops.mul)):
                fits = x_scale.size == 1 and node.output.shape == sums.shape
                if fits and (scaled := self._scaled(product, x_scale, w_scale)):
                    return scaled
        return None

    def _scaled(self, product: Node, x_scale: Value, w_scale: Value) -> Value | None:
        x, w, _, x_zero, _, w_zero, *_ = product.operands
        assert x and w
        if not all(each.is_fixed for each in (w_scale, x_zero, w_zero) if each):
            return None
        rank, (in_result, in_weights) = product.output.rank, _feature_axes(product)
        aligned = (1,) * (rank - w_scale.rank) + w_scale.shape
        if w_scale.data_type != "float32" or aligned != along(in_result, w_scale.size, rank):
            return None
        label, shape = product.label, along(in_weights, w_scale.size, w.rank)
        x_scale = reshaped(self.graph, x_scale, (1,) * x.rank, label)
        w_scale = reshaped(self.graph, w_scale, shape, label)
        w_zero = _filled(w_zero, shape)
        steps = x_scale, x_zero, _filled(w_scale, w_zero.shape if w_zero else shape), w_zero
        return self.emit_if_kept(
            product.operator, x, w, *steps, None, None, None, label=label, **product.options
        )
