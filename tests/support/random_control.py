"""Branches, loops and the host's other operators, as steps of a `NetworkGrowth`.

A body grows by the same steps as the graph, on the values of a loop's first trip.
"""

import math
from contextlib import contextmanager

import numpy as np
from random_layers import _activations
from random_steps import _axis, _with

from webnn import Dim
from webnn._types.dim import name_of
from webnn.importing import control


@contextmanager
def _body(g, *visible):
    """What is made within it is not seen outside."""
    outside, g.operands = g.operands, [*g.operands, *visible]
    g.depth += 1
    try:
        yield
    finally:
        g.operands = outside
        g.depth -= 1


def _grown(g, x):
    """The result of a few steps, which most often start from `x`."""
    results = g.grow(g.choice([0, 1, 1, 2] if not g.is_large else [1]))
    return g.b.cast(results[-1], "float32") if results else x


def _total(g, y):
    return g.b.tanh(g.b.reduce_sum(g.b.abs(y)) / (math.prod(y.shape) + 1))


def _like(g, x, y):
    """Something of the shape of `x` that depends on `y`."""
    if y.shape == x.shape:
        return g.choice([y, x * 0.5 + y])
    return x * _total(g, y)


def _flat(g, y):
    return g.b.reshape(y, [math.prod(y.shape)])


def _integer(g, most, data_type="int64", shape=()):
    return g.drawn(shape, data_type, lambda shape: g.arrays.integers(0, most + 1, shape))


def _condition(g, x):
    match g.choice(["input", "input", "data", "size", "constant"]):
        case "input":
            return _integer(g, 1, "uint8")
        case "data":
            return g.b.greater(g.b.reduce_sum(x), 0.01)
        case "size":
            return g.b.greater(g.b.constant(g.size(9), "int32"), g.choice(x.shape))
    return g.b.identity(g.b.constant(int(g.chance(0.7)), "uint8"))


def branch(g):
    x = _activations(g)
    condition, form = _condition(g, x), g.choice(["alike", "alike", "both", "longer"])

    def body(taken):
        with _body(g, x):
            y = _grown(g, x)
        alike = _like(g, x, y)
        if form == "longer":
            return [g.b.concat([alike, x], len(x.shape) // 2) if taken else alike]
        return [_flat(g, y), alike] if form == "both" else [alike]

    return control.branch(g.b, condition, body)


def _as_at_first(g, number, states, initial):
    """Gives a body's inputs the values of the first trip."""
    (count,) = g.b.origin(number, "identity").arguments
    g.lanes[count._value] = [g.given(np.array(0, np.int64))] * g.calls
    for state, first in zip(states, initial):
        g.lanes[state._value] = g.lanes[first._value]
        for sizes, lanes in zip(g.sizes, g.lanes[first._value]):
            sizes.update(zip(map(name_of, state.shape), lanes.expected.shape))
            sizes.pop(None, None)


def repeat(g):
    b, x = g.b, _activations(g)
    initial = [x, *[g.pick()] * g.chance(0.3)]
    grows, has_parts, is_scan = g.chance(0.2), g.chance(0.6), g.chance(0.5)
    axis, most = g.randrange(len(x.shape)), 2 if g.is_large or g.depth else 4
    g.settle(*initial)

    def trip(number, states):
        _as_at_first(g, number, states, initial)
        state = states[0]
        if g.chance(0.4):
            state = state + b.gather(x, b.reshape(number, [1]), axis=axis)
            g.settle(state)
        with _body(g, state):
            y = _grown(g, state)
        after = _like(g, state, y)
        if grows:
            after = b.concat([after, b.gather(after, b.reshape(number, [1]), axis=axis)], axis)
        parts = [b.reshape(y, [1, *y.shape]) if g.chance(0.5) and not grows else _flat(g, y)]
        results = [after, *states[1:], *parts * has_parts]
        if is_scan:
            return results
        progress = b.cast(number, "float32") + _total(g, after)
        return [b.lesser(progress, g.uniform(0, most)), *results]

    if is_scan:
        trips = g.choice([g.randint(0, most), most, Dim.min(x.shape[axis], most)])
        results = control.scan(b, trips, initial, trip)
    else:
        results = control.loop(b, _integer(g, most), _condition(g, x), initial, trip)
    return results[::-1]


def top_k(g):
    x = g.pick(ranks=range(1, 9))
    axis = _axis(g, x)
    count = Dim.min(x.shape[axis], g.size(9))
    values, indices = g.b.top_k(x, count=count, axis=axis, largest=g.chance(0.7))
    return [indices, g.b.gather_elements(x, indices, axis=axis) if g.chance(0.3) else values]


def selection(g):
    """Keeps the slices that the data chooses, which may be none."""
    b, x = g.b, _activations(g)
    axis = g.randrange(len(x.shape))
    if g.chance(0.5):
        chosen = _integer(g, 1, "uint8", [x.shape[axis]])
    else:
        others = [each for each in range(len(x.shape)) if each != axis]
        chosen = b.greater(b.reduce_sum(x, axes=others), g.uniform(-1, 1))
    places = b.non_zero(chosen)
    return b.gather(x, b.reshape(places, places.shape[1:]), axis=axis)


def sized_by_data(g):
    b, x = g.b, _activations(g)
    axis, zeros = g.randrange(len(x.shape)), [0] * len(x.shape)
    (size,) = control.found_sizes(b, _integer(g, 5, "int32", [1]) + g.choice([0, 1]))
    if g.chance(0.5):
        return b.pad(x, zeros, _with(zeros, axis, size))
    return b.slice(x, zeros, _with(x.shape, axis, Dim.min(size, x.shape[axis])))


def merged_rows(g):
    """Rows that share a number are merged, as in a graph network."""
    b, x = g.b, _activations(g)
    x = b.reshape(x, [math.prod(x.shape[:-1]), x.shape[-1]])
    numbers = _integer(g, 6, "int32", x.shape[:1])
    if g.chance(0.5):
        _, firsts, numbers, _ = b.unique(numbers, sorted=g.chance(0.5))
        start, numbers = b.gather(x, firsts), b.cast(numbers, "int32")
    else:
        start, numbers = g.fresh([7, x.shape[1]], "float32"), b.check_indices(numbers, sizes=[7])
    return b.scatter_reduce(start, numbers, x, reduction=g.choice(["add", "max", "min", "mean"]))


CONTROL_STEPS = [branch, repeat] * 4 + [top_k, selection, selection, sized_by_data, merged_rows]
