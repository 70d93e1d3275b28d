"""Tensors on the device, sharing with pyopencl, and what happens when the driver fails."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest
from graphs import model_of, normal
from opencl_devices import AS_CPU, AS_GPU, backend_as, cl_context, context_as, traits_as

import webnn
import webnn_opencl
from webnn.backend import Cache, DeviceLost
from webnn_opencl import _backend, _backlog, _driver, _executable, _flaws

X = normal(8)
DOUBLE = model_of(lambda b, x: x * 2, x=X)


def rewriting_source(monkeypatch, change):
    original = _executable.program_source

    def rewritten(*arguments):
        source, uses_scratch = original(*arguments)
        return change(source), uses_scratch

    monkeypatch.setattr(_executable, "program_source", rewritten)


def test_kernels_for_a_cpu_call_no_function_to_move_a_vector(monkeypatch):
    """Most builds of PoCL would not inline it."""
    sources = []
    rewriting_source(monkeypatch, lambda source: sources.append(source) or source)
    x, context = normal(9, 70), context_as(**AS_CPU)
    graph = context.compile(model_of(lambda b, x: b.abs(x @ b.transpose(x)), x=x))
    (y,) = context.compute(graph, {"x": x}).values()
    np.testing.assert_allclose(y, abs(x @ x.T), atol=1e-4)
    assert not any(name in sources[-1] for name in ("vload", "vstore", "fabs"))


def test_state_stays_on_the_device_between_dispatches(monkeypatch):
    context = webnn.create_context(backend="opencl", fallback=False)
    graph = context.compile(DOUBLE)
    one, other = (context.create_tensor([8], readable=True, writable=True) for _ in range(2))
    assert not context.read_tensor(one).any()
    context.write_tensor(one, X)
    with monkeypatch.context() as patch:
        patch.setattr(_driver.DeviceBuffer, "read", None)
        patch.setattr(_driver.DeviceBuffer, "write", None)
        for _ in range(5):
            context.dispatch(graph, {"x": one}, {"y": other})
            one, other = other, one
    np.testing.assert_array_equal(context.read_tensor(one), X * 32)
    np.testing.assert_array_equal(context.compute(graph, {"x": X})["y"], X * 2)


def test_tensors_and_arrays_share_memory_on_the_users_queue():
    queue = cl.CommandQueue(cl_context())
    context = webnn_opencl.from_queue(queue, fallback=False)
    given, result = cl.array.to_device(queue, X), context.create_tensor([8])
    tensor, array = webnn_opencl.as_tensor(context, given), webnn_opencl.as_array(result)
    given.set(X + 1)
    context.dispatch(context.compile(DOUBLE), {"x": tensor}, {"y": result})
    np.testing.assert_array_equal(array.get(), (X + 1) * 2)
    assert array.queue == queue
    assert webnn_opencl.as_array(tensor).data == given.data


@pytest.mark.skipif(sys.platform == "win32", reason="its drivers take no signals")
def test_the_driver_leaves_ctrl_c_to_python():
    """PoCL's own handler deletes the files of builds in other threads."""
    program = """if True:
        import ctypes, signal, webnn
        before = ctypes.pythonapi.PyOS_getsig(signal.SIGINT)
        webnn.create_context(backend="opencl")
        assert ctypes.pythonapi.PyOS_getsig(signal.SIGINT) == before
    """
    subprocess.run([sys.executable, "-c", program], check=True, timeout=300)


def test_ctrl_c_is_seen_while_the_device_is_busy(monkeypatch):
    """A closed gate holds the queue, and every run counts as a long one."""
    monkeypatch.setattr(_backlog, "_STRETCH_WORK", 1e-3)
    queue, gate = cl.CommandQueue(cl_context()), cl.UserEvent(cl_context())
    context = webnn_opencl.from_queue(queue, fallback=False)
    graph = context.compile(DOUBLE)
    x, y = (context.create_tensor([8], readable=True, writable=True) for _ in range(2))
    context.write_tensor(x, X)
    cl.enqueue_barrier(queue, wait_for=[gate])
    context.dispatch(graph, {"x": x}, {"y": y})
    complete = cl.command_execution_status.COMPLETE
    rescue = threading.Timer(30, gate.set_status, [complete])
    rescue.start()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
        context.read_tensor(y)
    rescue.cancel()
    signal.signal(signal.SIGINT, previous)
    assert gate.command_execution_status != complete
    gate.set_status(complete)
    np.testing.assert_array_equal(context.read_tensor(y), X * 2)
    np.testing.assert_array_equal(context.compute(graph, {"x": X})["y"], X * 2)


