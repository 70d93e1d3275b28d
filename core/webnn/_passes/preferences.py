"""What the passes know of the device that a model is simplified for."""

from collections.abc import Callable
from dataclasses import dataclass

from webnn import ops
from webnn._model import Node


@dataclass(frozen=True)
class Preferences:
    """`extensions` and `repacks_weights` are as for an `OpenDevice`."""

    extensions: frozenset[ops.Operator] = frozenset()
    accepts: Callable[[Node], bool] = lambda _: True
    repacks_weights: bool = False
    has_float32: bool = True

    def keeps(self, node: Node) -> bool:
        """Whether an extension node stays whole."""
        return node.operator in self.extensions and self.accepts(node)

    def may_decompose(self, node: Node) -> bool:
        """The pieces of a product with an int32 result are exact only in float32."""
        is_product = node.operator in (ops.quantized_matmul, ops.quantized_conv2d)
        return self.has_float32 or not (is_product and node.output.data_type == "int32")
