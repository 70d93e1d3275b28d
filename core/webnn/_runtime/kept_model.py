"""A graph's model, without a second copy of the weights that its backend has packed."""

import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from webnn._model import Model, Node, PackedValue, Value, all_nodes
from webnn._runtime.program import Program
from webnn._types import Array

_WORTH_DROPPING = 1 << 16


def _with_operands(model: Model, new: Mapping[Value, Value]) -> Model:
    def remade(node: Node) -> Node:
        node = node._with_bodies(lambda body: _with_operands(body, new))
        if any(value in new for value in node.inputs):
            return replace(node, operands=tuple(v and new.get(v, v) for v in node.operands))
        return node

    return Model(model.input_values, model.output_values, map(remade, model.nodes), model.metadata)


class KeptModel:
    """It is the caller's own object while they keep that, and is then put together again."""

    def __init__(self, model: Model, programs: Iterable[Program] = ()) -> None:
        executables = [step.executable for program in programs for step in program.steps]
        packed = {key: read for each in executables for key, read in each.packed_weights().items()}
        self._whole = weakref.ref(model)
        self._readers: dict[Value, Callable[[], Array]] = {}
        blanks: dict[Value, Value] = {}
        for value in {v for node in all_nodes(model) for v in node.inputs} if packed else ():
            if isinstance(value, PackedValue):  # it reads the backend's copy already
                continue
            is_large = value.is_constant and value.nbytes > _WORTH_DROPPING
            if is_large and (read := packed.get((value.constant.ctypes.data, value.nbytes))):  # type: ignore[union-attr]
                blanks[value] = Value(value.shape, value.data_type)
                self._readers[blanks[value]] = read
        self._outline = _with_operands(model, blanks) if blanks else model

    def get(self) -> Model:
        model = self._whole()
        if model is None:
            weights = {
                blank: Value.of(read().view(blank.dtype).reshape(blank.shape))
                for blank, read in self._readers.items()
            }
            self._whole = weakref.ref(model := _with_operands(self._outline, weights))
        return model
