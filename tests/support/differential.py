"""Hold backends, with passes on, to the reference with passes off, on seeded random graphs.

    python tests/support/differential.py --seeds 0:10000 --backends cpu,openvino

`--kind free` gives graphs with free dimensions. Each is compiled once and called at three sizes.
`--kind networks` gives quantized layers, attention and control flow, some at real networks' sizes.

Inputs and outputs lie beside guard pages, and so does the memory of `cpu`. The seed also chooses
the number of threads, and on `cpu` the instruction set.

A graph that fails is shrunk and printed. One that crashes or hangs is named, and the run goes on.
"""

import argparse
import faulthandler
import functools
import itertools
import multiprocessing
import random
import sys
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
from conditioning import without_ties
from guard_pages import computed_in_guards, guard_cpu_memory
from present_backends import BACKENDS, context_on
from random_free_graphs import random_free_graph
from random_graphs import random_graph
from random_networks import random_network

import webnn
from webnn._model import all_nodes, free_names, needed_nodes
from webnn._types.dim import names_in
from webnn.testing import relative_error
from webnn_cpu import _device
from webnn_cpu._backend import CpuBackend
from webnn_cpu._named_targets import NAMES, misfit, named_target
from webnn_cpu._self_test import dots_in
from webnn_cpu._target import chosen_target

KINDS = {
    "fixed": lambda seed: [random_graph(seed)],
    "free": random_free_graph,
    "networks": random_network,
}
_HANG_SECONDS = 300
_context = functools.cache(context_on)
reached = Counter()  # for each kernel of `cpu`, the number of partitions that have used it


@functools.lru_cache(1)
def _samples(seed, kind):
    """One for each call of the graph."""
    return tuple(KINDS[kind](seed))


@functools.cache
def _cpu_backends():
    """This CPU's own target is the most likely."""
    best = chosen_target()
    targets = [best] * 3 + [named_target(name) for name in NAMES if not misfit(name, best)]
    return [CpuBackend(replace(each, tests_itself=False)) for each in targets]


def _prepared(seed, backend, monkeypatch):
    """The context for a seed."""
    choices = random.Random(f"context {seed}")
    threads = choices.choice([1, 1, 1, 2, 3])
    if backend != "cpu":
        return _context(backend, threads=threads)
    guard_cpu_memory(monkeypatch, apart=choices.random() < 0.5)
    table_of = _device.table_of

    def counting(plan, subgraph):
        reached.update({type(each.kernel).__name__ for each in plan.kernels})
        reached.update({dot.name for dot in dots_in(plan.kernels)})
        return table_of(plan, subgraph)

    monkeypatch.setattr(_device, "table_of", counting)
    return _context(choices.choice(_cpu_backends()), threads=threads)


def _difference(actual, model, sample):
    for name, value in model.output_values.items():
        if value not in sample.expected:
            continue
        a, b = actual[name], sample.expected[value]
        if a.shape != b.shape:
            return f"{name} has shape {a.shape}, not {b.shape}"
        a = without_ties(a, b, sample.ties[value])
        if (error := relative_error(a, b)) > sample.bounds[value]:
            with np.errstate(invalid="ignore"):
                gaps = np.nan_to_num(np.abs(a.astype(float) - b.astype(float)), nan=np.inf)
            worst = np.where((a == b) | ((a != a) & (b != b)), -1, gaps).argmax()
            return (
                f"{name} is off by {error:.3g}: [{worst}] is {a.flat[worst]}, not {b.flat[worst]}"
            )
    return None


