"""An opened device, and the offering of a node to it, whole or in pieces."""

from dataclasses import dataclass

from webnn import ops
from webnn._model import Model, Node
from webnn._passes import Preferences, simplified
from webnn._passes.decomposition import decompose
from webnn._protocol.backend import Device, DeviceLost, OpenDevice
from webnn._system.errors import OperationError, ValidationError, describe
from webnn._types.dim import UnknownSize

_PIECES = "; nor its pieces: "


@dataclass(frozen=True, eq=False)
class Target:
    device: Device
    opened: OpenDevice
    precision: str = "default"

    @property
    def precision_note(self) -> str:
        if self.device.precision == "float16":
            return ", which computes in float16"
        if self.precision == "fast" and self.device.precision != "float64":
            return ', which may compute in float16 or bfloat16 (precision="fast")'
        return ""

    @property
    def heading(self) -> str:
        """How `explain()` names it."""
        return f"{self.device.id} ({self.device.name}){self.precision_note}"

    def takes_whole(self, node: Node) -> bool:
        return self._check(node) is None

    def _preferences(self) -> Preferences:
        opened, has_float32 = self.opened, self.device.precision != "float16"
        return Preferences(opened.extensions, self.takes_whole, opened.repacks_weights, has_float32)

    def simplified(self, model: Model) -> Model:
        """As this device is to get it."""
        return simplified(model, self._preferences())

    def _check(self, node: Node) -> str | None:
        if not self.opened.free_dimensions and not node.is_fixed:
            return "no free dimensions"
        is_free_range = node.operator is ops.range and not node.is_fixed  # else it is a constant
        is_asked_for = is_free_range or node.operator in self.opened.extensions
        if node.operator.is_extension and not is_asked_for:
            return f"no {node.operator} operator"
        if self.precision == "exact" and self.device.precision == "float16":  # noqa: SIM102
            if any(value.data_type == "float32" for value in (*node.inputs, *node.outputs)):
                return 'it computes in float16, which precision="exact" rules out for float32'
        try:
            return self.opened.check(node)
        except UnknownSize:
            return f"no {node.operator} with these free dimensions"
        except DeviceLost:
            raise
        except Exception as error:
            message = f"{self.device.id} failed to check {node}: {describe(error)}"
            raise OperationError(message) from error

    def offer(self, node: Node) -> tuple[list[Node] | None, str]:
        """The nodes that run `node` here, or None; and why it is not taken whole, if it is not."""
        reason = self._check(node)
        if reason is None:
            return [node], ""
        if node.operator._decomposition is None:
            return None, reason
        if not self._preferences().may_decompose(node):
            return None, f"{reason}, and float16 cannot hold its sums"
        try:
            pieces = decompose(node)
        except ValidationError as error:  # a piece would pass the limits on size or rank
            return None, f"{reason}, and it cannot be decomposed ({error})"
        except UnknownSize:
            return None, f"{reason}, and its pieces depend on a free dimension"
        accepted = []
        for piece in pieces:
            nodes, why = self.offer(piece)
            if nodes is None:
                cause = why.rpartition(_PIECES)[2]
                return None, reason if cause == reason else f"{reason}{_PIECES}{cause}"
            accepted += nodes
        return accepted, reason
