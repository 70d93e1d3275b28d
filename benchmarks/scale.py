"""CPU time and peak memory at a usual size, and at ten times that size. Linux only.

python benchmarks/scale.py
python benchmarks/scale.py --backends cpu --only tokens

Each figure is from a fresh process with an empty cache and one thread. It leaves out what the
process took to start the backend and to run a model of one node.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import scale_models as models
from soak import BACKENDS, megabytes

import webnn
from webnn_onnx import compat

_SHORTEST_PHASE = 0.1  # seconds at the larger size. A shorter one's ratio is mostly noise.


class Run:
    """One process's work. `seconds` has the CPU time of each phase."""

    def __init__(self, backend, size, folder):
        self.backend, self.size, self.folder = backend, size, folder
        self.context = webnn.create_context("cpu", backend=backend, threads=1)
        self.file = folder / f"{size}.onnx"
        self.seconds = {}

    @contextmanager
    def phase(self, name):
        start = time.process_time()
        yield
        self.seconds[name] = time.process_time() - start

    def call(self, name, graph, free_size=16, **given):
        inputs = inputs_for(graph, free_size) | given
        with self.phase(name):
            results = self.context.compute(graph, inputs)
        assert all(np.isfinite(each).all() for each in results.values())
        return results

    def compiled(self, model):
        with self.phase("compile"):
            return self.context.compile(model)

    def loaded(self, path=None):
        with self.phase("load"):
            return webnn.load(path or self.file)

    def compile_and_call(self, model):
        graph = self.compiled(model)
        results = self.call("first call", graph)
        if not model.is_fixed:
            self.call("new shape", graph, 12)
        return results


def inputs_for(graph, free_size):
    shapes = {
        name: [free_size if isinstance(size, webnn.Dim) else size for size in each.shape]
        for name, each in graph.inputs.items()
    }
    random = np.random.default_rng(0)
    return {name: random.random(shape, np.float32) - 0.5 for name, shape in shapes.items()}


def from_builder(make, run):
    with run.phase("build"):
        model = make(run.size)
    expected = run.compile_and_call(model)
    if run.backend != "cpu":  # the files are the same for all
        return
    with run.phase("save .onnx"):
        webnn.save(model, run.file)
    with run.phase("save .wnn"):
        webnn.save(model, plain := run.file.with_suffix(".wnn"))
    with run.phase("load .wnn"):
        webnn.load(plain)
    with run.phase("save .wnnc"):
        webnn.save_compiled(model, compiled := run.file.with_suffix(".wnnc"))
    with run.phase("load .wnnc"):
        graph = run.context.compile(webnn.load(compiled, trust_code=True))
    results = run.context.compute(graph, inputs_for(graph, 16))
    np.testing.assert_allclose(results["y"], expected["y"], atol=1e-3)


def from_file(run):
    run.compile_and_call(run.loaded())


def from_wnn(run):
    run.compile_and_call(run.loaded(run.file.with_suffix(".wnn")))


def _empty_caches(inputs):
    pasts = {name: each for name, each in inputs.items() if name.startswith("past")}
    return {name: np.zeros((1, x.shape[1], 0, x.shape[3]), np.float32) for name, x in pasts.items()}


def _stream(run, graph, steps):
    initial, row = _empty_caches(graph.inputs), models.noise(1, 1, graph.inputs["x0"].shape[2])
    carry = {name.replace("past", "present"): name for name in initial}
    with run.phase("steps"), run.context.stream(graph, carry=carry, initial=initial) as stream:
        for _ in range(steps):
            stream.step({"x0": row})


def many_caches(run):
    _stream(run, run.compiled(run.loaded()), 20)


def stream(run):
    _stream(run, run.context.compile(webnn.load(run.file)), run.size)


def stand_in(run):
    options = compat.SessionOptions()
    options.intra_op_num_threads = 1
    session = compat.InferenceSession(run.file, options)
    inputs = {each.name: each for each in session.get_inputs()}
    past, row = _empty_caches(inputs), models.noise(1, 1, inputs["x0"].shape[2])
    feed = {n: compat.OrtValue.ortvalue_from_numpy(x) for n, x in (past | {"x0": row}).items()}
    with run.phase("steps"):
        for _ in range(run.size):
            feed.update(zip(past, session.run_with_ort_values(None, feed)[1:]))


def encoder(run):
    graph = run.context.compile(webnn.load(run.folder / "encoder.onnx"))
    ones = np.ones((1, run.size), np.int64)
    run.call("call", graph, ids=ones, mask=ones)


def loop(run):
    results = run.call("call", run.context.compile(webnn.load(run.file)), trips=run.size)
    assert len(results["y"]) >= run.size


def forest(run):
    run.call("1,000 rows", run.compiled(run.loaded()), 1000)


def _write(make, size, folder):
    onnx.save(make(size), folder / f"{size}.onnx")


def _write_same(make, size, folder):
    _write(lambda _: make(), size, folder)


def _write_wnn(make, size, folder):
    webnn.save(make(size), folder / f"{size}.wnn")


def _write_encoder(size, folder):
    if not (path := folder / "encoder.onnx").exists():
        models.save_encoder(path, 10 * size)


@dataclass(frozen=True)
class Job:
    """`write` makes its files. Each of `runs` is a row of the table, and they run in order."""

    group: str
    usual: int
    runs: dict[str, Callable]
    write: Callable | None = None
    is_for_all_backends: bool = False


def _nodes(kind, make, **options):
    runs = {f"nodes, {kind}, built": partial(from_builder, make)}
    return Job("nodes", 1000, runs | {f"nodes, {kind}, from ONNX": from_file}, **options)


