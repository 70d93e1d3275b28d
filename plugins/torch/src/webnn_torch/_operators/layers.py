"""Products, convolutions, pools and normalizations."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from webnn import Dim, NotSupportedError, Operand
from webnn.backend import WindowAxis, ceil_div, is_fixed
from webnn.importing import formulas
from webnn.importing import tensors as t
from webnn_torch._operators.call import Call, aten, converts

Ints = Sequence[int]


@converts(aten.addmm)
def _gemm(
    n: Call, c: Operand | None, x: Operand, y: Operand, *, beta: float = 1, alpha: float = 1
) -> Operand:
    flipped = n.b.origin(y, "transpose")
    weights = flipped.arguments[0] if flipped else y
    bias = c if beta else None
    return n.b.gemm(x, weights, c=bias, alpha=alpha, beta=beta, b_transpose=bool(flipped))


@converts(aten.mm)
def _(n: Call, x: Operand, y: Operand) -> Operand:
    return _gemm(n, None, x, y)


@converts(aten.bmm)
def _(n: Call, x: Operand, y: Operand) -> Operand:
    return n.b.matmul(x, y)


@converts(aten._int_mm)
def _(n: Call, x: Operand, y: Operand) -> Operand:
    return n.b.quantized_matmul(x, y)


def _windows(sizes: Ints, taps: Ints, stride: Ints, dilation: Ints, pad: Ints) -> list[WindowAxis]:
    """A list of one number stands for every axis."""
    columns = [
        list(each) * (len(sizes) // len(each)) for each in (taps, stride, dilation, pad, pad)
    ]
    return [WindowAxis(*row) for row in zip(sizes, *columns)]


@converts(aten.convolution)
def _(
    n: Call,
    x: Operand,
    weights: Operand,
    bias: Operand | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
) -> Operand:
    axes = _windows(x.shape[2:], weights.shape[2:], stride, dilation, padding)
    if transposed and len(axes) > 2:
        raise NotSupportedError("WebNN has no transposed convolution over three axes")

    def planar(x: Operand, w: Operand, bias: Operand | None, *axes: WindowAxis) -> Operand:
        options: dict[str, Any] = formulas.window_options(*axes) | {"bias": bias, "groups": groups}
        if transposed:
            return n.b.conv_transpose2d(x, w, output_sizes=[1, *n.shape[2:]][-2:], **options)
        return n.b.conv2d(x, w, **options)

    return formulas.convolve_in_planes(n.b, x, weights, bias, axes, planar)


def _pooled(n: Call, pool: Callable[..., Operand], x: Operand, axes: list[WindowAxis]) -> Operand:
    """The end is padded as far as the last of PyTorch's windows, which is all of `ceil_mode`."""
    fitted = [
        a
        if a.count == count
        else replace(a, after=Dim.max((count - 1) * a.stride + a.span - a.before - a.size, 0))
        for a, count in zip(axes, n.shape[-2:])
    ]
    options = formulas.window_options(*fitted)
    images = t.reshape(n.b, x, [1, *x.shape][-4:])
    y = pool(images, window_dimensions=[axis.taps for axis in axes], **options)
    return t.reshape(n.b, y, [*x.shape[:-2], *y.shape[2:]])


@converts(aten.max_pool2d_with_indices)
def _(
    n: Call,
    x: Operand,
    kernel_size: Ints,
    stride: Ints = (),
    padding: Ints = (0,),
    dilation: Ints = (1,),
    ceil_mode: bool = False,
) -> Operand:
    axes = _windows(x.shape[-2:], kernel_size, stride or kernel_size, dilation, padding)
    return _pooled(n, n.b.max_pool2d, x, axes)


