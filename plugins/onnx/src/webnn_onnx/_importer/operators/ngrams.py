"""Counting n-grams of integers."""

import numpy as np

from webnn import NotSupportedError, Operand, ValidationError
from webnn.backend import Array
from webnn.importing import Emitter
from webnn.importing import tensors as t
from webnn_onnx._importer.call import Call, converts


def _occurrences(b: Emitter, x: Operand, grams: Array, distance: int) -> Operand:
    """[row, gram]: how often the items of each gram follow each other at that distance."""
    reach, length = (grams.shape[1] - 1) * distance, x.shape[1]
    padded = b.reshape(t.pad_axis(b, x, 1, 0, reach), [x.shape[0], length + reach, 1])
    found = b.lesser(t.counting(b, [length, 1], "int32") + reach, length)
    for number, items in enumerate(grams.T):
        read = t.narrow(b, padded, 1, number * distance, length)
        found = b.logical_and(found, b.equal(read, b.constant(items)))
    return b.reduce_sum(b.cast(found, "float32"), axes=[1])


@converts("TfIdfVectorizer", folds=False)
def _(n: Call) -> Operand:
    if "pool_int64s" not in n.attributes:
        raise NotSupportedError("WebNN has no strings")
    b, x = n.b, t.as_type(n.b, n.operand(0), "int64")
    mode, places = n.word("mode", "TF", "IDF", "TFIDF"), np.array(n["ngram_indexes"], np.int64)
    pools = np.split(np.array(n["pool_int64s"], np.int64), n["ngram_counts"][1:])
    sizes = [len(pool) / length for length, pool in enumerate(pools, 1)]
    if any(size % 1 for size in sizes) or sum(sizes) != len(places) or min(places, default=-1) < 0:
        raise ValidationError("its pool, ngram_counts and ngram_indexes do not fit each other")
    if len(np.unique(places)) < len(places):
        raise NotSupportedError("ngram_indexes gives one place to several n-grams")
    rows = x if len(x.shape) == 2 else b.reshape(x, [1, t.size_of(x)])
    counts = []
    for length, pool in enumerate(pools, 1):
        if not pool.size:
            continue
        grams = pool.reshape(-1, length)
        total = b.expand(b.constant(0.0), [rows.shape[0], len(grams)])
        if n["min_gram_length"] <= length <= n["max_gram_length"]:
            for skip in range(n["max_skip_count"] + 1 if length > 1 else 1):
                total += _occurrences(b, rows, grams, skip + 1)
        counts.append(total)
    y = t.concat(b, counts, 1)
    y = b.min(y, 1) if mode == "IDF" else y
    if mode != "TF" and n.get("weights"):
        y *= b.constant(np.array(n["weights"], np.float32))
    b.reserve(places.max() + 1)
    sources = np.full(places.max() + 1, len(places))  # an appended zero
    sources[places] = np.arange(len(places))
    y = t.take(b, t.pad_axis(b, y, 1, 0, 1), sources, 1)
    return t.reshape(b, y, [*x.shape[:-1], len(sources)])
