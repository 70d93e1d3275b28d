"""Resize and Upsample: resample2d where it reads the same pixels, else gathers axis by axis."""

import functools
import math
from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from webnn import Dim, Operand, ValidationError
from webnn.backend import FLOATS, Array, value_range
from webnn.importing import UnknownSize, is_fixed, is_natural, may_be_zero
from webnn.importing import tensors as t
from webnn.importing.sizes import Ratio, is_positive, simple_fraction
from webnn_onnx._importer import data_sizes
from webnn_onnx._importer.call import Call, converts

_ROUNDINGS: dict[str, Callable[[Array], Any]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_WHOLE = Fraction(0), Fraction(1)
_TIE = 1e-6  # ONNX Runtime takes a position that is this near to a half for that half


class Axis(NamedTuple):
    """`step` is the distance in the input between neighbours in the output.

    An axis whose positions are computed in float32 has a `scale`, and a step that means nothing.
    """

    number: int
    size: int
    count: int  # type: ignore[assignment]
    step: Ratio
    region: tuple[Fraction, Fraction] = _WHOLE
    scale: Operand | None = None

    @property
    def is_fixed(self) -> bool:
        return is_fixed((self.size, self.count, self.step.numerator, self.step.denominator))

    @property
    def shrink(self) -> float:
        """The scale, if that is below 1."""
        return min(int(self.step.denominator) / int(self.step.numerator), 1)


def _transformation(n: Call) -> str:
    if n.version < 11:
        return "asymmetric"
    return n.word(
        "coordinate_transformation_mode",
        *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn"),
        *("align_corners", "asymmetric", "tf_crop_and_resize"),
    )


def _scaled(n: Call, size: int, scale: Any) -> int:
    if not data_sizes.has_data(scale):
        if not isinstance(scale, Ratio) and not isinstance(size, Dim):
            # As in runtimes, where 10 * 0.7 reaches 7.
            return math.floor(float(np.float32(size * scale)))
        with suppress(UnknownSize):  # no formula tells how float32 rounds the product
            exact: Ratio = Ratio(size) * scale
            return exact.floor()

    def product() -> Operand:
        length, factor = (data_sizes.vector(n.b, [x], np.float32) for x in (Ratio(size), scale))
        return n.b.cast(n.b.floor(length * factor), "int64")

    return data_sizes.found(n, ("scaled", size, scale), product)[0]


def _rounding_shows(n: Call, scale: Any) -> bool:
    """Whether float32 misses the fraction that the scale stands for. 18 / 1.2 is then below 15.

    The symmetric mode cancels that error in no fixed way, so its positions stay exact.
    """
    is_rounded = isinstance(scale, float) and simple_fraction(scale) != Fraction(scale)
    return is_rounded and _transformation(n) != "half_pixel_symmetric"


def _axes(n: Call) -> list[Axis]:
    shape = n.tensor(0).shape
    numbers = t.axes_of(n.get("axes", range(len(shape))), len(shape))
    old = [shape[axis] for axis in numbers]
    policy = n.word("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    crops, index = _transformation(n) == "tf_crop_and_resize", 2 if n.version >= 11 else 1
    if crops or policy != "stretch" or (n.get("antialias") and n["mode"] != "nearest"):
        scales, sizes = n.sizes(index, "scales"), n.sizes(3)
    else:
        scales, sizes = data_sizes.elements(n, index, "scales"), data_sizes.extents(n, 3)
    if len(sizes or scales) != len(numbers):
        raise ValidationError(
            f"it needs {len(numbers)} scales or sizes, not {len(sizes or scales)}"
        )
    data: list[Operand | None] = [None] * len(old)
    picks_pixels = n["mode"] == "nearest" and not crops
    if not sizes:
        factors = [Ratio(1) if data_sizes.has_data(x) else Ratio.of(x) for x in scales]
        sizes = [_scaled(n, size, scale) for size, scale in zip(old, scales)]
        for place, scale in enumerate(scales):
            if data_sizes.has_data(scale) or (picks_pixels and _rounding_shows(n, scale)):
                data[place] = data_sizes.vector(n.b, [scale], np.float32)
    elif policy == "stretch":
        factors = [Ratio(1) if a == b else Ratio.reduced(a, b) for a, b in zip(sizes, old)]
    else:
        ratios = (Fraction(int(a), int(b)) for a, b in zip(sizes, old))
        scale = (min if policy == "not_larger" else max)(ratios)
        factors = [Ratio.of(scale)] * len(old)
        sizes = [math.floor(size * scale + 0.5) for size in old]
    if any(is_natural(-new) and new != size for new, size in zip(sizes, old)):
        raise ValidationError(f"it resizes {old} to {sizes}")
    if sizes == old and picks_pixels:
        return []  # runtimes copy the input, even if a scale is a little over 1
    given = n.numbers(1) if crops else []
    region = list(map(simple_fraction, given or [0] * len(old) + [1] * len(old)))
    regions = zip(region[: len(old)], region[len(old) :], strict=True)
    axes = map(Axis, numbers, old, sizes, (Ratio(1) / each for each in factors), regions, data)
    return [a for a in axes if a != Axis(a.number, a.size, a.size, Ratio(1))]


def _line(axis: Axis, mode: str) -> tuple[Ratio, Ratio]:
    """Where the first output element lies in the input, and the distance to each next one."""
    _, size, count, step, (start, end), _ = axis
    last = Ratio(size - 1)
    if mode == "asymmetric":
        return Ratio(0), step
    if mode == "pytorch_half_pixel":
        return (step - 1) / 2 * is_positive(count - 1), step
    if mode == "tf_half_pixel_for_nn":
        return step / 2, step
    if mode == "align_corners":
        return Ratio(0), last / Dim.max(count - 1, 1)
    if mode == "tf_crop_and_resize":
        if count == 1:
            return last * Ratio.of((start + end) / 2), step
        return last * Ratio.of(start), last * Ratio.of(end - start) / (count - 1)
    if mode == "half_pixel_symmetric":
        return (last - step * (count - 1)) / 2, step
    return (step - 1) / 2, step


def _coordinates(n: Call, axis: Axis, mode: str) -> Array:
    """Where each output element lies in the input. Dividing last keeps ties exact."""
    first, step = _line(axis, mode)
    divisor = math.lcm(first.denominator, step.denominator)
    start, stride = (float((each * divisor).numerator) for each in (first, step))
    numerators = n.b.positions(axis.count) * stride + start
    coordinates: Array = numerators / float(divisor)
    return coordinates


def cubic_weight(distance: Any, a: float, near: bool) -> Any:
    """Keys' kernel, for a distance of at most 1 if `near`, else of 1 to 2."""
    if near:
        return (distance * (a + 2) - (a + 3)) * distance * distance + 1
    return (((distance - 5) * distance + 8) * distance - 4) * a


def _taps(n: Call, axis: Axis, centres: Array, mode: str) -> tuple[Array, Array]:
    """The positions that each output element reads, and their weights: [count, taps]."""
    shrink = axis.shrink if n.get("antialias") else 1
    reach = math.ceil((1 if mode == "linear" else 2) / shrink)
    n.b.reserve(axis.count, 2 * reach, 4)
    positions = np.floor(centres)[:, None] + np.arange(1 - reach, reach + 1)
    distance = np.abs(positions - centres[:, None]) * shrink
    if mode == "linear":
        weights = np.maximum(1 - distance, 0)
    else:
        near, far = (cubic_weight(distance, n["cubic_coeff_a"], each) for each in (True, False))
        weights = np.select([distance <= 1, distance < 2], [near, far])
    if n.get("exclude_outside"):
        weights = weights * ((positions >= 0) & (positions < axis.size))
    totals = weights.sum(1, keepdims=True)
    return np.clip(positions, 0, axis.size - 1), weights / np.where(totals == 0, 1, totals)


def _rounding(n: Call, axis: Axis) -> str:
    shrinks = is_natural(axis.step.numerator - axis.step.denominator - 1)
    old_rule = "ceil" if shrinks else "floor"
    return n.choice("nearest_mode", {name: name for name in _ROUNDINGS}, old_rule)


def _nearest(n: Call, axis: Axis, centres: Array) -> Array:
    rounded: Array = _ROUNDINGS[_rounding(n, axis)](centres)
    return np.clip(rounded, 0, axis.size - 1)


def _is_resample2d(n: Call, axis: Axis, mode: str) -> bool:
    if axis.scale is not None:
        return False
    if not axis.is_fixed:
        return _is_always_resample2d(n, axis, mode)
    theirs = _coordinates(n, axis._replace(step=Ratio(axis.size) / axis.count), "half_pixel")
    ours = _coordinates(n, axis, _transformation(n))
    if mode == "nearest":
        expected = np.clip(_ROUNDINGS["round_prefer_floor"](theirs), 0, axis.size - 1)
        return np.array_equal(_nearest(n, axis, ours), expected)
    smoothed = n.get("antialias") and axis.count < axis.size
    return mode == "linear" and not smoothed and np.array_equal(ours, theirs)


def _is_always_resample2d(n: Call, axis: Axis, mode: str) -> bool:
    transformation, (_, size, count, step, *_) = _transformation(n), axis
    if step * count != Ratio(size) or transformation == "align_corners":
        return False
    if step.numerator == 1 and isinstance(factor := step.denominator, int):
        # A whole factor does the same around each element, so a short axis stands for all.
        return _is_resample2d(n, axis._replace(size=3, count=3 * factor), mode)
    if transformation == "pytorch_half_pixel" and not may_be_zero(count - 1):
        transformation = "half_pixel"
    if transformation not in ("half_pixel", "half_pixel_symmetric"):
        return False
    if mode == "nearest":
        return _rounding(n, axis) == "round_prefer_floor"
    return mode == "linear" and not n.get("antialias")


def _free_axis(n: Call, x: Operand, axis: Axis, mode: str) -> Operand:
    """Resize one axis by positions and weights that the graph computes, in exact fractions."""
    b, transformation = n.b, _transformation(n)
    if transformation == "tf_crop_and_resize":
        raise UnknownSize(f"it crops an axis of {axis.size} to {axis.count}")
    if n.get("antialias") and mode != "nearest" and axis.shrink < 1:
        raise UnknownSize(f"it smooths an axis of {axis.size}")
    first, step = _line(axis, transformation)
    # Even, so that a half is whole. One more keeps coordinates positive, where `/` is the floor.
    unit = 2 * first.denominator * (step * first.denominator).denominator
    start, stride = ((each * unit).numerator for each in (first + 1, step))
    numerators = t.counting(b, [axis.count], "int64") * stride + start

    if mode == "nearest":
        half = unit // 2
        lift = {"floor": 0, "ceil": unit - 1, "round_prefer_floor": half - 1}
        return _read(n, x, axis, (numerators + lift.get(_rounding(n, axis), half)) / unit - 1)
    whole = numerators / unit
    rest = b.cast(numerators - whole * unit, "float32") / unit
    return _interpolated(n, x, axis, mode, whole - 1, rest)


def _axis_in_float32(n: Call, x: Operand, axis: Axis, scale: Operand, mode: str) -> Operand:
    """Resize one axis with positions in float32, as runtimes compute them."""
    b, transformation, size, count = n.b, _transformation(n), axis.size, axis.count
    places = t.counting(b, [count], "float32")
    if transformation == "asymmetric":
        centres = places / scale
    elif transformation == "align_corners":
        centres = places * (size - 1) / Dim.max(count - 1, 1)
    elif transformation == "tf_half_pixel_for_nn":
        centres = b.where(b.equal(scale, 1), places, (places + 0.5) / scale)
    else:
        centres = (places + 0.5) / scale - 0.5
        if transformation == "pytorch_half_pixel":
            centres = centres * is_positive(count - 1)
        elif transformation == "half_pixel_symmetric":
            centres = centres + (size - count / scale) / 2
    below = b.floor(centres)
    if mode != "nearest":
        return _interpolated(n, x, axis, mode, b.cast(below, "int64"), centres - below)
    if "nearest_mode" not in n.attributes:
        nearest = b.where(b.lesser(scale, 1), b.ceil(centres), below)
    else:
        nearest = {
            "round_prefer_floor": below + b.ceil(centres - below - (0.5 + _TIE)),
            "round_prefer_ceil": below + b.floor(centres - below + (0.5 + _TIE)),
            "floor": below,
            "ceil": b.ceil(centres),
        }[_rounding(n, axis)]
    return _read(n, x, axis, nearest)


def _read(n: Call, x: Operand, axis: Axis, positions: Operand) -> Operand:
    inside = n.b.min(n.b.max(positions, 0), axis.size - 1)
    return n.b.gather(x, n.b.cast(inside, "int32"), axis=axis.number)


def _interpolated(
    n: Call, x: Operand, axis: Axis, mode: str, whole: Operand, rest: Operand
) -> Operand:
    """`x` at the positions `whole + rest` along the axis."""
    b = n.b
    offsets = range(2) if mode == "linear" else range(-1, 3)
    distances = [rest - offset if offset <= 0 else offset - rest for offset in offsets]
    if mode == "linear":
        weights = [1 - distance for distance in distances]
    else:
        a = n["cubic_coeff_a"]
        weights = [cubic_weight(d, a, offset in (0, 1)) for d, offset in zip(distances, offsets)]
    taps = [whole + offset for offset in offsets]
    if n.get("exclude_outside"):
        within = (b.logical_and(b.greater(tap, -1), b.lesser(tap, axis.size)) for tap in taps)
        weights = [b.where(inside, weight, 0) for inside, weight in zip(within, weights)]
        total = functools.reduce(b.add, weights)
        weights = [weight / total for weight in weights]
    shape = t.along(axis.number, axis.count, len(x.shape))
    terms = (_read(n, x, axis, tap) * b.reshape(w, shape) for tap, w in zip(taps, weights))
    return functools.reduce(b.add, terms)


@converts("Resize", "Upsample", folds=False)
def _(n: Call) -> Operand:
    b, x, axes = n.b, n.operand(0), _axes(n)
    modes = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "cubic": "cubic"}
    mode, rank = n.choice("mode", modes), len(x.shape)
    crops = _transformation(n) == "tf_crop_and_resize"
    planar = rank == 4 and len(axes) == 2 and x.data_type in FLOATS and not crops
    if planar and all(_is_resample2d(n, axis, mode) for axis in axes):
        return b.resample2d(
            x,
            mode="linear" if mode == "linear" else "nearest-neighbor",
            sizes=[axis.count for axis in axes],
            axes=[axis.number for axis in axes],
        )
    y = x if mode == "nearest" else t.as_type(b, x, "float32")
    masks = []
    for axis in axes:
        if axis.scale is not None:
            y = _axis_in_float32(n, y, axis, axis.scale, mode)
            continue
        if not axis.is_fixed:
            y = _free_axis(n, y, axis, mode)
            continue
        centres, shape = _coordinates(n, axis, _transformation(n)), t.along(axis.number, -1, rank)
        if mode == "nearest":
            y = t.take(b, y, _nearest(n, axis, centres), axis.number)
        else:
            positions, weights = _taps(n, axis, centres, mode)
            weights = weights.reshape(t.replaced((1,) * rank, axis.number, *weights.shape))
            terms = t.take(b, y, positions, axis.number) * b.constant(weights)
            y = b.reduce_sum(terms, axes=[axis.number + 1])
        if crops:
            masks.append(((centres < 0) | (centres > axis.size - 1)).reshape(shape))
    for outside in masks:
        y = b.where(b.operand(outside), n["extrapolation_value"], y)
    if y.data_type != x.data_type and x.data_type not in FLOATS:
        lowest, highest = value_range(x.data_type)
        y = b.clamp(b.round_even(y), min_value=lowest, max_value=highest)
    return t.as_type(b, y, x.data_type)