def test_what_cannot_be_shared_is_refused():
    queue = cl.CommandQueue(cl_context())
    context, host = webnn_opencl.from_queue(queue), webnn.create_context(backend="reference")
    square = cl.array.to_device(queue, normal(4, 4))
    elsewhere = cl.Context(cl_context().devices)
    foreign = cl.array.to_device(cl.CommandQueue(elsewhere), X)
    unordered = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    for cause, call in {
        "slice or transposed": lambda: webnn_opencl.as_tensor(context, square.T),
        "a slice": lambda: webnn_opencl.as_tensor(context, square[1:]),
        "another OpenCL context": lambda: webnn_opencl.as_tensor(context, foreign),
        "float64": lambda: webnn_opencl.as_tensor(context, square.view(np.float64)),
        "a pyopencl array": lambda: webnn_opencl.as_tensor(context, X),
        "on reference": lambda: webnn_opencl.as_tensor(host, square),
        "no tensor in": lambda: webnn_opencl.as_array(host.create_tensor([1])),
        "a CommandQueue": lambda: webnn_opencl.from_queue(cl_context()),
        "out of order": lambda: webnn_opencl.from_queue(
            cl.CommandQueue(cl_context(), properties=unordered)
        ),
    }.items():
        with pytest.raises(webnn.ValidationError, match=cause):
            call()


@pytest.mark.parametrize(
    ("kind", "unified", "expected"),
    [
        (cl.device_type.GPU, False, ("gpu", True, True)),
        (cl.device_type.GPU | cl.device_type.DEFAULT, True, ("gpu", False, True)),
        (cl.device_type.CPU, True, ("cpu", False, True)),
        (cl.device_type.CPU | cl.device_type.GPU, False, ("cpu", False, False)),
        (cl.device_type.ACCELERATOR, False, ("npu", False, False)),
    ],
)
def test_devices_have_their_true_type(kind, unified, expected):
    device = _backend.described("opencl:0", "name", "platform", kind, unified)
    assert (device.type, device.discrete, device.automatic) == expected


def test_choosing_another_backend_loads_no_driver():
    script = "import sys, webnn; webnn.devices(); assert 'pyopencl' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def problem_with(**variables):
    command = [sys.executable, "-m", "webnn", "devices", "--json"]
    report = json.loads(subprocess.check_output(command, env=os.environ | variables))
    assert "opencl:0" not in json.dumps(report["devices"])
    return json.dumps(report)


def test_no_platform_is_explained(tmp_path):
    assert "no OpenCL platform" in problem_with(OCL_ICD_VENDORS=str(tmp_path / "absent"))


@pytest.mark.skipif(sys.platform != "linux", reason="it builds a driver with the system's cc")
def test_a_driver_that_crashes_takes_nothing_with_it(tmp_path):
    source, library = tmp_path / "driver.c", tmp_path / "driver.so"
    source.write_text("__attribute__((constructor)) void start(void) { __builtin_trap(); }")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    assert "listing the OpenCL devices failed" in problem_with(OCL_ICD_FILENAMES=str(library))


def test_a_driver_that_is_missing_here_is_not_replaced_by_another():
    with pytest.raises(webnn.NotSupportedError, match="'Absent' does not load"):
        _driver.device_at("Absent", "OpenCL 3.0", "A device", 0)


def test_drivers_that_cannot_serve_are_known_by_their_version():
    assert "older than this CPU" in _flaws.why_unusable(
        "OpenCL 3.0 PoCL HSTR: pthread-x86_64-unknown-linux-gnu-generic"
    )
    assert "1.2 is needed" in _flaws.why_unusable("OpenCL 1.1 Mesa 22.3")
    assert _flaws.why_unusable("OpenCL 3.0 CUDA") is None


def test_a_failed_build_keeps_its_log(monkeypatch):
    rewriting_source(monkeypatch, lambda source: source.replace("b0 +=", "unheard_of +="))
    with pytest.raises(webnn.OperationError, match=r"(?s)failed to build.*unheard_of"):
        context_as().compile(DOUBLE)


