"""What the core itself costs: its import, and its share of a call."""

import os
import statistics
import subprocess
import sys
import tempfile
import timeit

import numpy as np

import webnn
from webnn.backend import Backend, Executable, OpenDevice

IMPORT = "import numpy, time; t = time.perf_counter(); import webnn; print(time.perf_counter() - t)"


class Idle(Backend, OpenDevice, Executable):
    """A backend that does no work, so that all of a call's time is the core's."""

    name, api_version = "idle", 1

    def devices(self):
        return [webnn.Device("idle", "idle", "cpu", "nothing")]

    def open(self, device, options):
        return self

    def check(self, node):
        return None

    def compile(self, subgraph):
        return self

    def run(self, inputs, outputs):
        pass


def import_milliseconds():
    """With bytecode compiled, as after an install."""
    with tempfile.TemporaryDirectory() as folder:
        variables = os.environ | {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
        command = [sys.executable, "-c", IMPORT]
        runs = [float(subprocess.check_output(command, env=variables)) for _ in range(12)]
    return statistics.median(runs[1:]) * 1e3


def call_microseconds():
    context = webnn.create_context(backend=Idle())
    b = webnn.GraphBuilder(context)
    graph = b.build({"y": b.relu(b.input("x", [1, 16]))})
    inputs, calls = {"x": np.zeros((1, 16), np.float32)}, 20_000
    runs = timeit.repeat(lambda: context.compute(graph, inputs), number=calls, repeat=9)
    return statistics.median(runs) / calls * 1e6


if __name__ == "__main__":
    print(f"import webnn, after NumPy: {import_milliseconds():.0f} ms")
    print(f"the core's share of a call: {call_microseconds():.1f} µs")
