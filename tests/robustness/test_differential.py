"""Random graphs on every backend, and checks that the comparison can fail."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import conditioning
import differential
import numpy as np
import pytest
from fakes import FakeBackend
from graphs import assert_valid, model_of
from present_backends import BACKENDS
from random_free_graphs import random_free_graph
from random_graphs import random_graph

from webnn import ops

_FULL = os.environ.get("WEBNN_TEST_FULL") == "1"
_COUNTS = {"reference": 100, "cpu": 40, "openvino": 60, "onnxruntime": 100, "opencl": 4}
_FREE_COUNTS = {"reference": 15, "cpu": 15, "openvino": 10, "onnxruntime": 15, "opencl": 2}
_NETWORK_COUNTS = {"reference": 8, "cpu": 24, "openvino": 8, "onnxruntime": 12, "opencl": 2}


@pytest.mark.parametrize("backend", BACKENDS)
def test_random_graphs_agree_with_the_reference(backend):
    verdicts = {s: differential.check(s, backend) for s in range(_COUNTS[backend] * 20**_FULL)}
    faults = [f"seed {s}: {text}" for s, text in verdicts.items() if not text.startswith("agreed")]
    assert not faults, "\n".join(faults)
    assert list(verdicts.values()).count("agreed") > 0.7 * len(verdicts)  # without fallback


@pytest.mark.parametrize("backend", BACKENDS)
def test_random_graphs_with_free_dimensions_agree_with_the_reference_at_three_sizes(backend):
    seeds = range(_FREE_COUNTS[backend] * 20**_FULL)
    verdicts = {s: differential.check(s, backend, kind="free") for s in seeds}
    faults = [f"seed {s}: {text}" for s, text in verdicts.items() if not text.startswith("agreed")]
    assert not faults, "\n".join(faults)
    if backend in ("cpu", "opencl"):  # in one compile
        assert list(verdicts.values()).count("agreed") > 0.7 * len(verdicts)


def test_random_networks_agree_with_the_reference_on_every_backend():
    """In a process of their own, so that a crash or a hang names its seed."""
    checks = [
        (seed, backend)
        for seed in range(max(_NETWORK_COUNTS.values()) * 20**_FULL)
        for backend in BACKENDS
        if seed < _NETWORK_COUNTS[backend] * 20**_FULL
    ]
    outcomes = list(differential.outcomes(checks, "networks"))
    faults = [
        f"seed {s} on {b}: {text}" for s, b, text, *_ in outcomes if not text.startswith("agreed")
    ]
    assert not faults, "\n".join(faults)
    assert sum("fallback" in each.verdict for each in outcomes) < 0.1 * len(outcomes)
    kernels = {name for each in outcomes for name in each.kernels}
    # A graph's steps depend on rounding, so a rare kernel is certain only among many graphs.
    assert "BlockMatmulKernel" in kernels and len(kernels) >= 10
    assert not _FULL or kernels >= {"IntegerDepthwiseKernel", "ManyQueriesKernel"}
    traits = {name for each in outcomes for name in each.traits}
    assert len([name for name in traits if name.startswith("graphs")]) == 4


def test_a_step_in_one_quantized_element_is_found_unless_it_is_near_a_tie():
    def spoil_one_byte(compute, inputs, outputs):
        compute(inputs, outputs)
        for output in outputs:
            if output.dtype == np.uint8 and output.size:
                output.flat[0] ^= 1

    backend = FakeBackend(kinds=["cpu"], run=spoil_one_byte)
    reports = (differential.check(seed, backend, "networks", shrinks=False) for seed in range(30))
    assert any("is off by" in report for report in reports)

    def lanes_of(values):
        x = np.float32(values)
        model = model_of(
            lambda b, x: b.quantize_linear(x, b.constant([1.0]), b.constant([0], "uint8")), x=x
        )
        (node,) = model.nodes
        operands = [x, *(value.constant for value in node.inputs[1:])]
        return conditioning.computed(node, list(map(conditioning.given, operands)), seed=1)[0]

    assert lanes_of([1.2, 2.49, 300.5]).ties is None
    tied = lanes_of([1.2, 2.5, 3.5])
    forgiven = conditioning.without_ties(np.uint8([2, 3, 6]), tied.expected, tied.ties)
    assert (tied.expected.tolist(), forgiven.tolist()) == ([1, 2, 4], [2, 2, 6])


@pytest.mark.skipif(sys.platform == "win32", reason="it expects the signal of a POSIX system")
def test_a_read_past_a_guarded_array_crashes():
    code = (
        "import ctypes, guard_pages; ctypes.string_at(guard_pages.guarded(8, True).ctypes.data, 9)"
    )
    folder = Path(differential.__file__).parent
    ended = subprocess.run([sys.executable, "-c", code], cwd=folder, timeout=200, check=False)
    assert ended.returncode in (-signal.SIGSEGV, -signal.SIGBUS)


def test_free_graphs_meet_sizes_of_zero_and_one_and_a_fault_there_is_found():
    def spoil_single_rows(compute, inputs, outputs):
        compute(inputs, outputs)
        if inputs and inputs[0].shape[:1] == (1,):
            outputs[0][...] = 99

    samples = [each for seed in range(12) for each in random_free_graph(seed)]
    shapes = [each.expected[x].shape for each in samples for x in each.model.input_values.values()]
    assert {0, 1, 2, 3} < {size for shape in shapes for size in shape}
    backend = FakeBackend(kinds=["cpu"], run=spoil_single_rows)
    assert any("is off by" in differential.check(seed, backend, kind="free") for seed in range(12))


def test_the_graphs_are_valid_repeatable_and_varied():
    models = [random_graph(seed).model for seed in range(250)]
    nodes = [node for model in models for node in model.nodes]
    for model in models:
        assert_valid(model)
    assert len({node.operator for node in nodes}) >= 90
    assert len({value.data_type for node in nodes for value in node.outputs}) == 10
    assert any(len(model.outputs) > 2 for model in models)
    listings = {differential.listing(g.model, g) for g in (random_graph(7), random_graph(7))}
    assert len(listings) == 1


def test_a_fault_is_found_and_shrunk_to_its_operator():
    def spoil_softmax(compute, inputs, outputs):
        compute(inputs, outputs)
        if any(node.operator is ops.softmax for node in backend.compiled[-1].nodes):
            for output in outputs:
                output[...] = output * 1.02

    backend = FakeBackend(kinds=["cpu"], run=spoil_softmax)
    reports = (differential.check(seed, backend) for seed in range(50))
    report = next(text for text in reports if not text.startswith("agreed"))
    assert "is off by 0.02" in report
    assert [line for line in report.splitlines() if "(" in line and "softmax" not in line] == []


@pytest.mark.parametrize(
    ("function", "values", "reason"),
    [
        (lambda b, x: b.floor(x + 1), [1, 2], None),
        (lambda b, x: b.floor(b.sqrt(x)), [2, 3], None),
        (lambda b, x: b.floor(b.sqrt(x)), [2, 4], "ill-conditioned"),
        (lambda b, x: b.reduce_sum(x), [1e4, 1, -1e4], "ill-conditioned"),
        (lambda b, x: 1 / x, [0, 1], "ill-conditioned"),
        (lambda b, x: b.relu(b.log(x)), [-1, 3], "unspecified"),
        (lambda b, x: b.cast(x, "int8"), [300], "unspecified"),
    ],
)
def test_conditioning_tells_what_backends_may_differ_on(function, values, reason):
    x = np.array(values, np.float32)
    model = model_of(function, x=x)
    lanes, outcome = {model.input_values["x"]: conditioning.given(x)}, None
    for node in model.nodes:
        lanes |= {v: conditioning.given(v.constant) for v in node.inputs if v not in lanes}
        outcome = conditioning.computed(node, node.arguments(lanes), seed=1)
        lanes[node.output] = outcome[0]
    assert (outcome if isinstance(outcome, str) else None) == reason