def test_memory_that_the_device_lacks_is_refused_and_the_context_lives_on():
    backend = backend_as(largest_buffer=1 << 20, memory_bytes=1 << 21)
    context = webnn.create_context(backend=backend, fallback=False)
    with pytest.raises(webnn.OperationError, match="allocates at most 1 MiB"):
        context.create_tensor([1 << 19])
    with pytest.raises(webnn.NotSupportedError, match="largest buffer"):
        context.compile(model_of(lambda b, x: -x, x=normal(1 << 19)))
    heavy = lambda b, x: sum((b.constant(normal(1 << 18, seed=n)) for n in range(3)), x)  # noqa: E731
    with pytest.raises(webnn.OperationError, match="the graph needs 3 MiB"):
        context.compile(model_of(heavy, x=normal(1 << 18)))
    np.testing.assert_array_equal(context.compute(context.compile(DOUBLE), {"x": X})["y"], X * 2)


def test_a_queue_that_no_longer_answers_loses_the_context(monkeypatch):
    """No device can be unplugged here, so the driver's real refusal of another call stands in."""

    def refused(*_):
        cl.Buffer(cl_context(), cl.mem_flags.READ_WRITE, 0)

    context = context_as()
    graph = context.compile(DOUBLE)
    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", refused)
    with pytest.raises(webnn.OperationError, match="failed to run the graph"):
        context.compute(graph, {"x": X})
    assert context.lost is None
    monkeypatch.setattr(cl, "enqueue_marker", refused)
    with pytest.raises(DeviceLost):
        context.compute(graph, {"x": X})
    assert "no longer answers" in context.lost


def test_binaries_are_cached_and_a_refused_one_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setattr(_driver.Queue, "_caches_programs", False)
    queue, cache = _driver.Queue(cl.CommandQueue(cl_context()), traits_as()), Cache(tmp_path)
    source = "kernel void k(global int *p) { *p = 1; }"

    def is_from_source(cache):
        program = queue.program(source, cache)
        assert cl.Kernel(program, "k").num_args == 1
        return program.kind() == cl.program_kind.SOURCE

    assert [is_from_source(cache), is_from_source(cache)] == [True, False]
    assert is_from_source(SimpleNamespace(get=lambda _: b"no binary", enabled=False))


def test_division_and_square_root_are_mended_on_a_device_that_is_3_ulp_off(monkeypatch):
    def roughened(source):
        rough, count = re.subn(r"= (v\d+ / v\d+|sqrt\(v\d+\));", r"= (\1) * 1.0000003f;", source)
        assert count == 2
        return rough

    rewriting_source(monkeypatch, roughened)
    x, y = np.abs(normal(2, 4096)) * np.logspace(-15, 15, 4096, dtype=np.float32)
    x[:4], y[:4] = [0, np.inf, 1, 1], [1, 1, 0, np.inf]
    context = context_as(**AS_GPU)
    graph = context.compile(model_of(lambda b, x, y: [x / y, b.sqrt(x)], x=x, y=y))
    results = context.compute(graph, {"x": x, "y": y})
    with np.errstate(divide="ignore"):
        np.testing.assert_array_max_ulp(results["y"], x / y, 1)
    np.testing.assert_array_max_ulp(results["z"], np.sqrt(x), 1)


def test_without_64_bit_integers_indices_are_narrowed():
    inputs = {"x": X, "at": np.array([7, -1, 0])}
    context = context_as(has_int64=False)
    graph = context.compile(model_of(lambda b, x, at: b.gather(x, at), **inputs))
    np.testing.assert_array_equal(context.compute(graph, inputs)["y"], X[[7, -1, 0]])
    with pytest.raises(webnn.NotSupportedError, match="no int64"):
        context.compile(model_of(lambda b, at: at + at, at=inputs["at"]))


def test_fewer_threads_mean_fewer_work_items():
    device = cl_context().devices[0]
    if device.max_compute_units == 1 or not traits_as().is_cpu:
        pytest.skip("the device is no CPU with several cores")
    assert _driver.traits_of(device, 1) == replace(traits_as(), units=1, most_items=1)
