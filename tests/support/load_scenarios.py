"""Whole programs that the load tests run: `python load_scenarios.py SCENARIO BACKEND`."""

import gc
import multiprocessing
import sys
import threading
import time
import warnings
import weakref

import numpy as np
from present_backends import context_on

import webnn
import webnn.backend

SIZE = 192  # enough for engines to use their threads


def product_model():
    b = webnn.GraphBuilder()
    x = b.input("x", [SIZE, SIZE])
    return b.model({"y": b.relu(x @ x)})


def check_product(context, graph, number=2):
    y = context.compute(graph, {"x": np.full((SIZE, SIZE), number, np.float32)})["y"]
    assert (y == SIZE * number**2).all()


def _compile_and_check(backend, model):
    with context_on(backend, threads=2) as context:
        check_product(context, context.compile(model))


def _busy(context, graph):
    """Jobs that never end: they compute, dispatch and compile."""
    x, y = (context.create_tensor([SIZE, SIZE], readable=True) for _ in "xy")
    jobs = [
        lambda: check_product(context, graph),
        lambda: (context.dispatch(graph, {"x": x}, {"y": y}), context.read_tensor(y)),
        lambda: context.compile(graph.model),
    ]
    started = threading.Barrier(len(jobs) + 1)

    def repeat(job):
        job()
        started.wait()
        while True:
            job()

    for job in jobs:
        threading.Thread(target=repeat, args=[job], daemon=True).start()
    started.wait()


def exit_with_work_in_flight(context, graph):
    _busy(context, graph)


def collect_cycles(context, graph):
    """The collector finalizes what it finds in any order."""
    for _ in range(5):
        own = context_on(context.device.backend, threads=2)
        cycle = [own, own.compile(graph.model), own.create_tensor([SIZE, SIZE])]
        check_product(*cycle[:2])
        cycle.append(cycle)
        del own, cycle
        gc.collect()
    check_product(context, graph)


def _in_child(method, function, *arguments):
    child = multiprocessing.get_context(method).Process(target=function, args=arguments)
    child.start()
    child.join(120)
    child.kill()
    assert child.exitcode == 0, child.exitcode


def spawn(context, graph):
    _in_child("spawn", _compile_and_check, context.device.backend, graph.model)


def _report(job):
    try:
        job()
        print("works", flush=True)
    except webnn.Error as error:
        print(error, flush=True)


def _after_fork(context, graph):
    _report(lambda: check_product(context, graph))
    _report(lambda: context.read_tensor(context.create_tensor([1], readable=True)))
    _report(lambda: _compile_and_check(context.device.backend, graph.model))
    context.destroy()


def fork(context, graph):
    _in_child("fork", _after_fork, context, graph)
    _busy(context, graph)
    for _ in range(3):
        _in_child("fork", _after_fork, context, graph)
    check_product(context, graph)


def fork_with_a_traceback(context, graph):
    """It alone keeps a destroyed graph's engine alive, and the child drops it."""
    errors, own = [], context.compile(graph.model)
    try:
        context.compute(own, {"x": np.ones(1)})
    except webnn.ValidationError as error:
        errors.append(error)
    own.destroy()
    del own
    time.sleep(2)  # idle threads spin for a while before they wait on a lock
    _in_child("fork", lambda: (errors.clear(), gc.collect()))


def fork_with_a_local(context, graph):
    """Only another thread holds these, so Python frees them in the child before any hook runs."""
    local, held, done = threading.local(), threading.Event(), threading.Event()
    watched = []

    def hold():
        local.context = context_on(context.device.backend, threads=2)
        local.graph = local.context.compile(graph.model)
        watched.append(weakref.ref(local.graph._program.steps[0].executable))
        local.tensor = local.context.create_tensor([1])
        if isinstance(local.tensor._storage, webnn.backend.Buffer):
            watched.append(weakref.ref(local.tensor._storage))
        held.set()
        done.wait()

    def check():
        assert all(each() is not None for each in watched)

    threading.Thread(target=hold, daemon=True).start()
    held.wait()
    _in_child("fork", check)
    done.set()


if __name__ == "__main__":
    scenario, backend = sys.argv[1:]
    warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
    if scenario == "fork":
        _in_child("fork", _report, lambda: _compile_and_check(backend, product_model()))
    context = context_on(backend, threads=2)
    graph = context.compile(product_model())
    check_product(context, graph)
    globals()[scenario](context, graph)
