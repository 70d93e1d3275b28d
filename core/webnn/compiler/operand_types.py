"""Temporaries stored in the type that their readers multiply, which saves a copy for each."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from webnn.compiler.language.dots import Dot
from webnn.compiler.scheduling.convolution import Convolution, Pooling, Step
from webnn.compiler.scheduling.spaces import affines, transformed
from webnn.compiler.scheduling.steps import Map, Matmul, Normalization
from webnn.compiler.scheduling.views import Affine, Storage, View

_CONVERSIONS = {("float32", "bfloat16"), ("uint8", "int16")}
_ANY = "any"

Product = Matmul | Convolution


def _storages(step: Step) -> list[Storage]:
    return [view.storage for view in affines(step) if isinstance(view, View)]


def _wishes(step: Step, dot: Dot | None) -> Iterator[tuple[Storage, str]]:
    """For each use of a storage, the type that it wants, or `_ANY`."""
    others = _storages(step)
    wishes = []
    if isinstance(step, Product | Pooling | Map | Normalization):
        wishes.append((step.epilogue.output.storage, _ANY))
    if dot and isinstance(step, Product):
        wishes.append(((step.a if isinstance(step, Matmul) else step.image).storage, dot.left))
    if dot and isinstance(step, Convolution):  # images are large, so a residual is rounded too
        wishes += [(view.storage, dot.left) for view in step.epilogue.operands]
    for storage, _ in wishes:
        others.remove(storage)
    yield from wishes
    yield from ((storage, storage.data_type) for storage in others)


def _replaced(step: Step, storages: dict[Storage, Storage]) -> Step:
    def moved(view: Affine) -> Affine:
        if isinstance(view, View) and view.storage in storages:
            return replace(view, storage=storages[view.storage])
        return view

    return step if storages.keys().isdisjoint(_storages(step)) else transformed(step, moved)


def in_operand_types(
    steps: Sequence[Step], dot_of: Callable[[Product], Dot | None]
) -> Sequence[Step]:
    """A temporary changes its type where all its readers want the same other one."""
    dots = [dot_of(step) if isinstance(step, Product) else None for step in steps]
    if {dot.left for dot in dots if dot}.isdisjoint(to for _, to in _CONVERSIONS):
        return steps
    wanted = defaultdict[Storage, set[str]](set)
    for step, dot in zip(steps, dots):
        for storage, data_type in _wishes(step, dot):
            wanted[storage] |= {data_type} - {_ANY}
    storages = {
        storage: replace(storage, data_type=min(types))
        for storage, types in wanted.items()
        if storage.is_temporary and (storage.data_type, *types) in _CONVERSIONS
    }
    return [_replaced(step, storages) for step in steps]
