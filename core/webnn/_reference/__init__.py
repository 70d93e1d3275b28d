"""The reference backend: plain NumPy that says what each operator means.

It computes each node in float64, or exactly for integers, and rounds once.
"""

from collections.abc import Sequence

import numpy as np

from webnn import ops
from webnn._model import Node
from webnn._protocol.backend import (
    API_VERSION,
    Backend,
    Device,
    DeviceOptions,
    Executable,
    OpenDevice,
)
from webnn._protocol.subgraph import Subgraph
from webnn._reference import (  # noqa: F401
    elementwise,
    extensions,
    host,
    layers,
    movement,
    recurrent,
    reduction,
    trees,
)
from webnn._reference.table import kernels
from webnn._system.machine import require_memory
from webnn._types import FLOATS, Array
from webnn.ops._definition import reordered

NAME = "reference"
DEVICE = Device(NAME, NAME, "cpu", "NumPy reference", precision="float64")


def evaluate(node: Node, operands: Sequence[Array | None]) -> list[Array]:
    """The node's outputs, as C-contiguous arrays that may be views of `operands`."""
    if not node.operator.is_host and all(0 in output.shape for output in node.outputs):
        return [np.empty(output.shape, output.dtype) for output in node.outputs]
    kernel, moves_only = kernels[node.operator]
    if not moves_only:
        operands = [
            x.astype(np.float64) if x is not None and x.dtype.name in FLOATS else x
            for x in operands
        ]
    with np.errstate(all="ignore"):
        results = kernel(node, *operands)
        return [
            np.asarray(result).astype(output.dtype, order="C", copy=False)
            for result, output in zip(
                results if isinstance(results, list) else [results], node.outputs
            )
        ]


def working_memory(node: Node) -> int:
    """About how many bytes `evaluate` needs: each tensor in float64, and a temporary beside it."""
    if kernels[node.operator].moves_only:
        return 2 * sum(value.nbytes for value in node.outputs)
    elements = sum(value.size for value in (*node.inputs, *node.outputs))
    if "padding" in node.options:  # the padded image, or the uncropped result, is made in full
        image = node.output if node.operator is ops.conv_transpose2d else node.inputs[0]
        layout = node.options.get("layout") or node.options.input_layout
        batch, channels, height, width = reordered(image.shape, layout, "nchw")
        top, bottom, left, right = node.options.padding
        elements += batch * channels * (top + height + bottom) * (left + width + right) - image.size
    if node.operator is ops.attention:  # the scores, and a key and a value for every query head
        query, key, value = node.inputs[:3]
        scores = query.size // query.shape[3] * key.shape[2]
        elements += 2 * scores + (key.size + value.size) * (query.shape[1] // key.shape[1])
    return 16 * elements


class ReferenceExecutable(Executable):
    reentrant = True

    def __init__(self, subgraph: Subgraph) -> None:
        self._subgraph = subgraph
        self._constants = {value: value.constant for value in subgraph.constants}
        self._steps = list(zip(subgraph.nodes, subgraph.last_uses()))

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        arrays = self._constants | dict(zip(self._subgraph.inputs, inputs))
        for node, dying in self._steps:
            arrays.update(zip(node.outputs, evaluate(node, node.arguments(arrays))))
            for value in dying:
                del arrays[value]
        for value, output in zip(self._subgraph.outputs, outputs):
            output[...] = arrays[value]


class ReferenceDevice(OpenDevice):
    extensions = frozenset(ops.EXTENSIONS.values())

    def __init__(self, precision: str = "default") -> None:
        if precision == "exact":  # these skip the roundings of the nodes that they stand for
            self.extensions -= {ops.quantized_matmul, ops.quantized_conv2d}

    def check(self, node: Node) -> None:
        return None

    def compile(self, subgraph: Subgraph) -> Executable:
        largest = max(subgraph.nodes, key=working_memory)
        require_memory(working_memory(largest), f"{largest} on the reference backend")
        return ReferenceExecutable(subgraph)


class ReferenceBackend(Backend):
    name = NAME
    api_version = API_VERSION
    priority = 0
    survives_fork = True

    def devices(self) -> list[Device]:
        return [DEVICE]

    def open(self, device: Device, options: DeviceOptions) -> OpenDevice:
        return ReferenceDevice(options.precision)
