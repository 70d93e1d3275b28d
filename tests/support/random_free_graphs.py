"""Seeded random graphs with free dimensions, each with inputs and results at three sizes.

They grow by the steps of the fixed graphs, of which those that need a number are drawn again, and
by steps that compute with sizes. A step is kept only where it is admitted at all three sizes.
"""

from lane_interpreter import LeftOut, interpret
from random_graphs import Growth, grown, sample_of
from random_steps import STEPS

from webnn import Dim, ops
from webnn._types.dim import name_of, substitution
from webnn.backend import FLOATS, is_fixed

_RANKED = range(1, 9)


class FreeGrowth(Growth):
    """`lanes` has a list for each value, with one entry for each call."""

    def __init__(self, seed, calls=3):
        super().__init__(seed)
        self.calls = calls
        self.budget = min(self.budget, 6000)
        self.sizes = [{} for _ in range(calls)]
        self._resizers = [substitution(each.__getitem__) for each in self.sizes]
        self._may_be_empty = self.chance(0.4)
        self._told = []  # the dimensions that are an axis of some input

    def dimension(self, values):
        name = f"d{len(self.sizes[0])}"
        for sizes, value in zip(self.sizes, values):
            sizes[name] = value
        return Dim(name)

    def values_of(self, size):
        return [resize(size) for resize in self._resizers]

    def _free(self, size):
        known = [each for each in self._told if self.values_of(each)[0] <= size]
        if known and self.chance(0.3):
            return self.choice(known)
        last = self.choice([1, self.randint(1, size + 2)] + [0] * self._may_be_empty)
        return self.dimension([size, self.randint((size + 1) // 2, size + 2), last])

    def free_size(self, most):
        return self._free(self.size(most))

    def shape(self, rank):
        sizes = super().shape(rank)
        channels = self.choice([1, 3]) if rank == 4 else None
        axes = [axis for axis in range(rank) if axis != channels]
        free = self.sample(axes, min(len(axes), self.choice([1, 2, 2, 3])))
        return [self._free(size) if axis in free else size for axis, size in enumerate(sizes)]

    def fresh(self, shape, data_type, values=None, constant=0.5):
        """With a free shape it is an input, and `values` is a function of the call's number."""
        if is_fixed(shape) and not callable(values):
            operand = super().fresh(shape, data_type, values, constant)
            self.lanes[operand._value] = [self.lanes[operand._value]] * self.calls
            return operand
        arrays = [
            self._array(list(map(resize, shape)), data_type, values and values(call))
            for call, resize in enumerate(self._resizers)
        ]
        operand = self.b.input(f"x{len(self.lanes)}", shape, data_type)
        self._told += filter(name_of, shape)
        self.lanes[operand._value] = list(map(self.given, arrays))
        return operand

    def weights(self, shape, data_type, fan_in=1):
        if is_fixed(shape):
            return super().weights(shape, data_type, int(fan_in))
        return self.fresh(shape, data_type)

    def partner(self, x, data_type=None, may_grow=True):
        """At times it has dimensions of its own, so that each call decides what is broadcast."""
        if self.chance(0.8):
            return super().partner(x, data_type, may_grow)
        shape = [
            self.dimension([self.choice([1, n]) for n in self.values_of(size)])
            if self.chance(0.5)
            else size
            for size in x.shape
        ]
        return self.fresh(shape, data_type or x.data_type)

    def admit(self, nodes):
        read = {value for node in nodes for value in node.inputs} & self.lanes.keys()
        calls = [{value: self.lanes[value][call] for value in read} for call in range(self.calls)]
        reasons = []
        for lanes, sizes in zip(calls, self.sizes):
            try:
                interpret(self, nodes, lanes, sizes)
            except LeftOut as reason:
                reasons.append(str(reason))
        if reasons:
            return min(reasons)  # "unspecified", which may stay in the graph, sorts last
        self.lanes.update({value: [each[value] for each in calls] for value in calls[0]})
        return None

    def samples(self, model, dropped):
        """One for each call. They share the model."""
        return [
            sample_of(model, {v: each[call] for v, each in self.lanes.items()}, dropped, sizes)
            for call, sizes in enumerate(self.sizes)
        ]


def _with(shape, axis, size):
    return [*shape[:axis], size, *shape[axis + 1 :]]


def _picked(g, data_types=None):
    """An operand and one of its axes, which most often is free."""
    x = g.pick(*[data_types] if data_types else [], ranks=_RANKED)
    free = [axis for axis, size in enumerate(x.shape) if isinstance(size, Dim)]
    return x, g.choice(free if free and g.chance(0.8) else range(len(x.shape)))


def regroup(g):
    x = g.pick(ranks=_RANKED)
    factors = list(x.shape)
    if g.chance(0.3):
        g.shuffle(factors)
    shape = [1]
    for size in factors:
        if size % 2 == 0 and g.chance(0.5):
            shape[-1:] = [shape[-1] * (size // 2), 2]
        elif g.chance(0.5):
            shape[-1] *= size
        else:
            shape.append(size)
    return g.b.reshape(x, shape[1:] if shape[0] == 1 and g.chance(0.7) else shape)


def cut(g):
    x, axis = _picked(g)
    size = x.shape[axis]
    part = g.choice([size // 2, size % 3, Dim.min(size, 2), Dim.max(size - 1, 0), 1])
    if g.chance(0.3):
        return g.b.split(x, [part, size - part], axis=axis)
    start, length = g.choice([(0, part), (part, size - part)])
    rank = len(x.shape)
    strides = _with([1] * rank, axis, g.choice([1, 1, 2, 3]))
    starts, sizes = _with([0] * rank, axis, start), _with(x.shape, axis, length)
    return g.b.slice(x, starts, sizes, strides=strides)


def lengthen(g):
    x, axis = _picked(g)
    size, none = g.choice(x.shape), [0] * len(x.shape)
    match g.choice(["pad", "pad", "tile", "expand", "concat"]):
        case "pad":
            before, after = (_with(none, axis, g.choice([0, 1, size % 3, -size % 4])) for _ in "ab")
            return g.b.pad(x, before, after, mode=g.choice(["constant", "edge", "reflection"]))
        case "tile":
            return g.b.tile(x, _with([1] * len(none), axis, size % 3 + 1))
        case "expand":
            return g.b.expand(x, [size if n == 1 else n for n in (1, *x.shape)])
    past = g.fresh(_with(x.shape, axis, g.free_size(6)), x.data_type)
    return g.b.concat([past, x], axis)


def sizes_as_data(g):
    x, axis = _picked(g, (*FLOATS, "int32"))
    size = x.shape[axis]
    match g.choice(["shape", "scalar", "positions", "mirror", "diagonal"]):
        case "shape":
            return g.b.shape(x)
        case "scalar":
            return g.choice([g.b.add, g.b.mul, g.b.div])(x, size + 1)
        case "positions":
            along = _with([1] * len(x.shape), axis, size)
            return x + g.b.cast(g.b.reshape(g.b.range(0, size), along), x.data_type)
        case "mirror":
            return g.b.gather(x, g.b.range(size - 1, -1, g.choice([-1, -2])), axis=axis)
    return g.b.triangular(x, upper=g.chance(0.5), diagonal=x.shape[-1] - size)


def index(g):
    x, axis = _picked(g)
    sizes = g.values_of(x.shape[axis])

    def indices(shape):
        shapes = list(zip(*map(g.values_of, shape)))
        return g.fresh(
            shape, "int32", lambda n: g.arrays.integers(-sizes[n] - 1, sizes[n] + 1, shapes[n])
        )

    if g.chance(0.4):
        return g.b.gather(x, indices([g.choice([3, *x.shape])]), axis=axis)
    if g.chance(0.3):
        return g.b.gather_nd(x, indices([g.choice([3, *x.shape]), 1]))
    if g.chance(0.5):
        return g.b.gather_elements(x, indices(_with(x.shape, axis, g.size(4))), axis=axis)
    one = _with(x.shape, axis, 1)
    return g.b.scatter_elements(x, indices(one), g.fresh(one, x.data_type), axis=axis)


def window(g):
    x = g.pick(FLOATS, [4])
    layout = "nhwc" if isinstance(x.shape[1], Dim) else "nchw"
    channels, taps = x.shape[layout.index("c")], [g.size(4), g.size(4)]
    options = {
        "auto_pad": g.choice(["same-upper", "same-lower"]),
        "strides": g.choices([1, 2, 3], k=2),
    }
    if g.chance(0.25):
        axes = [layout.index(axis) for axis in "hw"]
        scales, mode = g.choices([0.5, 1.5, 2, 3], k=2), g.choice(["nearest-neighbor", "linear"])
        return g.b.resample2d(x, scales=scales, axes=axes, mode=mode)
    if g.chance(0.3):
        method = g.choice([g.b.max_pool2d, g.b.average_pool2d])
        return method(x, window_dimensions=taps, layout=layout, **options)
    filter = g.weights([g.size(20), int(channels), *taps], x.data_type, channels * 4)
    return g.b.conv2d(x, filter, input_layout=layout, **options)


def attention(g):
    x = g.pick(FLOATS, [4])
    keys = g.fresh(_with(x.shape, 2, g.free_size(9) + 1), x.data_type)
    return ops.attention(g.b, x, keys, -keys, scale=0.2, causal=g.chance(0.5))


FREE_STEPS = STEPS + [regroup, cut, lengthen, sizes_as_data, index, window] * 7 + [attention] * 2


def random_free_graph(seed):
    g = FreeGrowth(seed)
    return g.samples(*grown(g, FREE_STEPS))
