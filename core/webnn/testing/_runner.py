"""Running cases on a backend, and telling its own passes from a fallback's."""

import warnings
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from webnn import _arguments as parse
from webnn._context import Context, create_context
from webnn._errors import Error, FallbackWarning
from webnn._model import Model
from webnn._placement import Placement
from webnn._types import MAX_ELEMENTS, MAX_OPERATIONS
from webnn.backend import Array, Backend
from webnn.testing._batch import merged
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


@dataclass(frozen=True)
class _Trial:
    """A case with its data made."""

    case: Case
    model: Model
    inputs: Mapping[str, Array]
    expected: Mapping[str, Array]

    def result(self, outcome: str, detail: str) -> Result:
        return Result(self.case.name, outcome, detail)

    def judge(
        self,
        arrays: tuple[Mapping[str, Array], Mapping[str, Array]],
        placement: Iterable[Placement],
        precision: str,
    ) -> Result:
        given, actual = arrays
        for name, array in self.inputs.items():
            if given[name].tobytes() != np.asarray(array).tobytes():
                return self.result("failed", f"input {name!r} was changed")
        for name, array in self.expected.items():
            if violation := self.case.tolerance.violation(actual[name], array, precision):
                return self.result("failed", f"{name} {violation}")
        worst = max(placement, key=lambda record: OUTCOMES.index(record.how))
        return self.result(worst.how, worst.reason)


def _in_one_graph(context: Context, trials: Sequence[_Trial]) -> list[Result]:
    """The passes are off, so that the device does all of the work."""
    alone = len(trials) == 1
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FallbackWarning)
        model = trials[0].model if alone else merged([trial.model for trial in trials])
        graph = context.compile(model, simplify=False)
    given = [{name: np.array(x) for name, x in trial.inputs.items()} for trial in trials]
    out = [{name: _spoiled(x) for name, x in trial.expected.items()} for trial in trials]

    def joined(parts: list[dict[str, Array]]) -> dict[str, Array]:
        numbered = {f"{n}:{name}": x for n, part in enumerate(parts) for name, x in part.items()}
        return parts[0] if alone else numbered

    with graph:
        context.compute(graph, joined(given), out=joined(out))
    precision = "fast" if context.device.precision == "float16" else context._options.precision
    return [
        trial.judge(arrays, (r for r in graph.placement if alone or r.label == str(n)), precision)
        for n, (trial, arrays) in enumerate(zip(trials, zip(given, out)))
    ]


def _run(context: Context, trials: Sequence[_Trial]) -> list[Result]:
    """A shared graph vouches for passes only. Whatever else happens in it is tried again alone."""
    company = f"only in one graph with {len(trials) - 1} other cases"
    try:
        together = _in_one_graph(context, trials)
    except Error as error:
        if len(trials) == 1:
            return [trials[0].result("failed", str(error))]
        half = len(trials) // 2
        results = _run(context, trials[:half]) + _run(context, trials[half:])
        if all(result.outcome != "failed" for result in results):
            results[0] = trials[0].result("failed", f"{error}, {company}")
        return results
    for index, (trial, result) in enumerate(zip(trials, together)):
        # A compiler that refuses one node sends its whole partition to the fallback.
        if len(trials) > 1 and result.outcome in ("fallback", "failed"):
            (together[index],) = _run(context, [trial])
            if result.outcome == "failed" != together[index].outcome:
                together[index] = trial.result("failed", f"{result.detail}, {company}")
    return together


def _run_batch(context: Context, cases: Sequence[Case]) -> list[Result]:
    made: list[_Trial | Result] = []
    for case in cases:
        try:
            made.append(_Trial(case, *case.make()))
        except Error as error:
            made.append(Result(case.name, "failed", str(error)))
    trials = [each for each in made if isinstance(each, _Trial)]
    results = iter(_run(context, trials) if trials else ())
    return [each if isinstance(each, Result) else next(results) for each in made]


def run_case(context: Context, case: Case) -> Result:
    """Run one case with the passes off, so that the device does all of its work."""
    return _run_batch(context, [case])[0]


def _sampled(cases: Sequence[Case], count: int) -> list[Case]:
    """Always the same ones, and as many from each operator or file as from any other."""
    shuffled = sorted(range(len(cases)), key=lambda i: zlib.crc32(ascii(cases[i].name).encode()))
    taken, turn = Counter[str](), {}
    for index in shuffled:
        group = cases[index].name.partition(":")[0]
        turn[index] = taken[group]
        taken[group] += 1
    return [cases[index] for index in sorted(sorted(turn, key=turn.__getitem__)[:count])]


def run_cases(
    backend: str | Backend | None,
    cases: Iterable[Case],
    *,
    sample: int | None = None,
    batch: int = 1,
    **options: Any,
) -> Report:
    """Run cases on a backend. `options` are those of `create_context`.

    `sample` runs only so many, always the same. `batch` puts so many in one graph, for a device
    that is slow to compile.
    """
    chosen, batch = list(cases), parse.integer("batch", batch, 1, MAX_OPERATIONS)
    if sample is not None:
        chosen = _sampled(chosen, parse.integer("sample", sample, 1, MAX_ELEMENTS))
    options.setdefault("cache", False)
    with create_context(backend=backend, **options) as context:
        batches = (chosen[start : start + batch] for start in range(0, len(chosen), batch))
        results = (result for each in batches for result in _run_batch(context, each))
        return Report(context.device.id, tuple(results))
