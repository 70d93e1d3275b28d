"""What the passes share that find an extension operator where an exporter spelled it out.

A pattern is replaced only if the device keeps the new node whole, and only if nothing else reads
its intermediate results. Sizes are compared with == and != alone.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from webnn._model import Model, Node, Value
from webnn._passes.preferences import Preferences
from webnn._passes.rewriter import Rewriter
from webnn._system.errors import ValidationError
from webnn._types.dim import UnknownSize
from webnn.ops import Operator


class Recognizer(ABC):
    """One sweep over one model, for a family of `operators`."""

    operators: ClassVar[tuple[Operator, ...]]

    def __init__(self, model: Model, preferences: Preferences) -> None:
        self.graph = Rewriter(model)
        self._model = model
        self._preferences = preferences
        self._has_found = False

    @classmethod
    def is_wanted(cls, model: Model, preferences: Preferences) -> bool:
        return not preferences.extensions.isdisjoint(cls.operators)

    @abstractmethod
    def replacement(self, node: Node) -> Value | None:
        """What replaces the node's output, if a pattern ends there."""

    def emit_if_kept(
        self, operator: Operator, *operands: Value | None, label: str, **options: Any
    ) -> Value | None:
        """None if the operator does not take these operands, or the device would decompose it."""
        try:
            result = self.graph.emit(operator, *operands, label=label, **options)
        except (ValidationError, UnknownSize):
            return None
        node = self.graph.producer(result)
        return result if node and self._preferences.keeps(node) else None

    def rewritten(self) -> Model:
        """The same object, if nothing is found."""
        model = self.graph.sweep(self._rule)
        return model if self._has_found else self._model

    def _rule(self, _: Rewriter, node: Node) -> Sequence[Value] | None:
        result = self.replacement(node)
        # The pattern may broadcast a free size of 1, which the operator would take for a mistake.
        if result is None or result.shape != node.output.shape:
            return None
        self._has_found = True
        return [result]
