"""Ctrl-C at each line in turn, after which the same objects must still be right."""

import gc
import importlib
import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import llvmlite.binding as llvm
import numpy as np
import pytest
from interrupting import interrupted
from present_backends import BACKENDS, context_on

import webnn
from webnn_cpu import _jit
from webnn_cpu._library import Library
from webnn_cpu._target import runnable_targets

RUNTIME = "webnn/_runtime/", "_executable.py", "webnn_opencl/", "webnn_onnx/_session.py"


def rows(count):
    return np.arange(3 * count, dtype=np.float32).reshape(count, 3)


def compiled(backend):
    b = webnn.GraphBuilder(context := context_on(backend, threads=1, fallback=False))
    x = b.input("x", ["rows", 3])
    return context, b.build({"y": x - b.reduce_max(x, axes=[0])})


def check(context, graph, x):
    np.testing.assert_array_equal(context.compute(graph, {"x": x})["y"], x - x.max(0))


@pytest.mark.parametrize("backend", BACKENDS[1:])
def test_a_call_with_a_new_shape(backend):
    context, graph = compiled(backend)
    check(context, graph, rows(1))
    for line in itertools.count():
        new = rows(3 + line)
        was_interrupted = interrupted(partial(context.compute, graph, {"x": new}), line, *RUNTIME)
        check(context, graph, rows(2) + line)
        check(context, graph, new)
        check(context, graph, rows(2) - line)
        if not was_interrupted:
            break
    assert line > 100


def test_a_shape_that_fails_to_be_prepared_harms_no_other(monkeypatch):
    context, graph = compiled("cpu")
    with monkeypatch.context() as patch, pytest.raises(webnn.OperationError):
        executable = importlib.import_module("webnn_cpu._executable").CpuExecutable
        patch.setattr(executable, "at", lambda *_: 1 / 0)
        context.compute(graph, {"x": rows(2)})
    gc.collect()  # frees the half-made program
    check(context, graph, rows(77))


@pytest.mark.parametrize("backend", ["cpu", "opencl"])
def test_a_dispatch_leaves_its_output_old_or_new_or_unreadable(backend):
    context, graph = compiled(backend)
    x, y = (context.create_tensor([2, 3], readable=True, writable=True) for _ in "xy")
    context.write_tensor(x, rows(2))
    dispatch, seen = partial(context.dispatch, graph, {"x": x}, {"y": y}), set()
    for line in itertools.count():
        context.write_tensor(y, np.ones((2, 3)))
        was_interrupted = interrupted(dispatch, line, *RUNTIME, "contextlib.py")
        with suppress(webnn.OperationError):
            seen.add(tuple(context.read_tensor(y).ravel()))
        if not was_interrupted:
            break
    assert seen == {(1,) * 6, (-3, -3, -3, 0, 0, 0)}


def test_compiling_and_loading_code_leaves_llvm_to_other_threads():
    target, lock = list(runnable_targets().values())[-1], llvm.ffi.lib._lock._lock

    def build():
        Library(_jit.machine_code(target, lambda module: None))

    def is_free():
        return lock.acquire(timeout=60) and not lock.release()

    with ThreadPoolExecutor(1) as other:
        for line in itertools.count(0, 3):
            if not interrupted(build, line, "llvmlite/binding/"):
                break
            assert other.submit(is_free).result()
    assert line > 100
