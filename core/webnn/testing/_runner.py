"""Running cases on a backend, and telling its own passes from a fallback's."""

import warnings
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from webnn._builder.samples import data_operand
from webnn._model import Model
from webnn._placement import Placement, is_fallback
from webnn._runtime.context import Context, create_context
from webnn._system.errors import Error, FallbackWarning
from webnn._tools.accuracy import precision_of
from webnn._tools.measuring import compile_quietly, copies
from webnn._tools.merging import merged, numbered
from webnn._types import MAX_ELEMENTS
from webnn._types import arguments as parse
from webnn.backend import Array, Backend
from webnn.testing._case import Case
from webnn.testing._report import OUTCOMES, Excuses, Report, Result
from webnn.testing._script import script


def spoiled(expected: Mapping[str, Array]) -> dict[str, Array]:
    """Every bit wrong. Fresh memory often still holds the oracle's answer."""
    return {
        name: (~np.ravel(x).view(np.uint8)).view(x.dtype).reshape(x.shape)
        for name, x in expected.items()
    }


@dataclass(frozen=True)
class Trial:
    """A case with its data made, for one context."""

    context: Context
    case: Case
    model: Model
    inputs: Mapping[str, Array]
    expected: Mapping[str, Array]

    def result(self, outcome: str, detail: str) -> Result:
        first, *others = self.model.nodes
        operator = "" if others else first.operator.name
        data = data_operand(first) if first.inputs else first.output
        result = Result(self.case.name, outcome, detail, operator, data.data_type)
        return replace(result, script=self.script()) if outcome == "failed" else result

    def script(self) -> str:
        return script(self.context, self.case, self.model, self.inputs, self.expected)

    def changed_input(self, given: Mapping[str, Array]) -> str | None:
        for name, array in self.inputs.items():
            if given[name].tobytes() != np.asarray(array).tobytes():
                return f"input {name!r} was changed"
        return None

    def wrong_output(self, actual: Mapping[str, Array]) -> str | None:
        precision = precision_of(self.context.device, self.context._options.precision)
        for name, array in self.expected.items():
            if violation := self.case.tolerance.violation(actual[name], array, precision):
                untouched = actual[name].tobytes() == spoiled({name: array})[name].tobytes()
                return f"{name} {violation}" + (", and was never written" if untouched else "")
        return None

    def pieces(self) -> str:
        """What the device ran, where that is not the case's own operators."""
        target = self.context._require_alive()
        nodes = [node for node in self.model.nodes if not node.is_for_host]
        ran = {piece.operator.name for node in nodes for piece in target.offer(node)[0] or ()}
        whole = ran <= {node.operator.name for node in nodes}
        return "" if whole else f" (decomposed into {', '.join(sorted(ran))})"

    def passed(self, placement: Iterable[Placement]) -> Result:
        target = self.context._require_alive()

        def outcome(record: Placement) -> str:
            if is_fallback(record, target):
                return "fallback"
            return "decomposed" if record.how == "decomposed" else "native"

        worst = max(placement, key=lambda record: OUTCOMES.index(outcome(record)))
        return self.result(outcome(worst), worst.reason)


def _in_one_graph(trials: Sequence[Trial]) -> list[Result]:
    """The passes are off, so that the device does all of the work."""
    context, alone = trials[0].context, len(trials) == 1
    model = trials[0].model if alone else merged([trial.model for trial in trials])
    given = [copies(trial.inputs) for trial in trials]
    actual = [spoiled(trial.expected) for trial in trials]
    with compile_quietly(context, model, simplify=False) as graph:
        inputs, out = (parts[0] if alone else numbered(parts) for parts in (given, actual))
        context.compute(graph, inputs, out=out)
    return [
        trial.result("failed", fault + trial.pieces())
        if (fault := trial.changed_input(given[n]) or trial.wrong_output(actual[n]))
        else trial.passed(record for record in graph.placement if alone or record.label == str(n))
        for n, trial in enumerate(trials)
    ]


def _at_each_size(first: Trial) -> Result:
    """A device may compile at a call, so what it says is known only afterwards."""
    context, trial, later = first.context, first, first.case.later_calls
    calls = [(first.inputs, first.expected), *(later(first.model) if later else ())]
    placement: list[Placement] = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FallbackWarning)
        try:
            with context.compile(first.model, simplify=False) as graph:
                for inputs, expected in calls:
                    trial = replace(first, inputs=inputs, expected=expected)
                    given, actual = copies(inputs), spoiled(expected)
                    context.compute(graph, given, out=actual)
                    if fault := trial.changed_input(given) or trial.wrong_output(actual):
                        break
                    placement += graph.placement
                else:
                    return first.passed(placement)
        except Error as error:
            fault = str(error)
    shapes = ", ".join(f"{name} {list(np.shape(x))}" for name, x in trial.inputs.items())
    return trial.result("failed", f"{fault} (with {shapes})")


