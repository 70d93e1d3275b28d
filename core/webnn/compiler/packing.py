"""Operands copied into the order and the type in which a kernel reads them fastest."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from webnn._types import FLOATS, FOUR_BIT, Array
from webnn._types.arrays import pack_four_bit
from webnn._types.dim import Size, ceil_div, is_multiple
from webnn.compiler.language.dots import AMX_DOTS, Dot
from webnn.compiler.scheduling.convolution import Convolution, Pooling
from webnn.compiler.scheduling.spaces import sliced, transformed
from webnn.compiler.scheduling.steps import Map, Matmul, Stencil, copy, fill, lengthened, padded
from webnn.compiler.scheduling.views import Affine, View, array_type, dense_strides, strided
from webnn.compiler.weights import Weights

_SHORT_RUN = 16  # with fewer channels, checking each tap's bounds costs more than a padded copy
_WORTH_HALVING = 1 << 16
_PROBED = 256  # weights that are not bfloat16 nearly always show it at once


def channels_last(view: View, data_type: str) -> tuple[list[Map], View]:
    if view.data_type == data_type and (view.strides[-1] == 1 or view.shape[-1] == 1):
        return [], view
    if view.is_known:
        return [], View.constant(np.ascontiguousarray(view.array(), array_type(data_type)))
    dense = View.temporary(view.shape, data_type)
    return [copy(view, dense)], dense


def as_stencil(step: Pooling | Convolution) -> tuple[list[Map], Stencil]:
    """A pool or a depthwise convolution with its channels side by side, and the copies for that."""
    copies, image = channels_last(step.image, step.image.data_type)
    if isinstance(step, Pooling):
        return copies, replace(step, image=image).stencil()
    more, filter = channels_last(step.filter, "float32")
    return copies + more, replace(step, image=image, filter=filter).stencil()


def _left_type(dot: Dot | None) -> str:
    """Unsigned bytes get their sign in the tile, which saves a copy."""
    return "float32" if dot is None else "uint8" if dot.left == "int8" else dot.left


def with_dense_image(step: Convolution, dot: Dot | None = None) -> tuple[list[Map], Convolution]:
    """A convolution whose matmul reads long runs of the type that it multiplies, and its copies."""
    channels, data_type, group = step.filter.shape[2], _left_type(dot), dot.group if dot else 1
    long_run = _SHORT_RUN * (group if step.accumulator == "int32" else 1)
    if (
        isinstance(channels, int)
        and channels % group == 0
        and (channels >= long_run or (dot and not step.is_padded))
    ):
        if dot in AMX_DOTS and step.image.strides[-1] == 1:
            return [], step  # the kernel converts it
        copies, image = channels_last(step.image, data_type)
        return copies, replace(step, image=image)
    if step.is_padded or step.image.data_type != data_type or dot:
        return step.with_padded_copy(data_type, multiple=group)
    return [], step


def _moving_axes(view: View, *others: int) -> list[int]:
    return [axis for axis, stride in enumerate(view.strides) if stride != 0 or axis in others]


def widened(step: Matmul) -> tuple[list[Map], Matmul]:
    """With `a` in float32, since every column would convert each of its elements again."""
    if step.a.data_type == "float32":
        return [], step
    axes = _moving_axes(step.a)
    a = step.a.permuted(axes)
    wide = View.temporary(a.shape, "float32")
    return [copy(a, wide)], replace(step, a=wide.broadcast(step.a.shape, axes))


def with_dense_runs(step: Matmul, dot: Dot) -> tuple[list[Map], Matmul]:
    """With the last axis of `a`'s depth in one piece, as it is in any padded image."""
    run = len(step.a.shape) - 2
    if step.a.strides[run] == 1:
        return [], step
    assert not step.bounds
    a = step.a.permuted(axes := _moving_axes(step.a, run))
    dense = View.temporary(a.shape, dot.left)
    return [copy(a, dense)], replace(step, a=dense.broadcast(step.a.shape, axes))


def right_operand(step: Matmul) -> View:
    """`b` without the rows, whose number may be free even where it is a constant."""
    batch, rows, _ = step.ranks
    return step.b.permuted([*range(batch), *range(batch + rows, len(step.b.shape))])


