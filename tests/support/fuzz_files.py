"""Feeds spoiled files to `webnn.load`, in a process whose memory and time are capped.

`python tests/support/fuzz_files.py FORMAT=COUNT... [--first N] [--backend NAME]` runs a campaign.
A file's number is its seed, so `--first N` with a count of 1 repeats a fault. Linux only.
"""

import argparse
import contextlib
import faulthandler
import json
import math
import os
import random
import re
import resource
import signal
import subprocess
import sys
import tempfile
import traceback
import warnings
from collections import Counter, defaultdict
from itertools import count
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from fuzz_mutations import DECOY, FORMATS, Spoiled, spoil_bytes
from guard_pages import computed_in_guards, guard_cpu_memory

import webnn
from webnn._model import all_nodes
from webnn._types.dim import names_in, substituted
from webnn.backend import stopping_when
from webnn.testing import relative_error

MEMORY_BYTES = 2 << 30  # of address space, beyond what the libraries take at the start
CPU_SECONDS = 20  # for each file
_WAITING_SECONDS = 300
_SMALL_ENOUGH_TO_RUN = 100_000  # elements in any tensor, and taps in any window
_MOST_NODES = 1000
_MOST_TRIPS, _MOST_GROWING_TRIPS = 45, 10  # a state may double in each
_SIZES = (3, 2, 1, 4, 8, 16)  # for all free dimensions. The first that fits is used.
_TAME = 1e4  # beyond this, and below its inverse, a constant may make rounding decide the result
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}
# An exception of Python's that a reader has passed on in place of a cause.
_VAGUE = re.compile(r"\((?!JSONDecode|UnicodeDecode)[A-Z]\w+Error: ")


def spoiled(format, number):
    """A tenth of the files have their bytes changed, and the rest their structure."""
    rng = random.Random(f"{format} {number}")
    if rng.random() < 0.1 and format not in ("formulas", "trusted-wnnc"):
        file = FORMATS[format](rng, 0)
        return file._replace(contents=spoil_bytes(rng, file.contents))
    for _ in range(20):
        with contextlib.suppress(Exception):  # a change that the format's writer cannot express
            return FORMATS[format](rng, rng.choice((1, 1, 1, 2, 3)))
    return FORMATS[format](rng, 1)


def _is_small(model):
    def taken(size):
        return substituted(size, lambda name: 4)

    nodes = list(all_nodes(model))
    values = (value for node in nodes for value in (*node.inputs, *node.outputs))
    shapes = [value.shape for value in (*values, *model.inputs.values())]
    for node in nodes:
        shapes.append(node.options.get("window_dimensions", ()))
        shapes.append([1 + max(map(taken, node.options.get("padding", [0])))] * 2)
    return all(math.prod(taken(n) or 1 for n in x) <= _SMALL_ENOUGH_TO_RUN for x in shapes)


def _filled(shape, dtype):
    random = np.random.default_rng(0)
    numbers = random.normal(size=shape) if dtype.kind == "f" else random.integers(0, 3, shape)
    return np.asarray(numbers).astype(dtype)


def _inputs(model, sizes):
    """None if the model is large: a valid one may be as slow as it likes."""
    free = names_in(size for x in model.inputs.values() for size in x.shape)
    for each in [sizes] if sizes else (dict.fromkeys(free, size) for size in _SIZES):
        with contextlib.suppress(webnn.ValidationError):
            if not _is_small(bound := model._resized(each)):
                return None
            return {name: _filled(x.shape, x.dtype) for name, x in bound.inputs.items()}
    # The graph must refuse these.
    shapes = {n: [substituted(s, each.get) for s in x.shape] for n, x in model.inputs.items()}
    if not all(0 <= n <= 64 for x in shapes.values() for n in x) or not _is_small(model):
        return None
    return {name: _filled(shapes[name], x.dtype) for name, x in model.inputs.items()}


def _few_trips(model):
    grows = any(node.bodies and node.found_names for node in all_nodes(model))
    trips, most = count(), _MOST_GROWING_TRIPS if grows else _MOST_TRIPS
    return stopping_when(lambda: next(trips) > most)


