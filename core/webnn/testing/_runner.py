"""Running cases on a backend, and telling its own passes from a fallback's."""

import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from webnn._context import Context, create_context
from webnn._errors import Error, FallbackWarning
from webnn.backend import Array, Backend
from webnn.testing._case import Case

OUTCOMES = ("native", "decomposed", "fallback", "failed")


@dataclass(frozen=True)
class Result:
    """`outcome` is "native", "decomposed", "fallback" or "failed", and `detail` says why."""

    name: str
    outcome: str
    detail: str = ""


@dataclass(frozen=True)
class Report:
    device: str
    results: tuple[Result, ...]

    @property
    def counts(self) -> dict[str, int]:
        """The number of cases with each outcome."""
        found = Counter(result.outcome for result in self.results)
        return {outcome: found[outcome] for outcome in OUTCOMES}

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if result.outcome == "failed"]

    @property
    def share_without_fallback(self) -> float:
        """The part of the cases, from 0 to 1, that would pass with `fallback=False`."""
        return (self.counts["native"] + self.counts["decomposed"]) / max(len(self.results), 1)

    def __str__(self) -> str:
        counts = ", ".join(f"{count} {outcome}" for outcome, count in self.counts.items())
        lines = [f"FAILED {result.name}: {result.detail}" for result in self.failures]
        share = f"{self.share_without_fallback:.1%} without fallback"
        return "\n".join([*lines, f"{self.device}: {len(self.results)} cases: {counts} ({share})"])


def _spoiled(expected: Array) -> Array:
    """Every bit wrong. Fresh memory often still holds the oracle's answer."""
    wrong: Array = ~np.ravel(expected).view(np.uint8)
    return wrong.view(expected.dtype).reshape(expected.shape)


def run_case(context: Context, case: Case) -> Result:
    """Run one case with the passes off, so that the device does all of its work."""
    try:
        model, inputs, expected = case.make()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FallbackWarning)
            graph = context.compile(model, simplify=False)
        given = {name: np.array(array) for name, array in inputs.items()}
        with graph:
            out = {name: _spoiled(array) for name, array in expected.items()}
            actual = context.compute(graph, given, out=out)
    except Error as error:
        return Result(case.name, "failed", str(error))
    for name, array in inputs.items():
        if given[name].tobytes() != np.asarray(array).tobytes():
            return Result(case.name, "failed", f"input {name!r} was changed")
    precision = "fast" if context.device.precision == "float16" else context._options.precision
    for name, array in expected.items():
        if violation := case.tolerance.violation(actual[name], array, precision):
            return Result(case.name, "failed", f"{name} {violation}")
    worst = max(graph.placement, key=lambda record: OUTCOMES.index(record.how))
    return Result(case.name, worst.how, worst.reason)


def run_cases(backend: str | Backend | None, cases: Iterable[Case], **options: Any) -> Report:
    """Run cases on a backend. `options` are those of `create_context`."""
    options.setdefault("cache", False)
    with create_context(backend=backend, **options) as context:
        return Report(context.device.id, tuple(run_case(context, case) for case in cases))
