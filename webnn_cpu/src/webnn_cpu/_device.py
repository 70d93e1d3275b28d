"""The opened device: from a subgraph to kernels, and from kernels to code."""

from collections.abc import Sequence

from webnn.backend import DeviceOptions, Executable, Node, OpenDevice, Subgraph
from webnn.compiler import abstracted, affines, objection, schedule
from webnn.compiler.views import View
from webnn_cpu._emit import Module
from webnn_cpu._executable import CpuExecutable, Launch
from webnn_cpu._jit import Library
from webnn_cpu._kernels.base import Frame, Kernel, Planner
from webnn_cpu._planning import plan
from webnn_cpu._target import Target


def emit_kernels(module: Module, kernels: Sequence[Kernel]) -> None:
    """Each takes the call's base addresses, and for each view a base's number and an offset."""
    for number, kernel in enumerate(kernels):
        with module.function(f"kernel{number}", "pointer", "pointer", "int64", "pointer") as code:
            bases, arguments, task, scratch = code.arguments
            pointers = []
            for index in range(sum(isinstance(each, View) for each in affines(kernel))):
                base, offset = (
                    code.load(code.address(arguments, 2 * index + i, "int64"), "int64")
                    for i in range(2)
                )
                start = code.load(code.address(bases, base, "pointer"), "pointer")
                pointers.append(code.address(start, offset, "uint8"))
            kernel.emit(Frame(code, pointers, task if kernel.tasks > 1 else 0, scratch))


def planned(subgraph: Subgraph, planner: Planner) -> tuple[list[Launch], list[Kernel]]:
    """The launches in order, and the distinct kernels that they number."""
    launches, distinct = [], dict[str, tuple[int, Kernel]]()
    for item in schedule(subgraph):
        for kernel in plan(item.step, planner):
            general, views = abstracted(kernel)
            number, general = distinct.setdefault(repr(general), (len(distinct), general))
            launches.append(Launch(general, number, views, item.labels))
    return launches, [kernel for _, kernel in distinct.values()]


class CpuDevice(OpenDevice):
    preferred_input_layout = "nhwc"

    def __init__(self, target: Target, options: DeviceOptions) -> None:
        self._target, self._options = target, options

    def check(self, node: Node) -> str | None:
        return objection(node)

    def compile(self, subgraph: Subgraph) -> Executable:
        options = self._options
        planner = Planner(self._target, options.threads, options.precision == "exact")
        launches, kernels = planned(subgraph, planner)
        library = Library(
            self._target, repr(kernels), lambda m: emit_kernels(m, kernels), options.cache
        )
        ports = len(subgraph.inputs) + len(subgraph.outputs)
        return CpuExecutable(library, launches, ports, options.threads)
