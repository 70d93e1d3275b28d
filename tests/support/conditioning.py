"""Which results every right backend must agree on, found by Monte Carlo arithmetic.

Each tensor is computed in several lanes. The first is the reference. The second never rounds,
as a backend may keep intermediates wide. The others come in pairs with opposite random errors, of
the size that a stable float32 kernel makes in its operands and its result; they also vary the sign
of zero, and half of them flush denormals. No backend takes part. Where the lanes disagree, the
graph magnifies rounding, and a backend that differs there has no fault.

A quantization may round a number near a tie either way. Its result is either free of such numbers,
and so exact, or it says where they are, and nothing may read it.
"""

from dataclasses import dataclass

import numpy as np

from webnn import ops
from webnn._reference.elementwise import per_element
from webnn._reference.table import kernels
from webnn._tools.ties import _NEAR
from webnn.backend import FLOATS, value_range
from webnn.testing import error_bound, relative_error

_REFERENCE, _WIDE, _FIRST_NOISY, LANES = 0, 1, 2, 8
_KERNEL_ERROR = 4 * np.finfo(np.float32).eps
_SHARE_OF_BOUND = 0.5  # that the lanes may use up
_SAFE_TO_SQUARE = 1e-17, 1e17  # in float32
_CLEAR_OF_TIES = 2**-11  # of a step, which is 32 units in the last place of 255


def _named(names):
    return {getattr(ops, name) for name in names.split()}


_ORDERING = _named("min max relu clamp max_pool2d reduce_max reduce_min arg_max arg_min sign")
_NAN_UNSPECIFIED = _ORDERING | {ops.hard_sigmoid, ops.quantize_linear}  # these two clamp
# They round once at most, so a result that the type holds is exact.
_EXACT = (
    _ORDERING
    | {operator for operator, kernel in kernels.items() if kernel.moves_only}
    | _named("add sub mul abs neg floor ceil round_even is_nan is_infinite equal not_equal")
    | _named("greater greater_or_equal lesser lesser_or_equal")
)
# Equal formulas for these differ in where they multiply an infinity by zero.
_FINITE_ONLY = _named(
    "conv2d conv_transpose2d resample2d batch_normalization instance_normalization "
    "layer_normalization gru gru_cell lstm lstm_cell"
)


@dataclass(frozen=True)
class Lanes:
    """`bound` is the `error_bound` of the narrowest type that was rounded to on the way, or 0.

    `ties` marks the integers that may be off by one, as docs/quantization.md allows.
    """

    arrays: list
    bound: float = 0.0
    ties: np.ndarray | None = None

    @property
    def expected(self):
        return self.arrays[_REFERENCE]


def has_ties(lanes):
    return lanes is not None and lanes.ties is not None


def _is_float(array):
    return array is not None and array.dtype.kind == "f"


def _largest(array):
    return np.abs(array).max(initial=0, where=np.isfinite(array))


def _with_loose_zeros(array, lane, dtype):
    """Denormals and the sign of zero are unspecified."""
    if lane < _FIRST_NOISY:
        return array
    if lane % 2:
        return np.where(np.abs(array) < np.finfo(dtype).tiny, -0.0, array)
    return array + 0.0


def given(array, count=LANES):
    """An input or a constant."""
    if not _is_float(array):
        return Lanes([array] * count)
    wide = array.astype(np.float64)
    return Lanes([array, *(_with_loose_zeros(wide, n, array.dtype) for n in range(1, count))])


def _repeats_a_target(node, x, indices):
    is_nd = node.operator is ops.scatter_nd
    sizes = np.array(x.shape[: indices.shape[-1]] if is_nd else x.shape[node.options.axis])
    places = np.clip(indices.astype(np.int64), -sizes, sizes - 1) % sizes
    if is_nd:
        rows = places.reshape(-1, sizes.size)
        return len(np.unique(rows, axis=0)) < len(rows)
    return (np.diff(np.sort(places, node.options.axis), axis=node.options.axis) == 0).any()


def _is_unspecified(node, arrays):
    operator, x = node.operator, arrays[0]
    floats = [array for array in arrays if _is_float(array)]
    orders = operator in _NAN_UNSPECIFIED or "relu" in node.options.get("activations", ())
    if orders and any(np.isnan(array).any() for array in floats):
        return True
    if operator in _FINITE_ONLY and any(np.isinf(array).any() for array in floats):
        return True
    if operator is ops.reduce_product and floats:  # in some order, part of it leaves the range
        logs = np.nan_to_num(np.log(np.abs(x)), posinf=0, neginf=0)
        reach = max(np.maximum(sign * logs, 0).sum(node.options.axes).max() for sign in (1, -1))
        return reach > -np.log(np.finfo(np.float32).tiny)
    if operator is ops.cast and floats and node.output.data_type not in FLOATS:
        lowest, highest = value_range(node.output.data_type)
        return not ((x > lowest - 1) & (x < highest + 1)).all()
    if operator is ops.div and not floats:
        return not arrays[1].all()
    if operator in (ops.scatter_elements, ops.scatter_nd):
        return _repeats_a_target(node, *arrays[:2])
    if operator not in _EXACT and not operator.elementwise:
        low, high = _SAFE_TO_SQUARE
        return any(size and not low < size < high for size in map(_largest, floats))
    return False


