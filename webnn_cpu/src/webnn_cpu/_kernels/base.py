"""What every kernel has. A kernel is a frozen dataclass whose `repr` decides its code."""

from __future__ import annotations

from dataclasses import dataclass, field

from webnn.compiler import Sink, View, Weights
from webnn_cpu._emit import Code, Cursor, Int, Outlet, Reg
from webnn_cpu._target import Target

_TASK_CYCLES = 5_000  # less work is not worth handing to another thread
_TASKS_PER_THREAD = 16


@dataclass
class Planner:
    """What planning knows beyond the step itself."""

    target: Target
    threads: int
    exact: bool
    weights: Weights = field(default_factory=Weights)

    def tasks(self, cycles: float, most: int) -> int:
        """How many tasks to make of some work, which has `most` indivisible items."""
        if self.threads == 1:
            return 1
        count = min(int(cycles // _TASK_CYCLES), self.threads * _TASKS_PER_THREAD)
        return max(min(count - count % self.threads if count > self.threads else count, most), 1)


class Frame:
    """A kernel's surroundings while it is emitted."""

    def __init__(self, code: Code, bases: list[Reg], task: Int, scratch: Reg) -> None:
        self.code, self.task, self._bases, self._scratch = code, task, bases, scratch

    def cursor(self, view: View) -> Cursor:
        assert view.storage.port is not None
        return Cursor(view, self._bases[view.storage.port], view.offset)

    def outlet(self, sink: Sink) -> Outlet:
        return Outlet(sink, tuple(map(self.cursor, sink.operands)), self.cursor(sink.output))

    def scratch(self, view: View) -> Cursor:
        """A view of this thread's own memory."""
        return Cursor(view, self._scratch, view.offset)


class Kernel:
    """`tasks` run in any order on any thread, each with `scratch_floats` of its own."""

    @property
    def tasks(self) -> int:
        raise NotImplementedError

    @property
    def title(self) -> str:
        raise NotImplementedError

    @property
    def flops(self) -> int:
        return 0

    @property
    def scratch_floats(self) -> int:
        return 0

    def emit(self, frame: Frame) -> None:
        raise NotImplementedError
