"""Softmax and its relatives, and the normalizations."""

import math
from collections.abc import Sequence

from webnn import NotSupportedError, Operand
from webnn.importing import Emitter
from webnn.importing import tensors as t
from webnn_onnx._importer.call import Call, NeedsStandardBody, converts
from webnn_onnx._importer.operators.transcendental import log_sum_exp


def _log_softmax(b: Emitter, x: Operand, axis: int) -> Operand:
    shifted = t.as_type(b, x, "float32")
    shifted = shifted - b.reduce_max(shifted, axes=[axis], keep_dimensions=True)
    total = log_sum_exp(b, shifted, [axis], keep_dimensions=True)
    return t.as_type(b, shifted - total, x.data_type)


def _hardmax(b: Emitter, x: Operand, axis: int) -> Operand:
    peak = b.arg_max(x, axis, keep_dimensions=True)
    return b.cast(b.equal(t.positions_along(b, x, axis), peak), x.data_type)


@converts("Softmax", "LogSoftmax", "Hardmax")
def _(n: Call) -> Operand:
    b, x = n.b, n.operand(0)
    axis = t.axis_of(n["axis"], len(x.shape))
    # Before opset 13 they treat `axis` and all later axes as one.
    rows = x if n.version >= 13 else t.reshape(b, x, [*x.shape[:axis], math.prod(x.shape[axis:])])
    if n.op_type == "Softmax":
        result = b.softmax(rows, axis)
    else:
        result = (_hardmax if n.op_type == "Hardmax" else _log_softmax)(b, rows, axis)
    return t.reshape(b, result, x.shape)


def _moments(b: Emitter, x: Operand, axes: Sequence[int]) -> tuple[Operand, Operand, Operand]:
    """The mean, `x` less the mean, and the variance, in float32 and with the rank of `x`."""
    wide = t.as_type(b, x, "float32")
    rough, lowest, highest = (
        reduce(wide, axes=axes, keep_dimensions=True)
        for reduce in (b.reduce_mean, b.reduce_min, b.reduce_max)
    )
    rough = b.min(b.max(rough, lowest), highest)  # exact for a flat input, however its sum rounds
    rest = wide - rough
    correction = b.reduce_mean(rest, axes=axes, keep_dimensions=True)
    centred = rest - correction
    variance = b.reduce_mean(centred * centred, axes=axes, keep_dimensions=True)
    return rough + correction, centred, variance


@converts("MeanVarianceNormalization")
def _(n: Call) -> Operand:
    b, x = n.b, n.operand(0)
    axes = t.axes_of(n["axes"] or range(len(x.shape)), len(x.shape))
    _, centred, variance = _moments(b, x, axes)
    return t.as_type(b, centred / (b.sqrt(variance) + n.get("epsilon", 1e-9)), x.data_type)


@converts("BatchNormalization", folds=False)
def _(n: Call) -> tuple[Operand, ...]:
    b, x = n.b, n.operand(0)
    if n.version < 14 and n.output_count > 1:
        raise NotSupportedError("training mode is supported from opset 14")
    training = n.get("training_mode")
    # A float32 variance may be out of the range of a float16 input.
    is_mixed = any(n.operand(index).data_type != x.data_type for index in range(1, 5))
    data_type = "float32" if training or is_mixed else x.data_type
    scale, bias, mean, variance = (
        t.reshape(b, t.as_type(b, n.operand(index), data_type), [t.size_of(n.tensor(index))])
        for index in range(1, 5)
    )
    per_channel = n.get("spatial", 1) and len(x.shape) > 1
    image = x if per_channel else t.reshape(b, x, [x.shape[0], math.prod(x.shape[1:])])
    running = []
    if training:
        axes = [axis for axis in range(len(image.shape)) if axis != 1]
        batch_mean, image, batch_variance = _moments(b, image, axes)
        mean = b.reshape(batch_mean, mean.shape)
        variance = b.reshape(batch_variance, variance.shape)
        for old, new in ((n.operand(3), mean), (n.operand(4), variance)):
            fresh = t.as_type(b, new, old.data_type)
            running.append(old * n["momentum"] + fresh * (1 - n["momentum"]))
        mean = t.expand(b, b.constant(0, data_type), mean.shape)  # the image is centred now
    image = t.as_type(b, image, data_type)
    y = b.batch_normalization(image, mean, variance, scale=scale, bias=bias, epsilon=n["epsilon"])
    return t.reshape(b, t.as_type(b, y, x.data_type), x.shape), *running


