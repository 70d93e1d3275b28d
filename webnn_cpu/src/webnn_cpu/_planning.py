"""Which kernels run each of the compiler's steps."""

from collections.abc import Iterable

from webnn.compiler import (
    Convolution,
    Lookup,
    Map,
    Normalization,
    Pooling,
    Product,
    Reduction,
    Scatter,
    as_stencil,
    with_dense_image,
)
from webnn_cpu._kernels import elementwise, product, reduction, stencil, winograd
from webnn_cpu._kernels.base import Kernel, Planner


def _all(steps: Iterable[object], planner: Planner) -> list[Kernel]:
    return [kernel for step in steps for kernel in plan(step, planner)]


def _convolution(step: Convolution, planner: Planner) -> list[Kernel]:
    copies, step = with_dense_image(step)
    if tiling := winograd.tiling_for(step, planner):
        return _all(copies, planner) + winograd.plan(step, tiling, planner)
    return _all([*copies, step.product()], planner)


def plan(step: object, planner: Planner) -> list[Kernel]:
    match step:
        case Map() | Lookup() | Scatter():
            return elementwise.plan(step, planner)
        case Reduction() | Normalization():
            return reduction.plan(step, planner)
        case Product():
            return product.plan(step, planner)
        case Convolution() if not step.is_depthwise:
            return _convolution(step, planner)
        case Convolution() | Pooling():
            copies, slide = as_stencil(step)
            return _all(copies, planner) + stencil.plan(slide, planner)
    raise TypeError(f"no kernel for {type(step).__name__}")
