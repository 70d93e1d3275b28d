"""One step on its own, so that a device can time its variants."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

from webnn._system.properties import cached_property
from webnn._types.dim import Dim, Size, substituted
from webnn.compiler.kernels.base import Launch, Planner
from webnn.compiler.kernels.microkernels import Variant
from webnn.compiler.scheduling.spaces import transformed
from webnn.compiler.scheduling.views import Affine, Storage, View


def _at(sizes: Callable[[Size], Size], part: Any) -> Any:
    """A dataclass with numbers in place of its own formulas."""
    values = {each.name: getattr(part, each.name) for each in fields(part)}
    numbers: dict[str, Any] = {n: sizes(x) for n, x in values.items() if isinstance(x, Dim)}
    if isinstance(part, Affine):
        numbers |= {name: tuple(map(sizes, values[name])) for name in ("shape", "strides")}
    return replace(part, **numbers)


@dataclass(frozen=True)
class Alone:
    """The step at its usual sizes, with a port of its own for each view that is no constant."""

    original: Any
    planner: Planner
    plan: Callable[[Any, Variant, Planner], list[Launch]]

    @cached_property
    def _isolated(self) -> tuple[Any, list[Storage]]:
        ports: list[Storage] = []

        def sizes(size: Size) -> Size:
            return substituted(size, self.planner.usual_size)

        def isolated(view: Any) -> Affine:
            view = _at(sizes, view)
            view = replace(view, shape=tuple(max(size, 1) for size in view.shape))
            if not isinstance(view, View) or view.storage.is_constant:
                return view  # type: ignore[no-any-return]
            reaches: list[Any] = [(n - 1) * step for n, step in zip(view.shape, view.strides)]
            ports.append(Storage(sum(map(abs, reaches)) + 1, view.data_type, port=len(ports)))
            return replace(view, offset=-sum(min(each, 0) for each in reaches), storage=ports[-1])

        step = _at(sizes, transformed(self.original, isolated))
        return step, ports

    @property
    def ports(self) -> list[Storage]:
        return self._isolated[1]

    @property
    def output(self) -> Storage:
        storage: Storage = self._isolated[0].epilogue.output.storage
        return storage

    def launches(self, variant: Variant) -> list[Launch]:
        launches = self.plan(self._isolated[0], variant, replace(self.planner, choose=None))
        return [launch for launch in launches if launch.tasks != 0]