@converts("InstanceNormalization", folds=False)
def _(n: Call) -> Operand:
    b, x = n.b, n.operand(0)
    image = x if len(x.shape) == 4 else b.reshape(x, [*x.shape[:2], 1, math.prod(x.shape[2:])])
    y = b.instance_normalization(image, scale=n.operand(1), bias=n.operand(2), epsilon=n["epsilon"])
    return t.reshape(b, y, x.shape)


@converts("LayerNormalization", folds=False)
def _(n: Call) -> tuple[Operand, ...]:
    b, x, scale, bias = n.b, n.operand(0), n.operand(1), n.optional(2)
    first, epsilon = t.axis_of(n["axis"], len(x.shape)), n["epsilon"]
    axes, shape = range(first, len(x.shape)), x.shape[first:]
    if all(each is None or each.shape == shape for each in (scale, bias)):
        y = b.layer_normalization(x, scale=scale, bias=bias, axes=axes, epsilon=epsilon)
    else:
        y = b.layer_normalization(x, axes=axes, epsilon=epsilon) * scale
        y = y if bias is None else y + bias
    if n.output_count == 1:
        return (y,)
    mean, _, variance = _moments(b, x, axes)
    return y, mean, b.reciprocal(b.sqrt(variance + epsilon))


def rms_normalized(n: Call) -> Operand:
    """The scale may broadcast, and have another type than the input."""
    b, x, scale = n.b, n.operand(0), n.operand(1)
    first = t.axis_of(n["axis"], len(x.shape))
    options = {"axes": range(first, len(x.shape)), "epsilon": n["epsilon"]}
    if (scale.shape, scale.data_type) == (x.shape[first:], x.data_type):
        return b.rms_normalization(x, scale, **options)
    return t.as_type(b, b.rms_normalization(x, **options), scale.data_type) * scale


@converts("RMSNormalization")
def _(n: Call) -> Operand:
    if 0 in n.tensor(0).shape:
        raise NeedsStandardBody
    return rms_normalized(n)


@converts("GroupNormalization", folds=False)
def _(n: Call) -> Operand:
    b, x, groups = n.b, n.operand(0), n["num_groups"]
    rows = b.reshape(x, [x.shape[0], groups, math.prod(x.shape[1:]) // groups])
    y = b.layer_normalization(rows, axes=[2], epsilon=n["epsilon"])
    if n.version >= 21:  # before, the scale and the bias were by group
        y = b.reshape(y, x.shape)
    scale, bias = (b.reshape(n.operand(i), t.along(1, y.shape[1], len(y.shape))) for i in (1, 2))
    return t.reshape(b, y * scale + bias, x.shape)


@converts("LpNormalization")
def _(n: Call) -> Operand:
    b, x = n.b, n.operand(0)
    if n["p"] not in (1, 2):
        raise NotSupportedError(f"p is {n['p']}; expected 1 or 2")
    reduce = b.reduce_l1 if n["p"] == 1 else b.reduce_l2
    wide = t.as_type(b, x, "float32")  # the norm may be too large for float16
    norm = reduce(wide, axes=[t.axis_of(n["axis"], len(x.shape))], keep_dimensions=True)
    return t.as_type(b, wide / b.where(b.equal(norm, 0), 1, norm), x.data_type)


@converts("LRN", folds=False)
def _(n: Call) -> Operand:
    b, x, size = n.b, n.operand(0), n["size"]
    wide = t.as_type(b, x, "float32")
    squares = b.reshape(wide * wide, [x.shape[0], 1, x.shape[1], math.prod(x.shape[2:])])
    padded = t.pad_axis(b, squares, 2, (size - 1) // 2, size // 2)
    mean = b.reshape(b.average_pool2d(padded, window_dimensions=[size, 1]), x.shape)
    divisor = b.pow(b.linear(mean, alpha=n["alpha"], beta=n["bias"]), n["beta"])
    return t.as_type(b, wide / divisor, x.data_type)
