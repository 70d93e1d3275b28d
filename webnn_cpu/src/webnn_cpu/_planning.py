"""Which kernels run each of the compiler's steps."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from webnn.compiler import (
    Convolution,
    Lookup,
    Map,
    Normalization,
    Pooling,
    Product,
    Reduction,
    Scatter,
    View,
    copy,
)
from webnn_cpu._kernels import elementwise, product, reduction, stencil, winograd
from webnn_cpu._kernels.base import Kernel, Planner

_SHORT_RUN = 16  # with fewer channels, checking each tap's bounds costs more than a padded copy


def _all(steps: Iterable[object], planner: Planner) -> list[Kernel]:
    return [kernel for step in steps for kernel in plan(step, planner)]


def _channels_last(view: View, data_type: str) -> tuple[list[Map], View]:
    if view.data_type == data_type and (view.strides[-1] == 1 or view.shape[-1] == 1):
        return [], view
    if view.storage.data is not None:
        return [], View.constant(np.ascontiguousarray(view.array(), data_type))
    dense = View.temporary(view.shape, data_type)
    return [copy(view, dense)], dense


def _convolution(step: Convolution, planner: Planner) -> list[Kernel]:
    if step.is_depthwise:
        copies, image = _channels_last(step.image, step.image.data_type)
        more, filter = _channels_last(step.filter, "float32")
        slide = replace(step, image=image, filter=filter).stencil()
        return _all(copies + more, planner) + stencil.plan(slide, planner)
    is_narrow = step.filter.shape[2] < _SHORT_RUN
    if is_narrow and (step.is_padded or step.image.data_type != "float32"):
        copies, step = step.with_padded_copy("float32")
    elif is_narrow:
        copies = []
    else:
        copies, image = _channels_last(step.image, "float32")
        step = replace(step, image=image)
    if (size := winograd.tile_size(step, planner)) > 1:
        return _all(copies, planner) + winograd.plan(step, size, planner)
    return _all([*copies, step.product()], planner)


def plan(step: object, planner: Planner) -> list[Kernel]:
    match step:
        case Map() | Lookup() | Scatter():
            return elementwise.plan(step, planner)
        case Reduction() | Normalization():
            return reduction.plan(step, planner)
        case Product():
            return product.plan(step, planner)
        case Convolution():
            return _convolution(step, planner)
        case Pooling():
            copies, image = _channels_last(step.image, step.image.data_type)
            slide = replace(step, image=image).stencil()
            return _all(copies, planner) + stencil.plan(slide, planner)
    raise TypeError(f"no kernel for {type(step).__name__}")
