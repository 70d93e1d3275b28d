"""Evaluates a saved Core ML package, since Core ML itself runs only on macOS.

It reads the protobuf and the weight file, and shares no code with webnn. Each operation follows its
documentation in coremltools, computes in 64 bits and rounds once. Whatever that documentation
leaves undefined, such as an index out of range, is an error here.
"""

import json
import math
import re
import struct
from itertools import product
from pathlib import Path

import numpy as np
from coremltools.proto import MIL_pb2, Model_pb2

DTYPES = {"FLOAT32": "f4", "FLOAT16": "f2", "INT32": "i4", "INT8": "i1", "UINT8": "u1", "BOOL": "?"}
erf = np.vectorize(math.erf, otypes=[float])


def windows(x, kernel, strides, pad, dilations=(1, 1), fill=0.0):
    """For each tap of a 2-D window, its position and the elements that it meets."""
    x = np.pad(x, [(0, 0), (0, 0), pad[:2], pad[2:]], constant_values=fill)
    ends = [size - (k - 1) * d for size, k, d in zip(x.shape[2:], kernel, dilations)]
    for i, j in product(*map(range, kernel)):
        rest = x[:, :, i * dilations[0] :, j * dilations[1] :]
        yield (i, j), rest[:, :, : ends[0] : strides[0], : ends[1] : strides[1]]


def channelwise(vector, x):
    return np.reshape(vector, [-1] + [1] * (x.ndim - 2))


def conv(x, weight, strides, pad_type, pad, dilations, groups, bias=0):
    assert pad_type == "custom"
    y = 0
    for (i, j), seen in windows(x, weight.shape[2:], strides, pad, dilations):
        matrices = weight[:, :, i, j].reshape(groups, -1, weight.shape[1])
        y = y + matrices @ seen.reshape(len(x), groups, weight.shape[1], -1)
    return y.reshape(len(x), -1, *seen.shape[2:]) + channelwise(bias, x)


