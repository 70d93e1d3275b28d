"""An adapter at work for one context."""

from webnn.backend import FOUR_BIT, Buffer, Descriptor, Executable, Node, OpenDevice, Subgraph
from webnn_dml._lowering import check
from webnn_dml._session import DmlBuffer, DmlSession


class DmlDevice(OpenDevice):
    max_nodes = 5000  # ONNX Runtime's compile time grows faster than the graph

    def __init__(self, adapter: int) -> None:
        self._adapter = adapter

    def check(self, node: Node) -> str | None:
        return check(node)

    def compile(self, subgraph: Subgraph) -> Executable:
        return DmlSession(subgraph, self._adapter)

    def allocate(self, descriptor: Descriptor) -> Buffer | None:
        return None if descriptor.data_type in FOUR_BIT else DmlBuffer(descriptor)
