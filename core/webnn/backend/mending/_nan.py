"""NaN where it belongs.

The kernels of relu, clamp, hard_sigmoid, max pooling, reduce_max and reduce_min may drop it. That
of linear resampling may spread it to neighbours whose weight is 0. The forms that mend this need a
`min` and a `max` that keep NaN.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from webnn import ops
from webnn._model import Node, Value
from webnn._protocol.backend import Executable
from webnn._protocol.lowering import Objection
from webnn._protocol.subgraph import Subgraph
from webnn._types import FLOATS, Array
from webnn.backend._pieces import decompose
from webnn.backend.mending._integers import is_one_step
from webnn.backend.mending._magnitudes import Bounds
from webnn.backend.mending._rewriting import (
    Compile,
    Mend,
    Sizes,
    accepts,
    at_sizes,
    mended,
    spelled,
)
from webnn.backend.mending._watching import Watch, compile_watched

if TYPE_CHECKING:
    from webnn import GraphBuilder, Operand

_CLAMPS = (ops.relu, ops.clamp)
_LAYERS = (*_CLAMPS, ops.hard_sigmoid, ops.max_pool2d, ops.resample2d)
_CONVOLUTIONS = (ops.conv2d, ops.conv_transpose2d)
_LARGEST_USUAL = 2.0**30  # of an input's elements, and of the norm of a watched tensor
_KEPT_SIZES = 8


def _of_dequantized(subgraph: Subgraph) -> set[Value]:
    """The results of the nodes that read dequantized integers, which are always finite."""
    finite = {
        node.output
        for node in subgraph.nodes
        if node.operator is ops.dequantize_linear and is_one_step(*node.inputs[1:])
    }
    return {node.output for node in subgraph.nodes if not finite.isdisjoint(node.inputs[:1])}


def _with_nan(b: GraphBuilder, node: Node, x: Operand) -> Operand:
    """A sum of magnitudes is NaN just where a term is."""
    add_up = b.average_pool2d if node.operator is ops.max_pool2d else b.reduce_sum
    y: Operand = getattr(b, node.operator.name)(x, **node.options)
    return y - b.min(add_up(b.abs(x), **node.options), 0)


def _hard_sigmoid(b: GraphBuilder, node: Node, x: Operand) -> Operand:
    return b.min(b.max(b.linear(x, **node.options), 0), 1)


def _at_fault(subgraph: Subgraph, faulty: Collection[ops.Operator]) -> set[Node]:
    finite = _of_dequantized(subgraph)
    return {
        node
        for node in subgraph.nodes
        if node.operator in faulty
        and node.output.data_type in FLOATS
        and node.output not in finite
        and (node.operator is not ops.resample2d or node.options.mode == "linear")
    }


def _layers(subgraph: Subgraph) -> set[Node]:
    """The activations, pools and resamplings of a convolutional network.

    Their exact forms would slow it by up to a quarter.
    """
    convolved: set[Value] = set()
    for node in subgraph.nodes:
        if node.operator in _CONVOLUTIONS or not convolved.isdisjoint(node.inputs):
            convolved.update(node.outputs)
    return {n for n in subgraph.nodes if n.operator in _LAYERS and n.output in convolved}


def _exact_forms(nodes: Collection[Node]) -> Callable[[Node], list[Node] | None]:
    def pieces(node: Node) -> list[Node] | None:
        if node not in nodes:
            return None
        if node.operator is ops.hard_sigmoid:
            return spelled(node, _hard_sigmoid)
        is_decomposed = node.operator in (*_CLAMPS, ops.resample2d)
        return decompose(node) if is_decomposed else spelled(node, _with_nan)

    return pieces


def keep_nan(*faulty: ops.Operator) -> Mend:
    """Give these operators their exact forms, except in the layers of a convolutional network."""
    return Mend(lambda subgraph: _exact_forms(_at_fault(subgraph, faulty) - _layers(subgraph)))


def _watch(subgraph: Subgraph, spared: Collection[Node], widens_float16: bool) -> Watch:
    """Under this watch, none of the `spared` nodes reads NaN or an infinity.

    Bounds grow from layer to layer. A tensor is watched where its bound would allow an overflow,
    and the bounds start again from there.
    """
    inputs = [x for x in subgraph.inputs if x.data_type in FLOATS]
    bounds, watched = Bounds(widens_float16=widens_float16), []
    bounds.update(dict.fromkeys(inputs, _LARGEST_USUAL))
    for node in subgraph.nodes:
        if node in spared and bounds[x := node.inputs[0]] == math.inf:
            watched.append(x)
            bounds[x] = _LARGEST_USUAL
        bounds.derive(node)
    return Watch(inputs, watched, ops.reduce_l2, _LARGEST_USUAL)


class _ForEachSize(Executable):
    def __init__(self, subgraph: Subgraph, compile: Compile) -> None:
        self._subgraph, self._compile = subgraph, compile
        self._compiled = functools.lru_cache(_KEPT_SIZES)(self._compile_at)

    def _compile_at(self, *sizes: tuple[str, int]) -> Executable:
        return self._compile(at_sizes(self._subgraph, dict(sizes)))

    def at(self, sizes: Sizes) -> Executable:
        return self._compiled(*sizes.items())

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        self.at({}).run(inputs, outputs)


def _needs_sizes(node: Node, check: Objection) -> bool:
    """The positions in a free image are int64, which not every engine has."""
    is_free_image = node.operator is ops.resample2d and not node.is_fixed
    return is_free_image and not all(accepts(check, each) for each in decompose(node))


def keeping_nan(
    compile: Compile,
    check: Objection,
    faulty: Collection[ops.Operator],
    *,
    widens_float16: bool = False,
    takes_buffers: bool = False,
) -> Compile:
    """As `compile`, for an engine whose kernels for `faulty` mishandle NaN.

    Resamplings and the layers of a network get their exact forms only in a second executable, for
    the calls in which NaN could reach them. With `takes_buffers`, the inputs may lie on the device,
    so the engine watches them too.
    """

    def with_exact_forms(subgraph: Subgraph, nodes: Collection[Node]) -> Subgraph:
        return mended(subgraph, check, Mend(lambda _: _exact_forms(nodes)))

    def careful(subgraph: Subgraph) -> Executable:
        nodes = _at_fault(subgraph, faulty)
        if any(_needs_sizes(node, check) for node in nodes):
            return _ForEachSize(subgraph, careful)
        return compile(with_exact_forms(subgraph, nodes))

    def keeping(subgraph: Subgraph) -> Executable:
        nodes, layers = _at_fault(subgraph, faulty), _layers(subgraph)
        spared = {node for node in nodes if node in layers or node.operator is ops.resample2d}
        quick = with_exact_forms(subgraph, nodes - spared)
        if not spared:
            return compile(quick)
        watch = _watch(subgraph, spared, widens_float16)
        if takes_buffers:
            watch = replace(watch, inputs=(), tensors=(*watch.inputs, *watch.tensors))
        return compile_watched(quick, watch, check, compile, lambda: careful(subgraph))

    return keeping
