import math

import numpy as np

from webnn import backend, ops

lower = backend.LoweringTable()


class Engine(backend.OpenDevice):
    def check(self, node):
        return lower.check(node)

    def compile(self, subgraph):
        return Program(subgraph)


class Tutorial(backend.Backend):
    name = "tutorial"
    api_version = 1

    def devices(self):
        return [backend.Device("tutorial:0", self.name, "cpu", "NumPy", automatic=False)]

    def open(self, device, options):
        return Engine()


@backend.hookimpl
def webnn_backends():
    return [Tutorial()]


class Program(backend.Executable):
    reentrant = True

    def __init__(self, subgraph):
        self.subgraph = subgraph

    def emit(self, function, *operands):
        return function(*operands)

    def run(self, inputs, outputs):
        with np.errstate(all="ignore"):
            results = lower.translate(self, self.subgraph, inputs, lambda value: value.constant)
        for output, result in zip(outputs, results):
            output[...] = result


lower.direct({ops.add: np.add, ops.max: np.maximum})


lower.direct(
    {
        ops.sub: np.subtract,
        ops.mul: np.multiply,
        ops.min: np.minimum,
        ops.floor: np.floor,
        ops.sqrt: np.sqrt,
        ops.exp: np.exp,
        ops.log: np.log,
        ops.sin: np.sin,
        ops.cos: np.cos,
        ops.tanh: np.tanh,
        ops.where: np.where,
        ops.matmul: np.matmul,
        ops.equal: lambda a, b: np.equal(a, b).astype(np.uint8),
        ops.greater: lambda a, b: np.greater(a, b).astype(np.uint8),
        ops.erf: lambda x: np.vectorize(math.erf, [x.dtype])(x),
    }
)


@lower(ops.div)
def divide(net, node, a, b):
    if node.output.data_type in backend.FLOATS:
        return np.divide(a, b)
    return np.floor_divide(a - np.fmod(a, b), b)


@lower(ops.pow)
def power(net, node, a, b):
    if node.output.data_type in backend.FLOATS:
        return np.power(a, b)
    fraction = np.where(np.abs(a) == 1, np.power(a, b % 2), 0)
    return np.where(b < 0, fraction, np.power(a, np.maximum(b, 0)))


@lower(ops.cast, data_types=backend.ALL_TYPES + backend.FOUR_BIT)
def cast(net, node, x):
    if node.inputs[0].data_type in backend.FOUR_BIT:
        x = x.astype(np.int8)
    return x.astype(node.output.dtype)


lower(ops.reshape)(lambda net, node, x: x.reshape(node.output.shape))
lower(ops.expand)(lambda net, node, x: np.broadcast_to(x, node.output.shape))
lower(ops.transpose)(lambda net, node, x: x.transpose(node.options.permutation))
lower(ops.concat)(lambda net, node, *parts: np.concatenate(parts, node.options.axis))


@lower(ops.slice)
def cut(net, node, x):
    spans = zip(node.options.starts, node.options.sizes, node.options.strides)
    return x[tuple(slice(start, start + size, stride) for start, size, stride in spans)]


@lower(ops.reduce_max)
def reduce_max(net, node, x):
    return x.max(node.options.axes, keepdims=node.options.keep_dimensions)


@lower(ops.reduce_sum)
def reduce_sum(net, node, x):
    wide = np.float64 if node.output.data_type in backend.FLOATS else x.dtype
    total = x.sum(node.options.axes, wide, keepdims=node.options.keep_dimensions)
    return total.astype(x.dtype)


def clamped(indices, size):
    return np.clip(indices.astype(np.int64), -size, size - 1)


@lower(ops.gather)
def gather(net, node, x, indices):
    axis = node.options.axis
    return x.take(clamped(indices, x.shape[axis]), axis)


@lower(ops.scatter_nd)
def scatter_nd(net, node, x, indices, updates):
    columns = np.moveaxis(indices, -1, 0)
    result = x.copy()
    result[tuple(map(clamped, columns, x.shape))] = updates
    return result


def relaid(x, source, target):
    return x.transpose(backend.permutation(source, target)).astype(np.float32)


@lower(ops.conv2d)
def conv2d(net, node, x, filter, bias):
    layout, groups = node.options.input_layout, node.options.groups
    batch, features, height, width = backend.reordered(node.output.shape, layout, "nchw")
    rows, columns = backend.window(node)
    padding = [(0, 0), (0, 0), (rows.before, rows.after), (columns.before, columns.after)]
    image = np.pad(relaid(x, layout, "nchw"), padding)
    patches = np.lib.stride_tricks.sliding_window_view(image, (rows.span, columns.span), (2, 3))
    patches = patches[:, :, :: rows.stride, :: columns.stride, :: rows.dilation]
    patches = patches[..., :: columns.dilation].transpose(0, 1, 4, 5, 2, 3)
    weights = relaid(filter, node.options.filter_layout, "oihw")
    weights = weights.reshape(groups, features // groups, -1)
    y = weights @ patches.reshape(batch, groups, -1, height * width)
    y = y.reshape(batch, features, height, width)
    if bias is not None:
        y += bias[:, None, None]
    return relaid(y, "nchw", layout).astype(x.dtype)
