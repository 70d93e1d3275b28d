"""The device that compiles: from a subgraph to kernels, and from kernels to code."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from webnn.backend import DeviceOptions, Executable, Node, Subgraph, interrupts_deferred
from webnn.compiler import (
    EXTENSIONS,
    Dim,
    Hardware,
    Plan,
    Planner,
    SharedKernel,
    Size,
    SizeProgram,
    caption_of,
    microkernels,
    objection,
    restorers,
)
from webnn.compiler.language.dots import Dot
from webnn.compiler.renderers.llvm import LlvmCode, LlvmModule
from webnn_cpu._constants import linked_constants
from webnn_cpu._executable import CpuExecutable
from webnn_cpu._footprint import return_freed_memory, unmap_compiler
from webnn_cpu._jit import cached_code
from webnn_cpu._library import Library
from webnn_cpu._memory import ALIGNMENT
from webnn_cpu._opened import CpuTraits
from webnn_cpu._runtime import scheduler
from webnn_cpu._runtime.records import Step
from webnn_cpu._self_test import dots_in, is_usable
from webnn_cpu._table import ABSOLUTE, ARENA, KERNELS_IN_A_LIBRARY, PORTS, WORKERS, Table
from webnn_cpu._target import Target, plainest_target

_SCRATCH_BYTES = 4 << 20
_WORTH_A_THREAD = 2 << 20  # bytes of weights, which are packed while other threads compile
_WORTH_SPARING = 32 << 20  # bytes of the model's own weights that packing frees


def hardware_of(target: Target, threads: Size) -> Hardware:
    return Hardware(
        is_cpu=True,
        lanes=target.lanes,
        registers=target.registers,
        units=threads,
        interleave=LlvmCode.interleave,
        cache_bytes=target.level2_bytes,
        scratch_bytes=_SCRATCH_BYTES,
        multiply_adds=target.multiply_adds,
        prefetches=True,
        dots=target.dots + target.modelled_dots,
    )


def emit_kernels(module: LlvmModule, kernels: Sequence[SharedKernel]) -> None:
    for number, each in enumerate(kernels):
        each.kernel.emit(code := LlvmCode(module, len(each.data_types)))
        code.finish(f"kernel{number}")


def in_libraries(kernels: Sequence[SharedKernel]) -> list[Sequence[SharedKernel]]:
    starts = range(0, len(kernels), KERNELS_IN_A_LIBRARY)
    return [kernels[start : start + KERNELS_IN_A_LIBRARY] for start in starts]


def table_of(plan: Plan, subgraph: Subgraph) -> Table:
    numbers = {each: number for number, each in enumerate(plan.constants)}
    words, starts, constants = list[Size](), [0], []
    for each in plan.invocations:
        arguments: list[Size] = []
        for view in each.views:
            storage = view.storage
            if storage.port is not None:
                arguments += PORTS + storage.port, view.byte_offset
            elif storage in numbers:
                arguments += ABSOLUTE, view.byte_offset
                constants.append((len(words) + len(Step) + len(arguments) - 1, numbers[storage]))
            else:
                arguments += ARENA, plan.offsets[storage] + view.byte_offset
        arguments += each.parameters
        launch = each.launch
        words += each.number, launch.tasks, launch.cycles, len(Step) + len(arguments), *arguments
        starts.append(len(words))
    words += plan.arena_bytes, plan.scratch_bytes
    formulas = dict[Size, int]()  # layers repeat, and so do their formulas
    blanks = [
        (place, formulas.setdefault(word, len(formulas)))
        for place, word in enumerate(words)
        if isinstance(word, Dim)
    ]
    return Table(
        [0 if isinstance(word, Dim) else word for word in words],
        starts,
        constants,
        blanks,
        SizeProgram(formulas),
        [caption_of(each.launch) for each in plan.invocations],
        ports=len(subgraph.inputs) + len(subgraph.outputs),
        is_small=all(each.launch.tasks == 1 for each in plan.invocations),
    )


class CpuDevice(CpuTraits):
    """Its kernels get the number of threads as a size, so their code does not depend on it."""

    extensions = EXTENSIONS

    def __init__(self, target: Target, options: DeviceOptions) -> None:
        self._target, self._options = target, options
        self.hardware = hardware_of(target, Dim(WORKERS) + 1)
        self.tiles = microkernels(self.hardware)
        # Where packing frees a model's large weights, the compiler's own memory decides the peak.
        self._spares_memory = False

    def check(self, node: Node) -> str | None:
        return objection(node, self._options.precision)

    def plan(self, subgraph: Subgraph, without: Sequence[Dot] = ()) -> Plan:
        dots = tuple(dot for dot in self.hardware.dots if dot not in without)
        hardware = replace(self.hardware, dots=dots)
        tiles = [tile for tile in self.tiles if tile.fits(hardware)] if without else self.tiles
        return Plan.of(subgraph, Planner(hardware, tiles, self._options.precision), ALIGNMENT)

    def _usable_plan(self, subgraph: Subgraph) -> Plan:
        """With no dot that the system refuses, or that is wrong on this CPU."""
        target, cache, dropped = self._target, self._options.cache, list[Dot]()
        while True:
            plan = self.plan(subgraph, dropped)
            unusable = [dot for dot in dots_in(plan.kernels) if not is_usable(target, dot, cache)]
            if not unusable:
                return plan
            dropped += unusable

    def _code(self, kernels: Sequence[SharedKernel]) -> tuple[bytes, str]:
        emit = partial(emit_kernels, kernels=kernels)
        return cached_code(self._target, repr(kernels), emit, self._options.cache)

    def _library(self, kernels: Sequence[SharedKernel]) -> tuple[Library, str]:
        code, miss = self._code(kernels)
        library = Library(code)
        if self._spares_memory:
            unmap_compiler()
            return_freed_memory()
        return library, miss

    def _scheduler(self, plainest: Target) -> bytes:
        return cached_code(plainest, "scheduler", scheduler.emit, self._options.cache)[0]

    def compile(self, subgraph: Subgraph) -> Executable:
        plan, options = self._usable_plan(subgraph), self._options
        groups = in_libraries(plan.kernels)
        weights = sum(each.constant_bytes for each in plan.constants)
        adopted = sum(x.constant_bytes for x in plan.constants if x.packing and x.packing.adopt)
        if adopted > _WORTH_SPARING:
            self._spares_memory = True
            unmap_compiler()
        if options.threads > 1 and weights > _WORTH_A_THREAD and not self._spares_memory:
            # NumPy and LLVM let go of the GIL, so one library is written while another is compiled.
            with ThreadPoolExecutor(2) as others:
                with interrupts_deferred():  # an executor takes its locks in Python code
                    loading = others.map(self._library, groups)
                constants = linked_constants(plan.constants)
            with interrupts_deferred():
                libraries = list(loading)
        else:
            constants = linked_constants(plan.constants)
            libraries = list(map(self._library, groups))
        memory = {each: held.memory for each, held in constants.items()}
        executable = CpuExecutable(
            table_of(plan, subgraph),
            [library for library, _ in libraries],
            [memory[each] for each in plan.constants],
            partial(self._scheduler, plainest_target()),
            options.threads,
        )
        readers = ((each, array.view) for each, array in memory.items())
        executable.keep(list(constants.values()), restorers(readers))
        misses = "; ".join(dict.fromkeys(miss for _, miss in libraries if miss))
        source = f"the compiler. The cache missed: {misses}" if misses else "the cache"
        executable.origin = f"Its code came from {source}." if libraries else ""
        return executable
