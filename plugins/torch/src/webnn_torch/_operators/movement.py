"""Operators that rearrange, copy or convert."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch

from webnn import Dim, NotSupportedError, Operand
from webnn.backend import is_fixed
from webnn.importing import Emitter, Term
from webnn.importing import tensors as t
from webnn_torch._operators.call import Call, aten, axis_of, converts
from webnn_torch._sizes import strides_of


def _unflattened_product(b: Emitter, x: Operand, shape: Sequence[int]) -> Operand | None:
    """PyTorch flattens around a linear layer. Undoing that lets what follows fuse with it."""
    origin = b.origin(x, "gemm")
    if origin is None or len(shape) < 3 or shape[-1] != x.shape[1]:
        return None
    (rows, weights), options = origin.arguments, origin.options
    bias = options["c"]
    if options["alpha"] != 1 or options["beta"] != 1 or (bias and len(bias.shape) > 1):
        return None
    weights = b.transpose(weights) if options["b_transpose"] else weights
    product = b.matmul(b.reshape(rows, [*shape[:-1], rows.shape[1]]), weights)
    return product + bias if bias else product


@converts(aten.view, aten._unsafe_view, aten.squeeze, aten.unsqueeze)
def _(n: Call, x: Operand, target: object = None) -> Operand:
    if isinstance(target, torch.dtype):
        raise NotSupportedError("WebNN cannot reinterpret bits")
    is_only_reader = len(n.node.args[0].users) == 1
    product = _unflattened_product(n.b, x, n.shape) if is_only_reader else None
    return product or t.reshape(n.b, x, n.shape)


@converts(aten.alias, aten.detach, aten.clone, aten._to_copy, aten.lift_fresh_copy)
def _(n: Call, x: Operand, **_: Any) -> Operand:
    return n.typed(x)


@converts(aten._neg_view)
def _(n: Call, x: Operand) -> Operand:
    return -x


@converts(aten.as_strided)
def _(n: Call, x: Operand, size: Sequence[int], stride: Sequence[int]) -> Operand:
    """Only as channels-last pooling uses it, to restate the strides of axes of one element."""
    before = strides_of(n.node.args[0].meta["val"])
    if tuple(size) != x.shape or any(
        a != b for count, a, b in zip(size, before, stride) if count != 1
    ):
        raise NotSupportedError("WebNN cannot address memory")
    return x


@converts(aten.copy)
def _(n: Call, _: Operand, source: Operand, non_blocking: bool = False) -> Operand:
    return n.filled(source, n.shape)


@converts(aten.expand)
def _(n: Call, x: Operand, size: object, *, implicit: bool = False) -> Operand:
    return t.expand(n.b, x, n.shape)


@converts(aten.permute)
def _(n: Call, x: Operand, dims: Sequence[int]) -> Operand:
    return t.transpose(n.b, x, [axis_of(x, dim) for dim in dims])


def first_index(n: Call, size: int, start: int | None) -> int:
    """Of a slice that is not empty."""
    return 0 if start is None else Dim.max(n.position(start, size), 0)


@converts(aten.slice)
def _(
    n: Call,
    x: Operand,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Operand:
    axis = axis_of(x, dim)
    return t.narrow(n.b, x, axis, first_index(n, x.shape[axis], start), n.shape[axis], step)


@converts(aten.select)
def _(n: Call, x: Operand, dim: int, index: int) -> Operand:
    return t.pick(n.b, x, axis_of(x, dim), n.position(index, x.shape[dim]))


@converts(aten.unfold)
def _(n: Call, x: Operand, dim: int, size: int, step: int) -> Operand:
    axis = axis_of(x, dim)
    if is_fixed((count := n.shape[axis], size, step)):
        windows = t.take(n.b, x, np.add.outer(np.arange(count) * step, np.arange(size)), axis)
    else:
        starts = n.b.reshape(n.b.range(0, count) * step, [count, 1])
        windows = n.b.gather(x, starts + n.b.range(0, size), axis=axis)
    return t.move_axis(n.b, windows, axis + 1, len(x.shape))


@converts(aten.split_with_sizes)
def _(n: Call, x: Operand, sizes: Sequence[int], dim: int = 0) -> list[Term]:
    return t.split(n.b, x, list(sizes), axis_of(x, dim))


@converts(aten.cat)
def _(n: Call, tensors: Sequence[Operand | None], dim: int = 0) -> Operand:
    parts = [n.typed(each) for each in tensors if each is not None]
    if not parts:
        raise NotSupportedError("WebNN has no empty tensors")
    return t.concat(n.b, parts, axis_of(parts[0], dim))


@converts(aten.repeat)
def _(n: Call, x: Operand, repeats: Sequence[int]) -> Operand:
    lifted = t.reshape(n.b, x, [1] * (len(repeats) - len(x.shape)) + list(x.shape))
    return n.b.tile(lifted, list(repeats))


@converts(aten.flip)
def _(n: Call, x: Operand, dims: Sequence[int]) -> Operand:
    return n.b.reverse(x, axes=t.axes_of(dims, len(x.shape))) if dims else x


@converts(aten.constant_pad_nd)
def _(n: Call, x: Operand, pad: Sequence[int], value: float = 0) -> Operand:
    amounts = [*pad, *[0] * (2 * len(x.shape) - len(pad))]
    fill = int(bool(value)) if n.example.dtype == torch.bool else value
    return t.pad(n.b, x, amounts[0::2][::-1], amounts[1::2][::-1], fill)


@converts(aten.triu, aten.tril)
def _(n: Call, x: Operand, diagonal: int = 0) -> Operand:
    return n.b.triangular(x, upper=n.node.target.overloadpacket is aten.triu, diagonal=diagonal)


@converts(aten.arange)
def _(n: Call, *bounds: float, **options: Any) -> Operand:
    start, _, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if not all(isinstance(each, int | Dim) for each in (start, step)):
        raise NotSupportedError("WebNN counts only in integers")
    first, delta = cast(tuple[int, int], (start, step))
    return n.b.range(first, first + n.shape[0] * delta, delta)


@converts(aten.scalar_tensor)
def _(n: Call, value: float, **options: Any) -> Operand:
    return n.typed(value)


@converts(aten.empty, aten.empty_strided, aten.empty_permuted)
def _(n: Call, *sizes: object, **options: Any) -> Operand:
    return n.filled(0, n.shape)


@converts(aten.full, aten.full_like)
def _(n: Call, _: object, value: float, **options: Any) -> Operand:
    return n.filled(value, n.shape)


@converts(aten.fill)
def _(n: Call, _: Operand, value: Operand | float) -> Operand:
    return n.filled(value, n.shape)
