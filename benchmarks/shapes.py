"""Time streams of new shapes, beside ONNX Runtime and OpenVINO with free dimensions.

Each engine loads a model once, with an empty cache, and makes one call that is not timed. Then
the engines take turns on each new shape. Every output is compared with ONNX Runtime's.
"""

import argparse
import json
import signal
import statistics
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import free_models
import numpy as np
from free_models import Inputs, stream
from turns import PEERS, EngineError, Worker

from webnn._system.machine import usable_cores
from webnn.testing import relative_error

ORACLE = "ONNX Runtime"
MEMORY_READINGS = 6


class Bench:
    """One model's workers, which end with the `ExitStack`."""

    def __init__(self, model: str, arguments: argparse.Namespace, stack: ExitStack) -> None:
        self.model = model
        self.file = free_models.prepare(model, arguments.work)
        self.ours = [engine for engine in arguments.engines if engine not in PEERS]
        self._threads = arguments.threads
        self._stack = stack

    def empty_cache(self) -> str:
        return self._stack.enter_context(TemporaryDirectory())

    def start(self, engine: str, first: Inputs, cache: str = "", *, fixed: bool = False) -> Worker:
        cache = cache or self.empty_cache()
        worker = Worker(engine, self.file, self._threads, cache, first, fixed=fixed)
        return self._stack.enter_context(worker)

    def check(self, engine: str, actual: np.ndarray, expected: np.ndarray, inputs: Inputs) -> float:
        """The relative error, if it is within the model's bound."""
        error = relative_error(actual, expected)
        if not error <= free_models.MODELS[self.model].error_bound:
            raise EngineError(f"{engine} is wrong by {error:.1e} at {shape_of(inputs)}")
        return error


