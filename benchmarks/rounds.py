"""Runs the engines of a benchmark script in turn, each in processes of its own."""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable, Sequence

from webnn._machine import usable_cores


def best_of_rounds(
    parser: argparse.ArgumentParser,
    engines: Sequence[str],
    measure: Callable[[str, argparse.Namespace], dict],
) -> dict[str, dict]:
    """What `measure` gave for each engine in its process with the least "ms".

    The script is started again for each measurement, and there this function does not return.
    """
    parser.add_argument("--engines", nargs="+", choices=engines, default=engines)
    parser.add_argument("--rounds", type=int, default=3, help="processes for each engine")
    parser.add_argument("--seconds", type=float, default=3, help="timed in each process")
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--only", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.only:
        print(json.dumps(measure(arguments.only, arguments)))
        sys.exit()
    runs: dict[str, list[dict]] = {engine: [] for engine in arguments.engines}
    for turn in range(arguments.rounds):
        for engine in arguments.engines[:: -1 if turn % 2 else 1]:
            command = [sys.executable, *sys.argv, "--only", engine]
            output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
            runs[engine].append(json.loads(output.splitlines()[-1]))
    return {engine: min(each, key=lambda run: run["ms"]) for engine, each in runs.items()}
