"""Programs that fork at the worst moment: `python fork_scenarios.py SCENARIO ARGUMENT`."""

import faulthandler
import os
import signal
import sys
import threading
import time
import traceback
import unittest
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

import webnn
from webnn import ops
from webnn._system.fork_locks import between_forks, matmul

SIZE = 256  # enough for NumPy's BLAS to use its threads
PATIENCE = 60  # seconds after which a process shows where it hangs, and ends


def fork_and(job):
    if (child := os.fork()) == 0:
        signal.alarm(PATIENCE)
        try:
            job()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def ones(b, *shape):
    return b.constant(np.ones(shape, np.float32))


PRODUCTS = {
    "matmul": lambda b, x: x @ x,
    "gemm": lambda b, x: b.gemm(x, ones(b, SIZE, SIZE)),
    "conv2d": lambda b, x: b.conv2d(b.reshape(x, [1, SIZE, 16, 16]), ones(b, SIZE, SIZE, 1, 1)),
    "conv_transpose2d": lambda b, x: b.conv_transpose2d(
        b.reshape(x, [1, SIZE, 16, 16]), ones(b, SIZE, SIZE, 1, 1)
    ),
    "gru_cell": lambda b, x: b.gru_cell(
        x, ones(b, 3 * SIZE, SIZE), ones(b, 3 * SIZE, SIZE), x, SIZE
    ),
}


def during_products(operator):
    b = webnn.GraphBuilder()
    model = b.model({"y": PRODUCTS[operator](b, b.input("x", [SIZE, SIZE]))})
    context = webnn.create_context(backend="reference")
    graph, inputs = context.compile(model, simplify=False), {"x": np.ones((SIZE, SIZE), np.float32)}
    expected = context.compute(graph, inputs)["y"]
    done = threading.Event()

    def check():
        assert (context.compute(graph, inputs)["y"] == expected).all()

    def repeat():
        while not done.is_set():
            check()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    for _ in range(15):
        fork_and(check)
    done.set()
    thread.join()


def _first_use():
    b = webnn.GraphBuilder()
    model = b.model({"y": b.input("x", [1, SIZE]) @ ones(b, SIZE, SIZE)})
    context = webnn.create_context(backend="cpu")
    y = context.compute(context.compile(model), {"x": np.ones((1, SIZE), np.float32)})["y"]
    assert (y == SIZE).all()


def during_import(module):
    """Fork while another thread's first use of the backend has that module half imported."""
    reached = threading.Event()

    def linger(event, arguments):
        caller = sys._getframe(1).f_globals["__name__"] if event == "import" else ""
        if caller == module and threading.current_thread() is thread and not reached.is_set():
            reached.set()
            time.sleep(0.3)

    thread = threading.Thread(target=_first_use)
    sys.addaudithook(linger)
    thread.start()
    reached.wait()
    fork_and(_first_use)
    thread.join()


def _lingering_at(is_there, job):
    """Start a thread on the job, and return while it waits at the first such event."""
    reached = threading.Event()

    def linger(frame, event, argument):
        if not reached.is_set() and is_there(frame, event):
            reached.set()
            time.sleep(0.3)

    thread = threading.Thread(target=lambda: (sys.setprofile(linger), job()))
    thread.start()
    reached.wait()
    return thread


def _entering(name):
    return lambda frame, event: event == "call" and frame.f_code.co_name == name


def _doubling():
    b = webnn.GraphBuilder(context := webnn.create_context(backend="reference"))
    return context, b.build({"y": b.input("x", ["n"]) * 2})


def during_property(name):
    """Fork while another thread computes a cached property, which the child then needs."""
    context, graph = _doubling()

    def check(size):
        assert context.compute(graph, {"x": np.ones(size)})["y"].tolist() == [2] * size

    thread = _lingering_at(_entering(name), lambda: check(2))
    fork_and(lambda: check(3))
    thread.join()


def during_dispatch(function):
    """The child has no thread that would finish the output."""
    context, graph = _doubling()
    x, y = (context.create_tensor([2], readable=True) for _ in "xy")

    def check():
        with unittest.TestCase().assertRaisesRegex(webnn.OperationError, "cut it short"):
            context.read_tensor(y)

    job = partial(context.dispatch, graph, {"x": x}, {"y": y})
    thread = _lingering_at(_entering(function), job)
    fork_and(check)
    thread.join()
    assert context.read_tensor(y).tolist() == [0, 0]


def during_draws(size):
    """NumPy holds a generator's lock while it draws, and lets other threads run."""
    b = webnn.GraphBuilder(context := webnn.create_context(backend="reference"))
    graph = context.compile(b.model({"y": ops.random(b, shape=[int(size)], seed=1)}))

    def check():
        assert context.compute(graph, {})["y"][:1000].std() > 0.2

    thread = _lingering_at(_entering("draw"), check)
    time.sleep(0.31)
    fork_and(check)
    thread.join()


def with_ctrl_c(_):
    """It comes while the fork waits for a product, and must not shut later products out."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.unraisablehook = lambda report: None  # Python drops what a fork's hooks raise
    x = np.ones((2, 2))

    def slow():
        time.sleep(0.1)
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(0.1)

    thread = _lingering_at(_entering("slow"), lambda: between_forks(slow))
    fork_and(lambda: matmul(x, x))
    thread.join()
    with ThreadPoolExecutor(1) as other:
        assert (other.submit(matmul, x, x).result() == 2).all()


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
    faulthandler.register(signal.SIGALRM, chain=True)
    signal.alarm(2 * PATIENCE)
    globals()[sys.argv[1]](*sys.argv[2:])