def shape_of(inputs: Inputs) -> str:
    return "x".join(map(str, next(iter(inputs.values())).shape))


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_heading(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def first_calls(bench: Bench, arguments: argparse.Namespace) -> dict:
    """The mean time of a first call, and in brackets its ratio to the faster peer's."""
    shapes = stream(bench.model)
    first = next(shapes)
    workers = [bench.start(engine, first) for engine in arguments.engines]
    calls, worst = [], 0.0
    for turn, inputs in enumerate(islice(shapes, arguments.shapes)):
        leader = turn % len(workers)
        results = {each.engine: each.run(inputs) for each in workers[leader:] + workers[:leader]}
        for engine, (_, output) in results.items():
            worst = max(worst, bench.check(engine, output, results[ORACLE][1], inputs))
        milliseconds = {engine: 1000 * seconds for engine, (seconds, _) in results.items()}
        calls.append({"shape": shape_of(inputs), **milliseconds})
    means = {name: statistics.mean(call[name] for call in calls) for name in arguments.engines}
    best_peer = min(means[peer] for peer in PEERS if peer in means)
    ratios = {engine: means[engine] / best_peer for engine in bench.ours}
    cells = [
        f"{mean:.1f}" + (f" ({ratios[engine]:.2f})" if engine in ratios else "")
        for engine, mean in means.items()
    ]
    print_row(bench.model, *cells, f"{worst:.1e}")
    return {"ms": means, "ratios": ratios, "error": worst, "calls": calls}


def free_over_fixed(bench: Bench, arguments: argparse.Namespace) -> dict:
    """Repeated calls of the free graph, over those of the model compiled for that shape alone."""
    first, *shapes = islice(stream(bench.model), 1 + arguments.fixed_shapes)
    ratios = {}
    for engine in bench.ours:
        free, by_shape = bench.start(engine, first), {}
        for inputs in shapes:
            with bench.start(engine, inputs, fixed=True) as fixed:
                pairs = []
                for turn in range(2 * arguments.rounds):
                    order = (fixed, free) if turn % 2 else (free, fixed)
                    results = {worker: worker.run(inputs, calls=2) for worker in order}
                    bench.check(engine, results[free][1], results[fixed][1], inputs)
                    pairs.append(results[free][0] / results[fixed][0])
            by_shape[shape_of(inputs)] = statistics.median(pairs)
        ratios[engine] = statistics.geometric_mean(by_shape.values())
        details = ", ".join(f"{shape}: {ratio:.2f}" for shape, ratio in by_shape.items())
        print_row(bench.model, engine, f"{ratios[engine]:.2f}", details)
    return {"ratios": ratios}


def startup(bench: Bench, arguments: argparse.Namespace) -> dict:
    """From loading the file to the first result, in a new process, on a small input."""
    small = min(islice(stream(bench.model), 16), key=lambda each: next(iter(each.values())).size)

    def seconds(engine: str, cache: str = "") -> float:
        with bench.start(engine, small, cache) as worker:
            return worker.startup

    figures = {}
    for engine in bench.ours:
        rounds = []
        for _ in range(arguments.rounds):
            cache = bench.empty_cache()
            rounds.append((seconds(engine, cache), seconds(ORACLE), seconds(engine, cache)))
        empty, peer, warm = map(statistics.median, zip(*rounds))
        cells = [f"{ours:.2f} ({ours / peer:.2f})" for ours in (empty, warm)]
        print_row(f"{bench.model} at {shape_of(small)}", engine, *cells, f"{peer:.2f}")
        figures[engine] = {"empty": empty, "warm": warm, ORACLE: peer}
    return figures


def memory_marks(arguments: argparse.Namespace) -> list[int]:
    parts = range(1, MEMORY_READINGS + 1)
    return sorted({max(1, arguments.memory_shapes * part // MEMORY_READINGS) for part in parts})


def memory(bench: Bench, arguments: argparse.Namespace) -> dict:
    """Resident memory, at even steps through a long stream."""
    figures, marks = {}, memory_marks(arguments)
    for engine in bench.ours:
        shapes, readings = stream(bench.model), []
        with bench.start(engine, next(shapes)) as worker:
            for count, inputs in enumerate(islice(shapes, marks[-1]), 1):
                worker.run(inputs)
                if count in marks:
                    readings.append(round(worker.resident_bytes() / 2**20))
        print_row(bench.model, engine, *readings)
        figures[engine] = dict(zip(marks, readings))
    return figures


MEASURES = {"stream": first_calls, "fixed": free_over_fixed, "startup": startup, "memory": memory}
DEFAULT_MODELS = {"startup": ["MiniLM"], "memory": ["MobileNetV2"]}


def heading(measure: str, arguments: argparse.Namespace) -> Sequence[str]:
    return {
        "stream": ["Milliseconds for a new shape", *arguments.engines, "Largest error"],
        "fixed": ["Free over fixed", "Engine", "Geometric mean", "By shape"],
        "startup": ["Seconds to the first result", "Engine", "Empty cache", "Warm cache", ORACLE],
        "memory": ["Resident MiB after shapes", "Engine", *map(str, memory_marks(arguments))],
    }[measure]


def print_means(results: dict[str, dict | None]) -> None:
    ratios = [result["ratios"] for result in results.values() if result and "ratios" in result]
    for engine in ratios[0] if ratios else ():
        mean = statistics.geometric_mean(each[engine] for each in ratios)
        print(f"{engine}: geometric mean {mean:.2f} over {len(ratios)} of {len(results)} models")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "--measure",
        nargs="+",
        choices=list(MEASURES),
        default=["stream"],
        help=" ".join(f"{name}: {measure.__doc__}" for name, measure in MEASURES.items()),
    )
    add(
        "--models",
        nargs="+",
        choices=list(free_models.MODELS),
        help="default: all, but MiniLM for startup and MobileNetV2 for memory",
    )
    add("--engines", nargs="+", default=["webnn cpu", *PEERS], help="default: %(default)s")
    add("--threads", type=positive, default=usable_cores())
    add("--shapes", type=positive, default=24, help="timed in each stream")
    add("--fixed-shapes", type=positive, default=3, help="compiled one by one, for fixed")
    add("--memory-shapes", type=positive, default=3000, help="run for memory")
    add("--rounds", type=positive, default=3, help="for fixed and startup")
    work = Path(__file__).parent / ".work" / "free"
    add("--work", type=Path, default=work, help="where the models' files are kept")
    add("--json", type=Path, help="write every figure, with each shape's time, here")
    arguments = parser.parse_args()
    arguments.engines = list(dict.fromkeys([*arguments.engines, ORACLE]))
    return arguments


def main() -> int:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # a suspended worker never ends by itself
    results: dict[str, dict[str, dict | None]] = {}
    for measure in arguments.measure:
        print_heading(*heading(measure, arguments))
        by_model = results[measure] = {}
        for model in arguments.models or DEFAULT_MODELS.get(measure, free_models.MODELS):
            try:
                with ExitStack() as stack:
                    by_model[model] = MEASURES[measure](Bench(model, arguments, stack), arguments)
            except EngineError as error:
                print_row(model, f"failed: {error}")
                by_model[model] = None
        print_means(by_model)
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=1))
    return int(any(None in by_model.values() for by_model in results.values()))


if __name__ == "__main__":
    sys.exit(main())
