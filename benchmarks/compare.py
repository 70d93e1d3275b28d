"""Compare every backend with the peers. docs/performance.md describes the method."""

import argparse
import json
import statistics
import sys
from collections.abc import Collection
from functools import partial
from pathlib import Path

import engines
import models
from rounds import best_runs

import webnn
from webnn._system.machine import usable_cores

HERE = Path(__file__).parent
Results = dict[str, dict[str, dict]]  # by model, then by engine


def command(folder: Path, arguments: argparse.Namespace, engine: str) -> list[object]:
    script = HERE / "engines.py"
    return [sys.executable, script, engine, folder, arguments.threads, arguments.seconds]


def ratio(row: dict[str, dict], engine: str, peers: Collection[str]) -> float | None:
    """An engine's time over the fastest peer's."""
    times = [row[peer]["ms"] for peer in peers if peer in row]
    return row[engine]["ms"] / min(times) if times and engine in row else None


def print_times(results: Results, names: list[str], peers: Collection[str]) -> None:
    def cell(row: dict[str, dict], engine: str) -> str:
        if engine not in row:
            return "failed"
        share = None if engine in peers else ratio(row, engine, peers)
        return f"{row[engine]['ms']:.3g}" + (f" ({share:.2f})" if share else "")

    lines = [["Milliseconds", *names], ["---"] * (len(names) + 1)]
    lines += [[model, *(cell(row, name) for name in names)] for model, row in results.items()]
    print("\n".join(f"| {' | '.join(line)} |" for line in lines))


def print_table(results: Results, names: list[str]) -> None:
    print_times(results, names, engines.PEERS)
    for engine in (name for name in names if name not in engines.PEERS):
        ratios = [ratio(results.get(name, {}), engine, engines.PEERS) for name in models.HEADLINE]
        worst = max((row[engine]["error"] for row in results.values() if engine in row), default=0)
        mean = f"geometric mean {statistics.geometric_mean(ratios):.2f}, " if all(ratios) else ""
        print(f"{engine}: {mean}largest relative error {worst:.1e}")


def main() -> int:
    devices = [d for d in webnn.devices() if d.automatic and d.backend != "reference"]
    everyone = [*(f"webnn {device.id}" for device in devices), *engines.PEERS]
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=list(models.MODELS), default=list(models.MODELS))
    add("--engines", nargs="+", default=everyone, help=f"default: {everyone}")
    add("--rounds", type=int, default=3, help="processes for each engine and model")
    add("--seconds", type=float, default=0.6, help="timed in each process")
    add("--threads", type=int, default=usable_cores())
    add("--work", type=Path, default=HERE / ".work", help="where the models' files are kept")
    add("--json", type=Path, help="write every figure, with load time and peak memory, here")
    arguments = parser.parse_args()
    results: Results = {}
    for name in arguments.models:
        print(name, file=sys.stderr)
        folder = models.prepare(name, arguments.work)
        start = partial(command, folder, arguments)
        results[name] = best_runs(arguments.engines, arguments.rounds, start)
    print_table(results, arguments.engines)
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=1))
    ours = [name for name in arguments.engines if name not in engines.PEERS]
    return int(any(name not in row for name in ours for row in results.values()))


if __name__ == "__main__":
    sys.exit(main())
