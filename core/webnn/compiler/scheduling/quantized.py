"""The steps of quantized products.

Kernels multiply uint8 by int8 as they are. Zero points, scales and the rounding of the result are
the epilogue's work: the sum of (x - zx) * (w - zw) is that of x * w, less zx times that of w, less
zw times that of x - zx.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple

import numpy as np

from webnn import ops
from webnn._model import Node, Value
from webnn._types import FLOATS, Array
from webnn._types.dim import Size, is_fixed
from webnn.compiler.scheduling.anchors import (
    Finish,
    anchors,
    convolution_step,
    free_filter,
    matmul_step,
    reduction_step,
)
from webnn.compiler.scheduling.blocks import block_product, reads_blocks, unless_product
from webnn.compiler.scheduling.convolution import Convolution, Step
from webnn.compiler.scheduling.epilogue import Epilogue, EpilogueBuilder
from webnn.compiler.scheduling.requantizing import QUANTIZE, is_usual_scale
from webnn.compiler.scheduling.steps import Map, copy
from webnn.compiler.scheduling.views import View
from webnn.ops._definition import permutation, reordered, replaced

_LONGEST_SCALED_SUM = 2**31 // (255 * 255)  # a longer one could wrap
_MOST_DEPTHWISE_TAPS = 128  # they are unrolled, and their sum must be exact in float32


class Operands(NamedTuple):
    x: Any
    w: Any
    x_scale: Any
    x_zero: Any
    w_scale: Any
    w_zero: Any
    bias: Any
    scale: Any
    zero: Any


def is_inexact(node: Node) -> bool:
    """Whether its result may differ from that of dequantizing first, by more than rounding."""
    is_product = node.operator in (ops.quantized_matmul, ops.quantized_conv2d)
    return is_product and Operands(*node.operands).x_scale is not None


def _summed_axes(node: Node) -> tuple[Sequence[int], Sequence[int]]:
    """Of each factor, the axes along which its scale and its zero point must not vary."""
    x, w = node.inputs[:2]
    if node.operator is ops.quantized_matmul:
        return [x.rank - 1], [w.rank - 2]
    return range(4), permutation(node.options.filter_layout, "ihw")


def _is_per_line(steps: Value | None, whole: Value, summed: Sequence[int] = ()) -> bool:
    pairs = enumerate(zip(steps.shape, whole.shape)) if steps else ()
    return all(
        count == 1 or (count == size and axis not in summed) for axis, (count, size) in pairs
    )


def _unless_integers(node: Node) -> str | None:
    o, (of_x, of_w) = Operands(*node.operands), _summed_axes(node)
    depth = prod(o.w.shape[axis] for axis in of_w)
    if o.x.data_type in FLOATS:
        return f"no {node.operator} of floats"
    is_matmul = node.operator is ops.quantized_matmul
    if not isinstance(depth, int) or (is_matmul and not is_fixed(o.x.shape[-1:])):
        return f"no {node.operator} of a free depth"
    if o.w_scale and depth > _LONGEST_SCALED_SUM:
        return "its sums could pass the range of int32"
    is_plain = (
        _is_per_line(o.x_scale or o.x_zero, o.x, of_x)
        and _is_per_line(o.w_scale or o.w_zero, o.w, of_w)
        and _is_per_line(o.scale, node.output)
    )
    return None if is_plain else f"no {node.operator} with scales or zero points in blocks"


def _integers(view: View) -> Array:
    return view.array().astype(np.int32)


def _shifted(x: View, by: int, data_type: str, steps: list[Step]) -> View:
    if x.is_known:
        return View.constant((x.array().astype(np.int16) + by).astype(data_type))
    builder = EpilogueBuilder(result := View.temporary(x.shape, data_type, x.order))
    builder.apply("add", "int32", builder.load(x), builder.literal(by, "int32"))
    steps.append(Map(builder.epilogue()))
    return result


def _retyped(
    x: View, zero: View | None, data_type: str, steps: list[Step]
) -> tuple[View, View | None]:
    """The same real numbers in bytes of the other sign. A zero point of 0 becomes None."""
    if x.data_type != data_type and x.data_type.endswith("8"):
        by = 128 if data_type == "uint8" else -128
        zero = zero or View.constant(np.zeros([1] * len(x.shape), x.data_type))
        x, zero = (_shifted(each, by, data_type, steps) for each in (x, zero))
    return x, None if zero and zero.is_known and not _integers(zero).any() else zero


def _weights(w: View, zero: View | None, steps: list[Step]) -> tuple[View, View | None]:
    """In int8 or 4 bits, and with no zero point if they still fit when it is taken off."""
    if w.is_known and zero and zero.is_known and _integers(zero).any():
        centred = w.array().astype(np.int16) - zero.array().astype(np.int16)
        if centred.min() >= -128 and centred.max() <= 127 and w.data_type.endswith("8"):
            return View.constant(centred.astype(np.int8)), None
    return _retyped(w, zero, "int8", steps)


def _sums(x: View, axes: Sequence[int], steps: list[Step]) -> View:
    if x.is_known:
        values = x.array() if x.data_type == "int8" else x.array().astype(np.int16)
        return View.constant(values.sum(tuple(axes), np.int32, keepdims=True))
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    sums = View.temporary(shape, "int32")
    steps.append(reduction_step("sum", x, tuple(axes), Epilogue.plain(sums)))
    return sums


@dataclass(frozen=True)
class _Corrections:
    """From the kernel's sums to the node's result. All the views broadcast to that result."""

    operands: Operands
    x_sums: View | None
    w_sums: View | None
    depth: Size
    data_type: str

    def __call__(self, builder: EpilogueBuilder, sums: int) -> int:
        o, centred = self.operands, self._centred(builder, sums)
        if o.w_scale is None:
            return (
                builder.apply("add", "int32", centred, builder.load(o.bias)) if o.bias else centred
            )
        real = self._scaled(builder, builder.apply("cast", "float32", centred, options=["float32"]))
        if o.scale is None:
            return real
        scale, zero = builder.argument(o.scale), builder.argument(o.zero)
        is_plain = all(each.is_known and each.is_uniform for each in (o.scale, o.zero))
        if is_plain and is_usual_scale(float(o.scale.array().flat[0])):
            return builder.apply(QUANTIZE, self.data_type, real, scale, zero)
        real = builder.apply("div", "float32", real, scale)
        return builder.apply("quantize", self.data_type, real, zero, options=[self.data_type])

    def _centred(self, builder: EpilogueBuilder, result: int) -> int:
        def apply(operator: str, *arguments: int) -> int:
            return builder.apply(operator, "int32", *arguments)

        o, load = self.operands, builder.argument
        if self.w_sums and self.w_sums.is_known and o.x_zero.is_known and o.x_zero.is_uniform:
            product = View.constant(_integers(self.w_sums) * _integers(o.x_zero).flat[0])
            result = apply("sub", result, load(product))
        elif self.w_sums:
            result = apply("sub", result, apply("mul", load(self.w_sums), load(o.x_zero)))
        if self.x_sums:
            sums = load(self.x_sums)
            if o.x_zero:
                depth = load(View.constant(np.array(self.depth, np.int32)))
                sums = apply("sub", sums, apply("mul", load(o.x_zero), depth))
            result = apply("sub", result, apply("mul", sums, load(o.w_zero)))
        return result

    def _scaled(self, builder: EpilogueBuilder, result: int) -> int:
        """Constants make one multiply-add."""
        o, load = self.operands, builder.argument
        if o.x_scale.is_known and o.x_scale.is_uniform and o.w_scale.is_known:
            factor = o.w_scale.array().astype(np.float64) * float(o.x_scale.array().flat[0])
            scale = load(View.constant(factor.astype(np.float32)))
        else:
            scale = builder.apply("mul", "float32", load(o.x_scale), load(o.w_scale))
        if o.bias:
            return builder.apply("linear", "float32", result, scale, load(o.bias))
        return builder.apply("mul", "float32", result, scale)


def _in_bytes(views: Sequence[View | None], steps: list[Step]) -> Operands:
    o = Operands(*views)
    x, x_zero = _retyped(o.x, o.x_zero, "uint8", steps)
    w, w_zero = _weights(o.w, o.w_zero, steps)
    return o._replace(x=x, x_zero=x_zero, w=w, w_zero=w_zero)


@anchors(
    ops.quantized_matmul,
    unless=lambda node: unless_product(node) if reads_blocks(node) else _unless_integers(node),
)
def _(finish: Finish, node: Node, *views: View | None) -> list[Step]:
    if reads_blocks(node):
        return [block_product(finish, node, Operands(*views).x, Operands(*views).bias)]
    steps: list[Step] = []
    o, (of_x, of_w) = _in_bytes(views, steps), _summed_axes(node)
    x_sums = _sums(o.x, of_x, steps) if o.w_zero else None
    w_sums = _sums(o.w, of_w, steps) if o.x_zero else None
    epilogue = finish(_Corrections(o, x_sums, w_sums, o.x.shape[-1], node.output.data_type))
    return [*steps, replace(matmul_step(o.x, o.w, epilogue), accumulator="int32")]


def _is_depthwise(node: Node) -> bool:
    channels = reordered(node.inputs[1].shape, node.options.filter_layout, "i")
    return bool(node.options.groups > 1 and channels == (1,))


def _unless_convolved(node: Node) -> str | None:
    if objection := free_filter(node) or _unless_integers(node):
        return objection
    if _is_depthwise(node):
        o = Operands(*node.operands)
        if any(each and each.constant is None for each in (o.w, o.x_zero, o.w_zero)):
            return "no depthwise quantized_conv2d whose filter or zero points are no constants"
        if prod(reordered(o.w.shape, node.options.filter_layout, "hw")) > _MOST_DEPTHWISE_TAPS:
            return f"no depthwise quantized_conv2d of more than {_MOST_DEPTHWISE_TAPS} taps"
    return None


def _for_depthwise(views: Sequence[View | None], steps: list[Step]) -> Operands:
    """With a filter that has no zero point, in 16 bits if it needs them for that."""
    o = Operands(*views)
    x, x_zero = _retyped(o.x, o.x_zero, "uint8", steps)
    w = _integers(o.w) - (_integers(o.w_zero) if o.w_zero else 0)
    w = w.astype(np.int8 if w.min() >= -128 and w.max() <= 127 else np.int16)
    return o._replace(x=x, x_zero=x_zero, w=View.constant(w), w_zero=None)


def _without_multiplier(step: Convolution, steps: list[Step]) -> Convolution:
    """A depthwise convolution on a copy that has a channel for each feature."""
    *pixels, channels = step.image.shape
    features = step.filter.shape[3]
    if features == channels:
        return step
    image = View.temporary((*pixels, features), step.image.data_type)
    target = image.split(3, channels, features // channels)
    steps.append(copy(step.image.broadcast(target.shape, range(4)), target))
    return replace(step, image=image, groups=features)


def _with_padding_of(step: Convolution, zero: View | None, steps: list[Step]) -> Convolution:
    if zero is None or not step.is_padded:
        return step
    if zero.is_known:
        return replace(step, padding_value=int(zero.array().flat[0]))
    copies, step = step.with_padded_copy("uint8", zero)
    steps += copies
    return step


@anchors(ops.quantized_conv2d, unless=_unless_convolved)
def _(finish: Finish, node: Node, *views: View | None) -> list[Step]:
    steps: list[Step] = []
    o = (_for_depthwise if _is_depthwise(node) else _in_bytes)(views, steps)
    summed = _summed_axes(node)[1]
    layout, order = node.options.input_layout, node.options.filter_layout
    channel = layout.index("c")
    shape = [size if axis == channel else 1 for axis, size in enumerate(node.output.shape)]

    def by_feature(view: View | None, axis: int) -> View | None:
        if view is None:
            return None
        vector = view.permuted([axis])
        return vector.broadcast(shape if vector.shape != (1,) else [1] * 4, [channel])

    def convolution(finish: Callable[..., Epilogue], filter: View) -> Convolution:
        step = replace(convolution_step(finish, node, o.x, filter, None), accumulator="int32")
        step = _without_multiplier(step, steps) if _is_depthwise(node) else step
        return _with_padding_of(step, o.x_zero, steps)

    x_sums, features = None, order.index("o")
    if o.w_zero:
        # A view cannot repeat each group's sum for its features, so each gets its own.
        count = 1 if node.options.groups == 1 else o.w.shape[features]
        sizes = replaced(node.output.shape, channel, count)
        x_sums = View.temporary(sizes, "int32", permutation(layout, "nhwc"))
        ones = np.ones(replaced(o.w.shape, features, count), np.int8)
        plain = Epilogue.plain(x_sums)
        steps.append(convolution(lambda adjust: plain, View.constant(ones)))
    w_sums = by_feature(_sums(o.w, summed, steps), features) if o.x_zero else None
    aligned = o._replace(
        w_scale=by_feature(o.w_scale, features),
        w_zero=by_feature(o.w_zero, features),
        bias=by_feature(o.bias, 0),
    )
    depth = prod(o.w.shape[axis] for axis in summed)
    corrections = _Corrections(aligned, x_sums, w_sums, depth, node.output.data_type)
    last = convolution(lambda adjust: finish(corrections), o.w)
    return [*steps, last]
