"""Computes the lanes of nodes at given sizes.

It runs branches and loops itself, because every backend, the reference too, leaves them to the
same code of the core.
"""

import conditioning
import numpy as np
from conditioning import Lanes

import webnn
from webnn import ops
from webnn._model import Value, resized_nodes
from webnn._passes.decomposition import decompose
from webnn._passes.empties import without_empty_nodes
from webnn._types.dim import name_of, substitution


class LeftOut(Exception):
    """Backends need not agree on a step. Its argument says why."""


def interpret(g, nodes, lanes, sizes):
    """Adds the nodes' results to `lanes`, and the sizes that they find to `sizes`."""
    resize = substitution(sizes.__getitem__)
    for node in nodes:
        for value in node.inputs:
            if value not in lanes:  # a number that the builder made a constant of
                lanes[value] = g.given(value.constant)
        if node.bodies:
            results = _controlled(g, node, node.arguments(lanes), resize)
        else:
            results = _computed(g, node, lanes, resize)
        lanes.update(zip(node.outputs, results))
        if node.operator is ops.read_sizes:
            sizes.update(zip(node.found_names, results[0].expected.tolist()))
        for value, result in zip(node.outputs, results):
            for size, actual in zip(value.shape, result.expected.shape):
                if name_of(size) in node.found_names:
                    sizes[name_of(size)] = actual


def _without_sizes(node):
    """`shape` and `range` come down to constants."""
    if node.operator not in (ops.shape, ops.range):
        return [node]
    return [piece for each in decompose(node) for piece in _without_sizes(each)]


def _computed(g, node, lanes, resize):
    bound = {v: Value(lanes[v].expected.shape, v.data_type, v.constant) for v in node.inputs}
    sized = {bound[value]: lanes[value] for value in node.inputs}
    try:
        pieces = without_empty_nodes(resized_nodes([node], bound, resize))
        reason = g.computed([each for piece in pieces for each in _without_sizes(piece)], sized)
    except webnn.ValidationError:
        reason = "invalid"
    if reason:
        raise LeftOut(reason)
    results = (bound[value] for value in node.outputs)
    return [sized.get(v) or g.given(np.empty(v.shape, v.dtype)) for v in results]


def _called(g, body, operands, sizes):
    lanes = dict(zip(body.input_values.values(), operands))
    for value, operand in lanes.items():  # a state's axis may have a name of its own
        sizes = dict(zip(map(name_of, value.shape), operand.expected.shape)) | sizes
    interpret(g, body.nodes, lanes, dict(sizes))
    return [lanes[value] for value in body.output_values.values()]


def _controlled(g, node, operands, resize):
    options = node.options
    sizes = dict(zip(options.names, map(resize, options.sizes)))
    if node.operator is ops.branch:
        body = options.then_body if operands[0].expected else options.else_body
        return _called(g, body, operands[1:], sizes)
    if node.operator is ops.scan:
        limit, goes_on = resize(options.trips), True
    else:
        limit, goes_on, operands = int(operands[0].expected), operands[1].expected, operands[2:]
    count, parts = options.carried, []
    states, captured = operands[:count], operands[count:]
    while goes_on and len(parts) < limit:
        number = g.given(np.array(len(parts), np.int64))
        results = _called(g, options.body, [number, *states, *captured], sizes)
        if node.operator is ops.loop:
            goes_on = results.pop(0).expected
        states = results[:count]
        parts.append(results[count:])
    if parts:
        return [*states, *map(_joined, zip(*parts))]
    nothing = [
        np.empty([0 if name_of(n) in node.found_names else resize(n) for n in v.shape], v.dtype)
        for v in node.outputs[count:]
    ]
    return [*states, *map(g.given, nothing)]


def _joined(parts):
    if len({part.expected.shape[1:] for part in parts}) > 1:
        raise LeftOut("invalid")
    if any(conditioning.has_ties(part) for part in parts):
        raise LeftOut("ill-conditioned")
    arrays = [np.concatenate(lane) for lane in zip(*(part.arrays for part in parts))]
    return Lanes(arrays, max(part.bound for part in parts))
