"""The geometry of a sliding window, shared by convolutions and pools."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from webnn._system.errors import ValidationError
from webnn._types import MAX_ELEMENTS, Array, Shape
from webnn._types import arguments as parse
from webnn._types.checks import at_most
from webnn._types.dim import Dim, ceil_div

LAYOUTS = ("nchw", "nhwc")


@dataclass(frozen=True)
class WindowAxis:
    """How a window slides along the height or the width of its input."""

    size: int
    """The size of the input, without padding."""

    taps: int
    """The number of elements in a window."""

    stride: int
    """The distance between two windows."""

    dilation: int
    """The distance between two taps."""

    before: int
    """The padding at the start."""

    after: int
    """The padding at the end."""

    @property
    def span(self) -> int:
        """The distance that one window covers."""
        return (self.taps - 1) * self.dilation + 1

    @property
    def slack(self) -> int:
        """How far the first window can move before it leaves the padded input."""
        return self.before + self.size + self.after - self.span

    @property
    def count(self) -> int:
        """The number of windows."""
        return self.slack // self.stride + 1

    def same_padding(self, *, transposed: bool = False) -> tuple[int, int]:
        """The smaller and the larger side of the padding that `auto_pad` gives."""
        windows = ceil_div(self.size, self.stride)
        reach = self.stride if transposed else self.size - (windows - 1) * self.stride
        total = Dim.max(self.span - reach, 0)
        return total // 2, total - total // 2

    def coverage(self) -> Array:
        """For each window, how many of its taps lie in the input and not in the padding."""
        starts = np.arange(self.count, dtype=np.int64) * self.stride - self.before
        first = np.maximum(-(starts // self.dilation), 0)
        last = np.minimum((self.size - 1 - starts) // self.dilation, self.taps - 1)
        covered: Array = np.maximum(last - first + 1, 0)
        return covered


def window_axes(
    sizes: Shape, taps: Shape, padding: Shape, strides: Shape, dilations: Shape
) -> tuple[WindowAxis, WindowAxis]:
    height, width = (
        WindowAxis(sizes[i], taps[i], strides[i], dilations[i], *padding[2 * i : 2 * i + 2])
        for i in range(2)
    )
    return height, width


def _same_padding(
    axes: tuple[WindowAxis, WindowAxis], auto_pad: str, transposed: bool
) -> Iterator[int]:
    for axis in axes:
        smaller, larger = axis.same_padding(transposed=transposed)
        yield from (smaller, larger) if auto_pad == "same-upper" else (larger, smaller)


def resolve_window(
    sizes: Shape,
    taps: Shape,
    padding: object,
    strides: object,
    dilations: object,
    auto_pad: object,
    *,
    transposed: bool,
) -> tuple[tuple[WindowAxis, WindowAxis], dict[str, Any]]:
    """Validate the options of a window, and turn `auto_pad` into explicit padding."""
    options = {
        "padding": parse.sizes("padding", padding, 4),
        "strides": parse.integers("strides", strides, 2, minimum=1),
        "dilations": parse.integers("dilations", dilations, 2, minimum=1),
    }
    axes = window_axes(sizes, taps, **options)
    if auto_pad is not None:
        mode = parse.choice("auto_pad", auto_pad, ("same-upper", "same-lower"))
        if options["padding"] != (0, 0, 0, 0):
            raise parse.invalid("padding", padding, f"none, since auto_pad is {mode!r}")
        options["padding"] = tuple(_same_padding(axes, mode, transposed))
        axes = window_axes(sizes, taps, **options)
    for name, axis in zip(("height", "width"), axes):
        lengths = axis.span, axis.stride, axis.before + axis.size + axis.after
        if not all(at_most(length, MAX_ELEMENTS) for length in lengths):
            raise ValidationError(f"the window {options} reaches past {MAX_ELEMENTS} in {name}")
        if not transposed and not at_most(0, axis.slack):
            raise ValidationError(
                f"the window's {name} is {axis.span} with dilation; "
                f"expected at most {axis.span + axis.slack}, the padded input's"
            )
    return axes, options