def _judged(context, model, samples):
    """ "agreed", with a remark on a fallback or a compile for each size, or else the fault."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", webnn.FallbackWarning)
        where = ""
        try:
            with context.compile(model) as graph:
                for sample in samples:
                    where = f" at {sample.sizes}" if sample.sizes else ""
                    inputs = {name: sample.expected[x] for name, x in model.input_values.items()}
                    for at_end in True, False:
                        actual = computed_in_guards(context, graph, inputs, at_end)
                        if fault := _difference(actual, model, sample):
                            return fault + where
        except Exception as error:
            return f"{type(error).__name__}{where}: {error}"
    if any(record.how == "fallback" for record in graph.placement):
        return "agreed with fallback"
    return "agreed size by size" if "for each new set" in graph.explain() else "agreed"


def _part(whole, nodes, outputs):
    """The model that computes `outputs`, and takes as inputs what none of the nodes writes."""
    nodes = needed_nodes(nodes, outputs)
    written = {value for node in nodes for value in node.outputs}
    read = dict.fromkeys(value for node in nodes for value in node.inputs)
    inputs = [value for value in read if value.constant is None and value not in written]
    inputs += [x for x in whole.input_values.values() if not x.is_fixed and x not in inputs]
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
                yield _part(model, nodes, [value])
    for index in range(len(outputs) if len(outputs) > 2 else 0):
        yield _part(model, nodes, outputs[:index] + outputs[index + 1 :])
    for node in reversed(nodes):
        told = set(free_names(model)).issuperset(names_in(n for v in node.outputs for n in v.shape))
        if (
            told
            and not node.found_names
            and all(v in sample.expected and v not in outputs for v in node.outputs)
        ):
            yield _part(model, [other for other in nodes if other is not node], outputs)


def shrunk(context, samples):
    """A part of the graph that fails too, and no smaller part of which does."""
    model = samples[0].model
    while True:
        failing = (
            part
            for part in _smaller(model, samples[0])
            if not _judged(context, part, samples).startswith("agreed")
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
                distinct = np.unique(sample.expected.get(value, [])).tolist()
                shown = distinct if len(distinct) < 5 else [*distinct[:2], "...", *distinct[-2:]]
                text = " ".join(f"{n:.6g}" if isinstance(n, float) else str(n) for n in shown)
                lines.append(f"{names[value]}: {value} of {text}")
        for value in node.outputs:
            names[value] = f"v{len(names)}"
        arguments = [
            *map(str, node.arguments(names)),
            *(f"{k}={v}" for k, v in node.options.items() if v not in node.bodies),
        ]
        results = ", ".join(f"{names[value]}: {value}" for value in node.outputs)
        lines.append(f"{results} = {node.operator}({', '.join(arguments)})")
        lines += [line for body in node.bodies for line in listing(body, sample).splitlines()]
    lines.append(", ".join(f"{n} = {names[value]}" for n, value in model.output_values.items()))
    return "\n".join(f"    {line}" for line in lines)


def check(seed, backend, kind="fixed", shrinks=True):
    """A verdict that starts with "agreed", or a report of the fault."""
    samples = _samples(seed, kind)
    with pytest.MonkeyPatch.context() as monkeypatch:
        context = _prepared(seed, backend, monkeypatch)
        verdict = _judged(context, samples[0].model, samples)
        if verdict.startswith("agreed") or not shrinks:
            return verdict
        model = shrunk(context, samples)
        return f"{_judged(context, model, samples)}\n{listing(model, samples[0])}"


def _traits(sample):
    nodes = list(all_nodes(sample.model))
    tensors = [sample.expected.get(value) for node in nodes for value in node.inputs]
    is_quantized = any("quantize" in node.operator.name for node in nodes)
    return sample.dropped + Counter(
        {
            "operations": len(nodes),
            "graphs that quantize": is_quantized,
            "graphs with steps on the host": any(node.is_for_host for node in nodes),
            "graphs with free dimensions": not sample.model.is_fixed,
            "graphs with a tensor of 50,000 elements": any(np.size(x) >= 50_000 for x in tensors),
        }
    )


def _check_in_worker(seed, backend, kind, shrinks):
    faulthandler.enable()
    faulthandler.dump_traceback_later(_HANG_SECONDS, exit=True)
    reached.clear()
    return check(seed, backend, kind, shrinks), _traits(_samples(seed, kind)[0]), reached


class Outcome(NamedTuple):
    seed: int
    backend: str
    verdict: str
    traits: Counter
    kernels: Counter


def outcomes(checks, kind, shrinks=True):
    """Of pairs of a seed and a backend, which another process checks."""
    start = functools.partial(ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"))
    worker = start()
    try:
        for seed, backend in checks:
            try:
                found = worker.submit(_check_in_worker, seed, backend, kind, shrinks).result()
            except BrokenProcessPool:
                found, worker = ("it crashed or hung", Counter(), Counter()), start()
            yield Outcome(seed, backend, *found)
    finally:
        worker.shutdown()


def _summary(counts):
    return ", ".join(f"{count} {name}" for name, count in sorted(counts.items()))


def _seeds(text):
    ranges = [[int(end) for end in part.split(":")] for part in text.split(",")]
    return [seed for ends in ranges for seed in (range(*ends) if len(ends) > 1 else ends)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seeds", type=_seeds, default="0:100", help="such as 0:1000 or 7,12")
    parser.add_argument("--backends", type=lambda text: text.split(","), default=BACKENDS)
    parser.add_argument("--kind", choices=KINDS, default="fixed")
    parser.add_argument("--whole", action="store_true", help="do not shrink a graph that fails")
    parser.add_argument("--show", action="store_true", help="print the graphs, and run nothing")
    arguments = parser.parse_args()
    if arguments.show:
        for seed in arguments.seeds:
            sample = _samples(seed, arguments.kind)[0]
            print(f"seed {seed}\n{listing(sample.model, sample)}")
        return 0
    backends, graphs, kernels = arguments.backends, Counter(), Counter()
    tallies = {name: Counter() for name in backends}
    checks = itertools.product(arguments.seeds, backends)
    for seed, backend, verdict, traits, used in outcomes(
        checks, arguments.kind, not arguments.whole
    ):
        tallies[backend][verdict if verdict.startswith("agreed") else "failed"] += 1
        kernels += used
        if not verdict.startswith("agreed"):
            print(f"seed {seed} on {backend}: {verdict}", flush=True)
        if backend == backends[-1]:
            graphs += traits
            if (done := tallies[backend].total()) % 100 == 0 or done == len(arguments.seeds):
                print(f"{done} graphs. Their parts, and the steps left out: {_summary(graphs)}")
                print(f"Kernels: {_summary(kernels)}")
                print(*(f"{k}: {_summary(v)}" for k, v in tallies.items()), sep="\n", flush=True)
    return any(tally["failed"] for tally in tallies.values())


if __name__ == "__main__":
    sys.exit(main())
