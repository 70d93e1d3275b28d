"""The three operators for ensembles of trees."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from webnn import Operand, ValidationError
from webnn.backend import Array
from webnn.importing import Term
from webnn.importing import tensors as t
from webnn_onnx._importer.call import Call, Value
from webnn_onnx._importer.ml import common as ml
from webnn_onnx._importer.ml.forest import MODES, Forest, Splits, Votes, require_range

_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")  # in the standard's order
_LEAF = -1
_MODE_NUMBERS = {f"BRANCH_{x}": number for number, x in enumerate(MODES[:-1])} | {"LEAF": _LEAF}


def _rows(n: Call) -> Operand:
    """float64 stays what it is, since rounding could send a row the other way."""
    return ml.as_rows(n.b, n.operand(0) if n.b.dtype(n.tensor(0)) == np.float64 else ml.floats(n))


def _integers(n: Call, attribute: str, count: int = -1) -> Array:
    return ml.table(n, attribute, count, dtype=np.int64)


def _reals(n: Call, attribute: str, count: int = -1) -> Array:
    name = f"{attribute}_as_tensor" if f"{attribute}_as_tensor" in n.attributes else attribute
    if count == -1 and name not in n.attributes:
        return np.zeros(0)
    return ml.table(n, name, count, dtype=np.float64)


def _nan_is_true(n: Call, count: int) -> Array:
    name = "nodes_missing_value_tracks_true"
    return _integers(n, name, count) != 0 if n.get(name) else np.zeros(count, bool)


def _listed_forest(n: Call, prefix: str, targets: int) -> Forest:
    """The older operators name a node by its tree and its id, and list leaves among the nodes."""
    if unknown := set(n["nodes_modes"]) - _MODE_NUMBERS.keys():
        raise ValidationError(f"a node's mode is {min(unknown)!r}; expected {list(_MODE_NUMBERS)}")
    modes = np.array([_MODE_NUMBERS[mode] for mode in n["nodes_modes"]], np.int64)
    count, is_split = len(modes), modes != _LEAF
    trees, ids = (_integers(n, f"nodes_{name}ids", count) for name in ("tree", "node"))
    numbers = np.where(is_split, is_split.cumsum() - 1, -(~is_split).cumsum())
    by_name = dict(zip(zip(trees.tolist(), ids.tolist()), numbers.tolist()))
    if len(by_name) < count:
        raise ValidationError("two nodes of a tree have the same id")

    def find(trees: Array, ids: Array) -> Array:
        try:
            return np.array([by_name[name] for name in zip(trees.tolist(), ids.tolist())], np.int64)
        except KeyError as error:
            raise ValidationError("tree {} has no node {}".format(*error.args[0])) from None

    if_true, if_false = (
        find(trees[is_split], _integers(n, f"nodes_{side}nodeids", count)[is_split])
        for side in ("true", "false")
    )
    splits = Splits(
        _integers(n, "nodes_featureids", count)[is_split],
        _reals(n, "nodes_values", count)[is_split],
        modes[is_split],
        if_true,
        if_false,
        _nan_is_true(n, count)[is_split],
    )
    ids = _integers(n, f"{prefix}_ids")
    voters = find(*(_integers(n, f"{prefix}_{name}ids", len(ids)) for name in ("tree", "node")))
    weights, is_leaf = _reals(n, f"{prefix}_weights", len(ids)), voters < 0
    votes = Votes(~voters[is_leaf], ids[is_leaf], weights[is_leaf], count - len(if_true))
    roots = numbers[np.sort(np.unique(trees, return_index=True)[1])]
    return Forest.of(n.b, roots, splits, votes, targets)


def _aggregated(n: Call, forest: Forest, aggregate: str, trees: int) -> Operand:
    if aggregate == "AVERAGE":
        return forest.scores(n.b, _rows(n)) / trees
    return forest.scores(n.b, _rows(n), aggregate.lower())


def _plus(n: Call, scores: Operand, base: Array) -> Operand:
    if not base.any():
        return scores
    return scores + n.b.constant(base.astype(n.b.dtype(scores)), "float32")


def _single(n: Call, scores: Operand) -> Operand:
    return n.b.operand(t.convert(n.b, scores, ml.FLOAT32))


@ml.converts_ml("TreeEnsembleRegressor")
def _(n: Call) -> Operand:
    forest, base = _listed_forest(n, "target", n["n_targets"]), _reals(n, "base_values")
    aggregate, trees = n.word("aggregate_function", *_AGGREGATES), len(set(n["nodes_treeids"]))
    if len(base) not in (0, forest.targets):
        raise ValidationError(f"it has {len(base)} base values for {forest.targets} targets")
    scores = _plus(n, _aggregated(n, forest, aggregate, trees), base)
    if len(base) > 1 and (found := forest.has_scores(n.b, _rows(n))) is not None:
        scores = n.b.where(found, scores, 0)  # ONNX Runtime adds no base value to no weight
    return ml.transformed(n.b, _single(n, scores), ml.transform_of(n))


def _of_two_classes(n: Call, classes: Sequence[Any], base: Array) -> tuple[Value, Operand]:
    """Exporters give weights to one class only, and mean them as the score of the second."""
    b, transform, voted = n.b, ml.transform_of(n), set(n["class_ids"])
    are_probabilities = len(voted) == 1 and _reals(n, "class_weights").min() >= 0
    base = np.pad(base, (0, 1 - min(len(base), 1)))
    if 1 in voted:
        scores = _listed_forest(n, "class", 2).scores(b, _rows(n))
        if len(base) == 2:
            scores = _plus(n, t.narrow(b, scores, 1, 0, 1), base[1:])
            scores = ml.with_opposite(b, scores, 0)
        else:
            scores = _plus(n, scores, np.append(base, 0))
        score = t.narrow(b, scores, 1, 1, 1)
        if 0 not in voted:
            scores = b.pad(score, [0, 1], [0, 0])
        results = ml.transformed(b, _single(n, scores), transform)
        if 0 in voted:  # the top class, where ONNX Runtime looks only at the sign of the second
            return ml.labels(b, b.arg_max(scores, 1), classes), results
    else:
        score = _plus(n, _listed_forest(n, "class", 1).scores(b, _rows(n)), base[:1])
        if len(base) == 2:
            results = ml.transformed(b, b.pad(_single(n, score), [0, 0], [0, 1]), transform)
        else:
            results = ml.of_both_classes(b, _single(n, score), transform, float(are_probabilities))
    return ml.labels(b, ml.is_above(b, score, 0.5 * are_probabilities), classes), results


@ml.converts_ml("TreeEnsembleClassifier")
def _(n: Call) -> tuple[Value, Operand]:
    b, classes, base = n.b, ml.classes_of(n), _reals(n, "base_values")
    if len(base) > len(classes) or len(classes) < 2:
        raise ValidationError(f"it has {len(classes)} classes and {len(base)} base values")
    if len(classes) == 2:
        return _of_two_classes(n, classes, base)
    forest, x = _listed_forest(n, "class", len(classes)), _rows(n)
    ranked = scores = _plus(n, forest.scores(b, x), np.pad(base, (0, len(classes) - len(base))))
    # A class with neither a weight nor a base value cannot win, not even against negative scores.
    may_lose_to_zero = len(base) or (forest.votes.weights <= 0).any()
    if (
        len(base) < len(classes)
        and may_lose_to_zero
        and (found := forest.has_scores(b, x)) is not None
    ):
        has_base = b.constant((np.arange(len(classes)) < len(base)).view(np.uint8))
        ranked = b.where(b.logical_or(found, has_base), scores, -math.inf)
    results = ml.transformed(b, _single(n, scores), ml.transform_of(n))
    return ml.labels(b, b.arg_max(ranked, 1), classes), results


def _word(n: Call, attribute: str, words: Sequence[str]) -> str:
    require_range(attribute, np.array([n[attribute]]), 0, len(words))
    return words[int(n[attribute])]


@ml.converts_ml("TreeEnsemble")
def _(n: Call) -> Term:
    modes, targets = _integers(n, "nodes_modes"), _integers(n, "leaf_targetids")
    count, roots = len(modes), _integers(n, "tree_roots")
    require_range("root", roots, 0, count)

    def children(side: str) -> Array:
        ids = _integers(n, f"nodes_{side}nodeids", count)
        is_leaf = _integers(n, f"nodes_{side}leafs", count) != 0
        require_range("leaf", ids[is_leaf], 0, len(targets))
        require_range("node", ids[~is_leaf], 0, count)
        return np.where(is_leaf, ~ids, ids)

    values = _reals(n, "membership_values")  # each set ends with a NaN
    sets = [part[:-1] for part in np.split(values, np.flatnonzero(np.isnan(values)) + 1)[:-1]]
    if len(sets) != (needed := np.sum(modes == MODES.index("MEMBER"))):
        raise ValidationError(f"membership_values has {len(sets)} sets; expected {needed}")
    splits = Splits(
        _integers(n, "nodes_featureids", count),
        _reals(n, "nodes_splits", count),
        modes,
        children("true"),
        children("false"),
        _nan_is_true(n, count),
        sets,
    )
    weights = _reals(n, "leaf_weights", len(targets))
    votes = Votes(np.arange(len(targets)), targets, weights, len(targets))
    forest = Forest.of(n.b, roots, splits, votes, n["n_targets"])
    scores = _aggregated(n, forest, _word(n, "aggregate_function", _AGGREGATES), len(roots))
    results = ml.transformed(n.b, scores, _word(n, "post_transform", ml.TRANSFORMS))
    return t.convert(n.b, results, n.b.dtype(n.tensor(0)))
