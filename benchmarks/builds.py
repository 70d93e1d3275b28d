"""Time from loading a model of fixed shapes to its first result, beside ONNX Runtime.

Ours reads a `.wnn` file, first with an empty cache and then with the cache that this left.
"""

import argparse
import statistics
from pathlib import Path
from tempfile import TemporaryDirectory

import models
import numpy as np
from turns import Worker

from webnn._system.machine import usable_cores


def one_round(folder: Path, threads: int) -> tuple[float, float, float]:
    """Seconds with an empty cache, with a warm one, and for ONNX Runtime."""
    inputs = dict(np.load(folder / "inputs.npz"))
    with TemporaryDirectory() as cache:

        def seconds(engine: str, file: str) -> float:
            with Worker(engine, folder / file, threads, cache, inputs) as worker:
                return worker.startup

        empty = seconds("webnn cpu", "model.wnn")
        peer = seconds("ONNX Runtime", "model.onnx")
        return empty, seconds("webnn cpu", "model.wnn"), peer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=list(models.MODELS), default=["ResNet-50"])
    add("--work", type=Path, default=Path(__file__).parent / ".work")
    add("--threads", type=int, default=usable_cores())
    add("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    print("| Seconds | Empty cache | Warm cache | ONNX Runtime |\n| --- | --- | --- | --- |")
    for name in arguments.models:
        folder = models.prepare(name, arguments.work)
        rounds = [one_round(folder, arguments.threads) for _ in range(arguments.rounds)]
        *ours, peer = map(statistics.median, zip(*rounds))
        cells = " | ".join(f"{each:.2f} ({each / peer:.2f})" for each in ours)
        print(f"| {name} | {cells} | {peer:.2f} |", flush=True)


if __name__ == "__main__":
    main()
