"""What all kernels have in common, and what their planning knows."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from webnn._system.properties import cached_property
from webnn._types.dim import Dim, Size, ceil_div, substituted
from webnn.compiler.hardware import Hardware
from webnn.compiler.language import Code
from webnn.compiler.scheduling.views import View
from webnn.compiler.weights import Weights

if TYPE_CHECKING:
    from webnn.compiler.kernels.microkernels import Tile, Variant
    from webnn.compiler.trials import Alone

_TASKS_PER_THREAD = 16
_LONGEST_TASK = 100_000_000  # cycles. Ctrl-C is seen between tasks.
GPU_GROUP = 128  # work-items, where a kernel has no reason for another number
_USUAL_SIZE = 128
_USUAL_THREADS = 4

Chooser = Callable[[str, "list[Variant]", "Alone"], "Variant"]
"""Picks from a step's variants, the most promising first, given a key for it and the step alone."""


def size_field() -> Any:
    """A field of a kernel that, like its views' extents and strides, can be a parameter."""
    return field(metadata={"is_size": True})


class Kernel(ABC):
    """A frozen dataclass whose fields decide its code.

    Sizes that are formulas become parameters. If it `shares_code`, so do numbers in which kernels
    that are otherwise alike differ.
    """

    @property
    def shares_code(self) -> bool:
        return False

    @abstractmethod
    def emit(self, code: Code) -> None: ...


@dataclass(frozen=True)
class Launch:
    """A kernel with its `tasks`, which run in any order. Each has `group` work-items.

    `cycles` estimates the work of all. Where the device chose among variants, `variant` is that
    one.
    """

    kernel: Kernel
    tasks: Size
    group: int
    cycles: Size
    title: tuple[str, Sequence[Size]]
    flops: Size = 0
    scratch_floats: Size = 0
    labels: tuple[str, ...] = ()
    variant: Variant | None = None
    operator: str = ""

    def only_if(self, condition: Size) -> Launch:
        """For kernels among which the call chooses. The condition is 1 or 0."""
        return replace(self, tasks=self.tasks * condition)


def is_at_most(size: Size, limit: Size) -> Size:
    """1 or 0."""
    return Dim.max(Dim.min(limit + 1 - size, 1), 0)


@dataclass(frozen=True)
class Planner:
    """`expected` has the sizes of named dimensions for which tiles are chosen."""

    hardware: Hardware
    tiles: Sequence[Tile]
    precision: str = "default"
    choose: Chooser | None = None
    expected: Mapping[str, int] = field(default_factory=dict)
    weights: Weights = field(default_factory=Weights)
    prepared: dict[Hashable, View] = field(default_factory=dict)  # operands that steps can share

    def usual_size(self, name: str) -> int:
        return self.expected.get(name, _USUAL_SIZE)

    @cached_property
    def typical(self) -> Callable[[Size], int]:
        """Gives a size's value at the usual sizes. That of a formula is at least 1."""

        @functools.cache
        def typical(size: Size) -> int:
            value = substituted(size, self.usual_size)
            assert isinstance(value, int)
            return value if isinstance(size, int) else max(value, 1)

        return typical

    @property
    def usual_units(self) -> int:
        """For the choices that shape a kernel's code."""
        units = self.hardware.units
        return _USUAL_THREADS if isinstance(units, Dim) else units

    def wanted_tasks(self, cycles: Size) -> Size:
        """On a CPU: a multiple of the threads, where the work is worth that."""
        threads = self.hardware.units
        most = Dim.min(threads, 2 * (threads - 1)) * _TASKS_PER_THREAD  # one thread shares nothing
        count = Dim.min(cycles // self.hardware.task_cycles, most)
        even = count // threads * threads
        return Dim.max(even, Dim.min(count, threads), cycles // _LONGEST_TASK, 1)

    def launch(
        self,
        kernel: Kernel,
        items: Size,
        cycles: Size,
        title: tuple[str, Sequence[Size]],
        *,
        tasks: Size | None = None,
        flops: Size = 0,
        scratch_floats: Size = 0,
    ) -> Launch:
        """For a kernel that takes its work from `code.share(items)`. Only a CPU heeds `tasks`."""
        hardware = self.hardware
        if not hardware.is_cpu:
            group = min(hardware.group, GPU_GROUP)
            return Launch(
                kernel, ceil_div(items, group), group, cycles, title, flops, scratch_floats
            )
        tasks = Dim.min(self.wanted_tasks(cycles), items) if tasks is None else tasks
        if hardware.most_tasks:
            tasks = Dim.min(tasks, hardware.most_tasks)
        return Launch(kernel, tasks, 1, cycles, title, flops, scratch_floats)