def is_in_groups(step: Matmul, dot: Dot) -> bool:
    """Whether the dot can read `a` where it lies."""
    is_whole = is_multiple(step.a.shape[-2], dot.group) and step.a.strides[-2] == 1
    return is_whole and step.a.data_type == _left_type(dot)


def in_groups(step: Matmul, dot: Dot) -> tuple[list[Map], Matmul]:
    """With `a` as the dot reads it, and the last axis of the depth filled up with zeros."""
    copies, run = list[Map](), len(step.a.shape) - 2
    if not is_in_groups(step, dot):
        spare = -step.a.shape[run] % dot.group
        shape = (*step.a.shape[:run], step.a.shape[run] + spare, step.a.shape[-1])
        of_a, of_b = _moving_axes(step.a, run), _moving_axes(step.b, run)
        a = View.temporary([shape[axis] for axis in of_a], _left_type(dot))
        copies, b = lengthened(step.b.permuted(of_b), of_b.index(run), spare)
        copies += padded(step.a.permuted(of_a), a, [0] * len(of_a))
        epilogue = transformed(step.epilogue, lambda view: replace(view, shape=shape))
        step = replace(
            step, a=a.broadcast(shape, of_a), b=b.broadcast(shape, of_b), epilogue=epilogue
        )
    if dot.left == "int8":
        batch, _, depth = step.ranks
        kept, summed = [*range(batch), run + 1], range(run + 1 - depth, run + 1)
        sums = step.b.permuted([*summed, *kept]).array().sum(tuple(range(depth)), np.int32)
        shift = View.constant(128 * sums).broadcast(step.b.shape, kept)
        step = replace(step, epilogue=step.epilogue.after_adding(shift, "int32"))
    return copies, step


def _panel_pairs(b: Any, packed: Any) -> Iterator[tuple[Any, Any]]:
    """Parts of `b`, as [batch, depth, columns], and their places in [batch, depth, panel, lane]."""
    axis, width = len(b.shape) - 1, packed.shape[-1]
    whole, rest = b.shape[-1] // width, b.shape[-1] % width
    if whole != 0:
        source = b.sliced(axis, 0, whole * width).split(axis, whole, width)
        yield source, packed.sliced(axis, 0, whole)
    if rest != 0:
        source = b.sliced(axis, whole * width, rest).split(axis, 1, rest)
        yield source, packed.sliced(axis, whole, 1).sliced(axis + 1, 0, rest)


def _narrowest_type(b: View, unpacks: bool) -> str:
    """bfloat16 for the many float32 weights that were trained in it, and lose nothing by it."""
    data = b.storage.data
    assert data is not None
    if b.data_type in FOUR_BIT:
        return f"{b.data_type}x2"
    if b.data_type != "float32" or data.nbytes < _WORTH_HALVING or not unpacks:
        return b.data_type
    bits, starts = data.view(np.uint32), range(0, data.size, _WORTH_HALVING)
    parts = (bits[:_PROBED], *(bits[start : start + _WORTH_HALVING] for start in starts))
    return b.data_type if any((part & 0xFFFF).any() for part in parts) else "bfloat16"


def _unpacked(b: Affine, panels: Affine, dtype: np.dtype[Any], packed: Array) -> Array:
    source = np.empty(b.size, dtype)
    for part, place in _panel_pairs(b, panels):
        strided(source, part)[...] = strided(packed, place)
    return source


def _packed_constant(
    b: View, panels: Affine, data_type: str, weights: Weights, *, may_round: bool = False
) -> View:
    layout = Affine(b.shape, b.strides, b.offset)

    def pack(_: Array, target: Array) -> None:
        is_paired = data_type.endswith("x2")
        values = np.zeros(2 * target.size, b.array().dtype) if is_paired else target
        for part, place in _panel_pairs(b, panels):
            strided(values, place)[...] = part.array()
        if is_paired:
            target[...] = pack_four_bit(values)

    unpack = None
    is_whole = b.size == b.storage.size and all(
        n == 1 or s != 0 for n, s in zip(b.shape, b.strides)
    )
    if is_whole and not may_round and not data_type.endswith("x2"):
        unpack = partial(_unpacked, layout, panels, b.array().dtype)
    storage = weights.packed(b, panels.shape, data_type, pack, unpack, panels.strides).storage
    return View(panels.shape, panels.strides, 0, storage)