@converts(aten.avg_pool2d)
def _(
    n: Call,
    x: Operand,
    kernel_size: Ints,
    stride: Ints = (),
    padding: Ints = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Operand:
    axes = _windows(x.shape[-2:], kernel_size, stride or kernel_size, [1], padding)
    counts_padding = count_include_pad and any(padding)
    if counts_padding and not ceil_mode and not divisor_override and not is_fixed(x.shape[-2:]):
        margins = [0] * (len(x.shape) - 2) + [axis.before for axis in axes]
        x = t.pad(n.b, x, margins, margins)
        axes = _windows(x.shape[-2:], kernel_size, stride or kernel_size, [1], [0])
        counts_padding = False
    y = _pooled(n, n.b.average_pool2d, x, axes)
    if not divisor_override and not counts_padding:
        return y

    def counts(with_padding: bool) -> Any:
        """How many elements each window divides by. WebNN never counts the padding."""
        sides = []
        for axis, count in zip(axes, n.shape[-2:]):
            margin = axis.before if with_padding else 0
            starts = np.arange(count) * axis.stride - axis.before
            ends = np.minimum(starts + axis.taps, axis.size + margin)
            sides.append(ends - np.maximum(starts, -margin))
        return np.outer(*sides)

    share = counts(False) / (divisor_override or counts(count_include_pad))
    return y if (share == 1).all() else y * n.b.constant(share, y.data_type)


def _adaptive(n: Call, x: Operand, pool: Callable[..., Operand], reduce: Any) -> Operand:
    b, sizes, counts = n.b, x.shape[-2:], n.shape[-2:]
    if not any(size % count for size, count in zip(sizes, counts)):
        taps = [size // count for size, count in zip(sizes, counts)]
        return _pooled(n, pool, x, _windows(sizes, taps, taps, [1], [0]))
    for axis, size, count in zip(range(len(x.shape) - 2, len(x.shape)), sizes, counts):
        if size != count:
            spans = [(i * size // count, ceil_div((i + 1) * size, count)) for i in range(count)]
            cells = [t.narrow(b, x, axis, start, end - start) for start, end in spans]
            x = t.concat(b, [reduce(c, axes=[axis], keep_dimensions=True) for c in cells], axis)
    return x


@converts(aten._adaptive_avg_pool2d)
def _(n: Call, x: Operand, output_size: Ints) -> Operand:
    return _adaptive(n, x, n.b.average_pool2d, n.b.reduce_mean)


@converts(aten.adaptive_max_pool2d)
def _(n: Call, x: Operand, output_size: Ints) -> Operand:
    return _adaptive(n, x, n.b.max_pool2d, n.b.reduce_max)


@converts(aten._native_batch_norm_legit_no_training)
def _(
    n: Call,
    x: Operand,
    weight: Operand | None,
    bias: Operand | None,
    mean: Operand,
    variance: Operand,
    momentum: float,
    eps: float,
) -> Operand:
    x = t.as_type(n.b, x, variance.data_type)  # float16 may not hold a float32 variance
    return n.b.batch_normalization(x, mean, variance, scale=weight, bias=bias, epsilon=eps)


@converts(aten.native_layer_norm)
def _(
    n: Call, x: Operand, shape: Ints, weight: Operand | None, bias: Operand | None, eps: float
) -> Operand:
    # A float16 layer may keep its parameters in float32.
    weight, bias = (each and n.typed(each) for each in (weight, bias))
    axes = range(len(x.shape) - len(shape), len(x.shape))
    return n.b.layer_normalization(x, scale=weight, bias=bias, axes=list(axes), epsilon=eps)


@converts(aten.native_group_norm)
def _(
    n: Call,
    x: Operand,
    weight: Operand | None,
    bias: Operand | None,
    batch: int,
    channels: int,
    pixels: int,
    groups: int,
    eps: float,
) -> Operand:
    b, along = n.b, t.along(1, channels, len(x.shape))
    grouped = b.reshape(x, [batch, groups, channels // groups, pixels])
    y = b.reshape(b.instance_normalization(grouped, epsilon=eps), x.shape)
    y = y * b.reshape(n.typed(weight), along) if weight else y
    return y + b.reshape(n.typed(bias), along) if bias else y
