"""Threads, cancellation, destruction, child processes and exit, on every backend."""

import asyncio
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import fork_scenarios
import load_scenarios
import numpy as np
import pytest
from fakes import FakeBackend
from load_scenarios import SIZE, check_product, product_model
from present_backends import BACKENDS, context_on

import webnn

THREADS = 8
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.param


@pytest.fixture
def context(backend, tmp_path):
    with context_on(backend, threads=2, cache=tmp_path) as context:
        yield context


def together(job):
    barrier = threading.Barrier(THREADS)
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(lambda n: (barrier.wait(), job(n))[1], range(THREADS)))


def test_eight_threads_share_a_graph(context):
    graph = context.compile(product_model())
    together(lambda n: [check_product(context, graph, n + turn) for turn in range(10)])


def test_eight_threads_build_and_run_their_own_graphs(backend, context):
    def job(n):
        own = context_on(backend, threads=2) if n % 2 else context
        b = webnn.GraphBuilder(own)
        graph = b.build({"y": b.input("x", [SIZE, SIZE]) @ b.constant(np.full((SIZE, 9), n + 0.0))})
        for turn in range(10):
            y = own.compute(graph, {"x": np.full((SIZE, SIZE), turn)})["y"]
            assert (y == SIZE * n * turn).all()

    together(job)


def test_eight_threads_keep_the_order_of_their_dispatches(context):
    b = webnn.GraphBuilder(context)
    graph = b.build({"next": b.input("state", [100]) + 1})

    def job(n):
        state, spare = (context.create_tensor([100], readable=True, writable=True) for _ in "ab")
        context.write_tensor(state, np.full(100, 100 * n))
        for _ in range(20):
            context.dispatch(graph, {"state": state}, {"next": spare})
            state, spare = spare, state
        assert (context.read_tensor(state) == 100 * n + 20).all()

    together(job)


def test_cancelled_calls_leave_the_graph_usable(context):
    graph, inputs = context.compile(product_model()), {"x": np.ones((SIZE, SIZE), np.float32)}
    tensor = context.create_tensor([SIZE], readable=True)

    async def main():
        calls = [context.compile_async(graph.model), context.read_tensor_async(tensor)]
        calls += [context.compute_async(graph, inputs) for _ in range(20)]
        tasks = [asyncio.create_task(call) for call in calls]
        await asyncio.sleep(0)
        for task in tasks[:-1]:
            task.cancel()
        *cancelled, kept = await asyncio.gather(*tasks, return_exceptions=True)
        assert all(isinstance(each, asyncio.CancelledError) for each in cancelled)
        assert (kept["y"] == SIZE).all()

    asyncio.run(main())
    check_product(context, graph)


def test_a_cancelled_call_is_done_with_out_when_it_raises():
    started, released = threading.Event(), threading.Event()

    def slowly(compute, inputs, outputs):
        started.set()
        released.wait()
        compute(inputs, outputs)

    context = FakeBackend(run=slowly).context()
    graph, x = context.compile(product_model()), np.ones((SIZE, SIZE), np.float32)
    out = np.zeros_like(x)

    async def main():
        task = asyncio.create_task(context.compute_async(graph, {"x": x}, out={"y": out}))
        await asyncio.to_thread(started.wait)
        for _ in range(5):
            task.cancel()
            await asyncio.sleep(0)
        was_waiting = not task.done()
        released.set()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert was_waiting and (out == SIZE).all()

    asyncio.run(main())


@pytest.mark.parametrize("victim", ["graph", "tensors", "context"])
def test_destroy_during_runs_gives_right_results_and_then_an_error(context, victim):
    graph = context.compile(product_model())
    x, y = (context.create_tensor([SIZE, SIZE], readable=True, writable=True) for _ in "xy")
    context.write_tensor(x, np.ones((SIZE, SIZE)))
    running = threading.Semaphore(0)

    def job(n):
        if n == 0:
            for _ in range(2 * THREADS):
                assert running.acquire(timeout=120)
            for each in {"graph": [graph], "tensors": [x, y], "context": [context]}[victim]:
                each.destroy()
            return
        with pytest.raises(webnn.InvalidStateError, match="destroyed"):
            while True:
                if n % 2 and victim != "tensors":
                    check_product(context, graph, n)
                else:
                    context.dispatch(graph, {"x": x}, {"y": y})
                    assert (context.read_tensor(y) == SIZE).all()
                running.release()

    together(job)


def scenario(name, argument, program=load_scenarios):
    command = [sys.executable, program.__file__, name, argument]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (process.returncode, process.stderr) == (0, "")
    return process.stdout.splitlines()


def test_objects_in_reference_cycles_are_freed_safely(backend):
    scenario("collect_cycles", backend)


def test_the_exit_is_clean_with_work_in_flight(backend):
    scenario("exit_with_work_in_flight", backend)


def test_a_spawned_child_compiles_a_pickled_model(backend):
    scenario("spawn", backend)


@needs_fork
def test_a_forked_child_works_or_says_why_not(backend):
    first, *later = scenario("fork", backend)
    assert first == "works"  # the parent had not started the backend yet
    expected = "works" if backend in ("reference", "cpu") else "before this process was forked"
    assert len(later) == 12 and all(expected in line for line in later), later


@needs_fork
@pytest.mark.parametrize("operator", fork_scenarios.PRODUCTS)
def test_a_fork_during_a_matrix_product_harms_neither_process(operator):
    scenario("during_products", operator, fork_scenarios)


@needs_fork
@pytest.mark.parametrize(
    "module",
    ["importlib.metadata", "webnn_cpu", "webnn_cpu._target", "webnn_cpu._device", "ml_dtypes"],
)
def test_a_child_can_use_a_backend_that_another_thread_was_starting(module):
    scenario("during_import", module, fork_scenarios)


@needs_fork
@pytest.mark.parametrize(
    ("name", "argument"),
    [
        ("during_property", "output_layouts"),
        ("during_dispatch", "evaluate"),
        ("during_draws", "20000000"),
        ("with_ctrl_c", ""),
    ],
)
def test_a_fork_leaves_no_lock_held_and_no_tensor_half_written(name, argument):
    scenario(name, argument, fork_scenarios)


@needs_fork
def test_a_child_does_not_free_an_engine_whose_threads_it_lacks():
    scenario("fork_with_a_traceback", "onnxruntime")


@needs_fork
@pytest.mark.parametrize("backend", ["onnxruntime", "opencl"])
def test_nor_does_it_free_what_only_another_thread_held(backend):
    scenario("fork_with_a_local", backend)
