"""Whether memory stays flat over many calls, and many rounds of build and destroy. Linux only.

python benchmarks/soak.py --backends reference,cpu

Each figure is the growth of resident memory, after a tenth as many rounds to warm up.
"""

import argparse
import itertools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import webnn

BACKENDS = "reference,cpu,openvino,onnxruntime,opencl"
X = np.ones((4, 64), np.float32)


def megabytes(field="VmRSS"):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def growth(job, rounds):
    for _ in range(rounds // 10):
        job()
    before = megabytes()
    for _ in range(rounds):
        job()
    return megabytes() - before


def _graph(context, weight):
    b = webnn.GraphBuilder(context)
    return b.build({"y": b.relu(b.input("x", X.shape) @ b.constant(np.full((64, 1024), weight)))})


def _check(y, weight):
    assert y[0, 0] == y[-1, -1] == 64 * weight


def soak(backend, calls, rounds):
    def new_context():
        return webnn.create_context("cpu", backend=backend, threads=2, cache=False)

    context, weights = new_context(), itertools.count(1.0)
    graph = _graph(context, 2.0)
    x = context.create_tensor(X.shape, writable=True)
    y = context.create_tensor(graph.outputs["y"].shape, readable=True)

    def compute():
        _check(context.compute(graph, {"x": X})["y"], 2)

    def dispatch():
        context.write_tensor(x, X)
        context.dispatch(graph, {"x": x}, {"y": y})
        _check(context.read_tensor(y), 2)

    def rebuild():
        with new_context() as own, _graph(own, weight := next(weights)) as built:
            _check(own.compute(built, {"x": X})["y"], weight)

    return (
        f"{backend}: {calls:,} of compute {growth(compute, calls):+.1f} MB, "
        f"{calls:,} of write, dispatch and read {growth(dispatch, calls):+.1f} MB, "
        f"{rounds:,} of open, build, run and destroy {growth(rebuild, rounds):+.1f} MB"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--backends", default=BACKENDS)
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=1000)
    arguments = parser.parse_args()
    for name in arguments.backends.split(","):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            print(pool.submit(soak, name, arguments.calls, arguments.rounds).result(), flush=True)
