"""Seeded random graphs, grown a few operators at a time, with their inputs and results.

A step is kept only where `conditioning` finds that all right backends agree on it, so every value
can be compared at the usual bounds. Now and then another one stays as an output that is not
compared, since it must not crash.
"""

import math
import random
from collections import Counter
from dataclasses import dataclass

import conditioning
import numpy as np
from random_steps import STEPS

import webnn
from webnn.backend import ALL_TYPES, FLOATS, Descriptor, UnknownSize, value_range
from webnn.testing import error_bound

_SIZES = [1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 64, 65, 100, 129]
_RANKS = [0, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 4, 4, 4, 5, 6, 8]
_TYPES = ["float32"] * 12 + ["float16"] * 3 + list(ALL_TYPES)
_ATTEMPTS = 200


@dataclass(frozen=True, eq=False)
class Sample:
    """`expected` and `bounds` cover the values that can be compared, which are nearly all."""

    model: webnn.Model
    expected: dict
    bounds: dict
    ties: dict
    dropped: Counter
    sizes: dict | None = None


class Growth(random.Random):
    """The graph so far, and the random choices that the steps make."""

    lane_count = conditioning.LANES

    def __init__(self, seed):
        super().__init__(seed)
        self.b = webnn.GraphBuilder()
        self.arrays = np.random.default_rng(seed)
        self.budget = self.choice([30, 200, 200, 1500, 1500, 1500, 6000, 30000])
        self.is_special = self.chance(0.2)
        self.lanes = {}
        self.operands = []

    def chance(self, probability):
        return self.random() < probability

    def given(self, array):
        return conditioning.given(array, self.lane_count)

    def size(self, most=40):
        return self.choice([size for size in _SIZES if size <= max(most, 1)])

    def shape(self, rank):
        sizes = []
        for left in range(rank, 0, -1):
            sizes.append(self.size((self.budget / math.prod(sizes)) ** min(1.4 / left, 1)))
        self.shuffle(sizes)
        if rank == 4 and self.chance(0.7):  # a small batch
            sizes.insert(0, sizes.pop(sizes.index(min(sizes))))
        return sizes

    def _floats(self, shape):
        values = self.arrays.normal(0, self.choice([1, 1, 1, 0.1, 5]), shape)
        kind = self.choice(["plain"] * 4 + ["positive", "ties", "offset"])
        if kind != "plain":
            values = {"positive": abs(values) + 0.1, "ties": np.rint(values * 4) / 2}.get(
                kind, values + self.choice([-20, 3, 100])
            )
        if self.is_special and self.chance(0.6):
            pool = self.sample([np.nan, np.inf, -np.inf, 0, -0.0, 65504, -90, 90, 1], 2)
            rare = self.arrays.random(shape) < self.choice([0.02, 0.2])
            values = np.where(rare, self.arrays.choice(pool, shape), values)
        return values

    def _integers(self, shape, data_type):
        lowest, highest = value_range(data_type)
        reach = self.choice([1, 7, 7, 300, 2**64])
        wide = np.uint64 if lowest == 0 else np.int64
        values = self.arrays.integers(max(lowest, -reach), min(highest, reach), shape, wide, True)
        if self.is_special:
            ends = self.arrays.choice(np.array([lowest, highest], wide), shape)
            values = np.where(self.arrays.random(shape) < 0.2, ends, values)
        return values

    def _array(self, shape, data_type, values):
        if math.prod(shape) > 20 * self.budget + 5000:
            raise webnn.ValidationError("too large to be quick")
        if values is None:
            is_float = data_type in FLOATS
            values = self._floats(shape) if is_float else self._integers(shape, data_type)
        return np.asarray(values).astype(Descriptor((), data_type).dtype).reshape(shape)

    def fresh(self, shape, data_type, values=None, constant=0.5):
        """A new input or constant."""
        array = self._array(shape, data_type, values)
        if self.chance(constant):
            operand = self.b.constant(array, data_type)
        else:
            operand = self.b.input(f"x{len(self.lanes)}", shape, data_type)
        self.lanes[operand._value] = self.given(array)
        return operand

    def weights(self, shape, data_type, fan_in=1):
        values = self.arrays.normal(0, fan_in**-0.5, shape)
        return self.fresh(shape, data_type, values, constant=0.85)

    def pick(self, data_types=ALL_TYPES, ranks=range(9)):
        """Most often the latest result that suits."""
        found = [x for x in self.operands if x.data_type in data_types and len(x.shape) in ranks]
        if found and self.chance(0.97):
            return found[-1] if self.chance(0.7) else self.choice(found)
        if self.operands and self.chance(0.85):
            raise webnn.ValidationError("nothing suits")
        shape = self.shape(self.choice([rank for rank in _RANKS if rank in ranks]))
        data_type = self.choice([each for each in _TYPES if each in data_types])
        self.operands.append(self.fresh(shape, data_type, constant=0.05))
        return self.operands[-1]

    def partner(self, x, data_type=None, may_grow=True):
        """Something that broadcasts with `x`: often an earlier result, or `x` itself."""
        data_type = data_type or x.data_type
        found = [y for y in self.operands if (y.shape, y.data_type) == (x.shape, data_type)]
        if found and self.chance(0.45 if len(found) > 1 else 0.1):
            return self.choice(found)
        kept = self.choice([0, 0.4, 0.4, 1])
        shape = [size if self.chance(kept) else 1 for size in x.shape]
        if may_grow and self.chance(0.15):
            shape = [self.size(4) if a == 1 else b for a, b in zip((1, *x.shape), (1, *shape))]
        while shape and shape[0] == 1 and self.chance(0.7):
            del shape[0]
        return self.fresh(shape, data_type)

    def admit(self, nodes):
        """None, or the reason for leaving the nodes out."""
        return self.computed(nodes, self.lanes)

    def computed(self, nodes, lanes):
        made = [value for node in nodes for value in node.outputs if value.is_fixed]
        if any(value.size > 4 * self.budget + 200 for value in made):
            return "large"
        for node in nodes:
            for value in node.inputs:
                if value not in lanes:  # a number that the builder made a constant of
                    lanes[value] = self.given(value.constant)
            outcome = conditioning.computed(node, node.arguments(lanes), self.getrandbits(32))
            if isinstance(outcome, str):
                return outcome
            lanes.update(zip(node.outputs, outcome))
        return None


