"""Targets, the cache, threads, and weights that graphs share."""

import gc
import os
import signal
import sys
import threading
import weakref

import ml_dtypes
import numpy as np
import pytest
from graphs import assert_close, model_of, normal, on_reference
from kernel_cases import FAMILIES, kernel_case

import webnn
from webnn.backend import Cache, DeviceOptions, Subgraph
from webnn_cpu import _device, _executable, _jit
from webnn_cpu._target import TARGETS, VARIABLE, chosen_target, runnable_targets

INPUTS = {"x": normal(256, 256)}
LAYER = model_of(lambda b, x: b.relu(x @ b.constant(normal(256, 256)), label="act"), **INPUTS)


def cpu(**options):
    return webnn.create_context(backend="cpu", fallback=False, **options)


def planned(model, target):
    ports = (tuple(side.values()) for side in (model.input_values, model.output_values))
    device = _device.CpuDevice(target, DeviceOptions("default", "default", 2, Cache(None)))
    return device.plan(Subgraph(*ports, model.nodes))


def executable_of(graph):
    return graph._program.steps[0].executable


def test_it_is_the_first_choice_among_cpus():
    assert webnn.create_context("cpu").device.id == "cpu"


def test_the_target_can_be_forced(monkeypatch):
    monkeypatch.setenv(VARIABLE, plainest := list(runnable_targets())[-1])
    assert chosen_target().name == plainest
    monkeypatch.setenv(VARIABLE, "mmx")
    with pytest.raises(webnn.NotSupportedError, match=f"{VARIABLE} is 'mmx'; this CPU runs"):
        chosen_target()


@pytest.mark.parametrize(
    ("name", "triple", "start"),
    [
        ("neon", "aarch64-unknown-linux-gnu", b"\x7fELF"),
        ("neon", "arm64-apple-darwin", b"\xcf\xfa\xed\xfe"),
        ("avx512", "x86_64-pc-windows-msvc", b"d\x86"),
    ],
)
def test_it_compiles_for_other_machines(name, triple, start):
    target = type(TARGETS[name])(**vars(TARGETS[name]) | {"triple": triple})
    models = [kernel_case(family, 0, 1)[0] for family in FAMILIES]
    usable = [m for m in models if not any(map(webnn.compiler.objection, m.nodes))]
    kernels = [kernel for model in usable for kernel in planned(model, target).kernels]
    code = _jit.machine_code(target, lambda module: _device.emit_kernels(module, kernels))
    assert code.startswith(start if sys.platform != "win32" else (start, b"\x7fELF"))
    assert len(usable) > len(models) / 2 and f"kernel{len(kernels) - 1}".encode() in code


def test_equal_kernels_are_compiled_once():
    def layers(b, x):
        for seed in range(4):
            x = b.relu(x @ b.constant(normal(256, 256, seed=seed)))
        return x

    plan = planned(model_of(layers, **INPUTS), chosen_target())
    assert (len(plan.invocations), len(plan.kernels)) == (4, 1)


def test_layers_that_differ_only_in_size_share_a_kernel():
    def layers(b, x):
        for width in (512, 128, 256):  # which take the same tile, with vectors of any width
            x = b.relu(x @ b.constant(normal(x.shape[1], width)))
        return x

    assert len(planned(model_of(layers, **INPUTS), chosen_target()).kernels) == 1


def test_a_weight_has_one_packing_for_any_number_of_rows():
    def network(b, *inputs):
        weights = b.constant(normal(256, 300))
        return dict(zip("pqr", (x @ weights for x in inputs)))

    model = model_of(network, one=normal(1, 256), few=normal(5, 256), many=normal(200, 256))
    assert len(planned(model, chosen_target()).constants) == 1


def test_a_graph_holds_each_weight_once_and_still_gives_its_model():
    model = model_of(lambda b, x: x @ b.constant(normal(256, 300)), **INPUTS)
    original = weakref.ref(model.nodes[0].inputs[1].constant)
    graph = cpu().compile(model)
    del model
    gc.collect()
    assert original() is None
    np.testing.assert_array_equal(graph.model.nodes[0].inputs[1].constant, normal(256, 300))


