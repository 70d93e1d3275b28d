"""The fused attention at its edges, in the kernels for CPUs and for GPUs, and its memory."""

import numpy as np
import pytest
from graphs import normal

import webnn
from webnn import ops
from webnn.compiler import Plan

LOWEST = np.finfo(np.float32).min


@pytest.fixture(params=["cpu", "as a gpu"])
def context(request):
    if request.param == "cpu":
        return webnn.create_context(backend="cpu", fallback=False, cache=False)
    devices = pytest.importorskip("opencl_devices")
    return devices.context_as(**devices.AS_GPU)


def assert_as_the_reference(context, model, calls):
    reference = webnn.create_context(backend="reference")
    graph, plain = context.compile(model), reference.compile(model)
    for inputs in calls:
        results = context.compute(graph, inputs)
        for name, expected in reference.compute(plain, inputs).items():
            np.testing.assert_allclose(results[name], expected, rtol=1e-5, atol=1e-5)


def operands(b):
    return b.input("q", [2, 4, "m", 8]), *(b.input(name, [2, 1, 200, 8]) for name in "kv")


def arrays(queries):
    shapes = {"q": (2, 4, queries, 8), "k": (2, 1, 200, 8), "v": (2, 1, 200, 8)}
    return {name: normal(*shape, seed=n) for n, (name, shape) in enumerate(shapes.items())}


@pytest.mark.parametrize("masked_rows", ["zero", "NaN"])
def test_hidden_blocks_and_numbers_that_are_not_finite(context, masked_rows):
    b, calls = webnn.GraphBuilder(), []
    y = ops.attention(b, *operands(b), b.input("mask", [2, 1, "m", 200]), masked_rows=masked_rows)
    for queries in 1, 35:
        for filler in -np.inf, LOWEST:
            for hidden in np.s_[:130], np.s_[60:], np.s_[:]:
                calls.append(arrays(queries) | {"mask": np.zeros((2, 1, queries, 200), "f")})
                calls[-1]["mask"][0, :, :, hidden] = filler
        for name in "q", "k", "v", "mask":
            for number in np.nan, np.inf, 1e4:
                calls.append(arrays(queries) | {"mask": np.zeros((2, 1, queries, 200), "f")})
                calls[-1][name][1, 0, -1, 3] = number
    assert_as_the_reference(context, b.model({"y": y}), calls)


@pytest.mark.parametrize(("causal", "window"), [(True, None), (True, 3), (False, 2**30)])
def test_positions_far_from_the_keys(context, causal, window):
    b, far = webnn.GraphBuilder(), 2**31 - 1
    positions = b.input("positions", [2], "int32")
    y = ops.attention(b, *operands(b), None, positions, causal=causal, window=window, offset=1)
    calls = [
        arrays(queries) | {"positions": np.array(pair, np.int32)}
        for queries in (1, 35)
        for pair in [(far, -far - 1), (-20, 190), (2**30 + 100, -(2**30))]
    ]
    assert_as_the_reference(context, b.model({"y": y}), calls)


def exported_attention(tokens, is_causal):
    """With the mask and the repeated heads as PyTorch's exporters write them."""
    b = webnn.GraphBuilder()
    query, key = b.input("q", [2, 4, tokens, 8]), b.input("k", [2, 2, tokens, 8])
    tokens = query.shape[2]
    places = b.cast(b.range(0, tokens), "int64")
    rows, columns = b.reshape(places, [1, 1, tokens, 1]), b.reshape(places, [1, 1, 1, tokens])
    pattern = b.lesser_or_equal(columns, rows) if is_causal else b.greater_or_equal(rows, 0)
    shown = b.logical_and(pattern, b.input("padding", [2, 1, 1, tokens], "uint8"))
    mask = b.where(b.expand(shown, [2, 1, tokens, tokens]), b.constant(0.0), b.constant(LOWEST))
    copies = b.expand(b.reshape(key, [2, 2, 1, tokens, 8]), [2, 2, 2, tokens, 8])
    key = b.reshape(copies, query.shape)
    scores = query @ b.transpose(key, permutation=[0, 1, 3, 2]) * 0.3 + mask
    return b.model({"y": b.softmax(scores, 3) @ key})


@pytest.mark.parametrize("is_causal", [False, True])
def test_the_arena_holds_no_scores_masks_or_repeated_heads(is_causal, monkeypatch):
    plans, plan = [], Plan.of
    monkeypatch.setattr(Plan, "of", lambda *given: plans.append(plan(*given)) or plans[-1])
    context = webnn.create_context(backend="cpu", fallback=False, cache=False)
    context.compile(exported_attention(8192, is_causal))
    assert plans[0].arena_bytes <= 8192 * 32  # a few vectors of positions


def test_a_computed_mask_keeps_rows_of_padding_uniform(context):
    padding = np.ones((2, 1, 1, 150), np.uint8)
    padding[0, ..., :70] = padding[1, ..., 100:] = 0
    inputs = {"q": normal(2, 4, 150, 8), "k": normal(2, 2, 150, 8), "padding": padding}
    assert_as_the_reference(context, exported_attention("tokens", is_causal=True), [inputs])


@pytest.mark.parametrize("queries", [1, 16])
def test_fewer_keys_than_queries_with_a_window_of_one(context, queries):
    b = webnn.GraphBuilder()
    query, key = b.input("q", [1, 2, queries, 8]), b.input("k", [1, 2, "n", 8])
    y = ops.attention(b, query, key, key, causal=True, window=1, offset=key.shape[2] - 16)
    calls = [{"q": normal(*query.shape), "k": normal(1, 2, keys, 8)} for keys in (10, 15, 20)]
    assert_as_the_reference(context, b.model({"y": y}), calls)
