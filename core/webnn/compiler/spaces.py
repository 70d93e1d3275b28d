"""Changes to all the views of a step at once. They share one space: the step's loops."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import is_dataclass, replace
from typing import Any, TypeVar

from webnn.compiler.formula import Term
from webnn.compiler.views import Affine, Storage, View

T = TypeVar("T")


def transformed(tree: T, change: Callable[[Any], Affine]) -> T:
    """`tree`, made of dataclasses and tuples, with `change` applied to every view and bound."""
    node: Any = tree
    if isinstance(node, Affine):
        node = change(node)
    elif isinstance(node, tuple):
        node = tuple(transformed(each, change) for each in node)
    elif is_dataclass(node) and not isinstance(node, Term | type):
        node = type(node)(**{name: transformed(each, change) for name, each in vars(node).items()})
    return node  # type: ignore[no-any-return]


def affines(tree: object) -> list[Affine]:
    if isinstance(tree, Affine):
        return [tree]
    if is_dataclass(tree) and not isinstance(tree, Term):
        tree = tuple(vars(tree).values())
    return [found for each in tree for found in affines(each)] if isinstance(tree, tuple) else []


def by_stride(view: Affine, axes: Iterable[int]) -> list[int]:
    """`axes` in the order that walks `view` most nearly in sequence."""
    return sorted(axes, key=lambda axis: -abs(view.strides[axis]))


def arranged(step: T, *groups: Sequence[int]) -> tuple[T, list[int]]:
    """Put the axes in the order of `groups`, and merge neighbours within each where all views can.

    Also gives the rank that each group is left with, which is at least 1.
    """
    views = affines(step)
    kept: list[tuple[int | None, int]] = []  # the axis whose stride stays, and the merged size
    ranks = []
    for group in groups:
        runs: list[tuple[int | None, int]] = []
        for axis in group:
            if (size := views[0].shape[axis]) == 1:
                continue
            outer = runs[-1][0] if runs else None
            if outer is not None and all(v.strides[outer] == v.strides[axis] * size for v in views):
                size *= runs.pop()[1]
            runs.append((axis, size))
        kept += runs or [(None, 1)]
        ranks.append(len(runs) or 1)
    shape = tuple(size for _, size in kept)

    def merged(view: Affine) -> Affine:
        strides = tuple(0 if axis is None else view.strides[axis] for axis, _ in kept)
        return replace(view, shape=shape, strides=strides)

    return transformed(step, merged), ranks


def abstracted(kernel: T) -> tuple[T, list[View]]:
    """A kernel with numbered parameters in place of its views, and those views.

    Kernels that differ only in where their data lies then have the same `repr`, and can share code.
    """
    views: list[View] = []

    def numbered(view: Affine) -> Affine:
        if not isinstance(view, View):
            return view
        views.append(view)
        return View(view.shape, view.strides, 0, Storage(0, view.data_type, port=len(views) - 1))

    return transformed(kernel, numbered), views
