"""Builder methods that reduce along axes."""

from __future__ import annotations

from collections.abc import Sequence

from webnn import ops
from webnn._builder.operand import Operand
from webnn._builder.recorder import Recorder
from webnn._types import DataTypeLike


class ReductionMethods(Recorder):
    def reduce_l1(
        self,
        input: Operand,
        *,
        axes: Sequence[int] | None = None,
        keep_dimensions: bool = False,
        label: str = "",
    ) -> Operand:
        """The sum of absolute values over `axes`, by default all."""
        return self._record(ops.reduce_l1, label, input, axes=axes, keep_dimensions=keep_dimensions)

    def reduce_l2(
        self,
        input: Operand,
        *,
        axes: Sequence[int] | None = None,
        keep_dimensions: bool = False,
        label: str = "",
    ) -> Operand:
        """The root of the sum of squares over `axes`, by default all."""
        return self._record(ops.reduce_l2, label, input, axes=axes, keep_dimensions=keep_dimensions)

    def reduce_log_sum(
        self,
        input: Operand,
        *,
        axes: Sequence[int] | None = None,
        keep_dimensions: bool = False,
        label: str = "",
    ) -> Operand:
        """The logarithm of the sum over `axes`, by default all."""
        return self._record(
            ops.reduce_log_sum, label, input, axes=axes, keep_dimensions=keep_dimensions
        )

    def reduce_log_sum_exp(
        self,
        input: Operand,
        *,
        axes: Sequence[int] | None = None,
        keep_dimensions: bool = False,
        label: str = "",
    ) -> Operand:
        """The logarithm of the sum of exponentials over `axes`, by default all."""
        return self._record(
            ops.reduce_log_sum_exp, label, input, axes=axes, keep_dimensions=keep_dimensions
        )

    def reduce_max(
        self,
        input: Operand,
        *,
        axes: Sequence[int] | None = None,
        keep_dimensions: bool = False,
        label: str = "",
    ) -> Operand:
        """The largest element over `axes`, by default all."""
        return self._record(
            ops.reduce_max, label, input, axes=axes, keep_dimensions=keep_dimensions
        )

    def reduce_mean(
        self,
        input: Operand,
        *,
        axes: Sequence[int] | None = None,
        keep_dimensions: bool = False,
        label: str = "",
    ) -> Operand:
        """The mean over `axes`, by default all."""
        return self._record(
            ops.reduce_mean, label, input, axes=axes, keep_dimensions=keep_dimensions
        )

    def reduce_min(
        self,
        input: Operand,
        *,
        axes: Sequence[int] | None = None,
        keep_dimensions: bool = False,
        label: str = "",
    ) -> Operand:
        """The smallest element over `axes`, by default all."""
        return self._record(
            ops.reduce_min, label, input, axes=axes, keep_dimensions=keep_dimensions
        )

    def reduce_product(
        self,
        input: Operand,
        *,
        axes: Sequence[int] | None = None,
        keep_dimensions: bool = False,
        label: str = "",
    ) -> Operand:
        """The product over `axes`, by default all."""
        return self._record(
            ops.reduce_product, label, input, axes=axes, keep_dimensions=keep_dimensions
        )

    def reduce_sum(
        self,
        input: Operand,
        *,
        axes: Sequence[int] | None = None,
        keep_dimensions: bool = False,
        label: str = "",
    ) -> Operand:
        """The sum over `axes`, by default all."""
        return self._record(
            ops.reduce_sum, label, input, axes=axes, keep_dimensions=keep_dimensions
        )

    def reduce_sum_square(
        self,
        input: Operand,
        *,
        axes: Sequence[int] | None = None,
        keep_dimensions: bool = False,
        label: str = "",
    ) -> Operand:
        """The sum of squares over `axes`, by default all."""
        return self._record(
            ops.reduce_sum_square, label, input, axes=axes, keep_dimensions=keep_dimensions
        )

    def arg_max(
        self,
        input: Operand,
        axis: int,
        *,
        keep_dimensions: bool = False,
        output_data_type: DataTypeLike = "int32",
        label: str = "",
    ) -> Operand:
        """The index of the first largest element along `axis`, as int32 or int64."""
        return self._record(
            ops.arg_max,
            label,
            input,
            axis=axis,
            keep_dimensions=keep_dimensions,
            output_data_type=output_data_type,
        )

    def arg_min(
        self,
        input: Operand,
        axis: int,
        *,
        keep_dimensions: bool = False,
        output_data_type: DataTypeLike = "int32",
        label: str = "",
    ) -> Operand:
        """The index of the first smallest element along `axis`, as int32 or int64."""
        return self._record(
            ops.arg_min,
            label,
            input,
            axis=axis,
            keep_dimensions=keep_dimensions,
            output_data_type=output_data_type,
        )

    def cumulative_sum(
        self,
        input: Operand,
        axis: int,
        *,
        exclusive: bool = False,
        reversed: bool = False,
        label: str = "",
    ) -> Operand:
        """Running sums along `axis`. `exclusive` leaves each element out of its own sum."""
        return self._record(
            ops.cumulative_sum, label, input, axis=axis, exclusive=exclusive, reversed=reversed
        )