def _failed_in_company(trials: Sequence[Trial], index: int, detail: str) -> Result:
    trial, detail = trials[index], f"{detail}, only in one graph with {len(trials) - 1} other cases"
    whole = replace(
        trial,
        model=merged([each.model for each in trials]),
        inputs=numbered([each.inputs for each in trials]),
        expected=numbered([each.expected if each is trial else {} for each in trials]),
    )
    return replace(trial.result("failed", detail), script=whole.script())


def _run(trials: Sequence[Trial]) -> list[Result]:
    """A shared graph vouches for passes only. Whatever else happens in it is tried again alone."""
    try:
        results = _in_one_graph(trials)
    except Error as error:
        if len(trials) == 1:
            return [trials[0].result("failed", str(error))]
        half = len(trials) // 2
        results = _run(trials[:half]) + _run(trials[half:])
        if all(result.outcome != "failed" for result in results):
            results[0] = _failed_in_company(trials, 0, str(error))
        return results
    for index, result in enumerate(results if len(trials) > 1 else ()):
        # A compiler that refuses one node sends its whole partition to the fallback.
        if result.outcome in ("fallback", "failed"):
            (results[index],) = _run([trials[index]])
            if result.outcome == "failed" and results[index].outcome != "failed":
                results[index] = _failed_in_company(trials, index, result.detail)
    return results


def _run_batch(context: Context, cases: Sequence[Case]) -> list[Result]:
    made: list[Trial | Result] = []
    for case in cases:
        try:
            trial = Trial(context, case, *case.make())
            made.append(trial if trial.model.is_fixed else _at_each_size(trial))
        except Error as error:
            made.append(Result(case.name, "failed", str(error)))
    trials = [each for each in made if isinstance(each, Trial)]
    results = iter(_run(trials) if trials else ())
    return [each if isinstance(each, Result) else next(results) for each in made]


def _sampled(cases: Sequence[Case], count: int) -> list[Case]:
    """Always the same ones, and as many from each operator or file as from any other."""
    shuffled = sorted(range(len(cases)), key=lambda i: zlib.crc32(ascii(cases[i].name).encode()))
    taken, turn = Counter[str](), {}
    for index in shuffled:
        group = cases[index].name.partition(":")[0]
        turn[index] = taken[group]
        taken[group] += 1
    return [cases[index] for index in sorted(sorted(turn, key=turn.__getitem__)[:count])]


def results_of(
    context: Context, cases: Iterable[Case], sample: int | None, batch: int
) -> tuple[Result, ...]:
    chosen, batch = list(cases), parse.integer("batch", batch, 1, MAX_ELEMENTS)
    if sample is not None:
        chosen = _sampled(chosen, parse.integer("sample", sample, 1, MAX_ELEMENTS))
    batches = (chosen[start : start + batch] for start in range(0, len(chosen), batch))
    return tuple(result for each in batches for result in _run_batch(context, each))


def run_case(context: Context, case: Case) -> Result:
    """Run one case with the passes off, so that the device does all of its work."""
    return _run_batch(context, [case])[0]


def run_cases(
    backend: str | Backend | None,
    cases: Iterable[Case],
    *,
    sample: int | None = None,
    batch: int = 1,
    expected_failures: Mapping[str, str] | None = None,
    **options: Any,
) -> Report:
    """Run cases on a backend. `options` are those of `create_context`.

    `sample` runs only so many, always the same. `batch` puts so many in one graph, for a device
    that is slow to compile. `expected_failures` maps names, with `*` for any text, to reasons.

    >>> from webnn.testing import Case, run_cases
    >>> b = webnn.GraphBuilder()
    >>> model = b.model({"y": b.abs(b.input("x", [1]))})
    >>> case = Case("abs", lambda: (model, {"x": np.float32([-2])}, {"y": np.float32([2])}))
    >>> run_cases("reference", [case]).results[0].outcome
    'native'
    """
    excuses = Excuses(expected_failures)
    options.setdefault("cache", False)
    with create_context(backend=backend, **options) as context:
        report = Report(context.device.id, results_of(context, cases, sample, batch))
    return excuses.applied(report, sampled=sample is not None)
