"""What the service's threads share, and the jobs that they do with it. Each checks its answers."""

import gc
import resource
from collections import Counter
from contextlib import contextmanager, suppress
from itertools import product

import host_models
import numpy as np
import service_models as models
from fork_scenarios import fork_and
from present_backends import context_on
from service_models import CAPACITY, DEPTH, WORDS, whole_numbers

import webnn
import webnn_onnx.compat as ort
from webnn_onnx.compat import _errors as ort_errors

FILE_LIMIT = 4 << 20  # for the whole process, so it leaves room for a driver's own files
_CHILD_FILE_LIMIT = 200
_TOLERANCE = 2e-5  # for attention, whose results lie within 2 of 0
# Engines compile for each of these on an empty cache, and a graph keeps only eight such programs.
_PROMPTS = 1, 2, 3, 4, 5, 17, 40, 63, 90
_SHAPES = {  # more than the 64 that a graph remembers
    "dense": list(product(range(1, 7), range(1, 81), [DEPTH])),
    "convolution": list(product([1], [3], range(3, 21), range(3, 21))),
    "quantized": list(product(range(1, 151), [DEPTH])),
    "host_step": list(product(range(1, 201))),
}
_SUFFIXES = ".wnn", ".onnx"


def equal(actual, expected):
    assert actual.shape == np.shape(expected) and (actual == expected).all(), (actual, expected)


