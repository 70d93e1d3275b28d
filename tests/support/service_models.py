"""The service's models, each with its answer by NumPy.

They hold small whole numbers, so most answers are exact. None uses BLAS, which hangs at a fork.
"""

import numpy as np
from onnx_models import parse

import webnn
from webnn import ops

DEPTH, WORDS, HEADS, FEATURES = 64, 50, 2, 16
CAPACITY = 150  # a stream's room doubles twice on the way there
SESSION_FEATURES = 512  # so that a prompt's cache is large enough to grow in place


def whole_numbers(random, *shape):
    return random.integers(-4, 5, shape).astype(np.float32)


def product(x, weights):
    return np.einsum("...i,ij->...j", x, weights)


_random = np.random.default_rng(0)
WEIGHTS = whole_numbers(_random, DEPTH, 48)
FILTER = whole_numbers(_random, 8, 3, 3, 3)
EMBEDDINGS = whole_numbers(_random, WORDS, DEPTH)
WORD_ROWS, POSITION_ROWS = (whole_numbers(_random, n, HEADS * FEATURES) for n in (WORDS, CAPACITY))


def dense(weights=WEIGHTS, rows=("batch", "tokens")):
    b = webnn.GraphBuilder()
    return b.model({"y": b.relu(b.input("x", [*rows, len(weights)]) @ b.constant(weights))})


def dense_answer(x, weights=WEIGHTS):
    return np.maximum(product(x, weights), 0)


def convolution():
    b = webnn.GraphBuilder()
    return b.model({"y": b.conv2d(b.input("x", [1, 3, "height", "width"]), b.constant(FILTER))})


def convolution_answer(x):
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, FILTER)


def quantized():
    """A product of bytes, and one of floats with 4-bit weights in two blocks."""
    b = webnn.GraphBuilder()
    codes, x = b.input("codes", ["rows", DEPTH], "uint8"), b.input("x", ["rows", DEPTH])
    scales = b.constant(np.full((2, WEIGHTS.shape[1]), 0.5, np.float32))
    sums = ops.quantized_matmul(b, codes, b.constant(WEIGHTS.astype(int), "int8"))
    halves = ops.quantized_matmul(b, x, b.constant(WEIGHTS.astype(int), "int4"), None, None, scales)
    return b.model({"sums": sums, "halves": halves})


def decoder():
    """It attends to a cache that grows, and counts its tokens. It has `CAPACITY` positions."""
    b = webnn.GraphBuilder()
    past = b.input("past", [1, HEADS, "length", FEATURES])
    words, count = b.input("words", ["tokens"], "int32"), b.input("count", [1])
    length, tokens = past.shape[2], words.shape[0]
    positions = ops.check_indices(b, b.range(length, length + tokens), sizes=[CAPACITY])
    rows = b.gather(b.constant(WORD_ROWS), ops.check_indices(b, words, sizes=[WORDS]))
    rows = (rows + b.gather(b.constant(POSITION_ROWS), positions)) / 4
    rows = b.transpose(b.reshape(rows, [1, tokens, HEADS, FEATURES]), permutation=[0, 2, 1, 3])
    present = b.concat([past, rows], 2)
    y = ops.attention(b, rows, present, present, causal=True)
    return b.model({"y": y, "present": present, "counted": count + tokens, "start": count * 2})


def decoder_cache(word, length):
    rows = (WORD_ROWS[word] + POSITION_ROWS[:length]) / 4
    return rows.reshape(1, length, HEADS, FEATURES).transpose(0, 2, 1, 3)


def decoder_answer(word, start, tokens):
    cache = decoder_cache(word, start + tokens).astype(np.float64)
    scores = np.einsum("bhqf,bhkf->bhqk", cache[:, :, start:], cache) / FEATURES**0.5
    weights = np.exp(scores) * np.tri(tokens, start + tokens, start)
    return np.einsum("bhqk,bhkf->bhqf", weights / weights.sum(-1, keepdims=True), cache)


def onnx_encoder():
    text = """encoder (int64[batch, tokens] words) => (float[batch, tokens, 48] y) {
        x = Gather(embeddings, words)
        sums = MatMul(x, weights)
        y = Relu(sums)
    }"""
    return parse(text, embeddings=EMBEDDINGS, weights=WEIGHTS).SerializeToString()


def onnx_decoder():
    n = SESSION_FEATURES
    text = f"""decoder (float[1, length, {n}] past, float[1, tokens, {n}] rows)
        => (float[1, {n}] y, float[1, total, {n}] present) {{
        present = Concat<axis = 1>(past, rows)
        y = ReduceSum<keepdims = 0>(present, axes)
    }}"""
    return parse(text, axes=np.int64([1])).SerializeToString()
