"""A test case: a model, its inputs and what must come out."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from webnn._model import Model
from webnn._system.errors import ValidationError
from webnn._tools.accuracy import absolute_error, differing, error_bound, relative_error, ulp_error
from webnn._types import Array

Call = tuple[Mapping[str, Array], Mapping[str, Array]]

_METRICS = {"ULP": ulp_error, "ATOL": absolute_error, "relative": relative_error}


def _worst_position(actual: Array, expected: Array, metric: str) -> tuple[int, ...]:
    with np.errstate(all="ignore"):
        distances = np.abs(actual.astype(np.float64) - expected.astype(np.float64))
        if metric == "ULP" and expected.dtype.kind == "f":
            distances = distances / np.spacing(np.abs(expected))
    distances = np.where(differing(actual, expected), distances, -1)  # NaN counts as the largest
    return tuple(map(int, np.unravel_index(distances.argmax(), expected.shape)))


@dataclass(frozen=True)
class Tolerance:
    """How far a result may be from the expected one.

    `metric` is "ULP", "ATOL" or "relative". Without a `value`, `error_bound` applies.
    """

    metric: str = "relative"
    value: float | None = None

    def __post_init__(self) -> None:
        if self.metric not in _METRICS:
            raise ValidationError(f"metric {self.metric!r} is not one of {', '.join(_METRICS)}")

    def violation(self, actual: Array, expected: Array, precision: str = "default") -> str | None:
        """None if `actual` is close enough, or else how it differs."""
        if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            return (
                f"is {actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
            )
        allowed = error_bound(expected.dtype.name, precision) if self.value is None else self.value
        error = _METRICS[self.metric](actual, expected) if expected.size else 0
        if error <= allowed:
            return None
        at = _worst_position(actual, expected, self.metric)
        values = f"it has {actual[at]!s} for {expected[at]!s} at {list(at)}"
        return f"is off by {error:g} ({self.metric}), over {allowed:g}: {values}"


@dataclass(frozen=True)
class Case:
    """A model to test, under a `name`, with the `tolerance` for its results.

    `make()` gives the model, its inputs and its expected outputs, which may be large. For a model
    with free dimensions, `later_calls(model)` gives more pairs of inputs and expected outputs,
    which are run on the same compiled graph.
    """

    name: str
    make: Callable[[], tuple[Model, Mapping[str, Array], Mapping[str, Array]]]
    tolerance: Tolerance = Tolerance()  # it is frozen
    later_calls: Callable[[Model], Iterable[Call]] | None = None