def _computed(context, model, inputs):
    with context.compile(model) as graph, _few_trips(model):
        if inputs is None:
            return None
        if context.device.backend == "reference":
            return context.compute(graph, inputs)
        return computed_in_guards(context, graph, inputs, at_end=True)


def _saved_again(model, folder):
    webnn.save(model, path := folder / "again.wnn")
    try:
        again = webnn.load(path)
    except webnn.Error as error:
        raise AssertionError("it loaded, but its copy does not") from error
    assert (again.inputs, again.outputs) == (model.inputs, model.outputs)
    assert again.metadata == model.metadata
    return again


def _is_tame(model):
    for node in all_nodes(model):
        numbers = [x.constant for x in node.inputs if x.is_constant and "float" in x.data_type]
        for each in (*numbers, *(x for x in node.options.values() if isinstance(x, float))):
            sizes = np.abs(each, dtype=float)
            if not np.all((sizes == 0) | (sizes == np.inf) | ((sizes < _TAME) & (sizes > 1e-13))):
                return False
    return True


def _require_alike(model, actual, expected, is_exact):
    is_random = any(node.operator is webnn.ops.random for node in all_nodes(model))
    # A tie may round either way.
    is_quantized = any("quantize" in node.operator.name for node in all_nodes(model))
    has_halves = any(x.data_type == "float16" for node in all_nodes(model) for x in node.outputs)
    bound = 0.02 if is_quantized or has_halves else 1e-3
    for name, wanted in () if is_random else expected.items():
        found = actual[name]
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype), name
        if is_exact:
            assert found.tobytes() == wanted.tobytes(), f"{name} differs in its saved copy"
        elif found.size and _is_tame(model):
            if found.dtype.itemsize == 1 and is_quantized:
                found = np.where(abs(found - wanted.astype(int)) <= 1, wanted, found)
            error = relative_error(found.astype(float), wanted.astype(float))
            assert error <= bound, f"{name} is off by {error}"


def _through_load(path, file, contexts):
    reference, *others = contexts
    model = webnn.load(path, **file.options)
    if len(model.nodes) > _MOST_NODES:
        return "loaded"
    again, inputs = _saved_again(model, path.parent), _inputs(model, file.sizes)
    try:
        expected = _computed(reference, again, inputs)
    except webnn.Error:
        for context in others:  # it may refuse as well, but not crash
            with contextlib.suppress(webnn.Error):
                _computed(context, model, inputs)
        raise
    if expected is None:
        return "loaded"
    if file.expected is not None:
        assert expected["y"].tolist() == [file.expected], f"{expected} for {file.expected}"
    for context in others or [reference]:
        try:
            actual = _computed(context, model, inputs)
        except webnn.Error as error:
            raise AssertionError("only its saved copy runs, on the reference") from error
        _require_alike(model, actual, expected, context is reference)
    return "result"


def _with_its_code(path, file, _):
    from webnn_cpu._library import Library

    context = webnn.create_context(backend="cpu", threads=1, cache=False)
    no_code = mock.patch.object(Library, "__init__", side_effect=AssertionError("code was linked"))
    with contextlib.nullcontext() if file.is_intact else no_code:
        model = webnn.load(path, allow_compiling=False, **file.options)
        _computed(context, model, _inputs(model, None))
    assert file.is_intact, "the damage went unnoticed"
    return "result"


def _through_stand_in(path, file, _):
    from webnn_onnx import compat

    options = compat.SessionOptions()
    options.intra_op_num_threads = 1
    session = compat.InferenceSession(path, options)
    repr([(x.name, x.type, x.shape) for x in (*session.get_inputs(), *session.get_outputs())])
    if (inputs := _inputs(model := webnn.load(path), None)) is None:
        return "loaded"
    for each in session.get_inputs():
        if each.type == "tensor(bool)":
            inputs[each.name] = inputs[each.name].astype(bool)
    with _few_trips(model):
        session.run(None, inputs)
    return "result"


def _verdict(format, path, file, contexts):
    exercise = {"trusted-wnnc": _with_its_code, "stand-in": _through_stand_in}
    try:
        return exercise.get(format, _through_load)(path, file, contexts), ""
    except webnn.Error as error:
        cause = error
        while cause := cause.__cause__ or (not cause.__suppress_context__ and cause.__context__):
            if isinstance(cause, MemoryError | RecursionError):  # a limit should have done this
                raise
        assert format != "trusted-wnnc" or isinstance(error, webnn.ValidationError), error
        assert not file.is_intact, error
        is_refused = format == "trusted-wnnc" or str(error).startswith("cannot load")
        if _VAGUE.search(text := str(error)):
            return "vague", text[:2000]
        return "refused" if is_refused else "loaded", text[:2000]


