"""Rewrites that make a model cheaper and change no result beyond rounding."""

from collections.abc import Callable

from webnn._model import Model
from webnn._passes.constants import fold_constants
from webnn._passes.convolution import fold_into_convolutions
from webnn._passes.duplicates import merge_duplicates
from webnn._passes.movement import cancel_movement
from webnn._passes.patterns import recognise_patterns

# Every pass also drops the nodes that no output needs.
PASSES: tuple[Callable[[Model], Model], ...] = (
    fold_constants,
    cancel_movement,
    merge_duplicates,
    recognise_patterns,
    fold_into_convolutions,
)


def simplified(model: Model) -> Model:
    for rewrite in PASSES:
        model = rewrite(model)
    return model
