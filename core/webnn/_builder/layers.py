"""Builder methods for products, convolutions, pools and normalizations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from webnn import ops
from webnn._builder.operand import Operand
from webnn._builder.recorder import Recorder

Layout = Literal["nchw", "nhwc"]
AutoPad = Literal["same-upper", "same-lower"]


class LayerMethods(Recorder):
    def matmul(self, a: Operand, b: Operand, *, label: str = "") -> Operand:
        """The matrix product over the last two axes. Leading axes broadcast."""
        return self._record(ops.matmul, label, a, b)

    def gemm(
        self,
        a: Operand,
        b: Operand,
        *,
        c: Operand | None = None,
        alpha: float = 1.0,
        beta: float = 1.0,
        a_transpose: bool = False,
        b_transpose: bool = False,
        label: str = "",
    ) -> Operand:
        """`alpha * a @ b + beta * c` for two matrices, either of which may be transposed first."""
        return self._record(
            ops.gemm,
            label,
            a,
            b,
            c,
            alpha=alpha,
            beta=beta,
            a_transpose=a_transpose,
            b_transpose=b_transpose,
        )

    def conv2d(
        self,
        input: Operand,
        filter: Operand,
        *,
        padding: Sequence[int] = (0, 0, 0, 0),
        strides: Sequence[int] = (1, 1),
        dilations: Sequence[int] = (1, 1),
        groups: int = 1,
        input_layout: Layout = "nchw",
        filter_layout: Literal["oihw", "hwio", "ohwi", "ihwo"] = "oihw",
        bias: Operand | None = None,
        auto_pad: AutoPad | None = None,
        label: str = "",
    ) -> Operand:
        """A 2-D convolution. `padding` is [top, bottom, left, right].

        `auto_pad` pads so that each output size is the input's over the stride, rounded up. An odd
        element goes at the end ("same-upper") or at the start ("same-lower").
        """
        return self._record(
            ops.conv2d,
            label,
            input,
            filter,
            bias,
            padding=padding,
            strides=strides,
            dilations=dilations,
            groups=groups,
            input_layout=input_layout,
            filter_layout=filter_layout,
            auto_pad=auto_pad,
        )

    def conv_transpose2d(
        self,
        input: Operand,
        filter: Operand,
        *,
        padding: Sequence[int] = (0, 0, 0, 0),
        strides: Sequence[int] = (1, 1),
        dilations: Sequence[int] = (1, 1),
        output_padding: Sequence[int] = (0, 0),
        output_sizes: Sequence[int] | None = None,
        groups: int = 1,
        input_layout: Layout = "nchw",
        filter_layout: Literal["iohw", "hwoi", "ohwi"] = "iohw",
        bias: Operand | None = None,
        auto_pad: AutoPad | None = None,
        label: str = "",
    ) -> Operand:
        """A 2-D transposed convolution. `padding`, [top, bottom, left, right], crops the output.

        `output_sizes` overrides `output_padding`. `auto_pad` makes each output size the input's
        times the stride.
        """
        return self._record(
            ops.conv_transpose2d,
            label,
            input,
            filter,
            bias,
            padding=padding,
            strides=strides,
            dilations=dilations,
            output_padding=output_padding,
            output_sizes=output_sizes,
            groups=groups,
            input_layout=input_layout,
            filter_layout=filter_layout,
            auto_pad=auto_pad,
        )

    def average_pool2d(
        self,
        input: Operand,
        *,
        window_dimensions: Sequence[int] | None = None,
        padding: Sequence[int] = (0, 0, 0, 0),
        strides: Sequence[int] = (1, 1),
        dilations: Sequence[int] = (1, 1),
        layout: Layout = "nchw",
        output_shape_rounding: Literal["floor", "ceil"] = "floor",
        output_sizes: Sequence[int] | None = None,
        auto_pad: AutoPad | None = None,
        label: str = "",
    ) -> Operand:
        """The mean of each window, leaving padding out of the divisor.

        The default window is the whole image. `padding` and `auto_pad` are as in conv2d.
        """
        return self._record(
            ops.average_pool2d,
            label,
            input,
            window_dimensions=window_dimensions,
            padding=padding,
            strides=strides,
            dilations=dilations,
            layout=layout,
            output_shape_rounding=output_shape_rounding,
            output_sizes=output_sizes,
            auto_pad=auto_pad,
        )

    def l2_pool2d(
        self,
        input: Operand,
        *,
        window_dimensions: Sequence[int] | None = None,
        padding: Sequence[int] = (0, 0, 0, 0),
        strides: Sequence[int] = (1, 1),
        dilations: Sequence[int] = (1, 1),
        layout: Layout = "nchw",
        output_shape_rounding: Literal["floor", "ceil"] = "floor",
        output_sizes: Sequence[int] | None = None,
        auto_pad: AutoPad | None = None,
        label: str = "",
    ) -> Operand:
        """The root of the sum of squares of each window.

        The default window is the whole image. `padding` and `auto_pad` are as in conv2d.
        """
        return self._record(
            ops.l2_pool2d,
            label,
            input,
            window_dimensions=window_dimensions,
            padding=padding,
            strides=strides,
            dilations=dilations,
            layout=layout,
            output_shape_rounding=output_shape_rounding,
            output_sizes=output_sizes,
            auto_pad=auto_pad,
        )

    def max_pool2d(
        self,
        input: Operand,
        *,
        window_dimensions: Sequence[int] | None = None,
        padding: Sequence[int] = (0, 0, 0, 0),
        strides: Sequence[int] = (1, 1),
        dilations: Sequence[int] = (1, 1),
        layout: Layout = "nchw",
        output_shape_rounding: Literal["floor", "ceil"] = "floor",
        output_sizes: Sequence[int] | None = None,
        auto_pad: AutoPad | None = None,
        label: str = "",
    ) -> Operand:
        """The largest element of each window.

        The default window is the whole image. `padding` and `auto_pad` are as in conv2d.
        """
        return self._record(
            ops.max_pool2d,
            label,
            input,
            window_dimensions=window_dimensions,
            padding=padding,
            strides=strides,
            dilations=dilations,
            layout=layout,
            output_shape_rounding=output_shape_rounding,
            output_sizes=output_sizes,
            auto_pad=auto_pad,
        )

    def softmax(self, input: Operand, axis: int, *, label: str = "") -> Operand:
        """Exponentials, normalised to sum to one along `axis`."""
        return self._record(ops.softmax, label, input, axis=axis)

    def batch_normalization(
        self,
        input: Operand,
        mean: Operand,
        variance: Operand,
        *,
        scale: Operand | None = None,
        bias: Operand | None = None,
        axis: int = 1,
        epsilon: float = 1e-5,
        label: str = "",
    ) -> Operand:
        """`(x - mean) / sqrt(variance + epsilon) * scale + bias`, with vectors along `axis`."""
        return self._record(
            ops.batch_normalization,
            label,
            input,
            mean,
            variance,
            scale,
            bias,
            axis=axis,
            epsilon=epsilon,
        )

    def instance_normalization(
        self,
        input: Operand,
        *,
        scale: Operand | None = None,
        bias: Operand | None = None,
        epsilon: float = 1e-5,
        layout: Layout = "nchw",
        label: str = "",
    ) -> Operand:
        """Standardise each channel of each image, then scale and shift by channel."""
        return self._record(
            ops.instance_normalization, label, input, scale, bias, epsilon=epsilon, layout=layout
        )

    def layer_normalization(
        self,
        input: Operand,
        *,
        scale: Operand | None = None,
        bias: Operand | None = None,
        axes: Sequence[int] | None = None,
        epsilon: float = 1e-5,
        label: str = "",
    ) -> Operand:
        """Standardise over `axes`, by default all but the first, then scale and shift.

        `scale` and `bias` have the sizes of `axes`, in the order given.
        """
        return self._record(
            ops.layer_normalization, label, input, scale, bias, axes=axes, epsilon=epsilon
        )