def _of_file(group, usual, title, run, make):
    return Job(group, usual, {title: run}, partial(_write, make))


def _trips(title, make, usual=1000):
    return Job("trips", usual, {title: loop}, partial(_write_same, make))


JOBS = [
    _nodes("fixed shapes", models.fixed_transformer, is_for_all_backends=True),
    _nodes("free dimensions", models.transformer),
    _nodes("quantized", models.quantized_network),
    _nodes("with steps on the host", models.branching_network),
    _of_file("dimensions", 100, "inputs, side by side", from_file, models.joined_columns),
    _of_file("dimensions", 30, "inputs of unrelated sizes", from_file, models.separate_columns),
    _of_file("dimensions", 20, "inputs that broadcast", from_file, models.summed_columns),
    _of_file("dimensions", 5, "strided convolutions and concats", from_file, models.chained_sizes),
    _of_file(
        "dimensions", 30, "layers with two caches", many_caches, partial(models.decoder, width=32)
    ),
    Job(
        "tokens",
        200,
        {"tokens, in a stream": stream, "tokens, through the stand-in": stand_in},
        partial(_write_same, partial(models.decoder, 4, 256)),
    ),
    Job("tokens", 256, {"tokens, in an encoder": encoder}, _write_encoder),
    _trips("trips with a scan output", models.scanning_loop),
    _trips("trips that append to a sequence", partial(models.sequence_loop, reads=False)),
    _trips("trips that also read it", partial(models.sequence_loop, reads=True), 200),
    Job(
        "weights",
        100,
        {"MB of float32 weights": from_wnn},
        partial(_write_wnn, models.float_layers),
        is_for_all_backends=True,
    ),
    Job(
        "weights",
        40,
        {"MB of 4-bit weights": from_file},
        partial(_write, models.four_bit_layers),
        is_for_all_backends=True,
    ),
    _of_file("trees", 100, "trees", forest, models.forest),
]


def measured(function, backend, size, folder):
    """The seconds of each phase, and the megabytes that the process grew by at its peak."""
    run = Run(backend, size, folder)
    b = webnn.GraphBuilder()
    webnn.save(b.model({"y": b.relu(b.input("x", [1]))}), folder / "start.onnx")
    run.context.compute(run.context.compile(webnn.load(folder / "start.onnx")), {"x": [1]})
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = megabytes()
    function(run)
    return run.seconds, megabytes("VmHWM") - before


def megabytes_per_further_graph(backend):
    """What each of three more graphs adds, where all read the same 200 MB of constant tensors."""
    context = webnn.create_context("cpu", backend=backend, threads=1)
    tensors = [context.create_constant_tensor(models.noise(2500, 2500)) for _ in range(8)]
    graphs, sizes = [], []
    for _ in range(4):
        b = webnn.GraphBuilder(context)
        x = b.input("x", [1, 2500])
        for each in tensors:
            x = b.relu(x @ b.constant(each))
        graphs.append(b.build({"y": x}))
        context.compute(graphs[-1], inputs_for(graphs[-1], 1))
        sizes.append(megabytes())
    return (sizes[-1] - sizes[0]) / 3


def alone(function, *arguments):
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(WEBNN_CACHE_DIR=cache, POCL_CACHE_DIR=cache, OPENBLAS_NUM_THREADS="1")
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(function, *arguments).result()


def _row(title, backend, usual, tenfold, shows_phases):
    (small, small_peak), (large, large_peak) = usual, tenfold
    ratios = {name: large[name] / small[name] for name in large}
    long_enough = [name for name in large if large[name] >= _SHORTEST_PHASE] or large
    steepest = max(long_enough, key=ratios.get)
    before, after = sum(small.values()), sum(large.values())
    print(
        f"| {title} | `{backend}` | {before:.2f} | {after:.2f} | {after / before:.1f} "
        f"| {steepest}, {ratios[steepest]:.1f} | {small_peak:.0f} | {large_peak:.0f} |",
        flush=True,
    )
    for name in large if shows_phases else ():
        print(f"| - {name} | | {small[name]:.3f} | {large[name]:.3f} | {ratios[name]:.1f} | | | |")


def report(job, arguments):
    backends = [x for x in arguments.backends if x == "cpu" or job.is_for_all_backends]
    if not backends or not any(text in title for text in arguments.rows for title in job.runs):
        return
    sizes = job.usual, 10 * job.usual
    with tempfile.TemporaryDirectory() as name:
        for size in sizes if job.write else ():
            alone(job.write, size, Path(name))
        for backend in backends:
            for title, run in list(job.runs.items())[: None if backend == "cpu" else 1]:
                pair = [alone(measured, run, backend, size, Path(name)) for size in sizes]
                _row(f"{job.usual:,} {title}", backend, *pair, arguments.phases)


def main():
    groups = [*dict.fromkeys(job.group for job in JOBS), "sharing"]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--backends", default=BACKENDS, type=lambda text: text.split(","))
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    parser.add_argument(
        "--rows", nargs="+", default=[""], help="only the jobs with one of these texts"
    )
    parser.add_argument("--phases", action="store_true", help="add a row for each phase")
    arguments = parser.parse_args()
    print(
        "| Usual size | Backend | CPU seconds | Tenfold | Ratio | Steepest phase | Peak, MB "
        f"| Tenfold |\n{'| --- ' * 8}|"
    )
    for job in JOBS:
        if job.group in arguments.only:
            report(job, arguments)
    for backend in arguments.backends if "sharing" in arguments.only else ():
        added = alone(megabytes_per_further_graph, backend)
        print(f"{backend}: a further graph on 200 MB of constant tensors adds {added:.0f} MB")


if __name__ == "__main__":
    main()
