"""Hold backends, with passes on, to the reference with passes off, on seeded random graphs.

    python tests/support/differential.py --seeds 0:10000 --backends cpu,openvino

A graph that fails is shrunk and printed. One that crashes or hangs is named, and the run goes on.
"""

import argparse
import faulthandler
import functools
import multiprocessing
import sys
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import numpy as np
from present_backends import BACKENDS, context_on
from random_graphs import random_graph

import webnn
from webnn import ops
from webnn._model import needed_nodes
from webnn.testing import relative_error

_HANG_SECONDS = 600
_context = functools.cache(context_on)
_graph = functools.lru_cache(1)(random_graph)


def _run(context, model, sample, simplify=True):
    inputs = {name: sample.expected[value].copy() for name, value in model.input_values.items()}
    # Fresh memory often still holds the right answer.
    out = {name: np.full(d.shape, 5, d.dtype) for name, d in model.outputs.items()}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", webnn.FallbackWarning)
        with context.compile(model, simplify=simplify) as graph:
            context.compute(graph, inputs, out=out)
    for name, value in model.input_values.items():
        if inputs[name].tobytes() != sample.expected[value].tobytes():
            raise webnn.OperationError(f"input {name} was changed")
    return out, any(record.how == "fallback" for record in graph.placement)


@functools.lru_cache(1)
def _expected(model, sample):
    return _run(_context("reference"), model, sample, simplify=False)[0]


def _judged(context, model, sample):
    """ "agreed", "agreed with fallback", or the fault."""
    try:
        actual, fell_back = _run(context, model, sample)
    except webnn.Error as error:
        return f"{type(error).__name__}: {error}"
    expected = _expected(model, sample)
    for name, value in model.output_values.items():
        a, b = actual[name], expected[name]
        if value in sample.bounds and (error := relative_error(a, b)) > sample.bounds[value]:
            with np.errstate(invalid="ignore"):
                gaps = np.nan_to_num(np.abs(a.astype(float) - b.astype(float)), nan=np.inf)
            worst = np.where((a == b) | ((a != a) & (b != b)), -1, gaps).argmax()
            return (
                f"{name} is off by {error:.3g}: [{worst}] is {a.flat[worst]}, not {b.flat[worst]}"
            )
    return "agreed with fallback" if fell_back else "agreed"


def _part(nodes, outputs):
    """The model that computes `outputs`, and takes as inputs what none of the nodes writes."""
    nodes = needed_nodes(nodes, outputs)
    written = {value for node in nodes for value in node.outputs}
    read = dict.fromkeys(value for node in nodes for value in node.inputs)
    inputs = [value for value in read if value.constant is None and value not in written]
    return webnn.Model(
        {f"x{i}": x for i, x in enumerate(inputs)},
        {f"y{i}": y for i, y in enumerate(outputs)},
        nodes,
    )


def _smaller(model, sample):
    nodes, outputs = model.nodes, list(model.output_values.values())
    for node in nodes:
        for value in node.outputs:
            if len(outputs) > 1 or node is not nodes[-1]:
                yield _part(nodes, [value])
    for index in range(len(outputs) if len(outputs) > 2 else 0):
        yield _part(nodes, outputs[:index] + outputs[index + 1 :])
    for node in reversed(nodes):
        if all(value in sample.expected and value not in outputs for value in node.outputs):
            yield _part([other for other in nodes if other is not node], outputs)


def shrunk(context, sample):
    """A part of the graph that fails too, and no smaller part of which does."""
    model = sample.model
    while True:
        failing = (
            part
            for part in _smaller(model, sample)
            if not _judged(context, part, sample).startswith("agreed")
        )
        if (smaller := next(failing, None)) is None:
            return model
        model = smaller


def listing(model, sample):
    names, lines = {None: None}, []
    for node in model.nodes:
        for value in node.inputs:
            if value not in names:
                names[value] = f"{'xc'[value.constant is not None]}{len(names)}"
                distinct = np.unique(sample.expected[value]).tolist()
                shown = distinct if len(distinct) < 5 else [*distinct[:2], "...", *distinct[-2:]]
                text = " ".join(f"{n:.6g}" if isinstance(n, float) else str(n) for n in shown)
                lines.append(f"{names[value]}: {value} of {text}")
        for value in node.outputs:
            names[value] = f"v{len(names)}"
        arguments = [
            *map(str, node.arguments(names)),
            *(f"{k}={v}" for k, v in node.options.items()),
        ]
        results = ", ".join(f"{names[value]}: {value}" for value in node.outputs)
        lines.append(f"{results} = {node.operator}({', '.join(arguments)})")
    lines.append(", ".join(f"{n} = {names[value]}" for n, value in model.output_values.items()))
    return "\n".join(f"    {line}" for line in lines)


def _convolves_nan(sample):
    """Winograd's method, which "exact" turns off, spreads a NaN over its tile."""
    images = (node.inputs[0] for node in sample.model.nodes if node.operator is ops.conv2d)
    return any(np.isnan(sample.expected.get(image, 0)).any() for image in images)


def check(seed, backend):
    """ "agreed", "agreed with fallback", or a report of the fault."""
    sample = _graph(seed)
    precision = "exact" if _convolves_nan(sample) else "default"
    context = _context(backend, threads=1 if seed % 4 else 3, precision=precision)
    verdict = _judged(context, sample.model, sample)
    if verdict.startswith("agreed"):
        return verdict
    model = shrunk(context, sample)
    return f"{_judged(context, model, sample)}\n{listing(model, sample)}"


def _check_in_worker(seed, backend):
    faulthandler.enable()
    faulthandler.dump_traceback_later(_HANG_SECONDS, exit=True)
    verdict, sample = check(seed, backend), _graph(seed)
    return verdict, sample.dropped + Counter(operations=len(sample.model.nodes))


def _seeds(text):
    ranges = [[int(end) for end in part.split(":")] for part in text.split(",")]
    return [seed for ends in ranges for seed in (range(*ends) if len(ends) > 1 else ends)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seeds", type=_seeds, default="0:100", help="such as 0:1000 or 7,12")
    parser.add_argument("--backends", type=lambda text: text.split(","), default=BACKENDS)
    parser.add_argument("--show", action="store_true", help="print the graphs, and run nothing")
    arguments = parser.parse_args()
    if arguments.show:
        for seed in arguments.seeds:
            print(f"seed {seed}\n{listing(_graph(seed).model, _graph(seed))}")
        return 0
    start = functools.partial(ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"))
    worker, steps, tallies = start(), Counter(), {name: Counter() for name in arguments.backends}
    for done, seed in enumerate(arguments.seeds, 1):
        counts = Counter()
        for backend, tally in tallies.items():
            try:
                verdict, counts = worker.submit(_check_in_worker, seed, backend).result()
            except BrokenProcessPool:
                verdict, worker = "it crashed or hung", start()
            tally[verdict if verdict.startswith("agreed") else "failed"] += 1
            if not verdict.startswith("agreed"):
                print(f"seed {seed} on {backend}: {verdict}", flush=True)
        steps += counts
        if done % 100 == 0:
            print(f"{done} graphs", file=sys.stderr, flush=True)
    worker.shutdown()
    print(
        f"{len(arguments.seeds)} graphs of {steps['operations']} operations. Steps left out: "
        f"{steps['ill-conditioned']} ill-conditioned, {steps['unspecified']} unspecified."
    )
    for backend, tally in tallies.items():
        print(f"{backend}: " + ", ".join(f"{n} {verdict}" for verdict, n in sorted(tally.items())))
    return any(tally["failed"] for tally in tallies.values())


if __name__ == "__main__":
    sys.exit(main())
