"""Caches that grow in place behind the stand-in, held to ONNX Runtime."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx.parser
import onnxruntime
import pytest
from present_backends import context_on

import webnn
from webnn.testing import relative_error
from webnn_onnx import compat

HEADS, FEATURES, PROMPT = 2, 64, 150
PASTS, PRESENTS = ["past_k", "past_v"], ["present_k", "present_v"]

NEW_ROWS = """
    shape = Constant<value_ints = [0, 0, 2, 64]>()
    split = Reshape(x, shape)
    k = Transpose<perm = [0, 2, 1, 3]>(split)
    v = Neg(k)
    wide = Concat<axis = 2>(x, x)
    tall = Concat<axis = 1>(k, v)
"""
BODIES = {
    "Concat": """
        present_k = Concat<axis = -2>(past_k, k)
        present_v = Concat<axis = -2>(past_v, v)
        two = Constant<value_ints = [2]>()
        twice = Constant<value_ints = [1, 1, 2, 1, 1]>()
        heads = Constant<value_ints = [0, 4, -1, 64]>()
        k5 = Unsqueeze(present_k, two)
        v5 = Unsqueeze(present_v, two)
        kk = Expand(k5, twice)
        vv = Expand(v5, twice)
        keys = Reshape(kk, heads)
        values = Reshape(vv, heads)
        columns = Transpose<perm = [0, 1, 3, 2]>(keys)
        scores = MatMul(tall, columns)
        weights = Softmax<axis = -1>(scores)
        y = MatMul(weights, values)
    """,
    "Attention": "y, present_k, present_v = Attention(tall, k, v, , past_k, past_v)",
    "GroupQueryAttention": """
        sum = ReduceSum<keepdims = 0>(mask, one)
        last = Sub(sum, one)
        lasts = Cast<to = 6>(last)
        length = Shape<start = 1>(mask)
        scalar = Squeeze(length)
        total = Cast<to = 6>(scalar)
        minus = Neg(x)
        y, present_k, present_v = com.microsoft.GroupQueryAttention
            <num_heads = 4, kv_num_heads = 2>(wide, x, minus, past_k, past_v, lasts, total)
    """,
}


def file_of(kind):
    past, present = "float[batch, 2, past, 64]", "float[batch, 2, total, 64]"
    y = "float[a, b, c]" if kind == "GroupQueryAttention" else "float[a, b, c, d]"
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23, "com.microsoft": 1]>
        decoder (float[batch, n, 128] x, int64[batch, total] mask, {past} past_k, {past} past_v)
            => ({y} y, {present} present_k, {present} present_v) <int64[1] one = {{1}}>
        {{ {NEW_ROWS} {BODIES[kind]} }}
    """).SerializeToString()


@pytest.fixture(scope="module", params=BODIES)
def sessions(request):
    file = file_of(request.param)
    return compat.InferenceSession(file), onnxruntime.InferenceSession(file)


def empty():
    return [np.zeros((2, HEADS, 0, FEATURES), np.float32)] * 2


def given(length, rows=1, seed=0):
    x = np.random.default_rng([length, seed]).normal(0, 0.3, (2, rows, HEADS * FEATURES))
    return {"x": x.astype(np.float32), "mask": np.ones((2, length + rows), np.int64)}


def step(sessions, past, seed=0):
    """The next caches. The results are ONNX Runtime's, and the past is as it was."""
    length, before = past[0].shape[2], [each.copy() for each in past]
    inputs = given(length, 1 if length else PROMPT, seed)
    y, *present = sessions[0].run(None, inputs | dict(zip(PASTS, past)))
    expected, *caches = sessions[1].run(None, inputs | dict(zip(PASTS, before)))
    assert relative_error(y, expected) < 1e-5
    np.testing.assert_equal((present, past), (caches, before))
    return present


def decoded(sessions, steps=5, seed=0):
    past = empty()
    for _ in range(steps):
        past = step(sessions, past, seed)
    return past


def test_arrays_are_contiguous_and_share_nothing(sessions):
    past = decoded(sessions)
    present = step(sessions, past)
    before = [each.copy() for each in past]
    for each in present:
        each.reshape(-1)[:] = 0  # which writes to a copy, unless the array is contiguous
    assert not np.any(present)
    np.testing.assert_equal(past, before)
    step(sessions, present)


class Decoder:
    """One sequence whose caches are `OrtValue`s, beside ONNX Runtime's arrays."""

    def __init__(self, sessions, values=None, arrays=None):
        self.sessions, self.arrays = sessions, arrays or empty()
        self.values = values or list(map(compat.OrtValue.ortvalue_from_numpy, empty()))

    def after(self, steps, seed=0):
        values, arrays, (ours, theirs) = self.values, self.arrays, self.sessions
        for _ in range(steps):
            length = arrays[0].shape[2]
            inputs = given(length, 1 if length else PROMPT, seed)
            y, *values = ours.run_with_ort_values(None, inputs | dict(zip(PASTS, values)))
            expected, *arrays = theirs.run(None, inputs | dict(zip(PASTS, arrays)))
            assert relative_error(y.numpy(), expected) < 1e-5
        return Decoder(self.sessions, values, arrays)

    def check(self):
        np.testing.assert_equal([each.numpy() for each in self.values], self.arrays)


def test_a_decoding_loop_on_values_copies_no_past(sessions):
    past, copies = Decoder(sessions).after(2), 0
    for _ in range(PROMPT + 10):
        present = past.after(1)
        copies += present.values[0]._contents.base is not past.values[0]._contents.base
        past = present
    assert copies == 1
    past.check()


