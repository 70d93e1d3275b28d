"""Which axis of a tensor of rank 4 holds the channels, found from the operators around it."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from webnn_tflite._file import Operator, Subgraph, Tensor, custom_name

CHANNELS_FIRST, CHANNELS_LAST = 1, 3
_SAME, _TO_LAST, _TO_FIRST = (0, 1, 2, 3), (0, 2, 3, 1), (0, 3, 1, 2)
# These take and give NHWC. Each has the position of its image among its inputs.
_IMAGE_INPUTS = {
    "AVERAGE_POOL_2D": 0, "CONV_2D": 0, "DEPTHWISE_CONV_2D": 0, "DEPTH_TO_SPACE": 0,
    "L2_POOL_2D": 0, "LOCAL_RESPONSE_NORMALIZATION": 0, "MAX_POOL_2D": 0, "RESIZE_BILINEAR": 0,
    "RESIZE_NEAREST_NEIGHBOR": 0, "SPACE_TO_DEPTH": 0, "TRANSPOSE_CONV": 2,
    custom_name("Convolution2DTransposeBias"): 0, custom_name("MaxPoolingWithArgmax2D"): 0,
    custom_name("MaxUnpooling2D"): 0,
}  # fmt: skip


def channel_axes(graph: Subgraph, presumed: Mapping[Tensor, int]) -> dict[Tensor, int]:
    """The axis for each tensor that is an image. `presumed` serves where the graph is silent."""
    images: dict[Tensor, int] = {}
    transposed: dict[Tensor, int] = {}
    search = _Search()
    for operator in graph.operators:
        inputs, outputs = _activations(operator.inputs), _activations(operator.outputs)
        if (at := _IMAGE_INPUTS.get(operator.name)) is not None:
            images |= dict.fromkeys(
                [*_activations(operator.inputs[at : at + 1]), *outputs], CHANNELS_LAST
            )
        elif inputs and outputs and (order := _axis_order(operator)):
            for x in inputs:
                search.link(x, outputs[0], order)
            for y in outputs[1:]:
                search.link(outputs[0], y, _SAME)
            if operator.name == "TRANSPOSE" and order in (_TO_LAST, _TO_FIRST):
                transposed[inputs[0]] = CHANNELS_FIRST if order == _TO_LAST else CHANNELS_LAST
    # From the strongest evidence to the weakest.
    search.spread(images)
    for tensor, axis in (*transposed.items(), *presumed.items()):
        search.spread({tensor: axis})
    for operator in graph.operators:
        if operator.name == "RESHAPE" and operator.inputs and operator.inputs[0] in search.axes:
            axis = search.axes[operator.inputs[0]]
            search.spread(dict.fromkeys(_activations(operator.outputs), axis))
    return search.axes


class _Search:
    """Carries known axes through the operators, forwards and backwards, to the nearest first."""

    def __init__(self) -> None:
        self.axes: dict[Tensor, int] = {}
        self._links: defaultdict[Tensor, list[tuple[Tensor, Sequence[int]]]] = defaultdict(list)

    def link(self, source: Tensor, result: Tensor, order: Sequence[int]) -> None:
        self._links[source].append((result, [order.index(axis) for axis in _SAME]))
        self._links[result].append((source, order))

    def spread(self, known: Mapping[Tensor, int]) -> None:
        pending = deque(known.items())
        while pending:
            tensor, axis = pending.popleft()
            if tensor not in self.axes:
                self.axes[tensor] = axis
                pending.extend((other, moved[axis]) for other, moved in self._links[tensor])


def _activations(tensors: Iterable[Tensor | None]) -> list[Tensor]:
    """Those that are computed and may have rank 4. A file can leave their shapes out."""
    return [x for x in tensors if x and x.data is None and len(x.shape) in (0, 4)]


def _axis_order(operator: Operator) -> tuple[int, ...] | None:
    """For each axis of the result, the axis of the input that it is, if there is such an order."""
    if operator.name == "TRANSPOSE":
        given = operator.inputs[-1]
        if given is None or given.data is None or given.data.size != 16:
            return None
        order = tuple(int(axis) % 4 for axis in np.frombuffer(given.data, "<i4"))
        return order if tuple(sorted(order)) == _SAME else None
    if operator.name != "RESHAPE":
        return _SAME
    # The converter writes a transposition that moves only axes of size 1 as a reshape.
    source, after = operator.inputs[0], operator.outputs[0].shape
    if source and len(before := source.shape) == 4:
        for order in (_SAME, _TO_LAST, _TO_FIRST):
            moved = [axis for axis in order if before[axis] != 1]
            if after == tuple(before[axis] for axis in order) and moved == sorted(moved):
                return order
    return None