def grown(g, steps):
    """The model, and a count of the steps that were left out."""
    wanted, results, uncompared, dropped = g.randint(3, 12), [], [], Counter()
    for _ in range(_ATTEMPTS):
        if len(results) >= wanted:
            break
        start = len(g.b._nodes)
        try:
            last = g.choice(steps)(g)
        except (webnn.ValidationError, UnknownSize):
            continue
        nodes = g.b._nodes[start:]
        if reason := g.admit(nodes):
            dropped[reason] += 1
            if reason == "unspecified" and g.chance(0.2):
                uncompared.append(last[0] if isinstance(last, list) else last)
            continue
        made = [g.b._operand(value) for node in nodes for value in node.outputs]
        results += made
        g.operands += made
    read = {value for node in g.b._nodes if node.output in g.lanes for value in node.inputs}
    outputs = [y for y in results if y._value not in read or g.chance(0.08) or y is results[-1]]
    outputs += [g.choice(outputs)] * g.chance(0.05) + uncompared
    return g.b.model({f"y{number}": y for number, y in enumerate(outputs)}), dropped


def sample_of(model, lanes, dropped, sizes=None):
    expected = {value: each.expected for value, each in lanes.items()}
    bounds = {value: max(each.bound, error_bound(value.data_type)) for value, each in lanes.items()}
    ties = {value: each.ties for value, each in lanes.items()}
    return Sample(model, expected, bounds, ties, dropped, sizes)


def random_graph(seed):
    model, dropped = grown(g := Growth(seed), STEPS)
    return sample_of(model, g.lanes, dropped)
