import importlib
import itertools
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fakes import FakeBackend
from interrupting import interrupted
from present_backends import BACKENDS, context_on

import webnn
from webnn import ops
from webnn.backend import ROOM
from webnn.testing import relative_error
from webnn.testing._growth import growth_fault

HEADS, FEATURES = 2, 20
EMPTY = np.zeros((2, HEADS, 0, FEATURES), np.float32)


def decoder(by_update):
    """It attends to a cache, and counts its steps. An id of 4 or more fails after the kernels."""
    b = webnn.GraphBuilder()
    past, x = (b.input(n, [2, HEADS, f"{n}_rows", FEATURES]) for n in ("past", "x"))
    count, id, back = (
        b.input("count", [1]),
        b.input("id", [1], "int32"),
        b.input("back", [2], "int32"),
    )
    if by_update:
        present = ops.cache_update(
            b, past, x * 2, past.shape[2] - back, length=past.shape[2] + x.shape[2]
        )
    else:
        present = b.concat([past, x * 2], 2)
    shift = b.gather(b.constant(np.arange(4.0)), ops.check_indices(b, id + id, sizes=[8]) / 2)
    y = ops.attention(b, x, present, present, causal=True) + shift
    return b.model({"y": y, "present": present, "counted": count + 1}, keep_inputs=True)


def started(context, graph):
    carry = {"present": "past", "counted": "count"}
    return context.stream(graph, carry=carry, initial={"past": EMPTY, "count": [0]})


def inputs_of(number, rows=1, id=1, back=(0, 0)):
    x = np.random.default_rng(number).normal(size=(2, HEADS, rows, FEATURES)).astype(np.float32)
    return {"x": x, "id": [id], "back": back}


def check_steps(context, graph, stream, steps):
    state = stream.state()
    for inputs in steps:
        expected = context.compute(graph, inputs | state)
        state = {"past": expected["present"], "count": expected["counted"]}
        results = stream.step(inputs)
        assert list(results) == ["y"] and relative_error(results["y"], expected["y"]) < 1e-6
    np.testing.assert_equal(stream.state(), state)


@pytest.fixture(scope="module", params=[False, True], ids=["concat", "cache_update"])
def model(request):
    return decoder(request.param)


@pytest.fixture(scope="module", params=BACKENDS)
def compiled(request, model):
    context = context_on(request.param, fallback=False)
    return context, context.compile(model)


def test_a_stream_gives_what_feeding_back_by_hand_gives(compiled):
    stream = started(*compiled)
    check_steps(*compiled, stream, [inputs_of(n, rows) for n, rows in enumerate((3, 1, 1, 70, 1))])
    np.testing.assert_array_equal(stream.state()["past"][:, :, :3], inputs_of(0, 3)["x"] * 2)
    stream.reset()
    np.testing.assert_equal(stream.state(), {"past": EMPTY, "count": np.float32([0])})


def test_a_failed_step_leaves_the_state(compiled):
    stream = started(*compiled)
    stream.step(inputs_of(0, 3))
    before = stream.state()
    for back in (0, 0), (0, 2):  # the second would overwrite the past
        with pytest.raises(webnn.ValidationError, match="out of range"):
            stream.step(inputs_of(1, id=4, back=back))
        np.testing.assert_equal(stream.state(), before)
    check_steps(*compiled, stream, [inputs_of(2, back=(0, 2)), inputs_of(3)])


@pytest.mark.parametrize("backend", ["cpu", "opencl"])
def test_a_cache_grows_in_place(backend, model):
    context = context_on(backend, fallback=False)
    stream, memories = started(context, context.compile(model)), {}
    for number in range(150):
        stream.step(inputs_of(number))
        memory = stream._state["past"].memory
        memories[id(memory)] = memory
    assert len(memories) == 3


def test_streams_are_independent_and_their_steps_take_turns(model):
    context = context_on("cpu")
    graph = context.compile(model)
    streams = [started(context, graph) for _ in range(2)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: streams[n % 2].step(inputs_of(n % 2)), range(100)))
    for number, stream in enumerate(streams):
        expected = {"past": np.tile(inputs_of(number)["x"] * 2, (1, 1, 50, 1)), "count": [50]}
        np.testing.assert_equal(stream.state(), expected)


