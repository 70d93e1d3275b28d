"""Random numbers. They have LiteRT's distributions, but not its series."""

from collections.abc import Sequence

from webnn import Operand
from webnn.importing import formulas
from webnn.importing import tensors as t
from webnn_tflite._call import Call, converts


def _drawn(n: Call, shape: Sequence[int], distribution: str) -> Operand:
    """Two seeds of 0 ask for a new series each time."""
    seed = (n["Seed"] * 0x9E3779B97F4A7C15 + n["Seed2"]) % 2**64
    return n.b.random(shape=shape, distribution=distribution, seed=seed or None)


@converts("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", folds=False)
def _(n: Call) -> Operand:
    return _drawn(n, n.sizes(0), "uniform" if n.name == "RANDOM_UNIFORM" else "normal")


@converts("MULTINOMIAL", folds=False)
def _(n: Call) -> Operand:
    b, logits, (samples,) = n.b, n.operand(0), n.sizes(1)
    draws = _drawn(n, [logits.shape[0], samples, 1], "uniform")
    return t.as_type(b, formulas.multinomial(b, logits, draws), n.output_type.name)