def conv_transpose(x, weight, strides, pad_type, pad, dilations, groups, output_shape, bias=0):
    assert pad_type == "custom"
    (n, c, h, w), (sh, sw), (dh, dw) = x.shape, strides, dilations
    features, kh, kw = weight.shape[1:]
    height, width = (h - 1) * sh + (kh - 1) * dh + 1, (w - 1) * sw + (kw - 1) * dw + 1
    y = np.zeros((n, features * groups, height, width))
    for i, j in product(range(kh), range(kw)):
        matrices = weight[:, :, i, j].reshape(groups, c // groups, features).swapaxes(1, 2)
        share = (matrices @ x.reshape(n, groups, c // groups, -1)).reshape(n, -1, h, w)
        y[:, :, i * dh :: sh, j * dw :: sw][:, :, :h, :w] += share
    y = y[:, :, pad[0] : height - pad[1], pad[2] : width - pad[3]]
    assert y.shape == tuple(output_shape)
    return y + channelwise(bias, x)


def pooled(x, fill, kernel_sizes, strides, pad_type, pad, ceil_mode):
    assert pad_type == "custom" and not ceil_mode and all(pad < np.repeat(kernel_sizes, 2))
    return np.stack([seen for _, seen in windows(x, kernel_sizes, strides, pad, fill=fill)])


def avg_pool(x, exclude_padding_from_average, **window):
    counts = pooled(np.ones_like(x), 0 if exclude_padding_from_average else 1, **window)
    return pooled(x, 0, **window).sum(0) / counts.sum(0)


def resize_bilinear(x, target_size_height, target_size_width, sampling_mode):
    assert sampling_mode == "UNALIGN_CORNERS"
    for size in (target_size_width, target_size_height):
        old = x.shape[-1]
        points = np.clip((np.arange(size) + 0.5) * old / size - 0.5, 0, old - 1)
        left, right = x[..., np.floor(points).astype(int)], x[..., np.ceil(points).astype(int)]
        x = (left * (1 - points % 1) + right * (points % 1)).swapaxes(-1, -2)
    return x


def pad(x, pad, mode, constant_val):
    amounts = [(0, 0)] * (x.ndim - len(pad) // 2) + pad.reshape(-1, 2).tolist()
    if mode == "constant":
        return np.pad(x, amounts, constant_values=constant_val)
    assert len(pad) <= 4
    assert all(max(a) <= n - (mode == "reflect") for a, n in zip(amounts, x.shape))
    return np.pad(x, amounts, {"reflect": "reflect", "replicate": "edge"}[mode])


def in_range(indices, sizes):
    assert np.all((indices >= 0) & (indices < sizes)), "an index is out of range"
    return indices


def coordinates(x, indices):
    return tuple(np.moveaxis(in_range(indices, x.shape[: indices.shape[-1]]), -1, 0))


def scatter_along_axis(data, indices, updates, axis, mode):
    assert mode == "update"
    np.put_along_axis(data := data.copy(), in_range(indices, data.shape[axis]), updates, axis)
    return data


def scatter_nd(data, indices, updates, mode):
    assert mode == "update" and updates.shape == data[coordinates(data, indices)].shape
    data = data.copy()
    data[coordinates(data, indices)] = updates
    return data


def cumsum(x, axis, exclusive, reverse):
    x = np.moveaxis(x, axis, 0)[:: -1 if reverse else 1]
    if exclusive:
        x = np.concatenate([np.zeros_like(x[:1]), x[:-1]])
    return np.moveaxis(np.cumsum(x, 0)[:: -1 if reverse else 1], 0, axis)


def softmax(x, axis):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def standardized(x, axes, epsilon):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def layer_norm(x, axes, epsilon, gamma=None, beta=None):
    shape = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
    y = standardized(x, tuple(axes), epsilon)
    y = y if gamma is None else y * gamma.reshape(shape)
    return y if beta is None else y + beta.reshape(shape)


def instance_norm(x, epsilon, gamma=1, beta=0):
    return standardized(x, (2, 3), epsilon) * channelwise(gamma, x) + channelwise(beta, x)


def batch_norm(x, mean, variance, epsilon, gamma=1, beta=0):
    y = (x - channelwise(mean, x)) / np.sqrt(channelwise(variance, x) + epsilon)
    return y * channelwise(gamma, x) + channelwise(beta, x)


def blockwise_shift_scale(data, scale, offset):
    block = np.ones([size // count for size, count in zip(data.shape, scale.shape)])
    return np.kron(scale, block) * (data - np.kron(offset, block))


def floor_div(x, y):
    assert y.all(), "division by zero"
    return x // y


def reduction(function):
    def reduce(x, axes, keep_dims):
        assert len(axes)
        return function(x, axis=tuple(axes), keepdims=bool(keep_dims))

    return reduce


def binary(function):
    return lambda x, y: function(x, y)


def unary(function):
    return lambda x: function(x)


# fmt: off
OPERATIONS = {
    **{name: unary(getattr(np, name)) for name in (
        "abs", "ceil", "cos", "exp", "floor", "logical_not", "sign", "sin", "sqrt", "tan", "tanh",
    )},
    **{name: binary(getattr(np, name)) for name in (
        "add", "equal", "greater", "greater_equal", "less", "less_equal", "logical_and",
        "logical_or", "logical_xor", "maximum", "minimum", "not_equal", "pow",
    )},
    **{function.__name__: function for function in (
        avg_pool, batch_norm, conv, conv_transpose, cumsum, floor_div, instance_norm, layer_norm,
        pad, resize_bilinear, scatter_along_axis, scatter_nd, softmax,
    )},
    "sub": binary(np.subtract),
    "mul": binary(np.multiply),
    "real_div": binary(np.divide),
    "identity": lambda x: x,
    "cast": lambda x, dtype: x,
    "erf": unary(erf),
    "log": lambda x, epsilon: np.log(x + epsilon),
    "clip": lambda x, alpha, beta: np.minimum(np.maximum(x, alpha), beta),
    "select": lambda cond, a, b: np.where(cond, a, b),
    "relu": lambda x: np.maximum(x, 0),
    "elu": lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)),
    "leaky_relu": lambda x, alpha: np.where(x >= 0, x, alpha * x),
    "prelu": lambda x, alpha: np.where(x > 0, x, channelwise(alpha, x) * x),
    "gelu": lambda x, mode: {"EXACT": x / 2 * (1 + erf(x / math.sqrt(2)))}[mode],
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "sigmoid_hard": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "linear_activation": lambda x, alpha, beta: alpha * x + beta,
    "softplus": lambda x: np.logaddexp(0, x),
    "softsign": lambda x: x / (1 + abs(x)),
    "reshape": lambda x, shape: x.reshape(shape),
    "transpose": lambda x, perm: x.transpose(perm),
    "tile": lambda x, reps: np.tile(x, reps),
    "reverse": lambda x, axes: np.flip(x, tuple(axes)),
    "slice_by_index": lambda x, begin, end, stride: x[tuple(map(slice, begin, end, stride))],
    "concat": lambda values, axis: np.concatenate(values, axis),
    "split": lambda x, split_sizes, axis: np.split(x, np.cumsum(split_sizes)[:-1], axis),
    "gather": lambda x, indices, axis: x.take(in_range(indices, x.shape[axis]), axis),
    "gather_along_axis":
        lambda x, indices, axis: np.take_along_axis(x, in_range(indices, x.shape[axis]), axis),
    "gather_nd": lambda x, indices: x[coordinates(x, indices)],
    "reduce_sum": reduction(np.sum),
    "reduce_max": reduction(np.max),
    "reduce_min": reduction(np.min),
    "reduce_mean": reduction(np.mean),
    "reduce_prod": reduction(np.prod),
    "reduce_l1_norm": reduction(lambda x, **over: np.sum(abs(x), **over)),
    "reduce_l2_norm": reduction(lambda x, **over: np.sqrt(np.sum(x * x, **over))),
    "reduce_sum_square": reduction(lambda x, **over: np.sum(x * x, **over)),
    "matmul": lambda x, y, transpose_y: x @ (y.mT if transpose_y else y),
    "linear": lambda x, weight, bias: x @ weight.T + bias,
    "max_pool": lambda x, **window: pooled(x, -np.inf, **window).max(0),
    "l2_pool": lambda x, **window: np.sqrt(pooled(x * x, 0, **window).sum(0)),
    "upsample_nearest_neighbor": lambda x, scale_factor_height, scale_factor_width:
        x.repeat(scale_factor_height, -2).repeat(scale_factor_width, -1),
    "constexpr_blockwise_shift_scale": blockwise_shift_scale,
}
# fmt: on
UNIMPLEMENTED = ("batch_dims", "interleave", "transpose_x")  # but for False


def declared(value_type):
    tensor = value_type.tensorType
    shape = tuple(dimension.constant.size for dimension in tensor.dimensions)
    assert len(shape) <= 5 and 0 not in shape
    return shape, MIL_pb2.DataType.Name(tensor.dataType)


def widened(x):
    if isinstance(x, str) or x.dtype == bool:
        return x
    return x.astype(float if x.dtype.kind == "f" else int)


def carried(x):
    """An input as the manual says to pass it: never a scalar, and integers saturated to int32."""
    x = np.atleast_1d(x)
    return x if x.dtype.kind == "f" else np.clip(x.astype(float), -(2**31), 2**31 - 1)


class Package:
    def __init__(self, path):
        manifest = json.loads(Path(path, "Manifest.json").read_bytes())
        root = Path(
            path, "Data", manifest["itemInfoEntries"][manifest["rootModelIdentifier"]]["path"]
        )
        self.spec = Model_pb2.Model.FromString(root.read_bytes())
        self.files = {
            f"@model_path/weights/{f.name}": f.read_bytes() for f in root.parent.glob("weights/*")
        }
        self.function = self.spec.mlProgram.functions["main"]
        self.block = self.function.block_specializations[self.function.opset]
        self.kinds = [op.type for op in self.block.operations if op.type != "const"]

    def metadata(self, key):
        return json.loads(self.spec.description.metadata.userDefined[key])

    def value(self, value):
        shape, data_type = declared(value.type)
        if value.HasField("blobFileValue"):
            file = self.files[value.blobFileValue.fileName]
            mark, _, size, start = struct.unpack_from("<IIQQ", file, value.blobFileValue.offset)
            assert mark == 0xDEADBEEF
            data = file[start : start + size]
        else:
            tensor = value.immediateValue.tensor
            data = getattr(tensor, tensor.WhichOneof("value")).values
        if data_type == "STRING":
            return data[0]
        if data_type in ("INT4", "UINT4"):
            nibbles = (np.frombuffer(data, "u1")[:, None] >> [0, 4] & 15).ravel()
            nibbles = (nibbles ^ 8) - 8 if data_type == "INT4" else nibbles
            return nibbles[: math.prod(shape)].reshape(shape)
        read = np.frombuffer if isinstance(data, bytes) else np.array
        return read(data, DTYPES[data_type]).reshape(shape)

    def evaluate(self, operation, values):
        if operation.type == "const":
            return [self.value(operation.attributes["val"])]
        arguments = {}
        for key, argument in operation.inputs.items():
            given = [values[a.name] if a.name else self.value(a.value) for a in argument.arguments]
            if key in UNIMPLEMENTED:
                assert not given[0]
            else:
                arguments[key] = list(map(widened, given)) if key == "values" else widened(given[0])
        if arguments.pop("validate_indices", False):
            assert operation.type == "gather"
            indices, size = arguments["indices"], arguments["x"].shape[arguments["axis"]]
            if np.any((indices < 0) | (indices >= size)):
                raise RuntimeError("Core ML rejects an index")
        results = OPERATIONS[operation.type](**arguments)
        arrays = []
        for y, result in zip(operation.outputs, results if type(results) is list else [results]):
            shape, data_type = declared(y.type)
            assert result.shape == shape, operation.type
            arrays.append(result.astype(DTYPES[data_type]))
        return arrays

    def predict(self, features):
        """As Core ML's `predict`: arrays by the names of the package's features."""
        description, values = self.spec.description, {}
        assert [x.name for x in description.input] == [x.name for x in self.function.inputs]
        assert [y.name for y in description.output] == list(self.block.outputs)
        for x in self.function.inputs:
            shape, data_type = declared(x.type)
            assert features[x.name].shape == shape and data_type in ("FLOAT32", "FLOAT16", "INT32")
            values[x.name] = features[x.name].astype(DTYPES[data_type])
        with np.errstate(all="ignore"):
            for operation in self.block.operations:
                results = self.evaluate(operation, values)
                for y, result in zip(operation.outputs, results, strict=True):
                    assert y.name not in values
                    values[y.name] = result
        assert all(re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) for name in values)
        return {name: values[name] for name in self.block.outputs}

    def run(self, inputs):
        """`predict` with the names, shapes and types of the model that was saved."""
        described = self.metadata("webnn.features")
        names = [x.name for x in self.spec.description.input]
        results = self.predict({n: carried(inputs[described[n]["name"]]) for n in names})
        return {
            described[n]["name"]: y.reshape(described[n]["shape"]).astype(described[n]["data_type"])
            for n, y in results.items()
        }