def test_branches_from_one_past_leave_each_other_alone(sessions):
    start = Decoder(sessions).after(3)
    with ThreadPoolExecutor(4) as threads:
        branches = list(threads.map(lambda seed: start.after(4, seed), range(4)))
    for each in start.after(1, seed=9), *branches, start:
        each.check()


def test_a_write_to_one_step_reaches_no_other(sessions):
    steps = [Decoder(sessions).after(3)]
    for _ in range(3):
        steps.append(steps[-1].after(1))
    for written in steps[1], steps[3]:
        written.values[0].numpy().reshape(-1)[::3] = 2
        written.arrays[0].reshape(-1)[::3] = 2
    for each in *(each.after(2, seed=1) for each in steps), *steps:
        each.check()


def test_one_value_may_be_the_past_of_two_caches(sessions):
    past = Decoder(sessions).after(3)
    Decoder(sessions, past.values[:1] * 2, past.arrays[:1] * 2).after(2).check()
    past.check()


def test_bound_values_grow_in_place_unseen(sessions):
    binding, values = sessions[0].io_binding(), map(compat.OrtValue.ortvalue_from_numpy, empty())
    length = 0
    for rows in PROMPT, 1, 1, 1, 1:
        for name, array in given(length, rows).items():
            binding.bind_cpu_input(name, array)
        for name, value in zip(PASTS, values):
            binding.bind_ortvalue_input(name, value)
        for name in PRESENTS:
            binding.bind_output(name)
        sessions[0].run_with_iobinding(binding)
        values, length = binding.get_outputs(), length + rows
    assert np.shares_memory(values[1]._contents, value._contents)
    np.testing.assert_equal([each.numpy() for each in values], decoded(sessions))
    assert values[1].numpy().flags.c_contiguous
    assert not np.shares_memory(values[1].numpy(), value.numpy())


def test_one_buffer_serves_as_past_and_present(monkeypatch):
    def run(ort):
        session, results = ort.InferenceSession(file_of("GroupQueryAttention")), []
        binding, caches = session.io_binding(), np.zeros((2, 2, HEADS, 12, FEATURES), np.float32)
        for past, present, cache in zip(PASTS, PRESENTS, caches):
            binding.bind_input(past, "cpu", 0, np.float32, cache.shape, cache.ctypes.data)
            binding.bind_output(present, "cpu", 0, np.float32, cache.shape, cache.ctypes.data)
        for length, rows in (0, 5), (5, 1), (6, 1), (4, 1):
            for name, array in given(length, rows).items():
                binding.bind_cpu_input(name, array)
            binding.bind_output("y")
            session.run_with_iobinding(binding)
            results.append(binding.copy_outputs_to_cpu()[-1])
        return np.concatenate(results, 1), caches

    monkeypatch.delattr(webnn.Context, "compute")  # which would copy the caches
    (y, caches), (expected, their_caches) = run(compat), run(onnxruntime)
    assert relative_error(y, expected) < 1e-5
    np.testing.assert_array_equal(caches, their_caches)


@pytest.mark.parametrize("backend", ["cpu", "opencl"])
@pytest.mark.parametrize("kind", BODIES)
@pytest.mark.parametrize("carried", [2, 1])
def test_a_file_grows_in_place_in_a_stream(tmp_path, backend, kind, carried):
    (path := tmp_path / "model.onnx").write_bytes(file_of(kind))
    context, session = context_on(backend, fallback=False), onnxruntime.InferenceSession(path)
    past, memories = dict(zip(PASTS, empty())), set()
    carry = dict(zip(PRESENTS[:carried], PASTS))
    initial = {name: past[name] for name in carry.values()}
    stream = context.stream(context.compile(webnn.load(path)), carry=carry, initial=initial)
    for length, rows in (0, 5), (5, 1), (6, 1):
        inputs = given(length, rows)
        y, *present = session.run(None, inputs | past)
        results = stream.step(inputs | {name: past[name] for name in PASTS[carried:]})
        assert relative_error(results.pop("y"), y) < 1e-5
        past = dict(zip(PASTS, present))
        np.testing.assert_equal([*stream.state().values(), *results.values()], present)
        memories.add(id(stream._state["past_k"].memory))
    assert len(memories) == 1 and stream._state["past_k"].room


def test_caches_of_one_name_may_differ_in_length(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 18]>
        two (float[n] x, float[past] a, float[past] b) => (float[m] c, float[m] d)
        { c = Concat<axis = 0>(a, x) d = Concat<axis = 0>(b, x) }
    """)
    onnx.save(model, tmp_path / "model.onnx")
    context = context_on("cpu")
    graph = context.compile(webnn.load(tmp_path / "model.onnx"))
    for b in [2], [2, 3]:
        shapes = graph.compute_shapes({"x": [1], "a": [1], "b": [len(b)]})
        assert shapes == {"c": (2,), "d": (len(b) + 1,)}
        stream = context.stream(graph, carry={"c": "a", "d": "b"}, initial={"a": [1], "b": b})
        stream.step({"x": [7]})
        np.testing.assert_equal(stream.state(), {"a": [1, 7], "b": [*b, 7]})
    with pytest.raises(webnn.ValidationError, match="input 'b' has shape"):
        context.compute(graph, {"x": [1], "a": [1], "b": [[1]]})
