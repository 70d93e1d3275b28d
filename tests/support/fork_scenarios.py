"""Programs that fork at the worst moment: `python fork_scenarios.py SCENARIO ARGUMENT`."""

import faulthandler
import os
import signal
import sys
import threading
import time
import traceback
import warnings

import numpy as np

import webnn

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


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
    faulthandler.register(signal.SIGALRM, chain=True)
    signal.alarm(2 * PATIENCE)
    globals()[sys.argv[1]](*sys.argv[2:])
