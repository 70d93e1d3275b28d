"""Recognise attention: softmax(query @ transpose(key) * scale + mask) @ value, of rank 2 to 4.

- Constant factors on the query, the key and the scores make up the scale.
- The scores may have one mask, or two of which one is a constant causal mask.
- The softmax is over the last axis, and may be computed in float32 for float16.
- where(is_nan(weights), 0, weights) after it is how exporters give zeros for a row that sees no
  key, and becomes `masked_rows="zero"`. Unlike that guard, the operator does not also hide a NaN
  that comes from the query or the key. Without the guard such rows stay NaN.
- Key and value heads that are repeated by `expand` become grouped heads, also in an attention
  that an importer emitted.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from webnn import ops
from webnn._model import Node, Value
from webnn._passes.attention_masks import Band, band_of, mask_of
from webnn._passes.matching import either_way, scalar
from webnn._passes.movement import reshaped, transposed
from webnn._passes.recognition import Recognizer
from webnn._passes.rewriter import Rewriter
from webnn._system.properties import cached_property
from webnn._types import FLOATS

_MOST_MASKS = 2


class _Scores(NamedTuple):
    product: Node
    scale: float
    masks: tuple[Value, ...] = ()


def _uncast(graph: Rewriter, value: Value) -> Value:
    cast = graph.sole_producer(value, ops.cast)
    return cast.inputs[0] if cast and cast.inputs[0].data_type in FLOATS else value


def _softmax(graph: Rewriter, weights: Value) -> tuple[Node | None, str]:
    """The softmax that gives `weights`, and what they are in a row that sees no key."""
    weights = _uncast(graph, weights)
    guard = graph.sole_producer(weights, ops.where)
    if guard is None:
        return graph.sole_producer(weights, ops.softmax), "NaN"
    condition, filler, shares = guard.inputs
    test = graph.sole_producer(condition, ops.is_nan)
    is_guard = test and test.inputs[0] is shares and scalar(filler) == 0
    if is_guard and graph.uses(shares) == 2 and shares.shape == weights.shape:
        return graph.producer(shares, ops.softmax), "zero"
    return None, "zero"


def _unscaled(graph: Rewriter, value: Value) -> tuple[Value, float]:
    """x and the constant factor that makes `value` of it."""
    node = graph.sole_producer(value, ops.mul, ops.div)
    for x, constant in either_way(node):
        number = scalar(constant)
        if node and number and math.isfinite(number) and x.shape == value.shape:
            if node.operator is ops.mul:
                return x, number
            if x is node.inputs[0]:
                return x, 1 / number
    return value, 1.0


def _scores(graph: Rewriter, value: Value, most_masks: int) -> _Scores | None:
    unscaled, scale = _unscaled(graph, value)
    if product := graph.sole_producer(_uncast(graph, unscaled), ops.matmul):
        return _Scores(product, scale)
    node = graph.sole_producer(value, ops.add, ops.where)
    if node is None or not most_masks:
        return None
    for unmasked in node.inputs[-2:]:
        inner = _scores(graph, unmasked, most_masks - 1) if unmasked.shape == value.shape else None
        if inner and (mask := mask_of(graph, node, unmasked)):
            return inner._replace(masks=(*inner.masks, mask))
    return None


def _untransposed(graph: Rewriter, columns: Value, label: str) -> Value:
    """`columns` with its last two axes swapped."""
    *outer, features, keys = columns.shape
    # One exporter merges the outer axes, transposes, and parts them again.
    parting = graph.producer(columns, ops.reshape)
    swap = parting and graph.producer(parting.inputs[0], ops.transpose)
    if swap and swap.options.permutation == (0, 2, 1) and swap.output.shape[1:] == (features, keys):
        return reshaped(graph, swap.inputs[0], (*outer, keys, features), label)
    last = columns.rank - 1
    return transposed(graph, columns, (*range(last - 1), last, last - 1), label)


def _unrepeated(graph: Rewriter, x: Value, label: str) -> Value:
    """The distinct heads of a key or a value in which runs of neighbouring heads are copies."""
    merging = graph.producer(x, ops.reshape)
    copies = merging and graph.producer(merging.inputs[0], ops.expand)
    if not copies or copies.output.rank != 5:
        return x
    batch, _, *inner = x.shape
    heads, repeats = copies.output.shape[1:3]
    if copies.output.shape != (batch, heads, repeats, *inner):
        return x
    if copies.inputs[0].shape != (batch, heads, 1, *inner):
        return x
    return reshaped(graph, copies.inputs[0], (batch, heads, *inner), label)


def _grouped(graph: Rewriter, key: Value, value: Value, label: str) -> tuple[Value, Value] | None:
    """Their distinct heads, if both repeat them alike."""
    fewer_keys, fewer_values = (_unrepeated(graph, x, label) for x in (key, value))
    is_alike = key.shape[:3] == value.shape[:3] and fewer_keys.shape[:3] == fewer_values.shape[:3]
    return (fewer_keys, fewer_values) if is_alike and fewer_keys is not key else None


def _have_same_batch(query: Value, key: Value, value: Value) -> bool:
    """A `matmul` broadcasts any outer axis, and the operator only a single head of keys."""
    batch, heads = query.shape[:2]
    return key.shape[:2] == value.shape[:2] and key.shape[:2] in ((batch, heads), (batch, 1))


class Attention(Recognizer):
    operators = (ops.attention,)

    @cached_property
    def _band_of(self) -> Callable[[Value], Band | None]:
        return cache(band_of)  # every layer has the same mask

    def replacement(self, node: Node) -> Value | None:
        if node.operator is ops.attention:
            return self._with_grouped_heads(node)
        if node.operator is ops.matmul and node.output.rank <= 4:
            return self._ending_in(node)
        return None

    def _with_grouped_heads(self, node: Node) -> Value | None:
        query, key, value = node.inputs[:3]
        fewer = _grouped(self.graph, key, value, node.label)
        if fewer is None:
            return None
        return self.emit_if_kept(
            ops.attention, query, *fewer, *node.operands[3:], label=node.label, **node.options
        )

    def _ending_in(self, node: Node) -> Value | None:
        graph, label = self.graph, node.label
        weights, value = node.inputs
        softmax, masked_rows = _softmax(graph, weights)
        if softmax is None or softmax.options.axis != softmax.output.rank - 1:
            return None
        scores = _scores(graph, _uncast(graph, softmax.inputs[0]), _MOST_MASKS)
        if scores is None or (masking := self._masking(scores)) is None:
            return None

        query, query_scale = _unscaled(graph, scores.product.inputs[0])
        columns, columns_scale = _unscaled(graph, scores.product.inputs[1])
        key, key_scale = _unscaled(graph, _untransposed(graph, columns, label))
        query, key, value = (
            reshaped(graph, x, (1,) * (4 - x.rank) + x.shape, label) for x in (query, key, value)
        )
        if not _have_same_batch(query, key, value):
            return None
        key, value = _grouped(graph, key, value, label) or (key, value)

        mask, options = masking
        options["scale"] = scores.scale * query_scale * columns_scale * key_scale
        operands = query, key, value, mask, None
        result = self.emit_if_kept(
            ops.attention, *operands, label=label, masked_rows=masked_rows, **options
        )
        return result and reshaped(graph, result, node.output.shape, label)

    def _masking(self, scores: _Scores) -> tuple[Value | None, dict[str, Any]] | None:
        """The operator's mask and options, if it can express all of the masks."""
        options: dict[str, Any] = {"offset": 0}
        others = []
        for mask in scores.masks:
            is_whole = mask.shape[-2:] == scores.product.output.shape[-2:]
            band = self._band_of(mask) if is_whole and "causal" not in options else None
            # A second mask could bring the visible keys down to a finite filler.
            if band and (band.is_exact or len(scores.masks) == 1):
                options = {"causal": band.causal, "offset": band.offset, "window": band.window}
            else:
                others.append(mask)
        return None if len(others) > 1 else (others[0] if others else None, options)