def _work(names, folder, backend):
    """A name is a file's format and number, or its path. Each gets a line of JSON."""
    root, opened = Path(folder), []
    sys.addaudithook(lambda event, arguments: event == "open" and opened.append(arguments[0]))
    warnings.simplefilter("ignore")
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    guard_cpu_memory(pytest.MonkeyPatch(), apart=False)
    contexts = [
        webnn.create_context(backend=each, threads=1, cache=False)
        for each in dict.fromkeys(["reference", backend])
    ]
    taken = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (taken + MEMORY_BYTES,) * 2)
    for name in names:
        if isinstance(name, list):
            format, file = name[0], spoiled(*name)
            (path := root / "model" / f"model{file.suffix}").write_bytes(file.contents)
        else:
            format, file, path = "", Spoiled("", b""), Path(name)
        opened.clear()
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # both signals kill, even inside C
        signal.alarm(_WAITING_SECONDS)
        try:
            verdict, detail = _verdict(format, path, file, contexts)
        except Exception:
            verdict, detail = "fault", traceback.format_exc(-4)[-2500:]
        seconds = max(CPU_SECONDS - signal.setitimer(signal.ITIMER_PROF, 0)[0], 0)
        paths = {Path(each).resolve() for each in opened[:] if isinstance(each, str | Path)}
        if (root / DECOY).resolve() in paths:
            verdict, detail = "fault", "it opened a file outside the model's folder"
        print(json.dumps([verdict, detail, seconds]), flush=True)


def outcomes(names, backend="reference"):
    """For each name: a verdict, a message, and the CPU seconds taken.

    The verdicts are "result", "loaded" for a model that is too large to run or whose run raises,
    "refused", "vague" for an error whose cause is an exception of Python's, and "fault".
    """
    pending = list(names)
    with tempfile.TemporaryDirectory() as folder:
        (home := Path(folder) / "model").mkdir()
        for file in (home / "data", home.parent / DECOY):
            file.write_bytes(bytes(4096))
        (home / "link").symlink_to(home.parent / DECOY)
        (home / "up").symlink_to(home.parent)
        environment = os.environ | _ONE_THREAD | {"WEBNN_CACHE_DIR": f"{folder}/cache"}
        while pending:
            command, pipe = [sys.executable, __file__], subprocess.PIPE
            with subprocess.Popen(
                command, stdin=pipe, stdout=pipe, text=True, env=environment
            ) as worker:
                json.dump([pending, folder, backend], worker.stdin)
                worker.stdin.close()
                for line in worker.stdout:
                    yield pending.pop(0), *json.loads(line)
            if pending:
                if worker.returncode >= 0:
                    raise RuntimeError(f"the fuzzer itself failed at {pending[0]}")
                yield pending.pop(0), "fault", signal.strsignal(-worker.returncode), 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="+", help=f"such as wnn=100, of {', '.join(FORMATS)}")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--backend", default="reference", help="is held to the reference")
    parser.add_argument("--all", action="store_true", help="print every outcome, not only faults")
    given = parser.parse_args()
    wanted = (each.split("=") for each in given.counts)
    names = [[format, given.first + n] for format, total in wanted for n in range(int(total))]
    counts, slowest = defaultdict(Counter), defaultdict(float)
    for (format, number), verdict, detail, seconds in outcomes(names, given.backend):
        counts[format][verdict] += 1
        slowest[format] = max(slowest[format], seconds)
        if verdict == "fault" or given.all:
            print(f"{format} {number} {verdict} {seconds:.3f} s: {detail}", flush=True)
    for format, tally in counts.items():
        print(f"{format}: {dict(tally)}; the slowest took {slowest[format]:.1f} s")
    return any(tally["fault"] for tally in counts.values())


if __name__ == "__main__":
    sys.exit(main() if sys.argv[1:] else _work(*json.load(sys.stdin)))
