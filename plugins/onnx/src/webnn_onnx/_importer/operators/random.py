"""Random numbers. They are drawn anew in each run, and so never known during import."""

from collections.abc import Sequence

import numpy as np

from webnn import Operand, ValidationError
from webnn.backend import FLOATS
from webnn.importing import DType, Term, formulas
from webnn.importing import tensors as t
from webnn_onnx._importer.call import Call, converts
from webnn_onnx._importer.file import numpy_type


def _drawn(
    n: Call, shape: Sequence[int], distribution: str = "uniform", data_type: str = "float32"
) -> Operand:
    seed = n.get("seed")
    if seed is not None:
        bits = int(np.float32(seed).view(np.uint32)) if isinstance(seed, float) else seed % 2**32
        # The copies of a node in an unrolled loop must not draw the same numbers.
        seed = int(np.random.SeedSequence([bits, n.memory.draws[bits]]).generate_state(1)[0])
        n.memory.draws[bits] += 1
    return n.b.random(shape=shape, data_type=data_type, distribution=distribution, seed=seed)


def _result_type(n: Call) -> DType:
    return numpy_type(n["dtype"]) if "dtype" in n.attributes else n.b.dtype(n.tensor(0))


@converts("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", folds=False)
def _(n: Call) -> Term:
    shape, dtype = n.tensor(0).shape if n.has(0) else n["shape"], _result_type(n)
    if dtype.kind in "biu":
        raise ValidationError(f"its data type is {dtype}; expected floats")
    data_type = dtype.name if dtype.name in FLOATS else "float32"
    if "Normal" in n.op_type:
        x, scale, offset = _drawn(n, shape, "normal", data_type), n["scale"], n["mean"]
    else:
        x, scale, offset = _drawn(n, shape, "uniform", data_type), n["high"] - n["low"], n["low"]
    if (scale, offset) != (1, 0):
        x = n.b.linear(x, alpha=scale, beta=offset)
    return t.convert(n.b, x, dtype)


@converts("Bernoulli", folds=False)
def _(n: Call) -> Term:
    b, chances = n.b, t.as_type(n.b, n.operand(0), "float32")
    return t.convert(b, b.lesser(_drawn(n, chances.shape), chances), _result_type(n))


@converts("Multinomial", folds=False)
def _(n: Call) -> Term:
    b, logits = n.b, t.as_type(n.b, n.operand(0), "float32")
    draws = _drawn(n, [logits.shape[0], n["sample_size"], 1])
    return t.convert(b, formulas.multinomial(b, logits, draws), _result_type(n))


@converts("Dropout", folds=False)
def _(n: Call) -> tuple[Term, ...]:
    b, x = n.b, n.tensor(0)
    ratio = n.tensor(1) if n.has(1) else np.array(0.5, np.float32)
    trains = n.tensor(2) if n.has(2) else np.array(False)
    if any(isinstance(each, np.ndarray) and not each.item() for each in (ratio, trains)):
        kept = np.ones((), np.bool_ if n.version >= 10 else b.dtype(x))
        return (x, t.expand(b, kept, x.shape)) if n.output_count > 1 else (x,)
    if isinstance(ratio, np.ndarray) and not 0 <= ratio.item() < 1:
        raise ValidationError(f"its ratio is {ratio.item()}; expected at least 0 and less than 1")
    given = t.as_type(b, t.reshape(b, b.operand(ratio), []), "float32")
    share = b.where(t.reshape(b, b.operand(trains), []), given, 0)
    mask, y = b.greater_or_equal(_drawn(n, x.shape), share), b.operand(x)
    return y * b.cast(b.cast(mask, "float32") / (1 - share), y.data_type), mask
