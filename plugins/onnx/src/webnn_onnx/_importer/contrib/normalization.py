"""Layer normalizations, with a residual sum or a lookup of embeddings before them."""

from collections.abc import Callable

import numpy as np

from webnn import Operand, ValidationError
from webnn.importing import Term
from webnn.importing import tensors as t
from webnn_onnx._importer.call import Call, Value
from webnn_onnx._importer.contrib.defining import INT, defines, plus
from webnn_onnx._importer.operators.normalization import rms_normalized
from webnn_onnx._importer.operators.quantization import dequantize

_EPSILON = 1e-12
_WORDS, _POSITIONS, _SEGMENTS, _GAMMA, _BETA, _MASK = range(2, 8)


@defines("SimplifiedLayerNormalization", "X scale", "", axis=-1, epsilon=1e-5, stash_type=1)
@defines("SimplifiedLayerNormalization", "X scale", axis=-1, epsilon=1e-5, stash_type=1)
def _(n: Call) -> tuple[Operand, ...]:
    b, x, y = n.b, n.operand(0), rms_normalized(n)
    if n.output_count == 1:
        return (y,)
    wide, rank = t.as_type(b, x, "float32"), len(x.shape)
    axes = range(t.axis_of(n["axis"], rank), rank)
    mean = b.reduce_mean(wide * wide, axes=axes, keep_dimensions=True)
    return y, b.reciprocal(b.sqrt(mean + n["epsilon"]))


def _normalized(n: Call, x: Operand, gamma: Operand, beta: Operand | None) -> Operand:
    axes = [len(x.shape) - 1]
    return n.b.layer_normalization(x, scale=gamma, bias=beta, axes=axes, epsilon=n["epsilon"])


@defines("SkipLayerNormalization", "input skip gamma beta? bias?", epsilon=_EPSILON)
def _(n: Call) -> tuple[Value, ...]:
    """The two outputs in the middle are statistics for training."""
    total = plus(n.operand(0), n.optional(4)) + n.operand(1)
    return _normalized(n, total, n.operand(2), n.optional(3)), None, None, total


@defines("SkipSimplifiedLayerNormalization", "input skip gamma bias?", epsilon=_EPSILON)
def _(n: Call) -> tuple[Value, ...]:
    total = plus(n.operand(0), n.optional(3)) + n.operand(1)
    return n.b.rms_normalization(total, n.operand(2), epsilon=n["epsilon"]), None, None, total


def rows_at(n: Call, table: int, indices: Operand) -> Operand:
    """Rows of an input. An index that is negative or too large is an error."""
    rows = n.operand(table)
    if len(rows.shape) != 2:
        raise ValidationError(f"input {table} has shape {list(rows.shape)}; expected a matrix")
    return n.b.gather(rows, n.b.check_indices(indices, sizes=rows.shape[:1], from_end=False))


def _embedded(
    n: Call, positions: Operand | None, as_floats: Callable[[int, Operand], Operand]
) -> tuple[Term, ...]:
    """`as_floats` gets the index of an input, and elements of it."""
    b, ids = n.b, n.operand(0)
    if len(ids.shape) != 2:
        raise ValidationError(f"input_ids has shape {list(ids.shape)}; expected [batch, tokens]")
    total = as_floats(_WORDS, rows_at(n, _WORDS, ids))
    if positions is None:
        rows = t.narrow(b, n.operand(_POSITIONS), 0, 0, ids.shape[1])
    else:
        rows = rows_at(n, _POSITIONS, positions)
    total = total + as_floats(_POSITIONS, rows)
    if n.has(1):
        total = total + as_floats(_SEGMENTS, rows_at(n, _SEGMENTS, n.operand(1)))
    gamma, beta = (as_floats(index, n.operand(index)) for index in (_GAMMA, _BETA))
    lengths: Term
    if n.has(_MASK):
        lengths = b.reduce_sum(b.cast(b.equal(n.operand(_MASK), 1), "int32"), axes=[1])
    else:
        lengths = t.expand(b, np.zeros((), np.int32), ids.shape[:1])
    return _normalized(n, total, gamma, beta), lengths, total


@defines(
    "EmbedLayerNormalization",
    "input_ids segment_ids? words positions segments? gamma beta mask? position_ids?",
    epsilon=_EPSILON,
    mask_index_type=INT,
)
def _(n: Call) -> tuple[Term, ...]:
    return _embedded(n, n.optional(8), lambda _, x: x)


@defines(
    "QEmbedLayerNormalization",
    "input_ids segment_ids? words positions segments? gamma beta mask? "
    "words_scale positions_scale segments_scale? gamma_scale beta_scale "
    "words_zero_point positions_zero_point segments_zero_point? gamma_zero_point beta_zero_point",
    epsilon=_EPSILON,
    mask_index_type=INT,
)
def _(n: Call) -> tuple[Term, ...]:
    def as_floats(index: int, x: Operand) -> Operand:
        return dequantize(n.b, x, n.tensor(index + 6), n.tensor(index + 11), 0)

    return _embedded(n, None, as_floats)