def _in_lane(node, arrays, lane, seed):
    random, sign = np.random.default_rng([seed, lane // 2]), 1 - 2 * (lane % 2)
    is_noisy, is_exact = lane >= _FIRST_NOISY, node.operator in _EXACT

    def errors(array, size):
        return np.where(random.random(array.shape) < 0.5, -sign * size, sign * size)

    def as_read(array):
        if is_noisy and not is_exact and _is_float(array):
            return np.asarray(array * (1 + errors(array, _KERNEL_ERROR)))
        return array

    def as_written(result, value):
        rounded = result.astype(value.dtype)
        if value.data_type not in FLOATS or lane == _REFERENCE:
            return rounded
        if node.operator is ops.cast:  # no backend may skip this rounding
            result = rounded.astype(np.float64)
        elif is_noisy:
            inexact = not is_exact or rounded != result
            if not is_exact:
                result = result + errors(result, _KERNEL_ERROR * _largest(result))
            result = result * (1 + inexact * errors(result, float(np.finfo(value.dtype).eps)))
            result = np.where(np.isinf(rounded), rounded, result)
        return np.asarray(_with_loose_zeros(result, lane, value.dtype))

    results = kernels[node.operator].function(node, *map(as_read, arrays))
    results = results if isinstance(results, list) else [results]
    return [as_written(np.asarray(each), value) for each, value in zip(results, node.outputs)]


def _makes_nan_of_infinity(operands, result):
    """As gelu(-inf) does in one formula and not in another."""
    floats = [each.expected for each in operands if each and _is_float(each.expected)]
    return any(np.isinf(array).any() for array in floats) and np.isnan(result).any()


def tie_distances(steps):
    return np.abs(steps - np.floor(steps) - 0.5)


def is_clear_of_ties(steps):
    """Numbers beyond 256 steps from the zero point saturate, however they are rounded."""
    return tie_distances(steps).min(initial=1, where=np.abs(steps) < 256) > _CLEAR_OF_TIES


def _steps(node, operands):
    """What the node rounds to 8 bits or fewer, if anything."""
    arrays = [each and each.expected for each in operands]
    arrays = [x.astype(np.float64) if _is_float(x) else x for x in arrays]
    function = kernels[node.operator].function
    if node.operator is ops.dynamic_quantize:
        return arrays[0] / float(function(node, *arrays)[1])
    if node.operator is ops.quantize_linear and node.output.dtype.itemsize == 1:
        return arrays[0] / per_element(arrays[1], node.output.shape)
    if node.operator in (ops.quantized_matmul, ops.quantized_conv2d) and operands[-1]:
        real = function(node, *arrays[:-2], None, None)
        return real / per_element(arrays[-2], real.shape)
    return None


def _ties(node, operands):
    steps = _steps(node, operands)
    if steps is None or is_clear_of_ties(steps):
        return None
    return tie_distances(steps) < _NEAR


def without_ties(actual, expected, ties):
    """`actual`, with the expected integers where it has rounded a tie the other way."""
    if ties is None:
        return actual
    is_beside = np.abs(actual.astype(np.int16) - expected.astype(np.int16)) == 1
    return np.where(ties & is_beside, expected, actual)


def computed(node, operands, seed):
    """The lanes of each output, or the reason why backends need not agree on them."""
    if any(map(has_ties, operands)):
        return "ill-conditioned"
    per_lane = []
    with np.errstate(all="ignore"):
        for lane in range(min(len(each.arrays) for each in operands if each)):
            arrays = [each and each.arrays[lane] for each in operands]
            arrays = [x.astype(np.float64) if _is_float(x) else x for x in arrays]
            if _is_unspecified(node, arrays):
                return "unspecified"
            per_lane.append(_in_lane(node, arrays, lane, seed))
        inherited = max(each.bound for each in operands if each)
        outputs, ties = [], _ties(node, operands)
        for value, (expected, *others) in zip(node.outputs, zip(*per_lane)):
            bound = max(error_bound(value.data_type), inherited) if _is_float(expected) else 0
            if node.operator not in _EXACT and _makes_nan_of_infinity(operands, expected):
                return "unspecified"
            rounded = (without_ties(each.astype(value.dtype), expected, ties) for each in others)
            spread = max(relative_error(each, expected) for each in rounded)
            if spread > _SHARE_OF_BOUND * bound:
                return "ill-conditioned"
            is_computed = bound and any(not np.array_equal(e, expected, True) for e in others)
            outputs.append(Lanes([expected, *others], bound if is_computed else 0, ties))
            ties = None  # only a node's first result is rounded
    return outputs
