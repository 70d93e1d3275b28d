"""Seeded random graphs made of networks' layers: quantized ones, attention, branches and loops.

Ordinary steps come between them. Some graphs have free dimensions, and some the sizes of real
networks. A step here may look at the values so far, as a quantizer does to choose its scales.
"""

import math
import random
from collections import Counter

import conditioning
import numpy as np
from lane_interpreter import LeftOut
from random_control import CONTROL_STEPS
from random_free_graphs import FREE_STEPS, FreeGrowth
from random_layers import FLOAT_STEPS, QUANTIZED_STEPS, TRANSFORMER_STEPS
from random_steps import STEPS

import webnn
from webnn._model import needed_nodes
from webnn._types.dim import names_in
from webnn.backend import UnknownSize
from webnn.importing import Budget, Emitter

_THEMES = {"quantized": QUANTIZED_STEPS, "transformer": TRANSFORMER_STEPS, "float": FLOAT_STEPS}
_LARGE_IMAGES = [(3, 224), (3, 300), (16, 112), (64, 56), (128, 28), (256, 14), (512, 7), (2048, 7)]
_LARGE_TOKENS = [(128, 384), (197, 192), (384, 256), (77, 768), (1, 2048), (4, 1024), (300, 64)]
_ATTEMPTS = 12


class NetworkGrowth(FreeGrowth):
    """`unit` is what the scales of activations are odd multiples of. See `random_layers`."""

    lane_count = 4

    def __init__(self, seed):
        traits = random.Random(f"network {seed}")
        self.is_large, self.is_free, self.has_control = (
            traits.random() < share for share in (0.08, 0.4, 0.3)
        )
        self.theme = traits.choices(list(_THEMES), [5, 3, 1 + 2 * self.is_large])[0]
        self.is_large |= self.theme == "float" and traits.random() < 0.3
        self.has_control |= self.theme == "float" and not self.is_large
        super().__init__(seed, 3 - self.is_large if self.is_free else 1 + self.has_control)
        self.b = Emitter(Budget(1 << 30, 1000))
        self.budget = 150_000 if self.is_large else self.choice([500, 3000, 6000])
        self.is_special = False
        self.layout = self.choice(["nchw", "nchw", "nhwc"])
        self.unit = self.uniform(0.002, 0.005)
        self.quantized = {}  # for a dequantized value, its integers, scale and zero point
        self.depth = 0  # of bodies
        self.dropped, self.rounded = Counter(), []
        self._declared = set()

    def dimension(self, values):
        size = super().dimension(values)
        self._declared.update(names_in([size]))
        return size

    def _free(self, size):
        return super()._free(size) if self.is_free else size

    def maybe_free(self, size, probability=0.7):
        return self._free(size) if self.chance(probability) else size

    def fresh(self, shape, data_type, values=None, constant=0.5):
        if not self._declared.issuperset(names_in(shape)):
            raise webnn.ValidationError("no input can have a size that depends on the data")
        return super().fresh(shape, data_type, values, constant)

    def drawn(self, shape, data_type, draw):
        """An input, whose values in each call are `draw` of its shape there."""
        shapes = list(zip(*map(self.values_of, shape))) or [()] * self.calls
        return self.fresh(shape, data_type, lambda call: draw(shapes[call]))

    def elements(self, shape):
        return max(self.values_of(math.prod(shape)))

    def image_shape(self):
        """As batch, channels, height and width."""
        if self.is_large:
            channels, side = self.choice(_LARGE_IMAGES)
            batch, sides = 1, [side + self.choice([0, 0, 0, -1, 1, 3]) for _ in "hw"]
        else:
            batch, channels = self.choice([1, 1, 1, 2, 3]), self.size(self.choice([17, 65]))
            sides = [self.size(1.5 * (self.budget / batch / channels) ** 0.5) for _ in "hw"]
        return [self.maybe_free(batch, 0.4), channels, *map(self.maybe_free, sides)]

    def tokens_shape(self):
        if self.is_large:
            batch, (tokens, width) = 1, self.choice(_LARGE_TOKENS)
        else:
            width = self.choice([8, 16, 24, 32, 48, 64, 96, 128, self.size(70)])
            batch = self.choice([1, 1, 2, 3])
            tokens = self.size(self.budget / batch / width)
        shape = [self.maybe_free(batch, 0.4), self.maybe_free(tokens, 0.9), width]
        return shape[self.chance(0.2) :]

    def settle(self, *operands):
        """Computes the operands, or raises `LeftOut`."""
        nodes = needed_nodes(self.b._nodes, [x._value for x in operands])
        for node in (node for node in nodes if node.output not in self.lanes):
            if reason := self.admit([node]):
                raise LeftOut(reason)
            if any(map(conditioning.has_ties, self.lanes[node.output])):
                self.rounded += [self.b._operand(node.output)] * (not self.depth)
                raise LeftOut("near a tie")

    def values(self, x):
        """The elements of all calls in one vector."""
        self.settle(x)
        return np.concatenate([each.expected.ravel() for each in self.lanes[x._value]])

    def _step(self):
        if self.has_control and self.depth < 3 and self.chance(0.4 / (1 + self.depth)):
            return self.choice(CONTROL_STEPS)
        if self.operands and self.chance(
            0.6 if self.theme == "float" and not self.is_large else 0.15
        ):
            return self.choice(FREE_STEPS if self.is_free else STEPS)
        return self.choice(_THEMES[self.theme])

    def grow(self, count):
        """The results of up to `count` more steps."""
        results = []
        for _ in range(_ATTEMPTS):
            if count <= 0:
                break
            known, rounded = len(self.operands), len(self.rounded)
            try:
                made = self._step()(self)
                made = made if isinstance(made, list) else [made]
                if not all(
                    x.dtype.kind != "f" or np.isfinite(x).all() for x in map(self.values, made)
                ):
                    raise LeftOut("unspecified")
            except LeftOut as reason:
                self.dropped[str(reason)] += 1
                count -= len(self.rounded) > rounded
            except (webnn.ValidationError, UnknownSize):
                del self.operands[known:]
            else:
                self.operands += made
                results += made
                count -= 1
        return results


def random_network(seed):
    """One sample for each call."""
    g, results = NetworkGrowth(seed), []
    while not results and not g.rounded:
        results = g.grow(g.choice([1, 1, 2, 2, 3] if g.is_large else [1, 2, 2, 2, 3, 3, 5]))
    nodes = needed_nodes(g.b._nodes, [y._value for y in results + g.rounded])
    read = {value for node in nodes for value in node.inputs}
    outputs = [y for y in results if y._value not in read or g.chance(0.08)] + g.rounded
    for number, y in enumerate(outputs):
        if y._value in g.quantized and g.chance(0.5):
            y = g.quantized[y._value][0]
        outputs[number] = g.b.output(y)
    g.settle(*outputs)
    return g.samples(g.b.model({f"y{number}": y for number, y in enumerate(outputs)}), g.dropped)