def test_a_backend_of_fixed_shapes_keeps_the_state_in_its_buffers(model):
    context = FakeBackend(buffers=True).context()
    graph = context.compile(model)
    check_steps(context, graph, started(context, graph), [inputs_of(0, 2), inputs_of(1)])


def test_wrong_arguments_are_named(model):
    context = context_on("reference")
    graph = context.compile(model)
    for carry, initial, message in [
        ({"gift": "past"}, {"past": EMPTY}, "unknown output 'gift'"),
        ({"present": "future"}, {}, "unknown input 'future'"),
        ({"present": "past", "y": "past"}, {"past": EMPTY}, "both 'present' and 'y'"),
        ({"counted": "id"}, {"id": [0]}, r"output 'counted' is float32\[1\], and input 'id'"),
        ({"present": "past"}, {}, "missing initial input 'past'"),
        ({"present": "past"}, {"past": EMPTY[0]}, r"initial\['past'\] has shape"),
    ]:
        with pytest.raises(webnn.ValidationError, match=message):
            context.stream(graph, carry=carry, initial=initial)
    with started(context, graph) as stream, pytest.raises(webnn.ValidationError, match="carried"):
        stream.step(inputs_of(0) | {"past": EMPTY})
    with pytest.raises(webnn.InvalidStateError, match="destroyed"):
        stream.step(inputs_of(0))


def test_an_interrupted_step_is_done_or_not_done():
    b = webnn.GraphBuilder()
    past, x = b.input("past", [2, "length"]), b.input("x", [2, 1])
    turning = b.input("turning", [3])
    outputs = {"present": b.concat([past, x], 1), "turned": b.reverse(turning)}
    context = context_on("cpu")
    stream = context.stream(
        context.compile(b.model(outputs)),
        carry={"present": "past", "turned": "turning"},
        initial={"past": np.zeros((2, 0)), "turning": [1, 2, 3]},
    )
    for line in itertools.count():
        was_interrupted = interrupted(lambda: stream.step({"x": [[1], [2]]}), line, "/stream.py")
        stream.step({"x": [[1], [2]]})
        state = stream.state()
        steps = state["past"].shape[1]
        np.testing.assert_array_equal(state["past"], np.tile([[1], [2]], steps))
        assert state["turning"].tolist() == [1, 2, 3][:: -1 if steps % 2 else 1]
        if not was_interrupted:
            break
    assert line > 30


@pytest.mark.parametrize("backend", ["cpu", "opencl"])
def test_a_state_may_be_sized_by_data_and_read_by_the_host(backend):
    b = webnn.GraphBuilder()
    past, found, x = (
        b.input("past", ["length"]),
        b.input("found", [1, "n"], "int64"),
        b.input("x", [1]),
    )
    present = b.concat([past, x], 0)
    places = ops.non_zero(b, present)
    model = b.model({"present": present, "places": places, "before": b.identity(found)})
    with warnings.catch_warnings(action="ignore", category=webnn.FallbackWarning):
        graph = (context := context_on(backend)).compile(model)
    initial = {"past": [], "found": np.zeros((1, 0), np.int64)}
    stream = context.stream(graph, carry={"present": "past", "places": "found"}, initial=initial)
    befores = [stream.step({"x": [x]})["before"].tolist() for x in (5, 0, 7, 0)]
    assert befores == [[[]], [[0]], [[0]], [[0, 2]]]
    np.testing.assert_equal(stream.state(), {"past": [5, 0, 7, 0], "found": [[0, 2]]})


def test_a_stream_ends_with_its_graph_or_its_context(model):
    context = context_on("cpu")
    for owner in "graph", "context":
        stream = started(context, graph := context.compile(model))
        stream.step(inputs_of(0))
        (graph if owner == "graph" else context).destroy()
        with pytest.raises(webnn.InvalidStateError, match=f"{owner} has been destroyed"):
            stream.step(inputs_of(1))


def test_the_kit_notices_a_device_that_ignores_the_room(monkeypatch):
    assert growth_fault(context_on("cpu")) is None
    context = context_on("cpu")
    executable = importlib.import_module("webnn_cpu._executable").CpuExecutable
    at = executable.at
    monkeypatch.setattr(executable, "at", lambda self, sizes: at(self, {**sizes, ROOM: 0}))
    assert "3 rows from concat is wrong with room" in growth_fault(context)