def _panels(
    b: View, batch_rank: int, width: Size, weights: Weights, unpacks: bool, dot: Dot | None = None
) -> tuple[list[Map], View]:
    """[batch, depth, column] as [batch, depth, panel, lane], with each panel in one piece.

    For a dot, the last axis of the depth is its group, and lies innermost.
    """
    batch, (*depth, columns) = b.shape[:batch_rank], b.shape[batch_rank:]
    count = ceil_div(columns, width) if isinstance(width, int) else 1
    shape = (*batch, *depth, count, width)
    *steps, panel, lane = range(batch_rank, len(shape))
    inner = [*steps[:-1], lane, steps[-1]] if dot else [*steps, lane]
    order = [*range(batch_rank), panel, *inner]
    if b.is_known:
        panels = Affine(shape, dense_strides(shape, order), 0)
        data_type = dot.right if dot else _narrowest_type(b, unpacks)
        may_round = dot is not None and data_type != b.data_type
        return [], _packed_constant(b, panels, data_type, weights, may_round=may_round)
    data_type = dot.right if dot else "float32" if b.data_type in FLOATS else b.data_type
    packed = View.temporary(shape, data_type, order)
    last, spare = packed.sliced(len(shape) - 2, count - 1, 1), count * width - columns
    if count == 1:
        copies = [copy(b, last.permuted([*range(len(shape) - 2), -1]).sliced(-1, 0, columns))]
    else:
        copies = [copy(source, place) for source, place in _panel_pairs(b, packed)]
    if spare != 0:  # leftovers in spare lanes could be slow denormals
        copies.append(fill(last.sliced(-1, width - spare, spare)))
    return copies, packed


def in_panels(
    step: Matmul, width: Size, weights: Weights, *, unpacks: bool = False, dot: Dot | None = None
) -> tuple[list[Map], Matmul, Size]:
    """With `b` in panels of `width` columns, the last of them filled up with zeros.

    Gives the copies that pack `b` if it is no constant, the matmul in which `b`'s columns count
    within a panel, and the stride from one panel to the next. If the kernel `unpacks` a panel once
    for many rows, `b` may be bfloat16. For a `dot`, each step of that matmul's depth is a group.
    """
    batch, _, depth = step.shapes
    rank, group = len(step.b.shape), dot.group if dot else 1
    axes = [*range(len(batch)), *range(rank - 1 - len(depth), rank)]
    b = step.b.permuted(axes)
    if dot:
        b = b.split(len(axes) - 2, depth[-1] // group, group)
        step = sliced(step, rank - 2, 0, depth[-1] // group, group)
    copies, packed = _panels(b, len(batch), width, weights, unpacks, dot)
    view = packed.permuted([*range(len(axes) - 1), -1])
    view = replace(view, shape=step.b.permuted(axes).shape).broadcast(step.b.shape, axes)
    view = replace(view, strides=(*view.strides[:-1], group))
    return copies, replace(step, b=view), prod(depth) * width


def in_whole_steps(step: Matmul, width: int, per_step: int, dot: Dot, weights: Weights) -> View:
    """The start of each batch's panels, in which zeros fill the depth up to whole steps."""
    b, batch = right_operand(step), step.ranks[0]
    depth = prod(b.array().shape[batch:-1])
    if depth % per_step or b.shape[-2] % dot.group:
        flat = b.array().reshape(*b.array().shape[:batch], depth, -1)
        b = View.constant(np.pad(flat, [(0, 0)] * batch + [(0, -depth % per_step), (0, 0)]))
    b = b.split(len(b.shape) - 2, b.shape[-2] // dot.group, dot.group)
    return _panels(b, batch, width, weights, False, dot)[1].permuted(range(batch))


def last_axis_in_panels(b: View, width: int, weights: Weights) -> tuple[list[Map], View]:
    """[batch, ..., column] as [batch, panel, ..., lane], and the copies for that."""
    copies, packed = _panels(b, 1, width, weights, unpacks=False)
    return copies, packed.permuted([0, -2, *range(1, len(b.shape) - 1), -1])