@contextmanager
def files_limited(size):
    """Writes beyond it fail, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


class Conversation:
    """A stream that repeats one word, so that its length alone says what it must hold."""

    def __init__(self, device, word):
        length = CAPACITY - 4 if word == 1 else 0  # so that even a short run meets the capacity
        self.word, initial = word, {"past": models.decoder_cache(word, length), "count": [length]}
        carry = {"present": "past", "counted": "count"}
        self.stream = device.context.stream(device.decoder, carry=carry, initial=initial)

    def length(self):
        state = self.stream.state()
        equal(state["past"], models.decoder_cache(self.word, length := int(state["count"][0])))
        return length

    def step(self, tokens):
        return self.stream.step({"words": np.full(tokens, self.word, np.int32)})

    def check(self, results, tokens):
        expected = models.decoder_answer(self.word, int(results["start"][0]) // 2, tokens)
        assert results["y"].shape == expected.shape
        assert np.abs(results["y"] - expected).max() < _TOLERANCE, (results["y"], expected)


class Device:
    def __init__(self, backend, cache):
        self.backend, self.survives_fork = backend, backend in ("cpu", "reference")
        self.context = context = context_on(backend, threads=2, fallback=False, cache=cache)
        self.dense = context.compile(models.dense())
        self.convolution = context.compile(models.convolution())
        self.quantized = context.compile(models.quantized())
        self.decoder = context.compile(models.decoder())
        self.squares = context.compile(host_models.positive_squares()[0])
        self.loop = context.compile(host_models.running_sums()[0])
        self.conversations = [Conversation(self, 0)]  # the first is every thread's


class Shared:
    def __init__(self, backends, folder):
        self.folder, self.cache = folder, folder / "cache"
        self.devices = [Device(backend, self.cache) for backend in backends]
        options = ort.SessionOptions()
        options.intra_op_num_threads = 2
        self.encoder = ort.InferenceSession(models.onnx_encoder(), options)
        self.decoder = ort.InferenceSession(models.onnx_decoder(), options)
        self.too_large = models.dense(np.ones((FILE_LIMIT // 4096 + 1, 1024), np.float32))
        for suffix in _SUFFIXES:  # which also imports all that a child needs for the format
            webnn.save(models.dense(), folder / f"model{suffix}")
            webnn.load(folder / f"model{suffix}")


class Client:
    """One thread. Each job is a method that takes a device."""

    def __init__(self, shared, seed, word):
        self.shared, self.random = shared, np.random.default_rng([seed, word])
        self.counts, self.shapes = Counter(), set()
        self.own = {device: Conversation(device, word) for device in shared.devices}
        for device, conversation in self.own.items():
            device.conversations.append(conversation)

    def call(self, kind, function, *arguments):
        """Every call into the product that is counted, or that may be interrupted."""
        results = function(*arguments)
        self.counts["calls", kind] += 1
        return results

    def refused(self, kind, error, words, function, *arguments):
        try:
            function(*arguments)
        except error as raised:
            assert words in str(raised), raised
            self.counts["failures", kind] += 1
        else:
            raise AssertionError(f"{kind} was not refused")

    def size(self, low, high):
        return int(self.random.integers(low, high + 1))

    def pick(self, choices):
        return choices[self.size(0, len(choices) - 1)]

    def compute(self, device, name, kind="compute", **inputs):
        self.shapes.add((name, *(x.shape for x in inputs.values())))
        return self.call(kind, device.context.compute, getattr(device, name), inputs)

    def warm_up(self, device):
        """Engines keep kernels for each shape, which would look like a leak until all have come."""
        for job, shapes in _SHAPES.items():
            for shape in shapes:
                getattr(self, job)(device, shape)
        for tokens in _PROMPTS:
            for length in range(1, CAPACITY - tokens + 1):
                past, words = models.decoder_cache(0, length), np.zeros(tokens, np.int32)
                y = self.compute(device, "decoder", past=past, words=words, count=np.zeros(1))["y"]
                assert np.abs(y - models.decoder_answer(0, length, tokens)).max() < _TOLERANCE

    def dense(self, device, shape=None):
        x = whole_numbers(self.random, *shape or self.pick(_SHAPES["dense"]))
        equal(self.compute(device, "dense", x=x)["y"], models.dense_answer(x))

    def convolution(self, device, shape=None):
        x = whole_numbers(self.random, *shape or self.pick(_SHAPES["convolution"]))
        equal(self.compute(device, "convolution", x=x)["y"], models.convolution_answer(x))

    def quantized(self, device, shape=None):
        x = whole_numbers(self.random, *shape or self.pick(_SHAPES["quantized"]))
        codes = self.random.integers(0, 256, x.shape, np.uint8)
        results = self.compute(device, "quantized", codes=codes, x=x)
        equal(results["sums"], models.product(codes, models.WEIGHTS))
        equal(results["halves"], models.product(x, models.WEIGHTS) / 2)

    def host_step(self, device, shape=None):
        x = whole_numbers(self.random, *shape or self.pick(_SHAPES["host_step"]))
        results = self.compute(device, "squares", x=x)
        equal(results["y"], x[x > 0] ** 2)
        equal(results["total"], x.sum())

    def loop(self, device):
        x = whole_numbers(self.random, self.size(1, 12), 2)
        equal(self.compute(device, "loop", "loop", x=x)["sums"], x.cumsum(0))

    def dispatch(self, device):
        """After an interrupt, the output is as before, or right, or cannot be read."""
        context, x = device.context, whole_numbers(self.random, 2, self.size(1, 80), DEPTH)
        expected = models.dense_answer(x)
        with (
            context.create_tensor(x.shape, writable=True) as source,
            context.create_tensor(expected.shape, readable=True) as target,
        ):
            context.write_tensor(source, x)
            arguments = device.dense, {"x": source}, {"y": target}
            try:
                self.call("dispatch", context.dispatch, *arguments)
            except KeyboardInterrupt:
                with suppress(webnn.OperationError):
                    y = context.read_tensor(target)
                    equal(y, expected * y.any())
                context.dispatch(*arguments)
            equal(context.read_tensor(target), expected)

    def stream(self, device):
        conversation = self.own[device]
        length = conversation.length()
        for tokens in self.pick(_PROMPTS), 1, 1, 1, 1:
            if length + tokens > CAPACITY:
                error = webnn.ValidationError
                self.refused("stream past its capacity", error, "range", conversation.step, tokens)
                assert conversation.length() == length
                conversation.stream.reset()
                return
            try:
                results = self.call("stream step", conversation.step, tokens)
            except KeyboardInterrupt:
                before, length = length, conversation.length()
                assert length in (before, before + tokens)
            else:
                equal(results["start"], [2 * length])
                conversation.check(results, tokens)
                length += tokens
        assert conversation.length() == length

    def shared_stream(self, device, conversation=None):
        conversation, tokens = conversation or device.conversations[0], self.size(1, 5)
        try:
            conversation.check(self.call("stream step", conversation.step, tokens), tokens)
        except webnn.ValidationError as error:
            assert f"range for an axis of size {CAPACITY}" in str(error), error
            conversation.stream.reset()
        conversation.length()

    def session(self, device):
        words = self.random.integers(0, WORDS, (self.size(1, 4), self.size(1, 60)))
        self.shapes.add(("session", words.shape))
        (y,) = self.call("session run", self.shared.encoder.run, None, {"words": words})
        equal(y, models.dense_answer(models.EMBEDDINGS[words]))

    def decoding_session(self, device):
        rows = whole_numbers(self.random, 1, self.size(140, 160), models.SESSION_FEATURES)
        past = rows[:, :-10].copy()
        while (length := past.shape[1]) < rows.shape[1]:
            feed = {"past": past, "rows": rows[:, length : length + 1].copy()}
            with suppress(KeyboardInterrupt):  # then the same past is fed again
                y, past = self.call("session run", self.shared.decoder.run, None, feed)
                equal(y, rows[:, : length + 1].sum(1))
        equal(past, rows)

    def failing_step(self, device):
        context, conversation, error = device.context, self.own[device], webnn.ValidationError
        length, step = conversation.length(), conversation.stream.step
        x = np.zeros((1, 3, self.size(1, 2), self.size(3, 20)), np.float32)
        self.refused("bad shape", error, "shape", context.compute, device.dense, {"x": x[0]})
        self.refused("failed check", error, "height", context.compute, device.convolution, {"x": x})
        self.refused("bad shape", error, "shape", step, {"words": [[1]]})
        self.refused("index out of range", error, "range", step, {"words": [1, WORDS]})
        assert conversation.length() == length
        run, feed = self.shared.encoder.run, {"words": np.int64([[WORDS]])}
        self.refused("index out of range", ort_errors.InvalidArgument, "range", run, None, feed)

    def rebuild(self, device, is_new=False):
        """One of a few graphs, or one that no cache has, with a context of its own."""
        weights = whole_numbers(self.random, self.size(5, 500) if is_new else DEPTH, 48)
        x = whole_numbers(self.random, self.size(1, 2), len(weights))
        cache = self.shared.cache if is_new or self.size(0, 3) else False
        with context_on(device.backend, threads=2, fallback=False, cache=cache) as context:
            graph = self.call("compile", context.compile, models.dense(weights, [len(x)]))
            equal(context.compute(graph, {"x": x})["y"], models.dense_answer(x, weights))

    def save(self, device):
        path = self.shared.folder / f"model{self.pick(_SUFFIXES)}"
        self.call("save", webnn.save, models.dense(), path)
        self.failing_save(self.shared.too_large, path)

    def failing_save(self, model, path):
        self.refused("full disk", webnn.OperationError, "too large", webnn.save, model, path)
        nodes = webnn.load(path).nodes
        (weights,) = [x.constant for node in nodes for x in node.inputs if x.shape == (DEPTH, 48)]
        equal(weights, models.WEIGHTS)

    def fork(self, device):
        fork_and(self._in_child)
        self.counts["forks", "children"] += 1

    def _in_child(self):
        """Other threads were in the middle of anything, with every graph and stream."""
        for device in self.shared.devices:
            if not device.survives_fork:
                for job in self.dense, self.stream:
                    self.refused("fork", webnn.InvalidStateError, "was forked", job, device)
                device.context.destroy()
                continue
            for conversation in device.conversations:
                self.shared_stream(device, conversation)
            for job in self.dense, self.quantized, self.host_step, self.loop, self.dispatch:
                job(device)
            with files_limited(_CHILD_FILE_LIMIT):
                self.rebuild(device, is_new=True)
        self.session(None)
        self.decoding_session(None)
        with files_limited(_CHILD_FILE_LIMIT):
            self.failing_save(models.dense(), self.shared.folder / f"model{self.pick(_SUFFIXES)}")
        gc.collect(1)
