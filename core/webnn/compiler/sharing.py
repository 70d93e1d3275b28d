"""Turning what differs between launches into arguments, so that they share their code.

Every view becomes a numbered buffer, and every formula a numbered parameter. Among kernels that
`share_code` and are otherwise alike, so does each number on which they differ. The rest folds.

Formulas take a parameter never to be negative. So a kernel must turn a size that can have either
sign into a register before it compares that size with anything.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

from webnn._types.dim import Dim, Size, bounds, is_multiple, known_divisor
from webnn.compiler.kernels.base import Kernel, Launch
from webnn.compiler.scheduling.epilogue import Instruction
from webnn.compiler.scheduling.views import Affine, Storage, View

_LEAST_STRIDE = 2  # strides and extents of 0 and 1 shape the code
_VECTOR = 4  # elements that a GPU moves at once, if they are aligned


@dataclass(frozen=True)
class SharedKernel:
    """Its views are numbered, and its sizes are numbers or multiples of `Dim("p0")` and so on."""

    kernel: Kernel
    group: int
    data_types: tuple[str, ...]
    parameters: int


@dataclass(frozen=True)
class Invocation:
    """A launch as the shared kernel with this `number`, and its arguments."""

    launch: Launch
    number: int
    views: tuple[View, ...]
    parameters: tuple[Size, ...]


@functools.cache
def _fields(kind: Any) -> list[tuple[str, int | None]]:
    """Each field's name, and if it holds sizes the least of them that may be a parameter."""
    if issubclass(kind, Affine):
        return [(each.name, _LEAST_STRIDE) for each in fields(kind)]
    if kind is Instruction or not is_dataclass(kind):
        return []
    return [(each.name, 0 if "is_size" in each.metadata else None) for each in fields(kind)]


def _mapped(
    tree: Any, on_view: Callable[[View], Storage], on_size: Callable[[Size], Any], shares_code: bool
) -> Any:
    """With `on_size` applied to each size that may be a parameter."""

    def mapped(part: Any, least: int | None) -> Any:
        kind: Any = type(part)
        if kind is int:
            return (
                on_size(part) if shares_code and least is not None and abs(part) >= least else part
            )
        if kind is Dim:
            return on_size(part)
        if kind is tuple:
            return tuple([mapped(each, least) for each in part])
        if kind is View:
            shape, strides = mapped((part.shape, part.strides), _LEAST_STRIDE)
            return View(shape, strides, 0, on_view(part))
        if own := _fields(kind):
            return kind(*[mapped(getattr(part, name), least) for name, least in own])
        return part

    return mapped(tree, None)


def _numbering(views: list[View], aligns: bool) -> Callable[[View], Storage]:
    def numbered(view: View) -> Storage:
        views.append(view)
        alignment = _VECTOR if aligns and is_multiple(view.offset, _VECTOR) else 1
        return Storage(0, view.data_type, port=len(views) - 1, alignment=alignment)

    return numbered


def signature(step: object) -> Any:
    """A step without the places of its data."""
    return _mapped(step, _numbering([], False), lambda size: size, False)


def _sign(size: Size) -> int:
    return -1 if size != 0 and bounds(size)[1] <= 0 else 1


@dataclass(frozen=True)
class _Outline:
    """A kernel's text with blanks, and the views and the sizes that go into them."""

    text: str
    views: list[View]
    sizes: list[Size]


def _outline(launch: Launch, aligns: bool) -> _Outline:
    views, sizes = list[View](), list[Size]()

    def blank(size: Size) -> str:
        sizes.append(size)
        return "-" if _sign(size) < 0 else "+"

    kernel = _mapped(launch.kernel, _numbering(views, aligns), blank, launch.kernel.shares_code)
    return _Outline(repr((kernel, launch.group)), views, sizes)


def _generalized(
    launch: Launch, outlines: Sequence[_Outline], aligns: bool
) -> tuple[SharedKernel, list[tuple[Size, ...]]]:
    """The kernel that serves all the outlines, and the parameters for each."""
    parameters: dict[tuple[Size, ...], Dim] = {}
    columns = zip(*(outline.sizes for outline in outlines))

    def general(size: Size) -> Size:
        column = next(columns)
        if isinstance(size, int) and len(set(column)) == 1:
            return size
        # With the common factor outside the parameter, tails still fold.
        factor: int = _sign(size) * math.gcd(*map(known_divisor, column))
        values = tuple(each // factor for each in column)
        multiple: Size = factor * parameters.setdefault(values, Dim(f"p{len(parameters)}"))
        return multiple

    views: list[View] = []
    kernel = _mapped(launch.kernel, _numbering(views, aligns), general, launch.kernel.shares_code)
    data_types = tuple(view.data_type for view in views)
    arguments = [tuple(values[n] for values in parameters) for n in range(len(outlines))]
    return SharedKernel(kernel, launch.group, data_types, len(parameters)), arguments


def shared(launches: Sequence[Launch], aligns: bool) -> tuple[list[SharedKernel], list[Invocation]]:
    """If it `aligns`, a kernel knows which of its views start at a whole vector."""
    outlines = [_outline(launch, aligns) for launch in launches]
    alike = defaultdict(list)
    for index, outline in enumerate(outlines):
        alike[outline.text].append(index)
    kernels, invocations = list[SharedKernel](), dict[int, Invocation]()
    for members in alike.values():
        kernel, arguments = _generalized(
            launches[members[0]], [outlines[i] for i in members], aligns
        )
        for index, parameters in zip(members, arguments):
            views = tuple(outlines[index].views)
            invocations[index] = Invocation(launches[index], len(kernels), views, parameters)
        kernels.append(kernel)
    return kernels, [invocations[index] for index in range(len(launches))]