def test_machine_code_comes_from_the_cache(tmp_path, monkeypatch):
    cpu(cache=tmp_path).compile(LAYER)
    monkeypatch.setattr(_jit, "machine_code", None)
    context = cpu(cache=tmp_path)
    assert_close(context.compute(context.compile(LAYER), INPUTS), on_reference(LAYER, INPUTS))


def test_any_number_of_threads_gives_the_same_bits():
    contexts = [cpu(threads=count) for count in (1, 2, 4 * os.cpu_count() + 1)]
    first, *others = (each.compute(each.compile(LAYER), INPUTS)["y"] for each in contexts)
    assert all(np.array_equal(first, other) for other in others)


@pytest.mark.skipif(sys.platform == "win32", reason="a thread cannot send itself SIGINT there")
def test_ctrl_c_stops_a_run_and_leaves_the_graph_usable(monkeypatch):
    monkeypatch.setattr(_executable, "_CYCLES_BETWEEN_SIGNALS", 0)
    model = model_of(lambda b, x: x @ x @ x @ x, **INPUTS)
    context, stretches = cpu(threads=2), []
    graph = context.compile(model)
    executable = executable_of(graph)

    def interrupted(address, run=executable._run):
        stretches.append(run(address))
        signal.pthread_kill(threading.get_ident(), signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(executable, "_run", interrupted)
        context.compute(graph, INPUTS)
    signal.signal(signal.SIGINT, previous)
    assert len(stretches) == 1 and stretches[0] > 0  # the bytes of steps to come
    assert_close(context.compute(graph, INPUTS), on_reference(model, INPUTS))


def test_a_long_run_without_products_also_returns_for_ctrl_c(monkeypatch):
    b = webnn.GraphBuilder(context := cpu(threads=1))
    y = b.input("x", [1000, 1000])
    for _ in range(20):
        y = b.reverse(b.tan(y), axes=[0])
    executable, returns = executable_of(graph := b.build({"y": y})), []
    run = executable._run
    monkeypatch.setattr(executable, "_run", lambda call: returns.append(left := run(call)) or left)
    context.compute(graph, {"x": normal(1000, 1000)})
    assert len(returns) >= 4


def test_a_profile_has_the_users_labels():
    graph = cpu().compile(LAYER)
    (line,) = executable_of(graph).profile([INPUTS["x"]], [np.empty((256, 256), np.float32)])
    assert (line.kernel, line.labels, line.flops) == ("matmul 256x256x256", ("act",), 2 * 256**3)


def packed_weights(graph):
    return max(executable_of(graph)._constants, key=np.size)


def test_graphs_share_the_packed_copy_of_a_constant_tensor():
    context = cpu()

    def graph_on(tensor, operator):
        b = webnn.GraphBuilder(context)
        return b.build({"y": getattr(b, operator)(b.input("x", [256, 256]) @ b.constant(tensor))})

    weights, other = (context.create_constant_tensor(normal(256, 256, seed=n)) for n in range(2))
    first, second = graph_on(weights, "relu"), graph_on(weights, "neg")
    assert packed_weights(first) is packed_weights(second)
    assert packed_weights(first) is not packed_weights(graph_on(other, "neg"))
    first.destroy()
    weights.destroy()
    expected = -(INPUTS["x"] @ normal(256, 256))
    assert_close(context.compute(second, INPUTS), {"y": expected})


@pytest.mark.parametrize("spoiled", [False, True])
def test_weights_are_stored_in_16_bits_only_where_that_loses_nothing(spoiled):
    weights = normal(300, 301).astype(ml_dtypes.bfloat16).astype(np.float32)
    weights[-1, -1] = 1 + spoiled * 2.0**-23
    x = np.eye(300, dtype=np.float32)[-2:]
    graph = (context := cpu()).compile(model_of(lambda b, x: x @ b.constant(weights), x=x))
    np.testing.assert_array_equal(context.compute(graph, {"x": x})["y"], weights[-2:])
    assert round(packed_weights(graph).nbytes / weights.size) == (4 if spoiled else 2)
